"""`propagate`, and the kernels behind `fetchadd.torch_scatter`, on every device."""

import math
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import fetchadd as fa
from fetchadd._ops.graphs import indexed, segments
from tests.standins.arrays import install_cupy

RANDOM = np.random.default_rng(0)
SOURCE, TARGET = RANDOM.integers(0, 7, 40), RANDOM.integers(1, 5, 40)


def by_messages(x, source, target, size, weights, reduce):
    messages = x[source] * (1 if weights is None else weights.reshape(weights.shape + (1,) * (x.ndim - weights.ndim)))
    rows = [getattr(messages[target == k], reduce)(0) if k in target else np.zeros(x.shape[1:]) for k in range(size)]
    return np.array(rows)


@pytest.mark.sampled(4)
@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
@pytest.mark.parametrize(("row", "heads"), [((), ()), ((5,), None), ((2, 3), (2,)), ((2, 1, 3), ())])
def test_shapes(row, heads, reduce, device):
    x, weights = RANDOM.normal(size=(7, *row)), None if heads is None else RANDOM.normal(size=(40, *heads))
    found = fa.propagate(x, SOURCE, TARGET, 6, weights=weights, reduce=reduce, device=device)
    np.testing.assert_allclose(found, by_messages(x, SOURCE, TARGET, 6, weights, reduce), 1e-12, 1e-12)


@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_a_large_graph_stores_no_messages(reduce):
    x, (source, target) = RANDOM.integers(-9, 9, (20_000, 48)).astype("f4"), RANDOM.integers(0, 20_000, (2, 400_000))
    for _ in range(2):
        tracemalloc.start()
        found, peak = fa.propagate(x, source, target, reduce=reduce), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert (found == fa.index_reduce(x * 0, target, x[source], reduce, include_self=False)).all() and peak < 2e7


def test_input_as_users_have_it():
    x = RANDOM.integers(0, 100, (7, 2, 3))
    expected = by_messages(x, SOURCE, TARGET, 7, None, "sum")
    for given in (np.asfortranarray(x), x.astype(">i4"), x.tolist(), x.astype(np.float32)[:, :, ::-1][:, :, ::-1]):
        assert (fa.propagate(given, SOURCE.astype("u1"), TARGET.tolist()) == expected).all()
    assert fa.propagate([3, 4], [0, 1], [0, 0], weights=[0.5, 1]).tolist() == [5.5, 0]
    assert fa.propagate(np.uint8([200, 101]), [0, 1], [0, 0], reduce="mean").tolist() == [150, 0]
    assert fa.propagate(np.ones((2, 3)), [], [], 1, reduce="min").tolist() == [[0, 0, 0]]
    assert (
        fa.propagate([-np.inf, np.nan], [0, 1], [0, 1], 3, reduce="max").tobytes()
        == np.array([-np.inf, np.nan, 0]).tobytes()
    )


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_long_sums_do_not_drift(dtype):
    edges = np.zeros(3_000_000, np.int32)
    assert fa.propagate(x := np.full((1, 2), 300.1, dtype), edges, edges, reduce="mean").tobytes() == x.tobytes()


def test_exact():
    x = RANDOM.normal(size=40) * 10.0 ** RANDOM.integers(-9, 9, 40)
    assert fa.propagate(x, range(40), [0] * 40, 1, exact=True)[0] == math.fsum(x)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"source": [0, -1]}, IndexError, "'source' holds -1"),
        ({"target": [0, 3]}, IndexError, "'target' holds 3, but must be from 0 to below 3"),
        ({"target": [0]}, ValueError, "of one length"),
        ({"source": [0.0, 1.0]}, TypeError, "'source' must hold integers"),
        ({"weights": np.ones((2, 7))}, ValueError, "'weights' has the shape"),
        ({"reduce": "prod"}, ValueError, "unknown reduce"),
        ({"size": -1}, ValueError, "must not be negative"),
    ],
)
@pytest.mark.sampled(4)
def test_bad_input(arguments, error, words, device):
    with pytest.raises(error, match=words):
        fa.propagate(**{"x": np.ones((3, 2)), "source": [0, 1], "target": [1, 2]} | arguments, device=device)


def test_the_scatter_kernels_on_a_gpu(driver, monkeypatch):
    cupy = install_cupy(monkeypatch, driver)
    values, index = RANDOM.integers(0, 3, (40, 3)).astype("f4"), TARGET
    pointers, grad = np.array([[1, 1, 9, 38]]), RANDOM.random((6, 3), "f4")
    for function, *arguments in (
        *((indexed.reduce, values, index, 0, 6, how) for how in ("max", "mean")),
        (indexed.gather, grad, index, 0),
        (indexed.route, grad, indexed.reduce(values, index, 0, 6, "min")[1], index, 0),
        (indexed.softmax, values, index, 0, 6, False, 0.0),
        (indexed.softmax_gradient, values, values, index, 0, 6, True),
        *((segments.reduce, values[None], pointers, how) for how in ("min", "mean")),
        (segments.gather, grad[None, :3], pointers, 40),
    ):
        expected, found = (
            function(*arguments),
            function(*(cupy.array(e) if hasattr(e, "shape") else e for e in arguments)),
        )
        for a, b in zip(*(each if type(each) is tuple else (each,) for each in (found, expected)), strict=True):
            np.testing.assert_allclose(a.get(), b, 1e-5, 1e-5)
