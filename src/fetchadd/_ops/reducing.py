"""What the four scatters have in common, once their arguments have been brought into one form."""

import math
from typing import Any, NamedTuple

import numpy as np

from fetchadd._kernel.kernel import Kernel
from fetchadd._kernel.positions import launch_size
from fetchadd._kernel.workspace import TO_ODD
from fetchadd._model.dtypes import BOOL, INT32, INT64, DType, accumulator, as_dtype
from fetchadd._model.grid import Shape
from fetchadd._ops import scatter_kernels as kernels
from fetchadd._ops.call import Call
from fetchadd._ops.extremes import extremes
from fetchadd._runtime.arrays import stretch

OPERATIONS = {
    "sum": "add", "prod": "mul", "mean": "add", "min": "min", "max": "max", "amin": "min", "amax": "max",
    "and": "and_", "or": "or_", "xor": "xor",
}  # fmt: skip
_ON_BOOLS = {"add": "or_", "max": "or_", "mul": "and_", "min": "and_"}
_LEAST_PIECE = 24_000_000  # bytes of wide totals, which with a strategy's own scratch stay under 128 MB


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
            kernels.find_stray.launch(launch_size(index.shape), found := np.zeros(1, np.int32), index, self.limit)
            if found[0]:
                return False
        backup = target.copy() if self.backs_up else None
        try:
            self.kernel.launch(self.size, target, values, None, None, index)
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
            kernels.updater("store", axis, elementwise, drop).launch(
                size, target, start, None, None, *indices, device=call.device
            )
        kernels.updater(op, axis, elementwise, drop).launch(
            size, target, values, None, None, *indices, device=call.device, exact=exact
        )
    except BaseException as error:
        if backup is not None:
            target[...] = backup
        if isinstance(error, IndexError):
            _check(call, target, updates)
        raise
    limit = None if drop or backup is not None else target.shape[axis]
    return (
        Recipe(kernels.updater(op, axis, elementwise, drop), size, limit, backup is not None) if include_self else None
    )


def _apply_widely(
    call: Call, target: Any, updates: Updates, op: str, mean: bool, include_self: bool, exact: bool
) -> None:
    dtype, (shape, indices, values, axis, elementwise, drop) = as_dtype(target.dtype), updates
    kind, many = accumulator(dtype) if dtype.is_float else INT64, math.prod(shape) >= (1 << 31) - 1
    if many and kind is INT64:
        raise ValueError("'values' has 2**31 elements or more, which is past the limit for a mean of integers")
    if kind is INT64 and values.dtype != target.dtype:
        values = call.copy(values, call.empty(values.shape, dtype)) if values.ndim else values.astype(dtype.numpy)
    split, counted = kind is INT64 and dtype.bits == 64, mean or not include_self
    # A large target is done in pieces, to keep the extra memory within 128 MB or twice the target.
    room = max(_LEAST_PIECE, target.size * dtype.size - 52_000_000)
    needed = target.size * (kind.size * (1 + split) + 4 * (1 + many) * (counted and elementwise))
    needed += 8 * math.prod(target.shape[axis : axis + len(indices)]) * (counted and not elementwise)
    whole = target.shape[axis]
    step = max(room * whole // max(needed, 1), 1)
    if step < whole and not (drop or call.device):
        _check(call, target, updates)
    for start in range(0, max(whole, 1), step):
        piece, window = (stretch(target, axis, start, step), (start, whole)) if step < whole else (target, (None, None))
        wide = call.full(piece.shape, kind, identity(op, kind))
        high = call.zeros(piece.shape, INT64) if split else None
        if mean and include_self:
            kernels.widen.launch(launch_size(piece.shape), wide, high, piece, device=call.device)
        for part, sums in (("low", wide), ("high", high)) if split else (("", wide),):
            scatter = kernels.updater(op, axis, elementwise, drop, part)
            scatter.launch(launch_size(shape), sums, values, *window, *indices, device=call.device, exact=exact)
        counts, first = None, 0 if elementwise else axis
        if counted:
            picked = piece.shape if elementwise else piece.shape[axis : axis + len(indices)]
            counts = call.zeros(picked, INT64 if many else INT32)
            count = kernels.updater("add", axis - first, elementwise, drop, "count")
            count.launch(launch_size(indices[0].shape), counts, 0, *window, *indices, device=call.device)
        finish = kernels.finisher(op, mean, bool(include_self), first)
        finish.launch(launch_size(piece.shape), piece, wide, high, counts, device=call.device)
        del wide, high, sums, counts


def _check(call: Call, target: Any, updates: Updates) -> None:
    for axis, index in enumerate(updates.indices, updates.axis):
        found, size = call.zeros((1,), INT32), target.shape[axis]
        kernels.find_stray.launch(launch_size(index.shape), found, index, size, device=call.device)
        if call.fetch(found)[0]:
            low, high = extremes(call, index)
            raise IndexError(
                f"'index' holds {high if high >= size else low}, which is out of range for axis {axis} of 'target', "
                f"whose shape is {target.shape}"
            ) from None
