"""A column as one array, with a mask for its nulls and the ticks of its dates."""

from typing import Any, NamedTuple

import numpy as np

from fetchadd._arrays.adapters import adapter_of
from fetchadd._arrays.columns import Column, flat
from fetchadd._arrays.frames import has_foreign_rows, read
from fetchadd._arrays.views import Foreign, HostArray
from fetchadd._ops.operands import PLAIN, on_host
from fetchadd._plan.tracing import host_array, step


class Decoded(NamedTuple):
    data: Any  # for a `Site`
    valid: Any = None  # a NumPy array of bools, if some values are masked
    time: Any = None  # NumPy's type, if `data` holds the ticks of dates or durations


def is_clean(value: Foreign) -> bool:
    """Whether its type alone says that it holds nothing but numbers."""
    if value.__class__ is np.ndarray:
        return value.dtype.kind in "fiub" and value.dtype.char != "g"
    return isinstance(value, int | float) or not (isinstance(value, Column) or adapter_of(value).holds_columns(value))


def column(name: str, value: object) -> Decoded:
    return Decoded(value) if is_clean(value) else step(_decode, name, value)


def _decode(name: str, value: object) -> Decoded:
    data, valid = flat(name, read(name, value))
    if data.dtype.kind not in "Mm":
        # A list stays one, since it may go with arrays on any device.
        return Decoded(value if isinstance(value, PLAIN) and not has_foreign_rows(value) else data, valid)
    return Decoded(ticks(data), valid, data.dtype.newbyteorder("="))


def ticks(data: HostArray) -> HostArray:
    """Shows dates and durations as integers."""
    return data.astype(data.dtype.newbyteorder("="), copy=False).view(np.int64) if data.dtype.kind in "Mm" else data


def as_masked(name: str, value: object) -> Foreign:
    """A column as one of NumPy's arrays, with a mask for its nulls."""
    data, valid, time = column(name, value)
    if not (isinstance(data, np.ndarray) or isinstance(value, PLAIN)):
        data = on_host(name, data)
    data = timed(data, time)
    return data if valid is None else np.ma.masked_array(data, ~valid)


def timed(array: Any, dtype: np.dtype[np.generic] | None) -> Any:
    """A result as the dates or durations of `dtype`, if that is such a type."""
    return array if dtype is None or dtype.kind not in "Mm" else host_array(np.asarray, array).view(dtype)
