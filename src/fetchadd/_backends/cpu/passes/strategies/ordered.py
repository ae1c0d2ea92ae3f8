"""For a kernel whose work-items must take turns, but only where they touch the same row.

Threads own ranges of the rows. Each goes through the work-items in order, and runs those whose rows are its own.
If the kernel declares a reducer, threads can instead take a share of the work-items each, into copies that are merged
in order. A run of work-items with one row then keeps its state in registers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import field, replace

import numpy as np

from fetchadd._backends.cpu.passes.costs import ARRANGING, STREAMED, Terms
from fetchadd._backends.cpu.passes.items import FIRST, LAST, THREAD
from fetchadd._backends.cpu.passes.strategies.base import Loops, Run, Step, Storage, Strategy, at_run_time
from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder, element
from fetchadd._ir.expressions import Apply, Array, Expr, Layout, Memory, Position, Var, const, extent, select
from fetchadd._ir.rewrite import (
    assigned,
    read,
    renamed,
    results,
    rewrite,
    substitute,
    writes,
)
from fetchadd._model.dtypes import INT64, UINT64
from fetchadd._model.grid import Shape
from fetchadd._model.once import kept
from fetchadd._model.records import record
from fetchadd._passes.dead_code import remove_dead_code
from fetchadd._passes.row_keys import Keyed, is_position, key_variables

_RUN, _BATCH = 16, 512  # work-items whose rows are compared, and filtered, at a time
_STREAM_AHEAD, _ROWS_AHEAD = 384, 24  # work-items between a prefetch and its use
_MOST_OWNERS = 8  # each reads the keys of all its copy's work-items
_FILTERING = 0.8  # nanoseconds for each of those
_DELAY = 0.8  # what a work-item loses on average by waiting for the store of an earlier one
_PAGE = 512  # cells between copies


@record(kw_only=True)
class Ordered(Strategy):
    name = "rows in order"
    in_parts = True
    rows: Keyed = field(repr=False)
    reducer: s.Reducer | None = field(repr=False)
    filters: bool  # each thread lists its own work-items first
    fetches_ahead: bool
    copies: int = at_run_time(1)
    owners: int = at_run_time(1)  # of each copy
    room: int = at_run_time(0)

    @classmethod
    def offer(
        cls, rows: Keyed, reducer: s.Reducer | None, shapes: Mapping[Array, Shape], terms: Terms
    ) -> Ordered | None:
        threads, items, count = terms.threads, terms.items, shapes[rows.arrays[0]][0]
        if not (terms.exclusive and _suits(rows, shapes.__getitem__, items)):
            return None
        size = sum(int(np.prod(shapes[each])) * each.dtype.size for each in rows.arrays)
        # A copy must be cleared and merged, which pays only if it takes many more updates than it has cells.
        most = max(min(items * 2 // size, terms.room // size + 1), 1) if reducer else 1
        copies = next(each for each in range(min(threads, most), 0, -1) if threads % each == 0)
        if (owners := threads // copies) > _MOST_OWNERS:
            return None
        filters = owners > 1 or count > max(items // (8 * copies), 1 << 15)
        misses = items * len(rows.arrays) * terms.machine.miss(size / owners)
        cost = (misses + items * _FILTERING * owners * filters + 3 * (copies - 1) * size * STREAMED) / threads
        return cls(
            array=rows.arrays[0],
            rows=rows,
            reducer=reducer,
            filters=filters,
            fetches_ahead=filters or size > terms.machine.own_cache // 2,
            copies=copies,
            owners=owners,
            room=terms.room,
            cost=cost + ARRANGING,
        )

    @staticmethod
    def cost_without(rows: Keyed, shapes: Mapping[Array, Shape], terms: Terms) -> float:
        """Gives what one plain loop adds, where fewer misses overlap. Nothing waits for a store."""
        size = sum(int(np.prod(shapes[each])) * each.dtype.size for each in rows.arrays)
        if not rows.are_read:
            return terms.items * 0.3 * len(rows.arrays) * terms.machine.miss(size)
        return terms.items * (_DELAY + 1.5 * len(rows.arrays) * terms.machine.miss(size))

    def covers(self, access: s.Access) -> bool:
        return access.place.array in self.rows.arrays

    def words(self) -> list[str]:
        parts = [f"{self.copies} copies, merged in order"] if self.copies > 1 else []
        parts += [f"{self.owners} threads own a range of the rows each"] if self.owners > 1 else []
        return [", and ".join(parts) or "one thread, which looks ahead"]

    @kept
    def parameters(self) -> tuple[Array, Array, Var, Var]:
        return Array("copies", UINT64, 1), Array("offsets", INT64, 1), Var("owners", INT64), Var("share", INT64)

    def fits(self, run: Run) -> bool:
        needed = (self.copies - 1) * int(np.prod(run.shape(self.array))) * 8
        return _suits(self.rows, run.shape, run.items) and needed <= 1.1 * self.room

    def arguments(self, run: Run, storage: Storage) -> list[object]:
        """The first copy is the array itself."""
        cells = int(np.prod(run.shape(self.array)))
        stride = cells + -cells % 8 + _PAGE
        copies = storage.scratch(((self.copies - 1) * stride,), UINT64)
        offsets = np.arange(-1, self.copies - 1) * stride
        offsets[0] = (storage.address(self.array) - copies.ctypes.data) // 8
        return [copies, offsets, self.owners, -(-run.items // self.copies)]

    def repeated(self, body: s.Body) -> set[Expr]:
        return key_variables(body, self.rows.arrays)

    def main_step(self, run: Run, slices: tuple[int, int]) -> Step:
        """Its units are the work-items of each copy's share, once for each owner."""
        share, parts = -(-run.items // self.copies), self.copies * self.owners
        return Step(parts * share, share, parts, True, slices)

    def main(self, body: s.Body, loops: Loops) -> s.Body:
        return loops.by_hand(lambda code, run: _Walk(self, code, run, body, loops.size[0]).write())

    def phases(self, body: s.Body, loops: Loops) -> tuple[list[s.Body], list[s.Body]]:
        if not (reducer := self.reducer):
            return [], []
        code, (copies, offsets, *_) = Builder(), self.parameters
        with code.count(1, extent(offsets, 0), hint="scalar") as copy, code.count(FIRST, LAST, hint="scalar") as row:
            own, other = (_cells(reducer, copies, code.load(element(offsets, each)), row) for each in (0, copy))
            _merge(code, reducer, own, [code.load(each) for each in other])
        return [], [code.body]

    def steps(self, run: Run) -> tuple[list[Step], list[Step]]:
        rows = run.shape(self.array)[0] if self.copies > 1 else 0
        merging = Step(rows, 1 << 13, max(min(run.main.threads, rows >> 13), 1))
        return [], [merging] if self.reducer else []


def _suits(rows: Keyed, shape_of: Callable[[Array], Shape], items: int) -> bool:
    """Tells whether every key can be read with no check, and a negative one means the same row in each array."""
    lengths = {shape_of(each)[0] for each in rows.arrays}
    is_empty = any(0 in shape_of(each) for each in rows.arrays)
    return len(lengths) == 1 and not is_empty and all(shape_of(each)[0] >= items for each in rows.sources)


def _cells(reducer: s.Reducer, table: Array, offset: Expr, row: Expr) -> list[s.Place]:
    return [element(table, offset + row * len(reducer.zero) + k) for k in range(len(reducer.zero))]


def _merge(code: Builder, reducer: s.Reducer, earlier: list[s.Place], later: list[Var]) -> None:
    """Merges a later state into one in memory."""
    given = dict(zip((*reducer.earlier, *reducer.later), (*map(code.load, earlier), *later), strict=True))
    stores = tuple(map(s.Store, earlier, reducer.merged))
    code.emit(*renamed(substitute((*reducer.body, *stores), given.get), assigned(reducer.body)))  # type: ignore[arg-type]


class _Walk:
    """Writes one thread's way through its units."""

    def __init__(
        self, strategy: Ordered, code: Builder, run: Callable[[s.Body, Expr], None], body: s.Body, items: Expr
    ) -> None:
        self.strategy, self.code, self.run, self.reducer, self.items = strategy, code, run, strategy.reducer, items
        self.table, offsets, owners, share = strategy.parameters
        self.rows, copy, owner = extent(strategy.array, 0), code.let(THREAD // owners), code.let(THREAD % owners)
        self.is_first, shift = code.let(FIRST.eq(THREAD * share)), code.let((copy - THREAD) * share)
        self.start, self.stop = code.let(FIRST + shift), code.let(items.apply("minimum", LAST + shift))
        each = code.let((self.rows + owners - 1) // owners)
        self.lowest, self.highest = code.let(owner * each), code.let(self.rows.apply("minimum", (owner + 1) * each))
        # The last owner also takes the keys that are out of range, for which the kernel may have to raise.
        self.reach = code.let(select(owner.eq(owners - 1), ~self.lowest, each - 1).to(UINT64))
        self.copy, self.offset, self.kernel = copy, code.load(element(offsets, copy)), body
        self.body = self._redirected(self._cell) if self.reducer else body

    def write(self) -> None:
        code = self.code
        if self.reducer:
            with code.when(self.is_first & (self.copy > 0)), code.count(self.lowest, self.highest) as row:
                for place, zero in zip(
                    _cells(self.reducer, self.table, self.offset, row), self.reducer.zero, strict=True
                ):
                    code.store(place, zero)
        if self.strategy.filters:
            self._in_batches()
        else:
            self._in_runs()

    def _cell(self, row: Expr, k: Expr) -> s.Place:
        assert self.reducer
        return element(self.table, self.offset + row * len(self.reducer.zero) + k)

    def _redirected(self, place_of: Callable[[Expr, Expr], s.Place]) -> s.Body:
        def change(each: s.Statement) -> s.Body | None:
            if isinstance(each, s.Load | s.Store) and each.place.array is self.strategy.array:
                return (replace(each, place=place_of(*each.place.indices)),)
            return None

        return rewrite(self.kernel, change)

    def _row(self, item: Expr) -> Expr:
        """Works out a work-item's key, with a negative one counted from the end."""
        code = self.code

        def spell(node: Expr) -> Expr:
            if isinstance(node, Apply) and isinstance(source := node.args[0], Layout) and node.op == "load":
                return code.load(element(source.array, item))
            if isinstance(node, Apply):
                return code.let(replace(node, args=tuple(map(spell, node.args))))
            return item if is_position(node) else self.items if isinstance(node, Position) else node

        key = spell(self.strategy.rows.key).to(INT64)
        return code.let(key if self.reducer else select(key < 0, key + self.rows, key))

    def _prefetch_row(self, item: Expr) -> None:
        row = self._row(item)
        for array in self.strategy.rows.arrays:
            place = self._cell(row, const(0)) if self.reducer else element(array, row, *[0] * (array.ndim - 1))
            self.code.emit(s.Prefetch(place, write=False))

    def _prefetch_streams(self, arrays: list[Array], first: Expr, count: int) -> None:
        for array in arrays:
            with self.code.count(0, count * array.dtype.size // 64 or 1, hint="unroll") as line:
                self.code.emit(s.Prefetch(element(array, first + line * (64 // array.dtype.size)), write=False))

    def _streams(self) -> list[Array]:
        """Lists the inputs that every work-item reads at its position."""
        used = read(self.kernel)
        loads = (each.place for each in _unconditional(self.kernel) if isinstance(each, s.Load) and used[each.result])
        found = (each.array for each in loads if len(each.indices) == 1 and is_position(each.indices[0]))
        return [*dict.fromkeys((*self.strategy.rows.sources, *found))]

    def _in_runs(self) -> None:
        code = self.code
        runs = code.let((self.stop - self.start).apply("maximum", 0) // _RUN)
        with code.count(0, runs, hint="scalar") as run, code.block("run") as done:
            first = code.let(self.start + run * _RUN)
            self._prefetch_streams(self._streams(), first + _STREAM_AHEAD, _RUN)
            if self.reducer:
                self._as_one_run(self.reducer, first, done)
            if self.strategy.fetches_ahead:
                with code.when(first + 4 * _RUN <= self.stop), code.count(3 * _RUN, 4 * _RUN, hint="unroll") as k:
                    self._prefetch_row(first + k)
            with code.count(0, _RUN, hint="unroll") as k:
                self.run(self.body, first + k)
        with code.count(self.start + runs * _RUN, self.stop, hint="scalar") as item:
            self.run(self.body, item)

    def _as_one_run(self, reducer: s.Reducer, first: Expr, done: s.Label) -> None:
        """Spares a chain of loads and stores, if the work-items have one row."""
        code, lead = self.code, self._row(first)
        with code.when(self._row(first + (_RUN - 1)).eq(lead) & self._row(first + _RUN // 2).eq(lead)):
            differs = code.variable(0)
            with code.count(0, _RUN, hint="vector") as k:
                code.assign(differs, differs | self._row(first + k) ^ lead)
            with code.when(differs.eq(0) & (lead.to(UINT64) < self.rows.to(UINT64))):
                state = Array("state", UINT64, 1, True, Memory.PRIVATE, (len(reducer.zero),))
                stored, held = (
                    _cells(reducer, self.table, self.offset, lead),
                    _cells(reducer, state, const(0), const(0)),
                )
                # From zero, runs overlap in time. From the state so far, work-items that change nothing do little.
                for place, source, zero in zip(held, stored, reducer.zero, strict=True):
                    code.store(place, code.load(source) if reducer.settles else zero)
                body = self._with_key_of(first, self._redirected(lambda row, k: element(state, k)))
                if reducer.settles:
                    code.leave(done, self._changes(body, first).eq(0))
                with code.count(0, _RUN, hint="unroll") as k:
                    self.run(body, first + k)
                found = [code.load(each) for each in held]
                if reducer.settles:
                    code.emit(*map(s.Store, stored, found))
                else:
                    _merge(code, reducer, stored, found)
                code.leave(done)

    def _with_key_of(self, item: Expr, body: s.Body) -> s.Body:
        """Reads the key once for work-items that are known to share it, so that it is tested once too."""
        key = self.strategy.rows.key
        while isinstance(key, Apply) and key.op == "cast" and key.args[0].dtype.is_integer and key.dtype.bits == 64:
            key = key.args[0]
        if not (isinstance(key, Apply) and key.op == "load"):
            return body
        shared = self.code.load(element(source := self.strategy.rows.sources[0], item))

        def change(each: s.Statement) -> s.Body | None:
            is_key = isinstance(each, s.Load) and each.place.array is source and is_position(each.place.indices[0])
            return (s.Assign(results(each)[0], shared),) if is_key else None

        return rewrite(body, change)

    def _changes(self, body: s.Body, first: Expr) -> Expr:
        """Finds, in vectors, whether any work-item of a run would do anything."""
        code, flag = self.code, element(Array("changes", INT64, 1, True, Memory.PRIVATE, (1,)), 0)
        note = s.Store(flag, const(1))

        def change(each: s.Statement) -> s.Body | None:
            if isinstance(each, s.Require):
                return (s.If((each.value < each.low) | (each.value > each.high), (note,)),)
            if isinstance(each, s.Access) and writes(each):
                return note, *(s.Assign(result, const(0, result.dtype)) for result in results(each))
            return None

        code.store(flag, 0)
        with code.count(0, _RUN, hint="vector") as k:
            self.run(remove_dead_code(rewrite(body, change)), first + k)
        return code.load(flag)

    def _in_batches(self) -> None:
        code, mine = self.code, Array("mine", INT64, 1, True, Memory.PRIVATE, (_BATCH,))
        sources, batches = self.strategy.rows.sources, (self.stop - self.start + (_BATCH - 1)) // _BATCH
        with code.count(0, batches, hint="scalar") as batch, code.block("batch") as done:
            first = code.let(self.start + batch * _BATCH)
            last, nearest = code.let(self.stop.apply("minimum", first + _BATCH)), code.variable(const(-1, UINT64))
            self._prefetch_streams(sources, first + _BATCH, _BATCH)
            with code.count(first, last, hint="vector") as item:
                code.assign(nearest, nearest.apply("minimum", (self._row(item) - self.lowest).to(UINT64)))
            code.leave(done, nearest > self.reach)
            self._prefetch_streams([each for each in self._streams() if each not in sources], first + _BATCH, _BATCH)
            found = code.variable(0, "found")
            with code.count(first, last, hint="scalar") as item:  # with no branch, which would be a guess
                code.store(element(mine, found), item)
                code.assign(found, found + ((self._row(item) - self.lowest).to(UINT64) <= self.reach).to(INT64))
            with code.count(0, code.variable(found), hint="scalar") as k:
                self._prefetch_row(code.load(element(mine, (k + _ROWS_AHEAD).apply("minimum", found - 1))))
                self.run(self.body, code.load(element(mine, k)))


def _unconditional(body: s.Body) -> Iterator[s.Statement]:
    for each in body:
        yield from _unconditional(each.body) if isinstance(each, s.Block) else (each,)
