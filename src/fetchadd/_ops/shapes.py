"""Checks the shapes of a scatter's arguments, and gives the job's shape with the indices and values spread over it."""

import operator
from typing import Any

import numpy as np

from fetchadd._arrays.views import restrided
from fetchadd._model.grid import Shape
from fetchadd._plan.tracing import step


def checked_axis(axis: Any, rank: int) -> int:
    """Counted from the start."""
    try:
        number = operator.index(axis)
    except TypeError:
        raise TypeError(
            f"'axis' must be an integer, not a {axis.__class__.__name__}; it comes after 'index' and 'values'"
        ) from None
    if not -rank <= number < rank:
        raise np.exceptions.AxisError(number, rank, "'target'")
    return number % rank


def require_axes(count: int, rank: int, axis: int) -> None:
    if not 0 < count <= rank - axis:
        raise ValueError(f"'index' is a tuple of {count}, but 'target' has {rank - axis} axes from {axis} on")


def arrange_elements(shape: Shape, indices: list[Any], values: Any, axis: int) -> tuple[Shape, tuple[Any, ...], Any]:
    index = indices[0] if indices[0].ndim else _broadcast(indices[0], (1,))
    if len(shape) == 1 == index.ndim and values.shape == index.shape:
        return index.shape, (index,), values
    if len(shape) != index.ndim or values.ndim not in (0, index.ndim):
        problem = "they must have the same number of axes"
    elif any(map(operator.gt, index.shape, values.shape)):
        problem = "'index' must not be larger than 'values'"
    elif any(index.shape[each] > shape[each] for each in range(index.ndim) if each != axis):
        problem = f"'index' must not be larger than 'target', except on axis {axis}"
    else:
        return index.shape, (index,), _spread(values, index.shape)
    raise ValueError(f"shape mismatch: 'target' is {shape}, 'index' {index.shape}, 'values' {values.shape}; {problem}")


def arrange_slices(shape: Shape, indices: list[Any], values: Any, axis: int) -> tuple[Shape, tuple[Any, ...], Any]:
    require_axes(len(indices), len(shape), axis)
    try:
        picked = indices[0].shape
        if any(each.shape != picked for each in indices[1:]):
            picked = step(np.broadcast_shapes, *(each.shape for each in indices))
    except ValueError:
        raise ValueError(f"shape mismatch: the arrays of 'index' are {[each.shape for each in indices]}") from None
    whole = (*shape[:axis], *picked, *shape[axis + len(indices) :])
    if values.ndim and values.shape != whole:
        if not picked and values.shape == (lone := (*shape[:axis], 1, *shape[axis + len(indices) :])):
            picked, whole = (1,), lone  # as PyTorch reads an index with no axes
        elif values.ndim > len(whole) or any(
            a not in (1, b) for a, b in zip(values.shape[::-1], whole[::-1], strict=False)
        ):
            raise ValueError(f"shape mismatch: 'index' picks {whole} from 'target', but 'values' is {values.shape}")
        values = _broadcast(values, whole)
    return (
        whole,
        tuple([each if each.shape == picked else _broadcast(each, picked) for each in indices]),
        _spread(values, whole),
    )


def _spread(values: Any, shape: Shape) -> Any:
    """An array with no axes stands for all the values."""
    return values if values.ndim or isinstance(values, np.generic) else _broadcast(values, shape or (1,))


def _broadcast(array: Any, shape: Shape) -> Any:
    strides = (stride * (extent != 1) for extent, stride in zip(array.shape, array.strides, strict=True))
    return restrided(array, shape, (0,) * (len(shape) - array.ndim) + tuple(strides))
