"""One work-item for each element of an array of any rank."""

import math
from typing import Any

from fetchadd._language.core import global_id
from fetchadd._model.grid import Shape


def launch_size(shape: tuple[int, ...]) -> int | tuple[int, ...]:
    if len(shape) <= 1:
        return shape[0] if shape else 1
    return shape if len(shape) <= 3 else (math.prod(shape[:-2]), *shape[-2:])


def here(shape: Shape) -> Any:
    """In a kernel launched over `launch_size(shape)`, this work-item's element."""
    if len(shape) <= 3:
        return (global_id(0), global_id(1), global_id(2))[: len(shape)]
    return (*unravel(global_id(0), shape[:-2]), global_id(1), global_id(2))


def unravel(flat: int, shape: Shape) -> Any:
    if len(shape) == 1:
        return (flat,)
    return (*unravel(flat // shape[-1], shape[:-1]), flat % shape[-1])
