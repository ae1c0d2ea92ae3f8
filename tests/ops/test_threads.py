"""Library calls from several threads act as if in some order, and an interrupt leaves no trace of their steps."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

import fetchadd as fa


def together(*jobs):
    with ThreadPoolExecutor(len(jobs)) as threads:
        for each in [threads.submit(job) for job in jobs]:
            each.result()


@pytest.mark.parametrize("dtype", ["i8", ">f8"])
@pytest.mark.parametrize("count", [2000, 100_000])
def test_a_refused_call_erases_nothing(count, dtype):
    target, good, ones = np.zeros(16, dtype), np.arange(count) % 16, np.ones(count, dtype[-2:])
    bad = np.append(good[1:], 16)

    def add(index):
        for _ in range(200):
            with suppress(IndexError):
                fa.index_add(target, index, ones)

    together(lambda: add(good), lambda: add(bad), lambda: add(good))
    assert target.sum() == 400 * count


@pytest.mark.parametrize("options", [{"exact": True}, {}])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_calls_of_several_steps_lose_nothing(dtype, options):
    target, index = np.zeros(64, dtype), np.arange(1 << 17) % 64

    def add():
        for _ in range(20):
            fa.index_add(target, index, 1, **options)

    together(add, add, add)
    assert (target == 60 * 2048).all()


@pytest.mark.parametrize("slots", [4, 5000])
def test_an_interrupt_at_any_step_leaves_no_placeholder(slots):
    index, values = np.array([0, 2, 2]), np.array([1.0, 3.0, 2.0])
    done = fa.index_reduce(np.full(slots, 9.0), index, values, "max", include_self=False)
    assert done[:4].tolist() == [1, 9, 3, 9]

    def interrupt(frame, event, argument):
        nonlocal countdown
        if event == "return" and frame.f_code.co_name in ("run", "launch") and not (countdown := countdown - 1):
            raise KeyboardInterrupt

    for step in range(1, 12):
        target, countdown = np.full(slots, 9.0), step
        sys.setprofile(interrupt)
        with suppress(KeyboardInterrupt):
            fa.index_reduce(target, index, values, "max", include_self=False)
        sys.setprofile(None)
        assert (target == 9).all() or (target == done).all()
        assert countdown == 0 or step > 1
