"""The array libraries: how to see an array of theirs with no copy, and how to make a new one."""

import inspect
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fetchadd._arrays import dlpack
from fetchadd._arrays.overlap import belongs_to_process
from fetchadd._arrays.views import AnyArray, DeviceArray, HostArray, borrow, bounds, row_major
from fetchadd._backends import devices
from fetchadd._errors import warn
from fetchadd._model import dtypes
from fetchadd._model.dtypes import DType
from fetchadd._model.grid import Shape

PRODUCTS_VARY = "a product of floats depends on the order of its terms"


class Deferred(TypeError):
    """An array has no memory yet. The library can still serve it, through `package`; a kernel cannot."""

    package = ""


class Library:
    """NumPy, and whatever it can read."""

    def view(self, value: Any) -> AnyArray:
        if hasattr(value, "nnz"):
            raise TypeError("it is a sparse matrix; pass its .data or .indices, or make it dense")
        if hasattr(value, "__cuda_array_interface__"):
            return _from_cuda_interface(value)
        array = np.asarray(memoryview(value) if isinstance(value, bytes) else value)
        if isinstance(value, list | tuple) and array.dtype == float and array.size and array.max() >= 2**63:
            objects = np.array(value, object)  # NumPy rounds integers to floats if only some of them need uint64
            return objects.astype(np.uint64) if all(isinstance(each, int) for each in objects.flat) else array
        return array

    def owns(self, value: Any, array: AnyArray) -> bool:
        """Whether `array`, a view of `value`, is that object's own memory. A copy would lie elsewhere each time."""
        if isinstance(value, np.ndarray | DeviceArray) or not array.size:
            return True
        if isinstance(array, np.ndarray) and _takes_copy(getattr(value, "__array__", None)):
            try:
                np.asarray(value, copy=False)  # by which one that keeps its copy gives itself away
            except (ValueError, RuntimeError):
                return False
        return bounds(self.view(value)) == bounds(array)

    def holds_columns(self, value: Any) -> bool:
        """Whether it is in the host's memory, and could hold dates, strings or nulls."""
        return not (isinstance(value, DeviceArray) or hasattr(value, "__cuda_array_interface__"))

    def empty(self, like: Any, shape: Shape, dtype: DType) -> Any:
        """A new array of this library, on the device of `like`."""
        if isinstance(like, DeviceArray):
            return like.queue.empty(shape, dtype, like.origin)
        if not type(like).__module__.startswith("numba"):
            raise TypeError(f"cannot make a result like this {type(like).__name__}; pass it through CuPy or PyTorch")
        return sys.modules["numba.cuda"].device_array(shape, dtype.numpy, stream=like.stream)

    def result_type(self, dtype: DType) -> DType:
        """What its own arrays hold in place of `dtype`."""
        return dtype

    def lend(self, like: Any, size: int, is_recording: Callable[[], bool]) -> tuple[int, Any] | None:
        """The address and owner of scratch memory from its allocator, for use on its current stream."""
        return None

    def outline(self, value: Any) -> tuple[int, tuple[Any, ...]] | None:
        """Of an ordinary array on a GPU: its address, and everything else about it that a call could depend on."""
        return None

    def situation(self, value: Any) -> Any:
        """Its current stream, for an array that has an outline. None if some mode of the library needs care."""

    def from_host(self, like: Any, array: HostArray) -> Any:
        """`array` as one of this library, where `like` is in the host's memory."""
        return array

    def waiting_on(self, value: Any) -> str:
        """The package that has yet to compute it, if any."""
        return ""

    def needs_gradient(self, value: Any) -> bool:
        return False

    def wants_repeatable_sums(self) -> bool:
        return False

    def changed(self, value: Any) -> None:
        """A kernel is about to write to it."""


def _from_cuda_interface(value: Any) -> DeviceArray:
    """Version 3: work on the stream that it names is in order with the producer's. With none, that has finished."""
    given = value.__cuda_array_interface__
    (address, frozen), shape, stream = given["data"], tuple(given["shape"]), given.get("stream")
    if given.get("mask") is not None:
        raise TypeError("it has a mask, which would be ignored")
    if stream == 0:
        raise TypeError("its __cuda_array_interface__ names the stream 0, which that standard forbids")
    dtype = np.dtype(given["typestr"])
    strides = tuple(given.get("strides") or row_major(shape, dtype.itemsize))
    queue = devices.stream("cuda", devices.cuda_ordinal(address) if address else 0, stream or 0)
    return DeviceArray(address, shape, strides, dtype, queue, value, writable=not frozen, queued=stream is not None)


def _takes_copy(method: Any) -> bool:
    return inspect.ismethod(method) and "copy" in inspect.signature(method).parameters


class Numeric(Library):
    def holds_columns(self, value: Any) -> bool:
        return False


class Dlpack(Numeric):
    def view(self, value: Any) -> AnyArray:
        kind, ordinal = value.__dlpack_device__()
        if kind in dlpack.HOST_KINDS:
            return borrow(*dlpack.export(value))
        if kind not in dlpack.DRIVERS:
            raise TypeError(f"it is on a device of DLPack type {int(kind)}, which fetchadd cannot use")
        # The producer makes the default stream wait for it. Its own stream is unknown, so the launch must wait.
        *layout, owner, writable = dlpack.export(value, stream=int(dlpack.DRIVERS[kind] == "cuda"))
        queue = devices.stream(dlpack.DRIVERS[kind], ordinal, 0)
        return DeviceArray(*layout, queue, owner, writable=writable, queued=False)  # type: ignore[arg-type, call-arg, misc]

    def empty(self, like: Any, shape: Shape, dtype: DType) -> Any:
        if not hasattr(like, "__array_namespace__"):
            raise TypeError(f"cannot make a result like this {type(like).__name__}, which has no __array_namespace__")
        space = like.__array_namespace__()
        return space.empty(shape, dtype=getattr(space, dtype.name), device=like.device)

    def from_host(self, like: Any, array: HostArray) -> Any:
        return like.__array_namespace__().from_dlpack(array) if hasattr(like, "__array_namespace__") else array


class Dask(Library):
    def holds_columns(self, value: Any) -> bool:
        return not self.waiting_on(value)

    def waiting_on(self, value: Any) -> str:
        return "dask" if hasattr(value, "chunks") else ""


class Jax(Dlpack):
    def waiting_on(self, value: Any) -> str:
        return "jax" if isinstance(value, sys.modules["jax"].core.Tracer) else ""

    def view(self, value: Any) -> AnyArray:
        if next(iter(value.devices())).platform == "cpu":
            return np.asarray(value)
        array = super().view(value)
        assert isinstance(array, DeviceArray)
        array.writable = False
        return array

    def result_type(self, dtype: DType) -> DType:
        return dtypes.as_dtype(sys.modules["jax"].dtypes.canonicalize_dtype(dtype.numpy))

    def empty(self, like: Any, shape: Shape, dtype: DType) -> Any:
        return self.from_host(like, np.empty(shape, dtype.numpy))  # jnp.empty compiles for each shape

    def from_host(self, like: Any, array: HostArray) -> Any:
        return sys.modules["jax"].device_put(array, next(iter(like.devices())))


class Resident(Numeric):
    """Its views are always of the array's own memory."""

    def owns(self, value: Any, array: AnyArray) -> bool:
        return True


class Torch(Resident):
    def view(self, value: Any) -> AnyArray:
        dtype, torch = _torch_dtype(value.dtype), sys.modules["torch"]
        if value.layout is not torch.strided or not (value.is_cuda or value.is_cpu):
            raise TypeError(f"it is a {value.layout} tensor on {value.device}; use a dense one on a CPU or a GPU")
        if _may_be_traced(torch) and is_traced(torch):
            raise TypeError("it is being traced, and the graph would leave this call out; use fetchadd.torch")
        if type(value) is not torch.Tensor and hasattr(value, "as_tensor"):  # as PyG's Index and EdgeIndex have
            value = value.as_tensor()
        tensor = value.resolve_neg() if value.is_neg() else value
        address = 0 if torch._C._functorch.is_functorch_wrapped_tensor(tensor) else tensor.data_ptr()
        if address in (0, tensor.storage_offset() * dtype.itemsize) and tensor.numel():
            raise TypeError(
                f"this {type(value).__name__} has no memory of its own; pass a plain tensor. "
                "Inside a transform such as vmap or torch.func.grad, use fetchadd.torch"
            )
        layout = address, tuple(tensor.shape), tuple([s * dtype.itemsize for s in tensor.stride()]), dtype
        if tensor.is_cpu:
            return borrow(*layout, tensor, tensor is value, not tensor.is_shared())
        ordinal = tensor.get_device()
        # The public current_stream costs more than all the rest of a launch; PyTorch's own compiler uses this too.
        queue = devices.stream(
            "hip" if torch.version.hip else "cuda", ordinal, torch._C._cuda_getCurrentRawStream(ordinal)
        )
        return DeviceArray(*layout, queue, tensor, None, tensor is value, origin=tensor)

    def lend(self, like: Any, size: int, is_recording: Callable[[], bool]) -> tuple[int, Any] | None:
        """PyTorch keeps what is allocated under capture for the graph."""
        torch = sys.modules["torch"]
        try:
            memory = torch.empty(size, dtype=torch.uint8, device=like.device)
        except torch.OutOfMemoryError:
            raise MemoryError from None
        return (memory.data_ptr(), memory) if memory.is_cuda else None

    def outline(self, value: Any) -> tuple[int, tuple[Any, ...]] | None:
        if not value.is_cuda or value.requires_grad or value.is_neg():
            return None
        try:
            return value.data_ptr(), (value.dtype, value.shape, value.stride(), value.get_device())
        except RuntimeError:  # it has no memory of its own
            return None

    def situation(self, value: Any) -> Any:
        torch = sys.modules["torch"]
        return None if _needs_care(torch) else torch._C._cuda_getCurrentRawStream(value.get_device())

    def empty(self, like: Any, shape: Shape, dtype: DType) -> Any:
        torch = sys.modules["torch"]
        plain = like.as_tensor() if hasattr(like, "as_tensor") else like
        return plain.new_empty(shape, dtype=getattr(torch, dtype.name))

    def wants_repeatable_sums(self) -> bool:
        return bool(sys.modules["torch"].are_deterministic_algorithms_enabled())

    def from_host(self, like: Any, array: HostArray) -> Any:
        torch = sys.modules["torch"]
        return (
            torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
            if array.dtype.kind == "V"
            else torch.from_numpy(array)
        )

    def needs_gradient(self, value: Any) -> bool:
        torch = sys.modules["torch"]
        forward = torch.autograd.forward_ad.unpack_dual(value).tangent is not None
        return forward or bool(value.requires_grad and torch.is_grad_enabled())

    def changed(self, value: Any) -> None:
        torch = sys.modules["torch"]
        if torch._C._len_torch_dispatch_stack():  # a mode may have to save what it holds, but sees only operators
            value.detach().copy_(value.detach())
        torch.autograd.graph.increment_version((value,))


def _needs_care(torch: Any) -> bool:
    return bool(
        torch.are_deterministic_algorithms_enabled()
        or torch.autograd.forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
        or _may_be_traced(torch)
    )


def _may_be_traced(torch: Any) -> bool:
    return bool(torch.utils._python_dispatch._is_in_torch_dispatch_mode or torch._C._is_tracing())


def is_traced(torch: Any) -> bool:
    """By `torch.jit.trace` or `make_fx`, which see only operators. Neither looks on while an operator runs."""
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return bool(torch._C._is_tracing() or (proxies and proxies.get_proxy_mode() is not None))


def cannot_repeat(reason: str) -> None:
    """Raises as PyTorch's own operators do in its deterministic mode, or warns if that has `warn_only` set."""
    message = f"PyTorch asks for deterministic algorithms, but this call is not repeatable: {reason}"
    if not sys.modules["torch"].is_deterministic_algorithms_warn_only_enabled():
        raise RuntimeError(
            f"{message}\nTo run it anyway, use torch.use_deterministic_algorithms(True, warn_only=True)."
        )
    warn(message)


@cache
def _torch_dtype(dtype: Any) -> np.dtype[Any]:
    return dtypes.as_dtype(str(dtype).removeprefix("torch.")).numpy


class Cupy(Resident):
    def view(self, value: Any) -> AnyArray:
        cuda, ordinal = sys.modules["cupy"].cuda, value.device.id
        queue = devices.stream("hip" if cuda.runtime.is_hip else "cuda", ordinal, cuda.get_current_stream(ordinal).ptr)
        return DeviceArray(value.data.ptr, value.shape, value.strides, value.dtype, queue, value, origin=value)

    def lend(self, like: Any, size: int, is_recording: Callable[[], bool]) -> tuple[int, Any] | None:
        """Not under capture, since CuPy's pool would hand the memory out again while the graph still uses it."""
        return None if is_recording() else ((memory := self.empty(like, (size,), dtypes.UINT8)).data.ptr, memory)

    def outline(self, value: Any) -> tuple[int, tuple[Any, ...]] | None:
        return value.data.ptr, (value.dtype, value.shape, value.strides, value.device.id)

    def situation(self, value: Any) -> Any:
        return sys.modules["cupy"].cuda.get_current_stream(value.device.id).ptr

    def empty(self, like: Any, shape: Shape, dtype: DType) -> Any:
        with like.device:
            return sys.modules["cupy"].empty(shape, dtype.numpy)


class PyOpenCl(Resident):
    def view(self, value: Any) -> AnyArray:
        from fetchadd._backends.opencl import driver as opencl

        return opencl.view(value)

    def empty(self, like: Any, shape: Shape, dtype: DType) -> Any:
        return sys.modules["pyopencl.array"].Array(like.queue or like.context, shape, dtype.numpy)


class Sycl(Resident):
    def view(self, value: Any) -> AnyArray:
        from fetchadd._backends.opencl import sycl

        return sycl.view(value)

    def empty(self, like: Any, shape: Shape, dtype: DType) -> Any:
        return like.__array_namespace__().empty(
            shape, dtype=dtype.numpy, usm_type=like.usm_type, sycl_queue=like.sycl_queue
        )


NUMPY = Library()
_BY_MODULE = {
    "torch": Torch(),
    "cupy": Cupy(),
    "jax": Jax(),
    "jaxlib": Jax(),
    "numpy": NUMPY,
    "dask": Dask(),
    "pyopencl": PyOpenCl(),
    "pyarrow": NUMPY,  # whose DLPack takes no nulls or bools
    "pandas": NUMPY,
    "polars": NUMPY,
}


def library_of(value: Any) -> Library:
    return library_of_type(value.__class__)


@cache
def library_of_type(kind: type) -> Library:
    for ancestor in kind.__mro__:
        if library := _BY_MODULE.get(ancestor.__module__.split(".")[0]):
            return library
    if hasattr(kind, "__sycl_usm_array_interface__"):
        return Sycl()
    return Dlpack() if hasattr(kind, "__dlpack__") else NUMPY


def plain_views(values: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """With NumPy's views in place of tensors, if there are some and none needs any care. No other process has them."""
    if not (torch := sys.modules.get("torch")) or torch.Tensor not in map(type, values):
        return None
    if _needs_care(torch):
        return None
    views = []
    for value in values:
        if type(value) in (torch.Tensor, torch.nn.Parameter):
            try:
                if value.untyped_storage().is_shared():  # several times as fast as the tensor's own
                    return None
                value = value.numpy()
            except (RuntimeError, TypeError):  # it needs a gradient, is on a GPU, or has no type or memory for NumPy
                return None
        elif type(value) is np.ndarray and not belongs_to_process(value):
            return None
        views.append(value)
    return tuple(views)
