"""Which names some Python code reads before it assigns them."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

Names = frozenset[str]
AnyLoop = ast.For | ast.While
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Goes through some code, but not into the functions and classes that it defines."""
    for node in roots:
        yield node
        if not isinstance(node, SCOPES):
            yield from own_nodes(ast.iter_child_nodes(node))


def bound(roots: Iterable[ast.AST]) -> Names:
    """Finds the names that some code may assign or delete."""
    names: set[str | None] = set()
    for node in roots:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.comprehension):  # whose target is its own
            names |= bound([node.iter, *node.ifs])
        else:
            names |= {getattr(node, "name", None), getattr(node, "rest", None)}
            names |= set() if isinstance(node, SCOPES) else bound(ast.iter_child_nodes(node))
    return frozenset(filter(None, names))


def parameters(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> Names:
    return frozenset(each.arg for each in ast.iter_child_nodes(node.args) if isinstance(each, ast.arg))


def used(roots: Iterable[ast.AST]) -> Names:
    """Finds the names that some code may read, in itself or in what it defines."""
    names: set[str] = set()
    for node in roots:
        inner = used(ast.iter_child_nodes(node))
        if isinstance(node, ast.Name):
            names |= set() if isinstance(node.ctx, ast.Store) else {node.id}
        elif isinstance(node, ast.AugAssign):
            names |= inner | bound([node.target])
        elif isinstance(node, _COMPREHENSIONS):
            names |= inner - bound(each.target for each in node.generators) | used([node.generators[0].iter])
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            own = parameters(node) | bound(node.body if isinstance(node.body, list) else [node.body])
            shared = {name for each in ast.walk(node) if isinstance(each, ast.Nonlocal) for name in each.names}
            names |= inner - own | shared | used([node.args, *getattr(node, "decorator_list", ())])
        else:
            names |= inner
    return frozenset(names)


def captured(roots: Iterable[ast.AST]) -> Names:
    """Finds the names that functions and generators which some code makes could read at any later time."""
    return used(each for each in own_nodes(roots) if isinstance(each, (*SCOPES, ast.GeneratorExp)))


class _Ways(NamedTuple):
    """What is live where each kind of jump goes."""

    broken: Names = frozenset()
    continued: Names = frozenset()
    raised: Names = frozenset()  # or returned, past a `finally`
    swallowed: Names = frozenset()  # after a `with`, whose manager might end an error


class Liveness:
    """A name is live where its value may yet be read."""

    def __init__(self, body: Sequence[ast.stmt]) -> None:
        self.after: dict[AnyLoop, Names] = {}  # at its end, its `else` and its `break`
        self.in_handlers: dict[AnyLoop, Names] = {}
        self.at_start = self._before(body, frozenset(), _Ways())

    def _before(self, body: Sequence[ast.stmt], live: Names, ways: _Ways) -> Names:
        for node in reversed(body):
            live = self._statement(node, live, ways) | ways.raised | ways.swallowed
        return live

    def _statement(self, node: ast.stmt, live: Names, ways: _Ways) -> Names:
        if isinstance(node, ast.Break | ast.Continue):
            return ways.broken if isinstance(node, ast.Break) else ways.continued
        if isinstance(node, ast.Return | ast.Raise):
            return used([node])
        if isinstance(node, ast.If):
            return used([node.test]) | self._before(node.body, live, ways) | self._before(node.orelse, live, ways)
        if isinstance(node, AnyLoop):
            return self._loop(node, live, ways)
        if isinstance(node, ast.Assign):
            return live - _surely_bound(node.targets) | used([node])
        if isinstance(node, ast.AnnAssign) and node.value:
            return live - _surely_bound([node.target]) | used([node.target, node.value])
        if isinstance(node, ast.FunctionDef):
            return live - {node.name} | used([node])
        return self._compound(node, live, ways)

    def _loop(self, node: AnyLoop, live: Names, ways: _Ways) -> Names:
        ended = self._before(node.orelse, live, ways)
        self.after[node], self.in_handlers[node] = live | ended, ways.raised
        head = ended if isinstance(node, ast.For) else ended | used([node.test])
        while True:
            start = self._before(node.body, head, ways._replace(broken=live, continued=head))
            if isinstance(node, ast.For):
                start = start - _surely_bound([node.target]) | used([node.target])
            if start <= head:
                return head | used([node.iter]) if isinstance(node, ast.For) else head
            head |= start

    def _compound(self, node: ast.stmt, live: Names, ways: _Ways) -> Names:
        """Takes it that any part of a `try`, a `with` or a `match` may come after any other."""
        parts = [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.ExceptHandler | ast.match_case)]
        blocks = [getattr(each, name, []) for each in (node, *parts) for name in ("body", "orelse", "finalbody")]
        if isinstance(node, SCOPES) or not any(blocks):
            return live | used([node])
        heads = (each for part in (node, *parts) for each in ast.iter_child_nodes(part))
        live |= used(each for each in heads if not isinstance(each, ast.stmt) and each not in parts)
        later = live | used(each for block in blocks[1:] for each in block)
        if isinstance(node, ast.Match):
            later = live
        elif isinstance(node, ast.Try | ast.TryStar):
            jumps = ways._replace(swallowed=frozenset())  # a `with` further out is not taken to mean to go on
            caught = [self._before(each.body, live, jumps) for each in node.handlers]
            finally_ = self._before(node.finalbody, frozenset(), jumps)
            ways = ways._replace(raised=ways.raised.union(used([*parts, *node.finalbody]), finally_, *caught))
        elif isinstance(node, ast.With | ast.AsyncWith):
            is_meant = any("suppress(" in ast.unparse(each.context_expr) for each in node.items)
            ways = (
                ways._replace(raised=ways.raised | live) if is_meant else ways._replace(swallowed=ways.swallowed | live)
            )
        return live.union(*(self._before(block, later, ways) for block in blocks))


def _surely_bound(targets: Iterable[ast.expr]) -> Names:
    names: set[str] = set()
    for each in targets:
        if isinstance(each, ast.Name):
            names.add(each.id)
        elif isinstance(each, ast.Tuple | ast.List | ast.Starred):
            names |= _surely_bound([each.value] if isinstance(each, ast.Starred) else each.elts)
    return frozenset(names)
