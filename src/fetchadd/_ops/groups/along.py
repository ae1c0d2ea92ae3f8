"""The states of an array that is grouped along one axis, on the CPU, with no label for each element.

A work-item has some neighbouring lines along that axis to itself, and steps their states side by side in vectors.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from fetchadd._arrays.columns import Piece
from fetchadd._arrays.views import AnyArray, HostArray, KernelArray
from fetchadd._kernel.kernel import Kernel, kernel
from fetchadd._kernel.site import HOST
from fetchadd._language.core import global_ids
from fetchadd._model.grid import Shape
from fetchadd._ops.groups.rows import Rows
from fetchadd._ops.groups.statistics import either
from fetchadd._ops.groups.stepping import MOST_COLUMNS, stepped
from fetchadd._ops.groups.tally import Tally, from_cells, to_cell
from fetchadd._plan.settings import get_num_threads

Finish = Callable[[Sequence[AnyArray], Shape], list[HostArray]]  # takes stored states, and the shape of their groups
_FEWEST_LINES, _MOST_LINES = 16, 4096  # of a work-item
_RUN = 4  # rows with one label, through which a state stays in registers


def along(tally: Tally, rows: Rows, piece: Piece, axis: int, finish: Finish) -> list[HostArray]:
    """`rows` has the labels of the axis. Gives what `finish` makes of the states, with the values' axes."""
    rows = rows.checked(HOST)
    size, order = rows.size or 0, np.argsort([-abs(each) for each in piece.data.strides], kind="stable").tolist()
    at, shape = order.index(axis), [piece.data.shape[k] for k in order]
    before, after = math.prod(shape[:at]), math.prod(shape[at + 1 :])
    is_turned = after == 1 or before * after <= MOST_COLUMNS  # so that the lines of a work-item are several
    if is_turned:
        order, before, after = [axis, *order[:at], *order[at + 1 :]], 1, before * after

    def arranged(array: HostArray) -> HostArray:
        return array.transpose(order).reshape(before, shape[at], after)

    data, mask = arranged(piece.data), None if piece.mask is None else arranged(piece.mask)
    if 0 < before * after <= MOST_COLUMNS:
        columns = [[Piece(data[0, :, k], None if mask is None else mask[0, :, k])] for k in range(after)]
        table = stepped((tally,) * after, rows, columns)[0]
        table = table.reshape(size * after, len(tally.zero)) if after > 1 else table
    else:
        cells = np.zeros((len(tally.zero), before * size * after), np.uint64)
        if any(tally.zero_cells):
            cells.T[:] = tally.zero_cells
        share = before * after // (2 * get_num_threads())
        lines = _FEWEST_LINES if abs(data.strides[2]) > 64 else max(min(share, _MOST_LINES), _FEWEST_LINES)
        parts = -(-after // lines)
        _walker(tally).launch((before, parts), cells, rows.labels, Piece(data, mask), size, -(-after // max(parts, 1)))
        table = cells.T
    found = finish((table,), tuple(size if k == axis else piece.data.shape[k] for k in order))
    return [np.ascontiguousarray(each.transpose(np.argsort(order))) for each in found]


@cache
def _walker(tally: Tally) -> Kernel:
    zero, step = tally.zero, tally.step

    def take(cells: KernelArray, base: int, piece: Piece, outer: int, first: int, count: int, lines: range) -> None:
        """Steps the states of some lines through `count` rows that have one label."""
        for line in lines:
            slot = np.uint64(base + line)
            state = from_cells([cells[k, slot] for k in range(len(zero))], zero)
            for k in range(count):
                at = outer, np.uint64(first + k), np.uint64(line)
                state = either(piece.has(at), step(state, piece.data[at], first + k), state)
            for k, number in enumerate(state):
                cells[k, slot] = to_cell(number)

    @kernel(bounds_check=False)
    def walk(cells: KernelArray, labels: KernelArray, piece: Piece, size: int, share: int) -> None:
        """`cells` has a row for each number of a state."""
        (outer, part), (_, length, width), i = global_ids(), piece.data.shape, 0
        lines = range(part * share, min((part + 1) * share, width))
        while i < length:
            group = np.int64(labels[i])
            is_run = i + _RUN <= length and all(labels[i + k] == labels[i] for k in range(1, _RUN))
            if np.uint64(group) < np.uint64(size):
                if is_run:
                    take(cells, (outer * size + group) * width, piece, outer, i, _RUN, lines)
                else:
                    take(cells, (outer * size + group) * width, piece, outer, i, 1, lines)
            i += _RUN if is_run else 1

    return walk
