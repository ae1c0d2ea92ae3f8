"""Caches whose value's identity matters. Threads that race through the standard ones can each get their own."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar

T = TypeVar("T")


class once(Generic[T]):
    """For a function with no parameters. It may run twice, but only one result is ever seen."""

    def __init__(self, make: Callable[[], T]) -> None:
        self.made: dict[None, T] = {}
        self.get = cache(lambda: self.made.setdefault(None, make()))

    def __call__(self) -> T:
        return self.get()

    def forget(self) -> None:
        self.made.clear()
        self.get.cache_clear()


if TYPE_CHECKING:
    kept = cached_property
else:

    class kept(cached_property):
        """Likewise, for a property."""

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))
