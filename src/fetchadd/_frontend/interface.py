"""What goes into the front end and what comes out. This is quick to import, and the rest is not always needed."""

from collections.abc import Callable, Mapping
from dataclasses import field
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple, Protocol, TypeGuard

import numpy as np
from numpy.typing import NDArray

from fetchadd._frontend.constants import Constants
from fetchadd._frontend.log import Log
from fetchadd._ir.expressions import Array
from fetchadd._ir.statements import Program
from fetchadd._model.dtypes import FLOAT64, DType
from fetchadd._model.records import record

Axis = tuple[str, int]  # an argument's name, and one of its axes
Sizes = Callable[[str, int | None], int]  # an argument's extent on an axis, or with None the size of an integer
Condition = Callable[[Sizes], bool]
NumbaType = Any  # Numba is optional, and has no annotations
_HEAP_TYPE = 1 << 9  # the flag of a class that is not built into Python


@record()
class Dialect:
    """The little that the front end takes from its target."""

    float: DType = FLOAT64  # what a Python float is; float32 on a device without float64
    lanes: int = 32
    packs: bool = False  # an add to neighbours may be one instruction
    checks: bool = False  # a conversion or a division raises where Python's does
    gradients: bool = False  # the program is to be differentiated, so a value may say what its gradient is
    regroups: bool = False  # the sum of a long array may take its terms in any order
    has_heap: bool = False  # scratch is in the host's memory, and a failed check always ends the work-item


class ArrayType(NamedTuple):
    dtype: DType
    ndim: int
    contiguous: bool


class ScalarType(NamedTuple):
    dtype: DType
    weak: bool


ArgumentType = ArrayType | ScalarType | None
Pairs = frozenset[tuple[Array, Array]]


class Form(NamedTuple):
    """How one of the function's arguments is put together from those of the program, in order.

    It is a "plain" one, "pairs" for a complex array, a "complex" number, a "structure" or "records" with their parts by
    name, a "constant", or "unusable". `detail` is the class, the number of axes, the constant or the problem.
    """

    kind: str
    detail: Any = None
    parts: tuple[tuple[str, "Form"], ...] = ()


PLAIN = Form("plain")


class Example(NamedTuple):
    """What is known of a launch beside its types."""

    shapes: Mapping[str, tuple[int, ...]] = {}
    rank: int | None = None
    forms: Mapping[str, Form] | None = None  # by parameter, unless all are plain
    integers: Mapping[str, int] = {}
    overlap: Callable[[str, str], bool] = lambda a, b: False  # of two arguments


@record()
class Translation:
    program: Program
    constants: Constants
    fixed: Mapping[Axis, int] = field(default_factory=dict)  # it serves only launches with these extents,
    conditions: tuple[Condition, ...] = ()  # whose sizes pass these,
    apart: Pairs = frozenset()  # and in which none of these pairs overlaps; or if it `is_eager`, some pair does
    is_eager: bool = False
    copied: Pairs = frozenset()  # the first is written, and a launch in which it overlaps the second is refused
    captured: Mapping[Array, NDArray[np.generic]] = field(default_factory=dict)  # the parameters after the user's
    log: Log | None = None  # the program's last parameter, if it prints
    outcome: object = None  # for an ordinary loop, how its variables are read from the arrays of results
    is_storable: bool = False  # another process would make the same, if it read the same values and `fixed` holds


def is_plain_class(kind: object) -> bool:
    """Tells whether its instances are no more than their fields."""
    if not isinstance(kind, type) or kind.__module__.partition(".")[0] in ("numpy", "fetchadd"):
        return False
    hooks = ("__new__", "__getattribute__", "__getattr__")
    is_python = bool(kind.__flags__ & _HEAP_TYPE)
    return kind is SimpleNamespace or (is_python and all(getattr(kind, e, 0) is getattr(object, e, 0) for e in hooks))


class Dispatcher(Protocol):
    """What `numba.njit` returns."""

    py_func: FunctionType
    locals: Mapping[str, NumbaType]
    targetoptions: Mapping[str, object]
    _can_compile: bool  # false if its signatures were declared


def is_dispatcher(value: object) -> TypeGuard[Dispatcher]:
    return value.__class__.__module__.startswith("numba.") and hasattr(value, "py_func")


def is_not_one(axis: Axis, sizes: Sizes) -> bool:
    """The condition under which an axis is not broadcast."""
    return sizes(*axis) != 1


def is_multiple(axis: Axis, least: int, step: int, sizes: Sizes) -> bool:
    """The condition under which an axis does not end within a slice."""
    return sizes(*axis) >= least and sizes(*axis) % step == 0
