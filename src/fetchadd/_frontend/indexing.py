"""What goes between square brackets: integers, slices and small arrays of indices."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fetchadd._frontend import numbers as n
from fetchadd._frontend import views as v
from fetchadd._frontend.context import Context
from fetchadd._frontend.storage import Index
from fetchadd._frontend.values import Dynamic, Listed, Rejected, Result, Scalar, Strength, Value, describe, known_number
from fetchadd._frontend.views import Indices, Length, Records, View
from fetchadd._ir.expressions import Const, Expr, index, select
from fetchadd._model.dtypes import BOOL, INT64, UINT64


@dataclass(frozen=True, eq=False)
class Slice(Dynamic):
    start: Value
    stop: Value
    step: Value

    def describe(self) -> str:
        return "a slice"


def checked(context: Context, view: View, axis: int, value: Value) -> Index:
    """Checks an index that the user gave, now or at run time."""
    length, own, code = view.shape[axis], view.axes[axis], context.code
    given = n.integer(context, context.freeze(value), "an index", "index")
    signed = n.type_of(context, value).dtype.is_signed
    constant = None if isinstance(value, Scalar) else int(known_number(value))
    if n.type_of(context, value).dtype is BOOL:
        advice = "Write int(...) to pick element 0 or 1."
        raise Rejected("a bool is no index: NumPy takes it as a mask", advice, "index")
    if own is not None:
        if constant is not None and isinstance(length, int) and -length <= constant < length:
            return Index(constant % length)
        return Index(given, context.guard(signed, array=view.storage.array, axis=own))
    if isinstance(length, Scalar):
        at = code.let(select(given < 0, given + length.expr, given)) if signed else given
        with code.when((at < 0) | (at >= length.expr), rare=True):
            context.fail(given, signed, problem="index {} is out of range for this slice")
        return Index(at, sure=False)
    problem = f"index {{}} is out of range for an axis of {length}"
    if constant is not None:
        if not -length <= constant < length:
            raise Rejected(problem.format(constant), "Check the index.", "index")
        return Index(constant % length)
    context.require_range(given, -length if signed else 0, length - 1, signed, problem=problem)
    return Index(code.let(select(given < 0, given + length, given)) if signed else given, sure=False)


def _bound(context: Context, value: Value) -> Expr:
    """Converts a slice's bound to int64. One that does not fit is as good as the nearest that does."""
    if isinstance(value, int | np.integer):
        value = min(max(int(value), -INT64.limits[1]), INT64.limits[1])
    elif isinstance(value, Scalar) and value.expr.dtype is UINT64:
        value = n.arithmetic(context, "minimum", value, INT64.limits[1])
    return n.integer(context, value, "a slice's bound")


def _clipped(context: Context, part: Slice, length: Length) -> tuple[int | Expr, Length, int | Expr]:
    """Clips a slice to an axis. Returns its first index, its length and its step."""
    given, code = (part.start, part.stop, 1 if part.step is None else part.step), context.code
    start, stop, step = (None if each is None else _bound(context, context.freeze(each)) for each in given)
    assert step
    if isinstance(step, Const) and not step.bits:
        raise Rejected("a slice cannot have a step of zero", "Use another step.")
    if isinstance(length, int) and not any(isinstance(each, Scalar) for each in given):
        kept = range(length)[slice(*(None if each is None else int(known_number(each)) for each in given))]
        return kept.start, len(kept), kept.step
    size = v.expression(length)

    def by_sign(forward: Expr, backward: Expr) -> Expr:
        if isinstance(step, Const):
            return code.let(forward if step.value > 0 else backward)
        return code.let(select(step > 0, forward, backward))

    if not isinstance(step, Const):
        context.require(step.ne(0), ValueError, "a slice cannot have a step of zero")
    low, high = by_sign(index(0), index(-1)), by_sign(size, size - 1)

    def inside(bound: Expr | None, default: Expr) -> Expr:
        if bound is None:
            return default
        return code.let(select(bound < 0, (bound + size).apply("maximum", low), bound.apply("minimum", high)))

    first, last = inside(start, by_sign(low, high)), inside(stop, by_sign(high, low))
    span, stride = by_sign(last - first, first - last).apply("maximum", 0), by_sign(step, -step)
    count = code.let(span if given[2] == 1 else (span - 1).apply("floor_divide", stride) + 1)
    if isinstance(step, Const) and step.value > 0 and (stop or (isinstance(start, Const) and start.value < 0)):
        difference = v.terms(context, stop or index(0))
        difference.subtract(v.terms(context, start or index(0)))
        if (width := difference.pop(None, 0)) > 0 and not any(difference.values()):
            context.intended[count] = len(range(0, width, int(step.value)))
    return first, Scalar(count, Strength.WEAK), int(step.value) if isinstance(step, Const) else step


def _stepped(first: int | Expr, step: int | Expr, sure: bool, at: Index) -> Index:
    if isinstance(first, int) and isinstance(step, int) and isinstance(at.value, int):
        return Index(first + step * at.value, sure=sure)
    return Index(index(first) + (index(at.value) if step == 1 else index(at.value) * step), sure=sure and at.sure)


def indexed(context: Context, view: View, key: Value) -> tuple[View, bool]:
    """`view[key]` with nothing read yet, and whether arrays of indices gather it, so that NumPy would copy it."""
    parts = list(key) if isinstance(key, tuple) and not isinstance(key, Listed) else [key]
    parts = [v.as_view(context, each) if isinstance(each, tuple) else v.settled(context, each) for each in parts]
    count = sum(each is not None and each is not ... for each in parts)
    if count > view.ndim or sum(each is ... for each in parts) > 1:
        name = view.describe().removeprefix("the array ")
        problem = f"{name} has {view.ndim} {'axis' if view.ndim == 1 else 'axes'}, but the index has {count}"
        raise Rejected(problem, "Give one integer for each axis, as in a[i, j].", "index")
    picks = [k for k, each in enumerate(parts) if each is not None and each is not ... and not isinstance(each, Slice)]
    gap = next((k for k, each in enumerate(parts) if each is ...), len(parts))
    parts[gap : gap + 1] = [Slice(None, None, None)] * (view.ndim - count)
    lists = [v.known_shape(context, each) for each in parts if isinstance(each, View)]
    gathered = v.broadcast_shapes(*lists)
    # NumPy puts the gathered axes where their indices stand, or first if a slice comes between those.
    first = 0 if not lists or picks[-1] - picks[0] >= len(picks) else None
    shape: list[Length] = list(gathered) if first == 0 else []
    axes: list[int | None] = [None] * len(shape)
    rules: list[Callable[[Indices], Index]] = []
    for part in parts:
        axis, at = len(rules), len(shape)
        if part is None:
            shape, axes = [*shape, 1], [*axes, None]
        elif isinstance(part, Slice) and part.start is part.stop is part.step is None:
            shape, axes = [*shape, view.shape[axis]], [*axes, view.axes[axis]]
            rules.append(lambda indices, at=at: indices[at])  # type: ignore[misc]
        elif isinstance(part, Slice):
            start, length, step = _clipped(context, part, view.shape[axis])
            shape, axes = [*shape, length], [*axes, None]
            rule = partial(_stepped, start, step, isinstance(length, int))
            rules.append(lambda indices, at=at, rule=rule: rule(indices[at]))  # type: ignore[misc]
        else:
            if first is None:
                first, shape, axes = at, [*shape, *gathered], [*axes, *[None] * len(gathered)]
            rules.append(_picking(context, view, axis, part, gathered, first))
    found = view.through(shape, axes, lambda indices: [rule(indices) for rule in rules])
    return replace(found, has_neighbours=view.axes[-1:] == (view.storage.array.ndim - 1,)), bool(lists)


def _picking(
    context: Context, view: View, axis: int, part: Value, shape: tuple[int, ...], first: int
) -> Callable[[Indices], Index]:
    if not isinstance(part, View):
        found = checked(context, view, axis, part)
        return lambda indices: found
    if part.element.dtype is BOOL:
        raise Rejected("a mask picks a number of elements that is known only at run time", "Use np.where.", "index")
    table = v.broadcast_to(context, v.copied(context, part), shape)
    return lambda indices: checked(context, view, axis, table.load(context, indices[first : first + len(shape)]))


def narrowed(context: Context, owner: View | Records, key: Value) -> tuple[View | Records, bool]:
    """As `indexed`, for record arrays too."""
    if isinstance(owner, View):
        return indexed(context, owner, key)
    if isinstance(key, str):
        return owner.field(key), False
    parts = key if type(key) is tuple else (key,)
    if len(parts) > owner.ndim or not all(isinstance(each, Slice | Scalar | int | np.integer) for each in parts):
        raise Rejected(f"{describe(owner)} cannot take this index", "Use a field's name, or integers and slices.")
    fields = {name: narrowed(context, each, key)[0] for name, each in owner.fields.items()}
    return Records(fields, owner.ndim - sum(not isinstance(each, Slice) for each in parts)), False


def subscript(context: Context, owner: View | Records, key: Value) -> Result:
    found, gathered = narrowed(context, owner, key)
    if gathered and isinstance(found, View):
        return replace(v.copied(context, found), turned=True)
    return found if any(each is ... for each in (key if type(key) is tuple else (key,))) else v.settled(context, found)
