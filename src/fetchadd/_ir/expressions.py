"""Pure expressions. Nodes are immutable and compare by identity; operators build new nodes."""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import StrEnum
from typing import Any, ClassVar

import numpy as np

from fetchadd._model.dtypes import BOOL, INT64, UINT64, DType
from fetchadd._model.records import record


class Memory(StrEnum):
    GLOBAL = "global"
    LOCAL = "local"
    PRIVATE = "private"


@record(eq=False, slots=True)
class Array:
    name: str
    dtype: DType
    ndim: int
    contiguous: bool = True
    memory: Memory = Memory.GLOBAL
    shape: tuple[int, ...] = ()  # of local and private arrays only
    fixed: tuple[int | None, ...] = ()  # of an argument: the extents that the kernel was compiled for, if any
    scratch: bool = False  # a private array of the compiler's own, whose every element is written before it is read


class Expr:
    __slots__ = ()
    dtype: DType

    def like(self, other: Operand) -> Expr:
        return other if isinstance(other, Expr) else const(other, self.dtype)

    def apply(self, op: str, *others: Operand) -> Expr:
        return Apply(op, (self, *map(self.like, others)), BOOL if op in COMPARISONS else self.dtype)

    def to(self, dtype: DType) -> Expr:
        return self if dtype is self.dtype else Apply("cast", (self,), dtype)

    def view(self, dtype: DType) -> Expr:
        return self if dtype is self.dtype else Apply("bitcast", (self,), dtype)

    def eq(self, other: Operand) -> Expr:
        return self.apply("eq", other)

    def ne(self, other: Operand) -> Expr:
        return self.apply("ne", other)

    def __add__(self, other: Operand) -> Expr:
        return self.apply("add", other)

    def __sub__(self, other: Operand) -> Expr:
        return self.apply("subtract", other)

    def __mul__(self, other: Operand) -> Expr:
        return self.apply("multiply", other)

    def __truediv__(self, other: Operand) -> Expr:
        return self.apply("divide", other)

    # These four are the machine's own: the operands are not negative, the divisor not zero, the shift in range.
    def __floordiv__(self, other: Operand) -> Expr:
        return self.apply("quotient", other)

    def __mod__(self, other: Operand) -> Expr:
        return self.apply("rest", other)

    def __lshift__(self, other: Operand) -> Expr:
        return self.apply("shl", other)

    def __rshift__(self, other: Operand) -> Expr:
        return self.apply("shr", other)

    def __and__(self, other: Operand) -> Expr:
        return self.apply("bitwise_and", other)

    def __or__(self, other: Operand) -> Expr:
        return self.apply("bitwise_or", other)

    def __xor__(self, other: Operand) -> Expr:
        return self.apply("bitwise_xor", other)

    def __invert__(self) -> Expr:
        return self.apply("invert")

    def __neg__(self) -> Expr:
        return self.apply("negative")

    def __abs__(self) -> Expr:
        return self.apply("absolute")

    def __lt__(self, other: Operand) -> Expr:
        return self.apply("lt", other)

    def __le__(self, other: Operand) -> Expr:
        return self.apply("le", other)

    def __gt__(self, other: Operand) -> Expr:
        return self.like(other).apply("lt", self)

    def __ge__(self, other: Operand) -> Expr:
        return self.like(other).apply("le", self)


Operand = Expr | int | float


@record(eq=False, slots=True)
class Const(Expr):
    """Held as bits, so that -0.0 and each NaN stay themselves."""

    bits: int
    dtype: DType

    @property
    def value(self) -> Any:
        return np.array(self.bits, self.dtype.unsigned.numpy).view(self.dtype.numpy)[()]


@record(eq=False, slots=True)
class Var(Expr):
    """A typed slot of one work-item. The name is only a hint for the printer."""

    name: str
    dtype: DType


@record(eq=False, slots=True)
class Apply(Expr):
    op: str
    args: tuple[Expr, ...]
    dtype: DType


@record(eq=False, slots=True)
class Layout(Expr):
    """A fact about an array argument: an axis's "extent" or "stride" in elements, or the array's "address"."""

    kind: str
    array: Array
    axis: int = 0
    dtype: ClassVar[DType] = INT64  # type: ignore[misc]


@record(eq=False, slots=True)
class Position(Expr):
    """Where a work-item stands: one of `POSITIONS`, its "lane", or a kind that a back end supplies."""

    kind: str
    axis: int = 0
    dtype: ClassVar[DType] = INT64  # type: ignore[misc]


POSITIONS = ("global_id", "global_size", "local_id", "group_id", "group_size", "group_count")

# Operations carry the names of the NumPy functions that define them, where there is one.
COMPARISONS = frozenset({"eq", "ne", "lt", "le"})
ROUNDINGS = frozenset({"floor", "ceil", "trunc", "rint"})
TRANSCENDENTALS = frozenset({
    "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt", "sin", "cos", "tan", "arcsin", "arccos", "arctan",
    "sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh", "erf", "erfc", "gamma", "lgamma", "arctan2", "hypot",
})  # fmt: skip
BIT_COUNTS = frozenset({"popcount", "leading_zeros", "trailing_zeros"})
UNARY = (
    ROUNDINGS
    | BIT_COUNTS
    | (TRANSCENDENTALS - {"arctan2", "hypot"})
    | {"negative", "absolute", "invert", "sqrt", "cast", "bitcast"}
    | {"truncate"}  # a cast from float to integer whose operand is known to fit
)
BINARY = COMPARISONS | {
    "add", "subtract", "multiply", "divide", "floor_divide", "remainder", "fmod", "power", "copysign", "arctan2",
    "hypot", "bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift",
    "minimum", "maximum", "fmin", "fmax",  # unlike NumPy's, these always put -0.0 below +0.0
    "quotient", "rest", "shl", "shr",
    "sum", "difference", "product", "ratio",  # the four, which the compiler may regroup, fuse and do by reciprocals
    "sloped",  # the first operand, with the gradient of the second; only before differentiation
    "high_product",  # the upper half of the product of two uint64
}  # fmt: skip
TERNARY = frozenset({"select", "fma"})


def const(value: Any, dtype: DType = INT64) -> Const:
    """`value` as a `dtype`. Integers wrap."""
    if dtype.is_float:
        with np.errstate(over="ignore"):
            return Const(int(np.array(value, dtype.numpy).view(dtype.unsigned.numpy)), dtype)
    return Const(int(bool(value)) if dtype is BOOL else int(value) % (1 << dtype.bits), dtype)


def index(value: Expr | int) -> Expr:
    return value if isinstance(value, Expr) else const(value)


def select(condition: Expr, yes: Operand, no: Operand) -> Expr:
    model = yes if isinstance(yes, Expr) else no if isinstance(no, Expr) else const(0)
    return Apply("select", (condition, model.like(yes), model.like(no)), model.dtype)


def extent(array: Array, axis: int) -> Expr:
    known = (array.shape or array.fixed or (None,) * array.ndim)[axis]
    return Layout("extent", array, axis) if known is None else const(known)


def extents(array: Array) -> tuple[Expr, ...]:
    return tuple(extent(array, axis) for axis in range(array.ndim))


def product(factors: tuple[Expr, ...]) -> Expr:
    return math.prod(factors[1:], start=factors[0]) if factors else const(1)


def ravel(indices: tuple[Expr, ...], shape: tuple[Expr, ...]) -> Expr:
    """The row-major position of `indices`."""
    flat = indices[0] if indices else const(0)
    for position, size in zip(indices[1:], shape[1:], strict=True):
        flat = flat * size + position
    return flat


def unravel(flat: Expr, shape: tuple[Expr, ...]) -> tuple[Expr, ...]:
    if len(shape) <= 1:
        return (flat,) * len(shape)
    return (*unravel(flat // shape[-1], shape[:-1]), flat % shape[-1])


def range_length(start: Expr, stop: Expr, step: Expr, let: Callable[[Expr], Expr] = lambda value: value) -> Expr:
    """`len(range(start, stop, step))`, for a step that is not zero. `let` may name what is used twice."""
    low, high = let(select(step > 0, start, stop)), let(select(step > 0, stop, start))
    span = high.apply("maximum", low) - low  # as an unsigned number, it cannot overflow
    whole = (span.to(UINT64).apply("maximum", 1) - 1) // abs(step).to(UINT64).apply("maximum", 1)
    return select(low < high, whole.to(INT64) + 1, 0)


TRUE, FALSE = const(True, BOOL), const(False, BOOL)


def words_of(parameter: Array | Var) -> int:
    """Counts the 64-bit words that pass it: an array's address, extents and strides, or a number."""
    return 1 + 2 * parameter.ndim if isinstance(parameter, Array) else 1
