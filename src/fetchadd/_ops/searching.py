"""`argwhere` and `nonzero`: count each piece, sum the counts before it, and then write from there."""

import math
from typing import Any

import numpy as np

from fetchadd._kernel.kernel import kernel
from fetchadd._kernel.positions import unravel
from fetchadd._language.core import global_id, trailing_zeros
from fetchadd._model.dtypes import INT64
from fetchadd._ops.call import Call
from fetchadd._runtime.arrays import flattened, is_contiguous, restrided
from fetchadd._runtime.device import Device

_WORD = 32


def _piece(x: Any, length: int) -> Any:
    """This work-item's row, that row's number, and its stretch of it."""
    row, part = divmod(global_id(), (x.shape[-1] + length - 1) // length)
    return x[unravel(row, x.shape[:-1])] if x.ndim > 1 else x, row, part * length, min((part + 1) * length, x.shape[-1])


@kernel(bounds_check=False)
def _count(counts: Any, x: Any, length: int) -> None:
    line, _, start, stop = _piece(x, length)
    total = np.int32(0)
    for k in range(start, stop):
        total += line[np.uint64(k)] != 0
    counts[global_id()] = total


def _bits(line: Any, start: int, count: int) -> Any:
    bits = np.uint32(0)
    for k in range(count):
        bits |= np.uint32(line[np.uint64(start + k)] != 0) << np.uint32(k)
    return bits


@kernel(bounds_check=False)
def _write(out: Any, offsets: Any, x: Any, length: int, *shape: int) -> None:
    line, row, start, stop = _piece(x, length)
    at, row_start, row_stop, lead = 0 if offsets is None else offsets[global_id()], 0, 0, shape[:-1]
    for word in range(start, stop, 2 * _WORD):
        if word + 2 * _WORD <= stop:
            bits = np.uint64(_bits(line, word, _WORD)) | np.uint64(_bits(line, word + _WORD, _WORD)) << _WORD
        else:
            bits = (
                np.uint64(_bits(line, word, min(stop - word, _WORD)))
                | np.uint64(_bits(line, word + _WORD, stop - word - _WORD)) << _WORD
            )
        while bits and at < len(out):  # which matters only if someone changes x meanwhile
            flat = row * x.shape[-1] + word + trailing_zeros(bits)
            if len(shape) > 1 and flat >= row_stop:
                lead = unravel(flat // shape[-1], shape[:-1])
                row_start = flat - flat % shape[-1]
                row_stop = row_start + shape[-1]
            for axis, position in enumerate((*lead, flat - row_start)):
                out[np.uint64(at), axis] = position
            at += 1
            bits &= bits - 1


@kernel
def _gather_sums(sums: Any, counts: Any, fan: int) -> None:
    i, total = global_id(), 0
    for k in range(i * fan, min((i + 1) * fan, len(counts))):
        total += counts[k]
    sums[i] = total


@kernel
def _spread_sums(counts: Any, sums: Any, fan: int) -> None:
    i = global_id()
    total = 0 if sums is None else sums[i]
    for k in range(i * fan, min((i + 1) * fan, len(counts))):
        counts[k], total = total, total + counts[k]


def _scan(call: Call, counts: Any, fan: int) -> int:
    """Replaces each count with the sum of those before it, and returns the sum of all."""
    if len(counts) == 1:
        return int(call.fetch(counts)[0])
    sums = call.empty((-(-len(counts) // fan),), INT64)
    _gather_sums.launch(len(sums), sums, counts, fan, device=call.device)
    total = _scan(call, sums, fan)
    _spread_sums.launch(len(sums), counts, sums if len(sums) > 1 else None, fan, device=call.device)
    return total


def _positions(call: Call, by_axis: bool) -> Any:
    (x,) = call.arrays
    shape, total = x.shape, 0
    x = flattened(x) if is_contiguous(x) else x
    length, fan = (1 << 15, 1 << 12) if call.on_cores else (2 * _WORD, 64)
    if pieces := math.prod(x.shape[:-1]) * -(-x.shape[-1] // length):
        counts = call.empty((pieces,), INT64)
        _count.launch(pieces, counts, x, length, device=call.device)
        total = _scan(call, counts, fan)
    out = call.result((len(shape), total) if by_axis else (total, len(shape)))
    if out.size:
        rows = restrided(out, out.shape[::-1], out.strides[::-1]) if by_axis else out
        _write.launch(pieces, rows, counts if pieces > 1 else None, x, length, *shape, device=call.device)
    return call.give(out)


def argwhere(x: Any, *, device: Device | str | None = None) -> Any:
    """The position of each element that is not zero, one row each, in row-major order.

    Replaces `np.argwhere` and `torch.nonzero`.

    >>> import fetchadd as fa
    >>> fa.argwhere([[0, 3], [4, 0]])
    array([[0, 1],
           [1, 0]])
    """
    return _positions(Call(device, x=x), False)


def nonzero(x: Any, *, device: Device | str | None = None) -> tuple[Any, ...]:
    """As `argwhere`, but with one array for each axis, ready for indexing.

    Replaces `np.nonzero` and `torch.nonzero(x, as_tuple=True)`.

    >>> import fetchadd as fa
    >>> fa.nonzero([[0, 3], [4, 0]])
    (array([0, 1]), array([1, 0]))
    """
    call = Call(device, x=x)
    if not (rank := call.arrays[0].ndim):
        raise ValueError("'x' has no axes, so its element has no position; use argwhere, or np.atleast_1d(x)")
    out = _positions(call, True)
    return tuple([out[axis, :] for axis in range(rank)])
