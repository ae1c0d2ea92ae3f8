"""What a Python expression stands for while a kernel is compiled.

Anything known at compile time is the Python object itself, and a tuple is a tuple of values.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from fetchadd._frontend.source import Definition, Text
from fetchadd._ir.expressions import Array, Expr
from fetchadd._ir.statements import Guard
from fetchadd._model import dtypes
from fetchadd._model.dtypes import DType

Value = Any


class Strength(Enum):
    STRONG = auto()  # a NumPy scalar
    WEAK = auto()  # a Python number, which takes the type of what it meets
    POSITION = auto()  # a work-item's position: weak, but never narrowed to a smaller integer


class Type(NamedTuple):
    dtype: DType
    strength: Strength = Strength.STRONG

    @property
    def weak(self) -> bool:
        return self.strength is not Strength.STRONG

    def __str__(self) -> str:
        return {"b": "bool", "i": "int", "f": "float"}[self.dtype.kind] if self.weak else self.dtype.name


@dataclass(frozen=True, eq=False)
class Scalar:
    """A number known only at run time."""

    expr: Expr
    strength: Strength = Strength.STRONG
    argument: str = ""  # the kernel parameter that this is, unchanged


@dataclass(frozen=True, eq=False)
class View:
    """An array, perhaps with its first axes already indexed."""

    array: Array
    indices: tuple[Expr, ...] = ()
    guards: tuple[Guard | None, ...] = ()

    @property
    def ndim(self) -> int:
        return self.array.ndim - len(self.indices)


@dataclass(frozen=True, eq=False)
class Function:
    """A Python function about to be inlined. `outer` is a real function, or the frame that defined this one."""

    node: Definition
    text: Text
    outer: Any
    defaults: dict[str, Value] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Reference:
    """An `AtomicRef`, or one of its methods."""

    view: View
    order: Any
    scope: Any
    method: str = ""


class Rejected(Exception):
    """A `CompileError` that does not know its position yet. `argument` names the part of a call to point at."""

    def __init__(self, problem: str, advice: str, argument: str = "") -> None:
        self.problem, self.advice, self.argument = problem, advice, argument


def is_number(value: Value) -> bool:
    if isinstance(value, np.generic):
        return dtypes.find_dtype(value.dtype) is not None
    return isinstance(value, Scalar | int | float)


def is_static(value: Value) -> bool:
    return all(map(is_static, value)) if isinstance(value, tuple) else not isinstance(value, Scalar | View | Reference)


def describe(value: Value) -> str:
    if isinstance(value, View):
        return f"the array '{value.array.name}'"
    if isinstance(value, Scalar):
        return f"a value of type {Type(value.expr.dtype, value.strength)}"
    if isinstance(value, tuple):
        return f"a tuple of {len(value)}"
    if isinstance(value, Function | Reference):
        return "a function" if isinstance(value, Function) else "an AtomicRef"
    if value is None or isinstance(value, str) or is_number(value):
        return repr(value) if not isinstance(value, int) or value.bit_length() < 200 else "a huge integer"
    return f"'{value.__name__}'" if hasattr(value, "__name__") else f"a {type(value).__name__}"


def static_integer(value: Value, what: str, argument: str = "") -> int:
    if not isinstance(value, int | np.integer):
        advice = "Use a literal, a global, or a variable that holds the same constant on every path."
        raise Rejected(f"{what} must be a constant integer, not {describe(value)}", advice, argument)
    return int(value)


def static_dtype(value: Value, argument: str = "") -> DType:
    try:
        return dtypes.as_dtype(value if is_static(value) else None)
    except TypeError:
        raise Rejected(f"{describe(value)} is not a supported type", f"Use one of {dtypes.NAMES}.", argument) from None
