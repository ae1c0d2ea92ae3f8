"""The typing rules: NumPy 2's promotion, with Python numbers weak."""

import math
import operator
from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np

from fetchadd._frontend.context import Context
from fetchadd._frontend.values import Rejected, Scalar, Strength, Type, Value, describe, is_complex, is_number
from fetchadd._ir.expressions import Apply, Expr, const, select
from fetchadd._ir.statements import Require
from fetchadd._model import dtypes
from fetchadd._model.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT8, INT64, UINT64, DType

WEAK_INT = Type(INT64, Strength.WEAK)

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
_LOGICAL = {"bitwise_and", "bitwise_or", "bitwise_xor"}
_INTEGER_ONLY = _LOGICAL | {"left_shift", "right_shift", "invert"}
_ON_BOOLS = {"add": "bitwise_or", "multiply": "bitwise_and", "invert": "invert"} | {op: op for op in _LOGICAL}
_ON_BOOLS |= {"maximum": "bitwise_or", "fmax": "bitwise_or", "minimum": "bitwise_and", "fmin": "bitwise_and"}


def is_python_number(value: Value) -> bool:
    return isinstance(value, int | float) and not isinstance(value, np.generic)


def type_of(context: Context, value: Value) -> Type:
    if isinstance(value, Scalar):
        return Type(value.expr.dtype, value.strength)
    if not is_number(value):
        raise Rejected(
            f"expected a {'real ' * is_complex(value)}number, not {describe(value)}",
            "Take its .real, its .imag or its abs."
            if is_complex(value)
            else "Index an array or a tuple to get one, or reduce it, as with .sum(), .any() or .all().",
        )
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
        return context.code.let(value.expr.to(dtype))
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
    if source.strength is Strength.WEAK and source.dtype.is_integer and dtype.is_integer:
        low, high = dtype.limits
        advice = f"Widen the other operand, as in np.int64(x), or wrap this one with np.{dtype}(...)."
        if not isinstance(value, Scalar):
            if not low <= value <= high:
                raise Rejected(f"the integer {describe(value)} does not fit in {dtype}", advice)
        elif source.dtype is not dtype and (value.argument or not storing):
            what = f"the argument '{value.argument}' is {{}}, which" if value.argument else "the Python integer {}"
            problem = f"{what} does not fit in {dtype}"
            guard = context.guard(source.dtype.is_signed, error=OverflowError, problem=problem, advice=advice)
            least, most = source.dtype.limits
            context.code.emit(Require(value.expr, max(low, least), min(high, most), guard, at=context.code.at))
    return cast(context, value, dtype)


def compute(context: Context, op: str, operands: list[Expr], result: DType | None = None) -> Expr:
    """Applies an operation to operands of one type. Halves are computed in float32 and rounded."""
    dtype = operands[0].dtype
    wide = dtypes.accumulator(dtype)
    value = Apply(op, tuple(operand.to(wide) for operand in operands), result or wide)
    return context.code.let(value.to(result or dtype))


def fold(op: str, values: tuple[Value, ...]) -> Value:
    """None, unless they are Python's own numbers."""
    if op not in _FOLDS or not all(is_python_number(each) or type(each) is complex for each in values):
        return None
    if op in ("power", "left_shift", "multiply") and all(isinstance(value, int) for value in values):
        bits = values[0].bit_length()
        if {"power": (bits - 1) * values[1], "left_shift": values[1], "multiply": bits}[op] > 4096:
            raise Rejected("this constant is far too large", "Integers have at most 64 bits.")
    try:
        result = _FOLDS[op](*values)
    except (ArithmeticError, ValueError, TypeError):
        return None  # the run-time rule gives the result, or the error
    return result if is_python_number(result) or complex in map(type, values) else None


def arithmetic(context: Context, op: str, *values: Value) -> Value:
    """The NumPy function `op` of one or two numbers."""
    if (folded := fold(op, values)) is not None:
        return folded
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
        guard = context.guard(True, error=ValueError, problem=problem, advice=advice)
        context.code.emit(Require(operands[1], 0, dtype.limits[1], guard, at=context.code.at))
    return Scalar(compute(context, _ON_BOOLS[op] if dtype is BOOL else op, operands), strength)


def compare(context: Context, op: str, left: Value, right: Value) -> Value:
    """`op` is the name of a comparison in the `operator` module. Integers of any types compare exactly."""
    if op in ("gt", "ge"):
        return compare(context, "l" + op[1], right, left)
    types = type_of(context, left), type_of(context, right)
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


def negation(context: Context, value: Value) -> Value:
    condition = truth(context, value)
    return not condition if isinstance(condition, bool) else Scalar(context.code.let(~condition), Strength.WEAK)


def choose(context: Context, condition: Value, yes: Value, no: Value) -> Scalar:
    """One of two numbers that have both been computed, in their common type."""
    dtype, strength = common_type(context, yes, no)
    chosen = select(cast(context, condition, BOOL), convert(context, yes, dtype), convert(context, no, dtype))
    return Scalar(context.code.let(chosen), strength)


def integer(context: Context, value: Value, what: str, argument: str = "") -> Expr:
    """An index or a count, as int64."""
    if not is_number(value) or type_of(context, value).dtype.is_float:
        raise Rejected(f"{what} must be an integer, not {describe(value)}", "Convert it with int(...).", argument)
    return cast(context, value, INT64) if isinstance(value, Scalar) else convert(context, int(value), INT64)
