"""Runs loops whose only effect is combinable updates in batches.

First a vector loop works out the slots and values of a batch, checking all its indices at once. Then the updates
are applied: a run of equal slots as one, the rest one by one, spread over interleaved tables. A batch in which
anything rare happens, such as a negative index, is thrown away and done by the ordinary loop.

A loop that only moves data gains nothing from the vector step, unless there are runs. It takes that step now and
then to look at the indices, and in between updates as it reads.
"""

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace

from fetchadd._errors import Source
from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder, element
from fetchadd._ir.expressions import Apply, Array, Expr, Memory, Var, const, select
from fetchadd._ir.rewrite import (
    all_nodes,
    assigned,
    definitions,
    escapes,
    find,
    inline,
    nodes,
    read,
    rewrite,
    substitute,
    walk,
    with_expressions,
)
from fetchadd._model.dtypes import INT32, INT64, UINT32, accumulator
from fetchadd._passes.cpu.sinks import AHEAD, Buckets, Sink, Tables
from fetchadd._passes.cpu.streams import is_consecutive, streams

BATCH = 256
RUN = 16  # equal slots that are merged at a time
MOST_UPDATES = 8  # for each iteration; a loop with more would take long to compile
STREAM_AHEAD = 2 * BATCH
SAMPLE = 64  # pairs of neighbours that show whether indices repeat
UNSAMPLED = 15  # batches between two looks


def batch_loops(body: s.Body, sinks: Mapping[Array, Sink], short_loops: Container[Var], wide: bool) -> s.Body:
    """`sinks` goes by the tables that stand for them. `wide` says that a slot may need more than 32 bits."""
    uses = read(body) + assigned(body)

    def change(loop: s.Statement) -> s.Body | None:
        if isinstance(loop, s.For) and loop.counter not in short_loops and _suits(loop, sinks):
            inside = read([loop]) + assigned([loop])
            if all(inside[var] >= uses[var] for var in assigned([loop])):  # nothing is carried in or out
                return _Batcher(loop, sinks, wide).write()
        return None

    return rewrite(body, change)


def batched_updates(body: s.Body) -> set[Source | None]:
    """Where in the source the updates are that `batch_loops` has batched."""
    batches = [block for block in find(body, s.Block) if block.label.name == "batch"]
    return {statement.at for statement in walk(batches)}


def _suits(loop: s.For, sinks: Mapping[Array, Sink]) -> bool:
    updates = find(loop.body, s.Atomic)
    harmless = (s.Assign, s.Load, s.If, s.Block, s.Break, s.Fail, s.Atomic)
    return (
        0 < len(updates) <= MOST_UPDATES
        and all(update.place.array in sinks for update in updates)
        and all(isinstance(statement, harmless) for statement in walk(loop.body))
        and not escapes(loop.body)
        and not all(is_consecutive(update.place.indices[0], loop) for update in updates)
    )


@dataclass(frozen=True)
class _Site:
    """One atomic in the loop, and the buffers that hold a batch of its updates."""

    sink: Sink
    slot: Var
    value: Var
    slots: Array
    values: Array
    conditional: bool
    constant: Expr | None  # the value, if it is the same throughout the loop
    only_slot: Expr | None  # likewise; the batch's total then stays in a register
    total: Var


class _Batcher:
    def __init__(self, loop: s.For, sinks: Mapping[Array, Sink], wide: bool) -> None:
        self.loop, self.code = loop, Builder()
        self.sites: dict[s.Statement, _Site] = {}
        self.spread: dict[_Site, Var] = {}  # the distance between interleaved tables, or 0 to use just one
        known, changing = definitions(loop.body), assigned([loop])
        early_exit = bool(find(loop.body, s.Break))

        def steady(expr: Expr) -> Expr | None:
            formula = inline(expr, known)
            return None if formula is None or any(node in changing for node in nodes(formula)) else formula

        for update in find(loop.body, s.Atomic):
            sink, kind = sinks[update.place.array], INT64 if wide else UINT32
            self.sites[update] = _Site(
                sink,
                Var("slot", INT64),
                Var("value", sink.table.dtype),
                Array("slots", kind, 1, True, Memory.PRIVATE, (BATCH + AHEAD,)),
                Array("values", sink.table.dtype, 1, True, Memory.PRIVATE, (BATCH,)),
                early_exit or update not in loop.body,
                steady(update.operands[0]),
                steady(update.place.indices[0]),
                Var("total", sink.table.dtype),
            )

    def _only_moves_data(self) -> bool:
        computed = (node for node in all_nodes(self.loop.body) if isinstance(node, Apply) and node.op != "cast")
        (site, *others) = self.sites.values()
        return (
            not (others or site.only_slot or site.sink.tactic.prefetch or isinstance(site.sink, Buckets))
            and all(each.rare or not site.conditional for each in find(self.loop.body, s.If))
            and not any(arg.dtype.is_float for node in computed for arg in node.args)
            and sum(1 for _ in walk(self.loop.body)) < 40
        )

    def write(self) -> s.Body:
        code, loop, light = self.code, self.loop, self._only_moves_data()
        position, unsampled = code.variable(loop.start, "position"), code.variable(0, "unsampled")
        for site in self.sites.values():
            if site.sink.tactic.adaptive:
                self.spread[site] = code.variable(0, "spread")
        with code.loop() as done, code.block("batch") as batch:
            code.leave(done, position >= loop.stop)
            start = code.variable(position, "start")
            code.assign(position, loop.stop.apply("minimum", start + BATCH))
            with code.when((position - start).eq(BATCH)):
                if light:
                    with code.when(unsampled > 0):
                        code.assign(unsampled, unsampled - 1)
                        self._update_while_reading(start)
                        code.leave(batch)
                with code.when(~self._gather(start)):
                    first = True
                    for update, site in self.sites.items():
                        code.at = update.at
                        if site.only_slot:
                            with code.when(site.sink.reduction.changes(site.total)):
                                code.emit(self._update(site, site.only_slot, site.total))
                            continue
                        if light or site in self.spread:
                            repeats = self._sample(site)
                            code.assign(unsampled, select(repeats < SAMPLE * 7 // 8, UNSAMPLED, 0))
                        self._apply(site, start, first)
                        first = False
                    code.leave(batch)
            code.emit(replace(loop, start=start, stop=position, hint="scalar"))
        return code.body

    def _update(self, site: _Site, slot: Expr, value: Expr, turn: Expr | None = None) -> s.Atomic:
        """Consecutive turns go to different tables."""
        sink, copies = site.sink, site.sink.tactic.copies
        if turn is not None and copies > 1 and isinstance(sink, Tables):
            slot += self.spread.get(site, sink.stride) * (turn & copies - 1)
        return s.Atomic(sink.reduction.partial_op, element(sink.table, slot), (value,))

    def _update_while_reading(self, start: Expr) -> None:
        code = self.code
        with code.count(0, BATCH // RUN, hint="scalar") as run:
            first = code.let(start + run * RUN)
            self._prefetch_streams(first + STREAM_AHEAD)
            with code.count(0, RUN, hint="unroll") as k:

                def change(update: s.Statement) -> s.Body | None:
                    if not isinstance(update, s.Atomic):
                        return None
                    return (self._update(self.sites[update], update.place.indices[0], update.operands[0], k),)

                code.assign(self.loop.counter, first + k)
                code.emit(*rewrite(self.loop.body, change))

    def _sample(self, site: _Site) -> Expr:
        code = self.code
        repeats = code.variable(const(0, INT32))
        with code.count(0, SAMPLE, hint="vector") as k:
            same = code.load(element(site.slots, k)).eq(code.load(element(site.slots, k + 1)))
            code.assign(repeats, repeats + same.to(INT32))
        if site in self.spread and isinstance(site.sink, Tables):
            # Spreading multiplies the cache footprint, so it is worth it only while neighbouring slots repeat.
            code.assign(self.spread[site], select(repeats >= 2, site.sink.stride, 0))
        return repeats

    def _gather(self, start: Expr) -> Expr:
        """Fills the buffers, and returns whether anything rare happened."""
        code, sites = self.code, self.sites
        rare = code.variable(const(0, INT32), "rare")
        for site in sites.values():
            code.assign(site.total, site.sink.reduction.identity)
        with code.count(0, BATCH, hint="vector") as k:
            code.assign(self.loop.counter, start + k)
            for site in sites.values():
                code.assign(site.slot, site.sink.slots)  # the slot that takes updates not made
                code.assign(site.value, site.sink.reduction.identity)
            with code.block("item") as item:
                used = read(self.loop.body)
                loads = [load for load in find(self.loop.body, s.Load) if load.result in used]
                order = {statement: at for at, statement in enumerate(walk(self.loop.body))}

                def visit(body: s.Body) -> s.Body:
                    return tuple(part for statement in body for part in change(statement))

                def change(statement: s.Statement) -> s.Body:
                    inner = Builder(statement.at)
                    if isinstance(statement, s.If) and statement.rare:
                        inner.assign(rare, rare | statement.condition.to(INT32))
                        if loads and order[loads[-1]] > order[statement]:  # which must not go out of range
                            inner.leave(item, statement.condition)
                    elif isinstance(statement, s.Atomic):
                        inner.assign(sites[statement].slot, statement.place.indices[0])
                        inner.assign(sites[statement].value, statement.operands[0])
                    elif isinstance(statement, s.If):
                        inner.emit(replace(statement, body=visit(statement.body), otherwise=visit(statement.otherwise)))
                    elif isinstance(statement, s.Block):
                        inner.emit(replace(statement, body=visit(statement.body)))
                    elif not isinstance(statement, s.Load) or statement in loads:
                        inner.emit(with_expressions(statement, lambda node: _quick_cast(inner, node, rare)))
                    return inner.body

                code.emit(*visit(self.loop.body))
            for site in sites.values():
                if site.only_slot:
                    code.assign(site.total, site.sink.reduction.merge(site.total, site.value, regroup=True))
                    continue
                code.store(element(site.slots, k), site.slot.to(site.slots.dtype))
                if site.constant is None:
                    code.store(element(site.values, k), site.value)
        return rare.ne(0)

    def _apply(self, site: _Site, start: Expr, prefetches: bool) -> None:
        code, sink = self.code, site.sink
        tactic, reduction = sink.tactic, sink.reduction

        def slot_at(k: Expr | int) -> Expr:
            return code.load(element(site.slots, k)).to(INT64)

        def value_at(k: Expr) -> Expr:
            return code.load(element(site.values, k)) if site.constant is None else site.constant

        def update(slot: Expr, value: Expr, turn: Expr | None = None) -> None:
            atomic, skips = self._update(site, slot, value, turn), site.conditional and not isinstance(sink, Tables)
            code.emit(s.If(slot.ne(sink.slots), (atomic,)) if skips else atomic)

        if tactic.prefetch:
            with code.count(0, AHEAD) as k:
                sink.prefetch(code, slot_at(k))
        with code.count(0, BATCH // RUN, hint="scalar") as run:
            first = code.let(run * RUN)
            if prefetches:
                self._prefetch_streams(start + first + STREAM_AHEAD)
            lead = code.load(element(site.slots, first))
            with code.block("run") as merged:
                ends = code.load(element(site.slots, first + RUN - 1)) ^ lead
                with code.when((ends | code.load(element(site.slots, first + RUN // 2)) ^ lead).eq(0)):
                    differs, total = code.variable(lead.like(0)), code.variable(reduction.identity)
                    with code.count(0, RUN, hint="vector") as k:
                        code.assign(differs, differs | code.load(element(site.slots, first + k)) ^ lead)
                        code.assign(total, reduction.merge(total, value_at(first + k), regroup=True))
                    with code.when(differs.eq(0)):
                        update(lead.to(INT64), total)
                        code.leave(merged)
                # Reading the buffers afresh is cheaper than picking lanes out of the vectors above.
                code.emit(s.Reload(site.slots, at=code.at))
                with code.count(0, RUN, hint="unroll" if isinstance(sink, Tables) else "scalar") as k:
                    if tactic.prefetch:
                        sink.prefetch(code, slot_at(first + k + AHEAD))
                    update(slot_at(first + k), value_at(first + k), k)

    def _prefetch_streams(self, item: Expr) -> None:
        """Keeps the inputs flowing while the updates are applied."""
        for hint in streams(self.loop):
            if hint.place.array.contiguous and is_consecutive(hint.place.indices[-1], self.loop):
                for k in range(0, RUN, 64 // hint.place.array.dtype.size):
                    self.code.emit(*substitute((hint,), {self.loop.counter: item + k}.get))  # type: ignore[arg-type]


def _quick_cast(code: Builder, node: Expr, rare: Var) -> Expr | None:
    """Vector units convert floats only to 32-bit integers. Anything larger, and NaN, counts as rare."""
    if not (isinstance(node, Apply) and node.op == "cast" and node.args[0].dtype.is_float):
        return None
    if node.dtype not in (INT32, INT64):
        return None
    value = code.let(node.args[0].to(accumulator(node.args[0].dtype)))
    fits = code.let(abs(value) < 2.0**31)
    code.assign(rare, rare | (~fits).to(INT32))
    return Apply("truncate", (select(fits, value, 0),), INT32).to(node.dtype)
