"""Works out, from a launch's sizes and integer arguments, which checks cannot fail and how much work there is."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import TRANSCENDENTALS, Apply, Array, Const, Expr, Layout, Position, Var
from fetchadd._ir.rewrite import assigned
from fetchadd._model.atomics import Op
from fetchadd._model.grid import Grid, Shape

Range = tuple[int, int]

GUESSED_TRIPS = 16
_PLAUSIBLE_TRIPS = 1 << 30  # a wider range is just that of a type
_SLOW = dict.fromkeys((*TRANSCENDENTALS, "power", "fmod"), 40) | dict.fromkeys(("floor_divide", "remainder"), 6)


@dataclass
class Estimate:
    """All figures are for one work-item."""

    proven: set[int] = field(default_factory=set)  # guards that always pass, on values that are not negative
    work: float = 1  # in simple instructions
    open_ended: bool = False  # some loop's length depends on the data, so `work` and `updates` are guesses
    updates: Counter[Array] = field(default_factory=Counter)
    growth: Counter[Array] = field(default_factory=Counter)  # the most that integer adds can change an array by
    trips: dict[Var, int] = field(default_factory=dict)  # the most, by the counters of the loops that have a bound
    tuples: set[Array] = field(default_factory=set)  # those that take tuple adds

    def fits_32_bits(self, array: Array, op: Op, items: int) -> bool:
        """Whether sums for a 64-bit integer array can be formed in int32."""
        wide_sum = op is Op.ADD and array.dtype.is_integer and array.dtype.bits == 64
        return wide_sum and not self.open_ended and self.growth[array] * items < 1 << 31


class Ranges:
    def __init__(self, program: s.Program) -> None:
        self.program = program
        self.settled = {var for var, count in assigned(program.body).items() if count == 1}

    def estimate(self, grid: Grid | None, shapes: Mapping[Array, Shape], integers: Mapping[Var, int]) -> Estimate:
        """Whatever is not given may be anything."""
        walker = _Walker(self.settled, grid, shapes, {var: (value, value) for var, value in integers.items()})
        walker.body(self.program.body, 1)
        walker.result.proven -= walker.unproven
        return walker.result


class _Walker:
    def __init__(
        self, settled: set[Var], grid: Grid | None, shapes: Mapping[Array, Shape], known: dict[Expr, Range]
    ) -> None:
        self.settled, self.grid, self.shapes, self.known = settled, grid, shapes, known
        self.result = Estimate()
        self.unproven: set[int] = set()

    def body(self, body: s.Body, times: int) -> None:
        result = self.result
        for statement in body:
            result.work += times
            if isinstance(statement, s.Assign):
                value = statement.value
                result.work += times * _SLOW.get(value.op, 0) if isinstance(value, Apply) else 0
                if statement.result in self.settled and not value.dtype.is_float:
                    self.known[statement.result] = self.range(value)
            elif isinstance(statement, s.Access):
                self.access(statement, times)
            elif isinstance(statement, s.Require):
                self.check(statement.guard, statement.value, statement.low, statement.high)
            elif isinstance(statement, s.If):
                self.body(statement.body + statement.otherwise, times)
            elif isinstance(statement, s.Block):
                self.body(statement.body, times)
            elif isinstance(statement, s.Loop):
                result.open_ended = True
                self.body(statement.body, times * GUESSED_TRIPS)
            elif isinstance(statement, s.For):
                self.loop(statement, times)

    def loop(self, loop: s.For, times: int) -> None:
        (first, last_first), (least, most) = self.range(loop.start), self.range(loop.stop)
        self.known[loop.counter] = first, max(most - 1, first)
        trips = max(most - first, 0)
        if trips > _PLAUSIBLE_TRIPS and (first, least) != (last_first, most):
            trips, self.result.open_ended = GUESSED_TRIPS, True
        else:
            self.result.trips[loop.counter] = trips
        self.body(loop.body, times * trips)

    def access(self, access: s.Access, times: int) -> None:
        array = access.place.array
        shape = array.shape or self.shapes.get(array)
        width = access.width if isinstance(access, s.Atomic) else 1
        for axis, guard in enumerate(access.place.guards):
            if guard:
                last = shape[axis] - (width if axis == array.ndim - 1 else 1) if shape else -1
                self.check(guard, access.place.indices[axis], 0, last)
        if isinstance(access, s.Update):
            self.body(access.body, times)
        elif isinstance(access, s.Atomic):
            self.result.updates[array] += times * width
            if width > 1:
                self.result.tuples.add(array)
            if access.op in (Op.ADD, Op.SUB) and array.dtype.is_integer:
                self.result.growth[array] += times * sum(max(map(abs, self.range(each))) for each in access.operands)

    def check(self, guard: s.Guard, value: Expr, low: int, high: int) -> None:
        least, most = self.range(value)
        (self.result.proven if low <= least and most <= high else self.unproven).add(guard.number)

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
