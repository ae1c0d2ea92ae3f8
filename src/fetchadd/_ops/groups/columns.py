"""Columns as users have them: with masks or nulls, of dates, or from a data frame."""

from typing import Any, NamedTuple

import numpy as np

from fetchadd._arrays.adapters import adapter_of
from fetchadd._arrays.frames import decoded, frames_of
from fetchadd._arrays.views import Foreign, HostArray
from fetchadd._ops.operands import PLAIN, on_host
from fetchadd._plan.tracing import host_array, step


class Column(NamedTuple):
    data: Any  # for a `Site`
    valid: Any = None  # a NumPy array of bools, if some values are masked
    time: Any = None  # NumPy's type, if `data` holds the ticks of dates or durations


def column(name: str, value: object) -> Column:
    is_clean = isinstance(value, int | float) or (value.__class__ is np.ndarray and value.dtype.kind in "fiub")
    return Column(value) if is_clean or not adapter_of(value).holds_columns(value) else step(_decode, name, value)


def _decode(name: str, value: object) -> Column:
    data, valid = _with_gaps(name, value)
    if data.dtype.kind not in "Mm":
        # A list stays one, since it may go with arrays on any device.
        return Column(value if isinstance(value, PLAIN) and valid is None else data, valid)
    time = data.dtype.newbyteorder("=")
    return Column(data.astype(time, copy=False).view(np.int64), valid, time)


def _with_gaps(name: str, value: object) -> tuple[HostArray, HostArray | None]:
    """The values, with zeros for nulls, and which are no nulls if there are any."""
    value = decoded(value)
    frames, valid = frames_of(value), None
    if parts := frames.parts(value):
        return _stacked(name, [_with_gaps(name, each) for each in parts.columns], parts.axis)
    if nulls := frames.without_nulls(value):
        valid, value = nulls
    if getattr(zoned := getattr(value, "dtype", None), "tz", None):
        value = value.to_numpy(zoned.base)  # type: ignore[union-attr]
    try:
        data = np.asarray(adapter_of(value).view(value))
    except (TypeError, ValueError) as error:
        raise TypeError(f"'{name}' cannot be used as an array: {error}") from None
    if data.dtype.kind in "OSUT":
        raise TypeError(
            f"'{name}' holds strings or other objects; turn them into numbers first, "
            "as with pandas.factorize, a categorical's codes or np.unique(..., return_inverse=True)"
        )
    if valid is not None:
        data, present = np.zeros(valid.shape, data.dtype), data
        data[valid] = present
    return data, valid


def _stacked(
    name: str, columns: list[tuple[HostArray, HostArray | None]], axis: int
) -> tuple[HostArray, HostArray | None]:
    kinds = {data.dtype.kind if data.dtype.kind in "Mm" else "number" for data, _ in columns}
    if len(kinds) > 1:
        raise TypeError(f"'{name}' mixes dates, durations or numbers; pass its columns one by one")
    table = np.stack([data for data, _ in columns], axis)
    for (data, _), converted in zip(columns, np.moveaxis(table, axis, 0), strict=True):
        if data.dtype != table.dtype and data.dtype.kind in "iuMm":
            with np.errstate(invalid="ignore"):
                is_exact = converted.astype(data.dtype).tobytes() == data.tobytes()
            if not is_exact:
                raise ValueError(f"'{name}' has values that {table.dtype} would change; pass its columns one by one")
    if all(valid is None for _, valid in columns):
        return table, None
    return table, np.stack([np.ones(data.shape, bool) if valid is None else valid for data, valid in columns], axis)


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
