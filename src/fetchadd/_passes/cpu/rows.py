"""Loops for updates that go to whole rows of a large target. They fetch each row a few rows before it is needed."""

from collections.abc import Callable

from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder, element
from fetchadd._ir.expressions import Array, Expr, Memory, Var, const, extents, product, ravel, unravel
from fetchadd._ir.rewrite import accesses, assigned, contains, renamed, rewrite, writes
from fetchadd._model.dtypes import INT64, UINT32, UINT64
from fetchadd._passes.cpu.items import FIRST, LAST, TOTAL, hoist
from fetchadd._passes.positions import with_positions
from fetchadd._passes.uniformity import Level, Uniformity

_BATCH = 512  # rows that are sorted out at a time
_LINES_AHEAD = 48  # cache lines between a prefetch and its use
_MOST_LINES = 9  # of a row; the hardware fetches the rest by itself


def updates_rows(body: s.Body, rank: int) -> bool:
    """Whether all that the kernel writes is one update, of which the launch's last axis decides only the column."""
    updates = [each for each in accesses(body) if writes(each)]
    if rank < 2 or len(updates) != 1 or updates[0].place.array.ndim < 2 or contains(body, s.For, s.Loop):
        return False
    uniformity = Uniformity(body, (*(1,) * (rank - 1), 2), 32)
    return max(uniformity.flows[updates[0]].level, uniformity.level(*updates[0].place.indices[:-1])) is Level.GROUP


def loop_over_rows(body: s.Body, size: tuple[Expr, ...]) -> s.Body:
    """The task's units are the rows. Guards must have been lowered."""
    rows = _Rows(body, size)
    rows.apply(LAST - FIRST, lambda k: FIRST + k)
    return rows.code.body


def loop_over_own_rows(body: s.Body, size: tuple[Expr, ...]) -> s.Body:
    """The task's units are owners: each takes the rows that are its own, so it needs no atomics and no copy."""
    rows, total = _Rows(body, size), product(size[:-1])
    code, mine = rows.code, Array("mine", INT64, 1, True, Memory.PRIVATE, (2 * _BATCH,))
    with code.count(FIRST, LAST, "owner") as owner:
        position = code.variable(0, "position")
        with code.loop() as done:
            code.leave(done, position >= total)
            count = code.variable(0, "count")
            with code.loop() as enough:
                code.leave(enough, (count >= _BATCH) | (position >= total))
                start = code.variable(position, "start")
                code.assign(position, total.apply("minimum", start + _BATCH))
                with code.count(start, position, "row", "scalar") as row:
                    code.store(element(mine, count), row)
                    # A hash, since hot rows are often neighbours; of four rows at a time, which may share cache lines.
                    mixed = ((rows.destination(row) >> 2).to(UINT32) * 0x9E37_79B1).to(UINT64)
                    code.assign(count, count + (mixed * TOTAL.to(UINT64) >> 32).to(INT64).eq(owner).to(INT64))
            rows.apply(count, lambda k: code.load(element(mine, k)))
    return code.body


class _Rows:
    def __init__(self, body: s.Body, size: tuple[Expr, ...]) -> None:
        self.body, self.size, self.code = body, size, Builder()

    def destination(self, row: Expr) -> Expr:
        """The row of the target that is updated, or zero if the work-items fail or make no update."""
        found = self.code.variable(0, "destination")

        def note(access: s.Access) -> s.Body:
            at, array = access.place.indices, access.place.array
            return (s.Assign(found, ravel(at[:-1], extents(array)[:-1])),) if writes(access) else (access,)

        self.code.emit(*self._placed(self._rehearsal(note), row, const(0)))
        return found

    def apply(self, count: Expr, row_at: Callable[[Expr], Expr]) -> None:
        code, columns, column = self.code, self.size[-1], Var("column", INT64)
        (update,) = filter(writes, accesses(self.body))
        step = 64 // max(update.place.array.dtype.size, 4)
        # One more line than the row would fill, since few rows start where a line does.
        lines = code.let(((columns + (2 * step - 2)) // step).apply("minimum", _MOST_LINES))
        ahead = code.let(const(_LINES_AHEAD) // lines)

        def prefetch(access: s.Access) -> s.Body:
            hint = s.Prefetch(access.place, writes(access))
            return (hint,) if writes(access) else (hint, access)

        with code.count(-ahead, count, hint="scalar") as k:
            with code.when(k + ahead < count):
                coming = code.let(row_at(k + ahead))
                with code.count(0, lines, hint="scalar") as line:
                    first = code.let((line * step).apply("minimum", columns - 1))
                    code.emit(*self._placed(self._rehearsal(prefetch), coming, first))
            with code.when(k >= 0):
                work = self._placed(self.body, row_at(k), column)
                code.emit(*hoist(work, column, lambda rest: (s.For(column, const(0), columns, rest),)))

    def _placed(self, body: s.Body, row: Expr, column: Expr) -> s.Body:
        ids = (*map(self.code.let, unravel(self.code.let(row), self.size[:-1])), column)
        return with_positions(renamed(body, assigned(self.body)), {"global_id": ids, "global_size": self.size})

    def _rehearsal(self, change_access: Callable[[s.Access], s.Body]) -> s.Body:
        """The body with no effects. A failure only ends it."""
        end = s.Label("rehearsed")

        def change(each: s.Statement) -> s.Body | None:
            if isinstance(each, s.Fail):
                return (s.Break(end),)
            return change_access(each) if isinstance(each, s.Access) else None

        return (s.Block(end, rewrite(self.body, change)),)
