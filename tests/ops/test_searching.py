"""`argwhere` and `nonzero`, against NumPy."""

import numpy as np
import pytest

import fetchadd as fa
from tests.support.devices import is_slow
from tests.support.values import assert_same


@pytest.mark.parametrize(
    ("shape", "dtype", "density"),
    [
        ((97,), "bool", 0.5),
        ((5, 33), "float16", 0.9),
        ((3, 1, 4, 70), "int64", 0.1),
        ((40, 3), "uint8", 0.4),
        ((2, 3, 2, 2, 5), "float32", 1),
    ],
)
@pytest.mark.sampled(2, hip=3)
def test_against_numpy(device, shape, dtype, density):
    shape = (shape[0] * (1 if is_slow(device) else 701), *shape[1:])
    x = (np.random.default_rng(0).random(shape) < density).astype(dtype)
    assert_same(fa.argwhere(x, device=device), np.argwhere(x))
    assert_same(fa.nonzero(x.T[::-1], device=device), np.nonzero(x.T[::-1]))


def test_more_pieces_than_one_level_of_sums_takes(device):
    x = np.ones((70 if is_slow(device) else 5000, 4), bool)[:, ::2]
    assert_same(fa.argwhere(x, device=device), np.argwhere(x))


def test_what_counts_as_zero(device):
    x = np.array([[-0.0, 2, np.nan], [1e-45, 0, -1]], np.float32)
    assert fa.argwhere(x, device=device).tolist() == [[0, 1], [0, 2], [1, 0], [1, 2]]


@pytest.mark.parametrize("x", [0, 3, [], np.zeros((0, 3)), np.zeros((3, 0)), np.zeros((2, 2))], ids=repr)
def test_little_or_nothing(x):
    assert_same(fa.argwhere(x), np.argwhere(x))
