"""A schedule with one launch's exact sizes: its chunks, its scratch memory and its steps."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from fetchadd._arrays.pages import aligned
from fetchadd._arrays.views import HostArray, Values
from fetchadd._backends.cpu.passes.strategies.base import Step
from fetchadd._backends.cpu.passes.variant import BATCH, WIDEST
from fetchadd._backends.cpu.pool import CompiledTask, Span, Steps
from fetchadd._backends.cpu.scheduler import CpuSchedule
from fetchadd._backends.cpu.scratch import Scratch
from fetchadd._backends.specialization import Specialization
from fetchadd._ir.expressions import Array
from fetchadd._model.dtypes import DType
from fetchadd._model.grid import Grid, Shape

_CHUNKS_PER_THREAD = 64  # so that uneven work evens out
_LEAST_CHUNK = 16_000  # nanoseconds, as far as the schedule can tell; vectors may take a tenth of that
_SLICE = 4e6  # nanoseconds between looks for Ctrl-C, as far as the schedule can tell
_KEPT = 48 << 10  # bytes of scratch memory that a launch may keep for the next like it
UNEVEN = 1, 4096  # work-items in a slice, where the schedule cannot tell


class Launch:
    """It holds on to no array, and serves any launch with the same sizes."""

    def __init__(
        self, kernel: Specialization, schedule: CpuSchedule, grid: Grid, values: Values, open_ended: bool
    ) -> None:
        self.schedule, self.strategies = schedule, schedule.variant.strategies
        self.positions, self.grid = kernel.positions, grid
        self.size = grid.size if len(grid.size) > 1 else grid.size[0]
        self._spare: list[Storage] = []  # popping it hands it to one thread
        self.needs_storage = any(each.parameters for each in self.strategies)
        self.shapes: list[tuple[int, Shape]] = [
            (at, values[at].shape) for at in self.positions.values() if self.needs_storage
        ]
        self.counts = tuple([a // b for a, b in zip(grid.size, grid.group, strict=True)]) if grid.group else grid.size
        self.row = self.counts[-1] if schedule.variant.rows else 1
        self.items, threads = math.prod(self.counts) // self.row, schedule.threads
        in_parts = any([each.in_parts for each in self.strategies])  # noqa: C419
        if threads == 1 or in_parts:
            chunk = -(-self.items // threads)
        else:
            chunk = max(
                self.items // (threads * _CHUNKS_PER_THREAD),
                int(_LEAST_CHUNK * self.items / (schedule.time * threads)),
                1,
            )
            whole = (
                BATCH if chunk > BATCH // 2 else WIDEST if self.items >= 8 * WIDEST * threads and not grid.group else 1
            )
            # A part of a row costs as much to set up as a whole one.
            row = self.counts[-1] // self.row
            chunk += -chunk % (row if row <= 4 * chunk and self.items >= 16 * row * threads else whole)
        least = most = 0
        if kernel.options.interruptible and (open_ended or schedule.time > _SLICE / 8):
            least = most = 1 << max(int(_SLICE * self.items / (schedule.time * threads + 1)).bit_length() - 1, 0)
            least, most = (UNEVEN[0], min(most, UNEVEN[1])) if open_ended else (least, most)
            most = max(most, BATCH)
        self.main = Step(
            self.items * self.row, chunk * self.row, threads, in_parts, (least * self.row, most * self.row)
        )
        if self.strategies:
            self.main = self.strategies[0].main_step(self, (least, most)) or self.main

    def fits(self) -> bool:
        return all([each.fits(self) for each in self.strategies])  # noqa: C419

    def has_shapes_of(self, values: Values) -> bool:
        for at, shape in self.shapes:  # noqa: SIM110, since a generator would show in the time of a launch
            if values[at].shape != shape:
                return False
        return True

    def shape(self, array: Array) -> Shape:
        return dict(self.shapes)[self.positions[array]]

    def run(
        self, task: CompiledTask, values: Values, instead: Callable[[Values], bytes | None] | None = None
    ) -> bytes | None:
        """Runs all its steps, or calls `instead` with the task's arguments. Returns any fault."""
        if not (self.needs_storage or instead):
            return self.steps.run(task, values + self.counts)
        try:
            storage = self._spare.pop()
        except IndexError:
            storage = Storage(self, values)
        try:
            arguments = values + storage.arguments
            return instead(arguments) if instead else self.steps.run(task, arguments)
        finally:
            if storage.renew():
                self._spare[:] = [storage]

    @cached_property
    def steps(self) -> Steps:
        before, main, after = self.spans()
        return Steps([*before, main, *after])

    def spans(self) -> tuple[list[Span], Span, list[Span]]:
        """Before the kernel, the kernel, and after it."""
        sides: tuple[list[Span], list[Span]] = [], []
        phase = 0
        for strategy in self.strategies:
            for spans, steps in zip(sides, strategy.steps(self), strict=True):
                for step in steps:
                    spans.append(Span(phase := phase + 1, 0, *step[:3], -step.in_parts, step.slices))
        return sides[0], Span(0, 0, *self.main[:3], -self.main.in_parts, self.main.slices), sides[1]


class Storage:
    """The memory of one launch. Its `arguments` follow the kernel's: each strategy's, and then the counts."""

    def __init__(self, launch: Launch, values: Values) -> None:
        self._positions, self._values = launch.positions, values
        self._scratch: Scratch | None = None
        own = [(each, each.arguments(launch, self)) for each in launch.strategies if each.parameters]
        self._renewals = [strategy.renewal(arguments) for strategy, arguments in own]
        self.arguments = (*(each for _, arguments in own for each in arguments), *launch.counts)
        self._values = ()

    def address(self, array: Array) -> int:
        address: int = self._values[self._positions[array]].ctypes.data
        return address

    def scratch(self, shape: Shape, dtype: DType) -> HostArray:
        if math.prod(shape) * dtype.size <= _KEPT:
            return np.ndarray(shape, dtype.numpy, aligned(math.prod(shape) * dtype.size))
        self._scratch = self._scratch or Scratch()
        return self._scratch.empty(shape, dtype)

    def renew(self) -> bool:
        """Readies small memory for another launch, and tells whether it could. Large memory goes back to be shared."""
        if self._scratch:
            self._scratch.release()
            return False
        for renewal in self._renewals:
            if not renewal:
                return False
            renewal()
        return True
