"""`nms`. It goes down the ranking with a table of the boxes kept so far, and gives what the textbook loop gives.

On a CPU that is one work-item. A GPU takes a batch of boxes at a time: see `suppression_batches`.
"""

from typing import Any

import numpy as np

from fetchadd._arrays.views import AnyArray, KernelArray, sliced
from fetchadd._kernel.arguments import Where
from fetchadd._kernel.kernel import kernel
from fetchadd._kernel.site import HOST, Site
from fetchadd._language.core import bitcast, global_id
from fetchadd._model.dtypes import FLOAT32, INT32, INT64, UINT32, UINT64
from fetchadd._ops import box_grids as grids
from fetchadd._ops.box_grids import KEPT
from fetchadd._ops.operands import give, integers, on_host, operands
from fetchadd._ops.sorting import sort
from fetchadd._ops.suppression_batches import suppress
from fetchadd._plan.tracing import as_integer, as_step, formula

_POSITION = np.array(0xFFFF_FFFF)  # in a key


def _falling(score: Any, unsigned: type[np.unsignedinteger]) -> Any:
    """An integer that sorts by falling score, NaN first."""
    top = unsigned(1) << unsigned(31 if unsigned == np.uint32 else 63)
    if score.dtype == np.uint32 or score.dtype == np.uint64:
        return ~unsigned(score)
    if score.dtype == np.int32 or score.dtype == np.int64:
        return ~(unsigned(score) ^ top)
    bits = bitcast(np.float32(score) if unsigned == np.uint32 else score, unsigned)
    return unsigned(0) if score != score else bits if score < 0 else ~(bits | top)


@kernel
def _make_keys(keys: KernelArray, scores: KernelArray) -> None:
    keys[global_id()] = _falling(scores[global_id()], keys.dtype.type)


@kernel
def _make_keys_with_positions(keys: KernelArray, scores: KernelArray) -> None:
    keys[global_id()] = np.int64(_falling(scores[global_id()], np.uint32)) - 2**31 << 32 | global_id()


@kernel
def _in_order(
    order: KernelArray, boxes: KernelArray, classes: KernelArray | None, threshold: Any, most: int, *table: KernelArray
) -> None:
    """Moves the kept positions to the front of `order`, and leaves their number in its last element."""
    kept, usual = 0, grids.usual_size(boxes, threshold.dtype.type)
    for i in range(len(order) - 1):
        box, kind, solid = grids.candidate(i, order, boxes, classes, threshold.dtype.type)
        if kept < most and (not solid or grids.judge(box, kind, table, threshold, usual, None) == KEPT):
            if solid:
                grids.place(kept, box, kind, *table[2:])
                grids.insert(kept, box, kind, table, usual)
            order[kept] = order[i]
            kept += 1
    order[-1] = kept


@as_step
def _ranking(site: Site, scores: AnyArray) -> Any:
    """Positions by falling score, with room for one more. A CPU sorts fastest with NumPy."""
    order, scores = np.empty(len(scores) + 1, np.int64), site.fetch(scores)
    if scores.itemsize <= 4:
        _make_keys_with_positions.launch(len(scores), keys := order[:-1], scores)
        keys.sort()
        keys &= _POSITION
    else:
        order[:-1] = len(scores) - 1 - np.argsort(scores[::-1], kind="stable")[::-1]
    return order


def nms(
    boxes: Any,
    scores: Any,
    iou_threshold: float,
    *,
    classes: Any = None,
    score_threshold: float | None = None,
    max_output: int | None = None,
    device: Where = None,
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
    site, (boxes, scores, kinds), _ = operands(device, boxes=boxes, scores=scores, classes=classes)
    if (shape := boxes.shape)[1:] != (4,) and shape != (0,):
        raise ValueError(f"'boxes' has the shape {shape}, but it must have a row of 4 for each box")
    for name, each in (("scores", scores), ("classes", kinds)):
        if each is not None and each.shape != shape[:1]:
            raise ValueError(f"'{name}' has the shape {each.shape}, but there are {boxes.shape[0]} boxes")
    if boxes.shape[0] >= 1 << 31:
        raise ValueError("'boxes' has 2**31 rows or more, which is past the limit")
    if not iou_threshold >= 0:
        raise ValueError(f"'iou_threshold' is {iou_threshold}, but it must not be negative")
    if (most := boxes.shape[0] if max_output is None else min(as_integer(max_output), boxes.shape[0])) < 0:
        raise ValueError(f"'max_output' is {max_output}, but it must not be negative")
    classes = None if kinds is None else integers("classes", kinds, classes, "iub")
    count = boxes.shape[0]
    if site.on_cores:
        order = _ranking(site, scores)
        if score_threshold is not None:
            order = order[np.append(site.fetch(scores)[order[:-1]] > score_threshold, True)]
        count = order.shape[0] - 1
    if not count:
        return give(site, HOST.empty((0,), INT64))
    real = FLOAT32 if boxes.itemsize <= 2 or boxes.dtype == FLOAT32.numpy else site.float
    threshold = formula(real.numpy.type, min(iou_threshold, 2))
    table = (
        site.full(((2 << count.bit_length()) + grids.TAIL,), INT32, -1),
        site.empty((count, 2), INT32),
        site.empty((count, 4), real),
        None if classes is None else site.empty((count,), INT64),
    )
    if site.on_cores:
        _in_order.launch(1, order, boxes, classes, threshold, most, *table, device=site.device)
        return give(site, order[: order[-1]].copy())
    keys, kept = site.empty((count,), UINT64 if scores.itemsize > 4 else UINT32), site.empty((count,), INT64)
    _make_keys.launch(count, keys, scores, device=site.device)
    floor = (
        score_threshold
        if isinstance(score_threshold, int | float | None)
        else on_host("score_threshold", score_threshold)[()]
    )
    found = suppress(site, kept, sort(site, keys)[1], boxes, classes, scores, floor, threshold, most, table)
    return give(site, sliced(kept, [slice(found)]) if site.queue else site.fetch(kept)[:found].copy())
