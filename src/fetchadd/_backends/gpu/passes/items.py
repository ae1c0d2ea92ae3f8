"""Maps a launch onto the hardware's, which always has one axis and whole groups."""

from collections.abc import Callable, Sequence

from fetchadd._backends.gpu.passes.wide import load_together
from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder, element
from fetchadd._ir.expressions import Array, Expr, Position, Var, const, unravel
from fetchadd._ir.rewrite import rewrite
from fetchadd._model.dtypes import INT32, INT64, UINT32, UINT64
from fetchadd._model.grid import Shape
from fetchadd._passes.positions import with_positions

THREAD, BLOCK = Position("local_id"), Position("group_id")


QUICK = 1 << 31  # a launch of fewer units than this numbers them in 32 bits, and divides by multiplying


def reciprocal(divisor: int) -> tuple[int, int]:
    """A factor below 2**32 and a shift, which divide any number below `QUICK` exactly."""
    shift = 31 + (divisor - 1).bit_length()
    return -(-(1 << shift) // divisor), shift


class Items:
    """`counts` are the units on each axis: groups if the kernel uses them, else work-items.

    A launch too large for the driver is made in pieces, each of which starts at `first_block`. A thread takes `width`
    neighbouring work-items at a time. With several axes, that must divide the last.
    """

    def __init__(self, code: Builder, rank: int, threads: int, lanes: int, width: int, quick: bool) -> None:
        self.code, self.threads, self.lanes, self.width, self.quick = code, threads, lanes, width, quick
        self.counts = tuple(Var("count", INT64) for _ in range(rank))
        numbers = [
            Var(name, INT64) for name in ("units", "factor", "shift", "rounds", "steps", "blocks", "first_block")
        ]
        self.units, self.factor, self.shift, self.rounds, self.steps, self.blocks, self.first_block = numbers
        self.parameters = (*self.counts, *numbers)
        self.ids = tuple(Var("id", INT64) for _ in range(rank))

    def as_groups(self, body: s.Body, group: Shape) -> s.Body:
        code, size = self.code, tuple(map(const, group))
        ids = tuple(map(code.let, unravel(code.let(BLOCK + self.first_block), self.counts)))
        local = tuple(map(code.let, unravel(THREAD, size)))
        known: dict[str, tuple[Expr, ...]] = {
            "group_id": ids,
            "group_count": self.counts,
            "group_size": size,
            "local_id": local,
            "global_id": tuple(a * b + c for a, b, c in zip(ids, size, local, strict=True)),
            "global_size": tuple(a * b for a, b in zip(self.counts, size, strict=True)),
            "lane": (THREAD & self.lanes - 1,),
        }
        return with_positions(body, known)

    def as_items(self, body: s.Body) -> s.Body:
        """Rewrites a body for `one_each` or `several_each`."""
        return with_positions(body, {"global_id": self.ids, "global_size": self.counts})

    def one_each(self, run: Callable[[Expr], None]) -> None:
        run((BLOCK if self.quick else BLOCK + self.first_block) * self.threads + THREAD)

    def several_each(self, run: Callable[[Expr], None]) -> None:
        """In each round a sub-group walks a stretch of consecutive units, so that it meets runs whole."""
        code, lanes = self.code, min(self.lanes, self.threads)
        with code.count(0, self.rounds, "round", "scalar") as turn:
            leader = (turn * self.blocks + BLOCK) * self.threads + (THREAD & -lanes)
            first = code.let(leader * self.steps + (THREAD & lanes - 1))
            with code.count(0, self.steps, "step", "scalar") as step:
                run(first + step * lanes)

    def _place(self, unit: Expr) -> None:
        """Gives the ids those of the unit's first work-item."""
        code, (*outer, last) = self.code, self.counts
        row, across = unit, last >> self.width.bit_length() - 1
        if outer and self.quick:
            wide = unit.to(UINT32).to(UINT64) * self.factor.to(UINT32).to(UINT64)
            row = code.let((wide >> self.shift.to(UINT64)).to(UINT32))
            unit, row = (unit.to(UINT32) - row * across.to(UINT32)).to(INT64), row.to(INT64)
        elif outer:
            row, unit = code.let(unit // across), unit % across
        for var, value in zip(self.ids, (*unravel(row, tuple(outer)), unit * self.width), strict=True):
            code.assign(var, value)

    def whole(self, body: s.Body, number: Expr) -> None:
        """`body` does the work of all of a unit."""
        unit = self.code.let(number, "unit")
        with self.code.when(unit < self.units):
            self._place(unit)
            self.code.emit(*body)

    def one_by_one(
        self, body: s.Body, number: Expr, loads: Sequence[s.Load], between: Callable[[], None] | None
    ) -> None:
        """The `loads` of a unit's work-items come first. `between` follows each, where the group is together again."""
        code, width, column = self.code, self.width, self.ids[-1]
        cells = {each.place.array: [Var("", each.result.dtype) for _ in range(width)] for each in loads}
        arrays: dict[Var, Array] = {each.result: each.place.array for each in loads}

        def item(k: int) -> s.Body:
            def change(each: s.Statement) -> s.Body | None:
                if isinstance(each, s.Load) and arrays.get(each.result) is each.place.array:
                    return (s.Assign(each.result, cells[each.place.array][k]),)
                return None

            return rewrite(body, change)

        unit, left = code.let(number, "unit"), code.variable(const(0, INT32), "left")
        for var in (*self.ids, *(var for variables in cells.values() for var in variables)):
            code.assign(var, 0)
        with code.when(unit < self.units):
            self._place(unit)
            code.assign(left, (self.counts[-1] - column).apply("minimum", width).to(INT32))
            with code.when(left < width, rare=True):
                if between:
                    for k in range(width - 1):
                        with code.when(left > k):
                            for array, variables in cells.items():
                                code.emit(s.Load(variables[k], element(array, *self.ids[:-1], column + k)))
                else:
                    with code.count(0, left.to(INT64), hint="scalar"):
                        code.emit(*body, s.Assign(column, column + 1))
            with code.otherwise():
                for array, variables in cells.items():
                    load_together(code, array, self.ids, variables)
                for k in () if between else range(width):
                    code.emit(*item(k), s.Assign(column, column + 1))
        if between:
            for k in range(width):
                code.emit(s.If(left > k, item(k)), s.Assign(column, column + 1))
                between()
