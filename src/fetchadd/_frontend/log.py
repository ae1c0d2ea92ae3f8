"""Where a kernel's `print` leaves its numbers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fetchadd._ir.expressions import Array
from fetchadd._model.dtypes import INT64

LINE_LIMIT = 10_000  # for one launch
Reader = Callable[[Iterator[int]], Any]  # makes a Python value from the next words


@dataclass
class Log:
    """A hidden argument. Its first word counts lines. Each later row has a line's kind, its work-item and its words."""

    array: Array = field(default_factory=lambda: Array("<print>", INT64, 2))
    readers: list[Reader] = field(default_factory=list)
    width: int = 2

    def blank(self) -> NDArray[np.int64]:
        return np.zeros((LINE_LIMIT + 1, self.width), np.int64)

    def text(self, rows: NDArray[np.int64]) -> str:
        """Makes the lines, in the order of the work-items."""
        count = int(rows[0, 0])
        lines = sorted(rows[1 : count + 1].tolist(), key=lambda row: row[1])
        rest = f"... and {count - LINE_LIMIT:,} more lines\n" if count > LINE_LIMIT else ""
        return "".join(self.readers[kind](iter(words)) for kind, _, *words in lines) + rest
