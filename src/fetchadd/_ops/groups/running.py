"""Running sums, products and extremes within each group."""

from functools import cache
from typing import Any

import numpy as np

from fetchadd._kernel.kernel import Kernel, kernel
from fetchadd._kernel.site import Site
from fetchadd._language.core import global_id
from fetchadd._model.dtypes import UINT64
from fetchadd._ops.groups.ranks import by_label
from fetchadd._ops.groups.rows import Rows
from fetchadd._ops.groups.tally import Tally, store

_PIECE = 64


def run(site: Site, tally: Tally, rows: Rows, out: Any, fill: Any, in_pieces: bool) -> None:
    """`rows` are checked. A product is not formed `in_pieces`, since one could overflow where the whole does not."""
    labels, values, size, count = rows.labels, rows.values, rows.size or 0, out.shape[0]
    if not count:
        return
    if not site.device:
        carry, walk = _on_cores(tally)
        if (copies := tally.shares(count, size)[0] if in_pieces else 1) > 1:
            carry.launch(size, table := tally.walk(labels, values, size, 2 * rows.drops)[0])
        else:
            table = tally.table(1, size)
        walk.launch(copies, out, table, labels, values, size, fill, -(-count // copies))
        return
    labels, order = by_label(site, labels, size)
    pieces, (walk, carry) = -(-count // _PIECE), _in_order(tally)
    tails, other = (site.empty((pieces * len(tally.zero),), UINT64) for _ in range(2))
    walk.launch(pieces, None, tails, labels, order, values, size, fill, device=site.device)
    for level in range((pieces - 1).bit_length()):
        carry.launch(pieces, other, tails, labels, 1 << level, device=site.device)
        tails, other = other, tails
    walk.launch(pieces, out, tails, labels, order, values, size, fill, device=site.device)


@cache
def _on_cores(tally: Tally) -> tuple[Kernel, Kernel]:
    zero, step, merge, load = tally.zero, tally.step, tally.merge, tally.load
    result = tally.result(tally.formulas[0])

    @kernel(bounds_check=False)
    def carry(table: Any) -> None:
        state = zero
        for cells in table:
            own = load(cells, global_id())
            store(cells, global_id(), state)
            state = merge(state, own)

    @kernel(bounds_check=False)
    def walk(out: Any, table: Any, labels: Any, values: Any, size: int, fill: Any, length: int) -> None:
        for k in range(global_id() * length, min((global_id() + 1) * length, len(labels))):
            i, found = np.uint64(k), fill
            if (group := np.uint64(np.int64(labels[i]))) < np.uint64(size):
                state = step(load(table[np.uint64(global_id())], group), values[i], i)
                store(table[np.uint64(global_id())], group, state)
                found = result(out, state, fill, 0)
            out[i] = found

    return carry, walk


@cache
def _in_order(tally: Tally) -> tuple[Kernel, Kernel]:
    """For rows in the order of their labels. A piece's tail is the state at its last row."""
    zero, step, merge, load = tally.zero, tally.step, tally.merge, tally.load
    result = tally.result(tally.formulas[0])

    @kernel(bounds_check=False)
    def walk(out: Any, tails: Any, labels: Any, order: Any, values: Any, size: int, fill: Any) -> None:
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
    def carry(new: Any, tails: Any, labels: Any, reach: int) -> None:
        piece = global_id()
        state, last = load(tails, piece), min((piece + 1) * _PIECE, len(labels)) - 1
        if piece >= reach and labels[(piece - reach + 1) * _PIECE - 1] == labels[last]:
            state = merge(load(tails, piece - reach), state)
        store(new, piece, state)

    return walk, carry
