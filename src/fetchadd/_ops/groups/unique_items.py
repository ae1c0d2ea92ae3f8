"""`unique` of what is no single number: strings, complex numbers, records and slices. It runs on the CPU."""

import operator

import numpy as np

from fetchadd._arrays.adapters import adapter_of
from fetchadd._arrays.columns import Categories, Column, Piece, Table, Values, flat, leaves
from fetchadd._arrays.frames import read
from fetchadd._arrays.views import Foreign, HostArray
from fetchadd._kernel.site import HOST
from fetchadd._model.dtypes import find_dtype
from fetchadd._ops.groups.codes import renumber
from fetchadd._ops.groups.columns import is_clean
from fetchadd._ops.groups.factorize import codes_of, keeps_periods, key_column, keys_at, source_of
from fetchadd._ops.groups.key_columns import canonical_bytes, coding_of
from fetchadd._ops.groups.ranks import counts_of
from fetchadd._ops.groups.strings import coded_strings, of_bytes
from fetchadd._ops.operands import give, operands


def holds_numbers(x: Foreign) -> bool:
    """Whether it holds real numbers or dates, and is of no subclass that the result must have too."""
    is_special = _is_of_a_subclass(x) or keeps_periods(x)
    return not is_special and (hasattr(x, "dask") or _is_numeric(read("x", x)))


def _is_of_a_subclass(x: Foreign) -> bool:
    return isinstance(x, np.ndarray) and type(x) not in (np.ndarray, np.memmap) and not hasattr(x, "mask")


def _is_numeric(column: Column) -> bool:
    if isinstance(column, Table):
        return all(map(_is_numeric, leaves(column)))
    if isinstance(column, Categories):
        return _is_numeric(column.dictionaries[0])
    dtype = column.pieces[0].data.dtype if isinstance(column, Values) else np.dtype(object)
    return dtype.kind in "Mm" or find_dtype(dtype) is not None


def unique(x: Foreign, wanted: tuple[bool, bool, bool], axis: int | None, equal_nan: bool) -> Foreign:
    """`wanted` says whether to give the index, the inverse and the counts."""
    source = source_of("x", x)
    column = key_column("x", source)
    if isinstance(column, Table):
        data, valid = flat("x", column)
        column = read("x", source := data if valid is None else np.ma.masked_array(data, ~valid))
    whole = column.pieces[0] if isinstance(column, Values) and len(column.pieces) == 1 else Piece(np.zeros(1))
    axis = None if axis is None else np.lib.array_utils.normalize_axis_index(operator.index(axis), whole.data.ndim)
    if axis is not None and whole.data.ndim > 1:
        if whole.valid() is not None:
            raise TypeError("'x' holds nulls, so its slices cannot be compared; fill or drop them")
        codes, firsts = _of_slices(np.moveaxis(whole.data, axis, 0))
        found = np.take(source if isinstance(source, np.ndarray) else whole.data, firsts, axis)
    else:
        if whole.data.ndim != 1:
            source = (
                np.ma.masked_array(whole.data, whole.mask).ravel() if whole.mask is not None else whole.data.ravel()
            )
            column = read("x", source)
        codes, firsts = _of_elements(column, equal_nan)
        found = source[firsts] if _is_of_a_subclass(source) else keys_at("x", source, column, firsts)
        codes = codes.reshape(whole.data.shape) if whole.data.ndim != 1 else codes
    counts = counts_of(HOST, codes.ravel(), np.zeros(len(firsts), np.int64)) if wanted[2] else None
    results: list[Foreign] = [
        found,
        *(each for each, is_wanted in zip((firsts, codes, counts), wanted, strict=True) if is_wanted),
    ]
    if is_clean(x) and not adapter_of(x).holds_columns(x):
        site = operands(None, x=x).site
        results = [give(site, each) for each in results]
    return tuple(results) if len(results) > 1 else results[0]


def _of_elements(column: Column, equal_nan: bool) -> tuple[HostArray, HostArray]:
    """NaN is no null here, and comes last."""
    codes, firsts = codes_of([coding_of("x", column)], True, True, ["x"])
    if not isinstance(column, Values) or codes.min(initial=0) == 0:
        return codes, firsts
    rows = np.flatnonzero(np.concatenate([*map(_is_nan, column.pieces)]))
    codes[rows] = len(firsts) + (0 if equal_nan else np.arange(len(rows)))
    return codes, np.append(firsts, rows[:1] if equal_nan else rows)


def _is_nan(piece: Piece) -> HostArray:
    if piece.data.dtype.kind in "fcMm":
        found: HostArray = np.isnan(piece.data)
    else:
        found = np.array([isinstance(each, float) and each != each for each in piece.data.tolist()], bool)
    return found if (valid := piece.valid()) is None else found & valid


def _of_slices(slices: HostArray) -> tuple[HostArray, HostArray]:
    """As in NumPy, one that holds NaN equals no other."""
    rows = slices.reshape(len(slices), int(np.prod(slices.shape[1:])))
    table = canonical_bytes("x", rows)
    if rows.dtype.kind in "fcMm" and (has_nan := np.isnan(rows).any(1)).any():
        table = np.hstack([table, canonical_bytes("x", has_nan * np.arange(1, len(rows) + 1))])
    codes, firsts = coded_strings([of_bytes(table)])
    distinct = rows[firsts]
    fields = [each[name] for each in distinct.T for name in each.dtype.names] if rows.dtype.names else distinct.T
    order = np.lexsort(fields[::-1]) if rows.shape[1] else np.arange(len(firsts))
    renumber(HOST, codes, order)
    return codes, firsts[order]
