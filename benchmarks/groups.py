"""A kernel written for a GPU, on the CPU."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import fetchadd as fa
from benchmarks.timing import Row, race

BINS = 256


@fa.kernel
def three_lines(counts: Any, data: Any) -> None:
    i = fa.global_id()
    fa.atomic.add(counts, data[i], 1)


def _through_local_bins(counts: Any, data: Any, start: int, stop: int, step: int) -> None:
    bins = fa.local_array(BINS, np.int32)
    for b in range(fa.local_id(), BINS, fa.group_size()):
        bins[b] = 0
    fa.barrier()
    for i in range(start, stop, step):
        fa.atomic.add(bins, data[i], 1, scope="work_group")
    fa.barrier()
    for b in range(fa.local_id(), BINS, fa.group_size()):
        fa.atomic.add(counts, b, bins[b])


@fa.kernel
def grid_stride(counts: Any, data: Any) -> None:
    _through_local_bins(counts, data, fa.global_id(), len(data), fa.global_size())


@fa.kernel
def tiled(counts: Any, data: Any) -> None:
    tile = 16 * fa.group_size()
    start = fa.group_id() * tile
    _through_local_bins(counts, data, start + fa.local_id(), min(start + tile, len(data)), fa.group_size())


@fa.kernel
def one_each(counts: Any, data: Any) -> None:
    bins = fa.local_array(BINS, np.int32)
    bins[fa.local_id()] = 0
    fa.barrier()
    if fa.global_id() < len(data):
        fa.atomic.add(bins, data[fa.global_id()], 1, scope="work_group")
    fa.barrier()
    fa.atomic.add(counts, fa.local_id(), bins[fa.local_id()])


def _compare(name: str, kernel: fa.Kernel, size: int, data: Any) -> Row:
    def count(kernel: fa.Kernel, size: int, group_size: int | None) -> Any:
        counts = np.zeros(BINS, np.int64)
        kernel.launch(size, counts, data, group_size=group_size)
        return counts

    peers = {"three-line kernel": lambda: count(three_lines, len(data), None)}
    work = f"block histogram, 20M {data.dtype}, {name}"
    return race(work, lambda: count(kernel, size + -size % 256, 256), peers, np.bincount(data), 0.5)


def run() -> Iterator[Row]:
    for dtype in (np.uint8, np.int64):
        data = np.random.default_rng(0).integers(0, BINS, 20_000_000).astype(dtype)
        yield _compare("grid stride", grid_stride, 64 * 256, data)
        yield _compare("tiles", tiled, -(-len(data) // 16), data)
        yield _compare("one each", one_each, len(data), data)
