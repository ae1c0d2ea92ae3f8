"""`argwhere` and `nonzero`: count each piece, sum the counts before it, and then write from there."""

import math
from typing import Any

import numpy as np

from fetchadd import subgroup
from fetchadd._arrays.views import AnyArray, KernelArray, column, merged, transposed
from fetchadd._kernel.arguments import Where
from fetchadd._kernel.kernel import kernel
from fetchadd._kernel.positions import unravel
from fetchadd._kernel.site import Site
from fetchadd._language.core import global_id, popcount, trailing_zeros
from fetchadd._model.dtypes import INT64
from fetchadd._ops.operands import give, operands
from fetchadd._ops.scanning import ONE_LAUNCH, scan

_WORD = 32


def _piece(x: KernelArray, length: int) -> Any:
    """This work-item's rows, and its stretch of each: many short rows, or a part of one long one."""
    width = x.shape[-1]
    number, part = divmod(global_id(), (width + length - 1) // length)
    rows = max(length // width, 1)
    return number * rows, min((number + 1) * rows, x.size // width), part * length, min((part + 1) * length, width)


def _line(x: KernelArray, row: int) -> Any:
    return x[unravel(row, x.shape[:-1])] if x.ndim > 1 else x


@kernel(bounds_check=False)
def _count(counts: KernelArray, x: KernelArray, length: int) -> None:
    first, last, start, stop = _piece(x, length)
    total = np.int32(0)
    for row in range(first, last):
        line = _line(x, row)
        for k in range(start, stop):
            total += line[np.uint64(k)] != 0
    counts[global_id()] = total


def _bits(line: KernelArray, start: int, count: int) -> Any:
    bits = np.uint32(0)
    for k in range(count):
        bits |= np.uint32(line[np.uint64(start + k)] != 0) << np.uint32(k)
    return bits


def _word(line: KernelArray, start: int, count: int) -> Any:
    """A bit for each of up to 64 elements that is not zero."""
    if count >= 2 * _WORD:
        return np.uint64(_bits(line, start, _WORD)) | np.uint64(_bits(line, start + _WORD, _WORD)) << _WORD
    low, high = _bits(line, start, min(count, _WORD)), _bits(line, start + _WORD, count - _WORD)
    return np.uint64(low) | np.uint64(high) << _WORD


@kernel(bounds_check=False)
def _write(out: KernelArray, offsets: KernelArray | None, x: KernelArray, length: int, *shape: int) -> None:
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


def _hit(x: KernelArray, length: int, step: int) -> Any:
    """On a GPU a sub-group has the piece, and its lanes look at neighbouring elements."""
    flat = global_id() // subgroup.size() * length + step * subgroup.size() + subgroup.lane()
    return flat, flat < x.size and x[unravel(flat, x.shape)] != 0


@kernel(bounds_check=False)
def _count_together(counts: KernelArray, x: KernelArray, length: int) -> None:
    total = np.int32(0)
    for step in range(length // subgroup.size()):
        total += _hit(x, length, step)[1]
    total = subgroup.sum(total)
    if subgroup.lane() == 0:
        counts[global_id() // subgroup.size()] = total


@kernel(bounds_check=False)
def _write_together(out: KernelArray, offsets: KernelArray, x: KernelArray, length: int, *shape: int) -> None:
    start, before = offsets[global_id() // subgroup.size()], (np.uint64(1) << np.uint64(subgroup.lane())) - np.uint64(1)
    for step in range(length // subgroup.size()):
        flat, hit = _hit(x, length, step)
        votes = subgroup.ballot(hit)
        at = start + int(popcount(votes & before))
        if hit and at < len(out):
            for axis, position in enumerate(unravel(flat, shape)):
                out[at, axis] = position
        start += int(popcount(votes))


def _positions(site: Site, x: AnyArray, by_axis: bool) -> AnyArray:
    shape, total = x.shape, 0
    (x,) = merged(x)
    group = None
    if site.on_cores:
        count, write, length, rows, width = _count, _write, 1 << 15, math.prod(x.shape[:-1]), x.shape[-1]
        size = pieces = width and -(-rows // max(length // width, 1)) * -(-width // length)
    else:
        count, write, lanes = _count_together, _write_together, site.lanes
        length = lanes * max(-(-x.size // (lanes * ONE_LAUNCH)), min(x.size // lanes // 4 + 1, 8))
        group = max(site.group(4 * lanes if x.size > 4096 else lanes), lanes)
        size = -(-x.size // length) * lanes
        size += -size % group
        pieces = size // lanes
    single = site.on_cores and pieces == 1
    if pieces:
        counts = site.empty((pieces,), INT64)
        count.launch(size, counts, x, length, group_size=group, device=site.device)
        total = site.read(counts if single else scan(site, counts))
    out = site.result((len(shape), total) if by_axis else (total, len(shape)))
    if out.size:
        arguments = transposed(out, (1, 0)) if by_axis else out, None if single else counts, x, length, *shape
        write.launch(size, *arguments, group_size=group, device=site.device)
    return out


def coordinates(site: Site, mask: AnyArray) -> list[AnyArray]:
    """Finds what `nonzero` does, for use within a call."""
    table = transposed(_positions(site, mask, True), (1, 0))
    return [column(table, axis) for axis in range(mask.ndim)]


def argwhere(x: Any, *, device: Where = None) -> Any:
    """The position of each element that is not zero, one row each, in row-major order.

    Replaces `np.argwhere` and `torch.nonzero`.

    >>> import fetchadd as fa
    >>> fa.argwhere([[0, 3], [4, 0]])
    array([[0, 1],
           [1, 0]])
    """
    site, arrays, _ = operands(device, x=x)
    return give(site, _positions(site, arrays[0], False))


def nonzero(x: Any, *, device: Where = None) -> tuple[Any, ...]:
    """As `argwhere`, but with one array for each axis, ready for indexing.

    Replaces `np.nonzero` and `torch.nonzero(x, as_tuple=True)`.

    >>> import fetchadd as fa
    >>> fa.nonzero([[0, 3], [4, 0]])
    (array([0, 1]), array([1, 0]))
    """
    site, arrays, _ = operands(device, x=x)
    if not (rank := arrays[0].ndim):
        raise ValueError("'x' has no axes, so its element has no position; use argwhere, or np.atleast_1d(x)")
    out = give(site, _positions(site, arrays[0], True))
    return tuple([out[axis, :] for axis in range(rank)])
