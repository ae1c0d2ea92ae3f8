"""The syntax walk, for expressions."""

import ast
import inspect
import math
from collections.abc import Callable, Hashable
from functools import cache, reduce
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from fetchadd._errors import CompileError
from fetchadd._frontend import groups, memory, scalar_functions
from fetchadd._frontend import numbers as n
from fetchadd._frontend.joins import Binding, Gap, Mismatch, deliver, holder
from fetchadd._frontend.values import (
    Function,
    Reference,
    Rejected,
    Scalar,
    Strength,
    Value,
    View,
    describe,
    is_number,
    is_static,
    static_integer,
)
from fetchadd._frontend.variables import Variables, constant
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Expr

NESTING_LIMIT = 150  # of statements, expressions and inlined calls together
SIZE_LIMIT = 50_000  # syntax nodes, after inlining and unrolling

HANDLERS = scalar_functions.HANDLERS | memory.HANDLERS | groups.HANDLERS
OPERATORS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.LShift: "left_shift",
    ast.RShift: "right_shift",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.BitXor: "bitwise_xor",
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.Invert: "invert",
}
_COMPARISONS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
_LOOP = "Write a `for` loop over a range."
_REPORT = "Write a flag to an array, and look at it after the launch."
_UNSUPPORTED = {
    "List": ("a list", "Use a tuple, or fa.private_array."),
    "Dict": ("a dict", "Pass arrays as arguments."),
    "Set": ("a set", "Use a tuple."),
    "ListComp": ("a comprehension", _LOOP),
    "SetComp": ("a comprehension", _LOOP),
    "DictComp": ("a comprehension", _LOOP),
    "GeneratorExp": ("a generator", _LOOP),
    "Yield": ("yield", "Write results to an array."),
    "YieldFrom": ("yield", "Write results to an array."),
    "JoinedStr": ("an f-string", "Format text outside the kernel."),
    "NamedExpr": ("the := operator", "Assign on a line of its own."),
    "Slice": ("a slice of an array", "Index one element at a time, in a loop."),
    "Try": ("try", "Test the condition with `if`."),
    "Raise": ("raise", _REPORT),
    "Assert": ("assert", _REPORT),
    "Import": ("import", "Import at the top of the file."),
    "ImportFrom": ("import", "Import at the top of the file."),
    "Global": ("global", "Globals are constants here; write to an array argument instead."),
    "Nonlocal": ("nonlocal", "Return the value instead."),
    "Match": ("match", "Use `if` and `elif`."),
    "Delete": ("del", "Leave it out."),
    "ClassDef": ("a class", "Use tuples and functions."),
}
_signature = cache(inspect.signature)


class Expressions(Variables):
    depth = size = visits = 0

    def visit(self, node: ast.AST) -> Value:
        outer, self.code.at = self.code.at, self.frame.function.text.locate(node)
        self.depth += 1
        self.size += 1
        self.visits += 1  # which, unlike the size, counts each walk of a loop
        try:
            if self.depth > NESTING_LIMIT:
                advice = "Split long expressions and `elif` chains, and replace recursion with a loop."
                raise Rejected(f"the code is nested past the limit of {NESTING_LIMIT} levels", advice)
            if self.size > SIZE_LIMIT or self.visits > 16 * SIZE_LIMIT:
                advice = "Every call is inlined: use loops rather than repeated calls."
                raise Rejected(f"the kernel is past the size limit of {SIZE_LIMIT:,} syntax nodes", advice)
            kind = type(node).__name__
            if method := getattr(self, f"on_{kind}", None):
                return method(node)
            what, advice = _UNSUPPORTED.get(kind, (kind.lower(), "Move it out of the kernel."))
            raise Rejected(f"{what} is not supported in a kernel", advice)
        except Rejected as rejection:
            raise self.error(node, rejection) from None
        finally:
            self.code.at = outer
            self.depth -= 1

    def error(self, node: ast.AST, rejection: Rejected) -> CompileError:
        return CompileError(self.frame.function.text.locate(node).describe(rejection.problem, rejection.advice))

    def on_Constant(self, node: ast.Constant) -> Value:
        if not (node.value is None or isinstance(node.value, int | float | str)):
            raise Rejected(f"{node.value!r} is not supported in a kernel", "Use bools, integers and real floats.")
        return node.value

    def on_Name(self, node: ast.Name) -> Value:
        return self.look_up(node.id)

    def on_Tuple(self, node: ast.Tuple) -> Value:
        return tuple(self.spread(node.elts))

    def spread(self, nodes: list[ast.expr]) -> list[Value]:
        values: list[Value] = []
        for node in nodes:
            value = self.visit(node.value) if isinstance(node, ast.Starred) else (self.visit(node),)
            if not isinstance(value, tuple):
                raise Rejected(f"cannot unpack {describe(value)}", "Only a tuple can follow *.")
            values.extend(value)
        return values

    def on_Lambda(self, node: ast.Lambda | ast.FunctionDef) -> Function:
        arguments = node.args
        positional = [*arguments.posonlyargs, *arguments.args]
        pairs = [
            *zip(reversed(positional), reversed(arguments.defaults), strict=False),
            *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
        ]
        defaults = {argument.arg: self.freeze(self.visit(value)) for argument, value in pairs if value}
        return Function(node, self.frame.function.text, self.frame, defaults)

    def on_UnaryOp(self, node: ast.UnaryOp) -> Value:
        if isinstance(node.op, ast.Not):
            return n.negation(self, self.test(node.operand))
        return n.arithmetic(self, OPERATORS[type(node.op)], self.visit(node.operand))

    def on_BinOp(self, node: ast.BinOp) -> Value:
        return self.operate(node.op, self.visit(node.left), self.visit(node.right))

    def operate(self, op: ast.operator, left: Value, right: Value) -> Value:
        if isinstance(op, ast.Add) and isinstance(left, tuple) and isinstance(right, tuple):
            self.size += len(left) + len(right)
            return left + right
        if isinstance(op, ast.MatMult):
            raise Rejected("the @ operator is not supported in a kernel", _LOOP)
        return n.arithmetic(self, OPERATORS[type(op)], left, right)

    def test(self, node: ast.expr) -> Value:
        """An expression of which only the truth matters, so that the sides of `and` and `or` need no common type."""
        if isinstance(node, ast.BoolOp):
            return self.short_circuit(node.op, [lambda part=part: self.test(part) for part in node.values])  # type: ignore[misc]
        try:
            condition = n.truth(self, self.visit(node))
        except Rejected as rejection:
            raise self.error(node, rejection) from None
        return condition if isinstance(condition, bool) else Scalar(condition, Strength.WEAK)

    def on_BoolOp(self, node: ast.BoolOp) -> Value:
        return self.short_circuit(node.op, [lambda part=part: self.visit(part) for part in node.values])  # type: ignore[misc]

    def short_circuit(self, op: ast.boolop, parts: list[Callable[[], Value]]) -> Value:
        value = parts[0]()
        for part in parts[1:]:
            sides = (part, lambda value=value: value)
            value = self.either(n.truth(self, value), *(sides if isinstance(op, ast.And) else reversed(sides)))
        return value

    def on_IfExp(self, node: ast.IfExp) -> Value:
        condition = n.truth(self, self.test(node.test))
        return self.either(condition, lambda: self.visit(node.body), lambda: self.visit(node.orelse))

    def either(self, condition: Expr | bool, yes: Callable[[], Value], no: Callable[[], Value]) -> Value:
        """Evaluates only the side that is chosen."""
        if isinstance(condition, bool):
            return yes() if condition else no()
        paths, branches = [], []
        for side in (yes, no):
            with self.code.aside() as branch:
                paths.append((Binding(side(), self.code.at), gap := Gap()))
                self.code.emit(gap)
            branches.append(tuple(branch))
        try:
            merged = holder(self, "", [binding.value for binding, _ in paths])
        except Mismatch as mismatch:
            problem = f"cannot choose between {mismatch.first} and {mismatch.second} at run time"
            raise Rejected(problem, "Use an `if` statement, with the whole operation in each branch.") from None
        deliver(self, "this expression", merged, paths)
        self.code.emit(s.If(condition, branches[0], branches[1], at=self.code.at))
        return merged

    def on_Compare(self, node: ast.Compare) -> Value:
        def chain(left: Value, step: int) -> Value:
            right = self.visit(node.comparators[step])
            holds = self.compare(node.ops[step], left, right)
            if step + 1 == len(node.ops):
                return holds
            return self.either(n.truth(self, holds), lambda: chain(right, step + 1), lambda: holds)

        return chain(self.visit(node.left), 0)

    def compare(self, op: ast.cmpop, left: Value, right: Value) -> Value:
        if isinstance(op, ast.IsNot | ast.NotIn):
            return n.negation(self, self.compare(ast.Is() if isinstance(op, ast.IsNot) else ast.In(), left, right))
        if isinstance(op, ast.Is):
            if left is not None and right is not None and not (is_static(left) and is_static(right)):
                raise Rejected("`is` works only with None and constants", "Use ==.")
            return left is right
        if isinstance(op, ast.In):
            if not isinstance(right, tuple):
                raise Rejected(f"`in` needs a tuple, not {describe(right)}", "Compare with == or <, or write a loop.")
            matches = [self.compare(ast.Eq(), left, item) for item in right]
            return reduce(lambda a, b: n.arithmetic(self, "bitwise_or", a, b), matches, False)
        if isinstance(op, ast.Eq | ast.NotEq) and not (is_number(left) and is_number(right)):
            if is_static(left) and is_static(right):
                return bool(left == right) == isinstance(op, ast.Eq)
        return n.compare(self, _COMPARISONS[type(op)], left, right)

    def on_Attribute(self, node: ast.Attribute) -> Value:
        owner, name = self.visit(node.value), node.attr
        if isinstance(owner, View):
            shape = scalar_functions.shape_of(owner)
            if name == "size":
                return reduce(lambda a, b: n.arithmetic(self, "multiply", a, b), shape or (1,))
            dtype = owner.array.dtype
            known = {"shape": shape, "ndim": owner.ndim, "dtype": dtype.numpy, "itemsize": dtype.size}
        elif isinstance(owner, Scalar):
            known = {"dtype": owner.expr.dtype.numpy, "ndim": 0, "shape": ()}
        elif isinstance(owner, Reference):
            known = {each: Reference(owner.view, owner.order, owner.scope, each) for each in memory.REFERENCE_METHODS}
        else:
            # What belongs to these modules stays put, and watching it would cost every launch.
            fixed = isinstance(owner, ModuleType) and owner.__name__.split(".")[0] in ("fetchadd", "numpy", "math")
            try:
                return constant(name, getattr(owner, name) if fixed else self.constants.attribute(owner, name))
            except (LookupError, AttributeError):
                raise Rejected(f"{describe(owner)} has no attribute '{name}'", "Check the spelling.") from None
        if name not in known:
            names = ", ".join(known) + ", size" * isinstance(owner, View)
            raise Rejected(f"{describe(owner)} has no attribute '{name}' in a kernel", f"It has {names}.")
        return known[name]

    def on_Subscript(self, node: ast.Subscript) -> Value:
        owner = self.visit(node.value)
        if isinstance(owner, tuple):
            return self.pick(owner, node.slice)
        if not isinstance(owner, View):
            raise Rejected(f"{describe(owner)} cannot be indexed", "Only arrays and tuples can.")
        view = memory.narrow(self, owner, self.visit(node.slice))
        return view if view.ndim else Scalar(self.code.load(memory.place(view)))

    def pick(self, items: tuple[Value, ...], node: ast.expr) -> Value:
        if isinstance(node, ast.Slice):
            parts = (node.lower, node.upper, node.step)
            start, stop, step = (static_integer(self.visit(p), "a slice of a tuple") if p else None for p in parts)
            if step == 0:
                raise Rejected("a slice cannot have a step of zero", "Use another step.")
            return items[start:stop:step]
        index, count = self.visit(node), len(items)
        position = Scalar(n.integer(self, index, "an index"))
        if not count or (is_static(index) and not -count <= index < count):
            raise Rejected(f"index {describe(index)} is out of range for a tuple of {count}", "Check the index.")
        if is_static(index):
            return items[int(index)]
        self.size += count
        signed = index.expr.dtype.is_signed
        guard = self.guard(signed, problem=f"index {{}} is out of range for a tuple of {count}")
        self.code.emit(s.Require(position.expr, -count if signed else 0, count - 1, guard, at=self.code.at))
        position = n.arithmetic(self, "remainder", position, count)

        def among(items: tuple[Value, ...]) -> Value:
            if all(isinstance(item, tuple) and len(item) == len(items[0]) for item in items):
                return tuple(map(among, zip(*items, strict=True)))
            dtype, strength = n.common_type(self, *items)
            chosen = Scalar(n.convert(self, items[0], dtype), strength)
            for at, item in enumerate(items[1:], 1):
                chosen = n.choose(self, n.compare(self, "eq", position, at), item, chosen)
            return chosen

        return among(items)

    def on_Call(self, node: ast.Call) -> Value:
        function = self.visit(node.func)
        if any(keyword.arg is None for keyword in node.keywords):
            raise Rejected("** arguments are not supported in a kernel", "Name each argument.")
        arguments = self.spread(node.args)
        keywords = {str(keyword.arg): self.visit(keyword.value) for keyword in node.keywords}
        try:
            return self.call(function, arguments, keywords)
        except Rejected as rejection:
            culprits: dict[Any, ast.expr] = {keyword.arg: keyword.value for keyword in node.keywords}
            if handler := self.handler(function):
                culprits.update(zip(list(inspect.signature(handler).parameters)[1:], node.args, strict=False))
            raise self.error(culprits.get(rejection.argument, node), rejection) from None

    def handler(self, function: Value) -> scalar_functions.Handler | None:
        if isinstance(function, Reference) and function.method:
            return memory.reference_method(function)
        if isinstance(function, type) and function.__module__.startswith("ml_dtypes"):
            return scalar_functions.from_ml_dtypes().get(function)
        return HANDLERS.get(function) if callable(function) and isinstance(function, Hashable) else None

    def call(self, function: Value, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        if handler := self.handler(function):
            try:
                signature = inspect.signature(handler) if isinstance(function, Reference) else _signature(handler)
                signature.bind(self, *arguments, **keywords)
            except TypeError as error:
                wanted = signature.replace(parameters=list(signature.parameters.values())[1:])
                names = ", ".join(wanted.parameters) or "no arguments"
                raise Rejected(f"wrong arguments for {describe(function)}: {error}", f"It takes {names}.") from None
            return handler(self, *arguments, **keywords)
        foreign = getattr(function, "__module__", None) or ""
        if isinstance(function, Function | FunctionType) and foreign.split(".")[0] != "numpy":
            return self.inline(function, arguments, keywords)
        advice = "A kernel can call plain Python functions, and the scalar functions of math and NumPy."
        if function is print:
            advice = "Write the values to an array, and print that after the launch."
        elif function in (range, enumerate, zip, reversed):
            advice = "Use it only as `for ... in range(...)`, or over tuples and arrays in a `for` statement."
        elif function in (np.zeros, np.empty, np.ones, np.array):
            advice = "Use fa.private_array or fa.local_array, or pass the array as an argument."
        elif isinstance(function, BuiltinFunctionType) and function.__self__ is math:
            advice = "The manual's page on kernels lists the functions of math that can be used."
        raise Rejected(f"{describe(function)} cannot be called in a kernel", advice)

    def inline(self, function: Function | FunctionType, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        raise NotImplementedError
