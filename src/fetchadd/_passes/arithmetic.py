"""Expands NumPy's arithmetic into what machines have, so that no result is left to the hardware's whim."""

from collections.abc import Container, Mapping

from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import Apply, Const, Expr, const, select
from fetchadd._ir.rewrite import find, nodes, rewrite, substitute, with_expressions
from fetchadd._model.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT8, DType
from fetchadd._passes import halves
from fetchadd._passes.extremes import with_rough_extremes

_LOW = 0xFFFF_FFFF
_LOOSE = {"add": "sum", "subtract": "difference", "multiply": "product", "divide": "ratio"}
_STRICT = {loose: strict for strict, loose in _LOOSE.items()}


def expand_arithmetic(body: s.Body, converts_float16: bool) -> s.Body:
    """`converts_float16` says that the hardware converts between float16 and float32."""

    def change(statement: s.Statement) -> s.Body:
        code = Builder(statement.at)

        def expand(node: Expr) -> Expr | None:
            if not isinstance(node, Apply):
                return None
            if node.op == "cast":
                return _cast(code, node.args[0], node.dtype, converts_float16)
            rule = (_FLOAT_RULES if node.dtype.is_float else _INTEGER_RULES).get(node.op)
            return rule(code, node.op, *map(code.let, node.args)) if rule else None

        changed = with_expressions(statement, expand)
        return (*code.body, changed)

    return rewrite(with_rough_extremes(body), change)


def with_narrow_products(body: s.Body) -> s.Body:
    """For SPIR-V and for vector lanes, which have no product of 128 bits."""

    def change(each: s.Statement) -> s.Body:
        code = Builder(each.at)

        def expand(node: Expr) -> Expr | None:
            if not (isinstance(node, Apply) and node.op == "high_product"):
                return None
            (a, b), (x, y) = ((code.let(arg & _LOW), code.let(arg >> 32)) for arg in map(code.let, node.args))
            middle = code.let(b * x + (a * x >> 32))
            return b * y + (middle >> 32) + (a * y + (middle & _LOW) >> 32)

        changed = with_expressions(each, expand)
        return (*code.body, changed)

    return rewrite(body, change)


def loosened(body: s.Body) -> s.Body:
    """For `fastmath=True`. It comes before the maths functions are inlined, whose own order of operations counts."""
    return _respelt(body, _LOOSE)


def with_firm_indices(body: s.Body) -> s.Body:
    """What is converted to an integer stays as written: it is mostly a cell, on which an adjoint must agree."""
    steps = find(body, s.Assign)
    wholes = [
        e.value for e in steps if not e.value.dtype.is_float and e.value.dtype is not BOOL and _is_from_float(e.value)
    ]
    return as_written(body, _float_sources(steps, wholes)) if wholes else body


def as_written(body: s.Body, variables: Container[Expr]) -> s.Body:
    """Undoes `loosened` in the assignments of these, so that they round alike wherever the compiler repeats them."""

    def change(each: s.Statement) -> s.Body | None:
        return _respelt((each,), _STRICT) if isinstance(each, s.Assign) and each.result in variables else None

    return rewrite(body, change)


def _respelt(body: s.Body, names: Mapping[str, str]) -> s.Body:
    def change(node: Expr) -> Expr | None:
        is_named = isinstance(node, Apply) and node.dtype.is_float and node.op in names
        return Apply(names[node.op], node.args, node.dtype) if isinstance(node, Apply) and is_named else None

    return substitute(body, change)


def _is_from_float(value: Expr) -> bool:
    return isinstance(value, Apply) and value.op == "cast" and value.args[0].dtype.is_float


def _float_sources(steps: list[s.Assign], values: list[Expr]) -> set[Expr]:
    """The floats that the values are computed from."""
    formulas: dict[Expr, list[Expr]] = {}
    for each in steps:
        formulas.setdefault(each.result, []).append(each.value)
    found, pending = set(), list(values)
    while pending:
        for node in (each for each in nodes(pending.pop()) if each.dtype.is_float):
            found.add(node)
            pending += formulas.pop(node, ())
    return found


def with_quick_casts(body: s.Body) -> s.Body:
    """Every processor converts floats to 32-bit integers in one instruction. Anything larger, and NaN, is rare."""

    def change(each: s.Statement) -> s.Body | None:
        cast = each.value if isinstance(each, s.Assign) else None
        if not (isinstance(each, s.Assign) and isinstance(cast, Apply) and cast.op == "cast"):
            return None
        if cast.dtype not in (INT32, INT64) or cast.args[0].dtype not in (FLOAT32, FLOAT64):
            return None
        code = Builder(each.at)
        value = code.let(cast.args[0])
        whole = code.variable(Apply("truncate", (value,), INT32).to(cast.dtype), "whole")
        with code.when(~(abs(value) < 2.0**31), rare=True):
            code.assign(whole, value.to(cast.dtype))
        code.assign(each.result, whole)
        return code.body

    return rewrite(body, change)


def with_quick_remainders(body: s.Body) -> s.Body:
    """For a processor that fuses. The C library's remainder is slow and scalar, and only huge quotients need it."""

    def change(each: s.Statement) -> s.Body | None:
        value = each.value if isinstance(each, s.Assign) else None
        if not (isinstance(each, s.Assign) and isinstance(value, Apply) and value.dtype in (FLOAT32, FLOAT64)):
            return None
        if value.op not in ("fmod", "remainder", "floor_divide"):
            return None
        code = Builder(each.at)
        a, b = map(code.let, value.args)
        x, y = code.let(abs(a)), code.let(abs(b))
        # The quotient is right or one too large. Either way, what is left fits a float, so nothing is rounded.
        quotient = code.let((x / y).apply("trunc"))
        left = code.let((-quotient).apply("fma", y, x))
        rest = code.variable(select(left < 0, left + y, left).apply("copysign", a), "rest")
        with code.when(~(quotient < (2.0**23 if a.dtype is FLOAT32 else 2.0**52)) | left.ne(left), rare=True):
            code.assign(rest, a.apply("fmod", b))
        code.assign(each.result, rest if value.op == "fmod" else _divide_floats(code, value.op, a, b, rest))
        return code.body

    return rewrite(body, change)


def _cast(code: Builder, value: Expr, dtype: DType, converts_float16: bool) -> Expr:
    if value.dtype.is_half:
        value = halves.widen(code, code.let(value), converts_float16)
    if dtype is BOOL:
        return value.ne(0)
    if value.dtype is BOOL:
        value = value.to(UINT8)
    if dtype.is_half:
        return halves.narrow(
            code, code.let(value if value.dtype.is_float else value.to(FLOAT32)), dtype, converts_float16
        )
    if not value.dtype.is_float or dtype.is_float:
        return value.to(dtype)
    value = code.let(value)
    low, high = dtype.limits
    below = const(low, dtype) if dtype.bits >= 32 else select(value.eq(value), const(low, dtype), 0)
    inside = select(value > float(low), Apply("truncate", (value,), dtype), below)
    return select(value >= float(high + 1), const(high, dtype), inside)


def _divide_integers(code: Builder, op: str, a: Expr, b: Expr) -> Expr:
    if isinstance(b, Const) and b.value > 0 and b.bits.bit_count() == 1 and op != "fmod":
        return a >> b.bits.bit_length() - 1 if op == "floor_divide" else a & b.bits - 1
    # Dividing by zero, or the smallest integer by -1, would trap.
    trapping = b.eq(0) | b.eq(-1) if a.dtype.is_signed else b.eq(0)
    divisor = code.let(select(trapping, 1, b))
    rest = code.let(a % divisor)
    if not a.dtype.is_signed:
        return select(b.eq(0), 0, a // divisor) if op == "floor_divide" else rest
    overshot = rest.ne(0) & ((rest ^ b) < 0)
    if op == "floor_divide":
        return select(trapping, a * b, a // divisor - overshot.to(a.dtype))
    return select(overshot, rest + b, rest) if op == "remainder" else rest


def _divide_floats(code: Builder, op: str, a: Expr, b: Expr, rest: Expr | None = None) -> Expr:
    """Python's rule: the remainder is exact and has the divisor's sign, and the quotient agrees with it.

    `rest` is C's remainder, if that is at hand.
    """
    rest = code.let(a.apply("fmod", b)) if rest is None else rest
    overshot = code.let(rest.ne(0) & (rest < 0).ne(b < 0))
    zero = a.like(0)
    if op == "remainder":
        return select(rest.eq(0), zero.apply("copysign", b), select(overshot, rest + b, rest))
    near = code.let((a - rest) / b - select(overshot, a.like(1), 0))
    floor = code.let(near.apply("floor"))
    whole = select(near.eq(0), zero.apply("copysign", a / b), select(near - floor > 0.5, floor + 1, floor))
    return select(b.eq(0), a / b, whole)


def _shift(code: Builder, op: str, a: Expr, b: Expr) -> Expr:
    last = a.dtype.bits - 1
    inside = code.let(b.view(b.dtype.unsigned) <= last)
    if op == "right_shift" and a.dtype.is_signed:
        return a >> select(inside, b, last)
    return select(inside, a << (b & last) if op == "left_shift" else a >> (b & last), 0)


def _power(code: Builder, op: str, a: Expr, b: Expr) -> Expr:
    result, base, exponent = code.variable(a.like(1)), code.variable(a), code.variable(b)
    with code.loop() as done:
        code.leave(done, exponent <= 0)
        code.assign(result, select((exponent & 1).ne(0), result * base, result))
        code.assign(base, base * base)
        code.assign(exponent, exponent >> 1)
    return result


def _extreme_float(code: Builder, op: str, a: Expr, b: Expr) -> Expr:
    smaller, unsigned = op in ("minimum", "fmin"), a.dtype.unsigned
    if op in ("minimum", "maximum"):
        # Each choice is one instruction. The two differ only for NaN, and for zeros, whose signs are then joined.
        one, other = (select(x < y if smaller else y < x, x, y).view(unsigned) for x, y in ((a, b), (b, a)))
        return select(a.ne(a) | b.ne(b), a + b, (one | other if smaller else one & other).view(a.dtype))
    # Equal values differ at most in the sign of zero.
    tie = a.view(unsigned).apply("bitwise_or" if smaller else "bitwise_and", b.view(unsigned)).view(a.dtype)
    keeps_a = (a < b if smaller else a > b) | b.ne(b)
    return select(a.eq(b), tie, select(keeps_a, a, b))


def _extreme_integer(code: Builder, op: str, a: Expr, b: Expr) -> Expr:
    return select(a < b if op in ("minimum", "fmin") else a > b, a, b)


_EXTREMES = ("minimum", "maximum", "fmin", "fmax")
_FLOAT_RULES = dict.fromkeys(("floor_divide", "remainder"), _divide_floats) | dict.fromkeys(_EXTREMES, _extreme_float)
_INTEGER_RULES = (
    dict.fromkeys(("floor_divide", "remainder", "fmod"), _divide_integers)
    | dict.fromkeys(("left_shift", "right_shift"), _shift)
    | dict.fromkeys(_EXTREMES, _extreme_integer)
    | {"power": _power}
)
