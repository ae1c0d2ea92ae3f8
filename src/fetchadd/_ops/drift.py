"""The one rule by which the library's float32 sums stay within 1e-4: no slot takes many terms in float32.

A slot is what an index picks: an element, or a slice. If most slots take many terms, all totals are formed in float64.
Otherwise a sample of the index finds the hubs, the few slots that do, and only theirs are.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from fetchadd import atomic
from fetchadd._kernel.kernel import Kernel, kernel
from fetchadd._kernel.positions import unravel
from fetchadd._language.core import global_id, global_size
from fetchadd._language.intrinsic import Array, Index, Scalar
from fetchadd._model.dtypes import FLOAT32, INT32, INT64
from fetchadd._model.grid import Shape
from fetchadd._ops.call import Call
from fetchadd._runtime.arrays import AnyArray

SAFE_TERMS = 1536  # each loses at most 2**-24 of its total, so together they lose under 1e-4
# One index in 64 is looked at. A slot with 1,700 terms is seen 12 times with a chance of 99.9%, and one with 3,000
# all but once in a billion.
_STRIDE, _SIGHTINGS = 64, 12
_DENSE = 64  # terms in the average slot, from which a sample would take many slots for hubs
_CACHED = 1 << 16  # elements of a target whose totals fit a core's cache in float64


class Slots(NamedTuple):
    """The indices stand for the target's axes from `axis` on. If `elementwise`, a term's position gives the others."""

    target: Shape
    indices: tuple[AnyArray, ...]
    axis: int = 0
    elementwise: bool = False
    drop: bool = False

    @property
    def axes(self) -> slice:
        return slice(0, len(self.target)) if self.elementwise else slice(self.axis, self.axis + len(self.indices))

    @property
    def shape(self) -> Shape:
        return self.target[self.axes]


class Hubs(NamedTuple):
    """`table` is a hash table. A row has one more than a slot's flat number, and its place in `totals`.

    The last row is no part of that, and starts with the number of hubs.
    `totals` has the target's shape, but with one axis of hubs for the slots' axes.
    """

    table: AnyArray
    totals: AnyArray


class Precision(NamedTuple):
    """With neither, float32 will do."""

    all_wide: bool = False
    hubs: Hubs | None = None

    @property
    def drifts(self) -> bool:
        return self.all_wide or self.hubs is not None


def sums_exactly(call: Call, terms: int) -> bool:
    """Whether sums are exact unasked: because they must be repeatable, or the device has no float64 for long ones."""
    has_only_that = call.float is FLOAT32 and call.device is not None and call.device.has("atomic64")
    return call.repeatable or (has_only_that and terms > SAFE_TERMS)


def precision(call: Call, slots: Slots) -> Precision:
    """How a float32 sum must be formed. It never waits for a device, and passes over indices that are out of range."""
    index, size = slots.indices[0], math.prod(slots.target)
    if (index.shape[slots.axis] if slots.elementwise else index.size) <= SAFE_TERMS or not size:
        return Precision()
    count, is_small = math.prod(slots.shape), size <= _CACHED and math.prod(slots.shape) <= 4 * index.size
    if index.size >= _DENSE * count or (is_small and call.queue):
        return Precision(all_wide=True)
    space, samples = call if call.queue else Call(None), -(-index.size // _STRIDE)
    table = space.zeros(((2 << samples.bit_length()) + 1, 2), INT64)
    survey = _surveyor(slots.axis, slots.elementwise, slots.drop)
    sightings = space.zeros((1 << samples.bit_length(),), INT32)
    survey.launch(samples if call.queue else 1, table, sightings, *slots.shape, *slots.indices, device=space.device)
    hubs = min(samples, count) if call.queue else int(table[-1, 0])
    if not hubs or is_small:
        return Precision(all_wide=bool(hubs))
    shape = (*slots.target[: slots.axes.start], hubs, *slots.target[slots.axes.stop :])
    return Precision(hubs=Hubs(table, call.zeros(shape, call.float)))


def _hash(number: Scalar) -> Scalar:
    mixed = np.uint64(number) * np.uint64(0x9E37_79B9_7F4A_7C15)
    return (mixed ^ mixed >> np.uint64(32)) * np.uint64(0xD6E8_FEB8_6659_FD93) >> np.uint64(32)


def flat_slot(place: Index, shape: Index, wraps: bool) -> Scalar:
    """In a kernel, the row-major number of a slot, or -1 if it is out of range."""
    flat, inside = 0, True
    for k, size in enumerate(shape):
        position = np.int64(place[k])
        if wraps and place[k] < 0:
            position += size
        flat, inside = flat * size + position, inside & bool(np.uint64(position) < np.uint64(size))
    return flat if inside else -1


def hub_of(table: Array, slot: Scalar) -> Scalar:
    """In a kernel, the slot's place among the hubs' totals, or -1."""
    last = len(table) - 1
    if table[last, 0] == 0 or slot < 0:
        return -1
    at = _hash(slot) & np.uint64(last - 1)
    while (table[at, 0] != 0) & (table[at, 0] != slot + 1):
        at = at + np.uint64(1) & np.uint64(last - 1)
    return table[at, 1] if table[at, 0] else -1


def _enter(table: Array, slot: Scalar) -> None:
    last = len(table) - 1
    at = _hash(slot) & np.uint64(last - 1)
    while (old := atomic.compare_exchange(table, (at, 0), 0, slot + 1)) != 0 and old != slot + 1:
        at = at + np.uint64(1) & np.uint64(last - 1)
    if old == 0:
        table[at, 1] = atomic.add(table, (last, 0), 1)


@cache
def _surveyor(axis: int, elementwise: bool, drop: bool) -> Kernel:
    @kernel(bounds_check=False)
    def survey(table: Array, sightings: Array, *rest: Array) -> None:
        """`rest` has the slots' shape and then the indices. Slots that share a counter can only seem more crowded."""
        rank = len(rest) - 1 if elementwise else len(rest) // 2
        shape, indices = rest[:rank], rest[rank:]
        for sample in range(global_id(), (indices[0].size + _STRIDE - 1) // _STRIDE, global_size()):
            position = min(sample * _STRIDE + np.int64(_hash(sample) % np.uint64(_STRIDE)), indices[0].size - 1)
            at = unravel(position, indices[0].shape)
            picked = tuple([each[at] for each in indices])
            slot = flat_slot((*at[:axis], *picked, *at[axis + 1 :]) if elementwise else picked, shape, not drop)
            counter = _hash(slot) & np.uint64(len(sightings) - 1)
            if slot >= 0 and atomic.add(sightings, counter, 1) >= _SIGHTINGS - 1:
                _enter(table, slot)

    return survey


def add_hubs(call: Call, target: AnyArray, hubs: Hubs, slots: Slots) -> None:
    """Adds the hubs' totals to their slots."""
    _adder(slots.axes.start, slots.axes.stop).launch(len(hubs.table) - 1, target, *hubs, device=call.device)


@cache
def _adder(start: int, stop: int) -> Kernel:
    @kernel(bounds_check=False)
    def add(target: Array, table: Array, totals: Array) -> None:
        if slot := table[global_id(), 0]:
            place = unravel(slot - 1, target.shape[start:stop])
            for rest in np.ndindex((*target.shape[:start], *target.shape[stop:])):
                total = totals[(*rest[:start], table[global_id(), 1], *rest[start:])]
                atomic.add(target, (*rest[:start], *place, *rest[start:]), total)

    return add
