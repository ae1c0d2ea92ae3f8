"""Schedules for many threads, replayed on one: their total work over the two-thread one's. These are not timings."""

import heapq
import time
import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

import fetchadd as fa
from benchmarks import bodies
from benchmarks.inputs import indices, normal, scatter
from benchmarks.timing import Row, check
from fetchadd._backends.cpu import pool, runner, scratch
from fetchadd._plan.settings import Threads


class Replay(NamedTuple):
    work: float  # seconds, of all threads
    longest: float  # the longest thread's share of each step, summed
    threads: int


def _scatter(slots: int, pattern: str) -> Callable[[int], tuple[Any, ...]]:
    def make(step: int) -> tuple[Any, ...]:
        count = 20_000_000 // step
        return scatter, count, np.zeros(slots, np.float32), indices(pattern, slots, count), normal(count)

    return make


def _rows(step: int) -> tuple[Any, ...]:
    count, kernel = 1_000_000 // step, fa.kernel(lambda *arrays: bodies.rows_in_a_loop(fa.global_id(), *arrays))
    return kernel, count, np.zeros((100_000, 64), np.float32), indices("uniform", 100_000, count), normal((count, 64))


def _ranks(step: int) -> tuple[Any, ...]:
    count, kernel = 20_000_000 // step, fa.kernel(lambda *arrays: bodies.ranks(fa.global_id(), *arrays))
    return kernel, count, np.zeros(1000, np.int32), np.ones(count, np.int32), indices("uniform", 1000, count)


KERNELS = {
    "20M into 256": _scatter(256, "uniform"),
    "20M into 64k": _scatter(1 << 16, "uniform"),
    "20M into 1M": _scatter(1 << 20, "uniform"),
    "20M into 16M": _scatter(1 << 24, "uniform"),
    "20M into 16M, Zipf": _scatter(1 << 24, "Zipf"),
    "1M rows of 64 into 100k": _rows,
    "20M ranks among 1,000": _ranks,
}


def replay(kernel: fa.Kernel, size: int, *arguments: Any, threads: int) -> Replay:
    """Runs one thread's chunks after another's, and then deals their times out as the pool would.

    It sees no contention, and all threads' memory passes through one core's caches.
    """
    run, shares = pool.Steps.run, []

    def in_turns(steps: pool.Steps, task: pool.CompiledTask, values: Any) -> None:
        for span in steps.spans:
            starts, times = range(span.first, span.last, span.chunk), {}
            for thread in range(span.threads):
                for first in starts[thread :: span.threads]:
                    told = first // span.chunk if span.base < 0 else thread
                    part = span._replace(first=first, last=min(first + span.chunk, span.last), threads=1, base=told)
                    start = time.perf_counter()
                    run(
                        pool.Steps([part._replace(last=first)]), task, values
                    )  # no units, so this is what a call itself costs
                    middle = time.perf_counter()
                    if run(pool.Steps([part]), task, values):
                        raise IndexError
                    times[first] = max(time.perf_counter() - 2 * middle + start, 1e-8)
            shares.append(clocks := [0.0] * span.threads)
            for first in starts:
                heapq.heapreplace(clocks, clocks[0] + times[first])

    afresh = patch.object(runner.Runner, "_serves", return_value=False)  # a repeat would not pass through `Steps.run`
    with patch.object(pool.Steps, "run", in_turns), patch.object(Threads, "chosen", threads), afresh:
        kernel.launch(size, *arguments)
    return Replay(sum(map(sum, shares)), sum(map(max, shares)), max(map(len, shares), default=1))


def run() -> Iterator[Row]:
    for name, make in KERNELS.items():
        kernel, size, out, *inputs = make(1)
        kernel.launch(size, expected := out.copy(), *inputs)
        base = 0.0
        for threads in (2, 16, 64, 192):
            replay(kernel, size, result := out.copy(), *inputs, threads=threads)
            check(name, result, expected, 1e-3 * abs(expected).max())
            scratch._spare.clear()
            tracemalloc.start()
            replay(kernel, size, result, *inputs, threads=threads)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            best = min(replay(kernel, size, result, *inputs, threads=threads) for _ in range(5))
            base = base or best.work
            note = f"uses {best.threads}, longest share {best.longest * 1e3:.2f} ms, {peak / 1e6:.0f} MB"
            yield Row(f"{name}, {threads} threads", best.work / base, {}, 2, "x", note)
