"""Remembers which outside values a kernel read, so that it is never run after one has changed."""

import operator
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
Read = tuple[Callable[..., Any], Any, str, Any]  # how, from what, the name, and the value
MISSING = object()


class Constants:
    changed = ""  # the name of what `unchanged` last found to differ

    def __init__(self, trail: dict[tuple[int, str], Read] | None = None) -> None:
        self._reads: dict[tuple[int, str], Read] = {}
        self._all = self._reads.values()
        self.trail = {} if trail is None else trail  # all that was read, in order, even if it is not watched

    def is_watched(self, owner: object, name: str) -> bool:
        return (id(owner), name) in self._reads

    def read(self, fetch: Callable[..., Any], owner: object, name: str) -> Any:
        value = fetch(owner, name, MISSING)
        self._reads[id(owner), name] = self.trail[id(owner), name] = fetch, owner, name, value
        if value is MISSING:
            raise LookupError(name)
        return value

    def watching(self, function: FunctionType) -> "Constants":
        """What fetchadd's own functions read stays put, and watching it would cost every call of the library."""
        return self.unwatched() if function.__globals__.get("__name__", "").startswith("fetchadd.") else self

    def unwatched(self) -> "Constants":
        """For what stays put while a process runs, but may be different in the next."""
        return Constants(self.trail)

    def entry(self, namespace: dict[str, Any], name: str) -> Any:
        return self.read(dict.get, namespace, name)

    def attribute(self, owner: object, name: str) -> Any:
        return self.read(getattr, owner, name)

    def cell(self, cell: CellType, name: str) -> Any:
        return self.read(cell_contents, cell, name)

    def contents(self, array: NDArray[np.generic]) -> Any:
        self.read(_array_contents, array, "an array's contents")
        return array

    def items(self, holder: T) -> T:
        """Watches the items of a list, or the entries of a dict."""
        self.read(_items, holder, f"a {type(holder).__name__}'s items")
        return holder

    @property
    def names(self) -> set[str]:
        """Those of the globals, closure variables and attributes that were read."""
        return {name for _, name in self._reads}

    @property
    def arrays(self) -> list[NDArray[np.generic]]:
        """Those whose contents were read."""
        return [owner for fetch, owner, _, _ in self._all if fetch is _array_contents]

    def unchanged(self) -> bool:
        for fetch, owner, name, value in self._all:
            now = fetch(owner, name, MISSING)
            if now is not value and not same(now, value):
                self.changed = name
                return False
        return True


def _array_contents(array: NDArray[np.generic], name: str, missing: object) -> object:
    return array.shape, array.dtype, array.tobytes()


def _items(holder: list[object] | dict[str, object], name: str, missing: object) -> object:
    return tuple(holder.items() if isinstance(holder, dict) else holder)


def cell_contents(cell: CellType, name: str, missing: object) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return missing


FETCHES = (dict.get, getattr, cell_contents, _array_contents, _items)


def same(a: object, b: object) -> bool:
    """Unlike ==, this tells 1 from 1.0 and True, and 0.0 from -0.0."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(same, a, b)))
    if isinstance(a, float | complex | np.generic):
        return np.array(a).tobytes() == np.array(b).tobytes()
    return isinstance(a, int | str | bytes | np.dtype) and a == b
