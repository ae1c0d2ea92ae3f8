"""The kernels of the four scatters."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from fetchadd import atomic
from fetchadd._arrays.views import KernelArray
from fetchadd._kernel.kernel import Kernel, kernel
from fetchadd._kernel.positions import here
from fetchadd._language.core import global_id, require
from fetchadd._language.intrinsic import Scalar
from fetchadd._model.dtypes import FLOAT64
from fetchadd._model.grid import Shape
from fetchadd._ops.reducers import Reducer

_LOW = 0xFFFF_FFFF


def _locate(target: KernelArray, indices: Sequence[KernelArray], axis: int, elementwise: bool) -> Any:
    """Finds this work-item's position in the job, the indices there, and its position on the axes after theirs."""
    rank, after = indices[0].ndim, target.shape[axis + len(indices) :]
    at = here(indices[0].shape if elementwise else (*target.shape[:axis], *indices[0].shape, *after))
    own = at if elementwise else at[axis : axis + rank]
    return at, tuple([each[own] for each in indices]), at[len(at) - len(after) :]


def _within(positions: Sequence[int | np.integer], sizes: Shape) -> Any:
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
    def scatter(
        target: KernelArray,
        values: KernelArray,
        counts: KernelArray | None,
        start: int | None,
        whole: int,
        *indices: KernelArray,
    ) -> None:
        """Unless `start` is None, `target` is the stretch from there of an axis of length `whole`.

        `counts` is None, or has the target's shape and counts its updates.
        """
        at, chosen, rest = _locate(target, indices, axis, elementwise)
        if start is not None:
            first = np.int64(chosen[0])
            shifted = (first + whole if first < 0 and not drop else first) - start
        final = chosen if start is None else (shifted, *chosen[1:])
        if _within(final if drop else () if start is None else final[:1], target.shape[axis:]):
            place = (*at[:axis], *final, *rest)
            if counts is not None:
                atomic.add(counts, place, 1)
            if part == "same place":
                combine(target, place, values[place])
            else:
                term = 1 if part == "count" else _part(values[at or 0] if values.ndim else values, part)
                combine(target, place, term)

    return scatter


@cache
def adder_but_for_hubs(axis: int, elementwise: bool, drop: bool) -> Kernel:
    """As `updater` for a sum. `numbers` and `positions` are those of `drift.Hubs`."""

    @kernel
    def scatter(
        target: KernelArray, values: KernelArray, numbers: KernelArray, positions: KernelArray, *indices: KernelArray
    ) -> None:
        at, chosen, rest = _locate(target, indices, axis, elementwise)
        if _within(chosen if drop else (), target.shape[axis:]):
            place = (*at[:axis], *chosen, *rest)
            # With no hubs, everyone reads one number, which spares a cache miss for each term.
            slot = tuple([np.where(positions[0], each, 0) for each in (place if elementwise else chosen)])
            if not numbers[slot]:
                atomic.add(target, place, values[at] if values.ndim else values)

    return scatter


def term_at(at: Shape, place: Shape, values: KernelArray) -> Scalar:
    """Reads a scatter's term for `drift.resum`."""
    return values[at] if values.ndim else values


@kernel
def check(target: KernelArray, index: KernelArray) -> None:
    """Raises IndexError if an index is out of range. `target` stands for one axis of the real one."""
    target[index[here(index.shape)]]


@kernel
def check_fit(values: KernelArray, low: int, high: int) -> None:
    value = values[here(values.shape)]
    require((low <= value) & (value <= high), "'values' holds an integer that does not fit in the type of 'target'")


@kernel
def find_stray(found: KernelArray, index: KernelArray, size: int) -> None:
    k = index[here(index.shape)]
    if (k < -size) | (k >= size):
        atomic.store(found, 0, 1)


def _join(target: KernelArray, at: Shape, total: float, plain: Callable[[Scalar, Scalar], Scalar], zero: float) -> None:
    """Takes the old value in last, so that the result is rounded once."""
    if total != zero or np.signbit(total) != np.signbit(zero):
        atomic.update(target, at, lambda old: plain(old, total))


@cache
def by_proxy(reducer: Reducer, axis: int, drop: bool) -> tuple[Kernel, Kernel, Kernel]:
    """For few updates of a large target. The totals of each slice are formed at one of the positions that pick it."""
    combine, plain, zero = getattr(atomic, reducer.op), reducer.plain, reducer.zero(FLOAT64)

    @kernel
    def elect(target: KernelArray, index: KernelArray) -> None:
        if not drop or _within((index[global_id()],), target.shape):
            atomic.store(target, index[global_id()], global_id())

    @kernel
    def scatter(wide: KernelArray, values: KernelArray, proxies: KernelArray, index: KernelArray) -> None:
        at = here(wide.shape)
        k = index[at[axis]]
        if not drop or _within((k,), proxies.shape):
            combine(wide, (*at[:axis], proxies[k], *at[axis + 1 :]), values[at] if values.ndim else values)

    @kernel
    def finish(target: KernelArray, wide: KernelArray, proxies: KernelArray, index: KernelArray) -> None:
        at = here(wide.shape)
        k = index[at[axis]]
        if (not drop or _within((k,), proxies.shape)) and proxies[k] == at[axis]:
            _join(target, (*at[:axis], k, *at[axis + 1 :]), wide[at], plain, zero)

    return elect, scatter, finish


@cache
def finisher(reducer: Reducer, include_self: bool, axis: int, adds_old: bool = False, clears: bool = False) -> Kernel:
    """Makes the kernel that brings totals into the target. The axes of `counts` are the target's from `axis` on.

    With `adds_old`, the totals lack the old value. If it `clears`, an element with no terms becomes 0.
    """
    finish_total, plain, zero = reducer.finish, reducer.plain, reducer.zero(FLOAT64) if reducer.takes_floats else 0

    @kernel(bounds_check=False)
    def finish(
        target: KernelArray, wide: KernelArray | None, high: KernelArray | None, counts: KernelArray | None
    ) -> None:
        """If `wide` is None, the totals are in the target. `high` has the sums of integers' upper halves."""
        at = here(target.shape)
        total = (target if wide is None else wide)[at]
        if counts is None:
            _join(target, at, total, plain, zero)
        elif counts[at[axis : axis + counts.ndim]]:
            count = np.int64(counts[at[axis : axis + counts.ndim]]) + include_self
            if adds_old:
                total += total.dtype.type(target[at])
            if high is None:
                target[at] = finish_total(total, count)
            else:
                upper, rest = divmod(high[at], count)
                target[at] = np.uint64(upper << 32) + finish_total(np.uint64(rest << 32) + np.uint64(total), count)
        elif clears:
            target[at] = 0

    return finish


@kernel
def widen(wide: KernelArray, high: KernelArray | None, target: KernelArray) -> None:
    at = here(target.shape)
    wide[at] = target[at] if high is None else target[at] & _LOW
    if high is not None:
        high[at] = target[at] >> 32
