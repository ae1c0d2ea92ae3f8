"""Conversions to and from 16-bit floats as integer arithmetic. LLVM would call helpers that are not linked in."""

from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import Expr, const, select
from fetchadd._model.dtypes import BFLOAT16, FLOAT32, FLOAT64, UINT16, UINT32, DType

_INFINITY = 0x7F80_0000
_BIAS_DIFFERENCE = 127 - 15 << 23
_SMALLEST_NORMAL = 127 - 14 << 23  # of float16, as a float32


def widen(code: Builder, value: Expr, converts_float16: bool) -> Expr:
    bits = value.view(UINT16).to(UINT32)
    if value.dtype is BFLOAT16:
        return (bits << 16).view(FLOAT32)
    if converts_float16:
        return value.to(FLOAT32)
    magnitude = code.let(bits & 0x7FFF)
    subnormal = (magnitude.to(FLOAT32) * 2.0**-24).view(UINT32)
    normal = (magnitude << 13) + select(magnitude >= 0x7C00, const(2 * _BIAS_DIFFERENCE, UINT32), _BIAS_DIFFERENCE)
    return (select(magnitude < 0x400, subnormal, normal) | (bits & 0x8000) << 16).view(FLOAT32)


def narrow(code: Builder, value: Expr, dtype: DType, converts_float16: bool) -> Expr:
    """Rounds a float32 or float64 to the nearest, ties to even."""
    if value.dtype is FLOAT64:
        value = code.let(_round_to_odd(code, value))
    bits = code.let(value.view(UINT32))
    if dtype is BFLOAT16:
        return select(value.ne(value), bits >> 16 | 0x40, _drop_bits(bits, 16)).to(UINT16).view(dtype)
    if converts_float16:
        return value.to(dtype)
    magnitude = code.let(bits & 0x7FFF_FFFF)
    # A float32 near 0.5 has the spacing of float16's subnormals, so adding 0.5 does the rounding.
    subnormal = (abs(value) + 0.5).view(UINT32) - const(0.5, FLOAT32).bits
    normal = code.let(_drop_bits(magnitude - _BIAS_DIFFERENCE, 13))
    finite = select(magnitude < _SMALLEST_NORMAL, subnormal, select(normal > 0x7C00, 0x7C00, normal))
    return (select(magnitude > _INFINITY, 0x7E00, finite) | bits >> 16 & 0x8000).to(UINT16).view(dtype)


def _drop_bits(bits: Expr, count: int) -> Expr:
    return bits + (bits >> count & 1) + ((1 << count - 1) - 1) >> count


def _round_to_odd(code: Builder, value: Expr) -> Expr:
    """A float32 whose last bit remembers that something was lost, so that rounding it again is exact."""
    nearest = code.let(value.to(FLOAT32))
    bits, back = nearest.view(UINT32), code.let(nearest.to(FLOAT64))
    inexact = select(abs(back) > abs(value), bits - 1, bits) | 1
    return select(back.ne(value) & value.eq(value), inexact, bits).view(FLOAT32)
