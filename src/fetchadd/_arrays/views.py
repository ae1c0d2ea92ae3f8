"""Arrays in a device's memory, and what they have in common with NumPy's."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from fetchadd._model.grid import Shape

if TYPE_CHECKING:
    from fetchadd._backends.gpu.queue import Queue

HostArray = NDArray[Any]


class Block(NamedTuple):
    """An allocation. Where the driver has handles rather than pointers, `start` is made up, but unique."""

    handle: Any
    start: int
    size: int


@dataclass(eq=False, slots=True)
class DeviceArray:
    """Memory that the host cannot read. Strides are in bytes, as NumPy's are."""

    address: int
    shape: Shape
    strides: Shape
    dtype: np.dtype[Any]
    queue: Queue
    owner: Any  # keeps the memory alive
    block: Block | None = None
    writable: bool = True
    queued: bool = True  # its library orders its own work on `queue`, so a launch need not wait
    origin: Any = None  # an array of a library that can lend scratch memory beside this one

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]


AnyArray = HostArray | DeviceArray
Values = tuple[Any, ...]  # of a launch: an array or a number for each parameter of its program


def row_major(shape: Shape, itemsize: int) -> Shape:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def is_contiguous(array: AnyArray) -> bool:
    if isinstance(array, np.ndarray):
        return array.flags.c_contiguous
    step = array.dtype.itemsize
    for extent, stride in zip(array.shape[::-1], array.strides[::-1], strict=True):
        if stride != step and extent > 1:
            return 0 in array.shape
        step *= extent
    return True


def byte_range(address: int, shape: Shape, strides: Shape, itemsize: int) -> tuple[int, int]:
    if 0 in shape:
        return address, address
    low, high = address, address + itemsize
    for extent, stride in zip(shape, strides, strict=True):
        if stride < 0:
            low += stride * (extent - 1)
        else:
            high += stride * (extent - 1)
    return low, high


def bounds(array: AnyArray) -> tuple[int, int]:
    address = array.ctypes.data if isinstance(array, np.ndarray) else array.address
    return byte_range(address, array.shape, array.strides, array.itemsize)


def is_same_view(a: AnyArray, b: AnyArray) -> bool:
    return (bounds(a), a.shape, a.strides, a.dtype) == (bounds(b), b.shape, b.strides, b.dtype)


def restrided(array: AnyArray, shape: Shape, strides: Shape) -> AnyArray:
    """Another view that starts at the same element."""
    if (shape, strides) == (array.shape, array.strides):
        return array
    if isinstance(array, DeviceArray):
        return replace(array, shape=shape, strides=strides)
    if array.flags.c_contiguous and strides == row_major(shape, array.itemsize):
        return array.reshape(-1)[: math.prod(shape)].reshape(shape)
    return as_strided(array.view(f"u{array.itemsize}"), shape, strides).view(array.dtype)  # it cannot take bfloat16


def flattened(array: AnyArray) -> AnyArray:
    """Of a contiguous array."""
    return (
        array.reshape(-1)
        if isinstance(array, np.ndarray)
        else replace(array, shape=(array.size,), strides=(array.itemsize,))
    )


def column(table: AnyArray, at: int) -> AnyArray:
    if isinstance(table, np.ndarray):
        return table[:, at]
    return replace(
        table, address=table.address + at * table.strides[1], shape=table.shape[:1], strides=table.strides[:1]
    )


class Borrowed:
    """Shows NumPy some host memory that `owner` keeps alive."""

    def __init__(self, interface: dict[str, Any], owner: Any, private: bool) -> None:
        self.__array_interface__, self.owner = interface, owner
        self.private = private  # no other process has it mapped


def borrow(
    address: int,
    shape: Shape,
    strides: Shape,
    dtype: np.dtype[Any],
    owner: Any,
    writable: bool = True,
    private: bool = False,
) -> HostArray:
    if 0 in shape:
        return np.empty(shape, dtype)
    if not address:
        raise TypeError("it has no memory of its own")
    interface = {"version": 3, "data": (address, not writable), "shape": shape, "strides": strides}
    return np.asarray(Borrowed(interface | {"typestr": f"=V{dtype.itemsize}"}, owner, private)).view(dtype)


def transposed(array: AnyArray, axes: Sequence[int]) -> AnyArray:
    if isinstance(array, np.ndarray):
        return array.transpose(axes)
    return replace(array, shape=tuple(array.shape[k] for k in axes), strides=tuple(array.strides[k] for k in axes))


def sliced(array: AnyArray, parts: Sequence[slice | None]) -> AnyArray:
    """`array[parts]`, where None adds an axis."""
    if isinstance(array, np.ndarray):
        return array[(*parts, ...)]
    axes, address = list(zip(array.shape, array.strides, strict=True)), array.address
    for at, part in enumerate(parts):
        if part is None:
            axes.insert(at, (1, 0))
        else:
            kept, stride = range(axes[at][0])[part], axes[at][1]
            axes[at], address = (len(kept), stride * kept.step), address + stride * kept.start * bool(kept)
    return replace(array, address=address, shape=tuple(n for n, _ in axes), strides=tuple(step for _, step in axes))


def merged(*arrays: AnyArray, any_order: bool = False) -> list[AnyArray]:
    """Arrays of one shape with the fewest axes, but at least one. With `any_order`, in the first's memory order."""
    if all(map(is_contiguous, arrays)):
        return [each if each.ndim == 1 else flattened(each) for each in arrays]
    axes = [(n, [each.strides[k] for each in arrays]) for k, n in enumerate(arrays[0].shape) if n != 1]
    if any_order:
        axes.sort(key=lambda axis: -abs(axis[1][0]))
    kept = axes[:1]
    for n, strides in axes[1:]:
        if kept[-1][1] == [n * stride for stride in strides]:
            kept[-1] = kept[-1][0] * n, strides
        else:
            kept.append((n, strides))
    shape = tuple(n for n, _ in kept)
    return [restrided(each, shape, tuple(strides[k] for _, strides in kept)) for k, each in enumerate(arrays)]


def is_complex_array(value: Any) -> bool:
    """Of any library, or a list."""
    while isinstance(value, list | tuple):
        if not value or not isinstance(value[0], list | tuple):
            return any(isinstance(each, complex | np.complex64) for each in value)
        value = value[0]
    dtype = getattr(value, "dtype", None)
    return (getattr(dtype, "kind", "") == "c" or getattr(dtype, "is_complex", 0) is True) and dtype.itemsize in (8, 16)  # type: ignore[union-attr]


def as_pairs(name: str, value: Any) -> Any:
    """A complex array as floats in the same memory, with a last axis for the real and the imaginary part."""
    if isinstance(value, DeviceArray):
        part = np.dtype(f"f{value.itemsize // 2}")
        return replace(value, shape=(*value.shape, 2), strides=(*value.strides, part.itemsize), dtype=part)
    if hasattr(value, "is_conj"):
        if value.is_conj():
            raise TypeError(f"'{name}' is a lazily conjugated tensor; pass {name}.resolve_conj()")
        return sys.modules["torch"].view_as_real(value)
    if not (isinstance(value, np.ndarray) or (hasattr(value, "__cuda_array_interface__") and hasattr(value, "view"))):
        value = np.asarray(value).view()
        value.flags.writeable = False  # it may be a copy
    return value[..., None].view(np.dtype(f"{value.dtype.str[0]}f{value.dtype.itemsize // 2}"))
