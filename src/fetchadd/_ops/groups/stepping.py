"""One pass over the rows on the CPU, which steps each row's states. Columns are read in place, piece by piece.

A table has a row of cells for each group, with the states of all the columns side by side.
That of a lone total may be an array of its own type instead.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate, pairwise
from typing import cast

import numpy as np

from fetchadd import atomic
from fetchadd._arrays.columns import Piece
from fetchadd._arrays.pages import aligned
from fetchadd._arrays.views import AnyArray, HostArray, KernelArray
from fetchadd._kernel.kernel import Kernel, kernel
from fetchadd._kernel.site import HOST
from fetchadd._language.core import global_id, reducer
from fetchadd._model.dtypes import INT64, UINT64
from fetchadd._model.grid import Shape
from fetchadd._ops.groups.rows import Dropped, Rows
from fetchadd._ops.groups.statistics import State, Total, either, term_of
from fetchadd._ops.groups.tally import Tally, from_cells, started, store, term_at, to_cell
from fetchadd._plan.reports import report
from fetchadd._plan.tracing import allocate, host_array, opaque

MOST_COLUMNS = 8  # in one pass
_FEW = 2048  # rows, for which a pass over the labels costs less than a guess at their range
_LARGE = 1 << 16  # rows
_ALIGNED = 1 << 10  # groups
Tallies = tuple[Tally, ...]  # one for each column
Columns = Sequence[Sequence[Piece]]


def stepped(tallies: Tallies, rows: Rows, columns: Columns) -> tuple[HostArray, Shape]:
    """Gives the states of the `columns`, which stand for the values of the `rows`, and the shape of the groups."""
    if rows.size is None and rows.labels.shape[0] <= _FEW:
        rows = rows.checked(HOST)
    try:
        if rows.size is not None:
            return _pass(tallies, rows, columns, rows.size, rows.size, rows.drops)[0], rows.shape or (rows.size,)
        known = opaque(_sampled_size, rows.labels)  # a guess spares a pass over the labels
        room, drops = known + (known >> 6) + 16, "none" if rows.drops == "none" else "negative"
        table, size = _pass(tallies, rows, columns, room, known, cast(Dropped, drops))
        return table, (size,)
    except IndexError:
        if rows.shape is not None:
            raise
        return stepped(tallies, rows.checked(HOST), columns)


def _sampled_size(labels: HostArray) -> int:
    return max(int(labels[-1]), int(labels[:: -(len(labels) >> 10)].max()), -1) + 1


def _pass(
    tallies: Tallies, rows: Rows, columns: Columns, size: int, known: int, drops: Dropped
) -> tuple[HostArray, int]:
    """Gives the states, and how many groups the labels need, which is at least `known`."""
    needs, (total, *others), (piece, *more) = HOST.zeros((1,), INT64), tallies[0].totals, columns[0]
    is_lone = (
        not (others or more or tallies[1:] or tallies[0].statistics[0].second) and piece.mask is piece.bits is None
    )
    if is_lone and rows.labels.shape[0] >= _LARGE:  # the compiler has more ways to form a lone total
        states = HOST.fetch(started(HOST, total, size))
        _lone(total, drops).launch(rows.labels.shape[0], states, needs, rows.labels, piece.data, rows.weights)
    else:
        states = empty_states(tallies, size)
        for start, labels, weights, pieces in _side_by_side(rows, columns):
            stepper(tallies, drops).launch(labels.shape[0], states, needs, labels, weights, known, start, *pieces)
    return states, max(HOST.read(needs), known)


def _side_by_side(rows: Rows, columns: Columns) -> Iterator[tuple[int, AnyArray, AnyArray | None, list[Piece]]]:
    """Cuts the rows wherever a piece of some column ends."""
    if all(len(each) == 1 for each in columns):
        yield 0, rows.labels, rows.weights, [each[0] for each in columns]
        return
    starts = [np.cumsum([0, *(len(piece.data) for piece in each)]) for each in columns]
    for start, stop in pairwise(np.unique(np.concatenate(starts)).tolist()):
        pieces = []
        for column, own in zip(columns, starts, strict=True):
            at = int(np.searchsorted(own, start, "right")) - 1
            pieces.append(column[at].rows(start - int(own[at]), stop - int(own[at])))
        yield start, rows.labels[start:stop], None, pieces


def empty_states(tallies: Tallies, size: int) -> HostArray:
    zero = [cell for each in tallies for cell in each.zero_cells]
    shape = size, len(zero)
    report("allocate zeros", shape, UINT64)
    table = allocate(np.zeros, shape, UINT64.numpy) if size < _ALIGNED else host_array(_aligned_zeros, shape)
    if any(zero):
        table[:] = tuple(zero)
    return table


def _aligned_zeros(shape: tuple[int, int]) -> HostArray:
    """Starts on a cache line, so that few states lie across two."""
    return np.ndarray(shape, np.uint64, aligned(8 * shape[0] * shape[1], np.zeros))


def spans_of(tallies: Tallies) -> list[tuple[int, int]]:
    """Gives the cells that each column has in a row of the table."""
    return list(pairwise(accumulate((len(each.zero) for each in tallies), initial=0)))


@cache
def stepper(tallies: Tallies, drops: Dropped) -> Kernel:
    zero, zero_cells = sum((e.zero for e in tallies), ()), sum((e.zero_cells for e in tallies), ())
    merges = tuple((each.merge, each.is_sound, *span) for each, span in zip(tallies, spans_of(tallies), strict=True))
    parts = tuple(
        (column, each.step, each.changes, first + lo, first + hi)
        for column, (tally, (first, _)) in enumerate(zip(tallies, spans_of(tallies), strict=True))
        for each, (lo, hi) in tally.spans.items()
        if each.step
    )
    settles = all(each.changes for tally in tallies for each in tally.statistics)

    def merge_cells(earlier: State, later: State) -> State:
        """A part that has lost its precision must not seem sound once it is merged."""
        a, b = from_cells(earlier, zero), from_cells(later, zero)
        merged = [number for merge, _, lo, hi in merges for number in merge(a[lo:hi], b[lo:hi])]
        sound = all([is_sound(b[lo:hi]) for _, is_sound, lo, hi in merges])  # noqa: C419
        return tuple([to_cell(np.where(sound, e, e.dtype.type(np.inf)) if e.dtype.kind == "f" else e) for e in merged])

    @kernel(bounds_check=False)
    def step_rows(
        table: KernelArray,
        needs: KernelArray,
        labels: KernelArray,
        weights: KernelArray | None,
        known: int,
        start: int,
        *pieces: Piece,
    ) -> None:
        reducer(table, zero_cells, merge_cells, settles)
        i = global_id()
        group = np.uint64(np.int64(label := labels[i]))
        if group >= np.uint64(known):  # so most labels take just one comparison
            if group >= np.uint64(len(table)):
                if drops == "none" or (drops == "negative" and label >= 0):
                    raise IndexError("a label is out of range")
                return
            atomic.max(needs, 0, np.int64(group) + 1)
        state = from_cells([table[group, k] for k in range(len(zero))], zero)
        for column, step, changes, lo, hi in parts:
            is_there, x = pieces[column].has(i), term_at(pieces[column].data, weights, i)
            if changes is None:
                store(table, group, either(is_there, step(state[lo:hi], x, start + i), state[lo:hi]), lo)
            elif changes(state[lo:hi], x) & is_there:  # a state that seldom changes is stored only if it does
                store(table, group, step(state[lo:hi], x, start + i), lo)

    return step_rows


@cache
def _lone(total: Total, drops: Dropped) -> Kernel:
    @kernel
    def scatter(
        out: KernelArray, needs: KernelArray, labels: KernelArray, values: KernelArray, weights: KernelArray | None
    ) -> None:
        group = np.uint64(np.int64(label := labels[global_id()]))
        if drops == "none" or (label >= 0 if drops == "negative" else group < np.uint64(len(out))):
            atomic.max(needs, 0, np.int64(group) + 1)
            total.update(out, group, term_of(total, term_at(values, weights, global_id()), global_id()))

    return scatter
