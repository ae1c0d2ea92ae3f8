"""Counters whose old values are used, as for ranks or a list's length.

Each thread first counts what its share of the work-items will add. From those counts each gets a table with the
values that the counters will have reached by then, and hands out the rest with no atomics. The result is that of
running the work-items in order.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from fetchadd._backends.cpu.passes.costs import Demand, Terms
from fetchadd._backends.cpu.passes.items import FIRST, LAST
from fetchadd._backends.cpu.passes.strategies.base import Loops, Run, Step, Storage, Strategy
from fetchadd._backends.cpu.passes.strategies.tables import Tables
from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import Array, Expr, Var, extent, extents, ravel
from fetchadd._ir.rewrite import accesses, assigned, rewrite
from fetchadd._model.atomics import Op
from fetchadd._model.records import record
from fetchadd._passes.combining import Reduction
from fetchadd._passes.emulation import without_atomicity
from fetchadd._passes.slicing import rehearsal


def counting(body: s.Body, array: Array) -> s.Body | None:
    """The code that makes just the updates of `array`, if they are integer sums that no old value has a say in."""
    uses = [each for each in accesses(body) if each.place.array is array]
    sums = all(isinstance(each, s.Atomic) and each.op in (Op.ADD, Op.SUB) and each.width == 1 for each in uses)
    if not (sums and array.dtype.is_integer) or (part := rehearsal(body, uses, operands=True)) is None:
        return None
    return rewrite(
        part, lambda each: (replace(each, results=()),) if isinstance(each, s.Atomic) and each in uses else None
    )


@record(kw_only=True)
class Reservations(Strategy):
    name = "reserved ranges"
    in_parts = True
    counts: Tables

    @classmethod
    def offer(cls, array: Array, demand: Demand, terms: Terms, counting: float) -> Reservations | None:
        """`counting` is the time that one thread would take to work out the updates."""
        counts = Tables.offer(Reduction(array, Op.ADD), demand, terms._replace(exclusive=False))
        if not (counts and terms.exclusive and terms.threads > 1):
            return None
        return cls(array=array, counts=counts, cost=1.7 * counts.cost + counting / terms.threads)

    def words(self) -> list[str]:
        return ["each thread counts its updates first, and then hands out old values from a table of its own"]

    @property
    def parameters(self) -> tuple[Array | Var, ...]:
        return self.counts.parameters

    def fits(self, run: Run) -> bool:
        return self.counts.fits(run)

    def arguments(self, run: Run, storage: Storage) -> list[Any]:
        return self.counts.arguments(run, storage)

    def repeated(self, body: s.Body) -> set[Expr]:
        return {*assigned(counting(body, self.array) or ())}

    def phases(self, body: s.Body, loops: Loops) -> tuple[list[s.Body], list[s.Body]]:
        counts, code = self.counts, Builder()
        part = counting(body, counts.reduction.target)
        assert part is not None
        _, records, copies, stride, _ = counts.parameters
        with code.count(FIRST, LAST, hint="scalar") as slot:
            value = code.variable(code.load(counts.reduction.place(slot)))
            with code.count(0, extent(records, 0), hint="scalar") as thread:
                state, offset, _, _ = counts.record(code, thread)
                with code.when(state.ne(0)):
                    start = code.variable(value)
                    with code.count(0, copies, hint="scalar") as copy:
                        code.assign(value, value + code.load(counts.at(offset + copy * stride + slot)))
                    code.store(counts.at(offset + slot), start)
            code.store(counts.reduction.place(slot), value)
        return [loops.over_items(part, [counts]), code.body], []

    def steps(self, run: Run) -> tuple[list[Step], list[Step]]:
        return [run.main, self.counts.merging(run)], []

    def start(self, code: Builder) -> None:
        self.counts.start(code)

    def rewrite(self, body: s.Body) -> s.Body:
        def change(each: s.Statement) -> s.Body | None:
            if not (isinstance(each, s.Atomic) and self.covers(each)):
                return None
            slot = ravel(each.place.indices, extents(each.place.array))
            return without_atomicity(replace(each, place=self.counts.place(slot)))

        return rewrite(body, change)
