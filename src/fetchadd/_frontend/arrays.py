"""Making small arrays, computing with them element by element, and assigning to views."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fetchadd._frontend import complex_numbers as c
from fetchadd._frontend import formulas
from fetchadd._frontend import numbers as n
from fetchadd._frontend import views as v
from fetchadd._frontend.context import Context, Handler
from fetchadd._frontend.storage import SMALL_LIMIT, Index, Mark, Small, require_small
from fetchadd._frontend.values import (
    Complex,
    Element,
    Rejected,
    Result,
    Scalar,
    Value,
    describe,
    is_complex,
    is_number,
    is_static,
    known_number,
)
from fetchadd._frontend.views import Indices, Length, Records, View
from fetchadd._ir.expressions import Var, index, unravel

_UNROLLED = 16  # elements of arrays in memory


def elementwise(context: Context, function: Callable[..., Value], *values: Value) -> Result:
    """`function` of numbers, over arrays that broadcast."""
    if not any(map(v.is_array, values)):
        return function(*values)
    given = [v.as_view(context, each) if v.is_array(each) else each for each in values]
    if formulas.are_long(context, given):
        return formulas.over(context, function, given)
    views = {at: each for at, each in enumerate(given) if isinstance(each, View)}
    shapes = {at: v.known_shape(context, each) for at, each in views.items()}
    shape = v.broadcast_shapes(*shapes.values())
    require_small(shape)
    columns = [[each] * math.prod(shape) for each in given]
    for at, own in shapes.items():
        cells = v.cells(context, views[at], own)
        columns[at] = [cells[k] for k in np.broadcast_to(np.arange(len(cells)).reshape(own), shape).flat]
    results = [function(*operands) for operands in zip(*columns, strict=True)]
    element = c.element_of(context, results[0]) if results else v.result_element(context, function, given)
    turned = any(each.turned for each in views.values())
    return v.settled(context, replace(v.small(context, shape, element, results), turned=turned))


def arithmetic(context: Context, op: str, *values: Value) -> Result:
    """As an operator, for which a tuple or a list is an array only beside one."""
    function = partial(c.arithmetic, context, op)
    return elementwise(context, function, *values) if View in map(type, values) else function(*values)


def is_brief(shape: Sequence[Length], *operands: Value) -> bool:
    """Whether to spell out each element, rather than loop."""
    lengths = [each for each in shape if isinstance(each, int)]
    most = SMALL_LIMIT if any(isinstance(each, View) and each.is_small for each in operands) else _UNROLLED
    return len(lengths) == len(shape) and math.prod(lengths) <= most


def each_index(context: Context, shape: Sequence[Length], unrolled: bool) -> Iterator[Indices]:
    """What the caller emits for a single yield of a loop is that loop's body."""
    if unrolled:
        yield from ([*map(Index, at)] for at in np.ndindex(*shape))  # type: ignore[arg-type]
        return
    with ExitStack() as loops:
        yield [Index(loops.enter_context(context.code.count(0, v.expression(each), ""))) for each in shape]


def reader(context: Context, value: Value, shape: Sequence[Length]) -> Callable[[Indices], Value]:
    if not v.is_array(value):
        return lambda at: value
    return partial(v.broadcast_to(context, v.as_view(context, value), shape).load, context)


def readable(context: Context, target: View, value: Value) -> Result:
    """`value`, such that writing some of the target does not change the rest of it."""
    if not v.is_array(value):
        return context.freeze(value)
    value = v.as_view(context, value)
    whole = None not in target.axes and not target.is_small
    # With the same axes it is the same row, or one apart.
    if any(e.storage is target.storage and not (whole and e.axes == target.axes) for e in formulas.sources(value)):
        return v.copied(context, value)
    return formulas.unwatched_view(context, value)


def assign(context: Context, target: View | Records, value: Value, op: str = "", gathered: bool = False) -> None:
    """`target[...] = value`, or with `op` the like of `+=`."""
    if isinstance(target, Records):
        return _assign_records(context, target, value, op)
    if isinstance(value, tuple) and not op:
        value = v.as_view(context, value, target.element)
    value = readable(context, target, value)
    operand, shape = reader(context, value, target.shape), target.shape

    def new(at: Indices) -> Result:
        if not op:  # one array is cast to another's type as by `astype`
            return c.cast(context, operand(at), target.element) if isinstance(value, View) else operand(at)
        return _in_place(context, op, target, c.arithmetic(context, op, target.load(context, at), operand(at)))

    if gathered and isinstance(value, View) and not value.is_small:
        shape = v.known_shape(context, target)
    if is_brief(shape, target, value):
        # All is read first, in case two arguments share their memory.
        for at, each in [(at, context.freeze(new(at))) for at in each_index(context, shape, True)]:
            target.store(context, at, each)
        return None
    keep_apart(context, target, value)
    for at in each_index(context, shape, False):
        target.store(context, at, new(at))
    return None


def keep_apart(context: Context, target: View, value: Value) -> None:
    """Has the launch refuse arguments that overlap, since a loop writes the target as it reads the value."""
    if isinstance(value, View) and value.storage is not target.storage and not (value.is_small or target.is_small):
        context.apart.add((target.storage.array, value.storage.array))


def _in_place(context: Context, op: str, target: View, result: Value) -> Result:
    given, wanted = result.element if isinstance(result, View) else c.element_of(context, result), target.element
    if not (wanted.dtype.is_float or np.can_cast(given.numpy, wanted.numpy, "same_kind")):
        problem = f"the result of {op} is {given}, which an array of {wanted} cannot take in place"
        raise Rejected(problem, "Make a new array, as in a = a + b, or convert the other operand.")
    return result


def _assign_records(context: Context, target: Records, value: Value, op: str) -> None:
    parts = tuple(value.fields.values()) if isinstance(value, Records) else value
    if op or not isinstance(parts, tuple) or len(parts) != len(target.fields):
        raise Rejected(f"cannot assign {describe(value)} to {describe(target)}", "Assign to each field.")
    parts = [v.copied(context, each) if isinstance(each, View) and is_brief(each.shape) else each for each in parts]
    for field, part in zip(target.fields.values(), parts, strict=True):
        assign(context, field, part)


def constant(context: Context, name: str, array: NDArray[np.generic]) -> Result:
    """A NumPy array from outside the kernel."""
    view = v.small(context, array.shape, c.static_element(context, array.dtype.newbyteorder("=")), list(array.flat))
    assert isinstance(view.storage, Small)
    view.storage.source = name
    context.small.remove(view.storage.array)  # so that no copy which stands for it may be written
    return view


def _element(context: Context, dtype: Value) -> Element | None:
    return None if dtype is None else c.static_element(context, dtype)


def _shape(context: Context, shape: Value) -> tuple[int, ...]:
    parts = shape if isinstance(shape, tuple) else (shape,)
    sizes = tuple(v.known_length(context, each) if isinstance(each, Scalar) else None for each in parts)
    return tuple(
        context.integer(each, "the shape of a small array", "shape") if size is None else size
        for each, size in zip(parts, sizes, strict=True)
    )


def _array(context: Context, object: Value, dtype: Value = None) -> Result:
    element = _element(context, dtype)
    return v.copied(context, object, element) if isinstance(object, View) else v.as_view(context, object, element)


def _full(context: Context, shape: Value, fill_value: Value, dtype: Value = None) -> View:
    if min(sizes := _shape(context, shape), default=0) < 0:
        raise Rejected(f"an array cannot have the shape {sizes}", "No axis can be negative.", "shape")
    model = v.as_view(context, fill_value, _element(context, dtype))
    return v.copied(context, v.broadcast_to(context, model, sizes))


def _like(context: Context, a: Value, fill_value: Value, dtype: Value = None) -> View:
    model = v.as_view(context, a)
    return _full(context, v.known_shape(context, model), fill_value, model.element.numpy if dtype is None else dtype)


def _eye(context: Context, N: Value, M: Value = None, k: Value = 0, dtype: Value = float) -> View:
    blank = _full(context, (N, N if M is None else M), 0, dtype)
    rows, columns = v.known_shape(context, blank)
    ones = np.eye(rows, columns, context.integer(k, "the diagonal", "k"), int)
    return v.small(context, ones.shape, blank.element, ones.ravel().tolist())


def _arange(context: Context, *bounds: Value, dtype: Value = None) -> View:
    given = [each if is_static(each) else context.integer(each, "an argument of arange") for each in bounds]
    if not (1 <= len(given) <= 3 and all(map(is_number, given)) and given[2:] != [0]):
        raise Rejected("arange takes a stop, or a start, a stop and a step that is not zero", "Give constants.")
    numbers = [known_number(each) for each in given]
    start, stop, step = (0, numbers[0], 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    element = _element(context, dtype) or c.element_of(context, np.int64(0), *given)
    require_small((max(math.ceil(min((stop - start) / step, 1e18)), 0),))
    values = np.arange(start, stop, step, dtype=element.numpy)
    return v.small(context, values.shape, element, list(values))


def _joined(function: Callable[..., NDArray[np.intp]], context: Context, arrays: Value, axis: Value = 0) -> View:
    if not isinstance(arrays, tuple):
        raise Rejected(f"expected a list of arrays, not {describe(arrays)}", "Write [a, b].", "arrays")
    cells: list[Value] = []
    layouts, views = [], []
    for view in (v.copied(context, v.as_view(context, each)) for each in arrays):
        shape = v.known_shape(context, view)
        layouts.append(len(cells) + np.arange(math.prod(shape)).reshape(shape))
        cells += v.cells(context, view, shape)
        views.append(view)
    try:
        layout = function(layouts, context.integer(axis, "the axis", "axis"))
    except ValueError as error:
        raise Rejected(str(error), "Check the shapes.") from None
    joined = v.small(context, layout.shape, v.common_element(context, *views), [cells[k] for k in layout.flat])
    return replace(joined, turned=True)


def axis_of(context: Context, axis: Value, ndim: int) -> int:
    if not -ndim <= (number := context.integer(axis, "the axis", "axis")) < ndim:
        raise Rejected(f"there is no axis {number} in an array of {ndim}", "Check the axis.", "axis")
    return number % ndim


def transpose(context: Context, a: Value, *axes: Value) -> View:
    view = v.as_view(context, a)
    given = axes[0] if len(axes) == 1 and isinstance(axes[0], tuple) else axes
    order = [axis_of(context, each, view.ndim) for each in given] or list(range(view.ndim))[::-1]
    if sorted(order) != list(range(view.ndim)):
        raise Rejected(f"the axes {tuple(order)} are not those of the array", "Name each axis once.")
    return view.transposed(order)


def reshape(context: Context, a: Value, *shape: Value) -> View:
    view = v.as_view(context, a)
    old, new = v.known_shape(context, view), _shape(context, shape[0] if len(shape) == 1 else shape)
    try:
        new = np.broadcast_to(0, old).reshape(new).shape
    except ValueError as error:
        raise Rejected(str(error), "Keep the number of elements.") from None

    def rule(indices: Indices) -> Indices:
        if isinstance(flat := v.flat_position(indices, new), int):
            return [Index(int(each)) for each in np.unravel_index(flat, old)]
        return [Index(each, sure=False) for each in unravel(context.code.let(flat), tuple(map(index, old)))]

    reshaped = view.through(new, [None] * len(new), rule)
    if sum(each > 1 for each in old) <= 1 or not math.prod(old) or _is_dense(context, view, old):
        return reshaped
    # NumPy gives a view or a copy here, as the strides allow, so nothing may depend on which.
    return stand_in(context, reshaped)


def _ravel(context: Context, a: Value) -> View:
    """Unlike `reshape`, it copies a strided line too."""
    flat = reshape(context, view := v.as_view(context, a), -1)
    return flat if _is_dense(context, view, v.known_shape(context, view)) else stand_in(context, flat)


def _is_dense(context: Context, view: View, shape: tuple[int, ...]) -> bool:
    array = view.storage.array
    if not isinstance(view.storage, Small):
        last = array.ndim - view.storage.element.complex
        return array.contiguous and view.axes == tuple(range(last - view.ndim, last))
    if view.turned and len(view.storage.shape) > 1:
        return False
    with context.code.aside():
        places = [v.flat_position(view.locate([*map(Index, at)]), view.storage.shape) for at in np.ndindex(shape)]
    return not places or (isinstance(places[0], int) and places == list(range(places[0], places[0] + len(places))))


def stand_in(context: Context, view: View) -> View:
    """A copy where NumPy has the array itself. `aliasing` refuses a kernel in which that could show."""
    return standing_for(context, v.copied(context, view), view)


def standing_for(context: Context, copy: View, *originals: View) -> View:
    context.code.emit(*(Mark("stands", copy.storage.array, e.storage.array, at=context.code.at) for e in originals))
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
    if isinstance(x, View) and formulas.are_long(context, [x]):
        return formulas.over(context, lambda each: c.cast(context, each, element), [x])
    return v.copied(context, x, element) if isinstance(x, View) else c.cast(context, x, element)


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
    np.array: _array,
    np.asarray: lambda context, a, dtype=None: v.as_view(context, a, _element(context, dtype)),
    np.copy: lambda context, a: _array(context, a),
    np.full: _full,
    np.full_like: _like,
    np.eye: _eye,
    np.identity: lambda context, n, dtype=float: _eye(context, n, dtype=dtype),
    np.arange: _arange,
    np.stack: partial(_joined, np.stack),
    np.concatenate: partial(_joined, np.concatenate),
    np.transpose: transpose,
    np.reshape: reshape,
    np.ravel: _ravel,
    np.astype: _astype,
    np.real: lambda context, val: part_of(context, val, 0),
    np.imag: lambda context, val: part_of(context, val, 1),
}
for _name, _fill in (("zeros", 0), ("ones", 1), ("empty", 0)):
    HANDLERS[getattr(np, _name)] = partial(
        lambda fill, context, shape, dtype=float: _full(context, shape, fill, float if dtype is None else dtype), _fill
    )
    HANDLERS[getattr(np, f"{_name}_like")] = partial(
        lambda fill, context, a, dtype=None: _like(context, a, fill, dtype), _fill
    )
