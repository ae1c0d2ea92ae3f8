"""One call of the library: its arguments as clean arrays, its device, and results of the kind that came in."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from fetchadd._arrays.libraries import NUMPY, library_of
from fetchadd._arrays.views import AnyArray, DeviceArray, HostArray, restrided
from fetchadd._backends import devices
from fetchadd._kernel.arguments import as_array, choose_device, refuse_gradient
from fetchadd._kernel.workspace import Workspace
from fetchadd._model.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType, as_dtype
from fetchadd._model.gates import Role
from fetchadd._model.grid import Shape
from fetchadd._native.builtins import native
from fetchadd._ops.extremes import extremes

PLAIN = (list, tuple, range, int, float, np.generic)
_clean: set[bytes] = set()  # descriptions of NumPy arrays that need no conversion


class Call(Workspace):
    library, like = NUMPY, None
    repeatable = False  # the arrays' library has been told to give the same result on every run
    obstacle = ""  # to writing the first array, other than a read-only flag on a NumPy array

    def __init__(self, device: Any, **given: Any) -> None:
        """`given` are the array arguments, which `arrays` then holds in their order."""
        self.arrays = arrays = [*given.values()]
        if device is None and (kinds := native().describe((*arrays,))) in _clean:
            return
        placed = {}
        for at, (name, value) in enumerate(given.items()):
            if value is not None:
                arrays[at], obstacle = as_array(name, value)
                self.obstacle = self.obstacle if at else obstacle
                if not isinstance(value, PLAIN):
                    placed[name] = arrays[at]
                    self.repeatable = self.repeatable or library_of(value).wants_repeatable_sums()
                    if self.library is NUMPY and not (self.queue or isinstance(value, DeviceArray)):
                        self.library, self.like = library_of(value), value
                    if isinstance(arrays[at], DeviceArray) and not self.queue:
                        self.queue, self.library, self.like = arrays[at].queue, library_of(value), value
                        self.origin = arrays[at].origin
        if "weights" in given:
            refuse_gradient("weights", given["weights"], "fetchadd.torch")
        chosen = choose_device(placed, device)
        self.device = None if chosen is devices.cpu() else chosen
        plain = all(each is None or type(each) is np.ndarray for each in arrays)
        if device is None and kinds and plain and all(map(operator.is_, arrays, given.values())):
            _clean.add(kinds)

    @property
    def float(self) -> DType:
        return FLOAT64 if self.device is None or self.device.has("float64") else FLOAT32

    @property
    def on_cores(self) -> bool:
        """Whether a few long work-items suit the device better than many short ones."""
        return self.device is None or self.device.target._hardware.is_cpu

    @property
    def lanes(self) -> int:
        return (self.device or devices.cpu()).target._lanes

    def group(self, wanted: int) -> int:
        """A group size, within the device's limit."""
        return min(wanted, 1 << (self.device or devices.cpu()).target._group_limit.bit_length() - 1)

    @contextmanager
    def checking(self) -> Iterator[None]:
        """If a launch in here fails, none of the call's later ones has any effect. It must be within `guarded`."""
        if not self.capturing:
            yield
            if self.queue and not self.queue.synchronous:
                self.queue.settle()
            return
        gate = self.queue.gate
        gate.word = restrided(self.zeros((1,), INT32), (), ()) if gate.word is None else gate.word
        gate.role = Role.CLOSES
        yield
        gate.role = Role.HEEDS

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self.queue:
                self.queue.gate.word, self.queue.gate.role = None, Role.NONE

    def result(self, shape: Shape, dtype: DType = INT64) -> Any:
        """An uninitialised array, for `give`."""
        if not self.queue or self.library.result_type(dtype) is not dtype:
            return self.empty(shape, dtype)
        array = as_array("the result", made := self.library.empty(self.like, shape, dtype))[0]
        assert isinstance(array, DeviceArray)
        return replace(array, owner=(made, array.owner), writable=True)

    def totals(self, shape: Shape, dtype: DType) -> Any:
        """A `result` that holds zeros."""
        if not self.queue:
            return np.zeros(shape, dtype.numpy)
        self.fill(array := self.result(shape, dtype), 0)
        return array

    def require_fit(self, result: AnyArray, dtype: DType) -> None:
        """JAX narrows results to `dtype`, unless its 64-bit mode is on."""
        if dtype.is_integer and dtype.numpy != result.dtype and result.size:
            low, high = map(int, extremes(self, result))
            if not dtype.limits[0] <= low <= high <= dtype.limits[1]:
                raise OverflowError(f"a result does not fit in {dtype}; turn on JAX's 64-bit mode")

    def give(self, array: Any) -> Any:
        """A `result`, or a copy of any other array, as the caller's kind of array."""
        if self.like is not None:
            self.require_fit(array, self.library.result_type(as_dtype(array.dtype)))
        if not self.queue:
            return array if self.like is None else self.library.from_host(self.like, array)
        dtype = self.library.result_type(as_dtype(array.dtype))
        if not (isinstance(array, DeviceArray) and type(array.owner) is tuple):
            array = self.copy(array, self.result(array.shape, dtype))
        return array.owner[0]


def integers(name: str, array: Any, given: Any, kinds: str = "iu") -> Any:
    if array.dtype.kind in kinds:
        return array
    if array.size or hasattr(given, "dtype"):  # an empty list has no type of its own
        raise TypeError(f"'{name}' must hold integers, not {array.dtype}")
    return np.empty(array.shape, np.int64)


def on_host(name: str, value: Any) -> HostArray:
    """For small arguments, such as bin edges."""
    return Workspace().fetch(as_array(name, value)[0])
