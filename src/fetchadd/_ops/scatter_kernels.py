"""The kernels of the four scatters."""

from functools import cache
from typing import Any

import numpy as np

from fetchadd import atomic
from fetchadd._kernel.kernel import Kernel, kernel
from fetchadd._kernel.positions import here

_LOW = 0xFFFF_FFFF


def _pick(indices: Any, at: Any) -> Any:
    return (indices[0][at], *_pick(indices[1:], at)) if indices else ()


def _within(positions: Any, sizes: Any) -> Any:
    return (np.uint64(positions[0]) < np.uint64(sizes[0])) & _within(positions[1:], sizes[1:]) if positions else True


def _part(value: Any, part: str) -> Any:
    """The halves of 64-bit integers can be summed apart, so that nothing overflows."""
    if part and value.dtype != np.uint64:
        value = np.int64(value)
    return value & _LOW if part == "low" else value >> 32 if part == "high" else value


@cache
def updater(op: str, axis: int, elementwise: bool, drop: bool, part: str = "") -> Kernel:
    combine = getattr(atomic, op)

    @kernel
    def scatter(target: Any, values: Any, start: Any, whole: Any, *indices: Any) -> None:
        """Unless `start` is None, `target` is the stretch from there of an axis of length `whole`."""
        rank, after = indices[0].ndim, target.shape[axis + len(indices) :]
        at = here(indices[0].shape if elementwise else (*target.shape[:axis], *indices[0].shape, *after))
        chosen = _pick(indices, at if elementwise else at[axis : axis + rank])
        if start is not None:
            first = np.int64(chosen[0])
            shifted = (first + whole if first < 0 and not drop else first) - start
        final = chosen if start is None else (shifted, *chosen[1:])
        if _within(final if drop else () if start is None else final[:1], target.shape[axis:]):
            place = (*at[:axis], *final, *at[len(at) - len(after) :])
            if part == "same place":
                combine(target, place, values[place])
            else:
                combine(
                    target, place, 1 if part == "count" else _part(values[at or 0] if values.ndim else values, part)
                )

    return scatter


@kernel
def touch(line: Any, index: Any) -> None:
    """One work-item raises IndexError if an index is out of range for `line`. Only the check is left of its read."""
    farthest = index.dtype.type(0)
    for at in range(len(index)):
        farthest = max(farthest, index[at] if index[at] >= 0 else ~index[at])
    line[(farthest, 0, 0)[: line.ndim]]


@kernel
def find_stray(found: Any, index: Any, size: int) -> None:
    k = index[here(index.shape)]
    if (k < -size) | (k >= size):
        atomic.store(found, 0, 1)


@cache
def finisher(op: str, mean: bool, include_self: bool, axis: int) -> Kernel:
    """The axes of `counts` are the target's from `axis` on."""

    @kernel
    def finish(target: Any, wide: Any, high: Any, counts: Any) -> None:
        at = here(target.shape)
        total = wide[at]
        if counts is None:  # the old value joins in here, so that the result is rounded once
            atomic.update(target, at, lambda old: old + total if op == "add" else old * total)
        elif counts[at[axis : axis + counts.ndim]]:
            count = np.int64(counts[at[axis : axis + counts.ndim]]) + include_self
            if high is not None:
                upper, rest = divmod(high[at], count)
                target[at] = np.uint64(upper << 32) + (np.uint64(rest << 32) + np.uint64(total)) // np.uint64(count)
            elif mean:
                target[at] = total // count if wide.dtype == np.int64 else total / wide.dtype.type(count)
            else:
                target[at] = total

    return finish


@kernel
def widen(wide: Any, high: Any, target: Any) -> None:
    at = here(target.shape)
    wide[at] = target[at] if high is None else target[at] & _LOW
    if high is not None:
        high[at] = target[at] >> 32
