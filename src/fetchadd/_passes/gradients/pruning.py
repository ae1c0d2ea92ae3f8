"""Keeps only the code that some statements depend on."""

from collections.abc import Callable, Mapping

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Array, Expr
from fetchadd._ir.rewrite import bodies, expressions, nodes, results, walk, with_bodies, writes


def pruned(body: s.Body, is_root: Callable[[s.Statement], bool], twins: Mapping[Array, Array] = {}) -> s.Body:
    """A write counts if anything that is kept reads its array, or the array that `twins` has for that one."""
    parents = {inner: each for each in walk(body) for part in bodies(each) for inner in part}
    sources: dict[Expr | Array | s.Label, list[s.Statement]] = {}
    for each in walk(body):
        made: list[Expr | Array | s.Label] = [*results(each)]
        if isinstance(each, s.Access) and writes(each):
            made.append(twins.get(each.place.array, each.place.array))
        for thing in [each.label] if isinstance(each, s.Break) else made:
            sources.setdefault(thing, []).append(each)
    kept, pending = set[s.Statement](), [each for each in walk(body) if is_root(each)]
    while pending:
        if (each := pending.pop()) in kept:
            continue
        kept.add(each)
        needs: list[Expr | Array | s.Label] = [*nodes(*expressions(each))]
        if isinstance(each, s.Access) and results(each):
            needs.append(each.place.array)
        if isinstance(each, s.Block):
            needs.append(each.label)
        pending += [source for need in needs for source in sources.pop(need, ())]
        pending += [parents[each]] if each in parents else []

    def keep(body: s.Body) -> s.Body:
        return tuple(with_bodies(each, keep) for each in body if each in kept)

    return keep(body)
