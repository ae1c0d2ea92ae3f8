"""`argwhere` and `nonzero`: count each piece, sum the counts before it, and then write from there."""

import math
from typing import Any

import numpy as np

from fetchadd._kernel.kernel import kernel
from fetchadd._kernel.positions import unravel
from fetchadd._language.core import global_id, trailing_zeros
from fetchadd._model.dtypes import INT64
from fetchadd._ops.call import Call
from fetchadd._runtime.arrays import column, merged, transposed
from fetchadd._runtime.device import Device

_WORD = 32


def _piece(x: Any, length: int) -> Any:
    """This work-item's rows, and its stretch of each: many short rows, or a part of one long one."""
    width = x.shape[-1]
    number, part = divmod(global_id(), (width + length - 1) // length)
    rows = max(length // width, 1)
    return number * rows, min((number + 1) * rows, x.size // width), part * length, min((part + 1) * length, width)


def _line(x: Any, row: int) -> Any:
    return x[unravel(row, x.shape[:-1])] if x.ndim > 1 else x


@kernel(bounds_check=False)
def _count(counts: Any, x: Any, length: int) -> None:
    first, last, start, stop = _piece(x, length)
    total = np.int32(0)
    for row in range(first, last):
        line = _line(x, row)
        for k in range(start, stop):
            total += line[np.uint64(k)] != 0
    counts[global_id()] = total


def _bits(line: Any, start: int, count: int) -> Any:
    bits = np.uint32(0)
    for k in range(count):
        bits |= np.uint32(line[np.uint64(start + k)] != 0) << np.uint32(k)
    return bits


def _word(line: Any, start: int, count: int) -> Any:
    """A bit for each of up to 64 elements that is not zero."""
    if count >= 2 * _WORD:
        return np.uint64(_bits(line, start, _WORD)) | np.uint64(_bits(line, start + _WORD, _WORD)) << _WORD
    low, high = _bits(line, start, min(count, _WORD)), _bits(line, start + _WORD, count - _WORD)
    return np.uint64(low) | np.uint64(high) << _WORD


@kernel(bounds_check=False)
def _write(out: Any, offsets: Any, x: Any, length: int, *shape: int) -> None:
    first, last, start, stop = _piece(x, length)
    at, row_start, row_stop, lead = 0 if offsets is None else offsets[global_id()], 0, 0, shape[:-1]
    for row in range(first, last):
        line = _line(x, row)
        for word in range(start, stop, 2 * _WORD):
            bits = _word(line, word, stop - word)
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


def _positions(call: Call, x: Any, by_axis: bool) -> Any:
    shape, total = x.shape, 0
    (x,) = merged(x)
    length, fan = (1 << 15, 1 << 12) if call.on_cores else (2 * _WORD, 64)
    rows, width = math.prod(x.shape[:-1]), x.shape[-1]
    if pieces := width and -(-rows // max(length // width, 1)) * -(-width // length):
        counts = call.empty((pieces,), INT64)
        _count.launch(pieces, counts, x, length, device=call.device)
        total = _scan(call, counts, fan)
    out = call.result((len(shape), total) if by_axis else (total, len(shape)))
    if out.size:
        rows = transposed(out, (1, 0)) if by_axis else out
        _write.launch(pieces, rows, counts if pieces > 1 else None, x, length, *shape, device=call.device)
    return out


def coordinates(call: Call, mask: Any) -> list[Any]:
    """As `nonzero`, but for use within a call."""
    table = transposed(_positions(call, mask, True), (1, 0))
    return [column(table, axis) for axis in range(mask.ndim)]


def argwhere(x: Any, *, device: Device | str | None = None) -> Any:
    """The position of each element that is not zero, one row each, in row-major order.

    Replaces `np.argwhere` and `torch.nonzero`.

    >>> import fetchadd as fa
    >>> fa.argwhere([[0, 3], [4, 0]])
    array([[0, 1],
           [1, 0]])
    """
    call = Call(device, x=x)
    return call.give(_positions(call, call.arrays[0], False))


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
    out = call.give(_positions(call, call.arrays[0], True))
    return tuple([out[axis, :] for axis in range(rank)])
