"""Makes one indivisible `Update` of the statements that read an element, compute from it and write it back."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection
from dataclasses import replace
from functools import reduce
from operator import and_

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import TRUE, Array, Const, Expr, Memory, Var, extent, select
from fetchadd._ir.rewrite import (
    accesses,
    assigned,
    carried,
    contains,
    escapes,
    find,
    nodes,
    read,
    rewrite,
    walk,
    with_bodies,
    writes,
    written_arrays,
)
from fetchadd._model.memory import Order, Scope
from fetchadd._passes.dependence.terms import split_offset
from fetchadd._passes.dependence.trace import Touch

_PURE = (s.Assign, s.Load, s.If, s.Block, s.Loop, s.For, s.Break, s.Require)


def scope_of(array: Array) -> Scope:
    return Scope.work_group if array.memory is Memory.LOCAL else Scope.device


class Recogniser:
    def __init__(self, body: s.Body, touches: dict[s.Access, Touch], shared: Collection[s.Access]) -> None:
        """Only the stores in `shared` are changed."""
        self.touches, self.shared = touches, shared
        self.uses, self.assignments = read(body), assigned(body)
        self.made: set[s.Place] = set()  # the places of the new updates, by which later rewrites can tell them
        self.body = self._visit(body, None)

    def _visit(self, body: s.Body, label: s.Label | None) -> s.Body:
        """`label` is that of the block whose body this is. Outer statements come first, so that a test of the old
        value joins the update that it guards."""
        statements = _Statements(self, self._threaded(body), label)
        for each in list(statements.all):
            for store in find([each], s.Store):
                if store in self.shared and each in statements.all:
                    statements.make_update(each, self.touches[store])
        return tuple(
            with_bodies(each, lambda inner, each=each: self._visit(inner, getattr(each, "label", None)))  # type: ignore[misc]
            for each in statements.finished()
        )

    def _threaded(self, body: s.Body) -> s.Body:
        """Turns `if a and b:` into two nested tests, so that what `b` loads stands beside the store that it guards."""
        result: list[s.Statement] = []
        for each in body:
            first = result[-1] if result else None
            if isinstance(each, s.If) and isinstance(first, s.If) and not each.otherwise and len(first.otherwise) == 1:
                (skip,), stored = first.otherwise, {e.place.array for e in find([each], s.Store) if e in self.shared}
                is_and = isinstance(skip, s.Assign) and (skip.result, skip.value) == (each.condition, first.condition)
                if is_and and any(load.place.array in stored for load in find([first], s.Load)):
                    result[-1] = replace(first, body=(*first.body, each))
                    continue
            result.append(each)
        return tuple(result)


class _Statements:
    """Those of one body, as its updates are made one by one."""

    def __init__(self, recogniser: Recogniser, body: s.Body, label: s.Label | None) -> None:
        self.recogniser, self.all, self.label = recogniser, list(body), label
        self.touches = ChainMap({}, recogniser.touches)
        self._by_element: dict[s.Statement, dict[object, list[s.Access]]] = {}
        self.overwritten: dict[s.Statement, list[s.Place]] = {}  # for a new update, the later stores that may undo it

    def finished(self) -> list[s.Statement]:
        """An element that one assignment picks twice changes once, as in NumPy."""
        result: list[s.Statement] = []
        for each in self.all:
            if isinstance(each, s.Update) and self.overwritten.get(each):
                apart = [~_same_element(each.place, other) for other in self.overwritten[each]]
                each = s.If(reduce(and_, apart), (each,), at=each.at)
            result.append(each)
        return result

    def _own(self, statement: s.Statement, touch: Touch) -> list[s.Access]:
        """Its accesses to that element."""
        if statement not in self._by_element:
            found = self._by_element[statement] = {}
            for each in filter(self.touches.__contains__, accesses([statement])):
                found.setdefault(self.touches[each].element, []).append(each)
        return self._by_element[statement].get(touch.element, [])

    def make_update(self, last: s.Statement, touch: Touch) -> None:
        """If `last`, which stores to the element, ends one."""
        own = self._own(last, touch)
        if any(writes(each) for others in self._by_element[last].values() if others is not own for each in others):
            return  # which spares a long block a search for each of its stores
        end = start = self.all.index(last)
        for at in reversed(range(end)):
            own = self._own(self.all[at], touch)
            if not all(isinstance(each, s.Load) for each in own):
                break
            start = at if own else start
        region, between = self._split(self.all[start : end + 1], touch, last is self.all[-1])
        own = [each for statement in region for each in self._own(statement, touch)]
        anchor = next((each for each in own if each in region), None)  # where the element is sure to exist
        if not (anchor and any(isinstance(each, s.Load) for each in own) and self._is_pure(region, own, end)):
            return
        undone = self._undone(region, between, touch, start)
        if undone is None or any(self.recogniser.assignments[e] > 1 for e in nodes(*anchor.place.indices)):  # type: ignore[index]
            return
        place = replace(anchor.place, array=touch.access.place.array)
        *before, update = self._as_update(region, own, place, touch.access)
        assert isinstance(update, s.Update)
        self.all[start : end + 1] = *between, *before, update
        self.touches[update], self.overwritten[update] = touch._replace(access=update), []
        self.recogniser.made.add(place)
        for each in undone:
            self.overwritten[each].append(place)

    def _split(
        self, span: list[s.Statement], touch: Touch, may_leave: bool
    ) -> tuple[list[s.Statement], list[s.Statement]]:
        """What depends on the element, and what does not."""
        region: list[s.Statement] = []
        between: list[s.Statement] = []
        tainted: set[Var] = set()
        for each in span:
            follows_a_jump = may_leave and escapes(region)
            if follows_a_jump or self._own(each, touch) or not tainted.isdisjoint(read([each])):
                region.append(each)
                tainted.update(assigned([each]))
            else:
                between.append(each)
        return region, between

    def _is_pure(self, region: list[s.Statement], own: list[s.Access], end: int) -> bool:
        """Whether changing the element is all that it does, so that it may be tried again and again."""
        if not all(isinstance(each, s.Load | s.Store) for each in own):
            return False
        if not all(isinstance(each, _PURE) or each in own for each in walk(region)):
            return False
        if escapes(region) - ({self.label} if end == len(self.all) - 1 else set()):
            return False
        inside, changed = read(region), assigned(region)
        started = {each.result for each in self.all[:end] if isinstance(each, s.Assign) and each not in region}
        is_private = all(inside[each] >= self.recogniser.uses[each] for each in changed)
        return is_private and self._started_outside(region) <= started

    def _started_outside(self, region: list[s.Statement]) -> set[Var]:
        """The variables that it changes, but that have their first value from elsewhere."""
        changed = assigned(region)
        return {each for each in carried(tuple(region)) if 0 < changed[each] < self.recogniser.assignments[each]}

    def _undone(
        self, region: list[s.Statement], between: list[s.Statement], touch: Touch, start: int
    ) -> list[s.Statement] | None:
        """The updates in `between` that may be of the same element. None if the region cannot move past them."""
        undone, passed = [], []
        for each in self.all[start : start + len(region) + len(between)]:
            if each in region:
                passed.append(each)
                continue
            if contains([each], s.Barrier, s.Fence, s.Collective):
                return None
            if any(getattr(access, "order", Order.relaxed) is not Order.relaxed for access in accesses([each])):
                return None
            if (changed := assigned([each])) and not (read(passed) + assigned(passed)).keys().isdisjoint(changed):
                return None
            if not (written := written_arrays((each,))):
                continue
            loads = [load for load in find(passed, s.Load) if load not in self._own(load, touch)]
            if any(load.place.array in written for load in loads):
                return None
            others = [self.touches.get(access) for access in accesses([each])]
            if any(e and e.writes and e.array is touch.array and not _surely_differ(e, touch) for e in others):
                unconditional = isinstance(region[-1], s.Store) and not escapes([*region, *between])
                if each not in self.overwritten or not (unconditional and isinstance(region[0], s.Load)):
                    return None
                undone.append(each)
        return undone

    def _as_update(
        self, region: list[s.Statement], own: list[s.Access], place: s.Place, store: s.Access
    ) -> list[s.Statement]:
        old, current, end = Var("old", place.array.dtype), Var("new", place.array.dtype), s.Label("unchanged")

        def change(each: s.Statement) -> s.Body | None:
            if isinstance(each, s.Load) and each in own:
                return (s.Assign(each.result, current, at=each.at),)
            if isinstance(each, s.Store):
                return (s.Assign(current, each.value, at=each.at),)
            return (replace(each, label=end),) if isinstance(each, s.Break) and each.label is self.label else None

        outside = self._started_outside(region)
        starts = {each: Var(each.name, each.dtype) for each in assigned(region) if each in outside}
        steps = rewrite(tuple(region), change)
        body = (
            s.Assign(current, old),
            *(s.Assign(each, start) for each, start in starts.items()),
            *((s.Block(end, steps),) if escapes(region) else steps),
        )
        update = s.Update(place, old, body, current, Order.relaxed, scope_of(place.array), at=store.at)
        return [*(s.Assign(start, each) for each, start in starts.items()), update]


def _surely_differ(a: Touch, b: Touch) -> bool:
    """Of two accesses by one work-item."""
    for axis, (mine, theirs) in enumerate(zip(a.indices, b.indices, strict=True)):
        (base, offset), (other_base, other_offset) = split_offset(mine), split_offset(theirs)
        wraps = min(offset, other_offset) < 0 if base is None else a.may_wrap(axis) or b.may_wrap(axis)
        if base is other_base and offset != other_offset and not wraps:
            return True
    return False


def _same_element(a: s.Place, b: s.Place) -> Expr:
    def from_start(index: Expr, axis: int) -> Expr:
        is_natural = isinstance(index, Const) and index.value >= 0
        return index if is_natural else select(index < 0, index + extent(a.array, axis), index)

    pairs = enumerate(zip(a.indices, b.indices, strict=True))
    return reduce(and_, [from_start(x, axis).eq(from_start(y, axis)) for axis, (x, y) in pairs], TRUE)
