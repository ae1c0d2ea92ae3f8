"""The CUDA and HIP runtimes, against stand-ins for their drivers."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fetchadd as fa
from tests.standins.arrays import Exported, install_cupy
from tests.support import tools
from tests.support.devices import leaked, make_eager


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


def test_memory_is_pooled_and_comes_back(monkeypatch, driver):
    device, counts, index = fa.device(driver.kind), np.zeros(200, np.int32), np.arange(2000) % 200
    make_eager(monkeypatch, device)
    count.launch(2000, counts, index, device=device)
    allocations = set(driver.memories[0].blocks)
    count.launch(2000, counts, index, device=device)
    assert (counts == 20).all() and len(driver.launches) == 6 and set(driver.memories[0].blocks) == allocations
    assert not leaked(driver, device)


def test_a_captured_launch_keeps_no_scratch_memory(monkeypatch, driver, cupy):
    make_eager(monkeypatch, fa.device(driver.kind))
    counts, index = cupy.array(np.zeros(200, np.int32)), cupy.array(np.arange(2000) % 200)
    cupy.stream, driver.capturing = driver.new_stream(), True
    with pytest.raises(fa.DeviceError, match="run it once before capturing"):
        count.launch(2000, counts, index)
    for driver.capturing in (False, True):
        count.launch(2000, counts, index)
    assert (counts.get() == 20).all() and len(driver.launches) == 3 + 1


def test_out_of_memory(driver):
    counts, driver.capacity = np.zeros(3, np.int32), 100_000
    with pytest.raises(fa.DeviceError, match="is out of memory"):
        count.launch(1, counts, np.zeros(20_000, np.int64), device=driver.kind)
    for size in (8000, 10_000):  # the second fits only if the pool gives up the first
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
