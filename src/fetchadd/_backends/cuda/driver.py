"""NVIDIA's driver API, as declared in cuda.h. The driver compiles PTX, so no toolkit is needed."""

import ctypes
import sys
from ctypes import byref, c_char_p, c_int, c_uint, c_uint64, c_void_p
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

from fetchadd import _targets
from fetchadd._backends.gpu.driver import Driver, Signatures, shared_signatures
from fetchadd._backends.gpu.streams import StreamGpu
from fetchadd._errors import DeviceError
from fetchadd._model.once import once
from fetchadd._targets.nvidia import ARCHITECTURES

MULTIPROCESSOR_COUNT, CAPABILITY_MAJOR, CAPABILITY_MINOR = 16, 75, 76
SHARED_PER_MULTIPROCESSOR = 81
ERROR_LOG, ERROR_LOG_SIZE = 5, 6
DEVICE_ORDINAL = 9
_Cell = c_void_p * 1


class Cuda(Driver):
    name = "cuda"
    parameters_end = 0
    signatures: ClassVar[Signatures] = shared_signatures(
        "cuInit", "cuDeviceGetCount", "cuMemAlloc_v2", "cuMemFree_v2", "cuMemHostAlloc", "cuMemHostGetDevicePointer_v2",
        "cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2", "cuModuleGetFunction", "cuLaunchKernel",
        "cuStreamSynchronize", "cuCtxSynchronize", "cuStreamIsCapturing", "cuThreadExchangeStreamCaptureMode",
        "cuMemsetD32Async", "cuMemAllocFromPoolAsync", "cuMemFreeAsync", "cuMemPoolCreate", "cuMemPoolSetAttribute",
        "cuOccupancyMaxActiveBlocksPerMultiprocessor",
    ) | {
        "load": ("cuModuleLoadDataEx", (c_void_p, c_char_p, c_uint, c_void_p, c_void_p)),
        "pointer": ("cuPointerGetAttribute", (c_void_p, c_int, c_uint64)),
        "current": ("cuCtxGetCurrent", (c_void_p,)),
        "version": ("cuDriverGetVersion", (c_void_p,)),
        "error": ("cuGetErrorString", (c_int, c_void_p)),
        "device": ("cuDeviceGet", (c_void_p, c_int)),
        "name": ("cuDeviceGetName", (c_char_p, c_int, c_int)),
        "attribute": ("cuDeviceGetAttribute", (c_void_p, c_int, c_int)),
        "retain": ("cuDevicePrimaryCtxRetain", (c_void_p, c_int)),
        "push": ("cuCtxPushCurrent_v2", (c_void_p,)),
        "pop": ("cuCtxPopCurrent_v2", (c_void_p,)),
    }  # fmt: skip

    def describe(self, status: int) -> str:
        text = c_char_p()
        self.functions["error"](status, byref(text))
        return f"{(text.value or b'unknown error').decode()} ({status})"

    def load(self, binary: bytes) -> int:
        log = ctypes.create_string_buffer(8192)
        options, values = (c_int * 2)(ERROR_LOG, ERROR_LOG_SIZE), (c_void_p * 2)(ctypes.addressof(log), len(log) - 1)
        try:
            return self.fetch(c_void_p, "load", binary, 2, options, values)
        except DeviceError as error:
            raise DeviceError(f"{error}\n{log.value.decode(errors='replace')}".strip()) from None

    def current(self) -> int | None:
        """The thread's context. Each launch asks, so this is lean."""
        self._current(cell := _Cell())
        return cell[0]

    @cached_property
    def _current(self) -> Any:
        return ctypes.cast(self.functions["current"], ctypes.PYFUNCTYPE(c_int))

    def ordinal_of(self, address: int) -> int:
        return self.fetch(c_int, "pointer", DEVICE_ORDINAL, address)

    def open(self, ordinal: int) -> StreamGpu:
        handle, name = self.fetch(c_int, "device", ordinal), ctypes.create_string_buffer(256)
        self.call("name", name, len(name), handle)
        attributes = (CAPABILITY_MAJOR, CAPABILITY_MINOR, MULTIPROCESSOR_COUNT)
        major, minor, units = (self.fetch(c_int, "attribute", each, handle) for each in attributes)
        card = f"cuda:{ordinal}, {name.value.decode()},"
        # PTX for an older architecture runs on every newer one. All of them have 64-bit atomics.
        known = max((each for each in ARCHITECTURES if each <= 10 * major + minor), default=0)
        if not known:
            raise DeviceError(f"{card} is too old: it is sm_{major}{minor}, and fetchadd needs sm_75 or later")
        version, needed = self.fetch(c_int, "version"), ARCHITECTURES[known][1]
        have = version // 1000, version % 1000 // 10
        if have < tuple(map(int, needed.split("."))):
            raise DeviceError(
                f"the driver is too old: it has CUDA {have[0]}.{have[1]}, and {card} needs {needed}; update it"
            )
        target, shared = (
            _targets.target(f"sm_{known}"),
            self.fetch(c_int, "attribute", SHARED_PER_MULTIPROCESSOR, handle),
        )
        target = replace(target, _hardware=target._hardware._replace(local_memory=shared))
        device = _Card(self, ordinal, target, name.value.decode(), units)
        device._handle = handle
        return device


class _Card(StreamGpu):
    _handle = _context = 0
    _driver: Cuda

    def _enter(self) -> bool:
        # The primary context is the one that PyTorch and CuPy use. It takes memory, so listing devices leaves it be.
        self._context = self._context or self._driver.fetch(c_void_p, "retain", self._handle)
        if pushes := self._driver.current() != self._context:
            self._driver.call("push", self._context)
        return pushes

    def _is_current(self) -> bool:
        return self._driver.current() == self._context

    def _leave(self, token: object) -> None:
        if token:
            self._driver.fetch(c_void_p, "pop")


def load_library() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


@once
def driver() -> Cuda:
    try:
        return Cuda(load_library())
    except OSError as error:
        raise DeviceError(f"no NVIDIA driver was found ({error}); install one, or use device='cpu'") from None
