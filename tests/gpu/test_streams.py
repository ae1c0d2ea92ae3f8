"""The CUDA and HIP runtimes, against stand-ins for their drivers."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fetchadd as fa
from tests.standins.arrays import Exported, install_cupy
from tests.support import tools
from tests.support.devices import leaked, make_eager
from tests.support.programs import run_script


@fa.kernel
def count(counts, index):
    fa.atomic.add(counts, index[fa.global_id()], 1)


@pytest.fixture
def cupy(monkeypatch, driver):
    return install_cupy(monkeypatch, driver)


def test_listing(driver):
    names = [each.name for each in fa.devices()]
    assert [name for name in names if name.startswith(driver.kind)] == [f"{driver.kind}:0", f"{driver.kind}:1"]
    assert fa.device(driver.kind) is fa.device(f"{driver.kind}:0") and fa.device(driver.kind).has("atomic64")
    with pytest.raises(fa.DeviceError, match="the driver sees 2 GPUs"):
        fa.device(f"{driver.kind}:2")


def test_a_driver_with_no_card(driver):
    driver.status = 100
    assert not [each for each in fa.devices() if each.name.startswith(driver.kind)]


def test_a_launch_is_queued_on_the_current_stream_of_the_right_card(driver, cupy):
    counts, index = cupy.array(np.zeros(3, np.int32), 1), cupy.array([2, 0, 2], 1)
    cupy.stream = driver.new_stream(1)
    for _ in range(2):
        count.launch(3, counts, index)
    assert not counts.host.any() and [each.stream for each in driver.launches] == [cupy.stream] * 2
    fa.device(f"{driver.kind}:1").synchronize()
    assert counts.host.tolist() == [2, 0, 4] and len(driver.modules) == 2


def test_an_array_whose_stream_is_unknown_is_waited_for(driver):
    counts = Exported(driver, np.zeros(3, np.int32))
    count.launch(3, counts, Exported(driver, [2, 0, 2]))
    assert counts.host.tolist() == [1, 0, 2]


def test_pytorch_tensors(monkeypatch, driver, cupy):
    torch = tools.module("torch")
    memory, stream = cupy.array(np.zeros(6, np.int32)), driver.new_stream()

    class OnGpu(torch.Tensor):
        is_cuda, is_cpu = True, False
        data_ptr, get_device = lambda self: memory.address + 4, lambda self: 0

    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda card: stream, raising=False)
    monkeypatch.setattr(torch.version, "hip", "6" if driver.kind == "hip" else None)
    count.launch(3, torch.zeros(6, dtype=torch.int32)[1::2].as_subclass(OnGpu), [2, 0, 2])
    assert memory.get().tolist() == [0, 1, 0, 0, 0, 2] and driver.launches[0].stream == stream


@pytest.mark.parametrize("then", ["synchronize", "launch"])
def test_a_bounds_error_comes_later_and_only_once(driver, cupy, then):
    counts, good, device = cupy.array(np.zeros(3, np.int32)), cupy.array([1]), fa.device(driver.kind)
    stray, other = cupy.array([-(1 << 40)]), cupy.array(np.zeros(9, np.int32))
    count.launch(1, counts, stray)
    count.launch(1, other, good)
    if then == "launch":
        driver.finish()
    with pytest.raises(IndexError, match=r"index -1099511627776 is out of range for 'counts', whose shape is \(3,\)"):
        device.synchronize() if then == "synchronize" else count.launch(1, counts, good)
    count.launch(1, counts, good)
    device.synchronize()
    assert counts.host.tolist() == [0, 1, 0]


def test_arrays_in_different_places(driver, cupy):
    counts = cupy.array(np.zeros(3, np.int32))
    with pytest.raises(ValueError, match=f"'counts' is on {driver.kind}:0, but 'index' is in the host's memory"):
        count.launch(1, counts, np.array([1]))
    with pytest.raises(ValueError, match=f"but 'index' is on {driver.kind}:1"):
        count.launch(1, counts, cupy.array([1], 1))
    with pytest.raises(ValueError, match="device= is cpu, but 'counts' is on"):
        count.launch(1, counts, [1], device="cpu")
    count.launch(1, counts, np.array([1]), device=driver.kind)
    assert counts.get().tolist() == [0, 1, 0]


@pytest.mark.parametrize("pools", [True, False])
def test_scratch_memory_comes_back(monkeypatch, driver, pools):
    device, counts, index = fa.device(driver.kind), np.zeros(200, np.int32), np.arange(2000) % 200
    make_eager(monkeypatch, device)
    driver.has_pools = pools
    for _ in range(2):
        count.launch(2000, counts, index, device=device)
    assert (counts == 20).all() and len(driver.launches) == 4 and not leaked(driver, device)
    assert not driver.calls["wait_all"]


def test_scratch_memory_is_lent_by_the_arrays_library(monkeypatch, driver, cupy):
    make_eager(monkeypatch, fa.device(driver.kind))
    count.launch(1, cupy.array(np.zeros(200, np.int32)), cupy.array([0]))
    driver.calls.clear()
    for slots in (400, 500) * 2:
        count.launch(4000, counts := cupy.array(np.zeros(slots, np.int32)), cupy.array(np.arange(4000) % slots))
        assert (counts.get() == 4000 // slots).all()
    assert driver.calls["launch"] == 8
    assert not any(driver.calls[each] for each in ("allocate", "allocate_in_order", "wait", "wait_all"))


def test_each_stream_has_its_own_faults(driver, cupy):
    counts, good, stray = cupy.array(np.zeros(3, np.int32)), cupy.array([1]), cupy.array([7])
    cupy.stream = first = driver.new_stream()
    count.launch(1, counts, stray)
    driver.finish()
    cupy.stream = driver.new_stream()
    count.launch(1, counts, good)
    cupy.stream = first
    with pytest.raises(IndexError, match="index 7"):
        count.launch(1, counts, good)
    assert counts.get().tolist() == [0, 1, 0]


def test_a_fault_that_is_never_raised_is_reported_at_exit(tmp_path, driver):
    script = f"""
import sys
from tests.standins.arrays import install_cupy
from tests.standins.{driver.kind} import {driver.kind.title()} as StandIn
from fetchadd._backends.{driver.kind} import driver as runtime
import pytest
sys.stderr, driver = sys.stdout, StandIn()
runtime.load_library = lambda: driver.library
cupy = install_cupy(pytest.MonkeyPatch(), driver)
counts, index = cupy.array([0]), cupy.array([41])
fa.kernel(lambda a, k: fa.atomic.add(a, k[0], 1)).launch(1, counts, index)
"""
    printed = run_script(tmp_path, script)
    assert "nothing raised its error" in printed and "index 41 is out of range" in printed


def test_a_repeated_call_notices_what_has_changed(driver, cupy):
    step = 1

    @fa.kernel
    def add(a, b, weight):
        fa.atomic.add(a, 0, weight * b[1] * step)

    for weight, step, ones in ((1.0, 1, 1), (0.5, 1, 2), (-2.0, 1, 3), (1.0, 10, 4)):
        a = cupy.array(np.zeros(2))
        add.launch(2, a, cupy.array(np.full(2, float(ones))), weight)
        assert a.get()[0] == 2 * weight * step * ones
    with pytest.raises(TypeError):
        add.launch(2.0, a, a, 1.0)


def test_a_repeated_scatter_still_checks_its_indices_and_its_overlaps(driver, cupy):
    for index, expected in (([0, 2, 2], [1, 0, 5]), ([1, 1, 0], [3, 3, 0])):
        assert (
            fa.scatter_add(cupy.array([0, 0, 0]), cupy.array(index), cupy.array([1, 2, 3])).get().tolist() == expected
        )
    with pytest.raises(IndexError, match="'index' holds 3"):
        fa.scatter_add(target := cupy.array([0, 0, 0]), cupy.array([0, 3, 1]), cupy.array([1, 2, 3]))
    assert not target.get().any()
    both = cupy.array([1, 2, 3])
    assert fa.scatter_add(both, cupy.array([1, 2, 0]), both).get().tolist() == [4, 3, 5]


def test_out_of_memory(driver):
    counts, driver.capacity = np.zeros(3, np.int32), 100_000
    with pytest.raises(fa.DeviceError, match="is out of memory"):
        count.launch(1, counts, np.zeros(20_000, np.int64), device=driver.kind)
    for size in (7000, 9000):  # the second fits only once the first has gone
        count.launch(1, counts, np.zeros(size, np.int64), device=driver.kind)
    assert counts.tolist() == [2, 0, 0]


def test_grids_past_2_to_the_31(driver, cupy):
    @fa.kernel
    def mark(last):
        if fa.global_id() == fa.global_size() - 1:
            last[0] = fa.global_id()

    last, size = cupy.array([0]), (1 << 40) + 5
    mark.launch(size, last)
    assert sum(each.blocks * each.threads for each in driver.launches) == size + 251
    driver.queues.clear()  # only the last block is run
    final = driver.launches[-1]
    first = int.from_bytes(final.arguments[-8:], "little") + final.blocks - 1
    driver.modules[-1][1].run(driver.memories[0], 1, final.threads, final.arguments[:-8] + first.to_bytes(8, "little"))
    assert last.host[0] == size - 1


def test_launches_from_several_threads(driver):
    def work(k):
        count.launch(k, counts := np.zeros(1, np.int32), np.zeros(k, np.int64), device=f"{driver.kind}:{k % 2}")
        return counts[0]

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(1, 13))) == list(range(1, 13))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_use_after_fork(driver):
    device = fa.device(driver.kind)
    if not (child := os.fork()):
        try:
            count.launch(1, np.zeros(1, np.int32), [0], device=device)
        except fa.DeviceError as error:
            os._exit(0 if "before this process forked" in str(error) else 1)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_no_thread_takes_anothers_fault(driver, cupy):
    counts, good, stray = cupy.array(np.zeros(3, np.int32)), cupy.array([1]), cupy.array([7])
    count.launch(1, counts, stray)
    driver.finish()
    with ThreadPoolExecutor(1) as other:
        other.submit(count.launch, 1, counts, good).result()
    with pytest.raises(IndexError, match="index 7"):
        count.launch(1, counts, good)


def test_a_repeated_call_notices_that_native_floats_are_off(monkeypatch, driver, cupy):
    for setting, expected in (("1", 0), ("0", 1e-40)):
        monkeypatch.setenv("FETCHADD_NATIVE_FLOATS", setting)
        sums = fa.index_add(cupy.array(np.zeros(1, "f4")), cupy.array([0]), cupy.array(np.full(1, 1e-40, "f4")))
        assert sums.get()[0] == np.float32(expected)
