"""`nms`. Boxes are hashed by the cell of their centre, so each is compared only with those that are near it.

Boxes whose widths or heights differ by orders of magnitude go to different grids, each with cells of its own size.

On a CPU one work-item goes down the ranking, and the table holds just the boxes kept. On a GPU it holds all, and in
each round every box decides whose betters have decided. Both give what the textbook loop gives.
"""

import math
import operator
from typing import Any

import numpy as np

from fetchadd import atomic
from fetchadd._kernel.kernel import kernel
from fetchadd._language.core import bitcast, global_id
from fetchadd._model.dtypes import FLOAT32, INT32, INT64, as_dtype
from fetchadd._ops.call import Call, integers
from fetchadd._runtime.device import Device

_OPEN, _KEPT, _SUPPRESSED = range(3)
_POSITION = np.array(0xFFFF_FFFF)  # in a key
_GRIDS = 64  # eight widths of cell by eight heights, each 16 times the last
# After its buckets, `heads` has these fields for each grid, and then the first grid that is in use.
_LATEST, _COUNT, _WIDEST, _TALLEST, _NEXT_GRID = range(5)
_TAIL = 5 * _GRIDS + 1
_ROUNDS = 4  # between two looks at whether all have decided


@kernel
def _make_keys(keys: Any, scores: Any) -> None:
    """Integers that sort by falling score, NaN first, and then by position."""
    score = np.float32(scores[global_id()])
    bits = bitcast(score, np.int32)
    rank = 2**31 - 1 if np.isnan(score) else -(bits & 2**31 - 1) if bits < 0 else bits
    keys[global_id()] = -np.int64(rank) << 32 | global_id()


def _corners(boxes: Any, k: Any, real: Any) -> Any:
    a, b, c, d = real(boxes[k, 0]), real(boxes[k, 1]), real(boxes[k, 2]), real(boxes[k, 3])
    return (a, b, c, d) if np.isnan(a + b + c + d) else (min(a, c), min(b, d), max(a, c), max(b, d))


def _area(box: Any) -> Any:
    return (box[2] - box[0]) * (box[3] - box[1])


def _magnitude(length: Any) -> Any:
    """The bits of a float32 that is not less. They grow as its logarithm does."""
    return bitcast(np.float32(length), np.int32) + 1


def _usual_size(boxes: Any, real: Any) -> Any:
    """The magnitude of a side, from a sample of the boxes. It decides only the speed."""
    total, count = 0, 0
    for k in range(0, len(boxes), len(boxes) // 32 + 1):
        box = _corners(boxes, k, real)
        if 0 < _area(box) < math.inf:
            total += int(_magnitude(box[2] - box[0])) + int(_magnitude(box[3] - box[1]))
            count += 2
    return total // max(count, 1)


def _level(length: Any, usual: Any) -> Any:
    return min(max(int(_magnitude(length)) - usual + (14 << 23) >> 25, 0), 7)


def _fineness(level: Any, usual: Any) -> Any:
    """Cells per unit of length."""
    return bitcast(np.int32(min(max((254 << 23) - usual - (level - 3 << 25), 1 << 23), 254 << 23)), np.float32)


def _cell(coordinate: Any, fineness: Any) -> Any:
    return int(np.floor(min(max(coordinate * fineness, -1e9), 1e9)))


def _bucket(heads: Any, x: Any, y: Any, kind: Any, grid: Any) -> Any:
    return x + 0x9E3779B1 * y + 0x85EBCA77 * (kind * _GRIDS + grid) & len(heads) - _TAIL - 1


def _field(heads: Any, grid: Any, field: int) -> Any:
    return len(heads) - _TAIL + 5 * grid + field


def _reach(low: Any, high: Any, longest: Any, threshold: Any, fineness: Any) -> Any:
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


def _judge(i: Any, box: Any, kind: Any, table: Any, states: Any, threshold: Any, usual: Any) -> Any:
    heads, links, placed, kinds = table
    following, verdict, share = int(heads[-1]), _KEPT, threshold * 0.99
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
                while j >= 0:
                    other = placed[j, 0], placed[j, 1], placed[j, 2], placed[j, 3]
                    width = max(min(box[2], other[2]) - max(box[0], other[0]), 0)
                    shared = width * max(min(box[3], other[3]) - max(box[1], other[1]), 0)
                    if (
                        shared / (_area(other) + _area(box) - shared) > threshold
                        and j < i
                        and (kinds is None or kinds[j] == kind)
                    ):
                        state = _KEPT if states is None else atomic.load(states, j)
                        if state == _KEPT:
                            return _SUPPRESSED
                        verdict = _OPEN if state == _OPEN else verdict
                    j = links[j, int(whole)]
    return verdict


def _insert(i: Any, box: Any, kind: Any, table: Any, usual: Any) -> None:
    heads, links, placed, kinds = table
    placed[i, 0], placed[i, 1], placed[i, 2], placed[i, 3] = box
    if kinds is not None:
        kinds[i] = kind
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


def _candidate(i: Any, order: Any, boxes: Any, classes: Any, real: Any) -> Any:
    """The box, its class, and whether it can overlap anything."""
    box = _corners(boxes, order[i], real)
    return box, 0 if classes is None else np.int64(classes[order[i]]), 0 < _area(box) < math.inf


@kernel
def _in_order(order: Any, boxes: Any, classes: Any, threshold: Any, most: int, *table: Any) -> None:
    """Moves the kept positions to the front of `order`, and leaves their number in its last element."""
    kept, usual = 0, _usual_size(boxes, threshold.dtype.type)
    for i in range(len(order) - 1):
        box, kind, solid = _candidate(i, order, boxes, classes, threshold.dtype.type)
        if kept < most and (not solid or _judge(kept, box, kind, table, None, threshold, usual) == _KEPT):
            if solid:
                _insert(kept, box, kind, table, usual)
            order[kept] = order[i]
            kept += 1
    order[-1] = kept


@kernel
def _insert_all(states: Any, order: Any, boxes: Any, classes: Any, threshold: Any, *table: Any) -> None:
    box, kind, solid = _candidate(global_id(), order, boxes, classes, threshold.dtype.type)
    states[global_id()] = _OPEN if solid else _KEPT
    if solid:
        _insert(global_id(), box, kind, table, _usual_size(boxes, threshold.dtype.type))


@kernel
def _round(states: Any, order: Any, boxes: Any, classes: Any, threshold: Any, *table: Any) -> None:
    i = global_id()
    if atomic.load(states, i) == _OPEN:
        box, kind, _ = _candidate(i, order, boxes, classes, threshold.dtype.type)
        atomic.store(
            states, i, _judge(i, box, kind, table, states, threshold, _usual_size(boxes, threshold.dtype.type))
        )


def _ranking(call: Call, scores: Any) -> Any:
    """Positions by falling score, in the host's memory, with room for one more."""
    order, dtype = np.empty(len(scores) + 1, np.int64), as_dtype(scores.dtype)
    if dtype.bits <= 16 or dtype is FLOAT32:
        keys = call.empty(scores.shape, INT64) if call.queue else order[:-1]
        _make_keys.launch(len(scores), keys, scores, device=call.device)
        if call.queue:
            order[:-1], keys = call.fetch(keys), order[:-1]
        keys.sort()
        keys &= _POSITION
    else:
        order[:-1] = len(scores) - 1 - np.argsort(call.fetch(scores)[::-1], kind="stable")[::-1]
    return order


def nms(
    boxes: Any,
    scores: Any,
    iou_threshold: float,
    *,
    classes: Any = None,
    score_threshold: float | None = None,
    max_output: int | None = None,
    device: Device | str | None = None,
) -> Any:
    """Non-maximum suppression: the int64 positions, by falling score, of the boxes that no better kept box overlaps.

    Replaces torchvision's `nms` and `batched_nms`, and ONNX's NonMaxSuppression.

    Each row of `boxes` is `(x1, y1, x2, y2)`, with the corners in either order. A box is suppressed only by an
    intersection over union above `iou_threshold`, and only within its class. Of equal scores the lower position wins.
    Boxes whose score is not above `score_threshold` are left out, and at most `max_output` are returned in all.

    >>> import fetchadd as fa
    >>> fa.nms([[0, 0, 10, 10], [1, 0, 11, 10], [30, 30, 40, 40]], [0.5, 0.9, 0.7], 0.5)
    array([1, 2])
    """
    call = Call(device, boxes=boxes, scores=scores, classes=classes)
    boxes, scores, kinds = call.arrays
    if (shape := boxes.shape)[1:] != (4,) and shape != (0,):
        raise ValueError(f"'boxes' has the shape {shape}, but it must have a row of 4 for each box")
    for name, each in (("scores", scores), ("classes", kinds)):
        if each is not None and each.shape != shape[:1]:
            raise ValueError(f"'{name}' has the shape {each.shape}, but there are {len(boxes)} boxes")
    if len(boxes) >= 1 << 31:
        raise ValueError("'boxes' has 2**31 rows or more, which is past the limit")
    if not iou_threshold >= 0:
        raise ValueError(f"'iou_threshold' is {iou_threshold}, but it must not be negative")
    if (most := len(boxes) if max_output is None else min(operator.index(max_output), len(boxes))) < 0:
        raise ValueError(f"'max_output' is {max_output}, but it must not be negative")
    classes = None if kinds is None else integers("classes", kinds, classes, "iub")
    order = _ranking(call, scores)
    if score_threshold is not None:
        order = order[np.append(call.fetch(scores)[order[:-1]] > score_threshold, True)]
    if not (count := len(order) - 1):
        return call.give(order[:0])
    real = FLOAT32 if boxes.itemsize <= 2 or boxes.dtype == FLOAT32.numpy else call.float
    threshold, heads = (
        real.numpy.type(min(iou_threshold, 2)),
        call.full(((2 << count.bit_length()) + _TAIL,), INT32, -1),
    )
    table = (
        heads,
        call.empty((count, 2), INT32),
        call.empty((count, 4), real),
        None if classes is None else call.empty((count,), INT64),
    )
    if call.on_cores:
        _in_order.launch(1, order, boxes, classes, threshold, most, *table, device=call.device)
        return call.give(order[: order[-1]].copy())
    states, ranked = call.empty((count,), INT32), call.copy(order)
    _insert_all.launch(count, states, ranked, boxes, classes, threshold, *table, device=call.device)
    while ((decided := call.fetch(states)) == _OPEN).any():
        for _ in range(_ROUNDS):
            _round.launch(count, states, ranked, boxes, classes, threshold, *table, device=call.device)
    return call.give(order[:-1][decided == _KEPT][:most])
