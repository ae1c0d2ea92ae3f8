"""The library on Dask arrays, and kernels on a cluster."""

import pickle

import numpy as np
import pytest

import fetchadd as fa
from benchmarks.inputs import scatter
from tests.kernel.test_exact import problem
from tests.support import tools
from tests.support.programs import run_script
from tests.support.values import FLOATS, assert_same, awkward

da = tools.module("dask.array")
RANDOM = np.random.default_rng(0)
INDEX, X, Y = RANDOM.integers(0, 7, 200), *RANDOM.normal(size=(2, 200))
COUNTS = {
    "bincount": lambda lazy: [fa.bincount(lazy(np.sort(INDEX)), minlength=2), fa.bincount(lazy(INDEX), X)],
    "histogram": lambda lazy: [
        *fa.histogram(lazy(X.astype("f4").reshape(10, 20)), 5),
        *fa.histogram(X, [-1, 0, 2], None, True, lazy(Y)),
    ],
    "no data": lambda lazy: [*fa.histogram(lazy(X[:0]), 2), *fa.histogram((x := lazy(X))[x > 9], 2)],
    "empty chunks": lambda lazy: fa.histogram((x := lazy(X))[x > 1.5], 3),
    "a lazy range": lambda lazy: [
        *fa.histogram(x := lazy(X), 3, (1.5, x.max())),
        *fa.histogram2d(x, Y, 2, [None, (x.min(), x.max())]),
    ],
    "histogram2d": lambda lazy: fa.histogram2d(lazy(X), lazy(INDEX), [3, [0, 2, 9]], weights=INDEX),
    "histogramdd": lambda lazy: [
        fa.histogramdd(lazy(np.stack([X, Y], 1)), 3, [None, (-1, 1)], True)[0],
        *fa.histogramdd([lazy(X), Y])[1],
    ],
}


@pytest.mark.parametrize("call", COUNTS.values(), ids=COUNTS)
def test_counting(call):
    for lazy, expected in zip(call(lambda array: da.from_array(array, 9)), call(np.array), strict=True):
        found = lazy.compute()
        assert lazy.dtype == found.dtype == expected.dtype
        np.testing.assert_allclose(found, expected, 1e-12)


@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize(
    ("reduce", "dtype"),
    [("sum", "f2"), ("mean", "f8"), ("mean", "i8"), ("mean", "u1"), ("prod", "i4"), ("max", "f4"), ("xor", "?")],
)
def test_scatters(reduce, dtype, include_self):
    random = np.random.default_rng(0)
    target, values = (
        awkward(random, dtype, shape)
        if reduce != "sum" and dtype != "f8"
        else random.integers(-9, 9, shape).astype(dtype)
        for shape in ((3, 9), (3, 40))
    )
    for function, index in ((fa.scatter_reduce, INDEX[:70].reshape(2, 35)), (fa.index_reduce, INDEX[:40])):
        arguments = reduce, -1
        lazy = function(
            da.from_array(target, 2),
            da.from_array(index, 6),
            da.from_array(values, (1, 4)),
            *arguments,
            include_self=include_self,
        )
        assert_same(lazy.compute(), function(target.copy(), index, values, *arguments, include_self=include_self))


@pytest.mark.parametrize("least", [2, 5, 9])
def test_what_a_filter_leaves(least):
    x = da.from_array(np.arange(6), 2)
    lazy, kept = x[x >= least].compute_chunk_sizes(), np.arange(least, 6)
    for call in (
        lambda kept: fa.index_add(np.zeros(6), kept, 1.0),
        lambda kept: fa.scatter_add(np.zeros(6), kept, np.ones(len(kept))),
        lambda kept: fa.index_add(np.zeros((6, len(kept))), INDEX % 6, kept),
        lambda kept: fa.index_add(kept, [], 1),
        lambda kept: fa.histogram(kept, 2, weights=np.ones(len(kept)))[0],
    ):
        assert_same(call(lazy).compute(), call(kept))


def test_a_literal_bool():
    assert fa.index_add(da.zeros(2, dtype=bool), [0], True).compute().tolist() == [True, False]


def test_a_tuple_of_indices_and_one_value():
    target, rows = np.zeros((7, 2)), da.from_array(INDEX, 30)
    assert_same(fa.index_add(target, (rows, [1]), 2).compute(), fa.index_add(target.copy(), (INDEX, 1), 2))
    assert not target.any()
    with pytest.raises(IndexError):
        fa.index_add(target, rows + 1, 1).compute()
    with pytest.raises(ValueError, match=r"fetchadd\.index_add: shape mismatch"):
        fa.index_add(target, rows, np.ones(3))
    with pytest.raises(TypeError, match=r"fetchadd\.argwhere: it does not take Dask arrays"):
        fa.argwhere(rows)


@pytest.mark.parametrize("dtype", FLOATS[::2] + FLOATS[3:], ids=str)
def test_exact_sums_do_not_depend_on_the_chunks(dtype):
    target, index, values, expected = problem(np.random.default_rng(1), dtype, 48)
    for chunks in (5, 64):
        lazy = da.from_array(index, chunks)
        assert_same(fa.scatter_add(target, lazy, values, exact=True).compute(), expected)
        assert_same(fa.bincount(lazy, values, exact=True).compute(), fa.bincount(index, values, exact=True))
        assert_same(
            fa.histogram(lazy, 48, (0, 48), weights=values, exact=True)[0].compute(),
            fa.histogram(index, 48, (0, 48), weights=values, exact=True)[0],
        )
        assert_same(
            fa.index_reduce(target, lazy, values, "mean", exact=True).compute(),
            fa.index_reduce(target.copy(), index, values, "mean", exact=True),
        )


def test_exact_sums_of_wider_values():
    values = da.from_array(np.array([1, 2.0**-24, 2.0**-90]), 1)
    assert fa.scatter_add(np.zeros(1, np.float32), [0, 0, 0], values, exact=True).compute()[0] == 1 + 2**-23


def test_a_kernel_in_a_module_is_pickled_by_name():
    assert pickle.loads(pickle.dumps(scatter)) is scatter


CLUSTER = """
import linecache, os, time
import dask.array as da
from distributed import Client, LocalCluster

CELL = '''
def twice(v):
    return 2 * v

@fa.kernel
def double(a):
    a[fa.global_id()] = twice(a[fa.global_id()])
'''

def slowly(block):
    time.sleep(0.05)
    double.launch(len(block), block := block.copy())
    return block

if __name__ == "__main__":
    linecache.cache["cell"] = (0, None, CELL.splitlines(True), "cell")  # as in a notebook: workers have no such file
    exec(compile(CELL, "cell", "exec"))
    numbers = np.random.default_rng(0).integers(0, 50, 120_000)
    with LocalCluster(2, 1, host="127.0.0.1", dashboard_address=None) as cluster, Client(cluster) as client:
        x = da.from_array(numbers, 1000).map_blocks(slowly, meta=numbers)
        sums = fa.scatter_add(np.zeros(100), x, x * 0.1, exact=True)
        futures = client.compute([fa.bincount(x), fa.histogram(x, 100, (0, 100))[0], sums])
        victim = min(pids := client.run(os.getpid))
        # Partial results exist only there, and must be made again.
        while not any(str(key).startswith(("add", "merge")) for key in client.has_what()[victim]):
            assert not all(each.done() for each in futures)
            time.sleep(0.01)
        assert not all(each.done() for each in futures)
        os.kill(pids[victim], 9)
        counts, histogram, sums = client.gather(futures)
    expected = np.bincount(2 * numbers, minlength=100)
    assert (counts == expected[:99]).all() and (histogram == expected).all()
    assert (sums == fa.scatter_add(np.zeros(100), 2 * numbers, 2 * numbers * 0.1, exact=True)).all()
    print("whole")
"""


def test_a_cluster_that_loses_a_worker(tmp_path):
    tools.module("distributed")
    assert run_script(tmp_path, CLUSTER) == "whole\n"
