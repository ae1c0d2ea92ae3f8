"""Complex sums, means and weights."""

import numpy as np
import pytest

import fetchadd as fa
from tests.support import tools

RANDOM = np.random.default_rng(0)
INDEX, TERMS = RANDOM.integers(0, 5, 40), RANDOM.integers(-9, 9, (40, 3)) + 1j * RANDOM.integers(-9, 9, (40, 3))


@pytest.mark.parametrize("values", [TERMS, TERMS[0], TERMS.real, TERMS.astype(">c8"), TERMS.tolist(), 2j, 3])
@pytest.mark.sampled(4)
def test_index_add(values, device):
    target, expected = np.ones((3, 5), np.complex64).T, np.ones((5, 3), complex)
    np.add.at(expected, INDEX, values)
    assert fa.index_add(target, INDEX, values, axis=-2, device=device) is target
    assert (target == expected).all()


@pytest.mark.parametrize("exact", [False, True])
def test_elements_and_means(exact):
    sums = np.zeros((5, 3), complex)
    np.add.at(sums, INDEX, TERMS)
    index, counts = np.repeat(INDEX[:, None], 3, 1), np.bincount(INDEX)[:, None]
    assert (fa.scatter_add(np.zeros((5, 3), complex), index, TERMS, exact=exact) == sums).all()
    assert (fa.scatter_add(np.zeros((5, 3), complex), index, 1j) == 1j * counts).all()
    assert (fa.index_add(np.zeros((3, 5), complex), (..., INDEX), TERMS.T) == sums.T).all()
    means = fa.scatter_reduce(np.ones((5, 3), complex), index, TERMS, "mean", include_self=False, exact=exact)
    np.testing.assert_allclose(means, sums / counts)


def test_weights():
    weights = TERMS[:, 0].copy()
    weights[0] = complex(1, np.inf)
    expected = np.zeros(5, complex)
    np.add.at(expected, INDEX, weights)
    assert (fa.bincount(INDEX, weights) == expected).all()
    totals, edges = fa.histogram(INDEX, 5, (0, 5), weights=weights.astype(np.complex64))
    assert (totals == expected).all() and totals.dtype == np.complex64 and edges.tolist() == [0, 1, 2, 3, 4, 5]
    assert (fa.histogram2d(INDEX, INDEX, 5, weights=list(weights))[0].diagonal() == expected).all()


@pytest.mark.parametrize(("package", "make"), [("torch", "tensor"), ("jax.numpy", "array"), ("dask.array", "asarray")])
def test_other_libraries(package, make):
    make, expected = getattr(tools.module(package), make), np.zeros(5, np.complex64)
    np.add.at(expected, INDEX, terms := TERMS[:, 0].astype(np.complex64))
    for found in (
        fa.index_add(make(np.zeros(5, np.complex64)), make(INDEX.astype(np.int32)), make(terms)),
        fa.bincount(make(INDEX.astype(np.int32)), make(terms)),
    ):
        assert type(found) is type(make(terms)) and (np.asarray(found) == expected).all()


def test_what_cannot_be_complex_is_refused():
    target = np.zeros(2, complex)
    with pytest.raises(IndexError, match="holds 7"):
        fa.index_add(target, [0, 7], 1j)
    with pytest.raises(TypeError, match="'sum' and 'mean', not 'max'"):
        fa.index_reduce(target, [0], 1j, "max")
    with pytest.raises(TypeError, match="'values' is complex"):
        fa.index_add(target.real, [0], [1j])
    assert not target.any()
