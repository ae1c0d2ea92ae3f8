"""Whether arrays share memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fetchadd._arrays.views import AnyArray, DeviceArray, HostArray, borrow, bounds, is_contiguous
from fetchadd._native.builtins import MIGHT_OVERLAP, UNCLASSIFIED, native
from fetchadd._plan.symbols import is_new
from fetchadd._plan.tracing import formula, has_flags, observe


def overlaps_itself(array: AnyArray) -> bool:
    """Tells whether an array overlaps itself."""
    return not is_contiguous(array) and observe(_axes_cross, array.shape, array.strides, array.itemsize)


def _axes_cross(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> bool:
    """It is true also for the rare layouts whose axes interleave without touching."""
    reach = itemsize
    for stride, extent in sorted((abs(stride), extent) for stride, extent in zip(strides, shape, strict=True)):
        if extent > 1 and stride < reach:
            return 0 not in shape
        reach += stride * (extent - 1)
    return False


def overlap(a: AnyArray, b: object) -> bool:
    """Tells whether some byte belongs to both. Columns of one table have none in common."""
    if isinstance(a, DeviceArray) and isinstance(b, DeviceArray):
        (low, high), (start, end) = bounds(a), bounds(b)
        # Both factors are negative where the ranges meet. One test keeps a plan from depending on which comes first.
        return (low - end) * (start - high) > 0 and observe(_share_device_memory, a, b)
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)):
        return False
    if a.flags.owndata and b.flags.owndata and a is not b and (is_new(a) or is_new(b)):
        return False
    return observe(_share_memory, a, b)


def might_overlap(written: Sequence[object], others: Sequence[object]) -> bool:
    """Returns False if it is quickly seen that no array that is `written` shares memory with itself or any other."""
    arrays = [each for each in (*written, *others) if isinstance(each, np.ndarray | DeviceArray)]
    if not written or not all(isinstance(each, np.ndarray) for each in (*written, *arrays)):
        return bool(written)
    key = formula(native().classify, 1, tuple(arrays), 0, (1 << min(len(written), 62)) - 1, 0)
    return has_flags(key, MIGHT_OVERLAP | UNCLASSIFIED)


def _share_device_memory(a: DeviceArray, b: DeviceArray) -> bool:
    """Asks NumPy, which looks only at the layouts, and is shown them at a made-up address."""
    shift = min(bounds(a)[0], bounds(b)[0]) - 64
    return _share_memory(*(borrow(each.address - shift, each.shape, each.strides, each.dtype) for each in (a, b)))


def _share_memory(a: HostArray, b: HostArray) -> bool:
    if (a.base is None is b.base and a is not b) or not np.may_share_memory(a, b):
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
