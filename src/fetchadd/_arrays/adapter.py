"""What fetchadd needs to know of an array library. This base class serves NumPy, and whatever NumPy can read."""

import inspect
from dataclasses import replace

import numpy as np

from fetchadd._arrays.views import AnyArray, DeviceArray, Foreign, HostArray, bounds
from fetchadd._model.dtypes import DType
from fetchadd._model.grid import Shape
from fetchadd._plan.tracing import observe, step


class Adapter:
    """Its methods get stand-ins while a call is traced, but `view` only if it `is_traceable`."""

    is_traceable = False  # so a plan reads an array's address and layout itself, with no Python in between
    has_scalars = False  # an element is an array with no axes
    is_immutable = False  # a scatter returns a new array

    def serves(self, kind: type) -> bool:
        """Tells whether a type from its package is one of its arrays."""
        return True

    def view(self, value: object) -> AnyArray:
        """Shows the memory of `value`, with no copy if it can."""
        if hasattr(value, "nnz"):
            raise TypeError("it is a sparse matrix; pass its .data or .indices, or make it dense")
        array = np.asarray(memoryview(value) if isinstance(value, bytes) else value)
        if isinstance(value, list | tuple) and array.dtype == float and array.size and array.max() >= 2**63:
            objects = np.array(value, object)  # NumPy rounds integers to floats if only some of them need uint64
            return objects.astype(np.uint64) if all(isinstance(each, int) for each in objects.flat) else array
        return array

    def owns(self, value: object, array: AnyArray) -> bool:
        """Tells whether `array`, a view of `value`, is that object's own memory."""
        if self.is_traceable or isinstance(value, np.ndarray | DeviceArray):
            return True
        return observe(self._shows_same_memory, value, array)

    def _shows_same_memory(self, value: object, array: AnyArray) -> bool:
        """Views it again, since a copy would lie elsewhere each time."""
        if not array.size:
            return True
        method = getattr(value, "__array__", None)
        if isinstance(array, np.ndarray) and inspect.ismethod(method):
            try:
                if "copy" in inspect.signature(method).parameters:
                    np.asarray(value, copy=False)  # by which one that keeps its copy gives itself away
            except (ValueError, RuntimeError):
                return False
        return bounds(self.view(value)) == bounds(array)

    def is_private(self, value: object) -> bool:
        """Tells whether it is sure that no other process has the memory mapped."""
        return False

    def holds_columns(self, value: object) -> bool:
        """Tells whether it is in the host's memory, and could hold dates, strings or nulls."""
        return not isinstance(value, DeviceArray)

    def is_complex(self, value: object) -> bool:
        """Tells whether it holds complex64 or complex128."""
        if self.is_traceable or isinstance(value, np.ndarray | DeviceArray):
            return _is_complex_type(getattr(value, "dtype", None))
        return (
            isinstance(value, np.complexfloating) if isinstance(value, np.generic) else observe(_holds_complex, value)
        )

    def as_pairs(self, name: str, value: object) -> Foreign:
        """Shows a complex array as floats in the same memory, with a last axis for the two parts."""
        if not isinstance(value, DeviceArray):
            return step(_as_pairs, value, self.is_traceable)
        part = np.dtype(f"f{value.itemsize // 2}")
        return replace(value, shape=(*value.shape, 2), strides=(*value.strides, part.itemsize), dtype=part)

    def joined(self, real: Foreign, imag: Foreign) -> Foreign:
        """Makes a complex array of its parts. Adding 1j times the one to the other would turn infinities into NaN."""
        whole = real.astype(np.result_type(real.dtype, np.complex64))
        whole.imag = imag
        return whole

    def where(self, condition: Foreign, chosen: float, otherwise: Foreign) -> Foreign:
        """As `np.where`."""
        return (np.ma.where if np.ma.isMaskedArray(otherwise) else np.where)(condition, chosen, otherwise)

    def converted(self, values: object, like: object) -> Foreign:
        """Makes an array of `values` with the type and the device of `like`, which is complex."""
        return np.asarray(values, getattr(like, "dtype", complex))

    def broadcast(self, value: Foreign, shape: Shape) -> Foreign:
        """As `np.broadcast_to`."""
        return np.broadcast_to(value, shape)

    def empty(self, like: object, shape: Shape, dtype: DType) -> Foreign:
        """Makes an array of this library, on the device of `like`."""
        if isinstance(like, DeviceArray):
            return like.queue.empty(shape, dtype, like.origin)
        raise TypeError(f"cannot make a result like this {like.__class__.__name__}; pass it through CuPy or PyTorch")

    def copy(self, value: object) -> Foreign | None:
        """Makes one that a call treats as it would `value`, if its library has to do that."""
        return None

    def from_host(self, like: object, array: HostArray) -> Foreign:
        """Turns `array` into one of this library, where `like` is in the host's memory."""
        return array

    def result_type(self, dtype: DType) -> DType:
        """Gives the type that its arrays hold in place of `dtype`."""
        return dtype

    def lend(self, like: object, size: int, is_recording: bool) -> tuple[int, object] | None:
        """Takes scratch memory from its allocator, for use on its current stream. Returns the address and owner."""
        return None

    def waiting_on(self, value: object) -> str:
        """Names the package that has yet to compute it, if there is one."""
        return ""

    def needs_gradient(self, value: object) -> bool:
        return False

    def wants_repeatable_sums(self) -> bool:
        return False

    def changed(self, value: object) -> None:
        """Tells the library that a kernel is about to write to it."""


class Numeric(Adapter):
    """For a library whose arrays hold only numbers."""

    def holds_columns(self, value: object) -> bool:
        return False


def _is_complex_type(dtype: Foreign) -> bool:
    return getattr(dtype, "kind", "") == "c" and dtype.itemsize in (8, 16)


def _holds_complex(value: object) -> bool:
    while isinstance(value, list | tuple):
        if not value or not isinstance(value[0], list | tuple):
            return any(issubclass(kind, complex | np.complex64) for kind in set(map(type, value)))
        value = value[0]
    return _is_complex_type(getattr(value, "dtype", None))


def _as_pairs(value: Foreign, has_views: bool) -> Foreign:
    if not (isinstance(value, np.ndarray) or (has_views and hasattr(value, "view"))):
        value = np.asarray(value).view()
        value.flags.writeable = False  # it may be a copy
    return value[..., None].view(np.dtype(f"{value.dtype.str[0]}f{value.dtype.itemsize // 2}"))


ADAPTER = Adapter()
