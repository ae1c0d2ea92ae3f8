"""Runs one specialisation on the CPU: arguments, then facts, then a schedule, then its steps on the pool."""

import math
import struct
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from threading import get_ident
from time import perf_counter_ns
from typing import Any

import numpy as np

from fetchadd._arrays.adapters import belongs_to_process
from fetchadd._arrays.claims import NOBODY, hold, is_first, running
from fetchadd._arrays.views import DeviceArray, Values
from fetchadd._backends.cpu import pool, tasks
from fetchadd._backends.cpu.launch import UNEVEN, Launch
from fetchadd._backends.cpu.passes.costs import PREPARING, WAKING, Cores
from fetchadd._backends.cpu.passes.strategies.owners import Owners
from fetchadd._backends.cpu.passes.variant import Variant
from fetchadd._backends.cpu.pool import CompiledTask, Span, Steps
from fetchadd._backends.cpu.repeats import DECLINED, NEVER, Repeat, Repeats, Terms
from fetchadd._backends.cpu.scheduler import SMALL_WORK, CpuSchedule, Facts, Scheduler
from fetchadd._backends.specialization import Specialization
from fetchadd._model.grid import Grid, Shape
from fetchadd._native.builtins import UNCLASSIFIED, native
from fetchadd._plan.settings import Threads, get_num_threads, own_cache, recent_num_threads
from fetchadd._plan.tracing import formula

_REMEMBERED = 512  # schedules
_BRIEF = 70_000  # nanoseconds, in which it may as well keep the GIL, which spares it a claim
_SHORT = 500_000  # if one thread is the best of two for this, it will do however many are allowed later
_MEMORY = 1_000_000  # in which a launch that took too long is mostly forgotten
_HAS_GIL = getattr(sys, "_is_gil_enabled", lambda: True)()  # once on, it stays on
_PATIENCE = 8  # surprises before a class is scheduled afresh


@dataclass(slots=True)
class _Entry:
    facts: Facts
    schedule: CpuSchedule
    task: CompiledTask | None = None
    keeps_gil: bool = False
    slices: tuple[int, int] = (0, 0)
    launch: Launch | None = None  # the latest, unless one thread runs the kernel with nothing before or after it
    size: int | Shape | None = None  # the latest or (), if more threads might pay once sizes repeat
    varies: bool = False  # that size differs from the one before
    overruns: tuple[int, float] = (0, 0.0)  # when it last took too long, and the time of such launches, which fades
    surprises: int = 0  # launches in a row that went against `facts.repeats`


class Runner:
    def __init__(self, kernel: Specialization) -> None:
        self.kernel, self.scheduler = kernel, Scheduler(kernel)
        parameters, proof = kernel.program.parameters, self.scheduler.proof
        # What one work-item after another updates must be this launch's alone, as must what it updates without atomics.
        claimed = kernel.written if kernel.program.in_order else [target.array for target in self.scheduler.targets]
        self.targets = sorted({kernel.positions[array] for array in claimed})
        sizing = kernel.sizing | {target.array for target in self.scheduler.targets}
        self.sizing = sum(1 << at for at, each in enumerate(parameters[:62]) if each in sizing)
        self.written = sum(1 << at for at, each in enumerate(parameters[:62]) if each in kernel.written)
        self.floor = int(SMALL_WORK / proof.work) if proof.bounded else 0
        # Under a class and its circumstances, such as the threads allowed. `run` finds some under the class alone.
        self.schedules: dict[object, _Entry] = {}
        self.slowness: dict[bytes, float] = {}
        self.repeating: set[bytes] = set()
        self.tasks: dict[Variant, CompiledTask] = {}
        self.samplers: dict[int, CompiledTask | None] = {}
        self.owned = () if kernel.may_wait else self.targets
        self.repeats, self._repeat = Repeats(kernel, self.owned), native().repeat

    def classify(self, size: Shape, values: Values) -> bytes:
        """Reduces a launch to its class: its sizes to a factor of two, and what may be shared."""
        return formula(
            native().classify, size if len(size) > 1 else size[0], values, self.sizing, self.written, self.floor
        )

    def run(self, key: bytes, size: int | Shape, values: Values, rivals: object) -> None:
        """Launches with no groups, on this process's own memory. A launch like an earlier one is not scheduled."""
        if outcome := self._repeat(self.repeats.get(key), size, values, rivals, Threads.chosen):
            self._go_on(outcome, key, size, values)

    def _go_on(self, outcome: bytes | int, key: bytes, size: int | Shape, values: Values) -> None:
        """Finishes a launch that native code declined, or that failed or took a surprising time."""
        entry = self.schedules.get(key)
        if outcome == DECLINED and entry and entry.task:
            claim = object()
            try:
                running[claim] = get_ident(), values, self.owned, self.kernel.may_wait
                if len(running) == 1 or is_first():
                    # It may have made way for an entry that does not matter.
                    outcome = self._repeat(self.repeats.get(key), size, values, NOBODY, Threads.chosen)
                    launch = entry.launch  # read once, since another thread may replace it
                    if outcome == DECLINED and self._serves(key, entry, launch, size, values):
                        outcome = self._run_again(key, entry, entry.task, launch, size, values)
            finally:
                running.pop(claim, None)
        if isinstance(outcome, bytes):
            raise self._failure(outcome, values)
        if outcome == DECLINED:
            self.launch(Grid((size,) if isinstance(size, int) else size), values, key)
        elif outcome and entry:
            self._learn(key, entry, outcome, entry.schedule.threads)

    def _serves(self, key: bytes, entry: _Entry, launch: Launch | None, size: int | Shape, values: Values) -> bool:
        """Tells whether an entry's latest launch will do again, and notes whether the size repeats."""
        if entry.size is not None:
            self._expect(key, entry, repeats=size == entry.size)
            entry.varies, entry.size = bool(entry.size) and size != entry.size, size
        elif launch and launch.size == size:
            entry.surprises = 0
        if not launch:
            return True
        is_alike = launch.size == size and launch.has_shapes_of(values)
        return is_alike and recent_num_threads() == entry.facts.machine.threads

    def _run_again(
        self, key: bytes, entry: _Entry, task: CompiledTask, launch: Launch | None, size: int | Shape, values: Values
    ) -> bytes | int:
        """Runs a launch that has its claim, and leaves the next ones to native code if it can. Returns as that does."""
        repeat: Repeat | None
        terms = Terms(entry.keeps_gil, bool(launch) or entry.size is not None, *self._usual_times(entry))
        if not launch:
            repeat = self.repeats.of_any_size(task, entry.slices, terms)
        elif not (repeat := self.repeats.of_launch(key, task, launch, values, terms)):
            start = perf_counter_ns()
            return launch.run(task, values) or perf_counter_ns() - start
        # Sizes that may be about to repeat are counted here, one by one.
        if (entry.size is None or (entry.varies and not launch)) and self.schedules.get(key) is entry:
            self.repeats[key] = repeat
        return self._repeat(repeat, size, values, NOBODY, Threads.chosen)

    def launch(self, grid: Grid, values: tuple[Any, ...], key: bytes = b"") -> None:
        runner, grid, key = self._reshaped(grid, values, key)
        with hold(values, self.owned, self.kernel.may_wait) as alone:
            fault = runner._run(key, runner._entry(grid, values, key, alone), grid, values)
        if fault:
            raise self._failure(fault, values)

    def schedule(self, grid: Grid, values: tuple[Any, ...]) -> tuple["Runner", Facts, CpuSchedule]:
        """What a launch would do now. An array on a device counts as one of zeros."""
        values = tuple(np.zeros(each.shape, each.dtype) if type(each) is DeviceArray else each for each in values)
        runner, grid, key = self._reshaped(grid, values, b"")
        entry = runner._entry(grid, values, key, True)
        return runner, entry.facts, runner._fitted(entry, grid, values).schedule

    @cached_property
    def _as_rows(self) -> tuple["Runner", Callable[[tuple[Any, ...]], int]] | None:
        return (Runner(found[0]), found[1]) if (found := self.kernel.divided) else None

    def _reshaped(self, grid: Grid, values: tuple[Any, ...], key: bytes) -> tuple["Runner", Grid, bytes]:
        """A kernel that divides its position into a row and a column is launched over those."""
        runner = self
        if len(grid.size) == 1 and grid.size[0] >= max(self.floor, 1024) and self._as_rows:
            if (width := self._as_rows[1](values)) > 1 and grid.size[0] % width == 0:
                runner, grid, key = self._as_rows[0], Grid((grid.size[0] // width, width)), b""
        return runner, grid, key or runner.classify(grid.size, values)

    def _entry(self, grid: Grid, values: tuple[Any, ...], key: bytes, alone: bool) -> _Entry:
        kernel = self.kernel
        overlaps = kernel.overlaps(values) if key[-1] else {}
        private = all(belongs_to_process(values[at]) for at in self.targets)
        exclusive, threads = alone and private and not kernel.may_wait, get_num_threads()
        if threads > 1 and pool.is_busy():
            threads = 1
        whole = (key, grid.group, exclusive, threads, *overlaps)
        if entry := self.schedules.get(whole):
            return entry
        machine, slowness = Cores(threads, own_cache()), self.slowness.get(key)
        facts = Facts(grid, kernel.shapes(values), kernel.guess(grid, values), overlaps, exclusive, machine, slowness)
        facts = facts._replace(repeats=key in self.repeating)
        entry = _Entry(facts, schedule := self.scheduler.schedule(facts))
        if len(self.schedules) >= _REMEMBERED:
            self.schedules.clear()
            self.repeats.clear()
        if key[-1] < UNCLASSIFIED:
            self.schedules[whole] = entry
        simple = schedule.threads == 1 and not (
            grid.group or any(each.parameters for each in schedule.variant.strategies)
        )
        simple = simple and (grid.total == 1 or not kernel.may_wait)
        open_ended = facts.guess.open_ended
        short = schedule.time < (_SHORT if threads > 1 else PREPARING) and (slowness or not open_ended)
        if schedule.threads == 1 < threads and schedule.time > 2 * WAKING and not (facts.repeats or grid.total == 1):
            entry.size = ()
        if simple and (short or grid.total == 1) and alone and private and not key[-1]:
            is_brief = schedule.time < _BRIEF and not (open_ended or kernel.may_wait)
            entry.keeps_gil = _HAS_GIL and is_brief and entry.size is None
            if open_ended and kernel.options.interruptible:  # it may be far longer another time
                entry.slices = UNEVEN
            if not (any(entry.slices) and schedule.variant.rows):
                self._prefer(key, entry)
        return entry

    def _prefer(self, key: bytes, entry: _Entry) -> None:
        """Has the next launches of a class try this entry first."""
        self.schedules[key] = entry
        self.repeats.pop(key, None)

    def _task(self, variant: Variant) -> CompiledTask:
        return self.tasks.get(variant) or self.tasks.setdefault(variant, tasks.for_kernel(self.kernel, variant))

    def _fitted(self, entry: _Entry, grid: Grid, values: tuple[Any, ...]) -> Launch:
        """With a schedule for these very arguments, where that for their class will not do."""
        schedule = entry.schedule
        if (
            not schedule.wants_sample
            and (run := Launch(self.kernel, schedule, grid, values, entry.facts.guess.open_ended)).fits()
        ):
            return run
        facts = entry.facts._replace(grid=grid, shapes=self.kernel.shapes(values))
        schedule = self.scheduler.schedule(facts, self._samples(facts, values) if schedule.wants_sample else None)
        return Launch(self.kernel, schedule, grid, values, entry.facts.guess.open_ended)

    def _samples(self, facts: Facts, values: tuple[Any, ...]) -> dict[Any, Any]:
        from fetchadd._backends.cpu.passes.sampling import STRETCH, summarize

        size, targets = facts.grid.size, self.scheduler.targets
        if len(size) not in self.samplers:
            self.samplers[len(size)] = tasks.for_sample(self.kernel, [each.reduction for each in targets], len(size))
        if not (task := self.samplers[len(size)]):
            return {}
        count = max(96, 3 * facts.machine.threads)
        found = np.empty((len(targets), 2, count, STRETCH), np.int64)
        Steps([Span(0, 0, count, count, 1, 0)]).run(task, (*values, found, *size))
        return {target: summarize(part, target.array.dtype.size) for target, part in zip(targets, found, strict=True)}

    def _run(self, key: bytes, entry: _Entry, grid: Grid, values: Values) -> bytes | None:
        launch = self._fitted(entry, grid, values)
        schedule, facts = launch.schedule, entry.facts
        task = (schedule is entry.schedule and entry.task) or self._task(schedule.variant)
        if schedule is entry.schedule:
            entry.task = task
            if entry.launch and facts.repeats:
                self._expect(key, entry, repeats=False)
            if (
                facts.exclusive
                and not (key[-1] or grid.group)
                and (entry.launch or self.schedules.get(key) is not entry)
            ):
                entry.launch = launch
                self._prefer(key, entry)
        start, threads = perf_counter_ns(), schedule.threads

        def try_first(arguments: Values) -> bytes | None:
            nonlocal threads
            before, main, after = launch.spans()
            trial = max(launch.items // (16 * main.threads), 1) * launch.row
            if fault := Steps([main._replace(last=trial, threads=1)]).run(task, arguments):
                return fault
            expected = (perf_counter_ns() - start) * main.last / trial
            threads = max(min(main.threads, int(expected / (2 * WAKING))), 1)
            return Steps([*before, main._replace(first=trial, threads=threads), *after]).run(task, arguments)

        is_unknown = facts.guess.open_ended and facts.slowness is None
        fault = launch.run(task, values, try_first if is_unknown and self.tries_first(schedule, grid) else None)
        self._learn(key, entry, perf_counter_ns() - start, threads)
        return fault

    def tries_first(self, schedule: CpuSchedule, grid: Grid) -> bool:
        """Whether a part of a launch of unknown length can be timed before any other thread is woken."""
        divisible = not any(each.in_parts or isinstance(each, Owners) for each in schedule.variant.strategies)
        enough = grid.total >= 8 * schedule.threads * math.prod(grid.group or grid.size[-1:] * schedule.variant.rows)
        return schedule.threads > 1 and divisible and enough and not self.kernel.may_wait

    def _learn(self, key: bytes, entry: _Entry, time: float, threads: int) -> None:
        """Schedules afresh if a launch took much more or less work than was thought."""
        shortest, longest = self._usual_times(entry)
        if shortest <= time <= longest:
            return
        if time > longest:  # a burst, or a moment without the core, is not worth a new schedule
            now, (then, burden) = perf_counter_ns(), entry.overruns
            entry.overruns = now, (burden := burden * math.exp((then - now) / _MEMORY) + time)
            if burden < _SHORT:
                return
        # On several threads, a time as short as waking them says only that there was little work.
        work = time if time < WAKING else time * threads
        self.slowness[key] = (entry.facts.slowness or 1) * work / (entry.schedule.time * entry.schedule.threads + 1)
        self._drop(entry)

    @staticmethod
    def _usual_times(entry: _Entry) -> tuple[float, float]:
        """Gives the shortest and the longest time in which a launch bears out its schedule."""
        facts, schedule = entry.facts, entry.schedule
        if not facts.guess.open_ended:
            return WAKING if schedule.threads > 1 and not schedule.variant.strategies else 0, NEVER
        if facts.slowness is None:
            return NEVER, NEVER
        if schedule.threads > 1:
            return max(WAKING, schedule.time / 6), NEVER
        return 0, max(3 * schedule.time, _BRIEF)

    def _expect(self, key: bytes, entry: _Entry, repeats: bool) -> None:
        """Schedules afresh once launches have begun, or ceased, to repeat their sizes."""
        entry.surprises = 0 if repeats == entry.facts.repeats else entry.surprises + 1
        if entry.surprises == _PATIENCE:
            (self.repeating.discard if entry.facts.repeats else self.repeating.add)(key)
            self._drop(entry)

    def _drop(self, entry: _Entry) -> None:
        for stale in [each for each, other in self.schedules.copy().items() if other is entry]:
            self.schedules.pop(stale, None)
            self.repeats.pop(stale, None)  # type: ignore[call-overload]

    def _failure(self, fault: bytes, values: tuple[Any, ...]) -> Exception:
        number, value = struct.unpack("qq", fault)
        if number < 0:
            return MemoryError(f"there is no memory for the kernel's {value:,} bytes of local and private arrays")
        return self.kernel.fault(number - 1, value, self.kernel.shapes(values))


def runner_of(kernel: Specialization) -> Runner:
    runner: Runner = kernel.loaded.get(Runner) or kernel.loaded.setdefault(Runner, Runner(kernel))
    return runner
