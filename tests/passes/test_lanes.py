"""Work-items in vector lanes, and checks that are hoisted, give what plain Python gives."""

import inspect
import warnings

import numpy as np
import pytest

import fetchadd as fa
from fetchadd._backends.cpu.passes import batches, lanes
from tests.support import random_kernels
from tests.support.optimisations import IN_LANES, Optimisation
from tests.support.oracle import under_numpy
from tests.support.programs import define, kernel_of
from tests.support.strategies import force
from tests.support.values import assert_same


@pytest.fixture
def always_in_lanes(monkeypatch):
    force(monkeypatch, "plain atomics", 2)
    monkeypatch.setattr(lanes, "_MARGIN", 1e9)


@pytest.mark.parametrize("seed", range(60))
def test_generated_kernels(always_in_lanes, seed):
    work, size = define(source := random_kernels.plain(seed))["work"], 333
    data, (expected, out) = np.random.default_rng(seed).integers(-50, 50, size), np.zeros((2, size), np.int64)
    with warnings.catch_warnings(action="ignore"):
        for i in range(size):
            work(i, expected, data, np.int64(seed))
    kernel = fa.kernel(lambda out, data, n: work(fa.global_id(), out, data, n))
    assert "in vector lanes" in kernel.explain(size, out, data, np.int64(seed)) or len(source) > 4000
    kernel.launch(size, out, data, np.int64(seed))
    assert_same(out, expected, source)


@pytest.mark.parametrize("name", ["exp", "log", "sin", "cos", "tanh", "sqrt"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_maths_functions(always_in_lanes, name, dtype):
    random = np.random.default_rng(0)
    x = np.concatenate([random.normal(0, 3, 500), 10 ** random.uniform(-40, 30, 500), [0, np.inf, -np.inf, np.nan] * 8])
    x, out, kernel = x.astype(dtype), np.zeros(len(x), dtype), kernel_of("out, x", f"out[i] = np.{name}(x[i])")
    kernel.launch(len(x), out, x)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x.astype(float)).astype(dtype)
    np.testing.assert_allclose(out, expected, 4 * np.finfo(dtype).eps, np.finfo(dtype).tiny)


def test_a_plain_update_of_a_shared_element_loses_nothing_on_one_thread(always_in_lanes, monkeypatch):
    force(monkeypatch, "plain atomics", 1)
    a, index = np.zeros(3), np.arange(3000) % 3
    kernel_of("a, index", "a[index[i]] += math.exp(0 * i)").launch(3000, a, index)
    assert a.tolist() == [1000] * 3


def test_a_guard_proves_a_stencil_safe():
    kernel = kernel_of("out, u", "if 0 < i < len(u) - 1:\n    out[i] = u[i - 1] - u[i + 1]")
    out, u = np.zeros(1_000_000), np.arange(1e6)
    assert "checks left in the hot loop: none" in kernel.explain(len(u), out, u)
    kernel.launch(len(u), out, u)
    assert (out[1:-1] == -2).all() and out[0] == out[-1] == 0


@pytest.mark.parametrize("seed", range(40))
def test_hoisted_checks_fail_exactly_when_python_does(monkeypatch, seed):
    force(monkeypatch, "plain atomics", 1)
    random = np.random.default_rng(seed)
    index = random.choice(
        ["i + p", "p * i + q", "i // 3 - p", "(i + q) % p", "min(i, p) - q", "i + k * p", "p - i - k", "(i & p) + k"]
    )
    guard = random.choice(["True", "q < i < p", "i + 1 < len(a)", "i % 2"])
    source = f"def work(i, out, a, p, q, n):\n  for k in range(n):\n    if {guard}:\n      out[i] += a[{index}]\n"
    work, a = define(source)["work"], np.arange(3000)
    kernel = fa.kernel(lambda *arguments: work(fa.global_id(), *arguments))
    for _ in range(12):
        size, n = int(random.choice([999, 1500, 3000, 3001])), int(random.integers(0, 3))
        p, q = random.choice([-3001, -2, -1, 1, 2, 1500, 2999, 3000, 2**62, 2**63 - 1], 2)
        expected, out = np.zeros((2, size), np.int64)
        try:
            with np.errstate(all="ignore"):
                for i in np.arange(size):
                    work(i, expected, a, p, q, n)
        except IndexError:
            with pytest.raises(IndexError):
                kernel.launch(size, out, a, p, q, n)
        else:
            kernel.launch(size, out, a, p, q, n)
            assert_same(out, expected, source)


@pytest.mark.parametrize("update", ["a[0] += x[i, j]", "fa.atomic.update(a, 0, lambda old: old + x[i, j])"])
def test_a_load_of_what_the_row_changes_stays_in_its_loop(monkeypatch, update):
    monkeypatch.setenv("FETCHADD_NUM_THREADS", "1")
    a, x = np.zeros(1), np.ones((2, 100_000))
    kernel_of("a, x", f"j = fa.global_id(1)\n{update}").launch(x.shape, a, x)
    assert a[0] == x.size


@pytest.mark.parametrize("size", [(50, 1000), (300, 5000)])
def test_each_item_of_a_row_gets_its_own_ticket(size):
    count, out = np.zeros(size[0], int), np.zeros(size, int)
    kernel_of("count, out", "out[i, fa.global_id(1)] = fa.atomic.add(count, i, 1)").launch(size, count, out)
    assert (np.sort(out) == np.arange(size[1])).all() and (count == size[1]).all()


def test_a_loop_with_no_effect_still_leaves_its_values():
    body = "for j in range(10):\n    t = w[i] * j\n    if keep:\n        out[j] = 0\nout[i] = t + j"
    out = np.zeros(100_000)
    kernel_of("out, w, keep", body).launch(len(out), out, np.ones(len(out)), False)
    assert (out == 18).all()


def test_small_and_large_launches_round_alike():
    kernel = kernel_of("out, x", "v = x[i]\nfor _ in range(4):\n    v = np.sin(np.exp(np.cos(np.tanh(v))))\nout[i] = v")
    x = np.random.default_rng(0).random(100_000, np.float32)
    small, large = np.zeros_like(x), np.zeros_like(x)
    for k in range(0, 400, 2):
        kernel.launch(2, small[k:], x[k:])
    kernel.launch(len(x), large, x)
    assert_same(small[:400], large[:400])


BINNING = [
    "if x[i] < 40:\n    counts[int(x[i])] += 1",
    "k = at[i]\ncounts[int(x[i] * 0.5) + k // 9] += k",
    "j, y = at[i], x[i]\nk = int(np.rint(y))\nif k != 3:\n    counts[k] += 2\n    counts[j] += k",
]


@pytest.mark.parametrize("body", BINNING)
def test_rare_branches_leave_the_lanes(monkeypatch, body):
    seen = batches._Batch, "write", lambda code, batch, rest: batch.misses is not None
    effects = Optimisation(seen, "private copies", 2, IN_LANES).force_on(monkeypatch, fa.device("cpu"))
    draw, kernel = np.random.default_rng(0), kernel_of("counts, x, at", body)
    x, at = draw.uniform(0, 45, 3000), draw.integers(0, 20, 3000)
    x[[5, 1700, 1701]] = -7.5  # so that some blocks are done again, and others are not
    under_numpy(inspect.unwrap(kernel), len(x), expected := np.zeros(50, int), x, at)
    kernel.launch(len(x), found := np.zeros(50, int), x, at)
    assert effects and (found == expected).all()
    x[2000], at[2000] = -1e12, 1
    with pytest.raises(IndexError, match="out of range for 'counts'"):
        kernel.launch(len(x), found, x, at)


def test_no_load_passes_a_failed_assertion():
    @fa.kernel(bounds_check=False)
    def weigh(totals, x, a, limits, c):
        i = fa.global_id()
        assert c < limits[i]
        fa.atomic.add(totals, np.int64(x[i] * a[c]), x[i] * x[i])

    with pytest.raises(AssertionError):
        weigh.launch(100_000, np.zeros(9), np.ones(100_000), np.ones(4), np.full(100_000, 4), 10**12)
