"""Launch cost, start-up time, scratch memory, growth with the size of the input, and the race checker."""

import compileall
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import fetchadd
from benchmarks.inputs import indices, normal, scatter, short
from benchmarks.kernels import COUNT, launcher
from benchmarks.timing import Row, best_times

_FIRST_RESULT = """
import time
start = time.perf_counter()
import numpy as np
from benchmarks.inputs import scatter
out = np.zeros(256, np.float32)
scatter.launch(1_000_000, out, np.arange(1_000_000) & 255, np.ones(1_000_000, np.float32))
assert out.sum() == 1_000_000
print(time.perf_counter() - start)
"""
_BRIEF_SCRIPT = """
import time
start = time.perf_counter()
import numpy as np
random = np.random.default_rng(0)
keys, x = random.integers(0, 1000, 1_000_000) * 7919, random.random(1_000_000)
ready = time.perf_counter()
import fetchadd as fa
means, peaks = fa.aggregate(fa.factorize(keys)[0], x, ["mean", "max"])
end = time.perf_counter()
assert len(means) == 1000 and peaks.max() == x.max()
print((end - start) / (ready - start))
"""
_PEAK_MEMORY = """
import re, sys
import numpy as np
from benchmarks.inputs import indices, normal, scatter
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6
slots, count = map(int, sys.argv[1:])
out, index, values = np.ones(slots, np.float32), indices("uniform", slots, count), normal(count)
scatter.launch(1, out, index, values)
before = peak()
scatter.launch(count, out, index, values)
print(peak() - before)
"""


def _in_new_process(program: str, *arguments: object, **environment: str) -> float:
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return float(subprocess.check_output(command, env=os.environ | environment))


def _time_of_check(slots: int, count: int) -> float:
    out, index, values = np.zeros(slots, np.float32), indices("uniform", slots, count), normal(count)
    start = time.perf_counter()
    if scatter.check(count, out, index, values):
        raise SystemExit("check found a fault in a correct kernel")
    return time.perf_counter() - start


@fetchadd.kernel
def _shifted(out: Any, index: Any, shift: int) -> None:
    fetchadd.atomic.add(out, (index[fetchadd.global_id()] + shift) & 255, 1)


def _novelty() -> Iterator[Row]:
    """No length or integer comes twice, but the lengths' mean is that of the repeated call."""
    out, index, values = np.zeros(256, np.float32), indices("uniform", 256, 16_000), normal(16_000)
    lengths = iter(np.random.default_rng(0).permutation(np.arange(4_000, 12_000)).tolist())
    calls = {
        "launch with a new length": lambda n: scatter.launch(n, out, index[:n], values[:n]),
        "launch with a new integer": lambda n: _shifted.launch(8_000, out, index, n),
        "scatter_add with a new length": lambda n: fetchadd.scatter_add(out, index[:n], values[:n]),
    }
    for name, call in calls.items():
        new, same = [], []
        for _ in range(5):
            for times, sizes in ((new, [*itertools.islice(lengths, 500)]), (same, [8_000] * 500)):
                start = time.perf_counter()
                for n in sizes:
                    call(n)
                times.append(time.perf_counter() - start)
        yield Row(f"{name}, over a repeat", min(new) / min(same), {}, 1.2, "x")


def run() -> Iterator[Row]:
    out, index, values = np.zeros(4, np.float32), np.arange(4), np.ones(4, np.float32)
    cost = best_times({"": lambda: scatter.launch(4, out, index, values)}, 10_000)[""]
    yield Row("launch on tiny arrays", cost, {}, 5e-6, "µs")

    yield from _novelty()

    compileall.compile_dir(fetchadd.__path__[0], quiet=1)  # as pip does, except for an editable install
    starts = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            starts.append([_in_new_process(_FIRST_RESULT, FETCHADD_CACHE_DIR=cache) for _ in ("cold", "warm")])
    cold, warm = np.min(starts, axis=0)
    yield Row("import to first result, cold cache", cold, {}, 0.8, "s")
    yield Row("import to first result, warm cache", warm, {}, 0.4, "s")

    starts = []
    for _ in range(5):
        with tempfile.TemporaryDirectory() as cache:
            starts.append([_in_new_process(_BRIEF_SCRIPT, FETCHADD_CACHE_DIR=cache) for _ in ("cold", "warm")])
    for state, ratio, goal in zip(("cold", "warm"), np.median(starts, axis=0), (7, 2.5), strict=True):
        yield Row(f"a group-by script over its set-up, {state} cache", ratio, {}, goal, "x")

    for slots in (1 << 16, 1 << 20, 1 << 24) if sys.platform == "linux" else ():
        for threads in (2, 64):
            with tempfile.TemporaryDirectory() as cache:  # so that the first launch, not the second, pages LLVM in
                settings = {"FETCHADD_NUM_THREADS": str(threads), "FETCHADD_CACHE_DIR": cache}
                extra = _in_new_process(_PEAK_MEMORY, slots, COUNT, **settings)
            yield Row(f"extra memory, {short(slots)} slots, {threads} threads", extra, {}, max(128, 8e-6 * slots), "MB")

    values = normal(10 * COUNT)
    for slots in (1 << 16, 1 << 24):
        index = indices("uniform", slots, 10 * COUNT)
        times = best_times({str(n): launcher(slots, index[:n], values[:n]) for n in (COUNT, 10 * COUNT)}, rounds=2)
        small, large = times.values()
        yield Row(f"200M into {short(slots)}, over the time of 20M", large / small, {}, 12, "x")

    for slots in (1, 1000):
        small, large = (_time_of_check(slots, count) for count in (10_000, 40_000))
        work = f"check of 10,000 work-items, {slots} slot{'s' * (slots > 1)}"
        yield Row(work, small, {}, 10, "s", f"40,000 take {large / small:.1f} times as long")
