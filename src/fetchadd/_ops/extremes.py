"""The smallest and largest element."""

from typing import Any

import numpy as np

from fetchadd import atomic
from fetchadd._kernel.kernel import kernel
from fetchadd._kernel.positions import here, launch_size
from fetchadd._model.dtypes import UINT8, as_dtype
from fetchadd._ops.call import Call


@kernel
def _extremes(low: Any, high: Any, x: Any) -> None:
    value = x[here(x.shape)]
    atomic.min(low, 0, value)
    atomic.max(high, 0, value)


def extremes(call: Call, x: Any) -> tuple[Any, Any]:
    """As NumPy scalars. `x` must not be empty."""
    dtype = UINT8 if x.dtype.kind == "b" else as_dtype(x.dtype)
    least, most = (-np.inf, np.inf) if dtype.is_float else dtype.limits
    low, high = call.full((1,), dtype, most), call.full((1,), dtype, least)
    _extremes.launch(launch_size(x.shape), low, high, x, device=call.device)
    return call.fetch(low)[0], call.fetch(high)[0]
