"""Where paths meet: the type that their values share, and the assignments that bring each into it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fetchadd._errors import Source
from fetchadd._frontend import complex_numbers as c
from fetchadd._frontend import numbers as n
from fetchadd._frontend import views as v
from fetchadd._frontend.constants import same
from fetchadd._frontend.context import Context
from fetchadd._frontend.storage import Mark, Small
from fetchadd._frontend.values import (
    Complex,
    Rejected,
    Scalar,
    Strength,
    Type,
    Value,
    describe,
    is_complex,
    is_number,
    rebuilt,
)
from fetchadd._frontend.views import View
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Position, Var
from fetchadd._ir.rewrite import rewrite
from fetchadd._model.dtypes import SIGNED, DType

_DIGITS = {"float16": 11, "bfloat16": 8, "float32": 24, "float64": 53}


@dataclass(frozen=True, eq=False, slots=True)
class Gap(s.Statement):
    """The end of one path. It gets its assignments later, once a name turns out to be read after the paths meet."""

    statements: list[s.Statement] = field(default_factory=list)


def close_gaps(body: s.Body) -> s.Body:
    return rewrite(body, lambda each: each.statements if isinstance(each, Gap) else None)


class Binding(NamedTuple):
    value: Value
    at: Source | None


Path = tuple[Binding, Gap]


@dataclass(eq=False)
class Join:
    """A name that has different bindings on the paths to one point."""

    name: str
    arrivals: list[tuple[Binding | Join, Gap]]
    is_open: bool = False  # the head of a loop whose end has not been reached, so that an arrival is missing
    widest: Value = None  # for the head of a loop, what an earlier walk of its body found
    merged: Binding | None = None  # once it has been read


class Mismatch(Exception):
    """Two values that no variable could hold both of."""

    def __init__(self, *values: Value) -> None:
        self.first, self.second = map(describe, values)


def holder(context: Context, name: str, values: Sequence[Value], head: object = None) -> Value:
    """New variables that can hold any of `values`. What all agree on needs none, except a number at a loop's `head`."""
    first = values[0]
    if not head and all(same(first, each) for each in values):
        return first
    if all(isinstance(each, tuple) for each in values) and len({(len(e), type(rebuilt(e, ()))) for e in values}) == 1:
        return rebuilt(first, [holder(context, name, parts, head) for parts in zip(*values, strict=True)])
    if all(isinstance(each, View) for each in values) and not all(each is first for each in values):
        return _array_holder(context, name, values, head)
    if any(map(is_complex, values)) and all(is_complex(each) or is_number(each) for each in values):
        with context.code.aside():
            part = c.unified(context, *values)[0].real
        return Complex(*(holder(context, name, [part, Scalar(part.expr, part.strength)], head) for _ in range(2)))
    if all(map(is_number, values)):
        dtype, strength = _shared_type(context, values)
        variable = Var(name, dtype)
        if head:
            context.mutable.add(variable)
        return Scalar(variable, strength)
    for each in values:
        if not same(first, each) and not (is_number(first) and is_number(each)):
            raise Mismatch(first, each)
    return first


def _array_holder(context: Context, name: str, views: Sequence[View], head: object) -> View:
    """A small array for a copy of whichever arrives."""
    whole = [not each.is_small and None not in each.axes and each.axes[:1] in ((), (0,)) for each in views]
    with context.code.aside():
        try:
            shapes = [] if all(whole) else [v.known_shape(context, each) for each in views]
        except Rejected:
            shapes = []
        element = c.element_of(context, *(c.cast(context, 1, each.element) for each in views))
        if len({*shapes}) != 1:
            different = (each for each, shape in zip(views, shapes, strict=False) if shape != shapes[0])
            raise Mismatch(views[0], next(different, next(each for each in views if each is not views[0])))
        storage = Small(context, shapes[0], element, (name, shapes[0]))
        model = c.cast(context, Scalar(Var("", element.dtype)), element)
    storage.head = head
    storage.cells = [
        holder(context, name, [model, c.cast(context, model, element)], head) for _ in np.ndindex(shapes[0])
    ]
    return View(storage, shapes[0], (None,) * len(shapes[0]), turned=any(each.turned for each in views))


def _shared_type(context: Context, values: Sequence[Value]) -> Type:
    shared = n.common_type(context, *values)
    constants = [each for each in values if n.is_python_number(each)]
    if shared.weak or not shared.dtype.is_integer or not constants:
        return shared
    # As after `found = -1`: the constant never met the other type, so it need not fit.
    low, high = min(*constants, shared.dtype.limits[0]), max(*constants, shared.dtype.limits[1])
    fitting = (each for each in (shared.dtype, *SIGNED) if each.limits[0] <= low and high <= each.limits[1])
    return Type(next(fitting, shared.dtype))


def same_types(a: Value, b: Value) -> bool:
    """Of two holders for one name."""
    if isinstance(a, tuple):
        return all(map(same_types, a, b))
    if isinstance(a, View):
        heads = [getattr(each.storage, "head", None) for each in (a, b)]
        return a is b or (heads[0] is heads[1] and a.element == b.element)
    if isinstance(b, Complex):
        return isinstance(a, Complex) and same_types(a.real, b.real)
    return not isinstance(a, Scalar) or (a.expr.dtype, a.strength) == (b.expr.dtype, b.strength)


def deliver(context: Context, what: str, variables: Value, paths: Sequence[Path]) -> None:
    """Fills `variables` at the end of each path, and warns if that can change a value."""

    def assign(variable: Value, value: Value) -> None:
        if isinstance(variable, tuple):
            for pair in zip(variable, value, strict=True):
                assign(*pair)
        elif variable is not value and isinstance(variable, Complex):
            assign(c.split(variable), (*c.split(value), 0)[:2])
        elif variable is not value and isinstance(variable, View):
            storage = variable.storage
            assert isinstance(storage, Small) and storage.cells is not None
            assign(tuple(storage.cells), context.freeze(tuple(v.cells(context, value, v.known_shape(context, value)))))
            storage.fill(context, storage.cells)
            context.code.emit(Mark("stands", storage.array, value.storage.array, at=context.code.at))
        elif variable is not value and isinstance(variable, Scalar) and isinstance(variable.expr, Var):
            dtype = variable.expr.dtype
            context.code.assign(variable.expr, n.convert(context, value, dtype))
            if can_change(context, value, dtype):
                lines = sorted({binding.at.line for binding, _ in paths if binding.at})
                where = f"line{'s' * (len(lines) > 1)} {' and '.join(map(str, lines))}"
                context.warn(
                    f"{what} gets different types on {where}. Where the paths meet it is {dtype}, "
                    f"which can change {describe(value)}",
                    "Cast it to one type on every path, or use two names.",
                )

    for binding, gap in paths:
        with context.code.aside() as statements:
            context.code.at = binding.at
            assign(variables, binding.value)
        gap.statements.extend(statements)


def can_change(context: Context, value: Value, dtype: DType) -> bool:
    source = n.type_of(context, value)
    if source.dtype is dtype:
        return False
    if not dtype.is_float:  # `convert` checks Python's own integers as it runs
        return source.strength is Strength.POSITION and not dtype.is_signed and not isinstance(value.expr, Position)
    if isinstance(value, Scalar):
        return _DIGITS.get(source.dtype.name, source.dtype.limits[1].bit_length()) > _DIGITS[dtype.name]
    exact = value.item() if isinstance(value, np.generic) else value
    with np.errstate(over="ignore"):
        return bool(exact == exact and float(dtype.numpy.type(float(exact))) != exact)
