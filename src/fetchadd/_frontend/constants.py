"""Remembers which outside values a kernel read, so that it is never run after one has changed."""

from collections.abc import Callable
from typing import Any

import numpy as np

_MISSING = object()


class Constants:
    changed = ""  # the name of what `unchanged` last found to differ

    def __init__(self) -> None:
        self._reads: dict[tuple[int, str], tuple[Callable[..., Any], Any, str, Any]] = {}
        self._all = self._reads.values()

    def _read(self, fetch: Callable[..., Any], owner: Any, name: str) -> Any:
        value = fetch(owner, name, _MISSING)
        self._reads[id(owner), name] = fetch, owner, name, value
        if value is _MISSING:
            raise LookupError(name)
        return value

    def watching(self, function: Any) -> "Constants":
        """What fetchadd's own functions read stays put, and watching it would cost every call of the library."""
        return Constants() if function.__globals__.get("__name__", "").startswith("fetchadd.") else self

    def entry(self, namespace: dict[str, Any], name: str) -> Any:
        return self._read(dict.get, namespace, name)

    def attribute(self, owner: Any, name: str) -> Any:
        return self._read(getattr, owner, name)

    def cell(self, cell: Any, name: str) -> Any:
        return self._read(_cell_contents, cell, name)

    def contents(self, array: Any) -> Any:
        self._read(_array_contents, array, "an array's contents")
        return array

    def unchanged(self) -> bool:
        for fetch, owner, name, value in self._all:
            now = fetch(owner, name, _MISSING)
            if now is not value and not same(now, value):
                self.changed = name
                return False
        return True


def _array_contents(array: Any, name: str, missing: Any) -> Any:
    return array.shape, array.dtype, array.tobytes()


def _cell_contents(cell: Any, name: str, missing: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return missing


def same(a: Any, b: Any) -> bool:
    """Unlike ==, this tells 1 from 1.0 and True, and 0.0 from -0.0."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, float | complex | np.generic):
        return np.array(a).tobytes() == np.array(b).tobytes()
    return isinstance(a, int | str | bytes | np.dtype) and a == b
