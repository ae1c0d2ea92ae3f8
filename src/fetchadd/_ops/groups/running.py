"""Running sums, products and extremes within each group."""

from functools import cache

import numpy as np

from fetchadd._arrays.columns import Piece
from fetchadd._arrays.views import AnyArray, KernelArray
from fetchadd._kernel.kernel import Kernel, kernel
from fetchadd._kernel.site import HOST, Site
from fetchadd._language.core import global_id
from fetchadd._model.dtypes import INT64, UINT64
from fetchadd._ops.groups.ranks import by_label
from fetchadd._ops.groups.rows import Rows
from fetchadd._ops.groups.stepping import empty_states, stepper
from fetchadd._ops.groups.tally import Tally, store
from fetchadd._plan.settings import get_num_threads
from fetchadd._plan.tracing import observe, pinned

_LEAST_SHARE = 1 << 15  # rows that are worth a thread
_PIECE = 64


def run(site: Site, tally: Tally, rows: Rows, out: AnyArray, fill: np.generic, in_pieces: bool) -> None:
    """`rows` are checked. A product is not formed `in_pieces`, since one could overflow where the whole does not."""
    labels, values, size, count = rows.labels, rows.values, rows.size or 0, out.shape[0]
    if not count:
        return
    if not site.device:
        threads = observe(get_num_threads) if in_pieces and count >= 2 * _LEAST_SHARE else 1
        pieces = pinned(max(min(threads, count // _LEAST_SHARE, count // (4 * len(tally.zero) * size + 1)), 1))
        table, length = empty_states((tally,), pieces * size), -(-count // pieces)
        for piece in range(1, pieces):  # each starts from the states that the rows before it leave
            own, before = table[piece * size : (piece + 1) * size], slice((piece - 1) * length, piece * length)
            own[...] = table[(piece - 1) * size : piece * size]
            given = own, HOST.zeros((1,), INT64), labels[before], None, size, 0, Piece(values[before])
            stepper((tally,), "all").launch(length, *given)
        _in_pieces(tally).launch(pieces, out, table, labels, values, size, fill, length)
        return
    labels, order = by_label(site, labels, size)
    pieces, (walk, carry) = -(-count // _PIECE), _in_order(tally)
    tails, other = (site.empty((pieces, len(tally.zero)), UINT64) for _ in range(2))
    walk.launch(pieces, None, tails, labels, order, values, size, fill, device=site.device)
    for level in range((pieces - 1).bit_length()):
        carry.launch(pieces, other, tails, labels, 1 << level, device=site.device)
        tails, other = other, tails
    walk.launch(pieces, out, tails, labels, order, values, size, fill, device=site.device)


@cache
def _in_pieces(tally: Tally) -> Kernel:
    step, load, result = tally.step, tally.load, tally.result(tally.formulas[0])

    @kernel(bounds_check=False)
    def walk(
        out: KernelArray,
        table: KernelArray,
        labels: KernelArray,
        values: KernelArray,
        size: int,
        fill: np.generic,
        length: int,
    ) -> None:
        """A work-item has a piece of the rows, and `size` states of its own."""
        own = np.uint64(global_id() * size)
        for k in range(global_id() * length, min((global_id() + 1) * length, len(labels))):
            i, found = np.uint64(k), fill
            if (group := np.uint64(np.int64(labels[i]))) < np.uint64(size):
                store(table, own + group, state := step(load(table, own + group), values[i], i))
                found = result(out, state, fill, 0)
            out[i] = found

    return walk


@cache
def _in_order(tally: Tally) -> tuple[Kernel, Kernel]:
    """For rows in the order of their labels. A piece's tail is the state at its last row."""
    zero, step, merge, load = tally.zero, tally.step, tally.merge, tally.load
    result = tally.result(tally.formulas[0])

    @kernel(bounds_check=False)
    def walk(
        out: KernelArray | None,
        tails: KernelArray,
        labels: KernelArray,
        order: KernelArray,
        values: KernelArray,
        size: int,
        fill: np.generic,
    ) -> None:
        start, state = global_id() * _PIECE, zero
        if out is not None and start:
            state = load(tails, global_id() - 1)
        for k in range(start, min(start + _PIECE, len(labels))):
            if labels[k] != labels[max(k - 1, 0)]:
                state = zero
            state = step(state, values[order[k]], order[k])
            if out is not None:
                out[order[k]] = np.where(labels[k] < np.uint64(size), result(out, state, fill, 0), fill)
        if out is None:
            store(tails, global_id(), state)

    @kernel(bounds_check=False)
    def carry(new: KernelArray, tails: KernelArray, labels: KernelArray, reach: int) -> None:
        piece = global_id()
        state, last = load(tails, piece), min((piece + 1) * _PIECE, len(labels)) - 1
        if piece >= reach and labels[(piece - reach + 1) * _PIECE - 1] == labels[last]:
            state = merge(load(tails, piece - reach), state)
        store(new, piece, state)

    return walk, carry
