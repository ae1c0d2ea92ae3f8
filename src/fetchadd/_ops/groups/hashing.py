"""A hash table for the CPU that grows, and gives each distinct key a code in the order of first appearance.

Rows come in batches. All are looked up at once, which writes nothing to the table; then the new keys are entered by
one thread.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from fetchadd import atomic
from fetchadd._arrays.views import AnyArray, HostArray, KernelArray, sliced
from fetchadd._kernel.kernel import Kernel, kernel
from fetchadd._kernel.site import HOST
from fetchadd._language.core import global_id, prefetch, private_array
from fetchadd._model.dtypes import INT64
from fetchadd._ops.groups.keys import ONE, Keys, never

_KEY, _MARK = 0, 1  # a slot's words. A mark is 0 if the slot is free, else the code plus 1
_NEW = -2  # in place of a code
_BLOCK, _FIRST_BATCH, _BUSY_BATCH, _LAST_BATCH = 256, 1 << 12, 1 << 17, 1 << 20
_MISSES, _REPEATS = _BLOCK, _BLOCK + 1  # the places in a block's notes after its list
_FIRST_BITS, _AHEAD, FEW_ROWS = 14, 48, 1 << 13


def home_of(key: np.int64, shift: int) -> Any:
    """Every bit of the key reaches the top ones, so that a larger table keeps the keys' order."""
    mixed = (np.uint64(key) ^ np.uint64(key) >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed ^ mixed >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93) >> np.uint64(shift & 63)


def _next(slots: KernelArray, at: np.uint64) -> Any:
    return at + ONE & np.uint64(len(slots) - 1)


def _find(slots: KernelArray, key: np.int64, at: np.uint64) -> Any:
    """Its slot, or the free one where it belongs, from its home on."""
    while (slots[at, _MARK] != 0) & (slots[at, _KEY] != key):
        at = _next(slots, at)
    return at


@kernel(bounds_check=False)
def _move(slots: KernelArray, old: KernelArray, shift: int, length: int) -> None:
    for k in range(global_id() * length, (global_id() + 1) * length):
        if old[k, _MARK]:
            at = home_of(old[k, _KEY], shift)
            while atomic.compare_exchange(slots, (at, _MARK), 0, old[k, _MARK]):
                at = _next(slots, at)
            slots[at, _KEY] = old[k, _KEY]


def key_reader(keys: Keys, keeps_missing: bool) -> tuple[Any, Any]:
    """Makes two functions of the values and a row: its key, and whether it gets no code."""
    is_left_out, of_equal = never if keeps_missing else keys.is_missing, keys.of_equal
    return lambda x, i: np.int64(of_equal(x[np.uint64(i)])), lambda x, i: is_left_out(x[np.uint64(i)])


@kernel(bounds_check=False)
def _complete(codes: KernelArray, notes: KernelArray) -> None:
    start, own = global_id() * _BLOCK, notes[np.uint64(global_id())]
    for k in range(own[_MISSES] if own[_REPEATS] else 0):
        code, end = codes[start + own[k]], own[k + 1] if k + 1 < own[_MISSES] else min(_BLOCK, len(codes) - start)
        for i in range(start + own[k] + 1, start + end):
            codes[np.uint64(i)] = np.where(codes[np.uint64(i)] == _NEW, code, codes[np.uint64(i)])


@cache
def _in_turn(keys: Keys, keeps_missing: bool) -> tuple[Kernel, Kernel, Kernel]:
    """A block's notes list its rows with new keys, but not those that repeat the last such key."""
    key_of, is_left_out = key_reader(keys, keeps_missing)

    def enter_one(
        slots: KernelArray, firsts: KernelArray, count: int, key: np.int64, row: int, shift: int
    ) -> tuple[int, int]:
        slot = slots[_find(slots, key, home_of(key, shift))]
        if not slot[_MARK]:
            firsts[np.uint64(count)], count = row, count + 1
            slot[_KEY], slot[_MARK] = key, count
        return slot[_MARK] - 1, count

    @kernel(bounds_check=False)
    def begin(
        count: KernelArray, codes: KernelArray, slots: KernelArray, firsts: KernelArray, values: KernelArray, shift: int
    ) -> None:
        """With an empty table, which has room for all."""
        found = 0
        for i in range(len(values)):
            code = -1
            if not is_left_out(values, i):
                code, found = enter_one(slots, firsts, found, key_of(values, i), i, shift)
            codes[i] = code
        count[0] = found

    @kernel(bounds_check=False)
    def look_up(codes: KernelArray, notes: KernelArray, slots: KernelArray, values: KernelArray, shift: int) -> None:
        start, own = global_id() * _BLOCK, notes[np.uint64(global_id())]
        rows, missed, repeats, before = min(_BLOCK, len(values) - start), 0, False, 0
        homes = private_array(_BLOCK + _AHEAD, np.uint64)
        for k in range(min(_BLOCK + _AHEAD, len(values) - start)):
            homes[k] = home_of(key_of(values, start + k), shift)
        for k in range(rows):
            prefetch(slots, (homes[k + _AHEAD], 0))
            prefetch(values, start + k + 2 * _BLOCK)
            at, key = homes[k], key_of(values, start + k)
            mark = slots[at, _MARK]
            if slots[at, _KEY] != key or not mark:
                if missed and key == before:
                    mark, repeats = _NEW + 1, True
                else:
                    mark = slots[_find(slots, key, at), _MARK]
                    if not mark and not is_left_out(values, start + k):
                        own[np.uint64(missed)], missed, before = k, missed + 1, key
            codes[np.uint64(start + k)] = mark - 1
        own[_MISSES], own[_REPEATS] = missed, repeats

    @kernel(bounds_check=False)
    def enter(
        state: KernelArray,
        codes: KernelArray,
        notes: KernelArray,
        slots: KernelArray,
        firsts: KernelArray,
        values: KernelArray,
        shift: int,
        base: int,
    ) -> None:
        """`state` has the number of keys and the next block. It stops at a block for which there may be no room."""
        count, block = state[0], state[1]
        while block < len(notes) and count + notes[block, _MISSES] <= len(firsts):
            following = min(block + 1, len(notes) - 1)
            for k in range(notes[block, _MISSES]):
                if k < notes[following, _MISSES]:
                    prefetch(slots, (home_of(key_of(values, following * _BLOCK + notes[following, k]), shift), 0))
                i = block * _BLOCK + notes[block, k]
                codes[np.uint64(i)], count = enter_one(slots, firsts, count, key_of(values, i), base + i, shift)
            block += 1
        state[0], state[1] = count, block

    return begin, look_up, enter


def of_few(keys: Keys, values: AnyArray, keeps_missing: bool) -> tuple[AnyArray, AnyArray]:
    """The codes of at most `FEW_ROWS` values in the host's memory, and the row where each first appears."""
    rows = values.shape[0]
    bits, codes, firsts, count = rows.bit_length() + 1, *(HOST.empty((each,), INT64) for each in (rows, rows, 1))
    slots = HOST.zeros((1 << bits, 2), INT64)
    _in_turn(keys, keeps_missing)[0].launch(1, count, codes, slots, firsts, values, 64 - bits)
    return codes, sliced(firsts, [slice(HOST.read(count))])


def _room(bits: int) -> int:
    """A table that fits the caches is kept emptier, since few collisions matter more there than its size."""
    return 1 << bits - 2 if bits <= 20 else 5 << bits - 3


class Table:
    def __init__(self, keys: Keys, keeps_missing: bool) -> None:
        """NaN and NaT get the code -1, unless it `keeps_missing`."""
        _, self._look_up, self._enter = _in_turn(keys, keeps_missing)
        self._bits, self.count = _FIRST_BITS, 0
        self._slots, self._firsts = np.zeros((1 << _FIRST_BITS, 2), np.int64), np.empty(_room(_FIRST_BITS), np.int64)

    @property
    def firsts(self) -> HostArray:
        """The row where each key first appears."""
        return self._firsts[: self.count]

    def batches(self, values: HostArray, codes: HostArray | None = None) -> Iterator[HostArray]:
        """Enters `values`, and yields their codes in parts, which are also parts of `codes` if it is given."""
        start, length = 0, _FIRST_BATCH
        store = np.empty(min(len(values), _LAST_BATCH), np.int64) if codes is None else codes
        while start < len(values):
            part, before = values[start : start + length], self.count
            self.enter(part, own := store[0 if codes is None else start :][: len(part)], start)
            yield own
            # While new keys are common, the lines that a batch looks up must still be in the cache to be entered.
            start += length
            length = min(4 * length, _BUSY_BATCH if self.count - before > length >> 5 else _LAST_BATCH)

    def enter(self, values: HostArray, codes: HostArray, base: int) -> None:
        """Finds the codes of one batch, which starts at the row `base`."""
        state, before = np.array([self.count, 0]), self.count
        notes = np.empty((-(-len(values) // _BLOCK), _BLOCK + 2), np.int16)
        self._look_up.launch(len(notes), codes, notes, self._slots, values, 64 - self._bits)
        while True:
            self._enter.launch(1, state, codes, notes, self._slots, self._firsts, values, 64 - self._bits, base)
            self.count, done = state.tolist()
            if done == len(notes):
                break
            self._grow()
        if self.count > before:
            _complete.launch(len(notes), codes, notes)

    def _grow(self) -> None:
        self._bits += 2
        slots, firsts = np.zeros((1 << self._bits, 2), np.int64), np.empty(_room(self._bits), np.int64)
        _move.launch(len(self._slots) // _BLOCK, slots, self._slots, 64 - self._bits, _BLOCK)
        firsts[: self.count] = self.firsts
        self._slots, self._firsts = slots, firsts
