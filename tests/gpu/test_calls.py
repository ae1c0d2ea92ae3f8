"""What the library's calls ask of a driver, and that a graph can capture them."""

from types import SimpleNamespace

import numpy as np
import pytest

import fetchadd as fa
from benchmarks.inputs import boxes
from fetchadd._ops.graphs import indexed, messages
from tests.standins.arrays import Exported, install_cupy
from tests.support import tools
from tests.support.calls import CALLS, INDEX, ONES, VALUES, listed, target
from tests.support.devices import make_eager
from tests.support.values import assert_same


@pytest.fixture
def cupy(monkeypatch, driver):
    make_eager(monkeypatch, fa.device(driver.kind))
    cupy = install_cupy(monkeypatch, driver)
    ONES.launch(1, cupy.array(np.zeros(8)), cupy.array(INDEX))
    return cupy


BACKWARD = {
    "softmax": lambda a, at: indexed.softmax_gradient(a(VALUES), a(VALUES), at, 0, 8, False),
    "scatter_max": lambda a, at: indexed.route(a(VALUES[:8]), a(INDEX[:8]), at, 0),
    "propagate": lambda a, at: messages.extreme_gradients(a(VALUES[:8]), a(VALUES[:8]), at, a(INDEX), None, "max"),
    "to a bad node": lambda a, at: messages.extreme_gradients(a(VALUES[:8]), a(VALUES[:8]), a(INDEX), at, None, "max"),
}


@pytest.mark.parametrize("call", BACKWARD.values(), ids=BACKWARD)
def test_a_backward_pass_in_a_graph_uses_no_bad_index(driver, cupy, call):
    index, cupy.stream, kept = cupy.array(INDEX), driver.new_stream(), []
    with driver.capture(cupy.stream) as replay:
        kept.append(call(lambda each: kept.append(cupy.array(each)) or kept[-1], index))
    index.host[3] = 1 << 20
    replay()  # the stand-in fails the test if memory outside an array is touched
    with pytest.raises(IndexError, match="negative or out of range"):
        fa.device(driver.kind).synchronize()


def test_a_repeated_call_swallows_no_fault_of_a_graph(driver, cupy):
    (arguments, call), good = CALLS["sum"](cupy.array), CALLS["sum"](cupy.array)[0]
    call(*good)
    cupy.stream = driver.new_stream()
    with driver.capture(cupy.stream) as replay:
        call(*arguments)
    arguments[1].host[3], cupy.stream = 9999, 0
    replay()
    with pytest.raises(IndexError, match="index 9999 is out of range"):
        call(*good)


def test_a_check_of_labels_swallows_no_earlier_fault(driver, cupy):
    labels, values = cupy.array(INDEX), cupy.array(VALUES)
    ONES.launch(1, cupy.array(np.zeros(8)), cupy.array([9999]))
    with pytest.raises(IndexError, match="index 9999 is out of range"):
        fa.aggregate(labels, values, size=8)


def test_a_result_that_ends_in_a_fill_is_ready(monkeypatch, driver):
    """For a library such as JAX, whose stream is unknown."""
    space = SimpleNamespace(float64="f8", empty=lambda shape, dtype, device: Exported(driver, np.full(shape, 7, dtype)))
    monkeypatch.setattr(Exported, "__array_namespace__", lambda self: space, raising=False)
    monkeypatch.setattr(Exported, "device", None, raising=False)
    assert fa.propagate(Exported(driver, VALUES[:3]), [], []).host.tolist() == [0, 0, 0]


def test_bad_values_in_a_graph(driver, cupy):
    cupy.stream, small = driver.new_stream(), target(cupy.array, "i2")
    arguments = cupy.array([1]), cupy.array([1 << 20]), cupy.array([0.0, np.nan])
    for call, words in (
        (lambda: fa.index_reduce(small, *arguments[:2], "min"), "does not fit"),
        (lambda: fa.histogram(arguments[2]), "not finite"),
    ):
        with driver.capture(cupy.stream) as replay:
            results = call()
        replay()
        with pytest.raises(ValueError, match=words):
            fa.device(driver.kind).synchronize()
    assert (small.get() == 512).all() and results


def test_a_result_of_unknown_size_is_refused_and_spoils_no_capture(driver, cupy):
    cupy.stream, index = driver.new_stream(), cupy.array(INDEX)
    with driver.capture(cupy.stream):
        for call in (fa.bincount, fa.argwhere):
            with pytest.raises(fa.DeviceError, match="a graph cannot capture it"):
                call(index)


def test_pytorch_is_told_what_cannot_be_captured():
    torch, _ = tools.module("torch"), tools.module("fetchadd.torch")
    assert torch.Tag.cudagraph_unsafe in torch.ops.fetchadd.nms.default.tags
    assert torch.Tag.cudagraph_unsafe not in torch.ops.fetchadd.index_add.default.tags


@pytest.mark.parametrize(
    ("name", "launches", "waits"),
    [("sum", 3, 1), ("halves", 3, 1), ("few halves", 3, 1), ("mean", 4, 1), ("histogram", 3, 0)],
)
def test_launches_and_waits(driver, cupy, name, launches, waits):
    for _ in range(2):
        arguments, call = CALLS[name](cupy.array)
        driver.calls.clear()
        results = call(*arguments)
        assert driver.calls["launch"] <= launches and driver.calls["wait"] == waits and not driver.calls["wait_all"]
        for result, expected in zip(listed(results), listed(call(*CALLS[name](np.array)[0])), strict=True):
            np.testing.assert_allclose(result.get(), expected, 1e-6)


def test_searches_wait_once(driver, cupy):
    corners, scores = boxes(40, 5)
    driver.calls.clear()
    assert_same(fa.argwhere(cupy.array(INDEX.reshape(20, 30))).get(), np.argwhere(INDEX.reshape(20, 30)))
    assert (driver.calls["launch"], driver.calls["wait"]) == (3, 1)
    assert_same(fa.nms(cupy.array(corners), cupy.array(scores), 0.3).get(), fa.nms(corners, scores, 0.3))
    assert driver.calls["wait"] == driver.calls["download"] == 2 and not driver.calls["upload"]


@pytest.mark.parametrize("width", [(), (2,)])
def test_hubs_are_summed_widely_with_no_wait(driver, cupy, width):
    at = np.where(np.arange(2400) % 8, 70, np.arange(2400))
    terms = np.full((2400, *width), 5.9e-8, "f4")  # each of which is lost beside a 1
    target, index, values = map(cupy.array, (np.ones((70_000, *width), "f4"), at, terms))
    for repeat in (1, 2):
        driver.calls.clear()
        fa.index_add(target, index, values, mode="drop")
        assert not driver.calls["wait"] + driver.calls["download"]
        np.testing.assert_allclose(target.get()[70], 1 + repeat * 2100 * 5.9e-8, 1e-6)


def test_two_streams_lose_none_of_a_hubs_terms(driver, cupy):
    target, index = cupy.array(np.zeros((9000, 1), "f4")), cupy.array(np.full(1600, 5, "i4"))
    for cupy.stream in (streams := [driver.new_stream(), driver.new_stream()]):
        fa.index_add(target, index, 1.0, mode="drop")
    queues = [driver.queues[0, each] for each in streams]
    while any(queues):  # in turns, as a card may run them
        for queue in filter(None, queues):
            queue.pop(0)()
    assert target.get()[5] == 3200
