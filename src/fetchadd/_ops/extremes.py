"""The smallest and largest element."""

from functools import cache
from typing import Any

import numpy as np

from fetchadd import atomic
from fetchadd._arrays.views import merged
from fetchadd._kernel.kernel import kernel
from fetchadd._kernel.positions import here, launch_size
from fetchadd._kernel.workspace import Workspace
from fetchadd._model.dtypes import UINT8, as_dtype


@kernel
def _extremes(low: Any, high: Any, x: Any) -> None:
    value = x[here(x.shape)]
    atomic.min(low, 0, value)
    atomic.max(high, 0, value)


@cache
def _starts(given: Any) -> tuple[Any, Any]:
    dtype = UINT8 if given.kind == "b" else as_dtype(given)
    least, most = (-np.inf, np.inf) if dtype.is_float else dtype.limits
    return np.array([most], dtype.numpy), np.array([least], dtype.numpy)


def extremes_in_place(call: Workspace, x: Any) -> tuple[Any, Any]:
    """Each in an array beside `x`, which must not be empty."""
    low, high = _starts(x.dtype)
    if call.queue:
        low, high = (call.full((1,), as_dtype(each.dtype), each[0]) for each in (low, high))
    else:
        low, high = low.copy(), high.copy()
    if x.ndim > 1:
        (x,) = merged(x, any_order=True)
    _extremes.launch(launch_size(x.shape), low, high, x, device=call.device)
    return low, high


def extremes(call: Workspace, x: Any) -> tuple[Any, Any]:
    """As NumPy scalars."""
    low, high = extremes_in_place(call, x)
    return (call.fetch(low)[0], call.fetch(high)[0]) if call.queue else (low[0], high[0])
