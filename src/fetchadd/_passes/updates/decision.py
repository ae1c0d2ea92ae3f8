"""What has become of a kernel's plain accesses. The library's kernels need this, and not the analysis behind it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fetchadd._errors import CompileError
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Array
from fetchadd._ir.rewrite import contains, walk
from fetchadd._model.memory import Order
from fetchadd._passes.dependence.launch import Grounds, Symbols

if TYPE_CHECKING:
    from fetchadd._passes.dependence.analysis import Dependences
    from fetchadd._passes.dependence.trace import Touch


@dataclass
class Decision:
    program: s.Program
    symbols: Symbols
    on_cpu: bool  # work-items can be run one after another
    grounds: Grounds = field(default_factory=Grounds)  # on which it holds for another launch
    notes: dict[Array, str] = field(default_factory=dict)  # for `explain`
    race: CompileError | None = None  # if the launch must be refused. The program is then as it would run otherwise.
    # The arrays for which work-items must take turns, each with the error for where they cannot.
    order: dict[Array, CompileError] = field(default_factory=dict)
    flags: frozenset[Array] = frozenset()  # all work-items store the same constant in these, which is no race
    meeting: list[s.Access] = field(default_factory=list)  # other plain stores that may go to one element

    def proves_apart(self, found: Dependences, mine: list[Touch], others: list[Touch]) -> bool:
        """Whether those accesses of two work-items never meet. If so, the decision now rests on that proof."""
        if (grounds := found.apart(mine, others)) is not None:
            self.grounds.add(grounds)
        return grounds is not None

    @property
    def refusal(self) -> CompileError | None:
        return self.race or (None if self.on_cpu else next(iter(self.order.values()), None))


def orders_itself(body: s.Body) -> bool:
    """Whether the kernel has its own means of ordering one work-item's accesses after another's."""
    ordered = (each for each in walk(body) if isinstance(each, s.Atomic | s.Update) and each.order is not Order.relaxed)
    return contains(body, s.Barrier, s.Fence, s.Collective) or any(ordered)
