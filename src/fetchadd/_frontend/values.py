"""What a Python expression stands for while a kernel is compiled.

Anything known at compile time is the Python object itself, and a tuple is a tuple of values. All else is `Dynamic`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from dataclasses import field
from enum import Enum, auto
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from fetchadd._frontend.source import Definition, Text
from fetchadd._ir.expressions import Array, Expr
from fetchadd._model import dtypes
from fetchadd._model.dtypes import DType
from fetchadd._model.records import record

Value = object
Result = Any  # a value whose kind its maker's arguments decide, as a sum of numbers is a number
now = itertools.count().__next__  # orders the making of values and the starts of loops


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


class Element(NamedTuple):
    """The type of an array's elements. A complex one has two parts of `dtype`."""

    dtype: DType
    complex: bool = False

    @property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(f"c{2 * self.dtype.size}") if self.complex else self.dtype.numpy

    def __str__(self) -> str:
        return self.numpy.name if self.complex else self.dtype.name


class Dynamic:
    """A value that exists only at run time."""

    def describe(self) -> str:
        raise NotImplementedError


@record(eq=False)
class Scalar(Dynamic):
    """A real number."""

    expr: Expr
    strength: Strength = Strength.STRONG
    argument: str = ""  # the kernel parameter that this is, unchanged
    other: Other | None = None

    def describe(self) -> str:
        return f"a value of type {Type(self.expr.dtype, self.strength)}"


@record(eq=False)
class Other:
    """Where paths meet, a number may have come from one on which it had another type, and it still acts as that.

    Nothing of this is computed unless a later use can tell the difference.
    """

    when: Expr
    value: Scalar | None = None  # unless it is a Python number that the common type holds exactly


@record(eq=False)
class Complex(Dynamic):
    """Its parts have one type."""

    real: Scalar
    imag: Scalar

    def describe(self) -> str:
        return "a complex number"


class Listed(tuple[Value, ...]):
    """A list that is never changed, and so needs no identity."""

    makers: frozenset[object] | None = None  # the expressions that made it, which a change turns into a `Growing`


@record(eq=False)
class Structure(Dynamic):
    """An instance of a class, or a dict. A field that the kernel changes holds a `Cell`."""

    kind: type
    fields: dict[str, Value]
    token: Array | None = None  # stands for it in `aliasing`; an argument, which cannot be changed, has none
    depth: int = -1  # the branches and loops around the place that made it
    head: object = None  # of the loop that carries it from round to round
    born: int = field(default_factory=now, init=False)

    def describe(self) -> str:
        return f"a {self.kind.__name__}"


class Unusable(NamedTuple):
    """A field of an argument that no kernel can take. It does no harm unless it is used."""

    problem: str


class Unbound:
    """What a name holds before it is assigned."""


@record(eq=False)
class Maybe(Dynamic):
    """A value on some paths, and on the others `missing`, which is None or `Unbound`."""

    present: Scalar
    value: Value
    missing: object

    def describe(self) -> str:
        return f"{describe(self.value)} or None"


class Collection(Dynamic):
    """A value that is no array, but that NumPy would make one of."""


class Never(Exception):
    """The code in hand always fails, as far as this pass can tell, so what follows it is not reached."""


@record()
class Builtin:
    """A function that only the compiler has."""

    handler: Callable[..., Value]


@record(eq=False)
class Method(Dynamic):
    """A function that has its first argument already."""

    function: Value
    owner: Value
    name: str

    def describe(self) -> str:
        return f"the method '{self.name}'"


@record(eq=False)
class Function:
    """A Python function about to be inlined. `outer` is a real function, or the frame that defined this one."""

    node: Definition
    text: Text
    outer: Any
    defaults: dict[str, Value] = field(default_factory=dict)


class Rejected(Exception):
    """A `CompileError` that does not know its position yet. `argument` names the part of a call to point at."""

    def __init__(self, problem: str, advice: str, argument: str = "") -> None:
        self.problem, self.advice, self.argument = problem, advice, argument


def is_number(value: Value) -> bool:
    if isinstance(value, np.generic):
        return dtypes.find_dtype(value.dtype) is not None
    return isinstance(value, Scalar | int | float)


def known_number(value: Value) -> int | float:
    """Gives a real number that is known while compiling as Python's own."""
    number = value.item() if isinstance(value, np.generic) else value
    assert isinstance(number, int | float)
    return number


def is_complex(value: Value) -> TypeGuard[Complex | complex]:
    return isinstance(value, Complex | complex | np.complex64)


def is_static(value: Value) -> bool:
    return all(map(is_static, value)) if isinstance(value, tuple) else not isinstance(value, Dynamic)


def rebuilt(model: tuple[Value, ...], parts: Iterable[Value]) -> tuple[Value, ...]:
    """A tuple, named tuple or list like `model`."""
    made = tuple.__new__(type(model) if isinstance(model, Listed) or hasattr(model, "_fields") else tuple, parts)
    if isinstance(made, Listed) and isinstance(model, Listed):
        made.makers = model.makers
    return made


def describe(value: Value) -> str:
    if isinstance(value, Dynamic):
        return value.describe()
    if isinstance(value, tuple):
        return f"a {'list' if isinstance(value, Listed) else 'tuple'} of {len(value)}"
    if isinstance(value, Function):
        return "a function"
    if value is None or isinstance(value, str | complex) or is_number(value):
        return repr(value) if not isinstance(value, int) or value.bit_length() < 200 else "a huge integer"
    if isinstance(ufunc := getattr(value, "__self__", None), np.ufunc):
        return f"'{ufunc.__name__}.{getattr(value, '__name__', '')}'"
    return f"'{value.__name__}'" if hasattr(value, "__name__") else f"a {type(value).__name__}"


def static_dtype(value: Value, argument: str = "") -> DType:
    try:
        return dtypes.as_dtype(value if is_static(value) else None)
    except TypeError:
        raise Rejected(f"{describe(value)} is not a supported type", f"Use one of {dtypes.NAMES}.", argument) from None
