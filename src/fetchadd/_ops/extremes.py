"""The smallest and largest element."""

import numpy as np

from fetchadd import atomic
from fetchadd._arrays.views import AnyArray, KernelArray, merged
from fetchadd._kernel.kernel import kernel
from fetchadd._kernel.positions import here, launch_size
from fetchadd._kernel.site import Site
from fetchadd._model.dtypes import UINT8, as_dtype


@kernel
def _extremes(low: KernelArray, high: KernelArray, x: KernelArray) -> None:
    value = x[here(x.shape)]
    atomic.min(low, 0, value)
    atomic.max(high, 0, value)


def extremes_in_place(site: Site, x: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Finds each in an array beside `x`, which must not be empty."""
    dtype = UINT8 if x.dtype.kind == "b" else as_dtype(x.dtype)
    least, most = (-np.inf, np.inf) if dtype.is_float else dtype.limits
    low, high = site.full((1,), dtype, most), site.full((1,), dtype, least)
    if x.ndim > 1:
        (x,) = merged(x, any_order=True)
    _extremes.launch(launch_size(x.shape), low, high, x, device=site.device)
    return low, high


def integer_extremes(site: Site, x: AnyArray) -> tuple[int, int]:
    """Finds them, and reads them back."""
    low, high = extremes_in_place(site, x)
    return site.read(low), site.read(high)
