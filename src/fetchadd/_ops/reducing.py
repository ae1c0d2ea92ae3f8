"""What the four scatters have in common, once their arguments have been brought into one form."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fetchadd import atomic
from fetchadd._kernel.kernel import Kernel, kernel
from fetchadd._kernel.positions import here, launch_size
from fetchadd._kernel.workspace import TO_ODD
from fetchadd._model.dtypes import BOOL, INT32, INT64, DType, accumulator, as_dtype
from fetchadd._model.grid import Shape
from fetchadd._ops.call import Call
from fetchadd._ops.extremes import extremes

OPERATIONS = {
    "sum": "add", "prod": "mul", "mean": "add", "min": "min", "max": "max", "amin": "min", "amax": "max",
    "and": "and_", "or": "or_", "xor": "xor",
}  # fmt: skip
_ON_BOOLS = {"add": "or_", "max": "or_", "mul": "and_", "min": "and_"}
_LOW = 0xFFFF_FFFF


class Updates(NamedTuple):
    """`values` has the shape of the whole job, or is a NumPy scalar.

    If `elementwise`, the one index has that shape too. Otherwise the indices, which have one shape, stand for as many
    of the target's axes from `axis` on, and the target's other axes are taken whole.
    """

    shape: Shape
    indices: tuple[Any, ...]
    values: Any
    axis: int
    elementwise: bool
    drop: bool


def _pick(indices: Any, at: Any) -> Any:
    return (indices[0][at], *_pick(indices[1:], at)) if indices else ()


def _within(positions: Any, sizes: Any) -> Any:
    return (np.uint64(positions[0]) < np.uint64(sizes[0])) & _within(positions[1:], sizes[1:]) if positions else True


def _part(value: Any, part: str) -> Any:
    """The halves of 64-bit integers can be summed apart, so that nothing overflows."""
    return value & _LOW if part == "low" else value >> 32 if part == "high" else value


@cache
def _updater(op: str, axis: int, elementwise: bool, drop: bool, part: str = "") -> Kernel:
    combine = getattr(atomic, op)

    @kernel
    def scatter(target: Any, values: Any, *indices: Any) -> None:
        rank, after = indices[0].ndim, target.shape[axis + len(indices) :]
        at = here(indices[0].shape if elementwise else (*target.shape[:axis], *indices[0].shape, *after))
        chosen = _pick(indices, at if elementwise else at[axis : axis + rank])
        if not drop or _within(chosen, target.shape[axis:]):
            place = (*at[:axis], *chosen, *at[len(at) - len(after) :])
            combine(target, place, 1 if part == "count" else _part(values[at or 0] if values.ndim else values, part))

    return scatter


@kernel
def _find_stray(found: Any, index: Any, size: int) -> None:
    k = index[here(index.shape)]
    atomic.or_(found, 0, np.int32((k < -size) | (k >= size)))


@cache
def _finisher(op: str, mean: bool, include_self: bool, axis: int) -> Kernel:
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
def _widen(wide: Any, high: Any, target: Any) -> None:
    at = here(target.shape)
    wide[at] = target[at] if high is None else target[at] & _LOW
    if high is not None:
        high[at] = target[at] >> 32


def identity(op: str, dtype: DType) -> Any:
    if dtype.is_float:
        return {"add": -0.0, "mul": 1, "min": np.inf, "max": -np.inf}[op]
    low, high = dtype.limits
    return {"mul": 1, "min": high, "max": low, "and_": -1 if low else high}.get(op, 0)


def too_narrow(dtype: DType, terms: Any) -> bool:
    """Whether a float type would round some values of the NumPy type `terms`."""
    given = as_dtype(terms)
    return dtype.is_float and given is not dtype and given.bits >= dtype.bits


def require_fit(call: Call, values: Any, dtype: DType) -> None:
    if values.size and not np.can_cast(values.dtype, dtype.numpy):
        low, high = extremes(call, values)
        if not dtype.limits[0] <= int(low) <= int(high) <= dtype.limits[1]:
            raise ValueError(f"'values' holds an integer that does not fit in {dtype}, the type of 'target'")


def operation(reduce: Any, dtype: DType) -> str:
    if not isinstance(reduce, str) or reduce not in OPERATIONS:
        raise ValueError(f"unknown reduce {reduce!r}; use one of {', '.join(map(repr, OPERATIONS))}")
    if (dtype.is_float and reduce in ("and", "or", "xor")) or (dtype is BOOL and reduce == "mean"):
        raise TypeError(f"reduce={reduce!r} does not work on 'target', which holds {dtype}")
    return _ON_BOOLS.get(OPERATIONS[reduce], OPERATIONS[reduce]) if dtype is BOOL else OPERATIONS[reduce]


class Recipe(NamedTuple):
    """How to repeat a call that took one kernel, for other NumPy arrays of the same types and shapes."""

    kernel: Kernel
    size: int | Shape
    limit: int | None  # to check the indices against beforehand
    backs_up: bool

    def follow(self, target: Any, index: Any, values: Any) -> bool:
        """Returns False, with the target unchanged, if an index is out of range."""
        if self.limit is not None:
            _find_stray.launch(launch_size(index.shape), found := np.zeros(1, np.int32), index, self.limit)
            if found[0]:
                return False
        backup = target.copy() if self.backs_up else None
        try:
            self.kernel.launch(self.size, target, values, index)
        except IndexError:
            target[...] = target if backup is None else backup
            return False
        return True


def apply(call: Call, target: Any, updates: Updates, reduce: str, include_self: bool, exact: bool) -> Recipe | None:
    """After any error the target is as it was."""
    dtype, (shape, indices, values, axis, elementwise, drop) = as_dtype(target.dtype), updates
    op, count, size = operation(reduce, dtype), math.prod(shape), launch_size(shape)
    if exact and op == "mul" and dtype.is_float:
        raise ValueError("exact=True cannot make a product of floats exact; it covers reduce='sum' and 'mean'")
    if (
        exact
        and not hasattr(exact, "enter")
        and op == "add"
        and too_narrow(dtype, values.dtype)
        and dtype is not call.float
    ):
        wider = call.copy(target, call.empty(target.shape, call.float))
        apply(call, wider, updates, reduce, include_self, TO_ODD if reduce == "sum" else True)
        call.copy(wider, target)
        return None
    wide = reduce == "mean" or (dtype.is_half and op in ("add", "mul") and not exact)
    # A small target is cheaper to put back after an error than the indices are to check beforehand.
    backup = None
    if not (drop or wide or call.device) and count and target.size <= indices[0].size // 2 + 4096:
        backup = target.copy()
    elif not drop and (call.device or not wide or not count):
        _check(call, target, updates)
    if not count:
        return None
    try:
        if wide:
            _apply_widely(call, target, updates, op, reduce == "mean", include_self, exact)
            return None
        if not include_self:
            start = dtype.numpy.type(identity(op, dtype))
            _updater("store", axis, elementwise, drop).launch(size, target, start, *indices, device=call.device)
        _updater(op, axis, elementwise, drop).launch(size, target, values, *indices, device=call.device, exact=exact)
    except BaseException as error:
        if backup is not None:
            target[...] = backup
        if isinstance(error, IndexError):
            _check(call, target, updates)
        raise
    limit = None if drop or backup is not None else target.shape[axis]
    return Recipe(_updater(op, axis, elementwise, drop), size, limit, backup is not None) if include_self else None


def _apply_widely(
    call: Call, target: Any, updates: Updates, op: str, mean: bool, include_self: bool, exact: bool
) -> None:
    dtype, (shape, indices, values, axis, elementwise, drop) = as_dtype(target.dtype), updates
    kind, many = accumulator(dtype) if dtype.is_float else INT64, math.prod(shape) >= (1 << 31) - 1
    if many and kind is INT64:
        raise ValueError("'values' has 2**31 elements or more, which is past the limit for a mean of integers")
    if kind is INT64 and values.dtype != target.dtype:
        values = call.copy(values, call.empty(values.shape, dtype)) if values.ndim else values.astype(dtype.numpy)
    wide = call.full(target.shape, kind, identity(op, kind))
    high = call.zeros(target.shape, INT64) if kind is INT64 and dtype.bits == 64 else None
    if mean and include_self:
        _widen.launch(launch_size(target.shape), wide, high, target, device=call.device)
    for part, sums in {"": wide}.items() if high is None else (("low", wide), ("high", high)):
        scatter = _updater(op, axis, elementwise, drop, part)
        scatter.launch(launch_size(shape), sums, values, *indices, device=call.device, exact=exact)
    counts, first = None, 0 if elementwise else axis
    if mean or not include_self:
        counts = call.zeros(
            target.shape if elementwise else target.shape[axis : axis + len(indices)], INT64 if many else INT32
        )
        count = _updater("add", axis - first, elementwise, drop, "count")
        count.launch(launch_size(indices[0].shape), counts, 0, *indices, device=call.device)
    finish = _finisher(op, mean, bool(include_self), first)
    finish.launch(launch_size(target.shape), target, wide, high, counts, device=call.device)


def _check(call: Call, target: Any, updates: Updates) -> None:
    for axis, index in enumerate(updates.indices, updates.axis):
        found, size = call.zeros((1,), INT32), target.shape[axis]
        _find_stray.launch(launch_size(index.shape), found, index, size, device=call.device)
        if call.fetch(found)[0]:
            low, high = extremes(call, index)
            raise IndexError(
                f"'index' holds {high if high >= size else low}, which is out of range for axis {axis} of 'target', "
                f"whose shape is {target.shape}"
            ) from None
