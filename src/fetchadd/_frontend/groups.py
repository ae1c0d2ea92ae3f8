"""Positions, local and private arrays, barriers, fences and sub-groups."""

from functools import partial
from typing import Any

from fetchadd import subgroup
from fetchadd._frontend import numbers as n
from fetchadd._frontend.context import Context
from fetchadd._frontend.memory import choice
from fetchadd._frontend.scalar_functions import Handler
from fetchadd._frontend.values import Rejected, Scalar, Strength, Value, View, static_dtype, static_integer
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import POSITIONS, Array, Memory, Position, Var
from fetchadd._language import core
from fetchadd._model.dtypes import BOOL, INT64, UINT64
from fetchadd._model.memory import Order, Scope


def _position(kind: str, context: Context, axis: Value = 0) -> Scalar:
    axis = static_integer(axis, "the axis", "axis")
    if axis not in (0, 1, 2):
        raise Rejected(f"there is no axis {axis}", "Use 0, 1 or 2.", "axis")
    return Scalar(Position(kind, axis), Strength.POSITION)


def _declare(memory: Memory, context: Context, shape: Value, dtype: Value) -> View:
    parts = shape if isinstance(shape, tuple) else (shape,)
    sizes = tuple(static_integer(part, f"the shape of a {memory} array", "shape") for part in parts)
    if not sizes or min(sizes) < 1:
        raise Rejected(
            f"a {memory} array cannot have the shape {sizes}", "Give each axis a size of 1 or more.", "shape"
        )
    return View(Array("", static_dtype(dtype, "dtype"), len(sizes), True, memory, sizes))


def _barrier(context: Context) -> None:
    context.code.emit(s.Barrier(at=context.code.at))


def _fence(context: Context, order: Any = "seq_cst", scope: Any = "device") -> None:
    order = choice(Order, order, "order")
    if order is Order.relaxed:
        advice = "Use one of acquire, release, acq_rel, seq_cst."
        raise Rejected("a relaxed fence orders nothing", advice, "order")
    context.code.emit(s.Fence(order, choice(Scope, scope, "scope"), at=context.code.at))


def _shuffle(context: Context, value: Value, lane: Value) -> Scalar:
    dtype, strength = n.type_of(context, value)
    operands = n.convert(context, value, dtype), n.integer(context, lane, "the lane", "lane")
    return Scalar(context.code.collective("shuffle", Var("", dtype), *operands), strength)


def _ballot(context: Context, predicate: Value) -> Scalar:
    return Scalar(context.code.collective("ballot", Var("", UINT64), n.cast(context, predicate, BOOL)))


def _sum(context: Context, value: Value) -> Scalar:
    dtype, strength = n.type_of(context, value)
    if dtype is BOOL:
        dtype, strength = INT64, Strength.POSITION
    return Scalar(context.code.collective("sum", Var("", dtype), n.convert(context, value, dtype)), strength)


def _require(context: Context, condition: Value, problem: Any) -> None:
    guard = context.guard(True, error=ValueError, problem=problem)
    context.code.emit(s.Require(n.cast(context, condition, BOOL).to(INT64), 1, 1, guard, at=context.code.at))


HANDLERS: dict[Any, Handler] = {getattr(core, kind): partial(_position, kind) for kind in POSITIONS} | {
    core.local_array: partial(_declare, Memory.LOCAL),
    core.private_array: partial(_declare, Memory.PRIVATE),
    core.barrier: _barrier,
    core.fence: _fence,
    core.require: _require,
    subgroup.size: lambda context: context.dialect.lanes,
    subgroup.lane: lambda context: Scalar(Position("lane"), Strength.POSITION),
    subgroup.shuffle: _shuffle,
    subgroup.ballot: _ballot,
    subgroup.sum: _sum,
}
