"""Launches that native code runs again."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fetchadd as fa
from fetchadd._arrays import claims
from fetchadd._backends.cpu import repeats, runner
from fetchadd._plan.settings import Threads
from tests.support.programs import kernel_of
from tests.support.strategies import force

SCATTER = "fa.atomic.add(a, index[i], 1)"


@pytest.fixture
def in_python(monkeypatch):
    """Lists the launches that Python had to look at."""
    monkeypatch.setattr(repeats, "RECENT", 1000)
    monkeypatch.delitem(claims.running, claims.OUTSIDERS, raising=False)
    seen, go_on = [], runner.Runner._go_on
    monkeypatch.setattr(runner.Runner, "_go_on", lambda *args: (seen.append(args[3]), go_on(*args)))
    return seen


def counted(kernel, index, slots):
    kernel.launch(len(index), a := np.zeros(slots), index)
    return (a == np.bincount(index, minlength=slots)).all()


@pytest.mark.parametrize("slots", [130, 30_000])
def test_a_launch_with_private_copies_is_repeated_natively(monkeypatch, in_python, slots):
    force(monkeypatch, "private copies", 2)
    kernel, index = kernel_of("a, index", SCATTER), np.random.default_rng(0).integers(0, slots, 200_000)
    assert all(counted(kernel, index, slots) for _ in range(8))
    in_python.clear()
    assert all(counted(kernel, index, slots) for _ in range(8)) and not in_python
    assert counted(kernel, index[1:], slots) and counted(kernel, index[1:], slots + 1)
    assert in_python == [199_999] * 2 and not claims.running


def test_a_new_number_of_threads_holds_at_once(monkeypatch, in_python):
    monkeypatch.setattr(Threads, "chosen", 2)
    kernel, index = kernel_of("a, index", SCATTER), np.arange(2_000_000) % 100
    assert all(counted(kernel, index, 100) for _ in range(4))
    in_python.clear()
    fa.set_num_threads(1)
    assert counted(kernel, index, 100) and in_python


def test_threads_do_not_share_the_scratch_memory_of_a_repeat(monkeypatch):
    force(monkeypatch, "private copies", 2)
    kernel, start = kernel_of("a, index", SCATTER), threading.Barrier(3)

    def work(seed):
        index = np.random.default_rng(seed).integers(0, 130, 20_000)
        start.wait()
        return all(counted(kernel, index, 130) for _ in range(200))

    with ThreadPoolExecutor(3) as threads:
        assert all(threads.map(work, range(3)))


def test_only_a_few_launches_keep_much_scratch_memory(monkeypatch):
    force(monkeypatch, "private copies", 2)
    monkeypatch.setattr(repeats, "_MOST_HOLDERS", 1)
    monkeypatch.setattr(repeats, "_holders", holders := repeats.deque())
    kernel, index, launches = kernel_of("a, index", SCATTER), np.arange(100_000) % 9000, []
    for slots in (10_000, 20_000):
        assert all(counted(kernel, index, slots) for _ in range(8))
        launches.append(holders[-1][2])
    assert [bool(each.kept) for each in launches] == [False, True] and counted(kernel, index, 10_000)


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
def test_rows_that_start_anywhere_in_a_cache_line(dtype):
    kernel, source = kernel_of("a, b", "a[i] = b[i] + b[i + 1] * b[i + 2]"), (np.arange(30_100) % 11).astype(dtype)
    for offset in range(0, 70, 3):
        size, memory = 30_000 + offset, np.zeros(30_200, dtype)
        expected = memory.copy()
        expected[offset : offset + size] = (source[:-2] + source[1:-1] * source[2:])[:size]
        kernel.launch(size, memory[offset:], source)
        assert (memory == expected).all()


def test_a_launch_keeps_its_size_when_another_of_its_class_comes_between(monkeypatch):
    kernel, index, serves = kernel_of("a, index", SCATTER), np.arange(4000) % 100, runner.Runner._serves

    def total(size):
        kernel.launch(size, a := np.zeros(100, np.float16), index)
        return a.sum(dtype=float)

    def interrupted(*args):
        monkeypatch.setattr(runner.Runner, "_serves", serves)
        answer = serves(*args)
        with ThreadPoolExecutor(1) as other:
            assert answer and other.submit(total, 4000).result() == 4000
        return answer

    assert [total(3000), total(3000)] == [3000, 3000]
    monkeypatch.setattr(repeats.Repeats, "get", lambda *_: None)
    monkeypatch.setattr(runner.Runner, "_serves", interrupted)
    assert total(3000) == 3000 and runner.Runner._serves is serves
