"""`factorize`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fetchadd._arrays.columns import Categories, Column, Text, Values, flat
from fetchadd._arrays.frames import is_only_arrow, read, taken_from, unwrapped
from fetchadd._arrays.views import AnyArray, Foreign, HostArray
from fetchadd._kernel.arguments import Where, refuse_gradient
from fetchadd._kernel.site import HOST, Site
from fetchadd._model.dtypes import as_dtype, find_dtype
from fetchadd._ops.groups.codes import coded, combined, renumber
from fetchadd._ops.groups.columns import is_clean
from fetchadd._ops.groups.hashing import FEW_ROWS
from fetchadd._ops.groups.key_columns import Coding, coding_of, items_at
from fetchadd._ops.groups.keys import Keys, keys_of, taken
from fetchadd._ops.operands import give, on_host, operands
from fetchadd._plan.tracing import as_step, observe, opaque


def factorize(
    keys: Foreign, sort: bool = False, use_na_sentinel: bool = True, *, device: Where = None
) -> tuple[Foreign, Foreign]:
    """A code for each key, and the distinct keys that the codes stand for, in the order of their first appearance.

    NaN, NaT and nulls get -1, or with `use_na_sentinel=False` a code of their own.
    `keys` may be a tuple of columns, and then so are the distinct keys. Replaces `pandas.factorize`.

    >>> import fetchadd as fa
    >>> fa.factorize([70, 30, 70])
    (array([0, 1, 0]), array([70, 30]))
    """
    several = keys.__class__ is tuple and bool(keys) and not np.isscalar(keys[0])
    names = [f"keys[{k}]" for k in range(len(keys))] if several else ["keys"]
    given = tuple(keys) if several else (keys,)
    for name, each in zip(names, given, strict=True):
        refuse_gradient(name, each)
    if not all(is_clean(each) or observe(_is_list_of_numbers, each) for each in given):
        return opaque(_of_columns, names, given, several, bool(sort), bool(use_na_sentinel))
    site, arrays, _ = operands(device, **dict(zip(names, given, strict=True)))
    _require_one_length(names, [each.shape for each in arrays])
    kinds = [keys_of(as_dtype(each.dtype)) for each in arrays]
    # As one step, a long job frees each column's scratch before it takes the next one's.
    work = _of_numbers if arrays[0].shape[0] <= FEW_ROWS else as_step(_of_numbers)
    codes, firsts = work(site, kinds, arrays, bool(sort), not use_na_sentinel)
    uniques = [_keys_given(site, taken(site, each, firsts)) for each in arrays]
    return give(site, codes), tuple(uniques) if several else uniques[0]


def _is_list_of_numbers(value: Foreign) -> bool:
    return type(value) in (list, tuple, range) and {*map(type, value)} <= {int, float, bool}


def _require_one_length(names: Sequence[str], shapes: Sequence[tuple[int, ...]]) -> None:
    for name, shape in zip(names, shapes, strict=True):
        if not shape or shape != shapes[0][:1]:
            raise ValueError(f"'{name}' has the shape {shape}, but columns must have one axis, and one length")


def _of_numbers(
    site: Site, kinds: list[Keys], arrays: list[AnyArray], sort: bool, keeps_missing: bool
) -> tuple[AnyArray, AnyArray]:
    """As `coded`, for keys that have several columns."""
    codes, firsts = coded(site, kinds[0], arrays[0], keeps_missing)
    if len(arrays) > 1:
        others = (coded(site, *each, keeps_missing) for each in zip(kinds[1:], arrays[1:], strict=True))
        codes, firsts = combined(site, codes, firsts.shape[0], ((own, at.shape[0]) for own, at in others))
    if sort and firsts.shape[0]:
        from fetchadd._ops.groups.splitting import in_order

        order: Foreign = None
        for kind, array in zip(kinds[::-1], arrays[::-1], strict=True):
            moves = in_order(site, kind, taken(site, array, firsts))[1]
            firsts, order = taken(site, firsts, moves), moves if order is None else taken(site, order, moves)
        renumber(site, codes, order)
    return codes, firsts


def _keys_given(site: Site, keys: AnyArray) -> Foreign:
    """Keys that the caller's library would narrow, as JAX would those of a NumPy column, stay NumPy's."""
    dtype = as_dtype(keys.dtype)
    return give(site, keys) if site.adapter.result_type(dtype) is dtype else site.fetch(keys)


def _of_columns(
    names: list[str], given: Sequence[Foreign], several: bool, sort: bool, has_sentinel: bool
) -> tuple[Foreign, Foreign]:
    """For keys of which some are more than numbers. This runs on the CPU, where those are."""
    sources = [source_of(name, each) for name, each in zip(names, given, strict=True)]
    columns = [key_column(name, each) for name, each in zip(names, sources, strict=True)]
    codes, firsts = codes_of([*map(coding_of, names, columns)], sort, has_sentinel, names)
    uniques = [keys_at(*each, firsts) for each in zip(names, sources, columns, strict=True)]
    return codes, tuple(uniques) if several else uniques[0]


def source_of(name: str, value: Foreign) -> Foreign:
    """Gives what the distinct keys are picked from. NumPy would make strings of any NaN among strings."""
    if isinstance(value, list | tuple) and any(isinstance(each, str | bytes) for each in value):
        is_plain = len({*map(type, value)}) == 1 and not any(each[-1:] in ("\0", b"\0") for each in value)
        return np.array(value, None if is_plain else object)
    return on_host(name, value) if is_clean(value) else unwrapped(value)


def key_column(name: str, source: Foreign) -> Column:
    if _holds_periods(source):  # whose numbers are quicker to get than their dates
        return read(name, (source.array if hasattr(source, "array") else source).asi8.view("M8[ns]"))
    column = read(name, source)
    is_of_pandas = hasattr(getattr(source, "dtype", None), "ordered")  # which sorts any categories by their order
    return replace(column, is_ordered=True) if is_of_pandas and isinstance(column, Categories) else column


def _holds_periods(source: Foreign) -> bool:
    return hasattr(getattr(source, "dtype", None), "freq")


def keeps_periods(source: Foreign) -> bool:
    """Whether it holds periods, as pandas does or as Arrow's extension."""
    dtype = source.dtype if hasattr(source, "dtype") else getattr(source, "type", None)
    return _holds_periods(source) or (not isinstance(dtype, np.dtype) and _is_period_type(dtype))


def _is_period_type(dtype: Foreign) -> bool:
    if hasattr(dtype, "ext_name"):  # as polars has it
        return bool(dtype.ext_name() == "pandas.period")
    return getattr(getattr(dtype, "pyarrow_dtype", dtype), "extension_name", None) == "pandas.period"


def _holds_text(column: Column) -> bool:
    return _holds_text(column.dictionaries[0]) if isinstance(column, Categories) else isinstance(column, Text)


def codes_of(
    codings: list[Coding], sort: bool, has_sentinel: bool, names: Sequence[str]
) -> tuple[HostArray, HostArray]:
    """Gives the codes of rows that have a key in each coding, and the row where each first appears."""
    _require_one_length(names, [each.codes.shape for each in codings])
    parts = [_with_ranks(each, sort, has_sentinel) for each in codings]
    codes, firsts, _ = parts[0]
    if len(parts) > 1:
        others = ((own.copy() if sort else own, len(at)) for own, at, _ in parts[1:])
        codes, firsts = map(HOST.fetch, combined(HOST, codes, len(firsts), others))
    if sort:
        order = np.lexsort([ranks[own[firsts]] for own, _, ranks in parts[::-1]])
        renumber(HOST, codes, order)
        firsts = firsts[order]
    return codes, firsts


def _with_ranks(coding: Coding, sort: bool, has_sentinel: bool) -> tuple[HostArray, HostArray, HostArray]:
    """Gives codes, first rows, and each code's rank if they are to be sorted. A missing key ranks last."""
    codes, firsts, ranks = coding.codes, coding.firsts, coding.ranks() if sort else coding.firsts
    if has_sentinel or not len(codes) or codes[row := codes.argmin()] >= 0:
        return codes, firsts, ranks
    code, count = np.searchsorted(firsts, row), len(firsts)
    moved = np.append(np.arange(count) + (np.arange(count) >= code), code)
    return moved[codes], np.insert(firsts, code, row), np.insert(ranks, code, count)


def keys_at(name: str, source: Foreign, column: Column, rows: HostArray) -> Foreign:
    """Numbers and dates come back as NumPy's, with a mask if one is null, and all else as the caller's kind."""
    dtype = column.pieces[0].data.dtype if isinstance(column, Values) else np.dtype(object)
    if is_only_arrow(source):
        if _holds_text(column):
            return items_at(column, rows)
    elif keeps_periods(source) or not (dtype.kind in "Mm" or find_dtype(dtype)):
        return taken_from(source, rows)
    data, valid = flat(name, column)
    return data[rows] if valid is None or valid[rows].all() else np.ma.masked_array(data[rows], ~valid[rows])
