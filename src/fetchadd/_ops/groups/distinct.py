"""`factorize` and `unique`."""

from functools import cache
from typing import Any

import numpy as np

from fetchadd._arrays.frames import require_plain_order
from fetchadd._arrays.views import AnyArray, Foreign, HostArray, KernelArray, flattened, sliced
from fetchadd._kernel.arguments import Where, refuse_gradient
from fetchadd._kernel.kernel import Kernel, kernel
from fetchadd._kernel.site import HOST, Site
from fetchadd._language.core import global_id
from fetchadd._model.dtypes import INT64, UINT64, as_dtype
from fetchadd._ops.groups.columns import Column, column, timed
from fetchadd._ops.groups.hashing import FEW_ROWS, Table, of_few
from fetchadd._ops.groups.keys import NOT_A_TIME, KeyOf, Keys, ValueOf, keys_of, taken
from fetchadd._ops.groups.ranks import counts_of
from fetchadd._ops.groups.splitting import in_order, settle
from fetchadd._ops.operands import give, operands
from fetchadd._ops.scanning import scan
from fetchadd._plan.tracing import as_step, step

_PAIRS = keys_of(INT64, True)  # so that a pair with a missing part can be missing too
_MANY_KEYS = 16  # sorting beats hashing if there is a key for every so many rows


def factorize(keys: Any, sort: bool = False, *, device: Where = None) -> tuple[Any, Any]:
    """A code for each key, and the distinct keys that the codes stand for, in the order of their first appearance.

    NaN, NaT and masked keys get -1. `keys` may be a tuple of columns, and then so are the distinct keys.
    Replaces `pandas.factorize`.

    >>> import fetchadd as fa
    >>> fa.factorize([70, 30, 70])
    (array([0, 1, 0]), array([70, 30]))
    """
    several = keys.__class__ is tuple and bool(keys) and not np.isscalar(keys[0])
    names = [f"keys[{k}]" for k in range(len(keys))] if several else ["keys"]
    given = tuple(keys) if several else [keys]
    for name, each in zip(names, given, strict=True):
        refuse_gradient(name, each)
        if sort:
            require_plain_order(name, each)
    columns = [*map(column, names, given)]
    site, arrays, _ = operands(device, **{name: each.data for name, each in zip(names, columns, strict=True)})
    valid = None
    for name, array, each in zip(names, arrays, columns, strict=True):
        if array.shape != arrays[0].shape[:1] or not array.ndim:
            raise ValueError(f"'{name}' has the shape {array.shape}, but columns must have one axis, and one length")
        valid = valid if each.valid is None else each.valid if valid is None else valid & each.valid
    if valid is not None:
        arrays = [site.fetch(each)[valid] for each in arrays]
    kinds = [keys_of(as_dtype(array.dtype), each.time is not None) for array, each in zip(arrays, columns, strict=True)]
    # As one step, a long job frees each column's scratch before it takes the next one's.
    work = _code_columns if arrays[0].shape[0] <= FEW_ROWS else as_step(_code_columns)
    codes, firsts = work(site, kinds, arrays, bool(sort))
    uniques = [_keys_given(site, taken(site, e, firsts), each) for e, each in zip(arrays, columns, strict=True)]
    return give(site, _with_gaps(site, codes, valid)), tuple(uniques) if several else uniques[0]


def _code_columns(site: Site, kinds: list[Keys], arrays: list[AnyArray], sort: bool) -> tuple[AnyArray, AnyArray]:
    """As `coded`, for keys that have several columns."""
    codes, firsts = coded(site, kinds[0], arrays[0])
    for kind, array in zip(kinds[1:], arrays[1:], strict=True):
        codes, firsts = paired(site, codes, firsts.shape[0], *coded(site, kind, array))
    if sort and firsts.shape[0]:
        order: Any = None
        for kind, array in zip(kinds[::-1], arrays[::-1], strict=True):
            step = in_order(site, kind, taken(site, array, firsts))[1]
            firsts, order = taken(site, firsts, step), step if order is None else taken(site, order, step)
        _renumber(site, codes, order)
    return codes, firsts


def _keys_given(site: Site, keys: AnyArray, source: Column) -> Foreign:
    """Keys that the caller's library would narrow, as JAX would those of a NumPy column, stay NumPy's."""
    dtype = as_dtype(keys.dtype)
    return timed(give(site, keys) if site.adapter.result_type(dtype) is dtype else site.fetch(keys), source.time)


def coded(site: Site, keys: Keys, values: AnyArray, keeps_missing: bool = False) -> tuple[AnyArray, AnyArray]:
    """The codes as a result, and the row where each first appears."""
    if not site.device and values.shape[0] <= FEW_ROWS:
        return of_few(keys, values, keeps_missing)
    return step(_code_in_batches, site, keys, values, keeps_missing)


def _code_in_batches(site: Site, keys: Keys, values: AnyArray, keeps_missing: bool) -> tuple[AnyArray, AnyArray]:
    table, codes = Table(site, keys, keeps_missing), site.result(values.shape)
    for _ in table.batches(values, codes):
        pass
    return codes, table.firsts


@kernel(bounds_check=False)
def _pair(inner: KernelArray, outer: KernelArray, outers: int, inners: int) -> None:
    a, b = np.int64(outer[global_id()]), inner[global_id()]
    inner[global_id()] = np.where((np.uint64(a) < np.uint64(outers)) & (b >= 0), a * inners + b, NOT_A_TIME)


def paired(
    site: Site, outer: AnyArray, outers: int, inner: AnyArray, inner_firsts: AnyArray
) -> tuple[AnyArray, AnyArray]:
    """As `coded`, for pairs of codes. It uses `inner` as scratch memory."""
    if outers * inner_firsts.shape[0] >= 1 << 63:
        raise ValueError(
            "the numbers of distinct keys in two columns multiply to 2**63 or more, which is past the limit"
        )
    _pair.launch(inner.shape[0], inner, outer, outers, inner_firsts.shape[0], device=site.device)
    return coded(site, _PAIRS, inner)


@kernel(bounds_check=False)
def _invert(ranks: KernelArray, order: KernelArray) -> None:
    ranks[order[global_id()]] = global_id()


@kernel(bounds_check=False)
def _recode(codes: KernelArray, ranks: KernelArray) -> None:
    if codes[global_id()] >= 0:
        codes[global_id()] = ranks[np.uint64(codes[global_id()])]


def _renumber(site: Site, codes: AnyArray, order: AnyArray) -> None:
    _invert.launch(order.shape[0], ranks := site.empty(order.shape, INT64), order, device=site.device)
    _recode.launch(codes.shape[0], codes, ranks, device=site.device)


def _with_gaps(site: Site, codes: AnyArray, valid: HostArray | None) -> Any:
    if valid is None:
        return codes
    whole = HOST.fetch(HOST.full(valid.shape, INT64, -1))
    whole[valid] = site.fetch(codes)
    return whole


def unique(
    x: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    *,
    device: Where = None,
) -> Any:
    """The distinct values in order; then, as asked, where each first appears, which each element is, and how often.

    Masked values are left out, and have -1 in the inverse. Replaces `np.unique`.

    >>> import fetchadd as fa
    >>> fa.unique([70, 30, 70], return_counts=True)
    (array([30, 70]), array([1, 2]))
    """
    refuse_gradient("x", x)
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
        results.append(give(site, _with_gaps(site, inverse, valid)))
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
    table, counts = Table(site, keys, True), site.zeros((0,), INT64)
    for codes in table.batches(values, inverse):
        if table.count * _MANY_KEYS > len(values):
            return None
        if counted:
            if table.count > len(counts):
                counts, fewer = site.zeros((2 * table.count,), INT64), counts
                site.copy(fewer, sliced(counts, [slice(len(fewer))]))
            counts_of(site, codes, sliced(counts, [slice(table.count)]))
    order = in_order(site, keys, found := taken(site, values, table.firsts))[1]
    if inverse is not None:
        _renumber(site, inverse, order)
    index = taken(site, table.firsts, order) if indexed else None
    return taken(site, found, order), index, taken(site, counts, order) if counted else None


def _ends_run(ordered: KernelArray, k: int) -> Any:
    return (ordered[np.uint64(k)] != ordered[np.uint64(min(k + 1, len(ordered) - 1))]) | (k == len(ordered) - 1)


@kernel(bounds_check=False)
def _count_runs(runs: KernelArray, ordered: KernelArray, length: int) -> None:
    start, stop = global_id() * length, min((global_id() + 1) * length, len(ordered))
    inner = sum(int(ordered[np.uint64(k)] != ordered[np.uint64(k + 1)]) for k in range(start, stop - 1))
    runs[global_id()] = inner + int(_ends_run(ordered, stop - 1))


@cache
def _run_writer(keys: Keys) -> Kernel:
    value = keys.value

    @kernel(bounds_check=False)
    def write(
        found: KernelArray,
        index: KernelArray | None,
        inverse: KernelArray | None,
        counts: KernelArray | None,
        ordered: KernelArray,
        order: KernelArray,
        runs: KernelArray,
        length: int,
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

    return write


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
    arguments = found, index, inverse, counts, ordered, order, runs, length
    _run_writer(keys).launch(runs.shape[0], *arguments, device=site.device)
    return found, index, counts
