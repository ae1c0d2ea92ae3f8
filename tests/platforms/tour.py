"""A short tour of what differs between platforms. It is a script, and needs nothing but fetchadd's own dependencies."""

import contextlib
import io
import math
import os
import re
import runpy
import sys
import sysconfig
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import fetchadd as fa
from fetchadd import _cli

RANDOM = np.random.default_rng(0)
UNARY = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh"
FUNCTIONS = (
    *(getattr(np, name) for name in (*UNARY.split(), "floor", "ceil", "trunc", "rint")),
    *(math.erf, math.erfc, math.gamma, math.lgamma, lambda x: np.arccosh(1 + x)),
    *(lambda x: np.hypot(x, 2), lambda x: np.arctan2(x, 2), lambda x: np.fmod(x, 0.25), lambda x: x**x),
)


def the_readme(folder):
    text = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")
    (path := folder / "example.py").write_text(
        "\n".join(re.findall(r"(?s)```python\n(.*?)```", text)).replace("8_000_000", "80_000")
    )
    names = runpy.run_path(str(path))
    assert names["image"].sum() > 80_000 and names["counts"].sum() == 1_000_000


def maths(folder):
    @fa.kernel
    def apply(out, x):
        for k, function in enumerate(FUNCTIONS):
            out[fa.global_id(), k] = function(x[fa.global_id()])

    @fa.kernel
    def in_lanes(out, x):
        out[fa.global_id()] = np.exp(x[fa.global_id()]) * np.sin(x[fa.global_id()])

    for dtype in (np.float32, np.float64):
        x, close = np.linspace(0.05, 0.9, 5000, dtype=dtype), 20 * np.finfo(dtype).eps
        apply.launch(5, out := np.zeros((5, len(FUNCTIONS)), dtype), x[::1000])
        np.testing.assert_allclose(out, [[each(v) for each in FUNCTIONS] for v in x[::1000].astype(float)], close)
        in_lanes.launch(len(x), out := np.zeros_like(x), x)
        np.testing.assert_allclose(out, np.exp(x) * np.sin(x), close)


def types(folder):
    @fa.kernel
    def cast(out, x, half):
        out[0] = np.intc(x) + np.uintc(x) + np.long(x) + np.ulong(x) + np.longlong(x) + np.intp(x) + np.short(x)
        fa.atomic.add(half, 0, x)

    for dtype in (np.intc, np.long, np.longlong):
        cast.launch(1, out := np.zeros(1, dtype), 2.5, half := np.ones(1, np.float16))
        assert out[0] == 14 and half[0] == 3.5


def library(folder):
    index, values = RANDOM.integers(0, 50, 300_000), RANDOM.integers(-9, 9, 300_000).astype(float)
    sums, rows = np.bincount(index, values), values.reshape(-1, 10)
    for result in (fa.scatter_add(np.zeros(50), index, values), fa.bincount(index, values, exact=True)):
        assert (result == sums).all()
    assert (
        fa.scatter_reduce(np.zeros(50), index, values, "mean", include_self=False) == sums / np.bincount(index)
    ).all()
    np.add.at(expected := np.zeros((50, 10)), index[: len(rows)], rows)
    assert (fa.index_add(np.zeros((50, 10)), index[: len(rows)], rows) == expected).all()
    assert fa.index_reduce(np.zeros(2), [1, 1], [3.0, 2.0], "max").tolist() == [0, 3]
    assert (fa.histogram(values, 7)[0] == np.histogram(values, 7)[0]).all()
    assert (fa.histogram2d(values, index)[0] == fa.histogramdd([values, index])[0]).all()
    assert (fa.argwhere(rows) == np.argwhere(rows)).all() and (fa.nonzero(values)[0] == np.nonzero(values)[0]).all()
    assert fa.nms([[0, 0, 10, 10], [1, 0, 11, 10], [30, 30, 40, 40]], [0.5, 0.9, 0.7], 0.5).tolist() == [1, 2]
    with contextlib.suppress(IndexError):
        fa.index_add(np.zeros(2), [2], 1.0)
        raise AssertionError("an index out of range was not noticed")


def large_stacks(folder):
    @fa.kernel
    def large(out):
        mine, few = fa.private_array(1500, np.int64), fa.private_array(500, np.int64)
        mine[fa.local_id()] = few[-1 - fa.local_id()] = fa.global_id()
        fa.barrier()
        out[fa.global_id()] = mine[fa.local_id()] + few[-1 - fa.local_id()]

    @fa.kernel
    def on_the_stack(out):
        mine = fa.private_array(510, np.int64)
        mine[fa.global_id() % 510] = fa.global_id()
        out[fa.global_id()] = 2 * mine[fa.global_id() % 510]

    for kernel in (large, on_the_stack):
        out, usual = np.zeros(1 << 14, np.int64), threading.stack_size(256 << 10)
        (thread := threading.Thread(target=kernel.launch, args=(len(out), out), kwargs={"group_size": 128})).start()
        thread.join()
        threading.stack_size(usual)
        assert (out == 2 * np.arange(len(out))).all()


def threads(folder):
    @fa.kernel
    def count(a):
        fa.atomic.add(a, fa.global_id() % 4, 1)

    def work(k):
        for turn in range(1500):
            if (turn + k) % 2:
                fa.index_add(a, index, ones)
            else:
                count.launch(1000, a)
        count.launch(1_000_000, a)

    a, index, ones = np.zeros(4, np.int64), np.arange(1000) % 4, np.ones(1000, np.int64)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert a.tolist() == [2_500_000] * 4, a
    assert not (sysconfig.get_config_var("Py_GIL_DISABLED") and sys._is_gil_enabled())


def the_command_and_the_cache(folder):
    with contextlib.redirect_stdout(printed := io.TextIOWrapper(io.BytesIO(), "cp1252")):
        assert _cli.main(["devices"]) == _cli.main(["atomics"]) == 0
    printed.seek(0)
    assert "interpreter" in (text := printed.read()) and ("ldadd" not in text or "--no-lse" not in sys.argv)
    assert (names := os.listdir(folder / "cache")) and not any("." in each for each in names)
    for name, words in (("cuda", "no NVIDIA driver"), ("hip", "ROCm was not found")):
        try:
            fa.device(name)
        except fa.DeviceError as error:
            assert words in str(error) or "there is no device" in str(error), error


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        os.environ |= {"FETCHADD_CACHE_DIR": str(Path(name, "cache")), "FETCHADD_NUM_THREADS": "3"}
        for stop in (the_readme, maths, types, library, large_stacks, threads, the_command_and_the_cache):
            stop(Path(name))
            print(stop.__name__.replace("_", " "), "passed", flush=True)
    print("the tour passed")
