"""What OpenCL and SYCL share: memory is an allocation and an offset, and one launch runs at a time."""

import threading
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from fetchadd._arrays.views import Block, DeviceArray, Values
from fetchadd._backends.gpu.device import Gpu, scalar_bits
from fetchadd._backends.gpu.passes.pipeline import Task
from fetchadd._backends.gpu.queue import Function, OutOfMemory, Process, Queue
from fetchadd._ir.expressions import Var
from fetchadd._ir.rewrite import accesses
from fetchadd._ir.statements import Atomic, Update
from fetchadd._model.dtypes import INT32
from fetchadd._plan.tracing import as_step, once, step

POOL_LIMIT = 256 << 20  # bytes that a queue keeps for reuse


class BufferQueue(Queue):
    device: Gpu
    synchronous = True
    most_threads = 1 << 30

    def __init__(self, device: Gpu) -> None:
        super().__init__(device)
        self.context, self._lock, self._process = self, threading.RLock(), Process("OpenCL")
        self._faults: DeviceArray | None = None
        self._pool: defaultdict[int, list[Block]] = defaultdict(list)

    @abstractmethod
    def allocate(self, size: int) -> Block: ...

    @abstractmethod
    def free(self, block: Block) -> None: ...

    @abstractmethod
    def copy(self, destination: Block, source: Block, size: int) -> None: ...

    def enter(self) -> None:
        self._process.check()
        self._lock.acquire()

    def leave(self, token: object) -> None:
        self._lock.release()

    def reserve(self, size: int, origin: object) -> tuple[Block, object]:
        return step(self._reserve, size)

    def _reserve(self, size: int) -> tuple[Block, object]:
        size += -size % (1 << size.bit_length() - 3)  # a few sizes for each power of two
        self._process.check()
        with self._lock:
            block = self._pool[size].pop() if self._pool[size] else self._fresh(size)
        return block, _Lease(self, block)

    def _fresh(self, size: int) -> Block:
        self.trim()
        with suppress(OutOfMemory):
            return self.allocate(size)
        self.trim(0)
        return self.allocate(size)

    def trim(self, limit: int = POOL_LIMIT) -> None:
        """Frees the largest spare blocks until `limit` bytes are left."""
        with self._lock:
            pools = sorted(self._pool.copy().items(), reverse=True)
            excess = sum(size * len(blocks) for size, blocks in pools) - limit
            for size, blocks in pools:
                while excess > 0 and blocks:
                    self.free(blocks.pop())
                    excess -= size

    def fault_arrays(self, recording: bool = False) -> tuple[DeviceArray, DeviceArray]:
        return once(self._fault_arrays)

    def _fault_arrays(self) -> tuple[DeviceArray, DeviceArray]:
        if self._faults is None:
            self._faults = replace(self.empty((5,), INT32), shape=(), strides=())
            self.upload(self._faults, np.zeros(5, np.int32))
        return self._faults, replace(self._faults, address=self._faults.address + 4)

    def take_fault(self) -> bytes | None:
        words, lock = np.empty(5, np.int32), self.fault_arrays()[0]
        self.download(words, lock)
        if words[0]:
            self.upload(lock, np.zeros(5, np.int32))
        return words[1:].tobytes() if words[0] else None

    def function(self, task: Task, submit: Callable[[int, list[object]], None]) -> Function:
        """`submit` takes the number of blocks, and the arguments: handles and integers."""
        parameters = task.program.parameters
        small = {each.place.array for each in accesses(task.program.body) if isinstance(each, Atomic | Update)}
        widened = {at for at, each in enumerate(parameters) if each in small and each.dtype.bits < 32}

        def run(queue: Queue, blocks: int, values: Values) -> None:
            # An atomic on a small element takes the word around it, so that word must lie inside the allocation.
            ragged: dict[int, tuple[Block, Any]] = {
                value.block.start: (value.block, self.empty((value.block.size // 4 + 1,), INT32))
                for at, value in enumerate(values)
                if at in widened and value.block.size % 4
            }
            arguments: list[object] = []
            for parameter, value in zip(parameters, values, strict=True):
                if isinstance(parameter, Var):
                    arguments.append(scalar_bits(parameter, value))
                else:
                    block = ragged[value.block.start][1].block if value.block.start in ragged else value.block
                    numbers = (value.address - value.block.start, *value.shape[: parameter.ndim])
                    arguments += (block.handle, *numbers, *(() if parameter.contiguous else value.strides))
            for block, padded in ragged.values():
                self.copy(padded.block, block, block.size)
            submit(blocks, [each & 0xFFFF_FFFF_FFFF_FFFF if isinstance(each, int) else each for each in arguments])
            for block, padded in ragged.values():
                self.copy(block, padded.block, block.size)

        return as_step(run)


class _Lease:
    def __init__(self, queue: BufferQueue, block: Block) -> None:
        self.queue, self.block = queue, block

    def __del__(self) -> None:
        self.queue._pool[self.block.size].append(self.block)
        if self.block.size >= 1 << 20 and not self.queue._process.forked:
            self.queue.trim()
