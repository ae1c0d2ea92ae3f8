"""Walking and rebuilding the tree. These functions are the only ones that know every statement's fields."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, KeysView, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Apply, Array, Const, Expr, Memory, Var
from fetchadd._model.atomics import Op

S = TypeVar("S", bound=s.Statement)
T = TypeVar("T")

_EXPRESSIONS: dict[type, tuple[str, ...]] = {
    s.Assign: ("value",),
    s.Load: ("place",),
    s.Store: ("place", "value"),
    s.Prefetch: ("place",),
    s.Atomic: ("place", "operands"),
    s.Update: ("place", "new"),
    s.Collective: ("operands",),
    s.If: ("condition",),
    s.For: ("start", "stop"),
    s.Require: ("value",),
    s.Fail: ("value",),
}
_BODIES: dict[type, tuple[str, ...]] = {
    s.If: ("body", "otherwise"),
    s.Block: ("body",),
    s.Loop: ("body",),
    s.For: ("body",),
    s.Update: ("body",),
}


def bodies(statement: s.Statement) -> list[s.Body]:
    return [getattr(statement, name) for name in _BODIES.get(type(statement), ())]


def walk(body: Iterable[s.Statement]) -> Iterator[s.Statement]:
    """Every statement, parents first, in source order."""
    pending = list(body)[::-1]
    while pending:
        statement = pending.pop()
        yield statement
        for name in reversed(_BODIES.get(type(statement), ())):
            pending += getattr(statement, name)[::-1]


def size(body: Iterable[s.Statement]) -> int:
    return sum(1 for _ in walk(body))


def find(body: Iterable[s.Statement], kind: type[S]) -> list[S]:
    return [statement for statement in walk(body) if isinstance(statement, kind)]


def contains(body: Iterable[s.Statement], *kinds: type) -> bool:
    return any(isinstance(statement, kinds) for statement in walk(body))


def expressions(statement: s.Statement) -> Iterator[Expr]:
    """The expressions that the statement itself evaluates."""
    for name in _EXPRESSIONS.get(type(statement), ()):
        field = getattr(statement, name)
        yield from field.indices if name == "place" else field if name == "operands" else (field,)


def nodes(*roots: Expr) -> Iterator[Expr]:
    pending = list(roots)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, Apply):
            pending.extend(node.args)


def all_nodes(body: Iterable[s.Statement]) -> Iterator[Expr]:
    for statement in walk(body):
        yield from nodes(*expressions(statement))


def reached(start: Iterable[T], following: Callable[[T], Iterable[T]]) -> KeysView[T]:
    """All that a graph leads to from `start`, that included, in the order in which it is found."""
    found = dict.fromkeys(start)
    pending = list(found)
    while pending:
        fresh = [each for each in following(pending.pop()) if each not in found]
        found |= dict.fromkeys(fresh)
        pending += fresh
    return found.keys()


def results(statement: s.Statement) -> tuple[Var, ...]:
    """The variables that the statement itself assigns."""
    if isinstance(statement, s.Assign | s.Load | s.Update | s.Collective):
        return (statement.result,)
    if isinstance(statement, s.For):
        return (statement.counter,)
    return statement.results if isinstance(statement, s.Atomic) else ()


def assigned(body: Iterable[s.Statement]) -> Counter[Var]:
    return Counter(result for statement in walk(body) for result in results(statement))


def read(body: Iterable[s.Statement]) -> Counter[Var]:
    return Counter(node for node in all_nodes(body) if isinstance(node, Var))


def definitions(body: s.Body) -> dict[Var, Expr]:
    """The value of each variable that has just one assignment."""
    counts = assigned(body)
    return {each.result: each.value for each in find(body, s.Assign) if counts[each.result] == 1}


def dominating(body: s.Body) -> set[Var]:
    """The variables that have one plain assignment or load, which every path to a use has just passed."""
    counts, live, escaped = assigned(body), set[Var](), set[Expr]()
    found = {each.result for each in walk(body) if isinstance(each, s.Assign | s.Load) and counts[each.result] == 1}

    def visit(body: s.Body) -> None:
        for statement in body:
            escaped.update(node for node in nodes(*expressions(statement)) if node in found and node not in live)
            for inner in bodies(statement):
                visit(inner)
            live.update(results(statement))
        for statement in body:
            live.difference_update(results(statement))

    visit(body)
    return found - escaped


def always_runs(loop: s.Statement) -> bool:
    """Tells whether it is a loop between constants that has at least one round."""
    if not (isinstance(loop, s.For) and isinstance(loop.start, Const) and isinstance(loop.stop, Const)):
        return False
    return bool(loop.start.value < loop.stop.value)


def carried(body: s.Body) -> set[Var]:
    """The variables that some path reads before it has assigned them."""
    found: set[Var] = set()
    exits: dict[s.Label, list[set[Var]]] = {}

    def visit(body: s.Body, sure: set[Var]) -> list[set[Var]]:
        """What is assigned at its end, unless that is never reached."""
        for each in body:
            found.update(node for node in nodes(*expressions(each)) if isinstance(node, Var) and node not in sure)
            ends = [end for part in bodies(each) for end in visit(part, sure | {*results(each)})]
            if isinstance(each, s.Break):
                exits.setdefault(each.label, []).append(sure)
            if isinstance(each, s.Block):
                ends += exits.pop(each.label, [])
            if isinstance(each, s.Break | s.Loop) or (isinstance(each, s.If | s.Block) and not ends):
                return []
            if isinstance(each, s.If | s.Block) or (ends and always_runs(each)):
                sure = set.intersection(*ends)
            elif not isinstance(each, s.For):
                sure.update(results(each))
        return [sure]

    visit(body, set())
    return found


def accesses(body: Iterable[s.Statement]) -> list[s.Access]:
    return [statement for statement in walk(body) if isinstance(statement, s.Access)]


def writes(access: s.Access) -> bool:
    return not (isinstance(access, s.Load) or (isinstance(access, s.Atomic) and access.op is Op.LOAD))


def written_arrays(body: s.Body) -> set[Array]:
    return {access.place.array for access in accesses(body) if writes(access)}


def declared_arrays(body: s.Body) -> list[Array]:
    """The local and private arrays in use, in order of first use."""
    arrays = dict.fromkeys(access.place.array for access in accesses(body))
    return [array for array in arrays if array.memory is not Memory.GLOBAL]


def escapes(body: Iterable[s.Statement]) -> set[s.Label]:
    """The labels outside `body` that it breaks to."""
    statements = list(walk(body))
    inner = {each.label for each in statements if isinstance(each, s.Block)}
    return {each.label for each in statements if isinstance(each, s.Break)} - inner


def with_bodies(statement: S, change: Callable[[s.Body], s.Body]) -> S:
    changes: dict[str, Any] = {}
    for name in _BODIES.get(type(statement), ()):
        if (new := change(old := getattr(statement, name))) != old:
            changes[name] = new
    return replace(statement, **changes) if changes else statement


def rewrite(body: s.Body, change: Callable[[s.Statement], Iterable[s.Statement] | None]) -> s.Body:
    """Replaces each statement, innermost first, with what `change` returns; None keeps it."""

    def visit(body: s.Body) -> s.Body:
        changed: list[s.Statement] = []
        for statement in body:
            statement = with_bodies(statement, visit)
            replacement = change(statement)
            changed.extend((statement,) if replacement is None else replacement)
        return tuple(changed)

    return visit(body)


def transform(expr: Expr, change: Callable[[Expr], Expr | None]) -> Expr:
    """Replaces each node, innermost first, with what `change` returns; None keeps it."""
    if isinstance(expr, Apply):
        args = tuple(transform(arg, change) for arg in expr.args)
        if args != expr.args:
            expr = Apply(expr.op, args, expr.dtype)
    return change(expr) or expr


def inline(expr: Expr, known: Mapping[Var, Expr], limit: int = 32) -> Expr | None:
    """`expr` with the variables in `known` spelt out, unless it would be large or could trap where it is moved to."""

    def visit(node: Expr) -> Expr:
        nonlocal limit
        limit -= 1
        if limit < 0:
            return node
        if isinstance(node, Apply):
            limit = -1 if node.op in ("quotient", "rest") else limit
            return Apply(node.op, tuple(map(visit, node.args)), node.dtype)
        return visit(known[node]) if isinstance(node, Var) and node in known else node

    formula = visit(expr)
    return formula if limit >= 0 else None


def with_expressions(statement: S, change: Callable[[Expr], Expr | None]) -> S:
    """Transforms each node of the expressions that the statement itself evaluates."""
    return with_operands(statement, lambda expr: transform(expr, change))


def with_operands(statement: S, change: Callable[[Expr], Expr]) -> S:
    """Replaces each of those expressions as a whole."""
    changes: dict[str, Any] = {}
    for name in _EXPRESSIONS.get(type(statement), ()):
        field = getattr(statement, name)
        old = field.indices if name == "place" else field if name == "operands" else (field,)
        new = tuple(map(change, old))
        if new != old:
            changes[name] = replace(field, indices=new) if name == "place" else new if name == "operands" else new[0]
    return replace(statement, **changes) if changes else statement


def substitute(body: s.Body, change: Callable[[Expr], Expr | None]) -> s.Body:
    return rewrite(body, lambda statement: (with_expressions(statement, change),))


def renamed(body: s.Body, variables: Iterable[Var]) -> s.Body:
    """A copy of `body` with statements and labels of its own, and new variables in place of `variables`."""
    fresh: dict[Any, Any] = {var: Var(var.name, var.dtype) for var in variables}
    fresh |= {block.label: s.Label(block.label.name) for block in find(body, s.Block)}

    def change(statement: s.Statement) -> s.Body:
        changes: dict[str, Any] = {}
        for name in ("result", "counter", "label"):
            if (old := getattr(statement, name, None)) in fresh:
                changes[name] = fresh[old]
        if isinstance(statement, s.Atomic):
            changes["results"] = tuple(fresh.get(result, result) for result in statement.results)
        return (replace(with_expressions(statement, fresh.get), **changes),)

    return rewrite(body, change)
