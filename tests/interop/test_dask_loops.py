"""Ordinary loops over Dask arrays."""
# ruff: noqa: E501

import tracemalloc

import numpy as np
import pytest

import fetchadd as fa
from tests.support import tools
from tests.support.loops import assert_same, data, function_of
from tests.support.programs import run_script

da = tools.module("dask.array")
LOOPS = {
    "histogram": "for b, e in zip(k, x):\n    h[b] += 1\n    out[b] = max(out[b], e)",
    "variables": "t, best, at = 0.5, x[0], -1\nfor i in range(3, len(x) - 1):\n    t += x[i] * y[i] * len(x)\n    if x[i] < best:\n        best, at = x[i], i\nreturn t, best, at, i",
    "rows": "for i in range(len(m)):\n    for j in range(m.shape[1]):\n        out[j] += m[i, j]",
    "steps": "for t in range(2):\n    for e in x:\n        out[t] += e * t",
    "no rounds": "t = 1\nfor i in range(0):\n    t += x[i]\nreturn t",
}


def lazily(arguments):
    return arguments | {name: da.from_array(arguments[name], size) for name, size in (("x", 40), ("k", 17), ("m", 4))}


@pytest.mark.parametrize("name", LOOPS)
def test_like_python(name):
    plain, (found, expected) = function_of(LOOPS[name], data()), (data(), data())
    assert_same(fa.parallel(plain)(**lazily(found)), plain(**expected), name)
    assert_same(found, expected, name)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("out[i] = x[i]", "no reduction"),
        ("h[0] += int(x[i - 1])", "another position"),
        ("x[i] = 1", "writes one"),
        ("t = t / 2 + x[i]", "earlier round"),
        ("print(x[i])", "it prints"),
    ],
)
def test_any_other_is_refused(body, words):
    with pytest.raises(fa.CompileError, match=f"py:3: this loop cannot go over Dask arrays.*{words}"):
        fa.parallel(function_of(f"t = 0\nfor i in range(n):\n    {body}\nreturn t", data()))(**lazily(data()))


def test_the_first_error_counts():
    arguments = data()
    arguments["k"][60:] = 100 + np.arange(90)
    with pytest.raises(IndexError, match="index 100 is"):
        fa.parallel(function_of(LOOPS["histogram"], arguments))(**lazily(arguments))


def test_memory_does_not_follow_the_data():
    total = fa.parallel(function_of("t = 0\nfor e in x:\n    t += e\nreturn t", "x"))
    total(da.ones(9))
    tracemalloc.start()
    assert total(da.arange(40_000_000, chunks=400_000)) == 39_999_999 * 20_000_000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6


@pytest.mark.slow
def test_on_a_cluster(tmp_path):
    tools.module("distributed")
    script = """
        import dask.array as da
        from distributed import Client

        @fa.parallel
        def count(x):
            h, top = np.zeros(7, int), -1
            for e in x:
                h[int(e % 7)] += 1
                top = max(top, e)
            return h.sum(), top

        if __name__ == "__main__":
            with Client(n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1") as client:
                assert count(da.arange(1000.0, chunks=99)) == (1000, 999)
                assert client.submit(count, np.arange(5.0)).result() == (5, 4)
    """
    run_script(tmp_path, script)
