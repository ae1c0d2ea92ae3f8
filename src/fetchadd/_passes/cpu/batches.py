"""Runs loops whose only effect is combinable updates in batches.

First a vector loop works out the slots and values of a batch, checking all its indices at once. Then the updates
are applied: a run of equal slots as one, the rest one by one, spread over interleaved tables. A batch in which
anything rare happens, such as a negative index, is thrown away and done by the ordinary loop.
"""

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace

from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder, element
from fetchadd._ir.expressions import Apply, Array, Expr, Memory, Var, const, select
from fetchadd._ir.rewrite import (
    assigned,
    definitions,
    escapes,
    find,
    nodes,
    read,
    rewrite,
    substitute,
    transform,
    walk,
    with_expressions,
)
from fetchadd._model.dtypes import INT32, INT64, UINT32, accumulator
from fetchadd._passes.cpu.sinks import AHEAD, Sink, Tables

BATCH = 256
RUN = 16  # equal slots that are merged at a time
MOST_UPDATES = 8  # for each iteration; a loop with more would take long to compile
STREAM_AHEAD = 2 * BATCH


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


def _suits(loop: s.For, sinks: Mapping[Array, Sink]) -> bool:
    updates = find(loop.body, s.Atomic)
    harmless = (s.Assign, s.Load, s.If, s.Block, s.Break, s.Fail, s.Atomic)
    return (
        0 < len(updates) <= MOST_UPDATES
        and all(update.place.array in sinks for update in updates)
        and all(isinstance(statement, harmless) for statement in walk(loop.body))
        and not escapes(loop.body)
        and not all(_is_consecutive(update.place.indices[0], loop) for update in updates)
    )


def _is_consecutive(index: Expr, loop: s.For) -> bool:
    """Whether `index` is the loop's counter plus something that the loop leaves alone."""
    changing, known = assigned([loop]), definitions(loop.body)

    def steady(expr: Expr) -> bool:
        return all(node not in changing or (node in fixed) for node in nodes(expr))

    fixed: set[Expr] = set()
    for statement in walk(loop.body):
        if isinstance(statement, s.Assign) and statement.result in known and steady(statement.value):
            fixed.add(statement.result)
    while index is not loop.counter:
        if isinstance(index, Var) and index in known:
            index = known[index]
        elif isinstance(index, Apply) and index.op == "add" and any(map(steady, index.args)):
            index = index.args[steady(index.args[0])]
        else:
            return False
    return True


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


class _Batcher:
    def __init__(self, loop: s.For, sinks: Mapping[Array, Sink], wide: bool) -> None:
        self.loop, self.code = loop, Builder()
        self.sites: dict[s.Statement, _Site] = {}
        self.spread: dict[_Site, Var] = {}
        known, changing = definitions(loop.body), assigned([loop])
        early_exit = bool(find(loop.body, s.Break))
        for update in find(loop.body, s.Atomic):
            sink, kind = sinks[update.place.array], INT64 if wide else UINT32
            value = transform(update.operands[0], known.get)  # type: ignore[arg-type]
            self.sites[update] = _Site(
                sink,
                Var("slot", INT64),
                Var("value", sink.table.dtype),
                Array("slots", kind, 1, True, Memory.PRIVATE, (BATCH + AHEAD,)),
                Array("values", sink.table.dtype, 1, True, Memory.PRIVATE, (BATCH,)),
                early_exit or update not in loop.body,
                None if any(node in changing for node in nodes(value)) else value,
            )

    def write(self) -> s.Body:
        code, loop = self.code, self.loop
        position = code.variable(loop.start, "position")
        for site in self.sites.values():
            if site.sink.tactic.adaptive:
                self.spread[site] = code.variable(0, "spread")
        with code.loop() as done, code.block("batch") as batch:
            code.leave(done, position >= loop.stop)
            start = code.variable(position, "start")
            code.assign(position, loop.stop.apply("minimum", start + BATCH))
            with code.when((position - start).eq(BATCH)):
                with code.when(~self._gather(start)):
                    for number, (update, site) in enumerate(self.sites.items()):
                        code.at = update.at
                        self._apply(site, start, streams=number == 0)
                    code.leave(batch)
            code.emit(replace(loop, start=start, stop=position, hint="scalar"))
        return code.body

    def _gather(self, start: Expr) -> Expr:
        """Fills the buffers, and returns whether anything rare happened."""
        code, sites = self.code, self.sites
        rare = code.variable(const(0, INT32), "rare")
        with code.count(0, BATCH, hint="vector") as k:
            code.assign(self.loop.counter, start + k)
            for site in sites.values():
                code.assign(site.slot, site.sink.slots)  # the slot that takes updates not made
                code.assign(site.value, site.sink.reduction.identity)
            with code.block("item") as item:
                loads = find(self.loop.body, s.Load)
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
                    else:
                        inner.emit(with_expressions(statement, lambda node: _quick_cast(inner, node, rare)))
                    return inner.body

                code.emit(*visit(self.loop.body))
            for site in sites.values():
                code.store(element(site.slots, k), site.slot.to(site.slots.dtype))
                if site.constant is None:
                    code.store(element(site.values, k), site.value)
        return rare.ne(0)

    def _apply(self, site: _Site, start: Expr, streams: bool) -> None:
        code, sink = self.code, site.sink
        tactic, reduction = sink.tactic, sink.reduction

        def slot_at(k: Expr | int) -> Expr:
            return code.load(element(site.slots, k)).to(INT64)

        def value_at(k: Expr) -> Expr:
            return code.load(element(site.values, k)) if site.constant is None else site.constant

        def update(slot: Expr, value: Expr, offset: Expr | None = None) -> None:
            atomic = s.Atomic(reduction.partial_op, element(sink.table, slot if offset is None else slot + offset), (value,))
            skips = site.conditional and not isinstance(sink, Tables)
            code.emit(s.If(slot.ne(sink.slots), (atomic,)) if skips else atomic)

        stride = self.spread.get(site) or (sink.stride if isinstance(sink, Tables) else const(0))
        if site in self.spread:
            # Spreading multiplies the cache footprint, so it is worth it only while neighbouring slots repeat.
            repeats = code.variable(const(0, INT32))
            with code.count(0, 64, hint="vector") as k:
                same = code.load(element(site.slots, k)).eq(code.load(element(site.slots, k + 1)))
                code.assign(repeats, repeats + same.to(INT32))
            assert isinstance(sink, Tables)
            code.assign(self.spread[site], select(repeats >= 2, sink.stride, 0))
        if tactic.prefetch:
            with code.count(0, AHEAD) as k:
                sink.prefetch(code, slot_at(k))
        with code.count(0, BATCH // RUN, hint="scalar") as run:
            first = code.let(run * RUN)
            if streams:
                self._prefetch_streams(start + first + STREAM_AHEAD)
            lead = code.load(element(site.slots, first))
            differs = code.variable(lead.like(0))
            with code.count(0, RUN) as k:
                code.assign(differs, differs | code.load(element(site.slots, first + k)) ^ lead)
            with code.when(differs.eq(0)):
                total = code.variable(reduction.identity)
                with code.count(0, RUN) as k:
                    code.assign(total, reduction.merge(total, value_at(first + k), regroup=True))
                update(lead.to(INT64), total)
            with code.otherwise():
                # Reading the buffers afresh is cheaper than picking lanes out of the vectors above.
                code.emit(s.Reload(site.slots, at=code.at))
                with code.count(0, RUN, hint="" if isinstance(sink, Tables) else "scalar") as k:
                    if tactic.prefetch:
                        sink.prefetch(code, slot_at(first + k + AHEAD))
                    offset = stride * (k & tactic.copies - 1) if tactic.copies > 1 else None
                    update(slot_at(first + k), value_at(first + k), offset)

    def _prefetch_streams(self, item: Expr) -> None:
        """Keeps the inputs flowing while the updates are applied."""
        loop, known = self.loop, definitions(self.loop.body)
        changing = assigned(loop.body)
        seen = set()
        for load in find(loop.body, s.Load):
            array = load.place.array
            indices = tuple(transform(index, known.get) for index in load.place.indices)  # type: ignore[arg-type]
            plain = not any(node in changing for node in nodes(*indices))
            if plain and array.contiguous and array not in seen and indices and _is_consecutive(indices[-1], loop):
                seen.add(array)
                for k in range(0, RUN, 64 // array.dtype.size):
                    hint = s.Prefetch(replace(load.place, indices=indices), write=False)
                    self.code.emit(*substitute((hint,), {loop.counter: item + k}.get))  # type: ignore[arg-type]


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
