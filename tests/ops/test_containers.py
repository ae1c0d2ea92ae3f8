"""Whatever holds the data, the answer is the same, and comes back in the same kind of array."""

import doctest

import numpy as np
import pytest

import fetchadd as fa
from fetchadd._kernel.site import Site
from tests.standins.arrays import install_cupy
from tests.support import devices, examples, tools
from tests.support.values import BFLOAT16, assert_same

INDEX, VALUES = np.array([2, 0, 2, 1], np.int32), np.array([1.5, 0, 4, -8], np.float32)
BOXES = np.array([[0, 0, 4, 4], [0, 0, 4, 5], [9, 9, 11, 11], [0, 1, 4, 4]], np.float32)


def everything(wrap, target):
    """Each function of the library, as a flat list of results."""
    index, values = wrap(INDEX), wrap(VALUES)
    return [
        fa.scatter_add(target(np.ones(3, np.float32)), index, values),
        fa.scatter_reduce(target(np.ones(3, np.float32)), index, values, "mean"),
        fa.index_add(target(np.ones((3, 4), np.float32)), index, values, mode="drop"),
        fa.index_reduce(target(np.ones(3, np.float32)), index, 0.5, "min", include_self=False),
        fa.bincount(index),
        *fa.histogram(values, 3, weights=values),
        *fa.histogram2d(values, index, [[-8.0, 0.0, 4.0], 2]),
        fa.argwhere(values),
        *fa.nonzero(values),
        fa.nms(wrap(BOXES), values, 0.5, classes=index),
        *fa.aggregate(index, values, ["mean", "argmax", "var"]),
        *fa.aggregate(index, values, ["median", "cumsum", "nunique"]),
        *fa.factorize(index),
        *fa.unique(values, return_inverse=True, return_counts=True),
        fa.propagate(values, index, index, weights=values, reduce="mean"),
        fa.propagate(wrap(BOXES), index, index, reduce="max"),
    ]


def as_on_a_gpu(monkeypatch):
    """Has the library choose the kernels that it would for a GPU, and run them on the CPU."""
    beside = Site.beside
    monkeypatch.setattr(Site, "beside", lambda *given: beside(*given)._replace(device=fa.device("cpu")))
    monkeypatch.setattr(Site, "on_cores", False)


def compare(results, kind, unwrap):
    for result, expected in zip(results, everything(np.array, np.array), strict=True):
        assert isinstance(result, kind)
        np.testing.assert_allclose(unwrap(result), expected, 1e-6)


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack_device__, self.array = array.__dlpack_device__, array

    def __dlpack__(self, **keywords):
        return self.array.__dlpack__(**keywords)


def test_pytorch():
    torch = tools.module("torch")
    compare(everything(torch.tensor, torch.tensor), torch.Tensor, np.asarray)
    whole = torch.zeros(2, 3, dtype=torch.bfloat16)
    fa.scatter_add(whole.T[:, 1], INDEX, torch.tensor(VALUES).bfloat16())
    assert whole.tolist() == [[0, 0, 0], [0, -8, 5.5]] and whole._version == 1


def test_jax():
    jax = tools.module("jax")
    compare(everything(jax.numpy.asarray, jax.numpy.asarray), jax.Array, np.asarray)
    target = jax.numpy.zeros(3, BFLOAT16)
    assert fa.scatter_add(target, INDEX, VALUES).tolist() == [0, -8, 5.5] and not target.any()


def test_cupy(monkeypatch, driver):
    cupy = install_cupy(monkeypatch, driver)
    type(cupy.array(0)).__getitem__ = lambda self, at: cupy.array(self.get()[at])
    compare(everything(cupy.array, cupy.array), cupy.ndarray, lambda each: each.get())


def test_dropping_never_waits_for_the_gpu(monkeypatch, driver):
    cupy = install_cupy(monkeypatch, driver)
    target, index, values = cupy.array(np.zeros(3, np.float16)), cupy.array(INDEX), cupy.array(VALUES)
    fa.scatter_add(target, index, values, mode="drop")
    fa.scatter_reduce(target, index, values, "mean", mode="drop", include_self=False)
    fa.index_add(target, index, 1, mode="drop")
    assert not target.host.any() and target.get().tolist() == [1, -7, 4.75]


@pytest.mark.slow
def test_pyopencl():
    cl, array = tools.module("pyopencl"), tools.module("pyopencl.array")
    queue = cl.CommandQueue(context := cl.Context([devices.opencl("pocl")._card]))
    compare(everything(*[lambda each: array.to_device(queue, each)] * 2), array.Array, lambda each: each.get())
    assert queue.context == context


@pytest.mark.slow
def test_dpnp():
    dpnp = tools.module("dpnp")
    compare(everything(dpnp.asarray, dpnp.asarray), dpnp.ndarray, dpnp.asnumpy)


@pytest.mark.parametrize("kind", ["list", "pandas", "memmap", "read-only", "big-endian", "reversed", "dlpack"])
def test_inputs_as_people_have_them(tmp_path, kind):
    def mapped(array):
        np.save(path := tmp_path / f"{len(list(tmp_path.iterdir()))}.npy", array)
        return np.load(path, mmap_mode="r+")

    def swapped(array):
        return array.astype(array.dtype.newbyteorder())

    pandas = tools.module("pandas")
    wrap = {
        "list": np.ndarray.tolist,
        "pandas": lambda array: (pandas.Series if array.ndim == 1 else pandas.DataFrame)(array, index=list("dcba")),
        "memmap": mapped,
        "read-only": lambda array: np.broadcast_to(array, array.shape),
        "big-endian": swapped,
        "reversed": lambda array: np.asfortranarray(array[::-1])[::-1],
        "dlpack": OnlyDlpack,
    }[kind]
    compare(
        everything(wrap, wrap if kind in ("memmap", "big-endian", "reversed") else np.array), np.ndarray, np.asarray
    )


def test_a_target_that_has_only_dlpack():
    fa.index_add(OnlyDlpack(target := np.zeros(3, np.float32)), INDEX, VALUES)
    assert_same(target, np.array([0, -8, 5.5], np.float32))


@pytest.mark.parametrize("target", ["gfx942", "gfx908", "gfx1100"])
@pytest.mark.slow
@pytest.mark.thinned(3)
def test_no_library_kernel_spills(monkeypatch, target):
    as_on_a_gpu(monkeypatch)
    for kernel, _, args, group in examples.launches(lambda: everything(np.array, np.array)):
        assert ".private_segment_fixed_size: 0\n" in kernel.compile(*args, target=target, group_size=group).assembly, (
            kernel
        )


@pytest.mark.parametrize(
    "name",
    [
        "scatter_add",
        "scatter_reduce",
        "index_add",
        "index_reduce",
        "bincount",
        "histogram",
        "histogram2d",
        "histogramdd",
        "argwhere",
        "nonzero",
        "nms",
    ],
)
def test_docstrings(name):
    (test,) = doctest.DocTestFinder().find(getattr(fa, name))
    assert "Replaces" in test.docstring and test.examples and not doctest.DocTestRunner().run(test).failed
