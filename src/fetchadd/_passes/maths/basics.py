"""Formats, exact scaling, and the functions that need no series."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from fetchadd._language.core import bitcast
from fetchadd._language.intrinsic import fma

Float = Any


def _series_of_inverse(n: int, sign: int) -> Fraction:
    """The arctangent of 1/n to 1,400 bits if `sign` is -1, and the hyperbolic one if it is 1."""
    return Fraction(sum(sign**k * ((1 << 1400) // n ** (2 * k + 1) // (2 * k + 1)) for k in range(450)), 1 << 1400)


PI = 16 * _series_of_inverse(5, -1) - 4 * _series_of_inverse(239, -1)
_LN2 = 2 * _series_of_inverse(3, 1)
_LN10 = 3 * _LN2 + 2 * _series_of_inverse(9, 1)


class Format(NamedTuple):
    integer: Any
    digits: int  # stored in the mantissa
    bias: int
    # Each constant is a sum of ever smaller floats.
    ln2: tuple[float, ...]
    log10_e: tuple[float, ...]
    half_pi: tuple[float, ...]
    two_thirds: tuple[float, ...]


def _format(kind: Any, integer: Any) -> Format:
    def pieces(value: Fraction, count: int = 3) -> tuple[float, ...]:
        return (first := float(kind(float(value))), *pieces(value - Fraction(first), count - 1)) if count else ()

    limits = np.finfo(kind)
    return Format(integer, limits.nmant, limits.maxexp - 1, *map(pieces, (_LN2, 1 / _LN10, PI / 2, Fraction(2, 3))))


SINGLE, DOUBLE = _format(np.float32, np.int32), _format(np.float64, np.int64)


def form(x: Float) -> Format:
    return SINGLE if x.dtype == np.float32 else DOUBLE


def series(x: Float, coefficients: tuple[float, ...], enough_for_float32: int) -> Float:
    """The polynomial with these coefficients, lowest first."""
    terms = coefficients[:enough_for_float32] if x.dtype == np.float32 else coefficients
    total = x.dtype.type(terms[-1])
    for term in terms[-2::-1]:
        total = fma(total, x, term)
    return total


def two_to(k: Any, like: Float) -> Float:
    return bitcast(form(like).integer(k + form(like).bias) << form(like).digits, like.dtype)


def scale(x: Float, k: Any) -> Float:
    """x * 2**k, in two steps so as to reach the subnormals and infinity."""
    return x * two_to(k >> 1, x) * two_to(k - (k >> 1), x)


def split(x: Float) -> tuple[Any, Float]:
    """For a positive finite x, the k and m of x = 2**k * m, with m within a factor of the root of 2 of 1."""
    f, tiny = form(x), x < 2.0 ** (1 - form(x).bias)
    bits = bitcast(x * 2.0**f.digits if tiny else x, f.integer)
    k = bits - bitcast(x.dtype.type(0.5**0.5), f.integer) >> f.digits
    return np.int32(k - f.digits if tiny else k), bitcast(bits - (k << f.digits), x.dtype)


def hypot(x: Float, y: Float) -> Float:
    larger = np.fmax(abs(x), abs(y))
    if not 0 < larger < math.inf:
        return larger if larger > 0 else abs(x) + abs(y)
    k = split(larger)[0]
    a, b = scale(x, -k), scale(y, -k)
    return scale(np.sqrt(fma(a, a, b * b)), k)


def fmod(x: Float, y: Float) -> Float:
    rest, divisor = abs(x), abs(y)
    if not (rest < math.inf and divisor > 0):
        return math.nan
    while rest >= divisor:
        step = divisor  # scaled until the quotient is an exact integer, which makes the remainder exact too
        while rest / step >= 2.0 ** form(x).digits:
            step *= 2.0 ** (form(x).digits - 1)
        rest = fma(-np.trunc(rest / step), step, rest)
        if rest < 0:
            rest += step
    return np.copysign(rest, x)
