"""Statements, and the program that holds them. Every memory access is a statement of its own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import field

from fetchadd._errors import Source
from fetchadd._ir.expressions import Array, Expr, Var
from fetchadd._model.atomics import Op
from fetchadd._model.dtypes import DType
from fetchadd._model.memory import Order, Scope
from fetchadd._model.records import record


@record(eq=False, slots=True)
class Guard:
    """Something checked while the kernel runs. A failure reports this number and one 64-bit value."""

    number: int
    at: Source
    signed: bool  # whether the value is; a negative index counts from the end
    array: Array | None = None  # set for an index, with its axis
    axis: int = 0
    error: type[Exception] = IndexError
    errors: tuple[tuple[int, type[Exception]], ...] = ()  # for the values that have an error of their own
    problem: str = ""  # for other checks, with {} where the value goes
    advice: str = ""
    spell: Callable[[int], object] = int  # makes what goes there from the value


@record(eq=False, slots=True)
class Place:
    """An element of an array. An axis with no guard has an index known to lie in range."""

    array: Array
    indices: tuple[Expr, ...]
    guards: tuple[Guard | None, ...] = ()
    flat: bool = False  # one index that counts elements from the array's first, whatever its strides


@record(eq=False, slots=True)
class Label:
    name: str


@record(eq=False, slots=True)
class Statement:
    at: Source | None = field(default=None, kw_only=True)


Body = tuple[Statement, ...]


@record(eq=False, slots=True)
class Assign(Statement):
    result: Var
    value: Expr


@record(eq=False, slots=True)
class Load(Statement):
    result: Var
    place: Place
    alignment: int = 0  # bytes, if more than the element's are known; the loads after it can then be merged with it


@record(eq=False, slots=True)
class Store(Statement):
    place: Place
    value: Expr


@record(eq=False, slots=True)
class Prefetch(Statement):
    """A hint with no effect. The place may lie outside its array."""

    place: Place
    write: bool


@record(eq=False, slots=True)
class Reload(Statement):
    """A hint to read a private array again rather than reuse what was loaded from it before."""

    array: Array


@record(eq=False, slots=True)
class Pause(Statement):
    """A hint that the loop around it waits for another thread."""


@record(eq=False, slots=True)
class Atomic(Statement):
    """`results` is empty when the old value is unused. An add of several operands updates neighbours.

    After emulation the operands may be the element's bits as an unsigned integer. If they are wider than the
    element, the access covers the aligned word that holds it. A strategy may also use an integer of the element's size.
    """

    op: Op
    place: Place
    operands: tuple[Expr, ...]
    results: tuple[Var, ...] = ()
    order: Order = Order.relaxed
    scope: Scope = Scope.device
    failure_order: Order = Order.relaxed

    @property
    def dtype(self) -> DType:
        return (*self.operands, *self.results)[0].dtype

    @property
    def width(self) -> int:
        return len(self.operands) if self.op is Op.ADD else 1


@record(eq=False, slots=True)
class Update(Statement):
    """Atomically replaces the element with `new`, which the pure `body` computes from `result`, the old value."""

    place: Place
    result: Var
    body: Body
    new: Expr
    order: Order
    scope: Scope


@record(eq=False, slots=True)
class Fence(Statement):
    order: Order
    scope: Scope


@record(eq=False, slots=True)
class Barrier(Statement):
    scope: Scope = Scope.work_group  # or sub_group


@record(eq=False, slots=True)
class Collective(Statement):
    """A "shuffle", "ballot" or "sum" in which a whole sub-group takes part."""

    op: str
    result: Var
    operands: tuple[Expr, ...]


@record(eq=False, slots=True)
class If(Statement):
    condition: Expr
    body: Body
    otherwise: Body = ()
    rare: bool = False


@record(eq=False, slots=True)
class Block(Statement):
    """`Break(label)` goes on after this statement."""

    label: Label
    body: Body


@record(eq=False, slots=True)
class Loop(Statement):
    """Repeats until a `Break` leaves it."""

    body: Body


@record(eq=False, slots=True)
class For(Statement):
    """Counts up by one. The body assigns neither the counter nor anything that `stop` reads."""

    counter: Var
    start: Expr
    stop: Expr
    body: Body
    hint: str = ""  # "vector", "sums" for more vectors at a time, "unroll", or "scalar" for none


@record(eq=False, slots=True)
class Break(Statement):
    label: Label


@record(eq=False, slots=True)
class Require(Statement):
    """Fails the launch unless `low <= value <= high`."""

    value: Expr
    low: int
    high: int
    guard: Guard


@record(eq=False, slots=True)
class Fail(Statement):
    """Records that a guard failed and, if `stops`, ends the work-item."""

    guard: Guard
    value: Expr
    stops: bool = True


Access = Load | Store | Atomic | Update


@record(eq=False, slots=True)
class Reducer:
    """Says that each row of an array of uint64 is a state, which the kernel steps, and that states can be merged.

    Stepping through some work-items from `zero`, and merging that into an earlier state, is as stepping on from it.
    The pure `body` computes the `merged` state from an `earlier` and a `later` one.
    """

    array: Array
    zero: tuple[Expr, ...]
    earlier: tuple[Var, ...]
    later: tuple[Var, ...]
    body: Body
    merged: tuple[Expr, ...]
    settles: bool  # most steps change nothing, as for a maximum


@record(eq=False, slots=True)
class Program:
    """What one work-item does."""

    name: str
    parameters: tuple[Array | Var, ...]
    body: Body
    guards: tuple[Guard, ...] = ()
    unaliased: tuple[Array | Var, ...] = ()  # parameters whose memory no other one reaches
    own_maths: bool | None = None  # whether a CPU inlines the common maths functions; many would compile slowly
    in_order: bool = False  # work-items must run one after another, since they share elements with no atomics
    is_adjoint: bool = False
    reducer: Reducer | None = None


@record(slots=True)
class Options:
    """The arguments of `@kernel`."""

    bounds_check: bool = True
    native_floats: bool = True
    privatize: bool = True
    fastmath: bool = False
    race_check: bool = True
    plain_errors: bool = False  # as from a loop in Python: the earliest work-item's, with the source line as a note
    interruptible: bool = False  # by Ctrl-C; the library's own kernels are not, so that no call is left half done
