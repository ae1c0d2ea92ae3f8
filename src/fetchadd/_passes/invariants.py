"""Does once what every round of a loop would do alike. LLVM cannot, since a failed check might come first."""

from collections.abc import Callable
from dataclasses import replace

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Expr, Var
from fetchadd._ir.rewrite import (
    all_nodes,
    assigned,
    dominating,
    escapes,
    find,
    nodes,
    read,
    rewrite,
    size,
    walk,
    written_arrays,
)

_HARMLESS = (s.Assign, s.Load, s.If, s.Fail)
_LARGEST = 400


def hoist_invariants(body: s.Body) -> s.Body:
    """For a kernel whose arrays do not overlap, and that has no ordered atomics."""
    uses = read(body)

    def change(loop: s.Statement) -> s.Body | None:
        if not isinstance(loop, s.For) or size(loop.body) > _LARGEST:
            return None
        inside = read([loop])
        sealed = all(inside[var] >= uses[var] for var in assigned([loop]))
        moved = hoist(loop.body, loop.counter, lambda rest: (replace(loop, body=rest),), sealed)
        return (s.If(loop.start < loop.stop, moved),) if find(moved[:-1], s.Load) else None

    return rewrite(body, change)


def hoist(body: s.Body, counter: Var, repeat: Callable[[s.Body], s.Body], sealed: bool = True) -> s.Body:
    """`repeat(body)`, which must run at least once, after the first statements of `body` that do not depend on it.

    `sealed` says that none of the loop's variables is read afterwards, so that a loop with no effect may be skipped.
    """
    front: list[s.Statement] = []
    rest: list[s.Statement] = []
    counts, written = assigned(body), written_arrays(body)
    varying: set[Expr] = {counter, *counts}  # until their assignment has been moved
    for at, statement in enumerate(body):
        own = assigned([statement])
        if isinstance(statement, s.If) and at == len(body) - 1 and not (statement.otherwise or statement.rare):
            settled = sealed and assigned(front).keys().isdisjoint(assigned([*rest, statement]))
            if settled and varying.isdisjoint(nodes(statement.condition)) and all(type(e) is s.Assign for e in rest):
                return (*front, s.If(statement.condition, hoist((*rest, *statement.body), counter, repeat)))
        if escapes([statement]) or not all(isinstance(each, _HARMLESS) for each in walk([statement])):
            rest += body[at:]
            break
        inputs = set(all_nodes([statement]))
        fresh = not any(load.place.array in written for load in find([statement], s.Load))
        untouched = set(all_nodes(rest)).isdisjoint(own) and assigned(rest).keys().isdisjoint(own)
        if fresh and untouched and varying.isdisjoint(inputs - dominating((statement,))):
            front.append(statement)
            varying -= own.keys()
        else:
            rest.append(statement)
            varying.update(own)
    # A variable that the loop assigns again would carry its value over to the next round.
    return repeat(body) if assigned(front).keys() & assigned(rest).keys() else (*front, *repeat(tuple(rest)))
