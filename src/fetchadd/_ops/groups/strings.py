"""Gives strings their codes, from their own buffers. A short string is its own key; a longer one's is a hash.

Each string with a hash is then compared with the first of its code. If any differs, all begins again with another hash.
A column's bytes may lie in any number of buffers, so kernels reach them by their distance from one array, `_MEMORY`.
They load only aligned words that hold some of a string's bytes, which never leave its pages.
"""

import secrets
from typing import NamedTuple

import numpy as np

from fetchadd._arrays.columns import Piece, Strings
from fetchadd._arrays.views import HostArray, KernelArray
from fetchadd._kernel.kernel import kernel
from fetchadd._language.core import global_id
from fetchadd._model.dtypes import INT64
from fetchadd._ops.groups.hashing import Table
from fetchadd._ops.groups.keys import NOT_A_TIME, ONE, ZERO, keys_of

_MEMORY = np.zeros(1, np.uint64)
_ROWS = 1 << 17  # at a time, so that they are still in the cache when they are compared
_SHORT = 7  # bytes
_INLINE = 12  # bytes that one of Arrow's views holds itself
_ATTEMPTS = 32


class _Place(NamedTuple):
    """A string's bytes."""

    memory: KernelArray
    start: int
    length: int

    def word(self, at: int) -> np.uint64:
        """Gives the eight bytes from `at` on, with zeros past the end."""
        left = self.length - at
        first = np.int64(np.where(left > 0, self.start + at, 0))
        last = first + min(max(left, 1), 8) - 1
        shift = np.uint64(first & 7) << np.uint64(3)
        low, high = self.memory[np.uint64(first >> 3)], self.memory[np.uint64(last >> 3)]
        whole: np.uint64 = low >> shift | high << ONE << (~shift & np.uint64(63))
        return whole & ~(~ZERO << np.uint64(8 * min(max(left, 0), 8)))


class _Rows(NamedTuple):
    """A piece of strings, as a kernel takes it."""

    memory: KernelArray
    rows: Piece
    ends: KernelArray | None
    buffers: KernelArray  # where each starts, and last where the views do

    def place(self, i: int) -> _Place:
        """That of a null is empty."""
        data, at = self.rows.data, np.uint64(i)
        if self.ends is not None:
            start, length = self.buffers[0] + data[at], np.int64(self.ends[at] - data[at])
            return _Place(self.memory, start, np.where(self.rows.has(i), length, 0))  # type: ignore[arg-type]
        length = np.int64(np.where(self.rows.has(i), data[at, 0], 0))
        is_inline, last = length <= _INLINE, len(self.buffers) - 1
        buffer = self.buffers[np.uint64(np.where(is_inline, last, data[at, 2]))]
        return _Place(self.memory, buffer + np.where(is_inline, 16 * i + 4, data[at, 3]), length)  # type: ignore[arg-type]


def mixed(state: np.uint64, word: np.uint64, seed: np.uint64) -> np.uint64:
    state = (state ^ word) * seed
    state = (state ^ state >> np.uint64(32)) * seed
    return state ^ state >> np.uint64(29)


@kernel(bounds_check=False)
def _make_keys(keys: KernelArray, has_hashes: KernelArray, strings: _Rows, seed: np.uint64) -> None:
    """The lowest bit of a key says that it is a hash."""
    place = strings.place(i := global_id())
    key = place.word(0) << np.uint64(8) | np.uint64(2 * place.length)
    if place.length > _SHORT:
        key = mixed(mixed(np.uint64(place.length) * seed, place.word(0), seed), place.word(8), seed)
        for at in range(16, place.length, 8):
            key = mixed(key, place.word(at), seed)
        key |= ONE
        if not has_hashes[0]:
            has_hashes[0] = True
    keys[i] = np.where(strings.rows.has(i), np.int64(key), NOT_A_TIME)


@kernel(bounds_check=False)
def _note(known: KernelArray, firsts: KernelArray, strings: _Rows, base: int) -> None:
    """A row of `known` has the first two words of a code's string, its length and its start."""
    place = strings.place(firsts[global_id()] - base)
    known[global_id(), :4] = np.int64(place.word(0)), np.int64(place.word(8)), place.length, place.start


@kernel(bounds_check=False)
def _compare(differs: KernelArray, known: KernelArray, codes: KernelArray, strings: _Rows) -> None:
    place = strings.place(global_id())
    if place.length > _SHORT:
        first = known[np.uint64(codes[global_id()])]
        gap = (
            place.word(0) ^ np.uint64(first[0])
            | place.word(8) ^ np.uint64(first[1])
            | np.uint64(place.length ^ first[2])
        )
        for at in range(16, min(place.length, first[2]), 8):
            gap |= place.word(at) ^ _Place(place.memory, first[3], first[2]).word(at)
        if gap:
            differs[0] = True


def of_bytes(rows: HostArray) -> Strings:
    """Takes each row of a contiguous table of bytes for a string."""
    starts = np.arange(len(rows) + 1) * rows.shape[1]
    return Strings(Piece(starts[:-1]), starts[1:], [rows])


def coded_strings(pieces: list[Strings]) -> tuple[HostArray, HostArray]:
    """Gives the codes, with -1 for nulls, and the row where each first appears."""
    for _ in range(_ATTEMPTS):
        if found := _attempt(pieces, np.uint64(secrets.randbits(64) | 1)):
            return found
    raise RuntimeError("the strings changed while they were being read")


def _attempt(pieces: list[Strings], seed: np.uint64) -> tuple[HostArray, HostArray] | None:
    codes = np.empty(sum(len(each.rows.data) for each in pieces), np.int64)
    table, known, base = Table(keys_of(INT64, True), False), np.empty((0, 4), np.int64), 0
    scratch, differs = np.empty(min(len(codes), _ROWS), np.int64), np.zeros(1, bool)
    for piece in pieces:
        places = [each.ctypes.data for each in (*piece.buffers, piece.rows.data)]
        for start in range(0, len(piece.rows.data), _ROWS):
            rows, ends = piece.rows.rows(start, start + _ROWS), piece.ends
            buffers = np.array([*places[:-1], rows.data.ctypes.data]) - _MEMORY.ctypes.data
            strings = _Rows(_MEMORY, rows, None if ends is None else ends[start : start + _ROWS], buffers)
            count, before, has_hashes = len(rows.data), table.count, np.zeros(1, bool)
            _make_keys.launch(count, keys := scratch[:count], has_hashes, strings, seed)
            table.enter(keys, own := codes[base : base + count], base)
            if has_hashes[0]:
                if table.count > len(known):
                    known = np.concatenate([known, np.empty((2 * table.count - len(known), 4), np.int64)])
                _note.launch(table.count - before, known[before:], table.firsts[before:], strings, base)
                _compare.launch(count, differs, known, own, strings)
                if differs[0]:
                    return None
            base += count
    return codes, table.firsts
