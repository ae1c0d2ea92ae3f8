"""The loop over a task's work-items, for kernels that do not use groups."""

from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import Expr, Position, unravel
from fetchadd._passes.positions import with_positions

# What the thread pool tells a task: its range of the launch's `TOTAL` units, and which thread it is on.
FIRST, LAST, TOTAL, THREAD = map(Position, ("first", "last", "total", "thread"))


def loop_over_items(body: s.Body, size: tuple[Expr, ...]) -> s.Body:
    code = Builder()
    if len(size) == 1:
        with code.count(FIRST, LAST, "item") as item:
            code.emit(*with_positions(body, {"global_id": (item,), "global_size": size}))
        return code.body
    position = code.variable(FIRST, "position")
    with code.loop() as done:  # a row at a time, so that the inner loop divides nothing
        code.leave(done, position >= LAST)
        *row, column = map(code.let, unravel(position, size))
        stop = code.let(size[-1].apply("minimum", column + LAST - position))
        with code.count(column, stop, "item") as item:
            code.emit(*with_positions(body, {"global_id": (*row, item), "global_size": size}))
        code.assign(position, position + stop - column)
    return code.body
