"""Makes a function of one loop. Its parameters are the names that the loop reads, and each `return` is a way out."""

import ast
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

from fetchadd._loops.names import SCOPES, AnyLoop, Liveness, Names, bound, own_nodes, used

N = TypeVar("N", bound=ast.AST)
ENDED, BROKEN = 0, 1  # the first two ways out; the others are the loop's own `return`s
PREFIX = "_fetchadd_"  # of the names that are no user's
_ITERATORS = ("range", "prange", "ndindex", "product", "enumerate", "zip", "reversed")


class Scope(NamedTuple):
    """What is known of the function around a loop."""

    file: str
    body: list[ast.stmt]
    variables: Names  # its own, its closure's, and the globals that are passed to kernels
    shared: Names  # those that other code may read at any time
    declared: Names  # as global or nonlocal
    literals: Mapping[str, ast.expr]  # the variables that only ever have one constant value
    liveness: Liveness


def at(node: N, place: ast.AST) -> N:
    """Gives new code the position of the first line of some old code."""
    assert isinstance(place, ast.stmt | ast.expr)
    for each in ast.walk(node):
        if not hasattr(each, "lineno"):
            each.lineno = each.end_lineno = place.lineno  # type: ignore[attr-defined]
            each.col_offset = each.end_col_offset = place.col_offset  # type: ignore[attr-defined]
    return node


def statements(text: str, place: ast.AST) -> list[ast.stmt]:
    body = ast.parse(text).body
    for each in (node for statement in body for node in ast.walk(statement)):
        vars(each).pop("lineno", None)
    return [at(each, place) for each in body]


@dataclass
class Outline:
    node: AnyLoop
    scope: Scope
    number: int
    is_nested: bool

    def __post_init__(self) -> None:
        self.stored = bound([*self.node.body, self.node.target if isinstance(self.node, ast.For) else self.node.test])
        # Python evaluates what the loop goes over, once, whichever of the two then runs it.
        self.parts: dict[str, ast.expr] = {}
        self.iterable = self._of_parts(self.node.iter) if isinstance(self.node, ast.For) else None
        self.returns = [each for each in own_nodes(self.node.body) if isinstance(each, ast.Return)]
        self.breaks = list(_breaks(self.node.body))
        wanted = self.scope.liveness.after[self.node] | self.scope.shared | used(self.returns)
        self.outputs = sorted(self.stored & wanted)

    def _of_parts(self, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] in _ITERATORS:
            keywords = [ast.keyword(each.arg, self._of_parts(each.value)) for each in node.keywords]
            return at(ast.copy_location(ast.Call(node.func, [*map(self._of_parts, node.args)], keywords), node), node)
        if isinstance(node, ast.Starred):
            return ast.copy_location(ast.Starred(self._of_parts(node.value), ast.Load()), node)
        if isinstance(node, ast.Name) or is_literal(node):
            return node
        self.parts[name := f"{PREFIX}{self.number}_{len(self.parts)}"] = node
        return ast.copy_location(ast.Name(name, ast.Load()), node)

    @cached_property
    def _loop(self) -> AnyLoop:
        """The loop as its kernel has it."""
        returns = {id(each): at(ast.Return(ast.Constant(k)), each) for k, each in enumerate(self.returns, BROKEN + 1)}
        loop = deepcopy(self.node, returns | {id(self.node.orelse): []})
        if isinstance(loop, ast.For) and self.iterable:
            loop.iter = self.iterable
        return loop

    @cached_property
    def reads(self) -> Names:
        return Liveness([self._loop]).at_start

    @cached_property
    def inputs(self) -> list[str]:
        return [*self.parts, *sorted(self.reads & self.scope.variables - self.scope.literals.keys())]

    @cached_property
    def definition(self) -> ast.FunctionDef:
        (function,) = statements(f"def loop({', '.join(self.inputs)}): return {ENDED}", self.node)
        assert isinstance(function, ast.FunctionDef)
        loop, literals = deepcopy(self._loop), self.scope.literals
        _Flagger(self.flags).visit(loop)
        if self.breaks:
            loop.orelse, function.body = function.body, statements(f"return {BROKEN}", self.node)
        constants = [ast.Assign([ast.Name(name, ast.Store())], literals[name]) for name in self.reads & literals.keys()]
        function.body[:0] = *(at(each, self.node) for each in sorted(constants, key=ast.dump)), loop
        function.body[:0] = statements("\n".join(f"{flag} = False" for flag in self.flags.values()), self.node)
        return function

    @cached_property
    def obstacle(self) -> str:
        """Why the loop must stay in Python whatever its values, if it must."""
        for each in own_nodes(self.node.body):
            if isinstance(each, ast.Yield | ast.YieldFrom | ast.Await):
                return f"line {each.lineno} hands control to other code"
        inside = {*ast.walk(self.node)}
        elsewhere = used(each for each in own_nodes(self.scope.body) if isinstance(each, SCOPES) and each not in inside)
        for name in sorted(self.stored & elsewhere):
            return f"it assigns '{name}', which a function that is defined outside it reads"
        for name in sorted(self.stored & self.scope.liveness.in_handlers[self.node]):
            return f"it assigns '{name}', which is read after an error"
        return ""

    @cached_property
    def own_code(self) -> list[ast.AST]:
        """What is not in a loop within it."""

        def visit(nodes: list[ast.AST]) -> Iterator[ast.AST]:
            for each in nodes:
                if not isinstance(each, AnyLoop):
                    yield from (each, *visit([*ast.iter_child_nodes(each)]))

        return list(visit([*self.node.body]))

    @cached_property
    def read_by_element(self) -> Names:
        """The names that it goes through, or indexes with no slice, outside the loops within it."""
        indexed = [each for each in self.own_code if isinstance(each, ast.Subscript)]
        owners = [each.value for each in indexed if not any(isinstance(e, ast.Slice) for e in ast.walk(each.slice))]
        return used([*owners, *filter(None, [self.iterable])])

    @cached_property
    def rebound(self) -> Names:
        """The names that get other values than by an operator in place."""
        return bound(each for each in own_nodes(self.node.body) if isinstance(each, ast.Assign | ast.AnnAssign))

    @cached_property
    def augmented(self) -> Names:
        """The names to which it applies an operator in place."""
        return bound(each.target for each in own_nodes(self.node.body) if isinstance(each, ast.AugAssign))

    @cached_property
    def flags(self) -> dict[str, str]:
        """For each input that may come back as a new array, the variable that says whether it has been replaced."""
        names = self.fresh & self.rebound & {*self.inputs} & {*self.outputs}
        return {name: f"{PREFIX}new_{name}" for name in sorted(names)}

    @cached_property
    def fresh(self) -> Names:
        """The names to which the loop gives only arrays that nothing else refers to."""
        makers = [each for each in own_nodes(self.node.body) if _makes_new(each)]
        targets = {id(node) for each in makers for node in getattr(each, "targets", None) or [each.target]}  # type: ignore[attr-defined]
        others = (each for each in own_nodes([self.node]) if isinstance(each, ast.Name) and id(each) not in targets)
        return self.stored - bound(others)

    @cached_property
    def only_indexed(self) -> Names:
        """The names whose values are only indexed, measured or gone through, which a list shares with an array."""
        nodes, harmless = list(ast.walk(self._loop)), list[ast.AST]()
        for each in nodes:
            if isinstance(each, ast.Subscript) and not isinstance(each.slice, ast.Slice | ast.Tuple):
                harmless.append(each.value)
            elif isinstance(each, ast.For):
                harmless.append(each.iter)
            elif isinstance(each, ast.Call) and ast.unparse(each.func) in ("len", *_ITERATORS):
                harmless += each.args
        known = set(map(id, harmless))
        return frozenset(self.inputs) - {e.id for e in nodes if isinstance(e, ast.Name) and id(e) not in known}

    @cached_property
    def changed_in_place(self) -> Names:
        """The names of which the loop assigns an item or calls a method."""
        owners = [each.value for each in ast.walk(self._loop) if _may_change_its_owner(each)]  # type: ignore[attr-defined]
        return frozenset(each.id for each in owners if isinstance(each, ast.Name))


class _Flagger(ast.NodeTransformer):
    """Sets a name's flag after each assignment to it."""

    def __init__(self, flags: Mapping[str, str]) -> None:
        self.flags = flags

    def visit(self, node: ast.AST) -> ast.AST | list[ast.stmt]:
        if not isinstance(node, ast.Assign):
            return node if isinstance(node, SCOPES) else self.generic_visit(node)
        flags = (self.flags[name] for name in bound(node.targets) & self.flags.keys())
        return [node, *statements("\n".join(f"{flag} = True" for flag in flags), node)]


def _may_change_its_owner(node: ast.AST) -> bool:
    if isinstance(node, ast.Subscript):
        return not isinstance(node.ctx, ast.Load)
    return isinstance(node, ast.Attribute) and node.attr in ("append", "extend", "insert", "pop", "remove", "add")


def _makes_new(node: ast.AST) -> bool:
    if isinstance(node, ast.AugAssign):
        return True
    if not (isinstance(node, ast.Assign) and len(node.targets) == 1):
        return False
    makers = ("copy", "array", "zeros", "ones", "full")
    value = node.value
    return isinstance(value, ast.BinOp) or (isinstance(value, ast.Call) and getattr(value.func, "attr", "") in makers)


def is_literal(node: ast.AST) -> bool:
    if isinstance(node, ast.Tuple):
        return all(map(is_literal, node.elts))
    return isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant)


def _breaks(body: list[ast.stmt]) -> Iterator[ast.Break]:
    """Finds those that leave the loop whose body this is."""
    for node in body:
        if isinstance(node, ast.Break):
            yield node
        elif isinstance(node, AnyLoop):
            yield from _breaks(node.orelse)
        elif not isinstance(node, SCOPES):
            yield from _breaks([*ast.iter_child_nodes(node)])  # type: ignore[list-item]
