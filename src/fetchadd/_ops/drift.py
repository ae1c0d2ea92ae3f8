"""The one rule by which the library's float32 sums stay within 1e-4: no slot takes many terms in float32.

A slot is what an index picks: an element, or a slice. If most slots take many terms, all totals are formed in float64.
Otherwise a sample of the index finds the hubs, the few slots that do, and those are summed again in float64.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np

from fetchadd import atomic
from fetchadd._arrays.views import AnyArray, HostArray, KernelArray, flattened
from fetchadd._kernel.kernel import Kernel, kernel
from fetchadd._kernel.positions import here, launch_size, unravel
from fetchadd._kernel.site import HOST, Site
from fetchadd._language.core import global_id, global_size
from fetchadd._language.intrinsic import Scalar
from fetchadd._model.dtypes import FLOAT32, INT32, INT64
from fetchadd._model.grid import Shape
from fetchadd._ops.shapes import Terms
from fetchadd._plan.tracing import opaque

SAFE_TERMS = 1536  # each loses at most 2**-24 of its total, so together they lose under 1e-4
# One index in 64 is looked at. A slot with 1,700 terms is seen 12 times with a chance of 99.9%, and one with 3,000
# all but once in a billion.
_STRIDE, _SIGHTINGS = 64, 12
_DENSE = 64  # terms in the average slot, from which a sample would take many slots for hubs
_BRIEF = 1 << 17  # terms, below which float64 for a few slots costs less than a sample
_CACHED = 1 << 16  # elements of a target whose totals fit a core's cache in float64
_ELEMENTS = 3_000_000  # up to which a CPU sums single elements sooner in float64 than twice
Term = Callable[..., Scalar]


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


class Hubs(NamedTuple):
    """Hubs are numbered from 1."""

    numbers: AnyArray  # in the slots' shape, with 0 for those that are no hubs
    positions: AnyArray  # how many hubs there are, and then the row-major position of each
    most: int  # how many there can be
    slots: Slots


class Precision(NamedTuple):
    """Which totals need float64: all, or those of the hubs. With neither, float32 will do."""

    all_wide: bool = False
    hubs: Hubs | None = None

    @property
    def drifts(self) -> bool:
        return self.all_wide or self.hubs is not None


def sums_exactly(site: Site, terms: int) -> bool:
    """Whether sums are exact unasked: because they must be repeatable, or the device has no float64 for long ones."""
    if site.repeatable or site.device is None:
        return site.repeatable
    return terms > SAFE_TERMS and site.float is FLOAT32 and site.device.has("atomic64")


def precision(site: Site, slots: Slots) -> Precision:
    """How a float32 sum must be formed. It never waits for a device, and passes over indices that are out of range."""
    index, size, shape = slots.indices[0], math.prod(slots.target), slots.target[slots.axes]
    if (index.shape[slots.axis] if slots.elementwise else index.size) <= SAFE_TERMS or not size:
        return Precision()
    count, samples = math.prod(shape), -(-index.size // _STRIDE)
    is_small = size <= (_ELEMENTS if size == count and not site.device else _CACHED) and count <= 4 * index.size
    is_sparse = index.ndim == len(slots.target) == 1 and count >= _DENSE * index.size
    # On a device, the sample's launches would cost more than a small target's totals, or a sparse one's few.
    is_brief = size == count and 4 * count <= index.size < _BRIEF
    if is_brief or index.size >= _DENSE * count or (site.queue and (is_small or is_sparse)):
        return Precision(all_wide=True)
    space = site if site.queue else HOST
    count_sample, list_hubs = _surveyors(slots.axis, slots.elementwise, slots.drop)
    survey = (sightings := space.zeros((samples,), INT32)), *shape, *slots.indices
    count_sample.launch(samples, *survey, device=space.device)
    if not site.queue and opaque(_greatest, HOST.fetch(sightings)) < _SIGHTINGS:
        return Precision()
    if is_small:
        return Precision(all_wide=True)
    numbers, positions = space.zeros(shape, INT32), space.zeros((1 + samples,), INT64)
    list_hubs.launch(samples if site.queue else 1, flattened(numbers), positions, *survey, device=space.device)
    return Precision(hubs=Hubs(numbers, positions, samples if site.queue else space.read(positions), slots))


def _greatest(counts: HostArray) -> int:
    return int(counts.item(counts.argmax()))  # several times as fast as `max` on a few


def _sampled(sample: int, size: int) -> Scalar:
    """A position in the sample's own stretch of the index. It follows no pattern that the data could share."""
    mixed = np.uint64(sample) * np.uint64(0x9E37_79B9_7F4A_7C15)
    mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0xD6E8_FEB8_6659_FD93) >> np.uint64(32)
    return min(sample * _STRIDE + np.int64(mixed % np.uint64(_STRIDE)), size - 1)


def _counter(sightings: KernelArray, slot: int) -> Scalar:
    """Slots that share a counter can only seem more crowded than they are."""
    mixed = np.uint64(slot) * np.uint64(0x9E37_79B9_7F4A_7C15) >> np.uint64(32)
    return mixed * np.uint64(len(sightings)) >> np.uint64(32)


@cache
def _surveyors(axis: int, elementwise: bool, drop: bool) -> tuple[Kernel, Kernel]:
    """One counts the sample's slots, and one lists the hubs. Their `rest` has the slots' shape and then the indices."""

    def slot_of(sample: int, rest: Sequence[KernelArray]) -> Scalar:
        """Its row-major position, or -1 if it is out of range."""
        rank = len(rest) - 1 if elementwise else len(rest) // 2
        shape, indices = rest[:rank], rest[rank:]
        at = unravel(_sampled(sample, indices[0].size), indices[0].shape)
        picked = tuple([each[at] for each in indices])
        flat, inside = 0, True
        for k, given in enumerate((*at[:axis], *picked, *at[axis + 1 :]) if elementwise else picked):
            position = np.int64(given) + (shape[k] if given < 0 and not drop else 0)
            flat, inside = flat * shape[k] + position, inside & bool(np.uint64(position) < np.uint64(shape[k]))
        return flat if inside else -1

    @kernel(bounds_check=False)
    def count_sample(sightings: KernelArray, *rest: KernelArray) -> None:
        slot = slot_of(global_id(), rest)
        atomic.add(sightings, _counter(sightings, slot), np.int32(slot >= 0))

    @kernel(bounds_check=False)
    def list_hubs(numbers: KernelArray, positions: KernelArray, sightings: KernelArray, *rest: KernelArray) -> None:
        """A hub that two work-items find at once is listed twice, which does no harm."""
        for sample in range(global_id(), len(sightings), global_size()):
            slot = slot_of(sample, rest)
            if slot >= 0 and sightings[_counter(sightings, slot)] >= _SIGHTINGS and not atomic.load(numbers, slot):
                number = atomic.add(positions, 0, 1) + 1
                atomic.store(positions, number, slot)
                atomic.store(numbers, slot, np.int32(number))

    return count_sample, list_hubs


@contextmanager
def resum(site: Site, target: AnyArray, hubs: Hubs | None, term: Term, *arrays: Terms | None) -> Iterator[None]:
    """Around a float32 sum into `target`, which no one else may update meanwhile. Afterwards its hubs are summed again.

    In a kernel, `term` takes a term's position in the whole job, its place in the target and the `arrays`.
    """
    if hubs is None:
        yield
        return
    totals = _zero_totals(site, hubs)
    _move(site, "save", target, totals, hubs)
    yield
    _add_terms(site, totals, hubs, term, *arrays)
    _move(site, "restore", target, totals, hubs)


def add_hubs(site: Site, target: AnyArray, hubs: Hubs, term: Term, *arrays: Terms | None) -> None:
    """After a sum that left the hubs out, adds their totals atomically. Others may be updating `target`."""
    _add_terms(site, totals := _zero_totals(site, hubs), hubs, term, *arrays)
    _move(site, "add", target, totals, hubs)


def _zero_totals(site: Site, hubs: Hubs) -> AnyArray:
    shape, axes = hubs.slots.target, hubs.slots.axes
    return site.zeros((*shape[: axes.start], 1 + hubs.most, *shape[axes.stop :]), site.float)


def _add_terms(site: Site, totals: AnyArray, hubs: Hubs, term: Term, *arrays: Terms | None) -> None:
    target, indices, axis, elementwise, drop = hubs.slots
    add = _adder(term, axis, elementwise, drop, len(indices), site.on_cores and hubs.numbers.ndim == len(target))
    size = launch_size(indices[0].shape)
    add.launch(size, totals, hubs.numbers, hubs.positions, *indices, *arrays, device=site.device)


def _move(site: Site, how: str, target: AnyArray, totals: AnyArray, hubs: Hubs) -> None:
    move = _mover(hubs.slots.axes.start, how)
    move.launch(hubs.most, target, totals, hubs.numbers, hubs.positions, device=site.device)


@cache
def _adder(term: Term, axis: int, elementwise: bool, drop: bool, count: int, always: bool) -> Kernel:
    """With `always`, the other slots' terms go to hub 0, since a CPU would often mispredict a branch."""
    start = 0 if elementwise else axis

    @kernel(bounds_check=False)
    def add(totals: KernelArray, numbers: KernelArray, positions: KernelArray, *rest: KernelArray) -> None:
        if not (always or positions[0]):
            return
        at = here(rest[0].shape)
        picked = tuple([np.int64(each[at]) for each in rest[:count]])
        given = (*at[:axis], *picked, *at[axis + 1 :]) if elementwise else picked
        slot = tuple([np.uint64(e + n if e < 0 and not drop else e) for e, n in zip(given, numbers.shape)])  # noqa: B905
        if drop and not all([each < np.uint64(size) for each, size in zip(slot, numbers.shape)]):  # noqa: B905, C419
            return
        if (hub := np.uint32(numbers[slot])) or always:
            for other in np.ndindex((*totals.shape[:start], *totals.shape[start + 1 :])):
                before, after = other[:start], other[start:]
                value = term((*before, *at, *after), (*before, *slot, *after), *rest[count:])
                atomic.add(totals, (*before, hub, *after), value)

    return add


@cache
def _mover(start: int, how: str) -> Kernel:
    @kernel(bounds_check=False)
    def move(target: KernelArray, totals: KernelArray, numbers: KernelArray, positions: KernelArray) -> None:
        """Saves each hub's slot in its totals, restores it from them, or adds them to it."""
        hub = global_id() + 1
        slot = unravel(positions[hub], numbers.shape)
        if hub > positions[0] or numbers[slot] != hub:
            return
        for other in np.ndindex((*totals.shape[:start], *totals.shape[start + 1 :])):
            place, own = (*other[:start], *slot, *other[start:]), (*other[:start], hub, *other[start:])
            if how == "save":
                totals[own] = target[place]
            elif how == "restore":
                target[place] = totals[own]
            else:
                atomic.add(target, place, totals[own])

    return move
