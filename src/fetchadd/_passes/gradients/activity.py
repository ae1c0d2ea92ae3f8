"""What of a kernel bears on its gradients, and whether that can be differentiated."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from fetchadd._errors import CompileError
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Apply, Array, Expr, Memory, Position, Var
from fetchadd._ir.rewrite import accesses, expressions, nodes, reached, results, rewrite, walk, writes, written_arrays
from fetchadd._model.atomics import EXTREMES, Op
from fetchadd._model.dtypes import BOOL
from fetchadd._model.memory import Order, Scope
from fetchadd._passes.addresses import split_tuple
from fetchadd._passes.combining import column_of, combinable, combinable_columns
from fetchadd._passes.dead_code import remove_dead_code
from fetchadd._passes.emulation import without_atomicity
from fetchadd._passes.gradients.pruning import pruned
from fetchadd._passes.gradients.rules import FLAT

Thing = Array | Var
_UNSHARED = "If they share none, write a plain update under @fa.kernel(race_check=False)."


def _refusal(statement: s.Statement, what: str, advice: str) -> CompileError:
    assert statement.at
    return CompileError(statement.at.describe(f"{what} cannot be differentiated", advice))


def relevant_code(program: s.Program, given: Collection[Thing]) -> s.Body:
    """The code that the arrays with gradients depend on, with one plain form for each kind of access."""
    written = written_arrays(program.body)

    def simplify(each: s.Statement) -> s.Body | None:
        if isinstance(each, s.Atomic | s.Update) and each.place.array.memory is Memory.PRIVATE:
            return without_atomicity(each)
        if isinstance(each, s.Atomic) and each.op is Op.LOAD and each.place.array not in written:
            return (s.Load(each.results[0], each.place, at=each.at),)
        if isinstance(each, s.Atomic):
            return split_tuple(replace(each, order=Order.relaxed, scope=Scope.device))
        return None

    def matters(each: s.Statement) -> bool:
        if isinstance(each, s.Access):
            return writes(each) and each.place.array in given
        return isinstance(each, s.Require | s.Barrier)

    body = remove_dead_code(pruned(remove_dead_code(rewrite(program.body, simplify)), matters))
    simple = replace(program, body=body)
    obstacles, (columns, _) = combinable(simple)[1], combinable_columns(simple)
    for each in walk(body):
        if isinstance(each, s.Barrier | s.Collective):
            what = "a barrier" if isinstance(each, s.Barrier) else "a sub-group operation"
            raise _refusal(each, what, "Write the kernel with no work-groups; contention is removed for you.")
        if any(isinstance(e, Position) and not e.kind.startswith("global") for e in nodes(*expressions(each))):
            raise _refusal(each, "code that asks about its work-group", "Compute that from fa.global_id().")
    for each in accesses(body):
        array = each.place.array
        if array.memory is Memory.LOCAL:
            raise _refusal(each, "a local array", "Use a small or private array.")
        if isinstance(each, s.Load | s.Store):
            continue
        if results(each) and isinstance(each, s.Atomic):
            advice = "It depends on the order of the work-items. Compute it in a kernel of its own, and pass it in."
            raise _refusal(each, f"the old value from atomic.{each.op}", advice)
        if isinstance(each, s.Update) or each.op not in (Op.ADD, Op.SUB, *EXTREMES):
            advice = "Of an element that work-items share, only sums, minima and maxima can. " + _UNSHARED
            raise _refusal(each, f"atomic.{getattr(each, 'op', 'update')}", advice)
        if array in obstacles and (array, column_of(each.place)) not in columns:
            raise _refusal(each, f"this update of '{array.name}'", f"Use two kernels, since {obstacles[array]}.")
    return body


def _sources(expr: Expr) -> Iterable[Var]:
    """Those with which it varies smoothly, or whose bits it holds."""
    if isinstance(expr, Var):
        yield expr
    elif isinstance(expr, Apply) and expr.op not in FLAT and expr.dtype is not BOOL:
        if expr.op not in ("cast", "truncate") or expr.dtype.is_float == expr.args[0].dtype.is_float:
            for arg in {"copysign": expr.args[:1], "sloped": expr.args[1:]}.get(expr.op, expr.args):
                yield from _sources(arg)


def active(body: s.Body, given: Collection[Thing]) -> set[Thing]:
    """What lies on a way from something with a gradient to a written array with one."""
    edges: list[tuple[Thing, Thing]] = []
    for each in walk(body):
        if isinstance(each, s.Assign):
            edges += [(source, each.result) for source in _sources(each.value)]
        elif isinstance(each, s.Load):
            edges.append((each.place.array, each.result))
        elif isinstance(each, s.Store | s.Atomic):
            value = each.value if isinstance(each, s.Store) else each.operands[0]
            edges += [(source, each.place.array) for source in _sources(value)]
    outputs = written_arrays(body) & {*given}
    found = _reached(edges, given) & _reached([edge[::-1] for edge in edges], outputs)
    for each in walk(body):
        for node in nodes(*expressions(each)):
            from_bits = isinstance(node, Apply) and node.op == "bitcast" and node.dtype.is_float
            if from_bits and not found.isdisjoint(_sources(node)):
                raise _refusal(each, "a float that is made from the bits of another", "Use arithmetic.")
    return {each for each in found if each.dtype.is_float}


def _reached(edges: list[tuple[Thing, Thing]], start: Iterable[Thing]) -> set[Thing]:
    following: dict[Thing, list[Thing]] = {}
    for source, result in edges:
        following.setdefault(source, []).append(result)
    return set(reached(start, lambda each: following.get(each, ())))
