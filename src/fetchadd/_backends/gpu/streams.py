"""A CUDA or HIP device and its streams."""

import ctypes
import struct
import threading
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import byref, c_int, c_uint64, c_void_p
from dataclasses import replace
from functools import cached_property

from fetchadd._arrays.adapters import adapter_of
from fetchadd._arrays.queues import STREAM_PER_THREAD
from fetchadd._arrays.views import Block, DeviceArray, HostArray, Values, bounds
from fetchadd._backends.gpu.device import Gpu, scalar_bits
from fetchadd._backends.gpu.driver import NOT_SUPPORTED, Driver
from fetchadd._backends.gpu.faults import error_of
from fetchadd._backends.gpu.lowering import ENTRY
from fetchadd._backends.gpu.passes.pipeline import Task
from fetchadd._backends.gpu.queue import Function, OutOfMemory, Queue
from fetchadd._errors import DeviceError, UnsupportedError
from fetchadd._ir.expressions import Array, Var, words_of
from fetchadd._model.dtypes import FLOAT64, INT32
from fetchadd._plan.trace import tracing
from fetchadd._plan.tracing import ask, do, formula, observe, once, opaque
from fetchadd._targets.rules import Target

HOST_PORTABLE, HOST_MAPPED = 1, 2
PARAMETER_BUFFER, PARAMETER_SIZE = 1, 2
STREAM_LEGACY = 1
CAPTURE_RELAXED = 2
POOL_PROPERTIES = "=IIIi72x"  # the kind of memory, the kinds of handle, and the kind and number of its place
PINNED, ON_DEVICE, RELEASE_THRESHOLD = 1, 1, 4
KEPT_SCRATCH = 256 << 20  # bytes that the pool does not give back at a wait
_PARAMETER_WORDS = 512
_RECORDS = 1024  # of faults on one device; further users share them


class StreamGpu(Gpu):
    def __init__(self, driver: Driver, ordinal: int, target: Target, description: str, units: int) -> None:
        target = replace(target, _hardware=target._hardware._replace(units=units))
        super().__init__(f"{driver.name}:{ordinal}", target, description)
        self._driver, self._ordinal = driver, ordinal
        self._faults: _Faults | None = None
        self._lock = threading.RLock()

    @cached_property
    def _pool(self) -> int | None:
        """The driver's own pool gives all back at each wait, and its settings are shared with other libraries."""
        driver, pool = self._driver, c_void_p()
        status = driver.functions["make_pool"](
            byref(pool), struct.pack(POOL_PROPERTIES, PINNED, 0, ON_DEVICE, self._ordinal)
        )
        if status == NOT_SUPPORTED:
            return None
        driver.check("make_pool", status)
        driver.call("set_pool", pool, RELEASE_THRESHOLD, byref(c_uint64(KEPT_SCRATCH)))
        return pool.value

    @abstractmethod
    def _enter(self) -> object:
        """Makes this the thread's current device, and returns what `_leave` needs to undo that."""

    @abstractmethod
    def _leave(self, token: object) -> None: ...

    @abstractmethod
    def _is_current(self) -> bool: ...

    def _is_coarse(self, low: int, high: int) -> bool:
        return True

    def _default_queue(self) -> Queue:
        return self._stream(0)

    def _stream(self, handle: int) -> Queue:
        handle = 0 if handle == STREAM_LEGACY else handle
        key = (handle, threading.get_ident()) if handle == STREAM_PER_THREAD else handle
        return self._queues.get(key) or self._queues.setdefault(key, Stream(self, handle))

    def synchronize(self) -> None:
        for error in self._all_faults():
            raise error

    def _all_faults(self) -> Iterator[Exception]:
        """Waits for the whole device, since a stream that was launched on may have been destroyed by now."""
        queue = self._default_queue()
        for slot in range(_RECORDS):
            if slot and not (self._faults and self._faults.words[4 * slot]):
                continue
            token = queue.enter()
            try:
                self._driver.call("wait_all")
                record = self._faults and self._faults.take(slot, 0)
            finally:
                queue.leave(token)
            if record:
                yield error_of(record)


class _Faults:
    """A lock and a record for each thread on each stream, so that none can take another's fault, and for each
    thread's graphs, which may be replayed on any stream.

    The records are in the host's memory, so that a launch can look at its own without waiting. All are made at once,
    since a stream's first launch may be a captured one.
    """

    def __init__(self, stream: "Stream") -> None:
        self.driver = driver = stream.driver
        host = driver.fetch(c_void_p, "allocate_host", 16 * _RECORDS, HOST_PORTABLE | HOST_MAPPED)
        ctypes.memset(host, 0, 16 * _RECORDS)
        self.words = (ctypes.c_int32 * (4 * _RECORDS)).from_address(host)
        self.records = driver.fetch(c_uint64, "map_host", host, 0)
        self.locks = driver.fetch(c_uint64, "allocate", 4 * _RECORDS)
        driver.call("set_words", self.locks, 0, _RECORDS, stream.handle)
        driver.call("wait", stream.handle)
        self.slots: dict[object, int] = {}  # by the stream, or None for graphs, and the thread
        self.lock = threading.RLock()

    def slot(self, stream: object) -> int:
        """Finds this thread's record on a stream, or for its graphs."""
        if (user := (stream, threading.get_ident())) not in self.slots:
            with self.lock:
                self.slots.setdefault(user, len(self.slots) % _RECORDS)
        return self.slots[user]

    def take(self, slot: int, stream: int) -> bytes | None:
        """Reads a record and clears it. The launch that reported must have ended."""
        with self.lock:
            if not self.words[4 * slot]:
                return None
            record = ctypes.string_at(ctypes.addressof(self.words) + 16 * slot, 16)
            self.words[4 * slot] = 0
            self.driver.call("set_words", self.locks + 4 * slot, 0, 1, stream)
            self.driver.call("wait", stream)
            return record


class Stream(Queue):
    device: StreamGpu

    def __init__(self, device: StreamGpu, handle: int) -> None:
        super().__init__(device)
        self.handle, self.driver, self.context = handle, device._driver, device
        self.pointer = c_void_p(handle)
        self.most_threads = self.driver.most_threads

    def enter(self) -> object:
        self.driver.process.check()
        return self.device._enter()

    def leave(self, token: object) -> None:
        self.device._leave(token)

    def is_entered(self) -> bool:
        self.driver.process.check()
        return self.device._is_current()

    @cached_property
    def pool(self) -> int | None:
        with self._beside_capture():
            return self.device._pool

    def reserve(self, size: int, origin: object) -> tuple[Block, object]:
        try:
            with self.entered():
                lent = None if origin is None else adapter_of(origin).lend(origin, size, self.is_recording())
                if not lent or not self._is_coarse(lent[0], lent[0] + size):
                    lent = (lease := opaque(_Lease, self, size)).address, lease
        except MemoryError:
            raise OutOfMemory from None
        return Block(None, lent[0], size), lent[1]

    def set_words(self, array: DeviceArray, word: int) -> bool:
        with self.entered():
            self.driver.call("set_words", array.address, word, array.size * array.itemsize // 4, self.handle)
        return True

    def upload(self, destination: DeviceArray, source: HostArray) -> None:
        address, recording = source.ctypes.data, self.is_recording()
        if recording:  # each replay reads the bytes again, so they are kept for good
            with self._beside_capture():
                address = self.driver.fetch(c_void_p, "allocate_host", source.nbytes, HOST_PORTABLE | HOST_MAPPED)
            ctypes.memmove(address, source.ctypes.data, source.nbytes)
        self.driver.call("upload", destination.address, address, source.nbytes, self.handle)
        if not recording:
            self.wait()

    def download(self, destination: HostArray, source: DeviceArray) -> None:
        self._refuse_capture()
        self.driver.call("download", destination.ctypes.data, source.address, destination.nbytes, self.handle)
        self.wait()

    def wait(self) -> None:
        self._refuse_capture()
        self.driver.call("wait", self.handle)

    def _refuse_capture(self) -> None:
        if self.is_recording():
            raise DeviceError(
                "this call must wait for the device, as when the size of its result depends on the data or an array "
                "is on another stream, so a graph cannot capture it"
            )

    @contextmanager
    def _beside_capture(self) -> Iterator[None]:
        """Allows calls that a capture would forbid, although no replay needs them repeated."""
        self.driver.call("capture_mode", byref(mode := c_int(CAPTURE_RELAXED)))
        try:
            yield
        finally:
            self.driver.call("capture_mode", byref(mode))

    def is_recording(self) -> bool:
        return bool(self.handle) and observe(self._ask_if_recording)  # the default stream cannot be captured

    def _ask_if_recording(self) -> bool:
        token = self.enter()
        try:
            self.driver.call("recording", self.handle, byref(status := c_int()))
        finally:
            self.leave(token)
        return bool(status.value)

    def is_coarse(self, array: DeviceArray) -> bool:
        return array.block is not None or not array.size or self._is_coarse(*bounds(array))

    def _is_coarse(self, low: int, high: int) -> bool:
        return not self.device._backend.has_grains or observe(self.device._is_coarse, low, high)

    def fault_arrays(self, recording: bool) -> tuple[DeviceArray, DeviceArray]:
        faults = once(self._faults, recording)
        slot = ask(faults.slot, None if recording else self)
        lock = DeviceArray(faults.locks + 4 * slot, (), (), INT32.numpy, self, None)
        return lock, replace(lock, address=faults.records + 16 * slot)

    def _faults(self, recording: bool) -> _Faults:
        with (device := self.device)._lock:
            if not device._faults and recording:
                raise DeviceError(f"launch something on {device} once before capturing a graph")
            device._faults = device._faults or _Faults(self)
            return device._faults

    def has_fault(self) -> bool:
        return self.pending() is not None

    def pending(self) -> int | None:
        """The slot of a fault that a launch from here should raise."""
        if faults := self.device._faults:
            for user in ((self, thread := threading.get_ident()), (None, thread)):
                if (slot := faults.slots.get(user)) is not None and faults.words[4 * slot]:
                    return slot
        return None

    def take_fault(self) -> bytes | None:
        if (slot := self.pending()) is None or not (faults := self.device._faults) or self.is_recording():
            return None
        # Wait for the rest of the record. A graph's may come from any stream.
        if slot == faults.slots.get((self, threading.get_ident())):
            self.driver.call("wait", self.handle)
        else:
            self.driver.call("wait_all")
        return faults.take(slot, self.handle)

    def load(self, binary: bytes, task: Task) -> Function:
        parameters, threads = task.program.parameters, task.threads
        driver, count = self.driver, sum(map(words_of, parameters))
        if count > _PARAMETER_WORDS:
            raise UnsupportedError(f"the kernel's arguments take {8 * count} bytes, but {self.device} allows 4096")
        with self._beside_capture():
            function = driver.fetch(c_void_p, "function", driver.load(binary), ENTRY.encode())
            resident = driver.fetch(c_int, "occupancy", function, threads, 0)
        layout, codes = c_uint64 * (6 + count), "".join(map(_struct_code, parameters))
        pack, entry = struct.Struct(f"=6Q{codes}").pack_into, c_void_p(function)
        # With no types to convert its arguments to, ctypes takes half the time.
        launch = ctypes.cast(driver.functions["launch"], ctypes.CFUNCTYPE(c_int))

        def run(queue: Stream, blocks: int, values: Values) -> None:
            words: list[object] = []
            for parameter, value in zip(parameters, values, strict=True):
                if isinstance(value, DeviceArray):
                    words += (value.address, *value.shape, *value.strides)
                elif _struct_code(parameter) == "d" or value.__class__ is int:
                    words.append(value)
                elif isinstance(parameter, Var) and parameter.dtype.is_float:
                    words.append(formula(scalar_bits, parameter, value))
                else:
                    words.append(formula(int, value))
            memory = opaque(layout)
            at = formula(ctypes.addressof, memory)
            # The driver's list of extras, the size that it points to, and the argument words.
            extras = PARAMETER_BUFFER, at + 48, PARAMETER_SIZE, at + 40, driver.parameters_end, 8 * count
            do(pack, memory, 0, *extras, *words)
            if status := opaque(launch, entry, blocks, 1, 1, threads, 1, 1, 0, queue.pointer, None, memory):
                do(driver.check, "launch", status)

        self.device._occupancies[run] = resident
        return run


def _struct_code(parameter: Array | Var) -> str:
    """Says how `struct` packs the parameter's words. Floats narrower than 64 bits come as their bits."""
    if isinstance(parameter, Array):
        return "Q" + "qq" * parameter.ndim
    return "d" if parameter.dtype is FLOAT64 else "q" if parameter.dtype.kind == "i" else "Q"


class _Lease:
    """Memory from the driver's stream-ordered allocator. Under capture it belongs to the graph."""

    address = 0

    def __init__(self, stream: Stream, size: int) -> None:
        self.stream, driver, result = stream, stream.driver, c_uint64()
        self.in_order = (pool := stream.pool) is not None
        if self.in_order:
            driver.call("allocate_in_order", byref(result), size, pool, stream.handle)
        else:
            stream._refuse_capture()
            driver.call("allocate", byref(result), size)
        self.address = result.value

    def __del__(self) -> None:
        stream = self.stream
        # It may run in the middle of a trace, of which it is no part.
        with tracing(None), suppress(DeviceError):  # after a fork, or once the driver has shut down
            token = stream.enter()
            try:
                if self.address and self.in_order:
                    stream.driver.call("free_in_order", self.address, stream.handle)
                elif self.address:
                    stream.driver.call("wait", stream.handle)
                    stream.driver.call("free", self.address)
            finally:
                stream.leave(token)
