"""`scatter_add`."""

from functools import cache
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fetchadd import atomic
from fetchadd._kernel.kernel import Kernel, kernel
from fetchadd._model.dtypes import accumulator, as_dtype
from fetchadd._ops import inputs
from fetchadd._ops.positions import here, launch_size
from fetchadd._runtime.arrays import HostArray
from fetchadd._runtime.device import Device
from fetchadd._runtime.overlap import overlap

T = TypeVar("T")


@cache
def _scatter(axis: int, drop: bool) -> Kernel:
    @kernel
    def scatter(target: Any, index: Any, values: Any) -> None:
        at = here(index.shape)
        k = index[at]
        if not drop or 0 <= k < target.shape[axis]:
            combine = atomic.or_ if target.dtype == np.bool_ else atomic.add
            combine(target, (*at[:axis], k, *at[axis + 1 :]), values[at])

    return scatter


@kernel
def _find_stray(stray: Any, index: Any, size: int) -> None:
    k = index[here(index.shape)]
    if k < -size or k >= size:
        atomic.store(stray, 0, 1)
        atomic.store(stray, 1, k)


@kernel
def _merge(target: Any, partial: Any) -> None:
    at = here(target.shape)
    value = partial[at]
    if target.dtype == np.bool_:
        atomic.or_(target, at, value)
    elif target.dtype == partial.dtype:
        atomic.add(target, at, value)
    else:
        atomic.update(target, at, lambda old: old + value)  # so as to round once


def scatter_add(
    target: T,
    index: Any,
    values: Any,
    axis: int = 0,
    *,
    mode: str = "raise",
    exact: bool = False,
    device: Device | str | None = None,
) -> T:
    """Adds each of `values` to `target`, at its own position but with `index` on `axis`. Returns `target`.

    Replaces `torch.Tensor.scatter_add_` and, in one dimension, `np.add.at`.

    A negative index counts from the end. One out of range raises `IndexError` and leaves `target` unchanged.
    `mode="drop"` skips every index outside `0..n-1` instead.

    >>> import numpy as np, fetchadd as fa
    >>> fa.scatter_add(np.zeros(3), [2, 0, 2], [1.0, 2.0, 4.0])
    array([2., 0., 5.])
    """
    inputs.refuse_exact(exact)
    if mode not in ("raise", "drop"):
        raise ValueError(f"unknown mode {mode!r}; use 'raise' or 'drop'")
    clean = inputs.writable("target", target)
    work, index = np.atleast_1d(clean, inputs.integers("index", index))
    values = inputs.values_for(work, values)
    axis = normalize_axis_index(axis, work.ndim)
    values = values if values.ndim else np.broadcast_to(values, index.shape)
    _check_shapes(work, index, values, axis)
    if index.size:
        index, values = (each.copy() if overlap(work, each) else each for each in (index, values))
        _add(work, index, values, axis, mode == "drop", device)
    if isinstance(target, np.ndarray) and not np.may_share_memory(clean, target):
        target[...] = clean
    return target


def _check_shapes(target: HostArray, index: HostArray, values: HostArray, axis: int) -> None:
    if not target.ndim == index.ndim == values.ndim:
        problem = "they must have the same number of axes"
    elif any(mine > theirs for mine, theirs in zip(index.shape, values.shape, strict=True)):
        problem = "'index' must not be larger than 'values'"
    elif any(index.shape[each] > target.shape[each] for each in range(index.ndim) if each != axis):
        problem = f"'index' must not be larger than 'target', except on axis {axis}"
    else:
        return
    raise ValueError(
        f"shape mismatch: 'target' is {target.shape}, 'index' {index.shape}, 'values' {values.shape}; {problem}"
    )


def _add(target: HostArray, index: HostArray, values: HostArray, axis: int, drop: bool, device: Any) -> None:
    scatter, size, dtype = _scatter(axis, drop), launch_size(index.shape), as_dtype(target.dtype)
    # A small target is cheaper to add to afterwards than all the indices are to check beforehand.
    if dtype.is_half or (not drop and index.size > 8 * target.size + 4096):
        partial = np.full(target.shape, -0.0, accumulator(dtype).numpy)
        try:
            scatter.launch(size, partial, index, values, device=device)
        except IndexError:
            _check_indices(target, index, axis, device)
            raise
        _merge.launch(launch_size(target.shape), target, partial, device=device)
    else:
        if not drop:
            _check_indices(target, index, axis, device)
        scatter.launch(size, target, index, values, device=device)


def _check_indices(target: HostArray, index: HostArray, axis: int, device: Any) -> None:
    stray = np.zeros(2, index.dtype)
    _find_stray.launch(launch_size(index.shape), stray, index, target.shape[axis], device=device)
    if stray[0]:
        raise IndexError(
            f"'index' holds {stray[1]}, out of range for axis {axis} of 'target', whose shape is {target.shape}"
        ) from None
