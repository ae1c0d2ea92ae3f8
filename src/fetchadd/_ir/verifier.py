"""Checks that a program is well formed. LLVM ends the process on bad input, so it must never see any."""

from fetchadd._ir import expressions as e
from fetchadd._ir import statements as s
from fetchadd._ir.rewrite import assigned, bodies, expressions, nodes
from fetchadd._model.atomics import Op, orders_of, types_of
from fetchadd._model.dtypes import BOOL, INT64

_FLOAT_ONLY = e.ROUNDINGS | e.TRANSCENDENTALS | {"divide", "sqrt", "copysign", "fma", "truncate"}
_INTEGER_ONLY = e.BIT_COUNTS | {"left_shift", "right_shift", "shl", "shr", "quotient", "rest"}
_BITWISE = {"bitwise_and", "bitwise_or", "bitwise_xor", "invert"}


class MalformedProgram(AssertionError):
    """A fault in the compiler, never in the user's kernel."""


def verify(program: s.Program) -> None:
    known = {*program.parameters, *assigned(program.body)}

    def visit(body: s.Body, labels: frozenset[s.Label]) -> None:
        for statement in body:
            problem = _statement_problem(statement, known, labels)
            for node in nodes(*expressions(statement)):
                problem = problem or _node_problem(node, known)
            if problem:
                raise MalformedProgram(f"{program.name}: {type(statement).__name__} at {statement.at}: {problem}")
            for inner in bodies(statement):
                visit(inner, labels | {statement.label} if isinstance(statement, s.Block) else labels)

    visit(program.body, frozenset())


def _statement_problem(statement: s.Statement, known: set[e.Array | e.Var], labels: frozenset[s.Label]) -> str:
    if isinstance(statement, s.Access | s.Prefetch):
        place = statement.place
        if place.array.memory is e.Memory.GLOBAL and place.array not in known:
            return f"'{place.array.name}' is not a parameter"
        if len(place.indices) != (1 if place.flat else place.array.ndim):
            return "wrong number of indices"
        if any(each.dtype is not INT64 for each in place.indices):
            return "an index is not int64"
    match statement:
        case s.Assign(result, value) if result.dtype is not value.dtype:
            return f"{value.dtype} assigned to {result.dtype}"
        case s.Load(value, place) | s.Store(place, value) if value.dtype is not place.array.dtype:
            return f"{value.dtype} does not match an array of {place.array.dtype}"
        case s.Update(place, result, _, new) if not (place.array.dtype is result.dtype is new.dtype):
            return "the update changes the type"
        case s.Atomic():
            return _atomic_problem(statement)
        case s.If(condition) if condition.dtype is not BOOL:
            return "the condition is not a bool"
        case s.For(counter, start, stop) if not (counter.dtype is start.dtype is stop.dtype is INT64):
            return "the range is not int64"
        case s.Break(label) if label not in labels:
            return f"no enclosing block '{label.name}'"
    return ""


def _atomic_problem(atomic: s.Atomic) -> str:
    op, element = atomic.op, atomic.place.array.dtype
    types = {value.dtype for value in (*atomic.operands, *atomic.results)}
    if len(atomic.operands) not in {Op.LOAD: (0,), Op.COMPARE_EXCHANGE: (2,), Op.ADD: (1, 2, 4)}.get(op, (1,)):
        return "wrong number of operands"
    if len(atomic.results) not in (0, 0 if op is Op.STORE else atomic.width):
        return "wrong number of results"
    if len(types) > 1 or any(t is not element and (not t.is_integer or t.bits < element.bits) for t in types):
        return f"the operands do not match an array of {element}"
    if any(t not in types_of(op) for t in types):
        return f"{op} does not take this type"
    return "" if atomic.order in orders_of(op) else f"{op} cannot be {atomic.order}"


def _node_problem(node: e.Expr, known: set[e.Array | e.Var]) -> str:
    if isinstance(node, e.Var) and node not in known:
        return f"'{node.name}' is never assigned"
    if isinstance(node, e.Layout) and node.array not in known:
        return f"'{node.array.name}' is not a parameter"
    if not isinstance(node, e.Apply):
        return ""
    op, types = node.op, [arg.dtype for arg in node.args]
    if op not in {1: e.UNARY, 2: e.BINARY, 3: e.TERNARY}.get(len(types), ()):
        return f"no operation '{op}' of {len(types)} operands"
    if op == "select" and types.pop(0) is not BOOL:
        return "select's condition is not a bool"
    operand = types[0]
    if op in ("cast", "truncate", "bitcast"):
        fits = op != "bitcast" or (operand.bits == node.dtype.bits and BOOL not in (operand, node.dtype))
    else:
        fits = all(t is operand for t in types) and node.dtype is (BOOL if op in e.COMPARISONS else operand)
    if op in _FLOAT_ONLY or op in _INTEGER_ONLY:
        fits = fits and (operand.is_float if op in _FLOAT_ONLY else operand.is_integer)
    if op in _BITWISE:
        fits = fits and not operand.is_float
    return "" if fits else f"{op} cannot make {node.dtype} from {types}"
