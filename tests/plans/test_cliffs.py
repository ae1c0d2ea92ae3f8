"""No ordinary argument has a slow way to fall into: once a call has been seen, its plan serves new sizes too."""

import sys
from collections import namedtuple
from dataclasses import make_dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import fetchadd as fa
from fetchadd._arrays import claims
from fetchadd._plan.reports import listening
from tests.standins.arrays import Interfaced, install_cupy
from tests.support import tools
from tests.support.devices import standing_in
from tests.support.values import assert_same

Pair, Terms = namedtuple("Pair", "index values"), make_dataclass("Terms", ["index", "values"])


@fa.kernel
def add(out, index, values):
    out[index[fa.global_id()]] += values[fa.global_id()]


@fa.kernel
def add_terms(out, terms, scale=2.0):
    out[terms.index[fa.global_id()]] += scale * terms.values[fa.global_id()]


# Each takes a size, a target of 10, an index and values, and spare values. Beside it are the most Python calls.
LAUNCHES = {
    "plain": (lambda n, out, at, x, y: add.launch(n, out, at, x), 6),
    "keywords": (lambda n, out, at, x, y: add.launch(n, out, values=x, index=at), 7),
    "a NumPy size": (lambda n, out, at, x, y: add.launch(np.int64(n), out, at, x), 6),
    "a dataclass": (lambda n, out, at, x, y: add_terms.launch(n, out, Terms(at, x), n / 7), 7),
    "a named tuple": (lambda n, out, at, x, y: add_terms.launch((n,), out, Pair(at, x)), 7),
    "exact": (
        lambda n, out, at, x, y: add.launch(n, out, at, x, exact=True),
        30,
    ),  # 19, or a few more on a busy machine
    "index_add": (lambda n, out, at, x, y: fa.index_add(out, at, x), 8),
    "a scalar value": (lambda n, out, at, x, y: fa.index_add(out, at, n), 8),
    "dropping": (lambda n, out, at, x, y: fa.scatter_add(out, at, x, mode="drop"), 8),
    "a mean": (lambda n, out, at, x, y: fa.index_reduce(out, at, x, "mean"), 10),
    "a maximum afresh": (lambda n, out, at, x, y: fa.scatter_reduce(out, at, x, "max", include_self=False), 10),
}
RESULTS = {
    "aggregate": (lambda n, out, at, x, y: fa.aggregate(at, x, ["mean", "max"]), 10),
    "a variance": (lambda n, out, at, x, y: fa.aggregate(at, x, "var", size=10, ddof=1), 10),
    "propagate": (lambda n, out, at, x, y: fa.propagate(out, at, at, weights=x), 10),
    "bincount": (lambda n, out, at, x, y: fa.bincount(at, x), 8),
    "argwhere": (lambda n, out, at, x, y: fa.argwhere(at), 8),
}
ON_HOST = {
    "device='cpu'": (lambda n, out, at, x, y: add.launch(n, out, at, x, device="cpu"), 6),
    "backward": (
        lambda n, out, at, x, y: add.backward(n, out, at, x, gradients={"out": np.ones(10), "values": y}),
        14,
    ),
    "a fill value": (lambda n, out, at, x, y: fa.aggregate(at, x, "max", fill_value=n / 3), 20),
    "lists": (lambda n, out, at, x, y: fa.bincount([*range(n)], [0.5] * n), 80),
    "a median": (lambda n, out, at, x, y: fa.aggregate(at, x, "median"), 16),
    "a running sum": (lambda n, out, at, x, y: fa.aggregate(at, x, "cumsum"), 10),
    "factorize": (lambda n, out, at, x, y: fa.factorize(at), 8),
    "unique": (lambda n, out, at, x, y: fa.unique(at, return_counts=True), 8),
    "histogram": (lambda n, out, at, x, y: fa.histogram(x, 5, (0, 99)), 30),
}


@pytest.fixture(autouse=True)
def without_outsiders(monkeypatch):
    """Once another test has used atomics in Numba, each claim takes a few calls more."""
    monkeypatch.delitem(claims.running, claims.OUTSIDERS, raising=False)


def arguments(n, make=np.array):
    return n, make(np.zeros(10)), make(np.arange(n) % 10), make(np.arange(n) / 2), make(np.zeros(n))


def python_calls(call, *given):
    """Counts those of fetchadd's own functions."""
    names = []

    def note(frame, event, argument):
        if event == "call" and ("fetchadd" in frame.f_code.co_filename or frame.f_code.co_filename == "<plan>"):
            names.append(frame.f_code.co_name)

    sys.setprofile(note)
    try:
        call(*given)
    finally:
        sys.setprofile(None)
    return names


def at_a_new_size(call, make):
    """A loop of unknown length is planned again if a launch was slow, as on a busy machine, so the least counts."""
    for n in (100, 100, 101):
        call(*arguments(n, make))
    return min((python_calls(call, *arguments(n, make)) for n in range(110, 116)), key=len)


ON_A_GPU = 30  # times as many, since the stand-in's context is never current; a trace makes thousands
EVERY = LAUNCHES | RESULTS | ON_HOST


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize("kind", ["arrays", "views", "tensors"])
def test_on_the_cpu(name, kind):
    call, most = EVERY[name]
    make = {"arrays": np.array, "views": lambda x: np.repeat(x, 2)[::2]}.get(kind) or tools.module("torch").tensor
    names = at_a_new_size(call, make)
    assert "plan" in names and len(names) <= most + (0 if kind == "arrays" else 12), names


@pytest.mark.parametrize("name", LAUNCHES | RESULTS)
def test_on_a_gpu(monkeypatch, driver, name):
    cupy = install_cupy(monkeypatch, driver)
    names = at_a_new_size(EVERY[name][0], cupy.array)
    assert "plan" in names and len(names) <= ON_A_GPU * EVERY[name][1], names


@pytest.mark.parametrize("name", LAUNCHES)
def test_arrays_that_have_only_the_cuda_interface(name):
    with standing_in("cuda") as driver:
        names = at_a_new_size(EVERY[name][0], lambda array: Interfaced(driver, array))
    assert "plan" in names and len(names) <= ON_A_GPU * EVERY[name][1], names


def test_a_launch_from_pytorch_with_its_backward():
    torch, launch = tools.module("torch"), tools.module("fetchadd.torch").launch

    def call(n, out, at, x, y):
        launch(add, n, out, at, x.requires_grad_()).sum().backward()
        assert x.grad.tolist() == [1] * n

    names = at_a_new_size(call, torch.tensor)
    assert names.count("plan") == 2 and len(names) <= 70, names


@pytest.mark.parametrize("name", EVERY)
def test_plans_do_what_their_functions_do(name):
    """Over sizes that cross the library's thresholds, in an order that goes back and forth."""
    call = EVERY[name][0]
    for n in (50, 1, 3000, 0, 2, 70_000, 50, 9000, 1, 140_000, 2049, 0):
        ours, plain = arguments(n), arguments(n)
        result = call(*ours)
        with listening():
            expected = call(*plain)
        results = zip(*(each if isinstance(each, list | tuple) else [each] for each in (result, expected)), strict=True)
        for a, b in (*results, *zip(ours[1:], plain[1:], strict=True)):
            if a is not None:
                assert (a.shape, a.dtype) == (b.shape, b.dtype)
                np.testing.assert_allclose(a, b, 1e-12)


def test_explain_lists_the_steps_and_changes_nothing(device):
    n, out, at, x, y = arguments(40)
    mean = fa.explain(fa.index_reduce, out, at, x, "mean", device=device).splitlines()
    assert [line.split()[2] for line in mean if " launch " in line] == ["scatter:", "finish:"]
    assert "1. allocate: float64 of the shape (10,)" in mean
    gradients = {"out": np.ones(10), "values": y}
    assert "40 work-items" in fa.explain(add.backward, n, out, at, x, gradients=gradients, device=device)
    assert "launch round_rows" in fa.explain(add_terms.launch, n, out, Terms(at, x), exact=True, device=device)
    for array, before in zip((out, y), arguments(40)[1::3], strict=True):
        assert_same(array, before)


def test_explain_on_other_containers():
    torch, scatter_sum = tools.module("torch"), tools.module("fetchadd.torch_scatter").scatter_sum
    target = np.zeros(3)
    for wrapped in (SimpleNamespace(__array_interface__=target.__array_interface__), memoryview(target)):
        assert "launch scatter" in fa.explain(fa.index_add, wrapped, [0, 1], [1.0, 2.0])
    assert "launch scatter" in fa.explain(fa.index_add, torch.from_numpy(target), [0, 1], [1.0, 2.0])
    assert not target.any()
    assert "launch scatter" in fa.explain(scatter_sum, torch.ones(2), torch.tensor([0, 1]))


def test_an_exact_backward_pass_of_one_work_item():
    add.backward(1, *arguments(5)[1:4], gradients={"out": np.ones(10), "values": (found := np.zeros(5))}, exact=True)
    assert found.tolist() == [1, 0, 0, 0, 0]
