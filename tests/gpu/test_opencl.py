"""The OpenCL and SYCL runtimes, on real drivers."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import fetchadd as fa
from fetchadd._backends.opencl.backend import BACKEND
from tests.support import devices, tools
from tests.support.programs import kernel_of, run_script
from tests.support.workloads import compare_with_plain, indices

COUNT = kernel_of("counts, index", "fa.atomic.add(counts, index[i], 1)")


@pytest.fixture(params=devices.OPENCL)
def device(request):
    return devices.opencl(request.param)


@pytest.fixture(params=["pyopencl", "dpnp"])
def to_device(request, device):
    if request.param == "pyopencl":
        cl = tools.module("pyopencl")
        queue = cl.CommandQueue(context := cl.Context([device._card]))  # Intel's queues do not keep their context alive
        return lambda array, context=context: tools.module("pyopencl.array").to_device(queue, np.array(array))
    dpctl, dpnp = tools.module("dpctl"), tools.module("dpnp")
    queue = dpctl.SyclQueue(
        next(each for each in dpctl.get_devices() if each.name.strip() == device._card.name.strip())
    )
    return lambda array: dpnp.asarray(np.array(array), sycl_queue=queue)


def fetch(array):
    return array.asnumpy() if hasattr(array, "asnumpy") else array.get()


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_views_are_updated_in_place(to_device, dtype):
    whole, index = to_device(np.zeros(11, dtype)), to_device([9, 0, 2, 0, -1])
    COUNT.launch(4, whole[::-3], index[1:])
    assert fetch(whole).tolist() == [0, 1, 0, 0, 1, 0, 0, 0, 0, 0, 2]
    with pytest.raises(IndexError, match=r"index 9 is out of range for 'counts', whose shape is \(4,\)"):
        COUNT.launch(1, whole[::-3], index)
    with pytest.raises(ValueError, match="'index' is in the host's memory"):
        COUNT.launch(1, whole, np.zeros(1, int))
    COUNT.launch(1, whole, [3])
    assert fetch(whole)[3] == 1


def test_a_strategy_on_resident_arrays(to_device):
    index = np.random.default_rng(0).integers(0, 200_000, 900_000)
    COUNT.launch(len(index), counts := to_device(np.zeros(200_000, np.int32)), to_device(index))
    assert (fetch(counts) == np.bincount(index, minlength=200_000)).all()


def test_a_word_never_passes_the_end_of_a_buffer(monkeypatch, device):
    cl, sizes = tools.module("pyopencl"), []
    context = cl.Context([device._card])
    counts = tools.module("pyopencl.array").to_device(cl.CommandQueue(context), np.zeros(5, np.uint8))
    set_arg = cl.Kernel.set_arg
    monkeypatch.setattr(cl.Kernel, "set_arg", lambda k, at, v: (sizes.append(getattr(v, "size", 4)), set_arg(k, at, v)))
    COUNT.launch(2, counts, [4, 4])
    assert counts.get().tolist() == [0, 0, 0, 0, 2] and sizes and all(size % 4 == 0 for size in sizes)


@pytest.mark.parametrize(("slots", "saying"), [(200, "private bins"), (40_000, "copies of the target")])
@pytest.mark.parametrize("op", ["add", "max"])
def test_strategies_for_cores(device, op, slots, saying):
    random = np.random.default_rng(0)
    arguments = indices(random, slots, 300_001), random.integers(-9, 9, 300_001).astype(np.float32)
    body = f"fa.atomic.{op}(a, index[i], values[i])"
    compare_with_plain(body, 300_001, np.zeros(slots, np.float32), *arguments, saying, device)


def test_capabilities_come_from_the_driver():
    intel, pocl = map(devices.opencl, devices.OPENCL)
    assert [each.has("float16") for each in (intel, pocl)] == [True, False] and pocl.has("atomic64")
    assert [each.target.atomic("add", "float16").strategy for each in (intel, pocl)] == ["native", "unsupported"]
    assert pocl.target.atomic("add", "float64", space="local").strategy == "native"
    with pytest.raises(fa.UnsupportedError, match="py:3: spirv lacks the aspect 'float16'"):
        COUNT.launch(1, np.zeros(1, np.float16), [0], device=pocl)


def test_a_python_float_on_a_device_without_float64(monkeypatch, device):
    monkeypatch.setattr(device, "target", replace(device.target, _aspects=frozenset()))
    kernel_of("a, x", "a[i] = x / 3").launch(1, a := np.zeros(1, np.float32), 0.75, device=device)
    assert a[0] == 0.25


def test_a_failed_build_gives_the_log(monkeypatch):
    device, generate = devices.opencl("intel"), BACKEND.generate
    # Without its language the module asks this driver for a half-precision atomic that it does not have.
    source = bytes.fromhex("03000300" "04000000" "a0860100")  # fmt: skip
    monkeypatch.setattr(BACKEND, "generate", lambda *given: [generate(*given)[0].replace(source, b"")])
    with pytest.raises(fa.DeviceError, match=r"(?s)could not build the kernel.*Symbols not found"):
        kernel_of("broken", "broken[1] = fa.atomic.add(broken, 0, 1)").launch(1, np.zeros(2, np.float16), device=device)


def test_a_device_without_spirv(monkeypatch):
    platforms = tools.module("fetchadd._backends.opencl.driver").Platforms()
    platforms.cards[0] = SimpleNamespace(name="Old", il_version="")
    with pytest.raises(fa.DeviceError, match="Old, takes no 64-bit SPIR-V"):
        platforms.device(0)


@pytest.mark.parametrize(
    ("first", "words"), [("import sys; sys.modules['pyopencl'] = None", "fetchadd[opencl]"), ("", "no OpenCL platform")]
)
def test_nothing_installed(tmp_path, first, words):
    script = (
        f"{first}\nprint(*fa.devices())\ntry:\n    fa.device('opencl:0')\nexcept fa.DeviceError as e:\n    print(e)"
    )
    listing, message = run_script(tmp_path, script, OCL_ICD_FILENAMES=None, OCL_ICD_VENDORS=tmp_path).splitlines()
    assert "opencl" not in listing and words in message


def test_constants_against_the_header():
    opencl, constants = tools.module("fetchadd._backends.opencl.driver"), {}
    for name, query in zip(("SINGLE", "DOUBLE", "HALF"), opencl.FLOAT_ATOMICS.values(), strict=True):
        constants[f"CL_DEVICE_{name}_FP_ATOMIC_CAPABILITIES_EXT"] = query
    for name, bits in (("ADD", opencl.ADD_BITS), ("MIN_MAX", opencl.MIN_MAX_BITS)):
        constants |= {f"CL_DEVICE_{space.upper()}_FP_ATOMIC_{name}_EXT": bit for space, bit in bits.items()}
    constants["CL_DEVICE_SUB_GROUP_SIZES_INTEL"] = opencl.SUB_GROUP_SIZES
    assert tools.Header(tools.CONDA / "include", "CL/cl_ext.h").values(*constants) == list(constants.values())


@pytest.mark.parametrize("name", devices.OPENCL)
def test_large_scratch_arrays_fit_the_stack_of_a_group(name):
    body = "t = np.zeros((3, len(x)))\nt[i % 3] = x + i\nout[i] = np.sort(t.ravel())[-1] + np.sort(t[i % 3])[0]"
    kernel, out, x = kernel_of("out, x", body), np.zeros(600), np.arange(1000.0)
    kernel.launch(600, out, x, device=devices.opencl(name))
    assert out.tolist() == list(range(999, 2199, 2))
    with pytest.raises(fa.UnsupportedError, match="a group here can have at most"):
        kernel_of("out, x", f"{body}\nfa.barrier()").launch(512, out, x, group_size=256, device=devices.opencl(name))
