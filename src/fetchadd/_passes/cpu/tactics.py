"""Chooses how a launch runs: on how many threads, and what becomes of each array's updates."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from fetchadd._ir.expressions import Array
from fetchadd._model.atomics import Op
from fetchadd._model.grid import Shape
from fetchadd._passes.combining import Reduction
from fetchadd._passes.ranges import Estimate

SMALL_WORK = 24_000  # instructions, some 3 µs: below this, one variant serves all sizes
WORK_PER_THREAD = 500_000  # some 40 µs, which is what waking it can take
FEW_UPDATES = 1 << 17  # one thread applies these faster than it sets up a table
LAST_CACHE = 8 << 20  # a target of this size is cheaper for one thread to update than for three to sort
SCRATCH_LIMIT = 96 << 20  # bytes for all threads together, unless the targets themselves are larger; then up to 256 MiB
TINY_TABLE = 4 << 10  # four of these fit a core's first cache
CACHED_TABLE = 512 << 10  # fits a core's second cache
LARGEST_TABLE = 8 << 20  # beyond this, sorting the updates is faster than missing the cache
PADDING = 128  # bytes between tables, so that no two share a cache line or a cache set


class Kind(StrEnum):
    DIRECT = "direct updates"
    PRIVATE = "private copies"
    PARTITION = "partitioning"
    OWNERS = "row owners"
    ATOMIC = "plain atomics"


class Tactic(NamedTuple):
    """What the generated code depends on."""

    kind: Kind
    copies: int = 1  # interleaved tables of each thread
    adaptive: bool = False  # whether the extra tables are used only while indices repeat
    narrow: bool = False
    prefetch: bool = False
    exclusive: bool = False  # no one else touches the target, so it is written without atomics


@dataclass(frozen=True)
class Choice:
    tactic: Tactic
    reason: str
    slots: int = 0
    stride: int = 0  # elements in one table, or updates in one bucket
    buckets: int = 0
    shift: int = 0  # from a slot to its bucket


def better_alone(choices: Mapping[Array, Choice], estimate: Estimate, threads: int) -> bool:
    """Whether sorting the updates would cost more than the other threads bring."""
    sorted_ = [
        array.dtype.size * choice.slots for array, choice in choices.items() if choice.tactic.kind is Kind.PARTITION
    ]
    return bool(sorted_) and threads <= 3 and estimate.work < 24 and sum(sorted_) <= LAST_CACHE


def count_threads(estimate: Estimate, items: int, units: int, available: int) -> int:
    """`units` is how many pieces the launch can be cut into."""
    work = estimate.work * items
    if estimate.open_ended:
        return min(available, units)
    return max(min(available, units, int(work // WORK_PER_THREAD)), 1)


def choose(
    operations: Mapping[Array, Op],
    shapes: Mapping[Array, Shape],
    estimate: Estimate,
    items: int,
    threads: int,
    exclusive: bool,
    rows: bool = False,
) -> dict[Array, Choice]:
    """`rows` says that the updates go to whole rows."""
    targets = sum(math.prod(shapes[array]) * array.dtype.size for array in operations)
    room = min(max(SCRATCH_LIMIT, targets), 256 << 20)
    choices = {}
    for array, op in operations.items():
        slots, updates = math.prod(shapes[array]), estimate.updates[array] * items
        reduction = Reduction(array, op, estimate.fits_32_bits(array, op, items))
        share = room // len(operations) // threads
        choices[array] = _choose(reduction, slots, updates, threads, share, exclusive, estimate.open_ended, rows)
    return choices


def _choose(
    reduction: Reduction, slots: int, updates: int, threads: int, share: int, exclusive: bool, guessed: bool, rows: bool
) -> Choice:
    size, narrow = reduction.dtype.size, reduction.narrow
    stride = slots + 1 + -(slots + 1) % (64 // size) + PADDING // size  # one more slot takes the updates not made
    table = stride * size
    per_slot = updates / max(slots * threads, 1)
    alone = threads == 1 and exclusive
    large = slots * reduction.target.dtype.size > CACHED_TABLE
    # Filling and merging a slot streams through memory, and costs a fraction of one update.
    pays = per_slot >= (4 if alone else 0.25) and not (
        alone and updates < FEW_UPDATES and not reduction.target.dtype.is_half
    )
    pays = pays or (guessed and table <= CACHED_TABLE)
    largest = CACHED_TABLE if alone and not reduction.target.dtype.is_half else LARGEST_TABLE
    if rows and not alone and per_slot >= 2:
        largest = share  # owners would each drag the others' input through their caches
    if table <= min(share, largest) and pays:
        copies = 4 if table <= CACHED_TABLE + 2 * PADDING else 1
        while copies > 1 and (per_slot < 8 * copies or copies * table > share):
            copies //= 2
        adaptive = copies > 1 and table > TINY_TABLE + 2 * PADDING
        tactic = Tactic(Kind.PRIVATE, copies, adaptive, narrow, table > CACHED_TABLE, exclusive)
        return Choice(tactic, f"each thread has its own {slots:,} slots, merged at the end", slots, stride)
    if table > min(share, LARGEST_TABLE):
        declined = f"private copies of {table / 2**20:,.1f} MiB for each of {threads} threads would be too large"
    else:
        declined = f"private copies of {slots:,} slots would cost more than about {updates:,} updates do"
    if alone:
        return Choice(Tactic(Kind.DIRECT, prefetch=large, exclusive=True), "one thread has the array to itself", slots)
    if updates >= 1 << 14 and 0 < slots < 1 << 32:
        wanted = max(slots * reduction.target.dtype.size // (1 << 20), 4 * threads, 16)
        shift = max((slots // min(wanted, 256)).bit_length() - 1, 6)
        buckets = (slots - 1 >> shift) + 1
        entry = 8 if size <= 4 else 16
        stride = max(min(share // entry, updates * 9 // (8 * threads)) // buckets // 16 * 16 - 8, 24)
        tactic = Tactic(Kind.PARTITION, narrow=narrow, exclusive=exclusive)
        reason = f"updates are sorted into {buckets} ranges, each applied by one thread at a time; {declined}"
        return Choice(tactic, reason, slots, stride, buckets, shift)
    return Choice(Tactic(Kind.ATOMIC, prefetch=large), declined, slots)
