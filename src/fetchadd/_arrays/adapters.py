"""Finds the adapter of an array. An adapter's module is imported only once one of its arrays has been seen."""

import importlib
from functools import cache

import numpy as np

from fetchadd._arrays.adapter import ADAPTER, Adapter
from fetchadd._arrays.views import DeviceArray, Foreign, Owner
from fetchadd._plan.tracing import formula, observe

NUMPY = ADAPTER
_BY_PACKAGE = {
    "torch": "_arrays.torch",
    "cupy": "_arrays.cupy",
    "jax": "_arrays.jax",
    "jaxlib": "_arrays.jax",
    "dask": "_arrays.dask",
    "pyopencl": "_backends.opencl.driver",
    # Arrow's DLPack takes no nulls or bools.
    **dict.fromkeys(("numpy", "pyarrow", "pandas", "polars"), "_arrays.adapter"),
}
_BY_PROTOCOL = {"__sycl_usm_array_interface__": "_backends.opencl.sycl", "__dlpack__": "_arrays.dlpack"}


def adapter_of(value: Foreign) -> Adapter:
    if adapter := _for_type(value.__class__):
        return adapter
    return _loaded("_arrays.cuda_interface") if hasattr(value, "__cuda_array_interface__") else NUMPY


@cache
def _for_type(kind: type) -> Adapter | None:
    for ancestor in kind.__mro__:
        if module := _BY_PACKAGE.get(ancestor.__module__.partition(".")[0]):
            return adapter if (adapter := _loaded(module)).serves(kind) else NUMPY
    for protocol, module in _BY_PROTOCOL.items():
        if hasattr(kind, protocol):
            return _loaded(module)
    return NUMPY if kind.__module__ == "builtins" or kind is DeviceArray else None


@cache
def _loaded(module: str) -> Adapter:
    adapter: Adapter = importlib.import_module(f"fetchadd.{module}").ADAPTER
    return adapter


def belongs_to_process(array: object) -> bool:
    """Tells whether it is sure that no other process has the array's memory mapped."""
    if not isinstance(array, np.ndarray):
        return False
    if array.flags.owndata:
        return True
    base = formula(getattr, array, "base")
    kind: type = observe(type, base)
    if kind is Owner:
        return bool(observe(getattr, base, "is_private"))
    adapter = _for_type(kind) or NUMPY
    return observe(belongs_to_process if issubclass(kind, np.ndarray) else adapter.is_private, base)


def is_complex_array(value: object) -> bool:
    """Tells whether it is a complex array of any library, or such a list."""
    return adapter_of(value).is_complex(value)


def as_pairs(name: str, value: object) -> Foreign:
    return adapter_of(value).as_pairs(name, value)
