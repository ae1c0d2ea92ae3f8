"""What the library's kernel code may ask of the compiler, and the questions about types that any kernel may ask."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fetchadd._frontend import arrays, formulas, lists, making, random_numbers, sequences
from fetchadd._frontend import complex_numbers as c
from fetchadd._frontend import numbers as n
from fetchadd._frontend import views as v
from fetchadd._frontend.context import Context, Handler
from fetchadd._frontend.indexing import Slice
from fetchadd._frontend.lists import Growing
from fetchadd._frontend.storage import Indices
from fetchadd._frontend.values import (
    Complex,
    Listed,
    Rejected,
    Result,
    Scalar,
    Strength,
    Structure,
    Value,
    describe,
    is_complex,
    is_number,
    is_static,
)
from fetchadd._frontend.views import View
from fetchadd._functions import compiler


def class_of(context: Context, value: Value, /) -> type:
    """Finds the class that Python would give a value."""
    if isinstance(value, Scalar | Complex):
        real = value.real if isinstance(value, Complex) else value
        if real.other:
            raise Rejected("the type of this number depends on the path", "Convert it where it is assigned.")
        if real.strength is Strength.STRONG:
            return c.element_of(context, value).numpy.type
        return complex if isinstance(value, Complex) else {"b": bool, "f": float}.get(real.expr.dtype.kind, int)
    if isinstance(value, Structure | Growing):
        return value.kind
    if isinstance(value, Slice):
        return slice
    if isinstance(value, sequences.Steps) and not value.once:
        return range
    return np.ndarray if isinstance(value, View) else list if isinstance(value, Listed) else type(value)


def _is_instance(context: Context, value: Value, kinds: Any, /) -> bool:
    try:
        return issubclass(class_of(context, value), kinds)
    except TypeError:
        raise Rejected(f"isinstance takes a class, not {describe(kinds)}", "Give a class or a tuple of them.") from None


def _result_type(context: Context, *given: Value) -> Value:
    def sample(each: Value) -> Value:
        if is_number(each) or is_complex(each):
            return each
        element = v.as_view(context, each).element if v.is_array(each) else c.static_element(context, each)
        return c.cast(context, 1, element)

    with context.code.aside():
        return c.element_of(context, *map(sample, given)).numpy


def _shape(context: Context, a: Value) -> Result:
    return v.as_view(context, a).shape if v.is_array(a) else ()


def _refuse(context: Context, problem: str, advice: str) -> None:
    raise Rejected(problem, advice)


def _each(context: Context, function: Value, *values: Value) -> Result:
    return arrays.elementwise(context, partial(context.apply, function), *values)


def _from_cells(context: Context, shape: Value, function: Value) -> View:
    def cell(at: Indices) -> Result:
        return context.apply(function, *(each.number for each in at))

    return formulas.from_cells(context, making.shape_of(context, shape), cell)


def _stored(context: Context, a: Value, dtype: Value = None) -> View:
    element = None if dtype is None else c.static_element(context, dtype)
    return replace(v.copied(context, v.as_view(context, a), element), turned=False)


def _settled(context: Context, a: Value) -> View:
    view = v.as_view(context, a)
    return replace(view, shape=v.settled_shape(context, view.shape))


def _with_slope_of(context: Context, value: Value, model: Value) -> Result:
    def of_numbers(number: Value, slope: Value) -> Result:
        parts = [*map(partial(n.with_gradient_of, context), c.split(number), (*c.split(slope), 0))]
        return Complex(*parts) if is_complex(number) else parts[0]

    return arrays.elementwise(context, of_numbers, value, model) if context.dialect.gradients else value


def _draw(context: Context, size: Value, function: Value, *parameters: Value) -> Result:
    return random_numbers.many(context, size, partial(context.apply, function), *parameters)


def _of_constants(function: Callable[..., Value]) -> Handler:
    def handler(context: Context, *arguments: Value) -> Value:
        if not is_static(arguments):
            raise Rejected(f"{describe(function)} takes only constants in a kernel", "Give it types.")
        return function(*arguments)

    return handler


HANDLERS: dict[Any, Handler] = {
    isinstance: _is_instance,
    type: class_of,
    np.result_type: _result_type,
    np.shape: _shape,
    np.issubdtype: _of_constants(np.issubdtype),
    compiler.refuse: _refuse,
    compiler.each: _each,
    compiler.from_cells: _from_cells,
    compiler.uninitialized: making.uninitialized,
    compiler.stored: _stored,
    compiler.settled: _settled,
    compiler.is_constant: lambda context, value: is_static(value),
    compiler.is_generator: lambda context, value: isinstance(value, sequences.Generated | sequences.Steps),
    compiler.has_own_code: lambda context, value: isinstance(value, sequences.Generated),
    compiler.indexable: sequences.indexable,
    compiler.differentiating: lambda context: context.dialect.gradients,
    compiler.with_slope_of: _with_slope_of,
    compiler.sample: lists.sample,
    compiler.draw: _draw,
}
