"""Reductions and gathers by pointers. Values have the axes batch, row and column; pointers have batch and segment."""

from functools import cache
from typing import Any

import numpy as np

from fetchadd._kernel.kernel import Kernel, kernel
from fetchadd._language.core import global_id
from fetchadd._model.dtypes import INT64, UINT64, DType, accumulator, as_dtype
from fetchadd._ops.call import Call
from fetchadd._ops.graphs.checks import require_pointers

_STRETCH = 1024  # rows that are summed on their own, so that a long sum does not drift


def _segment(pointers: Any) -> Any:
    batch, segment = global_id(0), global_id(1)
    return batch, segment, np.int64(pointers[batch, segment]), np.int64(pointers[batch, segment + 1])


@cache
def _reducer(how: str, width: int, wide: DType) -> Kernel:
    """A work-item keeps `width` columns of one segment in registers. The last one overlaps the one before."""
    kind, beats = wide.numpy.type, np.less if how == "min" else np.greater

    @kernel(bounds_check=False)
    def reduce(out: Any, positions: Any, values: Any, pointers: Any) -> None:
        batch, segment, start, stop = _segment(pointers)
        own = global_id(2) * width
        first = min(own, values.shape[2] - width)

        def row(at: Any) -> Any:
            return np.array([kind(values[batch, at, first + k]) for k in range(width)])

        total, where = np.zeros(width, kind), np.full(width, values.shape[1])
        if positions is None:
            for stretch in range(start, stop, _STRETCH):
                part = np.zeros(width, kind)
                for at in range(stretch, min(stretch + _STRETCH, stop)):
                    part += row(at)
                total += part
        elif start < stop:
            total[:], where[:] = row(start), start
            for at in range(start + 1, stop):
                new = row(at)
                wins = beats(new, total) | ((new != new) & (total == total))
                total[:], where[:] = np.where(wins, new, total), np.where(wins, at, where)
        if how == "mean":
            count = kind(max(stop - start, 1))
            total[:] = total / count if wide.is_float else total // count
        for k in range(width):
            if first + k >= own:
                out[batch, segment, first + k] = total[k]
                if positions is not None:
                    positions[batch, segment, first + k] = where[k]

    return reduce


@cache
def _spreader(whole_rows: bool) -> Kernel:
    @kernel(bounds_check=False)
    def spread(out: Any, values: Any, pointers: Any) -> None:
        batch, segment, start, stop = _segment(pointers)
        for at in range(start, stop):
            for k in range(values.shape[2]) if whole_rows else (global_id(2),):
                out[batch, at, k] = values[batch, segment, k]

    return spread


def reduce(values: Any, pointers: Any, how: str) -> tuple[Any, Any]:
    """As `indexed.reduce`."""
    call = Call(None, src=values, indptr=pointers)
    values, pointers = call.arrays
    (batches, rows, columns), dtype, finds = values.shape, as_dtype(values.dtype), how in ("min", "max")
    shape = batches, max(pointers.shape[1] - 1, 0), columns
    out, positions = call.result(shape, dtype), call.result(shape if finds else (0,), INT64)
    wide = accumulator(dtype) if dtype.is_float else dtype if finds else UINT64 if dtype is UINT64 else INT64
    widths = (64, 32, 16, 8, 4, 3, 2)[2 * finds :] if call.on_cores else ()
    width = next((each for each in widths if each <= columns), 1)
    with call.guarded():
        require_pointers(call, pointers, rows)
        arguments = out, positions if finds else None, values, pointers
        _reducer(how, width, wide).launch((*shape[:2], -(-columns // width)), *arguments, device=call.device)
    return call.give(out), call.give(positions)


def gather(values: Any, pointers: Any, rows: int) -> Any:
    """Rows outside every segment are zero."""
    call = Call(None, src=values, indptr=pointers)
    values, pointers = call.arrays
    out = call.totals((len(values), rows, values.shape[2]), as_dtype(values.dtype))
    with call.guarded():
        require_pointers(call, pointers, rows)
        size = values.shape[: 2 if call.on_cores else 3]
        _spreader(call.on_cores).launch(size, out, values, pointers, device=call.device)
    return call.give(out)
