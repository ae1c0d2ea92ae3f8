"""The error and gamma functions. Only `math` has them, so they work on float64."""

import math

import numpy as np

from fetchadd._language.intrinsic import fma
from fetchadd._passes.maths.basics import Float, series
from fetchadd._passes.maths.circular import sin
from fetchadd._passes.maths.exponential import exp, log, power

_ERF = tuple(2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1) for n in range(19))
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_LOG_FACTOR = (math.log(2 * math.pi) - 1) / 2
_LARGE = 12  # from here on, Stirling's series is accurate


def _tail(a: Float) -> Float:
    """erfc from 1 up, as a continued fraction."""
    a = np.minimum(a, 30)
    square, rest = a * a, np.float64(0)
    for n in range(int(95 / square) + 8, 0, -1):
        rest = 2 * n * (2 * n - 1) / (2 * square + (4 * n + 1) - rest)
    return 2 / math.sqrt(math.pi) * a / (2 * square + 1 - rest) * exp(-square, -fma(a, a, -square))


def erf(x: Float) -> Float:
    return x * series(x * x, _ERF, 11) if abs(x) < 1 else np.copysign(1 - _tail(abs(x)), x)


def erfc(x: Float) -> Float:
    if abs(x) < 1:
        return 1 - x * series(x * x, _ERF, 11)
    tail = _tail(abs(x))
    return 2 - tail if x < 0 else tail


def _raised(a: Float) -> tuple[Float, Float, Float]:
    """A large z, the product that gamma(z) exceeds gamma(a) by, and Stirling's correction at z."""
    product, steps = np.float64(1), 0
    while a + steps < _LARGE:
        product *= a + steps
        steps += 1
    z = a + steps
    return z, product, series(1 / (z * z), _STIRLING, 3) / z


def _reflection(x: Float) -> Float:
    """For a negative x, gamma(x) * gamma(-x)."""
    whole = np.rint(x)
    return (math.pi if np.trunc(whole / 2) != whole / 2 else -math.pi) / (x * sin(math.pi * (x - whole)))


def gamma(x: Float) -> Float:
    if abs(x) < 1e-17:
        return 1 / x
    if x == np.trunc(x) and x < 23:
        factorial = 1.0 if x > 0 else math.nan
        for k in range(2, int(x)):
            factorial *= k
        return factorial
    z, product, correction = _raised(np.minimum(abs(x), 200))
    root = power(z, z / 2 - 0.25)
    rest = math.sqrt(2 * math.pi) * exp(-z, correction) * root / product
    return rest * root if x > 0 else _reflection(x) / rest / root


def lgamma(x: Float) -> Float:
    if x == np.trunc(x) and (x < 3 or x == math.inf):
        return 0 if 0 < x < 3 else math.inf
    if abs(x) < 1e-17:
        return -log(abs(x))
    z, _, correction = _raised(abs(x))
    # For a small argument the series and the product would cancel.
    value = (z - 0.5) * (log(z) - 1) + _LOG_FACTOR + correction if z == abs(x) else log(gamma(abs(x)))
    return value if x > 0 else log(abs(_reflection(x))) - value
