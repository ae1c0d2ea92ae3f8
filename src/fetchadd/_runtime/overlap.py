"""Whether arrays share memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fetchadd._runtime.arrays import AnyArray, Borrowed, DeviceArray, bounds


def overlaps_itself(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> bool:
    """True also for the rare layouts whose axes interleave without touching."""
    reach = itemsize
    for stride, extent in sorted((abs(stride), extent) for stride, extent in zip(strides, shape, strict=True)):
        if extent > 1 and stride < reach:
            return 0 not in shape
        reach += stride * (extent - 1)
    return False


def overlap(a: AnyArray, b: Any) -> bool:
    if isinstance(a, DeviceArray):
        if not isinstance(b, DeviceArray):
            return False
        (low, high), (start, end) = bounds(a), bounds(b)
        return max(low, start) < min(high, end)
    if not isinstance(b, np.ndarray) or not np.may_share_memory(a, b):
        return False
    try:
        return np.shares_memory(a, b, max_work=1000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def belongs_to_process(array: Any) -> bool:
    """False for memory that another process might have mapped."""
    while array is not None and not (isinstance(array, np.ndarray) and array.flags.owndata):
        if isinstance(array, Borrowed):
            return array.private
        array = getattr(array, "base", None)
    return array is not None
