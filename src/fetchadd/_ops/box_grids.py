"""A table of boxes, hashed by the cell of their centre, so that each is compared only with those that are near it.

Boxes whose widths or heights differ by orders of magnitude go to different grids, each with cells of its own size.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fetchadd import atomic
from fetchadd._arrays.views import KernelArray
from fetchadd._language.core import bitcast

OPEN, KEPT, SUPPRESSED = range(3)
_GRIDS = 64  # eight widths of cell by eight heights, each 16 times the last
# After its buckets, `heads` has these fields for each grid, and then the first grid that is in use.
_LATEST, _COUNT, _WIDEST, _TALLEST, _NEXT_GRID = range(5)
TAIL = 5 * _GRIDS + 1
Box = tuple[float, float, float, float]
Table = Sequence[KernelArray]  # the heads of lists, their links, the boxes, and their classes or None


def _corners(boxes: KernelArray, k: int, real: type[float]) -> Any:
    a, b, c, d = real(boxes[k, 0]), real(boxes[k, 1]), real(boxes[k, 2]), real(boxes[k, 3])
    return (a, b, c, d) if np.isnan(a + b + c + d) else (min(a, c), min(b, d), max(a, c), max(b, d))


def _area(box: Box) -> Any:
    return (box[2] - box[0]) * (box[3] - box[1])


def _magnitude(length: float) -> Any:
    """The bits of a float32 that is not less. They grow as its logarithm does."""
    return bitcast(np.float32(length), np.int32) + 1


def _sampled_sides(boxes: KernelArray, real: type[float], most: int) -> Any:
    """Sums and counts the magnitudes up to `most` among the sides of some boxes, whose spacing has no pattern."""
    total, count, step = 0, 0, len(boxes) // 32 + 1
    for first in range(0, len(boxes), step):
        box = _corners(boxes, min(first + ((first * 40503 & 0xFFFF) * step >> 16), len(boxes) - 1), real)
        if 0 < _area(box) < math.inf:
            for side in (int(_magnitude(box[2] - box[0])), int(_magnitude(box[3] - box[1]))):
                total, count = total + side * (side <= most), count + (side <= most)
    return total, count


def usual_size(boxes: KernelArray, real: type[float]) -> Any:
    """Finds the magnitude of a side, which a few giant or tiny boxes do not move. It decides only the speed."""
    total, count = _sampled_sides(boxes, real, 1 << 32)
    mean = total // max(count, 1)
    below, smaller = _sampled_sides(boxes, real, mean)
    low, high = below // max(smaller, 1), (total - below) // max(count - smaller, 1)
    if high - low < 4 << 23:  # a factor of 16
        return mean
    return low if 2 * smaller >= count else high


def _level(length: float, usual: int) -> Any:
    return min(max(int(_magnitude(length)) - usual + (14 << 23) >> 25, 0), 7)


def _fineness(level: int, usual: int) -> Any:
    """Cells per unit of length."""
    return bitcast(np.int32(min(max((254 << 23) - usual - (level - 3 << 25), 1 << 23), 254 << 23)), np.float32)


def _cell(coordinate: float, fineness: float) -> Any:
    return int(np.floor(min(max(coordinate * fineness, -1e9), 1e9)))


def _bucket(heads: KernelArray, x: int, y: int, kind: int, grid: int) -> Any:
    return x + 0x9E3779B1 * y + 0x85EBCA77 * (kind * _GRIDS + grid) & len(heads) - TAIL - 1


def _field(heads: KernelArray, grid: int, field: int) -> Any:
    return len(heads) - TAIL + 5 * grid + field


def _reach(low: float, high: float, longest: int, threshold: float, fineness: float) -> Any:
    """The cells on one axis where a box can have its centre and overlap this one by more than the threshold.

    It must share that fraction of the longer of the two sides, and so is less than 1/threshold times as long.
    """
    share, side = max(threshold * 0.99, 1e-30), high - low
    other = bitcast(min(longest, np.int32(255 << 23)), np.float32)
    reach = min(
        side * max(1 - share, (0.5 - share) / share + 0.5) if threshold > 1e-20 else math.inf, (side + other) / 2
    )
    reach += (abs(low) + abs(high) + reach) * 1e-6
    return _cell(low / 2 + high / 2 - reach, fineness), _cell(low / 2 + high / 2 + reach, fineness)


def overlap(box: Box, other: Box, threshold: float) -> Any:
    width = max(min(box[2], other[2]) - max(box[0], other[0]), 0)
    shared = width * max(min(box[3], other[3]) - max(box[1], other[1]), 0)
    return shared / (_area(other) + _area(box) - shared) > threshold


def row(boxes: KernelArray, j: int) -> Any:
    return boxes[j, 0], boxes[j, 1], boxes[j, 2], boxes[j, 3]


def judge(box: Box, kind: int, table: Table, threshold: float, usual: int, patience: int | None) -> Any:
    """Whether a box of the table suppresses this one. It is left open after `patience` steps, unless that is None."""
    heads, links, placed, kinds = table
    following, steps, share = int(heads[-1]), 0, threshold * 0.99
    least_width, least_height = _magnitude((box[2] - box[0]) * share) - 2, _magnitude((box[3] - box[1]) * share) - 2
    while following >= 0:
        grid, following = following, int(heads[_field(heads, following, _NEXT_GRID)])
        widest, tallest = heads[_field(heads, grid, _WIDEST)], heads[_field(heads, grid, _TALLEST)]
        if widest < least_width or tallest < least_height:  # all of its boxes are too small to matter
            continue
        left, right = _reach(box[0], box[2], widest, threshold, _fineness(grid >> 3, usual))
        top, bottom = _reach(box[1], box[3], tallest, threshold, _fineness(grid & 7, usual))
        # A box that reaches more cells than the grid has boxes goes along the list of those.
        whole = (right - left + 1) * (bottom - top + 1) > heads[_field(heads, grid, _COUNT)] + 1
        for y in range(top, top + 1 if whole else bottom + 1):
            for x in range(left, left + 1 if whole else right + 1):
                j = heads[_field(heads, grid, _LATEST) if whole else _bucket(heads, x, y, kind, grid)]
                while True:
                    steps += 1
                    if patience is not None and steps > patience:
                        return OPEN
                    if j < 0:
                        break
                    if overlap(box, row(placed, j), threshold) and (kinds is None or kinds[j] == kind):
                        return SUPPRESSED
                    j = links[j, int(whole)]
    return KEPT


def place(i: int, box: Box, kind: int, placed: KernelArray, kinds: KernelArray | None) -> None:
    placed[i, 0], placed[i, 1], placed[i, 2], placed[i, 3] = box
    if kinds is not None:
        kinds[i] = kind


def insert(i: int, box: Box, kind: int, table: Table, usual: int) -> None:
    """Links a box, which must be in its place already, into its cell's list and its grid's."""
    heads, links = table[:2]
    width, height = box[2] - box[0], box[3] - box[1]
    grid = _level(width, usual) << 3 | _level(height, usual)
    x = _cell(box[0] / 2 + box[2] / 2, _fineness(grid >> 3, usual))
    y = _cell(box[1] / 2 + box[3] / 2, _fineness(grid & 7, usual))
    links[i, 0] = atomic.exchange(heads, _bucket(heads, x, y, kind, grid), i)
    links[i, 1] = atomic.exchange(heads, _field(heads, grid, _LATEST), i)
    atomic.max(heads, _field(heads, grid, _WIDEST), _magnitude(width))
    atomic.max(heads, _field(heads, grid, _TALLEST), _magnitude(height))
    if atomic.add(heads, _field(heads, grid, _COUNT), 1) < 0:
        heads[_field(heads, grid, _NEXT_GRID)] = atomic.exchange(heads, -1, grid)


def candidate(i: int, order: KernelArray, boxes: KernelArray, classes: KernelArray | None, real: type[float]) -> Any:
    """The box, its class, and whether it can overlap anything."""
    box = _corners(boxes, order[i], real)
    return box, 0 if classes is None else np.int64(classes[order[i]]), 0 < _area(box) < math.inf
