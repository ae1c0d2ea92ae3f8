"""Work-items that go along rows. Each row is fetched a few work-items before it is needed."""

from dataclasses import replace

from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import Apply, Const, Memory
from fetchadd._ir.rewrite import (
    accesses,
    all_nodes,
    contains,
    definitions,
    find,
    inline,
    nodes,
    renamed,
    rewrite,
    size,
    with_bodies,
    writes,
)
from fetchadd._passes.slicing import rehearsal
from fetchadd._passes.streams import is_consecutive

_MOST_LINES = 9  # of a row; the hardware fetches the rest by itself
_LONG = 32  # rounds, from which a sum gains by four accumulators
_SHORT = 8  # rounds below which LLVM's vector loop costs more to enter than it saves


def _row_accesses(loop: s.For) -> list[s.Access]:
    if contains(loop.body, s.For, s.Loop):
        return []
    return [
        each
        for each in accesses(loop.body)
        if each.place.array.memory is Memory.GLOBAL
        and each.place.indices
        and is_consecutive(each.place.indices[-1], loop)
    ]


def _looked_up(part: s.Body) -> list[s.Load]:
    """Finds where a row's place is read by an index that was itself read, as for the nodes of a frontier."""
    loads = [each for each in part if isinstance(each, s.Load)]
    loaded, known = {each.result for each in loads}, definitions(part)
    return [e for e in loads if not loaded.isdisjoint(nodes(*(inline(k, known) or k for k in e.place.indices)))]


def earlier_prefetches(hints: s.Body) -> s.Body | None:
    """Code that fetches what `hints` would themselves have to wait for."""
    looked_up = _looked_up(hints)
    if not looked_up:
        return None
    # A row's two bounds are often in one cache line, but not always.
    bounds = [each for each in looked_up if each.place.array is looked_up[0].place.array]
    # Where one of these needs another's value, only the first can be fetched this early.
    for loads in (bounds, bounds[:1]):
        if part := rehearsal(hints, loads):
            fetches: dict[s.Statement, s.Body] = {
                load: (s.Prefetch(replace(load.place, guards=()), write=False),) for load in loads
            }
            return rewrite(part, fetches.get)
    return None


def prefetches(body: s.Body) -> s.Body | None:
    """Code that fetches the rows which a work-item will go along, if it is cheap to tell which those are."""
    wanted = [each for loop in find(body, s.For) for each in _row_accesses(loop)]
    if not any(map(writes, wanted)):  # a row that is only read under a condition may not be needed
        wanted = [each for loop in find(body, s.For) for each in loop.body if each in wanted]
    part = rehearsal(body, wanted, guarded=False) if wanted else None
    if (
        part is None
        or not (any(map(writes, wanted)) or _looked_up(part))
        or size(part) > 30
        or contains(part, s.Loop)
        or any(find(each.body, s.For) for each in find(part, s.For))
    ):
        return None

    def change(each: s.Statement) -> s.Body | None:
        if isinstance(each, s.Access) and each in wanted:
            return (s.Prefetch(replace(each.place, guards=()), writes(each)),)
        if not isinstance(each, s.For):
            return None
        code, step = Builder(), 64 // max([4, *(hint.place.array.dtype.size for hint in find(each.body, s.Prefetch))])
        with code.when(each.start < each.stop):
            # Few rows start where a line does, so even a short one may end in the next.
            for end in (each.start, each.stop - 1):
                code.assign(each.counter, end)
                code.emit(*renamed(each.body, ()))
            lines = ((each.stop - each.start - 1 >> step.bit_length() - 1) + 1).apply("minimum", _MOST_LINES - 1)
            with code.count(1, lines, hint="scalar") as line:
                code.assign(each.counter, each.start + line * step)
                code.emit(*each.body)
        return code.body

    return rewrite(part, change)


def sums_loosely(loop: s.For) -> bool:
    """Whether it has a float sum that may be regrouped."""
    return any(isinstance(node, Apply) and node.op == "sum" for node in all_nodes(loop.body))


def by_length(body: s.Body) -> s.Body:
    """Gives each small innermost loop of unknown length a copy for when it is short."""

    def change(loop: s.Statement) -> s.Body | None:
        if not isinstance(loop, s.For) or loop.hint or size(loop.body) > 16 or contains(loop.body, s.For, s.Loop, s.If):
            return None
        if isinstance(loop.start, Const) and isinstance(loop.stop, Const):
            return None
        code = Builder(loop.at)
        with code.when(loop.stop - loop.start < _SHORT):
            with code.block("short") as done, code.count(0, _SHORT - 1, hint="unroll") as k:
                code.leave(done, loop.start + k >= loop.stop)
                code.assign(loop.counter, loop.start + k)
                code.emit(*loop.body)
        with code.otherwise():
            long, other = replace(loop, hint="sums"), replace(loop, hint="vector")
            code.emit(s.If(loop.stop - loop.start >= _LONG, (long,), (other,)) if sums_loosely(loop) else other)
        return code.body

    def visit(body: s.Body) -> s.Body:
        changed: list[s.Statement] = []
        for each in body:
            closed = isinstance(each, s.For) and each.hint.startswith(("cold", "lanes"))
            changed += (each,) if closed else change(each) or (with_bodies(each, visit),)
        return tuple(changed)

    return visit(body)
