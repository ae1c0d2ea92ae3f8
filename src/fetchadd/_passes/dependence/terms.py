"""Symbolic values. Equal formulas are one object, so two spellings of an index can be compared with `is`."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from fetchadd._model.dtypes import BOOL, INT64, DType
from fetchadd._model.records import record

SIZES = frozenset({"global_size", "group_size", "group_count"})
IDS = frozenset({"global_id", "local_id", "group_id"})
# How the host computes each integer operation. It never computes with floats, which a device may round otherwise.
IN_PYTHON = {
    "add": "({} + {})",
    "subtract": "({} - {})",
    "multiply": "({} * {})",
    "negative": "(-{})",
    "absolute": "abs({})",
    "floor_divide": "floor_divide({}, {})",
    "quotient": "floor_divide({}, {})",
    "remainder": "remainder({}, {})",
    "left_shift": "left_shift({}, {})",
    "right_shift": "right_shift({}, {})",
    "minimum": "min({}, {})",
    "maximum": "max({}, {})",
    "bitwise_and": "({} & {})",
    "bitwise_or": "({} | {})",
    "bitwise_xor": "({} ^ {})",
    "invert": "(~{})",
    "eq": "({} == {})",
    "ne": "({} != {})",
    "lt": "({} < {})",
    "le": "({} <= {})",
    "select": "({1} if {0} else {2})",
    "cast": "{}",
}


@record(eq=False, slots=True)
class Term:
    """An operation of the IR, or one of these leaves, which `detail` tells apart:

    - "const", "argument", "extent", and each kind of position;
    - "load", of an array at the indices `args`;
    - "round", the number of a loop's round, counted from 0;
    - "carried", a variable at the start of a round;
    - "unknown", which was made from `args` in a way that is not followed.
    """

    op: str
    dtype: DType
    args: tuple[Term, ...]
    detail: Hashable
    uniform: bool  # it is the same for all work-items, throughout the launch
    on_host: bool  # it is an integer that follows from the launch's sizes and arguments

    @property
    def number(self) -> int | None:
        """Its value, if it is an integer constant."""
        return self.detail if self.op == "const" and isinstance(self.detail, int) else None


Fact = tuple[Term, bool]  # a condition, and whether it holds


class Terms:
    """Makes each distinct term once."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Term] = {}

    def leaf(self, op: str, dtype: DType, detail: Hashable, args: tuple[Term, ...] = (), uniform: bool = False) -> Term:
        key = op, dtype, args, detail
        if key not in self._made:
            on_host = uniform and not dtype.is_float and op != "load"
            self._made[key] = Term(op, dtype, args, detail, uniform, on_host)
        return self._made[key]

    def number(self, value: int, dtype: DType = INT64) -> Term:
        return self.leaf("const", dtype, value, uniform=True)

    def position(self, kind: str, axis: int) -> Term:
        return self.leaf(kind, INT64, axis, uniform=kind in SIZES)

    def unknown(self, dtype: DType, *args: Term) -> Term:
        return Term("unknown", dtype, args, None, False, False)

    def apply(self, op: str, dtype: DType, *args: Term) -> Term:
        if op == "select" and args[1] is args[2]:
            return args[1]
        key = op, dtype, args, None
        if key not in self._made:
            on_host = op in IN_PYTHON and not dtype.is_float and all(each.on_host for each in args)
            self._made[key] = Term(op, dtype, args, None, all(each.uniform for each in args), on_host)
        return self._made[key]

    def conjunction(self, facts: tuple[Fact, ...]) -> Term:
        """The condition that all of `facts` hold."""
        conditions = [condition if holds else self.apply("invert", BOOL, condition) for condition, holds in facts]
        result = conditions[0] if conditions else self.number(1, BOOL)
        for condition in conditions[1:]:
            result = self.apply("bitwise_and", BOOL, result, condition)
        return result


def parts(*roots: Term) -> Iterator[Term]:
    """Each term that the roots are made of, once."""
    seen, pending = set(roots), list(roots)
    while pending:
        yield (term := pending.pop())
        fresh = [each for each in term.args if each not in seen]
        seen.update(fresh)
        pending += fresh


def widens(source: DType, wider: DType) -> bool:
    """Whether a cast keeps every value."""
    if source.is_float or wider.is_float:
        return source.is_float and wider.is_float and source.bits < wider.bits
    return wider.limits[0] <= source.limits[0] and source.limits[1] <= wider.limits[1]


def unwidened(term: Term) -> Term:
    """The term without the casts around it that keep its value."""
    while term.op == "cast" and widens(term.args[0].dtype, term.dtype):
        term = term.args[0]
    return term


def split_offset(term: Term) -> tuple[Term | None, int]:
    """An int64 as the sum of a base and a constant. A constant has no base."""
    offset = 0
    while term.op in ("add", "subtract"):
        left, right = term.args
        if right.number is not None:
            term, offset = left, offset + (right.number if term.op == "add" else -right.number)
        elif left.number is not None and term.op == "add":
            term, offset = right, offset + left.number
        else:
            break
    return (term, offset) if term.number is None else (None, offset + term.number)


def simple_facts(condition: Term, holds: bool) -> Iterator[Fact]:
    """The fact without its `not`s, and split wherever it says that two things hold."""
    op, args = condition.op, condition.args
    if op == "invert":
        yield from simple_facts(args[0], not holds)
    elif op == ("bitwise_and" if holds else "bitwise_or"):
        yield from simple_facts(args[0], holds)
        yield from simple_facts(args[1], holds)
    elif op == "select" and args[2 if holds else 1] is args[0]:  # Python's `and`, and its `or`
        yield from simple_facts(args[0], holds)
        yield from simple_facts(args[1 if holds else 2], holds)
    else:
        yield condition, holds
