"""Checks on the library's arguments."""

from typing import Any

import numpy as np

from fetchadd._errors import UnsupportedError
from fetchadd._model.dtypes import as_dtype
from fetchadd._runtime.arguments import as_array as as_host_array
from fetchadd._runtime.arguments import unwritable
from fetchadd._runtime.arrays import HostArray
from fetchadd._runtime.overlap import overlaps_itself


def readable(name: str, value: Any) -> HostArray:
    return as_host_array(name, value)[0]


def integers(name: str, value: Any, kinds: str = "iu") -> HostArray:
    array = readable(name, value)
    if array.dtype.kind in kinds:
        return array
    if array.size or hasattr(value, "dtype"):  # an empty list has no type of its own
        raise TypeError(f"'{name}' must hold integers, not {array.dtype}")
    return array.astype(np.int64)


def writable(name: str, value: Any) -> HostArray:
    """The array itself, or a clean copy that must be written back."""
    array, obstacle = as_host_array(name, value)
    if obstacle and not (isinstance(value, np.ndarray) and value.flags.writeable):
        raise unwritable(name, obstacle)
    layout = value if isinstance(value, np.ndarray) else array
    if not layout.flags.c_contiguous and overlaps_itself(layout.shape, layout.strides, layout.itemsize):
        raise ValueError(f"'{name}' overlaps itself, as a broadcast array does; pass a copy")
    return array


def values_for(target: HostArray, value: Any) -> HostArray:
    """As in NumPy, Python integers must fit the target's type, and floats are not cut to integers."""
    array = readable("values", value)
    given, wanted = as_dtype(array.dtype), as_dtype(target.dtype)
    if given is wanted or not array.size:
        return array if given is wanted else array.astype(target.dtype)
    if not wanted.is_float and (given.is_float or (wanted.kind == "b")):
        raise TypeError(f"'values' holds {given}, which 'target' of {wanted} cannot take; convert one with .astype")
    if wanted.is_integer and not hasattr(value, "dtype"):
        if not wanted.limits[0] <= int(array.min()) <= int(array.max()) <= wanted.limits[1]:
            raise ValueError(f"'values' holds an integer that does not fit in {wanted}, the type of 'target'")
    return array


def refuse_exact(exact: bool) -> None:
    if exact:
        raise UnsupportedError("exact sums are not available in this release")
