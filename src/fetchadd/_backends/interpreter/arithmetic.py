"""What each operation means, on NumPy scalars. It shares no code with the compiler's expansions."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from fetchadd._model.atomics import Op
from fetchadd._model.dtypes import BFLOAT16, BOOL, FLOAT64, DType

Scalar = Any
Number = np.number[Any]
Real = np.floating[Any]
Function = Callable[..., Scalar]


def wrap(value: int, dtype: DType) -> Scalar:
    low = dtype.limits[0]
    return dtype.numpy.type((value - low) % (1 << dtype.bits) + low)


def bits_of(value: np.generic) -> int:
    return int.from_bytes(np.array(value).tobytes(), "little")


def from_bits(bits: int, dtype: DType) -> Scalar:
    return np.frombuffer(bits.to_bytes(dtype.size, "little"), dtype.numpy)[0]


def cast(value: Scalar, source: DType, dtype: DType) -> Scalar:
    if dtype is BOOL:
        return np.bool_(value != 0)
    if dtype is BFLOAT16 and source is FLOAT64 and math.isfinite(value):
        # ml_dtypes rounds twice, by way of float32.
        step = max(math.frexp(value)[1], -125) - 8
        return dtype.numpy.type(np.ldexp(np.rint(np.ldexp(value, -step)), step))
    if dtype.is_float:
        through_single = source.is_half or (dtype.is_half and source is not FLOAT64)
        return dtype.numpy.type(np.float32(value) if through_single else value)
    if not source.is_float:
        return wrap(int(value), dtype)
    low, high = dtype.limits
    number = float(value)
    if number != number:  # as NumPy has it on x86
        return dtype.numpy.type(low if dtype.bits >= 32 else 0)
    return dtype.numpy.type(low if number <= low else high if number >= high else int(number))


def _extreme(larger: bool, nan_wins: bool) -> Function:
    def choose(a: Number, b: Number) -> Number:
        if a != a or b != b:
            return a if (a != a) == nan_wins else b
        if a == b:
            return a if (math.copysign(1, a) > 0) == larger else b
        return a if (a > b) == larger else b

    return choose


def _through_math(name: str) -> Function:
    def compute(x: Real) -> Real:
        try:
            return type(x)(getattr(math, name)(x))
        except OverflowError:
            return type(x)(math.copysign(math.inf, x) if name == "gamma" else math.inf)
        except ValueError:  # a pole
            return type(x)(math.inf if name == "lgamma" else math.copysign(math.inf, x) if x == 0 else math.nan)

    return compute


def _fused(a: Real, b: Real, c: Real) -> Real:
    if not all(map(math.isfinite, (a, b, c, a * b))):
        return a * b + c
    exact = Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c))
    return type(a)(float(exact)) if exact else a * b + c


_FUNCTIONS: dict[str, Function] = {
    "add": operator.add,
    "sum": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "product": operator.mul,
    "difference": operator.sub,
    "ratio": operator.truediv,
    "high_product": lambda a, b: type(a)(int(a) * int(b) >> 64),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "quotient": operator.floordiv,
    "rest": operator.mod,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "select": lambda condition, yes, no: yes if condition else no,
    "minimum": _extreme(False, True),
    "maximum": _extreme(True, True),
    "fmin": _extreme(False, False),
    "fmax": _extreme(True, False),
    "fma": _fused,
    "power": lambda a, b: a**b,  # np.power takes a square root for 0.5, which differs at -inf and -0.0
    "popcount": lambda x: type(x)(bits_of(x).bit_count()),
    "leading_zeros": lambda x: type(x)(8 * x.itemsize - bits_of(x).bit_length()),
    "trailing_zeros": lambda x: type(x)((int(x) & -int(x)).bit_length() - 1 if x else 8 * x.itemsize),
    **{name: _through_math(name) for name in ("erf", "erfc", "gamma", "lgamma")},
}


def function(op: str, operand: DType, result: DType) -> Function:
    if op in ("cast", "truncate"):
        return lambda value: cast(value, operand, result)
    if op == "bitcast":
        return lambda value: from_bits(bits_of(value), result)
    return _FUNCTIONS.get(op) or getattr(np, op)


_UPDATES: dict[Op, Function] = {
    Op.STORE: lambda old, value: value,
    Op.EXCHANGE: lambda old, value: value,
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.MIN: _FUNCTIONS["minimum"],
    Op.MAX: _FUNCTIONS["maximum"],
    Op.NANMIN: _FUNCTIONS["fmin"],
    Op.NANMAX: _FUNCTIONS["fmax"],
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
    Op.INC: lambda old, value: type(old)(0 if old >= value else old + 1),
    Op.DEC: lambda old, value: value if old == 0 or old > value else type(old)(old - 1),
}


def updated(op: Op, old: np.generic, *operands: np.generic) -> Scalar | None:
    """What an atomic writes, or None if it writes nothing."""
    if op is Op.LOAD:
        return None
    if op is Op.COMPARE_EXCHANGE:
        return operands[1] if bits_of(old) == bits_of(operands[0]) else None
    return _UPDATES[op](old, *operands)
