"""What gfx9's arithmetic instructions compute, lane by lane. Integers arrive widened to 64 bits."""

import numpy as np

from tests.standins import numbers

U, I = np.uint64, np.int64  # noqa: E741


def each(function):
    """A function of Python numbers, applied to every lane."""
    return lambda *lanes: np.array(
        [function(*values) for values in zip(*(a.tolist() for a in lanes), strict=True)], object
    )


def fma(a, b, c):
    return each(numbers.FMA[8 * a.itemsize])(a, b, c).astype(a.dtype)


def low(a, bits):
    return a << (64 - bits) >> (64 - bits)


def extreme(pick):
    return lambda *values: each(lambda a, b, *rest: numbers.extreme(pick, numbers.extreme(pick, a, b), (*rest, b)[0]))(
        *values
    )


def field(value, offset, width):
    offset, width = offset & 31, width & 31
    return np.where(width == 0, 0, low(value >> offset, np.maximum(width, 1)))


def permute(a, b, selector):
    pool = (a << 32 | b).to_bytes(8, "little")
    table = [*pool, *(255 * (pool[k] >> 7) for k in (1, 3, 5, 7)), 0]
    return sum((table[pick] if pick < 13 else 255) << 8 * k for k, pick in enumerate(selector.to_bytes(4, "little")))


def classify(value, mask):
    kind = np.select([np.isinf(value), abs(value) >= np.finfo(value.dtype).tiny, value != 0], [3, 2, 1], 0)
    return mask.astype(I) >> np.where(np.isnan(value), 1, np.where(np.signbit(value), 5 - kind, 6 + kind)) & 1 != 0


COMPARISONS = {
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
    "lg": lambda a, b: (a < b) | (a > b), "o": lambda a, b: (a == a) & (b == b), "u": lambda a, b: (a != a) | (b != b),
    "class": classify,
}  # fmt: skip
COMPARISONS |= {f"n{name}": lambda a, b, f=COMPARISONS[name]: ~f(a, b) for name in ("eq", "lt", "le", "gt", "ge", "lg")}

# Each takes the operands' width first.
OPERATIONS = {
    "mov": lambda n, a: a, "not": lambda n, a: ~a, "add": lambda n, a, b: a + b, "sub": lambda n, a, b: a - b,
    "subrev": lambda n, a, b: b - a, "mul": lambda n, a, b: a * b, "mul_lo": lambda n, a, b: a * b,
    "mul_hi": lambda n, a, b: a * b >> 32, "mad": lambda n, a, b, c: a * b + c,
    "mad_legacy": lambda n, a, b, c: a * b + c,
    "and": lambda n, a, b: a & b, "or": lambda n, a, b: a | b, "xor": lambda n, a, b: a ^ b,
    "andn2": lambda n, a, b: a & ~b, "orn2": lambda n, a, b: a | ~b, "xnor": lambda n, a, b: ~(a ^ b),
    "nor": lambda n, a, b: ~(a | b), "nand": lambda n, a, b: ~(a & b), "abs": lambda n, a: abs(a),
    "add3": lambda n, a, b, c: a + b + c, "or3": lambda n, a, b, c: a | b | c, "and_or": lambda n, a, b, c: a & b | c,
    "xad": lambda n, a, b, c: (a ^ b) + c, "bfi": lambda n, a, b, c: a & b | ~a & c,
    "lshl_add": lambda n, a, b, c: (a << (b & 31)) + c, "lshl_or": lambda n, a, b, c: a << (b & 31) | c,
    "add_lshl": lambda n, a, b, c: a + b << (c & 31), "alignbit": lambda n, a, b, c: (a << 32 | b) >> (c & 31),
    "lshl": lambda n, a, b: a << (b & n - 1), "lshr": lambda n, a, b: a >> (b & n - 1),
    "ashr": lambda n, a, b: a >> (b & n - 1),
    "lshlrev": lambda n, a, b: b << (a & n - 1), "lshrrev": lambda n, a, b: b >> (a & n - 1),
    "ashrrev": lambda n, a, b: b >> (a & n - 1),
    "bfe": lambda n, a, b, c: field(a, b, c), "bfm": lambda n, a, b: (U(1) << (a & n - 1)) - 1 << (b & n - 1),
    "perm": lambda n, *lanes: each(permute)(*lanes), "pack_ll_b32": lambda n, a, b: a | b << 16,
    "bfrev": lambda n, a: each(lambda v: numbers.reverse(v, n))(a), "bcnt": lambda n, a, b: np.bitwise_count(a) + b,
    "bcnt1_i32": lambda n, a: np.bitwise_count(a),
    "ffbh": lambda n, a: each(lambda v: n - (v if v > 0 else ~v).bit_length() if v not in (0, -1) else -1)(a),
    "ffbl": lambda n, a: each(lambda v: (v & -v).bit_length() - 1)(a),
    "min": lambda n, *v: extreme(min)(*v), "max": lambda n, *v: extreme(max)(*v),
    "med3": lambda n, *v: np.sort(v, axis=0)[1],
    "fma": lambda n, *v: fma(*v), "fmac": lambda n, *v: fma(*v), "div_fmas": lambda n, *v: fma(*v),
    "fmamk": lambda n, *v: fma(*v), "fmaak": lambda n, *v: fma(*v),
    "mac": lambda n, a, b, c: a * b + c, "madmk": lambda n, a, b, c: a * b + c, "madak": lambda n, a, b, c: a * b + c,
    # The steps of a division only refine an estimate, so the last can give the quotient outright.
    "div_scale": lambda n, a, b, c: a, "div_fixup": lambda n, a, b, c: c / b,
    "rcp": lambda n, a: 1 / a, "rcp_iflag": lambda n, a: 1 / a, "sqrt": lambda n, a: np.sqrt(a),
    "rsq": lambda n, a: 1 / np.sqrt(a),
    "floor": lambda n, a: np.floor(a), "ceil": lambda n, a: np.ceil(a), "trunc": lambda n, a: np.trunc(a),
    "rndne": lambda n, a: np.rint(a),
    "ldexp": lambda n, a, b: np.ldexp(a, b.astype(np.int32)),
}  # fmt: skip
OPERATIONS |= {
    "min3": OPERATIONS["min"], "max3": OPERATIONS["max"], "brev": OPERATIONS["bfrev"], "ff1_i32": OPERATIONS["ffbl"],
    "flbit_i32": OPERATIONS["ffbh"], "flbit": OPERATIONS["ffbh"],
}  # fmt: skip
