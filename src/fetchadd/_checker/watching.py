"""One run of a launch, with every access checked."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fetchadd._arrays.views import Values
from fetchadd._backends.interpreter.executor import Executor
from fetchadd._backends.interpreter.item import Fault, Item, Observer
from fetchadd._backends.interpreter.memory import Buffer
from fetchadd._checker import clocks
from fetchadd._checker.shadow import Cell, Kind, Who
from fetchadd._checker.waiting import waits
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Memory
from fetchadd._model.atomics import Op
from fetchadd._model.grid import Grid, Shape
from fetchadd._model.memory import ACQUIRING, RELEASING

STEP_LIMIT = 2_000_000  # shared accesses and turns of loops, since any work-item last ended
_PATIENCE = 64  # turns of a waiting loop


class Sighting(NamedTuple):
    """The first time that something was seen."""

    statements: tuple[Any, ...]
    who: tuple[Who, ...]
    element: Shape = ()
    fault: Fault | None = None


@dataclass
class Report:
    """Keyed by a kind of finding and its lines."""

    sightings: dict[tuple[Any, ...], Sighting] = field(default_factory=dict)
    counts: Counter[tuple[Any, ...]] = field(default_factory=Counter)
    links: dict[tuple[Any, ...], tuple[Any, ...]] = field(default_factory=dict)  # the atomics that ordered two lines


class _Abandoned(Exception):
    pass


class _Stopped(Exception):
    pass


class Watcher(Observer):
    """With `widen` every scope counts as the device, and with `strengthen` every order as acq_rel."""

    def __init__(self, rank: int, widen: bool, strengthen: bool, progress: Callable[[], None]) -> None:
        self.rank, self.widen, self.strengthen, self.progress = rank, widen, strengthen, progress
        self.report = Report()
        self.clocks: dict[Item, clocks.Clock] = {}
        self.teams: defaultdict[object, clocks.Team] = defaultdict(clocks.Team)
        self.tokens = itertools.count()
        self.memory: defaultdict[int, Cell] = defaultdict(Cell)
        self.links: dict[Item, tuple[Any, ...]] = {}
        self.turns: Counter[Item] = Counter()
        self.grains: dict[Buffer, int] = {}
        self.waits: dict[s.Statement, s.Statement] = {}
        self.polled: dict[tuple[s.Statement, Item], Cell] = {}
        self.steps, self.in_order = 0, False

    def watch(self, program: s.Program, grid: Grid, values: Values, lanes: int, seed: int) -> Report:
        machine, self.waits = Executor(program, grid, values, lanes, seed, self), waits(program.body)
        self.in_order = program.in_order
        buffers = machine.arrays.values()
        for mine in buffers:  # views of different types meet at the size of the smallest
            near = (b for b in buffers if b.bounds[0] <= mine.bounds[1] and mine.bounds[0] <= b.bounds[1])
            self.grains[mine] = min(each.dtype.size for each in near)
        with suppress(_Stopped):
            machine.run()
        # A wait that happened to end is a wait all the same, if it was another work-item that could end it.
        for (poll, item), cell in self.polled.items():
            if cell.writers - {self._who(item)}:
                self._note("stuck", Sighting((poll,), (self._who(item),)))
        return self.report

    def _who(self, item: Item) -> Who:
        return Who(item.positions["global_id"][: self.rank], item.positions["group_id"][: self.rank])

    def _key(self, kind: str, *statements: s.Statement | s.Guard) -> tuple[Any, ...]:
        return kind, frozenset(each.at and (each.at.file, each.at.line) for each in statements)

    def _note(self, kind: str, sighting: Sighting) -> None:
        self.report.sightings.setdefault(key := self._key(kind, *sighting.statements), sighting)
        self.report.counts[key] += 1

    def started(self, item: Item, sub_group: object, group: object) -> None:
        self.clocks[item] = clocks.Clock(self.teams[sub_group], self.teams[group], self.tokens)

    def ended(self, item: Item, error: Exception | None) -> None:
        if isinstance(error, Fault) and error.guard.error is IndexError:
            self._note("bounds", Sighting((error.guard,), (self._who(item),), fault=error))
        elif error and not isinstance(error, _Abandoned):
            raise error
        del self.clocks[item]
        self.links.pop(item, None)
        self.turns.pop(item, None)
        self.steps = 0
        self.progress()

    def met(self, items: list[Item], whole_group: bool) -> None:
        clocks.meet([self.clocks[each] for each in items], clocks.GROUP if whole_group else clocks.SUB_GROUP)
        if link := next(filter(None, map(self.links.get, items)), None):
            self.links |= dict.fromkeys(items, link)

    def fenced(self, item: Item, fence: s.Fence) -> None:
        level = clocks.DEVICE if self.widen else clocks.LEVEL_OF[fence.scope]
        self.clocks[item].fence(level, fence.order in ACQUIRING, fence.order in RELEASING)

    def turned(self, item: Item, loop: s.Statement, first: bool) -> None:
        self.steps += 1
        if poll := self.waits.get(loop):
            self.turns[item] = 0 if first else self.turns[item] + 1
            if self.turns[item] > _PATIENCE:
                self.polled.pop((poll, item), None)
                self._note("stuck", Sighting((poll,), (self._who(item),)))
                raise _Abandoned
        if self.steps > STEP_LIMIT:
            self._note("stuck", Sighting((loop,), (self._who(item),)))
            raise _Stopped

    def accessed(self, item: Item, access: s.Access, buffer: Buffer, address: int, index: Shape, writes: bool) -> None:
        self.steps += 1
        clock, memory = self.clocks[item], access.place.array.memory
        atomic = access if isinstance(access, s.Atomic | s.Update) else None
        level = None if not atomic else clocks.DEVICE if self.widen else clocks.LEVEL_OF[atomic.scope]
        reads = not (isinstance(access, s.Store) or getattr(access, "op", None) is Op.STORE)
        cells = self.memory if memory is Memory.GLOBAL else buffer.notes.setdefault("cells", defaultdict(Cell))
        first, kind = cells[address], Kind(access, writes, level)
        if memory is not Memory.GLOBAL and reads and not first.writers:
            self._note("uninitialized", Sighting((access,), (self._who(item),), index))
        if atomic and level is not None and reads and first.offers:
            order = atomic.order
            if isinstance(atomic, s.Atomic) and atomic.op is Op.COMPARE_EXCHANGE and not writes:
                order = atomic.failure_order
            clock.take(first.offers, level, self.strengthen or order in ACQUIRING)
            self.links[item] = first.source, access
        if access in self.waits.values():
            self.polled[access, item] = first
        elif writes and any(self.polled.get((poll, item)) is first for poll in self.waits.values()):
            self.turns[item] = 0  # it moves its own loop along
        races = {}
        for cell in [cells[at] for at in range(address, address + buffer.dtype.size, self.grains.get(buffer, 8))]:
            for earlier, touch in cell.conflicts(kind, clock):
                if touch:
                    races[earlier.statement] = touch.item
                elif item in self.links:
                    self.report.links.setdefault(self._key("race", earlier.statement, access), self.links[item])
            cell.record(kind, clock, self._who(item), bool(races))
        for statement, other in races.items() if not self.in_order else ():
            self._note("race", Sighting((statement, access), (other, self._who(item)), index))
        if writes and not reads:
            first.offers = {}  # only read-modify-writes carry a release on
        if writes and atomic and level is not None:
            clock.offer(first.offers, level, self.strengthen or atomic.order in RELEASING)
            first.source = access
