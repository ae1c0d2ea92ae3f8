"""One thread, with the array to itself, needs no atomic instruction whatever the operation."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from fetchadd._backends.cpu.passes.costs import Demand, Terms
from fetchadd._backends.cpu.passes.strategies.base import Run, Sink, Storage, Strategy
from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder, element
from fetchadd._ir.expressions import Array, Expr, Var, select
from fetchadd._model.memory import Order, Scope
from fetchadd._model.once import kept
from fetchadd._model.records import record
from fetchadd._passes.combining import Reduction
from fetchadd._passes.emulation import to_bits, unshare, without_atomicity

_NAME, _WHY = "direct updates", "one thread has the array to itself, so it needs no atomic instruction"


def _cost(array: Array, demand: Demand, terms: Terms) -> float:
    # A half is converted there and back at each update.
    return demand.applying * (4 if array.dtype.is_half else 1) + demand.misses(terms.machine, array.dtype.size)


@record(kw_only=True)
class InOrder(Strategy):
    """Each operation happens where it stands."""

    name = _NAME

    @classmethod
    def offer(cls, array: Array, column: int | None, demand: Demand, terms: Terms) -> InOrder | None:
        # Without prefetching, fewer misses overlap.
        return (
            cls(array=array, column=column, cost=1.2 * _cost(array, demand, terms))
            if terms.threads == 1 and terms.exclusive
            else None
        )

    def words(self) -> list[str]:
        return [_WHY]

    def rewrite(self, body: s.Body) -> s.Body:
        return unshare(body, self.covers)


@record(kw_only=True)
class Direct(Sink):
    """Updates may be held back, so as to merge runs and fetch ahead."""

    name = _NAME

    @classmethod
    def offer(cls, reduction: Reduction, demand: Demand, terms: Terms) -> Direct | None:
        if terms.threads > 1 or not terms.exclusive or not reduction.target.contiguous or reduction.stalls:
            return None
        target = reduction.target
        cost = _cost(target, demand, terms)
        return cls(
            reduction=reduction.plain(), fetches_ahead=demand.is_far(terms.machine, target.dtype.size), cost=cost
        )

    def words(self) -> list[str]:
        return [_WHY]

    def update(self, code: Builder, slot: Expr, value: Expr, shift: Expr | None = None) -> None:
        self.reduction.commit(code, slot, value, atomically=False)


@record(kw_only=True)
class Unrounded(Sink):
    """For sums of halves. Each slot's total is kept in float32 too, so that no term is lost to rounding.

    That table is never cleared or merged, so a few updates of a large target cost little.
    """

    name = _NAME
    exclusive: bool

    @classmethod
    def offer(cls, reduction: Reduction, demand: Demand, terms: Terms) -> Unrounded | None:
        cost = 2 * _cost(reduction.target, demand, terms)
        return cls(reduction=reduction, exclusive=terms.exclusive, cost=cost) if terms.threads == 1 else None

    def words(self) -> list[str]:
        return ["one thread makes them all, and keeps each total in float32"]

    @kept
    def parameters(self) -> tuple[Array]:
        return (Array("totals", self.reduction.dtype, 1),)

    def arguments(self, run: Run, storage: Storage) -> list[NDArray[np.float32]]:
        return [np.zeros(self.reduction.count(run.shape(self.array)), np.float32)]

    def update(self, code: Builder, slot: Expr, value: Expr, shift: Expr | None = None) -> None:
        place, half = element(self.parameters[0], slot), self.array.dtype
        kept_total, old, total = code.load(place), Var("old", half), Var("total", value.dtype)
        # The total is out of date before the slot's first update, and after anyone else's.
        start = select(to_bits(kept_total.to(half)).eq(to_bits(old)), kept_total, old.to(value.dtype))
        step = s.Assign(total, self.reduction.merge(start, value))
        update = s.Update(
            self.reduction.place(slot), old, (step,), total.to(half), Order.relaxed, Scope.device, at=code.at
        )
        code.emit(*(without_atomicity(update) if self.exclusive else (update,)))
        code.store(place, total)
