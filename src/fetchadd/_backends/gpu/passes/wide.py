"""A thread takes several neighbouring work-items, so that their loads, and their adds to a row, are 128 bits wide."""

from collections.abc import Callable, Collection, Container
from dataclasses import replace

from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import Array, Expr, Memory, Position, Var, extents, ravel
from fetchadd._ir.rewrite import accesses, assigned, definitions, find, nodes, renamed, substitute, written_arrays
from fetchadd._model.atomics import Op
from fetchadd._model.memory import Order
from fetchadd._passes.bounds import lower_guards
from fetchadd._passes.invariants import hoist

BYTES = 16


class _NotPlain(Exception):
    pass


def _axis_finder(body: s.Body) -> Callable[[Expr], int | None]:
    known = definitions(body)

    def axis_of(index: Expr) -> int | None:
        while isinstance(index, Var) and index in known:
            index = known[index]
        return index.axis if isinstance(index, Position) and index.kind == "global_id" else None

    return axis_of


def streams(body: s.Body, rank: int, proven: Container[int]) -> list[s.Load]:
    """The loads of a work-item's own element, from arrays that stay as they are and have one for every work-item."""
    axis_of, written = _axis_finder(body), written_arrays(body)
    return [
        each
        for each in find(body, s.Load)
        if (array := each.place.array).memory is Memory.GLOBAL
        and array.contiguous
        and array not in written
        and [*map(axis_of, each.place.indices)] == [*range(rank)]
        and len(each.place.guards) == rank
        and all(guard and guard.number in proven for guard in each.place.guards)
    ]


def along_rows(body: s.Body, rank: int) -> set[Array]:
    """The arrays in which neighbouring work-items update neighbouring elements."""
    axis_of = _axis_finder(body)
    atomics = [each.place for each in accesses(body) if isinstance(each, s.Atomic | s.Update)]
    astray = {each.array for each in atomics if not each.indices or axis_of(each.indices[-1]) != rank - 1}
    return {each.array for each in atomics} - astray


def load_together(code: Builder, array: Array, ids: tuple[Expr, ...], cells: Collection[Var]) -> None:
    first, size = code.let(ravel(ids, extents(array))), array.dtype.size
    for k, cell in enumerate(cells):
        alignment = 0 if k * size % BYTES else min(BYTES, len(cells) * size)
        code.emit(s.Load(cell, s.Place(array, (first + k if k else first,), flat=True), alignment))


def packed(
    body: s.Body, rank: int, width: int, aligned: Container[object], checked: bool, proven: Container[int]
) -> s.Body | None:
    """Joins `width` work-items from this one on, if all they do apart is compute values and add them to a row.

    What they have in common, such as finding the row, is done once.
    """
    ids, column = tuple(Position("global_id", axis) for axis in range(rank)), Var("column", Position.dtype)
    wide = {each.result: each.place.array for each in streams(body, rank, proven) if each.place.array in aligned}
    rows = along_rows(body, rank)

    def is_column(node: Expr) -> Expr | None:
        return column if isinstance(node, Position) and (node.kind, node.axis) == ("global_id", rank - 1) else None

    def repeat(rest: s.Body) -> s.Body:
        code, own = Builder(), assigned(rest)
        adds = [each for each in rest if isinstance(each, s.Atomic)]
        steps = [each for each in rest if isinstance(each, s.Assign | s.Load)]
        if len(adds) + len(steps) < len(rest) or max(own.values(), default=1) > 1:
            raise _NotPlain
        for add in adds:
            plain = (add.op, add.order, add.width, add.results) == (Op.ADD, Order.relaxed, 1, ())
            apart = any(node in own or node is column for node in nodes(*add.place.indices[:-1]))
            if not plain or apart or add.place.array not in rows:
                raise _NotPlain
        cells = {wide[var]: [Var("", var.dtype) for _ in range(width)] for var in own if var in wide}
        for array, variables in cells.items():
            load_together(code, array, ids, variables)
        values = [[Var("", add.dtype) for _ in range(width)] for add in adds]
        for k in range(width):
            work = [s.Assign(e.result, cells[wide[e.result]][k]) if e.result in wide else e for e in steps]
            work += [s.Assign(row[k], add.operands[0]) for add, row in zip(adds, values, strict=True)]
            code.emit(*renamed((s.Assign(column, ids[-1] + k), *work), [column, *own]))
        for add, row in zip(adds, values, strict=True):
            for k in range(0, width, 4):
                place = s.Place(add.place.array, (*add.place.indices[:-1], ids[-1] + k))
                code.emit(replace(add, place=place, operands=tuple(row[k : k + 4])))
        return code.body

    try:
        return hoist(substitute(lower_guards(body, checked, proven), is_column), column, repeat)
    except _NotPlain:
        return None
