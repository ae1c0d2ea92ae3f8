"""The thirteen element types."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class DType:
    name: str
    kind: str  # "b", "i", "u" or "f"; NumPy itself files bfloat16 under "V"
    bits: int
    numpy: np.dtype[Any]

    def __repr__(self) -> str:
        return self.name

    @property
    def size(self) -> int:
        return self.bits // 8

    @property
    def is_float(self) -> bool:
        return self.kind == "f"

    @property
    def is_integer(self) -> bool:
        return self.kind in "iu"

    @property
    def is_signed(self) -> bool:
        return self.kind == "i"

    @property
    def is_half(self) -> bool:
        return self.kind == "f" and self.bits == 16

    @property
    def unsigned(self) -> "DType":
        """The unsigned integer type that holds this type's bits."""
        return UNSIGNED[self.size.bit_length() - 1]

    @property
    def signed(self) -> "DType":
        return SIGNED[self.size.bit_length() - 1]

    @property
    def limits(self) -> tuple[int, int]:
        """The smallest and largest value of an integer or bool type."""
        if self.kind == "b":
            return 0, 1
        low = -(1 << self.bits - 1) if self.is_signed else 0
        return low, low + (1 << self.bits) - 1


def _define(scalar: Any, kind: str) -> DType:
    dtype = np.dtype(scalar)
    return DType(dtype.name, kind, dtype.itemsize * 8, dtype)


BOOL = _define(np.bool_, "b")
SIGNED = INT8, INT16, INT32, INT64 = tuple(_define(f"i{size}", "i") for size in (1, 2, 4, 8))
UNSIGNED = UINT8, UINT16, UINT32, UINT64 = tuple(_define(f"u{size}", "u") for size in (1, 2, 4, 8))
FLOATS = FLOAT16, BFLOAT16, FLOAT32, FLOAT64 = tuple(_define(t, "f") for t in ("f2", ml_dtypes.bfloat16, "f4", "f8"))
HALVES = (FLOAT16, BFLOAT16)
INTEGERS = SIGNED + UNSIGNED
NUMBERS = INTEGERS + FLOATS
ALL = (BOOL, *NUMBERS)

BY_NUMPY = {dtype.numpy: dtype for dtype in ALL}
NAMES = ", ".join(dtype.name for dtype in ALL)


def as_dtype(spec: Any) -> DType:
    """The type that `spec` names, in any spelling that NumPy accepts."""
    if isinstance(spec, DType):
        return spec
    try:
        return BY_NUMPY[np.dtype("V" if spec is None else spec)]
    except (TypeError, KeyError):
        raise TypeError(f"{spec!r} is not a supported type; use one of {NAMES}") from None


def accumulator(dtype: DType) -> DType:
    """The type in which arithmetic on `dtype` is carried out."""
    return FLOAT32 if dtype.is_half else dtype
