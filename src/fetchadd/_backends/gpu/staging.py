"""Copies host arrays to a device and back. Views that share memory on the host share it there too."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from fetchadd._arrays.overlap import clusters, overlaps_itself
from fetchadd._arrays.views import HostArray, Values, borrow, bounds
from fetchadd._backends.gpu.queue import Queue
from fetchadd._model.dtypes import UINT8


class Staging:
    def __init__(self, queue: Queue, values: Values) -> None:
        self.queue, self.given, self.values = queue, values, list(values)
        for low, high, members in clusters(values, np.ndarray):
            arrays = [values[at] for at in members]
            if len(arrays) == 1 and not overlaps_itself(arrays[0]):
                arrays = [np.asarray(arrays[0], order="C")]  # so that the gaps of a sparse view do not travel
                low, high = bounds(arrays[0])
            self._upload(low, high, zip(members, arrays, strict=True))

    def _upload(self, low: int, high: int, members: Iterable[tuple[int, HostArray]]) -> None:
        memory = self.queue.empty((high - low + 32,), UINT8)
        start = memory.address + low % 16  # which keeps the alignment of every member
        if high > low:
            self.queue.upload(replace(memory, address=start), borrow(low, (high - low,), (1,), UINT8.numpy))
        for at, array in members:
            address = start + array.ctypes.data - low
            self.values[at] = replace(
                memory, address=address, shape=array.shape, strides=array.strides, dtype=array.dtype
            )

    def copy_back(self, positions: Iterable[int]) -> None:
        for at in positions:
            if isinstance(host := self.given[at], np.ndarray) and host.size:
                if host.flags.c_contiguous:
                    self.queue.download(host, self.values[at])
                else:
                    host[...] = self.queue.fetch(self.values[at])
