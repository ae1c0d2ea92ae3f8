"""CuPy's arrays."""

import sys

from fetchadd._arrays import queues
from fetchadd._arrays.adapter import Numeric
from fetchadd._arrays.views import AnyArray, DeviceArray, Foreign
from fetchadd._model.dtypes import UINT8, DType
from fetchadd._model.grid import Shape
from fetchadd._plan.tracing import observe, pinned, step


class Cupy(Numeric):
    is_traceable = has_scalars = True

    def view(self, value: Foreign) -> AnyArray:
        ordinal = pinned(value.device.id)
        kind = "hip" if sys.modules["cupy"].cuda.runtime.is_hip else "cuda"
        queue = queues.stream(kind, ordinal, observe(_current_stream, ordinal))
        return DeviceArray(value.data.ptr, value.shape, value.strides, value.dtype, queue, value, origin=value)

    def converted(self, values: object, like: Foreign) -> Foreign:
        return sys.modules["cupy"].asarray(values, dtype=like.dtype)

    def broadcast(self, value: object, shape: Shape) -> Foreign:
        return sys.modules["cupy"].broadcast_to(value, shape)

    def lend(self, like: object, size: int, is_recording: bool) -> tuple[int, object] | None:
        """Lends nothing under capture, since the pool would hand the memory out again while the graph uses it."""
        if is_recording:
            return None
        memory = self.empty(like, (size,), UINT8)
        return memory.data.ptr, memory

    def empty(self, like: object, shape: Shape, dtype: DType) -> Foreign:
        return step(_empty, like, shape, dtype)


def _current_stream(ordinal: int) -> int:
    handle: int = sys.modules["cupy"].cuda.get_current_stream(ordinal).ptr
    return handle


def _empty(like: Foreign, shape: Shape, dtype: DType) -> Foreign:
    with like.device:
        return sys.modules["cupy"].empty(shape, dtype.numpy)


ADAPTER = Cupy()
