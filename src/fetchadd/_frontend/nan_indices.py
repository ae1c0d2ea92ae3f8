"""A NaN is never a valid index. As in NumPy, `astype` may convert one whose result is not used so."""

from functools import reduce
from operator import or_

from fetchadd._frontend.context import Context
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import FALSE, Apply, Expr, Var, select
from fetchadd._ir.rewrite import accesses, assigned, find, nodes, reached, with_bodies
from fetchadd._model.dtypes import BOOL, INT64


def check_nan_indices(context: Context, body: s.Body) -> s.Body:
    """Gives each integer that may come from a NaN a flag that says so, which is checked where it is an index.

    As int64, NaN is the lowest number. That is out of range without any flag, and so is its sum with an offset.
    """
    assignments = find(body, s.Assign)
    suspects = _reached(assignments, {each.result for each in assignments if each.result in context.conversions})
    disguised = _reached(assignments, {e.result for e in assignments if _disguises(context, e, suspects)})
    if not any(not disguised.isdisjoint(nodes(*each.place.indices)) for each in accesses(body)):
        return body
    flags, counts = {each: Var("from_nan", BOOL) for each in suspects}, assigned(body)

    def flag(value: Expr) -> Expr:
        if isinstance(value, Apply) and value.op == "select":
            return select(value.args[0], flag(value.args[1]), flag(value.args[2]))
        parts = [flags[each] for each in nodes(value) if each in flags]
        return reduce(or_, parts) if parts else FALSE

    def visit(body: s.Body, passed: set[Expr]) -> s.Body:
        checked: list[s.Statement] = []
        for each in body:
            if isinstance(each, s.Assign) and each.result in flags:
                real = context.conversions.get(each.result)
                checked.append(s.Assign(flags[each.result], real.ne(real) if real else flag(each.value)))
            for index in nodes(*each.place.indices) if isinstance(each, s.Access) else ():
                if isinstance(index, Var) and index in disguised and index not in passed:
                    passed.update([index] if counts[index] == 1 else [])
                    context.code.at = each.at
                    guard = context.guard(True, error=ValueError, problem="this index was converted from NaN")
                    checked.append(s.Require(flags[index].to(INT64), 0, 0, guard, at=each.at))
            checked.append(with_bodies(each, lambda inner: visit(inner, set(passed))))
        return tuple(checked)

    return visit(body, set())


def _reached(assignments: list[s.Assign], start: set[Var]) -> set[Var]:
    """The integers that are computed from those."""
    users: dict[Expr, list[Var]] = {}
    for each in (each for each in assignments if each.result.dtype.is_integer):
        for node in nodes(each.value):
            users.setdefault(node, []).append(each.result)
    return set(reached(start, lambda each: users.get(each, ())))


def _disguises(context: Context, step: s.Assign, suspects: set[Var]) -> bool:
    """Whether it might turn the number that stands for NaN into one that is in range."""
    value = step.value
    if step.result not in suspects or (step.result.dtype is INT64 and step.result in context.conversions):
        return False
    is_offset = isinstance(value, Apply) and value.op in ("add", "subtract") and len(suspects & {*value.args}) == 1
    is_copy = not isinstance(value, Apply) or value.op == "select"
    return step.result.dtype is not INT64 or not (is_offset or is_copy)
