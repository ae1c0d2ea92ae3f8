"""A stable radix sort, for any device. In each pass a group counts the digits of its piece, and then moves it."""

from functools import cache
from typing import Any

import numpy as np

from fetchadd import atomic, subgroup
from fetchadd._arrays.views import AnyArray, KernelArray, flattened
from fetchadd._kernel.kernel import Kernel, kernel
from fetchadd._kernel.site import Site
from fetchadd._language.core import barrier, group_id, group_size, local_array, local_id, popcount
from fetchadd._model.dtypes import INT64, as_dtype
from fetchadd._ops.scanning import scan

_BITS = 8
_DIGITS = 1 << _BITS


def _digit(key: np.uint64, shift: int) -> Any:
    return np.int64(np.uint64(key) >> np.uint64(shift)) & _DIGITS - 1


@kernel(bounds_check=False)
def _count(counts: KernelArray, keys: KernelArray, shift: int, length: int) -> None:
    table = local_array(_DIGITS, np.int32)
    for digit in range(local_id(), _DIGITS, group_size()):
        table[digit] = 0
    barrier()
    for k in range(group_id() * length + local_id(), min((group_id() + 1) * length, len(keys)), group_size()):
        atomic.add(table, _digit(keys[k], shift), 1, scope="work_group")
    barrier()
    for digit in range(local_id(), _DIGITS, group_size()):
        counts[digit, group_id()] = table[digit]


def _rank(digit: int, present: bool) -> Any:
    """How many lanes before this one have its digit, and how many have it in all."""
    same = subgroup.ballot(present)
    for bit in range(_BITS):
        votes = subgroup.ballot(digit >> bit & 1)
        same &= votes if digit >> bit & 1 else ~votes
    return int(popcount(same & (np.uint64(1) << np.uint64(local_id())) - np.uint64(1))), int(popcount(same))


@cache
def _mover(alone: bool) -> Kernel:
    """A group is one sub-group, or else one work-item `alone`."""

    @kernel(bounds_check=False)
    def move(
        new_keys: KernelArray,
        new_order: KernelArray,
        keys: KernelArray,
        order: KernelArray | None,
        starts: KernelArray,
        shift: int,
        length: int,
    ) -> None:
        table = local_array(_DIGITS, np.int64)
        for digit in range(local_id(), _DIGITS, group_size()):
            table[digit] = starts[digit, group_id()]
        barrier()
        for step in range(0, length, group_size()):
            k = group_id() * length + step + local_id()
            key = keys[min(k, len(keys) - 1)]
            digit = _digit(key, shift)
            before, alike = (0, 1) if alone else _rank(digit, k < len(keys))
            at = table[digit] + before
            if not alone:
                barrier()
            if k < len(keys):
                new_keys[at], new_order[at] = key, k if order is None else order[k]
                if before + 1 == alike:
                    table[digit] = at + 1
            if not alone:
                barrier()

    return move


def sort(site: Site, keys: AnyArray, bits: int | None = None) -> tuple[Any, Any]:
    """The unsigned `keys` in the order of their lowest `bits`, and where each came from. It never waits for the device.

    There must be at least one key, and they are used as scratch memory.
    """
    count, dtype, group = keys.shape[0], as_dtype(keys.dtype), 1 if site.on_cores else site.lanes
    length = min(max(count >> 6, 1 << 16) if site.on_cores else max(count >> 12, 256), count, 1 << 30)
    length += -length % group
    pieces, move, order = -(-count // length), _mover(site.on_cores), None
    counts, other = site.empty((_DIGITS, pieces), INT64), site.empty((count,), dtype)
    orders = [site.empty((count,), INT64) for _ in range(2)]
    where: dict[str, Any] = {"group_size": group, "device": site.device}
    for turn, shift in enumerate(range(0, bits or dtype.bits, _BITS)):
        _count.launch(pieces * group, counts, keys, shift, length, **where)
        scan(site, flattened(counts))
        move.launch(pieces * group, other, orders[turn % 2], keys, order, counts, shift, length, **where)
        keys, other, order = other, keys, orders[turn % 2]
    return keys, order
