"""Where paths meet, a name that holds different arrays gets a copy, while in NumPy it would be one of those arrays.

This refuses a kernel in which the difference could show, and then puts small arrays back in registers.
"""

from collections.abc import Collection

from fetchadd._errors import CompileError
from fetchadd._frontend.storage import Mark
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Array, Const, Memory, Var
from fetchadd._ir.rewrite import accesses, find, rewrite, writes

# Two arrays that may be one in NumPy, or one that lacks a write to such another, with the mark that began it.
Facts = frozenset[tuple[Array, Array | None, Mark]]


class _Flow:
    def __init__(self, small: Collection[Array]) -> None:
        self.small = small
        self.exits: dict[s.Label, Facts] = {}
        self.apart: set[Array] = set()

    def body(self, body: s.Body, facts: Facts) -> Facts:
        for each in body:
            facts = self.statement(each, facts)
        return facts

    def statement(self, each: s.Statement, facts: Facts) -> Facts:
        if isinstance(each, Mark) and each.event == "made":
            return frozenset(fact for fact in facts if each.subject not in fact[:2])
        if isinstance(each, Mark) and each.original:
            others = {each.original, *(b for a, b, _ in facts if a is each.original and b)} - {each.subject}
            self.apart |= {other for other in others if other.memory is Memory.GLOBAL}
            return facts | {
                fact for other in others for fact in ((each.subject, other, each), (other, each.subject, each))
            }
        if isinstance(each, Mark | s.Access):
            array = each.subject if isinstance(each, Mark) else each.place.array
            written = not isinstance(each, Mark) and writes(each)
            mine = [(other, mark) for own, other, mark in facts if own is array]
            for other, mark in mine:
                if other is None or (written and other not in self.small):
                    raise _refusal(each, mark)
            return facts | {(other, None, mark) for other, mark in mine if other and written}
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


def _refusal(use: s.Statement, copy: Mark) -> CompileError:
    assert use.at and copy.at
    if copy.event == "follows":
        problem = f"this array is too long to be kept, and what line {copy.at.line} computed it from has been written"
        return CompileError(use.at.describe(problem, "Use it before that write, or compute it again."))
    problem = f"this array may share its memory with another, from line {copy.at.line}, and one of them is written"
    advice = "A kernel cannot keep that link where paths meet. Add .copy() on that line, or assign in place: a[:] = b."
    return CompileError(use.at.describe(problem, advice))


def check_aliases(body: s.Body, small: Collection[Array]) -> set[Array]:
    """Returns the arguments that copies stand for, which no other argument may write either."""
    flow = _Flow(small)
    if any(mark.original for mark in find(body, Mark)):
        flow.body(body, frozenset())
    return flow.apart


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
