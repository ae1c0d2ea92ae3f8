"""The state of one pass over a kernel's source."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fetchadd._frontend.constants import Constants
from fetchadd._frontend.log import Log
from fetchadd._frontend.values import (
    Complex,
    Dynamic,
    Method,
    Other,
    Rejected,
    Result,
    Scalar,
    Value,
    describe,
    rebuilt,
)
from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import Apply, Array, Const, Expr, Layout, Var
from fetchadd._ir.statements import Guard, Reducer, Require
from fetchadd._model.dtypes import FLOAT64, INT64, DType

Axis = tuple[str, int]  # an argument's name, and one of its axes
Handler = Callable[..., Value]  # takes the context, then the arguments of the function that it stands for


@dataclass(frozen=True)
class Dialect:
    """The little that the front end takes from its target."""

    float: DType = FLOAT64  # what a Python float is; float32 on a device without float64
    lanes: int = 32
    packs: bool = False  # an add to neighbours may be one instruction
    checks: bool = False  # a conversion or a division raises where Python's does
    gradients: bool = False  # the program is to be differentiated, so a value may say what its gradient is


@dataclass
class Findings:
    """What one pass learns too late to use, so that the next starts with it."""

    shapes: Mapping[str, tuple[int, ...]]  # of the arguments at hand
    rank: int | None = None  # of the launch at hand
    fixed: dict[Axis, int] = field(default_factory=dict)
    in_memory: set[object] = field(default_factory=set)  # where small arrays are made that registers cannot hold


class Again(Exception):
    """An axis has been fixed, so the pass must start anew."""


class Context:
    log: Log | None = None
    reducer: Reducer | None = None
    discarded = False  # nothing takes the result of the call being made

    def __init__(self, dialect: Dialect, findings: Findings) -> None:
        self.dialect, self.findings = dialect, findings
        self.code = Builder()
        self.constants = Constants()
        self.guards: list[Guard] = []
        self.mutable: set[Expr] = set()
        self.small: set[Array] = set()
        self.apart: set[tuple[Array, Array]] = set()  # one is written while NumPy would see the other unchanged
        self.conversions: dict[Expr, Expr] = {}  # the integers that were made from a float that might be NaN
        self.intended: dict[Expr, int] = {}  # the length of a slice, unless the array's end cuts it short
        self.wide: set[Axis] = set()  # taken not to be 1, which would broadcast

    @property
    def in_numba(self) -> bool:
        """Whether the code in hand is that of a `numba.njit` helper."""
        return False

    def rank(self) -> int:
        return self.findings.rank or 1

    def guard(self, signed: bool, **details: Any) -> Guard:
        assert self.code.at
        self.guards.append(Guard(len(self.guards), self.code.at, signed, **details))
        return self.guards[-1]

    def require_range(self, value: Expr, low: int, high: int, signed: bool = True, **details: Any) -> None:
        """Fails the launch unless `low <= value <= high`. The `details` are those of a `Guard`."""
        self.code.emit(Require(value, low, high, self.guard(signed, **details), at=self.code.at))

    def fail(self, value: Expr, signed: bool = True, **details: Any) -> None:
        self.require_range(value, 1, 0, signed, **details)

    def require(self, condition: Expr, error: type[Exception], problem: str) -> None:
        problem = problem.replace("{", "{{").replace("}", "}}")
        self.require_range(condition.to(INT64), 1, 1, error=error, problem=problem)

    def freeze(self, value: Value, name: str = "") -> Result:
        """`value` as it is now, whatever is assigned later."""
        if isinstance(value, tuple) and any(isinstance(part, Dynamic | tuple) for part in value):
            frozen = tuple(self.freeze(part) for part in value)
            return value if all(a is b for a, b in zip(frozen, value, strict=True)) else rebuilt(value, frozen)
        if isinstance(value, Method):
            return replace(value, owner=self.freeze(value.owner))
        if isinstance(value, Complex) and not self.mutable.isdisjoint((value.real.expr, value.imag.expr)):
            return Complex(self.freeze(value.real), self.freeze(value.imag))
        if isinstance(value, Scalar) and value.expr in self.mutable:
            other = value.other and Other(self.code.variable(value.other.when), self.freeze(value.other.value))
            return Scalar(self.code.variable(value.expr, name), value.strength, other=other)
        if isinstance(value, Scalar) and isinstance(value.expr, Var) and not value.expr.name:
            object.__setattr__(value.expr, "name", name)  # only the printer reads it
        return value

    def extents_in(self, expr: Expr) -> dict[Axis, int] | None:
        """Finds the arguments' extents that an expression is computed from, or None if it depends on more."""
        axes, pending, seen = {}, [expr], set()
        while pending:
            node = self.code.formulas.get(node := pending.pop(), node)
            if isinstance(node, Layout) and node.array.name in self.findings.shapes:
                axes[node.array.name, node.axis] = self.findings.shapes[node.array.name][node.axis]
            elif isinstance(node, Apply):
                pending += () if node in seen else node.args
                seen.add(node)
            elif not isinstance(node, Const):
                return None
        return axes

    def known(self, value: Value, largest: float = float("inf")) -> int | None:
        """An integer as a constant, if it is one or would be with some arguments' axes, up to `largest`, fixed."""
        if not isinstance(value, Scalar):
            return int(value) if isinstance(value, int | np.integer) else None
        axes = self.extents_in(value.expr)
        if axes is None or not value.expr.dtype.is_integer or max(axes.values(), default=0) > largest:
            return None
        if axes:
            self.findings.fixed |= axes
            raise Again
        return int(value.expr.value) if isinstance(value.expr, Const) else None

    def integer(self, value: Value, what: str, argument: str = "") -> int:
        """Gives an integer as a constant, or rejects the kernel."""
        if (known := self.known(value)) is None:
            advice = "Use a literal, a global, an array's shape, or a variable that holds one of those on every path."
            raise Rejected(f"{what} must be a constant integer, not {describe(value)}", advice, argument)
        return known

    def static(self, owner: object, name: str) -> Result:
        """An attribute of something outside the kernel."""
        raise NotImplementedError

    def call(self, function: Value, arguments: list[Value], keywords: dict[str, Value]) -> Result:
        raise NotImplementedError

    def apply(self, function: Value, *arguments: Value) -> Result:
        return self.call(function, list(arguments), {})
