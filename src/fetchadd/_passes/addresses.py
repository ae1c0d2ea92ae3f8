"""Turns each place's indices into one offset in elements."""

from dataclasses import replace

from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import Expr, Layout, const, extents, index, ravel
from fetchadd._ir.rewrite import rewrite


def offset(place: s.Place) -> Expr:
    array = place.array
    if place.flat:
        return place.indices[0]
    if array.contiguous:
        return ravel(place.indices, extents(array))
    terms = (at * Layout("stride", array, axis) for axis, at in enumerate(place.indices))
    return sum(terms, index(0))


def flatten_places(body: s.Body) -> s.Body:
    def change(statement: s.Statement) -> s.Body | None:
        if not isinstance(statement, s.Access | s.Prefetch) or statement.place.flat:
            return None
        code = Builder(statement.at)
        place = s.Place(statement.place.array, (code.let(offset(statement.place)),), flat=True)
        return (*code.body, replace(statement, place=place))

    return rewrite(body, change)


def split_tuple(atomic: s.Atomic, width: int = 1) -> s.Body:
    """An add to neighbours, as several adds of `width` values each."""
    place, parts = atomic.place, []
    array = place.array
    step = Layout("stride", array, array.ndim - 1) if place.flat and not array.contiguous else const(1)
    for k in range(0, atomic.width, width):
        neighbour = replace(place, indices=(*place.indices[:-1], place.indices[-1] + step * k)) if k else place
        operands, results = atomic.operands[k : k + width], atomic.results[k : k + width]
        parts.append(replace(atomic, place=neighbour, operands=operands, results=results))
    return tuple(parts)
