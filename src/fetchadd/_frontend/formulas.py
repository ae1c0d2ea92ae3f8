"""Arrays that are too long to spell out, and whose elements are computed where they are read.

One is stored in scratch instead, from the next pass on, if it turns out to be written, to be read after its operands
have been, or to be costly and read more than once.
"""

import math
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from typing import cast

from fetchadd._frontend import complex_numbers as c
from fetchadd._frontend import scratch
from fetchadd._frontend import views as v
from fetchadd._frontend.context import Context
from fetchadd._frontend.storage import Indices, Length, Mark, Storage
from fetchadd._frontend.values import Element, Result, Value
from fetchadd._frontend.views import View
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import TRANSCENDENTALS, Apply, Array, Memory
from fetchadd._ir.rewrite import all_nodes, find, rewrite, size, walk

_UNROLLED = 16  # elements of arrays in memory
_COSTLY = 12  # operations, from which storing an element is quicker than computing it twice
_LARGEST = 80, 600  # the same, from which it is stored so that the code stays short: if it surely fits, and always
_SLOW = dict.fromkeys((*TRANSCENDENTALS, "power"), _COSTLY) | {"divide": 5, "sqrt": 5, "remainder": 8}


class Indirect(Storage):
    """Storage whose elements come from other arrays."""

    is_shaped = False
    aligned: Sequence[View] = ()  # those that it reads at its own indices
    strays: frozenset[Array] = frozenset()  # those that it reads anywhere


def reads(view: View) -> set[Array]:
    """Finds the arrays that reading a view reads."""
    if not isinstance(storage := view.storage, Indirect):
        return {storage.array}
    return {*storage.strays, *(each.storage.array for each in storage.aligned)}


def _sources(view: View) -> tuple[Sequence[View], frozenset[Array]]:
    """Splits those into the views that are read at its own indices, and the rest."""
    if not isinstance(view.storage, Indirect):
        return [view], frozenset()
    if view.locate is tuple:
        return view.storage.aligned, view.storage.strays
    return [], frozenset(reads(view))


class Formula(Indirect):
    is_watched = True

    def __init__(self, context: Context, ndim: int, element: Element, cell: Callable[[Indices], Value]) -> None:
        super().__init__(Array("", element.dtype, ndim + element.complex, True, Memory.PRIVATE), element)
        self.cell, self.site, self.at, self.loop = cell, context.site, context.code.at, context.loop
        self.weight, self.is_worth_storing = 0, False
        self.readers: set[object] = set()
        context.small.add(self.array)

    def describe(self) -> str:
        return "a computed array"

    def places(self, context: Context, indices: Indices) -> list[s.Place]:
        context.findings.in_memory.add(self.site)
        return super().places(context, indices)

    def note_reader(self, context: Context, reader: object) -> None:
        self.readers.add(reader)
        if self.is_worth_storing and (len(self.readers) > 1 or context.loop != self.loop):
            context.findings.in_memory.add(self.site)

    def load(self, context: Context, indices: Indices) -> Result:
        outer, code = context.reader, context.code
        if outer is None and not all(isinstance(each.value, int) for each in indices):
            self.note_reader(context, object())
        with code.aside() as body:
            code.emit(Mark("read", self.array, at=code.at))
            context.reader, code.at = self, self.at
            try:
                found = c.cast(context, self.cell(indices), self.element)
            finally:
                context.reader = outer
        code.emit(*(body if self.is_watched else rewrite(tuple(body), lambda e: () if isinstance(e, Mark) else None)))
        return found


def _lazily(
    context: Context,
    shape: Sequence[Length],
    cell: Callable[[Indices], Value],
    sample: Callable[[], Value],
    operands: Sequence[View] = (),
) -> View:
    """`sample` computes as `cell` does, but for the reading of the `operands`."""
    with context.code.aside() as body:
        element = c.element_of(context, sample())
    inner = [each.storage for each in operands if isinstance(each.storage, Formula)]
    operations = (_SLOW.get(node.op, 1) for node in all_nodes(body) if isinstance(node, Apply))
    weight = sum(operations) + sum(each.weight for each in inner) + _COSTLY * len(find(body, s.Loop))
    fits = not context.dialect.gradients and scratch.surely_fits(context, shape)
    findings = context.findings
    if context.site in findings.in_memory or findings.is_eager or max(weight, size(body) // 4) > _LARGEST[not fits]:
        return v.tabulate(context, shape, cell, element)
    formula = Formula(context, len(shape), element, cell)
    formula.weight, formula.is_worth_storing = weight, fits and weight >= _COSTLY
    own = {each.subject for each in find(body, Mark) if each.event == "made"}
    touched = {e.subject if isinstance(e, Mark) else e.place.array for e in walk(body) if isinstance(e, Mark | s.Load)}
    formula.aligned = [each for view in operands for each in _sources(view)[0]]
    formula.strays = frozenset(touched - own).union(*(_sources(view)[1] for view in operands))
    made = View(formula, tuple(scratch.held(context, each) for each in shape), (None,) * len(shape))
    for view in operands:
        if isinstance(view.storage, Formula):
            view.storage.note_reader(context, formula)
            if view.ndim < len(shape) or 1 in view.shape:  # each element is read many times
                view.storage.note_reader(context, object())
    used = {*(each.storage.array for each in operands), *(touched - own)}
    context.code.emit(*(Mark("read", each, at=formula.at) for each in used), Mark("made", formula.array))
    context.code.emit(*(Mark("follows", formula.array, each, formula.site, at=formula.at) for each in reads(made)))
    return made


def from_cells(
    context: Context, shape: Sequence[Length], cell: Callable[[Indices], Value], element: Element | None = None
) -> View:
    """Makes an array of a function that has no effect."""
    if v.is_spelt(shape := v.settled_shape(context, shape)):
        return v.tabulate(context, shape, cell, element)

    def sample() -> Value:
        found = cell(v.any_index(shape))
        return c.cast(context, found, element) if element else found

    return _lazily(context, shape, cell, sample)


def over(context: Context, function: Callable[..., Value], values: Sequence[Value], shape: Sequence[Length]) -> View:
    """Applies a function of numbers, which has no effect, to arrays that broadcast to the shape."""
    values = [each if isinstance(each, View) else context.freeze(each) for each in values]
    values = [_steady(context, each) if isinstance(each, View) else each for each in values]
    stretched = [v.broadcast_to(context, each, shape) if isinstance(each, View) else each for each in values]

    def cell(at: Indices) -> Value:
        return function(*(each.load(context, at) if isinstance(each, View) else each for each in stretched))

    def sample() -> Value:
        return function(*(c.cast(context, 1, each.element) if isinstance(each, View) else each for each in values))

    views = [each for each in values if isinstance(each, View)]
    made = _lazily(context, shape, cell, sample, views)
    return replace(made, turned=any(each.turned for each in views))


def _steady(context: Context, view: View) -> View:
    """A choice among arrays is settled now. Any other change to what a formula reads is seen by `aliasing`."""
    return context.freeze(view) if isinstance(view.storage, Indirect) else view


def safe_from(context: Context, target: View, value: View, is_aligned: bool = True) -> View:
    """Gives `value`, or a copy of it, such that a loop which writes the target does not change what it has yet to read.

    `is_aligned` says that each round reads and writes at the same indices.
    """
    written, (aligned, strays) = reads(target), _sources(value)
    is_whole = is_aligned and None not in target.axes and not target.is_small
    # With the same axes it is the same row, or one apart.
    hazards = strays | {each.storage.array for each in aligned if not (is_whole and each.axes == target.axes)}
    rivals = {(a, b) for a in written for b in reads(value) - written if a.memory is b.memory is Memory.GLOBAL}
    if hazards & written or (rivals and context.findings.is_eager):
        return v.copied(context, value)
    if not is_brief(target.shape, target, value):  # or else all is read before anything is written
        context.apart |= rivals
    if not isinstance(value.storage, Formula):
        return value
    context.code.emit(Mark("read", value.storage.array, at=context.code.at))
    (unwatched := copy(value.storage)).is_watched = False
    return replace(value, storage=unwatched)


def is_brief(shape: Sequence[Length], *operands: Value) -> bool:
    """Whether to spell out each element, rather than loop."""
    has_small = any(isinstance(each, View) and each.is_small for each in operands)
    return v.is_spelt(shape) and (has_small or math.prod(cast(Sequence[int], shape)) <= _UNROLLED)
