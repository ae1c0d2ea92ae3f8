"""A device that runs nothing and has no memory. A call on it gives only the shapes and types of its results."""

import itertools
from functools import cache

import numpy as np

from fetchadd._arrays.views import DeviceArray, HostArray, Values, row_major
from fetchadd._backends.device import Device
from fetchadd._backends.specialization import Specialization
from fetchadd._model.dtypes import DType
from fetchadd._model.grid import Grid, Shape
from fetchadd._plan.tracing import opaque
from fetchadd._targets.rules import Target

_addresses = itertools.count(1 << 64, 1 << 64)  # so far apart that no two arrays overlap


class Null(Device):
    """It is its own queue. Whatever is read back from it is zero."""

    synchronous = True

    def __init__(self, target: Target) -> None:
        super().__init__("null", target, "runs nothing")
        self.device = self

    def _launch(self, kernel: Specialization, grid: Grid, values: Values) -> None:
        pass

    def empty(self, shape: Shape, dtype: DType, origin: object = None) -> DeviceArray:
        return DeviceArray(opaque(next, _addresses), shape, row_major(shape, dtype.size), dtype.numpy, self, None)

    def fill(self, array: DeviceArray, value: np.generic) -> bool:
        return True

    def fetch(self, array: DeviceArray) -> HostArray:
        return np.zeros(array.shape, array.dtype)

    def is_recording(self) -> bool:
        return False

    def settle(self) -> None:
        pass


null_device = cache(Null)
