"""Atomic operations on `array[index]`, for use in kernels. Each but `store` returns the old value.

`index` is an integer or a tuple. With fewer indices than axes, the operation applies to each element of the row, and
the value broadcasts. `order` and `scope` are members of `fetchadd.Order` and `fetchadd.Scope`, or their names.
The value is converted to the array's type first; a float is refused for an integer array.
"""

from collections.abc import Callable

from fetchadd._language.intrinsic import Array, Index, Scalar, outside_kernel
from fetchadd._model.memory import Order, Scope

__all__ = [
    "add", "and_", "compare_exchange", "dec", "exchange", "inc", "load", "max", "min", "mul", "nanmax", "nanmin",
    "or_", "store", "sub", "update", "xor",
]  # fmt: skip


def load(array: Array, index: Index, *, order: Order | str = "relaxed", scope: Scope | str = "device") -> Scalar:
    """Reads the element. The order is relaxed, acquire or seq_cst."""
    raise outside_kernel("atomic.load")


def store(
    array: Array, index: Index, value: Scalar, *, order: Order | str = "relaxed", scope: Scope | str = "device"
) -> None:
    """Writes the element. The order is relaxed, release or seq_cst."""
    raise outside_kernel("atomic.store")


def exchange(
    array: Array, index: Index, value: Scalar, *, order: Order | str = "relaxed", scope: Scope | str = "device"
) -> Scalar:
    """Writes the element."""
    raise outside_kernel("atomic.exchange")


def compare_exchange(
    array: Array,
    index: Index,
    expected: Scalar,
    desired: Scalar,
    failure_order: Order | str | None = None,
    *,
    order: Order | str = "relaxed",
    scope: Scope | str = "device",
) -> Scalar:
    """Writes `desired` if the element has the same bits as `expected`. It never fails spuriously.

    `failure_order` applies when nothing is written. It defaults to `order` without its release part.
    """
    raise outside_kernel("atomic.compare_exchange")


def add(
    array: Array, index: Index, value: Scalar, *, order: Order | str = "relaxed", scope: Scope | str = "device"
) -> Scalar:
    """Adds to the element.

    A tuple of 2 or 4 values is added to neighbours on the last axis, each atomically on its own, and a tuple is
    returned.
    """
    raise outside_kernel("atomic.add")


def sub(
    array: Array, index: Index, value: Scalar, *, order: Order | str = "relaxed", scope: Scope | str = "device"
) -> Scalar:
    """Subtracts from the element."""
    raise outside_kernel("atomic.sub")


def mul(
    array: Array, index: Index, value: Scalar, *, order: Order | str = "relaxed", scope: Scope | str = "device"
) -> Scalar:
    """Multiplies the element."""
    raise outside_kernel("atomic.mul")


def min(
    array: Array, index: Index, value: Scalar, *, order: Order | str = "relaxed", scope: Scope | str = "device"
) -> Scalar:
    """Keeps the smaller. NaN wins, as in `np.minimum`, and -0.0 is below +0.0."""
    raise outside_kernel("atomic.min")


def max(
    array: Array, index: Index, value: Scalar, *, order: Order | str = "relaxed", scope: Scope | str = "device"
) -> Scalar:
    """Keeps the larger. NaN wins, as in `np.maximum`, and -0.0 is below +0.0."""
    raise outside_kernel("atomic.max")


def nanmin(
    array: Array, index: Index, value: Scalar, *, order: Order | str = "relaxed", scope: Scope | str = "device"
) -> Scalar:
    """Keeps the smaller float. NaN loses, as in `np.fmin`."""
    raise outside_kernel("atomic.nanmin")


def nanmax(
    array: Array, index: Index, value: Scalar, *, order: Order | str = "relaxed", scope: Scope | str = "device"
) -> Scalar:
    """Keeps the larger float. NaN loses, as in `np.fmax`."""
    raise outside_kernel("atomic.nanmax")


def and_(
    array: Array, index: Index, value: Scalar, *, order: Order | str = "relaxed", scope: Scope | str = "device"
) -> Scalar:
    """Bitwise and, of integers or bools."""
    raise outside_kernel("atomic.and_")


def or_(
    array: Array, index: Index, value: Scalar, *, order: Order | str = "relaxed", scope: Scope | str = "device"
) -> Scalar:
    """Bitwise or, of integers or bools."""
    raise outside_kernel("atomic.or_")


def xor(
    array: Array, index: Index, value: Scalar, *, order: Order | str = "relaxed", scope: Scope | str = "device"
) -> Scalar:
    """Bitwise exclusive or, of integers or bools."""
    raise outside_kernel("atomic.xor")


def inc(
    array: Array, index: Index, value: Scalar, *, order: Order | str = "relaxed", scope: Scope | str = "device"
) -> Scalar:
    """Counts an unsigned element up and around: it becomes `0 if old >= value else old + 1`."""
    raise outside_kernel("atomic.inc")


def dec(
    array: Array, index: Index, value: Scalar, *, order: Order | str = "relaxed", scope: Scope | str = "device"
) -> Scalar:
    """Counts an unsigned element down and around: it becomes `value if old == 0 or old > value else old - 1`."""
    raise outside_kernel("atomic.dec")


def update(
    array: Array,
    index: Index,
    function: Callable[[Scalar], Scalar],
    *,
    order: Order | str = "relaxed",
    scope: Scope | str = "device",
) -> Scalar:
    """Replaces the element with `function(old)`. The function may be called again, so it must write nothing."""
    raise outside_kernel("atomic.update")
