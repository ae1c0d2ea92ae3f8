"""`bincount`."""

from typing import Any

import numpy as np

from fetchadd import atomic
from fetchadd._arrays.views import KernelArray, sliced
from fetchadd._errors import DeviceError
from fetchadd._kernel.arguments import Where
from fetchadd._kernel.kernel import kernel
from fetchadd._language.core import global_id
from fetchadd._model.dtypes import INT64
from fetchadd._ops.drift import sums_exactly
from fetchadd._ops.extremes import integer_extremes
from fetchadd._ops.operands import give, integers, operands
from fetchadd._plan.tracing import as_integer


@kernel
def _count(bins: KernelArray, x: KernelArray, weights: KernelArray | None) -> None:
    i = global_id()
    atomic.add(bins, int(x[i]) if x.dtype == np.bool_ else x[i], 1 if weights is None else weights[i])


def bincount(x: Any, weights: Any = None, minlength: int = 0, *, exact: bool = False, device: Where = None) -> Any:
    """How often each integer from 0 up occurs in `x`, as int64, or the float64 sum of the `weights` of each.

    Replaces `np.bincount` and `torch.bincount`.

    >>> import fetchadd as fa
    >>> fa.bincount([1, 3, 1], minlength=5)
    array([0, 2, 0, 1, 0])
    """
    site, arrays, _ = operands(device, x=x, weights=weights)
    x, weights = integers("x", arrays[0], x, "iub"), arrays[1]
    if x.ndim != 1:
        raise ValueError(f"'x' must have one axis, not {x.ndim}")
    if weights is not None and weights.shape != x.shape:
        raise ValueError(f"'weights' has the shape {weights.shape}, but 'x' has {x.shape}")
    try:
        minlength = as_integer(minlength)
    except TypeError as error:
        raise TypeError(f"'minlength': {error}") from None
    if minlength < 0:
        raise ValueError(f"'minlength' is {minlength}, but it must not be negative")
    # Many bytes are counted first and trimmed afterwards, which spares a pass over them.
    trim = x.shape[0] > 4096 and weights is None and x.dtype.kind != "i" and x.itemsize == 1
    low, high = (0, 255) if trim else integer_extremes(site, x) if x.shape[0] else (0, -1)
    if low < 0:
        raise ValueError(f"'x' holds {low}, but it must not be negative")
    shape, dtype = (max(high + 1, minlength),), INT64 if weights is None else site.float
    try:
        bins = site.zeros(shape, dtype) if trim else site.totals(shape, dtype)
    except (MemoryError, ValueError, RuntimeError, DeviceError):
        cause = f"'x' holds {high}" if high >= minlength else f"'minlength' is {minlength}"
        raise MemoryError(f"{cause}, so the result would not fit in memory") from None
    _count.launch(x.shape[0], bins, x, weights, device=site.device, exact=exact or sums_exactly(site, x.shape[0]))
    if trim:
        used = np.trim_zeros(site.fetch(sliced(bins, [slice(256)])), "b")
        bins = sliced(bins, [slice(max(minlength, used.shape[0]))])
    return give(site, bins)
