"""Finds the loops that only another work-item can end. This reads the code, since a lucky schedule hides the wait."""

from collections import defaultdict

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Const, Expr, Memory
from fetchadd._ir.rewrite import accesses, contains, escapes, expressions, find, nodes, reached, results, walk, writes
from fetchadd._model.atomics import Op

# Repeating one of these with the same operands changes nothing more.
_POLLS = {Op.LOAD, Op.EXCHANGE, Op.COMPARE_EXCHANGE, Op.OR, Op.AND, Op.MIN, Op.MAX}


def waits(body: s.Body) -> dict[s.Statement, s.Statement]:
    """Each such loop, with the read that it polls."""
    return {loop: poll for loop in find(body, s.Loop) if (poll := _poll(loop))}


def _poll(loop: s.Loop) -> s.Statement | None:
    if contains(loop.body, s.Barrier) or any(isinstance(each, s.Break) for each in loop.body):
        return None
    makers: defaultdict[Expr, list[s.Statement]] = defaultdict(list)
    for statement in walk(loop.body):
        for result in results(statement):
            makers[result].append(statement)

    def inputs(statement: s.Statement) -> list[s.Statement]:
        made = [maker for node in nodes(*expressions(statement)) for maker in makers[node]]
        return made + [each for each in branches if statement in inside[each] and not isinstance(statement, s.Access)]

    def sources(statement: s.Statement) -> set[s.Statement]:
        return set(reached(inputs(statement), inputs))

    branches, exits = [each for each in walk(loop.body) if isinstance(each, s.If | s.For)], escapes(loop.body)
    inside = {each: set(walk([each])) - {each} for each in branches}
    deciding = {each for jump in find(loop.body, s.Break) if jump.label in exits for each in sources(jump)}
    reads = [each for each in accesses(loop.body) if each in deciding and each.place.array.memory is not Memory.PRIVATE]
    consulted = [each for each in deciding if isinstance(each, s.Access)]
    makes_progress = (
        any(each in sources(each) for each in deciding)
        or any(isinstance(each, s.Update) or (isinstance(each, s.Atomic) and not _only_polls(each)) for each in reads)
        # One read of an array that feeds another is a retry loop, or a walk along links.
        or any(
            isinstance(source, s.Access) and source.place.array is each.place.array
            for each in reads
            for source in sources(each)
        )
        or any(
            writes(each)
            and each not in reads
            and any(_may_meet(each, read) for read in consulted)
            and not _then_leaves(each, loop)
            for each in accesses(loop.body)
        )
    )
    return None if makes_progress or not reads else reads[-1]


def _only_polls(atomic: s.Atomic) -> bool:
    return atomic.op in _POLLS or all(isinstance(each, Const) and not each.bits for each in atomic.operands)


def _may_meet(a: s.Access, b: s.Access) -> bool:
    for one, other in zip(a.place.indices, b.place.indices, strict=False):
        if isinstance(one, Const) and isinstance(other, Const):
            if one.value >= 0 and other.value >= 0 and one.value != other.value:
                return False
    return a.place.array is b.place.array


def _then_leaves(access: s.Statement, loop: s.Loop) -> bool:
    """As the unlock does in `while True: if try_lock(): ...; unlock(); break`."""
    exits = escapes(loop.body)
    arms = (arm for each in find(loop.body, s.If) for arm in (each.body, each.otherwise) if arm and access in walk(arm))
    return any(isinstance(arm[-1], s.Break) and arm[-1].label in exits for arm in arms)
