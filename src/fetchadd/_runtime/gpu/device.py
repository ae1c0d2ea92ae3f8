"""Compiles a kernel's variants as launches call for them, and queues them on a device."""

import itertools
import struct
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from fetchadd._codegen.backends import generate, loadable
from fetchadd._ir.expressions import Array, Var
from fetchadd._ir.printer import show
from fetchadd._ir.statements import Options, Program
from fetchadd._model.atomics import Op
from fetchadd._model.grid import Grid
from fetchadd._passes.gpu.pipeline import Variant, make_task, sinks_of
from fetchadd._runtime.arrays import DeviceArray
from fetchadd._runtime.cache import cached
from fetchadd._runtime.claims import hold
from fetchadd._runtime.device import Device
from fetchadd._runtime.gpu.queue import Function, Queue
from fetchadd._runtime.gpu.schedule import Schedule, plain_launch, plan_launch
from fetchadd._runtime.gpu.staging import Staging
from fetchadd._runtime.specialization import Specialization
from fetchadd._targets.rules import Target

_REMEMBERED_SCHEDULES = 64
# A fault names its kernel and shapes by a ticket. Drivers queue far fewer launches than this.
_TICKETS = 1 << 16
_launches: dict[int, tuple[Specialization, list[Any]]] = {}
_tickets = itertools.count()


class Gpu(Device):
    def __init__(self, name: str, target: Target, description: str) -> None:
        super().__init__(name, target, description)
        self._queues: dict[object, Queue] = {}
        self._functions: dict[object, Function] = {}

    @abstractmethod
    def _default_queue(self) -> Queue:
        """For launches on host arrays."""

    def synchronize(self) -> None:
        for queue in list(self._queues.values()):
            token = queue.enter()
            try:
                queue.wait()
                self._raise_fault(queue)
            finally:
                queue.leave(token)

    def _launch(self, kernel: Specialization, grid: Grid, values: tuple[Any, ...]) -> None:
        resident = [values[at] for at in kernel.positions.values() if type(values[at]) is DeviceArray]
        if len(resident) == len(kernel.positions):
            return self._enqueue(kernel, grid, values, resident)
        # Copying an array back would erase what others did to it meanwhile.
        with hold(values, [kernel.positions[array] for array in kernel.written]):
            return self._enqueue(kernel, grid, values, resident)

    def _enqueue(self, kernel: Specialization, grid: Grid, values: tuple[Any, ...], resident: list[Any]) -> None:
        queue = resident[0].queue if resident else self._default_queue()
        staged = len(resident) < len(kernel.positions)
        waits = staged or queue.synchronous
        token = queue.enter()
        try:
            for array in resident:
                if array.queue is not queue:
                    if array.queue.context is not queue.context:
                        raise ValueError(f"the arrays belong to different contexts or queues of {self}; use one")
                    array.queue.wait()
                waits = waits or array.queue is not queue or not array.queued
            if not queue.synchronous:
                self._raise_fault(queue)
            staging = Staging(queue, values) if staged else None
            loaded: _Loaded = kernel.loaded.get(queue.context) or kernel.loaded.setdefault(
                queue.context, _Loaded(kernel, self)
            )
            loaded.launch(queue, grid, tuple(staging.values) if staging else values)
            if staging:
                staging.copy_back(kernel.positions[array] for array in kernel.written)
                staging = None
            if waits:
                queue.wait()
                queue.trim()
                self._raise_fault(queue)
        finally:
            queue.leave(token)

    def _raise_fault(self, queue: Queue) -> None:
        if record := queue.take_fault():
            number, ticket, value = struct.unpack("iiq", record)
            kernel, shapes = _launches[ticket]
            raise kernel.fault(number - 1, value, dict(zip(kernel.positions, shapes, strict=True)))

    def _compile(
        self, queue: Queue, program: Program, text: str, operations: dict[Array, Op], options: Options, variant: Variant
    ) -> Function:
        key = (self.target._identity, text, options, variant)
        if (queue.context, key) not in self._functions:
            task = make_task(program, operations, options, variant, self.target)
            binary = cached(lambda: loadable(generate(task, "object")[0], self.target), key)
            self._functions[queue.context, key] = queue.load(binary, task)
        return self._functions[queue.context, key]


class _Code:
    """One variant, with the phases that go before and after it for each sink that has copies."""

    def __init__(self, device: Gpu, queue: Queue, kernel: Specialization, variant: Variant) -> None:
        def phase(program: Program, fine: bool = False) -> Function:
            plain = plain_launch(Grid((1,)), device.target._group_limit, fine=(0,) * fine).variant
            return device._compile(queue, program, show(program), {}, kernel.options, plain)

        self.main = device._compile(queue, kernel.program, kernel.text, kernel.operations, kernel.options, variant)
        self.sinks = sinks_of(kernel.program, kernel.operations, kernel.options, variant, device.target)
        self.phases = {
            sink: (phase(sink.before()), phase(sink.after(), kernel.positions[sink.reduction.target] in variant.fine))
            for sink in self.sinks
            if sink.tactic.copies
        }


class _Loaded:
    def __init__(self, kernel: Specialization, device: Gpu) -> None:
        self.kernel, self.device = kernel, device
        self.variants: dict[Variant, _Code] = {}
        self.schedules: dict[object, tuple[Schedule, int, object]] = {}
        parameters = enumerate(kernel.program.parameters)
        self.integers = [at for at, each in parameters if isinstance(each, Var) and each.dtype.is_integer]
        self.atomic = [kernel.positions[array] for array in (*kernel.operations, *kernel.obstacles)]

    def schedule(self, queue: Queue, grid: Grid, values: tuple[Any, ...]) -> tuple[Schedule, int]:
        kernel, shapes = self.kernel, [values[at].shape for at in self.kernel.positions.values()]
        fine = tuple([at for at in self.atomic if not queue.is_coarse(values[at])])
        key = (grid, fine, *shapes, *[values[at] for at in self.integers])
        known = self.schedules.get(key)
        if known is None or _launches[known[1]] is not known[2]:
            if len(self.schedules) >= _REMEMBERED_SCHEDULES:
                self.schedules.clear()
            _launches[ticket := next(_tickets) % _TICKETS] = entry = kernel, shapes
            known = self.schedules[key] = plan_launch(kernel, grid, values, kernel.operations, fine), ticket, entry
        schedule, ticket, _ = known
        if schedule.choices:
            operations = kernel.separate(values)[0]
            if queue.is_recording() and any(choice.copies for choice in schedule.choices.values()):
                operations = {}  # scratch memory goes back to the pool long before a replay
            if len(operations) < len(kernel.operations):
                schedule = plan_launch(kernel, grid, values, operations, fine)
        return schedule, ticket

    def launch(self, queue: Queue, grid: Grid, values: tuple[Any, ...]) -> None:
        kernel = self.kernel
        schedule, ticket = self.schedule(queue, grid, values)
        variant = schedule.variant
        code = self.variants.get(variant) or self.variants.setdefault(
            variant, _Code(self.device, queue, kernel, variant)
        )

        def run(function: Function, schedule: Schedule, arguments: Sequence[Any]) -> None:
            step = min(queue.most_threads // schedule.variant.threads, (1 << 31) - 1)
            for first in range(0, schedule.blocks, step):
                function(
                    queue,
                    min(step, schedule.blocks - first),
                    (*arguments, *queue.fault_arrays(), ticket, *schedule.numbers, schedule.blocks, first),
                )

        def sweep(function: Function, size: int, *arguments: Any) -> None:
            run(function, plain_launch(Grid((size,)), kernel.target._group_limit), arguments)

        scratch: list[Any] = []
        merges = []
        for sink in code.sinks:
            choice = schedule.choices[sink.reduction.target]
            scratch.append(choice.replicas)
            if sink in code.phases:
                scratch.append(copies := queue.empty((choice.copies, choice.slots), sink.reduction.dtype))
                sweep(code.phases[sink][0], copies.size, copies)
                merges.append(
                    (code.phases[sink][1], choice.slots, values[kernel.positions[sink.reduction.target]], copies)
                )
        run(code.main, schedule, (*values, *scratch))
        for merge in merges:
            sweep(*merge)


def scalar_bits(parameter: Var, value: Any) -> int:
    """A scalar argument as its word. A Python float becomes float32 on a device that has no float64."""
    if not parameter.dtype.is_float:
        return int(value) & 0xFFFF_FFFF_FFFF_FFFF
    with np.errstate(over="ignore"):
        return int.from_bytes(np.array(value, parameter.dtype.numpy).tobytes(), "little")
