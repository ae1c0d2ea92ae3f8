"""What is particular to HIP, and to linking."""

import re
import struct

import numpy as np
import pytest

import fetchadd as fa
from fetchadd._backends.gpu import driver as drivers
from fetchadd._backends.gpu import streams
from fetchadd._backends.hip import comgr, rocm
from fetchadd._backends.hip import driver as hip
from fetchadd._model import dtypes
from fetchadd._model.atomics import Op
from fetchadd._selftest.suite import Suite
from tests.standins.arrays import install_cupy
from tests.standins.hip import header
from tests.support import tools
from tests.support.devices import make_eager, standing_in
from tests.support.programs import kernel_of, run_script


@pytest.fixture
def driver():
    with standing_in("hip") as driver:
        yield driver


@pytest.mark.parametrize("eager", [False, True])
@pytest.mark.parametrize(
    ("op", "dtype", "result"),
    [("add", "float32", 7), ("add", "float16", 7), ("max", "float64", 4), ("or_", "int32", 7)],
)
def test_no_update_is_lost_on_fine_grained_memory(monkeypatch, driver, op, dtype, result, eager):
    cupy, kernel = install_cupy(monkeypatch, driver), kernel_of("a, values", f"fa.atomic.{op}(a, 0, values[i])")
    if eager:
        make_eager(monkeypatch, fa.device("hip"))
    for fine, driver.unknown in ((False, False), (True, False), (True, True)):
        a, values = cupy.array(np.ones(2, dtype), fine=fine), cupy.array(np.array([2, 4], dtype))
        kernel.launch(2, a, values)
        assert a.get().tolist() == [result, 1]


def test_the_grain_of_an_allocation_is_asked_once(monkeypatch, driver):
    cupy, kernel = install_cupy(monkeypatch, driver), kernel_of("a, x", "fa.atomic.add(a, 0, x[0])")
    a, x = cupy.array(np.zeros(1, np.float32)), cupy.array(np.ones(1, np.float32))
    for size in (1, 1, 2):
        kernel.launch(size, a, x)
    assert a.get()[0] == 4 and [driver.calls[each] for each in ("buffer", "pointer", "range")] == [3, 1, 1]


def test_the_stand_in_does_drop_them(monkeypatch, driver):
    a = install_cupy(monkeypatch, driver).array(np.ones(1, np.float32), fine=True)
    monkeypatch.setattr(hip._Card, "_is_coarse", lambda self, low, high: True)
    kernel_of("a", "fa.atomic.add(a, 0, 2)").launch(1, a)
    assert a.get()[0] == 1


def test_explain_says_which_was_taken(monkeypatch, driver):
    cupy, kernel = install_cupy(monkeypatch, driver), kernel_of("a", "fa.atomic.add(a, 0, 2)")
    coarse, fine = (kernel.explain(1, cupy.array(np.ones(1, np.float32), fine=each)) for each in (False, True))
    assert (
        "native, global_atomic_add_f32" in coarse and "retry loop" in fine and "not known to be coarse-grained" in fine
    )


@pytest.mark.parametrize(("features", "has"), [(0x60, True), (0x20, False), (0x40, False)])
def test_atomic64_needs_both_flags(driver, features, has):
    driver.features = features
    assert fa.device("hip:0").has("atomic64") == has and fa.device("hip:0").target.name == "gfx90a"


def test_an_unknown_chip(driver):
    driver.chip = b"gfx803"
    with pytest.raises(fa.DeviceError, match="is a gfx803, which fetchadd has no rules for; it knows gfx908"):
        fa.device("hip:0")


def test_rocm_5(driver):
    del driver.library.hipGetDevicePropertiesR0600
    with pytest.raises(fa.DeviceError, match="ROCm 5 or earlier; install ROCm 6"):
        fa.device("hip:0")


def test_no_rocm(monkeypatch):
    monkeypatch.setattr(rocm, "find", lambda name: None)
    hip.driver.forget()
    with pytest.raises(fa.DeviceError, match=r"ROCm was not found .* install ROCm 6"):
        fa.device("hip:0")


def test_the_real_library_loads(tmp_path):
    tools.existing(tools.CONDA / "lib/libamdhip64.so")
    script = "import os\nfrom fetchadd._backends.hip import driver as hip\nhip.KERNEL_DRIVERS = ['/']\n"
    script += "print(hip.driver().count == 0 or os.path.exists('/dev/kfd'), hip.driver().describe(2))"
    assert run_script(tmp_path, script, LD_PRELOAD=tools.CONDA / "lib/libstdc++.so.6") == "True out of memory (2)\n"


@pytest.mark.parametrize("linker", ["comgr", "lld", None])
def test_linkers(monkeypatch, tmp_path, driver, linker):
    library, lld = (
        str(tools.existing(tools.CONDA / "lib/libamd_comgr.so")),
        str(tools.existing(tools.CONDA / "bin/ld.lld")),
    )
    monkeypatch.setenv("FETCHADD_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(rocm, "find", lambda name: library if linker == "comgr" else None)
    monkeypatch.setattr(rocm, "_linkers", lambda: [lld] * (linker == "lld"))
    kernel, a = kernel_of("a", "a[0] = 5"), np.zeros(1)
    if linker:
        kernel.launch(1, a, device="hip")
        assert a[0] == 5
    else:
        with pytest.raises(fa.DeviceError, match=r"no linker .* put a current ld\.lld on PATH"):
            kernel.launch(1, a, device="hip")
        with pytest.warns(UserWarning, match="unlinked"):
            assert "global_store" in kernel.compile(a, target="gfx90a").assembly


@pytest.mark.parametrize(
    ("space", "pattern", "replacement"),
    [
        (
            "global",
            r"\tglobal_atomic_add (v\S+), (v\d+), (off|s\S+) .*(// .*)",
            r"\tglobal_load_dword v200, \1, \3 \4\n\tv_add_u32 v200, v200, \2\n\tglobal_store_dword \1, v200, \3",
        ),
        ("local", "s_barrier", "s_nop"),
    ],
    ids=["an add that is not atomic", "no barriers"],
)
def test_the_stand_in_catches_a_planted_fault(driver, space, pattern, replacement):
    driver.tamper = lambda text: re.sub(pattern, replacement, text)
    assert any(
        each.problem for each in Suite(fa.device("hip"), 256, 128).run(dtypes.UINT32, fa.Space(space), (Op.ADD,))
    )


def test_layouts_and_constants_against_the_headers():
    def flag(name):
        return f"({{ union {{ hipDeviceArch_t a; int bits; }} u = {{0}}; u.a.{name} = 1; u.bits; }})"

    constants = {
        "sizeof(hipDeviceProp_tR0600)": hip.PROPERTIES_SIZE,
        "offsetof(hipDeviceProp_tR0600, name)": hip.NAME_AT,
        "offsetof(hipDeviceProp_tR0600, multiProcessorCount)": hip.UNITS_AT,
        "offsetof(hipDeviceProp_tR0600, gcnArchName)": hip.CHIP_AT,
        "offsetof(hipDeviceProp_tR0600, arch)": hip.FEATURES_AT,
        flag("hasGlobalInt64Atomics"): hip.GLOBAL_ATOMIC64,
        flag("hasSharedInt64Atomics"): hip.SHARED_ATOMIC64,
        "sizeof(hipPointerAttribute_t)": hip.POINTER_SIZE,
        "offsetof(hipPointerAttribute_t, type)": hip.TYPE_AT,
        "offsetof(hipPointerAttribute_t, isManaged)": hip.MANAGED_AT,
        "hipMemoryTypeDevice": hip.DEVICE_MEMORY,
        "hipMemRangeAttributeCoherencyMode": hip.COHERENCY_MODE,
        "hipMemRangeCoherencyModeCoarseGrain": hip.COARSE_GRAIN,
        "hipErrorOutOfMemory": drivers.OUT_OF_MEMORY,
        "hipErrorNotSupported": drivers.NOT_SUPPORTED,
        "hipStreamCaptureModeRelaxed": streams.CAPTURE_RELAXED,
        "HIP_POINTER_ATTRIBUTE_BUFFER_ID": hip.BUFFER_ID,
        "hipErrorNoDevice": drivers.NO_DEVICE,
        "hipHostMallocPortable": streams.HOST_PORTABLE,
        "hipHostMallocMapped": streams.HOST_MAPPED,
        "HIP_LAUNCH_PARAM_BUFFER_POINTER": streams.PARAMETER_BUFFER,
        "HIP_LAUNCH_PARAM_BUFFER_SIZE": streams.PARAMETER_SIZE,
        "HIP_LAUNCH_PARAM_END": hip.Hip.parameters_end,
        "hipStreamPerThread": streams.STREAM_PER_THREAD,
        "sizeof(hipMemPoolProps)": struct.calcsize(streams.POOL_PROPERTIES),
        "offsetof(hipMemPoolProps, allocType)": 0,
        "offsetof(hipMemPoolProps, handleTypes)": 4,
        "offsetof(hipMemPoolProps, location.type)": 8,
        "offsetof(hipMemPoolProps, location.id)": 12,
        "hipMemAllocationTypePinned": streams.PINNED,
        "hipMemHandleTypeNone": 0,
        "hipMemLocationTypeDevice": streams.ON_DEVICE,
        "hipMemPoolAttrReleaseThreshold": streams.RELEASE_THRESHOLD,
    }
    assert header().values(*constants) == list(constants.values())
    names = (
        "DATA_KIND_RELOCATABLE",
        "DATA_KIND_EXECUTABLE",
        "ACTION_LINK_RELOCATABLE_TO_EXECUTABLE",
        "INTERFACE_VERSION_MAJOR",
    )
    *values, major = tools.Header(tools.CONDA / "include", "amd_comgr/amd_comgr.h").values(
        *(f"AMD_COMGR_{each}" for each in names)
    )
    assert values == [comgr.RELOCATABLE, comgr.EXECUTABLE, comgr.LINK_ACTIONS[major]]
