"""Proves which values, and which points in the code, are the same for a whole group or sub-group."""

import math
from collections import defaultdict
from enum import IntEnum
from typing import NamedTuple

from fetchadd._errors import CompileError, Source
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Apply, Const, Expr, Memory, Position, Var
from fetchadd._ir.rewrite import definitions, results, walk
from fetchadd._model.grid import Shape


class Level(IntEnum):
    """The largest set of work-items that agree."""

    GROUP = 0
    SUB_GROUP = 1
    ITEM = 2


class Flow(NamedTuple):
    level: Level = Level.GROUP
    cause: Source | None = None  # the condition on which work-items part


def _widest(*flows: Flow) -> Flow:
    return max(flows, key=lambda flow: flow.level)


class Uniformity:
    def __init__(self, body: s.Body, group: Shape, lanes: int) -> None:
        self.group, self.lanes = group, lanes
        self.definitions = definitions(body)
        self.variables: defaultdict[Expr, Level] = defaultdict(lambda: Level.GROUP)
        self.flows: dict[s.Statement, Flow] = {}
        self._loops: dict[s.Statement, Flow] = {}
        self._changed = True
        while self._changed:
            self._changed = False
            self._body(body, Flow())

    def level(self, *exprs: Expr) -> Level:
        return max(map(self._level, exprs), default=Level.GROUP)

    def loop_level(self, loop: s.Statement) -> Level:
        """Who is sure to go through it together."""
        return self._loops[loop].level

    def _level(self, expr: Expr) -> Level:
        if isinstance(expr, Var):
            return self.variables[expr]
        if isinstance(expr, Apply):
            level = self.level(*expr.args)
            return min(level, Level.SUB_GROUP) if self._selects_sub_groups(expr) else level
        if not isinstance(expr, Position) or expr.kind not in ("global_id", "local_id", "lane"):
            return Level.GROUP
        if expr.kind == "lane":
            return Level.ITEM
        if expr.axis >= len(self.group) or self.group[expr.axis] == 1:
            return Level.GROUP
        whole_rows = expr.axis < len(self.group) - 1 and self.group[-1] % self.lanes == 0
        return Level.SUB_GROUP if whole_rows else Level.ITEM

    def _origin(self, expr: Expr) -> Expr:
        while expr in self.definitions:
            expr = self.definitions[expr]
        return expr

    def _selects_sub_groups(self, expr: Apply) -> bool:
        """Recognises `local_id // 32`, `local_id < 64` and the like."""
        if len(expr.args) != 2:
            return False
        left, right = map(self._origin, expr.args)
        position, bound = (right, left) if isinstance(left, Const) else (left, right)
        if not (isinstance(position, Position) and isinstance(bound, Const) and position.axis == len(self.group) - 1):
            return False
        aligned = self.group[-1] % self.lanes == 0 or (position.kind == "local_id" and len(self.group) == 1)
        value = int(bound.value)
        if position is left:
            edges = {"lt": value, "le": value + 1, "floor_divide": value, "right_shift": 1 << value % 64}
        else:
            edges = {"lt": value + 1, "le": value}
        return aligned and position.kind in ("global_id", "local_id") and edges.get(expr.op, 1) % self.lanes == 0

    def _body(self, body: s.Body, flow: Flow) -> dict[s.Label, Flow]:
        """Returns who may have broken out to each outer label."""
        breaks: dict[s.Label, Flow] = {}
        for statement in body:
            self.flows[statement] = here = _widest(flow, *breaks.values())
            for label, leaving in self._statement(statement, here).items():
                breaks[label] = _widest(breaks.get(label, leaving), leaving)
        return breaks

    def _statement(self, statement: s.Statement, flow: Flow) -> dict[s.Label, Flow]:
        level, breaks = flow.level, {}
        match statement:
            case s.Break(label):
                breaks = {label: flow}
            case s.Block(label, body):
                breaks = self._body(body, flow)
                breaks.pop(label, None)
            case s.If(condition, body, otherwise):
                flow = _widest(flow, Flow(self.level(condition), statement.at))
                breaks = self._body(body, flow)
                for label, leaving in self._body(otherwise, flow).items():
                    breaks[label] = _widest(breaks.get(label, leaving), leaving)
            case s.Loop() | s.For():
                if isinstance(statement, s.For):
                    flow = _widest(flow, Flow(self.level(statement.start, statement.stop), statement.at))
                flow = _widest(flow, self._loops.get(statement, flow))
                breaks = self._body(statement.body, flow)
                self._loops[statement] = again = _widest(flow, *breaks.values())  # who left is missing next time
                self._changed |= again.level > flow.level
                level = again.level
            case s.Assign(_, value):
                level = max(level, self.level(value))
            # If one element held different values for different readers, the kernel would have a race.
            case s.Load(_, place) if place.array.memory is not Memory.PRIVATE:
                level = max(level, self.level(*place.indices))
            case s.Collective(op, _, operands):
                scattered = op == "shuffle" and not self._reads_one(operands)
                level = max(level, Level.ITEM if scattered else Level.SUB_GROUP)
            case s.Update():
                level = Level.ITEM
                self._body(statement.body, Flow(level, statement.at))
            case _:
                level = Level.ITEM
        for result in results(statement):
            if level > self.variables[result]:
                self.variables[result], self._changed = level, True
        return breaks

    def _reads_one(self, operands: tuple[Expr, ...]) -> bool:
        """Whether a shuffle gives every lane one value. A lane that may not exist gives each its own."""
        lane = self._origin(operands[1])
        fewest = math.prod(self.group) % self.lanes or self.lanes
        return isinstance(lane, Const) and 0 <= lane.value < fewest


def check_convergence(body: s.Body, group: Shape, lanes: int) -> None:
    flows = Uniformity(body, group, lanes).flows
    for statement in walk(body):
        if isinstance(statement, s.Barrier | s.Collective):
            level, cause = flows[statement]
            barrier = isinstance(statement, s.Barrier)
            if level > (Level.GROUP if barrier else Level.SUB_GROUP):
                assert cause and statement.at
                what = "barrier" if isinstance(statement, s.Barrier) else f"subgroup.{statement.op}"
                raise CompileError(
                    cause.describe(
                        f"this can differ within a {'work-group' if barrier else 'sub-group'}, so not all of its "
                        f"work-items are sure to reach the {what} at {statement.at}",
                        f"Move the {what} out of the branch or loop, and guard only the work, with no early return.",
                    )
                )
