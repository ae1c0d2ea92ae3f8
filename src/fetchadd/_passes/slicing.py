"""The part of a kernel that decides where some accesses go, to be run ahead of the kernel or in its place."""

from collections.abc import Collection
from dataclasses import replace

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Array, Expr, Memory, Var
from fetchadd._ir.rewrite import (
    bodies,
    contains,
    expressions,
    nodes,
    results,
    rewrite,
    walk,
    with_bodies,
    writes,
    written_arrays,
)


def rehearsal(
    body: s.Body, wanted: Collection[s.Statement], operands: bool = False, guarded: bool = True
) -> s.Body | None:
    """`wanted`, and all that their indices (and `operands`) and conditions need. It has no other effect.

    None if that includes something that the launch itself changes, so that the real run might go another way.
    """
    order = {each: at for at, each in enumerate(walk(body))}
    parents = {inner: each for each in order for part in bodies(each) for inner in part}
    blocks = {each.label: each for each in order if isinstance(each, s.Block)}
    jumps = [each for each in order if isinstance(each, s.Break)]
    written = written_arrays(body)
    sources: dict[Expr | Array, list[s.Statement]] = {}
    for each in order:
        for result in results(each):
            sources.setdefault(result, []).append(each)
        if isinstance(each, s.Access) and writes(each) and each.place.array.memory is Memory.PRIVATE:
            sources.setdefault(each.place.array, []).append(each)

    kept: set[s.Statement] = set()
    latest: dict[s.Statement, int] = {}  # of the statements that are kept inside each
    pending = list(wanted)

    def matters(jump: s.Break) -> bool:
        block, around = blocks[jump.label], parents[jump]
        while around is not block and not (around in kept and isinstance(around, s.For | s.Loop)):
            around = parents[around]
        return around is not block or latest.get(block, -1) > order[jump]

    while pending:
        while pending:
            if (each := pending.pop()) in kept:
                continue
            kept.add(each)
            needs: list[Expr | Array] = list(nodes(*expressions(each)))
            if isinstance(each, s.Access) and each in wanted and not operands:
                needs = list(nodes(*each.place.indices))
            elif isinstance(each, s.Access) and each.place.array.memory is Memory.PRIVATE:
                needs.append(each.place.array)
            for need in needs:
                for source in sources.pop(need, ()):
                    if isinstance(source, s.Collective) or not _is_repeatable(source, written, wanted):
                        return None
                    pending.append(source)
            around = each
            while around in parents and not isinstance(each, s.Break):
                around = parents[around]
                latest[around] = max(latest.get(around, -1), order[each])
            pending += [parents[each]] if each in parents else []
        pending = [jump for jump in jumps if jump not in kept and matters(jump)]

    def keep(body: s.Body) -> s.Body:
        parts = [each if each in wanted else with_bodies(each, keep) for each in body if each in kept]
        loops = [each for each in body if each in kept]
        return tuple(_guarded(new, old) if guarded else new for new, old in zip(parts, loops, strict=True))

    return keep(body)


def _guarded(part: s.Statement, whole: s.Statement) -> s.Statement:
    """A loop to a wild bound ends at a failed check of its counter, and so must its rehearsal."""
    if not (isinstance(part, s.For) and isinstance(whole, s.For)) or contains(whole.body, s.Break):
        return part
    places = [
        each.place for each in whole.body if isinstance(each, s.Access) and each.place.indices == (whole.counter,)
    ]
    return replace(part, body=(*(s.Load(Var("", each.array.dtype), each) for each in places[:1]), *part.body))


def _is_repeatable(source: s.Statement, written: set[Array], wanted: Collection[s.Statement]) -> bool:
    if not isinstance(source, s.Access):
        return True
    array = source.place.array
    unchanged = isinstance(source, s.Load) and array not in written
    return source not in wanted and (unchanged or (array.memory is Memory.PRIVATE and not isinstance(source, s.Update)))


def without_failures(body: s.Body) -> s.Body:
    """A failed check only ends `body`. The real run reports it."""
    end = s.Label("rehearsed")
    return (s.Block(end, rewrite(body, lambda each: (s.Break(end),) if isinstance(each, s.Fail) else None)),)
