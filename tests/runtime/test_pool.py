"""The thread pool."""

import os
import sys
import threading

import numpy as np
import pytest

import fetchadd as fa
from fetchadd._backends.cpu import pool
from fetchadd._plan.settings import processors, quota
from tests.support import tools
from tests.support.programs import kernel_of, run_python, run_script

COUNTING = """
import os, threading

@fa.kernel
def count(a):
    fa.atomic.add(a, fa.global_id() % 4, 1)

def run(size=4_000_000):
    a = np.zeros(4, np.int64)
    count.launch(size, a)
    assert (a == size // 4).all()
    return threading.active_count()
"""


@pytest.mark.parametrize("threads", [1, 3])
def test_the_thread_setting_and_small_launches(tmp_path, threads):
    assert run_script(tmp_path, COUNTING + "print(run(400), run())", FETCHADD_NUM_THREADS=threads) == f"1 {threads}\n"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no affinity")
def test_affinity(tmp_path):
    script = "cores = os.sched_getaffinity(0)\nos.sched_setaffinity(0, [min(cores)])\nprint(run())\n"
    script += "os.sched_setaffinity(0, sorted(cores)[:2])\nprint(run() == min(len(cores), 2))"
    assert run_script(tmp_path, COUNTING + script, FETCHADD_NUM_THREADS=None) == "1\nTrue\n"


@pytest.mark.parametrize("setting", ["0", "many", "-2", "99999"])
def test_a_bad_setting(monkeypatch, setting):
    monkeypatch.setenv("FETCHADD_NUM_THREADS", setting)
    with pytest.raises(ValueError, match=r"FETCHADD_NUM_THREADS .* from 1 to 1024"):
        kernel_of("a", "a[i] = 1").launch(10**6, np.zeros(10**6))


def test_fork_while_another_thread_compiles_and_launches(tmp_path):
    script = """
def churn():
    for dtype in ("i1", "i2", "i4", "u1", "u2", "u4", "f2", "f4", "f8"):
        count.launch(4_000_000, np.zeros(4, dtype))

run()
(thread := threading.Thread(target=churn)).start()
for _ in range(6):
    if not (child := os.fork()):
        count.launch(1_000_000, np.zeros(4, "u8"))
        os._exit(0 if run() == 4 else 1)
    assert os.waitpid(child, 0)[1] == 0
thread.join()
print(run())
"""
    assert run_script(tmp_path, COUNTING + script, FETCHADD_CACHE_DIR=tmp_path) == "4\n"


def test_processes_that_share_memory_lose_nothing(tmp_path):
    script = """
import mmap
a = np.frombuffer(mmap.mmap(-1, 32), np.int64)
child = os.fork()
for size in [400, 400_000] * 300:
    count.launch(size, a)
if not child:
    os._exit(0)
os.wait()
print(a.sum())
"""
    assert int(run_script(tmp_path, COUNTING + script)) == 2 * 300 * 400_400


def test_the_gil_is_released():
    flags = np.zeros(2, np.int32)
    body = "fa.atomic.store(a, 0, 1)\nwhile not fa.atomic.load(a, 1, scope='system'):\n    pass"
    (thread := threading.Thread(target=kernel_of("a", body).launch, args=(1, flags))).start()
    while not flags[0]:
        pass
    flags[1] = 1
    thread.join(60)
    assert not thread.is_alive()


def test_a_stalled_thread_leaves_its_share_to_the_others():
    """The first work-item ends only when nine tenths of the rest have."""
    done = np.zeros(1, np.int64)

    @fa.kernel
    def uneven(done):
        while fa.global_id() == 0 and fa.atomic.load(done, 0) < 90_000:
            pass
        fa.atomic.add(done, 0, 1)

    uneven.launch(100_000, done)
    assert done[0] == 100_000


FLUSHING = """
import numpy as np, torch, fetchadd as fa
assert torch.set_flush_denormal(True)
for size in (10, 4_000_000):  # the second starts the workers, which inherit the mode
    tiny = np.ones(size, np.int64).view(float)
    print(fa.index_add(np.zeros(1), np.zeros(size, int), tiny).view(np.int64)[0])
print((tiny[:1] * 2).view(np.int64)[0])
"""


def test_subnormals_count_although_the_thread_flushes_them():
    tools.module("torch")
    assert run_python("-c", FLUSHING).split() == ["10", "4000000", "0"]


def test_threads_beyond_the_cores_do_not_spin():
    workers, cores = pool._pool(), min(len(processors()), quota())
    for helpers, patience in ((cores, 0), (cores - 1, pool._SPINNING)):
        workers.prepare(helpers)
        assert {workers.memory[k * pool._RECORD + pool._PATIENCE] for k in range(helpers + 1)} == {patience}


LOADING = """
import torch, fetchadd as fa
print(*torch.utils.data.DataLoader([0], num_workers=1, collate_fn=lambda _: fa.get_num_threads()))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only a forked worker can take a lambda")
def test_a_data_loaders_worker_takes_one_thread(monkeypatch):
    tools.module("torch")
    monkeypatch.delenv("FETCHADD_NUM_THREADS", raising=False)
    assert run_python("-c", LOADING).split() == ["1"]
