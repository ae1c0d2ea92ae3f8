"""Removes assignments that nothing needs, and marks atomics whose old value is unused."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Expr
from fetchadd._ir.rewrite import expressions, nodes, rewrite, walk
from fetchadd._model.atomics import Op


def remove_dead_code(body: s.Body, wanted: Iterable[Expr] = ()) -> s.Body:
    """`wanted` are the variables that are read afterwards."""
    sources: defaultdict[Expr, list[Expr]] = defaultdict(list)
    pending = list(wanted)
    for statement in walk(body):
        destination = sources[statement.result] if isinstance(statement, s.Assign) else pending
        destination.extend(nodes(*expressions(statement)))
    live: set[Expr] = set()
    while pending:
        node = pending.pop()
        live.add(node)
        pending.extend(sources.pop(node, ()))

    def prune(statement: s.Statement) -> s.Body | None:
        if isinstance(statement, s.Assign) and statement.result not in live:
            return ()
        if isinstance(statement, s.If) and not (statement.body or statement.otherwise):
            return ()
        if isinstance(statement, s.Atomic) and statement.op is not Op.LOAD and live.isdisjoint(statement.results):
            return (replace(statement, results=()),)
        return None

    return rewrite(body, prune)
