"""Everything about a CPU launch that follows from its sizes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fetchadd._ir.expressions import Array
from fetchadd._ir.rewrite import find
from fetchadd._ir.statements import For
from fetchadd._model.atomics import Op
from fetchadd._model.grid import Grid, Shape
from fetchadd._passes.cpu.batches import BATCH
from fetchadd._passes.cpu.pipeline import Variant
from fetchadd._passes.cpu.tactics import (
    LAST_CACHE,
    SMALL_WORK,
    WORK_PER_THREAD,
    Choice,
    Kind,
    Tactic,
    better_alone,
    choose,
    count_threads,
)
from fetchadd._runtime.specialization import Specialization

_CHUNKS_PER_THREAD = 64  # so that uneven work evens out
_LEAST_CHUNK_WORK = 10_000
_SHORT_ROW = 32
_OWNERS = Choice(
    Tactic(Kind.OWNERS, exclusive=True), "each thread applies the updates of its own rows, with no atomics"
)


@dataclass(frozen=True)
class Schedule:
    variant: Variant
    counts: Shape  # units on each axis: groups if the kernel uses them, else work-items
    units: int  # of the task: all of those, or the owners of rows
    threads: int
    chunk: int
    choices: Mapping[Array, Choice]
    small: bool = False
    brief: bool = False  # known to be over sooner than a second thread could help


def plan_launch(
    kernel: Specialization,
    grid: Grid,
    values: tuple[Any, ...],
    operations: Mapping[Array, Op],
    available: int,
    exclusive: bool,
) -> Schedule:
    estimate = kernel.estimate(grid, values)
    counts = tuple(a // b for a, b in zip(grid.size, grid.group, strict=True)) if grid.group else grid.size
    items, units = grid.total, math.prod(counts)
    if estimate.work * items < SMALL_WORK and not estimate.open_ended:
        unshared = tuple(kernel.positions[array] for array in operations) if exclusive else ()
        return Schedule(Variant(len(counts), grid.group, unshared=unshared), counts, units, 1, units, {}, True, True)
    columns = counts[-1] if len(counts) > 1 and not grid.group and counts[-1] <= _SHORT_ROW and units >= 1 << 16 else 0
    units //= columns or 1
    threads = count_threads(estimate, items, units, available)
    shapes, proven = kernel.shapes(values), tuple(sorted(estimate.proven))
    rows = len(operations) == 1 and not grid.group and counts[-1] > 1 and kernel.updates_rows(len(counts))
    choices = choose(operations, shapes, estimate, items, threads, exclusive, rows)
    if rows:
        ((array, choice),) = choices.items()
        if exclusive and choice.tactic.kind is Kind.PARTITION:
            variant = Variant(len(counts), None, proven, (kernel.positions[array],), owners=True, columns=columns)
            return Schedule(variant, counts, threads, threads, 1, {array: _OWNERS})
        # The processor overlaps short rows by itself, as long as they are in its last cache.
        cached = columns and choice.slots * array.dtype.size <= LAST_CACHE
        rows = choice.tactic.prefetch and not cached and math.prod(counts[:-1]) >= 4 * threads
        units = math.prod(counts[:-1]) if rows else units
    if exclusive and better_alone(choices, estimate, threads):
        threads, choices = 1, choose(operations, shapes, estimate, items, 1, True)
    chunk = max(units // (threads * _CHUNKS_PER_THREAD), 1)
    if not estimate.open_ended:
        chunk = max(chunk, int(_LEAST_CHUNK_WORK * units / (estimate.work * items)))
    if chunk > BATCH // 2:
        chunk += -chunk % BATCH
    shortest = 4 if grid.group else 64 if choices else 0
    loops = enumerate(find(kernel.program.body, For))
    variant = Variant(
        len(counts),
        grid.group,
        proven,
        tactics=tuple((kernel.positions[array], choice.tactic) for array, choice in choices.items()),
        short_loops=tuple(at for at, loop in loops if estimate.trips.get(loop.counter, shortest) < shortest),
        columns=columns,
        rows=rows,
        lockstep=bool(grid.group),
        wide=any(choice.slots >= (1 << 32) - 1 for choice in choices.values()),
    )
    brief = estimate.work * items < 2 * WORK_PER_THREAD and not estimate.open_ended
    return Schedule(variant, counts, units, threads, chunk, choices, brief=brief)
