"""The shape of a launch."""

import math
import operator
from typing import Any, NamedTuple

Shape = tuple[int, ...]

SIZE_LIMIT = 1 << 62
USUAL_GROUP = 256


class Grid(NamedTuple):
    size: Shape
    group: Shape | None = None

    @property
    def total(self) -> int:
        return math.prod(self.size)

    def grouped(self) -> "Grid":
        """With a group size: the one given, else the largest usual one that divides the size."""
        if self.group:
            return self
        group: list[int] = []
        for size in reversed(self.size):
            room = USUAL_GROUP // math.prod(group)
            group.insert(0, next(each for each in range(room, 0, -1) if size % each == 0))
        return Grid(self.size, tuple(group))


def as_shape(value: Any, name: str) -> Shape:
    axes = value if isinstance(value, tuple | list) else (value,)
    try:
        shape = tuple(e if e.__class__ is int else operator.index(e) for e in axes)
    except TypeError:
        raise TypeError(
            f"{name} must be an integer or a tuple of up to three, not {value.__class__.__name__}"
        ) from None
    if not 1 <= len(shape) <= 3:
        raise ValueError(f"{name} must have 1, 2 or 3 axes, not {len(shape)}")
    return shape


def as_group(group_size: Any, limit: int) -> Shape:
    group = as_shape(group_size, "group_size")
    if min(group) < 1 or math.prod(group) > limit:
        raise ValueError(f"group_size is {group_size}, but a group here has from 1 to {limit} work-items")
    return group


def as_grid(size: Any, group_size: Any, group_limit: int) -> Grid:
    shape = as_shape(size, "size")
    if not all(0 <= each <= SIZE_LIMIT for each in (*shape, math.prod(shape))):
        raise ValueError(f"size is {size}, but it must be from 0 to 2**62")
    if group_size is None:
        return Grid(shape)
    group = as_group(group_size, group_limit)
    if len(group) != len(shape):
        raise ValueError(f"group_size {group_size} must have as many axes as size {size}")
    for whole, part in zip(shape, group, strict=True):
        if whole % part:
            allowed = ", ".join(str(each) for each in range(1, group_limit + 1) if whole % each == 0)
            raise ValueError(
                f"size {size} is not a multiple of group_size {group_size}. Round {whole} up to "
                f"{whole + -whole % part} and let the extra work-items skip their work, or use one of {allowed}"
            )
    return Grid(shape, group)
