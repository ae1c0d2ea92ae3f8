"""What `explain` and the warning say of a loop."""

import ast
import math
import re
from collections.abc import Mapping, Sized

import numpy as np

from fetchadd._arrays.views import Values
from fetchadd._backends.backend import backend_of
from fetchadd._backends.device import describe_launch
from fetchadd._loops.outlining import Outline
from fetchadd._loops.ways import Way
from fetchadd._model.atomics import Op
from fetchadd._model.grid import Grid

_NOUNS = {Op.ADD: "sum", Op.MUL: "product", Op.MIN: "minimum", Op.MAX: "maximum"}


def of_error(error: Exception) -> str:
    """Shortens a compiler's message to a clause."""
    first = str(error).splitlines()[0]
    found = re.fullmatch(r".*?:(\d+): (.*)", first)
    return f"{found[2]} (line {found[1]})" if found else first


def of_way(way: Way, grid: Grid | None, values: Values) -> str:
    if not (grid and way.kernel and way.verdict):
        return f"compiled, in order, since {way.reason}"
    lines = [f"in parallel, over {' x '.join(f'{each:,}' for each in grid.size)} rounds"]
    if not way.chunks:
        launch, *strategies = describe_launch(way.kernel, grid, values).splitlines()
        lines[0] += launch.partition("work-items")[2]
        lines += [f"  each row keeps the loop's order, since {way.reason}"] * way.verdict.by_rows
        schedule = backend_of(way.kernel.target).explain(way.kernel, grid, values).schedule
        lines += [each for each in schedule.splitlines() if each.startswith("  not ")]  # on threads, or in vectors
        return "\n".join((*lines, *(each[1:] for each in strategies)))
    state = way.chunks.chunks.state
    roles = {cell.name: "its last value" for cell in state.latest}
    roles |= {cell.name: "chosen by its test" for each in state.selections for cell in each.cells}
    roles |= {cell.name: f"a {_NOUNS.get(op, 'reduction')}" for cell, op in state.totals.items()}
    roles |= {
        cell.name: f"a running {_NOUNS.get(op, 'reduction')}, in two passes" for cell, op in state.running.items()
    }
    roles |= {array.name: "counters, in two passes" for array in way.verdict.cursors}
    return "\n".join((*lines, *(f"  '{name}': {role}" for name, role in roles.items() if name.isidentifier())))


def rounds_of(outline: Outline, inputs: Mapping[str, object], names: Mapping[str, object]) -> int:
    """Estimates a loop's rounds from what it goes over."""

    def length(node: ast.AST) -> int:
        if isinstance(node, ast.Call):
            lengths, name = [length(each) for each in node.args] or [1], ast.unparse(node.func)
            if name.endswith("range"):
                return abs(lengths[1] - lengths[0]) // max(abs((*lengths, 1)[2]), 1) if lengths[1:] else lengths[0]
            return math.prod(lengths) if name.endswith(("ndindex", "product")) else lengths[0]
        value = inputs.get(node.id, names.get(node.id)) if isinstance(node, ast.Name) else getattr(node, "value", 1)
        if isinstance(node, ast.Name) and node.id in outline.scope.literals:
            return length(outline.scope.literals[node.id])
        if isinstance(value, int | np.integer):
            return int(value)
        return len(value) if isinstance(value, Sized) and getattr(value, "ndim", None) != 0 else 1

    return length(outline.iterable) if outline.iterable else 1
