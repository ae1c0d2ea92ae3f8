"""What the scheduler, the compiler and a launch each ask of a strategy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import field
from typing import Any, ClassVar, NamedTuple, Protocol

from fetchadd._arrays.views import HostArray
from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import Array, Expr, Var
from fetchadd._model.dtypes import DType
from fetchadd._model.grid import Shape
from fetchadd._model.once import kept
from fetchadd._model.records import record
from fetchadd._passes.combining import Reduction, column_of


class Step(NamedTuple):
    """One run of a phase on the pool."""

    units: int
    chunk: int
    threads: int
    in_parts: bool = False  # the task is told its chunk's number in place of its thread's
    slices: tuple[int, int] = (0, 0)  # as a `Span` has


class Run(Protocol):
    """A launch's exact sizes."""

    @property
    def main(self) -> Step: ...

    @property
    def items(self) -> int: ...

    def shape(self, array: Array) -> Shape: ...


class Storage(Protocol):
    """The memory of one launch."""

    def address(self, array: Array) -> int: ...

    def scratch(self, shape: Shape, dtype: DType) -> HostArray:
        """Uninitialised, and aligned to a cache line."""


class Loops(Protocol):
    """Writes loops over the work-items of the launch in hand."""

    size: tuple[Var, ...]

    def by_hand(self, write: Callable[[Builder, Callable[[s.Body, Expr], None]], None]) -> s.Body:
        """Has `write` make the loops. It is given a function that runs a body as the work-item of a number."""

    def over_items(self, body: s.Body, strategies: Sequence[Strategy]) -> s.Body:
        """For the units from `FIRST` to `LAST`."""

    def one_item(self, body: s.Body, number: Expr) -> s.Body: ...

    def over_list(self, body: s.Body, count: Expr, item: Callable[[Builder, Expr], Expr]) -> s.Body:
        """With the strategies of the launch."""


def at_run_time(default: Any) -> Any:
    """A field that the code does not depend on, so that a new value costs no compilation."""
    return field(default=default, compare=False, repr=False)


@record(kw_only=True)
class Strategy:
    name: ClassVar[str]
    cost: float = at_run_time(0.0)  # nanoseconds added to the launch
    in_parts: ClassVar[bool] = False  # each thread must take one fixed share of the items
    array: Array
    column: int | None = None  # it deals only with the accesses that have this last index

    def covers(self, access: s.Access) -> bool:
        return access.place.array is self.array and self.column in (None, column_of(access.place))

    def words(self) -> list[str]:
        raise NotImplementedError

    @property
    def parameters(self) -> tuple[Array | Var, ...]:
        """Those that it adds to the kernel's."""
        return ()

    def fits(self, run: Run) -> bool:
        """Whether it is right for these exact sizes, having been chosen for similar ones."""
        return True

    def arguments(self, run: Run, storage: Storage) -> list[Any]:
        return []

    @property
    def is_reusable(self) -> bool:
        """Whether a launch that ends well leaves its `arguments` fit for another of the same sizes."""
        return not self.parameters

    def repeated(self, body: s.Body) -> set[Expr]:
        """The variables that it computes ahead of the kernel, and relies on the kernel to compute alike."""
        return set()

    def start(self, code: Builder) -> None:
        """At the start of each chunk."""

    def rewrite(self, body: s.Body) -> s.Body:
        """The kernel, whose checks have been lowered, with this strategy's accesses."""
        return body

    def main(self, body: s.Body, loops: Loops) -> s.Body | None:
        """The kernel's own phase, if the strategy decides which thread runs which work-items."""
        return None

    def main_step(self, run: Run, slices: tuple[int, int]) -> Step | None:
        """The step that runs `main`. `slices` count work-items."""
        return None

    def phases(self, body: s.Body, loops: Loops) -> tuple[list[s.Body], list[s.Body]]:
        """The code that runs before the kernel, which is `body`, and after it."""
        return [], []

    def steps(self, run: Run) -> tuple[list[Step], list[Step]]:
        """One for each of `phases`."""
        return [], []


@record(kw_only=True)
class Sink(Strategy):
    """A strategy for updates that may be combined, each of which it is given as a slot and a value."""

    reduction: Reduction
    fetches_ahead: bool = False
    array: Array = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "array", self.reduction.target)
        object.__setattr__(self, "column", self.reduction.column)

    @kept
    def table(self) -> Array:
        """Stands for the sink in the code until `update` spells it out."""
        return Array("updates", self.reduction.dtype, 1)

    def rewrite(self, body: s.Body) -> s.Body:
        return self.reduction.redirect(body, self.table)

    def update(self, code: Builder, slot: Expr, value: Expr, shift: Expr | None = None) -> None:
        """`shift` is a multiple of what `spread` gave."""
        raise NotImplementedError

    def prefetch(self, code: Builder, slot: Expr) -> None:
        code.emit(s.Prefetch(self.reduction.place(slot), write=True))

    def spread(self, repeats: Expr) -> Expr | None:
        """The distance between interleaved tables, given how many of 64 neighbouring slots repeat."""
        return None

    @property
    def takes_any_slot(self) -> bool:
        """Whether an update that is not made may as well be one of slot 0 by the identity."""
        return False
