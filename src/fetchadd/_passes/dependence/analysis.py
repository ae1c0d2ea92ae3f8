"""Whether two work-items of a launch may touch the same element."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations_with_replacement, product
from typing import cast

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Array, Memory, Position
from fetchadd._ir.rewrite import all_nodes, reached
from fetchadd._model.dtypes import INT64
from fetchadd._passes.dependence.constraints import System, Unknowns, WorkItem, origins, rising
from fetchadd._passes.dependence.elimination import refute
from fetchadd._passes.dependence.launch import Grounds, Launch, Symbols
from fetchadd._passes.dependence.polynomials import Polynomial
from fetchadd._passes.dependence.terms import IDS, Term, parts, split_offset
from fetchadd._passes.dependence.trace import Touch, Trace

_BUDGET = 1500  # eliminations for one kernel, a second or so; after them, whatever is not plain to see may be shared
Bundle = tuple[Touch, tuple[int, ...]]  # an access, and how much larger each of its indices may be


class Dependences:
    """With no `launch`, it proves only what holds for every launch of that rank on arrays that do not overlap."""

    def __init__(
        self, program: s.Program, rank: int, launch: Launch | None = None, symbols: Symbols | None = None
    ) -> None:
        self.launch, self.symbols = launch, symbols or Symbols(launch)
        self.trace = Trace(program, rank, launch.same if launch else {})
        self.by_array: dict[Array, list[Touch]] = {}
        for touch in self.trace.touches.values():
            if not launch or touch.array in launch.shapes or touch.array.shape:  # which leaves out what `print` fills
                self.by_array.setdefault(touch.array, []).append(touch)
        self.grouped = any(array.memory is Memory.LOCAL for array in self.by_array) or any(
            isinstance(node, Position) and node.kind.startswith(("local", "group")) for node in all_nodes(program.body)
        )
        self._unknowns, self._budget = Unknowns(), _BUDGET
        self._items: dict[object, WorkItem] = {}
        self._answers: dict[object, Grounds | None] = {}

    def reaching(self, array: Array) -> list[Touch]:
        """The accesses to the array, and to those that overlap it."""
        overlapping = self.launch.overlapping if self.launch else frozenset()
        others = [other for other in self.by_array if other is not array and (array, other) in overlapping]
        return [touch for each in (array, *others) for touch in self.by_array[each]]

    def apart(self, mine: Sequence[Touch], others: Sequence[Touch]) -> Grounds | None:
        """On what grounds no work-item's access in `mine` meets another one's in `others`. None if it might."""
        grounds, first, second = Grounds(), self._bundles(mine), self._bundles(others)
        for a, b in combinations_with_replacement(first, 2) if mine is others else product(first, second):
            if (found := self._bundles_apart(a, b)) is None:
                return None
            grounds.add(found)
        return grounds

    def _bundles_apart(self, mine: list[Touch], others: list[Touch]) -> Grounds | None:
        """First as two wholes, so that the elements of a row that is spelt out need only one proof."""
        grounds = self._pair(self._hull(mine), self._hull(others))
        if grounds is not None or len(mine) == len(others) == 1:
            return grounds
        grounds = Grounds()
        for a, b in product(mine, others):
            if (found := self._pair(self._hull([a]), self._hull([b]))) is None:
                return None
            grounds.add(found)
        return grounds

    def _bundles(self, touches: Iterable[Touch]) -> list[list[Touch]]:
        """Gathers the accesses whose indices differ only by constants."""
        bundles: dict[object, dict[object, Touch]] = {}
        for touch in touches:
            key = touch.array, *((split_offset(index)[0], touch.may_wrap(k)) for k, index in enumerate(touch.indices))
            bundles.setdefault(key, {})[touch.indices, touch.facts, _width(touch)] = touch
        return [list(each.values()) for each in bundles.values()]

    def _hull(self, touches: list[Touch]) -> Bundle:
        first, indices, spreads = touches[0], [], []
        for axis in range(len(first.indices)):
            offsets = [split_offset(each.indices[axis])[1] for each in touches]
            widest = max(map(_width, touches)) if axis == len(first.indices) - 1 else 1
            indices.append(touches[offsets.index(min(offsets))].indices[axis])
            spreads.append(max(offsets) - min(offsets) + widest - 1)
        facts = tuple(fact for fact in first.facts if all(fact in each.facts for each in touches))
        return first._replace(indices=tuple(indices), facts=facts), tuple(spreads)

    def _pair(self, a: Bundle, b: Bundle) -> Grounds | None:
        key = frozenset({_key(a), _key(b)})
        if key not in self._answers:
            self._answers[key] = self._decide(a, b)
        return self._answers[key]

    def _decide(self, a: Bundle, b: Bundle) -> Grounds | None:
        array = a[0].array
        if array is not b[0].array or (self.launch and (array, array) in self.launch.overlapping):
            return None
        if self._plainly_apart(a, b):
            return Grounds()
        if (grounds := self._prove(a, b, frozenset())) is not None:
            return grounds
        pointers = frozenset(_pointer_arrays(a[0]) & _pointer_arrays(b[0]) - self._written())
        grounds = self._prove(a, b, pointers) if pointers and self.launch else None
        return grounds if grounds and self.launch and all(map(self.launch.rises, pointers)) else None

    def _written(self) -> set[Array]:
        return {array for array in self.by_array if any(each.writes for each in self.reaching(array))}

    def _plainly_apart(self, a: Bundle, b: Bundle) -> bool:
        """Whether both have the work-item's position on the same axes, or different constants on one."""
        axes: set[object] = set()
        for mine, my_spread, theirs, their_spread in zip(a[0].indices, a[1], b[0].indices, b[1], strict=True):
            if mine is theirs and not (my_spread or their_spread):
                own = mine.op == "global_id" or (mine.op == "local_id" and a[0].array.memory is Memory.LOCAL)
                axes |= {mine.detail} if own else set()
            if mine.number is not None and theirs.number is not None and min(mine.number, theirs.number) >= 0:
                if mine.number + my_spread < theirs.number or theirs.number + their_spread < mine.number:
                    return True
        return len(axes) == self.trace.rank

    def _item(self, number: int, bundle: Bundle, pointers: frozenset[Array]) -> WorkItem:
        key = number, _key(bundle), pointers
        if key not in self._items:
            self._budget -= len(bundle[0].facts) // 4  # which take time to read
            context = self.trace, self.symbols, self._unknowns, self.grouped
            self._items[key] = WorkItem(number, *bundle, context, pointers)
        return self._items[key]

    def _prove(self, a: Bundle, b: Bundle, pointers: frozenset[Array]) -> Grounds | None:
        """Supposes that two work-items meet, and shows that they are one, or that this cannot be."""
        if self._budget <= 0 or (not pointers and _follows_data(a[0]) and _follows_data(b[0])):
            return None
        first, second = self._item(0, a, pointers), self._item(1, b, pointers)
        meeting = [x - y for x, y in zip(first.element, second.element, strict=True)]
        if a[0].array.memory is Memory.LOCAL:
            groups = [self.trace.terms.position("group_id", axis) for axis in range(self.trace.rank)]
            meeting += [first.value(each) - second.value(each) for each in groups]
        grounds = Grounds(first.conditions | second.conditions, set(pointers))
        for mine, theirs in product(first.cases, second.cases):
            if not self._are_one(first, second, mine & theirs & System(tuple(meeting)), grounds):
                return None
        return grounds

    def _refute(self, system: System) -> frozenset[Polynomial] | None:
        self._budget -= 1
        return refute(self.symbols, system.zeros, system.naturals) if self._budget >= 0 else None

    def _are_one(self, first: WorkItem, second: WorkItem, known: System, grounds: Grounds) -> bool:
        """Finds differences that must be zero, as the digits of a number are found, until those of the ids are."""
        wanted = [x - y for x, y in zip(first.ids, second.ids, strict=True)]
        pending = list(dict.fromkeys((*_differences(first, second, known), *wanted)))
        proven: list[tuple[Polynomial, frozenset[Polynomial]]] = []
        for free in (True, False):  # a proof that holds for every launch is tried first
            progress = True
            while progress and not set(pending).isdisjoint(wanted):
                progress = False
                for gap in list(pending):
                    if (needs := self._is_zero(gap, known, first, second)) is not None and not (free and needs):
                        known, progress = known & System((gap,)), True
                        pending.remove(gap)
                        proven.append((gap, needs))
        grounds.conditions.update(*(needs for _, needs in proven))
        return set(pending).isdisjoint(wanted)

    def _is_zero(
        self, gap: Polynomial, known: System, first: WorkItem, second: WorkItem
    ) -> frozenset[Polynomial] | None:
        needs: frozenset[Polynomial] = frozenset()
        for signed, later, earlier in ((gap, first, second), (-gap, second, first)):
            claim = System(naturals=(signed - 1, *rising(later.pointers, earlier.pointers, signed, 1)))
            if (found := self._refute(known & claim)) is None:
                return None
            needs |= found
        return needs


def _width(touch: Touch) -> int:
    return touch.access.width if isinstance(touch.access, s.Atomic) else 1


def _key(bundle: Bundle) -> object:
    touch, spreads = bundle
    return touch.element, touch.facts, spreads, tuple(map(touch.may_wrap, range(len(spreads))))


def _differences(first: WorkItem, second: WorkItem, known: System) -> Iterator[Polynomial]:
    """What might be zero if the two meet: the leading digits of each equation, and each unknown that both have."""
    for zero in known.zeros:
        for coefficient in dict.fromkeys(map(zero.coefficient, sorted(zero.unknowns))):
            if coefficient.number not in (1, -1):
                yield zero.multiples(coefficient)
    for mine, theirs in product(first.pointers[:1], second.pointers[:1]):
        gap = mine.position - theirs.position
        yield gap - gap.terms.get((), 0)
    for name, mine_too in first.named.items():
        if isinstance(name, tuple) and name[0] in (*IDS, "quotient") and name in second.named:
            yield mine_too - second.named[name]


def _follows_data(touch: Touch) -> bool:
    """Whether no position can be told from its indices or conditions, so that a proof is not worth trying."""

    def operands(term: Term) -> tuple[Term, ...]:
        return () if term.op in ("load", "unknown") or term.dtype.is_float else term.args

    if not touch.is_indirect:
        return False
    pins = [test for test, _ in touch.facts if any(each.op in ("eq", "ne", "cast") for each in parts(test))]
    return not any(each.op in IDS or each.op == "carried" for each in reached((*touch.indices, *pins), operands))


def _pointer_arrays(touch: Touch) -> set[Array]:
    """The integer arrays of which its indices and loops use two neighbouring elements."""
    loads = [each for each in parts(*origins(touch)) if each.op == "load" and len(each.args) == 1]
    places = {
        (cast(tuple[Array, int], each.detail)[0], *split_offset(each.args[0]))
        for each in loads
        if each.dtype.is_integer and each.args[0].dtype is INT64
    }
    return {
        array for array, base, offset in places if (array, base, offset + 1) in places and array.memory is Memory.GLOBAL
    }
