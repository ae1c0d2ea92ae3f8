"""The thirteen element types."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    name: str
    kind: str  # "b", "i", "u" or "f"; NumPy itself files bfloat16 under "V"
    bits: int

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.name == "bfloat16":
            import ml_dtypes  # noqa: F401  It tells NumPy the name, and can take longer to load than all the rest.
        return np.dtype(self.name)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name.upper()  # its name in this module, since types are compared by identity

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


BOOL = DType("bool", "b", 8)
SIGNED = INT8, INT16, INT32, INT64 = tuple(DType(f"int{bits}", "i", bits) for bits in (8, 16, 32, 64))
UNSIGNED = UINT8, UINT16, UINT32, UINT64 = tuple(DType(f"uint{bits}", "u", bits) for bits in (8, 16, 32, 64))
FLOAT16, FLOAT32, FLOAT64 = (DType(f"float{bits}", "f", bits) for bits in (16, 32, 64))
BFLOAT16 = DType("bfloat16", "f", 16)
FLOATS = (FLOAT16, BFLOAT16, FLOAT32, FLOAT64)
HALVES = (FLOAT16, BFLOAT16)
INTEGERS = SIGNED + UNSIGNED
NUMBERS = INTEGERS + FLOATS
ALL = (BOOL, *NUMBERS)

_BY_NUMPY = {dtype.numpy: dtype for dtype in ALL if dtype is not BFLOAT16}
NAMES = ", ".join(dtype.name for dtype in ALL)


def find_dtype(numpy: np.dtype[Any]) -> DType | None:
    """Whatever its byte order."""
    if found := _BY_NUMPY.get(numpy):
        return found
    if numpy.type.__name__ == "bfloat16":
        return BFLOAT16
    return None if numpy.isnative else _BY_NUMPY.get(numpy.newbyteorder())


def as_dtype(spec: Any) -> DType:
    """The type that `spec` names, in any spelling that NumPy accepts."""
    if isinstance(spec, DType):
        return spec
    if isinstance(spec, np.dtype) and (found := _BY_NUMPY.get(spec)):
        return found
    if isinstance(spec, str) and spec == "bfloat16":
        return BFLOAT16
    with suppress(TypeError):
        if spec is not None and (found := find_dtype(np.dtype(spec))):
            return found
    raise TypeError(f"{spec!r} is not a supported type; use one of {NAMES}")


def accumulator(dtype: DType) -> DType:
    """The type in which arithmetic on `dtype` is carried out."""
    return FLOAT32 if dtype.is_half else dtype
