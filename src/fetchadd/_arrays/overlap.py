"""Whether arrays share memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fetchadd._arrays.views import AnyArray, Borrowed, DeviceArray, borrow, bounds

# Overlaps every array that is on a device.
ANYWHERE = DeviceArray(0, (1 << 256,), (1,), np.dtype(np.uint8), None, None)  # type: ignore[arg-type]


def overlaps_itself(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> bool:
    """True also for the rare layouts whose axes interleave without touching."""
    reach = itemsize
    for stride, extent in sorted((abs(stride), extent) for stride, extent in zip(strides, shape, strict=True)):
        if extent > 1 and stride < reach:
            return 0 not in shape
        reach += stride * (extent - 1)
    return False


def overlap(a: AnyArray, b: Any) -> bool:
    """Whether some byte belongs to both. Columns of one table have none in common."""
    if isinstance(a, DeviceArray):
        if not isinstance(b, DeviceArray):
            return False
        (low, high), (start, end) = bounds(a), bounds(b)
        if max(low, start) >= min(high, end) or ANYWHERE in (a, b):
            return max(low, start) < min(high, end)
        # NumPy looks only at the layouts, which it is shown at a made-up address.
        a, b = (borrow(e.address - min(low, start) + 64, e.shape, e.strides, e.dtype, None) for e in (a, b))
    if not isinstance(b, np.ndarray) or (a.base is None is b.base and a is not b) or not np.may_share_memory(a, b):
        return False
    try:
        return np.shares_memory(a, b, max_work=1000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def clusters(values: Sequence[Any], kind: type[Any]) -> list[tuple[int, int, list[int]]]:
    """The arrays of one kind, gathered where they share bytes: the range of each cluster, and its members' places."""
    found: list[tuple[int, int, list[int]]] = []
    for (low, high), at in sorted((bounds(each), at) for at, each in enumerate(values) if isinstance(each, kind)):
        if found and low < found[-1][1]:
            found[-1] = found[-1][0], max(high, found[-1][1]), [*found[-1][2], at]
        else:
            found.append((low, high, [at]))
    return found


def belongs_to_process(array: Any) -> bool:
    """False for memory that another process might have mapped."""
    while array is not None and not (isinstance(array, np.ndarray) and array.flags.owndata):
        if isinstance(array, Borrowed):
            return array.private
        array = getattr(array, "base", None)
    return array is not None
