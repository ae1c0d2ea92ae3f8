"""The loop over a task's work-items, for kernels that do not use groups."""

from collections.abc import Callable

from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import Const, Expr, Position, Var, const, unravel
from fetchadd._ir.rewrite import all_nodes, assigned, escapes, nodes, walk
from fetchadd._model.dtypes import INT64
from fetchadd._passes.positions import with_positions

# What the thread pool tells a task: its range of the launch's `TOTAL` units, and which thread it is on.
FIRST, LAST, TOTAL, THREAD = map(Position, ("first", "last", "total", "thread"))

_HARMLESS = (s.Assign, s.Load, s.If, s.Fail)


def loop_over_items(body: s.Body, size: tuple[Expr, ...]) -> s.Body:
    code, item = Builder(), Var("item", INT64)
    if len(size) == 1:
        return (s.For(item, FIRST, LAST, with_positions(body, {"global_id": (item,), "global_size": size})),)
    if isinstance(size[-1], Const):  # short rows, which are then the units
        with code.count(FIRST, LAST, "row", "scalar") as number:
            ids = (*map(code.let, unravel(number, size[:-1])), item)
            placed = with_positions(body, {"global_id": ids, "global_size": size})
            code.emit(*hoist(placed, item, lambda rest: (s.For(item, const(0), size[-1], rest),)))
        return code.body
    position = code.variable(FIRST, "position")
    with code.loop() as done:  # a row at a time, so that the inner loop divides nothing
        code.leave(done, position >= LAST)
        *row, column = map(code.let, unravel(position, size))
        stop = code.let(size[-1].apply("minimum", column + LAST - position))
        placed = with_positions(body, {"global_id": (*row, item), "global_size": size})
        code.emit(*hoist(placed, item, lambda rest: (s.For(item, column, stop, rest),)))
        code.assign(position, position + stop - column)
    return code.body


def hoist(body: s.Body, column: Var, repeat: Callable[[s.Body], s.Body]) -> s.Body:
    """`repeat(body)` over the columns of a row, with what is the same for all of them done once, beforehand.

    Work-items have no order among themselves, so each may do its first reads before any other writes.
    """
    front: list[s.Statement] = []
    rest: list[s.Statement] = []
    varying: set[Expr] = {column}
    for at, statement in enumerate(body):
        own = assigned([statement])
        same = varying.isdisjoint(all_nodes([statement])) and varying.isdisjoint(own)
        if isinstance(statement, s.If) and at == len(body) - 1 and not (statement.otherwise or statement.rare):
            settled = assigned(front).keys().isdisjoint(assigned([*rest, statement]))
            if (
                settled
                and varying.isdisjoint(nodes(statement.condition))
                and all(isinstance(each, s.Assign) for each in rest)
            ):
                return (*front, s.If(statement.condition, hoist((*rest, *statement.body), column, repeat)))
        if escapes([statement]) or not all(isinstance(each, _HARMLESS) for each in walk([statement])):
            rest += body[at:]
            break
        if same and set(all_nodes(rest)).isdisjoint(own):
            front.append(statement)
        else:
            rest.append(statement)
            varying.update(own)
    # A variable that a column assigns again would carry its value over to the next.
    return repeat(body) if assigned(front).keys() & assigned(rest).keys() else (*front, *repeat(tuple(rest)))
