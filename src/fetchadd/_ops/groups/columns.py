"""Columns as users have them: with masks or nulls, of dates, or from a data frame."""

from typing import Any, NamedTuple

import numpy as np

from fetchadd._ops.call import PLAIN
from fetchadd._runtime.libraries import library_of


class Column(NamedTuple):
    data: Any  # for a `Call`
    valid: Any = None  # a NumPy array of bools, if some values are masked
    time: Any = None  # NumPy's type, if `data` holds the ticks of dates or durations


def column(name: str, value: Any) -> Column:
    if type(value) is np.ndarray and value.dtype.kind in "fiub":
        return Column(value)
    library, valid = library_of(value), None
    if not library.holds_columns(value):
        return Column(value)
    if nulls := library.without_nulls(value):
        valid, value = nulls
    if getattr(zoned := getattr(value, "dtype", None), "tz", None):
        value = value.to_numpy(zoned.base)  # type: ignore[union-attr]
    try:
        data = library.view(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"'{name}' cannot be used as an array: {error}") from None
    assert isinstance(data, np.ndarray)
    if data.dtype.kind in "OSUT":
        raise TypeError(
            f"'{name}' holds strings or other objects; turn them into numbers first, "
            "as with pandas.factorize, a categorical's codes or np.unique(..., return_inverse=True)"
        )
    if valid is not None:
        data, present = np.zeros(valid.shape, data.dtype), data
        data[valid] = present
    if data.dtype.kind not in "Mm":
        # A list stays one, since it may go with arrays on any device.
        return Column(value if isinstance(value, PLAIN) and valid is None else data, valid)
    time = data.dtype.newbyteorder("=")
    return Column(data.astype(time, copy=False).view(np.int64), valid, time)


def timed(array: Any, dtype: Any) -> Any:
    """A result as the dates or durations of `dtype`, if that is such a type."""
    return array if dtype is None or dtype.kind not in "Mm" else np.asarray(array).view(dtype)
