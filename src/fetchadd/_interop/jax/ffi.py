"""A handler for XLA's foreign function interface, in ctypes. The structures are those of `xla/ffi/api/c_api.h`."""

from collections.abc import Callable
from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    byref,
    c_char_p,
    c_int,
    c_int64,
    c_size_t,
    c_uint32,
    c_void_p,
    cast,
    sizeof,
)
from typing import Any
from weakref import WeakValueDictionary

import ml_dtypes
import numpy as np

from fetchadd._arrays import queues
from fetchadd._arrays.views import AnyArray, DeviceArray, Owner, borrow, row_major

Work = Callable[[list[AnyArray], list[AnyArray]], None]  # takes the inputs and the outputs
WORK: "WeakValueDictionary[int, Work]" = WeakValueDictionary()  # by a call's one attribute

_VERSION, _METADATA, _INVALID_ARGUMENT = (0, 3), 1, 3
_TYPES = dict(enumerate(["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"], 1))
_TYPES |= {15: "c8", 16: ml_dtypes.bfloat16, 18: "c16"}


def _structure(name: str, **fields: type) -> Any:
    return type(name, (Structure,), {"_fields_": [*fields.items()]})


def _extensible(name: str, **fields: type) -> Any:
    return _structure(name, struct_size=c_size_t, extension_start=c_void_p, **fields)


_FUNCTION = CFUNCTYPE(c_void_p, c_void_p)
Version = _extensible("Api_Version", major_version=c_int, minor_version=c_int)
Api = _extensible(
    "Api", api_version=Version, internal_api=c_void_p, XLA_FFI_Error_Create=_FUNCTION, _unused=c_void_p * 3,
    XLA_FFI_Stream_Get=_FUNCTION, _more_unused=c_void_p * 12, XLA_FFI_DeviceOrdinal_Get=_FUNCTION,
)  # fmt: skip
Base = _structure("Extension_Base", struct_size=c_size_t, type=c_int, next=c_void_p)
Metadata = _structure("Metadata", struct_size=c_size_t, api_version=Version, traits=c_uint32)
Extension = _structure("Metadata_Extension", extension_base=Base, metadata=POINTER(Metadata))
Buffer = _extensible("Buffer", dtype=c_int, data=c_void_p, rank=c_int64, dims=POINTER(c_int64))
Scalar = _structure("Scalar", dtype=c_int, value=POINTER(c_int64))
Args = _extensible("Args", size=c_int64, types=c_void_p, args=POINTER(POINTER(Buffer)))
Attrs = _extensible("Attrs", size=c_int64, types=c_void_p, names=c_void_p, attrs=POINTER(POINTER(Scalar)))
Frame = _extensible("CallFrame", api=POINTER(Api), ctx=c_void_p, stage=c_int, args=Args, rets=Args, attrs=Attrs)
Error = _extensible("Error_Create_Args", message=c_char_p, errc=c_int)
Stream = _extensible("Stream_Get_Args", ctx=c_void_p, stream=c_void_p)
Ordinal = _extensible("DeviceOrdinal_Get_Args", ctx=c_void_p, device_ordinal=c_int)


def _queue(frame: Structure, driver: str) -> Any:
    api = frame.api[0]
    stream, ordinal = Stream(sizeof(Stream), None, frame.ctx), Ordinal(sizeof(Ordinal), None, frame.ctx)
    if api.XLA_FFI_Stream_Get(byref(stream)) or api.XLA_FFI_DeviceOrdinal_Get(byref(ordinal)):
        raise RuntimeError("XLA did not say which stream and device this call is on")
    return queues.stream(driver, ordinal.device_ordinal, stream.stream or 0)


def _array(buffer: Structure, queue: object) -> AnyArray:
    shape, dtype = tuple(buffer.dims[: buffer.rank]), np.dtype(_TYPES[buffer.dtype])
    layout = buffer.data or 0, shape, row_major(shape, dtype.itemsize), dtype
    return DeviceArray(*layout, queue, None) if queue else borrow(*layout, Owner(is_private=True))


def handler(driver: str | None) -> Any:
    """Makes the function that XLA calls, which is for the CPU if there is no `driver`."""

    def handle(address: int) -> Any:
        frame = Frame.from_address(address)
        if frame.extension_start and Base.from_address(frame.extension_start).type == _METADATA:
            ours, theirs = cast(frame.extension_start, POINTER(Extension))[0].metadata[0], frame.api[0].api_version
            version = min(_VERSION, (theirs.major_version, theirs.minor_version))
            ours.api_version.major_version, ours.api_version.minor_version, ours.traits = *version, 0
            return None
        try:
            queue = driver and _queue(frame, driver)
            inputs, outputs = ([_array(e.args[k][0], queue) for k in range(e.size)] for e in (frame.args, frame.rets))
            WORK[frame.attrs.attrs[0][0].value[0]](inputs, outputs)
        except BaseException as error:  # ctypes would only print it
            message = f"{type(error).__name__}: {error}".encode(errors="replace")
            return frame.api[0].XLA_FFI_Error_Create(byref(Error(sizeof(Error), None, message, _INVALID_ARGUMENT)))
        return None

    return _FUNCTION(handle)
