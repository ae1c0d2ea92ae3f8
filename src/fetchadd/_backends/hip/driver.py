"""AMD's HIP runtime, version 6 and later, as declared in hip_runtime_api.h."""

import ctypes
import os
import struct
import sys
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

from fetchadd import _targets
from fetchadd._backends.gpu.driver import Driver, Signatures, shared_signatures
from fetchadd._backends.gpu.streams import StreamGpu
from fetchadd._backends.hip import rocm
from fetchadd._errors import DeviceError
from fetchadd._model.once import once
from fetchadd._targets.amd import TARGETS

KERNEL_DRIVERS = ("/dev/kfd", "/dev/dxg")  # on Linux, and on Linux under Windows
# hipDeviceProp_tR0600: its size, and where its fields are.
PROPERTIES_SIZE, NAME_AT, UNITS_AT, CHIP_AT, FEATURES_AT = 1472, 0, 388, 1160, 1428
GLOBAL_ATOMIC64, SHARED_ATOMIC64 = 1 << 5, 1 << 6
# hipPointerAttribute_t likewise.
POINTER_SIZE, TYPE_AT, MANAGED_AT = 32, 0, 24
DEVICE_MEMORY, COHERENCY_MODE, COARSE_GRAIN = 2, 100, 1
BUFFER_ID = 7


class Hip(Driver):
    name = "hip"
    parameters_end = 3
    most_threads = (1 << 32) - 1
    signatures: ClassVar[Signatures] = shared_signatures(
        "hipInit", "hipGetDeviceCount", "hipMalloc", "hipFree", "hipHostMalloc", "hipHostGetDevicePointer",
        "hipMemcpyHtoDAsync", "hipMemcpyDtoHAsync", "hipModuleGetFunction",
        "hipModuleLaunchKernel", "hipStreamSynchronize", "hipDeviceSynchronize", "hipStreamIsCapturing",
        "hipThreadExchangeStreamCaptureMode", "hipMemsetD32Async", "hipMallocFromPoolAsync", "hipFreeAsync",
        "hipMemPoolCreate", "hipMemPoolSetAttribute", "hipModuleOccupancyMaxActiveBlocksPerMultiprocessor",
    ) | {
        "load": ("hipModuleLoadData", (c_void_p, c_char_p)),
        "attribute": ("hipPointerGetAttribute", (c_void_p, c_int, c_uint64)),
        "error": ("hipGetErrorString", (c_int,)),
        "forget": ("hipGetLastError", ()),
        "properties": ("hipGetDevicePropertiesR0600", (c_void_p, c_int)),
        "current": ("hipGetDevice", (c_void_p,)),
        "select": ("hipSetDevice", (c_int,)),
        "pointer": ("hipPointerGetAttributes", (c_void_p, c_uint64)),
        "range": ("hipMemRangeGetAttribute", (c_void_p, c_size_t, c_int, c_uint64, c_size_t)),
    }  # fmt: skip

    def describe(self, status: int) -> str:
        self.functions["forget"]()  # or PyTorch would take our error for its own
        self.functions["error"].restype = c_char_p
        return f"{self.functions['error'](status).decode()} ({status})"

    def load(self, binary: bytes) -> int:
        return self.fetch(c_void_p, "load", binary)  # HIP keeps no log

    def open(self, ordinal: int) -> StreamGpu:
        self.call("properties", record := ctypes.create_string_buffer(PROPERTIES_SIZE), ordinal)
        name, chip = (record.raw[at:].split(b"\0")[0].decode() for at in (NAME_AT, CHIP_AT))
        units, features = (struct.unpack_from("I", record, at)[0] for at in (UNITS_AT, FEATURES_AT))
        chip, known = chip.split(":")[0], [each.name for each in TARGETS]
        if chip not in known:
            raise DeviceError(
                f"hip:{ordinal}, {name}, is a {chip}, which fetchadd has no rules for; it knows {', '.join(known)}"
            )
        target = _targets.target(chip)
        if not (features & GLOBAL_ATOMIC64 and features & SHARED_ATOMIC64):
            target = replace(target, _aspects=target._aspects - {"atomic64"})
        return _Card(self, ordinal, target, name, units)


class _Card(StreamGpu):
    @cached_property
    def _grains(self) -> dict[int, bool]:
        return {}

    def _enter(self) -> int:
        previous = self._driver.fetch(c_int, "current")
        if previous != self._ordinal:
            self._driver.call("select", self._ordinal)
        return previous

    def _is_current(self) -> bool:
        return self._driver.fetch(c_int, "current") == self._ordinal

    def _leave(self, token: object) -> None:
        if token != self._ordinal:
            self._driver.call("select", token)

    def _is_coarse(self, low: int, high: int) -> bool:
        """An address can be freed and come back as another kind of memory, but an allocation's number cannot."""
        functions, number = self._driver.functions, c_uint64()
        if functions["attribute"](byref(number), BUFFER_ID, low):
            functions["forget"]()
            return False
        if (coarse := self._grains.get(number.value)) is None:
            if len(self._grains) > 4096:
                self._grains.clear()
            coarse = self._grains[number.value] = self._ask_for_grain(low, high)
        return coarse

    def _ask_for_grain(self, low: int, high: int) -> bool:
        functions = self._driver.functions
        record, grain = ctypes.create_string_buffer(POINTER_SIZE), c_int(-1)
        if functions["pointer"](record, low) or functions["range"](byref(grain), 4, COHERENCY_MODE, low, high - low):
            functions["forget"]()
            return False
        kind, managed = (struct.unpack_from("i", record, at)[0] for at in (TYPE_AT, MANAGED_AT))
        return bool(kind == DEVICE_MEMORY and not managed and grain.value == COARSE_GRAIN)


def load_library() -> ctypes.CDLL:
    # Loading HIP brings in another LLVM, which is not worth the risk where it can have no card.
    if sys.platform != "win32" and not any(map(os.path.exists, KERNEL_DRIVERS)):
        raise OSError(f"there is no {KERNEL_DRIVERS[0]}")
    if not (path := rocm.find("amdhip64")):
        raise OSError("there is no library amdhip64")
    return ctypes.CDLL(path)


@once
def driver() -> Driver:
    try:
        library = load_library()
    except OSError as error:
        raise DeviceError(f"ROCm was not found ({error}); install ROCm 6 or later, or set ROCM_PATH") from None
    if not hasattr(library, Hip.signatures["properties"][0]):
        raise DeviceError("this HIP runtime is from ROCm 5 or earlier; install ROCm 6 or later")
    return Hip(library)
