"""AMD's HIP library, with an interpreter of gfx90a for a GPU. Structures are laid out as the header says."""

import ctypes
import struct
import tempfile
from functools import cache
from pathlib import Path

from tests.standins import gfx9
from tests.standins.driver import SHIFT, StandIn, give
from tests.support import tools


@cache
def header():
    return tools.Header(
        tools.CONDA / "triton/triton/backends/amd/include", "hip/hip_runtime_api.h", "-D__HIP_PLATFORM_AMD__"
    )


@cache
def offsets():
    fields = [("hipDeviceProp_tR0600", each) for each in ("name", "gcnArchName", "multiProcessorCount", "arch")]
    fields += [("hipPointerAttribute_t", each) for each in ("type", "isManaged")]
    return dict(
        zip((field for _, field in fields), header().values(*(f"offsetof({a}, {b})" for a, b in fields)), strict=True)
    )


@cache
def read_back(image):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "code")).write_bytes(image)
        return tools.run("llvm-objdump", "-D", "-j", ".text", "-j", ".rodata", path), tools.run(
            "llvm-readelf", "--notes", path
        )


class Hip(StandIn):
    END, MOST_THREADS = 3, (1 << 32) - 1
    SYMBOLS = {
        "hipInit": "init", "hipGetDeviceCount": "count", "hipMalloc": "allocate", "hipFree": "free",
        "hipHostMalloc": "allocate_host", "hipHostGetDevicePointer": "map_host", "hipMemcpyHtoDAsync": "upload",
        "hipMemcpyDtoHAsync": "download", "hipModuleLoadData": "load", "hipModuleGetFunction": "function",
        "hipModuleLaunchKernel": "launch", "hipStreamSynchronize": "wait", "hipDeviceSynchronize": "wait_all",
        "hipStreamIsCapturing": "is_capturing", "hipGetLastError": "forget",
        "hipGetDevicePropertiesR0600": "properties",
        "hipGetDevice": "current", "hipSetDevice": "select", "hipPointerGetAttributes": "pointer",
        "hipMemRangeGetAttribute": "range", "hipPointerGetAttribute": "buffer",
        "hipThreadExchangeStreamCaptureMode": "capture_mode", "hipMemsetD32Async": "set_words",
        "hipMallocFromPoolAsync": "allocate_in_order", "hipFreeAsync": "free_in_order",
        "hipMemPoolCreate": "make_pool", "hipMemPoolSetAttribute": "set_pool",
        "hipModuleOccupancyMaxActiveBlocksPerMultiprocessor": "occupancy",
    }  # fmt: skip

    def __init__(self):
        super().__init__(header())
        self.chip, self.features, self.unknown, self.last_error = b"gfx90a:sramecc+:xnack-", 0xFFFF, False, 0
        self.tamper = lambda text: text
        self.library.hipGetErrorString = lambda status: repr(self.problems or "as the test asked").encode()

    @property
    def card(self):
        return getattr(self.state, "card", 0)

    @property
    def undisturbed(self):
        return self.card == 0 and not self.last_error

    def parse(self, image):
        kind, table, entry, count = struct.unpack("<16xH22xQ10xHH", ctypes.string_at(image, 62))
        assert kind == 3, "the object is not linked"
        listing, metadata = read_back(ctypes.string_at(image, table + entry * count))
        assert "amdgcn-amd-amdhsa--gfx90a\n" in metadata
        return gfx9.Module(self.tamper(listing), metadata)

    def forget(self):
        self.last_error = 0

    def properties(self, record, ordinal):
        ctypes.memmove(record + offsets()["name"], b"Stand-in", 8)
        ctypes.memmove(record + offsets()["gcnArchName"], self.chip, len(self.chip))
        give(record + offsets()["multiProcessorCount"], self.units, ctypes.c_int)
        give(record + offsets()["arch"], self.features, ctypes.c_int)

    def current(self, result):
        give(result, self.card, ctypes.c_int)

    def select(self, ordinal):
        self.state.card = ordinal

    def pointer(self, record, address):
        give(record + offsets()["type"], 2, ctypes.c_int)
        give(record + offsets()["isManaged"], 0, ctypes.c_int)

    def buffer(self, result, attribute, address):
        assert attribute == 7
        give(result, address >> SHIFT)

    def range(self, result, size, attribute, address, count):
        assert (size, attribute) == (4, 100)
        if self.unknown:
            self.last_error = 1
            return 1
        memory = next(each for each in self.memories if address >> SHIFT in each.blocks)
        memory.span(address, count)
        return give(result, address >> SHIFT not in memory.fine, ctypes.c_int)
