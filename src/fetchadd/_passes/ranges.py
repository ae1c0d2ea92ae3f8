"""From a launch's sizes and integer arguments: proofs of what cannot happen, and guesses at how much work there is."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import TRANSCENDENTALS, Apply, Array, Const, Expr, Layout, Memory, Position, Var
from fetchadd._ir.rewrite import accesses, assigned, contains, definitions, find, inline, nodes
from fetchadd._model.atomics import EXTREMES, Op
from fetchadd._model.grid import Grid, Shape

Range = tuple[int, int]
GUESSED_TRIPS = 16
SETTLING = EXTREMES | {Op.AND, Op.OR, Op.COMPARE_EXCHANGE}  # on one element, these soon stop changing anything
_PLAUSIBLE_TRIPS = 1 << 30  # a wider range is just that of a type
_SLOW = dict.fromkeys((*TRANSCENDENTALS, "power", "fmod"), 40) | dict.fromkeys(("floor_divide", "remainder"), 6)
_SLOW |= {"divide": 8, "sqrt": 8}


@dataclass
class Proof:
    proven: set[int] = field(default_factory=set)  # guards that always pass, on values that are not negative
    open_loops: list[s.Statement] = field(default_factory=list)  # whose length depends on something unknown
    work: float = 1  # the most, if `bounded`, in simple instructions for one work-item
    growth: Counter[Array] = field(default_factory=Counter)  # likewise, the most that integer adds change an array by

    @property
    def bounded(self) -> bool:
        return not self.open_loops

    def fits_32_bits(self, array: Array, op: Op, items: int) -> bool:
        """Whether sums for a 64-bit integer array can be formed in int32."""
        wide_sum = op is Op.ADD and array.dtype.is_integer and array.dtype.bits == 64
        return wide_sum and self.bounded and self.growth[array] * items < 1 << 31


@dataclass
class Guess:
    """For a work-item in the middle of the launch."""

    work: float = 1  # in simple instructions
    open_ended: bool = False  # some loop's length depends on the data
    updates: dict[s.Access, float] = field(default_factory=dict)  # how often each atomic happens
    runs: dict[s.Statement, float] = field(default_factory=dict)  # how many times in a row it takes the next element
    trips: dict[Var, int] = field(default_factory=dict)  # by the counters of the loops whose length is known

    def updates_of(self, array: Array) -> float:
        return sum(count for each, count in self.updates.items() if each.place.array is array)


class Ranges:
    def __init__(self, program: s.Program) -> None:
        self.program = program
        self.settled = {var for var, count in assigned(program.body).items() if count == 1}
        known = definitions(program.body)
        # For each loop, the accesses whose last index goes up with its counter.
        self.walks = {
            loop: [
                each
                for each in accesses(loop.body)
                if each.place.indices and loop.counter in nodes(inline(each.place.indices[-1], known) or loop.start)
            ]
            for loop in find(program.body, s.For)
        }
        # A loop of updates that the data may skip is as unsure as one whose length it sets.
        loaded = {each.result for each in find(program.body, s.Load)}
        self.gates = {
            each
            for each in (find(program.body, s.If) if self.walks else ())
            if not loaded.isdisjoint(nodes(inline(each.condition, known) or each.condition))
            and any(contains(loop.body, s.Atomic, s.Update) for loop in find([each], s.For))
        }

    def prove(self, grid: Grid | None, shapes: Mapping[Array, Shape], integers: Mapping[Var, int]) -> Proof:
        """Whatever is not given may be anything."""
        walker = _Prover(self, grid, shapes, integers)
        walker.body(self.program.body, 1)
        walker.proof.proven -= walker.unproven
        walker.proof.work = walker.work
        return walker.proof

    def guess(self, grid: Grid, shapes: Mapping[Array, Shape], integers: Mapping[Var, int]) -> Guess:
        walker = _Guesser(self, grid, shapes, integers)
        walker.body(self.program.body, 1)
        walker.guess.work = walker.work
        return walker.guess


class _Walker:
    def __init__(
        self, ranges: Ranges, grid: Grid | None, shapes: Mapping[Array, Shape], integers: Mapping[Var, int]
    ) -> None:
        self.ranges, self.grid, self.shapes = ranges, grid, shapes
        self.known: dict[Expr, Range] = {var: (value, value) for var, value in integers.items()}
        self.work = 1.0
        self.proof, self.guess = Proof(), Guess()
        self.unproven: set[int] = set()

    def body(self, body: s.Body, times: float) -> None:
        for statement in body:
            self.work += times
            if isinstance(statement, s.Assign):
                value = statement.value
                self.work += times * _SLOW.get(value.op, 0) if isinstance(value, Apply) else 0
                if statement.result in self.ranges.settled and not value.dtype.is_float:
                    self.known[statement.result] = self.range(value)
            elif isinstance(statement, s.Access):
                self.access(statement, times)
                self.body(statement.body if isinstance(statement, s.Update) else (), times)
            elif isinstance(statement, s.Require):
                self.check(statement.guard, statement.value, statement.low, statement.high)
            elif isinstance(statement, s.If):
                self.guess.open_ended |= statement in self.ranges.gates
                self.body(statement.body + statement.otherwise, times)
            elif isinstance(statement, s.Block):
                self.body(statement.body, times)
            elif isinstance(statement, s.Loop):
                self.proof.open_loops.append(statement)
                self.guess.open_ended = True
                self.body(statement.body, times * GUESSED_TRIPS)
            elif isinstance(statement, s.For):
                self.body(statement.body, times * self.trips(statement))

    def trips(self, loop: s.For) -> float:
        raise NotImplementedError

    def access(self, access: s.Access, times: float) -> None:
        raise NotImplementedError

    def check(self, guard: s.Guard, value: Expr, low: int, high: int) -> None:
        least, most = self.range(value)
        (self.proof.proven if low <= least and most <= high else self.unproven).add(guard.number)

    def range(self, expr: Expr) -> Range:
        low, high = expr.dtype.limits
        found = self.known.get(expr) or self.derive(expr)
        return found if found and low <= found[0] and found[1] <= high else (low, high)  # else it may wrap

    def derive(self, expr: Expr) -> Range | None:
        if isinstance(expr, Const):
            value = expr.bits - (1 << expr.dtype.bits) * (expr.bits > expr.dtype.limits[1])
            return value, value
        if isinstance(expr, Layout) and expr.kind == "extent" and expr.array in self.shapes:
            return (self.shapes[expr.array][expr.axis],) * 2
        if isinstance(expr, Position) and self.grid:
            return self.position(expr, self.grid)
        if isinstance(expr, Apply) and not any(arg.dtype.is_float for arg in expr.args):
            low, high = found = _apply(expr.op, [self.range(arg) for arg in expr.args]) or expr.dtype.limits
            left, right = expr.args[0], expr.args[-1]
            gap = expr.op == "subtract" and isinstance(left, Apply) and left.op == "maximum" and right in left.args
            return (max(low, 0), high) if gap else found
        return None

    def position(self, position: Position, grid: Grid) -> Range | None:
        axis = position.axis
        size = grid.size[axis] if axis < len(grid.size) else 1
        group = grid.group[axis] if grid.group and axis < len(grid.group) else 1
        counts = {"global_id": size, "local_id": group, "group_id": size // group, "lane": math.prod(grid.group or ())}
        if position.kind in counts:
            return 0, counts[position.kind] - 1
        return ({"global_size": size, "group_size": group, "group_count": size // group}[position.kind],) * 2


class _Prover(_Walker):
    def trips(self, loop: s.For) -> float:
        (first, last_first), (least, most) = self.range(loop.start), self.range(loop.stop)
        self.known[loop.counter] = first, max(most - 1, first)
        if most - first > _PLAUSIBLE_TRIPS and (first, least) != (last_first, most):
            self.proof.open_loops.append(loop)
            return GUESSED_TRIPS
        return max(most - first, 0)

    def access(self, access: s.Access, times: float) -> None:
        array = access.place.array
        shape = array.shape or self.shapes.get(array)
        width = access.width if isinstance(access, s.Atomic) else 1
        for axis, guard in enumerate(access.place.guards):
            if guard:
                last = shape[axis] - (width if axis == array.ndim - 1 else 1) if shape else -1
                self.check(guard, access.place.indices[axis], 0, last)
        if isinstance(access, s.Atomic) and access.op in (Op.ADD, Op.SUB) and array.dtype.is_integer:
            self.proof.growth[array] += math.trunc(times) * sum(
                max(map(abs, self.range(each))) for each in access.operands
            )


class _Guesser(_Walker):
    def position(self, position: Position, grid: Grid) -> Range | None:
        low, high = super().position(position, grid) or (0, 0)
        return ((low + high) // 2,) * 2

    def trips(self, loop: s.For) -> float:
        (first, last_first), (least, most), walks = (
            self.range(loop.start),
            self.range(loop.stop),
            self.ranges.walks[loop],
        )
        trips: float = max(most - first, 0)
        if trips <= GUESSED_TRIPS or (first, least) == (last_first, most):
            self.guess.trips[loop.counter] = int(trips)
            self.known[loop.counter] = (first + int(trips) // 2,) * 2
        else:
            # Loops that start where the data says, as over the rows of a sparse matrix, share out what they walk.
            arrays = [each.place.array for each in walks if each.place.array.memory is Memory.GLOBAL]
            length = min((self.shapes[array][-1] for array in arrays), default=0)
            assert self.grid
            shared = length and first != last_first and trips > _PLAUSIBLE_TRIPS
            trips, self.guess.open_ended = length / max(self.grid.total, 1) if shared else GUESSED_TRIPS, True
        self.guess.runs.update(dict.fromkeys(walks, trips))
        return trips

    def access(self, access: s.Access, times: float) -> None:
        if isinstance(access, s.Atomic | s.Update):
            self.guess.updates[access] = times * (access.width if isinstance(access, s.Atomic) else 1)


def _apply(op: str, ranges: list[Range]) -> Range | None:
    if op == "cast":
        return ranges[0]
    if op == "absolute" and ranges[0][0] >= 0:
        return ranges[0]
    if op == "select" and ranges[0] != (0, 1):
        return ranges[1 if ranges[0][0] else 2]
    if op == "select":
        return min(ranges[1][0], ranges[2][0]), max(ranges[1][1], ranges[2][1])
    if len(ranges) != 2:
        return None
    (a, b), (c, d) = ranges
    if op == "add":
        return a + c, b + d
    if op == "subtract":
        return a - d, b - c
    if op == "multiply":
        return min(corners := (a * c, a * d, b * c, b * d)), max(corners)
    if op in ("minimum", "maximum"):
        return (min(a, c), min(b, d)) if op == "minimum" else (max(a, c), max(b, d))
    if op in ("lt", "le"):
        return (int(b < c), int(a < d)) if op == "lt" else (int(b <= c), int(a <= d))
    if op == "ne" and (b < c or d < a):
        return 1, 1
    if op in ("floor_divide", "quotient") and c > 0:
        return min(a // c, a // d), max(b // c, b // d)
    if op == "remainder" and c > 0:
        return 0, d - 1
    if op == "bitwise_and" and (a >= 0 or c >= 0):
        return 0, min(high for low, high in ranges if low >= 0)
    if op == "right_shift" and 0 <= c == d < 64:
        return a >> c, b >> c
    return None


def sizing_parameters(program: s.Program) -> set[Array | Expr]:
    """Finds the parameters whose value or shape the length of some loop may depend on."""
    sources: dict[Expr, list[Expr]] = {}
    for each in find(program.body, s.Assign):
        sources.setdefault(each.result, []).append(each.value)
    loops = find(program.body, s.For)
    found: set[Array | Expr] = {
        each.place.array for loop in loops for each in accesses(loop.body) if not isinstance(loop.stop, Const)
    }
    pending = [bound for loop in loops for bound in (loop.start, loop.stop)]
    while pending:
        for node in nodes(pending.pop()):
            found.add(node.array if isinstance(node, Layout) else node)
            pending += sources.pop(node, ())
    return {each for each in program.parameters if each in found and (isinstance(each, Array) or each.dtype.is_integer)}
