"""Copies an innermost loop for each array that a name in it may have, so that no access branches."""

from dataclasses import replace

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Apply, Const, Expr, Var
from fetchadd._ir.rewrite import accesses, assigned, contains, find, rewrite, size, with_bodies

_LARGEST = 800  # statements in all the copies together


def unswitch(body: s.Body) -> s.Body:
    """Loops that have a hint are already as they should be."""

    def visit(each: s.Statement) -> s.Statement:
        if isinstance(each, s.For) and each.hint not in ("", "items"):
            return each
        if isinstance(each, s.For) and not (each.hint or contains(each.body, s.For, s.Loop)):
            changing = assigned([each])
            branches = (branch for branch in find(each.body, s.If) if accesses(branch.otherwise))
            tests = {key: e.condition for e in branches if (key := choice_of(e)) and key[0] not in changing}
            return _copies(each, list(tests.items())) if size(each.body) << len(tests) <= _LARGEST else each
        return with_bodies(each, unswitch)

    return tuple(map(visit, body))


def choice_of(branch: s.Statement) -> tuple[Var, int] | None:
    """Matches a branch on whether a variable has a constant's value."""
    if isinstance(branch, s.If) and isinstance(test := branch.condition, Apply) and test.op == "eq":
        if isinstance(test.args[0], Var) and isinstance(test.args[1], Const):
            return test.args[0], test.args[1].bits
    return None


def _copies(loop: s.For, tests: list[tuple[tuple[Var, int], Expr]]) -> s.Statement:
    if not tests:
        return loop
    (key, condition), *rest = tests

    def side(holds: bool) -> s.Body:
        def change(each: s.Statement) -> s.Body | None:
            if isinstance(each, s.If) and choice_of(each) == key:
                return rewrite(each.body if holds else each.otherwise, change)
            return None

        return (_copies(replace(loop, body=rewrite(loop.body, change)), rest),)

    return s.If(condition, side(True), side(False), at=loop.at)
