"""dpnp and dpctl arrays, which run the same SPIR-V on their own SYCL queue."""

import ctypes
from functools import cache
from typing import Any

import dpctl
import dpctl.memory
import dpctl.program
import numpy as np

from fetchadd._arrays.adapter import Numeric
from fetchadd._arrays.views import Block, DeviceArray, Foreign, HostArray, row_major
from fetchadd._backends.gpu.lowering import ENTRY
from fetchadd._backends.gpu.passes.pipeline import Task
from fetchadd._backends.gpu.queue import Function, OutOfMemory, Queue
from fetchadd._backends.opencl import driver as opencl
from fetchadd._backends.opencl.buffers import BufferQueue
from fetchadd._errors import DeviceError
from fetchadd._model.dtypes import DType
from fetchadd._model.grid import Shape
from fetchadd._plan.tracing import as_step


class _Queue(BufferQueue):
    def __init__(self, device: opencl.OpenCl, native: dpctl.SyclQueue) -> None:
        super().__init__(device)
        self.native, self.options = native, opencl.build_options(device._card)
        if self.options and native.sycl_device.backend == dpctl.backend_type.level_zero:
            self.options = "-ze-fp32-correctly-rounded-divide-sqrt"

    def allocate(self, size: int) -> Block:
        try:
            return _block(dpctl.memory.MemoryUSMDevice(size, queue=self.native))
        except dpctl.memory.USMAllocationError as error:
            raise OutOfMemory(str(error)) from None

    def free(self, block: Block) -> None:
        """dpctl frees the memory with its last reference."""

    def _bytes(self, address: int, size: int) -> Any:
        interface = {"data": (address, False), "shape": (size,), "typestr": "|u1", "version": 1, "syclobj": self.native}
        return dpctl.memory.as_usm_memory(type("Span", (), {"__sycl_usm_array_interface__": interface})())

    def upload(self, destination: DeviceArray, source: HostArray) -> None:
        self._bytes(destination.address, source.nbytes).copy_from_host(source.reshape(-1).view(np.uint8))

    def download(self, destination: HostArray, source: DeviceArray) -> None:
        self._bytes(source.address, destination.nbytes).copy_to_host(destination.reshape(-1).view(np.uint8))

    def copy(self, destination: Block, source: Block, size: int) -> None:
        self.native.memcpy(destination.handle, source.handle, size)

    def wait(self) -> None:
        self.native.wait()

    def load(self, binary: bytes, task: Task) -> Function:
        try:
            program = dpctl.program.create_program_from_spirv(self.native, binary, self.options)
        except dpctl.program.SyclProgramCompilationError:
            # dpctl keeps the log to itself, but the same driver may give it through OpenCL.
            self.device._default_queue().load(binary, task)
            raise DeviceError(f"the driver of {self.device} could not build the kernel, and gave no log") from None
        kernel = program.get_sycl_kernel(ENTRY)

        def submit(blocks: int, arguments: list[object], program: object = program) -> None:
            typed = [ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments]
            self.native.submit(kernel, typed, [blocks * task.threads], [task.threads])

        return self.function(task, submit)


def _block(memory: Any) -> Block:
    return Block(memory, memory.__sycl_usm_array_interface__["data"][0], memory.nbytes)


@cache
def _queue(native: dpctl.SyclQueue) -> Queue:
    """SYCL does not say which float atomics a device has, so it is known by its OpenCL driver."""
    name, platforms = native.sycl_device.name.strip(), opencl.driver()
    alike = [at for at, card in enumerate(platforms.cards) if card.name.strip() == name]
    if not alike:
        raise DeviceError(f"the SYCL device {name} has no OpenCL driver here; install it, such as intel-opencl-icd")
    twins = [each for each in dpctl.get_devices(native.sycl_device.backend) if each.name.strip() == name]
    rank = twins.index(native.sycl_device) if native.sycl_device in twins else 0
    return _Queue(platforms.device(alike[rank % len(alike)]), native)


class Sycl(Numeric):
    def view(self, array: Foreign) -> DeviceArray:
        interface, dtype = array.__sycl_usm_array_interface__, np.dtype(array.dtype)
        pointer, shape = interface["data"][0], interface["shape"]
        strides = row_major(shape, dtype.itemsize)
        if interface["strides"]:
            strides = tuple(each * dtype.itemsize for each in interface["strides"])
        plain = array.get_array() if hasattr(array, "get_array") else array
        array.sycl_queue.wait()  # it runs out of order
        address, queue = pointer + interface["offset"] * dtype.itemsize, _queue(array.sycl_queue)
        return DeviceArray(address, shape, strides, dtype, queue, array, _block(plain.usm_data), plain.flags.writable)

    def owns(self, value: object, array: object) -> bool:
        return True

    @as_step
    def empty(self, like: Foreign, shape: Shape, dtype: DType) -> Foreign:
        library = like.__array_namespace__()
        return library.empty(shape, dtype=dtype.numpy, usm_type=like.usm_type, sycl_queue=like.sycl_queue)


ADAPTER = Sycl()
