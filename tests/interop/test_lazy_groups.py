import numpy as np
import pytest

import fetchadd as fa
from tests.support import tools

FUNCS = ["sum", "nanmean", "var", "min", "argmax", "first", "last", "len", "logsumexp"]
RANDOM = np.random.default_rng(0)
LABELS, VALUES = RANDOM.integers(0, 40, 90), 1e6 + RANDOM.integers(0, 9, 90) / 7


def agree(lazy, eager):
    for found, expected in zip(tools.module("dask").compute(*lazy, scheduler="sync"), eager, strict=True):
        np.testing.assert_allclose(found, expected, 1e-9, 1e-12, strict=True)


@pytest.mark.parametrize("size", [None, 45])
def test_dask_merges_partial_results(size):
    da = tools.module("dask.array")
    lazy = fa.aggregate(da.from_array(LABELS, 7), da.from_array(VALUES, 20), FUNCS, size)
    assert all(isinstance(each, da.Array) for each in lazy)
    agree(lazy, fa.aggregate(LABELS, VALUES, FUNCS, size))


@pytest.mark.parametrize("axis", [0, 1])
def test_dask_along_an_axis(axis):
    block = VALUES.reshape(9, 10)
    labels, lazy = LABELS[: block.shape[axis]] % 4, tools.module("dask.array").from_array(block, (4, 3))
    agree(fa.aggregate(labels, lazy, FUNCS, axis=axis), fa.aggregate(labels, block, FUNCS, axis=axis))


def test_exact_dask_results_ignore_the_chunks():
    da, funcs, values = tools.module("dask.array"), ["sum", "mean", "var"], (VALUES - 1e6) ** 40
    lazy = fa.aggregate(da.from_array(LABELS % 5, 11), da.from_array(values, 11), funcs, exact=True)
    np.testing.assert_array_equal(da.compute(*lazy), fa.aggregate(LABELS % 5, values, funcs, exact=True))


def test_dask_refuses_what_cannot_be_merged():
    lazy = tools.module("dask.array").from_array(LABELS, 7)
    for call in (lambda: fa.aggregate(lazy, VALUES, "median"), lambda: fa.factorize(lazy), lambda: fa.unique(lazy)):
        with pytest.raises(TypeError, match="compute"):
            call()


def test_jax_eager_and_jitted():
    jax = tools.module("jax")
    labels, values = jax.numpy.array([0, 0, 2]), jax.numpy.array([1.0, 2, 3])
    assert isinstance(found := fa.aggregate(labels, values, "argmax"), jax.Array) and found.tolist() == [1, -1, 2]
    total, last = jax.jit(lambda g, v: fa.aggregate(g, v, ["sum", "argmax"], 3))(labels, values)
    assert total.tolist() == [3, 0, 3] and last.tolist() == [1, -1, 2]
    with pytest.raises((TypeError, ValueError), match="size"):
        jax.jit(fa.aggregate)(labels, values)
    with pytest.raises(OverflowError, match="64-bit"):
        fa.aggregate(labels, jax.numpy.full(3, 2**31 - 1))
