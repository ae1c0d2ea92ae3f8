"""Which function stands for which."""

import importlib
import sys
from collections.abc import Callable, Hashable
from functools import cache, lru_cache
from typing import TypeVar

F = TypeVar("F", bound=Callable[..., object])

PACKAGES = ("numpy", "scipy", "bisect", "copy", "heapq", "random", "statistics")  # whose own code is never compiled
_FILES = (
    *("complex_functions", "decompositions", "linear", "lists", "numbers", "sequences", "shapes", "sorting"),
    *("signals", "statistics"),
)
_BY_NAME: dict[str, Callable[..., object]] = {}
_FOR_COMPLEX: dict[object, Callable[..., object]] = {}


def provides(*names: str) -> Callable[[F], F]:
    """Has kernels call the decorated function in place of those, unless the front end itself takes the call.

    They are given by name, so that no package need be imported.
    """

    def enter(function: F) -> F:
        _BY_NAME.update(dict.fromkeys(names, function))
        return function

    return enter


def extends(ufunc: object) -> Callable[[F], F]:
    """Has kernels call the decorated function where the ufunc gets a complex number."""

    def enter(function: F) -> F:
        _FOR_COMPLEX[ufunc] = function
        return function

    return enter


def at_compile_time(function: F) -> F:
    """Has a function run as plain Python, on constants."""
    function.at_compile_time = True  # type: ignore[attr-defined]
    return function


@cache
def names() -> tuple[str, ...]:
    for file in _FILES:
        importlib.import_module(f"fetchadd._functions.{file}")
    return tuple(_BY_NAME)


def spelt(name: str) -> str:
    return name.removeprefix("builtins.").replace("numpy.", "np.")


@lru_cache(maxsize=1)
def _by_function(loaded: int) -> dict[object, Callable[..., object]]:
    """`loaded` counts the modules, since one that is imported later may have some of the functions."""
    found = {}
    for name in names():
        package, *path = name.split(".")
        if package in sys.modules and (package != "scipy" or f"scipy.{path[0]}" in sys.modules):
            function: object = sys.modules[package]
            for part in path:
                function = getattr(function, part, None)
            found[function] = _BY_NAME[name]
    return {function: written for function, written in found.items() if function}


def find(function: object) -> Callable[..., object] | None:
    return _by_function(len(sys.modules)).get(function) if isinstance(function, Hashable) else None


def for_complex(ufunc: object) -> Callable[..., object] | None:
    names()
    return _FOR_COMPLEX.get(ufunc)
