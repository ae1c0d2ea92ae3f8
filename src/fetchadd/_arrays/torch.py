"""PyTorch's tensors."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from fetchadd._arrays import queues
from fetchadd._arrays import torch_internals as internals
from fetchadd._arrays.adapter import Numeric
from fetchadd._arrays.dlpack import exporter_of
from fetchadd._arrays.views import AnyArray, DeviceArray, HostArray, borrow
from fetchadd._model.dtypes import DType, as_dtype
from fetchadd._model.grid import Shape
from fetchadd._native.builtins import native
from fetchadd._plan import openmp
from fetchadd._plan.tracing import do, host_view, observe, opaque, pinned, step

PLAIN = Tensor, torch.nn.Parameter
_EXPORTER = exporter_of(Tensor)


class Torch(Numeric):
    is_traceable = has_scalars = True

    def serves(self, kind: type) -> bool:
        return issubclass(kind, Tensor)

    def view(self, value: Tensor) -> AnyArray:
        dtype = numpy_type(pinned(value.dtype))
        if observe(internals.is_traced):
            raise TypeError("it is being traced, and the graph would leave this call out; use fetchadd.torch")
        # Asking a tensor for each field costs as much as a small launch, so native code reads what it can.
        is_plain = value.__class__ in PLAIN and value.is_cpu
        if _EXPORTER and is_plain and not (observe(internals.are_transforms_active) or value.is_neg()):
            array = host_view(native().exported, _EXPORTER, dtype, value, value.storage_offset())
            if array is not None:
                return array
        if (layout := pinned(value.layout)) is not torch.strided or not (value.is_cpu or value.is_cuda):
            raise TypeError(f"it is a {layout} tensor on {value.device}; use a dense one on a CPU or a GPU")
        value = _plain(value)
        tensor = value.resolve_neg() if value.is_neg() else value
        is_wrapped = observe(internals.are_transforms_active) and observe(internals.is_wrapped_by_transform, tensor)
        address = 0 if is_wrapped else tensor.data_ptr()
        if address in (0, tensor.storage_offset() * dtype.itemsize) and tensor.numel():
            raise TypeError(
                f"this {value.__class__.__name__} has no memory of its own; pass a plain tensor. "
                "Inside a transform such as vmap or torch.func.grad, use fetchadd.torch"
            )
        shape, strides = tuple(tensor.shape), tuple([each * dtype.itemsize for each in tensor.stride()])
        if tensor.is_cpu:
            return borrow(address, shape, strides, dtype, tensor, tensor is value)
        ordinal = pinned(tensor.get_device())
        handle = observe(internals.current_stream(), ordinal)
        queue = queues.stream("hip" if torch.version.hip else "cuda", ordinal, handle)
        return DeviceArray(address, shape, strides, dtype, queue, tensor, None, tensor is value, origin=tensor)

    def is_private(self, value: Tensor) -> bool:
        return not value.untyped_storage().is_shared()  # several times as fast as the tensor's own

    def is_complex(self, value: Tensor) -> bool:
        return pinned(value.dtype) in (torch.complex64, torch.complex128)

    def as_pairs(self, name: str, value: Tensor) -> Tensor:
        if value.is_conj():
            raise TypeError(f"'{name}' is a lazily conjugated tensor; pass {name}.resolve_conj()")
        return step(torch.view_as_real, value)

    def joined(self, real: Tensor, imag: Tensor) -> Tensor:
        return torch.complex(real, imag)

    def where(self, condition: Tensor, chosen: float, otherwise: Tensor) -> Tensor:
        return torch.where(condition, chosen, otherwise)

    def converted(self, values: object, like: Tensor) -> Tensor:
        return torch.asarray(values, dtype=like.dtype, device=like.device)

    def broadcast(self, value: Tensor, shape: Shape) -> Tensor:
        return torch.broadcast_to(value, shape)

    def lend(self, like: Tensor, size: int, is_recording: bool) -> tuple[int, object] | None:
        """Lends under capture too, since PyTorch keeps what is allocated then for the graph."""
        try:
            memory = _plain(like).new_empty(size, dtype=torch.uint8)
        except torch.OutOfMemoryError:
            raise MemoryError from None
        return (memory.data_ptr(), memory) if memory.is_cuda else None

    def empty(self, like: Tensor, shape: Shape, dtype: DType) -> Tensor:
        return _plain(like).new_empty(shape, dtype=getattr(torch, dtype.name))

    def copy(self, value: Tensor) -> Tensor:
        return value.detach().clone().requires_grad_(value.requires_grad) if value.is_leaf else value.clone()

    def from_host(self, like: Tensor, array: HostArray) -> Tensor:
        return opaque(_from_bfloat16 if array.dtype.kind == "V" else torch.from_numpy, array)

    def wants_repeatable_sums(self) -> bool:
        return bool(observe(internals.is_deterministic))

    def needs_gradient(self, value: Tensor) -> bool:
        if observe(internals.has_dual_level) and observe(has_tangent, value):
            return True
        return bool(value.requires_grad and observe(torch.is_grad_enabled))

    def changed(self, value: Tensor) -> None:
        if observe(internals.dispatch_modes):  # a mode may have to save what it holds, but sees only operators
            value.detach().copy_(value.detach())
        do(internals.increment_versions, (value,))


def has_tangent(tensor: Tensor) -> bool:
    return torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None


def _plain(tensor: Tensor) -> Tensor:
    """Unwraps PyG's `Index` and `EdgeIndex`."""
    return tensor.as_tensor() if hasattr(tensor.__class__, "as_tensor") else tensor


def _from_bfloat16(array: HostArray) -> Tensor:
    return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)


@cache
def numpy_type(dtype: torch.dtype) -> np.dtype[np.generic]:
    name = str(dtype).removeprefix("torch.")
    return np.dtype(name) if name in ("complex64", "complex128") else as_dtype(name).numpy


ADAPTER = Torch()
openmp.offer(internals.LIBRARY, torch.get_num_threads)
