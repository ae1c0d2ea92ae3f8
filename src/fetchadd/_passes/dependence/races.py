"""Proves a race by an example: two work-items that are sure to make two accesses to one element, whatever the data."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from itertools import product
from typing import NamedTuple, cast

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Array, Memory
from fetchadd._model.grid import Shape
from fetchadd._passes.dependence.launch import Launch, compute
from fetchadd._passes.dependence.terms import IDS, IN_PYTHON, Term, parts, unwidened
from fetchadd._passes.dependence.trace import Loop, Touch, Trace

_MOST_TRIES = 4000  # work-items that are followed, for one kernel


class Race(NamedTuple):
    write: Touch
    other: Touch
    writer: Shape
    rival: Shape
    element: Shape


class _Unknown(Exception):
    """A value depends on the data."""


class _Item:
    """One work-item, in given rounds of some loops."""

    def __init__(self, trace: Trace, launch: Launch, ids: Shape, rounds: dict[Loop, int]) -> None:
        self.trace, self.launch, self.ids, self.rounds = trace, launch, ids, rounds
        self._values: dict[Term, int | None] = {}
        self._spelt: dict[Term, Hashable] = {}

    def value(self, term: Term) -> int:
        if term not in self._values:
            self._values[term] = None  # which stays if it turns out to be unknown
            self._values[term] = self._compute(term)
        if (value := self._values[term]) is None:
            raise _Unknown
        return value

    def _compute(self, term: Term) -> int:
        if term.on_host and not term.args:
            return self.launch.leaf(term)
        if term.op in IDS:
            position = self.ids[cast(int, term.detail)]
            if term.op == "global_id":
                return position
            size = self.launch.leaf(self.trace.terms.position("group_size", cast(int, term.detail)))
            return position % size if term.op == "local_id" else position // size
        if (loop := self.trace.loops.get(term)) in self.rounds and loop:
            if term is loop.round:
                return self.rounds[loop]
            if not self.rounds[loop]:
                return self.value(loop.carried[term][0])
        if term.op not in IN_PYTHON or term.dtype.is_float:
            raise _Unknown
        if term.op == "select":
            return self.value(term.args[1 if self.value(term.args[0]) else 2])
        return compute(term, *map(self.value, term.args))

    def place(self, touch: Touch) -> Shape:
        return tuple(map(self.value, touch.indices))

    def element(self, touch: Touch) -> Shape | None:
        """Where it makes the access, or None if it makes none."""
        if not all(bool(self.value(condition)) == holds for condition, holds in touch.facts):
            return None
        element, shape = [], touch.array.shape or self.launch.shapes[touch.array]
        for axis, (index, extent) in enumerate(zip(self.place(touch), shape, strict=True)):
            if not -extent * touch.may_wrap(axis) <= index < extent:
                return None
            element.append(index % extent)
        return tuple(element)

    def spelt(self, term: Term) -> Hashable:
        """Something that differs between two work-items only if they compute the value from different things."""
        if term not in self._spelt:
            self._spelt[term] = term  # which ends the way round a loop
            try:
                self._spelt[term] = self.value(term)
            except _Unknown:
                loop = self.trace.loops.get(term)
                sources = term.args if not loop else loop.carried.get(term, loop.bounds)
                name = term.detail[0] if isinstance(term.detail, tuple) else term.detail
                self._spelt[term] = hash((term.op, name, *map(self.spelt, sources)))
        return self._spelt[term]


class Search:
    def __init__(self, trace: Trace, launch: Launch) -> None:
        self.trace, self.launch, self.tries = trace, launch, _MOST_TRIES

    def race(self, write: Touch, other: Touch) -> Race | None:
        """None does not rule one out."""
        if write.array is not other.array or write.array.memory is not Memory.GLOBAL:
            return None
        try:
            for first, second in ((write, other), (other, write)):
                for item in self._some_items(first):
                    if (element := item.element(first)) is not None:
                        for rival in self._rivals(item, second, element):
                            writer, rival = (item, rival) if first is write else (rival, item)
                            if not _is_harmless(write, other, writer, rival):
                                return Race(write, other, writer.ids, rival.ids, element)
        except (_Unknown, RecursionError):
            pass
        return None

    def _item(self, touch: Touch, numbers: Shape) -> _Item:
        """`numbers` are its ids, and then its rounds."""
        if (tries := self.tries) <= 0:
            raise _Unknown
        self.tries, rank = tries - 1, self.trace.rank
        return _Item(self.trace, self.launch, numbers[:rank], dict(zip(touch.loops, numbers[rank:], strict=True)))

    def _some_items(self, touch: Touch) -> Iterator[_Item]:
        """Those near the start, in the middle and at the end, in the first round of each loop."""
        sizes = self.launch.grid.size
        choices = [[min(each, size - 1) for each in (0, 1, 2, size // 2, size)] for size in sizes]
        for ids in dict.fromkeys(zip(*choices, strict=True)):
            yield self._item(touch, (*ids, *(0 for _ in touch.loops)))

    def _rivals(self, item: _Item, touch: Touch, element: Shape) -> Iterator[_Item]:
        """Other work-items that make the access to that element: neighbours, and those that the indices point to."""
        sizes, start = self.launch.grid.size, (*item.ids, *(0 for _ in touch.loops))
        limits = (*sizes, *(1 if loop.leaves_early else 1 << 62 for loop in touch.loops))
        steps = [(*start[:k], start[k] + step, *start[k + 1 :]) for k, step in product(range(len(sizes)), (1, -1))]
        solved = [self._solve(touch, start, element, 0), *(self._solve(touch, e, element, len(sizes)) for e in steps)]
        for numbers in dict.fromkeys((*steps, *solved)):
            inside = all(0 <= number < limit for number, limit in zip(numbers, limits, strict=True))
            if (
                inside
                and numbers[: len(sizes)] != item.ids
                and (rival := self._item(touch, numbers)).element(touch) == element
            ):
                yield rival

    def _solve(self, touch: Touch, start: Shape, element: Shape, fixed: int) -> Shape:
        """Moves all but the first `fixed` numbers towards the element, as if the indices were linear in them."""
        here, numbers = self._item(touch, start).place(touch), list(start)
        missing = [wanted - found for wanted, found in zip(element, here, strict=True)]
        slopes = []
        for k in range(fixed, len(start)):
            there = self._item(touch, (*start[:k], start[k] + 1, *start[k + 1 :])).place(touch)
            slopes += [(b - a, axis, k) for axis, (a, b) in enumerate(zip(here, there, strict=True)) if a != b][:1]
        for slope, axis, k in sorted(slopes, key=lambda each: (-abs(each[0]), -each[2])):
            move = round(missing[axis] / slope)
            move = max(move, -numbers[k]) if k >= self.trace.rank else move
            numbers[k], missing[axis] = numbers[k] + move, missing[axis] - move * slope
        return tuple(numbers)


def _is_harmless(write: Touch, other: Touch, writer: _Item, rival: _Item) -> bool:
    """Whether both store the same value, or the store may well leave the element as it is."""
    if not write.value:
        return False
    if isinstance(other.access, s.Store) and other.value:
        return writer.spelt(write.value) == rival.spelt(other.value)

    def is_itself(term: Term) -> bool:
        loads_array = term.op == "load" and cast(tuple[Array, int], term.detail)[0] is write.array
        return loads_array and tuple(map(writer.spelt, term.args)) == writer.place(write)

    # As for the pivot's row in Floyd and Warshall's method: the choice is between the element and a sum with it.
    value = unwidened(write.value)
    choices = value.args[-2:] if value.op in ("select", "minimum", "maximum", "fmin", "fmax") else ()
    return is_itself(value) or (bool(choices) and all(any(map(is_itself, parts(each))) for each in choices))
