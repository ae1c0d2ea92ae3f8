"""Codes for a column in the host's memory, whatever it holds, and the order of its distinct keys."""

import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fetchadd import atomic
from fetchadd._arrays.columns import Categories, Column, Piece, Strings, Table, Text, Values, joined
from fetchadd._arrays.views import Foreign, HostArray, KernelArray
from fetchadd._kernel.arguments import as_array
from fetchadd._kernel.kernel import kernel
from fetchadd._kernel.site import HOST
from fetchadd._language.core import global_id
from fetchadd._model.dtypes import as_dtype, find_dtype
from fetchadd._ops.groups.codes import coded
from fetchadd._ops.groups.columns import ticks
from fetchadd._ops.groups.keys import keys_of
from fetchadd._ops.groups.strings import coded_strings, of_bytes

_NEVER = np.iinfo(np.int64).max


@dataclass
class Coding:
    codes: HostArray  # -1 for a missing key
    firsts: HostArray  # the row where each code first appears
    find_keys: Callable[[], HostArray]  # for each code, something that NumPy sorts as the keys are sorted

    def ranks(self) -> HostArray:
        ranks = np.empty(len(self.firsts), np.int64)
        ranks[np.argsort(self.find_keys(), kind="stable")] = np.arange(len(ranks))
        return ranks


def coding_of(name: str, column: Column) -> Coding:
    if isinstance(column, Text):
        codes, firsts = coded_strings(column.pieces)
        return Coding(codes, firsts, lambda: _as_bytes(column.pieces, firsts))
    if isinstance(column, Categories):
        return _of_categories(name, column)
    if isinstance(column, Table) or column.pieces[0].data.ndim != 1:
        raise ValueError(f"'{name}' is no single column, but columns must have one axis, and one length")
    data, valid = joined([(each.data, each.valid()) for each in column.pieces])
    codes, firsts = _of_array(name, data if valid is None else data[valid])
    if valid is not None:
        codes, firsts = with_gaps(codes, valid), np.flatnonzero(valid)[firsts]
    return Coding(codes, firsts, lambda: data[firsts])


def with_gaps(codes: HostArray, valid: HostArray) -> HostArray:
    whole = np.full(valid.shape, -1)
    whole[valid] = codes
    return whole


def _of_array(name: str, data: HostArray) -> tuple[HostArray, HostArray]:
    if data.dtype.char in "OTgG":  # long doubles too, whose padding may hold anything
        return _of_objects(data.tolist())
    if data.dtype.kind in "Mm" or find_dtype(data.dtype):
        numbers = as_array(name, ticks(data))[0]
        codes, firsts = coded(HOST, keys_of(as_dtype(numbers.dtype), data.dtype.kind in "Mm"), numbers)
        return HOST.fetch(codes), HOST.fetch(firsts)
    rows = of_bytes(canonical_bytes(name, data))
    if data.dtype.kind == "c":
        rows = rows._replace(rows=rows.rows._replace(mask=np.isnan(data)))
    return coded_strings([rows])


def canonical_bytes(name: str, data: HostArray) -> HostArray:
    """Makes a contiguous table whose rows have the same bytes where those of `data` are equal."""
    if data.dtype.names:
        return np.hstack([canonical_bytes(name, data[each]) for each in data.dtype.names])
    if data.dtype.kind in "OT" or (data.dtype.kind in "fc" and not find_dtype(data.real.dtype)):
        raise TypeError(f"'{name}' has the type {data.dtype}, which is not supported here")
    data = data + 0 if data.dtype.kind in "fc" else data  # which turns -0.0 into 0.0
    width = data.itemsize * int(np.prod(data.shape[1:]))
    return np.frombuffer(np.ascontiguousarray(data).reshape(-1).view(np.uint8), np.uint8).reshape(len(data), width)


def _of_objects(items: list[object]) -> tuple[HostArray, HostArray]:
    """They have no buffer, so only Python can compare them."""
    rows: dict[object, int] = {}
    first_rows = np.fromiter(map(rows.setdefault, items, range(len(items))), np.int64, len(items))
    firsts = np.array([row for key, row in rows.items() if not _is_missing(key)], np.int64)
    codes = np.full(len(items), -1)
    codes[firsts] = np.arange(len(firsts))
    return codes[first_rows], firsts


def _is_missing(key: Foreign) -> bool:
    return key is None or key is getattr(sys.modules.get("pandas"), "NA", None) or bool(key != key)


def _as_bytes(pieces: list[Strings], rows: HostArray) -> HostArray:
    """Reads the strings in some rows that rise. UTF-8 sorts as its characters do."""
    found, start = [], 0
    for piece, ends, buffers in pieces:
        own = rows[np.searchsorted(rows, start) : np.searchsorted(rows, start + len(piece.data))] - start
        start += len(piece.data)
        if ends is not None:
            whole = buffers[0].reshape(-1).data
            found += [bytes(whole[a:b]) for a, b in zip(piece.data[own].tolist(), ends[own].tolist(), strict=True)]
        for view in piece.data[own] if ends is None else ():
            length, _, buffer, first = view.tolist()
            found.append(
                view.tobytes()[4 : 4 + length] if length <= 12 else bytes(buffers[buffer][first : first + length])
            )
    return np.array(found, object)


def items_at(column: Column, rows: HostArray) -> HostArray:
    """Gives the strings or bytes in some rows as Python's objects, with None for a null."""
    assert isinstance(column, Text | Categories)
    found, start = np.full(len(rows), None), 0
    rising = rows[order := np.argsort(rows)]
    for k, piece in enumerate([each.rows for each in column.pieces] if isinstance(column, Text) else column.pieces):
        at = order[slice(*np.searchsorted(rising, [start, start + len(piece.data)]))]
        at = at if (valid := piece.valid()) is None else at[valid[rows[at] - start]]
        own, start = rows[at] - start, start + len(piece.data)
        if isinstance(column, Categories):
            found[at] = items_at(column.dictionaries[k], piece.data[own].astype(np.int64))
        else:
            items = _as_bytes([column.pieces[k]], own)
            found[at] = np.array([item.decode() for item in items], object) if column.is_utf8 else items
    return found


def _entry(indices: Piece, entries: KernelArray, i: int) -> int:
    """In a kernel: a row's category. The last of the `entries` is that of a null."""
    index = np.where(indices.has(i), np.uint64(np.int64(indices.data[i])), np.uint64(len(entries)))
    return int(entries[min(np.uint64(index), np.uint64(len(entries) - 1))])


@kernel(bounds_check=False)
def _find_firsts(firsts: KernelArray, indices: Piece, entries: KernelArray, base: int) -> None:
    atomic.min(firsts, np.uint64(_entry(indices, entries, global_id())), base + global_id())


@kernel(bounds_check=False)
def _translate(codes: KernelArray, indices: Piece, entries: KernelArray) -> None:
    codes[global_id()] = _entry(indices, entries, global_id())


def _of_categories(name: str, column: Categories) -> Coding:
    """Only the dictionaries' strings are read. Those of Arrow may differ between pieces, and hold repeats and nulls."""
    dictionaries = {id(each): each for each in column.dictionaries}
    together = coding_of(name, _end_to_end([*dictionaries.values()]))
    count, parts = len(together.firsts), np.split(together.codes, np.cumsum([*map(_length, dictionaries.values())]))
    entries = {key: np.append(np.where(e < 0, count, e), count) for key, e in zip(dictionaries, parts, strict=False)}
    starts, firsts = np.cumsum([0, *(len(each.data) for each in column.pieces)]).tolist(), np.full(count + 1, _NEVER)
    for piece, dictionary, start in zip(column.pieces, column.dictionaries, starts, strict=False):
        _find_firsts.launch(len(piece.data), firsts, piece, entries[id(dictionary)], start)
    used = np.argsort(firsts[:count])[: np.count_nonzero(firsts[:count] != _NEVER)]
    codes, code_of = np.empty(starts[-1], np.int64), np.full(count + 1, -1)
    code_of[used] = np.arange(len(used))
    entries = {key: code_of[each] for key, each in entries.items()}
    for piece, dictionary, start in zip(column.pieces, column.dictionaries, starts, strict=False):
        _translate.launch(len(piece.data), codes[start:], piece, entries[id(dictionary)])
    return Coding(codes, firsts[used], lambda: used if column.is_ordered else together.find_keys()[used])


def _length(column: Column) -> int:
    if isinstance(column, Table):
        return _length(column.columns[0])
    return sum(len(each.rows.data if isinstance(each, Strings) else each.data) for each in column.pieces)


def _end_to_end(columns: list[Foreign]) -> Column:
    if isinstance(first := columns[0], Table):
        return first
    pieces = [piece for each in columns for piece in each.pieces]
    if isinstance(first, Categories):
        return Categories(pieces, [e for each in columns for e in each.dictionaries], first.is_ordered)
    return Text(pieces, first.is_utf8) if isinstance(first, Text) else Values(pieces)
