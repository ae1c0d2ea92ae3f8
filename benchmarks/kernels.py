"""A user's three-line kernel, with bounds checks on, beside the libraries."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import fetchadd as fa
from benchmarks.inputs import indices, normal, scatter, short, sums
from benchmarks.peers import adders
from benchmarks.timing import Contestant, Row, best_times, race

COUNT = 20_000_000
WORK = (
    (256, "uniform", 1.6),
    (256, "Zipf", 1.6),
    (1 << 16, "uniform", 1.6),
    (1 << 16, "Zipf", 1.6),
    (1 << 16, "sorted", 5),
    (1 << 24, "uniform", 1.5),
)


@fa.kernel
def _read(out: Any, words: Any) -> None:
    row, total = fa.global_id(), np.uint64(0)
    for column in range(words.shape[1]):
        total ^= words[row, column]
    out[row] = total


def read_time(*arrays: Any) -> float:
    out = np.zeros(1000, np.uint64)
    tables = [each.view(np.uint64).reshape(1000, -1) for each in arrays]
    return best_times({"": lambda: [_read.launch(1000, out, table) for table in tables]})[""]


def launcher(slots: int, index: Any, values: Any) -> Contestant:
    out = np.zeros(slots, values.dtype)

    def run() -> Any:
        scatter.launch(len(index), out, index, values)
        return out

    return run


def _taichi(slots: int, index: Any, values: Any) -> Contestant:
    import taichi as ti

    ti.init(ti.cpu, log_level=ti.ERROR)
    array, out = ti.types.ndarray(), np.zeros(slots, np.float32)

    @ti.kernel
    def add(out: array, index: array, values: array):  # type: ignore[valid-type, no-untyped-def]
        for i in range(index.shape[0]):
            ti.atomic_add(out[ti.i32(index[i])], values[i])

    def run() -> Any:
        add(out, index, values)
        return out

    return run


def run() -> Iterator[Row]:
    values = normal(COUNT)
    for slots, pattern, goal in WORK:
        index = indices(pattern, slots, COUNT)
        expected, tolerance = sums(slots, index, values)
        note = f"reading the input: {read_time(index, values) * 1e3:.1f}"
        work, peers = f"20M float32 into {short(slots)}, {pattern}", adders(slots, index, values)
        yield race(work, launcher(slots, index, values), peers, expected, goal, tolerance, note=note)

    index = indices("uniform", 256, COUNT)
    expected, tolerance = sums(256, index, values)
    peers = {"Taichi": _taichi(256, index, values)}
    yield race("20M float32 into 256, against Taichi", launcher(256, index, values), peers, expected, 10, tolerance)

    data = np.random.default_rng(0).integers(0, 256, 50_000_000, np.uint8)
    peers = {"torch": lambda: torch.bincount(torch.from_numpy(data)), "NumPy": lambda: np.bincount(data)}
    yield race("bincount of 50M bytes", lambda: fa.bincount(data), peers, np.bincount(data), 1.7)
