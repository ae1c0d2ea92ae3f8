"""The library's float32 sums and means stay within 1e-4, however the terms are spread over the target."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import fetchadd as fa
from fetchadd._kernel.site import HOST, Site
from fetchadd._ops import drift
from tests.support import devices, tools

TERM = np.float32(300.1)  # 60,000 of which drift by 4e-4 in float32
COUNT = 100_000


def crowded(slots, count=COUNT):
    """Three in five go to one slot."""
    at = np.random.default_rng(slots).integers(0, slots, count)
    at[::5] = at[1::5] = at[2::5] = slots - 2
    return at


def summed(shape, index, terms):
    np.add.at(totals := np.zeros(shape), index, terms)
    return totals


def assert_close(found, expected, tolerance=1e-4):
    np.testing.assert_allclose(np.asarray(found, float), expected, tolerance)


def test_a_plain_sum_would_fail_these():
    np.add.at(totals := np.zeros(10, "f4"), at := crowded(10), TERM)
    assert abs(totals / summed(10, at, float(TERM)) - 1).max() > 2e-4


@pytest.mark.parametrize("slots", [10, 5000, 70_000, 3_000_000])
@pytest.mark.parametrize("mode", ["raise", "drop"])
@pytest.mark.parametrize("name", ["cpu", "pocl", *devices.HARDWARE])
def test_elements(name, slots, mode):
    at, terms = crowded(slots), np.full(COUNT, TERM)
    at[::5] -= slots
    kept = at[at >= 0] if mode == "drop" else at
    with devices.opened(name) as device:
        found = fa.scatter_add(np.ones(slots, "f4"), at, terms, mode=mode, device=device)
    assert_close(found, 1 + summed(slots, kept, float(TERM)))


@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("reduce", ["sum", "mean"])
@pytest.mark.parametrize("slots", [10, 70_000, 3_000_000])
def test_reductions(slots, reduce, include_self):
    at, target = crowded(slots), np.full(slots, TERM)
    counts = np.maximum(np.bincount(at, minlength=slots) + include_self, 1)
    fa.index_reduce(target, at, np.full(COUNT, TERM), reduce, include_self=include_self)
    assert_close(target, float(TERM) * (counts if reduce == "sum" else 1))


FORMS = {
    "rows": ((30_000, 3), lambda at: (at,), 0),
    "columns": ((3, 30_000), lambda at: (at,), 1),
    "in between": ((2, 30_000, 2), lambda at: (at.reshape(4, -1),), 1),
    "two indices": ((300, 100, 3), lambda at: (at // 100, at % 100 - 100), 0),
}


@pytest.mark.parametrize("on_cores", [True, False])
@pytest.mark.parametrize(("shape", "indices", "axis"), FORMS.values(), ids=FORMS)
def test_slices(monkeypatch, shape, indices, axis, on_cores):
    monkeypatch.setattr(Site, "on_cores", on_cores)
    index = indices(crowded(30_000))
    whole = (*[slice(None)] * axis, *index)
    terms = (TERM + np.indices(np.zeros(shape)[whole].shape).sum(0) % 2 * 8).astype("f4")
    assert_close(fa.index_add(np.zeros(shape, "f4"), index, terms, axis), summed(shape, whole, terms))
    assert_close(fa.index_add(np.zeros(shape, "f4"), index, TERM, axis), summed(shape, whole, float(TERM)))


@pytest.mark.parametrize(("shape", "indices", "axis"), FORMS.values(), ids=FORMS)
def test_a_target_that_other_processes_may_update(tmp_path, shape, indices, axis):
    target, index = np.memmap(tmp_path / "shared", "f4", "w+", shape=shape), indices(crowded(30_000))
    fa.index_add(target, index, TERM, axis)
    assert_close(target, summed(shape, (*[slice(None)] * axis, *index), float(TERM)))


def test_elements_of_a_matrix():
    index = np.stack([crowded(40_000), crowded(30_000)])
    found = fa.scatter_add(np.zeros((2, 40_000), "f4"), index, np.full(index.shape, TERM), 1)
    assert_close(found, summed(found.shape, (np.arange(2)[:, None], index), float(TERM)))


def test_a_bad_index_beside_hubs_changes_nothing():
    at, target = crowded(70_000), np.ones(70_000, "f4")
    at[-1] = 70_000
    with pytest.raises(IndexError, match="holds 70000"):
        fa.index_add(target, at, TERM)
    assert (target == 1).all()


def test_halves_do_not_drift_in_float32_either():
    at, term = crowded(70_000, 8_000_000), np.array(1.3, ml_dtypes.bfloat16)
    found = fa.index_add(np.zeros(70_000, term.dtype), at, np.broadcast_to(term, at.shape))
    assert_close(found, summed(70_000, at, float(term)), 2**-8)


@pytest.mark.parametrize("period", [2, 63, 64, 65, 128, 500, 1024])
def test_the_sample_finds_a_hub_that_comes_at_a_regular_pace(period):
    at = np.arange(3000 * period)
    assert not drift.precision(HOST, drift.Slots((len(at),), (at,))).drifts
    at[period // 3 :: period] = 7
    assert drift.precision(HOST, drift.Slots((len(at),), (at,))).drifts


@pytest.mark.parametrize("reduce", ["sum", "mean"])
@pytest.mark.parametrize("shape", [(70_000,), (30_000, 3), (20_000, 2, 2), (5, 3)])
def test_propagate(shape, reduce):
    at, x = crowded(shape[0]), np.full(shape, TERM)
    weights = np.ones((COUNT, *shape[1:-1]), "f4")
    counts = np.bincount(at, minlength=shape[0]).clip(0, 1 if reduce == "mean" else None)
    found = fa.propagate(x, at[::-1], at, weights=weights, reduce=reduce)
    assert_close(found.T, x.T.astype(float) * counts)


@pytest.mark.parametrize("width", [1, 9, 300])
def test_torch_scatter(width):
    torch, torch_scatter = tools.module("torch"), tools.module("fetchadd.torch_scatter")
    at = torch.from_numpy(np.sort(crowded(9000)))
    counts, terms = torch.bincount(at), torch.full((COUNT, width), float(TERM))
    pointers = torch.cat([counts[:1] * 0, counts.cumsum(0)])
    sums, means = (terms[0].double() * each[:, None] for each in (counts, counts > 0))
    assert_close(torch_scatter.scatter_sum(terms, at, 0), sums)
    assert_close(torch_scatter.scatter_mean(terms, at, 0), means)
    assert_close(torch_scatter.segment_csr(terms, pointers), sums)
    assert_close(torch_scatter.segment_csr(terms, pointers, reduce="mean"), means)
    scores = torch.full((COUNT, 1), -0.35).index_fill(0, pointers[-3:-2], 0)
    assert_close(torch_scatter.scatter_softmax(scores, at, 0), torch_scatter.scatter_softmax(scores.double(), at, 0))


def test_the_gradient_of_a_maximum():
    torch, operators = tools.module("torch"), tools.module("fetchadd.torch")
    x, at = torch.ones(10, requires_grad=True), crowded(10)
    operators.propagate(x, at, np.arange(COUNT), COUNT, reduce="max").backward(torch.full((COUNT,), float(TERM)))
    assert_close(x.grad, summed(10, at, float(TERM)))


@pytest.mark.slow
def test_a_device_without_float64(monkeypatch):
    device, at, terms = devices.opencl("pocl"), crowded(10), np.full(COUNT, TERM)
    monkeypatch.setattr(device, "target", replace(device.target, _aspects=device.target._aspects - {"float64"}))
    for found in (
        fa.scatter_add(np.zeros(10, "f4"), at, terms, device=device),
        fa.bincount(at, terms, device=device),
        fa.aggregate(at, terms, device=device),
        fa.propagate(terms[:10], at, at, device=device),
        fa.histogram(at.astype("f4"), 10, (0, 10), weights=terms, device=device)[0],
    ):
        assert_close(found, summed(10, at, float(TERM)))


def test_dask():
    at = tools.module("dask.array").from_array(crowded(70_000), 70_000)
    assert_close(fa.index_add(np.zeros(70_000, "f4"), at, TERM).compute(), summed(70_000, at.compute(), float(TERM)))
