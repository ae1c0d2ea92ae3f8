"""How a loop walks through memory."""

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Apply, Array, Const, Expr, Memory, Var
from fetchadd._ir.rewrite import assigned, definitions, find, inline, nodes, transform


def streams(loop: s.For) -> list[s.Prefetch]:
    """A prefetch for each array that the loop reads at a place which follows from its counter alone."""
    known, changing = definitions(loop.body), assigned(loop.body)
    found: dict[Array, s.Prefetch] = {}
    for load in find(loop.body, s.Load):
        array = load.place.array
        indices = tuple(inline(index, known) or index for index in load.place.indices)
        parts = set(nodes(*indices))
        if array.memory is Memory.GLOBAL and loop.counter in parts and parts.isdisjoint(changing):
            found.setdefault(array, s.Prefetch(s.Place(array, indices), write=False))
    return list(found.values())


def _definitions(loop: s.For, loosely: bool) -> dict[Var, Expr]:
    known = definitions(loop.body)
    if loosely:  # past the checks of indices
        known |= {each.result: each.value for each in find(loop.body, s.Assign)[::-1] if each.result.name == "index"}
    return known


def _moving(loop: s.For, known: dict[Var, Expr]) -> set[Expr]:
    """Finds the variables that may differ between rounds."""
    moving = set[Expr](assigned([loop]))
    for each in find(loop.body, s.Assign):
        if each.result in known and moving.isdisjoint(nodes(each.value)):
            moving.discard(each.result)
    return moving


def is_steady(index: Expr, loop: s.For) -> bool:
    """Guesses whether `index` is the same in every round."""
    return _moving(loop, _definitions(loop, True)).isdisjoint(nodes(index))


def is_recurrence(loop: s.For) -> bool:
    """Guesses whether a round reads a float that the round before has stored, as a tridiagonal solver does."""
    known = _definitions(loop, True)

    def shift(index: Expr) -> tuple[object, ...]:
        parts = nodes(inline(index, known) or index)
        return tuple(each.bits if isinstance(each, Const) else getattr(each, "op", None) for each in parts)

    stored = {each.place.array: each.place.indices for each in find(loop.body, s.Store) if each.place.indices}
    return any(
        shift(each.place.indices[-1]) != shift(stored[each.place.array][-1])
        for each in find(loop.body, s.Load)
        if each.place.array in stored and each.result.dtype.is_float
        if not is_steady(each.place.indices[-1], loop) and is_consecutive(each.place.indices[-1], loop, loosely=True)
    )


def is_consecutive(index: Expr, loop: s.For, loosely: bool = False) -> bool:
    """Tells whether `index` is the loop's counter plus something that the loop leaves alone.

    `loosely` is for guesses: it looks past the checks of indices, and takes an index that stays put as well.
    """
    known = _definitions(loop, loosely)
    moving = _moving(loop, known)

    def steady(expr: Expr) -> bool:
        return moving.isdisjoint(nodes(expr))

    if loosely and steady(index):
        return True
    for _ in range(64):
        if isinstance(index, Var) and index in known:
            index = known[index]
        elif isinstance(index, Apply) and index.op == "add" and any(map(steady, index.args)):
            index = index.args[steady(index.args[0])]
        elif isinstance(index, Apply) and index.op == "subtract" and steady(index.args[1]):
            index = index.args[0]
        else:
            break
    return index is loop.counter


def at_start(value: Expr, loop: s.For) -> Expr | None:
    """Spells a value as it is in the loop's first round, if nothing but the counter changes it."""
    if (formula := inline(value, definitions(loop.body), 64)) is None:
        return None
    formula = transform(formula, lambda node: loop.start if node is loop.counter else None)
    return formula if assigned(loop.body).keys().isdisjoint(nodes(formula)) else None
