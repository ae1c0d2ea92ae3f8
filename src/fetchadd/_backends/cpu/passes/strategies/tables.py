"""Each thread updates a table of its own, and the tables are merged at the end.

A table covers the whole target, or a window of it in which a sample found that thread's share of the updates. What
falls outside a window goes to the target atomically. A thread clears its table at its first chunk, so the memory is
near that thread, and one that never gets a chunk costs nothing.
"""

from __future__ import annotations

from dataclasses import field
from typing import Any

import numpy as np

from fetchadd._backends.cpu.passes.costs import ARRANGING, FIRST_CACHE, STREAMED, Demand, Terms
from fetchadd._backends.cpu.passes.items import FIRST, LAST, THREAD
from fetchadd._backends.cpu.passes.strategies.base import Loops, Run, Sink, Step, Storage, at_run_time
from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder, element
from fetchadd._ir.expressions import Array, Expr, Memory, Var, const, extent, select
from fetchadd._model.dtypes import INT64, UINT64
from fetchadd._model.once import kept
from fetchadd._model.records import record
from fetchadd._passes.combining import Reduction

COPIES = 4  # interleaved tables of one thread, when it has more than one
_PADDING = 192  # bytes between tables, so that no two share a cache line or a cache set
_PIECE = 512  # slots that are merged at a time
_SWEEP = 16 << 10  # slots of all tables that are worth another thread's while to merge, since it is still awake
# A thread's record. Its state is 0 before its first chunk, 1 after, and 2 if its table is the target itself.
_STATE, _OFFSET, _LOW, _SIZE = range(4)


@record(kw_only=True)
class Tables(Sink):
    name = "private copies"
    exclusive: bool
    windowed: bool = False
    windows: Any = field(default=None, compare=False, repr=False)  # the first slot and the size of each thread's
    copies: int = at_run_time(1)
    in_place: bool = at_run_time(False)  # the first thread's table is the target itself
    slots: int = at_run_time(0)
    room: int = at_run_time(0)

    @classmethod
    def offer(cls, reduction: Reduction, demand: Demand, terms: Terms, windows: Any = None) -> Tables | None:
        size, threads, machine = reduction.dtype.size, terms.threads, terms.machine
        slots = demand.slots if windows is None else int(windows[:, 1].max())
        total = demand.slots * threads if windows is None else int(windows[:, 1].sum())
        large = slots * size > machine.own_cache // 2 + _PADDING
        same_form = reduction.dtype is reduction.target.dtype and reduction.is_flat and not reduction.keyed
        in_place = large and same_form and terms.exclusive and windows is None
        extra = (total - in_place * slots) * size + threads * _PADDING
        if extra > terms.room or not demand.slots or (in_place and threads == 1):
            return None
        roomy = COPIES * slots * size <= machine.own_cache + _PADDING
        copies = COPIES if roomy and demand.updates >= 8 * COPIES * total and COPIES * extra <= terms.room else 1
        updates = demand.applying * (1 if windows is None else 1.3) + demand._replace(slots=slots).misses(machine, size)
        updates *= 0.8 if copies > 1 else 1  # repeated slots no longer wait for each other
        sweeps = (3 * copies * extra + 2 * min(total, demand.slots) * reduction.target.dtype.size) * STREAMED
        return cls(
            reduction=reduction,
            exclusive=terms.exclusive,
            windowed=windows is not None,
            fetches_ahead=demand._replace(slots=slots).is_far(machine, size),
            windows=windows,
            copies=copies,
            in_place=in_place,
            slots=slots,
            room=terms.room,
            cost=(updates + sweeps * (1 if large else 0.4)) / threads + ARRANGING,
        )

    @staticmethod
    def windows_for(demand: Demand, threads: int) -> Any:
        """None unless they would be much smaller than the target."""
        if not demand.sample:
            return None
        lows, highs = demand.sample[:2]
        edges = np.arange(threads + 1) * (len(lows) - 1) / threads
        parts = [slice(int(a), int(np.ceil(b)) + 1) for a, b in zip(edges, edges[1:], strict=False)]  # noqa: RUF007
        low, high = np.array([(lows[part].min(), highs[part].max()) for part in parts]).T
        low, margin = np.minimum(low, high), np.maximum(high - low, 0) // 32 + 64
        low, high = np.maximum(low - margin, 0), np.minimum(high + margin, demand.slots)
        return np.stack([low, high - low], 1) if (high - low).sum() < 0.7 * threads * demand.slots else None

    @property
    def in_parts(self) -> bool:  # type: ignore[override]
        return self.windowed

    def words(self) -> list[str]:
        if self.windowed:
            first = f"each thread has a window of up to {self.slots:,} slots, where a sample found its updates"
        else:
            first = f"each thread has its own {self.slots:,} slots, merged at the end"
        return [first, *[f"{self.copies} interleaved tables hide the delay of repeated indices"] * (self.copies > 1)]

    @kept
    def parameters(self) -> tuple[Array, Array, Var, Var, Var]:
        numbers = Var("copies", INT64), Var("stride", INT64), Var("patience", INT64)
        return Array("tables", self.reduction.dtype, 1), Array("records", INT64, 2), *numbers

    @kept
    def _mine(self) -> tuple[Var, Var, Var]:
        return Var("offset", INT64), Var("low", INT64), Var("size", INT64)

    def _sizes(self, run: Run) -> tuple[list[int], int]:
        """Of each thread's table, and the distance between copies."""
        slots, size = self.reduction.count(run.shape(self.reduction.target)), self.reduction.dtype.size
        sizes = self.windows[:, 1].tolist() if self.windowed else [slots] * run.main.threads
        return sizes, max(sizes) + -max(sizes) % (64 // size) + _PADDING // size

    def fits(self, run: Run) -> bool:
        sizes, stride = self._sizes(run)
        needed = (len(sizes) - self.in_place) * self.copies * stride * self.reduction.dtype.size
        return self.windowed or needed <= 1.1 * self.room

    def arguments(self, run: Run, storage: Storage) -> list[Any]:
        (sizes, stride), dtype = self._sizes(run), self.reduction.dtype
        records, end = np.zeros((len(sizes), 16), np.int64), 0
        for thread, size in enumerate(sizes):
            records[thread, _OFFSET], records[thread, _SIZE] = end, size
            if thread or not self.in_place:
                end += self.copies * stride if self.copies > 1 else size + -size % 64 + _PADDING // dtype.size
        tables = storage.scratch((end,), dtype)
        if self.windowed:
            records[:, _LOW] = self.windows[:, 0]
        if self.in_place:
            records[0, :2] = 2, (storage.address(self.reduction.target) - tables.ctypes.data) // dtype.size
        # Spreading multiplies the cache footprint, so it is worth it only while neighbouring slots repeat.
        patience = 2 * (COPIES * stride * dtype.size > FIRST_CACHE)
        return [tables, records, self.copies, stride * (self.copies > 1), patience]

    @property
    def is_reusable(self) -> bool:
        return not self.in_place

    def at(self, position: Expr) -> s.Place:
        return element(self.parameters[0], position)

    def record(self, code: Builder, thread: Expr) -> list[Expr]:
        return [code.load(element(self.parameters[1], thread, k)) for k in range(4)]

    def start(self, code: Builder) -> None:
        (_, records, copies, stride, _), (state, *mine) = self.parameters, self.record(code, THREAD)
        for variable, value in zip(self._mine, mine, strict=True):
            code.assign(variable, value)
        with code.when(state.eq(0)):
            code.store(element(records, THREAD, _STATE), 1)
            with code.count(0, (copies - 1) * stride + mine[2], hint="vector") as k:
                code.store(self.at(mine[0] + k), self.reduction.identity)

    def place(self, slot: Expr) -> s.Place:
        offset, low, _ = self._mine
        return self.at((offset - low if self.windowed else offset) + slot)

    def update(self, code: Builder, slot: Expr, value: Expr, shift: Expr | None = None) -> None:
        _, low, size = self._mine
        with code.aside() as inside:
            place = self.place(slot if shift is None else slot + shift)
            code.store(place, self.reduction.merge(code.load(place), value))
        with code.aside() as outside:
            self.reduction.commit(code, slot, value)
        strays = (slot - low).to(UINT64) >= size.to(UINT64)
        code.emit(*([s.If(strays, tuple(outside), tuple(inside), rare=True)] if self.windowed else inside))

    def prefetch(self, code: Builder, slot: Expr) -> None:
        code.emit(s.Prefetch(self.place(slot), write=True))

    def spread(self, repeats: Expr) -> Expr | None:
        *_, stride, patience = self.parameters
        return None if self.fetches_ahead else select(repeats >= patience, stride, 0)

    @property
    def takes_any_slot(self) -> bool:
        return not self.windowed

    def phases(self, body: s.Body, loops: Loops) -> tuple[list[s.Body], list[s.Body]]:
        """The merge's units are the target's slots. It gathers all tables' terms first, so as to round once.

        The last phase clears a thread's state, for the next launch.
        """
        code, reduction, (_, records, copies, stride, _) = Builder(), self.reduction, self.parameters
        totals = Array("totals", reduction.dtype, 1, True, Memory.PRIVATE, (_PIECE,))
        with code.count(0, (LAST - FIRST + (_PIECE - 1)) // _PIECE, hint="scalar") as piece:
            start = code.let(FIRST + piece * _PIECE)
            stop, found = code.let(LAST.apply("minimum", start + _PIECE)), code.variable(0, "found")
            with code.count(0, extent(records, 0), hint="scalar") as thread:
                state, offset, low, size = self.record(code, thread)
                first, last = code.let(start.apply("maximum", low)), code.let(stop.apply("minimum", low + size))
                with code.when(state.eq(1) & (first < last)):
                    with code.when(found.eq(0)), code.count(0, _PIECE, hint="vector") as k:
                        code.store(element(totals, k), reduction.identity)
                    code.assign(found, 1)
                    with code.count(0, copies, hint="scalar") as copy, code.count(first, last, hint="vector") as slot:
                        total, term = element(totals, slot - start), self.at(offset - low + copy * stride + slot)
                        code.store(total, reduction.merge(code.load(total), code.load(term)))
            with code.when(found.ne(0)), code.count(start, stop, hint="vector") as slot:
                merged = code.load(element(totals, slot - start))
                if self.exclusive and not reduction.keyed:
                    reduction.commit(code, slot, merged, atomically=False)
                else:
                    with code.when(reduction.changes(merged)):
                        reduction.commit(code, slot, merged, atomically=not self.exclusive)
        return [], [code.body, (s.Store(element(records, FIRST, _STATE), const(0)),)]

    def merging(self, run: Run) -> Step:
        """Gives a step over the target's slots, for code that reads all the tables."""
        slots, tables = self.reduction.count(run.shape(self.reduction.target)), self.copies * run.main.threads
        chunk = max(_SWEEP // (1 if self.windowed else tables) // _PIECE, 1) * _PIECE
        return Step(slots, chunk, max(min(run.main.threads, slots // chunk), 1))

    def steps(self, run: Run) -> tuple[list[Step], list[Step]]:
        return [], [self.merging(run), Step(len(self._sizes(run)[0]), 1, 1)]
