"""Runs a loop over work-items a block at a time: without the checks that the block's bounds rule out, in vector
lanes if that pays, and with its updates held back.

Held updates are applied after the block: a run of equal slots as one, the rest one by one, fetched ahead or spread over
interleaved tables. A loop that only moves data gains nothing from that unless there are runs, so it looks for them now
and then, and in between updates as it reads.
"""

from collections.abc import Mapping
from dataclasses import replace

from fetchadd._backends.cpu.passes.checks import without_checks
from fetchadd._backends.cpu.passes.interior import Interior
from fetchadd._backends.cpu.passes.lanes import in_lanes
from fetchadd._backends.cpu.passes.remarks import remark
from fetchadd._backends.cpu.passes.row_ends import aligned, end_of_lanes, with_masked_tail
from fetchadd._backends.cpu.passes.speculation import speculated
from fetchadd._backends.cpu.passes.strategies.base import Sink
from fetchadd._backends.cpu.passes.strategies.buckets import AHEAD, Buckets
from fetchadd._backends.cpu.passes.strategies.tables import COPIES
from fetchadd._backends.cpu.passes.variant import BATCH, WIDEST, Variant
from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder, element
from fetchadd._ir.expressions import TRUE, Apply, Array, Expr, Memory, Var, const, select
from fetchadd._ir.rewrite import (
    all_nodes,
    assigned,
    contains,
    definitions,
    find,
    inline,
    nodes,
    renamed,
    rewrite,
    size,
    substitute,
    walk,
)
from fetchadd._model.dtypes import INT32, INT64, UINT32
from fetchadd._model.records import record
from fetchadd._passes.streams import at_start, is_consecutive, streams

RUN = WIDEST  # equal slots that are merged at a time
_BLOCK = 1024  # work-items between two tests of the bounds, when no updates are held
_SMALL = 60  # statements
_MOST_SITES = 8  # a loop with more would take long to compile
_MOST_STRIPS = 32
_STREAM_AHEAD = 2 * BATCH
_SAMPLE = 64  # pairs of neighbours that show whether indices repeat
_UNSAMPLED = 15  # batches between two looks


def in_blocks(loop: s.For, inner: Interior | None, sinks: Mapping[Array, Sink], width: int, variant: Variant) -> s.Body:
    """`sinks` goes by the tables that stand for them. `width` is the lanes of a vector, or 0 to keep the items' order.

    With an `inner` part, only that runs in blocks.
    """
    code, start, stop = Builder(), Var("start", INT64), Var("stop", INT64)
    copy = replace(loop, start=start, stop=stop, body=inner.body if inner else loop.body)
    (renewed,) = renamed((copy,), assigned([copy]))
    assert isinstance(renewed, s.For)
    with code.aside() as test:
        body, holds = without_checks(code, renewed, (start, stop))
    fast, nested = replace(renewed, body=body), contains(body, s.For, s.Loop)
    batch = _Batch(fast, sinks, width, variant.wide) if width else None
    batch = batch if batch and batch.sites else None
    vector = in_lanes(fast, width) if width and not batch else None
    tail = with_masked_tail(fast, vector, width) if vector and variant.rank - variant.rows > 1 else None
    if not (vector or batch):
        if holds is TRUE and not inner:
            return (replace(fast, start=loop.start, stop=loop.stop),)
        if nested and size(body) > _SMALL and not inner:  # whose own checks are few beside those of its loops
            return (loop,)
        fast, nested = replace(fast, hint="items" if nested else ""), False

    first, last = (inner.start, inner.stop) if inner else (loop.start, loop.stop)
    position = code.variable(loop.start, "position")
    if batch:
        batch.begin(code)
    with code.loop() as done:
        code.leave(done, position >= loop.stop)
        code.assign(start, position)
        rest = code.variable(start, "rest")
        code.assign(position, first)
        with code.when(start >= first):
            end = code.let(last.apply("minimum", start + (BATCH if batch else _BLOCK)))
            code.assign(position, select(end < last, end, loop.stop))
            code.assign(
                stop, start + (end - start & -WIDEST) if batch else end if tail else end_of_lanes(vector, start, end)
            )
            code.emit(*test)
            with code.when((start < stop) & holds):
                code.assign(rest, stop)
                code.emit(*(batch.write(rest) if batch else tail or (aligned(vector) if vector else (fast,))))
        with code.block("checked"):
            code.emit(replace(loop, start=rest, stop=position, hint="scalar" if nested else "cold"))
    return code.body


@record()
class _Site:
    """One atomic in the loop, and the buffers that hold a batch of its updates."""

    sink: Sink
    slots: Array
    values: Array
    conditional: bool
    constant: Expr | None  # the value, if it is the same throughout the loop
    only_slot: Expr | None  # likewise; the batch then makes one update
    spread: Var  # the distance between interleaved tables, or 0 to use just one
    first_slot: Expr | None  # if the others follow it, so that the batch is a strip, which is applied in vectors


class _Batch:
    def __init__(self, loop: s.For, sinks: Mapping[Array, Sink], width: int, wide: bool) -> None:
        self.loop, self.code, self.unsampled = loop, Builder(), Var("unsampled", INT64)
        self.sites: dict[s.Statement, _Site] = {}
        known, changing = definitions(loop.body), assigned([loop])
        repeated = {each for inner in walk(loop.body) if isinstance(inner, s.For | s.Loop) for each in walk([inner])}
        updates = [each for each in find(loop.body, s.Atomic) if each.place.array in sinks and each not in repeated]
        is_plain = not contains(loop.body, s.Break)
        along = [each for each in updates if is_consecutive(each.place.indices[0], loop)]
        # LLVM makes vectors of one row of updates by itself, but not of rows that overlap, as in a stencil's adjoint.
        overlap = len({each.place.array for each in along}) < len(along) <= _MOST_STRIPS
        firsts = {each: at_start(each.place.indices[0], loop) for each in along if each in loop.body}
        strips = {each: first for each, first in firsts.items() if first and overlap and is_plain}
        if len(updates) - len(strips) > _MOST_SITES or (len(along) == len(updates) and not strips):
            return

        def steady(expr: Expr) -> Expr | None:
            formula = inline(expr, known)
            return None if formula is None or any(node in changing for node in nodes(formula)) else formula

        for update in updates:
            sink = sinks[update.place.array]
            conditional = not is_plain or update not in loop.body
            only_slot = steady(update.place.indices[0])
            self.sites[update] = _Site(
                sink,
                Array("slots", INT64 if wide else UINT32, 1, True, Memory.PRIVATE, (BATCH + AHEAD + 8,)),
                Array("values", sink.table.dtype, 1, True, Memory.PRIVATE, (BATCH,)),
                conditional,
                None if conditional and (only_slot or sink.takes_any_slot) else steady(update.operands[0]),
                only_slot,
                Var("spread", INT64),
                strips.get(update),
            )
        gather = self._gather()
        # Holding an update back has its cost, which only a few are sure to repay: by merged runs or overlapping misses.
        sites = self.sites.values()
        worthwhile = not repeated and (len(sites) <= 2 or any(site.sink.fetches_ahead for site in sites))
        toll = 0 if worthwhile else 4 * sum(not (site.only_slot or site.first_slot) for site in sites)
        buffers = [array for site in sites for array in (site.slots, site.values)]
        misses = Array("misses", UINT32, 1, True, Memory.PRIVATE, (BATCH,))
        bold = speculated(gather, buffers, misses)
        vector = bold and in_lanes(bold, width, [*buffers, misses], toll)
        self.misses = misses if vector else None
        if vector:
            remark(
                "batched checks",
                f"checks on the data are gathered in the lanes, and tested once for {BATCH} work-items",
            )
        vector = vector or in_lanes(gather, width, buffers, toll)
        self.gather = vector or gather
        if not (
            vector
            or strips
            or (worthwhile and (self._only_moves_data() or any(site.sink.fetches_ahead for site in sites)))
        ):
            self.sites = {}

    def _only_moves_data(self) -> bool:
        body, (site, *others) = self.loop.body, self.sites.values()
        computed = (node for node in all_nodes(body) if isinstance(node, Apply) and node.op != "cast")
        return (
            not (
                others
                or site.conditional
                or site.only_slot
                or site.sink.fetches_ahead
                or isinstance(site.sink, Buckets)
            )
            and all(isinstance(each, s.Assign | s.Load | s.If | s.Fail) or each in self.sites for each in walk(body))
            and not any(arg.dtype.is_float for node in computed for arg in node.args)
            and size(body) < 24
        )

    def begin(self, code: Builder) -> None:
        for var in (self.unsampled, *(site.spread for site in self.sites.values())):
            code.assign(var, 0)

    def write(self, rest: Var) -> s.Body:
        """Runs the loop's rounds. If it cannot, it sets `rest` to the first of them."""
        code, light = self.code, self._only_moves_data()
        count = code.let(self.loop.stop - self.loop.start)
        with code.block("batch") as batch:
            if light:
                with code.when(self.unsampled > 0):
                    code.assign(self.unsampled, self.unsampled - 1)
                    self._update_while_reading(count)
                    code.leave(batch)
            code.emit(self.gather)
            if self.misses:
                missed = code.variable(const(0, UINT32))
                with code.count(0, count, hint="vector") as k:
                    code.assign(missed, missed | code.load(element(self.misses, k)))
                with code.when(missed.ne(0), rare=True):
                    code.assign(rest, self.loop.start)
                    code.leave(batch)
            first = True
            for update, site in self.sites.items():
                code.at = update.at
                if site.only_slot:
                    self._apply_total(site, site.only_slot, count)
                    continue
                if site.first_slot:
                    slot = code.let(site.first_slot)
                    with code.count(0, count, hint="vector") as k:
                        self._update(site, slot + k, self._value(site, k))
                    continue
                if light or site.sink.spread(const(0)):
                    repeats = self._sample(site)
                    code.assign(site.spread, site.sink.spread(repeats) or 0)
                    code.assign(self.unsampled, select(repeats < _SAMPLE * 7 // 8, _UNSAMPLED, 0))
                self._apply(site, count, first)
                first = False
        return code.body

    def _gather(self) -> s.For:
        code, loop = Builder(), self.loop
        held = {update: (Var("slot", INT64), Var("value", site.values.dtype)) for update, site in self.sites.items()}

        def change(update: s.Statement) -> s.Body | None:
            if not (isinstance(update, s.Atomic) and update in held):
                return None
            return s.Assign(held[update][0], update.place.indices[0]), s.Assign(held[update][1], update.operands[0])

        for update, site in self.sites.items():
            if site.conditional:
                code.assign(held[update][0], 0 if site.sink.takes_any_slot else site.sink.reduction.slots)
                code.assign(held[update][1], site.sink.reduction.identity)
        code.emit(*rewrite(loop.body, change))
        k = code.let(loop.counter - loop.start)
        for update, site in self.sites.items():
            if not (site.only_slot or site.first_slot):
                code.store(element(site.slots, k), held[update][0].to(site.slots.dtype))
            if site.constant is None:
                code.store(element(site.values, k), held[update][1])
        return replace(loop, body=code.body)

    def _update(self, site: _Site, slot: Expr, value: Expr, turn: Expr | None = None) -> None:
        """Consecutive turns go to different tables."""
        code, sink = self.code, site.sink
        shift = site.spread * (turn & COPIES - 1) if turn is not None and sink.spread(turn) else None
        slot, value = code.let(slot), code.let(value)
        with code.aside() as update:
            sink.update(code, slot, value, shift)
        skips = site.conditional and not sink.takes_any_slot
        code.emit(*([s.If(slot.ne(sink.reduction.slots), tuple(update), at=code.at)] if skips else update))

    def _update_while_reading(self, count: Expr) -> None:
        code, loop = self.code, self.loop
        with code.count(0, count // RUN, hint="scalar") as run:
            first = code.let(loop.start + run * RUN)
            self._prefetch_streams(first + _STREAM_AHEAD)
            with code.count(0, RUN, hint="unroll") as k:

                def change(update: s.Statement) -> s.Body | None:
                    if not isinstance(update, s.Atomic):
                        return None
                    with code.aside() as spelt:
                        self._update(self.sites[update], update.place.indices[0], update.operands[0], k)
                    return tuple(spelt)

                work = (s.Assign(loop.counter, first + k), *rewrite(loop.body, change))
                code.emit(*renamed(work, assigned(work)))

    def _sample(self, site: _Site) -> Expr:
        code = self.code
        repeats = code.variable(const(0, INT32))
        with code.count(0, _SAMPLE, hint="vector") as k:
            same = code.load(element(site.slots, k)).eq(code.load(element(site.slots, k + 1)))
            code.assign(repeats, repeats + same.to(INT32))
        return code.let(repeats.to(INT64))

    def _value(self, site: _Site, k: Expr) -> Expr:
        return self.code.load(element(site.values, k)) if site.constant is None else site.constant

    def _apply_total(self, site: _Site, slot: Expr, count: Expr) -> None:
        code, reduction = self.code, site.sink.reduction
        total = code.variable(reduction.identity)
        with code.count(0, count, hint="vector") as k:
            code.assign(total, reduction.merge(total, self._value(site, k), regroup=True))
        with code.when(reduction.changes(total)):
            site.sink.update(code, code.let(slot), total)

    def _apply(self, site: _Site, count: Expr, prefetches: bool) -> None:
        code, sink, reduction = self.code, site.sink, site.sink.reduction

        def slot_at(k: Expr | int) -> Expr:
            return code.load(element(site.slots, k)).to(INT64)

        if sink.fetches_ahead:
            with code.count(0, AHEAD, hint="scalar") as k:
                sink.prefetch(code, slot_at(k))
        with code.count(0, count // RUN, hint="scalar") as run:
            first = code.let(run * RUN)
            if prefetches:
                self._prefetch_streams(self.loop.start + first + _STREAM_AHEAD)
            lead = code.load(element(site.slots, first))
            with code.block("run") as merged:
                ends = code.load(element(site.slots, first + RUN - 1)) ^ lead
                with code.when((ends | code.load(element(site.slots, first + RUN // 2)) ^ lead).eq(0)):
                    differs, total = code.variable(lead.like(0)), code.variable(reduction.identity)
                    with code.count(0, RUN, hint="vector") as k:
                        code.assign(differs, differs | code.load(element(site.slots, first + k)) ^ lead)
                        code.assign(total, reduction.merge(total, self._value(site, first + k), regroup=True))
                    with code.when(differs.eq(0)):
                        self._update(site, lead.to(INT64), total)
                        code.leave(merged)
                # Reading the buffers afresh is cheaper than picking lanes out of the vectors above.
                code.emit(s.Reload(site.slots, at=code.at))
                short = not isinstance(sink, Buckets) and len(self.sites) <= 2
                with code.count(0, RUN // (RUN if short else COPIES), hint="scalar") as part:
                    with code.count(
                        0, RUN if short else COPIES, hint="scalar" if isinstance(sink, Buckets) else "unroll"
                    ) as k:
                        at = code.let(first + part * COPIES + k)
                        if sink.fetches_ahead:
                            sink.prefetch(code, slot_at(at + AHEAD))
                        self._update(site, slot_at(at), self._value(site, at), k)

    def _prefetch_streams(self, item: Expr) -> None:
        """Keeps the inputs flowing while the updates are applied."""
        for hint in streams(self.loop):
            if hint.place.array.contiguous and is_consecutive(hint.place.indices[-1], self.loop):
                for k in range(0, RUN, 64 // hint.place.array.dtype.size):
                    self.code.emit(*substitute((hint,), {self.loop.counter: item + k}.get))  # type: ignore[arg-type]
