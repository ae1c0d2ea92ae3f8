"""Arrays that have only `__cuda_array_interface__`, as Numba's device arrays do."""

import sys

import numpy as np

from fetchadd._arrays import queues
from fetchadd._arrays.adapter import Numeric
from fetchadd._arrays.views import AnyArray, DeviceArray, Foreign, row_major
from fetchadd._model.dtypes import DType
from fetchadd._model.grid import Shape
from fetchadd._plan.tracing import observe, once, step


class CudaInterface(Numeric):
    is_traceable = True

    def view(self, value: Foreign) -> AnyArray:
        """Reads version 3, where work on the stream that it names is in order with the producer's."""
        given = value.__cuda_array_interface__
        (address, is_frozen), shape, stream = given["data"], tuple(given["shape"]), given.get("stream")
        if given.get("mask") is not None:
            raise TypeError("it has a mask, which would be ignored")
        if stream is not None and stream == 0:
            raise TypeError("its __cuda_array_interface__ names the stream 0, which that standard forbids")
        dtype = np.dtype(given["typestr"])
        strides = tuple(given.get("strides") or row_major(shape, dtype.itemsize))
        ordinal = observe(once(queues.driver, "cuda").ordinal_of, address) if address else 0
        queue = queues.stream("cuda", ordinal, stream or 0)
        return DeviceArray(address, shape, strides, dtype, queue, value, None, not is_frozen, stream is not None)

    def is_complex(self, value: Foreign) -> bool:
        return value.__cuda_array_interface__["typestr"][1:] in ("c8", "c16")

    def empty(self, like: Foreign, shape: Shape, dtype: DType) -> Foreign:
        if not like.__class__.__module__.startswith("numba"):
            return super().empty(like, shape, dtype)
        return step(sys.modules["numba.cuda"].device_array, shape, dtype.numpy, stream=like.stream)


ADAPTER = CudaInterface()
