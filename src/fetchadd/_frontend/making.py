"""Making arrays, and giving them other shapes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from fetchadd._frontend import arrays, formulas, scratch
from fetchadd._frontend import complex_numbers as c
from fetchadd._frontend import numbers as n
from fetchadd._frontend import views as v
from fetchadd._frontend.context import Context, Handler
from fetchadd._frontend.storage import FIXED_LIMIT, Index, Indices, Length, Small, Storage, expression, flat_position
from fetchadd._frontend.values import (
    Element,
    Rejected,
    Result,
    Scalar,
    Value,
    describe,
    is_number,
    is_static,
    known_number,
)
from fetchadd._frontend.views import View
from fetchadd._ir.expressions import Array, index, range_length, unravel
from fetchadd._model.dtypes import INT64


def constant(context: Context, name: str, array: NDArray[np.generic]) -> View:
    """Makes a view of a NumPy array from outside the kernel. A large one becomes a hidden argument."""
    element = c.static_element(context, array.dtype.newbyteorder("="))
    if array.size <= FIXED_LIMIT:
        view = v.small(context, array.shape, element, list(context.constants.contents(array).flat))
        context.small.remove(view.storage.array)  # so that no copy which stands for it may be written
    else:
        view = captured(context, name, array, element)
    view.storage.frozen = f"'{name}' comes from outside the kernel"
    return view


def captured(context: Context, name: str, array: NDArray[np.generic], element: Element) -> View:
    for attribute in ("shape", "strides", "dtype"):
        context.constants.attribute(array, attribute)
    if not (array.dtype.isnative and array.flags.aligned):
        array = context.constants.contents(array).astype(element.numpy)
    parameter = next((each for each, (known, _) in context.captured.items() if known is array), None)
    if not parameter:
        real = array[..., None].view(element.dtype.numpy) if element.complex else array
        parameter = Array(f"<{name}>", element.dtype, real.ndim, real.flags.c_contiguous, fixed=real.shape)
        context.captured[parameter] = array, real
    return View.of(parameter, element.complex)


def _element(context: Context, dtype: Value) -> Element | None:
    return None if dtype is None else c.static_element(context, dtype)


def shape_of(context: Context, shape: Value) -> tuple[Length, ...]:
    """Checks a shape that the user gave."""
    parts = context.freeze(shape if isinstance(shape, tuple) else (shape,))
    lengths = [scratch.as_length(context, n.integer(context, each, "a length", "shape")) for each in parts]
    return v.settled_shape(context, lengths)


def _array(context: Context, object: Value, dtype: Value = None, *, copy: Value = True) -> Result:
    element = _element(context, dtype)
    if isinstance(object, View) and copy:
        return arrays.converted(context, object, element)
    return v.as_view(context, object, element)


def _as_array(context: Context, a: Value, dtype: Value = None) -> Result:
    element = _element(context, dtype)
    return _array(context, a, dtype, copy=isinstance(a, View) and element not in (None, a.element))


def _full(context: Context, shape: Value, fill_value: Value, dtype: Value = None) -> View:
    model, lengths = v.as_view(context, fill_value, _element(context, dtype)), shape_of(context, shape)
    return formulas.from_cells(context, lengths, arrays.reader(context, model, lengths), model.element)


def _like(context: Context, a: Value, fill_value: Value, dtype: Value = None) -> View:
    model = v.as_view(context, a)
    return _full(context, model.shape, fill_value, model.element.numpy if dtype is None else dtype)


def uninitialized(context: Context, shape: Value, dtype: Value) -> View:
    if v.is_spelt(lengths := shape_of(context, shape)):
        return _full(context, lengths, 0, dtype)
    return v.of_storage(scratch.allocate(context, lengths, c.static_element(context, dtype)))


def _eye(context: Context, N: Value, M: Value = None, k: Value = 0, dtype: Value = float) -> View:
    offset, element = context.apply(int, context.freeze(k)), _element(context, float if dtype is None else dtype)

    def cell(at: Indices) -> Result:
        row, column = (each.number for each in at)
        return n.compare(context, "eq", n.arithmetic(context, "add", row, offset), column)

    return formulas.from_cells(context, shape_of(context, (N, N if M is None else M)), cell, element)


def _arange(context: Context, *bounds: Value, dtype: Value = None) -> View:
    bounds = context.freeze(bounds)
    if not (1 <= len(bounds) <= 3 and all(map(is_number, bounds)) and bounds[2:] != (0,)):
        raise Rejected("arange takes a stop, or a start, a stop and a step that is not zero", "Give numbers.")
    start, stop, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    element = _element(context, dtype) or c.element_of(context, np.int64(0), *bounds)
    compute = partial(n.arithmetic, context)
    if is_static(bounds):
        start, stop, step = map(known_number, (start, stop, step))
        count: Value = max(math.ceil(min((stop - start) / step, 1e18)), 0)
        if v.is_spelt([cast(int, count)]):
            values = np.arange(start, stop, step, dtype=element.numpy)
            return v.small(context, values.shape, element, list(values))
    elif n.common_type(context, *bounds).dtype.is_float:
        count = context.apply(
            max, context.apply(math.ceil, compute("divide", compute("subtract", stop, start), step)), 0
        )
    else:
        first, last, stride = (n.cast(context, each, INT64) for each in (start, stop, step))
        context.require(stride.ne(0), ZeroDivisionError, "the step of arange cannot be zero")
        span = (last if start == 0 else last - first).apply("maximum", 0)
        count = Scalar(context.code.let(span if step == 1 else range_length(first, last, stride, context.code.let)))

    if element.dtype.is_integer and n.common_type(context, *bounds).dtype.is_float:
        # NumPy converts the first two values, and goes on by their difference.
        start, second = (c.cast(context, each, Element(INT64)) for each in (start, compute("add", start, step)))
        step = compute("subtract", second, start)

    def cell(at: Indices) -> Result:
        return compute("add", compute("multiply", c.cast(context, at[0].number, Element(INT64)), step), start)

    return formulas.from_cells(context, shape_of(context, count), cell, element)


def _joined(function: Callable[..., NDArray[np.intp]], context: Context, arrays: Value, axis: Value = 0) -> Result:
    """Leaves long arrays to the library."""
    if not isinstance(arrays, tuple):
        raise Rejected(f"expected a list of arrays, not {describe(arrays)}", "Write [a, b].", "arrays")
    cells: list[Value] = []
    layouts, views = [], [v.as_view(context, each) for each in arrays]
    if axis is None or not all(v.is_spelt(v.settled_shape(context, each.shape)) for each in views):
        return NotImplemented
    for view in views:
        shape = v.known_shape(context, view)
        layouts.append(len(cells) + np.arange(math.prod(shape)).reshape(shape))
        cells += v.cells(context, view, shape)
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


def _new_shape(context: Context, old: Sequence[Length], given: Value) -> tuple[Length, ...]:
    parts = given if isinstance(given, tuple) else (given,)
    free = [at for at, each in enumerate(parts) if is_static(each) and each == -1][:1]
    new = list(shape_of(context, tuple(1 if at in free else each for at, each in enumerate(parts))))
    size = v.size_of(context, old)
    for at in free:
        rest = v.size_of(context, new)
        new[at] = size if rest == 1 else n.arithmetic(context, "floor_divide", size, rest)
    if not (free and len(new) == 1):
        v.same_length(context, size, v.size_of(context, new), "cannot reshape an array to another number of elements")
    return tuple(new)


def reshape(context: Context, a: Value, *shape: Value) -> View:
    view = v.as_view(context, a)
    old = v.settled_shape(context, view.shape)
    new = _new_shape(context, old, shape[0] if len(shape) == 1 else shape)

    def rule(indices: Indices) -> Indices:
        flat = flat_position(indices, new)
        if isinstance(flat, int) and all(isinstance(each, int) for each in old):
            return [Index(int(each)) for each in np.unravel_index(flat, cast(tuple[int, ...], old))]
        lengths = tuple(
            expression(each).apply("maximum", 1) if isinstance(each, Scalar) else index(each) for each in old
        )
        return [Index(each, sure=False) for each in unravel(context.code.let(index(flat)), lengths)]

    reshaped = view.through(new, [None] * len(new), rule)
    if sum(each != 1 for each in old) <= 1 or 0 in old or _is_dense(context, view, old):
        return reshaped
    # NumPy gives a view or a copy here, as the strides allow, so nothing may depend on which.
    return arrays.stand_in(context, reshaped)


def _ravel(context: Context, a: Value) -> View:
    """Unlike `reshape`, it copies a strided line too."""
    flat = reshape(context, view := v.as_view(context, a), -1)
    return flat if _is_dense(context, view, v.settled_shape(context, view.shape)) else arrays.stand_in(context, flat)


def _contiguous(context: Context, a: Value, dtype: Value = None) -> Result:
    """NumPy gives the array itself if it lies in order, and otherwise a copy."""
    view = context.apply(np.atleast_1d, _as_array(context, a, dtype))
    if not isinstance(a, View) or _is_dense(context, view, v.settled_shape(context, view.shape)):
        return view
    return arrays.stand_in(context, view)


def _is_dense(context: Context, view: View, shape: Sequence[Length]) -> bool:
    storage = view.storage
    if type(storage) is not Storage and view.turned and view.ndim > 1:
        return False
    if isinstance(storage, formulas.Formula):
        return view.locate is tuple
    if not isinstance(storage, Small):
        last = len(storage.shape) if isinstance(storage, scratch.Flat) else storage.array.ndim - storage.element.complex
        return storage.array.contiguous and view.axes == tuple(range(last - view.ndim, last))
    if (view.turned and len(storage.shape) > 1) or not all(isinstance(each, int) for each in shape):
        return False
    with context.code.aside():
        places = [flat_position(view.locate(at), storage.shape) for at in v.each_index(context, shape, True)]
    return not places or (isinstance(places[0], int) and places == list(range(places[0], places[0] + len(places))))


def _broadcast_to(context: Context, array: Value, shape: Value) -> View:
    return v.broadcast_to(context, v.as_view(context, array), shape_of(context, shape))


def diagonal(context: Context, a: Value, offset: Value = 0, axis1: Value = 0, axis2: Value = 1) -> View:
    view, shift = v.as_view(context, a), context.integer(offset, "the offset", "offset")
    if view.ndim < 2:
        raise Rejected(f"expected a matrix, not {describe(view)}", "Pass an array of two axes.")
    pair = [axis_of(context, each, view.ndim) for each in (axis1, axis2)]
    view = transpose(context, view, (*(k for k in range(view.ndim) if k not in pair), *pair))
    *rest, rows, columns = v.settled_shape(context, view.shape)
    starts = max(-shift, 0), max(shift, 0)
    lengths = [n.arithmetic(context, "subtract", *each) for each in zip((rows, columns), starts, strict=True)]
    count = context.apply(max, context.apply(min, *lengths), 0)

    def rule(at: Indices) -> Indices:
        return [*at[:-1], *(at[-1]._replace(value=at[-1].value + start, guard=None) for start in starts)]

    return view.through([*rest, count], [None] * (view.ndim - 1), rule)


def _windows(context: Context, x: Value, window_shape: Value, axis: Value = None) -> View:
    view = v.as_view(context, x)
    widths = shape_of(context, window_shape)
    given = range(view.ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    axes, shape = [axis_of(context, each, view.ndim) for each in given], list(v.settled_shape(context, view.shape))
    if len(axes) != len(widths):
        raise Rejected(f"the window has {len(widths)} lengths for {len(axes)} axes", "Name the axis.", "window_shape")
    for k, width in zip(axes, widths, strict=True):
        context.require(expression(width) <= expression(shape[k]), ValueError, "the window is longer than the array")
        shape[k] = n.arithmetic(context, "add", n.arithmetic(context, "subtract", shape[k], width), 1)

    def rule(at: Indices) -> Indices:
        places = list(at[: view.ndim])
        for k, offset in zip(axes, at[view.ndim :], strict=True):
            first, more = places[k].value, offset.value
            is_fixed = isinstance(first, int) and isinstance(more, int)
            place = cast(int, first) + cast(int, more) if is_fixed else context.code.let(index(first) + more)
            places[k] = Index(place, sure=places[k].sure and offset.sure)
        return places

    return view.through([*shape, *widths], [None] * (view.ndim + len(widths)), rule)


HANDLERS: dict[Any, Handler] = {
    np.ascontiguousarray: _contiguous,
    np.lib.stride_tricks.sliding_window_view: _windows,
    np.array: _array,
    np.asarray: _as_array,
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
    np.broadcast_to: _broadcast_to,
    np.diagonal: diagonal,
}
for _name, _fill in (("zeros", 0), ("ones", 1), ("empty", 0)):
    HANDLERS[getattr(np, _name)] = partial(
        lambda fill, context, shape, dtype=float: _full(context, shape, fill, float if dtype is None else dtype), _fill
    )
    HANDLERS[getattr(np, f"{_name}_like")] = partial(
        lambda fill, context, a, dtype=None: _like(context, a, fill, dtype), _fill
    )
