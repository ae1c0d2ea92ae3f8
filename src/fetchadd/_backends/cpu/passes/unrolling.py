"""Spells out short loops, so that their updates can be held back and their indices are constants."""

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Apply, Const, Expr, Var
from fetchadd._ir.rewrite import assigned, contains, definitions, find, read, renamed, rewrite, size, walk
from fetchadd._model.dtypes import INT64

_MOST_ROUNDS = 4
_LARGEST = 64  # statements, once unrolled


def unroll(body: s.Body) -> s.Body:
    known, uses, changing = definitions(body), read(body) + assigned(body), assigned(body)

    def terms(expr: Expr, depth: int = 0) -> dict[object, int]:
        """As a sum of multiples of values that do not change, with the constant under None."""
        if isinstance(expr, Const):
            return {None: int(expr.value)}
        if isinstance(expr, Var) and expr in known and depth < 8:
            return terms(known[expr], depth + 1)
        if isinstance(expr, Apply) and expr.dtype is INT64 and expr.op in ("add", "multiply"):
            a, b = (terms(arg, depth) for arg in expr.args)
            if expr.op == "add":
                return {key: a.get(key, 0) + b.get(key, 0) for key in a | b}
            a, b = (a, b) if set(b) == {None} else (b, a)
            if set(b) == {None}:
                return {key: each * b[None] for key, each in a.items()}
        return {expr if changing[expr] <= 1 else object(): 1}  # type: ignore[index]

    innermost = {loop for loop in find(body, s.For) if not contains(loop.body, s.For, s.Loop)}
    innermost -= {inner for loop in walk(body) if isinstance(loop, s.For | s.Loop) for inner in walk(loop.body)}

    def change(loop: s.Statement) -> s.Body | None:
        if not isinstance(loop, s.For) or loop not in innermost:
            return None
        start, stop = terms(loop.start), terms(loop.stop)
        rounds = stop.pop(None, 0) - start.pop(None, 0)
        if start != stop or not 0 < rounds <= _MOST_ROUNDS or rounds * size(loop.body) > _LARGEST:
            return None
        inside = read([loop]) + assigned([loop])
        own = [var for var in assigned([loop]) if inside[var] >= uses[var]]
        copies: list[s.Statement] = []
        for k in range(rounds):
            copies += renamed((s.Assign(loop.counter, loop.start + k), *loop.body), own)
        # A range whose end has wrapped is empty.
        return (
            tuple(copies)
            if isinstance(loop.start, Const)
            else (s.If(loop.stop <= loop.start, (), tuple(copies), rare=True),)
        )

    return rewrite(body, change)
