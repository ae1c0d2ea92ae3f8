"""Finds the atomic operation that an update's function is, so that it gets that one's instruction and strategies."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import BINARY, TERNARY, UNARY, Apply, Const, Expr
from fetchadd._ir.rewrite import contains, find
from fetchadd._model.atomics import EXTREMES, Op, types_of
from fetchadd._model.dtypes import DType
from fetchadd._passes.dependence.terms import Term, Terms, parts, simple_facts, unwidened
from fetchadd._passes.dependence.trace import Formula
from fetchadd._passes.emulation import FUNCTIONS

_BY_FUNCTION = {function: op for op, function in FUNCTIONS.items()}
_ON_INTEGERS = {Op.NANMIN: Op.MIN, Op.NANMAX: Op.MAX}


class Operation(NamedTuple):
    op: Op
    operand: Term
    conditions: tuple[Term, ...] = ()  # unless all hold, the element stays as it is


def operation_of(formula: Formula, terms: Terms) -> Operation | None:
    found = _Matcher(formula.old, terms).match(formula.new)
    return found if found and formula.old.dtype in types_of(found.op) else None


class _Matcher:
    def __init__(self, old: Term, terms: Terms) -> None:
        self.old, self.terms, self.dtype = old, terms, old.dtype

    def _is_old(self, term: Term) -> bool:
        return unwidened(term) is self.old

    def _is_free(self, term: Term) -> bool:
        """Whether it does not depend on the old value."""
        return self.old not in parts(term)

    def _unrounded(self, term: Term) -> Term:
        """Without the casts among types of the element's own kind that are at least as wide."""
        while term.op == "cast" and self._is_as_wide(term.dtype) and self._is_as_wide(term.args[0].dtype):
            term = term.args[0]
        return term

    def _is_as_wide(self, dtype: DType) -> bool:
        same_kind = dtype.is_float == self.dtype.is_float and dtype.is_integer == self.dtype.is_integer
        return dtype is self.dtype or (same_kind and dtype.bits >= self.dtype.bits and not dtype.is_half)

    def match(self, new: Term) -> Operation | None:
        new = self._unrounded(new)
        if new.op == "select":
            return self._choice(*new.args)
        op = _BY_FUNCTION.get(new.op)
        if op in (Op.ADD, Op.SUB):
            return self._sum(new)
        for mine, other in (new.args, new.args[::-1]) if op else ():
            if op and self._is_old(mine) and self._is_free(other):
                return Operation(op if self.dtype.is_float else _ON_INTEGERS.get(op, op), other)
        return None

    def _sum(self, new: Term) -> Operation | None:
        """`old + x - y` adds `x - y`."""
        left, right = new.args
        if new.op == "add" and self._is_free(left):
            left, right = right, left
        if not self._is_free(right):
            return None
        op = _BY_FUNCTION[new.op]
        if self._unrounded(left) is self.old:
            return Operation(op, right)
        inner = self.match(left)
        if not inner or inner.op not in (Op.ADD, Op.SUB) or inner.conditions:
            return None
        first = (
            inner.operand if inner.operand.dtype is new.dtype else self.terms.apply("cast", new.dtype, inner.operand)
        )
        return Operation(inner.op, self.terms.apply("add" if inner.op is op else "subtract", new.dtype, first, right))

    def _choice(self, condition: Term, yes: Term, no: Term) -> Operation | None:
        """Where one choice is the old value: a minimum, a maximum, or another update under a condition."""
        keeps_unless = self._unrounded(no) is self.old
        if not (keeps_unless or self._unrounded(yes) is self.old):
            return None
        taken, facts = yes if keeps_unless else no, list(simple_facts(condition, keeps_unless))
        free = tuple(self.terms.conjunction((fact,)) for fact in facts if self._is_free(fact[0]))
        tests = [fact for fact in facts if not self._is_free(fact[0])]
        found = self._extreme(*tests[0], taken) if len(tests) == 1 else None if tests else self.match(taken)
        return found and found._replace(conditions=(*free, *found.conditions))

    def _extreme(self, test: Term, holds: bool, taken: Term) -> Operation | None:
        """A comparison with NaN fails, so then the element must stay. No atomic replaces it instead."""
        if test.op not in ("lt", "le") or (self.dtype.is_float and not holds):
            return None
        smaller, larger = test.args if holds else test.args[::-1]
        for op, value, other in ((Op.MIN, smaller, larger), (Op.MAX, larger, smaller)):
            if self._is_old(other) and self._is_free(value) and self._is_stored_as(taken, value):
                is_number = self.terms.apply("eq", test.dtype, value, value)
                return Operation(op, value, (is_number,) if self.dtype.is_float else ())
        return None

    def _is_stored_as(self, taken: Term, value: Term) -> bool:
        if value.dtype.is_float != self.dtype.is_float:
            return False
        source = unwidened(value)
        return any(each in (value, source) for each in self._uncast(taken))

    def _uncast(self, term: Term) -> Iterator[Term]:
        yield term
        while term.op == "cast" and self._is_as_wide(term.dtype):
            yield (term := term.args[0])


class Unavailable(Exception):
    """A value that the operation needs is made within the update."""


def as_atomic(update: s.Update, formula: Formula, operation: Operation, guards: list[s.Guard]) -> s.Body | None:
    """The update as that operation. A check that it needs is added to `guards`."""
    code, dtype = Builder(update.at), update.result.dtype
    made: dict[Term, Expr] = dict(formula.inputs)

    def spell(term: Term) -> Expr:
        if term not in made:
            if term.op not in UNARY | BINARY | TERNARY:
                raise Unavailable
            made[term] = code.let(Apply(term.op, tuple(map(spell, term.args)), term.dtype))
        return made[term]

    op = operation.op
    try:
        operand, conditions = spell(operation.operand), [spell(each) for each in operation.conditions]
    except Unavailable:
        return None
    narrows = op in EXTREMES and dtype.is_integer and operand.dtype is not dtype
    if contains(update.body, s.Require) and not (narrows and len(find(update.body, s.Require)) == 1):
        return None
    with code.aside() as atomic:
        operand = _fitted(code, op, operand, update.place, guards) if narrows else operand
        code.atomic(op, update.place, code.let(operand.to(dtype)), scope=update.scope)
    body = tuple(atomic)
    for condition in reversed(conditions):
        body = (s.If(condition, body, at=update.at),)
    return (*code.body, *body)


def _fitted(code: Builder, op: Op, operand: Expr, place: s.Place, guards: list[s.Guard]) -> Expr:
    """An operand that could never win is clipped to the element's type. One that would win must fit."""
    dtype, (least, most) = place.array.dtype, operand.dtype.limits
    low, high = max(dtype.limits[0], least), min(dtype.limits[1], most)
    clipped = code.let(operand.apply("minimum", high) if op is Op.MIN else operand.apply("maximum", low))
    if (least < low) if op is Op.MIN else (most > high):
        assert code.at
        problem = f"{{}} does not fit in {dtype}, the type of the array"
        guards.append(s.Guard(len(guards), code.at, operand.dtype.is_signed, error=OverflowError, problem=problem))
        code.emit(s.Require(clipped, low, high, guards[-1], at=code.at))
    return clipped


def packed(body: s.Body, made: set[s.Place]) -> s.Body:
    """Joins the new adds to neighbours in a row, as the front end does for an atomic on a row."""
    adds = [each for each in body if isinstance(each, s.Atomic) and each.place in made and _can_be_packed(each)]
    result = list(body)
    for width in (4, 2):
        for group in (adds[k : k + width] for k in range(len(adds) - width + 1)):
            if all(each in result for each in group) and _are_neighbours(group):
                span = result[result.index(group[0]) : result.index(group[-1])]
                if all(isinstance(each, s.Assign) or each in group for each in span):
                    operands = tuple(each.operands[0] for each in group)
                    result[result.index(group[-1])] = replace(group[0], operands=operands)
                    result = [each for each in result if each not in group]
    return tuple(result)


def _can_be_packed(add: s.Atomic) -> bool:
    indices = add.place.indices
    is_small_float = add.dtype.is_float and add.dtype.size <= 4
    return add.op is Op.ADD and is_small_float and bool(indices) and isinstance(indices[-1], Const)


def _are_neighbours(group: list[s.Atomic]) -> bool:
    places = [each.place for each in group]
    columns = [index.bits for place in places if isinstance(index := place.indices[-1], Const)]
    in_one_row = all((each.array, each.indices[:-1]) == (places[0].array, places[0].indices[:-1]) for each in places)
    is_aligned = columns[0] % len(group) == 0 and columns[0] < 1 << 62
    return in_one_row and is_aligned and columns == [*range(columns[0], columns[0] + len(group))]
