"""The attributes that a kernel could ask for, so that a launch need not look at the rest of an object."""

import sys
from collections.abc import Iterable
from functools import cached_property
from types import CellType, CodeType, FunctionType, MethodType, ModuleType

from fetchadd._frontend.interface import is_dispatcher
from fetchadd._plan.symbols import value_of


class Mentions:
    """Follows the names in a function's code to other functions, and to the methods of classes."""

    def __init__(self, function: FunctionType | None, args: Iterable[object]) -> None:
        self._names: set[str] = set()
        self._seen: set[int] = set()
        self._owners: list[type | ModuleType] = []  # in which any name that is met may be looked up
        self._called: set[type] = set()  # the classes that some code names, and so may make instances of
        self._pending: list[object] = [function, *args]

    def with_class(self, kind: type) -> set[str]:
        self._owners += [each for each in kind.__mro__ if _has_code(each) and each not in self._owners]
        while True:
            while self._pending:
                self._visit(value_of(self._pending.pop()))
            wanted = (e for owner in self._owners for name, e in vars(owner).items() if self._may_run(owner, name))
            self._pending = [each for each in wanted if _has_code(each) and id(each) not in self._seen]
            if not self._pending:
                return self._names

    def _may_run(self, owner: type | ModuleType, name: str) -> bool:
        if name in ("__init__", "__post_init__"):
            return owner in self._called
        return name in self._names or (name.endswith("__") and name not in _NOT_IN_KERNELS)

    def _visit(self, thing: object) -> None:
        if id(thing) in self._seen or not _has_code(thing):
            return
        self._seen.add(id(thing))
        if isinstance(thing, type | ModuleType):
            self._owners += thing.__mro__[:-1] if isinstance(thing, type) else [thing]
            self._called.update(getattr(thing, "__mro__", ()))
        elif isinstance(thing, FunctionType):
            self._names |= (names := _names_in(thing.__code__))
            self._pending += [thing.__globals__.get(name) for name in names]
            self._pending += [cell.cell_contents for cell in thing.__closure__ or () if _is_filled(cell)]
            self._pending += thing.__defaults__ or ()
        else:
            self._pending += [getattr(thing, name, None) for name in _WRAPPED]


_WRAPPED = ("fget", "func", "__func__", "py_func")  # by properties, methods and Numba
# A class that is defined under `exec` says that it is a builtin.
_LIBRARIES = sys.stdlib_module_names - {"builtins"} | {"fetchadd", "numba", "numpy", "scipy", "torch"}
_NOT_IN_KERNELS = ("__repr__", "__str__", "__getstate__", "__setstate__", "__reduce__", "__enter__", "__exit__")


def _has_code(thing: object) -> bool:
    if isinstance(thing, type | ModuleType | FunctionType):
        name = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__
        return (name or "").partition(".")[0] not in _LIBRARIES
    wrappers = property, staticmethod, classmethod, cached_property, MethodType
    return isinstance(thing, wrappers) or is_dispatcher(thing)


def _is_filled(cell: CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(each) for each in code.co_consts if isinstance(each, CodeType)))
