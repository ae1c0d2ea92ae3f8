"""Awkward values, and a comparison that does not excuse them."""

import ml_dtypes
import numpy as np

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [np.dtype("float16"), BFLOAT16, np.dtype("float32"), np.dtype("float64")]
ALL = [np.dtype(bool), *INTEGERS, *FLOATS]


def awkward(random, dtype, size):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return random.random(size) < 0.5
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        edges = [low, low + 1, high, high - 1, 0, 1, 2, 3, 7, 8 * dtype.itemsize, *([-1, -2, -7] if low else [])]
        pool = np.concatenate([np.array(edges, dtype), random.integers(low, high, 8, dtype)])
        return random.choice(pool, size)
    limits = ml_dtypes.finfo(dtype)
    edges = [0, -0.0, 1, -1, 0.5, 2.5, -3.5, np.nan, np.inf, -np.inf, limits.max, limits.smallest_subnormal]
    return random.choice(np.array([*map(float, edges), *random.normal(0, 50, 12)]), size).astype(dtype)


def assert_same(actual, expected, context=""):
    """The same type, shape and values, with -0.0 not 0.0. Any NaN matches any other."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), context
    if actual.dtype in FLOATS:
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_array_equal(actual, expected, context)
        actual, expected = (np.signbit(each) & (each == 0) for each in (actual, expected))
    np.testing.assert_array_equal(actual, expected, context)


def outcome(function, *arguments, **options):
    """The result as a list, or the kind of error."""
    try:
        return np.asarray(function(*arguments, **options)).tolist()
    except (TypeError, ValueError, IndexError) as error:
        return type(error)
