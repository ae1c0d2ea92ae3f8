"""Updates that go to whole rows: each thread takes the rows that are its own, so it needs no atomics and no copy."""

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
_AHEAD = 6  # rows between a prefetch and its use
_MOST_LINES = 8  # of a row; the hardware fetches the rest by itself


def updates_rows(body: s.Body, rank: int) -> bool:
    """Whether all that the kernel writes is one update, of which the launch's last axis decides only the column."""
    updates = [each for each in accesses(body) if writes(each)]
    if rank < 2 or len(updates) != 1 or updates[0].place.array.ndim < 2 or contains(body, s.For, s.Loop):
        return False
    uniformity = Uniformity(body, (*(1,) * (rank - 1), 2), 32)
    return max(uniformity.flows[updates[0]].level, uniformity.level(*updates[0].place.indices[:-1])) is Level.GROUP


def loop_over_own_rows(body: s.Body, size: tuple[Expr, ...]) -> s.Body:
    """The task's units are the owners. Guards must have been lowered."""
    code, rows = Builder(), product(size[:-1])
    mine = Array("mine", INT64, 1, True, Memory.PRIVATE, (_BATCH + 1,))
    key = Var("key", INT64)  # a row that fails or makes no update has the key zero, and so one owner too

    def placed(body: s.Body, row: Expr, column: Expr) -> s.Body:
        known = {"global_id": (*map(code.let, unravel(code.let(row), size[:-1])), column), "global_size": size}
        return with_positions(renamed(body, assigned(body).keys() - {key}), known)

    def rehearsal(change_access: Callable[[s.Access], s.Body]) -> s.Body:
        """The body with no effects. A failure only ends it."""
        end = s.Label("rehearsed")

        def change(each: s.Statement) -> s.Body | None:
            return (
                (s.Break(end),)
                if isinstance(each, s.Fail)
                else change_access(each)
                if isinstance(each, s.Access)
                else None
            )

        return (s.Block(end, rewrite(body, change)),)

    def find_key(access: s.Access) -> s.Body:
        place = access.place
        return (s.Assign(key, ravel(place.indices[:-1], extents(place.array)[:-1])),) if writes(access) else (access,)

    def prefetch(access: s.Access) -> s.Body:
        hint = s.Prefetch(access.place, writes(access))
        return (hint,) if writes(access) else (hint, access)

    with code.count(FIRST, LAST, "owner") as owner, code.count(0, (rows + (_BATCH - 1)) // _BATCH) as batch:
        count = code.variable(0, "count")
        with code.count(batch * _BATCH, rows.apply("minimum", (batch + 1) * _BATCH), "row", "scalar") as row:
            code.assign(key, 0)
            code.emit(*placed(rehearsal(find_key), row, const(0)))
            code.store(element(mine, count), row)
            # A hash, since hot rows are often neighbours; of four rows at a time, which may share cache lines.
            mixed = ((key >> 2).to(UINT32) * 0x9E37_79B1).to(UINT64)
            code.assign(count, count + (mixed * TOTAL.to(UINT64) >> 32).to(INT64).eq(owner).to(INT64))
        with code.count(0, count, hint="scalar") as k:
            coming = code.load(element(mine, (k + _AHEAD).apply("minimum", count - 1)))
            with code.count(0, ((size[-1] + 15) // 16).apply("minimum", _MOST_LINES), hint="scalar") as line:
                code.emit(*placed(rehearsal(prefetch), coming, code.let(line * 16)))
            column = Var("column", INT64)
            work = placed(body, code.load(element(mine, k)), column)
            code.emit(*hoist(work, column, lambda rest, column=column: (s.For(column, const(0), size[-1], rest),)))  # type: ignore[misc]
    return code.body
