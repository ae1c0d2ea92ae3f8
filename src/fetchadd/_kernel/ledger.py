"""Exact sums that have not been rounded yet, so that those of several launches can be merged."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fetchadd._kernel.exact import Window, round_rows
from fetchadd._model.grid import Shape
from fetchadd._passes.exact.terms import NOT_NEGATIVE_ZERO

_WIDTH = 24
_MASK = (1 << _WIDTH) - 1


@dataclass
class Ledger:
    """Passed as `exact=`, it takes the sums of the launch's one float array, in place of that array."""

    digits: dict[int, Any] = field(default_factory=dict)  # by place: for each slot, how many times 2**(24 * place)
    flags: Any = None
    shape: Shape = ()
    dtype: Any = None

    def enter(self, window: Window, limbs: Any, flags: Any, start: int, size: int) -> None:
        rows = slice(start, start + len(limbs))
        self.flags = np.zeros(size, np.int32) if self.flags is None else self.flags
        self.flags[rows] = NOT_NEGATIVE_ZERO if flags is None else flags
        for k, limb in enumerate(limbs.T):
            place, shift = divmod(window.first + k * window.width, _WIDTH)
            for step, part in enumerate((limb & _MASK, limb >> _WIDTH & _MASK, limb >> 2 * _WIDTH)):
                self.digits.setdefault(place + step, np.zeros(size, np.int64))[rows] += part << shift

    def shaped_like(self, totals: Any) -> "Ledger":
        """If nothing was launched, `totals` is still its zeros, of either sign."""
        flags = (
            np.where(np.signbit(totals.ravel().astype(float)), 0, NOT_NEGATIVE_ZERO)
            if self.flags is None
            else self.flags
        )
        return Ledger(self.digits, flags.astype(np.int32), totals.shape, totals.dtype)

    def plus(self, other: "Ledger") -> "Ledger":
        """The shorter of two is as if padded with zeros."""
        size = math.prod(shape := max(self.shape, other.shape))
        total = Ledger({}, np.zeros(size, np.int32), shape, self.dtype)
        for each in (self, other):
            total.flags[: len(each.flags)] |= each.flags
            for place, digit in each.digits.items():
                for step, part in enumerate((digit & _MASK, digit >> _WIDTH)):  # carrying keeps them from growing
                    if part.any():
                        total.digits.setdefault(place + step, np.zeros(size, np.int64))[: len(part)] += part
        return total

    def rounded(self, to_odd: bool = False) -> Any:
        result, places = (
            np.empty(self.shape, self.dtype),
            range(min(self.digits, default=0), max(self.digits, default=0) + 1),
        )
        limbs = np.stack([self.digits.get(place, np.zeros(result.size, np.int64)) for place in places], axis=1)
        round_rows.launch(
            result.size,
            limbs,
            self.flags,
            result.reshape(-1),
            0,
            np.int32(_WIDTH * places[0]),
            np.int32(_WIDTH),
            to_odd,
        )
        return result
