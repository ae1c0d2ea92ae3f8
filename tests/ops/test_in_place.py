"""Columns that are read where they lie give what one clean array gives; and weights, beside NumPy."""

import tracemalloc

import numpy as np
import pytest

import fetchadd as fa
from fetchadd._ops.groups import aggregate, in_place
from tests.support import tools
from tests.support.strategies import force

pd, pl, pa, da = map(tools.module, ["pandas", "polars", "pyarrow", "dask.array"])
FUNCTIONS = ["sum", "nanmean", "var", "max", "argmin", "first", "last", "count", "size"]


def gappy(shape, seed=0):
    draw = np.random.default_rng(seed)
    mask = draw.random(shape) < 0.2
    return np.ma.masked_array(np.where(mask, np.nan, draw.normal(size=shape)), mask)


def both_ways(monkeypatch, *args, **options):
    """Gives the results of copies with a label for each value, and then those in place."""
    with monkeypatch.context() as patch:
        patch.setattr(in_place, "_steps", lambda *_: False)
        expected = fa.aggregate(*args, **options)
    with monkeypatch.context() as patch:
        patch.setattr(aggregate, "LEAST_IN_PLACE", 0)
        patch.setattr(aggregate, "of_arrays", None)
        return expected, fa.aggregate(*args, **options)


def in_chunks(column, *cuts):
    return pa.chunked_array([pa.array(column)[a:b] for a, b in zip((0, *cuts), (*cuts, None), strict=True)])


@pytest.mark.parametrize("threads", [1, 3])
def test_several_columns_in_chunks(monkeypatch, threads):
    force(monkeypatch, "rows in order", threads)
    labels, x, y = np.sort(np.arange(3000) * 7 % 41) - 1, gappy(3000), gappy(3000, 1)
    table = pa.table({"x": in_chunks(x, 3, 3, 1001), "y": in_chunks(y, 1717)})
    expected = [fa.aggregate(labels, each, FUNCTIONS, mode="drop") for each in (x, y)]
    for given in (table, pl.from_arrow(table, rechunk=False), [table["x"], pd.Series(y, dtype="Float64")]):
        found = both_ways(monkeypatch, labels, given, FUNCTIONS, mode="drop")[1]
        np.testing.assert_allclose(np.swapaxes(found, 0, 1), expected, atol=1e-12)


def test_a_lone_total():
    labels, x = np.arange(70_000) % 2, np.full(70_000, 0.5)
    assert fa.aggregate(labels, pa.array(x)).tolist() == fa.aggregate(labels, [x])[0].tolist() == [17_500] * 2
    assert fa.aggregate(labels, x[:, None], axis=0).tolist() == [[17_500]] * 2


def test_each_column_keeps_its_type():
    frame = pd.DataFrame({"n": pd.array([2**60 + 1, None, None], "Int64"), "x": [0.5, 1, 2]})
    assert [each.tolist() for each in fa.aggregate([0, 0, 1], frame, "mode")] == [[2**60 + 1, None], [0.5, 2]]
    assert [each.tolist() for each in fa.aggregate([0, 0, 1], frame, "max")] == [[2**60 + 1, None], [1, 2]]
    assert np.shape(fa.aggregate([0, 1], [np.ones(2)] * 11, ["sum"])) == (1, 11, 2)
    with pytest.raises(ValueError, match="does not match"):
        fa.aggregate([0, 1], [np.ones(2), np.ones(3)])


def test_a_frame_of_nullable_floats():
    frame = pd.DataFrame({"x": [1, None], "y": [2, 3]}, dtype="Float64")
    assert fa.aggregate([0, 0], frame, axis=0).tolist() == [[1, 5]]
    np.testing.assert_array_equal(fa.index_add(np.zeros((1, 2)), [0, 0], frame), [[np.nan, 5]])


@pytest.mark.parametrize("shape, axis", [((50, 3), 0), ((50, 4, 30), 0), ((5, 50, 7), 1), ((40, 50), -1), ((2, 50), 1)])
@pytest.mark.parametrize("arrange", [np.ma.asarray, lambda x: x.T.copy().T, lambda x: x.filled(1)[::-1]])
def test_along_an_axis(monkeypatch, shape, axis, arrange):
    labels, values = np.arange(50) // 7 * 2 - 2, arrange(gappy(shape))
    expected, found = both_ways(monkeypatch, labels, values, FUNCTIONS, axis=axis, mode="drop")
    np.testing.assert_allclose(found, expected, atol=1e-12, strict=True)
    lazy = fa.aggregate(labels, da.from_array(values, 20, asarray=False), FUNCTIONS[:7], axis=axis, mode="drop")
    np.testing.assert_allclose(da.compute(*lazy), expected[:7], atol=1e-12, strict=True)


def test_nothing_is_as_large_as_the_values():
    labels, cube = np.arange(1000) // 100, np.ones((1000, 30, 30))
    flat, column = labels.repeat(900), pa.array(gappy(900_000))
    for call in (lambda: fa.aggregate(labels, cube, "mean", axis=0), lambda: fa.aggregate(flat, column, "mean")):
        call()
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 700_000


def weighted(x, w, ddof):
    variance = np.sum(w * (x - np.average(x, weights=w)) ** 2) / (w.sum() - ddof)
    return np.sum(w * x), np.average(x, weights=w), variance, np.sqrt(variance)


def test_weights(device):
    labels, x, w = np.arange(40) % 3, 1e6 + np.sin(np.arange(40)), np.arange(40) % 5
    found = fa.aggregate(labels, x, ["sum", "mean", "var", "std"], weights=w, ddof=1, device=device)
    np.testing.assert_allclose(np.transpose(found), [weighted(x[k::3], w[k::3], 1) for k in range(3)], 1e-9)


@pytest.mark.parametrize("lazy", [np.ma.asarray, lambda x: da.from_array(x, 7, asarray=False)])
@pytest.mark.parametrize("shape", [(40,), (40, 2)])
def test_weights_with_gaps(lazy, shape):
    labels, x, w = np.arange(40) % 2, gappy(shape), np.ma.masked_equal(np.arange(40) % 5, 2)
    names = ["nansum", "nanmean", "nanvar", "nanstd"]
    found = np.array([np.asarray(e) for e in fa.aggregate(labels, lazy(x.data), names, weights=w, axis=0)])
    for k, *at in np.ndindex(2, *shape[1:]):
        kept = (labels == k) & ~x.mask[:, *at] & ~w.mask
        np.testing.assert_allclose(found[:, k, *at], weighted(x.data[kept, *at], w.data[kept], 0))


def test_weights_of_integers_and_mistakes():
    assert fa.aggregate([0, 0], np.int8([100, 100]), weights=np.int8([100, 100])).tolist() == [20_000]
    assert np.isnan(fa.aggregate([0], [1.0], "mean", weights=[0.0]))
    with pytest.raises(TypeError, match="and not with max"):
        fa.aggregate([0], [1.0], "max", weights=[1.0])
    with pytest.raises(ValueError, match="'weights' has the shape"):
        fa.aggregate([0, 0, 1], [1.0, 2.0, 3.0], weights=[1.0, 2.0])


@pytest.mark.sampled(2)
@pytest.mark.parametrize("names", [["mode", "topk", "sort"], ["skew", "kurt", "trapezoid"]], ids="+".join)
def test_sorted_values_and_moments_on_each_device(device, names):
    labels, x = np.arange(40) % 3, np.arange(40.0) ** 2 % 7
    for found, expected in zip(
        fa.aggregate(labels, x, names, device=device), fa.aggregate(labels, x, names), strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=1e-12)


def test_moments_of_chunks_far_from_zero():
    labels, x = np.arange(90) % 4, 1e9 + np.arange(90) ** 2 % 11
    found = da.compute(*fa.aggregate(labels, da.from_array(x, 13), ["skew", "kurt", "trapezoid"]))
    np.testing.assert_allclose(found[:2], fa.aggregate(labels, x - 1e9, ["skew", "kurt"]), atol=1e-9)
    np.testing.assert_allclose(found[2], [np.trapezoid(x[k::4]) for k in range(4)])
