"""Environment variables, which are read at each launch that they can affect."""

import os

THREAD_LIMIT = 1024


def native_floats_allowed() -> bool:
    setting = os.environ.get("FETCHADD_NATIVE_FLOATS", "").strip()
    if setting not in ("", "0", "1"):
        raise ValueError(f"FETCHADD_NATIVE_FLOATS is {setting!r}, but it must be 0 or 1")
    return setting != "0"


def processors() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def thread_count() -> int:
    setting = os.environ.get("FETCHADD_NUM_THREADS", "").strip()
    if not setting:
        return min(len(processors()), THREAD_LIMIT)
    if not (setting.isdecimal() and 1 <= int(setting) <= THREAD_LIMIT):
        raise ValueError(f"FETCHADD_NUM_THREADS is {setting!r}, but it must be a number from 1 to {THREAD_LIMIT}")
    return int(setting)
