"""Kernel code for the harder complex functions. Each takes and returns real and imaginary parts."""

import numpy as np

from fetchadd._language.intrinsic import fma


def divide(a: float, b: float, x: float, y: float) -> tuple[float, float]:
    """Smith's method, in which no square can overflow."""
    if abs(x) >= abs(y):
        if x == 0:
            return a / abs(x), b / abs(x)
        slope = y / x
        scale = 1 / (x + y * slope)
        return (a + b * slope) * scale, (b - a * slope) * scale
    slope = x / y
    scale = 1 / (y + x * slope)
    return (a * slope + b) * scale, (b * slope - a) * scale


def exp(x: float, y: float) -> tuple[float, float]:
    size, cosine, sine = np.exp(x), np.cos(y), np.sin(y)
    if np.isinf(x) and not np.isfinite(y):
        return size, size * sine if x > 0 else size
    if np.isinf(size):  # the parts may still be in range
        half = np.exp(x / 2)
        return half * cosine * half, y if y == 0 else half * sine * half
    return size * cosine, y if y == 0 else size * sine


def log(x: float, y: float) -> tuple[float, float]:
    large, small = np.maximum(abs(x), abs(y)), np.minimum(abs(x), abs(y))
    if 0.5 < large < 2:  # where the logarithm of a rounded size would lose its digits
        first, second = fma(large, large, 0), fma(small, small, 0)
        lost = fma(large, large, -first) + fma(small, small, -second)  # which is all that is left on the unit circle
        return np.log1p(fma(first - 1, 1, second) + lost) / 2, np.arctan2(y, x)
    if large > 1e30:
        return np.log(np.hypot(x / 2, y / 2)) + 0.6931471805599453, np.arctan2(y, x)
    return np.log(np.hypot(x, y)), np.arctan2(y, x)


def sqrt(x: float, y: float) -> tuple[float, float]:
    if np.isinf(y) or (x == 0 and y == 0):
        return abs(y), y
    if abs(x) > 1 or abs(y) > 1:  # scaled, so that neither the largest numbers nor the smallest are lost
        root = 2 * np.sqrt(abs(x) / 8 + np.hypot(x / 8, y / 8))
    else:
        root = np.sqrt(abs(x) * 2.0**61 + np.hypot(x * 2.0**61, y * 2.0**61)) / 2.0**31
    if x >= 0:
        return root, y / (2 * root)
    return abs(y) / (2 * root), np.copysign(root, y)


def power(a: float, b: float, x: float, y: float) -> tuple[float, float]:
    if x == 0 and y == 0:
        return x + 1, abs(y)
    if a == 0 and b == 0:
        return (abs(a), abs(a)) if x > 0 else (a / a, a / a)
    u, v = log(a, b)
    return exp(u * x - v * y, u * y + v * x)
