"""What CUDA and HIP share: HIP's module API is CUDA's driver API under other names."""

import ctypes
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from fetchadd._codegen.gpu import ENTRY
from fetchadd._codegen.lowering import words_of
from fetchadd._errors import DeviceError, UnsupportedError
from fetchadd._ir.expressions import Var
from fetchadd._model.dtypes import INT32
from fetchadd._passes.gpu.pipeline import Task
from fetchadd._runtime.arrays import Block, DeviceArray, HostArray, borrow
from fetchadd._runtime.gpu.device import Gpu, scalar_bits
from fetchadd._runtime.gpu.queue import Function, OutOfMemory, Process, Queue
from fetchadd._targets.rules import Target

OUT_OF_MEMORY, NO_DEVICE = 2, 100
HOST_PORTABLE, HOST_MAPPED = 1, 2
PARAMETER_BUFFER, PARAMETER_SIZE = 1, 2
STREAM_PER_THREAD = 2
_PARAMETER_WORDS = 512

Signatures = dict[str, tuple[str, tuple[Any, ...]]]


def shared_signatures(*symbols: str) -> Signatures:
    """Our name for each call that both drivers have, with the driver's own from `symbols`, and its parameters."""
    pointer = c_void_p
    parameters = {
        "init": (c_uint,),
        "count": (pointer,),
        "allocate": (pointer, c_size_t),
        "free": (c_uint64,),
        "allocate_host": (pointer, c_size_t, c_uint),
        "map_host": (pointer, pointer, c_uint),
        "upload": (c_uint64, pointer, c_size_t, pointer),
        "download": (pointer, c_uint64, c_size_t, pointer),
        "load": (pointer, c_char_p),
        "function": (pointer, pointer, c_char_p),
        "launch": (pointer, *(c_uint,) * 7, pointer, pointer, pointer),
        "wait": (pointer,),
        "wait_all": (),
        "recording": (pointer, pointer),
    }
    return {name: (symbol, types) for (name, types), symbol in zip(parameters.items(), symbols, strict=True)}


class Driver(ABC):
    name: ClassVar[str]
    signatures: ClassVar[Signatures]
    parameters_end: ClassVar[int]
    most_threads: ClassVar[int] = Queue.most_threads

    def __init__(self, library: Any) -> None:
        self.functions = {}
        for name, (symbol, types) in self.signatures.items():
            self.functions[name] = function = getattr(library, symbol)
            function.argtypes, function.restype = types, c_int
        self.process = Process(self.name.upper())
        self.devices: dict[int, StreamGpu] = {}
        self._opening = threading.Lock()
        status = self.functions["init"](0)
        if status != NO_DEVICE:
            self.check("init", status)
        self.count = 0 if status else self.fetch(c_int, "count")

    @abstractmethod
    def describe(self, status: int) -> str: ...

    @abstractmethod
    def open(self, ordinal: int) -> "StreamGpu": ...

    def check(self, name: str, status: int) -> None:
        if status:
            error = OutOfMemory if status == OUT_OF_MEMORY else DeviceError
            raise error(f"{self.signatures[name][0]} failed: {self.describe(status)}")

    def call(self, name: str, *arguments: Any) -> None:
        if status := self.functions[name](*arguments):
            self.check(name, status)

    def fetch(self, kind: Any, name: str, *arguments: Any) -> int:
        """For calls whose first parameter receives the result."""
        result = kind()
        self.call(name, byref(result), *arguments)
        return result.value or 0

    def device(self, ordinal: int) -> "StreamGpu":
        self.process.check()
        if ordinal not in self.devices:
            if not 0 <= ordinal < self.count:
                raise DeviceError(f"there is no device '{self.name}:{ordinal}': the driver sees {self.count} GPUs")
            with self._opening:
                if ordinal not in self.devices:
                    self.devices[ordinal] = self.open(ordinal)
        return self.devices[ordinal]


class StreamGpu(Gpu):
    def __init__(self, driver: Driver, ordinal: int, target: Target, description: str, units: int) -> None:
        super().__init__(
            f"{driver.name}:{ordinal}", replace(target, _hardware=target._hardware._replace(units=units)), description
        )
        self._driver, self._ordinal = driver, ordinal
        self._faults: tuple[DeviceArray, DeviceArray] | None = None
        self._record = np.zeros(4, np.int32)
        self._lock = threading.RLock()

    @abstractmethod
    def _enter(self) -> Any:
        """Makes this the thread's current device, and returns what `_leave` needs to undo that."""

    @abstractmethod
    def _leave(self, token: Any) -> None: ...

    def _is_coarse(self, array: DeviceArray) -> bool:
        return True

    def _default_queue(self) -> Queue:
        return self._stream(0)

    def _stream(self, handle: int) -> Queue:
        key = (handle, threading.get_ident()) if handle == STREAM_PER_THREAD else handle
        return self._queues.get(key) or self._queues.setdefault(key, Stream(self, handle))

    def synchronize(self) -> None:
        """Waits for the whole device, since a stream that was launched on may have been destroyed by now."""
        queue = self._default_queue()
        token = queue.enter()
        try:
            self._driver.call("wait_all")
            for each in list(self._queues.values()):
                each.trim()
            self._raise_fault(queue)
        finally:
            queue.leave(token)


class Stream(Queue):
    device: StreamGpu

    def __init__(self, device: StreamGpu, handle: int) -> None:
        super().__init__(device)
        self.handle, self.driver, self.context = handle, device._driver, device
        self.most_threads = self.driver.most_threads

    def enter(self) -> Any:
        self.driver.process.check()
        return self.device._enter()

    def leave(self, token: Any) -> None:
        self.device._leave(token)

    def allocate(self, size: int) -> Block:
        return Block(None, self.driver.fetch(c_uint64, "allocate", size), size)

    def free(self, block: Block) -> None:
        self.driver.call("wait_all")
        self.driver.call("free", block.start)

    def upload(self, destination: DeviceArray, source: HostArray) -> None:
        self.driver.call("upload", destination.address, source.ctypes.data, source.nbytes, self.handle)
        self.wait()

    def download(self, destination: HostArray, source: DeviceArray) -> None:
        self.driver.call("download", destination.ctypes.data, source.address, destination.nbytes, self.handle)
        self.wait()

    def wait(self) -> None:
        self.driver.call("wait", self.handle)

    def is_recording(self) -> bool:
        if self.handle in (0, 1):  # the default stream cannot be captured
            return False
        token = self.enter()
        try:
            self.driver.call("recording", self.handle, byref(status := c_int()))
        finally:
            self.leave(token)
        return bool(status.value)

    def is_coarse(self, array: DeviceArray) -> bool:
        return self.device._is_coarse(array)

    def fault_arrays(self) -> tuple[DeviceArray, DeviceArray]:
        """The record is in the host's memory, so that a launch can look at it without waiting."""
        device, driver = self.device, self.driver
        if device._faults:
            return device._faults
        with device._lock:
            if not device._faults:
                lock = replace(self.empty((4,), INT32), shape=(), strides=())
                host = driver.fetch(c_void_p, "allocate_host", 16, HOST_PORTABLE | HOST_MAPPED)
                record = borrow(host, (4,), (4,), INT32.numpy, None)
                record[:] = 0
                self.upload(lock, record)
                device._record = record
                device._faults = lock, replace(lock, address=driver.fetch(c_uint64, "map_host", host, 0))
            return device._faults

    def take_fault(self) -> bytes | None:
        record = self.device._record
        if not record[0]:
            return None
        with self.device._lock:
            self.driver.call("wait_all")  # for the rest of the record
            fault = record.tobytes() if record[0] else None
            record[:] = 0
            self.upload(self.fault_arrays()[0], np.zeros(1, np.int32))
        return fault

    def load(self, binary: bytes, task: Task) -> Function:
        parameters, threads = task.program.parameters, task.threads
        driver, count = self.driver, sum(map(words_of, parameters))
        if count > _PARAMETER_WORDS:
            raise UnsupportedError(f"the kernel's arguments take {8 * count} bytes, but {self.device} allows 4096")
        function = driver.fetch(c_void_p, "function", driver.fetch(c_void_p, "load", binary), ENTRY.encode())
        layout = c_uint64 * (6 + count)
        floats = [each if isinstance(each, Var) and each.dtype.is_float else None for each in parameters]

        def run(queue: Stream, blocks: int, values: Sequence[Any]) -> None:
            memory = layout()
            at = ctypes.addressof(memory)
            # The driver's list of extras, the size that it points to, and the argument words.
            words: list[Any] = [PARAMETER_BUFFER, at + 48, PARAMETER_SIZE, at + 40, driver.parameters_end, 8 * count]
            for real, value in zip(floats, values, strict=True):
                if type(value) is DeviceArray:
                    words += (value.address, *value.shape, *value.strides)
                else:
                    words.append(scalar_bits(real, value) if real else int(value))
            memory[:] = words
            driver.call("launch", function, blocks, 1, 1, threads, 1, 1, 0, queue.handle, None, at)

        return run
