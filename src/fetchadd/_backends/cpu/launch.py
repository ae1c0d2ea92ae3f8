"""A schedule with one launch's exact sizes: its chunks, its scratch memory and its steps."""

import ctypes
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
SMALL_SCRATCH = 48 << 10  # bytes of scratch memory that any launch may keep for the next like it
_KEPT, _REGULAR = 2 << 20, 4  # bytes that one may keep, after so many repeats
UNEVEN = 1, 4096  # work-items in a slice, where the schedule cannot tell


def _vector(items: int, threads: int, open_ended: bool) -> int:
    """Gives the most work-items to keep together for vector lanes, such that threads still end at about one time."""
    if open_ended:
        return WIDEST if items >= 8 * WIDEST * threads else 1
    fair = (lanes for lanes in (WIDEST, WIDEST // 2) if items + -items % (lanes * threads) <= 1.15 * items)
    return next(fair, 1)


class Launch:
    """It holds on to no array, and serves any launch with the same sizes."""

    def __init__(
        self, kernel: Specialization, schedule: CpuSchedule, grid: Grid, values: Values, open_ended: bool
    ) -> None:
        self.schedule, self.strategies = schedule, schedule.variant.strategies
        self.positions, self.grid = kernel.positions, grid
        self.size = grid.size if len(grid.size) > 1 else grid.size[0]
        self.kept: Storage | None = None
        self._runs = 0  # that found nothing kept
        self.is_reusable = all(each.is_reusable for each in self.strategies)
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
            whole = BATCH if chunk > BATCH // 2 else 1 if grid.group else _vector(self.items, threads, open_ended)
            # A part of a row costs as much to set up as a whole one.
            row = self.counts[-1] // self.row
            chunk += -chunk % (row if row <= 4 * chunk and self.items >= 16 * row * threads else whole)
        least = most = 0
        if kernel.options.interruptible and (open_ended or schedule.time > _SLICE / 8):
            least = most = 1 << max(int(_SLICE * self.items / (schedule.time * threads + 1)).bit_length() - 1, 0)
            least, most = (UNEVEN[0], min(most, UNEVEN[1])) if open_ended else (least, most)
            if not (open_ended or grid.group) and schedule.time * threads < self.items * _SLICE * 4:
                least = max(least, WIDEST)  # or a slice would not fill a vector
            most = max(most, BATCH)
        self.main = Step(
            self.items * self.row, chunk * self.row, threads, in_parts, (least * self.row, most * self.row)
        )
        # In a brief launch of even work, starting each chunk costs more than a fair end gains.
        self.by_halves = not (open_ended or in_parts) and schedule.time < _SLICE / 8
        if self.strategies and (own := self.strategies[0].main_step(self, (least, most))):
            self.main, self.by_halves = own, False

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
        storage = Storage(self, values)
        try:
            arguments = values + storage.arguments + self.counts
            return instead(arguments) if instead else self.steps.run(task, arguments)
        finally:
            storage.release()

    def keep_storage(self, values: Values) -> "Storage | None":
        """Gives the memory that its repeats share, unless that is too large or cannot be used again."""
        if (storage := self.kept) and not storage.lock[0]:
            return storage
        self._runs += 1
        is_regular = self._runs >= _REGULAR  # fresh pages are slow to touch, so only then do many pay
        if not self.is_reusable or 1 < self._runs < _REGULAR:
            return None
        storage = Storage(self, values, room=_KEPT if is_regular else SMALL_SCRATCH)
        if storage.is_borrowed:
            storage.release()
            self.is_reusable = not is_regular
            return None
        self.kept = storage
        return storage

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
        return sides[0], Span(0, 0, *self.main[:3], -self.main.in_parts, self.main.slices, self.by_halves), sides[1]


class Storage:
    """The memory of a launch. Its `arguments` are the strategies', which come between the kernel's and the counts."""

    def __init__(self, launch: Launch, values: Values, room: int = 0) -> None:
        """Up to `room` bytes are its own, and any more are borrowed from what all launches share."""
        self._positions, self._values, self._room = launch.positions, values, room
        self._scratch: Scratch | None = None
        self.lock = (ctypes.c_int64 * 1)()  # native code sets it during a repeat
        self.arguments = tuple(each for strategy in launch.strategies for each in strategy.arguments(launch, self))
        self.is_borrowed, self.owned = self._scratch is not None, room - self._room
        self._values = ()

    def address(self, array: Array) -> int:
        address: int = self._values[self._positions[array]].ctypes.data
        return address

    def scratch(self, shape: Shape, dtype: DType) -> HostArray:
        if (needed := math.prod(shape) * dtype.size) <= self._room:
            self._room -= needed
            return np.ndarray(shape, dtype.numpy, aligned(needed))
        self._scratch = self._scratch or Scratch()
        return self._scratch.empty(shape, dtype)

    def release(self) -> None:
        if self._scratch:
            self._scratch.release()
