"""Indices that a round works out in steps, such as the nearest of some centres."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Expr, Var
from fetchadd._ir.rewrite import assigned, nodes, transform, with_bodies


def with_settled_indices(body: s.Body, wanted: Collection[s.Access]) -> s.Body:
    """Has some accesses use a copy of each variable in their indices that is assigned more than once.

    An update can become an atomic only if the variables in its indices have one assignment each.
    """
    varying = {each for each, count in assigned(body).items() if count > 1}

    def visit(body: s.Body, copies: Mapping[Expr, Expr]) -> s.Body:
        made: list[s.Statement] = []
        for each in body:
            changed = assigned([each])
            if isinstance(each, s.Access) and each in wanted and not varying.isdisjoint(nodes(*each.place.indices)):
                for node in nodes(*each.place.indices):
                    if node in varying and node not in copies:
                        made.append(s.Assign(copy := Var("", node.dtype), node, at=each.at))
                        copies = {**copies, node: copy}
                indices = tuple(transform(index, copies.get) for index in each.place.indices)
                each = replace(each, place=replace(each.place, indices=indices))
            copies = {old: new for old, new in copies.items() if old not in changed}
            made.append(with_bodies(each, lambda inner, known=copies: visit(inner, known)))  # type: ignore[misc]
        return tuple(made)

    return visit(body, {})
