"""Brings what users pass into the few forms that kernels take."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fetchadd._frontend.translate import ArgumentType, ArrayType, ScalarType
from fetchadd._model import dtypes

HostArray = NDArray[Any]


def dtype_of(name: str, value: Any) -> dtypes.DType:
    if dtype := dtypes.find_dtype(value.dtype):
        return dtype
    raise TypeError(f"'{name}' has the type {value.dtype}, which is not supported; use one of {dtypes.NAMES}")


def as_host_array(name: str, value: Any) -> tuple[HostArray, str]:
    """`value` as an aligned NumPy array in native byte order, and why a kernel cannot write to it, if it cannot."""
    obstacle = ""
    if type(value) is not np.ndarray:
        if hasattr(value, "mask") and isinstance(value, np.ndarray):
            raise TypeError(f"'{name}' is a masked array, whose mask would be ignored; use .filled() or .compressed()")
        if isinstance(value, list | tuple | range | np.generic | int | float):
            obstacle = f"is a {type(value).__name__}, not an array"
        value = _convert(name, value)
    dtype_of(name, value)
    if not value.flags.writeable:
        obstacle = "is read-only"
    if not value.dtype.isnative or not value.flags.aligned:
        obstacle = "is not aligned in memory" if value.dtype.isnative else "is not in this machine's byte order"
        value = value.astype(value.dtype.newbyteorder("="))
    return value, obstacle


def _convert(name: str, value: Any) -> HostArray:
    try:
        return np.asarray(memoryview(value) if isinstance(value, bytes) else value)
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise TypeError(f"'{name}' cannot be used as an array: {error}") from None


def unwritable(name: str, obstacle: str) -> Exception:
    error = TypeError if obstacle.endswith("not an array") else ValueError
    return error(
        f"'{name}' {obstacle}, so it cannot be written to; pass a writable copy, such as np.array({name}, ...)"
    )


def as_scalar(name: str, value: Any) -> tuple[Any, ScalarType] | None:
    """None if `value` is not a number."""
    if isinstance(value, np.generic):
        return value, ScalarType(dtype_of(name, value), False)
    if isinstance(value, bool):
        return value, ScalarType(dtypes.BOOL, True)
    if isinstance(value, float):
        return float(value), ScalarType(dtypes.FLOAT64, True)
    if not isinstance(value, int):
        return None
    if not -(1 << 63) <= value < 1 << 64:
        raise ValueError(f"'{name}' does not fit in 64 bits")
    if value >= 1 << 63:
        return np.uint64(value), ScalarType(dtypes.UINT64, True)
    return operator.index(value), ScalarType(dtypes.INT64, True)


class Arguments:
    def __init__(self, names: Sequence[str], given: Sequence[Any]) -> None:
        self.types: dict[str, ArgumentType] = {}
        self.obstacles: dict[str, str] = {}  # to writing
        values = []
        for name, value in zip(names, given, strict=True):
            if value is None:
                self.types[name] = None
            elif scalar := as_scalar(name, value):
                value, self.types[name] = scalar
            elif isinstance(value, str | dict | set | complex) or callable(value):
                raise TypeError(f"'{name}' is a {type(value).__name__}; a kernel takes arrays, numbers and None")
            else:
                value, self.obstacles[name] = as_host_array(name, value)
                self.types[name] = ArrayType(dtype_of(name, value), value.ndim, value.flags.c_contiguous)
            if value is not None:
                values.append(value)
        self.values = tuple(values)  # one for each parameter of the program
