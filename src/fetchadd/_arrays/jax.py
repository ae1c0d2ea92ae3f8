"""JAX's arrays."""

import jax
import numpy as np

from fetchadd._arrays.dlpack import Dlpack
from fetchadd._arrays.views import AnyArray, DeviceArray, HostArray
from fetchadd._model.dtypes import DType, as_dtype
from fetchadd._model.grid import Shape
from fetchadd._plan.tracing import observe, step


class Jax(Dlpack):
    is_immutable = True

    def waiting_on(self, value: jax.Array) -> str:
        return "jax" if observe(isinstance, value, jax.core.Tracer) else ""

    def view(self, value: jax.Array) -> AnyArray:
        if next(iter(value.devices())).platform == "cpu":
            return np.asarray(value)
        array = super().view(value)
        assert isinstance(array, DeviceArray)
        array.writable = False
        return array

    def joined(self, real: jax.Array, imag: jax.Array) -> jax.Array:
        return jax.lax.complex(real, imag)

    def where(self, condition: jax.Array, chosen: float, otherwise: jax.Array) -> jax.Array:
        return jax.numpy.where(condition, chosen, otherwise)

    def result_type(self, dtype: DType) -> DType:
        return as_dtype(observe(jax.dtypes.canonicalize_dtype, dtype.numpy))

    def empty(self, like: jax.Array, shape: Shape, dtype: DType) -> jax.Array:
        return step(_empty_beside, like, shape, dtype)

    def from_host(self, like: jax.Array, array: HostArray) -> jax.Array:
        return step(_put_beside, like, array)


def _empty_beside(like: jax.Array, shape: Shape, dtype: DType) -> jax.Array:
    with jax.ensure_compile_time_eval():
        return jax.numpy.empty(shape, dtype.numpy, device=next(iter(like.devices())))


def _put_beside(like: jax.Array, array: HostArray) -> jax.Array:
    return jax.device_put(array, next(iter(like.devices())))


ADAPTER = Jax()
