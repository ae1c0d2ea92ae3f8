"""Memory for private tables and buckets. It is kept between launches, since fresh pages are slow to touch."""

import math

import numpy as np

from fetchadd._model.dtypes import DType
from fetchadd._passes.cpu.tactics import SCRATCH_LIMIT
from fetchadd._runtime.arrays import HostArray

_ALIGNMENT = 128
_spare: list[HostArray] = []  # at most one block; popping it hands it to one thread


class Scratch:
    def __init__(self, layouts: list[tuple[tuple[int, ...], DType]]) -> None:
        sizes = [math.prod(shape) * dtype.size for shape, dtype in layouts]
        needed = sum(sizes) + _ALIGNMENT * (len(sizes) + 1)
        self.block = block = _take(needed)
        start = -block.ctypes.data % _ALIGNMENT
        self.arrays: list[HostArray] = []
        for (shape, dtype), size in zip(layouts, sizes, strict=True):
            self.arrays.append(np.ndarray(shape, dtype.numpy, block, start))
            start += size + -size % _ALIGNMENT

    def release(self) -> None:
        if len(self.block) <= SCRATCH_LIMIT + (8 << 20):
            _spare[:] = [self.block]


def _take(size: int) -> HostArray:
    try:
        block = _spare.pop()
        if len(block) >= size:
            return block
        del block
    except IndexError:
        pass
    return np.empty(size, np.uint8)
