"""Checks the shapes of a scatter's arguments, and gives the job's shape with the indices and values spread over it."""

import operator
from collections.abc import Sequence
from typing import SupportsIndex

import numpy as np

from fetchadd._arrays.views import AnyArray, column, restrided
from fetchadd._model.grid import Shape
from fetchadd._plan.tracing import step

Terms = AnyArray | np.generic  # a scalar stands for all the values
Job = tuple[Shape, tuple[AnyArray, ...], Terms]


def checked_axis(axis: SupportsIndex, rank: int) -> int:
    """Checks an axis, and counts it from the start."""
    try:
        number = operator.index(axis)
    except TypeError:
        hint = "" if isinstance(axis, str) else "; it comes after 'index' and 'values'"
        raise TypeError(f"'axis' must be an integer, not a {axis.__class__.__name__}{hint}") from None
    if not -rank <= number < rank:
        raise np.exceptions.AxisError(number, rank, "'target'")
    return number % rank


def require_axes(count: int, rank: int, axis: int) -> None:
    if not 0 < count <= rank - axis:
        raise ValueError(f"'index' is a tuple of {count}, but 'target' has {rank - axis} axes from {axis} on")


def arrange_elements(shape: Shape, indices: Sequence[AnyArray], values: Terms, axis: int) -> Job:
    index = indices[0] if indices[0].ndim else broadcast(indices[0], (1,))
    if len(shape) != index.ndim or values.ndim not in (0, index.ndim):
        problem = "they must have the same number of axes"
    elif any(map(operator.gt, index.shape, values.shape)):
        problem = "'index' must not be larger than 'values'"
    elif any(index.shape[each] > shape[each] for each in range(index.ndim) if each != axis):
        problem = f"'index' must not be larger than 'target', except on axis {axis}"
    else:
        return index.shape, (index,), _spread(values, index.shape)
    raise ValueError(f"shape mismatch: 'target' is {shape}, 'index' {index.shape}, 'values' {values.shape}; {problem}")


def arrange_slices(shape: Shape, indices: Sequence[AnyArray], values: Terms, axis: int) -> Job:
    require_axes(len(indices), len(shape), axis)
    try:
        picked = indices[0].shape
        if any(each.shape != picked for each in indices[1:]):
            picked = step(np.broadcast_shapes, *(each.shape for each in indices))
    except ValueError:
        raise ValueError(f"shape mismatch: the arrays of 'index' are {[each.shape for each in indices]}") from None
    whole = (*shape[:axis], *picked, *shape[axis + len(indices) :])
    if not isinstance(values, np.generic) and values.ndim and values.shape != whole:
        if not picked and values.shape == (lone := (*shape[:axis], 1, *shape[axis + len(indices) :])):
            picked, whole = (1,), lone  # as PyTorch reads an index with no axes
        elif values.ndim > len(whole) or any(
            a not in (1, b) for a, b in zip(values.shape[::-1], whole[::-1], strict=False)
        ):
            raise ValueError(f"shape mismatch: 'index' picks {whole} from 'target', but 'values' is {values.shape}")
        values = broadcast(values, whole)
    return whole, tuple(broadcast(each, picked) for each in indices), _spread(values, whole)


def _spread(values: Terms, shape: Shape) -> Terms:
    """An array with no axes stands for all the values."""
    return values if values.ndim or isinstance(values, np.generic) else broadcast(values, shape or (1,))


def broadcast(array: AnyArray, shape: Shape) -> AnyArray:
    """Views an array in a shape that it is known to broadcast to."""
    if array.shape == shape:
        return array
    strides = (stride * (extent != 1) for extent, stride in zip(array.shape, array.strides, strict=True))
    return restrided(array, shape, (0,) * (len(shape) - array.ndim) + tuple(strides))


def columns_of(table: AnyArray) -> list[AnyArray]:
    return [column(table, k) for k in range(table.shape[1])]
