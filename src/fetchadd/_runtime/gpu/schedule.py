"""Everything about a GPU launch that follows from its sizes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fetchadd._ir.expressions import Array
from fetchadd._model.atomics import Op
from fetchadd._model.grid import Grid
from fetchadd._passes.gpu.pipeline import Variant
from fetchadd._passes.gpu.tactics import THREADS, Choice, choose
from fetchadd._runtime.specialization import Specialization

_BLOCKS_PER_UNIT = 6  # as many as fit a multiprocessor when each has its bins
_STEPS = 16


@dataclass(frozen=True)
class Schedule:
    variant: Variant
    blocks: int
    numbers: tuple[int, ...]  # the task's counts, rounds and steps
    choices: Mapping[Array, Choice]


def plain_launch(grid: Grid, group_limit: int, proven: tuple[int, ...] = (), fine: tuple[int, ...] = ()) -> Schedule:
    if grid.group:
        counts = tuple(a // b for a, b in zip(grid.size, grid.group, strict=True))
        return Schedule(
            Variant(math.prod(grid.group), len(counts), grid.group, proven, (), fine),
            math.prod(counts),
            (*counts, 1, 1),
            {},
        )
    threads = min(THREADS, group_limit)
    return Schedule(
        Variant(threads, len(grid.size), None, proven, (), fine), -(-grid.total // threads), (*grid.size, 1, 1), {}
    )


def plan_launch(
    kernel: Specialization,
    grid: Grid,
    values: tuple[Any, ...],
    operations: Mapping[Array, Op],
    fine: tuple[int, ...] = (),
) -> Schedule:
    proof, guess = kernel.prove(grid, values), kernel.guess(grid, values)
    target, items = kernel.target, grid.total
    hardware = target._hardware
    # Small launches all share one variant, whatever could be proven about each.
    proven = tuple(sorted(proof.proven)) if guess.work * items > 16 * hardware.few_updates else ()
    plain = plain_launch(grid, target._group_limit, proven, fine)
    variant, blocks, numbers, room = plain.variant, plain.blocks, plain.numbers, None
    if not grid.group:
        room = target._local_limit - target._exchange_bytes(variant.threads)
        if hardware.is_cpu:
            variant, blocks = (
                variant._replace(threads=1),
                min(1 << (2 * hardware.units - 1).bit_length(), 1 << items.bit_length() >> 1),
            )
        else:
            blocks = min(blocks, hardware.units * _BLOCKS_PER_UNIT)
        each = -(-items // max(blocks * variant.threads, 1))
        rounds = -(-each // _STEPS) if not hardware.is_cpu else 1
        numbers = (*grid.size, rounds, -(-each // max(rounds, 1)))
    choices = choose(operations, kernel.shapes(values), (proof, guess), items, blocks, room, hardware)
    if not choices:
        return plain
    tactics = tuple((kernel.positions[array], choice.tactic) for array, choice in choices.items())
    return Schedule(variant._replace(tactics=tactics), blocks, numbers, choices)
