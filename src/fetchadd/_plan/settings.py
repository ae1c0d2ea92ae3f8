"""What the user and the machine allow. Environment variables are read by the launches that they can affect."""

import ctypes
import math
import operator
import os
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from time import perf_counter

THREAD_LIMIT = 1024
RECENT = 0.01  # seconds for which a launch that is repeated trusts what the system last said


def native_floats_allowed() -> bool:
    setting = os.environ.get("FETCHADD_NATIVE_FLOATS", "").strip()
    if setting not in ("", "0", "1"):
        raise ValueError(f"FETCHADD_NATIVE_FLOATS is {setting!r}, but it must be 0 or 1")
    return setting != "0"


def processors() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(_performance_cores() or os.cpu_count() or 1))


@cache
def _performance_cores() -> int:
    """On a Mac, whose efficiency cores would hold the others up. It is 0 where the system does not say."""
    count, size = ctypes.c_int32(), ctypes.c_size_t(4)
    if sys.platform == "darwin":
        ask = ctypes.CDLL(None).sysctlbyname
        ask(b"hw.perflevel0.logicalcpu", ctypes.byref(count), ctypes.byref(size), None, ctypes.c_size_t(0))
    return count.value


@cache
def quota(root: Path = Path("/")) -> int:
    """The cores' worth of time that this process's control group, and those around it, may use."""
    cores = THREAD_LIMIT
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            for group in (Path(path), *Path(path).parents):
                folder = root / "sys/fs/cgroup" / controllers / str(group).lstrip("/")
                with suppress(OSError, ValueError):  # no limit is written as "max" or -1
                    allowed, period = map(int, " ".join((folder / name).read_text() for name in files).split())
                    cores = min(cores, math.ceil(allowed / period)) if allowed > 0 else cores
    return cores


@cache
def own_cache() -> int:
    """The bytes of one core's second cache."""
    with suppress(OSError, ValueError):
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        return min(max(int(size.strip().removesuffix("K")) << 10, 512 << 10), 2 << 20)
    return 1 << 20


class Threads(threading.local):
    chosen = 0  # for the whole process
    recent, until = 0, 0.0

    def __init__(self) -> None:
        # Dask keeps a thread busy on each core already. What a thread is for never changes, so this is asked once.
        frame, self.in_dask = sys._getframe(), False
        while frame.f_back and threading.current_thread() is not threading.main_thread():
            frame = frame.f_back
            self.in_dask |= frame.f_globals.get("__name__", "").partition(".")[0] in ("dask", "distributed")


_threads = Threads()


def _is_loading_data() -> bool:
    """Tells whether this is one of a DataLoader's workers, of which there are about as many as cores."""
    ask = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    return ask is not None and ask() is not None


def set_num_threads(n: int) -> None:
    """Lets each CPU launch use up to `n` threads, from 1 to 1024. It holds for the whole process.

    It takes the place of `FETCHADD_NUM_THREADS`.
    """
    if not 1 <= operator.index(n) <= THREAD_LIMIT:
        raise ValueError(f"the number of threads is {n}, but it must be from 1 to {THREAD_LIMIT}")
    Threads.chosen = operator.index(n)


def get_num_threads() -> int:
    """The most threads that a CPU launch from here would use.

    Unless a number has been set, that is the cores that the process may use within its container's quota, or 1 in one
    of Dask's worker threads or a DataLoader's worker processes.
    """
    if Threads.chosen:
        return Threads.chosen
    setting = os.environ.get("FETCHADD_NUM_THREADS", "").strip()
    if not setting:
        return 1 if _threads.in_dask or _is_loading_data() else min(len(processors()), quota())
    if not (setting.isdecimal() and 1 <= int(setting) <= THREAD_LIMIT):
        raise ValueError(f"FETCHADD_NUM_THREADS is {setting!r}, but it must be a number from 1 to {THREAD_LIMIT}")
    return int(setting)


def recent_num_threads() -> int:
    """As `get_num_threads`, but it asks the system only now and then, since that takes as long as a launch."""
    if not Threads.chosen and (now := perf_counter()) > _threads.until:
        _threads.recent, _threads.until = get_num_threads(), now + RECENT
    return Threads.chosen or _threads.recent
