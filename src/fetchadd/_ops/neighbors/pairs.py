"""Lists the pairs between two grids: a pass counts each point's, and another writes and sorts them.

A pair's key is its neighbour's index, and below that its image, so that the keys sort as the result must.
"""

import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fetchadd import atomic
from fetchadd._arrays.views import AnyArray, KernelArray
from fetchadd._kernel.kernel import kernel
from fetchadd._kernel.site import Site
from fetchadd._language.core import global_id
from fetchadd._model.dtypes import INT64
from fetchadd._ops.neighbors.grid import Grid, Integers, Run, hits, places, runs, sort_distinct, system_of
from fetchadd._ops.neighbors.lattice import Lattice
from fetchadd._ops.scanning import scan

_FIRST_SAMPLE = 64  # points whose pairs are counted to see whether all could fit in memory
_SURELY_FIT = 1 << 22  # pairs
_CROWD = 1 << 14  # pairs that a point counts before it tells the others; doing so sooner would contend


class Search(NamedTuple):
    queries: Grid
    sources: Grid
    keeps: str  # "all", "others" or "half"


def _key(lattice: Lattice, image: Integers) -> tuple[int, int]:
    """Gives the part of a key that an image takes, and its number of bits."""
    key = bits = 0
    if lattice.periods is not None:
        for axis, turn in enumerate(image):
            own = lattice.image_bits * int(lattice.periods[0, axis] > 0)
            key, bits = (key << own) + turn + (1 << own >> 1), bits + own
    return key, bits


def _pairs_of(search: Search, place: int) -> Iterator[tuple[Run, int, int, int]]:
    """Gives each run of a query with its `hits`, and the parts of a key as `_key` does."""
    queries, sources, keeps = search
    dims, i = len(queries.lattice.axes), queries.indices[place]
    point, centre = queries.coordinates[:dims, place].copy(), _key(queries.lattice, (0,) * dims)[0]
    for run in runs(sources, system_of(queries, place), point):
        image, bits = _key(queries.lattice, run.image)
        least = i + int(image <= centre)  # of the neighbours in one half
        itself = place if image == centre else -1

        def is_wanted(other: int, least: int = least, itself: int = itself) -> bool:
            if keeps == "half":
                return bool(sources.indices[np.uint64(other)] >= least)
            return keeps == "all" or other != itself

        yield run, hits(sources, run, point, is_wanted), image, bits


@kernel(bounds_check=False)
def _count(counts: KernelArray, total: KernelArray, told: KernelArray, search: Search, every: int, most: int) -> None:
    """Counts the pairs of some queries. It stops short once those in crowds, which add to `told`, are past `most`."""
    if atomic.load(told, 0) > most:
        return
    place, count, own = global_id() * every, 0, 0
    for _, found, _, _ in _pairs_of(search, place):
        count += found.bit_count()
        if count - own > _CROWD:
            if atomic.add(told, 0, count - own) > most:
                break
            own = count
    counts[search.queries.indices[place]] = count
    atomic.add(total, 0, count)


@kernel(bounds_check=False)
def _write(
    first: KernelArray, second: KernelArray, shift: KernelArray | None, starts: KernelArray, search: Search
) -> None:
    queries, sources, _ = search
    lattice, i = queries.lattice, queries.indices[global_id()]
    start, stop = starts[i], starts[i + 1]
    if start == stop:
        return
    k = start
    for run, found, code, bits in _pairs_of(search, global_id()):
        for place in places(run, found):
            first[np.uint64(k)], k = (sources.indices[np.uint64(place)] << (bits & 63)) + code, k + 1
    sort_distinct(first, second, start, stop)
    for k in range(start, stop):
        first[np.uint64(k)] = i
    if shift is None or lattice.periods is None or queries.wraps is None or sources.wraps is None:
        return
    dims = len(lattice.axes)
    widths, wraps = np.where(lattice.periods[0, :dims] > 0, lattice.image_bits, 0), queries.wraps[i, :dims].copy()
    for k in range(start, stop):
        key, image = second[np.uint64(k)], np.zeros(dims, np.int64)
        for axis in range(dims - 1, -1, -1):
            size = 1 << (widths[axis] & 63)
            key, image[axis] = key >> (widths[axis] & 63), (key & size - 1) - (size >> 1)
        second[np.uint64(k)], shift[np.uint64(k), :dims] = key, image + wraps - sources.wraps[np.uint64(key), :dims]


def _room(site: Site) -> int | None:
    """Gives the words that the machine's memory holds, where that is known."""
    if site.queue or not hasattr(os, "sysconf"):
        return None
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 8


def _fits(site: Site, words: int) -> bool:
    """Asks the allocator. Where the system would promise more memory than it has, that is not enough."""
    if (room := _room(site)) is not None:
        return words <= room
    try:
        site.empty((words,), INT64)
    except MemoryError:
        return False
    return True


def _counted(site: Site, search: Search, counts: AnyArray, words: int) -> int:
    """Counts the pairs. While a sample suggests that they will not fit, it takes larger ones, to refuse early."""
    queries = counts.shape[0] - 1
    every = max(queries // _FIRST_SAMPLE, 1) if queries * search.sources.indices.shape[0] > _SURELY_FIT else 1
    most = max((_room(site) or 1 << 62) // words, _SURELY_FIT)
    while True:
        total, told = site.zeros((1,), INT64), site.zeros((1,), INT64)
        _count.launch(-(-queries // every), counts, total, told, search, every, most, device=site.device)
        found = site.read(total)
        if found > _SURELY_FIT and not _fits(site, found * words):
            raise MemoryError(f"there are at least {found:,} pairs, which do not fit in memory; use a smaller radius")
        if every == 1:
            return found
        every = 1 if found * every <= _SURELY_FIT or _fits(site, found * every * words) else max(every // 3, 1)


def pairs(site: Site, search: Search, queries: int, has_shifts: bool) -> list[AnyArray]:
    dims, repeats = len(search.queries.lattice.axes), search.queries.wraps is not None
    starts = site.zeros((queries + 1,), INT64)
    total = _counted(site, search, starts, 2 + dims * has_shifts)
    results = [site.result((total,)), site.result((total,))]
    if has_shifts:
        results.append((site.result if repeats else site.totals)((total, dims), INT64))
    if total:
        scan(site, starts)
        _write.launch(queries, *results[:2], results[2] if repeats else None, starts, search, device=site.device)
    return results
