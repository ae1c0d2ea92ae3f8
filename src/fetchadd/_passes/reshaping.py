"""Launches of one axis that are really of two."""

from collections.abc import Container
from dataclasses import replace

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Apply, Array, Const, Expr, Layout, Position, Var
from fetchadd._ir.rewrite import (
    accesses,
    all_nodes,
    assigned,
    declared_arrays,
    definitions,
    dominating,
    escapes,
    substitute,
    writes,
)
from fetchadd._passes.dead_code import remove_dead_code


def as_rows(program: s.Program) -> tuple[s.Program, Expr] | None:
    """If the kernel divides its position by a width: the same for a launch over rows of that width, and the width."""
    known, changing = definitions(program.body), assigned(program.body)

    def divisor(node: Apply) -> Expr | None:
        if node.op not in ("floor_divide", "remainder"):
            return None
        position, width = (_origin(each, known) for each in node.args)
        fixed = isinstance(width, Const | Layout) or (isinstance(width, Var) and width not in changing)
        return width if fixed and isinstance(position, Position) and position.kind == "global_id" else None

    def name(width: Expr | None) -> object:
        if isinstance(width, Layout):
            return width.array, width.axis
        return width.bits if isinstance(width, Const) else width

    everything = list(all_nodes(program.body))
    divisions = [(node, width) for node in everything if isinstance(node, Apply) and (width := divisor(node))]
    width = next((width for node, width in divisions if node.op == "floor_divide"), None)
    if width is None or any(isinstance(node, Position) and node.axis for node in everything):
        return None
    row, column, columns = Position("global_id", 0), Position("global_id", 1), Position("global_size", 1)
    known_parts: dict[Expr, Expr] = {
        node: row if node.op == "floor_divide" else column for node, each in divisions if name(each) == name(width)
    }

    def whole(node: Expr) -> Expr | None:
        if not isinstance(node, Position) or node is row or node is column:
            return None
        return row * columns + column if node.kind == "global_id" else node * columns

    return replace(program, body=remove_dead_code(substitute(substitute(program.body, known_parts.get), whole))), width


def loop_as_axis(program: s.Program, combinable: Container[Array]) -> tuple[s.Program, Expr] | None:
    """If the kernel ends in a loop along a row, whose rounds may have any order: the same with a work-item for each."""
    *before, loop = program.body or (None,)
    if not isinstance(loop, s.For) or not all(isinstance(each, s.Assign | s.Load | s.Require) for each in before):
        return None
    known, changing = definitions(program.body), assigned(program.body)
    start, width = _origin(loop.start, known), _origin(loop.stop, known)
    updates = list(filter(writes, accesses(loop.body)))
    fixed = isinstance(width, Const | Layout) or (isinstance(width, Var) and width not in changing)
    if not (fixed and isinstance(start, Const) and not start.bits) or escapes(loop.body) or declared_arrays(loop.body):
        return None
    carried = assigned(loop.body).keys() - dominating(loop.body) or assigned(loop.body).keys() & assigned(before).keys()
    if carried or any(isinstance(node, Position) and node.axis for node in all_nodes(program.body)):
        return None
    along = [
        each.place.array in combinable and _origin(each.place.indices[-1], known) is loop.counter
        for each in updates
        if each.place.indices
    ]
    if not (updates and len(along) == len(updates) and all(along)):
        return None
    body = (*before, s.Assign(loop.counter, Position("global_id", 1)), *loop.body)
    return replace(program, body=body), width


def _origin(expr: Expr, known: dict[Var, Expr]) -> Expr:
    return _origin(known[expr], known) if isinstance(expr, Var) and expr in known else expr
