"""Which updates may be combined before they reach their array, and the algebra for doing so."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import Array, Const, Expr, Memory, Var, const, extents, product, ravel, select, unravel
from fetchadd._ir.rewrite import accesses, find, rewrite, walk
from fetchadd._model.atomics import EXTREMES, MOVES, Op
from fetchadd._model.dtypes import BOOL, INT32, UINT8, DType, accumulator
from fetchadd._model.memory import RELEASING, Order, Scope
from fetchadd._model.records import record
from fetchadd._passes.addresses import split_tuple
from fetchadd._passes.emulation import FUNCTIONS, new_value, to_bits, without_atomicity

K = TypeVar("K")


def combinable(program: s.Program) -> tuple[dict[Array, Op], dict[Array, str]]:
    """The operation of each array whose updates may be combined, and the obstacle for each other one with atomics.

    Whether an array overlaps another is known only at launch.
    """
    return _judge(program, lambda place: place.array)


def combinable_columns(program: s.Program) -> tuple[dict[tuple[Array, int], Op], dict[tuple[Array, int], str]]:
    """The same for each column of those arrays whose last index is always a constant."""
    unfixed = {
        each.place.array
        for each in accesses(program.body)
        if column_of(each.place) is None or (isinstance(each, s.Atomic) and each.width > 1)
    }
    return _judge(program, lambda place: None if place.array in unfixed else (place.array, column_of(place) or 0))


def order_dependence(program: s.Program) -> s.Atomic | None:
    """The first atomic that shows the order of the work-items: by its old value, or by which of them wrote last."""
    for each in find(program.body, s.Atomic):
        if each.op is Op.LOAD or each.place.array.memory is Memory.PRIVATE:
            continue
        if each.results or (each.op in MOVES and not isinstance(each.operands[-1], Const)):
            return each
    return None


def column_of(place: s.Place) -> int | None:
    """One that counts from the end could be any other."""
    last = place.indices[-1] if place.indices else None
    return int(last.value) if isinstance(last, Const) and last.value >= 0 else None


def _judge(program: s.Program, part: Callable[[s.Place], K | None]) -> tuple[dict[K, Op], dict[K, str]]:
    releases = [
        each
        for each in walk(program.body)
        if isinstance(each, s.Atomic | s.Update | s.Fence) and each.order in RELEASING
    ]
    uses: dict[K | None, list[s.Access]] = {}
    for access in accesses(program.body):
        uses.setdefault(part(access.place), []).append(access)
    operations, obstacles = {}, {}
    for key, all_uses in uses.items():
        atomics = [each for each in all_uses if isinstance(each, s.Atomic | s.Update)]
        if key is None or not atomics or atomics[0].place.array.memory is not Memory.GLOBAL:
            continue
        op = _operation(atomics[0])
        obstacle = next(filter(None, (_obstacle(use, op) for use in all_uses)), "")
        if not obstacle and releases:
            obstacle = f"the release {_where(releases[0])} could publish them"
        if not obstacle and (fences := find(program.body, s.Fence)):
            obstacle = f"the fence {_where(fences[0])} could acquire through them"
        if obstacle:
            obstacles[key] = obstacle
        else:
            operations[key] = op
    return operations, obstacles


def _where(statement: s.Statement) -> str:
    return f"on line {statement.at.line}" if statement.at else "in generated code"


def _operation(atomic: s.Atomic | s.Update) -> Op:
    return Op.UPDATE if isinstance(atomic, s.Update) else Op.ADD if atomic.op is Op.SUB else atomic.op


def _obstacle(access: s.Access, op: Op) -> str:
    where = _where(access)
    if isinstance(access, s.Load | s.Store):
        return f"the array is also {'read' if isinstance(access, s.Load) else 'written'} {where}"
    own = _operation(access)
    if own not in FUNCTIONS:
        return f"the result of atomic.{own} {where} depends on the order of the updates"
    if own is not op:
        return f"atomic.{own} {where} does not commute with atomic.{op}"
    if isinstance(access, s.Atomic) and access.results:
        return f"the old value is used {where}"
    if access.order is not Order.relaxed:
        return f"the order {where} is {access.order}, not relaxed"
    return f"the scope {where} is system" if access.scope is Scope.system else ""


@record()
class Reduction:
    """Updates to `target`, held as partial results by the row-major number of their element, its slot.

    Halves are summed in float32. Floats are compared as integer keys, in which NaN and -0.0 need no special care.
    """

    target: Array
    op: Op
    narrow: bool = False  # 64-bit integer sums that are known to fit in 32
    whole_words: bool = False  # small integers are held in 32 bits, where a GPU's atomics are native
    column: int | None = None  # the updates are only those with this last index, which then is no part of a slot

    def plain(self) -> "Reduction":
        return replace(self, narrow=False)

    def covers(self, place: s.Place) -> bool:
        return place.array is self.target and self.column in (None, column_of(place))

    @property
    def _extents(self) -> tuple[Expr, ...]:
        return extents(self.target)[: None if self.column is None else -1]

    @property
    def slots(self) -> Expr:
        return product(self._extents)

    def count(self, shape: tuple[int, ...]) -> int:
        """The slots of a target of this shape."""
        return math.prod(shape) if self.column is None else math.prod(shape[:-1]) * (self.column < shape[-1])

    @property
    def is_flat(self) -> bool:
        """Whether slots lie side by side in the target."""
        return self.target.contiguous and self.column is None

    def slot(self, place: s.Place) -> Expr:
        return ravel(place.indices[: len(self._extents)], self._extents)

    @property
    def keyed(self) -> bool:
        return self.op in EXTREMES and self.target.dtype.is_float

    @property
    def stalls(self) -> bool:
        """Whether rounding each update to the target's type would soon lose the terms."""
        return self.target.dtype.is_half and self.op in (Op.ADD, Op.MUL)

    @cached_property
    def dtype(self) -> DType:
        wide = accumulator(self.target.dtype)
        if self.whole_words and wide.bits < 32:
            return INT32
        return wide.signed if self.keyed else INT32 if self.narrow else UINT8 if wide is BOOL else wide

    @property
    def partial_op(self) -> Op:
        return {Op.NANMIN: Op.MIN, Op.NANMAX: Op.MAX}.get(self.op, self.op)

    @property
    def identity(self) -> Expr:
        if self.dtype.is_float:
            return const(-0.0 if self.op is Op.ADD else 1, self.dtype)
        low, high = self.dtype.limits
        return const({Op.MUL: 1, Op.AND: -1, Op.MIN: high, Op.MAX: low}.get(self.partial_op, 0), self.dtype)

    def encode(self, atomic: s.Atomic) -> Expr:
        value = atomic.operands[0]
        if not self.keyed:
            return -value.to(self.dtype) if atomic.op is Op.SUB else value.to(self.dtype)
        value = value.to(accumulator(value.dtype))
        nan_key = self.identity if self.op in (Op.NANMIN, Op.NANMAX) else ~self.identity
        return select(value.ne(value), nan_key, _flip(value.view(self.dtype)))

    def decode(self, partial: Expr) -> Expr:
        wide = accumulator(self.target.dtype)
        return _flip(partial).view(wide) if self.keyed else partial.to(wide)

    def merge(self, a: Expr, b: Expr, regroup: bool = False) -> Expr:
        """`regroup` lets a loop of these be vectorised."""
        loose = {Op.ADD: "sum", Op.MUL: "product"} if regroup else {}
        return a.apply((FUNCTIONS | loose)[self.partial_op], b)

    def changes(self, partial: Expr) -> Expr:
        return to_bits(partial).ne(to_bits(self.identity))

    def place(self, slot: Expr) -> s.Place:
        column = () if self.column is None else (const(self.column),)
        if self.target.contiguous:
            return s.Place(self.target, (slot * extents(self.target)[-1] + column[0] if column else slot,), flat=True)
        return s.Place(self.target, (*unravel(slot, self._extents), *column))

    def commit(self, code: Builder, slot: Expr, partial: Expr, atomically: bool = True) -> None:
        """Applies a partial result to the target itself."""
        place, value = self.place(slot), code.let(self.decode(partial))
        update: s.Atomic | s.Update = s.Atomic(self.op, place, (value.to(self.target.dtype),), at=code.at)
        if self.target.dtype.is_half and not self.keyed:  # so as to round once
            old = Var("old", self.target.dtype)
            update = s.Update(place, old, (), new_value(self.op, old, value), Order.relaxed, Scope.device, at=code.at)
        code.emit(*((update,) if atomically else without_atomicity(update)))

    def redirect(self, body: s.Body, table: Array) -> s.Body:
        """Makes every update or prefetch of the target one of `table[slot]` instead."""

        def change(atomic: s.Statement) -> s.Body | None:
            if not isinstance(atomic, s.Atomic | s.Prefetch) or not self.covers(atomic.place):
                return None
            if isinstance(atomic, s.Prefetch):
                return (s.Prefetch(s.Place(table, (self.slot(atomic.place),)), write=True),)
            if atomic.width > 1:
                return rewrite(split_tuple(atomic), change)
            code = Builder(atomic.at)
            slot = code.let(self.slot(atomic.place), "slot")
            code.atomic(self.partial_op, s.Place(table, (slot,)), code.let(self.encode(atomic)))
            return code.body

        return rewrite(body, change)


def _flip(bits: Expr) -> Expr:
    """A float's bits to an integer that sorts as the float does, and back."""
    return bits ^ (bits >> bits.dtype.bits - 1 & bits.dtype.limits[1])
