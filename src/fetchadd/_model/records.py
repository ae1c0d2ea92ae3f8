"""Immutable dataclasses that are quick to define and to make.

A frozen dataclass compiles six methods of its own, which slows the import, and sets each field through a call.
These compile only `__init__`, when the first is made, and mypy sees to it that no field is assigned.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def record(*, eq: bool = True, slots: bool = False, kw_only: bool = False) -> Callable[[type[T]], type[T]]:
    """As `dataclass(frozen=True)`, with the same options."""

    def decorate(kind: type[T]) -> type[T]:
        kind.__doc__ = kind.__doc__ or kind.__name__  # or `dataclass` would work out a signature for it
        kind = dataclass(kind, init=False, eq=False, repr=False, slots=slots, kw_only=kw_only)
        own = fields(kind)  # type: ignore[arg-type]
        key = attrgetter("__class__", *(each.name for each in own if each.compare))

        def spell(self: T) -> str:
            parts = ", ".join(f"{each.name}={getattr(self, each.name)!r}" for each in own if each.repr)
            return f"{type(self).__qualname__}({parts})"

        def equals(self: T, other: object) -> bool:
            return key(self) == key(other) if other.__class__ is self.__class__ else NotImplemented

        def first(self: T, /, *args: object, **keywords: object) -> None:
            kind.__init__ = _initialiser(kind)  # type: ignore[method-assign]
            kind.__init__(self, *args, **keywords)

        methods: dict[str, object] = {"__init__": first, "__repr__": spell}
        methods |= {"__eq__": equals, "__hash__": lambda self: hash(key(self))} if eq else {}
        for name in methods.keys() - vars(kind).keys():
            setattr(kind, name, methods[name])
        return kind

    return decorate


def _initialiser(kind: type) -> Callable[..., None]:
    """Has `dataclass` write the method for a twin of the class."""
    own = fields(kind)
    namespace: dict[str, object] = {each.name: copy(each) for each in own}
    namespace |= {"__annotations__": {each.name: object for each in own}, "__doc__": kind.__name__}
    if hasattr(kind, "__post_init__"):
        namespace["__post_init__"] = kind.__post_init__
    made: Callable[..., None] = vars(dataclass(type(kind.__name__, (), namespace), eq=False, repr=False))["__init__"]
    return made
