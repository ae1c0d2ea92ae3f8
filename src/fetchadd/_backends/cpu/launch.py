"""A schedule with one launch's exact sizes: its chunks, its scratch memory and its steps."""

import math
from typing import Any

from fetchadd._backends.cpu.passes.batches import BATCH
from fetchadd._backends.cpu.passes.lanes import WIDEST
from fetchadd._backends.cpu.passes.strategies.base import Step
from fetchadd._backends.cpu.pool import Span
from fetchadd._backends.cpu.scheduler import CpuSchedule
from fetchadd._backends.cpu.scratch import Scratch
from fetchadd._backends.specialization import Specialization
from fetchadd._ir.expressions import Array
from fetchadd._model.dtypes import DType
from fetchadd._model.grid import Grid, Shape

_CHUNKS_PER_THREAD = 64  # so that uneven work evens out
_LEAST_CHUNK = 4_000  # nanoseconds
_SLICE = 4e6  # nanoseconds between looks for Ctrl-C, as far as the schedule can tell
UNEVEN = 1, 4096  # work-items in a slice, where the schedule cannot tell


class Launch:
    _scratch: Scratch | None = None

    def __init__(
        self, kernel: Specialization, schedule: CpuSchedule, grid: Grid, values: tuple[Any, ...], open_ended: bool
    ) -> None:
        self.schedule, self.strategies = schedule, schedule.variant.strategies
        self.positions, self.values = kernel.positions, values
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
            chunk += -chunk % whole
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

    def arguments(self) -> tuple[Any, ...]:
        return (
            *self.values,
            *[each for strategy in self.strategies for each in strategy.arguments(self)],
            *self.counts,
        )

    def shape(self, array: Array) -> Shape:
        return self.values[self.positions[array]].shape  # type: ignore[no-any-return]

    def address(self, array: Array) -> int:
        return self.values[self.positions[array]].ctypes.data  # type: ignore[no-any-return]

    def scratch(self, shape: Shape, dtype: DType) -> Any:
        self._scratch = self._scratch or Scratch()
        return self._scratch.empty(shape, dtype)

    def release(self) -> None:
        if self._scratch:
            self._scratch.release()

    def spans(self) -> tuple[list[Span], Span, list[Span]]:
        """Before the kernel, the kernel, and after it."""
        sides: tuple[list[Span], list[Span]] = [], []
        phase = 0
        for strategy in self.strategies:
            for spans, steps in zip(sides, strategy.steps(self), strict=True):
                for step in steps:
                    spans.append(Span(phase := phase + 1, 0, *step[:3], -step.in_parts, step.slices))
        return sides[0], Span(0, 0, *self.main[:3], -self.main.in_parts, self.main.slices), sides[1]
