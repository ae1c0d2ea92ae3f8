"""Machine arithmetic on bit patterns, for the interpreters of assembly."""

import ctypes
import ctypes.util
import math
import struct

import ml_dtypes
import numpy as np

_libm = ctypes.CDLL(ctypes.util.find_library("m"))
FMA = {
    32: ctypes.CFUNCTYPE(*[ctypes.c_float] * 4)(("fmaf", _libm)),
    64: ctypes.CFUNCTYPE(*[ctypes.c_double] * 4)(("fma", _libm)),
}
_KINDS = {"f16": (np.float16, np.uint16), "bf16": (ml_dtypes.bfloat16, np.uint16)}
_I, _F, _Q, _D = map(struct.Struct, "IfQd")


def signed(value, bits):
    return (value & (1 << bits) - 1) - ((value >> bits - 1 & 1) << bits)


def to_float(bits, kind):
    if kind == "f32":
        return _F.unpack(_I.pack(bits))[0]
    return _D.unpack(_Q.pack(bits))[0] if kind == "f64" else float(np.uint16(bits & 0xFFFF).view(_KINDS[kind][0]))


def to_bits(value, kind):
    if kind == "f32":
        return _I.unpack(_F.pack(ctypes.c_float(value).value))[0]
    with np.errstate(all="ignore"):
        return _Q.unpack(_D.pack(value))[0] if kind == "f64" else int(np.array(value, _KINDS[kind][0]).view(np.uint16))


def from_integer(value, kind):
    """Rounds once. Folding the low bits into one keeps the way through a double exact."""
    extra = max(abs(value).bit_length() - 52, 0) * (kind != "f64")
    return to_bits(math.copysign((abs(value) >> extra | bool(abs(value) % (1 << extra))) << extra, value), kind)


def to_integer(value, low, high):
    return 0 if value != value else int(max(low, min(high, value)))


def rounded(value, function):
    return math.copysign(function(value), value) if math.isfinite(value) else value


def divide(a, b):
    return a / b if b else math.nan if a == 0 or a != a else math.copysign(math.inf, a) * math.copysign(1, b)


def sqrt(a):
    return math.sqrt(a) if a >= 0 else math.nan


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else -1


def extreme(pick, a, b):
    return b if a != a else a if b != b else pick(a, b, key=lambda each: (each, math.copysign(1, each)))


def reverse(value, bits):
    return int(f"{value:0{bits}b}"[::-1], 2)


def flushed(bits):
    """A subnormal float32 becomes the zero of its sign."""
    return bits if bits & 0x7F80_0000 else bits & 0x8000_0000


def updated(op, kind, old, value, desired=None):
    """What an atomic writes. `kind` is as in PTX."""
    if kind.endswith("x2"):
        return sum(updated(op, kind[:-2], old >> k & 0xFFFF, value >> k & 0xFFFF) << k for k in (0, 16))
    if "f" in kind:
        a, b = to_float(old, kind), to_float(value, kind)
        return to_bits(a + b if op == "add" else extreme({"min": min, "max": max}[op], a, b), kind)
    bits = int(kind[1:])
    if op in ("min", "max"):
        return {"min": min, "max": max}[op](old, value, key=lambda each: signed(each, bits) if kind[0] == "s" else each)
    return {
        "add": old + value, "sub": old - value, "and": old & value, "or": old | value, "xor": old ^ value,
        "exch": value,
        "cas": desired if old == value else old, "inc": 0 if old >= value else old + 1,
        "dec": value if old == 0 or old > value else old - 1,
    }[op] % (1 << bits)  # fmt: skip
