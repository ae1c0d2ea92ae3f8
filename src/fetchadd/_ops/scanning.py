"""Prefix sums, for any device."""

import numpy as np

from fetchadd._arrays.views import AnyArray, KernelArray
from fetchadd._kernel.kernel import kernel
from fetchadd._kernel.site import Site
from fetchadd._language.core import barrier, global_id, group_size, local_array, local_id
from fetchadd._model.dtypes import INT64

ONE_LAUNCH = 1 << 15  # counts that one launch scans
_GROUP = 256


def _sum(counts: KernelArray, part: int, length: int) -> int:
    return sum(counts[k] for k in range(part * length, min((part + 1) * length, len(counts))))


def _spread(counts: KernelArray, part: int, length: int, total: int) -> int:
    for k in range(part * length, min((part + 1) * length, len(counts))):
        counts[k], total = total, total + counts[k]
    return total


@kernel
def _sum_parts(sums: KernelArray, counts: KernelArray, length: int) -> None:
    sums[global_id()] = _sum(counts, global_id(), length)


@kernel
def _spread_parts(counts: KernelArray, sums: KernelArray, length: int) -> None:
    _spread(counts, global_id(), length, sums[global_id()])


@kernel
def _scan_alone(total: KernelArray, counts: KernelArray) -> None:
    total[0] = _spread(counts, 0, len(counts), 0)


@kernel(bounds_check=False)
def _scan_together(total: KernelArray, counts: KernelArray) -> None:
    sums, me, length = local_array(_GROUP, np.int64), local_id(), (len(counts) + group_size() - 1) // group_size()
    sums[me] = _sum(counts, me, length)
    barrier()
    if me * length < len(counts):
        reached = _spread(counts, me, length, _sum(sums, 0, me))
        if (me + 1) * length >= len(counts):
            total[0] = reached


def scan(site: Site, counts: AnyArray) -> AnyArray:
    """Replaces each int64 count with the sum of those before it. Returns an array that holds the sum of all.

    There must be at least one. It never waits for the device.
    """
    if counts.shape[0] > ONE_LAUNCH:
        length = 4096 if site.on_cores else 64
        sums = site.empty((-(-counts.shape[0] // length),), INT64)
        _sum_parts.launch(sums.shape[0], sums, counts, length, device=site.device)
        total = scan(site, sums)
        _spread_parts.launch(sums.shape[0], counts, sums, length, device=site.device)
        return total
    total = site.empty((1,), INT64)
    if site.on_cores:
        _scan_alone.launch(1, total, counts, device=site.device)
    else:
        group = site.group(_GROUP if counts.shape[0] > 1024 else site.lanes)
        _scan_together.launch(group, total, counts, group_size=group, device=site.device)
    return total
