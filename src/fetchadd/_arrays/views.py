"""Arrays in a device's memory, and what they have in common with NumPy's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from fetchadd._model.grid import Shape
from fetchadd._native.builtins import native
from fetchadd._plan.symbols import Record, Symbol, holds_symbols
from fetchadd._plan.tracing import formula, host_view, observe, pinned

HostArray = NDArray[Any]
KernelArray = NDArray[Any]  # an array on any device as a kernel sees it, since a kernel is NumPy code
Foreign = Any  # an object of a package that may not be installed
_WRITEABLE = 0x400  # NumPy's flag


class Block(NamedTuple):
    """An allocation. Where the driver has handles rather than pointers, `start` is made up, but unique."""

    handle: Any
    start: int
    size: int


@dataclass(eq=False, slots=True)
class DeviceArray(Record):
    """Memory that the host cannot read. Strides are in bytes, as NumPy's are."""

    address: int
    shape: Shape
    strides: Shape
    dtype: np.dtype[Any]
    queue: Any  # a back end's, which lies above this layer
    owner: Any  # keeps the memory alive
    block: Block | None = None
    writable: bool = True
    queued: bool = True  # its library orders its own work on `queue`, so a launch need not wait
    origin: Any = None  # an array of a library that can lend scratch memory beside this one
    result: Foreign = None  # the library's array that was made for the caller, if this is its memory

    @classmethod
    def standing_in(cls, whole: Symbol) -> DeviceArray:
        queue, writable, queued = pinned((whole.queue, whole.writable, whole.queued))
        layout = whole.address, whole.shape, whole.strides, whole.dtype
        owner = formula(getattr, whole, "owner")
        return cls(*layout, queue, owner, whole.block, writable, queued, whole.origin, whole.result)

    def constructor(self) -> tuple[type[DeviceArray], tuple[object, ...]] | None:
        parts = tuple([getattr(self, each.name) for each in fields(self)])
        return (DeviceArray, parts) if holds_symbols(parts) else None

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


def bounds(array: AnyArray) -> tuple[int, int]:
    """Finds the address of its lowest byte, and the one after its highest."""
    address, shape = array.ctypes.data if isinstance(array, np.ndarray) else array.address, array.shape
    if 0 in shape:
        return address, address
    low, high = address, address + array.itemsize
    for extent, stride in zip(shape, array.strides, strict=True):
        if stride < 0:
            low += stride * (extent - 1)
        else:
            high += stride * (extent - 1)
    return low, high


def is_same_view(a: AnyArray, b: AnyArray) -> bool:
    return observe(_is_same_view, a, b)


def _is_same_view(a: AnyArray, b: AnyArray) -> bool:
    return (bounds(a), a.shape, a.strides, a.dtype) == (bounds(b), b.shape, b.strides, b.dtype)


def restrided(array: AnyArray, shape: Shape, strides: Shape) -> AnyArray:
    """Makes another view that starts at the same element."""
    if isinstance(array, DeviceArray):
        return replace(array, shape=shape, strides=strides)
    return host_view(_restrided, array, shape, strides)


def _restrided(array: HostArray, shape: Shape, strides: Shape) -> HostArray:
    if (shape, strides) == (array.shape, array.strides):
        return array
    if array.flags.c_contiguous and strides == row_major(shape, array.itemsize):
        return array.reshape(-1)[: math.prod(shape)].reshape(shape)
    return as_strided(array.view(f"u{array.itemsize}"), shape, strides).view(array.dtype)  # it cannot take bfloat16


def flattened(array: AnyArray) -> AnyArray:
    """Views a contiguous array with one axis."""
    if isinstance(array, np.ndarray):
        return array if array.ndim == 1 else array.reshape(-1)
    return replace(array, shape=(array.size,), strides=(array.itemsize,))


def column(table: AnyArray, at: int) -> AnyArray:
    if isinstance(table, np.ndarray):
        return table[:, at]
    return replace(
        table, address=table.address + at * table.strides[1], shape=table.shape[:1], strides=table.strides[:1]
    )


class Owner(NamedTuple):
    """The base of a borrowed array whose memory no library's object keeps alive."""

    is_private: bool = False  # no other process has it mapped


def borrow(
    address: int, shape: Shape, strides: Shape, dtype: np.dtype[Any], owner: object = Owner(), writable: bool = True
) -> HostArray:
    """Shows NumPy some of the host's memory, which `owner` keeps alive."""
    if address == 0 and 0 not in shape:
        raise TypeError("it has no memory of its own")
    # Given no address, NumPy would allocate.
    return host_view(native().borrow, (address or 64, *shape, *strides), dtype, owner, _WRITEABLE if writable else 0)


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
            kept, stride = formula(_kept, axes[at][0], part), axes[at][1]
            axes[at], address = (kept[0], stride * kept[1]), address + stride * kept[2]
    return replace(array, address=address, shape=tuple(n for n, _ in axes), strides=tuple(step for _, step in axes))


def _kept(extent: int, part: slice) -> tuple[int, int, int]:
    """Gives the length, the step and the start of a slice."""
    kept = range(extent)[part]
    return len(kept), kept.step, kept.start if kept else 0


def reshaped(array: AnyArray, shape: Shape) -> AnyArray:
    """Views a contiguous array in another shape."""
    if isinstance(array, np.ndarray):
        return host_view(np.ndarray.reshape, array, shape)
    return replace(array, shape=shape, strides=row_major(shape, array.itemsize))


def merged(*arrays: AnyArray, any_order: bool = False) -> list[AnyArray]:
    """Views arrays of one shape with the fewest axes, at least one. With `any_order`, in the first's memory order."""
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
