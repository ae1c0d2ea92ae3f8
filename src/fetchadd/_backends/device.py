"""What every device offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from fetchadd._backends.specialization import Specialization
from fetchadd._model.grid import Grid
from fetchadd._model.memory import Order, Scope
from fetchadd._targets.rules import Target

# Launches a kernel with arguments of the same types as earlier ones, or returns False.
Shortcut = Callable[[Any, tuple[Any, ...], bool], bool]


class Device(ABC):
    """Somewhere to run kernels. Get one from `fetchadd.device` or `fetchadd.devices`."""

    __module__ = "fetchadd"

    def __init__(self, name: str, target: Target, description: str) -> None:
        self.name = name
        """What `device=` calls it, such as "cpu"."""
        self.target = target
        """Its capabilities."""
        self._description = description

    def __repr__(self) -> str:
        return f"fetchadd.device({self.name!r})"

    def __str__(self) -> str:
        return self.name

    @property
    def orders(self) -> tuple[Order, ...]:
        return self.target.orders

    @property
    def scopes(self) -> tuple[Scope, ...]:
        return self.target.scopes

    def has(self, aspect: str) -> bool:
        """Whether the device has `"atomic64"`, `"float16"` or `"float64"`."""
        return self.target.has(aspect)

    def synchronize(self) -> None:  # noqa: B027
        """Waits for all launches on this device, and raises the error of any that failed."""

    @abstractmethod
    def _launch(self, kernel: Specialization, grid: Grid, values: tuple[Any, ...]) -> None: ...

    def _shortcut(self, kernel: Specialization) -> Shortcut | None:
        return None
