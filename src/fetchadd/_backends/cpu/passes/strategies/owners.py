"""Work-items are sorted by the row that they update, and each row's are run by one thread, with no atomics.

Any order of relaxed operations is a valid one, so this serves every operation, and old values too. Only the items'
numbers are sorted: the values are read once, by their owner.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from fetchadd._backends.cpu.passes.costs import ARRANGING, STREAMED, Demand, Terms
from fetchadd._backends.cpu.passes.items import FIRST, LAST
from fetchadd._backends.cpu.passes.strategies.base import Loops, Run, Step, Storage, Strategy, at_run_time
from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder, element
from fetchadd._ir.expressions import Apply, Array, Expr, Layout, Memory, Var, const, extent, select
from fetchadd._model.dtypes import INT32, INT64, UINT16, UINT32, UINT64
from fetchadd._model.once import kept
from fetchadd._model.records import record
from fetchadd._passes.emulation import unshare
from fetchadd._passes.row_keys import key_variables, row_key

_SORTING = 5.0  # nanoseconds for each item
_LIST = 512  # items that an owner collects before it runs them
_LONGEST = 1 << 16  # items in a stretch that is sorted on its own
_MOST_OWNERS = 1024
_FETCHED = 256  # bytes that a core reads past what it is asked for


def _evaluate(code: Builder, key: Expr, unknown: s.Label) -> Expr:
    """An item that would read out of range makes no update, so it may go to any owner."""
    if not isinstance(key, Apply):
        return key
    if key.op != "load":
        return code.let(replace(key, args=tuple(_evaluate(code, arg, unknown) for arg in key.args)))
    source, *given = key.args
    assert isinstance(source, Layout)
    indices = [_from_start(code, _evaluate(code, each, unknown), source.array, k) for k, each in enumerate(given)]
    for axis, index in enumerate(indices):
        with code.when(index.to(UINT64) >= extent(source.array, axis).to(UINT64), rare=True):
            code.leave(unknown)
    return code.load(element(source.array, *indices))


def _from_start(code: Builder, index: Expr, array: Array, axis: int) -> Expr:
    return code.let(select(index < 0, index + extent(array, axis), index))


@record(kw_only=True)
class Owners(Strategy):
    name = "row owners"
    owners: int = at_run_time(0)
    room: int = at_run_time(0)
    longest: int = at_run_time(_LONGEST)  # items that an owner may run with no look for Ctrl-C

    @classmethod
    def offer(cls, array: Array, rows: int, demand: Demand, terms: Terms) -> Owners | None:
        threads = terms.threads
        if not terms.exclusive or 2 * terms.items > terms.room or rows < 64 * threads:
            return None
        owners = min(4 * threads if threads > 2 else threads, _MOST_OWNERS)  # so that uneven shares even out
        misses = demand._replace(slots=demand.slots // threads).misses(terms.machine, array.dtype.size)
        crowded = 0.3 * (1 - demand.sample.cold) if demand.sample else 0
        # With its own items' input, each owner's core fetches some of their neighbours'.
        each_input = demand.streams * demand.updates * array.dtype.size / terms.items
        sharing = terms.items * min(max(each_input, 8) * (owners - 1), _FETCHED) * STREAMED
        each = terms.items * _SORTING + demand.applying + misses + sharing
        return cls(array=array, owners=owners, room=terms.room, cost=each * max(1 / threads, crowded) + 2 * ARRANGING)

    def words(self) -> list[str]:
        return [f"work-items are sorted by row among {self.owners} owners, each of which then needs no atomics"]

    @kept
    def parameters(self) -> tuple[Array, Array, Var, Var]:
        return (
            Array("order", UINT16, 1),  # within each stretch, the items by owner
            Array("starts", INT32, 2),  # stretch, owner
            Var("length", INT64),  # of a stretch
            Var("grain", INT64),  # rows that stay together, as a shift
        )

    def fits(self, run: Run) -> bool:
        return 2 * run.items <= 1.1 * self.room

    def _length(self, run: Run) -> int:
        return min(max(run.items // (4 * run.main.threads), 16 * self.owners), _LONGEST, self.longest * self.owners)

    def arguments(self, run: Run, storage: Storage) -> list[Any]:
        length, shape = self._length(run), run.shape(self.array)
        row = max(self.array.dtype.size * math.prod(shape[1:]), 1)
        grain = min(2048 // row, shape[0] // (16 * self.owners)).bit_length()
        starts = storage.scratch((-(-run.items // length), self.owners + 1), INT32)
        return [storage.scratch((run.items,), UINT16), starts, length, grain]

    def repeated(self, body: s.Body) -> set[Expr]:
        return key_variables(body, [self.array])

    def phases(self, body: s.Body, loops: Loops) -> tuple[list[s.Body], list[s.Body]]:
        """A counting sort of each stretch."""
        code, (order, starts, length, grain), key = Builder(), self.parameters, row_key(body, [self.array])
        assert key
        owners, count = extent(starts, 1) - 1, code.let(LAST - FIRST)
        found = Array("found", UINT16, 1, True, Memory.PRIVATE, (_LONGEST,))
        places = Array("places", INT32, 1, True, Memory.PRIVATE, (_MOST_OWNERS,))
        with code.count(0, count, hint="scalar") as k:
            row, item = code.variable(0, "row"), Builder()
            with item.block("key") as unknown:
                item.assign(row, _from_start(item, _evaluate(item, key, unknown), self.array, 0))
            code.emit(*loops.one_item(item.body, FIRST + k))
            # A hash, since hot rows are often neighbours.
            owner = code.let((((row >> grain).to(UINT32) * 0x9E37_79B1).to(UINT64) * owners.to(UINT64) >> 32).to(INT64))
            code.store(element(found, k), owner.to(UINT16))
            code.store(element(places, owner), code.load(element(places, owner)) + 1)
        stretch, total = code.let(FIRST // length), code.variable(const(0, INT32))
        with code.count(0, owners, hint="scalar") as owner:
            own = code.load(element(places, owner))
            code.store(element(starts, stretch, owner), total)
            code.store(element(places, owner), total)
            code.assign(total, total + own)
        code.store(element(starts, stretch, owners), total)
        with code.count(0, count, hint="scalar") as k:
            place = element(places, code.load(element(found, k)).to(INT64))
            at = code.load(place)
            code.store(element(order, FIRST + at.to(INT64)), k.to(UINT16))
            code.store(place, at + 1)
        return [code.body], []

    def rewrite(self, body: s.Body) -> s.Body:
        return unshare(body, self.covers)

    def main(self, body: s.Body, loops: Loops) -> s.Body:
        """Its units are the stretches, once for each owner. A chunk is all of one owner's."""
        code, (order, starts, length, _) = Builder(), self.parameters
        mine = Array("mine", INT64, 1, True, Memory.PRIVATE, (_LIST,))
        owner = code.let(FIRST // extent(starts, 0), "owner")
        stretch, at, stop = (code.variable(each) for each in (FIRST % extent(starts, 0) - 1, 0, 0))
        end = code.let(LAST - owner * extent(starts, 0))
        with code.loop() as done:
            count = code.variable(0, "count")
            with code.loop() as full:
                with code.when(at.eq(stop)):
                    code.leave(full, stretch + 1 >= end)
                    code.assign(stretch, stretch + 1)
                    code.assign(at, code.load(element(starts, stretch, owner)).to(INT64))
                    code.assign(stop, code.load(element(starts, stretch, owner + 1)).to(INT64))
                taken, first = code.let((stop - at).apply("minimum", -count + _LIST)), code.let(stretch * length)
                with code.count(0, taken, hint="vector") as k:
                    code.store(element(mine, count + k), first + code.load(element(order, first + at + k)).to(INT64))
                code.assign(at, at + taken)
                code.assign(count, count + taken)
                code.leave(full, count.eq(_LIST))
            code.leave(done, count.eq(0))
            code.emit(*loops.over_list(body, count, lambda code, k: code.load(element(mine, k))))
        return code.body

    def main_step(self, run: Run, slices: tuple[int, int]) -> Step:
        """`slices` count work-items."""
        length = self._length(run)
        stretches, (least, most) = -(-run.items // length), (-(-each * self.owners // length) for each in slices)
        return Step(self.owners * stretches, stretches, run.main.threads, slices=(least, most))

    def steps(self, run: Run) -> tuple[list[Step], list[Step]]:
        return [Step(run.items, self._length(run), run.main.threads, True)], []
