"""JAX's arrays."""

import jax
import numpy as np

from fetchadd._arrays.dlpack import Dlpack
from fetchadd._arrays.views import AnyArray, DeviceArray, Foreign, HostArray
from fetchadd._model.dtypes import DType, as_dtype
from fetchadd._model.grid import Shape
from fetchadd._plan.tracing import allocate, observe, step


class Jax(Dlpack):
    is_immutable = True

    def waiting_on(self, value: Foreign) -> str:
        return "jax" if observe(_is_tracer, value) else ""

    def view(self, value: Foreign) -> AnyArray:
        if next(iter(value.devices())).platform == "cpu":
            return np.asarray(value)
        array = super().view(value)
        assert isinstance(array, DeviceArray)
        array.writable = False
        return array

    def joined(self, real: Foreign, imag: Foreign) -> Foreign:
        return jax.lax.complex(real, imag)

    def where(self, condition: Foreign, chosen: float, otherwise: Foreign) -> Foreign:
        return jax.numpy.where(condition, chosen, otherwise)

    def result_type(self, dtype: DType) -> DType:
        return as_dtype(observe(jax.dtypes.canonicalize_dtype, dtype.numpy))

    def empty(self, like: Foreign, shape: Shape, dtype: DType) -> Foreign:
        return self.from_host(like, allocate(np.empty, shape, dtype.numpy))  # jnp.empty compiles for each shape

    def from_host(self, like: Foreign, array: HostArray) -> Foreign:
        return step(_put_beside, like, array)


def _is_tracer(value: Foreign) -> bool:
    return isinstance(value, jax.core.Tracer)


def _put_beside(like: Foreign, array: HostArray) -> Foreign:
    return jax.device_put(array, next(iter(like.devices())))


ADAPTER = Jax()
