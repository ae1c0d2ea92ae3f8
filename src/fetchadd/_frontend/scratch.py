"""Arrays that are too long for registers, or whose length is known only at run time.

Each is a private array with a fixed capacity. That follows from the arguments' sizes where they bound the length, and
a launch with larger ones is compiled for again.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from fetchadd._frontend.context import Context
from fetchadd._frontend.interface import Sizes
from fetchadd._frontend.storage import Index, Indices, Length, Mark, Storage, expression, flat_position
from fetchadd._frontend.values import Element, Rejected, Scalar, Strength
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Apply, Array, Const, Expr, Layout, Memory, Var, const, select
from fetchadd._model.dtypes import INT64

_ADVICE = "Pass an array to work in, or loop over the elements."


class Bound(NamedTuple):
    """What an integer's size cannot exceed, given the sizes of the arguments."""

    value: Callable[[Sizes], int]
    is_loose: bool = False  # the data decides, and the integer is likely to be far smaller


def _sum(a: Bound, b: Bound) -> Bound:
    return Bound(lambda sizes: a.value(sizes) + b.value(sizes), a.is_loose or b.is_loose)


def _product(a: Bound, b: Bound) -> Bound:
    return Bound(lambda sizes: a.value(sizes) * b.value(sizes), a.is_loose or b.is_loose)


def bound_of(context: Context, expr: Expr, depth: int = 12) -> Bound | None:
    """Finds a bound on an integer, if the arguments' sizes give one."""
    if not depth:
        return None
    if whole := context.longest.get(expr):
        return bound_of(context, whole, depth - 1)
    node = context.code.formulas.get(expr, expr)
    if isinstance(node, Const):
        size = abs(int(node.value))
        return Bound(lambda sizes: size)
    if isinstance(node, Layout) and node.array.name in context.findings.shapes:
        return Bound(lambda sizes, axis=(node.array.name, node.axis): sizes(*axis))  # type: ignore[misc]
    if isinstance(node, Var) and node in context.arguments and node.name in context.findings.integers:
        return Bound(lambda sizes, name=node.name: sizes(name, None))  # type: ignore[misc]
    if not isinstance(node, Apply) or not node.dtype.is_integer or node.args[-1].dtype.is_float:
        return None
    parts = [bound_of(context, each, depth - 1) for each in node.args[-2:]]
    if node.op == "at_most":
        return parts[0] and parts[0]._replace(is_loose=True)
    if node.op in ("cast", "negative", "absolute", "floor_divide", "right_shift"):
        return parts[0]
    if not (parts[0] and parts[-1]):
        return None
    if node.op in ("add", "subtract", "minimum", "maximum", "select"):
        return _sum(parts[0], parts[-1])
    return _product(parts[0], parts[-1]) if node.op == "multiply" else None


def loosely(length: Expr) -> Expr:
    """Makes an entry for `Context.longest` which says that the data decides how much of `length` is used."""
    return Apply("at_most", (length,), INT64)


def _bound_of_size(context: Context, shape: Sequence[Length]) -> Bound | None:
    bounds = [bound_of(context, expression(each)) for each in shape]
    return reduce(_product, filter(None, bounds)) if all(bounds) else None


def surely_fits(context: Context, shape: Sequence[Length]) -> bool:
    """Tells whether there is room for an array of this shape in the launch at hand."""
    bound, room = _bound_of_size(context, shape), context.room
    return bool(bound and bound.value(context.findings.size) <= (room.unforeseen if bound.is_loose else room.most))


def capacity_for(context: Context, *shapes: Sequence[Length]) -> int:
    """Chooses the elements to set aside for an array of any of these shapes."""
    room, bounds = context.room, [_bound_of_size(context, each) for each in shapes]
    capacities = [] if all(bounds) else [room.unforeseen]
    for bound in filter(None, bounds):
        capacity, limit = room.least, room.unforeseen if bound.is_loose else room.most
        while capacity < min(bound.value(context.findings.size), limit):
            capacity <<= room.doublings
        if capacity < limit:
            context.conditions[bound] = lambda sizes, bound=bound, most=capacity: bound.value(sizes) <= most  # type: ignore[misc]
        capacities.append(min(capacity, limit))
    return max(capacities)


def _array(context: Context, shape: tuple[int, ...], element: Element) -> Array:
    whole = (*shape, 2) if element.complex else shape
    context.small.add(array := Array("", element.dtype, len(whole), True, Memory.PRIVATE, whole, scratch=True))
    return array


class Scratch(Storage):
    """Its shape is known when compiling."""

    def __init__(self, context: Context, shape: tuple[int, ...], element: Element) -> None:
        if math.prod(shape) > context.room.most:
            problem = f"an array of the shape {shape} is past this device's limit of {context.room.most:,} elements"
            raise Rejected(problem, _ADVICE)
        super().__init__(_array(context, shape, element), element)
        self.shape: tuple[Length, ...] = shape

    def describe(self) -> str:
        return f"an array of the shape {self.shape}"


class Flat(Storage):
    """Its elements lie in one row, of which a shape that is known only at run time takes the first."""

    is_shaped = False

    def __init__(self, context: Context, shape: Sequence[Length], element: Element, capacity: int) -> None:
        super().__init__(_array(context, (capacity,), element), element)
        self.shape, self.capacity = tuple(shape), capacity

    def describe(self) -> str:
        return "an array of a run-time length"

    def places(self, context: Context, indices: Indices) -> list[s.Place]:
        # Without a heap, a work-item whose check has failed may go on.
        return super().places(context, [Index(flat_position(indices, self.shape), sure=context.dialect.has_heap)])

    def require_room(self, context: Context, shape: Sequence[Length]) -> None:
        """Fails the launch if an array of this shape would not fit."""
        code, size = context.code, expression(shape[0])
        for length in map(expression, shape[1:]):  # cut down first, so that the product cannot wrap
            size = code.let(size.apply("minimum", 1 << 31) * length.apply("minimum", 1 << 31))
        problem = f"this array would have {{:,}} elements, but the limit here is {self.capacity:,}"
        context.require_range(size, 0, self.capacity, error=MemoryError, problem=problem, advice=_ADVICE)


def allocate(context: Context, shape: Sequence[Length], element: Element) -> Scratch | Flat:
    """Makes storage whose elements are yet to be written."""
    storage: Scratch | Flat
    if all(isinstance(each, int) for each in shape):
        storage = Scratch(context, tuple(each for each in shape if isinstance(each, int)), element)
    else:
        storage = Flat(context, [held(context, each) for each in shape], element, capacity_for(context, shape))
        storage.require_room(context, storage.shape)
    context.code.emit(Mark("made", storage.array))
    return storage


def held(context: Context, length: Length) -> Length:
    """Gives a length that later assignments cannot change, and that keeps its bound."""
    frozen: Length = context.freeze(length)
    if isinstance(length, Scalar) and isinstance(frozen, Scalar) and frozen is not length:
        if length.expr in context.longest:
            context.longest[frozen.expr] = context.longest[length.expr]
    return frozen


def as_length(context: Context, count: Expr) -> Length:
    """Checks a length that the user gave."""
    if isinstance(count, Const):
        if count.value < 0:
            raise Rejected(f"an array cannot have an axis of {count.value}", "No axis can be negative.", "shape")
        return int(count.value)
    if isinstance(count, Layout) or count in context.longest:
        return Scalar(count, Strength.WEAK)
    problem = "negative dimensions are not allowed, and this one is {}"
    context.require_range(count, 0, INT64.limits[1], error=ValueError, problem=problem)
    if not context.dialect.has_heap:
        given, count = count, context.code.let(select(count < 0, const(0), count))
        context.longest[count] = given
    return Scalar(count, Strength.WEAK)
