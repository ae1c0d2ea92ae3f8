"""The smallest and largest element."""

import numpy as np

from fetchadd import atomic
from fetchadd._arrays.views import AnyArray, KernelArray, merged
from fetchadd._kernel.kernel import kernel
from fetchadd._kernel.positions import here, launch_size
from fetchadd._kernel.site import HOST, Site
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


@kernel(bounds_check=False)
def _greatest_keys(found: KernelArray, x: KernelArray, lowest: np.integer) -> None:
    """Both start from zero: the distance below the type's highest value, and that above its lowest."""
    key = found.dtype.type(x[here(x.shape)] ^ lowest)
    atomic.max(found, 0, ~key)
    atomic.max(found, 1, key)


def integer_extremes(site: Site, x: AnyArray) -> tuple[int, int]:
    """Finds them, and reads them back. `x` must not be empty."""
    dtype = UINT8 if x.dtype.kind == "b" else as_dtype(x.dtype)
    (lowest, highest), found = dtype.limits, site.zeros((2,), as_dtype(np.dtype(f"u{dtype.size}")))
    if x.ndim > 1:
        (x,) = merged(x, any_order=True)
    _greatest_keys.launch(launch_size(x.shape), found, x, dtype.numpy.type(lowest), device=site.device)
    keys = site.fetch(found)
    return highest - HOST.read(keys, 0), lowest + HOST.read(keys, 1)
