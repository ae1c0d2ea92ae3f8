"""Plain functions under `fa.parallel`, beside the same under `numba.njit`, and with `prange` where that is right."""

import inspect
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import numba
import numpy as np

import fetchadd as fa
from benchmarks import plain_loops as plain
from benchmarks.timing import Row, averages, best_times, give_way, race

_FIRST_CALL = """
import sys, time, numba, numpy as np, fetchadd as fa
from benchmarks import plain_loops as plain
x = np.random.default_rng(0).random((600, 600))
calls = [(plain.blur, x), (plain.moments, x.ravel()), (plain.heat, x, 2), (plain.energy, x[:, :3].copy())]
for function, *args in calls:
    start = time.perf_counter()
    (numba.njit(parallel=True) if sys.argv[1] == "Numba" else fa.parallel)(function)(*args)
    print(time.perf_counter() - start)
"""


def cases(n: int = 4_000_000) -> tuple[list[tuple], list[tuple]]:
    """Gives each function with its arguments: first those that threads can help, and then the ordered ones."""
    random = np.random.default_rng(0)
    x, y, out, pairs = random.random(n), random.random(n), np.zeros(n), random.random((n, 2))
    keys, pixels, square = random.integers(0, 1000, n), random.integers(0, n // 2, n), random.random((700, 700))
    start = np.r_[0, random.integers(1, 30, n // 20).cumsum()]
    column, text = random.integers(0, n // 20, start[-1]), random.integers(0, 4, (20_000, 30))
    shared = [
        (plain.options, x[: n // 4] + 0.5, y[: n // 4] + 0.5, x[-n // 4 :] + 0.1, out[: n // 4]),
        (plain.mandelbrot, 800),
        (plain.blur, square),
        (plain.distances, random.random((1200, 8))),
        (plain.sparse_product, start, column, x[: len(column)], y[: n // 20]),
        (plain.histogram, x, y, 1000),
        (plain.deposit, pairs, 256),
        (plain.pagerank, start, column, 5),
        (plain.moments, x),
        (plain.extremes, x),
        (plain.any_outlier, x),
        (plain.energy, random.random((3000, 3))),
        (plain.nearest, pairs),
        (plain.k_means_step, random.random((n // 20, 4)), random.random((16, 4))),
        (plain.keep_some, x, out),
        (plain.counting_sort, keys, np.r_[0, np.bincount(keys).cumsum()], np.zeros(n, int)),
        (plain.running_sum, x, out),
        (plain.last_write, pixels, x, out),
        (plain.depth_buffer, pixels, x, y, n // 2),
        (plain.edit_distances, text, text[0]),
        (plain.heat, square, 50),
        (plain.relax, square, 0.02),
        (plain.orbits, random.random((1000, 3)), 5),
    ]
    ordered = [
        (plain.smooth, x, out),
        (plain.gauss_seidel, square, 5),
        (plain.common_subsequence, text[:50].ravel(), text[-50:].ravel()),
        (plain.breadth_first, start, column),
        (plain.first_above, x, 2.0),
        (plain.diffuse, x[:1000], 10_000),
        (plain.lorenz, n),
    ]
    return shared, ordered


def _row(function, *args) -> Row:
    ours, loop = fa.parallel(function), numba.njit(function)
    peers = {"njit": lambda: loop(*args)}
    if "prange" in inspect.getsource(threaded := getattr(plain, f"{function.__name__}_tuned", function)):
        on_threads = numba.njit(parallel=True)(threaded)
        peers["prange"] = lambda: on_threads(*args)
    expected = np.array(loop(*args), float)
    name, tolerance = function.__name__.replace("_", " "), 1e-9 * (abs(expected) + 1)
    return race(name, lambda: ours(*args), peers, expected, 0.9 if len(peers) == 1 else 1, tolerance)


def _overheads() -> Iterator[Row]:
    x = np.ones(8)
    for function, *args in (plain.last_write, np.arange(8), x, x.copy()), (plain.moments, x), (plain.smooth, x, x + 1):
        (ours := fa.parallel(function))(*args)
        time = best_times({"fetchadd": lambda ours=ours, args=args: ours(*args)}, 2000)["fetchadd"]
        yield Row(f"{function.__name__.replace('_', ' ')} of 8 elements", time, {}, 5e-6, "µs")


def _first_calls() -> Iterator[Row]:
    times = dict.fromkeys(("fetchadd", "Numba"), np.inf)
    for name in [*times] * 3:
        give_way()
        with tempfile.TemporaryDirectory() as folder:
            environment = os.environ | {"FETCHADD_CACHE_DIR": folder}
            printed = subprocess.check_output([sys.executable, "-c", _FIRST_CALL, name], env=environment)
            times[name] = np.minimum(times[name], [float(each) for each in printed.split()])
    for name, ours, theirs in zip(
        ("blur, in a new process", "moments", "heat", "energy"), *times.values(), strict=True
    ):
        yield Row(f"first call of {name}", ours, {"prange": theirs}, 3)


def run() -> Iterator[Row]:
    shared, ordered = cases()
    rows = []
    for case in shared:
        rows.append(_row(*case))
        yield rows[-1]
    if rows[0].peers:
        yield from averages([Row(each.work, each.ours, {"njit": each.peers["njit"]}) for each in rows], 2)
    yield from (_row(*case) for case in ordered)
    yield from _overheads()
    yield from _first_calls()
