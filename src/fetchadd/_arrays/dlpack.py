"""Any array that has DLPack. The structures are those of dlpack.h, version 1."""

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p, py_object

from fetchadd._arrays import queues
from fetchadd._arrays.adapter import Numeric
from fetchadd._arrays.views import AnyArray, DeviceArray, Foreign, HostArray, borrow, row_major
from fetchadd._model import dtypes
from fetchadd._model.dtypes import DType
from fetchadd._model.grid import Shape
from fetchadd._plan.tracing import step

HOST_KINDS = (1, 3, 11)  # ordinary memory, and memory pinned for CUDA or ROCm
DRIVERS = {2: "cuda", 13: "cuda", 10: "hip"}
_CODES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_BOOL, _READ_ONLY, _COPIED = 6, 1, 2


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p), ("device_type", c_int32), ("device_id", c_int32), ("ndim", c_int32),
        ("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16),
        ("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64),
    )  # fmt: skip


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32), ("minor", c_uint32), ("context", c_void_p), ("deleter", c_void_p), ("flags", c_uint64),
        ("tensor", _Tensor),
    )  # fmt: skip


class _Exchange(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32), ("minor", c_uint32), ("earlier", c_void_p),
        ("allocate", c_void_p), ("export", c_void_p), ("adopt", c_void_p), ("describe", c_void_p),
    )  # fmt: skip


_name_of = ctypes.PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


def exporter_of(kind: type) -> int | None:
    """Finds the address of the C function that describes an array of this class, if its library offers one."""
    if (capsule := getattr(kind, "__dlpack_c_exchange_api__", None)) is None:
        return None
    table = _Exchange.from_address(_pointer_of(capsule, b"dlpack_exchange_api"))
    return table.describe if table.major == 1 else None


def _export(array: Foreign, queue: object = None, **keywords: object) -> AnyArray:
    """Views its memory, which is the host's if there is no `queue`."""
    try:
        capsule = array.__dlpack__(max_version=(1, 0), **keywords)
    except TypeError:  # the protocol's own way to tell an older producer
        capsule = array.__dlpack__(**keywords)
    name = _name_of(capsule)
    tensor, flags = _Tensor.from_address(pointer := _pointer_of(capsule, name)), 0
    if name == b"dltensor_versioned":
        managed = _Versioned.from_address(pointer)
        tensor, flags = managed.tensor, managed.flags
    kind = "bool" if tensor.code == _BOOL else f"{_CODES.get(tensor.code, 'unknown')}{tensor.bits}"
    dtype = dtypes.as_dtype(kind if tensor.lanes == 1 else f"{kind}x{tensor.lanes}")
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    strides = row_major(shape, dtype.size)
    if tensor.strides:
        strides = tuple(stride * dtype.size for stride in tensor.strides[: tensor.ndim])
    address = (tensor.data or 0) + tensor.byte_offset
    writable = not flags & (_READ_ONLY | _COPIED)
    # The capsule is left unconsumed, so that it frees the export itself.
    if queue is None:
        return borrow(address, shape, strides, dtype.numpy, capsule, writable)
    return DeviceArray(address, shape, strides, dtype.numpy, queue, capsule, writable=writable, queued=False)


class Dlpack(Numeric):
    def view(self, value: Foreign) -> AnyArray:
        kind, ordinal = value.__dlpack_device__()
        if kind in HOST_KINDS:
            return _export(value)
        if kind not in DRIVERS:
            raise TypeError(f"it is on a device of DLPack type {int(kind)}, which fetchadd cannot use")
        # The producer makes the default stream wait for it. Its own stream is unknown, so the launch must wait.
        return _export(value, queues.stream(DRIVERS[kind], ordinal, 0), stream=int(DRIVERS[kind] == "cuda"))

    def empty(self, like: object, shape: Shape, dtype: DType) -> Foreign:
        if not hasattr(like.__class__, "__array_namespace__"):
            raise TypeError(
                f"cannot make a result like this {like.__class__.__name__}, which has no __array_namespace__"
            )
        return step(_empty, like, shape, dtype)

    def from_host(self, like: object, array: HostArray) -> Foreign:
        return step(_imported, like, array) if hasattr(like.__class__, "__array_namespace__") else array


def _empty(like: Foreign, shape: Shape, dtype: DType) -> Foreign:
    space = like.__array_namespace__()
    return space.empty(shape, dtype=getattr(space, dtype.name), device=like.device)


def _imported(like: Foreign, array: HostArray) -> Foreign:
    return like.__array_namespace__().from_dlpack(array)


ADAPTER = Dlpack()
