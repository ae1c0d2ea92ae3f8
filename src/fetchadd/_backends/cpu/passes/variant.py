"""What a schedule and the passes agree on. A launch whose code is in the cache imports this, and not the passes."""

from enum import Enum, auto
from typing import NamedTuple

from fetchadd._backends.cpu.passes.strategies.base import Strategy
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Expr, Position, Var, const
from fetchadd._ir.rewrite import substitute
from fetchadd._model.grid import Shape

WIDEST = 16  # lanes
BATCH = 256  # work-items whose updates are held back together


class Effort(Enum):
    LEAST = auto()  # for a brief launch, where compiling is all of the time
    IN_ORDER = auto()  # checks are hoisted, but accesses stay as they are, since arrays overlap or atomics order them
    FULL = auto()


class Variant(NamedTuple):
    """All that a launch decides about the code."""

    rank: int = 1
    group: Shape | None = None  # None if the kernel does not use groups
    strategies: tuple[Strategy, ...] = ()
    effort: Effort = Effort.LEAST
    rows: bool = False  # a work-item stands for a whole row of the launch, so chunks hold whole rows
    fetches_rows: int = 0  # if a target has more bytes than this; with 0, never
    wide: bool = False  # a slot may need more than 32 bits
    short_loops: tuple[int, ...] = ()  # of a kernel with groups, by their order in the program


def along_row(body: s.Body, rank: int, column: Var) -> s.Body:
    """The kernel for all work-items of one row of the launch."""

    def change(node: Expr) -> Expr | None:
        return column if isinstance(node, Position) and (node.kind, node.axis) == ("global_id", rank - 1) else None

    return (s.For(column, const(0), Position("global_size", rank - 1), substitute(body, change)),)
