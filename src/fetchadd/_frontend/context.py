"""The state of one pass over a kernel's source."""

from dataclasses import dataclass
from typing import Any

from fetchadd._errors import Source
from fetchadd._frontend.constants import Constants
from fetchadd._frontend.values import Function, Scalar, Value
from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import Expr, Var
from fetchadd._ir.statements import Guard
from fetchadd._model.dtypes import FLOAT64, DType


@dataclass(frozen=True)
class Dialect:
    """The little that the meaning of a kernel takes from its target."""

    float: DType = FLOAT64  # what a Python float is; float32 on a device without float64
    lanes: int = 32


class Context:
    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.code = Builder()
        self.constants = Constants()
        self.guards: list[Guard] = []
        self.mutable: set[Expr] = set()
        self.warnings: list[tuple[Source, str]] = []

    def warn(self, problem: str, advice: str) -> None:
        assert self.code.at
        self.warnings.append((self.code.at, f"{problem}. {advice}"))

    def guard(self, signed: bool, **details: Any) -> Guard:
        assert self.code.at
        self.guards.append(Guard(len(self.guards), self.code.at, signed, **details))
        return self.guards[-1]

    def freeze(self, value: Value, name: str = "") -> Value:
        """`value` as it is now, whatever is assigned later."""
        if isinstance(value, tuple) and any(isinstance(part, Scalar | tuple) for part in value):
            frozen = tuple(self.freeze(part) for part in value)
            return value if all(a is b for a, b in zip(frozen, value, strict=True)) else frozen
        if isinstance(value, Scalar) and value.expr in self.mutable:
            return Scalar(self.code.variable(value.expr, name), value.strength)
        if isinstance(value, Scalar) and isinstance(value.expr, Var) and not value.expr.name:
            object.__setattr__(value.expr, "name", name)  # only the printer reads it
        return value

    def call(self, function: Function | Any, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        raise NotImplementedError
