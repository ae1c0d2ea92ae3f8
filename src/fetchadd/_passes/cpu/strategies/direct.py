"""One thread, with the array to itself, needs no atomic instruction whatever the operation."""

from __future__ import annotations

from dataclasses import dataclass

from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import Array, Expr
from fetchadd._passes.combining import Reduction
from fetchadd._passes.cpu.costs import Demand, Terms
from fetchadd._passes.cpu.strategies.base import Sink, Strategy
from fetchadd._passes.emulation import unshare

_NAME, _WHY = "direct updates", "one thread has the array to itself, so it needs no atomic instruction"


def _cost(array: Array, demand: Demand, terms: Terms) -> float:
    # A half is converted there and back at each update.
    return demand.applying * (4 if array.dtype.is_half else 1) + demand.misses(terms.machine, array.dtype.size)


@dataclass(frozen=True, kw_only=True)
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


@dataclass(frozen=True, kw_only=True)
class Direct(Sink):
    """Updates may be held back, so as to merge runs and fetch ahead."""

    name = _NAME

    @classmethod
    def offer(cls, reduction: Reduction, demand: Demand, terms: Terms) -> Direct | None:
        if terms.threads > 1 or not terms.exclusive or not reduction.target.contiguous:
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
