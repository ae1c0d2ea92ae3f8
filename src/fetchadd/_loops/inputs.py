"""The values of a loop's names as a kernel's arguments. Each keeps its meaning, or the loop stays in Python.

A kernel would make an array of a tuple, and read a column of pandas by position.
"""

from collections.abc import Iterator, Sequence
from dataclasses import is_dataclass
from functools import cache
from types import CellType, CodeType, FunctionType, ModuleType
from typing import NamedTuple

import numpy as np

from fetchadd._arrays.adapters import NUMPY, adapter_of
from fetchadd._arrays.views import Foreign, HostArray
from fetchadd._frontend.interface import Form
from fetchadd._frontend.values import Unbound
from fetchadd._kernel.structures import Unpacked, is_function, is_plain_object
from fetchadd._model.dtypes import find_dtype
from fetchadd._plan.symbols import value_of
from fetchadd._plan.tracing import ask, attribute, observe, pinned, step

LONGEST = 32  # items of a tuple, a list or a dict that is taken apart
_ARRAYS = (np.ndarray, np.memmap, np.recarray)


class Table(NamedTuple):
    """A list of Python's numbers, all of one type, that is only read."""

    items: Sequence[object]


class Closure(tuple[object, ...]):
    """The closure and the defaults of a function that is defined in another. There is a subclass for each code.

    Each call of the outer function makes a new one, which must not be compiled for again.
    """

    model: tuple[FunctionType]  # one with that code, which holds no values
    _fields: tuple[str, ...]


def is_inner_function(value: object) -> bool:
    return type(value) is FunctionType and "<locals>" in value.__code__.co_qualname and not vars(value)


def as_closure(function: FunctionType, depth: int = 0) -> Closure:
    held = dict(_held_by(function))
    parts = [as_closure(e, depth + 1) if is_inner_function(e) and depth < 4 else e for e in held.values()]
    return _closure_class(function.__code__, _Same(function.__globals__), tuple(held))(parts)


class Inputs(Unpacked):
    def _form(self, name: str, value: Foreign, depth: int) -> Form:
        kind = value.__class__
        if kind is Table:
            array = step(_as_array, value[0])
            parts = self._parts(name, [("items", array)], depth) if array is not None else ()
            return Form("structure", Table, parts) if parts else self._form(name, value[0], depth)
        if kind in (tuple, list, dict) and ask(len, value) > LONGEST:
            return _unusable(name, f"{kind.__name__} of more than {LONGEST} items")
        if kind in (tuple, list):
            return Form("structure", kind, self._parts(name, [(str(k), e) for k, e in enumerate(value)], depth))
        if kind is range:
            bounds = [(each, attribute(value, each)) for each in ("start", "stop", "step")]
            return Form("structure", range, self._parts(name, bounds, depth))
        if kind is str or issubclass(kind, ModuleType):
            return Form("constant", pinned(value))
        if kind is dict and not observe(_has_names_for_keys, value):
            return _unusable(name, "dict whose keys are not strings")
        if what := _foreign(value):
            return _unusable(name, what)
        return super()._form(name, value, depth)


class _Same(NamedTuple):
    """Compares by identity."""

    thing: dict[str, object]

    def __hash__(self) -> int:
        return id(self.thing)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.thing is self.thing


@cache
def _closure_class(code: CodeType, names: _Same, fields: tuple[str, ...]) -> type[Closure]:
    function = FunctionType(code, names.thing, closure=tuple(CellType() for _ in code.co_freevars))
    return type(code.co_name, (Closure,), {"model": (function,), "_fields": fields})


def _held_by(function: FunctionType) -> Iterator[tuple[str, Foreign]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:
            yield name, Unbound
    positional = function.__code__.co_varnames[: function.__code__.co_argcount]
    yield from zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False)
    yield from (function.__kwdefaults__ or {}).items()


def _unusable(name: str, what: str) -> Form:
    return Form("unusable", f"'{name}' is a {what}")


def _has_names_for_keys(table: dict[object, object]) -> bool:
    return all(isinstance(key, str) for key in table)


def _as_array(items: Sequence[object]) -> HostArray | None:
    kinds = set(map(type, items))
    if len(kinds) != 1 or not kinds <= {bool, int, float}:
        return None
    array = np.array(items)
    return array if array.dtype == np.dtype(kinds.pop()) else None


def _is_own_structure(kind: type) -> bool:
    return is_dataclass(kind) and kind.__module__.partition(".")[0] == "fetchadd"


def _foreign(value: Foreign) -> str:
    """Describes a value that no kernel treats as Python does."""
    kind = value.__class__
    if kind in _ARRAYS or issubclass(kind, np.generic):
        is_known = find_dtype(value.dtype) or value.dtype.names or value.dtype in (np.complex64, np.complex128)
        return "" if is_known else f"{kind.__name__} of {value.dtype}"
    if kind is int:
        return "" if -(1 << 63) <= value < 1 << 64 else "number of more than 64 bits"
    is_named = (issubclass(kind, tuple) and hasattr(kind, "_fields")) or _is_own_structure(kind)
    if kind in (bool, float, complex, dict, type(None)) or is_named or is_function(value):
        return ""
    is_array = adapter_of(value) is not NUMPY and not adapter_of(value).waiting_on(value)
    return "" if is_array or (is_plain_object(value) and not issubclass(type(value_of(value)), dict)) else kind.__name__
