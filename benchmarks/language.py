"""Fast maths, random numbers, and the time to compile small arrays."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np

import fetchadd as fa
from benchmarks.timing import Row, race

_COMPILE = """
import time, numpy as np, fetchadd as fa
from benchmarks.bodies import to_grid
from benchmarks.language import _fill
_fill.launch(1, np.zeros((1, 1)), 0)
x = np.random.default_rng(0).uniform(1, 62, (500_000, 3))
arguments = np.zeros((64, 64, 64, 3)), np.zeros((64, 64, 64)), x, x / 9, np.ones((len(x), 3, 3))
kernel, start = fa.kernel(lambda *arguments: to_grid(fa.global_id(), *arguments)), time.perf_counter()
kernel.launch(len(x), *arguments)
print(time.perf_counter() - start)
"""


@fa.kernel(fastmath=True)
def _nearest_by_loops(labels: Any, x: Any, centres: Any) -> None:
    i, best, nearest = fa.global_id(), 0, np.inf
    for k in range(len(centres)):
        distance = x.dtype.type(0)
        for d in range(x.shape[1]):
            distance += (x[i, d] - centres[k, d]) ** 2
        if distance < nearest:
            best, nearest = k, distance
    labels[i] = best


@fa.kernel(fastmath=True)
def _nearest_by_rows(labels: Any, x: Any, centres: Any) -> None:
    i, best, nearest = fa.global_id(), 0, np.inf
    for k, centre in enumerate(centres):
        if (distance := ((x[i] - centre) ** 2).sum()) < nearest:
            best, nearest = k, distance
    labels[i] = best


@numba.njit(parallel=True, fastmath=True)
def _nearest_in_numba(labels: Any, x: Any, centres: Any) -> None:
    for i in numba.prange(len(x)):
        best, nearest = 0, np.inf
        for k in range(len(centres)):
            distance = x.dtype.type(0)
            for d in range(x.shape[1]):
                distance += (x[i, d] - centres[k, d]) ** 2
            if distance < nearest:
                best, nearest = k, distance
        labels[i] = best


@fa.kernel
def _fill(out: Any, seed: int) -> None:
    i, rng = fa.global_id(), fa.rng(seed)
    for k in range(out.shape[1]):
        out[i, k] = rng.random()


def _k_means(dtype: str, name: str, kernel: fa.Kernel, width: int = 64) -> Row:
    random = np.random.default_rng(0)
    centres, expected = random.random((32, width), dtype), random.integers(0, 32, 100_000)
    x, labels = (
        centres[expected] + 0.05 * random.random((len(expected), width), dtype),
        np.zeros((2, len(expected)), int),
    )

    def ours() -> Any:
        kernel.launch(len(x), labels[0], x, centres)
        return labels[0]

    def theirs() -> Any:
        _nearest_in_numba(labels[1], x, centres)
        return labels[1]

    return race(f"nearest of 32 centres of {width} {dtype}, {name}", ours, {"Numba": theirs}, expected, 1)


def _random(items: int, each: int) -> Row:
    out, flat = np.zeros((items, each)), np.zeros(items * each)

    def ours() -> Any:
        _fill.launch(items, out, 7)
        return out[0]

    def theirs() -> Any:
        return np.random.Generator(np.random.Philox(key=[7, 0])).random(out=flat)[:each]

    return race(f"{items:,} work-items draw {each:,}, on one core", ours, {"NumPy": theirs}, theirs().copy(), 1)


def run() -> Iterator[Row]:
    for dtype in ("float32", "float64"):
        yield _k_means(dtype, "loops", _nearest_by_loops)
        yield _k_means(dtype, "rows", _nearest_by_rows)
    yield _k_means("float32", "loops", _nearest_by_loops, 100)
    threads = fa.get_num_threads()
    fa.set_num_threads(1)
    yield from (_random(4_000_000 // each, each) for each in (4_000_000, 1000, 4))
    fa.set_num_threads(threads)
    with tempfile.TemporaryDirectory() as folder:
        with open(script := f"{folder}/compile.py", "w") as file:
            file.write(_COMPILE)
        environment = os.environ | {"FETCHADD_CACHE_DIR": folder, "PYTHONPATH": os.getcwd()}
        time = float(subprocess.check_output([sys.executable, script], env=environment))
    yield Row("first launch of 27 nodes with 3 x 3 matrices", time, {}, 2, "s")
