"""OpenCL devices that take SPIR-V, through pyopencl. A launch is waited for, so its errors are raised at once."""

import ctypes
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from fetchadd._arrays.adapter import Numeric
from fetchadd._arrays.views import Block, DeviceArray, Foreign, HostArray
from fetchadd._backends.gpu.device import Gpu
from fetchadd._backends.gpu.lowering import ENTRY
from fetchadd._backends.gpu.passes.pipeline import Task
from fetchadd._backends.gpu.queue import Function, OutOfMemory, Process, Queue
from fetchadd._backends.opencl.buffers import BufferQueue
from fetchadd._errors import DeviceError, UnsupportedError
from fetchadd._model.dtypes import FLOAT16, FLOAT32, FLOAT64, DType
from fetchadd._model.grid import Shape
from fetchadd._model.memory import Order, Scope, Space
from fetchadd._model.once import once
from fetchadd._plan.tracing import as_step
from fetchadd._targets import spirv
from fetchadd._targets.rules import Hardware, Target

try:
    import pyopencl as cl
except ImportError as error:
    raise DeviceError(
        f"OpenCL devices need pyopencl ({error}); install it with: pip install 'fetchadd[opencl]'"
    ) from None

# From cl_ext.h: the queries of cl_ext_float_atomics, and their bits.
FLOAT_ATOMICS = {FLOAT32: 0x4231, FLOAT64: 0x4232, FLOAT16: 0x4233}
ADD_BITS = {Space.global_: 1 << 1, Space.local: 1 << 17}
MIN_MAX_BITS = {Space.global_: 1 << 2, Space.local: 1 << 18}
SUB_GROUP_SIZES = 0x4108
# PoCL has the rest, but its shuffles work only where the whole group takes part.
_SHUFFLES = {
    "cl_intel_spirv_subgroups",
    "cl_intel_required_subgroup_size",
    "cl_khr_subgroup_ballot",
    "cl_khr_subgroup_shuffle",
}


def _raw_info(device: cl.Device, query: int) -> list[int]:
    """pyopencl passes on only the queries that it knows."""
    words = (ctypes.c_uint64 * 16)()
    ask = ctypes.CDLL("OpenCL.dll" if sys.platform == "win32" else cl._cl.__file__).clGetDeviceInfo
    ask(ctypes.c_void_p(device.int_ptr), query, ctypes.c_size_t(ctypes.sizeof(words)), words, None)
    return list(words)


def read_target(device: cl.Device) -> Target:
    extensions = set(device.extensions.split())
    needs = {
        "atomic64": {"cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics"},
        "float16": {"cl_khr_fp16"},
        "float64": {"cl_khr_fp64"},
    }
    floats = {
        t: _raw_info(device, query)[0] for t, query in FLOAT_ATOMICS.items() if "cl_ext_float_atomics" in extensions
    }
    adds, extremes = (
        [(t, space) for t in floats for space in Space if floats[t] & bits[space]] for bits in (ADD_BITS, MIN_MAX_BITS)
    )
    flag, major = cl.device_atomic_capabilities, int(device.version.split()[1].split(".")[0])
    if major > 2:
        able = device.atomic_memory_capabilities & device.atomic_fence_capabilities
    else:  # OpenCL 2 has every order, and OpenCL 1 only the relaxed one
        able = -1 if major == 2 else flag.SCOPE_DEVICE
    widest = 4 if able & flag.SCOPE_DEVICE else 3
    if major > 2 and device.atomic_memory_capabilities & flag.SCOPE_ALL_DEVICES:
        widest = 5
    return spirv.make_target(
        adds,
        [each for each in extremes if each[0] is not FLOAT16],
        _aspects=frozenset(aspect for aspect, names in needs.items() if names <= extensions),
        orders=tuple(Order)[: 5 if able & flag.ORDER_SEQ_CST else 4 if able & flag.ORDER_ACQ_REL else 1],
        scopes=tuple(Scope)[:widest],
        _narrowest_scope=Scope.work_group,
        _group_limit=min(device.max_work_group_size, device.max_work_item_sizes[0], 1024),
        _local_limit=device.local_mem_size,
        _shuffles=extensions >= _SHUFFLES and 32 in _raw_info(device, SUB_GROUP_SIZES),
        _hardware=Hardware(device.max_compute_units, bool(device.type & cl.device_type.CPU)),
    )


def build_options(card: cl.Device) -> str:
    exact = card.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
    return "-cl-fp32-correctly-rounded-divide-sqrt" if exact else ""


class _Queue(BufferQueue):
    def __init__(self, device: "OpenCl", context: cl.Context) -> None:
        super().__init__(device)
        self.native, self.card, self.home = cl.CommandQueue(context, device._card), device._card, context

    def allocate(self, size: int) -> Block:
        try:
            buffer = cl.Buffer(self.home, cl.mem_flags.READ_WRITE, size)
        except cl.Error as error:  # too large for one buffer counts as a bad argument
            raise OutOfMemory(str(error)) from None
        return _block(buffer)

    def free(self, block: Block) -> None:
        block.handle.release()

    def upload(self, destination: DeviceArray, source: HostArray) -> None:
        assert destination.block
        offset, data = destination.address - destination.block.start, source.reshape(-1).view(np.uint8)
        _call(cl.enqueue_copy, self.native, destination.block.handle, data, dst_offset=offset)

    def download(self, destination: HostArray, source: DeviceArray) -> None:
        assert source.block
        offset, data = source.address - source.block.start, destination.reshape(-1).view(np.uint8)
        _call(cl.enqueue_copy, self.native, data, source.block.handle, src_offset=offset)

    def copy(self, destination: Block, source: Block, size: int) -> None:
        _call(cl.enqueue_copy, self.native, destination.handle, source.handle, byte_count=size)

    def wait(self) -> None:
        _call(self.native.finish)

    def load(self, binary: bytes, task: Task) -> Function:
        try:
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                program = cl.Program(self.home, binary).build(build_options(self.card), [self.card])
        except cl.Error as error:  # which holds the driver's log
            raise DeviceError(f"the driver of {self.device} could not build the kernel: {error}") from None
        kernel = _call(cl.Kernel, program, ENTRY)
        size, limit = 8 * kernel.num_args, self.card.max_parameter_size
        if size > limit:
            raise UnsupportedError(f"the kernel's arguments take {size} bytes, but {self.device} allows {limit}")

        def submit(blocks: int, arguments: list[object]) -> None:
            for at, each in enumerate(arguments):
                kernel.set_arg(at, each.to_bytes(8, "little") if isinstance(each, int) else each)
            _call(cl.enqueue_nd_range_kernel, self.native, kernel, (blocks * task.threads,), (task.threads,))

        return self.function(task, submit)


def _call(function: Callable[..., Any], *arguments: object, **keywords: object) -> Any:
    try:
        return function(*arguments, **keywords)
    except cl.Error as error:
        raise DeviceError(f"the OpenCL driver failed: {error}") from None


def _block(buffer: cl.Buffer) -> Block:
    """Sub-buffers take their addresses from their parent, so that overlap shows."""
    parent = buffer.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT) or buffer
    return Block(buffer, (parent.int_ptr << 64) + buffer.get_info(cl.mem_info.OFFSET), buffer.size)


class OpenCl(Gpu):
    def __init__(self, ordinal: int, card: cl.Device) -> None:
        super().__init__(f"opencl:{ordinal}", read_target(card), f"{card.name.strip()} ({card.platform.name})")
        self._card, self._context = card, None
        if card.platform.name == "Portable Computing Language":
            # PoCL 7.1's default way of splitting a kernel at barriers loses stores that stand in a branch between two.
            os.environ.setdefault("POCL_WORK_GROUP_METHOD", "cbs")

    def _queue(self, context: cl.Context) -> Queue:
        return self._queues.get(context) or self._queues.setdefault(context, _Queue(self, context))

    def _default_queue(self) -> Queue:
        self._context = self._context or _call(cl.Context, [self._card])
        return self._queue(self._context)


class Platforms:
    """Devices that take SPIR-V are numbered first, GPUs before the rest."""

    def __init__(self) -> None:
        self.process = Process("OpenCL")
        try:
            cards = [card for platform in cl.get_platforms() for card in platform.get_devices()]
        except cl.Error as error:
            raise DeviceError(f"no OpenCL platform was found ({error}); install your device's OpenCL driver") from None
        self.cards = sorted(cards, key=lambda card: (not _takes_spirv(card), not card.type & cl.device_type.GPU))
        self.count = len(cards)
        self.devices: dict[int, OpenCl] = {}

    def device(self, ordinal: int) -> OpenCl:
        self.process.check()
        if ordinal not in self.devices:
            if ordinal >= self.count:
                raise DeviceError(f"there is no device 'opencl:{ordinal}': OpenCL has {self.count} here")
            if not _takes_spirv(card := self.cards[ordinal]):
                raise DeviceError(
                    f"opencl:{ordinal}, {card.name}, takes no 64-bit SPIR-V; use a driver that has cl_khr_il_program"
                )
            self.devices.setdefault(ordinal, OpenCl(ordinal, card))
        return self.devices[ordinal]


def _takes_spirv(card: cl.Device) -> bool:
    try:
        return "SPIR-V" in card.il_version and card.address_bits == 64
    except cl.Error:  # older devices do not know the query
        return False


driver = once(Platforms)


class PyOpenCl(Numeric):
    def view(self, array: Foreign) -> DeviceArray:
        """A pyopencl array. Its library's queue may run out of order, so we wait for it and use our own."""
        card, platforms = array.queue.device if array.queue else array.context.devices[0], driver()
        if card not in platforms.cards or not isinstance(array.base_data, cl.MemoryObjectHolder | None):
            raise TypeError("it is in shared virtual memory or on a sub-device; use an ordinary buffer")
        queue = platforms.device(platforms.cards.index(card))._queue(array.context)
        array.finish()
        if array.queue:
            array.queue.finish()
        block = _block(array.base_data) if array.base_data is not None else Block(None, 0, 0)
        address, strides = block.start + int(array.offset), tuple(map(int, array.strides))
        return DeviceArray(address, array.shape, strides, array.dtype, queue, array, block)

    def owns(self, value: object, array: object) -> bool:
        return True

    @as_step
    def empty(self, like: Foreign, shape: Shape, dtype: DType) -> Foreign:
        return sys.modules["pyopencl.array"].Array(like.queue or like.context, shape, dtype.numpy)


ADAPTER = PyOpenCl()
