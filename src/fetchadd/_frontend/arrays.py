"""Computing with arrays element by element, and assigning to views."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from fetchadd._frontend import choices, formulas
from fetchadd._frontend import complex_numbers as c
from fetchadd._frontend import numbers as n
from fetchadd._frontend import views as v
from fetchadd._frontend.context import Context, Handler
from fetchadd._frontend.storage import FIXED_LIMIT, Indices, Length, Mark
from fetchadd._frontend.values import Complex, Element, Rejected, Result, Scalar, Value, describe, is_complex
from fetchadd._frontend.views import Records, View
from fetchadd._ir.expressions import Var
from fetchadd._model.dtypes import BOOL


def elementwise(context: Context, function: Callable[..., Value], *values: Value) -> Result:
    """`function` of numbers, over arrays that broadcast."""
    if not any(map(v.is_array, values)):
        return function(*values)
    given = [v.as_view(context, each) if v.is_array(each) else each for each in values]
    views = {at: each for at, each in enumerate(given) if isinstance(each, View)}
    if not v.is_spelt(shape := v.common_shape(context, [each.shape for each in views.values()])):
        return formulas.over(context, function, given, shape)
    shape = cast(tuple[int, ...], shape)
    columns = [[each] * math.prod(shape) for each in given]
    for at, view in views.items():
        own = _own_shape(context, view, shape)
        cells = v.cells(context, view, own)
        columns[at] = [cells[k] for k in np.broadcast_to(np.arange(len(cells)).reshape(own), shape).flat]
    results = [function(*operands) for operands in zip(*columns, strict=True)]
    element = c.element_of(context, results[0]) if results else v.result_element(context, function, given)
    turned = any(each.turned for each in views.values())
    return v.settled(context, replace(v.small(context, shape, element, results), turned=turned))


def _own_shape(context: Context, view: View, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Finds the lengths of an operand, which must broadcast to the shape."""
    own = []
    for length, wanted in zip(view.shape, shape[len(shape) - view.ndim :], strict=True):
        if (known := v.known_length(context, length, FIXED_LIMIT)) is None:
            known = wanted
            v.same_length(context, wanted, length, "the lengths of these arrays differ, so they cannot be broadcast")
        own.append(known)
    v.broadcast_shapes(tuple(own), shape)
    return tuple(own)


def arithmetic(context: Context, op: str, *values: Value) -> Result:
    """As an operator, for which a tuple or a list is an array only beside one."""
    function = partial(c.arithmetic, context, op)
    return elementwise(context, function, *values) if View in map(type, values) else function(*values)


def converted(context: Context, view: View, element: Element | None = None) -> Result:
    """Gives a new array with these elements. A long one is stored only if it must be."""
    if v.is_spelt(shape := v.settled_shape(context, view.shape)):
        return v.copied(context, view, element)
    return formulas.over(context, lambda each: c.cast(context, each, element or view.element), [view], shape)


def reader(context: Context, value: Value, shape: Sequence[Length]) -> Callable[[Indices], Value]:
    if not v.is_array(value):
        return lambda at: value
    return partial(v.broadcast_to(context, v.as_view(context, value), shape).load, context)


def readable(context: Context, target: View, value: Value) -> Result:
    """`value`, such that writing some of the target does not change the rest of it."""
    if not v.is_array(value):
        return context.freeze(value)
    return formulas.safe_from(context, target, v.as_view(context, value))


def assign(context: Context, target: View | Records, value: Value, op: str = "", where: View | None = None) -> None:
    """`target[...] = value`, or with `op` the like of `+=`. It leaves the elements at which `where` is false."""
    if isinstance(target, Records):
        return _assign_records(context, target, value, op)
    if isinstance(target.storage, choices.Choice):
        return choices.with_each(context, target, lambda chosen: assign(context, chosen, value, op, where))  # type: ignore[no-any-return]
    if isinstance(value, tuple) and not op:
        value = v.as_view(context, value, target.element)
    value, code, shape = readable(context, target, value), context.code, target.shape
    if isinstance(value, View) and value.is_small and value.ndim == target.ndim and 1 not in value.shape:
        problem = "the lengths of these arrays differ, so they cannot be broadcast"
        shape = tuple(v.same_length(context, a, b, problem) for a, b in zip(shape, value.shape, strict=True))
    operand = reader(context, value, shape)
    is_wanted = where and reader(context, readable(context, target, where), shape)

    def new(at: Indices) -> Result:
        if not op:  # one array is cast to another's type as by `astype`
            return c.cast(context, operand(at), target.element) if isinstance(value, View) else operand(at)
        return in_place(context, op, target, c.arithmetic(context, op, target.load(context, at), operand(at)))

    def wanted(at: Indices) -> AbstractContextManager[None]:
        return code.when(n.cast(context, is_wanted(at), BOOL)) if is_wanted else nullcontext()

    if not formulas.is_brief(shape, target, value):
        for at in v.each_index(context, shape, False):
            with wanted(at):
                target.store(context, at, new(at))
        return None
    # All is read first, in case two arguments share their memory.
    for at, each, guard in [(at, context.freeze(new(at)), wanted(at)) for at in v.each_index(context, shape, True)]:
        with guard:
            target.store(context, at, each)
    return None


def in_place(context: Context, op: str, target: View, result: Value) -> Result:
    """Gives a result back, if NumPy would let it be written into the target."""
    given, wanted = result.element if isinstance(result, View) else c.element_of(context, result), target.element
    if not (wanted.dtype.is_float or np.can_cast(given.numpy, wanted.numpy, "same_kind")):
        problem = f"the result of {op} is {given}, which an array of {wanted} cannot take in place"
        raise Rejected(problem, "Make a new array, as in a = a + b, or convert the other operand.")
    return result


def _assign_records(context: Context, target: Records, value: Value, op: str) -> None:
    parts = tuple(value.fields.values()) if isinstance(value, Records) else value
    if op or not isinstance(parts, tuple) or len(parts) != len(target.fields):
        raise Rejected(f"cannot assign {describe(value)} to {describe(target)}", "Assign to each field.")
    parts = [
        v.copied(context, each) if isinstance(each, View) and formulas.is_brief(each.shape) else each for each in parts
    ]
    for field, part in zip(target.fields.values(), parts, strict=True):
        assign(context, field, part)


def stand_in(context: Context, view: View) -> View:
    """A copy where NumPy has the array itself. `aliasing` refuses a kernel in which that could show."""
    return standing_for(context, converted(context, view), view)


def standing_for(context: Context, copy: View, *originals: View) -> View:
    for each in (option for view in originals for option in choices.options_of(view)):
        context.code.emit(Mark("stands", copy.storage.array, each.storage.array, at=context.code.at))
    return copy


def part_of(context: Context, val: Value, part: int) -> Result:
    """`.real` or `.imag`."""
    if isinstance(val, View) and val.element.complex:
        return replace(val, part=part)
    if isinstance(val, View) and not part:
        return val
    return elementwise(context, partial((c.real_part, c.imaginary_part)[part], context), val)


def _astype(context: Context, x: Value, dtype: Value) -> Result:
    element = c.static_element(context, dtype)
    return converted(context, x, element) if isinstance(x, View) else c.cast(context, x, element)


def accumulators(context: Context, values: Sequence[Value]) -> list[Value]:
    """Variables that start with these numbers, and that `update` changes."""

    def variable(part: Value) -> Scalar:
        dtype, strength = n.type_of(context, part)
        return Scalar(context.code.variable(n.cast(context, part, dtype)), strength)

    return [Complex(*map(variable, c.split(each))) if is_complex(each) else variable(each) for each in values]


def update(context: Context, variables: Sequence[Value], values: Sequence[Value]) -> None:
    for variable, value in zip(variables, values, strict=True):
        for slot, part in zip(c.split(variable), c.split(value), strict=True):
            assert isinstance(slot, Scalar) and isinstance(slot.expr, Var)
            context.code.assign(slot.expr, n.cast(context, part, slot.expr.dtype))


HANDLERS: dict[Any, Handler] = {
    np.astype: _astype,
    np.real: lambda context, val: part_of(context, val, 0),
    np.imag: lambda context, val: part_of(context, val, 1),
}
