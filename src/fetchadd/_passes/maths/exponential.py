"""Exponentials, logarithms, powers and hyperbolic functions."""

import math
from typing import Any

import numpy as np

from fetchadd._language.intrinsic import fma
from fetchadd._passes.maths.basics import Float, form, scale, series, split, two_to

_EXP = tuple(1 / math.factorial(n) for n in range(2, 15))
_ATANH = tuple(2 / n for n in range(5, 29, 2))
_LN2 = math.log(2)


def _expm1_near_zero(r: Float) -> Float:
    return fma(r * r, series(r, _EXP, 7), r)


def _reduce(x: Float, tail: Float) -> tuple[Any, Float]:
    """The k and p of exp(x + tail) = 2**k * (1 + p)."""
    limit = 0.9 * form(x).bias  # beyond it every result is zero or infinite
    x, tail = np.clip(x, -limit, limit), tail if abs(x) < limit else 0
    k = np.rint(x * (1 / _LN2))
    return np.int32(k), _expm1_near_zero(fma(-k, form(x).ln2[0], x) + fma(-k, form(x).ln2[1], tail))


def exp(x: Float, tail: Float = 0) -> Float:
    k, p = _reduce(x, tail)
    return scale(1 + p, k)


def exp2(x: Float) -> Float:
    x = np.clip(x, -1.3 * form(x).bias, 1.3 * form(x).bias)
    return scale(1 + _expm1_near_zero((x - np.rint(x)) * _LN2), np.int32(np.rint(x)))


def expm1(x: Float) -> Float:
    k, p = _reduce(np.maximum(x, -50), 0)
    return x if x == 0 else scale(1 + p, k) if k > 60 else fma(two_to(k, x), p, two_to(k, x) - 1)


def _or_special(x: Float, logarithm: Float) -> Float:
    return logarithm if 0 < x < math.inf else -math.inf if x == 0 else x if x > 0 else math.nan


def _log_near_one(m: Float) -> Float:
    s = (m - 1) / (m + 1)
    return fma(s * s * s, fma(s * s, series(s * s, _ATANH, 4), 2 / 3), 2 * s)


def log(x: Float) -> Float:
    k, m = split(x)
    return _or_special(x, fma(x.dtype.type(k), _LN2, _log_near_one(m)))


def log2(x: Float) -> Float:
    k, m = split(x)
    return _or_special(x, fma(_log_near_one(m), 1 / _LN2, x.dtype.type(k)))


def _sum(a: Float, b: Float) -> tuple[Float, Float]:
    """The rounded sum, and what the rounding lost."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _product(a: Float, a_low: Float, b: Float, b_low: Float) -> tuple[Float, Float]:
    return a * b, fma(a, b, -(a * b)) + fma(a, b_low, a_low * b)


def _precise_log(x: Float) -> tuple[Float, Float]:
    """As the sum of two floats."""
    k, m = split(x)
    below, below_low = _sum(m, 1)
    s = (m - 1) / below
    s_low = (fma(-s, below, m - 1) - s * below_low) / below
    z, z_low = _product(s, s_low, s, s_low)
    factor, factor_low = _sum(z * series(z, _ATANH, 6), form(x).two_thirds[0])
    rest, rest_low = _product(*_product(z, z_low, s, s_low), factor, factor_low + form(x).two_thirds[1])
    whole, whole_low = _product(x.dtype.type(k), 0, form(x).ln2[0], form(x).ln2[1])
    near, near_low = _sum(2 * s, rest)
    high, low = _sum(whole, near)
    return _sum(high, low + near_low + whole_low + rest_low + 2 * s_low)


def log10(x: Float) -> Float:
    high, low = _product(*_precise_log(x), form(x).log10_e[0], form(x).log10_e[1])
    return _or_special(x, high + low)


def log1p(x: Float) -> Float:
    u = 1 + x
    return x if u == 1 else log(u) + ((x - (u - 1)) / u if 0 < u < math.inf else 0)


def power(x: Float, y: Float) -> Float:
    if y == 0 or x == 1 or (x == -1 and abs(y) == math.inf):
        return 1
    if np.isnan(x) or np.isnan(y) or (-math.inf < x < 0 and y != np.trunc(y)):
        return math.nan
    if 0 < abs(x) < math.inf and abs(y) < math.inf:
        size = exp(*_product(*_precise_log(abs(x)), y, 0))
    else:
        size = math.inf if (abs(x) > 1) == (y > 0) else 0
    odd = y == np.trunc(y) and y * 0.5 != np.trunc(y * 0.5)
    return np.copysign(size, x) if odd else size


def cbrt(x: Float) -> Float:
    root = exp2(log2(abs(x)) / 3)
    return np.copysign(root - (root - abs(x) / (root * root)) / 3, x) if 0 < abs(x) < math.inf else x


def sinh(x: Float) -> Float:
    # Halving the argument keeps the last finite results from overflowing on the way.
    t = expm1(abs(x) if abs(x) < 40 else abs(x) / 2)
    return np.copysign((t + t / (t + 1)) / 2 if abs(x) < 40 else (t + 1) / 2 * (t + 1), x)


def cosh(x: Float) -> Float:
    t = exp(abs(x) if abs(x) < 40 else abs(x) / 2)
    return (t + 1 / t) / 2 if abs(x) < 40 else t / 2 * t


def tanh(x: Float) -> Float:
    t = expm1(2 * np.minimum(abs(x), 25))
    return np.copysign(t / (t + 2), x)


def arcsinh(x: Float) -> Float:
    a = abs(x)
    return np.copysign(log1p(a if a > 1e17 else a + a * a / (1 + np.sqrt(fma(a, a, 1)))) + (_LN2 if a > 1e17 else 0), x)


def arccosh(x: Float) -> Float:
    t = x - 1 if x >= 1 else math.nan
    return log1p(t if t > 1e17 else t + np.sqrt(t * (t + 2))) + (_LN2 if t > 1e17 else 0)


def arctanh(x: Float) -> Float:
    return np.copysign(log1p(2 * abs(x) / (1 - abs(x))) / 2, x)
