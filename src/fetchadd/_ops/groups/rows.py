"""Brings each form of `aggregate`'s input to one label for each value."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, Literal, NamedTuple, SupportsIndex

import numpy as np

from fetchadd._arrays.views import AnyArray, KernelArray, flattened, row_major, sliced, transposed
from fetchadd._kernel.kernel import Kernel, kernel
from fetchadd._kernel.positions import here, launch_size
from fetchadd._kernel.site import Site
from fetchadd._model.dtypes import INT32, INT64, as_dtype
from fetchadd._model.grid import Shape
from fetchadd._ops.extremes import integer_extremes
from fetchadd._ops.graphs.checks import require_indices
from fetchadd._ops.groups.keys import fitted
from fetchadd._ops.shapes import broadcast, checked_axis, columns_of
from fetchadd._plan.tracing import as_integer, observe

Dropped = Literal["none", "negative", "all"]  # which labels out of range are skipped; the others raise


class Rows(NamedTuple):
    labels: Any
    values: Any
    size: int | None
    drops: Dropped
    shape: Shape | None = None  # of the groups, if it is not just their number
    source: Shape | None = None  # of the values, if they had an `axis`
    axis: int = 0
    weights: AnyArray | None = None

    def checked(self, site: Site) -> "Rows":
        """Finds the size if none was given, and refuses labels outside it unless they are to be dropped."""
        if self.shape is not None:
            return self
        return self._replace(size=(size := _size(site, self.labels, self.size, self.drops)), shape=(size,))


def checked_size(size: SupportsIndex | None) -> int | None:
    try:
        whole = None if size is None else as_integer(size)
    except TypeError:
        raise TypeError(f"'size' must be an integer, or one for each row of 'group_idx', not {size!r}") from None
    if whole is not None and whole < 0:
        raise ValueError(f"'size' is {size}, but it must not be negative")
    return whole


def _size(site: Site, labels: AnyArray, size: int | None, drops: Dropped) -> int:
    if size is not None and drops != "negative":
        try:
            if drops == "none":
                require_indices(site, "group_idx", labels, size)
            return size
        except IndexError as error:
            if site.capturing or not str(error).startswith("'group_idx'"):  # or it is an earlier launch's
                raise
    low, high = integer_extremes(site, labels) if labels.size else (0, -1)
    if low < 0 and drops == "none":
        raise ValueError(f"'group_idx' holds {low}, but a label must not be negative; mode='drop' skips such rows")
    if size is not None and high >= size:
        raise ValueError(f"'group_idx' holds {high}, but 'size' is {size}")
    return max(high + 1, 0) if size is None else size


def _spread(array: AnyArray, shape: Shape, name: str) -> AnyArray:
    if array.ndim and array.shape != shape:
        if array.ndim != len(shape) or any(own not in (1, n) for own, n in zip(array.shape, shape, strict=True)):
            raise ValueError(f"'{name}' has the shape {array.shape}, which does not match {shape}")
    return broadcast(array, shape)


@cache
def _placer(masks: int, columns: int) -> Kernel:
    @kernel(bounds_check=False)
    def place(out: KernelArray, *rest: Any) -> None:
        """`rest` has the masks, the columns of labels, their sizes, and the steps of the columns and of the axes."""
        at, flat, kept = here(out.shape), 0, True
        sizes, steps = rest[masks + columns : masks + 2 * columns], rest[masks + 2 * columns :]
        for mask in rest[:masks]:
            kept &= mask[at]
        for k, labels in enumerate(rest[masks : masks + columns]):
            kept &= bool(np.uint64(np.int64(labels[at])) < np.uint64(sizes[k]))
            flat += np.int64(labels[at]) * steps[k]
        for k, position in enumerate(at):
            flat += position * steps[columns + k]
        out[at] = np.where(kept, flat, -1)

    return place


def arrange(
    site: Site,
    columns: list[AnyArray],
    values: AnyArray,
    masks: Sequence[AnyArray],
    size: Any,
    axis: int | None,
    drops: Dropped,
    weights: AnyArray | None = None,
) -> Rows:
    """`columns` are the arrays that `group_idx` came as. `masks` go with them, with `values` or with `weights`."""
    labels, several = columns[0], len(columns) > 1 or (axis is None and columns[0].ndim == 2)
    if axis is None:
        if values.ndim > 1:
            raise ValueError(f"'a' has {values.ndim} axes; give an 'axis', or flatten it")
        if labels.ndim == 2 and len(columns) == 1:
            columns, masks = _rows_of(labels), [row for e in masks for row in (_rows_of(e) if e.ndim == 2 else [e])]
        if not columns or any(each.ndim != 1 for each in columns):
            raise ValueError(f"'group_idx' must have one axis, or be a row for each of the result's: {labels.shape}")
        for each in (*columns, *[values] * values.ndim):
            if each.shape[0] != columns[0].shape[0]:
                raise ValueError(
                    f"'group_idx' has {columns[0].shape[0]} labels, which does not match {each.shape[0]} in 'a'"
                )
        values = _spread(values, columns[0].shape, "a")
    else:
        axis = checked_axis(axis, values.ndim)
        if labels.ndim == 1:
            if labels.shape[0] != values.shape[axis]:
                raise ValueError(
                    f"'group_idx' has {labels.shape[0]} labels, but 'a' has {values.shape[axis]} on {axis=}"
                )
            along = [slice(None) if k == axis else None for k in range(values.ndim)]
            columns, masks = [sliced(labels, along)], [sliced(e, along) if e.ndim == 1 else e for e in masks]
    if weights is not None:
        if weights.ndim == 1 and values.ndim > 1:
            along = [slice(None) if k == axis else None for k in range(values.ndim)]
            weights, masks = sliced(weights, along), [sliced(e, along) if e.ndim == 1 else e for e in masks]
        weights = _spread(weights, values.shape, "weights")
        weights = site.reshaped(weights, (weights.size,))
    if not (several or masks or values.ndim > 1):
        return Rows(_spread(columns[0], values.shape, "group_idx"), values, checked_size(size), drops, weights=weights)

    if several and size is not None and observe(np.shape, size) != (len(columns),):
        raise ValueError(f"'size' is {size}, but it needs a number for each of the {len(columns)} rows of 'group_idx'")
    if any(observe(_hides_all, each) for each in masks):  # so no label counts, and null ones are -1
        drops = "all"
    given = size if several and size is not None else [size] * len(columns)
    sizes = [_size(site, each, checked_size(n), drops) for each, n in zip(columns, given, strict=True)]
    shape = tuple(sizes) if axis is None else (*values.shape[:axis], *sizes, *values.shape[axis + 1 :])
    if (groups := math.prod(shape)) >= 1 << 60:
        raise MemoryError(f"the result would have the shape {shape}, which does not fit in memory")
    steps = row_major(shape, 1)
    steps = (*steps, 0) if axis is None else (steps[axis], *steps[:axis], 0, *steps[axis + 1 :])
    flat = site.empty(values.shape, INT32 if groups < 1 << 31 else INT64)
    arrays = [_spread(each, values.shape, "group_idx") for each in (*masks, *columns)]
    place = _placer(len(masks), len(columns))
    place.launch(launch_size(flat.shape), flat, *arrays, *sizes, *steps, device=site.device)
    source = values.shape
    if values.ndim > 1:
        values = site.reshaped(values, (values.size,))
    return Rows(
        flattened(flat),
        values,
        groups,
        "all" if masks or drops != "none" else "none",
        shape,
        source,
        axis or 0,
        weights,
    )


def _hides_all(mask: AnyArray) -> bool:
    return not np.asarray(mask).any()


def _rows_of(table: AnyArray) -> list[AnyArray]:
    return columns_of(transposed(table, (1, 0)))


@kernel(bounds_check=False)
def _along(out: KernelArray, positions: KernelArray, fill: np.generic, inner: int, length: int) -> None:
    at = here(positions.shape)
    out[at] = fill if positions[at] < 0 else fitted(out, positions[at] // inner % length)


def positions_along_axis(
    site: Site, rows: Rows, flat: AnyArray, fill: np.generic, dtype: np.dtype[np.generic]
) -> AnyArray:
    """Turns `flat`, which has positions among all the values or -1 for none, into positions on the axis."""
    assert rows.source
    inner, length = math.prod(rows.source[rows.axis + 1 :]), rows.source[rows.axis]
    out = site.result(flat.shape, as_dtype(dtype))
    _along.launch(launch_size(flat.shape), out, flat, fill, inner, length, device=site.device)
    return out
