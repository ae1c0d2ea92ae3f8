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
        return f"{self.kind}{f', {self.count:,} times' * (self.count > 1)}: {self._text}"

    def __repr__(self) -> str:
        return f"<{self}>"
