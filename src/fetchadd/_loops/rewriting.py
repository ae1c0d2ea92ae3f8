"""Compiles a function again, with each of its loops offered to a `Loop` before Python runs it."""

import ast
from collections.abc import Callable
from copy import copy
from types import CellType, FunctionType, ModuleType

import numpy as np

from fetchadd._frontend.source import compiled
from fetchadd._frontend.values import Unbound
from fetchadd._loops.names import SCOPES, AnyLoop, Liveness, bound, captured, own_nodes, parameters, used
from fetchadd._loops.outlining import BROKEN, ENDED, PREFIX, Outline, Scope, at, is_literal, statements

Attempt = Callable[..., tuple[object, ...] | None]  # gives the way out and the outputs, or None if Python must run it
_UNBOUND, _FOUND = f"{PREFIX}unbound", f"{PREFIX}found"
_CONSTANTS = (ModuleType, int, float, complex, str, np.generic, np.dtype, tuple, type(None))
_INSPECTING = {"locals", "vars", "eval", "exec"}


def scope_of(function: FunctionType, node: ast.FunctionDef) -> Scope:
    declared = {
        name for each in own_nodes(node.body) if isinstance(each, ast.Global | ast.Nonlocal) for name in each.names
    }
    own, mentioned = parameters(node) | bound(node.body), used(node.body)
    # Other globals are constants of the kernel, as they are for any kernel.
    found = {name: function.__globals__[name] for name in mentioned & function.__globals__.keys()}
    passed = {name for name, each in found.items() if not (isinstance(each, _CONSTANTS) or callable(each))}
    shared = own if mentioned & _INSPECTING else captured(node.body) | declared
    literals = {}
    for each in node.body:
        if isinstance(each, ast.Assign) and len(each.targets) == 1 and isinstance(name := each.targets[0], ast.Name):
            others = [other for other in node.body if other is not each]
            is_first = name.id not in used(node.body[: node.body.index(each)])
            if is_literal(each.value) and is_first and name.id not in bound(others) | parameters(node) | shared:
                literals[name.id] = each.value
    variables = own | declared | passed | {*function.__code__.co_freevars}
    return Scope(
        function.__code__.co_filename, node.body, variables, shared, frozenset(declared), literals, Liveness(node.body)
    )


def rewritten(function: FunctionType, node: ast.FunctionDef, attempt_of: Callable[[Outline], Attempt]) -> FunctionType:
    rewriter, changed = _Rewriter(scope_of(function, node), attempt_of), copy(node)
    changed.body, changed.decorator_list = rewriter.block(node.body, False), []
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    cells |= {name: CellType(each) for name, each in (rewriter.attempts | {_UNBOUND: Unbound}).items()}
    code = compiled(changed, function.__code__, cells)
    closure = tuple(cells[name] for name in code.co_freevars)
    made = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    made.__kwdefaults__, made.__qualname__ = function.__kwdefaults__, function.__qualname__
    return made


class _Rewriter:
    """It leaves the tree as it is, since other code has that too."""

    def __init__(self, scope: Scope, attempt_of: Callable[[Outline], Attempt]) -> None:
        self.scope, self.attempt_of = scope, attempt_of
        self.attempts: dict[str, object] = {}

    def block(self, body: list[ast.stmt], is_nested: bool) -> list[ast.stmt]:
        return [new for node in body for new in self._statement(node, is_nested)]

    def _statement(self, node: ast.stmt, is_nested: bool) -> list[ast.stmt]:
        if isinstance(node, AnyLoop):
            return self._offered(Outline(node, self.scope, len(self.attempts), is_nested))
        return [node if isinstance(node, SCOPES) else self._with_blocks(node, is_nested)]  # type: ignore[list-item]

    def _with_blocks(self, node: ast.AST, is_nested: bool) -> ast.AST:
        changed = copy(node)
        for name, value in ast.iter_fields(node):
            if name in ("body", "orelse", "finalbody"):
                setattr(changed, name, self.block(value, is_nested))
            elif name in ("handlers", "cases"):
                setattr(changed, name, [self._with_blocks(each, is_nested) for each in value])
        return changed

    def _offered(self, outline: Outline) -> list[ast.stmt]:
        node, attempt = outline.node, f"{PREFIX}{outline.number}"
        self.attempts[attempt] = self.attempt_of(outline)
        in_python = copy(node)
        in_python.body, in_python.orelse = self.block(node.body, True), self.block(node.orelse, outline.is_nested)
        if isinstance(in_python, ast.For) and outline.iterable:
            in_python.iter = outline.iterable
        code: list[ast.stmt] = [ast.Assign([ast.Name(name, ast.Store())], e) for name, e in outline.parts.items()]
        given = [name if name in outline.parts else f"{PREFIX}of_{name}" for name in outline.inputs]
        for name, own in zip(outline.inputs, given, strict=True):
            if name is not own:
                code += statements(f"try: {own} = {name}\nexcept NameError: {own} = {_UNBOUND}", node)
        code += statements(f"{_FOUND} = {attempt}({', '.join(given)})", node)
        if held := [each for each in given if each not in outline.parts]:  # so that no array lives longer for it
            code += statements(f"del {', '.join(held)}", node)
        choice = ast.If(ast.Name(_FOUND, ast.Load()), self._taking_over(outline, in_python.orelse), [in_python])
        return [at(each, node) for each in (*code, choice)]

    def _taking_over(self, outline: Outline, orelse: list[ast.stmt]) -> list[ast.stmt]:
        """Writes what goes on from where the compiled loop has stopped."""
        code = statements("pass", outline.node)
        for k, name in enumerate(outline.outputs, 1):
            code += statements(f"if {_FOUND}[{k}] is not {_UNBOUND}: {name} = {_FOUND}[{k}]", outline.node)
        ways: list[tuple[int, list[ast.stmt]]] = [(k, [each]) for k, each in enumerate(outline.returns, BROKEN + 1)]
        for way, block in [*ways, (ENDED, orelse)] if orelse else ways:
            (test,) = statements(f"if {_FOUND}[0] == {way}: pass", outline.node)
            code.append(ast.If(test.test, block, []))  # type: ignore[attr-defined]
        return code
