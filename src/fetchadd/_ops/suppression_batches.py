"""`nms` on a GPU, a batch of boxes at a time, in the order of their scores.

The whole device compares them with the boxes kept so far, and with each other. One group then settles them in
rounds, from bits alone, and the whole device lists those that are kept.
"""

from typing import Any, NamedTuple

import numpy as np

from fetchadd import atomic
from fetchadd._arrays.views import AnyArray, KernelArray
from fetchadd._kernel.kernel import kernel
from fetchadd._kernel.site import Site
from fetchadd._language.core import barrier, global_id, global_ids, group_size, local_array, local_id, popcount
from fetchadd._model.dtypes import INT32, INT64, UINT32, as_dtype
from fetchadd._ops import box_grids as grids
from fetchadd._ops.box_grids import KEPT, OPEN, SUPPRESSED, overlap, row

BATCH = _LARGEST = 2048
PATIENCE = 256  # cells and links that one work-item follows; beyond them several share out all of the boxes kept
_ONE = np.uint32(1)


class _Batch(NamedTuple):
    boxes: KernelArray  # empty where one overlaps nothing
    kinds: KernelArray
    states: KernelArray  # against the earlier batches
    is_beaten: KernelArray  # for those that are still open
    rivals: KernelArray  # for each word and box, a bit for each better box that overlaps it
    winners: KernelArray  # a bit for each box
    counts: KernelArray  # of the boxes kept before this batch, and after it


@kernel(bounds_check=False)
def _judge(
    batch: _Batch, first: int, order: KernelArray, boxes: KernelArray, classes: KernelArray | None,
    scores: KernelArray, floor: float | None, threshold: Any, most: int, *table: KernelArray,
) -> None:  # fmt: skip
    me, real, state = global_id(), threshold.dtype.type, SUPPRESSED
    box, kind, solid = grids.candidate(first + me, order, boxes, classes, real)
    if batch.counts[1] < most and (floor is None or scores[order[first + me]] > floor):
        state = grids.judge(box, kind, table, threshold, grids.usual_size(boxes, real), PATIENCE) if solid else KEPT
    grids.place(me, box if solid else (real(0), real(0), real(0), real(0)), kind, batch.boxes, batch.kinds)
    batch.states[me], batch.is_beaten[me] = state, state == SUPPRESSED


@kernel(bounds_check=False)
def _compare(batch: _Batch, words: int, threshold: Any, placed: KernelArray, classes: KernelArray | None) -> None:
    (word, me), bits = global_ids(), np.uint32(0)
    box, kind, state = row(batch.boxes, me), batch.kinds[me], batch.states[me]
    for j in range(word, batch.counts[1] if state == OPEN else 0, words):
        if overlap(box, row(placed, j), threshold) and (classes is None or classes[j] == kind):
            atomic.store(batch.is_beaten, me, 1)
            break
    for t in range(32 * word, 0 if state == SUPPRESSED else min(32 * word + 32, me)):
        if batch.states[t] != SUPPRESSED and batch.kinds[t] == kind and overlap(box, row(batch.boxes, t), threshold):
            bits |= _ONE << np.uint32(t % 32)
    batch.rivals[word, me] = bits


def _has(bits: KernelArray, t: int) -> bool:
    return bool(bits[t // 32] >> np.uint32(t % 32) & _ONE)


def _verdict(rivals: KernelArray, t: int, won: KernelArray, undecided: KernelArray) -> int:
    beaten = waits = np.uint32(0)
    for word in range(t // 32 + 1):
        beaten |= rivals[word, t] & won[word]
        waits |= rivals[word, t] & undecided[word]
    return SUPPRESSED if beaten else OPEN if waits else KEPT


@kernel(bounds_check=False)
def _settle(batch: _Batch, count: int) -> None:
    """A box is decided once a rival is kept, or all are suppressed. The longest chain sets the rounds."""
    won, undecided = local_array(_LARGEST // 32, np.uint32), local_array(_LARGEST // 32, np.uint32)
    me, words = local_id(), (count + 31) // 32
    for word in range(me, words, group_size()):
        won[word] = undecided[word] = 0
        for t in range(32 * word, min(32 * word + 32, count)):
            undecided[word] |= np.uint32(batch.is_beaten[t] == 0) << np.uint32(t % 32)
    barrier()
    while undecided[:words].any():
        for t in range(me, count, group_size()):
            batch.states[t] = _verdict(batch.rivals, t, won, undecided) if _has(undecided, t) else OPEN
        barrier()
        for t in range(me, count, group_size()):
            if batch.states[t] != OPEN:
                atomic.xor(undecided, t // 32, _ONE << np.uint32(t % 32))
                atomic.xor(won, t // 32, np.uint32(batch.states[t] == KEPT) << np.uint32(t % 32))
        barrier()
    for word in range(me, words, group_size()):
        batch.winners[word] = won[word]
    if me == 0:
        batch.counts[0] = batch.counts[1]
        batch.counts[1] += _winners_before(won, count)


def _winners_before(winners: KernelArray, t: int) -> int:
    found = 0
    for word in range((t + 31) // 32):
        found += int(popcount(winners[word] << np.uint32(max(32 * word + 32 - t, 0))))
    return found


@kernel(bounds_check=False)
def _keep(
    kept: KernelArray, batch: _Batch, first: int, order: KernelArray, boxes: KernelArray, *table: KernelArray
) -> None:
    if _has(batch.winners, me := global_id()):
        rank, box, kind = batch.counts[0] + _winners_before(batch.winners, me), row(batch.boxes, me), batch.kinds[me]
        kept[rank] = order[first + me]
        grids.place(rank, box, kind, *table[2:])
        if box[0] < box[2]:
            grids.insert(rank, box, kind, table, grids.usual_size(boxes, batch.boxes.dtype.type))


def suppress(
    site: Site, kept: AnyArray, order: AnyArray, boxes: AnyArray, classes: AnyArray | None, scores: AnyArray,
    floor: float | None, threshold: float, most: int, table: tuple[Any, ...],
) -> int:  # fmt: skip
    """Lists the positions in `kept`, and gives their number."""
    size = min(len(order), BATCH)
    words, counts, device = -(-size // 32), site.zeros((2,), INT64), site.device
    layouts = [((size, 4), as_dtype(table[2].dtype)), ((size,), INT64), ((size,), INT32), ((size,), INT32)]
    layouts += [((words, size), UINT32), ((words,), UINT32)]
    batch = _Batch._make([*(site.empty(*each) for each in layouts), counts])
    group = site.group(256 if size > 64 else site.lanes)
    for first in range(0, len(order), BATCH):
        count = min(len(order) - first, BATCH)
        _judge.launch(count, batch, first, order, boxes, classes, scores, floor, threshold, most, *table, device=device)
        _compare.launch((words, count), batch, words, threshold, *table[2:], device=device)
        _settle.launch(group, batch, count, group_size=group, device=device)
        _keep.launch(count, kept, batch, first, order, boxes, *table, device=device)
    return min(site.read(counts, 1), most)
