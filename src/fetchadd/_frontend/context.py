"""The state of one pass over a kernel's source."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fetchadd._frontend.constants import Constants
from fetchadd._frontend.interface import Axis, Condition, Dialect
from fetchadd._frontend.log import Log
from fetchadd._frontend.values import (
    Complex,
    Dynamic,
    Maybe,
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
from fetchadd._model.dtypes import INT64

Handler = Callable[..., Value]  # takes the context, then the arguments of the function that it stands for


class Room(NamedTuple):
    """How many elements a scratch array may have."""

    least: int
    doublings: int  # between one capacity and the next
    unforeseen: int  # if its length depends on the data
    most: int


ON_HEAP = Room(1 << 12, 2, 1 << 20, 1 << 28)  # where a page that is not touched costs nothing
IN_PRIVATE_MEMORY = Room(1 << 6, 1, 1 << 10, 1 << 12)


@dataclass
class Findings:
    """What one pass learns too late to use, so that the next starts with it."""

    shapes: Mapping[str, tuple[int, ...]]  # of the arguments at hand
    rank: int | None = None  # of the launch at hand
    integers: Mapping[str, int] = field(default_factory=dict)  # likewise
    fixed: dict[Axis, int] = field(default_factory=dict)
    in_memory: set[object] = field(default_factory=set)  # where arrays are made whose elements must be stored
    chosen: set[object] = field(default_factory=set)  # the names that must hold one of several arrays, and not a copy
    changed: set[object] = field(default_factory=set)  # the lists and the fields that are changed
    models: dict[object, Value] = field(default_factory=dict)  # the types that those must hold
    is_eager: bool = False  # arguments overlap, so nothing may be read later than NumPy would read it
    has_groups: bool = False
    has_read_sizes: bool = False  # in a way that no condition which can be stored stands for
    has_told_copies_apart: bool = False  # with `is`, which descriptions of their values cannot do

    @property
    def count(self) -> int:
        return len(self.in_memory) + len(self.chosen) + self.is_eager

    def size(self, name: str, axis: int | None) -> int:
        self.has_read_sizes = True
        return abs(self.integers[name]) if axis is None else self.shapes[name][axis]


class Again(Exception):
    """Something has been found that the pass cannot go on without, so it must start anew."""


class Context:
    log: Log | None = None
    reducer: Reducer | None = None
    discarded = False  # nothing takes the result of the call being made
    site = 0  # tells apart the places in the code, after inlining and unrolling
    function_site = 0  # that of the call of the function in hand
    loop = 0  # when the innermost run-time loop began, if there is one
    depth_of_branches = 0  # the run-time branches and loops around this point, in all frames
    reader: object = None  # the formula whose element is being computed

    def __init__(self, dialect: Dialect, findings: Findings) -> None:
        self.dialect, self.findings = dialect, findings
        self.code = Builder()
        self.constants = Constants()
        self.guards: list[Guard] = []
        self.arguments: list[Array | Var] = []  # the parameters of the program
        self.mutable: set[Expr] = set()
        self.small: set[Array] = set()
        self.apart: set[tuple[Array, Array]] = set()  # one is written while NumPy would see the other unchanged
        # The large arrays from outside, which become hidden arguments: each as it was found, and as it is passed.
        self.captured: dict[Array, tuple[object, NDArray[np.generic]]] = {}
        self.conversions: dict[Expr, Expr] = {}  # the integers that were made from a float that might be NaN
        self.intended: dict[Expr, int] = {}  # the length of a slice, unless the array's end cuts it short
        self.unmodelled: set[object] = set()  # the lists that were read before this pass saw what they hold
        self.windows: set[Expr] = set()  # those of them that the end is likely to cut short
        self.longest: dict[Expr, Expr] = {}  # what some lengths cannot exceed
        self.conditions: dict[object, Condition] = {}  # what is taken for granted of the arguments' sizes

    @property
    def in_numba(self) -> bool:
        """Whether the code in hand is that of a `numba.njit` helper."""
        return False

    @property
    def room(self) -> Room:
        return ON_HEAP if self.dialect.has_heap and not self.findings.has_groups else IN_PRIVATE_MEMORY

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

    def surely(self, value: Value) -> Result:
        """Fails the launch on the paths where a value is None."""
        if not isinstance(value, Maybe):
            return value
        self.require(value.present.expr, TypeError, "this is None")
        return value.value

    def freeze(self, value: Value, name: str = "") -> Result:
        """`value` as it is now, whatever is assigned later."""
        if isinstance(value, tuple) and any(isinstance(part, Dynamic | tuple) for part in value):
            frozen = tuple(self.freeze(part) for part in value)
            return value if all(a is b for a, b in zip(frozen, value, strict=True)) else rebuilt(value, frozen)
        if isinstance(value, Method):
            return replace(value, owner=self.freeze(value.owner))
        if isinstance(value, Maybe):
            present, inner = self.freeze(value.present), self.freeze(value.value, name)
            return value if present is value.present and inner is value.value else Maybe(present, inner, value.missing)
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

    def apply(self, function: Value, *arguments: Value, **keywords: Value) -> Result:
        return self.call(function, list(arguments), keywords)

    def library(self, name: str, *arguments: Value, **keywords: Value) -> Result:
        """Calls one of the functions that are written in the kernel language, as in "sequences.collect"."""
        module, _, function = name.partition(".")
        return self.call(getattr(import_module(f"fetchadd._functions.{module}"), function), list(arguments), keywords)
