"""Where a call runs, and the steps that it takes there apart from its launches."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from fetchadd._arrays.adapter import Adapter
from fetchadd._arrays.adapters import NUMPY
from fetchadd._arrays.views import (
    AnyArray,
    DeviceArray,
    Foreign,
    HostArray,
    KernelArray,
    is_contiguous,
    reshaped,
    restrided,
)
from fetchadd._backends import devices
from fetchadd._backends.device import Device
from fetchadd._backends.gpu.queue import Gated, Queue
from fetchadd._kernel.arguments import as_array
from fetchadd._kernel.launcher import Launcher, Rounding
from fetchadd._kernel.positions import here, launch_size
from fetchadd._model.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType, as_dtype
from fetchadd._model.gates import Role
from fetchadd._model.grid import Shape
from fetchadd._plan.reports import report
from fetchadd._plan.tracing import allocate, do, formula, host_array, opaque, step

Number = int | float | np.generic
TO_ODD = Rounding.TO_ODD  # for `exact=`


@Launcher
def _fill(array: KernelArray, value: float) -> None:
    array[here(array.shape)] = value


@Launcher
def _copy(destination: KernelArray, source: KernelArray) -> None:
    at = here(destination.shape)
    destination[at] = source[at]


class Site(NamedTuple):
    device: Device | None = None  # None for the CPU
    queue: Queue | None = None  # None if the arguments are in the host's memory
    origin: Foreign = None  # an array whose library lends the scratch memory
    adapter: Adapter = NUMPY  # for the results
    like: Foreign = None  # an array of that adapter's library
    repeatable: bool = False  # the library has been told to give the same result on every run

    @staticmethod
    def beside(device: Device, values: Iterable[object]) -> "Site":
        """Finds the site of a launch on these values."""
        first = next((each for each in values if isinstance(each, DeviceArray)), None)
        own = None if device is devices.cpu() else device
        return Site(own) if first is None else Site(own, first.queue, first.origin)

    @staticmethod
    def of(array: AnyArray) -> "Site":
        """Finds the site where an array lives."""
        return Site.beside(array.queue.device, [array]) if isinstance(array, DeviceArray) else HOST

    @property
    def float(self) -> DType:
        """The widest float type."""
        return FLOAT64 if self.device is None or self.device.has("float64") else FLOAT32

    @property
    def on_cores(self) -> bool:
        """Whether a few long work-items suit the device better than many short ones."""
        return self.device is None or self.device.target._hardware.is_cpu

    @property
    def lanes(self) -> int:
        return (self.device or devices.cpu()).target._lanes

    @property
    def capturing(self) -> bool:
        """Whether launches go into a graph, so that the host cannot see their results."""
        return bool(self.queue and self.queue.is_recording())

    def group(self, wanted: int) -> int:
        """Cuts a group size down to the device's limit."""
        return min(wanted, 1 << (self.device or devices.cpu()).target._group_limit.bit_length() - 1)

    def empty(self, shape: Shape, dtype: DType) -> AnyArray:
        report("allocate", shape, dtype)
        return self.queue.empty(shape, dtype, self.origin) if self.queue else allocate(np.empty, shape, dtype.numpy)

    def zeros(self, shape: Shape, dtype: DType) -> AnyArray:
        if self.queue:
            return self.full(shape, dtype, 0)
        report("allocate zeros", shape, dtype)
        return allocate(np.zeros, shape, dtype.numpy)

    def full(self, shape: Shape, dtype: DType, value: Number) -> AnyArray:
        self.fill(array := self.empty(shape, dtype), value)
        return array

    def result(self, shape: Shape, dtype: DType = INT64) -> AnyArray:
        """As `empty`, for an array that the caller will get."""
        if not self.queue or self.adapter.result_type(dtype) is not dtype:
            return self.empty(shape, dtype)
        report("allocate", shape, dtype)
        array = as_array("the result", made := self.adapter.empty(self.like, shape, dtype))[0]
        assert isinstance(array, DeviceArray)
        return replace(array, result=made, writable=True)

    def totals(self, shape: Shape, dtype: DType) -> AnyArray:
        """As `zeros`, for an array that the caller will get."""
        if not self.queue:
            return self.zeros(shape, dtype)
        self.fill(array := self.result(shape, dtype), 0)
        return array

    def fill(self, array: AnyArray, value: Number) -> None:
        report("fill", array.shape, array.dtype)
        if not isinstance(array, DeviceArray):
            do(np.ndarray.fill, array, value)
        elif not array.queue.fill(array, value := formula(array.dtype.type, value)):
            _fill.launch(launch_size(array.shape), array, value)

    def copy(self, source: AnyArray, into: AnyArray | None = None) -> AnyArray:
        into = self.empty(source.shape, as_dtype(source.dtype)) if into is None else into
        if isinstance(into, np.ndarray) and into.dtype == source.dtype:  # NumPy rounds twice on the way to bfloat16
            report("copy", source.shape, source.dtype)
            into[...] = self.fetch(source)
        elif math.prod(source.shape):
            _copy.launch(launch_size(source.shape), into, source, device=self.device)
        return into

    def reshaped(self, array: AnyArray, shape: Shape) -> AnyArray:
        """Views an array in another shape, or a copy of it if it is not contiguous."""
        if array.ndim == len(shape) and array.shape == shape:
            return array
        return reshaped(array if is_contiguous(array) else self.copy(array), shape)

    def fetch(self, array: AnyArray) -> HostArray:
        """Reads an array back, which waits for its device."""
        if not isinstance(array, DeviceArray):
            return array
        report("wait, and read back", array.shape, array.dtype)
        return host_array(array.queue.fetch, array)

    def read(self, array: AnyArray, at: int = 0) -> int:
        """Reads one integer back."""
        number: int = opaque(np.ndarray.item, self.fetch(array), at)
        return number

    @contextmanager
    def checking(self) -> Iterator[None]:
        """If a launch in here fails, none of the call's later ones has any effect. It must be within `guarded`."""
        if not (self.queue and self.capturing):
            yield
            if self.queue and not self.queue.synchronous:
                report("wait for the check")
                self.queue.settle()
            return
        gate = self.queue.gate
        word = step(gate.state)[0]
        word = cast(DeviceArray, restrided(self.zeros((1,), INT32), (), ())) if word is None else word
        do(gate.set, word, Role.CLOSES)
        yield
        do(gate.set, word, Role.HEEDS)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        gated = opaque(Gated, self.queue.gate) if self.queue and self.capturing else None
        try:
            yield
        finally:
            if gated is not None:
                do(Gated.release, gated)


HOST = Site()
