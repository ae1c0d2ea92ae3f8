"""Runs a launch, switching between the work-items of several groups on a seeded schedule."""

import itertools
import random
import sys
from dataclasses import dataclass, field

import numpy as np

from fetchadd._arrays.views import Values
from fetchadd._backends.interpreter.item import Evaluators, Item, Observer, Steps
from fetchadd._backends.interpreter.memory import Buffer
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Array, Var
from fetchadd._model.grid import Grid, Shape
from fetchadd._model.memory import Scope

RESIDENT_GROUPS = 4
# Steps before a switch. Short bursts break up a read and its write; long ones let a work-item run far ahead.
_BURSTS = (1, 1, 1, 2, 3, 8, 64)


@dataclass(eq=False)
class _Team:
    """A group or a sub-group."""

    size: int = 0
    waiting: list["_Thread"] = field(default_factory=list)
    statement: s.Statement | None = None  # at which they wait


@dataclass(eq=False)
class _Thread:
    item: Item
    steps: Steps
    group: _Team
    sub_group: _Team
    lane: int


class Executor:
    def __init__(
        self, program: s.Program, grid: Grid, values: Values, lanes: int, seed: int, observer: Observer | None = None
    ) -> None:
        self.observer = observer or Observer()
        assert grid.group
        self.program, self.lanes = program, lanes
        self.size, self.group = grid.size, grid.group
        self.counts = tuple(a // b for a, b in zip(self.size, self.group, strict=True))
        self.random = random.Random(seed)
        self.evaluators = Evaluators()
        pairs = list(zip(program.parameters, values, strict=True))
        self.arrays = {each: Buffer(each, value) for each, value in pairs if isinstance(each, Array)}
        with np.errstate(all="ignore"):
            self.scalars = {each: each.dtype.numpy.type(value) for each, value in pairs if isinstance(each, Var)}
        self.ready: list[_Thread] = []
        self.pending = list(itertools.product(*map(range, self.counts)))
        self.random.shuffle(self.pending)
        self.keeps_order = program.in_order and observer is None  # a check looks for what another order would change

    def run(self) -> None:
        for _ in range(len(self.pending) if self.keeps_order else RESIDENT_GROUPS):
            self._admit()
        ready, draw = self.ready, self.random.random
        if self.keeps_order:
            ready.sort(key=lambda thread: thread.item.positions["global_id"], reverse=True)
        with np.errstate(all="ignore"):
            while ready:
                at = -1 if self.keeps_order else int(draw() * len(ready))
                ready[at], ready[-1] = ready[-1], ready[at]
                burst = _BURSTS[int(draw() * len(_BURSTS))]
                self._advance(ready.pop(), sys.maxsize if self.program.in_order else burst)

    def _admit(self) -> None:
        if not self.pending:
            return
        ids, group, shared = self.pending.pop(), _Team(), dict(self.arrays)
        common = {"group_id": _padded(ids, 0)}
        for kind, sizes in (("global_size", self.size), ("group_size", self.group), ("group_count", self.counts)):
            common[kind] = _padded(sizes, 1)
        for number, local in enumerate(itertools.product(*map(range, self.group))):
            lane = number % self.lanes
            if not lane:
                sub_group = _Team()
            position = tuple(a * b + c for a, b, c in zip(ids, self.group, local, strict=True))
            own = {"local_id": _padded(local, 0), "global_id": _padded(position, 0), "lane": (lane,)}
            item = Item(self.evaluators, self.scalars, common | own, shared, self.observer)
            self.observer.started(item, sub_group, group)
            self.ready.append(_Thread(item, item.run(self.program.body), group, sub_group, lane))
            group.size += 1
            sub_group.size += 1

    def _advance(self, thread: _Thread, burst: int) -> None:
        for _ in range(burst):
            try:
                wait = next(thread.steps)
            except StopIteration:
                return self._retire(thread, None)
            except Exception as error:
                return self._retire(thread, error)
            if wait:
                return self._wait(thread, wait)
        return self.ready.append(thread)

    def _retire(self, thread: _Thread, error: Exception | None) -> None:
        self.observer.ended(thread.item, error)
        for team in (thread.group, thread.sub_group):
            team.size -= 1
            self._release(team)
        if not thread.group.size:
            self._admit()

    def _wait(self, thread: _Thread, statement: s.Statement) -> None:
        whole_group = isinstance(statement, s.Barrier) and statement.scope is Scope.work_group
        team = thread.group if whole_group else thread.sub_group
        team.waiting.append(thread)
        team.statement = statement
        self._release(team)

    def _release(self, team: _Team) -> None:
        """Only a faulty kernel can leave work-items waiting for one that has ended. They go on."""
        if team.waiting and len(team.waiting) == team.size:
            if isinstance(team.statement, s.Collective):
                self._exchange(team.statement, {each.lane: each.item for each in team.waiting})
            self.observer.met([each.item for each in team.waiting], team is team.waiting[0].group)
            self.ready.extend(team.waiting)
            team.waiting.clear()

    def _exchange(self, collective: s.Collective, items: dict[int, Item]) -> None:
        values = {lane: item.evaluate(collective.operands[0]) for lane, item in items.items()}
        scalar = collective.result.dtype.numpy.type
        if collective.op == "shuffle":
            sources = {lane: int(item.evaluate(collective.operands[1])) for lane, item in items.items()}
            answers = {lane: values.get(source, values[lane]) for lane, source in sources.items()}
        elif collective.op == "ballot":
            answers = dict.fromkeys(items, scalar(sum(1 << lane for lane, value in values.items() if value)))
        else:
            terms = [values.get(lane, scalar(-0.0)) for lane in range(self.lanes)]
            while (half := len(terms) // 2) > 0:
                terms = [a + b for a, b in zip(terms[:half], terms[half:], strict=True)]
            answers = dict.fromkeys(items, terms[0])
        for lane, item in items.items():
            item.variables[collective.result] = answers[lane]


def _padded(values: Shape, filler: int) -> Shape:
    return (*values, filler, filler)[:3]
