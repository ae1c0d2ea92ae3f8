"""The way into and out of a library call: its arguments as clean arrays, and results of the kind that came in."""

from typing import NamedTuple

import numpy as np

from fetchadd._arrays.adapters import NUMPY, adapter_of
from fetchadd._arrays.views import AnyArray, DeviceArray, Foreign, HostArray
from fetchadd._kernel.arguments import Where, as_array, choose_device, refuse_gradient
from fetchadd._kernel.site import HOST, Site
from fetchadd._model.dtypes import INT64, DType, as_dtype
from fetchadd._ops.extremes import integer_extremes

PLAIN = (list, tuple, range, int, float, np.generic)  # these go with arrays on any device


class Operands(NamedTuple):
    site: Site
    arrays: list[Foreign]  # in the order that they were given in, with None for None
    obstacle: str  # to writing the first


def operands(device: Where, **given: object) -> Operands:
    """Views a call's array arguments, and finds where it runs."""
    viewed = {name: as_array(name, value) for name, value in given.items() if value is not None}
    placed = {name: array for name, (array, _) in viewed.items() if not isinstance(given[name], PLAIN)}
    if "weights" in given:
        refuse_gradient("weights", given["weights"], "fetchadd.torch")
    site = Site.beside(choose_device(placed, device), placed.values())
    adapters = {name: adapter_of(given[name]) for name in placed}
    # Results are like the first array on a device, or else like the first that is not NumPy's.
    models = [name for name, array in placed.items() if isinstance(array, DeviceArray)]
    for name in (models or [name for name in placed if adapters[name] is not NUMPY])[:1]:
        site = site._replace(adapter=adapters[name], like=given[name])
    site = site._replace(repeatable=any(each.wants_repeatable_sums() for each in adapters.values()))
    pairs = [viewed.get(name, (None, "")) for name in given]
    return Operands(site, [array for array, _ in pairs], pairs[0][1])


def give(site: Site, array: AnyArray) -> Foreign:
    """Turns a `Site.result`, or a copy of any other array, into the caller's kind of array."""
    if site.like is None:
        return array
    dtype = site.adapter.result_type(as_dtype(array.dtype))
    require_fit(site, array, dtype)
    if not site.queue:
        return site.adapter.from_host(site.like, site.fetch(array))
    if not isinstance(array, DeviceArray) or array.result is None:
        array = site.copy(array, site.result(array.shape, dtype))
    assert isinstance(array, DeviceArray)
    return array.result


def require_fit(site: Site, result: AnyArray, dtype: DType) -> None:
    """Checks a result that JAX will narrow to `dtype`, as it does unless its 64-bit mode is on."""
    if dtype.is_integer and dtype.numpy != result.dtype and result.size:
        low, high = integer_extremes(site, result)
        if low < dtype.limits[0] or high > dtype.limits[1]:
            raise OverflowError(f"a result does not fit in {dtype}; turn on JAX's 64-bit mode")


def integers(name: str, array: AnyArray, given: object, kinds: str = "iu") -> AnyArray:
    """Refuses an array whose type is not one of the `kinds`."""
    if array.dtype.kind in kinds:
        return array
    if array.size or hasattr(given, "dtype"):  # an empty list has no type of its own
        raise TypeError(f"'{name}' must hold integers, not {array.dtype}")
    return HOST.empty(array.shape, INT64)


def on_host(name: str, value: object) -> HostArray:
    """Reads a small argument, such as the edges of bins."""
    return HOST.fetch(as_array(name, value)[0])
