"""Arrays as kernels see them: a shape, and a rule that takes indices to the elements of some storage."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import field, replace
from functools import partial, reduce
from typing import cast

import numpy as np

from fetchadd._frontend import complex_numbers as c
from fetchadd._frontend import numbers as n
from fetchadd._frontend import scratch
from fetchadd._frontend.context import Context
from fetchadd._frontend.interface import is_not_one
from fetchadd._frontend.storage import FIXED_LIMIT, SMALL_LIMIT, Index, Indices, Length, Small, Storage, expression
from fetchadd._frontend.values import (
    Collection,
    Dynamic,
    Element,
    Rejected,
    Result,
    Scalar,
    Strength,
    Value,
    describe,
    is_complex,
    is_number,
    now,
)
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Apply, Array, Const, Expr, Layout, Position, Var, extent
from fetchadd._model.dtypes import INT64
from fetchadd._model.records import record


@record(eq=False)
class View(Dynamic):
    storage: Storage
    shape: tuple[Length, ...]
    axes: tuple[int | None, ...]  # for each, the storage's own axis if it is the whole of that, in order
    locate: Callable[[Indices], Indices] = tuple
    part: int | None = None  # of complex elements, if it shows just one
    has_neighbours: bool = False  # it is one element, and its last index was along the storage's last axis
    turned: bool = False  # NumPy might lay out what is computed from it in another order than C's
    born: int = field(default_factory=now, init=False)

    @classmethod
    def of(cls, array: Array, is_pair: bool = False) -> View:
        extents = [extent(array, axis) for axis in range(array.ndim - is_pair)]
        shape = tuple(int(e.value) if isinstance(e, Const) else Scalar(e, Strength.WEAK) for e in extents)
        storage = Storage(array, Element(array.dtype, is_pair))
        return cls(storage, shape, tuple(range(len(shape))), turned=not array.contiguous)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def element(self) -> Element:
        return self.storage.element if self.part is None else Element(self.storage.element.dtype)

    @property
    def is_small(self) -> bool:
        return isinstance(self.storage, Small)

    @property
    def is_along_last(self) -> bool:
        """Whether its last axis is the whole of the last of an array in memory."""
        return self.storage.is_shaped and self.axes[-1:] == (self.storage.array.ndim - 1,)

    def describe(self) -> str:
        shape = tuple(each if isinstance(each, int) else "?" for each in self.shape)
        return f"an array of the shape {shape}".replace("'", "") if self.is_small else self.storage.describe()

    def load(self, context: Context, indices: Indices = ()) -> Result:
        if self.part is not None and type(self.storage) is Storage:
            return Scalar(context.code.load(self.storage.places(context, self.locate(indices))[self.part]))
        value = self.storage.load(context, self.locate(indices))
        return value if self.part is None else c.split(value)[self.part]

    def places(self, context: Context, indices: Indices = ()) -> list[s.Place]:
        """Gives the places to write an element to, or rejects a constant array."""
        if self.storage.frozen:
            raise Rejected(f"{self.storage.frozen}, so it cannot be written", "Write to a .copy(), or to an argument.")
        places = self.storage.places(context, self.locate(indices))
        return places if self.part is None else [places[self.part]]

    def store(self, context: Context, indices: Indices, value: Value) -> None:
        parts = c.split(c.cast(context, value, self.element, checked=True))
        for place, part in zip(self.places(context, indices), parts, strict=True):
            context.code.store(place, n.cast(context, part, self.element.dtype))

    def through(self, shape: Sequence[Length], axes: Sequence[int | None], rule: Callable[[Indices], Indices]) -> View:
        """`rule` takes the new view's indices to this one's."""
        return replace(self, shape=tuple(shape), axes=tuple(axes), locate=lambda at: self.locate(rule(at)))

    def transposed(self, order: Sequence[int]) -> View:
        back = np.argsort(order)
        return replace(self, turned=self.turned or list(order) != sorted(order)).through(
            [self.shape[k] for k in order], [self.axes[k] for k in order], lambda at: [at[k] for k in back]
        )


@record(eq=False)
class Records(Dynamic):
    """A record array, or one record of it: a view for each field. The first `ndim` axes of those are its own."""

    fields: dict[str, View | Records]
    ndim: int

    @property
    def shape(self) -> tuple[Length, ...]:
        return next(iter(self.fields.values())).shape[: self.ndim]

    def describe(self) -> str:
        return "a record array" if self.ndim else "a record"

    def field(self, name: str) -> View | Records:
        if name not in self.fields:
            raise Rejected(f"there is no field '{name}'", f"The fields are {', '.join(self.fields)}.")
        return self.fields[name]


def small(context: Context, shape: tuple[int, ...], element: Element, cells: Sequence[Value]) -> View:
    storage = Small(context, shape, element)
    storage.fill(context, [context.freeze(c.cast(context, cell, element)) for cell in cells])
    return View(storage, shape, (None,) * len(shape))


def of_storage(storage: scratch.Scratch | scratch.Flat) -> View:
    return View(storage, storage.shape, tuple(range(len(storage.shape))))


def is_spelt(shape: Sequence[Length]) -> bool:
    """Whether an array of this shape is small."""
    lengths = [each for each in shape if isinstance(each, int)]
    return len(lengths) == len(shape) and math.prod(lengths) <= SMALL_LIMIT


def each_index(context: Context, shape: Sequence[Length], unrolled: bool) -> Iterator[Indices]:
    """What the caller emits for a single yield of a loop is that loop's body."""
    if unrolled:
        yield from ([*map(Index, at)] for at in np.ndindex(*shape))  # type: ignore[arg-type]
        return
    with ExitStack() as loops:
        yield [Index(loops.enter_context(context.code.count(0, expression(each), ""))) for each in shape]


def any_index(shape: Sequence[Length]) -> Indices:
    """Gives indices for code that is written only to be looked at."""
    return [Index(Var("", INT64)) for _ in shape]


def tabulate(
    context: Context, shape: Sequence[Length], cell: Callable[[Indices], Value], element: Element | None = None
) -> View:
    """Makes an array of its elements, which are computed now and in order."""
    shape = settled_shape(context, shape)
    found = [context.freeze(cell(at)) for at in each_index(context, shape, True)] if is_spelt(shape) else []
    if not element:
        with context.code.aside():
            element = c.element_of(context, found[0] if found else cell(any_index(shape)))
    if is_spelt(shape):
        return small(context, cast(tuple[int, ...], shape), element, found)
    made = of_storage(scratch.allocate(context, shape, element))
    for at in each_index(context, made.shape, False):
        made.store(context, at, c.cast(context, cell(at), element))
    return made


def size_of(context: Context, shape: Sequence[Length]) -> Length:
    return reduce(partial(n.arithmetic, context, "multiply"), shape or (1,))


def known_length(context: Context, length: Length, largest: float = math.inf) -> int | None:
    """Gives a length as a constant, if need be by fixing an axis or checking a slice at run time."""
    if not isinstance(length, Scalar) or (intended := context.intended.get(length.expr)) is None:
        return context.known(length, largest)
    context.known(length, FIXED_LIMIT)
    problem = f"the array ends before the {intended} elements of this slice, which has {{}}"
    advice = "A small array has one shape for every work-item."
    context.require_range(length.expr, intended, intended, problem=problem, advice=advice)
    return intended


def known_shape(context: Context, view: View | Records) -> tuple[int, ...]:
    shape = []
    for length in view.shape:
        if (known := known_length(context, length)) is None:
            raise Rejected(
                f"the length of {describe(view)} is known only at run time, but a constant is needed",
                "Give the slice a constant length, or loop over it.",
            )
        shape.append(known)
    return tuple(shape)


def likely_length(context: Context, length: Length) -> float:
    """Estimates a length in the launch at hand, or gives infinity if it cannot be made a constant."""
    if not isinstance(length, Scalar):
        return length
    if length.expr in context.intended and length.expr not in context.windows:
        return context.intended[length.expr]
    if (extents := context.extents_in(length.expr)) is None:
        return math.inf
    longest = max(extents.values(), default=0)
    return longest if isinstance(length.expr, Layout) or longest > FIXED_LIMIT else min(longest, 2)


def settled_shape(context: Context, shape: Sequence[Length]) -> tuple[Length, ...]:
    """Makes constants of the lengths where that pays: of all if the array is short, and else of the shortest."""
    likely = [max(likely_length(context, each), 1) for each in shape]
    most = FIXED_LIMIT if math.prod(likely) <= FIXED_LIMIT else SMALL_LIMIT
    known = [known_length(context, each) if size <= most else None for each, size in zip(shape, likely, strict=True)]
    return tuple(each if size is None else size for each, size in zip(shape, known, strict=True))


def common_shape(context: Context, shapes: Sequence[Sequence[Length]]) -> tuple[Length, ...]:
    """Finds the shape that arrays broadcast to. `broadcast_to` checks that they do."""
    if all(isinstance(each, int) for shape in shapes for each in shape):
        return broadcast_shapes(*cast(list[tuple[int, ...]], shapes))
    lengths = []
    for k in range(max(map(len, shapes)), 0, -1):
        given = [each[-k] for each in shapes if len(each) >= k]
        wide = [each for each in given if likely_length(context, each) != 1]
        lengths.append(min(wide or given, key=lambda each: (likely_length(context, each), isinstance(each, Scalar))))
    return settled_shape(context, lengths)


def copied(context: Context, view: View, element: Element | None = None) -> View:
    made = tabulate(context, view.shape, partial(view.load, context), element or view.element)
    return replace(made, turned=view.turned)


def cells(context: Context, view: View, shape: tuple[int, ...]) -> list[Value]:
    return [view.load(context, [*map(Index, at)]) for at in np.ndindex(shape)]


def result_element(context: Context, function: Callable[..., Value], operands: Sequence[Value]) -> Element:
    """Finds the type of what `function` gives for the operands' elements, and emits nothing."""
    with context.code.aside():
        ones = [c.cast(context, 1, each.element) if isinstance(each, View) else each for each in operands]
        return c.element_of(context, function(*ones))


def common_element(context: Context, *views: View) -> Element:
    with context.code.aside():
        return c.element_of(context, *(c.cast(context, 1, each.element) for each in views))


def settled(context: Context, value: Value) -> Result:
    """A view with no axes is read, and so becomes a number."""
    return value.load(context) if isinstance(value, View) and not value.ndim else value


def as_view(context: Context, value: Value, element: Element | None = None) -> View:
    """As `np.asarray`."""
    if isinstance(value, View):
        return value if element in (None, value.element) else copied(context, value, element)
    if isinstance(value, Collection):
        return as_view(context, context.library("lists.as_array", value), element)
    if _has_long_parts(context, value):
        return as_view(context, context.library("shapes.stack", value), element)
    shape, found = _nested(context, value)
    strong = [c.cast(context, each, element or c.element_of(context, each), checked=True) for each in found]
    return small(context, shape, element or c.element_of(context, *strong or [0.0]), strong)


def _has_long_parts(context: Context, value: Value) -> bool:
    if isinstance(value, View):
        return not is_spelt(settled_shape(context, value.shape))
    return any(_has_long_parts(context, each) for each in value) if isinstance(value, tuple) else is_array(value)


def _nested(context: Context, value: Value) -> tuple[tuple[int, ...], list[Value]]:
    if isinstance(value := context.surely(value), View):
        shape = known_shape(context, value)
        return shape, cells(context, value, shape)
    if not isinstance(value, tuple):
        return (), [value]
    parts = [_nested(context, each) for each in value]
    if len(shapes := {shape for shape, _ in parts}) > 1:
        raise Rejected(f"an array cannot have parts of the shapes {sorted(shapes)}", "Give them all one shape.")
    return (len(parts), *next(iter(shapes), ())), [cell for _, found in parts for cell in found]


def terms(context: Context, expr: Expr) -> Counter[object]:
    """Writes an integer as a sum of multiples, with the constant under None."""
    expr = context.code.formulas.get(expr, expr)
    if isinstance(expr, Const):
        return Counter({None: int(expr.value)})
    if isinstance(expr, Apply) and expr.dtype.is_integer and expr.op in ("cast", "add", "subtract", "multiply"):
        a, *rest = (terms(context, arg) for arg in expr.args)
        if expr.op != "multiply":
            for b in rest:
                (a.update if expr.op == "add" else a.subtract)(b)
            return a
        a, b = (a, rest[0]) if set(rest[0]) == {None} else (rest[0], a)
        if set(b) == {None}:
            return Counter({key: each * b[None] for key, each in a.items()})
        return Counter({(x, y) if x and y else x or y: i * j for x, i in a.items() for y, j in b.items()})
    if isinstance(expr, Layout):
        return Counter({(expr.array, expr.axis): 1})
    return Counter({(expr.kind, expr.axis) if isinstance(expr, Position) else expr: 1})


def row(context: Context, owner: View | Records, at: int | Expr) -> Result:
    """Gives `owner[at]`, for an index that is known to be in range."""

    def within(each: View | Records) -> View | Records:
        if isinstance(each, Records):
            return Records({name: within(field) for name, field in each.fields.items()}, each.ndim - 1)
        return each.through(each.shape[1:], each.axes[1:], lambda indices: [Index(at), *indices])

    return settled(context, within(owner))


def broadcast_shapes(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        problem = f"the shapes {' and '.join(map(str, shapes))} cannot be broadcast together"
        raise Rejected(problem, "Axes must be equal, or 1, counting from the last.") from None


def same_length(context: Context, a: Length, b: Length, problem: str, error: type[Exception] = ValueError) -> Length:
    """Either of two lengths that must be equal; a constant if one is."""
    if isinstance(a, int) and isinstance(b, int):
        if a != b:
            raise Rejected(f"{problem}: {a} and {b}", "Check the shapes.")
        return a
    a, b = (b, a) if isinstance(b, int) else (a, b)
    if isinstance(a, int):
        context.known(b, FIXED_LIMIT)
    if terms(context, expression(a)) != terms(context, expression(b)):
        context.require(expression(a).eq(expression(b)), error, problem)
    return a


def broadcast_to(context: Context, view: View, shape: Sequence[Length]) -> View:
    """As `np.broadcast_to`. The result is only for reading."""
    extra, stretched = len(shape) - view.ndim, []
    for axis, length in enumerate(view.shape):
        wanted = shape[axis + extra] if axis + extra >= 0 else 1
        if isinstance(length, Scalar) and isinstance(own := length.expr, Layout):
            if context.findings.shapes[own.array.name][own.axis] == 1:
                context.known(length)
            axis_of = own.array.name, own.axis
            context.conditions[axis_of] = partial(is_not_one, axis_of)
        if isinstance(length, Scalar) and context.intended.get(length.expr) == 1:
            length = known_length(context, length) or 0
        if length != 1:
            same_length(context, wanted, length, "the lengths of these arrays differ, so they cannot be broadcast")
        stretched.append(length == 1)
    sure = all(isinstance(each, int) for each in (*shape, *view.shape))

    def rule(indices: Indices) -> Indices:
        own = [Index(0) if once else indices[axis + extra] for axis, once in enumerate(stretched)]
        return own if sure else [each._replace(sure=False) for each in own]

    kept = [view.axes[k - extra] if k >= extra and not stretched[k - extra] else None for k in range(len(shape))]
    return view.through(shape, kept, rule)


def is_array(value: Value) -> bool:
    """Whether NumPy's functions would take it as one."""
    return isinstance(value, View | tuple | Collection)


def is_numeric(value: Value) -> bool:
    return isinstance(value, View) or is_complex(value) or is_number(value)
