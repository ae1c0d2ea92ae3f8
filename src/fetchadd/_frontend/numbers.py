"""The typing rules: NumPy 2's promotion, with Python numbers weak."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import cache, reduce
from typing import Any, TypeGuard

import numpy as np

from fetchadd._frontend.context import Context
from fetchadd._frontend.values import (
    Other,
    Rejected,
    Result,
    Scalar,
    Strength,
    Type,
    Value,
    describe,
    is_complex,
    is_number,
    known_number,
)
from fetchadd._ir.expressions import TRUE, Apply, Expr, const, select
from fetchadd._model import dtypes
from fetchadd._model.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT8, INT64, UINT64, DType

_FOLDS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "power": operator.pow,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "negative": operator.neg,
    "positive": operator.pos,
    "absolute": abs,
    "invert": lambda x: ~int(x),
}
_DIGITS = {FLOAT16: 11, BFLOAT16: 8, FLOAT32: 24, FLOAT64: 53}
_NAN, _INFINITY = 1, 2
_LOGICAL = {"bitwise_and", "bitwise_or", "bitwise_xor"}
_INTEGER_ONLY = _LOGICAL | {"left_shift", "right_shift", "invert"}
_ON_BOOLS = {"add": "bitwise_or", "multiply": "bitwise_and", "invert": "invert"} | {op: op for op in _LOGICAL}
_ON_BOOLS |= {"maximum": "bitwise_or", "fmax": "bitwise_or", "minimum": "bitwise_and", "fmin": "bitwise_and"}


def is_python_number(value: Value) -> TypeGuard[int | float]:
    return isinstance(value, int | float) and not isinstance(value, np.generic)


def type_of(context: Context, value: Value) -> Type:
    if isinstance(value, Scalar):
        return Type(value.expr.dtype, value.strength)
    if not is_number(value):
        if is_complex(value):
            raise Rejected(f"expected a real number, not {describe(value)}", "Take its .real, its .imag or its abs.")
        advice = "Index an array or a tuple to get one, or reduce it, as with .sum(), .any() or .all()."
        raise Rejected(f"expected a number, not {describe(value)}", advice)
    if isinstance(value, np.generic):
        return Type(dtypes.as_dtype(value.dtype))
    if isinstance(value, int):
        if 1 << 63 <= value < 1 << 64:
            return Type(UINT64, Strength.WEAK)
        return Type(BOOL if isinstance(value, bool) else INT64, Strength.WEAK)
    return Type(context.dialect.float, Strength.WEAK)


def promote(context: Context, *types: Type) -> Type:
    result = reduce(_promote, types)
    if result.dtype is FLOAT64 and all(each.dtype is not FLOAT64 for each in types):
        return Type(context.dialect.float, result.strength)
    return result


@cache
def _promote(a: Type, b: Type) -> Type:
    if a.weak and b.weak:
        ranks = {"b": 0, "i": 1, "u": 2, "f": 3}
        return max(a, b, key=lambda each: (ranks[each.dtype.kind], each.strength is Strength.POSITION))
    if a.weak or b.weak:
        weak, strong = (a, b) if a.weak else (b, a)
        if strong.dtype.is_float or weak.dtype is BOOL:
            return strong
        if weak.dtype.is_float:
            return Type(FLOAT64)
        if weak.strength is Strength.POSITION and strong.dtype is not UINT64:
            return weak
        return Type(INT64) if strong.dtype is BOOL else strong
    pair = {a.dtype, b.dtype}
    if pair == {FLOAT16, BFLOAT16}:
        return Type(FLOAT32)
    # bfloat16 promotes as float16 does.
    result = dtypes.as_dtype(np.result_type(*(FLOAT16.numpy if t is BFLOAT16 else t.numpy for t in pair)))
    return Type(BFLOAT16 if result is FLOAT16 and BFLOAT16 in pair else result)


def common_type(context: Context, *values: Value) -> Type:
    return promote(context, *(type_of(context, value) for value in values))


def cast(context: Context, value: Value, dtype: DType) -> Expr:
    """As `astype`: integers wrap."""
    source = type_of(context, value).dtype
    if isinstance(value, Scalar):
        result = context.code.let(value.expr.to(dtype))
        if context.dialect.checks and source.is_float and dtype.is_integer:
            context.conversions[result] = value.expr
        if value.other and value.other.value and dtype is not source:
            return context.code.let(select(value.other.when, cast(context, value.other.value, dtype), result))
        return result
    if is_python_number(value) and (dtype.is_float or isinstance(value, int)):
        if dtype.is_float and isinstance(value, int) and value.bit_length() > 1023:
            value = math.inf if value > 0 else -math.inf
        if not dtype.is_half:
            return const(float(value) if dtype.is_float else value, dtype)
        return context.code.let(const(float(value), context.dialect.float).to(dtype))
    return context.code.let(const(value, source).to(dtype))


def convert(context: Context, value: Value, dtype: DType, storing: bool = False) -> Expr:
    """An implicit conversion. As in NumPy, a Python integer must fit; one computed for a store may wrap."""
    source = type_of(context, value)
    if isinstance(value, Scalar) and value.other and (other := value.other.value) and not other.expr.dtype.is_float:
        if dtype is source.dtype or (dtype.is_integer and not storing):
            require_kept(context, other, dtype, value.other.when)
    if source.strength is Strength.WEAK and source.dtype.is_integer and dtype.is_integer:
        low, high = dtype.limits
        advice = f"Widen the other operand, as in np.int64(x), or wrap this one with np.{dtype}(...)."
        if not isinstance(value, Scalar):
            if not low <= known_number(value) <= high:
                raise Rejected(f"the integer {describe(value)} does not fit in {dtype}", advice)
        elif source.dtype is not dtype and (value.argument or not storing):
            what = f"the argument '{value.argument}' is {{}}, which" if value.argument else "the Python integer {}"
            require_fit(context, value.expr, dtype, f"{what} does not fit in {dtype}", advice)
    return cast(context, value, dtype)


def require_fit(context: Context, whole: Expr, dtype: DType, problem: str, advice: str) -> None:
    """Fails the launch with an `OverflowError` unless an integer type can hold the integer."""
    source = whole.dtype
    low, high = max(dtype.limits[0], source.limits[0]), min(dtype.limits[1], source.limits[1])
    context.require_range(whole, low, high, source.is_signed, error=OverflowError, problem=problem, advice=advice)


def can_change(context: Context, value: Value, dtype: DType) -> bool:
    """Whether converting it to `dtype`, which is a float type unless both are integers, can change it."""
    source = type_of(context, value).dtype
    if not isinstance(value, Scalar):
        exact = known_number(value)
        if not dtype.is_float:
            return not dtype.limits[0] <= exact <= dtype.limits[1]
        with np.errstate(over="ignore"):
            return bool(exact == exact and float(dtype.numpy.type(float(exact))) != exact)
    if not dtype.is_float:
        return source.limits[0] < dtype.limits[0] or source.limits[1] > dtype.limits[1]
    return _DIGITS.get(source, source.limits[1].bit_length()) > _DIGITS[dtype]


def require_kept(context: Context, value: Value, dtype: DType, when: Expr = TRUE) -> None:
    """Fails the launch if `when` holds, and `dtype` cannot hold the integer."""
    source, code = type_of(context, value).dtype, context.code
    if source.is_float or not can_change(context, value, dtype):
        return
    whole = cast(context, value, source)
    whole = whole if when is TRUE else code.let(select(when, whole, 0))
    problem = f"the integer {{}} would change as {dtype}, the type that it shares with another value"
    advice = "Give them one type that holds both, or use two names."
    if dtype.is_float:
        rounded = code.let(whole.to(dtype).to(dtypes.accumulator(dtype)))
        kept = rounded.to(source).eq(whole) & (abs(rounded) < float(source.limits[1] + 1))
        changed = code.let(select(kept, 0, whole))
        context.require_range(changed, 0, 0, source.is_signed, error=OverflowError, problem=problem, advice=advice)
    else:
        require_fit(context, whole, dtype, problem, advice)


def to_python_int(context: Context, value: Value, dtype: DType = INT64) -> Expr:
    """As `int`, which refuses NaN and the infinities. Past its own range, `dtype` saturates."""
    if not (context.dialect.checks and type_of(context, value).dtype.is_float):
        return cast(context, value, dtype)
    real = cast(context, value, dtypes.accumulator(type_of(context, value).dtype))
    fault = select(abs(real) < math.inf, const(0), select(real.ne(real), _NAN, _INFINITY))
    problem, advice = "cannot convert float {} to integer", "Test the value first, as with math.isfinite."
    errors, spell = ((_INFINITY, OverflowError),), ("", "NaN", "infinity").__getitem__
    context.require_range(fault, 0, 0, error=ValueError, errors=errors, problem=problem, advice=advice, spell=spell)
    checked = len(context.conversions)
    whole = cast(context, value, dtype)
    while len(context.conversions) > checked:
        context.conversions.popitem()
    return whole


def stored(context: Context, value: Value, dtype: DType) -> Expr:
    """As `a[i] = value` converts one number. NumPy lets only its own scalars wrap, and only into unsigned types."""
    source = type_of(context, value)
    if not (context.dialect.checks and dtype.is_integer) or (isinstance(value, int) and not source.dtype.is_float):
        return convert(context, value, dtype, storing=True)
    if source.dtype.is_float and (source.weak or dtype.is_signed):
        value = Scalar(to_python_int(context, value, UINT64 if dtype is UINT64 else INT64), Strength.WEAK)
    return convert(context, value, dtype)


def compute(context: Context, op: str, operands: list[Expr], result: DType | None = None) -> Expr:
    """Applies an operation to operands of one type. Halves are computed in float32 and rounded."""
    dtype = operands[0].dtype
    wide = dtypes.accumulator(dtype)
    value = Apply(op, tuple(operand.to(wide) for operand in operands), result or wide)
    return context.code.let(value.to(result or dtype))


def fold(op: str, values: tuple[Value, ...]) -> Result:
    """Computes while compiling, if the values are Python's own numbers. Otherwise returns None."""
    if op not in _FOLDS or not all(is_python_number(each) or type(each) is complex for each in values):
        return None
    integers = [each for each in values if isinstance(each, int)]
    if op in ("power", "left_shift", "multiply") and len(integers) == 2:
        bits, amount = integers[0].bit_length(), integers[1]
        if {"power": (bits - 1) * amount, "left_shift": amount, "multiply": bits}[op] > 4096:
            raise Rejected("this constant is far too large", "Integers have at most 64 bits.")
    try:
        result = _FOLDS[op](*values)
    except (ArithmeticError, ValueError, TypeError):
        return None  # the run-time rule gives the result, or the error
    return result if is_python_number(result) or complex in map(type, values) else None


def _cases(context: Context, value: Value) -> tuple[Expr | None, Value, Value]:
    """Splits a number into the condition that it has another type, its value then, and its value otherwise."""
    if not (isinstance(value, Scalar) and value.other):
        return None, value, value
    usual = replace(value, other=None)
    python = context.dialect.float if usual.expr.dtype.is_float else INT64
    return value.other.when, value.other.value or Scalar(cast(context, usual, python), Strength.WEAK), usual


def arithmetic(context: Context, op: str, *values: Value) -> Result:
    """The NumPy function `op` of one or two numbers."""
    if (folded := fold(op, values)) is not None:
        return folded
    if not any(isinstance(each, Scalar) and each.other for each in values):
        _check_divisor(context, op, values)
        return _arithmetic(context, op, *values)
    conditions, others, usual = zip(*(_cases(context, each) for each in values), strict=True)
    kind, other_kind = common_type(context, *usual), common_type(context, *others)
    is_held_so = any(when and each.expr.dtype is kind.dtype for when, each in zip(conditions, usual, strict=True))
    if not is_held_so or other_kind.dtype is kind.dtype:
        return _arithmetic(context, op, *(usual if kind.dtype.is_float and is_held_so else values))
    if kind.dtype.is_float and not other_kind.dtype.is_float and op in ("divide", "multiply", "power"):
        # An integer product could overflow where Python's does not, so the factors must be exact as floats instead.
        return _arithmetic(context, op, *(usual if op == "divide" else values))
    result, other = _arithmetic(context, op, *usual), _arithmetic(context, op, *others)
    when = context.code.let(reduce(operator.and_, filter(None, conditions)))
    if result.expr.dtype is other.expr.dtype or result.expr.dtype.is_integer:
        expr = context.code.let(select(when, cast(context, other, result.expr.dtype), result.expr))
        result = replace(result, expr=expr)
    return result if result.expr.dtype is other.expr.dtype else replace(result, other=Other(when, other))


def _check_divisor(context: Context, op: str, values: tuple[Value, ...]) -> None:
    """Python's own integers cannot be divided by zero, where NumPy's give 0."""
    if op in ("floor_divide", "remainder") and context.dialect.checks:
        kinds, divisor = [type_of(context, each) for each in values], values[1]
        is_python = all(each.weak and not each.dtype.is_float for each in kinds)
        if is_python and (isinstance(divisor, Scalar) or divisor == 0):
            context.require(cast(context, divisor, BOOL), ZeroDivisionError, "integer division or modulo by zero")


def _arithmetic(context: Context, op: str, *values: Value) -> Scalar:
    dtype, strength = result = common_type(context, *values)
    if dtype is BOOL and result.weak and op not in _LOGICAL:
        dtype = INT64
    if dtype.is_float and op in _INTEGER_ONLY:
        given = " and ".join(str(type_of(context, value)) for value in values)
        raise Rejected(f"{op} needs integers, not {given}", "Cast to one integer type first, or use fa.bitcast.")
    exponent = values[-1] if op == "power" else None
    reciprocal = result.weak and isinstance(exponent, int) and exponent < 0
    if (op == "divide" or reciprocal) and not dtype.is_float:
        dtype, strength = context.dialect.float, Strength.WEAK if result.weak else strength
    if dtype is BOOL and op in ("subtract", "negative"):
        raise Rejected("bools cannot be subtracted or negated", "Use ^ or `not`, or convert with int(...).")
    if dtype is BOOL and op not in _ON_BOOLS and op not in ("absolute", "positive"):
        dtype = INT8
    operands = [convert(context, value, dtype) for value in values]
    if op == "positive" or (op == "absolute" and dtype.kind in "bu"):
        return Scalar(operands[0], strength)
    if is_python_number(exponent) and exponent == 2:
        op, operands = "multiply", [operands[0]] * 2
    if op == "power" and dtype.is_signed:
        problem, advice = "an integer cannot be raised to the negative power {}", "Make the base a float."
        context.require_range(operands[1], 0, dtype.limits[1], error=ValueError, problem=problem, advice=advice)
    return Scalar(compute(context, _ON_BOOLS[op] if dtype is BOOL else op, operands), strength)


def compare(context: Context, op: str, left: Value, right: Value) -> Result:
    """`op` is the name of a comparison in the `operator` module. Integers of any types compare exactly."""
    if op in ("gt", "ge"):
        return compare(context, "l" + op[1], right, left)
    types = type_of(context, left), type_of(context, right)
    for at, (side, rival) in enumerate(((left, right), (right, left))):
        # NumPy itself would round the integer, to compare it with one of its floats.
        is_rounded = types[1 - at] == Type(types[at].dtype) and not (isinstance(rival, Scalar) and rival.other)
        exact = side.other.value if isinstance(side, Scalar) and side.other and not is_rounded else None
        if isinstance(side, Scalar) and side.other and exact and exact.expr.dtype.is_integer:
            cases = _cases(context, side)[1:]
            yes, no = (compare(context, op, *((left, each) if at else (each, right))) for each in cases)
            return Scalar(context.code.let(select(side.other.when, yes.expr, no.expr)), no.strength)
    if is_python_number(left) and is_python_number(right):
        return getattr(operator, op)(left, right)
    strength = Strength.WEAK if all(each.weak for each in types) else Strength.STRONG
    dtype = promote(context, *types).dtype
    if not any(each.dtype.is_float for each in types):
        ranges = [
            (int(v), int(v)) if is_python_number(v) else t.dtype.limits
            for v, t in zip((left, right), types, strict=True)
        ]
        low, high = min(each[0] for each in ranges), max(each[1] for each in ranges)
        fitting = [t for t in (dtype, INT64, UINT64) if t.is_integer and t.limits[0] <= low and high <= t.limits[1]]
        if not fitting:
            return Scalar(context.code.let(_compare_apart(context, op, left, right, ranges)), strength)
        dtype = fitting[0]
    return Scalar(compute(context, op, [cast(context, left, dtype), cast(context, right, dtype)], BOOL), strength)


def _compare_apart(context: Context, op: str, left: Value, right: Value, ranges: list[tuple[int, int]]) -> Expr:
    """Compares integers that no one type holds both of."""
    holds = getattr(operator, op)
    if ranges[0][1] < ranges[1][0] or ranges[1][1] < ranges[0][0]:
        return const(holds(ranges[0][0], ranges[1][0]), BOOL)
    left_signed = ranges[0][0] < 0
    negative = cast(context, left if left_signed else right, INT64) < 0
    unsigned = cast(context, left, UINT64).apply(op, cast(context, right, UINT64))
    return select(negative, holds(-1, 0) if left_signed else holds(0, -1), unsigned)


def truth(context: Context, value: Value) -> Expr | bool:
    if isinstance(value, Scalar):
        return cast(context, value, BOOL)
    if is_complex(value):
        return context.code.let(cast(context, value.real, BOOL) | cast(context, value.imag, BOOL))
    if not (value is None or isinstance(value, str | tuple)):
        type_of(context, value)
    return bool(value)


def as_bool(context: Context, x: Value = False) -> Result:
    condition = truth(context, x)
    return condition if isinstance(condition, bool) else Scalar(condition, Strength.WEAK)


def negation(context: Context, value: Value) -> Result:
    condition = truth(context, value)
    return not condition if isinstance(condition, bool) else Scalar(context.code.let(~condition), Strength.WEAK)


def choose(context: Context, condition: Value, yes: Value, no: Value) -> Scalar:
    """One of two numbers that have both been computed, in their common type."""
    dtype, strength = common_type(context, yes, no)
    chosen = select(cast(context, condition, BOOL), convert(context, yes, dtype), convert(context, no, dtype))
    return Scalar(context.code.let(chosen), strength)


def with_gradient_of(context: Context, value: Value, model: Value) -> Scalar:
    """`value`, but differentiated as `model` is. It is for a formula whose special cases have the wrong slope."""
    dtype, strength = type_of(context, value)
    operands = cast(context, value, dtype), cast(context, model, dtype)
    return Scalar(context.code.let(Apply("sloped", operands, dtype)), strength)


def integer(context: Context, value: Value, what: str, argument: str = "") -> Expr:
    """An index or a count, as int64."""
    if not is_number(value) or type_of(context, value).dtype.is_float:
        raise Rejected(f"{what} must be an integer, not {describe(value)}", "Convert it with int(...).", argument)
    if isinstance(value, Scalar):
        return cast(context, value, INT64)
    return convert(context, int(known_number(value)), INT64)
