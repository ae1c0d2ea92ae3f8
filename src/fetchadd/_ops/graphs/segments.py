"""Reductions and gathers by pointers. Values have the axes batch, row and column; pointers have batch and segment."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fetchadd._arrays.views import KernelArray
from fetchadd._kernel.kernel import Kernel, kernel
from fetchadd._language.core import global_id, private_array
from fetchadd._language.intrinsic import Scalar
from fetchadd._model.dtypes import INT64, DType, as_dtype
from fetchadd._ops.drift import SAFE_TERMS
from fetchadd._ops.graphs.checks import require_pointers
from fetchadd._ops.operands import give, operands
from fetchadd._ops.reducers import REDUCERS, Reducer
from fetchadd._plan.cache import planned

_WIDE = 8  # columns that fill a vector
_BLOCK = 256  # columns


def _segment(pointers: KernelArray) -> Any:
    batch, segment = global_id(0), global_id(1)
    return batch, segment, np.int64(pointers[batch, segment]), np.int64(pointers[batch, segment + 1])


def _beats(new: float, old: float, op: str) -> Any:
    return (new < old if op == "min" else new > old) | ((new != new) & (old == old))


def _reduce_widely(
    found: KernelArray, rows: KernelArray, start: int, stop: int, finish: Callable[[Scalar, Scalar], Scalar]
) -> None:
    """A long sum or mean, in float64, for a block of columns at a time."""
    totals = private_array(_BLOCK, np.float64)
    for first in range(0, len(found), _BLOCK):
        columns = min(_BLOCK, len(found) - first)
        totals[:] = 0
        for at in range(start, stop):
            for k in range(columns):
                totals[k] += rows[np.uint64(at), np.uint64(first + k)]
        for k in range(columns):
            found[first + k] = finish(totals[k], stop - start)


@cache
def _by_rows(reducer: Reducer) -> Kernel:
    """A work-item has a whole segment, and goes along its rows. `out` starts as zeros."""
    op, finish, averages = reducer.op, reducer.finish, reducer.averages

    @kernel(bounds_check=False)
    def reduce(out: KernelArray, positions: KernelArray | None, values: KernelArray, pointers: KernelArray) -> None:
        batch, segment, start, stop = _segment(pointers)
        found = out[batch, segment]
        if positions is None and found.dtype == np.float32 and stop - start > SAFE_TERMS:
            _reduce_widely(found, values[batch], start, stop, finish)
            return
        if positions is not None:
            positions[batch, segment] = start if start < stop else values.shape[1]
        for at in range(start, stop):
            for k, new in enumerate(values[batch, np.uint64(at)]):
                if positions is None:
                    found[k] += new
                else:
                    wins = (at == start) | _beats(new, found[k], op)
                    found[k] = np.where(wins, new, found[k])
                    positions[batch, segment, k] = np.where(wins, at, positions[batch, segment, k])
        for k in range(len(found) if averages else 0):
            found[k] = finish(found[k], stop - start)

    return reduce


@cache
def _by_columns(reducer: Reducer, wide: DType) -> Kernel:
    """A work-item has one column of a segment."""
    kind, op, finish = wide.numpy.type, reducer.op, reducer.finish

    @kernel(bounds_check=False)
    def reduce(out: KernelArray, positions: KernelArray | None, values: KernelArray, pointers: KernelArray) -> None:
        (batch, segment, start, stop), k = _segment(pointers), global_id(2)
        found, where = kind(0), values.shape[1]
        for at in range(start, stop):
            new = kind(values[batch, np.uint64(at), k])
            if positions is None:
                found += new
            elif at == start or _beats(new, found, op):
                found, where = new, at
        out[batch, segment, k] = finish(found, stop - start)
        if positions is not None:
            positions[batch, segment, k] = where

    return reduce


@cache
def _spreader(whole_rows: bool) -> Kernel:
    @kernel(bounds_check=False)
    def spread(out: KernelArray, values: KernelArray, pointers: KernelArray) -> None:
        batch, segment, start, stop = _segment(pointers)
        for at in range(start, stop):
            for k in range(values.shape[2]) if whole_rows else (global_id(2),):
                out[batch, np.uint64(at), k] = values[batch, segment, k]

    return spread


@planned
def reduce(values: Any, pointers: Any, how: str) -> tuple[Any, Any]:
    """Reduces each segment, with the results that `indexed.reduce` gives for groups."""
    site, (values, pointers), _ = operands(None, src=values, indptr=pointers)
    reducer = REDUCERS[how]
    (batches, rows, columns), dtype, finds = values.shape, as_dtype(values.dtype), reducer.picks
    shape = batches, max(pointers.shape[1] - 1, 0), columns
    by_rows = site.on_cores and columns >= _WIDE
    out, positions = site.totals(shape, dtype), site.result(shape if finds else (0,), INT64)
    # Along rows, float32 is widened only for the segments that are long.
    is_wide = not dtype.is_float or (not by_rows and (site.on_cores or rows > SAFE_TERMS))
    wide = reducer.total_type(dtype, site.float if is_wide else None)
    with site.guarded():
        require_pointers(site, pointers, rows)
        totals = site.zeros(shape, wide) if by_rows and wide is not dtype else out
        walk, size = (_by_rows(reducer), shape[:2]) if by_rows else (_by_columns(reducer, wide), shape)
        walk.launch(size, totals, positions if finds else None, values, pointers, device=site.device)
        if totals is not out:
            site.copy(totals, out)
    return give(site, out), give(site, positions)


@planned
def gather(values: Any, pointers: Any, rows: int) -> Any:
    """Copies each segment's value to its rows. Rows outside every segment are zero."""
    site, (values, pointers), _ = operands(None, src=values, indptr=pointers)
    out = site.totals((values.shape[0], rows, values.shape[2]), as_dtype(values.dtype))
    with site.guarded():
        require_pointers(site, pointers, rows)
        size = values.shape[: 2 if site.on_cores else 3]
        _spreader(site.on_cores).launch(size, out, values, pointers, device=site.device)
    return give(site, out)
