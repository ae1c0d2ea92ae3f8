"""The front end as it reads an ordinary loop: with Python's own values coming in and going out, and its errors."""

import ast
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from types import FunctionType
from typing import cast

import numpy as np

from fetchadd._frontend import numbers as n
from fetchadd._frontend import views as v
from fetchadd._frontend.context import Findings, Handler
from fetchadd._frontend.interface import Dialect
from fetchadd._frontend.joins import Binding, Mismatch
from fetchadd._frontend.translate import Walker
from fetchadd._frontend.values import (
    Function,
    Listed,
    Method,
    Rejected,
    Result,
    Scalar,
    Structure,
    Unusable,
    Value,
    is_number,
)
from fetchadd._frontend.variables import UNBOUND, Frame
from fetchadd._frontend.views import View
from fetchadd._ir.expressions import Array, Expr
from fetchadd._loops.inputs import Closure, Table
from fetchadd._loops.outlining import Outline
from fetchadd._loops.results import Outcome, Writer
from fetchadd._model.dtypes import BOOL

# Where Python raises, and a kernel gives NaN or infinity.
_OUTSIDE: dict[object, Callable[[Expr], Expr]] = {
    math.sqrt: lambda x: x < 0,
    math.log1p: lambda x: x <= -1,
    math.acosh: lambda x: x < 1,
    math.atanh: lambda x: abs(x) >= 1,
    **dict.fromkeys((math.log, math.log2, math.log10), lambda x: x <= 0),
    **dict.fromkeys((math.asin, math.acos), lambda x: abs(x) > 1),
}
# What PyTorch's functions and methods do to one number, NumPy's of the same name do too.
_OF_TENSORS = (
    "abs",
    "cos",
    "exp",
    "floor",
    "log",
    "log1p",
    "maximum",
    "minimum",
    "sin",
    "sqrt",
    "tan",
    "tanh",
    "where",
)


class LoopWalker(Walker):
    def __init__(
        self, dialect: Dialect, findings: Findings, outline: Outline, kernel: Function, is_strict: bool
    ) -> None:
        """Where it `is_strict`, Python's floats raise as Python's do."""
        super().__init__(dialect, findings)
        self.outline, self.kernel, self.is_strict = outline, kernel, is_strict
        self.inputs: list[Value] = []
        self._arrays: set[str] = set()  # the names of the inputs that are arrays
        self._outcome = Outcome()
        self._outcome.has_choice = bool(outline.breaks or outline.returns)

    def results(self) -> list[Array]:
        return list(self._outcome.arrays.values())

    def outcome(self) -> Outcome:
        return self._outcome

    def capture(self, function: FunctionType) -> Function:
        return self.kernel if function is self.kernel.outer else super().capture(function)

    def enter(self, arguments: dict[str, Value]) -> Result:
        if self.frame.depth:
            return super().enter(arguments)
        arguments = {name: self._as_python(each) for name, each in arguments.items()}
        self.inputs = list(arguments.values())
        self._arrays = {name for name, each in arguments.items() if isinstance(each, View)}
        # A tensor with no axes is a number, but for an operator in place.
        numbers = (self.outline.rebound - self.outline.augmented) & arguments.keys()
        result = super().enter(arguments | {name: v.settled(self, arguments[name]) for name in numbers})
        self._refuse_stale(self.constants.names)
        return result

    def _refuse_stale(self, names: Iterable[str]) -> None:
        """Other functions would see such a global or nonlocal as it was before the loop."""
        for name in sorted((self.outline.stored & self.outline.scope.declared).intersection(names)):
            raise Rejected(f"it assigns '{name}', which a function that it calls reads", "")

    def _as_python(self, value: Value) -> Result:
        """Makes what the structures from `inputs` stand for."""
        if isinstance(value, Unusable):
            raise Rejected(value.problem, "")
        if isinstance(value, Table):
            items = cast(View, value.items)
            items.storage.is_weak, items.storage.frozen = True, "this is a list"
            return items
        if isinstance(value, Closure):
            return self._closure(value.model[0], dict(zip(value._fields, map(self._as_python, value), strict=True)))
        if isinstance(value, tuple):
            return tuple.__new__(type(value), map(self._as_python, value))
        if not isinstance(value, Structure):
            return value
        is_object = value.kind not in (list, range)
        parts = {k: e if is_object and isinstance(e, Unusable) else self._as_python(e) for k, e in value.fields.items()}
        if value.kind is list:
            (listed := Listed(parts.values())).makers = frozenset()
            return listed
        return self.apply(range, *parts.values()) if value.kind is range else replace(value, fields=parts)

    def _closure(self, model: FunctionType, held: dict[str, Value]) -> Function:
        function, free = super().capture(model), frozenset(model.__code__.co_freevars)
        self._refuse_stale(free)
        frame = Frame(function, 1, free)
        frame.flow.names = {name: Binding(held[name], self.code.at) for name in free}
        return Function(function.node, function.text, frame, {name: held[name] for name in held.keys() - free})

    def on_Return(self, node: ast.Return) -> None:
        if self.frame.depth:
            return super().on_Return(node)
        writer, readers = Writer(self, self._outcome, self.inputs), []
        for name in self.outline.outputs:
            try:
                value = self.read(self.flow.names.get(name, UNBOUND))
            except Mismatch as mismatch:
                raise Rejected(f"'{name}' may end as {mismatch.first} or as {mismatch.second}", "") from None
            readers.append(writer.reader(name, value, name in self.outline.fresh))
            if name in self._arrays and (flag := self.outline.flags.get(name)):
                readers[-1] = writer.unless_kept(readers[-1], self.read(self.flow.names[flag]))
        assert node.value
        self._outcome.ways.append((self.visit(node.value), readers))
        return self.give_back(None)

    def call(self, function: Value, arguments: list[Value], keywords: dict[str, Value]) -> Result:
        if function is print:
            raise Rejected("it prints", "")
        name, module = getattr(function, "__name__", ""), getattr(function, "__module__", None) or ""
        if module.partition(".")[0] == "torch" and name in _OF_TENSORS:
            function = getattr(np, name)
        return super().call(getattr(function, "_plain_function", function), arguments, keywords)

    def attribute(self, owner: Value, name: str) -> Result:
        if name in _OF_TENSORS and isinstance(owner, Scalar | View):
            return Method(getattr(np, name), owner, name)
        return super().attribute(owner, name)

    def builtin(self, function: Value, handler: Handler, arguments: list[Value], keywords: dict[str, Value]) -> Result:
        if self.is_strict and not self.in_numba and arguments and is_number(arguments[0]) and function in _OUTSIDE:
            if not self.frame.is_library:
                is_outside = _OUTSIDE[function](n.cast(self, arguments[0], self.dialect.float))
                self.require(self.code.let(~is_outside), ValueError, "math domain error")
        return super().builtin(function, handler, arguments, keywords)

    def on_BinOp(self, node: ast.BinOp) -> Result:
        """Gives a float for the like of `2 ** -k`. Other powers of integers stay integers, to serve as lengths."""
        if not (isinstance(node.op, ast.Pow) and _starts_with_minus(node.right)):
            return super().on_BinOp(node)
        base, exponent = self.visit(node.left), self.visit(node.right)
        kinds = [n.type_of(self, each) for each in (base, exponent) if is_number(each)]
        are_integers = len(kinds) == 2 and all(each.weak and each.dtype.is_integer for each in kinds)
        if self.in_numba or not (are_integers and isinstance(exponent, Scalar)):
            return self.operate(node.op, base, exponent)
        return self.either(
            self.code.let(exponent.expr < 0),
            lambda: self.operate(node.op, self.apply(float, base), exponent),
            lambda: self.operate(node.op, base, exponent),
        )

    def arithmetic(self, op: ast.operator | ast.unaryop, *values: Value) -> Result:
        divides = isinstance(op, ast.Div | ast.FloorDiv | ast.Mod) and all(map(is_number, values))
        if (
            self.is_strict
            and divides
            and not self.frame.is_library
            and (isinstance(values[1], Scalar) or not values[1])
        ):
            kinds = [n.type_of(self, each) for each in values]
            if all(each.weak for each in kinds) and (isinstance(op, ast.Div) or any(e.dtype.is_float for e in kinds)):
                self.require(n.cast(self, values[1], BOOL), ZeroDivisionError, "division by zero")
        return super().arithmetic(op, *values)


def _starts_with_minus(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return _starts_with_minus(node.left)
    return isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)
