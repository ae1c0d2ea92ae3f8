import numpy as np
import pytest

import fetchadd as fa
from tests.support.values import assert_same


@pytest.mark.parametrize("count", [50, 100_000])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float32"])
def test_scatter_add_agrees_with_numpy(dtype, count):
    random = np.random.default_rng(0)
    index, values = random.integers(-40, 40, (3, count)), random.integers(0, 3, (3, count)).astype(dtype)
    target, expected = np.zeros((2, 3, 40), dtype)
    np.add.at(expected, (np.arange(3)[:, None], index), values)
    assert_same(fa.scatter_add(target, index, values, axis=1), expected)
    index[2, -1] = 40
    with pytest.raises(IndexError, match="'index' holds 40"):
        fa.scatter_add(target, index, values, axis=1)
    assert_same(target, expected)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "uint64"])
def test_bincount_agrees_with_numpy(dtype):
    x = np.random.default_rng(0).integers(0, 100, 300_000)
    assert_same(fa.bincount(x.astype(dtype)), np.bincount(x))
    assert_same(fa.bincount(x.astype(dtype), x * 0.5, 120), np.bincount(x, x * 0.5, 120))
