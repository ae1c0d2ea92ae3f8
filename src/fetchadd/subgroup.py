"""Sub-groups: runs of consecutive work-items of a work-group that exchange values without memory.

A sub-group has 32 lanes, except where a GPU's hardware has another number. If the work-group's size is not a
multiple of that, its last sub-group has fewer work-items. The compiler must be able to prove that all of a
sub-group's work-items reach a `shuffle`, `ballot` or `sum`, or none. Each of the three also makes the sub-group's
earlier writes visible within it.
"""

from fetchadd._language.intrinsic import Scalar, outside_kernel

__all__ = ["ballot", "lane", "shuffle", "size", "sum"]


def size() -> int:
    """The number of lanes of a full sub-group."""
    raise outside_kernel("subgroup.size")


def lane() -> int:
    """This work-item's position in its sub-group."""
    raise outside_kernel("subgroup.lane")


def shuffle(value: Scalar, lane: int) -> Scalar:
    """The `value` of the work-item in `lane`, or this one's own if the sub-group has no such lane."""
    raise outside_kernel("subgroup.shuffle")


def ballot(predicate: Scalar) -> Scalar:
    """A uint64 whose bit `n` is set if the work-item in lane `n` passed a true value."""
    raise outside_kernel("subgroup.ballot")


def sum(value: Scalar) -> Scalar:
    """The sum of the sub-group's values, in their own type; bools are counted. Every lane gets the same bits."""
    raise outside_kernel("subgroup.sum")
