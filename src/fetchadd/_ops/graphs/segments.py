"""Reductions and gathers by pointers. Values have the axes batch, row and column; pointers have batch and segment."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fetchadd._arrays.views import KernelArray
from fetchadd._kernel.kernel import Kernel, kernel
from fetchadd._kernel.site import Site
from fetchadd._language.core import global_id, global_ids, private_array
from fetchadd._language.intrinsic import Scalar
from fetchadd._model.dtypes import INT64, DType, as_dtype
from fetchadd._ops.drift import SAFE_TERMS
from fetchadd._ops.graphs.checks import require_pointers
from fetchadd._ops.operands import give, operands
from fetchadd._ops.reducers import REDUCERS, Reducer
from fetchadd._plan.cache import planned

_WIDE = 8  # columns that fill a vector
_BLOCK = 256  # columns
_TILE = 64  # rows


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


class _Level(NamedTuple):
    """The rows themselves, or the results of each `_TILE` neighbours of the level below."""

    values: KernelArray
    positions: KernelArray | None


def _segment_of(pointers: KernelArray, row: int) -> int:
    """Gives -1 for a row before the first segment, and their number for one after the last."""
    return int(np.searchsorted(pointers, row, "right")) - 1


@cache
def _by_columns(reducer: Reducer, wide: DType) -> tuple[Kernel, Kernel]:
    """A work-item has one column of a tile, or of a segment. It takes whole tiles from the levels above."""
    kind, op, finish, picks = wide.numpy.type, reducer.op, reducer.finish, reducer.picks

    def take(level: _Level, start: int, stop: int, found: Scalar, where: int) -> tuple[Scalar, int]:
        for row in range(start, stop):
            new = kind(level.values[at := (global_id(0), np.uint64(row), global_id(2))])
            if not picks:
                found += new
            elif where < 0 or _beats(new, found, op):
                found, where = new, row if level.positions is None else level.positions[at]
        return found, where

    def fold(levels: tuple[_Level, ...], start: int, stop: int, found: Scalar, where: int) -> tuple[Scalar, int]:
        if len(levels) == 1:
            return take(levels[0], start, stop, found, where)
        first = min(start + -start % _TILE, stop)
        last = max(stop - stop % _TILE, first)
        found, where = take(levels[0], start, first, found, where)
        found, where = fold(levels[1:], first // _TILE, last // _TILE, found, where)
        return take(levels[0], last, stop, found, where)

    @kernel(bounds_check=False)
    def of_tiles(level: _Level, below: _Level, pointers: KernelArray, rows: int) -> None:
        """A tile has that many `rows`, and is of use only if they are all in one segment."""
        batch, tile, k = global_ids()
        if 0 <= (segment := _segment_of(pointers[batch], tile * rows)) < pointers.shape[1] - 1:
            if pointers[batch, segment + 1] >= (tile + 1) * rows:
                level.values[batch, tile, k], where = take(below, tile * _TILE, (tile + 1) * _TILE, kind(0), -1)
                if level.positions is not None:
                    level.positions[batch, tile, k] = where

    @kernel(bounds_check=False)
    def reduce(out: KernelArray, positions: KernelArray | None, pointers: KernelArray, *levels: _Level) -> None:
        (batch, segment, start, stop), k = _segment(pointers), global_id(2)
        found, where = fold(levels, start, stop, kind(0), -1)
        out[batch, segment, k] = finish(found, stop - start)
        if positions is not None:
            positions[batch, segment, k] = levels[0].values.shape[1] if where < 0 else where

    return of_tiles, reduce


def _levels(site: Site, reducer: Reducer, wide: DType, values: Any, pointers: Any) -> list[_Level]:
    """Shares out long segments among a GPU's threads, with no atomic and so in a fixed order."""
    levels, (batches, rows, columns) = [_Level(values, None)], values.shape
    while not site.on_cores and rows >= 4 * _TILE ** len(levels):
        shape = batches, rows // (each := _TILE ** len(levels)), columns
        positions = site.empty(shape, INT64) if reducer.picks else None
        level = _Level(site.empty(shape, wide), positions)  # type: ignore[arg-type]
        _by_columns(reducer, wide)[0].launch(shape, level, levels[-1], pointers, each, device=site.device)
        levels.append(level)
    return levels


@kernel(bounds_check=False)
def _spread_segments(out: KernelArray, values: KernelArray, pointers: KernelArray) -> None:
    batch, segment, start, stop = _segment(pointers)
    for at in range(start, stop):
        for k in range(values.shape[2]):
            out[batch, np.uint64(at), k] = values[batch, segment, k]


@kernel(bounds_check=False)
def _fetch_elements(out: KernelArray, values: KernelArray, pointers: KernelArray) -> None:
    batch, row, k = global_ids()
    if 0 <= (segment := _segment_of(pointers[batch], row)) < min(pointers.shape[1] - 1, values.shape[1]):
        out[batch, row, k] = values[batch, segment, k]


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
        outs = totals, positions if finds else None
        if by_rows:
            _by_rows(reducer).launch(shape[:2], *outs, values, pointers, device=site.device)
        else:
            levels = _levels(site, reducer, wide, values, pointers)
            _by_columns(reducer, wide)[1].launch(shape, *outs, pointers, *levels, device=site.device)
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
        spread, size = (_spread_segments, values.shape[:2]) if site.on_cores else (_fetch_elements, out.shape)
        spread.launch(size, out, values, pointers, device=site.device)
    return give(site, out)
