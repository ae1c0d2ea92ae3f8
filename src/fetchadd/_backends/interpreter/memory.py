"""Arrays as the interpreter sees them: elements at byte addresses, so that overlapping views behave as they do."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from fetchadd._arrays.views import HostArray
from fetchadd._backends.interpreter.arithmetic import Scalar, bits_of, from_bits
from fetchadd._ir.expressions import Array
from fetchadd._model.dtypes import BOOL, DType

_GARBAGE = 0xA5  # what uninitialised memory holds, so that relying on zeros shows
_SOME = 1 << 12  # bytes of scratch that are filled with it, since most of the rest is never touched


class Buffer:
    def __init__(self, array: Array, data: HostArray | None = None) -> None:
        self.dtype = array.dtype
        if data is None:
            words = np.empty(-(-int(np.prod(array.shape)) * array.dtype.size // 8) * 8, np.uint8)
            words[: _SOME if array.scratch else None] = _GARBAGE
            data = np.ndarray(array.shape, array.dtype.numpy, words)
        self.data = data
        self.notes: dict[str, Any] = {}  # an observer's, which end with the array
        self.shape: tuple[int, ...] = data.shape
        self.strides: tuple[int, ...] = data.strides
        self.start: int = data.ctypes.data
        self.bounds: tuple[int, int] = np.lib.array_utils.byte_bounds(data)
        low, high = self.bounds
        self.bytes = np.frombuffer(memoryview((ctypes.c_char * (high - low)).from_address(low)), np.uint8)
        self.elements = self.bytes.view(array.dtype.numpy)

    def address(self, indices: Sequence[int], flat: bool) -> int:
        if flat:
            return self.start + indices[0] * self.dtype.size
        return self.start + sum(map(int.__mul__, indices, self.strides))

    def _word(self, address: int, dtype: DType) -> list[tuple[int, int]]:
        """The shift and offset of each of this array's own bytes in the aligned word around `address`."""
        start = address - address % dtype.size - self.bounds[0]
        return [(8 * k, start + k) for k in range(dtype.size) if 0 <= start + k < len(self.bytes)]

    def _slot(self, address: int) -> int:
        assert self.bounds[0] <= address < self.bounds[1], "an unguarded index is out of range"
        return (address - self.bounds[0]) // self.dtype.size

    def read(self, address: int, dtype: DType) -> Scalar:
        slot = self._slot(address)
        if dtype is BOOL:
            return np.bool_(self.bytes[slot])
        if dtype is self.dtype:
            return self.elements[slot]
        return from_bits(sum(int(self.bytes[at]) << shift for shift, at in self._word(address, dtype)), dtype)

    def write(self, address: int, dtype: DType, value: np.generic) -> None:
        slot = self._slot(address)
        if dtype is self.dtype:
            self.elements[slot] = value
        else:
            for shift, at in self._word(address, dtype):
                self.bytes[at] = bits_of(value) >> shift & 0xFF
