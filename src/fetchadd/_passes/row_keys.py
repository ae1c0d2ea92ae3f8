"""Which row of an array a work-item touches, as a formula that can be worked out ahead of the kernel."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Apply, Array, Const, Expr, Layout, Memory, Position, Var
from fetchadd._ir.rewrite import accesses, assigned, definitions, expressions, find, nodes, reached, written_arrays
from fetchadd._passes.maths.inlining import LIBRARY


def row_key(body: s.Body, arrays: Collection[Array]) -> Expr | None:
    """Gives the first index of every access to the `arrays`, if that is one formula of what stays the same.

    Its loads are `Apply`s of "load" to an array's address and the indices.
    """
    counts, known, written = assigned(body), definitions(body), written_arrays(body)
    loads = {each.result: each.place for each in find(body, s.Load) if counts[each.result] == 1}
    made: dict[object, Expr] = {}
    budget = 4000

    def spell(node: Expr) -> Expr:
        nonlocal budget
        if (budget := budget - 1) < 0:
            raise LookupError
        if isinstance(node, Var) and node in loads:
            place = loads[node]
            if place.array in written or place.array.memory is not Memory.GLOBAL:
                raise LookupError
            node = Apply("load", (Layout("address", place.array), *place.indices), node.dtype)
        elif isinstance(node, Var):
            return spell(known[node]) if node in counts else node
        if isinstance(node, Apply):
            if node.op in LIBRARY:  # the kernel itself may round it another way
                raise LookupError
            args = tuple(map(spell, node.args))
            return made.setdefault((node.op, node.dtype, args), Apply(node.op, args, node.dtype))
        assert isinstance(node, Const | Layout | Position)
        return made.setdefault((type(node), *map(node.__getattribute__, node.__slots__)), node)

    uses = [each for each in accesses(body) if each.place.array in arrays]
    for each in uses:  # a tuple of updates along one axis reaches several rows
        if each.place.array.ndim < 1 + (isinstance(each, s.Atomic) and each.width > 1):
            return None
    try:
        keys = {spell(each.place.indices[0]) for each in uses}
    except LookupError:
        return None
    return keys.pop() if len(keys) == 1 else None


def key_variables(body: s.Body, arrays: Collection[Array]) -> set[Expr]:
    """Finds all that goes into those indices, which the kernel must then compute exactly as the key does."""
    sources: dict[Expr, s.Statement] = {each.result: each for each in find(body, s.Assign) + find(body, s.Load)}
    indices = nodes(*(each.place.indices[0] for each in accesses(body) if each.place.array in arrays))
    return set(reached(indices, lambda node: nodes(*expressions(sources[node])) if node in sources else ()))


class Keyed(NamedTuple):
    """The arrays that work-items share, and the row of all of them that a work-item keeps to."""

    arrays: tuple[Array, ...]
    key: Expr
    are_read: bool

    @property
    def sources(self) -> list[Array]:
        """The arrays that the key is read from, each at the work-item's position."""
        return [node.array for node in nodes(self.key) if isinstance(node, Layout) and node.kind == "address"]


def keyed(program: s.Program, combined: Mapping[Array, object]) -> Keyed | None:
    """Finds the rows, if only they tie work-items together. Any order will do for the `combined` integers."""
    written = [each for each in program.parameters if isinstance(each, Array) and each in written_arrays(program.body)]
    atomic = {each.place.array for each in accesses(program.body) if isinstance(each, s.Atomic | s.Update)}
    if any(each not in combined or each.dtype.is_float for each in atomic):
        return None
    shared = [each for each in written if each not in atomic and not is_position(row_key(program.body, [each]))]
    if not shared or (key := row_key(program.body, shared)) is None:
        return None
    loads = [node.args[1:] for node in nodes(key) if isinstance(node, Apply) and node.op == "load"]
    if not all(len(at) == 1 and is_position(at[0]) for at in loads):
        return None
    return Keyed(tuple(shared), key, any(each.place.array in shared for each in find(program.body, s.Load)))


def is_position(expr: Expr | None) -> bool:
    return isinstance(expr, Position) and (expr.kind, expr.axis) == ("global_id", 0)
