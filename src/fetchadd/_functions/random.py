"""The methods of a random generator that follow from its uniform and normal numbers."""

from __future__ import annotations

import math

import numpy as np

from fetchadd._functions.compiler import Shape, draw, refuse
from fetchadd._functions.sequences import as_index
from fetchadd._language.intrinsic import Array, Scalar

Size = Shape | None


def _poisson(rng: np.random.Generator, mean: float) -> int:
    """By inversion, or for a large mean by Hörmann's transformed rejection (1993)."""
    if not 0 <= mean < 9e18:
        raise ValueError("lam must be from 0 to 9e18")
    if mean < 10:
        count, chance, left = 0, math.exp(-mean), rng.random()
        while left > chance > 0:
            left, count = left - chance, count + 1
            chance *= mean / count
        return count
    b = 0.931 + 2.53 * math.sqrt(mean)
    a, height, sure = -0.059 + 0.02483 * b, 1.1239 + 1.1328 / (b - 3.4), 0.9277 - 3.6224 / (b - 2)
    while True:
        u, v = rng.random(2)
        edge = 0.5 - abs(u - 0.5)
        k = np.floor((2 * a / edge + b) * (u - 0.5) + mean + 0.43)
        if edge >= 0.07 and v <= sure:
            return int(k)
        if k >= 0 and (edge >= 0.013 or v <= edge):
            if math.log(v * height / (a / edge**2 + b)) <= k * math.log(mean) - mean - math.lgamma(k + 1):
                return int(k)


def poisson(rng: np.random.Generator, lam: Array = 1.0, size: Size = None) -> Array:
    return draw(size, lambda mean: _poisson(rng, float(mean)), lam)


def _successes(rng: np.random.Generator, n: int, p: float) -> int:
    """For `p` up to a half: by inversion, or for a large mean by Hörmann's transformed rejection (1993)."""
    odds = p / (1 - p)
    if n * p < 10:
        count, chance, left = 0, math.exp(n * math.log1p(-p)), rng.random()
        while left > chance > 0 and count < n:
            left, count = left - chance, count + 1
            chance *= odds * (n - count + 1) / count
        return count
    spread = math.sqrt(n * p * (1 - p))
    b, mode = 1.15 + 2.53 * spread, np.floor((n + 1) * p)
    a, height, sure = -0.0873 + 0.0248 * b + 0.01 * p, (2.83 + 5.1 / b) * spread, 0.92 - 4.2 / b
    while True:
        u, v = rng.random(2)
        edge = 0.5 - abs(u - 0.5)
        k = np.floor((2 * a / edge + b) * (u - 0.5) + n * p + 0.5)
        if 0 <= k <= n:
            if edge >= 0.07 and v <= sure:
                return int(k)
            ways = math.lgamma(mode + 1) + math.lgamma(n - mode + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
            if math.log(v * height / (a / edge**2 + b)) <= ways + (k - mode) * math.log(odds):
                return int(k)


def binomial(rng: np.random.Generator, n: Array, p: Array, size: Size = None) -> Array:
    def one(trials: Scalar, chance: Scalar) -> int:
        if not (trials >= 0 and 0 <= chance <= 1):
            raise ValueError("binomial takes an n that is not negative, and a p from 0 to 1")
        rarer = _successes(rng, int(trials), min(float(chance), 1 - float(chance)))
        return int(trials) - rarer if chance > 0.5 else rarer

    return draw(size, one, n, p)


def _gamma(rng: np.random.Generator, shape: float) -> float:
    """Marsaglia and Tsang's method (2000)."""
    if not 0 <= shape < math.inf:
        raise ValueError("the shape must be finite, and not negative")
    d = shape + (shape < 1) - 1 / 3
    while True:
        x, u = rng.standard_normal(), 1 - rng.random()
        v = (1 + x / math.sqrt(9 * d)) ** 3
        if v > 0 and (u < 1 - 0.0331 * x**4 or math.log(u) < x * x / 2 + d * (1 - v + math.log(v))):
            return d * v if shape >= 1 else d * v * rng.random() ** (1 / shape)


def gamma(rng: np.random.Generator, shape: Array, scale: Array = 1.0, size: Size = None) -> Array:
    def one(shape: Scalar, scale: Scalar) -> float:
        if scale < 0:
            raise ValueError("the scale cannot be negative")
        return _gamma(rng, float(shape)) * float(scale)

    return draw(size, one, shape, scale)


def standard_gamma(rng: np.random.Generator, shape: Array, size: Size = None) -> Array:
    return gamma(rng, shape, 1.0, size)


def chisquare(rng: np.random.Generator, df: Array, size: Size = None) -> Array:
    return gamma(rng, np.divide(df, 2), 2.0, size)


def beta(rng: np.random.Generator, a: Array, b: Array, size: Size = None) -> Array:
    def one(a: Scalar, b: Scalar) -> float:
        if not (a > 0 and b > 0):
            raise ValueError("a and b must be positive")
        # As logarithms, since a gamma number of a small shape can be too small for a float.
        x, y = [math.log(_gamma(rng, float(e) + 1)) - rng.exponential() / float(e) for e in (a, b)]
        return 1 / (1 + math.exp(y - x))

    return draw(size, one, a, b)


def standard_exponential(rng: np.random.Generator, size: Size = None) -> Array:
    return rng.exponential(1.0, size)


def lognormal(rng: np.random.Generator, mean: Array = 0.0, sigma: Array = 1.0, size: Size = None) -> Array:
    return draw(size, lambda mean, sigma: math.exp(rng.normal(mean, sigma)), mean, sigma)


def geometric(rng: np.random.Generator, p: Array, size: Size = None) -> Array:
    def one(chance: Scalar) -> int:
        if not 0 < chance <= 1:
            raise ValueError("p must be above 0, and at most 1")
        return int(min(rng.exponential() / -math.log1p(-float(chance)), 9e18)) + 1

    return draw(size, one, p)


def shuffle(rng: np.random.Generator, x: Array) -> None:
    for k in range(len(x) - 1, 0, -1):
        j = rng.integers(k + 1)
        kept = x[k].copy() if isinstance(x, np.ndarray) else x[k]
        x[k] = x[j]
        x[j] = kept


def permutation(rng: np.random.Generator, x: Array) -> Array:
    shuffled = np.array(x) if np.ndim(x) else np.arange(x)
    shuffle(rng, shuffled)
    return shuffled


def choice(rng: np.random.Generator, a: Array, size: Size = None, replace: bool = True, p: Array = None) -> Array:
    count = len(a) if np.ndim(a) else as_index(a)
    if not replace and p is not None:
        refuse("choice cannot both weigh the items and take each only once", "Draw one at a time, and zero its weight.")
    if not replace and size is not None:
        if size > count:  # type: ignore[operator]
            raise ValueError("there are fewer items than are to be chosen")
        picks = permutation(rng, count)[:size]
    elif p is None:
        picks = rng.integers(count, size=size)
    else:
        ends = np.cumsum(p)
        if len(ends) != count or (np.asarray(p) < 0).any() or not abs(ends[-1] - 1) < 1e-4:
            raise ValueError("p must have a chance for each item, and these must sum to 1")
        picks = draw(size, lambda: np.minimum(np.searchsorted(ends, rng.random() * ends[-1], "right"), count - 1))
    return np.asarray(a)[picks] if np.ndim(a) else picks
