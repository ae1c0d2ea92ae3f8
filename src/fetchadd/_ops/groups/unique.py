"""`unique`."""

from typing import Any

import numpy as np

from fetchadd._arrays.frames import require_plain_order
from fetchadd._arrays.views import AnyArray, Foreign, HostArray, KernelArray, flattened
from fetchadd._kernel.arguments import Where, refuse_gradient
from fetchadd._kernel.kernel import kernel
from fetchadd._kernel.site import HOST, Site
from fetchadd._language.core import global_id
from fetchadd._model.dtypes import INT64, UINT64, as_dtype
from fetchadd._ops.groups import hashing, unique_items
from fetchadd._ops.groups.claiming import claimed
from fetchadd._ops.groups.codes import renumber
from fetchadd._ops.groups.columns import column, is_clean, timed
from fetchadd._ops.groups.hashing import FEW_ROWS
from fetchadd._ops.groups.key_columns import with_gaps
from fetchadd._ops.groups.keys import KeyOf, Keys, ValueOf, keys_of, taken
from fetchadd._ops.groups.ranks import counts_of
from fetchadd._ops.groups.splitting import in_order, settle
from fetchadd._ops.operands import give, operands
from fetchadd._ops.scanning import scan
from fetchadd._plan.tracing import as_step, host_array, observe, opaque

_MANY_KEYS = 16  # sorting beats hashing if there is a key for every so many rows


def unique(
    x: Foreign,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
    device: Where = None,
) -> Foreign:
    """The distinct values in order; then, as asked, where each first appears, which each element is, and how often.

    With `axis`, it is the distinct slices along that. Masked values and nulls are left out, and have -1 in the inverse.
    The result is sorted even with `sorted=False`. Replaces `np.unique`.

    >>> import fetchadd as fa
    >>> fa.unique([70, 30, 70], return_counts=True)
    (array([30, 70]), array([1, 2]))
    """
    refuse_gradient("x", x)
    if axis is not None or not equal_nan or not (is_clean(x) or observe(unique_items.holds_numbers, x)):
        wanted = bool(return_index), bool(return_inverse), bool(return_counts)
        return opaque(unique_items.unique, x, wanted, axis, bool(equal_nan))
    require_plain_order("x", x)
    data, valid, time = column("x", x)
    site, arrays, _ = operands(device, x=data if valid is None else data[valid])
    values = arrays[0]
    inverse = site.result(values.shape) if return_inverse else None
    if values.ndim != 1:
        values = site.reshaped(values, (values.size,))
    keys = keys_of(as_dtype(values.dtype), time is not None)
    arguments = site, keys, values, return_index, None if inverse is None else flattened(inverse), return_counts
    found: AnyArray
    index: Foreign
    counts: Foreign
    if not values.shape[0]:
        found, index, counts = site.result((0,), as_dtype(values.dtype)), site.result((0,)), site.result((0,))
    elif values.shape[0] <= FEW_ROWS and not (site.device or return_index or return_inverse):
        (found, counts), index = _count_few(keys, values, bool(return_counts)), None
    else:
        found, index, counts = (values.shape[0] > FEW_ROWS and _by_hashing(*arguments)) or _by_sorting(*arguments)
    results = [timed(give(site, found), time)]
    if return_index:
        results.append(give(site, index if valid is None else np.flatnonzero(valid)[index]))
    if inverse is not None:
        results.append(give(site, inverse if valid is None else host_array(with_gaps, site.fetch(inverse), valid)))
    if return_counts:
        results.append(give(site, counts))
    return tuple(results) if len(results) > 1 else results[0]


def _count_few(keys: Keys, values: HostArray, is_counted: bool) -> tuple[HostArray, HostArray | None]:
    """Sorts and counts in one launch."""
    rows = values.shape[0]
    found, tallies = HOST.empty((rows,), as_dtype(values.dtype)), HOST.empty((1, 2 * rows), INT64)
    _sort_and_count.launch(1, found, tallies, HOST.empty((2, rows), UINT64), values, keys.of_equal, keys.value)
    count = HOST.read(tallies, -1)
    return HOST.fetch(found)[:count].copy(), HOST.fetch(tallies)[0, :count].copy() if is_counted else None


@kernel(bounds_check=False)
def _sort_and_count(
    found: KernelArray, tallies: KernelArray, scratch: KernelArray, values: KernelArray, key_of: KeyOf, value: ValueOf
) -> None:
    """`tallies` serves the sort, and is left with the counts and, at its end, how many there are."""
    ordered, run, head = scratch[0], 0, 0
    for i in range(len(values)):
        ordered[i] = key_of(values[i])
    settle(ordered, None, scratch[1:], tallies, np.array([0, len(values)]))
    for k in range(len(values)):
        found[np.uint64(run)], tallies[0, np.uint64(run)] = value(ordered[k]), k + 1 - head
        ends = int(_ends_run(ordered, k))
        run, head = run + ends, max(head, (k + 1) & -ends)
    tallies[0, -1] = run


@as_step
def _by_hashing(
    site: Site, keys: Keys, values: AnyArray, indexed: bool, inverse: AnyArray | None, counted: bool
) -> Any:
    """Gives up if the keys are many."""
    if not (coded := (_claim_and_count if site.device else _enter_and_count)(site, keys, values, inverse, counted)):
        return None
    firsts, counts = coded
    order = in_order(site, keys, found := taken(site, values, firsts))[1]
    if inverse is not None:
        renumber(site, inverse, order)
    index = taken(site, firsts, order) if indexed else None
    return taken(site, found, order), index, taken(site, counts, order) if counted else None


def _enter_and_count(
    site: Site, keys: Keys, values: AnyArray, inverse: AnyArray | None, counted: bool
) -> tuple[AnyArray, AnyArray] | None:
    """Gives the row where each key first appears, and if they are `counted` how often."""
    table, counts = hashing.Table(keys, True), np.zeros(0, np.int64)
    for codes in table.batches(site.fetch(values), None if inverse is None else site.fetch(inverse)):
        if table.count * _MANY_KEYS > len(values):
            return None
        if counted:
            counts = counts if table.count <= len(counts) else np.pad(counts, (0, 2 * table.count - len(counts)))
            counts_of(site, codes, counts[: table.count])
    return table.firsts, counts


def _claim_and_count(
    site: Site, keys: Keys, values: AnyArray, inverse: AnyArray | None, counted: bool
) -> tuple[AnyArray, AnyArray] | None:
    """As `_enter_and_count`, on a device."""
    codes = site.empty(values.shape, INT64) if inverse is None else inverse
    if (firsts := claimed(site, keys, values, True, codes, len(values) // _MANY_KEYS)) is None:
        return None
    return firsts, counts_of(site, codes, site.zeros(firsts.shape, INT64)) if counted else firsts


def _ends_run(ordered: KernelArray, k: int) -> Any:
    return (ordered[np.uint64(k)] != ordered[np.uint64(min(k + 1, len(ordered) - 1))]) | (k == len(ordered) - 1)


@kernel(bounds_check=False)
def _count_runs(runs: KernelArray, ordered: KernelArray, length: int) -> None:
    start, stop = global_id() * length, min((global_id() + 1) * length, len(ordered))
    inner = sum(int(ordered[np.uint64(k)] != ordered[np.uint64(k + 1)]) for k in range(start, stop - 1))
    runs[global_id()] = inner + int(_ends_run(ordered, stop - 1))


@kernel(bounds_check=False)
def _write_runs(
    found: KernelArray,
    index: KernelArray | None,
    inverse: KernelArray | None,
    counts: KernelArray | None,
    ordered: KernelArray,
    order: KernelArray,
    runs: KernelArray,
    length: int,
    value: ValueOf,
) -> None:
    """Each work-item writes the runs that end in its piece."""
    start, stop = global_id() * length, min((global_id() + 1) * length, len(ordered))
    run = runs[global_id()]
    if inverse is not None:
        for k in range(start, stop):
            inverse[np.uint64(order[k])] = run
            run += int(_ends_run(ordered, k))
    while stop > start and not _ends_run(ordered, stop - 1):
        stop -= 1
    run, head = runs[global_id()], start
    if start and stop > start and ordered[start - 1] == ordered[start]:
        head = np.searchsorted(ordered, ordered[start])
    for k in range(start, stop):  # a run's last row overwrites the others, which spares a branch
        found[np.uint64(run)] = value(ordered[np.uint64(k)])
        if index is not None:
            index[np.uint64(run)] = order[np.uint64(head)]
        if counts is not None:
            counts[np.uint64(run)] = k + 1 - head
        ends = int(_ends_run(ordered, k))
        run, head = run + ends, max(head, (k + 1) & -ends)


def _by_sorting(
    site: Site, keys: Keys, values: AnyArray, indexed: bool, inverse: AnyArray | None, counted: bool
) -> Any:
    ordered, order = in_order(site, keys, values, indexed or inverse is not None)
    length = FEW_ROWS if site.on_cores else 16
    runs = site.empty((-(-values.shape[0] // length),), INT64)
    _count_runs.launch(runs.shape[0], runs, ordered, length, device=site.device)
    shape = (site.read(scan(site, runs)),)
    found = site.result(shape, as_dtype(values.dtype))
    index, counts = site.result(shape) if indexed else None, site.result(shape) if counted else None
    arguments = found, index, inverse, counts, ordered, order, runs, length, keys.value
    _write_runs.launch(runs.shape[0], *arguments, device=site.device)
    return found, index, counts
