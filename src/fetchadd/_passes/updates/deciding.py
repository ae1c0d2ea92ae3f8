"""Decides, for one launch, what becomes of the plain accesses to each array that a kernel writes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Array
from fetchadd._ir.rewrite import find, rewrite, with_bodies
from fetchadd._passes.dead_code import remove_dead_code
from fetchadd._passes.dependence.analysis import Dependences
from fetchadd._passes.dependence.launch import Launch, Symbols
from fetchadd._passes.dependence.polynomials import constant
from fetchadd._passes.dependence.races import Search
from fetchadd._passes.dependence.terms import Term, Terms
from fetchadd._passes.dependence.trace import Touch, Trace
from fetchadd._passes.updates import advice
from fetchadd._passes.updates.counters import with_counter
from fetchadd._passes.updates.decision import Decision, orders_itself
from fetchadd._passes.updates.operations import as_atomic, operation_of, packed
from fetchadd._passes.updates.recognition import Recogniser


def decide(program: s.Program, launch: Launch, on_cpu: bool) -> Decision:
    decision, total = Decision(program, Symbols(launch), on_cpu), constant(1)
    for axis in range(len(launch.grid.size)):
        total *= decision.symbols.of(Terms().position("global_size", axis))
    if launch.grid.total == 1:
        decision.grounds.conditions.add(-total + 1)
        stored = [each.place.array for each in find(program.body, s.Store)]
        decision.notes = {array: advice.ALONE for array in stored if array in launch.shapes}
        return decision
    _Decider(decision, launch).decide()
    if decision.program is not program:
        decision.grounds.conditions.add(total - 2)
    if decision.order:  # atomics would serve a later launch that needs none, but one thread would be slow
        decision.grounds.conditions |= decision.symbols.missed
    return decision


def with_atomics(
    program: s.Program, trace: Trace, shared: set[s.Access], launch: Launch
) -> tuple[s.Program, set[s.Place], list[Array]]:
    """Makes atomics of the `shared` stores that end an update. Also returns their places and their arrays."""
    recogniser, guards, arrays = Recogniser(program.body, trace.touches, shared), list(program.guards), []
    if not recogniser.made:
        return program, set(), []
    trace = Trace(replace(program, body=recogniser.body), trace.rank, launch.same)

    def change(each: s.Statement) -> s.Body | None:
        if not (isinstance(each, s.Update) and each.place in recogniser.made and each in trace.formulas):
            return None
        arrays.append(trace.touches[each].array)
        operation = operation_of(trace.formulas[each], trace.terms)
        return operation and as_atomic(each, trace.formulas[each], operation, guards)

    body = remove_dead_code(rewrite(recogniser.body, change))
    return replace(program, body=body, guards=tuple(guards)), recogniser.made, arrays


def with_packed_adds(program: s.Program, made: set[s.Place]) -> s.Program:
    def pack(body: s.Body) -> s.Body:
        return packed(tuple(with_bodies(each, pack) for each in body), made)

    return replace(program, body=pack(program.body))


class _Decider:
    def __init__(self, decision: Decision, launch: Launch, has_counter: bool = False) -> None:
        self.decision, self.launch, self.on_cpu, self.has_counter = decision, launch, decision.on_cpu, has_counter
        self.original = decision.program
        self.found = Dependences(self.original, len(launch.grid.size), launch, decision.symbols)
        self.made: set[s.Place] = set()  # of the updates that have become atomic

    def decide(self) -> None:
        decision = self.decision
        if shared := self._shared_stores():
            self._make_atomic(shared)
        if orders_itself(decision.program.body):
            return
        shared = self._shared_stores() if self.made else shared
        self._find_race(shared)
        stores = find(decision.program.body, s.Store)
        decision.meeting = [each for each in stores if each in shared and each.place.array not in decision.flags]
        clashes: dict[Array, tuple[Touch, Touch]] = {}
        for mine, other in self._clashes(shared):
            clashes.setdefault(mine.array, (mine, other))
        if decision.race or not clashes:
            return
        decision.order = {mine.access.place.array: advice.needs_order(mine, other) for mine, other in clashes.values()}
        if self.on_cpu:
            self._put_in_order(clashes)

    def _shared_stores(self) -> set[s.Access]:
        """The plain stores to an element that another work-item may write too."""
        found, shared = self.found, set[s.Access]()
        for array, touches in found.by_array.items():
            stores = [each for each in touches if isinstance(each.access, s.Store)]
            writes = [each for each in found.reaching(array) if each.writes]
            if not stores:
                continue
            if (grounds := found.apart(writes if len(writes) == len(stores) else stores, writes)) is not None:
                self.decision.grounds.add(grounds)
                self.decision.notes.setdefault(array, advice.own(grounds))
                continue
            shared |= {each.access for each in stores if not self.decision.proves_apart(found, [each], writes)}
            self.decision.notes.setdefault(array, advice.STORED)
            if len({each.value for each in writes}) == 1 and stores[0].value and stores[0].value.uniform:
                self.decision.flags |= {each.access.place.array for each in stores}
        return shared

    def _make_atomic(self, shared: set[s.Access]) -> None:
        program, self.made, arrays = with_atomics(self.original, self.found.trace, shared, self.launch)
        if not self.made:
            return
        self.decision.notes |= dict.fromkeys(arrays, advice.ATOMIC)
        self.decision.program = program if self.on_cpu else with_packed_adds(program, self.made)
        self.found = Dependences(self.decision.program, self.found.trace.rank, self.launch, self.found.symbols)

    def _reads_first(self, store: Touch) -> bool:
        """Whether the work-item has loaded the element that it stores to."""
        touches = self.found.by_array[store.array]
        earlier = touches[: touches.index(store)]
        return any(isinstance(each.access, s.Load) and each.element == store.element for each in earlier)

    def _find_race(self, shared: set[s.Access]) -> None:
        """An update that is shared has a meaning whatever else reads it, so it is not looked at here."""
        found, search = self.found, Search(self.found.trace, self.launch)
        for touches in found.by_array.values():
            writes = [e for e in touches if e.writes and not (e.access in shared and self._reads_first(e))]
            stores = [each for each in writes if each.is_plain]
            explicit = [each for each in writes if not each.is_plain and each.access.place not in self.made]
            loads = [each for each in touches if isinstance(each.access, s.Load)]
            for mine, others in ((stores, touches), (explicit, loads)):
                if self.decision.proves_apart(found, mine, others):
                    continue
                if mine is stores and stores[0].access not in shared and found.apart(stores, loads) is None:
                    self.decision.notes[stores[0].array] += advice.MAY_BE_READ
                for write, other in product(mine, others):
                    if race := search.race(write, other):
                        self.decision.race = advice.racing(race)
                        return

    def _clashes(self, shared: set[s.Access]) -> Iterator[tuple[Touch, Touch]]:
        """Each write that has a meaning only if work-items take turns, with the access that may come in its way."""
        for array, touches in self.found.by_array.items():
            reaching = self.found.reaching(array)
            for touch in touches:
                if touch.access.place in self.made:
                    others = [each for each in reaching if each.is_plain]
                elif touch.access in shared:
                    others = [each for each in reaching if isinstance(each.access, s.Load)]
                elif isinstance(touch.access, s.Store) and self._reads_first(touch):
                    # The search for races tried the rest.
                    others = [each for each in reaching if isinstance(each.access, s.Load) and each.is_indirect]
                else:
                    others = []
                if self.on_cpu and touch.writes:  # nothing can be proved of arguments that overlap
                    others += [e for e in reaching if e.array is not array and (touch.is_plain or e.is_plain)]
                for other in others:
                    if not self.decision.proves_apart(self.found, [touch], [other]):
                        yield touch, other
                        break

    def _put_in_order(self, clashes: dict[Array, tuple[Touch, Touch]]) -> None:
        """One counter alone needs no more than an atomic, so that case is decided afresh."""
        decision, (array, *more), rank = self.decision, clashes, self.found.trace.rank
        if not (more or self.has_counter or any(array in pair for pair in self.launch.overlapping)):
            if body := with_counter(self.original.body, Trace(self.original, rank, self.launch.same), array):
                program = replace(self.original, body=remove_dead_code(body))
                rest = Decision(program, decision.symbols, True, decision.grounds, {array: advice.COUNTER})
                (decider := _Decider(rest, self.launch, has_counter=True)).decide()
                if not (rest.order or rest.race or decider._shows_another_order(array)):
                    decision.program, decision.notes, decision.meeting = rest.program, rest.notes, rest.meeting
                    return
        decision.program = replace(self.original, in_order=True)
        decision.notes = {array: advice.in_order(*pair) for array, pair in clashes.items()}

    def _shows_another_order(self, counter: Array) -> bool:
        """Whether some other write could show that work-items did not run in the order of the counter's values."""
        touches, formulas = self.found.trace.touches, self.found.trace.formulas
        if any(each.place in self.made for each in formulas):
            return True
        (fetch,) = (each for each in self.found.by_array[counter] if each.writes)
        places = [touches[each].indices for each in self.decision.meeting]
        return not all(any(_follows(index, fetch.value) for index in indices) for indices in places)


def _follows(index: Term, count: Term | None) -> bool:
    """Whether the index rises or falls with the count, so that each count has its own place."""
    is_linear = index.op in ("add", "subtract", "multiply", "cast")
    return index is count or (is_linear and any(_follows(each, count) for each in index.args))
