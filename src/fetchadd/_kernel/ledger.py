"""Exact sums that have not been rounded yet, so that those of several launches can be merged."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fetchadd._arrays.views import HostArray
from fetchadd._kernel.exact import round_rows
from fetchadd._kernel.launcher import UnroundedSums
from fetchadd._model.grid import Shape
from fetchadd._passes.exact.terms import NOT_NEGATIVE_ZERO

_WIDTH = 24
_MASK = (1 << _WIDTH) - 1


@dataclass
class Ledger(UnroundedSums):
    """Pass it as `exact=`. It keeps each sum as digits of one width, whatever the limbs of a launch were."""

    digits: dict[int, HostArray] = field(default_factory=dict)  # by place: each slot's multiple of 2**(24 * place)
    flags: Any = None
    shape: Shape = ()
    dtype: Any = None

    def enter(self, first: int, width: int, limbs: HostArray, flags: HostArray | None, start: int, size: int) -> None:
        rows = slice(start, start + len(limbs))
        self.flags = np.zeros(size, np.int32) if self.flags is None else self.flags
        self.flags[rows] = NOT_NEGATIVE_ZERO if flags is None else flags
        for k, limb in enumerate(limbs.T):
            place, shift = divmod(first + k * width, _WIDTH)
            for step, part in enumerate((limb & _MASK, limb >> _WIDTH & _MASK, limb >> 2 * _WIDTH)):
                self.digits.setdefault(place + step, np.zeros(size, np.int64))[rows] += part << shift

    def shaped_like(self, totals: HostArray) -> "Ledger":
        """If nothing was launched, `totals` is still its zeros, of either sign."""
        flags = self.flags
        if flags is None:
            flags = np.where(np.signbit(totals.ravel().astype(float)), 0, NOT_NEGATIVE_ZERO)
        return Ledger(self.digits, flags.astype(np.int32), totals.shape, totals.dtype)

    def plus(self, other: "Ledger") -> "Ledger":
        """Adds two ledgers. The shorter is as if padded with zeros."""
        size = math.prod(shape := max(self.shape, other.shape))
        total = Ledger({}, np.zeros(size, np.int32), shape, self.dtype)
        for each in (self, other):
            total.flags[: len(each.flags)] |= each.flags
            for place, digit in each.digits.items():
                for step, part in enumerate((digit & _MASK, digit >> _WIDTH)):  # carrying keeps them from growing
                    if part.any():
                        total.digits.setdefault(place + step, np.zeros(size, np.int64))[: len(part)] += part
        return total

    def rounded(self, to_odd: bool = False) -> HostArray:
        result = np.empty(self.shape, self.dtype)
        places = range(min(self.digits, default=0), max(self.digits, default=0) + 1)
        limbs = np.stack([self.digits.get(place, np.zeros(result.size, np.int64)) for place in places], axis=1)
        first, width = np.int32(_WIDTH * places[0]), np.int32(_WIDTH)
        round_rows.launch(result.size, limbs, self.flags, result.reshape(-1), 0, first, width, to_odd)
        return result
