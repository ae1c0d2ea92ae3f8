"""What is particular to CUDA."""

import re
import sys
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import fetchadd as fa
from fetchadd._backends.cuda import driver as cuda
from fetchadd._model import dtypes
from fetchadd._model.atomics import Op
from fetchadd._selftest.suite import Suite
from tests.standins.arrays import Exported, Interfaced
from tests.support import tools
from tests.support.devices import standing_in
from tests.support.programs import kernel_of


@pytest.fixture
def driver():
    with standing_in("cuda") as driver:
        yield driver


def test_no_driver(driver, monkeypatch):  # in this order, or the stand-in would outlive the test
    monkeypatch.setattr(cuda, "load_library", lambda: cuda.ctypes.CDLL("libnothing.so"))
    assert "cuda:0" not in map(str, fa.devices())
    with pytest.raises(fa.DeviceError, match="no NVIDIA driver was found"):
        fa.device("cuda:0")


@pytest.mark.parametrize(
    ("capability", "release", "words"),
    [((7, 0), 13000, "too old: it is sm_70"), ((9, 0), 11080, "has CUDA 11.8, .* needs 12.1")],
)
def test_too_old(driver, capability, release, words):
    driver.capability, driver.release = capability, release
    with pytest.raises(fa.DeviceError, match=words):
        fa.device("cuda:0")
    assert "cuda:0" not in map(str, fa.devices())


@pytest.mark.parametrize(("capability", "target"), [((8, 7), "sm_86"), ((10, 3), "sm_100"), ((14, 0), "sm_120")])
def test_other_cards_get_the_nearest_architecture(driver, capability, target):
    driver.capability = capability
    assert fa.device("cuda:0").target.name == target and not driver.retained


@pytest.mark.parametrize(
    ("space", "pattern", "replacement"),
    [
        (
            "global",
            r"red\S+add.u32 (\S+), (\S+);",
            r"ld.global.u32 %r0, \1; add.u32 %r0, %r0, \2; st.global.u32 \1, %r0;",
        ),
        ("local", r"barrier.sync\s+0;", ""),
    ],
    ids=["an add that is not atomic", "no barriers"],
)
def test_the_stand_in_catches_a_planted_fault(driver, space, pattern, replacement):
    driver.tamper = lambda text: re.sub(pattern, replacement, text)
    assert any(each.problem for each in Suite(fa.device("cuda"), 96, 48).run(dtypes.UINT32, fa.Space(space), (Op.ADD,)))


def test_the_drivers_log_is_shown(driver):
    driver.complaint = b"ptxas error: too many registers"
    with pytest.raises(fa.DeviceError, match="too many registers"):
        fa.bincount([1], device="cuda")


def test_the_cuda_array_interface(driver):
    stream = driver.new_stream(1)
    target, index = (Interfaced(driver, each, 1, stream=stream) for each in ([0, 0, 0], [2, 2]))
    fa.index_add(target, index, 1, mode="drop")
    assert not target.host.any() and target.get().tolist() == [0, 0, 2] and driver.launches[-1].stream == stream
    fa.index_add(finished := Interfaced(driver, [0, 0, 0, 0], shape=(2,), strides=(16,)), Interfaced(driver, [1]), 1)
    assert finished.host.tolist() == [0, 0, 1, 0]
    for entries, words in (({"stream": 0}, "stream 0"), ({"mask": target}, "mask")):
        with pytest.raises(TypeError, match=words):
            fa.index_add(Interfaced(driver, [0], **entries), [0], 1)
    target.__cuda_array_interface__["data"] = target.address, True
    with pytest.raises(ValueError, match="read-only"):
        fa.index_add(target, index, 1)


def test_numba_gets_its_own_kind_of_result(monkeypatch, driver):
    kind = type("DeviceNDArray", (Interfaced,), {"__module__": "numba.cuda.cudadrv.devicearray", "stream": 0})
    numba = SimpleNamespace(device_array=lambda shape, dtype, stream: kind(driver, np.ones(shape, dtype)))
    monkeypatch.setitem(sys.modules, "numba.cuda", numba)
    assert fa.bincount(kind(driver, [2, 2])).host.tolist() == [0, 0, 2]


def test_jax_without_64_bits(monkeypatch, driver):
    """JAX has no GPU here, so only its calls that touch a device are replaced."""
    jax = tools.module("jax")
    kind = type("Array", (Exported,), {"__module__": "jax", "devices": lambda _: [SimpleNamespace(platform="gpu")]})
    monkeypatch.setattr(jax, "device_put", lambda array, device: kind(driver, array))
    monkeypatch.setattr(jax.numpy, "empty", lambda shape, dtype, device: kind(driver, np.ones(shape, dtype)))
    weights = np.array([2**24, *[1] * 8], "f4")
    with jax.enable_x64(False), warnings.catch_warnings(action="error"):
        sums = fa.bincount(kind(driver, np.zeros(9, "i4")), kind(driver, weights)).get()
        assert sums.dtype == "f4" and sums[0] == 2**24 + 8
        assert fa.argwhere(kind(driver, weights)).get().dtype == "i4"


def test_the_stand_in_flushes_subnormals_as_the_card_does(driver):
    for native, expected in ((True, 0), (False, 1e-40)):
        kernel_of("a", "fa.atomic.add(a, 0, 1e-40)", native_floats=native).launch(
            1, a := np.zeros(1, "f4"), device="cuda"
        )
        assert a[0] == np.float32(expected)


def test_the_stand_in_checks_masks(driver):
    driver.tamper = lambda text: re.sub(r"(vote.sync.*), -1;", r"\1, 255;", text)
    with pytest.raises(fa.DeviceError, match="not in the mask"):
        kernel_of("a", "a[i] = fa.subgroup.ballot(i & 1)").launch(32, np.zeros(32, "u8"), device="cuda")
    driver.problems.clear()
    driver.queues.clear()


def test_local_arrays_may_fill_all_of_the_memory_beside_a_barrier_loop(driver):
    body = """
        tile, k = fa.local_array(12288, np.int32), i
        tile[i] = 7
        fa.barrier()
        while a[0] == 0:
            fa.barrier()
            if a[k]:
                a[0] = 1
            k += 32
            fa.barrier()
        out[i] = tile[i]
    """
    kernel, a, out = kernel_of("a, out", body), np.zeros(96, np.int32), np.zeros(32, np.int32)
    with pytest.raises(IndexError):
        kernel.launch(32, a, out, group_size=32, device="cuda")
    a[70] = 1
    kernel.launch(32, a, out, group_size=32, device="cuda")
    assert (out == 7).all()


def test_an_eager_jax_call_works_in_new_arrays_and_uploads_nothing(monkeypatch, driver):
    jax, callbacks = tools.module("jax"), tools.module("fetchadd._interop.jax.callbacks")
    kind = type("Array", (Exported,), {"__module__": "jax", "devices": lambda _: [SimpleNamespace(platform="gpu")]})
    monkeypatch.setattr(jax.numpy, "empty", lambda shape, dtype, device: kind(driver, np.ones(shape, dtype)))
    monkeypatch.setattr(jax, "device_put", None)
    start, index = kind(driver, np.float32([5, 6])), kind(driver, [1, 1])
    call = callbacks.Callback("add", lambda given, _: fa.index_add(*given, 2.0), (start.host,), {0: 0})
    (result,) = callbacks.run_on_gpu(call, [start, index], start)
    assert result.host.tolist() == [5, 10] and start.host.tolist() == [5, 6]
