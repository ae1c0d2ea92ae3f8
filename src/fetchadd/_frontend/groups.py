"""Positions, local and private arrays, barriers, fences and sub-groups."""

from functools import partial
from typing import Any

from fetchadd import subgroup
from fetchadd._frontend import complex_numbers as c
from fetchadd._frontend import numbers as n
from fetchadd._frontend.context import Again, Context, Handler
from fetchadd._frontend.memory import choice
from fetchadd._frontend.values import Rejected, Scalar, Strength, Value
from fetchadd._frontend.views import View
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import POSITIONS, Array, Expr, Memory, Position, Var, const, ravel
from fetchadd._language import core
from fetchadd._model.dtypes import BOOL, INT64, UINT64
from fetchadd._model.memory import Order, Scope


def _note_groups(context: Context) -> None:
    """Each work-item of a group needs scratch of its own at once, so there is less for each."""
    if context.dialect.has_heap and not context.findings.has_groups:
        context.findings.has_groups = True
        if any(each.scratch for each in context.small):
            raise Again


def _position(kind: str, context: Context, axis: Value = 0) -> Scalar:
    axis = context.integer(axis, "the axis", "axis")
    if axis not in (0, 1, 2):
        raise Rejected(f"there is no axis {axis}", "Use 0, 1 or 2.", "axis")
    if not kind.startswith("global"):
        _note_groups(context)
    return Scalar(Position(kind, axis), Strength.POSITION)


def _global_ids(context: Context) -> tuple[Scalar, ...]:
    return tuple(_position("global_id", context, axis) for axis in range(context.rank()))


def flat_id(context: Context) -> Expr:
    """The work-item's row-major position."""
    ids = tuple(Position("global_id", axis) for axis in range(context.rank()))
    sizes = tuple(Position("global_size", axis) for axis in range(context.rank()))
    return context.code.let(ravel(ids, sizes))


def _declare(memory: Memory, context: Context, shape: Value, dtype: Value) -> View:
    parts = shape if isinstance(shape, tuple) else (shape,)
    sizes = tuple(context.integer(part, f"the shape of a {memory} array", "shape") for part in parts)
    if not sizes or min(sizes) < 1:
        problem = f"a {memory} array cannot have the shape {sizes}"
        raise Rejected(problem, "Give each axis a size of 1 or more.", "shape")
    if memory is Memory.LOCAL:
        _note_groups(context)
    element = c.static_element(context, dtype)
    sizes += (2,) if element.complex else ()
    return View.of(Array("", element.dtype, len(sizes), True, memory, sizes), element.complex)


def _barrier(context: Context) -> None:
    _note_groups(context)
    context.code.emit(s.Barrier(at=context.code.at))


def _prefetch(context: Context, array: View, index: Value) -> None:
    indices = tuple(n.cast(context, each, INT64) for each in (index if isinstance(index, tuple) else (index,)))
    context.code.emit(s.Prefetch(s.Place(array.storage.array, indices), write=False))


def _reducer(context: Context, states: View, zero: tuple[Value, ...], merge: Value, settles: bool) -> None:
    earlier, later = (tuple(Var("cell", UINT64) for _ in zero) for _ in range(2))
    with context.code.aside() as body:
        merged = context.apply(merge, tuple(map(Scalar, earlier)), tuple(map(Scalar, later)))
        cells = tuple(n.cast(context, each, UINT64) for each in merged)
    zeros = tuple(const(each, UINT64) for each in zero)
    context.reducer = s.Reducer(states.storage.array, zeros, earlier, later, tuple(body), cells, settles)


def _fence(context: Context, order: Value = "seq_cst", scope: Value = "device") -> None:
    order = choice(Order, order, "order")
    if order is Order.relaxed:
        advice = "Use one of acquire, release, acq_rel, seq_cst."
        raise Rejected("a relaxed fence orders nothing", advice, "order")
    context.code.emit(s.Fence(order, choice(Scope, scope, "scope"), at=context.code.at))


def _shuffle(context: Context, value: Value, lane: Value) -> Scalar:
    dtype, strength = n.type_of(context, value)
    _note_groups(context)
    operands = n.convert(context, value, dtype), n.integer(context, lane, "the lane", "lane")
    return Scalar(context.code.collective("shuffle", Var("", dtype), *operands), strength)


def _ballot(context: Context, predicate: Value) -> Scalar:
    _note_groups(context)
    return Scalar(context.code.collective("ballot", Var("", UINT64), n.cast(context, predicate, BOOL)))


def _sum(context: Context, value: Value) -> Scalar:
    dtype, strength = n.type_of(context, value)
    if dtype is BOOL:
        dtype, strength = INT64, Strength.POSITION
    _note_groups(context)
    return Scalar(context.code.collective("sum", Var("", dtype), n.convert(context, value, dtype)), strength)


HANDLERS: dict[Any, Handler] = {getattr(core, kind): partial(_position, kind) for kind in POSITIONS} | {
    core.local_array: partial(_declare, Memory.LOCAL),
    core.private_array: partial(_declare, Memory.PRIVATE),
    core.barrier: _barrier,
    core.fence: _fence,
    core.prefetch: _prefetch,
    core.reducer: _reducer,
    core.global_ids: _global_ids,
    core.require: lambda context, condition, problem: context.require(
        n.cast(context, condition, BOOL), ValueError, problem
    ),
    subgroup.size: lambda context: context.dialect.lanes,
    subgroup.lane: lambda context: Scalar(Position("lane"), Strength.POSITION),
    subgroup.shuffle: _shuffle,
    subgroup.ballot: _ballot,
    subgroup.sum: _sum,
}
