"""Sorting and selecting. NaN comes last, and every sort is stable."""

from collections.abc import Callable

import numpy as np

from fetchadd._functions.compiler import Axis, is_constant, refuse, settled, stored, uninitialized
from fetchadd._functions.shapes import compressed, flattened, lines
from fetchadd._functions.table import at_compile_time, provides
from fetchadd._language.intrinsic import Array, Scalar

Before = Callable[[Scalar, Scalar], bool]
_RUN = 24  # items that are sorted by insertion
_NETWORK = 27  # items up to which a constant number is sorted with no branch


def _merge_runs(source: Array, destination: Array, count: int, width: int, before: Before) -> None:
    for start in range(0, count, 2 * width):
        middle, end = min(start + width, count), min(start + 2 * width, count)
        left, right, k = start, middle, start
        while left < middle and right < end:
            a, b = source[left], source[right]
            takes_right = before(b, a)
            destination[k] = b if takes_right else a
            left, right, k = left + 1 - int(takes_right), right + int(takes_right), k + 1
        rest = (left if left < middle else right) - k
        for j in range(k, end):
            destination[j] = source[j + rest]


def merge_sort(items: Array, count: int, before: Before, copy: Callable[[Array], Array] = stored) -> None:
    """Sorts the first `count` items of an array or a list."""
    for start in range(0, count, _RUN):
        for k in range(start + 1, min(start + _RUN, count)):
            item, j = items[k], k
            while j > start and before(item, items[j - 1]):
                items[j] = items[j - 1]
                j -= 1
            items[j] = item
    if count > _RUN:
        spare, width = copy(items), _RUN
        while width < count:
            _merge_runs(items, spare, count, width, before)
            _merge_runs(spare, items, count, 2 * width, before)
            width *= 4


@at_compile_time
def _network(count: int) -> tuple[tuple[int, int], ...]:
    """The comparisons of Batcher's merge exchange (Knuth, volume 3, algorithm 5.2.2 M)."""
    pairs, top = [], 1 << max(count - 1, 1).bit_length() - 1
    for p in (top >> k for k in range(top.bit_length())):
        q, r, d = top, 0, p
        while d:
            pairs += [(i, i + d) for i in range(count - d) if i & p == r]
            d, q, r = q - p, q >> 1, p
    return tuple(pairs)


def _is_few(line: Array) -> bool:
    return is_constant(len(line)) and len(line) <= _NETWORK


def _nan_last(a: Scalar, b: Scalar) -> bool:
    if a.dtype.kind == "c":
        first, second = (2 * int(z.real != z.real) + int(z.imag != z.imag) for z in (a, b))
        is_less = a.real < b.real or (not a.real > b.real and a.imag < b.imag)
        return bool(is_less if first == second else first < second)
    return bool((a < b) | ((b != b) & (a == a)))


def set_nans_aside(line: Array) -> int:
    """Moves the NaNs to the end, and counts the others."""
    count = len(line)
    if line.dtype.kind not in "biu" and np.isnan(line).any():
        count = 0
        for k in range(len(line)):
            if (x := line[k]) == x:
                line[k], line[count] = line[count], x
                count += 1
    return count


def _less(a: Scalar, b: Scalar) -> bool:
    return _nan_last(a, b) if a.dtype.kind == "c" else bool(a < b)


def sort_line(line: Array) -> None:
    if not _is_few(line):
        return merge_sort(line, len(line) if line.dtype.kind == "c" else set_nans_aside(line), _less)
    for i, j in _network(len(line)):
        a, b = line[i], line[j]
        swaps = _nan_last(b, a)
        line[i], line[j] = np.where(swaps, b, a), np.where(swaps, a, b)
    return None


def sort_in_place(a: Array, axis: int = -1, kind: str | None = None, *, stable: bool | None = None) -> None:
    for line in lines(settled(a), axis):
        sort_line(line)


@provides("numpy.sort")
def sort(a: Array, axis: Axis = -1, kind: str | None = None, *, stable: bool | None = None) -> Array:
    ordered = stored(flattened(a) if axis is None else a)
    sort_in_place(ordered, axis or 0)
    return ordered


@provides("numpy.argsort")
def arg_sort(a: Array, axis: Axis = -1, kind: str | None = None, *, stable: bool | None = None) -> Array:
    keys = np.moveaxis(stored(flattened(a) if axis is None else a), axis or 0, -1)
    order = uninitialized(keys.shape, np.int64)
    for at in np.ndindex(keys.shape[:-1]):
        _order_of(keys[at], order[at])
    return np.moveaxis(order, -1, axis or 0)


def _order_of(keys: Array, order: Array) -> None:
    for k in range(len(order)):
        order[k] = k
    _reorder(keys, order)


def _reorder(keys: Array, order: Array) -> None:
    merge_sort(order, len(order), lambda i, j: _nan_last(keys[i], keys[j]))


@provides("numpy.lexsort")
def sort_by_keys(keys: Array) -> Array:
    if np.ndim(keys[0]) != 1:
        refuse("each key must have one axis", "Pass a tuple of rows.")
    order = stored(np.arange(len(keys[0])))
    for key in keys:
        if len(key) != len(order):
            raise ValueError("the keys differ in length")
        _reorder(stored(key), order)
    return order


def select(line: Array, count: int, wanted: int) -> None:
    """Puts one of the first `count` elements where sorting would, with the smaller ones before it."""
    low, high, patience = 0, count, 64
    while high - low > 4 and patience:
        a, b, c = line[low], line[(low + high) >> 1], line[high - 1]
        pivot, cut = max(min(a, b), min(max(a, b), c)), low
        for k in range(low, high):  # with no branch, which would be a guess
            x = line[k]
            line[k], line[cut] = line[cut], x
            cut += int(x < pivot)
        if cut == low:  # so many equal the pivot that they must be set apart too
            for k in range(low, high):
                x = line[k]
                line[k], line[cut] = line[cut], x
                cut += int(x <= pivot)
            if wanted < cut:
                return
        low, high, patience = (low, cut, patience - 1) if wanted < cut else (cut, high, patience - 1)
    merge_sort(line[low:high], high - low, _less)


def partition_in_place(a: Array, kth: Array, axis: int = -1) -> None:
    for line in lines(settled(a), axis):
        if np.any((np.asarray(kth) < -len(line)) | (np.asarray(kth) >= len(line))):
            raise ValueError("kth is out of range")
        if np.ndim(kth) or _is_few(line):
            sort_line(line)
        elif (wanted := int(kth) + len(line) * (kth < 0)) < (count := set_nans_aside(line)):
            select(line, count, wanted)


@provides("numpy.partition")
def partition(a: Array, kth: Array, axis: Axis = -1) -> Array:
    parted = stored(flattened(a) if axis is None else a)
    partition_in_place(parted, kth, axis or 0)
    return parted


@provides("numpy.argpartition")
def arg_partition(a: Array, kth: Array, axis: Axis = -1) -> Array:
    order = np.argsort(a, axis)
    if np.any((np.asarray(kth) < -order.shape[axis or 0]) | (np.asarray(kth) >= order.shape[axis or 0])):
        raise ValueError("kth is out of range")
    return order


@provides("numpy.unique")
def unique(ar: Array, *, return_counts: bool = False) -> Array:
    values = np.sort(ar, None)
    starts = np.ones(len(values), bool)
    for k in range(1, len(values)):
        starts[k] = (values[k - 1] != values[k]) & (values[k - 1] == values[k - 1])
    if not return_counts:
        return compressed(values, starts)
    return compressed(values, starts), np.diff(np.append(np.flatnonzero(starts), len(values)))


def last_picks(tables: tuple[Array, ...], lengths: tuple[int, ...]) -> Array:
    """For arrays of indices, makes a mask that is false where the same element is picked again later."""
    places = np.int64(0)
    for table, length in zip(tables, lengths, strict=True):
        places = places * length + np.where(table < 0, table.astype(np.int64) + length, table.astype(np.int64))
    flat = stored(flattened(places))
    is_last = np.ones(len(flat), bool)
    if not (flat[:-1] < flat[1:]).all():
        order = np.argsort(flat)
        for k in range(1, len(order)):
            is_last[order[k - 1]] = flat[order[k - 1]] != flat[order[k]]
    return is_last.reshape(tables[0].shape) if tables[0].ndim > 1 else is_last
