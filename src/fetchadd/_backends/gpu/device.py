"""Compiles a kernel's variants as launches call for them, and queues them on a device."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from fetchadd._arrays.claims import hold
from fetchadd._arrays.views import DeviceArray
from fetchadd._backends.backend import backend_of
from fetchadd._backends.device import Device
from fetchadd._backends.gpu import faults as tickets
from fetchadd._backends.gpu.backend import GpuBackend
from fetchadd._backends.gpu.passes.pipeline import Variant, make_task, sinks_of
from fetchadd._backends.gpu.queue import Function, Queue
from fetchadd._backends.gpu.schedule import Schedule, plain_launch, plan_launch, reshaped
from fetchadd._backends.gpu.staging import Staging
from fetchadd._backends.specialization import Specialization
from fetchadd._codegen.cache import cached
from fetchadd._errors import DeviceError
from fetchadd._ir.expressions import Array, Const, Var
from fetchadd._ir.printer import show
from fetchadd._ir.statements import Options, Program
from fetchadd._model.atomics import Op
from fetchadd._model.grid import Grid
from fetchadd._targets.rules import Target

_REMEMBERED_SCHEDULES = 64


class Gpu(Device):
    def __init__(self, name: str, target: Target, description: str) -> None:
        super().__init__(name, target, description)
        self._backend = cast(GpuBackend, backend_of(target))
        self._queues: dict[object, Queue] = {}
        self._functions: dict[object, Function] = {}

    @abstractmethod
    def _default_queue(self) -> Queue:
        """For launches on host arrays."""

    def synchronize(self) -> None:
        for queue in list(self._queues.values()):
            queue.settle()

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
        token = queue.enter()
        try:
            recording = queue.is_recording()
            waits = queue.synchronous or (staged and not recording)
            for array in resident:
                if array.queue is not queue:
                    if array.queue.context is not queue.context:
                        raise ValueError(f"the arrays belong to different contexts or queues of {self}; use one")
                    array.queue.wait()
                waits = waits or array.queue is not queue or not array.queued
            written = [kernel.positions[array] for array in kernel.written]
            if recording and (waits or any(type(values[at]) is not DeviceArray for at in written)):
                raise DeviceError(
                    "a graph can capture only launches whose arrays are on its own stream, or are only read"
                )
            if not queue.synchronous:
                queue.raise_fault()
            staging = Staging(queue, values) if staged else None
            values = tuple(staging.values) if staging else values
            kernel, grid = reshaped(kernel, grid, values)
            loaded = kernel.loaded.get(queue.context) or kernel.loaded.setdefault(queue.context, _Loaded(kernel, self))
            loaded.launch(queue, grid, values, recording)
            if staging:
                staging.copy_back(written)
            if waits:
                queue.wait()
                queue.raise_fault()
        finally:
            queue.leave(token)

    def _compile(
        self, queue: Queue, program: Program, text: str, operations: dict[Array, Op], options: Options, variant: Variant
    ) -> Function:
        key = (self.target._identity, text, options, variant)
        if (queue.context, key) not in self._functions:
            task = make_task(program, operations, options, variant, self.target)
            binary = cached(lambda: self._backend.loadable(task), key)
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
        self.schedules: dict[object, tuple[Schedule, tickets.Ticket]] = {}
        parameters = enumerate(kernel.program.parameters)
        self.integers = [at for at, each in parameters if isinstance(each, Var) and each.dtype.is_integer]
        self.grained = device._backend.grained(kernel)

    def schedule(self, queue: Queue, grid: Grid, values: tuple[Any, ...]) -> tuple[Schedule, tickets.Ticket]:
        kernel, arrays = self.kernel, [values[at] for at in self.kernel.positions.values()]
        fine = tuple([at for at in self.grained if not queue.is_coarse(values[at])])
        places = [(each.shape, each.address % 16) for each in arrays]
        overlaps = kernel.overlaps(values) if kernel.operations else ()
        key = (grid, fine, *places, *[values[at] for at in self.integers], *overlaps)
        if (known := self.schedules.get(key)) is None:
            if len(self.schedules) >= _REMEMBERED_SCHEDULES:
                self.schedules.clear()
            ticket = tickets.Ticket(kernel, kernel.shapes(values))
            known = self.schedules[key] = plan_launch(kernel, grid, values, fine), ticket
        return known

    def launch(self, queue: Queue, grid: Grid, values: tuple[Any, ...], recording: bool) -> None:
        kernel = self.kernel
        schedule, ticket = self.schedule(queue, grid, values)
        lock, record = queue.fault_arrays(recording)
        failures = lock, record, lock if (word := queue.gate.word) is None else word, int(queue.gate.role), ticket
        if recording:
            tickets.captured.add(ticket)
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
                    (*arguments, *failures, *schedule.numbers, schedule.blocks, first),
                )

        def sweep(function: Function, size: int, *arguments: Any) -> None:
            run(function, plain_launch(Grid((size,)), kernel.target._group_limit), arguments)

        scratch: list[Any] = []
        merges = []
        for sink in code.sinks:
            choice = schedule.choices[sink.reduction.target]
            scratch.append(choice.replicas)
            if sink in code.phases:
                target, identity = values[kernel.positions[sink.reduction.target]], sink.reduction.identity
                scratch.append(copies := queue.empty((choice.copies, choice.slots), identity.dtype, target.origin))
                assert isinstance(identity, Const)
                if not queue.fill(copies, identity.value):
                    sweep(code.phases[sink][0], copies.size, copies)
                merges.append((code.phases[sink][1], choice.slots, target, copies))
        run(code.main, schedule, (*values, *scratch))
        for merge in merges:
            sweep(*merge)


def scalar_bits(parameter: Var, value: Any) -> int:
    """A scalar argument as its word. A Python float becomes float32 on a device that has no float64."""
    if not parameter.dtype.is_float:
        return int(value) & 0xFFFF_FFFF_FFFF_FFFF
    with np.errstate(over="ignore"):
        return int.from_bytes(np.array(value, parameter.dtype.numpy).tobytes(), "little")
