"""Medians and quantiles. The values are arranged by group: in any order on the CPU, and sorted elsewhere."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fetchadd import atomic
from fetchadd._arrays.views import AnyArray, KernelArray
from fetchadd._kernel.kernel import Kernel, kernel
from fetchadd._kernel.site import Site
from fetchadd._language.core import global_id
from fetchadd._language.intrinsic import Scalar
from fetchadd._model.dtypes import INT64, UINT64
from fetchadd._ops.groups.keys import MISSING, NOT_A_TIME, KeyOf, encoded, fitted, taken
from fetchadd._ops.groups.rows import Rows
from fetchadd._ops.groups.statistics import Kind
from fetchadd._ops.scanning import scan
from fetchadd._ops.sorting import sort

# How each moves the place of a quantile among the sorted values.
METHODS: dict[str, Callable[[Scalar], Scalar]] = {
    "linear": lambda place: place,
    "lower": np.floor,
    "higher": np.ceil,
    "midpoint": lambda place: (np.floor(place) + np.ceil(place)) / 2,
    "nearest": np.rint,
}


@kernel(bounds_check=False)
def _clip(out: KernelArray, labels: KernelArray, size: int) -> None:
    out[global_id()] = min(np.uint64(np.int64(labels[global_id()])), np.uint64(size))


def by_label(site: Site, labels: AnyArray, size: int) -> tuple[Any, Any]:
    """The labels in order, with `size` for those that are dropped, and where each came from."""
    keys = site.empty((labels.shape[0],), UINT64)
    _clip.launch(keys.shape[0], keys, labels, size, device=site.device)
    return sort(site, keys, max(size.bit_length(), 1))


@kernel(bounds_check=False)
def _count(counts: KernelArray, labels: KernelArray) -> None:
    if (group := np.uint64(np.int64(labels[global_id()]))) < np.uint64(len(counts)):
        atomic.add(counts, group, 1)


def counts_of(site: Site, labels: AnyArray, counts: AnyArray) -> AnyArray:
    """Adds the labels that are in range to `counts`."""
    _count.launch(labels.shape[0], counts, labels, device=site.device)
    return counts


def arranged(site: Site, kind: Kind, rows: Rows) -> tuple[Any, Any]:
    """The values' keys by group, and where each group ends. `rows` are checked, and have a group."""
    labels, values, size = rows.labels, rows.values, rows.size or 0
    ends = counts_of(site, labels, site.zeros((size,), INT64))
    scan(site, ends)
    keys = site.empty((labels.shape[0],), UINT64)
    if not site.device:
        _place.launch(labels.shape[0], keys, ends, labels, values, kind.keys.of)
    elif labels.shape[0]:
        keys, order = sort(site, encoded(site, kind.keys, values))
        keys = taken(site, keys, by_label(site, taken(site, labels, order), size)[1])
        counts_of(site, labels, ends)
    return keys, ends


@kernel(bounds_check=False)
def _place(keys: KernelArray, ends: KernelArray, labels: KernelArray, values: KernelArray, key_of: KeyOf) -> None:
    if (group := np.uint64(np.int64(labels[global_id()]))) < np.uint64(len(ends)):
        keys[np.uint64(atomic.add(ends, group, 1))] = key_of(values[global_id()])


def _below(keys: KernelArray, lo: int, hi: int, pivot: np.uint64) -> int:
    """Moves the keys that are below `pivot` to the front, and returns where they end. It has no branch to guess."""
    for k in range(lo, hi):
        key = keys[np.uint64(k)]
        keys[np.uint64(k)] = keys[np.uint64(lo)]
        keys[np.uint64(lo)] = key
        lo += int(key < pivot)
    return lo


def _select(keys: KernelArray, lo: int, hi: int, rank: int) -> tuple[Any, Any]:
    """The key that a sort would put at `rank`, and the next one, if there is any."""
    following, luck = MISSING, np.uint64(hi)
    while hi - lo > 2:
        luck = luck * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        third = (hi - lo) // 3
        at = lo + np.int64((luck >> np.uint64(32)) * np.uint64(min(third, 1 << 31)) >> np.uint64(32))
        a, b, c = keys[at], keys[at + third], keys[at + 2 * third]
        pivot = max(min(a, b), min(max(a, b), c))
        cut = _below(keys, lo, hi, pivot)
        if rank < cut:
            hi, following = cut, pivot
        elif cut > lo:
            lo = cut
        else:  # the pivot is the least, and may come many times
            lo = hi if pivot == MISSING else _below(keys, lo, hi, pivot + np.uint64(1))
            if rank < lo:
                for k in range(lo, hi if rank == lo - 1 else lo):
                    following = min(following, keys[k])
                return pivot, following if rank == lo - 1 else pivot
    a, b = min(keys[lo], keys[hi - 1]), max(keys[lo], keys[hi - 1])
    return np.where(rank == lo, a, b), np.where(rank < hi - 1, b, following)


@cache
def quantiles(kind: Kind, is_sorted: bool, method: str) -> Kernel:
    value, has_missing, skips, dates = kind.keys.value, kind.keys.has_missing, kind.skips, kind.dates
    real, is_median = kind.wide.numpy.type, method == "median"
    moved = METHODS.get(method, METHODS["linear"])

    def between(low: np.uint64, high: np.uint64, share: float) -> Any:
        if dates:
            step = min(np.uint64(np.floor(real(high - low) * share)), high - low)
            rest, floor = real(high - low) * share - real(step), value(low + step)
            return floor + int(rest > 0.5 or (rest == 0.5 and floor & 1))
        a, b = real(value(low)), real(value(high))
        if share == 0 or a == b:
            return a
        if is_median or np.isinf(b - a):
            return a * (1 - share) + b * share
        return a + (b - a) * share if share < 0.5 else b - (b - a) * (1 - share)

    @kernel(bounds_check=False)
    def quantile(out: KernelArray, keys: KernelArray, ends: KernelArray, q: float, fill: np.generic) -> None:
        group = global_id()
        lo = ends[group - 1] if group else 0
        hi = end = ends[group]
        if has_missing and is_sorted:
            hi = lo + np.searchsorted(keys[lo:hi], MISSING)
        elif has_missing:
            hi = lo + sum(int(keys[np.uint64(k)] != MISSING) for k in range(lo, end))
        if hi < end and not skips:
            out[group] = fitted(out, NOT_A_TIME if dates else real(np.nan))
        elif lo == hi:
            out[group] = fill
        else:
            place = moved(real(q) * real(hi - lo - 1))
            rank = min(lo + int(place), hi - 1)
            low, high = (keys[rank], keys[min(rank + 1, hi - 1)]) if is_sorted else _select(keys, lo, end, rank)
            out[group] = fitted(out, between(low, high if rank < hi - 1 else low, place - np.floor(place)))

    return quantile
