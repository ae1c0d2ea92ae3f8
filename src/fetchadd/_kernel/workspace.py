"""Temporary arrays beside a launch's arguments, wherever those live."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from fetchadd._arrays.views import DeviceArray, HostArray
from fetchadd._backends import devices
from fetchadd._backends.device import Device
from fetchadd._kernel.launcher import Launcher
from fetchadd._kernel.positions import here, launch_size
from fetchadd._model.dtypes import DType, as_dtype
from fetchadd._model.grid import Shape

# For `exact=`: sums are rounded to odd, so that they can be rounded again to a narrower type with no second error.
TO_ODD: Any = object()


@Launcher
def _fill(array: Any, value: Any) -> None:
    array[here(array.shape)] = value


@Launcher
def _copy(destination: Any, source: Any) -> None:
    at = here(destination.shape)
    destination[at] = source[at]


class Workspace:
    """`device` is None for the CPU. `queue` is None if the arguments are in the host's memory."""

    device: Device | None = None
    queue: Any = None
    origin: Any = None  # an array whose library lends the memory

    @staticmethod
    def beside(device: Device, values: Iterable[Any]) -> "Workspace":
        space = Workspace()
        space.device = None if device is devices.cpu() else device
        space.queue, space.origin = next(((e.queue, e.origin) for e in values if type(e) is DeviceArray), (None, None))
        return space

    def empty(self, shape: Shape, dtype: DType) -> Any:
        return self.queue.empty(shape, dtype, self.origin) if self.queue else np.empty(shape, dtype.numpy)

    def zeros(self, shape: Shape, dtype: DType) -> Any:
        return self.full(shape, dtype, 0) if self.queue else np.zeros(shape, dtype.numpy)

    def full(self, shape: Shape, dtype: DType, value: Any) -> Any:
        self.fill(array := self.empty(shape, dtype), value)
        return array

    def fill(self, array: Any, value: Any) -> None:
        if not self.queue:
            array.fill(value)
        elif not self.queue.fill(array, value := array.dtype.type(value)):
            _fill.launch(launch_size(array.shape), array, value)

    @property
    def capturing(self) -> bool:
        """Whether launches go into a graph, so that the host cannot see their results."""
        return bool(self.queue and self.queue.is_recording())

    def copy(self, source: Any, into: Any = None) -> Any:
        into = self.empty(source.shape, as_dtype(source.dtype)) if into is None else into
        if isinstance(into, np.ndarray) and into.dtype == source.dtype:  # NumPy rounds twice on the way to bfloat16
            into[...] = self.fetch(source)
        elif math.prod(source.shape):
            _copy.launch(launch_size(source.shape), into, source, device=self.device)
        return into

    def fetch(self, array: Any) -> HostArray:
        """Waits for the device."""
        if not isinstance(array, DeviceArray):
            return array  # type: ignore[no-any-return]
        from fetchadd._backends.gpu.staging import to_host

        return to_host(array)
