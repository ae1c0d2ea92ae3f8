"""Chooses what becomes of each array's updates on a device that runs work-groups."""

import math
from collections.abc import Callable, Container, Mapping
from typing import NamedTuple

from fetchadd._ir.expressions import Array
from fetchadd._ir.statements import Atomic
from fetchadd._model.atomics import Op
from fetchadd._model.grid import Shape
from fetchadd._model.records import record
from fetchadd._passes.combining import Reduction
from fetchadd._passes.ranges import Guess, Proof
from fetchadd._plan.symbols import value_of
from fetchadd._targets.rules import Hardware

THREADS = 256
BINS_LIMIT = 32 << 10  # bytes; more would leave room for too few groups on a multiprocessor
_GROUPS_PER_UNIT = 8
COPIES_LIMIT = 16 << 20  # bytes; the copies must stay in the second cache
MOST_COPIES = 32
_CONTENDED = 1 << 15  # slots in rows, beyond which updates seldom meet
CORE_CACHE = 1 << 20  # bytes
SINGLE_COPY_LIMIT = 96 << 20  # bytes, unless the target is as large as half of it


class Tactic(NamedTuple):
    """What the generated code depends on. An update passes through the stages in this order."""

    runs: bool = False
    merge: bool = False
    bins: int = 0  # the capacity of the table in local memory
    own_bins: bool = False  # each thread has its own, which take no atomics
    copies: bool = False
    narrow: bool = False
    owned: bool = False  # each thread has a copy to itself
    delayed: bool = False  # updates wait in a short list, so that their cache misses overlap

    @property
    def only_copies(self) -> bool:
        """Whether each update goes straight to a copy, as one atomic."""
        return self == Tactic(copies=True)


@record()
class Choice:
    tactic: Tactic
    slots: int
    replicas: int  # of each bin, a power of two
    copies: int  # likewise
    declined: tuple[str, ...]


def choose(
    operations: Mapping[Array, Op],
    shapes: Mapping[Array, Shape],
    prove: Callable[[], Proof],
    guess: Guess,
    items: int,
    blocks: int,
    local_room: int | None,
    hardware: Hardware,
    rows: Container[Array] = (),
) -> dict[Array, Choice]:
    """`local_room` is None if the kernel arranges its own groups. An array that is left out keeps its plain atomics.

    In `rows`, neighbouring work-items update neighbouring elements, so there are no runs or equal addresses to merge.
    """
    choices = {}
    for array, op in operations.items():
        slots, updates = math.prod(shapes[array]), math.trunc(guess.updates_of(array) * items)
        if not slots or (updates < hardware.few_updates and not Reduction(array, op).stalls):
            continue
        reduction = Reduction(array, op, prove().fits_32_bits(array, op, items), whole_words=True)
        size, declined = reduction.dtype.size, []
        capacity = min(local_room or 0, BINS_LIMIT) // len(operations) // 16 * 16 // size
        # Replicas are not worth having fewer groups on a unit.
        spare = max(min(capacity, hardware.local_memory // _GROUPS_PER_UNIT // len(operations) // size), slots)
        replicas = _power_of_two(min(capacity, spare, updates // (2 * blocks)) // slots, 1 if hardware.is_cpu else 32)
        # Local memory has no 64-bit atomics but for a retry loop, and often none on floats.
        retries = reduction.dtype.bits == 64 or reduction.dtype.is_float
        if own_bins := retries and not hardware.is_cpu and slots * THREADS <= min(capacity, updates // (2 * blocks)):
            replicas = THREADS
        if not replicas:
            few = "each group has too few updates to repay them"
            why = f"{value_of(slots):,} slots do not fit" if slots > capacity else few
            declined.append(f"no bins in local memory: {why if local_room else 'the kernel arranges its own groups'}")
        room = min(COPIES_LIMIT // len(operations) // size, updates // 4) // slots
        copies = 0 if replicas else _power_of_two(room, MOST_COPIES)
        if owned := hardware.is_cpu and bool(local_room) and not replicas:
            copies = blocks if blocks * slots <= min(SINGLE_COPY_LIMIT // len(operations) // size, 2 * updates) else 0
        elif copies < 2 or (array in rows and slots > _CONTENDED):
            copies = 0
        # Sums of small types are kept wide until the end, where the atomics are native and the rounding is single.
        pays = array.dtype.bits < 32 and updates >= 2 * slots and slots * size <= SINGLE_COPY_LIMIT // len(operations)
        if not copies and (pays or reduction.stalls):
            copies, owned = 1, False
        if not (copies or replicas):
            declined.append("no copies of the target: they would be too large, or cost more than the updates do")
        tuples = any(
            isinstance(each, Atomic) and each.place.array is array and each.width > 1 for each in guess.updates
        )
        staged = bool(local_room) and not hardware.is_cpu and not tuples and array not in rows
        # With enough bins to spread a sub-group, a native add costs less than looking for a run.
        spread = replicas >= 8 and reduction.dtype.bits == 32 and not reduction.dtype.is_float
        tactic = Tactic(
            runs=staged and not (spread or own_bins),
            merge=staged and not replicas,
            bins=_rounded_up(slots * replicas, capacity) if replicas else 0,
            own_bins=own_bins,
            copies=bool(copies),
            narrow=reduction.narrow,
            owned=owned and bool(copies),
            delayed=owned and not copies and slots * array.dtype.size > CORE_CACHE,
        )
        if staged or copies or replicas or reduction.keyed or tactic.delayed:
            choices[array] = Choice(tactic, slots, replicas, copies, tuple(declined))
    return choices


def _rounded_up(bins: int, capacity: int) -> int:
    """Each size of table is compiled for, so there are only a few."""
    return next((each for each in (capacity >> 4, capacity >> 2, capacity >> 1) if bins <= each), capacity)


def _power_of_two(most: int, limit: int) -> int:
    return min(1 << most.bit_length() >> 1, limit)
