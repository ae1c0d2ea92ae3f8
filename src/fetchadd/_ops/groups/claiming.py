"""Codes on a device. All rows claim slots at once, and if the table gets crowded they start again with a larger one.

So the launches and the waits grow with the logarithm of the distinct keys, whatever the rows.
"""

from functools import cache

import numpy as np

from fetchadd import atomic
from fetchadd._arrays.views import AnyArray, KernelArray
from fetchadd._kernel.kernel import Kernel, kernel
from fetchadd._kernel.site import Site
from fetchadd._language.core import global_id
from fetchadd._model.dtypes import INT32, INT64
from fetchadd._ops.groups.hashing import home_of, key_reader
from fetchadd._ops.groups.keys import ONE, Keys
from fetchadd._ops.scanning import scan

FIRST_BITS, _GROWTH = 16, 3
_CROWDED = 48  # slots that a row looks at before it gives up


@cache
def _claimer(keys: Keys, keeps_missing: bool) -> Kernel:
    key_of, is_left_out = key_reader(keys, keeps_missing)

    @kernel(bounds_check=False)
    def claim(
        codes: KernelArray, slots: KernelArray, is_crowded: KernelArray, values: KernelArray, shift: int, patience: int
    ) -> None:
        """Leaves the inverse of each key's lowest row in a slot, and that slot in the code of each of its rows."""
        codes[i := global_id()] = -1
        if is_left_out(values, i) or atomic.load(is_crowded, 0):
            return
        at = home_of(key := key_of(values, i), shift)
        for _ in range(patience):
            mark = atomic.load(slots, at) or atomic.compare_exchange(slots, at, 0, ~i)
            if mark == 0 or key_of(values, ~mark) == key:
                if mark < ~i:
                    atomic.max(slots, at, ~i)
                codes[i] = np.int64(at)
                return
            at = at + ONE & np.uint64(len(slots) - 1)
        atomic.store(is_crowded, 0, 1)

    return claim


@kernel(bounds_check=False)
def _elect(leads: KernelArray, codes: KernelArray, slots: KernelArray) -> None:
    leads[global_id()] = codes[global_id()] >= 0 and slots[codes[global_id()]] == ~global_id()


@kernel(bounds_check=False)
def _number(codes: KernelArray, firsts: KernelArray, leads: KernelArray, slots: KernelArray) -> None:
    if codes[i := global_id()] >= 0:
        codes[i] = code = leads[first := ~slots[codes[i]]]
        if first == i:
            firsts[code] = i


def claimed(
    site: Site, keys: Keys, values: AnyArray, keeps_missing: bool, codes: AnyArray, most: int
) -> AnyArray | None:
    """Fills in the codes, and gives the row where each first appears. It may give up if there are over `most` keys."""
    rows, bits = len(values), FIRST_BITS
    if not rows:
        return site.empty((0,), INT64)
    while True:
        bits = min(bits, (2 * rows).bit_length())
        has_room = 1 << bits > 2 * rows
        slots, is_crowded = site.zeros((1 << bits,), INT64), site.zeros((1,), INT32)
        given = codes, slots, is_crowded, values, 64 - bits, rows if has_room else _CROWDED
        _claimer(keys, keeps_missing).launch(rows, *given, device=site.device)
        if has_room or not site.read(is_crowded):
            break
        if most < rows and 1 << bits > 2 * most:
            return None
        bits += _GROWTH
    _elect.launch(rows, leads := site.empty((rows,), INT64), codes, slots, device=site.device)
    firsts = site.empty((site.read(scan(site, leads)),), INT64)
    _number.launch(rows, codes, firsts, leads, slots, device=site.device)
    return firsts
