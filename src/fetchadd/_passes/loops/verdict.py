"""Whether the rounds of a loop can run in parallel on some arguments, as far as its arrays go.

Unlike a kernel's work-items, rounds get no benefit of the doubt: any two accesses that may meet must commute.
"""

from dataclasses import dataclass, field, replace
from itertools import product

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Array
from fetchadd._ir.rewrite import accesses
from fetchadd._model.atomics import Op
from fetchadd._passes.combining import combinable
from fetchadd._passes.dependence.analysis import Dependences
from fetchadd._passes.dependence.launch import Launch, Symbols
from fetchadd._passes.dependence.trace import Touch
from fetchadd._passes.emulation import FUNCTIONS
from fetchadd._passes.loops import counters
from fetchadd._passes.loops.counters import Window
from fetchadd._passes.loops.indices import with_settled_indices
from fetchadd._passes.loops.nests import Sequential
from fetchadd._passes.loops.state import State, needs_earlier
from fetchadd._passes.row_keys import keyed
from fetchadd._passes.updates.deciding import with_atomics, with_packed_adds
from fetchadd._passes.updates.decision import Decision

Clash = tuple[Touch, Touch]  # a write, and an access of another round that may go to its element


@dataclass
class Verdict(Decision):
    """Its program is one round."""

    reason: str = ""  # why the rounds must run in order, if they must
    by_rows: bool = False  # they must, but only within the row that each picks
    cursors: list[Array] = field(default_factory=list)  # the arrays of counters that are read on the way
    windows: set[Window] = field(default_factory=set)
    counting: s.Body | None = None  # the part of a round that steps the counters, if there are any
    visiting: s.Body | None = None  # the same with the reads of the cursors, where a GPU can sort those


def judge(program: s.Program, launch: Launch, state: State | None, keeps_order: bool) -> Verdict:
    """`keeps_order` says that the device can run work-items in order."""
    verdict = Verdict(program, Symbols(launch), True)
    try:
        _Judge(verdict, launch, state, keeps_order).decide()
    except Sequential as error:
        verdict.program, verdict.reason = program, str(error)
        verdict.grounds.conditions |= verdict.symbols.missed  # so that a launch with other sizes is judged anew
        is_plain = keeps_order and len(launch.grid.size) == 1 and not (launch.same or launch.overlapping)
        if is_plain and (not state or state.is_empty) and keyed(program, combinable(program)[0]):
            verdict.program, verdict.by_rows = replace(program, in_order=True), True
    return verdict


class _Judge:
    def __init__(self, verdict: Verdict, launch: Launch, state: State | None, keeps_order: bool) -> None:
        self.verdict, self.launch, self.state, self.keeps_order = verdict, launch, state, keeps_order
        self._analyse(verdict.program)

    def _analyse(self, program: s.Program) -> None:
        self.verdict.program = program
        self.found = Dependences(program, len(self.launch.grid.size), self.launch, self.verdict.symbols)

    def _are_apart(self, mine: list[Touch], others: list[Touch]) -> bool:
        return self.verdict.proves_apart(self.found, mine, others)

    def _writes(self, array: Array) -> list[Touch]:
        return [each for each in self.found.by_array[array] if each.writes]

    def decide(self) -> None:
        verdict, made = self.verdict, set[s.Place]()
        written = [array for array in self.found.by_array if self._writes(array)]
        own = [array for array in written if self._are_apart(self._writes(array), self.found.reaching(array))]
        doubtful = [array for array in written if array not in own]
        uses = {each.access for array in doubtful for each in self.found.by_array[array]}
        if (body := with_settled_indices(verdict.program.body, uses)) != verdict.program.body:
            self._analyse(replace(verdict.program, body=body))
        stores = (each for array in doubtful for each in self._writes(array))
        if shared := {e.access for e in stores if not self._are_apart([e], self._writes(e.array))}:
            program, made, _ = with_atomics(verdict.program, self.found.trace, shared, self.launch)
            self._analyse(program)
        clashes = {array: clash for array in doubtful if (clash := self._clash(array))}
        running = [*self.state.running] if self.state else []
        if self.state and (clashes or running):
            self._hand_out(clashes, running, own)
        elif clashes:
            raise Sequential(_words(*next(iter(clashes.values()))))
        if self.state and written and any(each.may_fail for each in self.state.selections):
            raise Sequential("the code under a test of its best value so far could raise")
        if made and not (self.keeps_order or verdict.counting):
            verdict.program = with_packed_adds(verdict.program, made)

    def _clash(self, array: Array) -> Clash | None:
        pairs = product(self._writes(array), self.found.reaching(array))
        for write, other in sorted(pairs, key=lambda pair: pair[1].writes):  # a read makes the plainest reason
            if not (_commute(write, other) or self._are_apart([write], [other])):
                return write, other
        return None

    def _is_alone(self, array: Array) -> bool:
        """Tells whether no other argument reaches its memory."""
        names = {each.access.place.array for each in self.found.reaching(array)}
        return names == {array} and (array, array) not in self.launch.overlapping

    def _hand_out(self, clashes: dict[Array, Clash], running: list[Array], own: list[Array]) -> None:
        """Finds the counters that are read on the way, and the arrays whose places they hand out."""
        verdict, cursors = self.verdict, []
        for array in clashes:
            if array.dtype.is_integer and array.ndim == 1 and self._is_alone(array) and len(self.launch.grid.size) == 1:
                if body := counters.as_steps(verdict.program.body, self.found.by_array[array]):
                    self._analyse(replace(verdict.program, body=body))
                    cursors.append(array)
        every = self.found.trace.touches.values()
        touches = {array: [each for each in every if each.array is array] for array in (*running, *cursors)}
        for array in (each for each in clashes if each not in cursors):
            windows = (counters.window_of(self.found.by_array[array], each) for each in touches.values() if each)
            if not (window := next(filter(None, windows), None)) or not self._is_alone(array):
                raise Sequential(_words(*clashes[array]))
            verdict.windows.add(window)
        verdict.cursors = cursors
        verdict.counting = counters.counting(verdict.program.body, self.found.trace, touches, own)
        if len(cursors) == 1 and not self.keeps_order:
            verdict.visiting = counters.counting(verdict.program.body, self.found.trace, touches, own, cursors)
        if verdict.counting is None:
            array = next(iter(touches))
            uses = [each for each in accesses(verdict.program.body) if each.place.array is array]
            reader, writer = (next(e for e in uses if isinstance(e, kind)) for kind in (s.Load, s.Atomic))
            raise Sequential(needs_earlier(f"'{array.name}'", reader, writer))


def _commute(a: Touch, b: Touch) -> bool:
    if a.array is not b.array:
        return False
    if isinstance(a.access, s.Store) and isinstance(b.access, s.Store):
        return a.value is b.value and bool(a.value and a.value.uniform)
    if not (isinstance(a.access, s.Atomic) and isinstance(b.access, s.Atomic)):
        return False
    ops = {Op.ADD if each.op is Op.SUB else each.op for each in (a.access, b.access)}
    return len(ops) == 1 and ops.pop() in FUNCTIONS


def _words(write: Touch, other: Touch) -> str:
    mine, theirs = (each.access.place.array.name for each in (write, other))
    assert write.access.at and other.access.at
    lines = write.access.at.line, other.access.at.line
    if mine != theirs:
        verb = "writes" if other.writes else "reads"
        return f"'{mine}', which line {lines[0]} writes, overlaps '{theirs}', which line {lines[1]} {verb}"
    if other.writes:
        return f"line {lines[1]} writes an element of '{mine}' that line {lines[0]} may write in another round"
    return f"line {lines[1]} reads an element of '{mine}' that line {lines[0]} may write in another round"
