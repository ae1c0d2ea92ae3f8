"""Positions, work-groups and bits.

Work-items are numbered with the last axis running fastest, as the elements of a NumPy array are. On an axis that
the launch does not have, ids are 0 and sizes are 1.
"""

from collections.abc import Callable
from typing import Any

from fetchadd._language.intrinsic import Array, Index, Scalar, outside_kernel
from fetchadd._model.memory import Order, Scope


def global_id(axis: int = 0) -> int:
    """This work-item's position in the launch, on one axis. It is 0 on an axis that the launch lacks."""
    raise outside_kernel("global_id")


def global_ids() -> tuple[int, ...]:
    """This work-item's position on each axis of the launch."""
    raise outside_kernel("global_ids")


def global_size(axis: int = 0) -> int:
    """The launch's size."""
    raise outside_kernel("global_size")


def local_id(axis: int = 0) -> int:
    """This work-item's position in its work-group."""
    raise outside_kernel("local_id")


def group_id(axis: int = 0) -> int:
    """This work-group's position among the groups."""
    raise outside_kernel("group_id")


def group_size(axis: int = 0) -> int:
    """The work-group's size."""
    raise outside_kernel("group_size")


def group_count(axis: int = 0) -> int:
    """The number of work-groups."""
    raise outside_kernel("group_count")


def local_array(shape: int | tuple[int, ...], dtype: Any) -> Array:
    """An uninitialised array that the work-group shares. The shape must be a constant."""
    raise outside_kernel("local_array")


def private_array(shape: int | tuple[int, ...], dtype: Any) -> Array:
    """An uninitialised array of this work-item's own. The shape must be a constant."""
    raise outside_kernel("private_array")


def barrier() -> None:
    """Waits for the whole work-group, and makes its earlier writes visible within it.

    The compiler must be able to prove that all of the group's work-items get here, or none.
    """
    raise outside_kernel("barrier")


def fence(order: Order | str = "seq_cst", scope: Scope | str = "device") -> None:
    """Orders this work-item's accesses without waiting for anyone.

    A release fence makes the relaxed atomic writes after it act as releases; an acquire fence does the same for
    the relaxed atomic reads before it.
    """
    raise outside_kernel("fence")


def bitcast(x: Scalar, dtype: Any) -> Scalar:
    """The bits of `x` read as another type of the same size."""
    raise outside_kernel("bitcast")


def popcount(x: Scalar) -> int:
    """The number of set bits of an integer."""
    raise outside_kernel("popcount")


def leading_zeros(x: Scalar) -> int:
    """The number of clear bits above the highest set one; for zero, the type's width."""
    raise outside_kernel("leading_zeros")


def trailing_zeros(x: Scalar) -> int:
    """The number of clear bits below the lowest set one; for zero, the type's width."""
    raise outside_kernel("trailing_zeros")


def require(condition: Any, problem: str) -> None:
    """Private. Fails the launch with a `ValueError` unless the condition holds."""
    raise outside_kernel("require")


def prefetch(array: Any, index: Any) -> None:
    """Private. Starts to bring an element of a whole array into a CPU's cache. It may lie past the array's end."""
    raise outside_kernel("prefetch")


def reducer(states: Array, zero: tuple[int, ...], merge: Callable[[Index, Index], Index], settles: bool) -> None:
    """Private. Declares the rows of `states` to be those of an IR's `Reducer`, which the kernel steps in order.

    It may index `states` only by an unsigned row that is in range, and a constant column.
    """
    raise outside_kernel("reducer")
