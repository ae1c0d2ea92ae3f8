"""The front end's entry: a Python function and the types of its arguments in, a program out."""

import inspect
import warnings
from dataclasses import dataclass
from types import FunctionType
from typing import NamedTuple

from fetchadd._errors import CompileError
from fetchadd._frontend.constants import Constants
from fetchadd._frontend.context import Dialect
from fetchadd._frontend.joins import close_gaps
from fetchadd._frontend.source import Text
from fetchadd._frontend.statements import Statements
from fetchadd._frontend.values import Rejected, Scalar, Strength, Value, View
from fetchadd._frontend.variables import Frame
from fetchadd._ir.expressions import Array, Var
from fetchadd._ir.statements import Program
from fetchadd._ir.verifier import verify
from fetchadd._model.dtypes import DType


class ArrayType(NamedTuple):
    dtype: DType
    ndim: int
    contiguous: bool


class ScalarType(NamedTuple):
    dtype: DType
    weak: bool


ArgumentType = ArrayType | ScalarType | None


@dataclass(frozen=True)
class Translation:
    program: Program
    constants: Constants


def translate(
    function: FunctionType, types: dict[str, ArgumentType], dialect: Dialect, snapshot: Text | None = None
) -> Translation:
    """An argument whose type is None is the constant None, and no parameter of the program.

    Those that go to `*rest` are called `rest[0]` and so on.
    """
    parameters: list[Array | Var] = []
    arguments: dict[str, Value] = {}
    for name, kind in types.items():
        if isinstance(kind, ArrayType):
            parameters.append(array := Array(name, *kind))
            arguments[name] = View(array)
        elif kind:
            parameters.append(scalar := Var(name, kind.dtype))
            arguments[name] = Scalar(scalar, Strength.WEAK if kind.weak else Strength.STRONG, name)
        else:
            arguments[name] = None
    if rest := inspect.getfullargspec(function).varargs:
        arguments[rest] = tuple(arguments.pop(name) for name in types if name.startswith(f"{rest}["))
    walker = Statements(dialect)
    walker.snapshot = snapshot
    _walk(walker, function, arguments)
    for at, message in dict(walker.warnings).items():
        warnings.warn_explicit(message, UserWarning, at.file, at.line)
    program = Program(function.__name__, tuple(parameters), close_gaps(walker.code.body), tuple(walker.guards))
    verify(program)
    return Translation(program, walker.constants)


def _walk(walker: Statements, function: FunctionType, arguments: dict[str, Value]) -> None:
    where = f"{function.__code__.co_filename}:{function.__code__.co_firstlineno}"
    try:
        walker.frame = frame = Frame.of(walker.capture(function), 0)
        walker.code.at = frame.function.text.locate(frame.function.node)
        walker.enter(arguments)
    except Rejected as rejection:
        raise CompileError(f"{where}: {rejection.problem}\n{rejection.advice}") from None
    except RecursionError:
        raise CompileError(f"{where}: the code is nested too deeply\nSplit long expressions.") from None
