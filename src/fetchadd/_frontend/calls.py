"""The syntax walk, for calls and comprehensions."""

import ast
import inspect
from collections.abc import Callable, Hashable
from functools import cache, lru_cache, partial
from inspect import Parameter, Signature
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from fetchadd._frontend import (
    advice,
    arrays,
    attributes,
    groups,
    indexing,
    intrinsics,
    linear_algebra,
    lists,
    making,
    memory,
    messages,
    numba_rules,
    objects,
    outside,
    random_numbers,
    reductions,
    scalar_functions,
    sequences,
    source,
)
from fetchadd._frontend import complex_numbers as c
from fetchadd._frontend import views as v
from fetchadd._frontend.context import Again, Handler
from fetchadd._frontend.expressions import Expressions
from fetchadd._frontend.interface import Dispatcher, is_dispatcher, is_plain_class
from fetchadd._frontend.memory import Reference
from fetchadd._frontend.sequences import Generated
from fetchadd._frontend.storage import SMALL_LIMIT
from fetchadd._frontend.values import (
    Builtin,
    Function,
    Listed,
    Method,
    Rejected,
    Result,
    Value,
    describe,
    is_complex,
    is_static,
)
from fetchadd._frontend.variables import Frame
from fetchadd._functions import table

CALL_LIMIT = 32  # calls within calls, which bounds recursion
_LIBRARY_UNROLLS = 4  # rounds, so that the library's loops over a matrix of up to 4 x 4 need no memory
_COMPREHENSION, _FIRST = "<comprehension>", ".first"  # names that no user can have
_OWN_CODE = ("fetchadd._frontend.", "fetchadd._functions.")

_OF_NUMBERS = scalar_functions.HANDLERS | c.HANDLERS
HANDLERS = dict(_OF_NUMBERS)
for _module in (arrays, groups, indexing, intrinsics, linear_algebra, lists, making, memory, messages, objects):
    HANDLERS |= _module.HANDLERS
for _module in (random_numbers, reductions, sequences):
    HANDLERS |= _module.HANDLERS
_TYPED_BY_NUMBA = {*_OF_NUMBERS, *reductions.HANDLERS, *linear_algebra.HANDLERS}
_TYPED_BY_NUMBA |= {np.cross, np.outer, np.trace, np.vdot, np.linalg.det, np.linalg.inv, np.linalg.solve}
_TAKE_OUT = (np.clip, np.round, np.around, np.dot, np.outer)  # besides ufuncs; `out` has no say in how they compute
_signature = cache(inspect.signature)


class Calls(Expressions):
    snapshot: source.Text | None = None
    unused: ast.AST | None = None  # the expression that is a statement of its own

    def on_Call(self, node: ast.Call) -> Result:
        function = self.visit(node.func)
        if any(keyword.arg is None for keyword in node.keywords):
            raise Rejected("** arguments are not supported in a kernel", "Name each argument.")
        discarded = node is self.unused
        is_whole = (
            (function is tuple or function is list)
            and len(node.args) == 1
            and not isinstance(node.args[0], ast.Starred)
        )
        arguments = [self.visit_whole(node.args[0])] if is_whole else self.spread(node.args)
        keywords = {str(keyword.arg): self.visit_optional(keyword.value) for keyword in node.keywords}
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
        return HANDLERS.get(function) if callable(function) and isinstance(function, Hashable) else None

    def call(self, function: Value, arguments: list[Value], keywords: dict[str, Value]) -> Result:
        function = numba_rules.plain(function)
        if function in (abs, len) and arguments and (own := attributes.special(self, arguments[0], function.__name__)):
            function, arguments = own, arguments[1:]
        if function is bool and len(arguments) == 1 and not isinstance(arguments[0], v.View):
            return self.as_bool(arguments[0])
        if method := attributes.special(self, function, "call"):
            function = method
        if isinstance(function, Method):
            arguments, function = [function.owner, *arguments], function.function
        if isinstance(function, partial):
            given = outside.value_of(self, "an argument of partial", function.args)
            return self.call(function.func, [*given, *arguments], function.keywords | keywords)
        if isinstance(function, np.ufunc) and function.nout == 1 and len(arguments) == function.nin + 1:
            arguments, keywords = arguments[:-1], {"out": arguments[-1], **keywords}
        if "out" in keywords and (isinstance(function, np.ufunc) or any(function is each for each in _TAKE_OUT)):
            return self.call_into(function, arguments, **keywords)
        if self.in_numba and isinstance(function, Hashable) and function in _TYPED_BY_NUMBA and not keywords:
            return self.typed(function, lambda *values: self.call(function, [*values], {}), *arguments)
        if handler := self.handler(function):
            given = [*map(self.surely, arguments)], {name: self.surely(each) for name, each in keywords.items()}
            if (found := self.builtin(function, handler, *given)) is not NotImplemented:
                return found
        return self.call_written(function, arguments, keywords)

    def call_into(
        self, function: Value, arguments: list[Value], /, out: Value, where: Value = True, **keywords: Value
    ) -> Result:
        """Calls a NumPy function that is given `out`."""
        if out is None and where is True:
            return self.call(function, arguments, keywords)
        if not isinstance(out := self.surely(out), v.View):
            raise Rejected(f"out must be an array, not {describe(out)}", "Assign the result instead.", "out")
        result = arrays.in_place(self, describe(function), out, self.call(function, arguments, keywords))
        arrays.assign(self, out, result, where=None if where is True else v.as_view(self, self.surely(where)))
        return out

    def call_written(self, function: Value, arguments: list[Value], keywords: dict[str, Value]) -> Result:
        """Calls something that is written in Python, by the user or in the library."""
        if isinstance(function, type) and issubclass(function, tuple) and hasattr(function, "_fields"):
            return self.named_tuple(function, arguments, keywords)
        if is_dispatcher(function):
            return self.inline(function.py_func, arguments, keywords, function)
        if (scalar := numba_rules.vectorized(function)) and not keywords:
            return arrays.elementwise(self, partial(self.apply, scalar), *arguments)
        package = (getattr(function, "__module__", None) or "").partition(".")[0]
        if isinstance(function, Function | FunctionType) and package not in table.PACKAGES:
            if isinstance(function, FunctionType) and getattr(function, "at_compile_time", False):
                return self.compute_now(function, arguments, keywords)
            return self.inline(function, arguments, keywords)
        if isinstance(written := table.find(function), FunctionType):
            return self.inline(written, [*map(self.surely, arguments)], keywords, name=describe(function))
        if isinstance(function, type) and (function in (dict, SimpleNamespace) or is_plain_class(function)):
            return objects.construct(self, function, arguments, keywords)
        raise Rejected(f"{describe(function)} cannot be called in a kernel", advice.instead_of(function, HANDLERS))

    def compute_now(self, function: Callable[..., Value], arguments: list[Value], keywords: dict[str, Value]) -> Result:
        if not is_static((*arguments, *keywords.values())):
            raise Rejected("an argument that must be a constant is known only at run time", "Give a constant.")
        try:
            return function(*arguments, **keywords)
        except (ValueError, TypeError, IndexError) as error:
            raise Rejected(str(error), "Check the arguments.") from None

    def builtin(self, function: Value, handler: Handler, arguments: list[Value], keywords: dict[str, Value]) -> Result:
        """Returns NotImplemented for the arguments that the handler leaves to the library."""
        lasting = not isinstance(function, Reference | Builtin)
        try:
            signature = _signature(handler) if lasting else inspect.signature(handler)
            signature.bind(self, *arguments, **keywords)
        except TypeError as error:
            if lasting and table.find(function):
                return NotImplemented
            names = ", ".join(list(signature.parameters)[1:]) or "no arguments"
            what = describe(function) if lasting else "this method"
            raise Rejected(f"wrong arguments for {what}: {error}", f"It takes {names}.") from None
        if not lasting or (function not in _OF_NUMBERS and function in HANDLERS):
            return handler(self, *arguments, **keywords)

        def of_numbers(*values: Value) -> Result:
            chosen = handler
            if any(map(is_complex, values)):
                if function not in c.OVERLOADS and (written := table.for_complex(function)):
                    return self.apply(written, *(c.cast(self, e, c.element_of(self, e)) for e in values))
                chosen = c.OVERLOADS.get(function, handler)
            return chosen(self, *values[: len(arguments)], **dict(zip(keywords, values[len(arguments) :], strict=True)))

        values = [*arguments, *keywords.values()]
        if isinstance(function, type) and issubclass(function, np.generic) and len(values) == 1:
            if isinstance(values[0], v.View) and values[0].element == c.static_element(self, function):
                return values[0]  # NumPy makes no copy of an array that has the type already
        from_numpy = isinstance(function, np.ufunc) or function.__module__.split(".")[0] in ("numpy", "ml_dtypes")
        if from_numpy or function in (abs, pow):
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
        name: str = "",
    ) -> Result:
        """`helper` is what `numba.njit` made of the function, if that is what was called."""
        at, is_outside = self.code.at, isinstance(function, FunctionType)
        module = (function.__module__ or "") if is_outside else ""
        own = module.startswith(_OWN_CODE)
        if isinstance(function, FunctionType):
            function = self.capture(function)
        name = name or f"'{getattr(function.node, 'name', 'lambda')}'"
        if self.frame.depth >= CALL_LIMIT:
            problem = f"calls of {name} are nested past the limit of {CALL_LIMIT}"
            raise Rejected(problem, "Calls are inlined, so recursion must end on constants. Write a loop.")
        try:
            bound = signature(function).bind(*arguments, **keywords)
        except TypeError as error:
            takes = f"It takes {', '.join(signature(function).parameters) or 'no arguments'}."
            raise Rejected(f"wrong arguments for {name}: {error}", takes) from None
        given = set(bound.arguments)
        bound.apply_defaults()
        values = dict(bound.arguments)
        for key in values.keys() - given if is_outside else ():
            values[key] = outside.value_of(self, key, values[key])
        if own:  # the compiler's own kernel code is no place to send a user to
            function = Function(function.node, source.Pinned(function.text.file, (), at), function.outer)
        numba_helper = helper or (self.frame.helper if not own or module.endswith(".sequences") else None)
        if source.is_generator(function.node):
            frozen = {key: self.freeze(value) for key, value in values.items()}
            return Generated(function, frozen, numba_helper, self.loop)
        frame = self.new_frame(function, numba_helper)
        declared = helper and numba_rules.declared(self, helper, [*values.values()])
        for (key, value), kind in zip([*values.items()], declared.args if declared else (), strict=False):
            values[key] = value if isinstance(value, v.View) else numba_rules.converted(self, value, kind)
        result = self.within(frame, lambda: self.enter(values))
        result = numba_rules.converted(self, result, declared.return_type) if declared else result
        return numba_rules.as_python(self, result) if helper and not self.in_numba else result

    def new_frame(self, function: Function, helper: Dispatcher | None) -> Frame:
        frame = Frame.of(function, self.frame.depth + 1, helper)
        frame.is_comprehension = getattr(function.node, "name", "") == _COMPREHENSION
        frame.unrolls = _LIBRARY_UNROLLS if frame.is_library else 0
        frame.unrolls = SMALL_LIMIT if frame.is_comprehension else frame.unrolls
        return frame

    def within(self, frame: Frame, walk: Callable[[], Value]) -> Result:
        caller, site, self.frame, self.function_site = self.frame, self.function_site, frame, self.site
        try:
            return walk()
        finally:
            self.frame, self.function_site = caller, site

    def enter(self, arguments: dict[str, Value]) -> Result:
        raise NotImplementedError

    def assign(self, target: ast.expr, value: Value) -> None:
        raise NotImplementedError

    def on_GeneratorExp(self, node: ast.GeneratorExp | ast.ListComp) -> Generated:
        function = Function(_as_generator(node), self.frame.function.text, self.frame)
        first = self.freeze(self.visit(node.generators[0].iter))  # which belongs to the outer scope
        return Generated(function, {_FIRST: first}, self.frame.helper, self.loop)

    def visit_whole(self, node: ast.expr) -> Result:
        return self.on_ListComp(node) if isinstance(node, ast.GeneratorExp) else self.visit(node)

    def on_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> Result:
        generator, spot, found = self.on_GeneratorExp(node), self.spot(node), []
        if spot in self.findings.changed:
            return self.library("sequences.collect", generator)

        def start_again() -> None:
            """The list's length is known only at run time."""
            self.findings.changed.add(spot)
            raise Again

        def go_through(depth: int) -> None:
            if depth == len(node.generators):
                return found.append(self.freeze(self.visit_optional(node.elt)))
            clause, site = node.generators[depth], self.site
            items = self.visit(clause.iter) if depth else generator.arguments[_FIRST]
            if sequences.constant_count(self, items) is None:
                start_again()
            for number, item in enumerate(sequences.spelt_out(self, items)):
                self.site = hash((site, number))
                self.assign(clause.target, item)
                if all(map(passes, clause.ifs)):
                    go_through(depth + 1)
            self.site = site
            return None

        def passes(test: ast.expr) -> bool:
            if not isinstance(kept := self.test(test), bool):
                start_again()
            return bool(kept)

        self.within(self.new_frame(generator.function, self.frame.helper), partial(go_through, 0))
        return Listed(found)


@lru_cache(maxsize=512)
def _as_generator(node: ast.GeneratorExp | ast.ListComp) -> ast.FunctionDef:
    """Writes a comprehension as the generator function that it stands for."""
    body: list[ast.stmt] = [ast.Expr(ast.Yield(node.elt))]
    for depth, clause in reversed(list(enumerate(node.generators))):
        for test in reversed(clause.ifs):
            body = [ast.If(test, body, [])]
        body = [ast.For(clause.target, clause.iter if depth else ast.Name(_FIRST, ast.Load()), body, [])]
    definition = ast.parse("def _(_): pass").body[0]
    assert isinstance(definition, ast.FunctionDef)
    definition.name, definition.args.args[0].arg, definition.body = _COMPREHENSION, _FIRST, body
    return ast.fix_missing_locations(ast.copy_location(definition, node))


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
