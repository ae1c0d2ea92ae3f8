"""The contract with a driver: an ordered stream of work on one device, with its own pool of memory."""

from __future__ import annotations

import math
import os
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from fetchadd._errors import DeviceError
from fetchadd._model.dtypes import DType
from fetchadd._model.grid import Shape
from fetchadd._passes.gpu.pipeline import Task
from fetchadd._runtime.arrays import Block, DeviceArray, HostArray, row_major

if TYPE_CHECKING:
    from fetchadd._runtime.gpu.device import Gpu

POOL_LIMIT = 256 << 20  # bytes that a queue keeps for reuse

# Runs some blocks of a loaded task, with a value for each of its parameters.
Function = Callable[[Any, int, Sequence[Any]], None]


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


class Queue(ABC):
    context: object  # what loaded code belongs to
    synchronous = False  # whether each launch is waited for
    most_threads = 1 << 62  # in one launch

    def __init__(self, device: Gpu) -> None:
        self.device = device
        self._pool: defaultdict[int, list[Block]] = defaultdict(list)

    @abstractmethod
    def enter(self) -> Any:
        """The abstract methods are called only between this and `leave`, which is given its result."""

    @abstractmethod
    def leave(self, token: Any) -> None: ...

    @abstractmethod
    def allocate(self, size: int) -> Block: ...

    @abstractmethod
    def free(self, block: Block) -> None:
        """Work that uses it may still be queued."""

    @abstractmethod
    def upload(self, destination: DeviceArray, source: HostArray) -> None:
        """Copies contiguous bytes, in order with launches. `source` may change as soon as this returns."""

    @abstractmethod
    def download(self, destination: HostArray, source: DeviceArray) -> None:
        """Likewise, and waits."""

    @abstractmethod
    def load(self, binary: bytes, task: Task) -> Function: ...

    @abstractmethod
    def wait(self) -> None: ...

    @abstractmethod
    def fault_arrays(self) -> tuple[DeviceArray, DeviceArray]:
        """The lock and the record that tasks report to."""

    @abstractmethod
    def take_fault(self) -> bytes | None:
        """The record's 16 bytes, if something has been reported by now. It is then cleared."""

    def is_coarse(self, array: DeviceArray) -> bool:
        return True

    def is_recording(self) -> bool:
        """Whether launches go into a graph, to be replayed at any time."""
        return False

    def empty(self, shape: Shape, dtype: DType) -> DeviceArray:
        """Its memory is reused once the array is dropped, which is safe since all work on a queue is in order."""
        if self.is_recording():
            raise DeviceError(
                "this needs scratch memory, which a graph cannot capture; run it once before capturing, or outside"
            )
        needed = max(math.prod(shape) * dtype.size, 256)
        size = needed + -needed % (1 << needed.bit_length() - 3)  # a few sizes for each power of two
        try:
            block = self._pool[size].pop()
        except IndexError:
            block = self._fresh(size)
        return DeviceArray(
            block.start, shape, row_major(shape, dtype.size), dtype.numpy, self, _Lease(self, block), block
        )

    def _fresh(self, size: int) -> Block:
        token = self.enter()
        try:
            self.trim()
            with suppress(OutOfMemory):
                return self.allocate(size)
            for queue in list(self.device._queues.values()):
                queue.trim(0)
            return self.allocate(size)
        except OutOfMemory:
            raise DeviceError(f"{self.device} is out of memory: {size:,} more bytes were needed") from None
        finally:
            self.leave(token)

    def trim(self, limit: int = POOL_LIMIT) -> None:
        """Frees the largest spare blocks until `limit` bytes are left."""
        pools = sorted(self._pool.copy().items())
        excess = sum(size * len(blocks) for size, blocks in pools) - limit
        while excess > 0 and pools:
            try:
                block = pools[-1][1].pop()
            except IndexError:
                pools.pop()
                continue
            self.free(block)
            excess -= block.size


class _Lease:
    __slots__ = ("block", "pool")

    def __init__(self, queue: Queue, block: Block) -> None:
        self.pool, self.block = queue._pool[block.size], block

    def __del__(self) -> None:
        self.pool.append(self.block)
