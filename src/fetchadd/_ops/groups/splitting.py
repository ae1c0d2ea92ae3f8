"""A stable sort for the CPU. It splits keys by the top bits of their range, then each part within a core's cache."""

from typing import Any

import numpy as np

from fetchadd._arrays.views import AnyArray, HostArray, KernelArray
from fetchadd._kernel.kernel import kernel
from fetchadd._kernel.site import HOST, Site
from fetchadd._language.core import global_id, leading_zeros, private_array
from fetchadd._ops.groups.keys import MISSING, ONE, ZERO, KeyOf, Keys, encoded
from fetchadd._ops.sorting import sort
from fetchadd._plan.settings import get_num_threads
from fetchadd._plan.tracing import step

_TOP_BITS, _BITS = 10, 15
_FEW = 32  # keys that are sorted by insertion
_DEPTH = 64 // _FEW.bit_length() + 1


def in_order(site: Site, keys: Keys, values: AnyArray, wants_order: bool = True) -> tuple[Any, Any]:
    """Sorts the keys of at least one value, on any device. Returns them, and where each came from."""
    if site.device:
        return sort(site, encoded(site, keys, values))
    return step(_sort_on_host, keys, site.fetch(values), wants_order)


def _sort_on_host(keys: Keys, values: HostArray, wants_order: bool) -> tuple[AnyArray, HostArray | None]:
    count = len(values)
    if count <= 1 << _BITS:
        out, starts = encoded(HOST, keys, values), np.array([0, count])
        order = np.arange(count) if wants_order else None
    else:
        sample = np.sort(HOST.fetch(encoded(HOST, keys, values[:: count >> 10])))[8:-8]  # the ends have a part each
        workers = min(4 * get_num_threads(), count >> _BITS)
        split = sample[0], max(int(sample[-1] - sample[0]).bit_length() - _TOP_BITS, 0), -(-count // workers)
        counts = np.zeros((workers, (1 << _TOP_BITS) + 2), np.int64)
        _tally.launch(workers, counts, values, keys.of_equal, *split)
        starts = np.concatenate([[0], counts.sum(0).cumsum()])
        out, order = np.empty(count, np.uint64), np.empty(count, np.int64) if wants_order else None
        _move.launch(workers, out, order, starts[:-1] + counts.cumsum(0) - counts, values, keys.of_equal, *split)
    sort_parts(HOST.fetch(out), starts, order)
    return out, order


def sort_parts(keys: HostArray, starts: HostArray, order: HostArray | None = None) -> None:
    """Sorts the keys between each two `starts`, and moves `order` with them."""
    count = len(keys)
    workers = max(min(4 * get_num_threads(), count >> _BITS), 1)
    spare = np.empty((1 + (order is not None), count), np.uint64)  # of which little is touched
    _settle.launch(workers, keys, order, spare, np.empty((workers, min(2 * count, 1 << _BITS)), np.int64), starts)


def _part(key: np.uint64, low: np.uint64, shift: int) -> Any:
    return np.where(key < low, ZERO, min(key - low >> np.uint64(shift & 63), np.uint64(1 << _TOP_BITS)) + ONE)


@kernel(bounds_check=False)
def _tally(counts: KernelArray, values: KernelArray, key_of: KeyOf, low: np.uint64, shift: int, length: int) -> None:
    for i in range(global_id() * length, min((global_id() + 1) * length, len(values))):
        counts[global_id(), _part(key_of(values[np.uint64(i)]), low, shift)] += 1


@kernel(bounds_check=False)
def _move(
    out: KernelArray,
    order: KernelArray | None,
    cursors: KernelArray,
    values: KernelArray,
    key_of: KeyOf,
    low: np.uint64,
    shift: int,
    length: int,
) -> None:
    own = cursors[global_id()]
    for i in range(global_id() * length, min((global_id() + 1) * length, len(values))):
        digit = _part(key := key_of(values[np.uint64(i)]), low, shift)
        out[at := np.uint64(own[digit])] = key
        own[digit] = at + ONE
        if order is not None:
            order[at] = i


def _insert(keys: KernelArray, order: KernelArray | None, lo: int, hi: int) -> None:
    for k in range(lo + 1, hi):
        at, key = np.uint64(k), keys[np.uint64(k)]
        if keys[at - ONE] > key:
            origin = 0 if order is None else order[at]
            while at > np.uint64(lo) and keys[at - ONE] > key:
                keys[at] = keys[at - ONE]
                if order is not None:
                    order[at] = order[at - ONE]
                at -= ONE
            keys[at] = key
            if order is not None:
                order[at] = origin


def _split(
    keys: KernelArray, order: KernelArray | None, spare: KernelArray, counts: KernelArray, lo: int, hi: int, base: int
) -> tuple[Any, Any, int]:
    """Sorts by `key - low >> shift`. Returns those two, and how many keys at most are not yet in order together."""
    low, high = MISSING, ZERO
    for k in range(lo, hi):
        low, high = min(low, keys[np.uint64(k)]), max(high, keys[np.uint64(k)])
    if low == high:
        return low, ZERO, 0
    bits = min(64 - int(leading_zeros(hi - lo)), _BITS)
    shift = np.uint64(max(64 - int(leading_zeros(high - low)) - bits, 0) & 63)
    digits, at, most = np.int64(high - low >> shift) + 1, base, 0
    for digit in range(digits):
        counts[digit] = 0
    for k in range(lo, hi):
        counts[keys[np.uint64(k)] - low >> shift] += 1
    for digit in range(digits):
        counts[digit], at, most = at, at + counts[digit], max(most, counts[digit])
    for k in range(lo, hi):
        key = keys[np.uint64(k)]
        spare[0, to := np.uint64(counts[key - low >> shift])] = key
        counts[key - low >> shift] = to + ONE
        if order is not None:
            spare[1, to] = order[np.uint64(k)]
    for k in range(lo, hi):
        keys[np.uint64(k)] = spare[0, np.uint64(base + k - lo)]
        if order is not None:
            order[np.uint64(k)] = spare[1, np.uint64(base + k - lo)]
    return low, shift, most if shift else 0


def settle(
    keys: KernelArray, order: KernelArray | None, spare: KernelArray, counts: KernelArray, starts: KernelArray
) -> None:
    """Each work-item sorts the parts that start in its share of the keys."""
    share, base = (len(keys) + len(counts) - 1) // len(counts), -1
    stack = private_array((_DEPTH, 3), np.uint64)  # for each split under way: its end, `low` and `shift`
    for part in range(len(starts) - 1):
        lo, hi, depth = starts[part], starts[part + 1], 0
        while lo < hi and starts[part] // share == global_id():
            base, low, shift, most = lo if base < 0 else base, ZERO, ZERO, hi - lo
            if most > _FEW:
                low, shift, most = _split(keys, order, spare, counts[global_id()], lo, hi, base)
            if most > _FEW:
                stack[depth, 0], stack[depth, 1], stack[depth, 2], depth = hi, low, shift, depth + 1
            else:
                _insert(keys, order, lo, hi if most > 1 else lo)
                lo = hi
            while depth and lo == np.int64(stack[depth - 1, 0]):
                depth -= 1
            if depth:
                end, low, shift, hi = np.int64(stack[depth - 1, 0]), stack[depth - 1, 1], stack[depth - 1, 2], lo + 1
                while hi < end and keys[hi] - low >> shift == keys[lo] - low >> shift:
                    hi += 1


_settle = kernel(bounds_check=False)(settle)
