"""Compiles a kernel's variants as launches call for them, and queues them on a device."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from fetchadd._arrays.claims import hold
from fetchadd._arrays.views import DeviceArray, Values
from fetchadd._backends.backend import backend_of
from fetchadd._backends.device import Device
from fetchadd._backends.gpu import faults
from fetchadd._backends.gpu.backend import GpuBackend
from fetchadd._backends.gpu.passes.pipeline import Variant, make_task, sinks_of
from fetchadd._backends.gpu.queue import Function, Queue
from fetchadd._backends.gpu.schedule import Schedule, plain_launch
from fetchadd._backends.gpu.staging import Staging
from fetchadd._backends.specialization import Specialization
from fetchadd._codegen.cache import cached
from fetchadd._errors import DeviceError
from fetchadd._ir.expressions import Array, Const, Var
from fetchadd._ir.printer import show
from fetchadd._ir.statements import Options, Program
from fetchadd._model.atomics import Op
from fetchadd._model.gates import Role
from fetchadd._model.grid import Grid, Shape
from fetchadd._plan.cache import Plans
from fetchadd._plan.tracing import do, observe, once, opaque, pinned, starts, step
from fetchadd._targets.rules import Target


class Gpu(Device):
    def __init__(self, name: str, target: Target, description: str) -> None:
        super().__init__(name, target, description)
        self._backend = cast(GpuBackend, backend_of(target))
        self._queues: dict[object, Queue] = {}
        self._functions: dict[object, Function] = {}
        self._occupancies: dict[Function, int] = {}  # the blocks that fit on one unit, if the driver tells

    @abstractmethod
    def _default_queue(self) -> Queue:
        """The queue for launches on host arrays."""

    def synchronize(self) -> None:
        for queue in list(self._queues.values()):
            queue.settle()

    def _launch(self, kernel: Specialization, grid: Grid, values: Values) -> None:
        resident = [values[at] for at in kernel.positions.values() if isinstance(values[at], DeviceArray)]
        if len(resident) < len(kernel.positions) or not resident:
            return do(self._launch_staged, kernel, grid, values)
        queue = resident[0].queue
        with queue.entered():
            waits = self._prepare(queue, values, kernel.outputs, is_staged=False)
            self._enqueue(kernel, queue, grid, values)
            if waits:
                queue.settle()
        return None

    def _launch_staged(self, kernel: Specialization, grid: Grid, values: Values) -> None:
        """Copies the arrays that are in the host's memory to the device and back."""
        queues = [each.queue for each in values if isinstance(each, DeviceArray)]
        queue, written = queues[0] if queues else self._default_queue(), kernel.outputs
        # Copying an array back would erase what others did to it meanwhile.
        with hold(values, written), queue.entered():
            waits = self._prepare(queue, values, written, is_staged=bool(kernel.positions))
            staging = Staging(queue, values)
            self._enqueue(kernel, queue, grid, tuple(staging.values))
            staging.copy_back(written)
            if waits:
                queue.settle()

    def _prepare(self, queue: Queue, values: Values, written: Sequence[int], is_staged: bool) -> bool:
        """Raises the fault of any earlier launch. Returns whether this one must be waited for."""
        recording = queue.is_recording()
        waits = queue.synchronous or (is_staged and not recording)
        for array in (each for each in values if isinstance(each, DeviceArray)):
            if array.queue is not queue:
                if array.queue.context is not queue.context:
                    raise ValueError(f"the arrays belong to different contexts or queues of {self}; use one")
                do(array.queue.wait)
            waits = waits or array.queue is not queue or not array.queued
        if recording and (waits or not all(isinstance(values[at], DeviceArray) for at in written)):
            raise DeviceError("a graph can capture only launches whose arrays are on its own stream, or are only read")
        if observe(queue.has_fault):
            do(queue.raise_fault)
        return waits

    def _enqueue(self, kernel: Specialization, queue: Queue, grid: Grid, values: Values) -> None:
        key = queue.context, grid.group
        if key not in kernel.loaded:
            kernel.loaded[key] = Plans(partial(self._schedule, kernel, grid.group))
        kernel.loaded[key].run((queue, grid.size, *values))

    def _schedule(self, kernel: Specialization, group: Shape | None, queue: Queue, size: Shape, *values: Any) -> None:
        """Chooses the variant and its blocks, and launches it. Each test of a size here becomes a guard."""
        queue = pinned(queue)
        kernel, schedule = self._backend.schedule(kernel, Grid(tuple(size), group), values)
        code, recording = once(self._code, queue, kernel, schedule.variant), queue.is_recording()
        if resident := self._occupancies.get(code.main):
            schedule = schedule.in_one_wave(resident * kernel.target._hardware.units)
        lock, record = queue.fault_arrays(recording)
        word, role = step(queue.gate.state) if recording else (None, Role.NONE)
        shapes = tuple([values[at].shape for at in kernel.positions.values()])
        number = opaque(faults.number_of, kernel, shapes, recording)
        failures = lock, record, lock if word is None else word, int(role), number

        def run(function: Function, schedule: Schedule, arguments: Values) -> None:
            blocks, most = schedule.blocks, min(queue.most_threads // schedule.variant.threads, (1 << 31) - 1)
            for first in starts(blocks, most):
                given = (*arguments, *failures, *schedule.numbers, blocks, first)
                function(queue, min(blocks - first, most), given)

        def sweep(function: Function, size: int, *arguments: DeviceArray) -> None:
            run(function, plain_launch(Grid((size,)), kernel.target._group_limit), arguments)

        scratch: list[int | DeviceArray] = []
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

    def _code(self, queue: Queue, kernel: Specialization, variant: Variant) -> "_Code":
        key = _Code, queue.context, variant
        code: _Code = kernel.loaded.get(key) or kernel.loaded.setdefault(key, _Code(self, queue, kernel, variant))
        return code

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
            plain = plain_launch(Grid((1,)), device.target._group_limit, fine=(0,) if fine else ()).variant
            return device._compile(queue, program, show(program), {}, kernel.options, plain)

        self.main = device._compile(queue, kernel.program, kernel.text, kernel.operations, kernel.options, variant)
        self.sinks = sinks_of(kernel.program, kernel.operations, kernel.options, variant, device.target)
        self.phases = {
            sink: (phase(sink.before()), phase(sink.after(), kernel.positions[sink.reduction.target] in variant.fine))
            for sink in self.sinks
            if sink.tactic.copies
        }


def scalar_bits(parameter: Var, value: float | np.number[Any]) -> int:
    """A scalar argument as its word. A Python float becomes float32 on a device that has no float64."""
    if not parameter.dtype.is_float:
        return int(value) & 0xFFFF_FFFF_FFFF_FFFF
    with np.errstate(over="ignore"):
        return int.from_bytes(np.array(value, parameter.dtype.numpy).tobytes(), "little")
