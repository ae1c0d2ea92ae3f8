"""Small types, long sums and odd layouts."""

import tracemalloc

import numpy as np
import pytest

import fetchadd as fa


def peak_of(call):
    call()
    tracemalloc.start()
    result = call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, peak


@pytest.mark.parametrize(("dtype", "weight"), [("u1", 200), ("i1", -100), ("i4", 2**31 - 1), ("?", 1)])
def test_small_weights_do_not_wrap(dtype, weight):
    assert fa.histogram([0.5, 0.5, 1.5], 2, (0, 2), weights=np.full(3, weight, dtype))[0].tolist() == [
        2 * weight,
        weight,
    ]


def test_densities_do_not_wrap():
    assert fa.histogram([0], np.array([-100, 100], "i1"), density=True)[0].tolist() == [1 / 200]
    assert fa.histogram([0, 0], 1, (0, 2), density=True, weights=np.full(2, 60000, "f2"))[0].tolist() == [0.5]
    assert fa.histogram2d([0], [0], np.array([-100, 100, 101], "i1"), density=True)[0][0, 0] == 1 / 200 / 200


@pytest.mark.parametrize(("slots", "hit"), [(1, 1), (256, 3), (1 << 16, 7)])
def test_long_float32_sums_do_not_drift(slots, hit):
    index, values = (np.arange(20_000_000, dtype="i4") % hit), np.full(20_000_000, 300.1, "f4")
    mean = fa.index_reduce(np.zeros(slots, "f4"), index, values, "mean", include_self=False)
    assert mean[:hit] == pytest.approx(300.1, rel=1e-6)
    assert fa.scatter_add(np.zeros(slots, "f4"), index, values)[:hit] == pytest.approx(300.1 * 2e7 / hit, rel=1e-4)


def test_an_integer_mean_converts_no_copy():
    index, values = np.zeros(4_000_000, "i1"), np.full(4_000_000, -7, "i4")
    mean, peak = peak_of(lambda: fa.index_reduce(np.zeros(2, "i8"), index, values, "mean", include_self=False))
    assert mean.tolist() == [-7, 0] and peak < 1e6


@pytest.mark.parametrize("part", [np.s_[:, :1], np.s_[:, :2], np.s_[::-1, None, ::2]])
def test_short_rows_take_no_memory_of_their_own(part):
    mask = np.random.default_rng(0).random((1_000_000, 4)) < 0.001
    found, peak = peak_of(lambda: fa.argwhere(mask[part]))
    assert np.array_equal(found, np.argwhere(mask[part])) and peak < 1e6


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_histogram_in_fortran_order(order):
    x = np.asfortranarray(np.random.default_rng(0).random((30, 20, 10)))[:, 1:]
    weights = np.arange(x.size).reshape(x.shape, order=order)
    assert (fa.histogram(x, 7, weights=weights)[0] == np.histogram(x, 7, weights=weights)[0]).all()
