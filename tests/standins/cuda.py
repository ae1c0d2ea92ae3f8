"""NVIDIA's driver library, with an interpreter of PTX for a GPU."""

import ctypes
from functools import cache

from tests.standins import ptx
from tests.standins.driver import SHIFT, StandIn, give
from tests.support import tools


@cache
def header():
    return tools.Header(tools.NVIDIA / "include", "cuda.h")


class Cuda(StandIn):
    END, MOST_THREADS = 0, 1 << 41
    SYMBOLS = {
        "cuInit": "init", "cuDeviceGetCount": "count", "cuMemAlloc_v2": "allocate", "cuMemFree_v2": "free",
        "cuMemHostAlloc": "allocate_host", "cuMemHostGetDevicePointer_v2": "map_host",
        "cuMemcpyHtoDAsync_v2": "upload", "cuMemcpyDtoHAsync_v2": "download", "cuModuleLoadDataEx": "load_with_log",
        "cuModuleGetFunction": "function", "cuLaunchKernel": "launch", "cuStreamSynchronize": "wait",
        "cuCtxSynchronize": "wait_all", "cuStreamIsCapturing": "is_capturing",
        "cuThreadExchangeStreamCaptureMode": "capture_mode", "cuMemsetD32Async": "set_words",
        "cuMemAllocFromPoolAsync": "allocate_in_order", "cuMemFreeAsync": "free_in_order",
        "cuMemPoolCreate": "make_pool", "cuMemPoolSetAttribute": "set_pool",
        "cuOccupancyMaxActiveBlocksPerMultiprocessor": "occupancy",
        "cuPointerGetAttribute": "pointer", "cuCtxGetCurrent": "current",
        "cuDriverGetVersion": "version", "cuGetErrorString": "error",
        "cuDeviceGet": "device", "cuDeviceGetName": "name", "cuDeviceGetAttribute": "attribute",
        "cuDevicePrimaryCtxRetain": "retain", "cuCtxPushCurrent_v2": "push", "cuCtxPopCurrent_v2": "pop",
    }  # fmt: skip

    def __init__(self):
        super().__init__(header())
        self.capability, self.release, self.retained = (9, 0), 13000, set()
        self.tamper, self.complaint = lambda text: text, b""

    @property
    def contexts(self):
        return vars(self.state).setdefault("contexts", [])

    @property
    def card(self):
        assert self.contexts, "no context is current"
        return self.contexts[-1] - 0xC00

    @property
    def undisturbed(self):
        return not self.contexts

    def parse(self, image):
        module = ptx.parse(self.tamper(ctypes.string_at(image).decode()))
        assert module.architecture <= 10 * self.capability[0] + self.capability[1]
        assert module.sizes["shared"] <= 48 << 10, "too much shared memory"
        return module

    def load_with_log(self, result, image, count, options, values):
        given = dict(
            zip(
                (ctypes.c_int * count).from_address(options),
                (ctypes.c_uint64 * count).from_address(values),
                strict=True,
            )
        )
        if self.complaint:
            ctypes.memmove(given[5], self.complaint, min(len(self.complaint), given[6]))
            return 218
        return self.load(result, image)

    def pointer(self, result, attribute, address):
        assert attribute == 9
        give(result, next(k for k, each in enumerate(self.memories) if address >> SHIFT in each.blocks), ctypes.c_int)

    def current(self, result):
        give(result, self.contexts[-1] if self.contexts else 0)

    def version(self, result):
        give(result, self.release, ctypes.c_int)

    def error(self, status, result):
        self.message = ctypes.create_string_buffer(repr(self.problems or "as the test asked").encode())
        give(result, ctypes.addressof(self.message))

    def device(self, result, ordinal):
        give(result, 70 + ordinal, ctypes.c_int)

    def name(self, result, room, device):
        ctypes.memmove(result, b"Stand-in\0", 9)

    def attribute(self, result, which, device):
        assert 70 <= device < 70 + self.cards
        known = {16: self.units, 75: self.capability[0], 76: self.capability[1], 81: 228 << 10}
        give(result, known[which], ctypes.c_int)

    def retain(self, result, device):
        self.retained.add(context := 0xC00 + device - 70)
        give(result, context)

    def push(self, context):
        assert context in self.retained
        self.contexts.append(context)

    def pop(self, result):
        give(result, self.contexts.pop())
