"""The arithmetic, in the kernel language. It uses only integers, so no device can round or flush differently."""

from typing import Any, NamedTuple

import numpy as np

from fetchadd import atomic
from fetchadd._language.core import bitcast, leading_zeros

PIECE = 27  # a float64's mantissa is added in two parts, the lower of this many bits
NOTHING = -1 << 20
# A slot's flags. NaN counts as both infinities.
_PLUS, _MINUS, NOT_NEGATIVE_ZERO = 1, 2, 4


class Format(NamedTuple):
    storage: Any
    digits: int  # stored in the mantissa
    top: int  # the exponent of infinity
    sign: int  # its bit's position


_FORMATS = Format(np.uint16, 10, 31, 15), Format(np.uint32, 23, 255, 31)
_BFLOAT16, _FLOAT64 = Format(np.uint16, 7, 255, 15), Format(np.uint64, 52, 2047, 63)


def format_of(dtype: Any) -> Format:
    if dtype == np.float64:
        return _FLOAT64
    return _FORMATS[1] if dtype == np.float32 else _FORMATS[0] if dtype == np.float16 else _BFLOAT16


def _read(value: Any, finite: bool = False) -> Any:
    """The mantissa in pieces (zero unless the value is finite), how far it is shifted, the sign, and the flags.

    All of it is done in 32 bits, of which a vector holds the most.
    """
    f = format_of(value.dtype)
    spare, bits = max(f.sign - 31, 0), bitcast(value, f.storage)
    high, low, digits = np.uint32(bits >> spare), np.uint32(bits if spare else 0), f.digits - spare
    exponent, fraction, sign = np.int32(high >> digits) & f.top, high & 2**digits - 1, np.int32(high >> f.sign - spare)
    leading, special = fraction | np.uint32(exponent != 0) << digits, False if finite else exponent == f.top
    first = np.where(special, 0, low & 2**PIECE - 1 if spare else leading)
    pieces = (first, np.where(special, 0, low >> PIECE | leading << 32 - PIECE)) if spare else (first,)
    infinite = np.where(special, np.where(fraction | low != 0, _PLUS | _MINUS, _PLUS + sign), 0)
    flags = np.int32(infinite) | np.int32(high ^ 2 ** (f.sign - spare) | low != 0) * NOT_NEGATIVE_ZERO
    return pieces, np.maximum(exponent, 1) - 1, sign, flags


def survey(value: Any, seen: Any, count: Any) -> None:
    """`seen` gets the lowest shift negated, the highest, and whether flags are needed. Old values have no `count`."""
    pieces, shift, _, flags = _read(value)
    mantissa = pieces[0] | pieces[-1]
    atomic.max(seen, 0, np.where(mantissa != 0, -shift, NOTHING))
    atomic.max(seen, 1, np.where(mantissa != 0, shift, NOTHING))
    # A sum can be -0.0 only if it starts as that.
    atomic.max(seen, 2, flags ^ NOT_NEGATIVE_ZERO if count is None else flags & (_PLUS | _MINUS))
    if count is not None:
        atomic.add(count, 0, 1)


def _parts(value: Any, finite: bool, first: Any, width: Any, reciprocal: Any) -> Any:
    """Pairs of a limb and what to add to it."""
    pieces, shift, sign, _ = _read(value, finite)

    def part(bits: Any, offset: Any) -> Any:
        offset = np.uint32(
            np.maximum(shift - first + offset, 0) if finite else np.where(bits != 0, shift - first + offset, 0)
        )
        limb = offset * reciprocal >> 20
        return limb, np.int64((np.int32(bits) ^ -sign) + sign) << (offset - limb * np.uint32(width) & 63)

    return (part(pieces[0], 0), part(pieces[1], PIECE)) if len(pieces) > 1 else (part(pieces[0], 0),)


def deposit(
    value: Any, slot: Any, limbs: Any, length: Any, flags: Any, start: Any, first: Any, width: Any, reciprocal: Any
) -> None:
    """`limbs` is flat, in rows of `length`. `start` is None if the rows cover all slots."""
    row = np.uint64(slot if start is None else slot - start)
    if start is None or row < len(limbs) // np.int64(length):
        for limb, amount in _parts(value, flags is None, first, width, reciprocal):
            atomic.add(limbs, np.uint32(row) * length + limb, amount)
        if flags is not None:
            atomic.or_(flags, row, _read(value)[3])


def begin(value: Any, row: Any, limbs: Any, flags: Any, first: Any, width: Any, reciprocal: Any) -> None:
    """Makes a slot's old value the first term of its row."""
    parts = _parts(value, flags is None, first, width, reciprocal)
    for k in range(limbs.shape[1]):
        total: Any = 0
        for limb, amount in parts:
            total += np.where(limb == k, amount, 0)
        limbs[row, k] = total
    if flags is not None:
        flags[row] = _read(value)[3]


def rounded(limbs: Any, flags: Any, row: Any, first: Any, width: Any, dtype: Any, to_odd: bool) -> Any:
    """The nearest float to a row's sum, ties to even. `to_odd` gives one that can be rounded again with no harm."""
    f, last, carry = format_of(dtype), limbs.shape[1] - 1, 0
    for k in range(last):
        total = limbs[row, k] + carry
        limbs[row, k], carry = total & (1 << np.int64(width)) - 1, total >> width
    # The leading 62 bits, in two's complement. The last of them is set if anything was left out.
    head, scale, lost = limbs[row, last] + carry, first + last * np.int64(width), 0
    for k in range(last):
        room, digit = min(width, max(leading_zeros(head ^ head >> 63) - 2, 0)), limbs[row, last - 1 - k]
        head, scale, lost = head << room | digit >> width - room, scale - room, lost | digit & (1 << width - room) - 1
    size, negative = np.uint64(abs(head | (lost != 0))), head < 0
    drop = max(63 - leading_zeros(size) - f.digits, -scale)
    mantissa = size + (np.uint64(1) << drop - 1) - 1 + (size >> drop & 1) >> drop if drop > 0 else size << -drop
    if to_odd and drop > 0:
        mantissa = size >> drop | (size >> drop << drop != size)
    infinity = np.uint64(f.top << f.digits)
    bits = min((np.uint64(min(scale + drop, f.top)) << f.digits) + mantissa, infinity) if size else np.uint64(0)
    if flags is not None and flags[row] != NOT_NEGATIVE_ZERO:
        infinite = flags[row] & (_PLUS | _MINUS)
        negative = infinite == _MINUS or not infinite
        bits = infinity | 2 ** (f.digits - 1) if infinite == _PLUS | _MINUS else infinity if infinite else bits
    return bitcast(f.storage(bits | np.uint64(negative) << f.sign), dtype)
