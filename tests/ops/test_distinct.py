import numpy as np
import pytest

import fetchadd as fa
from tests.support import tools

EVERYTHING = {"return_index": True, "return_inverse": True, "return_counts": True}
KEYS = {
    "extremes": lambda n: np.array([0, -1, -(2**63), 2**63 - 1, 1])[n % 5],
    "high bits": lambda n: n << 44,
    "steps": lambda n: n * 4096 - 10**6,
    "skewed": lambda n: np.where(n % 9, n, n * 0x1234567_89ABCDEF),
    "bytes": lambda n: n.astype(np.uint8),
    "floats": lambda n: np.where(n % 7, n / 3, np.array([np.nan, 0.0, -0.0, np.inf])[n % 4]),
    "dates": lambda n: np.where(n % 7, n - 50, -(2**63)).view("M8[s]"),
}


def check(keys, **place):
    for found, expected in zip(fa.unique(keys, **EVERYTHING, **place), np.unique(keys, **EVERYTHING), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
    for sort in (False, True):
        for found, expected in zip(
            fa.factorize(keys, sort, **place), tools.module("pandas").factorize(keys, sort), strict=True
        ):
            np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("kind", KEYS)
def test_agrees_with_numpy_and_pandas(kind):
    for rows, distinct in [(0, 1), (1, 9), (200, 50), (8000, 6000), (400_000, 300), (400_000, 300_000)]:
        keys = KEYS[kind](np.random.default_rng(rows).integers(0, distinct, rows))
        check(keys)
        np.testing.assert_equal(fa.unique(keys, return_counts=True), np.unique(keys, return_counts=True))


def test_on_each_device(device):
    check(KEYS["skewed"](np.random.default_rng(0).integers(-1, 90, 150)), device=device)


def test_several_columns_and_their_codes_as_labels():
    codes, (years, prices) = fa.factorize((np.array([9, 7, 9, 9]), np.array([0.5, 0.5, np.nan, 0.5])), sort=True)
    assert (codes.tolist(), years.tolist(), prices.tolist()) == ([1, 0, -1, 1], [7, 9], [0.5, 0.5])
    assert fa.aggregate(codes, [1, 2, 3, 4], mode="drop").tolist() == [2, 5]


def test_strings_as_values_are_refused_with_advice():
    with pytest.raises(TypeError, match="factorize turns them into numbers"):
        fa.aggregate([0], ["a"])


def test_masked_keys_are_left_out():
    keys = np.ma.array([1, 3, 1, 3], mask=[1, 0, 1, 0])
    assert [each.tolist() for each in fa.unique(keys, **EVERYTHING)] == [[3], [1], [-1, 0, -1, 0], [2]]
    assert [each.tolist() for each in fa.factorize(keys)] == [[-1, 0, -1, 0], [3]]
