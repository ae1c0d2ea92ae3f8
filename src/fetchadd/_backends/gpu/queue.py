"""The contract with a driver: an ordered stream of work on one device."""

from __future__ import annotations

import math
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fetchadd._arrays.views import Block, DeviceArray, HostArray, Values, bounds, is_contiguous, row_major
from fetchadd._backends.device import Device
from fetchadd._backends.gpu.faults import error_of
from fetchadd._errors import DeviceError
from fetchadd._model.dtypes import DType
from fetchadd._model.gates import Role
from fetchadd._model.grid import Shape
from fetchadd._plan.symbols import is_symbol
from fetchadd._plan.trace import Resource
from fetchadd._plan.tracing import do, observe, opaque

if TYPE_CHECKING:  # every call of the library loads this file, and few need the passes
    from fetchadd._backends.gpu.passes.pipeline import Task

# Runs some blocks of a loaded task, with a value for each of its parameters.
Function = Callable[[Any, int, Values], None]


class OutOfMemory(DeviceError):
    pass


class Process:
    """Drivers do not survive a fork: a child that calls one gets errors at best, and hangs at worst."""

    def __init__(self, driver: str) -> None:
        self.driver, self.forked = driver, False
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: setattr(self, "forked", True))

    def check(self) -> None:
        if self.forked:
            raise DeviceError(f"{self.driver} was started before this process forked; use the 'spawn' start method")


class Gate(threading.local):
    """Where the host cannot wait for a check, a word on the device stops this thread's later launches instead."""

    word: DeviceArray | None = None
    role = Role.NONE

    def state(self) -> tuple[DeviceArray | None, Role]:
        return self.word, self.role

    def set(self, word: DeviceArray | None, role: Role) -> None:
        self.word, self.role = word, role


class Gated(Resource):
    """The part of a call in which the gate may be used."""

    def __init__(self, gate: Gate) -> None:
        self.gates = [gate]

    def release(self) -> None:
        if self.gates:
            self.gates.pop().set(None, Role.NONE)


class _Visit(Resource):
    """The time between a queue's `enter` and its `leave`."""

    def __init__(self, queue: Queue) -> None:
        self.queue = queue
        self.tokens: list[object] = []

    def begin(self) -> None:
        self.tokens.append(self.queue.enter())

    def release(self) -> None:
        if self.tokens:
            self.queue.leave(self.tokens.pop())


class Queue(ABC):
    context: object  # what loaded code belongs to
    synchronous = False  # whether each launch is waited for
    most_threads = 1 << 62  # in one launch

    def __init__(self, device: Device) -> None:
        self.device = device
        self.gate = Gate()

    @abstractmethod
    def enter(self) -> object:
        """The driver is called only between this and `leave`, which is given its result."""

    @abstractmethod
    def leave(self, token: object) -> None: ...

    def is_entered(self) -> bool:
        """Tells whether `enter` would do nothing."""
        return False

    @contextmanager
    def entered(self) -> Iterator[None]:
        if observe(self.is_entered):
            yield
            return
        visit = opaque(_Visit, self)
        try:
            do(_Visit.begin, visit)
            yield
        finally:
            do(_Visit.release, visit)

    @abstractmethod
    def reserve(self, size: int, origin: object) -> tuple[Block, object]:
        """Allocates, with an owner that frees in the queue's order once it is dropped. It enters by itself."""

    @abstractmethod
    def upload(self, destination: DeviceArray, source: HostArray) -> None:
        """Copies contiguous bytes, in order with launches. `source` may change as soon as this returns."""

    @abstractmethod
    def download(self, destination: HostArray, source: DeviceArray) -> None:
        """Copies contiguous bytes to the host, and waits."""

    @abstractmethod
    def load(self, binary: bytes, task: Task) -> Function: ...

    @abstractmethod
    def wait(self) -> None: ...

    @abstractmethod
    def fault_arrays(self, recording: bool) -> tuple[DeviceArray, DeviceArray]:
        """The lock and the record that tasks report to."""

    @abstractmethod
    def take_fault(self) -> bytes | None:
        """The record's 16 bytes, if something has been reported by now. It is then cleared."""

    def has_fault(self) -> bool:
        """Tells, without waiting, whether an earlier launch has left a fault for this thread to raise."""
        return False

    def is_coarse(self, array: DeviceArray) -> bool:
        return True

    def is_recording(self) -> bool:
        """Whether launches go into a graph, to be replayed at any time."""
        return False

    def set_words(self, array: DeviceArray, word: int) -> bool:
        """Repeats 32 bits over a contiguous array, if the driver has a call for that. It enters by itself."""
        return False

    def fill(self, array: DeviceArray, value: np.generic) -> bool:
        """Fills an array, if that takes no kernel. Like a launch, it waits if the array's owner would not."""
        word = observe(_as_word, value) if is_symbol(value) else _as_word(value)
        whole = is_contiguous(array) and array.size and not (array.address | array.size * array.itemsize) % 4
        done = bool(whole and word is not None and self.set_words(array, word))
        if done and not array.queued:
            self.settle()
        return done

    def empty(self, shape: Shape, dtype: DType, origin: object = None) -> DeviceArray:
        """`origin` is an array of the library whose allocator should be asked first."""
        size = math.prod(shape) * dtype.size or 1
        try:
            block, owner = self.reserve(size + -size % 256, origin)
        except OutOfMemory:
            raise DeviceError(f"{self.device} is out of memory: {size:,} more bytes were needed") from None
        strides = row_major(shape, dtype.size)
        return DeviceArray(block.start, shape, strides, dtype.numpy, self, owner, block, origin=origin)

    def fetch(self, array: DeviceArray) -> HostArray:
        """Copies an array of any layout to the host, and waits. It enters by itself."""
        if not array.size:
            return np.empty(array.shape, array.dtype)
        low, high = bounds(array)
        raw, token = np.empty(high - low, np.uint8), self.enter()
        try:
            self.download(raw, array if array.address == low else replace(array, address=low))
        finally:
            self.leave(token)
        return np.ndarray(array.shape, array.dtype, raw, array.address - low, array.strides)

    def raise_fault(self) -> None:
        if record := self.take_fault():
            raise error_of(record)

    def settle(self) -> None:
        """Waits, and raises the error of any launch that failed. It enters by itself."""
        with self.entered():
            do(self.wait)
            do(self.raise_fault)


def _as_word(value: np.generic) -> int | None:
    """Gives the 32 bits that an array of this value repeats, if there are such."""
    words = np.full(8, value).view(np.uint32)
    return int(words[0]) if words[0] == words[1] else None
