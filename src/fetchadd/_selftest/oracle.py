"""Operands for the conformance suite, and what NumPy says must become of them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fetchadd._model.atomics import Op
from fetchadd._model.dtypes import BOOL, DType

Values = NDArray[Any]

_UFUNCS: dict[Op, Any] = {
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.MIN: np.minimum,
    Op.MAX: np.maximum,
    Op.NANMIN: np.fmin,
    Op.NANMAX: np.fmax,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
}
COMMUTING = (*_UFUNCS, Op.INC, Op.DEC)
WRAP = 100  # where inc and dec wrap, in totals


def bits(values: Values) -> Values:
    return values.view(f"u{values.itemsize}")


def canonical(values: Values) -> Values:
    """Bits, with all NaNs alike: hardware differs in which one it makes."""
    return np.where(values != values, 1 << 8 * values.itemsize - 1 | 1, bits(values).astype(np.uint64))


def anything(random: np.random.Generator, dtype: DType, shape: tuple[int, ...]) -> Values:
    if dtype is BOOL:
        return random.random(shape) < 0.5
    if dtype.is_integer:
        return random.integers(*dtype.limits, shape, dtype.numpy, endpoint=True)
    pool = np.concatenate([random.normal(0, 8, 40).round(2), [0.0, -0.0] * 4, [np.nan, np.inf, -np.inf]])
    return random.choice(pool, shape).astype(dtype.numpy)


def order_free(random: np.random.Generator, op: Op, dtype: DType, shape: tuple[int, ...]) -> Values:
    """Operands whose total does not depend on the order. Float sums and products must never round."""
    if op in (Op.INC, Op.DEC):
        return np.full(shape, WRAP, dtype.numpy)
    if not dtype.is_float:
        values = anything(random, dtype, shape)
        return values | 1 if op is Op.MUL else values
    if op in (Op.ADD, Op.SUB):
        return np.asarray(random.choice([-1, 1], shape) * (random.random(shape) < 60 / shape[-1]), dtype.numpy)
    return np.asarray(random.choice([-1, 1], shape) if op is Op.MUL else random.normal(0, 8, shape), dtype.numpy)


def step(op: Op, old: Values, value: Values, expected: Values) -> Values:
    """What each element becomes."""
    if op is Op.COMPARE_EXCHANGE:
        return np.where(bits(old) == bits(expected), value, old)
    if op is Op.INC:
        return np.where(old >= value, 0, old + 1)
    if op is Op.DEC:
        return np.where((old == 0) | (old > value), value, old - 1)
    if op is Op.UPDATE:
        return np.where(old < expected, value, expected)
    if op is Op.EXCHANGE:
        return value
    new: Values = _UFUNCS[op](old, value)
    if op in (Op.MIN, Op.NANMIN, Op.MAX, Op.NANMAX):  # NumPy leaves the sign of zero open
        tie = bits(old) | bits(value) if op in (Op.MIN, Op.NANMIN) else bits(old) & bits(value)
        return np.where(old == value, tie.view(old.dtype), new)
    return new


def total(op: Op, start: Values, slots: Values, values: Values) -> Values:
    if op in (Op.INC, Op.DEC):
        turns = np.bincount(slots, minlength=len(start)) * (1 if op is Op.INC else -1)
        wrapped: Values = (start.astype(np.int64) + turns) % (WRAP + 1)
        return wrapped.astype(start.dtype)
    result = start.copy()
    _UFUNCS[op].at(result, slots, values)
    return result


def fingerprint(slots: Values, values: Values) -> int:
    """The same for two lists of (slot, value) if one is a permutation of the other, and almost never otherwise."""
    mixed = canonical(values) + slots.astype(np.uint64) * np.uint64(0x9E37_79B9_7F4A_7C15)
    for _ in range(2):
        mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(0xD6E8_FEB8_6659_FD93)
    return int(mixed.sum())
