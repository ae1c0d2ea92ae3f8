"""`factorize` and `unique`."""

from functools import cache
from typing import Any

import numpy as np

from fetchadd._arrays.frames import Foreign, require_plain_order
from fetchadd._arrays.views import AnyArray, flattened, is_contiguous, sliced
from fetchadd._backends.device import Device
from fetchadd._kernel.arguments import refuse_gradient
from fetchadd._kernel.kernel import Kernel, kernel
from fetchadd._language.core import global_id
from fetchadd._model.dtypes import INT64, as_dtype, find_dtype
from fetchadd._ops.call import Call
from fetchadd._ops.groups.columns import Column, column, timed
from fetchadd._ops.groups.hashing import FEW_ROWS, Table, of_few
from fetchadd._ops.groups.keys import NOT_A_TIME, Keys, keys_of, taken
from fetchadd._ops.groups.ranks import counts_of
from fetchadd._ops.groups.splitting import in_order, settle
from fetchadd._ops.scanning import scan

_PAIRS = keys_of(INT64, True)  # so that a pair with a missing part can be missing too
_MANY_KEYS = 16  # sorting beats hashing if there is a key for every so many rows


def _if_few(x: Any) -> Keys | None:
    """The keys of a clean array that is so small that one launch should do all the work."""
    is_few = type(x) is np.ndarray and x.ndim == 1 and 0 < len(x) <= FEW_ROWS and x.dtype.isnative and x.flags.aligned
    return keys_of(dtype) if is_few and (dtype := find_dtype(x.dtype)) else None


def factorize(keys: Any, sort: bool = False, *, device: Device | str | None = None) -> tuple[Any, Any]:
    """A code for each key, and the distinct keys that the codes stand for, in the order of their first appearance.

    NaN, NaT and masked keys get -1. `keys` may be a tuple of columns, and then so are the distinct keys.
    Replaces `pandas.factorize`.

    >>> import fetchadd as fa
    >>> fa.factorize([70, 30, 70])
    (array([0, 1, 0]), array([70, 30]))
    """
    if not (sort or device) and (kind := _if_few(keys)):
        codes, firsts = of_few(kind, keys, False)
        return codes, keys[firsts]
    several = type(keys) is tuple and bool(keys) and not np.isscalar(keys[0])
    names = [f"keys[{k}]" for k in range(len(keys))] if several else ["keys"]
    given = keys if several else [keys]
    for name, each in zip(names, given, strict=True):
        refuse_gradient(name, each)
        if sort:
            require_plain_order(name, each)
    columns = [*map(column, names, given)]
    call = Call(device, **{name: each.data for name, each in zip(names, columns, strict=True)})
    arrays, valid = call.arrays, None
    for name, array, each in zip(names, arrays, columns, strict=True):
        if array.shape != arrays[0].shape[:1] or not array.ndim:
            raise ValueError(f"'{name}' has the shape {array.shape}, but columns must have one axis, and one length")
        valid = valid if each.valid is None else each.valid if valid is None else valid & each.valid
    if valid is not None:
        arrays = [call.fetch(each)[valid] for each in arrays]
    kinds = [keys_of(as_dtype(array.dtype), each.time is not None) for array, each in zip(arrays, columns, strict=True)]
    codes, firsts = coded(call, kinds[0], arrays[0])
    for kind, array in zip(kinds[1:], arrays[1:], strict=True):
        codes, firsts = paired(call, codes, len(firsts), *coded(call, kind, array))
    if sort and len(firsts):
        order = None
        for kind, array in zip(kinds[::-1], arrays[::-1], strict=True):
            step = in_order(call, kind, taken(call, array, firsts))[1]
            firsts, order = taken(call, firsts, step), step if order is None else taken(call, order, step)
        _renumber(call, codes, order)
    uniques = [_keys_given(call, taken(call, e, firsts), each) for e, each in zip(arrays, columns, strict=True)]
    return call.give(_with_gaps(call, codes, valid)), tuple(uniques) if several else uniques[0]


def _keys_given(call: Call, keys: AnyArray, source: Column) -> Foreign:
    """Keys that the caller's library would narrow, as JAX would those of a NumPy column, stay NumPy's."""
    dtype = as_dtype(keys.dtype)
    return timed(call.give(keys) if call.library.result_type(dtype) is dtype else call.fetch(keys), source.time)


def coded(call: Call, keys: Keys, values: Any, keeps_missing: bool = False) -> tuple[Any, Any]:
    """The codes as a result, and the row where each first appears."""
    if not call.device and len(values) <= FEW_ROWS:
        return of_few(keys, values, keeps_missing)
    table, codes = Table(call, keys, keeps_missing), call.result(values.shape)
    for _ in table.batches(values, codes):
        pass
    return codes, table.firsts


@kernel(bounds_check=False)
def _pair(inner: Any, outer: Any, outers: int, inners: int) -> None:
    a, b = np.int64(outer[global_id()]), inner[global_id()]
    inner[global_id()] = np.where((np.uint64(a) < np.uint64(outers)) & (b >= 0), a * inners + b, NOT_A_TIME)


def paired(call: Call, outer: Any, outers: int, inner: Any, inner_firsts: Any) -> tuple[Any, Any]:
    """As `coded`, for pairs of codes. It uses `inner` as scratch memory."""
    if outers * len(inner_firsts) >= 1 << 63:
        raise ValueError(
            "the numbers of distinct keys in two columns multiply to 2**63 or more, which is past the limit"
        )
    _pair.launch(len(inner), inner, outer, outers, len(inner_firsts), device=call.device)
    return coded(call, _PAIRS, inner)


@kernel(bounds_check=False)
def _invert(ranks: Any, order: Any) -> None:
    ranks[order[global_id()]] = global_id()


@kernel(bounds_check=False)
def _recode(codes: Any, ranks: Any) -> None:
    if codes[global_id()] >= 0:
        codes[global_id()] = ranks[np.uint64(codes[global_id()])]


def _renumber(call: Call, codes: Any, order: Any) -> None:
    _invert.launch(len(order), ranks := call.empty(order.shape, INT64), order, device=call.device)
    _recode.launch(len(codes), codes, ranks, device=call.device)


def _with_gaps(call: Call, codes: Any, valid: Any) -> Any:
    if valid is None:
        return codes
    whole = np.full(valid.shape, -1)
    whole[valid] = call.fetch(codes)
    return whole


def unique(
    x: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    *,
    device: Device | str | None = None,
) -> Any:
    """The distinct values in order; then, as asked, where each first appears, which each element is, and how often.

    Masked values are left out, and have -1 in the inverse. Replaces `np.unique`.

    >>> import fetchadd as fa
    >>> fa.unique([70, 30, 70], return_counts=True)
    (array([30, 70]), array([1, 2]))
    """
    if not (return_index or return_inverse or device) and (kind := _if_few(x)):
        few, tallies = np.empty(len(x), x.dtype), np.empty((1, 2 * len(x)), np.int64)
        _few_counter(kind)._launch_vouched(1, (few, tallies, np.empty((2, len(x)), np.uint64), x))
        few.resize(tallies.item(-1), refcheck=False)
        return (few, tallies[0, : len(few)].copy()) if return_counts else few
    refuse_gradient("x", x)
    require_plain_order("x", x)
    data, valid, time = column("x", x)
    call = Call(device, x=data if valid is None else data[valid])
    values = call.arrays[0]
    inverse = call.result(values.shape) if return_inverse else None
    if values.ndim != 1:
        values = flattened(values if is_contiguous(values) else call.copy(values))
    keys = keys_of(as_dtype(values.dtype), time is not None)
    arguments = call, keys, values, return_index, None if inverse is None else flattened(inverse), return_counts
    if not len(values):
        found, index, counts = call.result((0,), as_dtype(values.dtype)), call.result((0,)), call.result((0,))
    else:
        found, index, counts = (len(values) > FEW_ROWS and _by_hashing(*arguments)) or _by_sorting(*arguments)
    results = [timed(call.give(found), time)]
    if return_index:
        results.append(call.give(index if valid is None else np.flatnonzero(valid)[index]))
    if return_inverse:
        results.append(call.give(_with_gaps(call, inverse, valid)))
    if return_counts:
        results.append(call.give(counts))
    return tuple(results) if len(results) > 1 else results[0]


@cache
def _few_counter(keys: Keys) -> Kernel:
    key_of, value = keys.of_equal, keys.value

    @kernel(bounds_check=False)
    def count(found: Any, tallies: Any, scratch: Any, values: Any) -> None:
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

    return count


def _by_hashing(call: Call, keys: Keys, values: Any, indexed: bool, inverse: Any, counted: bool) -> Any:
    """Gives up if the keys are many."""
    table, counts = Table(call, keys, True), call.zeros((0,), INT64)
    for codes in table.batches(values, inverse):
        if table.count * _MANY_KEYS > len(values):
            return None
        if counted:
            if table.count > len(counts):
                counts, fewer = call.zeros((2 * table.count,), INT64), counts
                call.copy(fewer, sliced(counts, [slice(len(fewer))]))
            counts_of(call, codes, sliced(counts, [slice(table.count)]))
    order = in_order(call, keys, found := taken(call, values, table.firsts))[1]
    if inverse is not None:
        _renumber(call, inverse, order)
    index = taken(call, table.firsts, order) if indexed else None
    return taken(call, found, order), index, taken(call, counts, order) if counted else None


def _ends_run(ordered: Any, k: int) -> Any:
    return (ordered[np.uint64(k)] != ordered[np.uint64(min(k + 1, len(ordered) - 1))]) | (k == len(ordered) - 1)


@kernel(bounds_check=False)
def _count_runs(runs: Any, ordered: Any, length: int) -> None:
    start, stop = global_id() * length, min((global_id() + 1) * length, len(ordered))
    inner = sum(int(ordered[np.uint64(k)] != ordered[np.uint64(k + 1)]) for k in range(start, stop - 1))
    runs[global_id()] = inner + int(_ends_run(ordered, stop - 1))


@cache
def _run_writer(keys: Keys) -> Kernel:
    value = keys.value

    @kernel(bounds_check=False)
    def write(
        found: Any, index: Any, inverse: Any, counts: Any, ordered: Any, order: Any, runs: Any, length: int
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


def _by_sorting(call: Call, keys: Keys, values: Any, indexed: bool, inverse: Any, counted: bool) -> Any:
    ordered, order = in_order(call, keys, values, indexed or inverse is not None)
    length = FEW_ROWS if call.on_cores else 16
    runs = call.empty((-(-len(values) // length),), INT64)
    _count_runs.launch(len(runs), runs, ordered, length, device=call.device)
    shape = (int(call.fetch(scan(call, runs))[0]),)
    found = call.result(shape, as_dtype(values.dtype))
    index, counts = call.result(shape) if indexed else None, call.result(shape) if counted else None
    _run_writer(keys).launch(len(runs), found, index, inverse, counts, ordered, order, runs, length, device=call.device)
    return found, index, counts
