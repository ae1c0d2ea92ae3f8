"""Immutable dataclasses that are quick to define and to make.

A frozen dataclass compiles six methods of its own, which slows the import, and sets each field through a call.
These compile only `__init__`, and mypy sees to it that no field is assigned.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def record(*, eq: bool = True, slots: bool = False, kw_only: bool = False) -> Callable[[type[T]], type[T]]:
    """As `dataclass(frozen=True)`, with the same options."""

    def decorate(kind: type[T]) -> type[T]:
        kind.__doc__ = kind.__doc__ or kind.__name__  # or `dataclass` would work out a signature for it
        kind = dataclass(kind, eq=False, repr=False, slots=slots, kw_only=kw_only)
        own = fields(kind)  # type: ignore[arg-type]
        key = attrgetter("__class__", *(each.name for each in own if each.compare))

        def spell(self: T) -> str:
            parts = ", ".join(f"{each.name}={getattr(self, each.name)!r}" for each in own if each.repr)
            return f"{type(self).__qualname__}({parts})"

        def equals(self: T, other: object) -> bool:
            return key(self) == key(other) if other.__class__ is self.__class__ else NotImplemented

        methods: dict[str, object] = {"__repr__": spell}
        methods |= {"__eq__": equals, "__hash__": lambda self: hash(key(self))} if eq else {}
        for name in methods.keys() - vars(kind).keys():
            setattr(kind, name, methods[name])
        return kind

    return decorate
