"""What each visit to an array of counters sees, by a sort and a scan of the list that `Visits` makes."""

import numpy as np

from fetchadd._arrays.views import AnyArray, KernelArray
from fetchadd._kernel.kernel import kernel
from fetchadd._kernel.site import Site
from fetchadd._language.core import global_id
from fetchadd._model.dtypes import INT32, INT64, as_dtype
from fetchadd._ops.scanning import scan
from fetchadd._ops.sorting import sort
from fetchadd._plan.tracing import pinned


def _is_last(keys: KernelArray, j: int) -> bool:
    return bool(j == len(keys) - 1 or keys[j + 1] != keys[j])


@kernel(bounds_check=False)
def _in_order(sums: KernelArray, steps: KernelArray, order: KernelArray) -> None:
    sums[global_id()] = steps[order[global_id()]] if global_id() < len(order) else 0


@kernel(bounds_check=False)
def _hand_out(
    seen: KernelArray, ends: KernelArray, starts: KernelArray, keys: KernelArray, order: KernelArray, sums: KernelArray
) -> None:
    key = keys[j := global_id()]
    base = np.int64(starts[key]) - sums[np.searchsorted(keys, key)]
    seen[order[j]] = base + sums[j]
    if _is_last(keys, j):
        ends[key] = ends.dtype.type(base + sums[j + 1])


@kernel(bounds_check=False)
def _test_places(
    may_meet: KernelArray, lows: KernelArray, highs: KernelArray, keys: KernelArray, shift: int, shares: bool
) -> None:
    if _is_last(keys, j := global_id()):
        low, high = np.int64(lows[keys[j]]), np.int64(highs[keys[j]])
        if (
            high < low
            or (low < high and low + shift < 0)
            or (shares and j + 1 < len(keys) and lows[keys[j + 1]] < high)
        ):
            may_meet[0] = 1


@kernel(bounds_check=False)
def _advance(counters: KernelArray, ends: KernelArray, keys: KernelArray) -> None:
    if _is_last(keys, j := global_id()):
        counters[keys[j]] = ends[keys[j]]


class SortedVisits:
    """Replaces each visit's step, in `numbers`, with the value that it sees. There must be at least one."""

    def __init__(self, site: Site, counters: AnyArray, keys: AnyArray, numbers: AnyArray) -> None:
        self.site, self.counters, self.count = site, counters, keys.shape[0]
        self.keys, order = sort(site, keys, pinned(counters.shape[0].bit_length()))
        sums, self.ends = site.empty((self.count + 1,), INT64), site.empty(counters.shape, as_dtype(counters.dtype))
        _in_order.launch(self.count + 1, sums, numbers, order, device=site.device)
        scan(site, sums)
        _hand_out.launch(self.count, numbers, self.ends, counters, self.keys, order, sums, device=site.device)

    def may_meet(self, direction: int, shift: int, shares: bool) -> bool:
        """Tells whether the places count from the end, or overlap where one counter `shares` a row with others."""
        found, bounds = self.site.zeros((1,), INT32), (self.counters, self.ends)[::direction]
        _test_places.launch(self.count, found, *bounds, self.keys, shift, shares, device=self.site.device)
        return bool(self.site.read(found))

    def advance(self) -> None:
        """Leaves the counters as the loop would."""
        _advance.launch(self.count, self.counters, self.ends, self.keys, device=self.site.device)
