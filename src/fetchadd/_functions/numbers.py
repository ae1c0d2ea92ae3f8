"""Functions of numbers, most of which NumPy also applies to each element of an array."""

import math

import numpy as np

from fetchadd import atomic
from fetchadd._functions.compiler import each, with_slope_of
from fetchadd._functions.table import provides
from fetchadd._language.core import leading_zeros, popcount
from fetchadd._language.intrinsic import Array, Scalar, fma


def _floating(x: Array) -> Array:
    return np.multiply(x, 1.0)


def _as_floats(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """Converts to the type in which a ufunc of floats works: the smallest that holds both."""
    kind = type(np.copysign(a, b))
    return kind(a), kind(b)


@provides("numpy.sinc")
def sinc(x: Array) -> Array:
    def of_number(turns: Scalar) -> Scalar:
        angle = np.pi * turns
        return 1 - angle * angle / 6 if abs(angle) < 1e-4 else np.sin(angle) / angle

    return each(of_number, _floating(x))


@provides("numpy.logaddexp")
def log_add_exp(x1: Array, x2: Array) -> Array:
    def of_numbers(a: Scalar, b: Scalar) -> Scalar:
        a, b = _as_floats(a, b)
        high: Scalar = np.where(a > b, a, b)
        low: Scalar = np.where(a > b, b, a)
        return with_slope_of(high + math.log(2), (a + b) / 2) if a == b else high + np.log1p(np.exp(low - high))

    return each(of_numbers, x1, x2)


@provides("numpy.isclose")
def is_close(a: Array, b: Array, rtol: Array = 1e-05, atol: Array = 1e-08, equal_nan: bool = False) -> Array:
    def of_numbers(x: Scalar, given: Scalar, rtol: Scalar, atol: Scalar) -> Scalar:
        y = given if np.result_type(given).kind == "c" else given * 1.0
        return (
            ((abs(x - y) <= atol + rtol * abs(y)) & np.isfinite(y)) | (x == y) | (bool(equal_nan) & (x != x) & (y != y))
        )

    return each(of_numbers, a, b, rtol, atol)


@provides("numpy.allclose")
def all_close(a: Array, b: Array, rtol: Array = 1e-05, atol: Array = 1e-08, equal_nan: bool = False) -> bool:
    return bool(np.all(np.isclose(a, b, rtol, atol, equal_nan)))


@provides("numpy.array_equal")
def are_equal(a1: Array, a2: Array) -> bool:
    a, b = np.asarray(a1), np.asarray(a2)
    if a.ndim != b.ndim:
        return False
    return a.shape == b.shape and all(a[at] == b[at] for at in np.ndindex(a.shape))


@provides("math.isclose")
def is_near(a: float, b: float, *, rel_tol: float = 1e-09, abs_tol: float = 0.0) -> bool:
    x, y = float(a), float(b)
    size = max(abs(x), abs(y))
    return x == y or (size < math.inf and abs(x - y) <= max(float(rel_tol) * size, float(abs_tol)))


@provides("numpy.nan_to_num")
def nan_to_number(x: Array, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Array:
    def of_number(a: Scalar) -> Scalar:
        if a.dtype.kind in "biu":
            return a
        most = np.finfo(a.dtype).max
        finite = np.where(a > 0, most if posinf is None else posinf, -most if neginf is None else neginf)
        return np.where(a != a, a.dtype.type(nan), np.where(np.isinf(a), a.dtype.type(finite), a))

    return each(of_number, np.asarray(x))


@provides("numpy.heaviside")
def heaviside(x1: Array, x2: Array) -> Array:
    def of_numbers(x: Scalar, at_zero: Scalar) -> Scalar:
        x, at_zero = _as_floats(x, at_zero)
        return np.where(x == 0, at_zero, np.where(x != x, x, x > 0))

    return each(of_numbers, x1, x2)


@provides("numpy.reciprocal")
def reciprocal(x: Array) -> Array:
    return np.divide(1, x).astype(np.int8 if np.result_type(x).kind == "b" else np.result_type(x))


@provides("numpy.modf")
def fraction_and_whole(x: Array) -> tuple[Array, Array]:
    whole = np.trunc(each(lambda number: _as_floats(number, number)[0], x))
    return np.copysign(np.where(np.isinf(x), 0, x - whole), x), whole


@provides("math.modf")
def python_fraction_and_whole(x: float) -> tuple[float, float]:
    fraction, whole = np.modf(float(x))
    return float(fraction), float(whole)


@provides("numpy.divmod")
def quotient_and_remainder(x1: Array, x2: Array) -> tuple[Array, Array]:
    return np.floor_divide(x1, x2), np.remainder(x1, x2)


@provides("numpy.around")
def around(a: Array, decimals: int = 0) -> Array:
    return np.round(a, decimals)


def rounded_float(x: float, places: int, scale: float) -> float:
    """As Python's `round`, which goes by the exact value. `scale` is `10 ** abs(places)`."""
    scaled = x * scale if places >= 0 else x / scale
    whole = np.rint(scaled)
    if abs(scaled - whole) == 0.5:  # which the scaling's own rounding may have made a tie
        lost = fma(x, scale, -scaled) if places >= 0 else fma(-scaled, scale, x)
        whole = np.rint(scaled + np.sign(lost) / 2)
    found = whole / scale if places >= 0 else whole * scale
    return float(found) if abs(scaled) < 2 / np.finfo(found.dtype).eps else x


def rounded_integer(x: int, unit: int) -> int:
    """Finds the nearest multiple of an even unit, and of two the even one."""
    count, rest = divmod(x, unit)
    return (count + int(rest + (count & 1) > unit // 2)) * unit


@provides("numpy.clip")
def clip(a: Array, a_min: Array = None, a_max: Array = None, *, min: Array = None, max: Array = None) -> Array:
    return np.clip(a, min if a_min is None else a_min, max if a_max is None else a_max)


@provides("math.dist")
def distance(p: Array, q: Array) -> float:
    length = 0.0
    for a, b in zip(p, q, strict=True):
        length = math.hypot(length, float(a) - float(b))
    return length


def _common_divisor(a: Scalar, b: Scalar) -> Scalar:
    while b:
        a, b = b, a % b
    return abs(a)


@provides("math.gcd")
def common_divisor(*integers: int) -> int:
    found = 0
    for integer in integers:
        found = _common_divisor(found, int(integer))
    return found


@provides("numpy.gcd")
def common_divisors(x1: Array, x2: Array) -> Array:
    kind = np.result_type(x1, x2).type
    return each(lambda a, b: _common_divisor(kind(a), kind(b)), x1, x2)


@provides("math.isqrt")
def whole_root(n: int) -> int:
    if n < 0:
        raise ValueError("a negative number has no integer root")
    root = min(int(math.sqrt(n)), 3_037_000_499)
    while root * root > n:
        root -= 1
    while n - root * root > 2 * root:
        root += 1
    return root


@provides("math.factorial")
def factorial(n: int) -> int:
    if n < 0:
        raise ValueError("a negative number has no factorial")
    if n > 20:
        raise OverflowError(f"the factorial of {n} does not fit in 64 bits; use math.lgamma")
    return math.prod(range(2, n + 1))


@provides("math.comb")
def combinations(n: int, k: int) -> int:
    if n < 0 or k < 0:
        raise ValueError("comb takes numbers that are not negative")
    ways = int(k <= n)
    for taken in range(min(int(k), int(n) - int(k))):
        shared = math.gcd(ways, taken + 1)
        factor = (int(n) - taken) // ((taken + 1) // shared)
        if ways // shared > (2**63 - 1) // factor:
            raise OverflowError("this number of combinations does not fit in 64 bits")
        ways = ways // shared * factor
    return ways


def _provide_special(name: str, function: Scalar) -> None:
    @provides(f"scipy.special.{name}")
    def special(x: Array) -> Array:
        kind = np.float32 if np.result_type(x) == np.float32 else np.result_type(1.0).type
        return each(lambda number: kind(function(kind(number))), x)


def _logistic(x: Scalar) -> Scalar:
    """Its slope stays finite where the exponential would overflow."""
    small = np.exp(np.where(x < 0, x, -x))
    return np.where(x < 0, small, 1) / (1 + small)


for _name, _function in {
    "erf": math.erf,
    "erfc": math.erfc,
    "gamma": math.gamma,
    "gammaln": math.lgamma,
    "expit": _logistic,
    "logit": lambda p: np.log(p / (1 - p)),
    "ndtr": lambda x: math.erfc(-float(x) / math.sqrt(2)) / 2,
}.items():
    _provide_special(_name, _function)


def _provide_at(name: str, update: Scalar) -> None:
    @provides(f"numpy.{name}.at")
    def at(a: Array, indices: Array, b: Array) -> None:
        update(a, indices, b)


for _name, _update in {"add": atomic.add, "subtract": atomic.sub, "minimum": atomic.min, "maximum": atomic.max}.items():
    _provide_at(_name, _update)


def bit_count(x: Scalar) -> int:
    return int(popcount(abs(x)))


def bit_length(x: Scalar) -> int:
    return 8 * int(x.itemsize) - int(leading_zeros(abs(x)))
