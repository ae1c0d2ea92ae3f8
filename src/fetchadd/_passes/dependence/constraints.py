"""What is known of one work-item at one access, as linear constraints on integer unknowns."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, cast

from fetchadd._ir.expressions import Array
from fetchadd._model.dtypes import BOOL, INT64
from fetchadd._model.records import record
from fetchadd._passes.dependence.elimination import refute
from fetchadd._passes.dependence.launch import Conditions, Symbols
from fetchadd._passes.dependence.polynomials import Polynomial, constant, variable
from fetchadd._passes.dependence.terms import IDS, Fact, Term, parts, simple_facts, split_offset, widens
from fetchadd._passes.dependence.trace import Touch, Trace

# With no larger coefficient, 64-bit arithmetic on positions is taken not to overflow. Hashes have larger ones.
_LARGEST_FACTOR = 1 << 31
_MOST_CASES = 12


@record()
class System:
    """Its `zeros` are zero, and its `naturals` are not negative."""

    zeros: tuple[Polynomial, ...] = ()
    naturals: tuple[Polynomial, ...] = ()

    def __and__(self, other: System) -> System:
        return System(self.zeros + other.zeros, self.naturals + other.naturals)


class Pointer(NamedTuple):
    """An element of an array that rises."""

    array: Array
    position: Polynomial
    value: Polynomial


@dataclass
class Unknowns:
    """Numbers the unknowns. A term has one for each of two work-items, unless it is the same for all."""

    numbers: dict[tuple[Hashable, int | None], int] = field(default_factory=dict)

    def of(self, name: Hashable, item: int | None) -> Polynomial:
        return variable(self.numbers.setdefault((name, item), -1 - len(self.numbers)))


class WorkItem:
    """Work-item 0 or 1 of a pair, as it makes an access. One of `cases` holds, on the `conditions`."""

    def __init__(
        self,
        number: int,
        touch: Touch,
        spreads: tuple[int, ...],
        context: tuple[Trace, Symbols, Unknowns, bool],
        rising: frozenset[Array],
    ) -> None:
        """The access stands for those whose index on each axis is larger by up to `spreads`."""
        self._trace, self._symbols, self._unknowns, self._grouped = context
        self._number, self._rising = number, rising
        self._known = System()
        self._choices: list[list[System]] = []  # of each, one alternative holds
        self._values: dict[Term, Polynomial] = {}
        self.named: dict[Hashable, Polynomial] = {}  # its unknowns
        self.pointers: list[Pointer] = []
        self.conditions: set[Polynomial] = set()
        self.ids = [self.value(self._trace.terms.position("global_id", axis)) for axis in range(self._trace.rank)]
        facts = [each for fact in touch.facts for each in simple_facts(*fact)]
        relevant = set(parts(*origins(touch)))
        for condition, holds in facts:  # those about other data could only slow the proof down
            if all(each in relevant for each in parts(condition) if each.op in ("load", "unknown")):
                self._add(self._fact((condition, holds)))
        self.element = [self._index(touch, axis, spread) for axis, spread in enumerate(spreads)]
        self.cases = self._cases()

    def _add(self, known: System) -> None:
        self._known &= known

    def _unknown(self, name: Hashable, uniform: bool = False) -> Polynomial:
        self.named[name] = self._unknowns.of(name, None if uniform else self._number)
        return self.named[name]

    def _rely_on(self, conditions: Conditions | None) -> bool:
        self.conditions |= conditions or set()
        return conditions is not None

    def _excludes(self, claim: System) -> Conditions | None:
        system = self._known & claim
        return refute(self._symbols, system.zeros, system.naturals)

    def _index(self, touch: Touch, axis: int, spread: int) -> Polynomial:
        """The element's place on one axis, counted from the start."""
        index = self._wrapping(touch.indices[axis])
        if spread:
            offset = self._unknown(("offset", axis))
            self._add(System(naturals=(offset, constant(spread) - offset)))
            index += offset
        extent = self.value(self._trace.extent(touch.array, axis))
        if touch.may_wrap(axis):
            forward, backward = (System(naturals=(index,)), index), (System(naturals=(-index - 1,)), index + extent)
            index = self._choice(("index", axis), forward, backward)
        self._add(System(naturals=(index, extent - index - 1)))
        return index

    def _choice(self, name: Hashable, *alternatives: tuple[System, Polynomial]) -> Polynomial:
        """The value of the alternative whose constraints hold."""
        for (known, _), (other, value) in (alternatives, alternatives[::-1]):
            if self._excludes(known) == frozenset():
                self._add(other)
                return value
        chosen = self._unknown(name)
        self._choices.append([known & System(zeros=(chosen - value,)) for known, value in alternatives])
        return chosen

    def _cases(self) -> list[System]:
        """Past a few, further choices are left open, which loses only precision."""
        cases = [] if self._rely_on(self._excludes(System())) else [System()]
        for alternatives in self._choices:
            split = [case & each for case in cases for each in alternatives]
            split = [case for case in split if not self._rely_on(self._excludes(case))]
            cases = split if len(split) <= _MOST_CASES else cases
        return [self._known & case for case in cases]

    def _fact(self, fact: Fact) -> System:
        """As much of it as linear constraints can say."""
        known = System()
        for condition, holds in simple_facts(*fact):
            op, args = condition.op, condition.args
            if op == "select" and args[0].on_host:
                if (taken := self._holds(args[0])) is not None:
                    known &= self._fact((args[1 if taken else 2], holds))
            elif op == "cast" and args[0].dtype.is_integer and not holds:
                known &= System(zeros=(self.value(args[0]),))
            elif op == "cast" and args[0].dtype.is_integer:
                known &= self._not_zero(self.value(args[0]))
            elif op in ("lt", "le", "eq", "ne") and args[0].dtype.is_integer:
                gap = self.value(args[1]) - self.value(args[0])
                if op in ("lt", "le"):
                    known &= System(naturals=(gap - (op == "lt") if holds else -gap - (op == "le"),))
                elif (op == "eq") == holds:
                    known &= System(zeros=(gap,))
                elif any(each.op in ("remainder", "bitwise_and") for each in args):
                    known &= self._not_zero(gap)
        return known

    def _not_zero(self, value: Polynomial) -> System:
        """That is linear only if it is known which sign the value cannot have, as it is for a remainder."""
        for signed in (value, -value):
            if self._rely_on(self._excludes(System(naturals=(-signed - 1,)))):
                return System(naturals=(signed - 1,))
        return System()

    def _holds(self, condition: Term) -> bool | None:
        """The truth of a condition that the host knows, if there is a launch to tell it."""
        for truth in (True, False):
            opposite = self._fact((condition, not truth))
            if self._rely_on(refute(self._symbols, opposite.zeros, opposite.naturals)):
                return truth
        return None

    def value(self, term: Term) -> Polynomial:
        """The integer itself. If its formula might overflow, that is a new unknown."""
        value = self._wrapping(term)
        if term.op not in ("add", "subtract", "multiply", "negative", "left_shift", "cast"):
            return value
        if term.op == "cast" and widens(term.args[0].dtype, term.dtype):
            return value
        return value if self._fits(value, term) else self._opaque(term)

    def _fits(self, value: Polynomial, term: Term) -> bool:
        low, high = term.dtype.limits
        needs: list[Conditions | None] = []
        if term.dtype is not INT64:
            needs.append(self._excludes(System(naturals=(constant(low - 1) - value,))))
        if term.dtype.bits < 64:
            needs.append(self._excludes(System(naturals=(value - (high + 1),))))
        for coefficient in map(value.coefficient, value.unknowns) if term.dtype.bits == 64 else ():
            if not self._symbols.are_sizes(coefficient):
                needs += [self._symbols.not_negative(each + _LARGEST_FACTOR) for each in (coefficient, -coefficient)]
            elif max(map(abs, coefficient.terms.values())) > _LARGEST_FACTOR:
                return False
        if abs(value.terms.get((), 0)) > _LARGEST_FACTOR**2:
            return False
        return None not in needs and all(map(self._rely_on, needs))

    def _opaque(self, term: Term) -> Polynomial:
        if term.on_host:
            return self._symbols.of(term)
        is_new, value = term not in self.named, self._unknown(term, term.uniform)
        if is_new and term.dtype is not INT64:
            low, high = term.dtype.limits
            self._add(System(naturals=(value - low, constant(high) - value)))
        return value

    def _wrapping(self, term: Term) -> Polynomial:
        """A formula that differs from the integer at most by a multiple of its type's range."""
        if term not in self._values:
            self._values[term] = self._formula(term) or self._opaque(term)
        return self._values[term]

    def _formula(self, term: Term) -> Polynomial | None:
        op, args = term.op, term.args
        if term.number is not None:
            return constant(term.number)
        if term.dtype is BOOL or any(each.dtype.is_float for each in args):
            return None
        if op in ("add", "subtract", "multiply"):
            a, b = map(self._wrapping, args)
            return a + b if op == "add" else a - b if op == "subtract" else None if a.unknowns and b.unknowns else a * b
        if op == "negative":
            return -self._wrapping(args[0])
        if op == "left_shift" and args[1].number in range(term.dtype.bits):
            return self._wrapping(args[0]) * (1 << cast(int, args[1].number))
        if op == "cast":
            return self._wrapping(args[0]) if term.dtype.bits <= args[0].dtype.bits else self.value(args[0])
        if op in IDS or op in ("global_size", "lane"):
            return self._position(op, cast(int, term.detail))
        if term.on_host:
            return None
        if op in ("floor_divide", "remainder", "right_shift", "bitwise_and"):
            return self._divided(term)
        if op in ("minimum", "maximum"):
            a, b = map(self.value, args)
            smaller, larger = (a, b) if op == "minimum" else (b, a)
            return self._choice(term, (System(naturals=(b - a,)), smaller), (System(naturals=(a - b - 1,)), larger))
        if op == "select":
            yes, no = ((self._fact((args[0], truth)), self.value(args[2 - truth])) for truth in (True, False))
            return self._choice(term, yes, no)
        if op == "round":
            self._add(System(naturals=(self._opaque(term),)))
        if op == "load" and (array := cast(tuple[Array, int], term.detail)[0]) in self._rising:
            index = self.value(args[0])
            if self._rely_on(self._excludes(System(naturals=(-index - 1,)))):
                self.pointers.append(pointer := Pointer(array, index, self._opaque(term)))
                self._add(System(naturals=(pointer.value, *rising(self.pointers, self.pointers, constant(0), 0))))
        if op == "carried":
            return self._stepped(term) or self._between(term)
        return None

    def _position(self, kind: str, axis: int) -> Polynomial | None:
        terms = self._trace.terms
        if kind == "lane":
            return None
        if kind == "global_size" and not self._grouped:
            return self._symbols.of(terms.position(kind, axis))
        if kind.startswith("global") and self._grouped:
            size = self.value(terms.position("group_size", axis))
            if kind == "global_size":
                return size * self.value(terms.position("group_count", axis))
            return size * self.value(terms.position("group_id", axis)) + self.value(terms.position("local_id", axis))
        count = {"global_id": "global_size", "local_id": "group_size", "group_id": "group_count"}[kind]
        position = self._unknown((kind, axis))
        self._add(System(naturals=(position, self.value(terms.position(count, axis)) - position - 1)))
        return position

    def _divided(self, term: Term) -> Polynomial | None:
        """The quotient or the remainder of a division by something positive that the host knows."""
        dividend, right = term.args
        if term.op == "right_shift" and right.number in range(63):
            divisor = constant(1 << cast(int, right.number))
        elif term.op == "bitwise_and" and right.on_host:
            divisor = self.value(right) + 1
            if not self._is_mask(right):
                return None
        elif term.op in ("floor_divide", "remainder") and right.on_host:
            divisor = self.value(right)
        else:
            return None
        if not self._rely_on(self._symbols.not_negative(divisor - 1)):
            return None
        quotient, rest = (self._unknown((part, dividend, divisor)) for part in ("quotient", "rest"))
        whole = self.value(dividend)
        if self._excludes(System(naturals=(-whole - 1,))) == frozenset():  # which elimination, in fractions, would miss
            self._add(System(naturals=(quotient,)))
        self._add(System((whole - divisor * quotient - rest,), (rest, divisor - rest - 1)))
        return quotient if term.op in ("floor_divide", "right_shift") else rest

    def _is_mask(self, term: Term) -> bool:
        """Whether a number that is not negative is one below a power of two."""
        if term.number is not None:
            return term.number & term.number + 1 == 0
        terms = self._trace.terms
        following = terms.apply("add", term.dtype, term, terms.number(1, term.dtype))
        common_bits = self._symbols.of(terms.apply("bitwise_and", term.dtype, term, following))
        return self._rely_on(self._symbols.not_negative(-common_bits))

    def _stepped(self, head: Term) -> Polynomial | None:
        """A variable that each round adds the same to."""
        loop = self._trace.loops[head]
        start, end = loop.carried[head]
        if end.op not in ("add", "subtract") or head not in end.args[: 2 if end.op == "add" else 1]:
            return None
        step = end.args[end.args[0] is head]
        if not step.on_host:
            return None
        distance = self.value(step) * self.value(loop.round)
        value = self.value(start) + (distance if end.op == "add" else -distance)
        return value if self._fits(value, head) else None

    def _between(self, head: Term) -> Polynomial | None:
        """A variable that only some rounds add to, as the place that a filter writes."""
        loop = self._trace.loops[head]
        start, end = loop.carried[head]
        if not (steps := _steps(end, head)):
            return None
        low, high = (self.value(start) + self.value(loop.round) * step for step in steps)
        if self._fits(low, head) and self._fits(high, head):
            self._add(System(naturals=(self._opaque(head) - low, high - self._opaque(head))))
        return self._opaque(head)


def _steps(term: Term, head: Term) -> tuple[int, int] | None:
    """The least and the most by which `term` exceeds `head`, if those are constants."""
    base, offset = split_offset(term)
    if base is head:
        return offset, offset
    if base is None or base.op != "select":
        return None
    yes, no = (_steps(each, head) for each in base.args[1:])
    return (min(yes[0], no[0]) + offset, max(yes[1], no[1]) + offset) if yes and no else None


def origins(touch: Touch) -> list[Term]:
    """What its indices come from: themselves, and where their loops and the variables of those start and stop."""
    found, used = [*touch.indices], set(parts(*touch.indices))
    for loop in touch.loops:
        heads = used.intersection(loop.carried)
        tests = [each for fact in touch.facts for each, _ in simple_facts(*fact) if not heads.isdisjoint(each.args)]
        found += [*loop.bounds, *(loop.carried[head][0] for head in loop.carried if head in heads), *tests]
    return found


def rising(later: list[Pointer], earlier: list[Pointer], gap: Polynomial, least: int) -> Iterator[Polynomial]:
    """The differences of pointers that cannot be negative, given that `gap` is at least `least`."""
    for a in later:
        for b in earlier:
            offset = (a.position - b.position - gap).number
            if a.array is b.array and offset is not None and least + offset >= 0:
                yield a.value - b.value
