"""Columns as they lie in memory: in pieces, with nulls, as strings or as codes, alone or as a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fetchadd._arrays.views import Foreign, HostArray


class Piece(NamedTuple):
    """Some neighbouring rows. A kernel can take it, and what `data` holds for a null means nothing."""

    data: Foreign
    mask: HostArray | None = None  # true for a null, as NumPy and pandas have it
    bits: HostArray | None = None  # set for a row that is no null, as Arrow has it
    first_bit: int = 0

    def has(self, at: Foreign) -> Foreign:
        """For a kernel: whether a row is no null."""
        if self.mask is not None:
            return not self.mask[at]
        if self.bits is not None:
            bit = np.uint64(np.int64(at) + self.first_bit)
            return np.uint64(self.bits[bit >> np.uint64(3)]) >> (bit & np.uint64(7)) & np.uint64(1) != 0
        return True

    def valid(self) -> HostArray | None:
        """Which rows are no nulls, if any is one."""
        if self.mask is not None:
            return ~self.mask if self.mask.any() else None
        found = None if self.bits is None else unpacked(self.bits, self.first_bit, len(self.data))
        return None if found is None or found.all() else found

    def rows(self, start: int, stop: int) -> "Piece":
        mask = None if self.mask is None else self.mask[start:stop]
        return Piece(self.data[start:stop], mask, self.bits, self.first_bit + start)


def unpacked(bits: HostArray, first: int, count: int) -> HostArray:
    return np.unpackbits(bits[first // 8 :], count=first % 8 + count, bitorder="little")[first % 8 :].view(bool)


def of_valid(data: HostArray, valid: HostArray | None) -> Piece:
    return Piece(data, None if valid is None else ~valid)


@dataclass
class Values:
    """What NumPy has a type for, in at least one piece."""

    pieces: list[Piece]
    is_as_given: bool = True  # `np.asarray` of the source has the same values


class Strings(NamedTuple):
    """A piece of strings. Its `rows` have where each starts, or else Arrow's views as rows of four int32."""

    rows: Piece
    ends: HostArray | None
    buffers: list[HostArray]  # of bytes


@dataclass
class Text:
    pieces: list[Strings]
    is_utf8: bool  # or else bytes


@dataclass
class Categories:
    pieces: list[Piece]  # of indices, of which a negative one is a null
    dictionaries: "list[Column]"  # one for each piece, which may be the same for several
    is_ordered: bool  # the dictionary's order is that of the categories


@dataclass
class Table:
    """What NumPy would stack along `axis`."""

    columns: "Sequence[Column]"
    axis: int = 1


Column = Values | Text | Categories | Table
Flat = tuple[HostArray, HostArray | None]  # the values, and which are no nulls if any is one


def leaves(column: Column) -> list[Column]:
    return [leaf for each in column.columns for leaf in leaves(each)] if isinstance(column, Table) else [column]


def flat(name: str, column: Column) -> Flat:
    """Makes one array of numbers or dates. It is a copy only if it must be."""
    if isinstance(column, Table):
        return _stacked(name, [flat(name, each) for each in column.columns], column.axis)
    if isinstance(column, Categories):
        return joined([_looked_up(name, *each) for each in zip(column.pieces, column.dictionaries, strict=True)])
    if isinstance(column, Text) or column.pieces[0].data.dtype.kind in "OSUT":
        raise TypeError(f"'{name}' holds strings or other objects; fetchadd.factorize turns them into numbers")
    return joined([(each.data, each.valid()) for each in column.pieces])


def joined(parts: Sequence[Flat]) -> Flat:
    if len(parts) == 1:
        return parts[0]
    masks = _masks(parts)
    return np.concatenate([data for data, _ in parts]), np.concatenate(masks) if masks else None


def _masks(parts: Sequence[Flat]) -> list[HostArray]:
    if all(valid is None for _, valid in parts):
        return []
    return [np.ones(data.shape, bool) if valid is None else valid for data, valid in parts]


def _looked_up(name: str, indices: Piece, dictionary: Column) -> Flat:
    values, known = flat(name, dictionary)
    valid = (indices.data >= 0) & (True if (own := indices.valid()) is None else own)
    at = np.where(valid, indices.data, 0)
    data = values[at] if len(values) else np.zeros(at.shape, values.dtype)
    valid &= True if known is None else known[at]
    return data, None if valid.all() else valid


def _stacked(name: str, columns: list[Flat], axis: int) -> Flat:
    kinds = {data.dtype.kind if data.dtype.kind in "Mm" else "number" for data, _ in columns}
    if len(kinds) > 1:
        raise TypeError(f"'{name}' mixes dates, durations or numbers; pass its columns one by one")
    table = np.stack([data for data, _ in columns], axis)
    for (data, valid), converted in zip(columns, np.moveaxis(table, axis, 0), strict=True):
        if data.dtype != table.dtype and data.dtype.kind in "iuMm":
            present = ... if valid is None else valid
            with np.errstate(invalid="ignore"):
                is_exact = converted[present].astype(data.dtype).tobytes() == data[present].tobytes()
            if not is_exact:
                raise ValueError(f"'{name}' has values that {table.dtype} would change; pass its columns one by one")
    masks = _masks(columns)
    return table, np.stack(masks, axis) if masks else None
