"""Arithmetic on views that are too long for a small array. An element is computed where it is read."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace

from fetchadd._frontend import complex_numbers as c
from fetchadd._frontend import views as v
from fetchadd._frontend.context import Context
from fetchadd._frontend.storage import SMALL_LIMIT, Index, Mark, Storage
from fetchadd._frontend.values import Rejected, Result, Scalar, Value
from fetchadd._frontend.views import Length, View
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Array, Layout, Memory
from fetchadd._ir.rewrite import rewrite


class Formula(Storage):
    """`aliasing` refuses a kernel that reads it after a write to one of its sources."""

    watched = True

    def __init__(
        self, context: Context, function: Callable[..., Value], operands: list[Value], shape: list[Length]
    ) -> None:
        element = v.result_element(context, function, operands)
        super().__init__(Array("", element.dtype, len(shape) + element.complex, True, Memory.PRIVATE), element)
        self.function, self.operands, self.shape = function, operands, shape
        self.sources: list[View] = []
        context.small.add(self.array)

    def describe(self) -> str:
        return "a computed array"

    def places(self, context: Context, indices: Sequence[Index]) -> list[s.Place]:
        problem = f"an array past the limit of {SMALL_LIMIT} elements, or of a run-time length, cannot be written"
        raise Rejected(problem, "Assign it to a row of an argument or of fa.private_array, and write that.")

    def load(self, context: Context, indices: Sequence[Index]) -> Result:
        with context.code.aside() as body:
            context.code.emit(Mark("read", self.array, at=context.code.at))
            found = self.compute(context, indices)
        context.code.emit(*rewrite(tuple(body), lambda e: () if isinstance(e, Mark) and not self.watched else None))
        return found

    def compute(self, context: Context, indices: Sequence[Index]) -> Result:
        values = [each.load(context, indices) if isinstance(each, View) else each for each in self.operands]
        return c.cast(context, self.function(*values), self.element)


def _example(context: Context, length: Length) -> float:
    """Estimates a length in the launch at hand, or gives infinity if it cannot be made a constant."""
    if not isinstance(length, Scalar):
        return length
    if length.expr in context.intended:
        return context.intended[length.expr]
    if (extents := context.extents_in(length.expr)) is None:
        return math.inf
    longest = max(extents.values(), default=0)
    return longest if isinstance(length.expr, Layout) or longest > SMALL_LIMIT else min(longest, 2)


def _shape(context: Context, values: Sequence[Value]) -> list[Length]:
    shapes = [each.shape for each in values if isinstance(each, View)]
    axes = [[each[-k] for each in shapes if len(each) >= k] for k in range(max(map(len, shapes)), 0, -1)]
    return [next((each for each in lengths if _example(context, each) != 1), lengths[0]) for lengths in axes]


def are_long(context: Context, values: Sequence[Value]) -> bool:
    return math.prod(max(_example(context, each), 1) for each in _shape(context, values)) > SMALL_LIMIT


def over(
    context: Context, function: Callable[..., Value], values: Sequence[Value], kind: type[Formula] = Formula
) -> View:
    values = [context.freeze(each) for each in values]
    shape, views = _shape(context, values), [each for each in values if isinstance(each, View)]
    operands = [v.broadcast_to(context, e, shape) if isinstance(e, View) else e for e in values]
    formula = kind(context, function, operands, shape)
    formula.sources = [each for view in views for each in sources(view)]
    context.code.emit(Mark("made", formula.array))
    context.code.emit(*(Mark("follows", formula.array, each.storage.array, at=context.code.at) for each in views))
    return View(formula, tuple(shape), (None,) * len(shape))


def also_reading(context: Context, result: Value, view: View) -> Result:
    """Tells a result that is a formula of an array which its function reads, beside its operands."""
    if isinstance(result, View) and isinstance(formula := result.storage, Formula):
        formula.sources += [replace(each, axes=()) for each in sources(view)]
        context.code.emit(Mark("follows", formula.array, view.storage.array, at=context.code.at))
    return result


def sources(view: View) -> list[View]:
    """Lists the views that reading this one reads. Their axes are its own, where they are kept."""
    if not isinstance(view.storage, Formula):
        return [view]
    return [each if view.locate is tuple else replace(each, axes=()) for each in view.storage.sources]


def unwatched_view(context: Context, view: View) -> View:
    """Stops checking a formula's sources, for one loop whose writes cannot change what it has yet to read."""
    if not isinstance(view.storage, Formula):
        return view
    context.code.emit(Mark("read", view.storage.array, at=context.code.at))
    (unwatched := copy(view.storage)).watched = False
    return replace(view, storage=unwatched)
