"""Memory for private tables and buckets. It is kept between launches, since fresh pages are slow to touch."""

import math

import numpy as np

from fetchadd._arrays.pages import aligned
from fetchadd._arrays.views import HostArray
from fetchadd._model.dtypes import DType

LIMIT = 96 << 20  # bytes for all threads together, unless the targets themselves are larger; then up to 256 MiB
_spare: list[list[HostArray]] = []  # at most one set of blocks; popping it hands it to one thread


class Scratch:
    def __init__(self) -> None:
        self.used: list[HostArray] = []
        try:
            self.free = _spare.pop()
        except IndexError:
            self.free = []

    def empty(self, shape: tuple[int, ...], dtype: DType) -> HostArray:
        needed = math.prod(shape) * dtype.size
        if fitting := [at for at, block in enumerate(self.free) if len(block) >= needed]:
            block = self.free.pop(fitting[0])
        else:
            self.free.clear()  # before allocating, so that the two never add up
            block = aligned(needed)
        self.used.append(block)
        return np.ndarray(shape, dtype.numpy, block)

    def release(self) -> None:
        blocks = sorted(self.used + self.free, key=len)
        if sum(map(len, blocks)) <= LIMIT + (16 << 20):
            _spare[:] = [blocks]
