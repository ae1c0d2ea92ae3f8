"""A task's place in its launch, and launches of one axis that are really of two."""

from dataclasses import replace

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Apply, Const, Expr, Layout, Position, Var
from fetchadd._ir.rewrite import all_nodes, assigned, definitions, substitute
from fetchadd._passes.dead_code import remove_dead_code

# What the thread pool tells a task: its range of the units, the phase to run, and which thread it is on.
FIRST, LAST, STEP, THREAD = map(Position, ("first", "last", "step", "thread"))


def as_rows(program: s.Program) -> tuple[s.Program, Expr] | None:
    """If the kernel divides its position by a width: the same for a launch over rows of that width, and the width."""
    known, changing = definitions(program.body), assigned(program.body)

    def origin(expr: Expr) -> Expr:
        return origin(known[expr]) if isinstance(expr, Var) and expr in known else expr

    def divisor(node: Apply) -> Expr | None:
        if node.op not in ("floor_divide", "remainder"):
            return None
        position, width = map(origin, node.args)
        fixed = isinstance(width, Const | Layout) or (isinstance(width, Var) and width not in changing)
        return width if fixed and isinstance(position, Position) and position.kind == "global_id" else None

    def name(width: Expr | None) -> object:
        return (
            width.bits
            if isinstance(width, Const)
            else (width.array, width.axis)
            if isinstance(width, Layout)
            else width
        )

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
