"""Compiles a kernel's variants as launches call for them, and runs them on the pool."""

import struct
from collections.abc import Callable
from typing import Any

from fetchadd._codegen import llvm
from fetchadd._codegen.cpu import write_module
from fetchadd._codegen.lowering import words_of
from fetchadd._errors import DeviceError
from fetchadd._ir.expressions import Array, Var
from fetchadd._ir.printer import show
from fetchadd._ir.statements import Program
from fetchadd._model.dtypes import INT32, INT64, UINT64, DType
from fetchadd._model.grid import Grid
from fetchadd._passes.cpu.pipeline import Variant, make_task, sinks_of
from fetchadd._passes.cpu.sinks import Buckets, Sink, Tables
from fetchadd._passes.cpu.tactics import Choice, Kind
from fetchadd._runtime.cache import cached
from fetchadd._runtime.claims import hold
from fetchadd._runtime.cpu import pool
from fetchadd._runtime.cpu.pool import Task
from fetchadd._runtime.cpu.schedule import Schedule, plan_launch
from fetchadd._runtime.cpu.scratch import Scratch
from fetchadd._runtime.cpu.shortcut import Solo, make_shortcut
from fetchadd._runtime.device import Device, Shortcut
from fetchadd._runtime.overlap import belongs_to_process
from fetchadd._runtime.settings import thread_count
from fetchadd._runtime.specialization import Specialization
from fetchadd._targets.cpu import AARCH64, X86_64
from fetchadd._targets.rules import Target

_REMEMBERED_SCHEDULES = 64
_SWEEP_CHUNK = 32 << 10  # slots that are worth another thread's while to clear or merge


def host_target() -> Target:
    architecture = llvm.host().triple.split("-")[0]
    if architecture not in ("x86_64", "aarch64", "arm64"):
        raise DeviceError(f"this processor is {architecture}, but fetchadd runs on x86-64 and aarch64")
    return X86_64 if architecture == "x86_64" else AARCH64


class Cpu(Device):
    def __init__(self) -> None:
        super().__init__("cpu", host_target(), llvm.host().processor)

    def _loaded(self, kernel: Specialization) -> "_Loaded":
        loaded: _Loaded = kernel.loaded.get(self) or kernel.loaded.setdefault(self, _Loaded(kernel))
        return loaded

    def _launch(self, kernel: Specialization, grid: Grid, values: tuple[Any, ...]) -> None:
        self._loaded(kernel).launch(grid, values)

    def _shortcut(self, kernel: Specialization, example: tuple[Any, ...]) -> Shortcut | None:
        return None if kernel.uses_groups else make_shortcut(self._loaded(kernel), example)


_tasks: dict[object, Task] = {}


def _compile(build: Callable[[], Program], words: int, *key: object) -> Task:
    def generate() -> bytes:
        return llvm.emit(write_module(build(), host_target(), llvm.host()), llvm.host(), "object")[0]

    if key not in _tasks:
        _tasks[key] = Task(llvm.link(cached(generate, llvm.host(), key), "task")[0], words)
    return _tasks[key]


def _words(*parameters: Array | Var) -> int:
    return sum(map(words_of, parameters))


def _compile_phase(program: Program | None) -> Task | None:
    return _compile(lambda: program, _words(*program.parameters), show(program)) if program else None


class _Code:
    """One variant, with the phases that go before and after it for each sink."""

    def __init__(self, kernel: Specialization, variant: Variant) -> None:
        program, options = kernel.program, kernel.options
        self.sinks = sinks_of(program, kernel.operations, variant)
        words = _words(*program.parameters, *(each for sink in self.sinks for each in sink.scratch)) + variant.rank
        self.main = _compile(
            lambda: make_task(program, kernel.operations, options, variant, kernel.target._lanes),
            words,
            kernel.text,
            options.bounds_check,
            variant,
        )
        self.phases = [(_compile_phase(sink.before()), _compile_phase(sink.after())) for sink in self.sinks]


class _Loaded:
    def __init__(self, kernel: Specialization) -> None:
        self.kernel = kernel
        self.variants: dict[Variant, _Code] = {}
        self.schedules: dict[object, Schedule] = {}
        self.solos: dict[object, Solo] = {}  # by size, shapes and integers
        self.targets = tuple(kernel.positions[array] for array in kernel.operations)
        parameters = enumerate(kernel.program.parameters)
        self.integers = [at for at, each in parameters if isinstance(each, Var) and each.dtype.is_integer]

    def code(self, variant: Variant) -> _Code:
        return self.variants.get(variant) or self.variants.setdefault(variant, _Code(self.kernel, variant))

    def task(self, variant: Variant) -> Task:
        return self.code(variant).main

    def fail(self, fault: bytes, values: tuple[Any, ...]) -> Exception:
        number, value = struct.unpack("qq", fault)
        if number < 0:
            return MemoryError(f"there is no memory for the kernel's {value:,} bytes of local and private arrays")
        return self.kernel.fault(number - 1, value, self.kernel.shapes(values))

    def schedule(self, grid: Grid, values: tuple[Any, ...], exclusive: bool) -> Schedule:
        kernel, available = self.kernel, thread_count()
        operations = kernel.separate(values)[0]
        shapes = [values[at].shape for at in kernel.positions.values()]
        key = (grid, available, exclusive, *operations, *shapes, *[values[at] for at in self.integers])
        schedule = self.schedules.get(key)
        if schedule is None:
            if len(self.schedules) >= _REMEMBERED_SCHEDULES:
                self.schedules.clear()
                self.solos.clear()
            schedule = self.schedules[key] = plan_launch(kernel, grid, values, operations, available, exclusive)
            direct = all(choice.tactic.kind is Kind.DIRECT for choice in schedule.choices.values())
            alone = schedule.threads == 1 and (available > 1 or schedule.brief or schedule.units == 1)
            if exclusive and alone and direct and len(operations) == len(kernel.operations):
                solo = Solo(self.task(schedule.variant), schedule.units, bool(schedule.choices), schedule.brief)
                self.solos[grid.size, *shapes, *[values[at] for at in self.integers]] = solo
        return schedule

    def launch(self, grid: Grid, values: tuple[Any, ...]) -> None:
        with hold(values, self.targets, self.kernel.may_wait) as alone:
            exclusive = alone and all(belongs_to_process(values[at]) for at in self.targets)
            schedule = self.schedule(grid, values, exclusive)
            code, threads = self.code(schedule.variant), schedule.threads
            layouts = [_layout(sink, schedule.choices[sink.reduction.target], threads) for sink in code.sinks]
            scratch = Scratch([each for layout in layouts for each in layout]) if any(layouts) else None
            try:
                fault = self._run(code, schedule, values, scratch.arrays if scratch else [])
            finally:
                if scratch:
                    scratch.release()
        if fault:
            raise self.fail(fault, values)

    def _run(self, code: _Code, schedule: Schedule, values: tuple[Any, ...], arrays: list[Any]) -> bytes | None:
        threads, extra = schedule.threads, []
        finish: list[tuple[Task, tuple[Any, ...], int, int, int]] = []
        for sink, (before, after) in zip(code.sinks, code.phases, strict=True):
            target = sink.reduction.target
            choice, own = schedule.choices[target], values[self.kernel.positions[target]]
            if isinstance(sink, Tables) and before and after:
                tables = arrays.pop(0)
                pool.run(before, (tables,), tables.size, min(threads, tables.size // _SWEEP_CHUNK), _SWEEP_CHUNK)
                helpers = min(threads, tables.size // _SWEEP_CHUNK)
                finish.append((after, (own, tables), choice.slots, helpers, max(_SWEEP_CHUNK // len(tables), 64)))
                extra.append(tables)
            elif after:
                entries, filled, locks = (arrays.pop(0) for _ in range(3))
                filled.fill(0)
                locks.fill(0)
                finish.append((after, (own, entries, filled, locks, choice.shift), choice.buckets, threads, 1))
                extra += [entries, filled, locks, choice.shift]
        counts = schedule.counts if len(schedule.counts) > 1 else ()
        fault = pool.run(code.main, (*values, *extra, *counts), schedule.units, threads, schedule.chunk)
        for phase in finish if not fault else ():
            pool.run(*phase)
        return fault


def _layout(sink: Sink, choice: Choice, threads: int) -> list[tuple[tuple[int, ...], DType]]:
    """The shapes and types of a sink's scratch arrays."""
    if isinstance(sink, Tables):
        return [((threads * choice.tactic.copies, choice.stride), sink.table.dtype)]
    if isinstance(sink, Buckets):
        return [
            ((threads, choice.buckets, choice.stride * sink.words), UINT64),
            ((threads, choice.buckets + -choice.buckets % 16 + 16), INT64),
            ((choice.buckets, 32), INT32),
        ]
    return []
