"""Finds where the compiler's short cuts with arrays could show, and then puts small arrays back in registers.

Where paths meet, a name that holds different arrays gets a copy, while in NumPy it would be one of those arrays. And
a formula reads its operands later than NumPy would. The next pass does without such a short cut, if it can.
"""

from collections.abc import Collection
from typing import NamedTuple

from fetchadd._errors import CompileError
from fetchadd._frontend.context import Findings
from fetchadd._frontend.storage import Mark
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Array, Const, Memory, Var
from fetchadd._ir.rewrite import accesses, find, rewrite, writes


class Link(NamedTuple):
    """Writing the `source` leaves the `dependent` out of date. With no source, that has happened."""

    source: Array | None
    dependent: Array
    mark: Mark


Facts = frozenset[Link]


class _Flow:
    def __init__(self, small: Collection[Array]) -> None:
        self.small = small
        self.exits: dict[s.Label, Facts] = {}
        self.shown: dict[Mark, s.Statement] = {}  # the marks whose short cut could show, and where
        self.watched: dict[Array, Mark] = {}  # the arguments that copies stand for, or that formulas follow

    def body(self, body: s.Body, facts: Facts) -> Facts:
        for each in body:
            facts = self.statement(each, facts)
        return facts

    def statement(self, each: s.Statement, facts: Facts) -> Facts:
        if isinstance(each, Mark) and each.event == "made":
            followers = [e for e in facts if e.source is each.subject and e.mark.event == "follows"]
            kept = frozenset(link for link in facts if each.subject not in link[:2])
            return kept | {link._replace(source=None) for link in followers}
        if isinstance(each, Mark) and each.original:
            return facts | self._links(each, each.original, facts)
        if isinstance(each, Mark):
            return self._use(each, each.subject, each.event == "changed", facts)
        if isinstance(each, s.Access):
            return self._use(each, each.place.array, writes(each), facts)
        if isinstance(each, s.If):
            return self.body(each.body, facts) | self.body(each.otherwise, facts)
        if isinstance(each, s.Break):
            self.exits[each.label] = self.exits.get(each.label, frozenset()) | facts
            return frozenset()
        if isinstance(each, s.Block):
            return self.body(each.body, facts) | self.exits.pop(each.label, frozenset())
        while isinstance(each, s.For | s.Loop) and not (after := self.body(each.body, facts)) <= facts:
            facts |= after
        return facts

    def _links(self, mark: Mark, original: Array, facts: Facts) -> set[Link]:
        others = {original}
        if mark.event == "stands":
            others |= {link.dependent for link in facts if link.source is original and link.mark.event == "stands"}
        others.discard(mark.subject)
        for other in (each for each in others if each.memory is Memory.GLOBAL):
            if mark.event == "stands" or other not in self.watched:
                self.watched[other] = mark
        links = {Link(other, mark.subject, mark) for other in others}
        return links | {Link(mark.subject, other, mark) for other in others if mark.event == "stands"}

    def _use(self, use: s.Statement, array: Array, is_write: bool, facts: Facts) -> Facts:
        spoilt = [link for link in facts if link.source is array] if is_write else []
        for link in facts:
            if link.source is None and link.dependent is array:
                self.shown.setdefault(link.mark, use)
        for link in spoilt:
            if link.dependent not in self.small:  # an argument, whose owner would miss the write
                self.shown.setdefault(link.mark, use)
        return facts | {link._replace(source=None) for link in spoilt} if spoilt else facts


def _refusal(use: s.Statement, copy: Mark) -> CompileError:
    assert use.at and copy.at
    if copy.event == "precedes":
        problem = "zip runs its second generator ahead, but what that one reads is written meanwhile"
        return CompileError(copy.at.describe(problem, "Put that generator first, or write its work in the loop."))
    problem = f"this may share its memory with another value, from line {copy.at.line}, and one of them is written"
    advice = "A kernel cannot keep that link here. Add .copy() on that line, or assign in place: a[:] = b."
    return CompileError(use.at.describe(problem, advice))


def check_aliases(body: s.Body, small: Collection[Array], findings: Findings) -> dict[Array, Mark]:
    """Returns the arguments that no other argument may write either, each with a mark that says why."""
    flow, known = _Flow(small), findings.count
    if any(mark.original for mark in find(body, Mark)):
        flow.body(body, frozenset())
    for mark in (each for each in flow.shown if each.site is not None):
        (findings.in_memory if mark.event == "follows" else findings.chosen).add(mark.site)
    if findings.count == known:
        for mark, use in flow.shown.items():
            raise _refusal(use, mark)
    return flow.watched


def in_registers(body: s.Body, small: Collection[Array]) -> s.Body:
    """Puts variables in place of the small arrays whose indices are all constants, and drops the marks."""
    indexed = {
        each.place.array
        for each in accesses(body)
        if not (isinstance(each, s.Load | s.Store) and all(isinstance(at, Const) for at in each.place.indices))
    }
    cells: dict[object, Var] = {}

    def change(each: s.Statement) -> s.Body | None:
        if isinstance(each, Mark):
            return ()
        if not isinstance(each, s.Load | s.Store) or (array := each.place.array) not in small or array in indexed:
            return None
        key = (array, *(at.bits for at in each.place.indices if isinstance(at, Const)))
        cell = cells.setdefault(key, Var(array.name, array.dtype))
        return (s.Assign(*((each.result, cell) if isinstance(each, s.Load) else (cell, each.value)), at=each.at),)

    return rewrite(body, change)
