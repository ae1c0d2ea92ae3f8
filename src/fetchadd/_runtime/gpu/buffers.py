"""What OpenCL and SYCL share: memory is an allocation and an offset, and one launch runs at a time."""

import threading
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fetchadd._ir.expressions import Var
from fetchadd._ir.rewrite import accesses
from fetchadd._ir.statements import Atomic, Update
from fetchadd._model.dtypes import INT32
from fetchadd._passes.gpu.pipeline import Task
from fetchadd._runtime.arrays import Block, DeviceArray
from fetchadd._runtime.gpu.device import Gpu, scalar_bits
from fetchadd._runtime.gpu.queue import Function, Process, Queue


class BufferQueue(Queue):
    synchronous = True
    most_threads = 1 << 30

    def __init__(self, device: Gpu) -> None:
        super().__init__(device)
        self.context, self._lock, self._process = self, threading.RLock(), Process("OpenCL")
        self._faults: DeviceArray | None = None

    @abstractmethod
    def copy(self, destination: Block, source: Block, size: int) -> None: ...

    def enter(self) -> None:
        self._process.check()
        self._lock.acquire()

    def leave(self, token: Any) -> None:
        self._lock.release()

    def fault_arrays(self) -> tuple[DeviceArray, DeviceArray]:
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

    def function(self, task: Task, submit: Any) -> Function:
        """`submit` takes the number of blocks, and the arguments: handles and integers."""
        parameters = task.program.parameters
        small = {each.place.array for each in accesses(task.program.body) if isinstance(each, Atomic | Update)}
        widened = {at for at, each in enumerate(parameters) if each in small and each.dtype.bits < 32}

        def run(queue: Queue, blocks: int, values: Sequence[Any]) -> None:
            # An atomic on a small element takes the word around it, so that word must lie inside the allocation.
            ragged: dict[int, tuple[Block, Any]] = {
                value.block.start: (value.block, self.empty((value.block.size // 4 + 1,), INT32))
                for at, value in enumerate(values)
                if at in widened and value.block.size % 4
            }
            arguments: list[Any] = []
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

        return run
