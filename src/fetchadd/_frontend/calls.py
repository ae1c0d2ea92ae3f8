"""The syntax walk, for calls and comprehensions."""

import ast
import inspect
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache, partial
from inspect import Parameter, Signature
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from fetchadd._frontend import (
    arrays,
    attributes,
    groups,
    linear_algebra,
    memory,
    messages,
    numba_rules,
    random_numbers,
    reductions,
    scalar_functions,
    sequences,
    source,
)
from fetchadd._frontend import complex_numbers as c
from fetchadd._frontend import views as v
from fetchadd._frontend.context import Handler
from fetchadd._frontend.expressions import Expressions
from fetchadd._frontend.joins import Binding
from fetchadd._frontend.memory import Reference
from fetchadd._frontend.numba_rules import Dispatcher
from fetchadd._frontend.values import Builtin, Function, Listed, Method, Rejected, Result, Value, describe, is_complex
from fetchadd._frontend.variables import Frame

CALL_LIMIT = 32  # calls within calls, which bounds recursion

_OF_NUMBERS = scalar_functions.HANDLERS | c.HANDLERS
_HANDLERS = dict(_OF_NUMBERS)
for _module in (arrays, groups, linear_algebra, memory, messages, random_numbers, reductions, sequences):
    _HANDLERS |= _module.HANDLERS
_TYPED_BY_NUMBA = {*_OF_NUMBERS, *reductions.HANDLERS, *linear_algebra.HANDLERS}

# Python's own reductions, as loops. The generator's clauses go in place of `loop`, around its one statement.
_FOLDS: dict[Hashable, str] = {
    sum: "def sum(_total):\n  for _item in loop: _total = _total + _item\n  return _total",
    math.prod: "def prod(_total):\n  for _item in loop: _total = _total * _item\n  return _total",
    any: "def any():\n  for _item in loop:\n    if _item: return True\n  return False",
    all: "def all():\n  for _item in loop:\n    if not _item: return False\n  return True",
}
for _pick, _beats in ((min, "<"), (max, ">")):
    _FOLDS[_pick] = (
        f"def {_pick.__name__}(_best, _seen):\n  for _item in loop:\n"
        f"    if not _seen or _item {_beats} _best: _best = _item\n    _seen = True\n"
        "  if not _seen: raise error('the generator is empty')\n  return _best"
    )
_STARTS: dict[Hashable, int] = {sum: 0, math.prod: 1}  # the folds that take a start, and its default
_signature = cache(inspect.signature)


def _fold_sum(iterable: Iterable[float], start: float = 0) -> float:
    return sum((item for item in iterable), start)


def _fold_prod(iterable: Iterable[float], *, start: float = 1) -> float:
    return math.prod((item for item in iterable), start=start)


def _fold_any(iterable: Iterable[object]) -> bool:
    return any(item for item in iterable)


def _fold_all(iterable: Iterable[object]) -> bool:
    return all(item for item in iterable)


def _fold_extreme(pick: Callable[[float, float], float], array: Sequence[float]) -> float:
    best = array[0]
    for item in array:
        best = pick(best, item)
    return best


_IN_KERNEL_CODE: dict[Any, Any] = {sum: _fold_sum, math.prod: _fold_prod, any: _fold_any, all: _fold_all}


class Calls(Expressions):
    snapshot: source.Text | None = None
    unused: ast.AST | None = None  # the expression that is a statement of its own

    def on_Call(self, node: ast.Call) -> Result:
        function = self.visit(node.func)
        if any(keyword.arg is None for keyword in node.keywords):
            raise Rejected("** arguments are not supported in a kernel", "Name each argument.")
        discarded, generator = node is self.unused, node.args[0] if node.args else None
        if not isinstance(generator, ast.GeneratorExp):
            arguments = self.spread(node.args)
        elif isinstance(function, Hashable) and function in _FOLDS and not (node.keywords and function in (min, max)):
            start = self.spread([*node.args[1:], *(keyword.value for keyword in node.keywords)])
            return self.fold(function, generator, start)
        elif function in (tuple, list, min, max):
            arguments = [self.on_ListComp(generator), *self.spread(node.args[1:])]
        else:
            arguments = self.visit(generator)
        keywords = {str(keyword.arg): self.visit(keyword.value) for keyword in node.keywords}
        try:
            self.discarded = discarded
            return self.call(function, arguments, keywords)
        except Rejected as rejection:
            culprits: dict[Any, ast.expr] = {keyword.arg: keyword.value for keyword in node.keywords}
            if handler := self.handler(function):
                culprits.update(zip(list(inspect.signature(handler).parameters)[1:], node.args, strict=False))
            raise self.error(culprits.get(rejection.argument, node), rejection) from None

    def handler(self, function: Value) -> Handler | None:
        if isinstance(function, Builtin):
            return function.handler
        if isinstance(function, Reference) and function.method:
            return memory.reference_method(function)
        if isinstance(function, type) and function.__module__.startswith("ml_dtypes"):
            return scalar_functions.from_ml_dtypes().get(function)
        return _HANDLERS.get(function) if callable(function) and isinstance(function, Hashable) else None

    def call(self, function: Value, arguments: list[Value], keywords: dict[str, Value]) -> Result:
        if function in (abs, len) and arguments and (own := attributes.special(self, arguments[0], function.__name__)):
            function, arguments = own, arguments[1:]
        if isinstance(function, Method):
            arguments, function = [function.owner, *arguments], function.function
        if function in (min, max) and len(arguments) == 1 and isinstance(arguments[0], v.View):
            function, arguments = _fold_extreme, [function, *arguments]
        if handler := self.handler(function):
            if self.in_numba and function in _TYPED_BY_NUMBA and not keywords:
                return self.typed(function, lambda *values: self.builtin(function, handler, [*values], {}), *arguments)
            return self.builtin(function, handler, arguments, keywords)
        if isinstance(function, type) and issubclass(function, tuple) and hasattr(function, "_fields"):
            return self.named_tuple(function, arguments, keywords)
        if numba_rules.is_dispatcher(function):
            return self.inline(function.py_func, arguments, keywords, function)
        if isinstance(function, BuiltinFunctionType):
            function = _IN_KERNEL_CODE.get(function, function)
        foreign = getattr(function, "__module__", None) or ""
        if isinstance(function, Function | FunctionType) and foreign.split(".")[0] != "numpy":
            return self.inline(function, arguments, keywords)
        advice = "A kernel can call plain Python functions, and those of math and NumPy that the manual lists."
        raise Rejected(f"{describe(function)} cannot be called in a kernel", advice)

    def builtin(self, function: Value, handler: Handler, arguments: list[Value], keywords: dict[str, Value]) -> Result:
        lasting = not isinstance(function, Reference | Builtin)
        try:
            signature = _signature(handler) if lasting else inspect.signature(handler)
            signature.bind(self, *arguments, **keywords)
        except TypeError as error:
            names = ", ".join(list(signature.parameters)[1:]) or "no arguments"
            what = describe(function) if lasting else "this method"
            raise Rejected(f"wrong arguments for {what}: {error}", f"It takes {names}.") from None
        if not lasting or (function not in _OF_NUMBERS and not isinstance(function, type)):
            return handler(self, *arguments, **keywords)

        def of_numbers(*values: Value) -> Result:
            chosen = c.OVERLOADS.get(function, handler) if any(map(is_complex, values)) else handler
            return chosen(self, *values[: len(arguments)], **dict(zip(keywords, values[len(arguments) :], strict=True)))

        values = [*arguments, *keywords.values()]
        if isinstance(function, type) and issubclass(function, np.generic) and len(values) == 1:
            if isinstance(values[0], v.View) and values[0].element == c.static_element(self, function):
                return values[0]  # NumPy makes no copy of an array that has the type already
        from_numpy = isinstance(function, np.ufunc) or function.__module__.split(".")[0] in ("numpy", "ml_dtypes")
        if function is not np.ndindex and (from_numpy or function in (abs, pow)):
            return arrays.elementwise(self, of_numbers, *values)
        if function is divmod and v.View in map(type, values):
            return tuple(arrays.arithmetic(self, op, *values) for op in ("floor_divide", "remainder"))
        return of_numbers(*(v.settled(self, each) for each in values))

    def named_tuple(self, kind: type, arguments: list[Value], keywords: dict[str, Value]) -> Result:
        if any("__new__" in vars(each) and "_fields" not in vars(each) for each in kind.__mro__[:-2]):
            raise Rejected(f"{describe(kind)} has a constructor of its own", "Use a plain named tuple.")
        try:
            return self.freeze(kind(*arguments, **keywords))
        except TypeError as error:
            raise Rejected(f"wrong arguments for {describe(kind)}: {error}", "Match its fields.") from None

    def capture(self, function: FunctionType) -> Function:
        self.constants.watching(function).attribute(function, "__code__")  # reloading tools replace it in place
        node, text = source.definition(function, self.snapshot)
        defaults: dict[str, Value] = {}
        if function.__defaults__:
            names = [argument.arg for argument in (*node.args.posonlyargs, *node.args.args)]
            values = self.constants.attribute(function, "__defaults__")
            defaults.update(zip(reversed(names), reversed(values), strict=False))
        for name in function.__kwdefaults__ or ():
            defaults[name] = self.constants.entry(function.__kwdefaults__ or {}, name)
        return Function(node, text, function, defaults)

    def inline(
        self,
        function: Function | FunctionType,
        arguments: list[Value],
        keywords: dict[str, Value],
        helper: Dispatcher | None = None,
    ) -> Result:
        """`helper` is what `numba.njit` made of the function, if that is what was called."""
        at, outside = self.code.at, isinstance(function, FunctionType)
        own = outside and (function.__module__ or "").startswith("fetchadd._frontend.")
        if isinstance(function, FunctionType):
            function = self.capture(function)
        name = getattr(function.node, "name", "lambda")
        if self.frame.depth >= CALL_LIMIT:
            problem = f"calls of '{name}' are nested past the limit of {CALL_LIMIT}"
            raise Rejected(problem, "Calls are inlined, so recursion must end on constants. Write a loop.")
        try:
            bound = signature(function).bind(*arguments, **keywords)
        except TypeError as error:
            raise Rejected(f"wrong arguments for '{name}': {error}", "Match the function's parameters.") from None
        given = set(bound.arguments)
        bound.apply_defaults()
        values = {k: self.constant(k, x) if outside and k not in given else x for k, x in bound.arguments.items()}
        if own:  # the compiler's own kernel code is no place to send a user to
            function = Function(function.node, source.Pinned(function.text.file, (), at), function.outer)
        frame = Frame.of(function, self.frame.depth + 1, helper or self.frame.helper)
        declared = helper and numba_rules.declared(self, helper, [*values.values()])
        for (name, value), kind in zip([*values.items()], declared.args if declared else (), strict=False):
            values[name] = value if isinstance(value, v.View) else numba_rules.converted(self, value, kind)
        result = self.within(frame, lambda: self.enter(values))
        result = numba_rules.converted(self, result, declared.return_type) if declared else result
        return numba_rules.as_python(self, result) if helper and not self.in_numba else result

    def within(self, frame: Frame, walk: Callable[[], Value]) -> Result:
        caller, self.frame = self.frame, frame
        try:
            return walk()
        finally:
            self.frame = caller

    def enter(self, arguments: dict[str, Value]) -> Result:
        raise NotImplementedError

    def assign(self, target: ast.expr, value: Value) -> None:
        raise NotImplementedError

    def scope(self, template: str, at: ast.expr) -> Frame:
        """Makes a comprehension's frame, as for a function defined here. Its own names cannot clash with the user's."""
        node = ast.parse(template).body[0]
        assert isinstance(node, ast.FunctionDef)
        for each in ast.walk(node):
            ast.copy_location(each, at)
            for field in ("id", "arg"):
                if hasattr(each, field):
                    setattr(each, field, f".{getattr(each, field)}")
        frame = Frame.of(Function(node, self.frame.function.text, self.frame), self.frame.depth + 1, self.frame.helper)
        frame.locals |= source.stored(clause.target for clause in getattr(at, "generators", ()))
        frame.comprehends = True
        return frame

    def on_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> Result:
        found, first = [], self.visit(node.generators[0].iter)

        def go_through(depth: int) -> None:
            if depth == len(node.generators):
                return found.append(self.freeze(self.visit(node.elt)))
            clause = node.generators[depth]
            for item in sequences.spelt_out(self, self.visit(clause.iter) if depth else first):
                self.assign(clause.target, item)
                if all(map(passes, clause.ifs)):
                    go_through(depth + 1)
            return None

        def passes(test: ast.expr) -> bool:
            if not isinstance(kept := self.test(test), bool):
                problem = "the length of this list is known only at run time"
                raise self.error(test, Rejected(problem, "Write a `for` loop, or sum over a generator."))
            return kept

        self.within(self.scope("def comprehension(): pass", node), partial(go_through, 0))
        return Listed(found)

    def fold(self, function: Hashable, generator: ast.GeneratorExp, start: list[Value]) -> Result:
        frame = self.scope(_FOLDS[function], generator)
        node = frame.function.node
        assert isinstance(node, ast.FunctionDef) and isinstance(node.body[0], ast.For)
        loop = node.body[0]
        if len(start) > (1 if function in _STARTS else 0):
            raise Rejected(f"wrong arguments for {describe(function)}", "Give a generator, and at most a start.")
        body: list[ast.stmt] = [ast.copy_location(ast.Assign([loop.target], generator.elt), generator.elt), *loop.body]
        for depth, clause in reversed(list(enumerate(generator.generators))):
            for test in reversed(clause.ifs):
                body = [ast.copy_location(ast.If(test, body, []), test)]
            body = [ast.copy_location(ast.For(clause.target, clause.iter if depth else loop.iter, body, []), generator)]
        node.body[:1] = body
        frame.locals |= {".loop", ".error"}
        frame.names[".error"] = Binding(ValueError, self.code.at)
        frame.names[".loop"] = Binding(self.visit(generator.generators[0].iter), self.code.at)  # in the outer scope
        arguments = {each.arg: start[0] if start else _STARTS.get(function, False) for each in node.args.args}
        return self.within(frame, lambda: self.enter(arguments))


def signature(function: Function) -> Signature:
    arguments = function.node.args
    if arguments.kwarg:
        raise Rejected("a function that takes ** arguments cannot be compiled", "Name each parameter.")
    kinds = (
        (arguments.posonlyargs, Parameter.POSITIONAL_ONLY),
        (arguments.args, Parameter.POSITIONAL_OR_KEYWORD),
        ([arguments.vararg] if arguments.vararg else [], Parameter.VAR_POSITIONAL),
        (arguments.kwonlyargs, Parameter.KEYWORD_ONLY),
    )
    return Signature([
        Parameter(each.arg, kind, default=function.defaults.get(each.arg, Parameter.empty))
        for group, kind in kinds
        for each in group
    ])  # fmt: skip
