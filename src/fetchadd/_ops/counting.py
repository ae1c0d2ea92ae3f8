"""`bincount`."""

import operator
from typing import Any

import numpy as np

from fetchadd import atomic
from fetchadd._kernel.kernel import kernel
from fetchadd._language.core import global_id
from fetchadd._ops import inputs
from fetchadd._runtime.device import Device


@kernel
def _extremes(low: Any, high: Any, x: Any) -> None:
    value = x[global_id()]
    atomic.min(low, 0, value)
    atomic.max(high, 0, value)


@kernel
def _count(bins: Any, x: Any, weights: Any) -> None:
    i = global_id()
    atomic.add(bins, x[i], 1 if weights is None else weights[i])


def bincount(
    x: Any, weights: Any = None, minlength: int = 0, *, exact: bool = False, device: Device | str | None = None
) -> Any:
    """How often each integer from 0 up occurs in `x`, as int64, or the float64 sum of the `weights` of each.

    Replaces `np.bincount` and `torch.bincount`.

    >>> import fetchadd as fa
    >>> fa.bincount([1, 3, 1], minlength=5)
    array([0, 2, 0, 1, 0])
    """
    inputs.refuse_exact(exact)
    x = inputs.integers("x", x, "iub")
    if x.ndim != 1:
        raise ValueError(f"'x' must have one axis, not {x.ndim}")
    if weights is not None and (weights := inputs.readable("weights", weights)).shape != x.shape:
        raise ValueError(f"'weights' has the shape {weights.shape}, but 'x' has {x.shape}")
    try:
        minlength = operator.index(minlength)
    except TypeError:
        raise TypeError(f"'minlength' must be an integer, not {type(minlength).__name__}") from None
    if minlength < 0:
        raise ValueError(f"'minlength' is {minlength}, but it must not be negative")
    # Bytes need no search for their largest value.
    trim = weights is None and x.dtype.kind != "i" and x.itemsize == 1
    length = 256 if trim else _length(x, device)
    try:
        bins = np.zeros(max(length, minlength), np.int64 if weights is None else np.float64)
    except (MemoryError, ValueError):
        cause = f"'x' holds {length - 1}" if length > minlength else f"'minlength' is {minlength}"
        raise MemoryError(f"{cause}, so the result would not fit in memory") from None
    _count.launch(len(x), bins, x, weights, device=device)
    return bins[: max(minlength, len(np.trim_zeros(bins[:256], "b")))] if trim else bins


def _length(x: Any, device: Any) -> int:
    low, high = np.zeros(1, np.int64), np.zeros(1, np.uint64)
    _extremes.launch(len(x), low, high, x, device=device)
    if x.dtype.kind == "i" and low[0] < 0:
        raise ValueError(f"'x' holds {low[0]}, but it must have no negative values")
    return int(high[0]) + 1 if len(x) else 0
