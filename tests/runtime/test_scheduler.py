"""What the scheduler chooses by itself, and how often it compiles."""

import itertools
import tracemalloc

import numpy as np
import pytest

import fetchadd as fa
from benchmarks.cores import KERNELS, replay
from fetchadd._backends.cpu import pool, runner, tasks
from tests.support.programs import kernel_of
from tests.support.strategies import chosen, force

SCATTER = "fa.atomic.add(a, index[i], 1)"


def uniform(slots, count):
    return np.random.default_rng(0).integers(0, slots, count)


@pytest.mark.parametrize(
    ("body", "slots", "used", "count", "strategy"),
    [
        (SCATTER, 256, 256, 5_000, "direct updates"),
        (SCATTER, 256, 256, 2_000_000, "private copies"),
        (SCATTER, 1 << 25, 1 << 25, 8_000_000, "partitioning"),
        (SCATTER, 1 << 25, 1000, 8_000_000, "private copies"),
        ("index[i] = fa.atomic.add(a, 0, 1)", 1, 1, 4_000_000, "reserved ranges"),
        ("fa.atomic.update(a, index[i], lambda old: old * 3 + 1)", 16, 16, 2_000_000, "direct updates"),
        ("for k in range(4 * i, 4 * i + 4):\n    fa.atomic.add(a, index[k % 500], 1)", 256, 256, 500, "direct updates"),
    ],
)
def test_choices(body, slots, used, count, strategy):
    assert chosen(kernel_of("a, index", body).explain(count, np.zeros(slots, "i4"), uniform(used, count))) == {strategy}


def test_a_brief_loop_of_unknown_length_wakes_no_thread(monkeypatch):
    monkeypatch.setattr("fetchadd._backends.cpu.runner.perf_counter_ns", itertools.count(0, 500).__next__)
    kernel = kernel_of("a, index", "k = index[i]\nwhile k:\n    k -= 1\n    fa.atomic.add(a, k, 1)")
    a, index = np.zeros(4), uniform(4, 600)
    for _ in range(3):
        kernel.launch(600, a, index)
    assert "on the caller's thread\n" in kernel.explain(600, a, index) and a.sum() == 3 * index.sum()


@pytest.mark.parametrize("rows", [False, True])
def test_random_sizes_cause_few_compilations(monkeypatch, rows):
    compiled, for_kernel, random = [], tasks.for_kernel, np.random.default_rng(0)
    monkeypatch.setattr(tasks, "for_kernel", lambda *args: (compiled.append(args), for_kernel(*args))[1])
    monkeypatch.setenv("FETCHADD_NUM_THREADS", "2")
    for _ in range(120):
        width = (int(random.integers(2, 130)),) * rows
        count, slots = int(10 ** random.uniform(2, 6.3)) // max(sum(width), 1) + 2, int(10 ** random.uniform(1, 4.5))
        index = uniform(slots, count)
        out = fa.index_add(np.zeros((slots, *width), "u2"), index, np.ones((count, *width), "u2"))
        assert (np.bincount(index, minlength=slots).astype("u2") == out.T).all()
    assert 0 < sum(kernel.program.name == "scatter" for kernel, _ in compiled) <= 6


@pytest.mark.parametrize(("threads", "slots"), [*itertools.product([2, 16, 192], [256, 1 << 16, 1 << 20, 1 << 24])])
def test_scratch_memory_is_bounded_on_any_number_of_threads(monkeypatch, threads, slots):
    monkeypatch.setenv("FETCHADD_NUM_THREADS", str(threads))
    monkeypatch.setattr("fetchadd._backends.cpu.scratch._spare", [])
    kernel, a, index = (
        kernel_of("a, index", "fa.atomic.add(a, index[i % 65536], 1)"),
        np.zeros(slots, "f4"),
        uniform(slots, 65536),
    )
    assert "plain atomics" not in chosen(kernel.explain(50_000_000, a, index))
    pool._pool().prepare(threads - 1)  # Python's own memory for each thread is no scratch
    tracemalloc.start()
    kernel.launch(50_000_000, a, index)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= max(128e6, 8 * slots) and a.sum(dtype=float) == 50_000_000


@pytest.mark.parametrize("name", KERNELS)
def test_plans_for_many_threads_give_the_same_result(name):
    kernel, size, out, *inputs = KERNELS[name](5)
    expected = out.copy()
    kernel.launch(size, expected, *inputs)
    assert replay(kernel, size, out, *inputs, threads=64).threads > 2
    assert np.allclose(out, expected, atol=1e-3 * abs(expected).max())


def test_threads_join_once_a_size_repeats_and_leave_when_it_varies(monkeypatch):
    monkeypatch.setenv("FETCHADD_NUM_THREADS", "2")
    kernel, a, index = kernel_of("a, index", SCATTER), np.zeros(256, np.int64), uniform(256, 60_000)
    sizes = []
    for more, where in (([50_000] * 12, "on 2 threads"), (range(50_001, 50_013), "on the caller's thread")):
        assert where not in kernel.explain(50_000, a, index)
        for size in more:
            kernel.launch(size, a, index)
        sizes += more
        assert where in kernel.explain(50_000, a, index)
    assert (a == sum(np.bincount(index[:size]) for size in sizes)).all()


def test_a_repeated_launch_follows_its_target(monkeypatch):
    force(monkeypatch, "private copies", 2)
    kernel, index = kernel_of("a, index", SCATTER), uniform(130, 5000)
    for slots in (130, 130, 130, 250, 250, 130):
        index[0] = slots - 1
        kernel.launch(len(index), a := np.zeros(slots), index)
        assert (a == np.bincount(index)).all()
    index[9] = 130
    with pytest.raises(IndexError):
        kernel.launch(len(index), a, index)
    index[9] = 0
    kernel.launch(len(index), a := np.zeros(130), index)
    assert (a == np.bincount(index)).all()


def test_a_loop_that_the_data_mostly_skips_stays_on_one_thread_through_a_burst(monkeypatch):
    monkeypatch.setenv("FETCHADD_NUM_THREADS", "2")
    kernel = kernel_of("a, fired, index", "if fired[i]:\n    for k in range(100):\n        a[index[i, k]] += 1")
    given = np.zeros(4000), np.zeros(4000, bool), np.zeros((4000, 100), int)
    learn, clock = runner.Runner._learn, itertools.count(10**9, 100_000)
    monkeypatch.setattr(runner, "perf_counter_ns", clock.__next__)
    monkeypatch.setattr(runner.Repeats, "get", lambda *_: None)
    monkeypatch.setattr(runner.Runner, "_serves", lambda *_: False)

    def is_alone_after(*times):
        for time in times:
            monkeypatch.setattr(runner.Runner, "_learn", lambda *args, time=time: learn(*args[:3], time, 1))
            kernel.launch(4000, *given)
        return "on the caller's thread\n" in kernel.explain(4000, *given)

    assert is_alone_after(5_000, 5_000) and is_alone_after(300_000, 5_000)
    assert not is_alone_after(*[300_000] * 4)


@pytest.mark.parametrize(("items", "chunk"), [(64, 16), (48, 8), (6, 1)])
def test_a_few_long_work_items_still_fill_vectors(monkeypatch, items, chunk):
    monkeypatch.setenv("FETCHADD_NUM_THREADS", "2")
    seen, run = [], pool.Steps.run
    monkeypatch.setattr(pool.Steps, "run", lambda steps, *rest: (seen.extend(steps.spans), run(steps, *rest))[1])
    body = "x = 0.0\nfor t in range(a.shape[1]):\n    x = 0.5 * x + a[i, t]\nout[i] = x"
    kernel_of("out, a", body).launch(items, out := np.zeros(items), np.ones((items, 100_000)))
    assert [(each.threads, each.chunk) for each in seen] == [(2, chunk)] and (out == 2).all()
