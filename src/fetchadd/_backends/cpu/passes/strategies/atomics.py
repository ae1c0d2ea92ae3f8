"""Atomic instructions, as written. Those that often change nothing look before they lock."""

from __future__ import annotations

from dataclasses import replace

from fetchadd._backends.cpu.passes.costs import HANDOVER, LOCKED, UPDATE, Demand, Terms
from fetchadd._backends.cpu.passes.strategies.base import Strategy, at_run_time
from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import Array, Var
from fetchadd._ir.rewrite import rewrite
from fetchadd._model.atomics import Op
from fetchadd._model.memory import Order, Scope
from fetchadd._model.records import record
from fetchadd._passes.emulation import new_value, to_bits
from fetchadd._passes.ranges import SETTLING


@record(kw_only=True)
class Atomics(Strategy):
    name = "plain atomics"
    looks_first: bool = False
    declined: tuple[str, ...] = at_run_time(())

    @classmethod
    def offer(cls, array: Array, column: int | None, demand: Demand, terms: Terms, looks_first: bool) -> Atomics:
        size, threads, sample = array.dtype.size, terms.threads, demand.sample
        each = demand.updates * UPDATE + demand.locked * LOCKED + 1.2 * demand.misses(terms.machine, size)
        # A line that another core wrote last must be fetched from there, and only so many can be on their way.
        lines = max(demand.slots * size / 64, 1)
        hot = 1 - sample.cold if sample and sample.span > demand.slots / threads / 8 else 0
        nearby = max(hot, min(threads * terms.machine.own_cache / (64 * lines), 1)) * (1 - 1 / threads)
        touched = demand.locked * demand.touches / max(demand.updates, 1)
        cost = each / threads + touched * nearby * HANDOVER / min(threads, 4 if hot > 0.3 else lines)
        return cls(array=array, column=column, looks_first=looks_first, cost=cost)

    def words(self) -> list[str]:
        return ["work-items that share an element slow each other down", *self.declined]

    def rewrite(self, body: s.Body) -> s.Body:
        def change(each: s.Statement) -> s.Body | None:
            if not (isinstance(each, s.Atomic) and self.covers(each) and each.op in SETTLING):
                return None
            if each.order is not Order.relaxed or each.failure_order is not Order.relaxed or each.scope is Scope.system:
                return None
            code, seen = Builder(each.at), Var("seen", each.dtype)
            code.emit(replace(each, op=Op.LOAD, operands=(), results=(seen,)))
            for result in each.results:
                code.assign(result, seen)
            with code.when(to_bits(new_value(each.op, seen, *each.operands)).ne(to_bits(seen))):
                code.emit(each)
            return code.body

        return rewrite(body, change) if self.looks_first else body
