"""What `Kernel.check` returns."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, repr=False)
class Finding:
    """A fault that `Kernel.check` found. `str()` gives the lines, the work-items and the fix."""

    __module__ = "fetchadd"

    kind: Literal["race", "scope", "uninitialized", "bounds", "stuck"]
    lines: tuple[int, ...]
    """The line numbers involved, lowest first."""
    count: int
    """How often it happened."""
    _text: str

    def __str__(self) -> str:
        times = f", {self.count:,} times" if self.count > 1 else ""
        return f"{self.kind}{times}: {self._text}"

    def __repr__(self) -> str:
        return f"<{self}>"
