"""What goes between square brackets: integers, slices, masks and arrays of indices."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fetchadd._frontend import formulas, scratch
from fetchadd._frontend import numbers as n
from fetchadd._frontend import views as v
from fetchadd._frontend.context import Context
from fetchadd._frontend.interface import is_multiple
from fetchadd._frontend.storage import Index, Indices, Length, expression
from fetchadd._frontend.values import Dynamic, Listed, Rejected, Result, Scalar, Strength, Value, describe, known_number
from fetchadd._frontend.views import Records, View
from fetchadd._ir.expressions import Const, Expr, Layout, index, select
from fetchadd._model.dtypes import BOOL, INT64, UINT64
from fetchadd._model.records import record


@record(eq=False)
class Slice(Dynamic):
    start: Value
    stop: Value
    step: Value

    def describe(self) -> str:
        return "a slice"


class Gather(NamedTuple):
    """The arrays of indices that pick a view's elements."""

    tables: tuple[View, ...]  # broadcast together
    lengths: tuple[Length, ...]  # of the axes that they index
    after: int  # the view's axes that follow theirs
    may_repeat: bool

    def last_picks(self, context: Context) -> View | None:
        """Makes a mask for the view that is false where the same element is picked again later."""
        if not self.may_repeat:
            return None
        flags = context.library("sorting.last_picks", self.tables, self.lengths)
        return indexed(context, flags, (..., *[None] * self.after))[0]


def checked(context: Context, view: View, axis: int, value: Value, is_trusted: bool = False) -> Index:
    """Checks an index, now or at run time. The library's own code `is_trusted` to count only from the start."""
    length, own, code = view.shape[axis], view.axes[axis] if view.storage.is_shaped else None, context.code
    given = n.integer(context, context.freeze(value), "an index", "index")
    signed = n.type_of(context, value).dtype.is_signed
    constant = None if isinstance(value, Scalar) else int(known_number(value))
    if n.type_of(context, value).dtype is BOOL:
        advice = "Write int(...) to pick element 0 or 1."
        raise Rejected("a bool is no index: NumPy takes it as a mask", advice, "index")
    if is_trusted and constant is None:
        return Index(given, sure=context.dialect.has_heap and view.storage.array in context.small)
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
    size = expression(length)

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
            if not _is_one_of_equal_parts(context, start, width, size):
                context.windows.add(count)
    if count in context.intended:
        context.longest[count] = index(context.intended[count])
    else:
        is_foreseen = not (start and stop) or all(scratch.bound_of(context, each) for each in (start, stop))
        context.longest[count] = size if is_foreseen else scratch.loosely(size)
    return first, Scalar(count, Strength.WEAK), int(step.value) if isinstance(step, Const) else step


def _is_one_of_equal_parts(context: Context, start: Expr | None, width: int, size: Expr) -> bool:
    """Tells whether a slice is like `a[3 * i : 3 * i + 3]` or `a[:3]`, in an array that does not end within one."""
    factors = v.terms(context, start or index(0))
    if set(factors) <= {None}:
        least, step = abs(factors[None]) + width * (factors[None] >= 0), 1
    elif all(each % width == 0 for each in factors.values()):
        least, step = 0, width
    else:
        return False
    if not isinstance(size, Layout):
        return isinstance(size, Const) and bool(size.value >= least and size.value % step == 0)
    axis = size.array.name, size.axis
    if (length := context.findings.shapes[axis[0]][axis[1]]) >= least and length % step == 0:
        context.conditions[axis, least, step] = partial(is_multiple, axis, least, step)
        return True
    context.findings.has_read_sizes = True
    return False


def _stepped(first: int | Expr, step: int | Expr, sure: bool, at: Index) -> Index:
    if isinstance(first, int) and isinstance(step, int) and isinstance(at.value, int):
        return Index(first + step * at.value, sure=sure)
    return Index(index(first) + (index(at.value) if step == 1 else index(at.value) * step), sure=sure and at.sure)


def _is_mask(part: Value) -> bool:
    return isinstance(part, View) and part.element.dtype is BOOL


def _parts_of(context: Context, key: Value) -> list[Value]:
    parts = list(key) if isinstance(key, tuple) and not isinstance(key, Listed) else [key]
    parts = [Slice(each.start, each.stop, each.step) if isinstance(each, slice) else each for each in parts]
    return [v.settled(context, v.as_view(context, each) if v.is_array(each) else each) for each in parts]


def require_mask_fits(context: Context, mask: View, lengths: tuple[Length, ...]) -> None:
    for own, length in zip(mask.shape, lengths, strict=False):
        v.same_length(context, own, length, "the mask and the array differ in length", IndexError)


def sole_mask(context: Context, view: View, key: Value) -> View | None:
    """If the key is one mask, gives it with an axis for each of the view's."""
    if not (_is_mask(key) and isinstance(key, View) and 0 < key.ndim <= view.ndim):
        return None
    require_mask_fits(context, key, view.shape)
    return key if key.ndim == view.ndim else indexed(context, key, (..., *[None] * (view.ndim - key.ndim)))[0]


def _expanded(context: Context, view: View, parts: list[Value]) -> list[Value]:
    """Spells out the ellipsis, and turns each mask into the indices where it is true."""
    widths = [e.ndim if isinstance(e, View) and _is_mask(e) else e is not None and e is not ... for e in parts]
    if sum(widths) > view.ndim or sum(each is ... for each in parts) > 1:
        name = view.describe().removeprefix("the array ")
        problem = f"{name} has {view.ndim} {'axis' if view.ndim == 1 else 'axes'}, but the index has {sum(widths)}"
        raise Rejected(problem, "Give one integer for each axis, as in a[i, j].", "index")
    expanded: list[Value] = []
    for part in parts if any(each is ... for each in parts) else (*parts, ...):
        if part is ...:
            expanded += [Slice(None, None, None)] * (view.ndim - sum(widths))
        elif isinstance(part, View) and _is_mask(part):
            require_mask_fits(context, part, view.shape[sum(each is not None for each in expanded) :])
            expanded += context.apply(np.nonzero, part)
        else:
            expanded.append(part)
    return expanded


def indexed(
    context: Context, view: View, key: Value, is_written: bool = False, is_trusted: bool = False
) -> tuple[View, Gather | None]:
    """`view[key]` with nothing read yet, and any arrays of indices that gather it, so that NumPy would copy it."""
    given = _parts_of(context, key)
    picks = [k for k, each in enumerate(given) if each is not None and each is not ... and not isinstance(each, Slice)]
    parts = _expanded(context, view, given)
    lists = [each.shape for each in parts if isinstance(each, View)]
    gathered = v.common_shape(context, lists) if lists else ()
    # NumPy puts the gathered axes where their indices stand, or first if a slice comes between those.
    first = 0 if not lists or picks[-1] - picks[0] >= len(picks) else None
    shape: list[Length] = list(gathered) if first == 0 else []
    axes: list[int | None] = [None] * len(shape)
    rules: list[Callable[[Indices], Index]] = []
    tables: dict[int, View] = {}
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
            if isinstance(part, View):
                tables[axis] = _table(context, view, part, gathered, is_written)
                rules.append(partial(_picked, context, view, axis, tables[axis], first))
            else:
                rules.append(lambda indices, found=checked(context, view, axis, part, is_trusted): found)  # type: ignore[misc]  # noqa: B008
    found = view.through(shape, axes, lambda indices: [rule(indices) for rule in rules])
    found = replace(found, has_neighbours=view.is_along_last)
    if not tables:
        return found, None
    lengths, after = tuple(view.shape[axis] for axis in tables), len(shape) - (first or 0) - len(gathered)
    return found, Gather(tuple(tables.values()), lengths, after, not any(map(_is_mask, given)))


def _table(context: Context, view: View, part: View, shape: tuple[Length, ...], is_written: bool) -> View:
    if v.is_spelt(shape):
        part = v.copied(context, part)
    elif is_written:
        part = formulas.safe_from(context, view, part, is_aligned=False)
    return v.broadcast_to(context, context.freeze(part) if isinstance(part.storage, formulas.Indirect) else part, shape)


def _picked(context: Context, view: View, axis: int, table: View, first: int, indices: Indices) -> Index:
    return checked(context, view, axis, table.load(context, indices[first : first + table.ndim]))


def narrowed(
    context: Context, owner: View | Records, key: Value, is_written: bool = False, is_trusted: bool = False
) -> tuple[View | Records, Gather | None]:
    """As `indexed`, for record arrays too."""
    if isinstance(owner, View):
        return indexed(context, owner, key, is_written, is_trusted)
    if isinstance(key, str):
        return owner.field(key), None
    parts = key if type(key) is tuple else (key,)
    if len(parts) > owner.ndim or not all(isinstance(each, Slice | Scalar | int | np.integer) for each in parts):
        raise Rejected(f"{describe(owner)} cannot take this index", "Use a field's name, or integers and slices.")
    fields = {name: narrowed(context, each, key)[0] for name, each in owner.fields.items()}
    return Records(fields, owner.ndim - sum(not isinstance(each, Slice) for each in parts)), None


def subscript(context: Context, owner: View | Records, key: Value, is_trusted: bool = False) -> Result:
    if isinstance(owner, View) and owner.ndim == 1 and (mask := sole_mask(context, owner, key)):
        return context.library("shapes.compressed", owner, mask)
    if isinstance(owner, View) and isinstance(owner.storage, formulas.Indirect):
        owner = context.freeze(owner) if any(map(v.is_array, _flattened(key))) else owner
    found, gather = narrowed(context, owner, key, is_trusted=is_trusted)
    has_array = any(isinstance(each, View | np.ndarray) for each in _flattened(key))  # even one with no axes copies
    if isinstance(found, View) and (gather or (has_array and found.ndim)):
        return replace(formulas.from_cells(context, found.shape, partial(found.load, context)), turned=True)
    return found if any(each is ... for each in _flattened(key)) else v.settled(context, found)


def _flattened(key: Value) -> tuple[Value, ...]:
    return key if type(key) is tuple else (key,)


def make_slice(context: Context, *bounds: Value) -> Slice:
    if not 1 <= len(bounds) <= 3:
        raise Rejected(f"slice takes one to three arguments, not {len(bounds)}", "Write slice(start, stop, step).")
    return Slice(*context.freeze((None, bounds[0], None) if len(bounds) == 1 else (*bounds, None)[:3]))


HANDLERS = {slice: make_slice}
