"""A hash table that grows, and gives each distinct key a code in the order of first appearance.

Rows come in batches. All are looked up at once, which writes nothing to the table; then the new keys are entered, by
one thread on a CPU and by compare-and-swap elsewhere.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fetchadd import atomic
from fetchadd._kernel.kernel import Kernel, kernel
from fetchadd._language.core import global_id, private_array
from fetchadd._model.dtypes import INT64
from fetchadd._ops.call import Call
from fetchadd._ops.groups.keys import ONE, Keys, never
from fetchadd._ops.scanning import scan
from fetchadd._runtime.arrays import sliced

_KEY, _TICKET = 0, 1  # a slot's words. A ticket is 0 if the slot is free, else the code plus 1, or the inverse of a row
_NEW = -2
_BLOCK, _FIRST_BATCH, _BUSY_BATCH, _LAST_BATCH = 256, 1 << 12, 1 << 17, 1 << 20
_FIRST_BITS = 12


def _home(key: Any, shift: int) -> Any:
    """Every bit of the key reaches the top ones, so that a larger table keeps the keys' order."""
    mixed = (np.uint64(key) ^ np.uint64(key) >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed ^ mixed >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93) >> np.uint64(shift & 63)


def _next(slots: Any, at: Any) -> Any:
    return at + ONE & np.uint64(len(slots) - 1)


def _find(slots: Any, key: Any, shift: int) -> Any:
    """Its slot, or the free one where it belongs."""
    at = _home(key, shift)
    while (slots[at, _TICKET] != 0) & (slots[at, _KEY] != key):
        at = _next(slots, at)
    return at


@kernel(bounds_check=False)
def _move(slots: Any, old: Any, shift: int, length: int) -> None:
    for k in range(global_id() * length, (global_id() + 1) * length):
        if old[k, _TICKET]:
            at = _home(old[k, _KEY], shift)
            while atomic.compare_exchange(slots, (at, _TICKET), 0, old[k, _TICKET]):
                at = _next(slots, at)
            slots[at, _KEY] = old[k, _KEY]


class _Kernels(NamedTuple):
    look_up: Kernel
    enter: Kernel
    claim: Kernel
    elect: Kernel
    confirm: Kernel


@cache
def _kernels(keys: Keys, keeps_missing: bool, block: int) -> _Kernels:
    is_left_out, of_equal = never if keeps_missing else keys.is_missing, keys.of_equal

    def key_of(values: Any, i: Any) -> Any:
        return np.int64(of_equal(values[np.uint64(i)]))

    def look_up(codes: Any, misses: Any, slots: Any, values: Any, shift: int) -> None:
        later, found, missed = private_array(block, np.uint64), 0, 0
        for i in range(global_id() * block, min((global_id() + 1) * block, len(values))):  # cache misses overlap here
            slot = slots[_home(key := key_of(values, i), shift)]
            codes[np.uint64(i)], later[np.uint64(found)] = slot[_TICKET] - 1, i
            found += int((slot[_KEY] != key) | (slot[_TICKET] == 0))
        for k in range(found):
            ticket = slots[_find(slots, key_of(values, later[k]), shift), _TICKET]
            is_new = (ticket == 0) & (not is_left_out(values[later[k]]))
            codes[later[k]], missed = np.where(is_new, _NEW, ticket - 1), missed + int(is_new)
        misses[global_id()] = missed

    def enter(state: Any, codes: Any, misses: Any, slots: Any, firsts: Any, values: Any, shift: int, base: int) -> None:
        """`state` has the number of keys and the next block. It stops at a block for which there may be no room."""
        count, blocks = state[0], (len(values) + block - 1) // block
        for part in range(state[1], blocks):
            rows = min(block, len(values) - part * block)
            if count + (wanted := rows if misses is None else misses[part]) > len(firsts):
                state[0], state[1] = count, part
                return
            for i in range(part * block, part * block + (rows if wanted else 0)):
                if misses is None and is_left_out(values[i]):
                    codes[i] = -1
                elif misses is None or codes[np.uint64(i)] == _NEW:
                    slot = slots[_find(slots, key := key_of(values, i), shift)]
                    if not slot[_TICKET]:
                        firsts[np.uint64(count)], count = base + i, count + 1
                        slot[_KEY], slot[_TICKET] = key, count
                    codes[np.uint64(i)] = slot[_TICKET] - 1
        state[0], state[1] = count, blocks

    def claim(codes: Any, slots: Any, values: Any, shift: int) -> None:
        """Leaves the lowest row of each new key in its slot, and the slot in each such row's code."""
        if codes[i := global_id()] == _NEW:
            at = _home(key := key_of(values, i), shift)
            while ticket := atomic.compare_exchange(slots, (at, _TICKET), 0, ~i):
                if ticket < 0 and key_of(values, ~ticket) == key:
                    if ticket < ~i:
                        atomic.max(slots, (at, _TICKET), ~i)
                    break
                at = _next(slots, at)
            codes[i] = _NEW - np.int64(at)

    def elect(leads: Any, codes: Any, slots: Any) -> None:
        leads[global_id()] = codes[global_id()] <= _NEW and slots[_NEW - codes[global_id()], _TICKET] == ~global_id()

    def confirm(
        slots: Any, firsts: Any, leads: Any, total: Any, codes: Any, values: Any, count: int, base: int
    ) -> None:
        i = global_id()
        if leads[i] != (leads[i + 1] if i + 1 < len(leads) else total[0]):
            firsts[count + leads[i]] = base + i
            slots[_NEW - codes[i], _KEY], slots[_NEW - codes[i], _TICKET] = key_of(values, i), count + leads[i] + 1

    functions: Any = look_up, enter, claim, elect, confirm
    return _Kernels(*map(kernel(bounds_check=False), functions))


def _room(bits: int) -> int:
    """A table that fits a core's cache is kept emptier, since few collisions matter more there than its size."""
    return 1 << bits - 2 if bits <= 16 else 5 << bits - 3


class Table:
    def __init__(self, call: Call, keys: Keys, keeps_missing: bool) -> None:
        """NaN and NaT get the code -1, unless it `keeps_missing`."""
        self._call, self._kernels = call, _kernels(keys, keeps_missing, 1 if call.device else _BLOCK)
        self._bits, self.count = _FIRST_BITS, 0
        self._slots, self._firsts = call.zeros((1 << _FIRST_BITS, 2), INT64), call.empty((_room(_FIRST_BITS),), INT64)

    @property
    def firsts(self) -> Any:
        """The row where each key first appears."""
        return sliced(self._firsts, [slice(self.count)])

    def batches(self, values: Any, codes: Any = None) -> Iterator[Any]:
        """Enters `values`, and yields their codes in parts, which are also parts of `codes` if it is given."""
        call, start, length = self._call, 0, _BUSY_BATCH if self._call.device else _FIRST_BATCH
        spare = call.empty((min(len(values), _LAST_BATCH),), INT64) if codes is None else None
        while start < len(values):
            part = values if length >= len(values) and not start else sliced(values, [slice(start, start + length)])
            if spare is not None:
                own = sliced(spare, [slice(len(part))])
            else:
                own = codes if part is values else sliced(codes, [slice(start, start + length)])
            before = self.count
            (self._enter_at_once if call.device else self._enter_in_turn)(part, own, start)
            yield own
            # While new keys are common, the lines that a batch looks up must still be in the cache to be entered.
            start, length = start + length, min(4 * length, _BUSY_BATCH if self.count > before else _LAST_BATCH)

    def _enter_in_turn(self, values: Any, codes: Any, base: int) -> None:
        blocks, misses, state = -(-len(values) // _BLOCK), None, np.array([self.count, 0])
        if self.count:
            misses = np.empty(blocks, np.int64)
            self._kernels.look_up.launch(blocks, codes, misses, self._slots, values, 64 - self._bits)
        while True:
            self._kernels.enter.launch(
                1, state, codes, misses, self._slots, self._firsts, values, 64 - self._bits, base
            )
            self.count, done = state.tolist()
            if done == blocks:
                return
            self._reserve(_BLOCK)

    def _enter_at_once(self, values: Any, codes: Any, base: int) -> None:
        call, kernels, rows = self._call, self._kernels, len(values)
        marks, on = call.empty((rows,), INT64), {"device": call.device}
        kernels.look_up.launch(rows, codes, marks, self._slots, values, 64 - self._bits, **on)
        if missed := int(call.fetch(scan(call, marks))[0]):
            self._reserve(missed)
            kernels.claim.launch(rows, codes, self._slots, values, 64 - self._bits, **on)
            kernels.elect.launch(rows, marks, codes, self._slots, **on)
            total = scan(call, marks)
            kernels.confirm.launch(rows, self._slots, self._firsts, marks, total, codes, values, self.count, base, **on)
            kernels.look_up.launch(rows, codes, marks, self._slots, values, 64 - self._bits, **on)
            self.count += int(call.fetch(total)[0])

    def _reserve(self, more: int) -> None:
        call, bits = self._call, self._bits
        while self.count + more > _room(bits):
            bits += 2
        if bits > self._bits:
            slots, firsts, length = call.zeros((1 << bits, 2), INT64), self.firsts, 1 if call.device else _BLOCK
            _move.launch(len(self._slots) // length, slots, self._slots, 64 - bits, length, device=call.device)
            self._bits, self._slots, self._firsts = bits, slots, call.empty((_room(bits),), INT64)
            call.copy(firsts, self.firsts)
