"""Trigonometric functions."""

import math
from typing import Any

import numpy as np

from fetchadd._language.core import bitcast
from fetchadd._language.intrinsic import fma
from fetchadd._passes.maths.basics import PI, Float, form, series

_SIN = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(1, 9))
_COS = tuple((-1) ** n / math.factorial(2 * n) for n in range(10))
_ATAN = tuple((-1) ** n / (2 * n + 1) for n in range(1, 21))
_LARGE = 1e5
_TWO_OVER_PI = tuple(np.uint64(int(2 ** (64 * k + 1) / PI) % 2**64) for k in range(20))  # its integer part first


def _high_product(a: Any, b: Any) -> Any:
    low = 0xFFFF_FFFF
    middle = (a >> 32) * (b & low) + ((a & low) * (b & low) >> 32)
    return (a >> 32) * (b >> 32) + (middle >> 32) + ((a & low) * (b >> 32) + (middle & low) >> 32)


def _reduce_large(x: Float) -> tuple[Any, Float]:
    """Multiplies the mantissa by just those 192 bits of 2/pi that decide the quadrant and the remainder."""
    bits = bitcast(np.float64(abs(x)), np.uint64)
    mantissa, offset = bits & 2**52 - 1 | 2**52, (bits >> 52) - 1013
    word, shift = offset >> 6, offset & 63

    def window(k: int) -> Any:
        return _TWO_OVER_PI[word + k] << shift | _TWO_OVER_PI[word + k + 1] >> 64 - shift

    second = window(1)
    middle = mantissa * second + _high_product(mantissa, window(2))
    high = mantissa * window(0) + _high_product(mantissa, second) + np.uint64(middle < mantissa * second)
    turns = np.float64(np.int64(high << 2 | middle >> 62)) + np.float64(middle << 2) * 2.0**-64
    quadrant, rest = np.int32(high + 2**61 >> 62), x.dtype.type(turns * (math.pi * 2.0**-65))
    return (-quadrant, -rest) if x < 0 else (quadrant, rest)


def _both(x: Float, large: bool = True) -> tuple[Any, Float, Float]:
    """The quadrant, and the sine and cosine of what is left."""
    k = np.rint(x * (2 / math.pi))
    quadrant, r = np.int32(k), x
    for piece in form(x).half_pi:
        r = fma(-k, piece, r)
    if large and _LARGE < abs(x) < math.inf:
        quadrant, r = _reduce_large(x)
    return quadrant, x if x == 0 else fma(r * r * r, series(r * r, _SIN, 4), r), series(r * r, _COS, 6)


def sin(x: Float, quarters: int = 0, large: bool = True) -> Float:
    quadrant, sine, cosine = _both(x, large)
    value = cosine if quadrant + quarters & 1 else sine
    return -value if quadrant + quarters & 2 else value


def cos(x: Float) -> Float:
    return sin(x, 1)


def usual_sin(x: Float) -> Float:
    """Where there is a C library to leave the rest to."""
    value = sin(x, 0, False)
    return np.sin(x) if abs(x) > _LARGE else value


def usual_cos(x: Float) -> Float:
    value = sin(x, 1, False)
    return np.cos(x) if abs(x) > _LARGE else value


def tan(x: Float) -> Float:
    quadrant, sine, cosine = _both(x)
    return -cosine / sine if quadrant & 1 else sine / cosine


def arctan2(y: Float, x: Float) -> Float:
    a, b = abs(y), abs(x)
    ratio = (0.0 if a == 0 else 1.0) if a == b else np.minimum(a, b) / np.maximum(a, b)
    t = (ratio - 1) / (ratio + 1) if ratio > 2**0.5 - 1 else ratio
    angle = fma(t * t * t, series(t * t, _ATAN, 8), t) + (math.pi / 4 if ratio > 2**0.5 - 1 else 0)
    angle = math.pi / 2 - angle if a > b else angle
    return np.copysign(math.pi - angle if np.signbit(x) else angle, y)


def arctan(x: Float) -> Float:
    return arctan2(x, x.dtype.type(1))


def arcsin(x: Float) -> Float:
    return arctan2(x, np.sqrt((1 - x) * (1 + x)))


def arccos(x: Float) -> Float:
    return arctan2(np.sqrt((1 - x) * (1 + x)), x)
