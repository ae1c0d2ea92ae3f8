"""From the front end's program to a task that the CPU back end can spell."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from fetchadd._backends.cpu.passes.batches import in_blocks
from fetchadd._backends.cpu.passes.checks import hoist_checks
from fetchadd._backends.cpu.passes.groups import cut_into_regions
from fetchadd._backends.cpu.passes.interior import Interior, interior
from fetchadd._backends.cpu.passes.items import FIRST, LAST, STEP
from fetchadd._backends.cpu.passes.rows import by_length, earlier_prefetches, prefetches
from fetchadd._backends.cpu.passes.strategies.base import Sink, Strategy
from fetchadd._backends.cpu.passes.unrolling import unroll
from fetchadd._backends.cpu.passes.variant import Effort, Variant, along_row
from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import Array, Expr, Var, const, extents, product, unravel
from fetchadd._ir.rewrite import accesses, assigned, find, renamed, rewrite, size
from fetchadd._ir.verifier import verify
from fetchadd._model.dtypes import BOOL, INT64
from fetchadd._model.grid import Shape
from fetchadd._model.memory import Order
from fetchadd._passes.addresses import flatten_places
from fetchadd._passes.arithmetic import as_written, expand_arithmetic, with_quick_casts, with_quick_remainders
from fetchadd._passes.bounds import lower_guards
from fetchadd._passes.emulation import emulate_atomics
from fetchadd._passes.invariants import hoist, hoist_invariants
from fetchadd._passes.lockstep import gains_by_lockstep, run_in_lockstep
from fetchadd._passes.maths.inlining import inline_common_maths
from fetchadd._passes.positions import with_positions
from fetchadd._passes.slicing import without_failures
from fetchadd._passes.unswitching import unswitch
from fetchadd._targets.rules import Target

_AHEAD = 8  # work-items between fetching a row and using it
_LARGEST = 1000  # statements in a kernel that is worth tuning


class Processor(NamedTuple):
    lanes: int = 0  # of 64 bits in a vector register; with 0, work-items keep their order
    fuses: bool = False  # it has an instruction for fma, on which our own maths functions rest
    sub_group: int = 32


def make_task(program: s.Program, options: s.Options, variant: Variant, processor: Processor) -> s.Program:
    """The task's parameters are the kernel's, then each strategy's, then the number of units on each axis.

    Its phase 0 is the kernel. The others are numbered in the order of the strategies and of their own phases.
    """
    loops = TaskLoops(program, options, variant, processor)
    body = loops.prepare(program.body)
    own = (each.main(body, loops) for each in variant.strategies)
    phases = [next(filter(None, own), None) or loops.over_items(body, variant.strategies)]
    for strategy in variant.strategies:
        phases += [phase for side in strategy.phases(body, loops) for phase in side]
    task = phases[0] if len(phases) == 1 else tuple(s.If(STEP.eq(k), phase) for k, phase in enumerate(phases))
    scratch = [each for strategy in variant.strategies for each in strategy.parameters]
    candidates = [*(program.parameters if variant.effort is Effort.FULL else ()), *scratch]
    shared = {each.place.array for each in accesses(task) if isinstance(each, s.Atomic | s.Update)}
    if any(each.order is not Order.relaxed for each in find(task, s.Atomic)):  # a lock guards what is written under it
        shared |= {strategy.array for strategy in variant.strategies}
    unaliased = tuple(each for each in candidates if isinstance(each, Array) and each not in shared)
    return replace(program, parameters=(*program.parameters, *scratch, *loops.size), body=task, unaliased=unaliased)


class TaskLoops:
    def __init__(self, program: s.Program, options: s.Options, variant: Variant, processor: Processor) -> None:
        self.options, self.variant, self.processor = options, variant, processor
        self.own_maths, self.lockstep = bool(program.own_maths), bool(variant.group) and gains_by_lockstep(program)
        self.size = tuple(Var("size", INT64) for _ in range(variant.rank))
        self.column = Var("column", INT64)
        self.effort = variant.effort

    def prepare(self, body: s.Body) -> s.Body:
        """Where a row is one work-item, the kernel becomes a loop along it."""
        if size(body) > _LARGEST:
            self.effort = Effort.LEAST
        body = as_written(body, {each for strategy in self.variant.strategies for each in strategy.repeated(body)})
        return along_row(body, self.variant.rank, self.column) if self.variant.rows else body

    def _lowered(self, body: s.Body, strategies: Sequence[Strategy], checked: bool = False) -> s.Body:
        tuned = self.effort is Effort.FULL and not self.variant.group
        body = lower_guards(unroll(body) if tuned else body, checked or self.options.bounds_check)
        if self.processor.fuses:
            body = inline_common_maths(body, self.own_maths)
        if self.effort is not Effort.LEAST and not self.variant.group:
            body = with_quick_casts(with_quick_remainders(body) if self.processor.fuses else body)
        if tuned:
            body = hoist_invariants(body)
        for strategy in strategies:
            body = strategy.rewrite(body)
        return body

    def _placed(self, body: s.Body, ids: tuple[Expr, ...]) -> s.Body:
        return with_positions(renamed(body, assigned(body)), {"global_id": ids, "global_size": self.size})

    def one_item(self, body: s.Body, number: Expr) -> s.Body:
        code, outside = Builder(), self.size[: self.variant.rank - self.variant.rows]
        ids = tuple(map(code.let, unravel(code.let(number), outside)))
        return (*code.body, *with_positions(body, {"global_id": ids, "global_size": self.size}))

    def _finished(self, body: s.Body, strategies: Sequence[Strategy]) -> s.Body:
        sinks = _sinks(strategies)

        def change(each: s.Statement) -> s.Body | None:
            if not isinstance(each, s.Atomic | s.Prefetch) or each.place.array not in sinks:
                return None
            code, sink = Builder(each.at), sinks[each.place.array]
            slot = code.let(each.place.indices[0])
            if isinstance(each, s.Atomic):
                sink.update(code, slot, code.let(each.operands[0]))
            else:
                sink.prefetch(code, slot)
            return code.body

        code, body = Builder(), rewrite(body, change)
        for strategy in strategies:
            strategy.start(code)
        if self.effort is not Effort.LEAST:
            body = hoist_checks(body, 1) if self.variant.group else by_length(hoist_checks(unswitch(body)))
        return (*code.body, *body)

    def over_items(self, body: s.Body, strategies: Sequence[Strategy]) -> s.Body:
        variant, code = self.variant, Builder()
        if variant.group:
            return self._finished(self._over_groups(body, variant.group, strategies), strategies)
        first, last = (code.let(each // self.size[-1]) if variant.rows else each for each in (FIRST, LAST))
        if not (variant.fetches_rows and (hints := prefetches(body))):
            return self._finished((*code.body, *self._in_order(body, first, last, strategies)), strategies)
        fetching = self._fetching(body, hints, code.let(last - first), lambda code, k: first + k, strategies)
        if variant.rows:
            sizes = [product(extents(each.array)) * each.array.dtype.size for each in strategies]
            far = reduce(operator.or_, [each > variant.fetches_rows for each in sizes], const(False, BOOL))
            fetching = (s.If(far, fetching, self._in_order(body, first, last, strategies)),)
        return self._finished((*code.body, *fetching), strategies)

    def _in_order(self, body: s.Body, first: Expr, last: Expr, strategies: Sequence[Strategy]) -> s.Body:
        code, body, item = Builder(), self._lowered(body, strategies), Var("item", INT64)
        outside = self.size[: self.variant.rank - self.variant.rows]
        if len(outside) == 1:
            loop = s.For(item, first, last, self._placed(body, (item,)))
            code.emit(*self._tuned(loop, strategies, self._interior(code, loop, ())))
            return code.body
        position = code.variable(first, "position")
        row = [code.variable(each) for each in unravel(position, outside)]
        with code.loop() as done:  # a row at a time, so that the inner loop divides nothing
            code.leave(done, position >= last)
            start = code.variable(row[-1], "start")
            stop = code.let(outside[-1].apply("minimum", start + last - position))
            ids = [code.variable(each) for each in row[:-1]]
            loop = s.For(item, start, stop, self._placed(body, (*ids, item)))
            if (inner := self._interior(code, loop, ids)) or self.effort is not Effort.FULL:
                code.emit(*self._tuned(loop, strategies, inner))
            else:
                code.emit(*hoist(loop.body, item, lambda rest: self._tuned(replace(loop, body=rest), strategies)))
            code.assign(position, position + stop - start)
            code.assign(row[-1], 0)
            code.assign(row[-2], row[-2] + 1)
            if len(row) == 3:
                with code.when(row[1].eq(outside[1])):
                    code.assign(row[0], row[0] + 1)
                    code.assign(row[1], 0)
        return code.body

    def _interior(self, code: Builder, loop: s.For, rows: Sequence[Expr]) -> Interior | None:
        return None if self.effort is Effort.LEAST else interior(code, loop, rows, self.size)

    def _tuned(self, loop: s.For, strategies: Sequence[Strategy], inner: Interior | None = None) -> s.Body:
        if self.effort is Effort.LEAST:
            return (loop,)
        lanes = self.processor.lanes * (self.effort is Effort.FULL)
        return tuple(
            replace(each, hint="items") if isinstance(each, s.For) and not each.hint else each
            for each in in_blocks(loop, inner, _sinks(strategies), lanes, self.variant)
        )

    def over_list(self, body: s.Body, count: Expr, item: Callable[[Builder, Expr], Expr]) -> s.Body:
        strategies = self.variant.strategies
        return self._finished(self._fetching(body, prefetches(body), count, item, strategies), strategies)

    def by_hand(self, write: Callable[[Builder, Callable[[s.Body, Expr], None]], None]) -> s.Body:
        code, strategies = Builder(), self.variant.strategies

        def run(body: s.Body, number: Expr) -> None:
            body = self._lowered(body, strategies)
            code.emit(*self.one_item(renamed(body, assigned(body)), number))

        write(code, run)
        return self._finished(code.body, strategies)

    def _fetching(
        self,
        body: s.Body,
        hints: s.Body | None,
        count: Expr,
        item: Callable[[Builder, Expr], Expr],
        strategies: Sequence[Strategy],
    ) -> s.Body:
        code = Builder()

        def run(body: s.Body, k: Expr) -> None:
            code.emit(*self.one_item(renamed(body, assigned(body)), item(code, k)))

        stages = [each for each in (hints, hints and earlier_prefetches(hints)) if each]
        with code.count(-_AHEAD * len(stages), count, hint="scalar") as k:
            for stage, each in enumerate(stages, 1):
                with code.when((ahead := k + stage * _AHEAD) < count), code.when(ahead >= 0):
                    # Checked in any case, since hints skip rounds of a loop, and so may pass its `break`.
                    run(without_failures(self._lowered(each, strategies, checked=True)), ahead)
            with code.when(k >= 0):
                run(self._lowered(body, strategies), k)
        return code.body

    def _over_groups(self, body: s.Body, group: Shape, strategies: Sequence[Strategy]) -> s.Body:
        lanes, loops = self.processor.sub_group, find(body, s.For)
        if self.effort is not Effort.LEAST and self.lockstep:
            body = run_in_lockstep(body, group, lanes, {loops[at].counter for at in self.variant.short_loops})
        return self._lowered(cut_into_regions(body, group, lanes).loop_over_groups(self.size), strategies)


def _sinks(strategies: Sequence[Strategy]) -> dict[Array, Sink]:
    return {each.table: each for each in strategies if isinstance(each, Sink)}


def lower_task(task: s.Program, target: Target, converts_float16: bool) -> s.Program:
    body = flatten_places(task.body)
    body = emulate_atomics(body, target)
    body = expand_arithmetic(body, converts_float16)
    verify(task := replace(task, body=body))
    return task
