"""Points sorted into a hash table of cells, and the walk through the cells around a point.

Up to 64 cells in a row on the last axis make a strip, whose buckets are neighbours. So three cells take one loop.
Strips may share buckets, but each point has its strip's tag. What kernels call here also runs as plain Python.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fetchadd import atomic
from fetchadd._arrays.views import AnyArray, KernelArray
from fetchadd._kernel.kernel import kernel
from fetchadd._kernel.site import Site
from fetchadd._language.core import global_id
from fetchadd._model.dtypes import INT64, as_dtype
from fetchadd._ops.neighbors.lattice import ROUNDING, Lattice
from fetchadd._ops.scanning import scan

MOST_SYSTEMS = 1 << 27  # a tag has the system, and the low 12 bits of the strip's place on each axis
_STRIP, _TAG_BITS = 64, 12
_WIDEST = 1 << 10  # cells that a walk crosses on an open axis; only rounding makes it more than three
_MIXERS = 0x1E3779B97F4A7C15, 0x16E8FEB86659FD93, 0x0B1F2A7D4C9E8635, 0x2545F4914F6CDD1D  # odd, and otherwise any
_BLOCK, _LONGEST = 8, 56  # points that are tested at once, and in a run
_LONG = 1 << 14  # cells in a period, beyond which moving a point by one costs too many of its digits
_RANKED = 128  # keys that are sorted by counting the smaller ones, which takes no branch
Integers = tuple[int, ...]


class Grid(NamedTuple):
    """Its arrays of points are in the order of the buckets, and within each in that of the indices.

    A block of zeros follows them.
    """

    lattice: Lattice
    starts: KernelArray  # of each bucket
    indices: KernelArray
    tags: KernelArray
    coordinates: KernelArray  # a row for each axis. The points have been moved into the box
    wraps: KernelArray | None  # the periods that each point has been moved back by, in the caller's order


class Run(NamedTuple):
    """Some places in a grid. The points there that have the `tag` are candidates, as their `image`."""

    start: int
    stop: int
    tag: int
    image: Integers
    offset: KernelArray  # `image @ box`


def _row(lattice: Lattice, system: int) -> int:
    return min(system, len(lattice.scale) - 1)


def _below_zero(period: int) -> int:
    """Gives the cells of a period that lie below 0. A long one is centred, so that points near 0 are not moved."""
    return period >> 1 if period > _LONG else 0


def wrapped(lattice: Lattice, system: int, position: KernelArray) -> tuple[KernelArray, KernelArray]:
    """Gives a point within the box, and the periods by which it has been moved back."""
    dims, row = len(lattice.axes), _row(lattice, system)
    point = np.array([position[axis] for axis in range(dims)], lattice.scale.dtype)
    wraps = np.zeros(dims, np.int64)
    if not np.isfinite(point).all():
        raise ValueError("a coordinate is NaN or infinite")
    if lattice.box is not None and lattice.periods is not None:
        periods = lattice.periods[row, :dims]
        below = np.array([_below_zero(each) for each in periods], point.dtype)
        for _ in range(2):  # the first leaves a point from far away beside the box
            turns = (lattice.scale[row, :dims, :dims] @ point + below) / np.maximum(periods, 1).astype(point.dtype)
            turns = np.where(periods > 0, np.floor(turns), 0)
            if not abs(turns).max() * np.finfo(point.dtype).eps < 1e-3:
                raise ValueError("a point lies too far outside the box for its place in it to be known")
            point, wraps = point - turns @ lattice.box[row, :dims, :dims], wraps + turns.astype(np.int64)
    return point, wraps


def _cell(coordinate: np.floating) -> int:
    """Rounds down. Where floats are too sparse for that to fit an integer, it counts the floats instead."""
    whole = coordinate.dtype.type(1 / np.finfo(coordinate.dtype).eps)
    if abs(coordinate) < whole:
        return math.floor(coordinate)
    if not abs(coordinate) < np.inf:
        raise ValueError("a coordinate is too many radii from the origin")
    signed = np.int64 if coordinate.dtype.itemsize == 8 else np.int32
    count = int(whole) + int(abs(coordinate).view(signed)) - int(whole.view(signed))
    return count if coordinate > 0 else -count


def _strip(starts: KernelArray, system: int, cell: Integers) -> tuple[int, int]:
    """Gives a cell's bucket and its strip's tag. Only low bits count, so Python's integers agree with a kernel's."""
    mixed, tag = system * _MIXERS[3], system
    for axis, place in enumerate((*cell[:-1], cell[-1] // _STRIP)):
        mixed = (mixed + place) * _MIXERS[axis] & (1 << 62) - 1
        mixed, tag = mixed ^ mixed >> 31, (tag << _TAG_BITS) + place % (1 << _TAG_BITS)
    first = (mixed * _MIXERS[3] & (1 << 62) - 1) >> 24 & len(starts) - _STRIP - 2
    return first + cell[-1] % _STRIP, tag


def system_of(grid: Grid, place: int) -> int:
    return int(grid.tags[place]) >> _TAG_BITS * len(grid.lattice.axes)


def runs(grid: Grid, system: int, point: KernelArray) -> Iterator[Run]:
    """Goes through all that could be within the radius of a point that has been `wrapped`."""
    lattice, dims = grid.lattice, len(grid.lattice.axes)
    if lattice.squared_radius == 0:  # nothing is near, and the cells may be crowded, as no radius set their width
        return
    row = _row(lattice, system)
    terms = lattice.scale[row, :dims, :dims] * point
    reach = lattice.reach[row, :dims] + abs(terms).sum(1) * (2 * ROUNDING * np.finfo(point.dtype).eps)
    spans = [(_cell(middle - side), _cell(middle + side)) for middle, side in zip(terms.sum(1), reach)]  # noqa: B905
    for axis, (low, high) in enumerate(spans):
        if high - low > _WIDEST and (lattice.periods is None or not lattice.periods[row, axis]):
            raise ValueError("a point lies too far outside the box for its place in it to be known")
    yield from _walk(grid, system, spans, (), (), np.zeros(dims, point.dtype))


def _walk(
    grid: Grid, system: int, spans: list[tuple[int, int]], cell: Integers, image: Integers, offset: KernelArray
) -> Iterator[Run]:
    """Takes the next axis, given the `cell` and the `image` on those before."""
    lattice, axis, row = grid.lattice, len(cell), _row(grid.lattice, system)
    period = 0 if lattice.periods is None else int(lattice.periods[row, axis])
    place, last = spans[axis]
    left, turn = last - place + 1, 0
    if period:
        turn, place = divmod(place + _below_zero(period), period)
    while left > 0:
        moved, length = offset, 1
        if lattice.box is not None:
            moved = offset + offset.dtype.type(turn) * lattice.box[row, axis, : len(spans)]
        if axis < len(spans) - 1:
            yield from _walk(grid, system, spans, (*cell, place), (*image, turn), moved)
        else:
            length = min(left, _STRIP - place % _STRIP, period - place if period else left)
            bucket, tag = _strip(grid.starts, system, (*cell, place))
            stop = int(grid.starts[bucket + length])
            for start in range(int(grid.starts[bucket]), stop, _LONGEST):
                yield Run(start, min(start + _LONGEST, stop), tag, (*image, turn), moved)
        left, place = left - length, place + length
        if period and place == period:
            turn, place = turn + 1, 0


def displacement(grid: Grid, run: Run, place: int, point: KernelArray) -> KernelArray:
    """From the other end, it is exactly the opposite."""
    apart = grid.coordinates[: len(grid.lattice.axes), np.uint64(place)] - point
    return apart if grid.lattice.box is None else apart + run.offset


def hits(grid: Grid, run: Run, point: KernelArray, is_wanted: Callable[[int], bool]) -> int:
    """Gives a bit for each place of a run that has a neighbour. Whole blocks are tested, which is done in vectors."""
    found = 0
    for first in range(0, run.stop - run.start, _BLOCK):
        block = 0
        for k in range(_BLOCK):
            place = run.start + first + k
            apart = displacement(grid, run, place, point)
            squared = apart[0] * apart[0]
            for axis in range(1, len(grid.lattice.axes)):
                squared = squared + apart[axis] * apart[axis]
            is_near = (squared < grid.lattice.squared_radius) & (grid.tags[np.uint64(place)] == run.tag)
            block |= int(is_near & is_wanted(place)) << k
        found |= block << (first & 63)
    return found & (1 << (run.stop - run.start & 63)) - 1


def places(run: Run, found: int) -> Iterator[int]:
    """Goes through the result of `hits`."""
    while found:
        yield run.start + (found & -found).bit_length() - 1
        found &= found - 1


def sort_distinct(source: KernelArray, destination: KernelArray, start: int, stop: int) -> None:
    """Sorts some keys into the same places of another array."""
    if stop - start <= _RANKED:
        for first in range(start, stop, _BLOCK):
            keys = np.array([source[np.uint64(min(first + k, stop - 1))] for k in range(_BLOCK)])
            ranks = np.full(_BLOCK, start)
            for other in range(start, stop):
                ranks = ranks + (source[np.uint64(other)] < keys)
            for k in range(_BLOCK):
                destination[np.uint64(ranks[k])] = keys[k]
        return
    heap, count = destination[start:stop], stop - start
    for k in range(count):
        heap[k] = source[start + k]
    for step in range(count + count // 2 - 1, 0, -1):  # which first builds the heap, and then empties it
        at, end = max(step - count, 0), min(step, count)
        key = heap[at if step >= count else end]
        if step < count:
            heap[end] = heap[0]
        while (child := 2 * at + 1) < end:
            child += int(heap[min(child + 1, end - 1)] > heap[child])
            if heap[child] < key:
                break
            heap[at], at = heap[child], child
        heap[at] = key


@kernel(bounds_check=False)
def _locate(
    counts: KernelArray,
    notes: KernelArray,
    points: KernelArray,
    wraps: KernelArray | None,
    lattice: Lattice,
    x: KernelArray,
    batch: KernelArray | None,
    systems: int,
) -> None:
    """Notes each point's bucket, its turn there, and its tag."""
    i, dims = global_id(), len(lattice.axes)
    system = 0 if batch is None else int(batch[i])
    if not 0 <= system < systems:
        raise ValueError(
            f"'batch' holds {system}, but labels count from 0, and stay below 2**27 and the number of boxes"
        )
    row, (point, turns) = _row(lattice, system), wrapped(lattice, system, x[i])
    cell = np.array([_cell(each) for each in (lattice.scale[row, :dims, :dims] * point).sum(1)])
    if lattice.periods is not None and wraps is not None:
        periods = lattice.periods[row, :dims]
        cell = cell + np.array([_below_zero(each) for each in periods])
        cell, wraps[i, :dims] = np.where(periods > 0, np.clip(cell, 0, periods - 1), cell), turns
    bucket, tag = _strip(counts, system, tuple(cell))
    notes[i, 0], notes[i, 1], notes[i, 2] = bucket, atomic.add(counts, bucket, 1), tag
    points[i, :dims] = point


@kernel(bounds_check=False)
def _place(unsorted: KernelArray, starts: KernelArray, notes: KernelArray) -> None:
    unsorted[starts[notes[global_id(), 0]] + notes[global_id(), 1]] = global_id()


@kernel(bounds_check=False)
def _settle(grid: Grid, unsorted: KernelArray, notes: KernelArray, points: KernelArray) -> None:
    start, stop = grid.starts[global_id()], grid.starts[global_id() + 1]
    sort_distinct(unsorted, grid.indices, start, stop)
    for place in range(start, stop):
        grid.tags[place] = notes[i := grid.indices[place], 2]
        for axis in range(len(grid.lattice.axes)):
            grid.coordinates[axis, place] = points[i, axis]


def grid_of(site: Site, lattice: Lattice, x: AnyArray, batch: AnyArray | None, systems: int) -> Grid:
    """Sorts points, whose labels must be below `systems`."""
    (count, dims), real = x.shape, as_dtype(lattice.scale.dtype)
    starts = site.zeros(((1 << count.bit_length()) + _STRIP + 1,), INT64)
    notes, points = site.empty((count, 3), INT64), site.empty((count, dims), real)
    wraps = None if lattice.box is None else site.empty((count, dims), INT64)
    unsorted, padded = site.empty((count,), INT64), count + _BLOCK
    indices, tags = site.zeros((padded,), INT64), site.zeros((padded,), INT64)
    grid = Grid(lattice, starts, indices, tags, site.zeros((dims, padded), real), wraps)  # type: ignore[arg-type]
    with site.guarded(), site.checking():
        _locate.launch(count, starts, notes, points, wraps, lattice, x, batch, systems, device=site.device)
    scan(site, starts)
    _place.launch(count, unsorted, starts, notes, device=site.device)
    _settle.launch(starts.shape[0] - 1, grid, unsorted, notes, points, device=site.device)
    return grid
