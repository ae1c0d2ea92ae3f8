"""What the four scatters have in common, once their arguments have been brought into one form."""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from fetchadd._arrays.torch_determinism import PRODUCTS_VARY, cannot_repeat
from fetchadd._arrays.views import AnyArray, DeviceArray, restrided, sliced
from fetchadd._kernel.arguments import Where
from fetchadd._kernel.positions import launch_size
from fetchadd._kernel.site import HOST, TO_ODD, Site
from fetchadd._model.dtypes import FLOAT32, INT32, INT64, DType, as_dtype
from fetchadd._model.grid import Shape
from fetchadd._ops import drift
from fetchadd._ops import scatter_kernels as kernels
from fetchadd._ops.extremes import integer_extremes
from fetchadd._ops.reducers import Reducer, reducer_named
from fetchadd._ops.shapes import Terms
from fetchadd._plan.tracing import do

_LEAST_PIECE = 24_000_000  # bytes
_MOST_COUNTED = (1 << 31) - 1  # in int32
Window = tuple[int, int]


class ScatterOptions(NamedTuple):
    """All of a scatter's arguments but its arrays."""

    elementwise: bool
    reduce: str = "sum"
    axis: int = 0
    include_self: bool = True
    mode: str = "raise"
    exact: Any = False
    device: Where = None
    disposable: bool = False  # nobody will see the target after an error

    @property
    def reducer(self) -> Reducer:
        return reducer_named(self.reduce)

    @property
    def is_counted(self) -> bool:
        """Whether the result depends on how many terms an element gets."""
        return self.reducer.averages or not self.include_self


class Updates(NamedTuple):
    """`values` has the shape of the whole job, or is a NumPy scalar.

    If `elementwise`, the one index has that shape too. Otherwise the indices, which have one shape, stand for as many
    of the target's axes from `axis` on, and the target's other axes are taken whole.
    """

    shape: Shape
    indices: tuple[AnyArray, ...]
    values: Terms
    axis: int
    elementwise: bool
    drop: bool

    def slots(self, target: AnyArray) -> drift.Slots:
        return drift.Slots(target.shape, self.indices, self.axis, self.elementwise, self.drop)

    def launch(self, site: Site, op: str, target: AnyArray, values: Terms, exact: Any = False, part: str = "") -> None:
        scatter = kernels.updater(op, self.axis, self.elementwise, self.drop, part)
        arguments = target, values, None, None, None, *self.indices
        scatter.launch(launch_size(self.shape), *arguments, device=site.device, exact=exact)


def too_narrow(dtype: DType, terms: np.dtype[np.generic]) -> bool:
    """Whether a float type would round some values of the NumPy type `terms`."""
    given = as_dtype(terms)
    return dtype.is_float and given is not dtype and given.bits >= dtype.bits


def holding(site: Site, array: AnyArray) -> Site:
    """Finds where to read an array. One in the host's memory is read there, so that nothing waits for a device."""
    return site if type(array) is DeviceArray else HOST


def require_fit(site: Site, values: AnyArray, dtype: DType) -> None:
    if values.size and not np.can_cast(values.dtype, dtype.numpy):
        if (site := holding(site, values)).capturing:
            own = as_dtype(values.dtype).limits
            limits = map(values.dtype.type, (max(own[0], dtype.limits[0]), min(own[1], dtype.limits[1])))
            with site.checking():
                kernels.check_fit.launch(launch_size(values.shape), values, *limits, device=site.device)
            return
        low, high = integer_extremes(site, values) if values.ndim else (site.read(values),) * 2
        if low < dtype.limits[0] or high > dtype.limits[1]:
            raise ValueError(f"'values' holds an integer that does not fit in {dtype}, the type of 'target'")


def apply(site: Site, target: AnyArray, updates: Updates, options: ScatterOptions, alone: bool) -> None:
    """Updates the target, or after a bad index leaves it as it was. If `alone`, no one else can be updating it."""
    dtype, count = as_dtype(target.dtype), math.prod(updates.shape)
    reducer, exact = options.reducer, options.exact
    op = reducer.operation(dtype)
    if op == "mul" and dtype.is_float and site.repeatable:
        cannot_repeat(PRODUCTS_VARY)
    if op == "mul" and dtype.is_float and exact:
        raise ValueError("exact=True cannot make a product of floats exact; it covers reduce='sum' and 'mean'")
    if exact and not hasattr(exact.__class__, "enter") and op == "add" and too_narrow(dtype, updates.values.dtype):
        if dtype is not site.float:
            wider = site.copy(target, site.empty(target.shape, site.float))
            apply(site, wider, updates, options._replace(exact=True if reducer.averages else TO_ODD), True)
            site.copy(wider, target)
            return
    kind = reducer.total_type(dtype) if dtype.is_float else INT64
    hubs = None
    if kind is FLOAT32 and op == "add" and count and not exact:
        precision = drift.precision(site, updates.slots(target))
        in_place = dtype is FLOAT32 and not options.is_counted
        in_scratch = reducer.averages and _needed(target, updates, options, kind) <= _room(target)
        if precision.hubs and (in_scratch or in_place):
            hubs = precision.hubs
        elif precision.drifts:
            kind = site.float
    try:
        if not count:
            _validate(site, target, updates)
        elif reducer.averages or (reducer.rounds(dtype) and kind is not dtype and not exact):
            if not _apply_by_proxy(site, target, updates, options, kind):
                _apply_widely(site, target, updates, options, kind, hubs)
        elif not options.include_self:
            _apply_afresh(site, target, updates, options, alone)
        else:
            _apply_in_place(site, target, updates, options, alone, hubs)
    except IndexError:
        if not updates.drop:  # or it is an earlier launch's
            _name_stray(site, target, updates)
        raise


def _apply_in_place(
    site: Site, target: AnyArray, updates: Updates, options: ScatterOptions, alone: bool, hubs: drift.Hubs | None
) -> None:
    op, backup = options.reducer.operation(as_dtype(target.dtype)), None
    # A small target is cheaper to put back after an error than the indices are to check beforehand.
    if options.disposable and not site.device:
        pass
    elif alone and not (updates.drop or site.device) and target.size <= updates.indices[0].size // 2 + 4096:
        backup = site.fetch(target).copy()
    else:
        _validate(site, target, updates)
    try:
        if hubs and not options.disposable and (site.queue or not alone):  # so others' updates could be overwritten
            add = kernels.adder_but_for_hubs(updates.axis, updates.elementwise, updates.drop)
            arguments = target, updates.values, hubs.numbers, hubs.positions, *updates.indices
            add.launch(launch_size(updates.shape), *arguments, device=site.device)
            drift.add_hubs(site, target, hubs, kernels.term_at, updates.values)
        else:
            with drift.resum(site, target, hubs, kernels.term_at, updates.values):
                updates.launch(site, op, target, updates.values, options.exact)
    except BaseException:
        if backup is not None:
            site.fetch(target)[...] = backup
        raise


def _apply_afresh(site: Site, target: AnyArray, updates: Updates, options: ScatterOptions, alone: bool) -> None:
    """The elements that are hit start from the identity. They do so elsewhere, so that the target never shows it."""
    dtype = as_dtype(target.dtype)
    op, results = options.reducer.operation(dtype), site.empty(target.shape, dtype)
    if whole := alone and target.size <= 4 * math.prod(updates.shape):
        site.copy(target, results)
    with _checking(site, updates):
        updates.launch(site, "store", results, dtype.numpy.type(options.reducer.zero(dtype)))
    updates.launch(site, op, results, updates.values, options.exact)
    if whole:
        site.copy(results, target)
    else:
        updates.launch(site, "store", target, results, part="same place")


def _room(target: AnyArray) -> int:
    """The bytes for wide totals. With a strategy's own scratch, they stay within 128 MB or twice the target."""
    return max(_LEAST_PIECE, target.size * target.itemsize - 52_000_000)


def _needed(target: AnyArray, updates: Updates, options: ScatterOptions, kind: DType) -> int:
    """The bytes that `_apply_widely` would take for the whole target at once."""
    totals = target.size * kind.size * (2 if kind is INT64 and target.itemsize == 8 else 1)
    if not options.is_counted:
        return totals
    count_size = 4 if updates.elementwise and math.prod(updates.shape) < _MOST_COUNTED else 8
    return totals + count_size * math.prod(target.shape[updates.slots(target).axes])


def _apply_by_proxy(site: Site, target: AnyArray, updates: Updates, options: ScatterOptions, kind: DType) -> bool:
    """As `_apply_widely`, in time that follows the updates rather than the target. False if it does not apply."""
    (shape, (index, *others), values, axis, elementwise, drop), count = updates, math.prod(updates.shape)
    plain = not options.is_counted and not others and index.ndim == 1 and index.shape[0] < 1 << 31
    if not plain or (elementwise and target.ndim > 1) or target.size < max(4 * count, 1024):
        return False
    if 4 * target.shape[axis] + count * kind.size > _room(target):
        return False
    elect, scatter, finish = kernels.by_proxy(options.reducer, axis, drop)
    proxies, wide = site.empty((target.shape[axis],), INT32), site.full(shape, kind, options.reducer.zero(kind))
    with _checking(site, updates):
        elect.launch(index.shape[0], proxies, index, device=site.device)
    scatter.launch(launch_size(shape), wide, values, proxies, index, device=site.device)
    finish.launch(launch_size(shape), target, wide, proxies, index, device=site.device)
    return True


def _apply_widely(
    site: Site, target: AnyArray, updates: Updates, options: ScatterOptions, kind: DType, hubs: drift.Hubs | None
) -> None:
    """Forms the totals in the type `kind`, and then brings each into the target."""
    if kind is INT64 and math.prod(updates.shape) >= _MOST_COUNTED:
        raise ValueError("'values' has 2**31 elements or more, which is past the limit for a mean of integers")
    needed, room = _needed(target, updates, options, kind), _room(target)
    if needed <= room:
        return _apply_to_piece(site, target, updates, options, kind, hubs, None)
    _validate(site, target, updates)
    length = max(room * target.shape[updates.axis] // needed, 1)
    return do(_apply_in_pieces, site, target, updates, options, kind, length)


def _apply_in_pieces(
    site: Site, target: AnyArray, updates: Updates, options: ScatterOptions, kind: DType, length: int
) -> None:
    """This is one step, so that each piece's scratch is freed before the next is allocated."""
    whole = target.shape[updates.axis]
    for start in range(0, whole, length):
        piece = sliced(target, [*[slice(None)] * updates.axis, slice(start, start + length)])
        _apply_to_piece(site, piece, updates, options, kind, None, (start, whole))


def _apply_to_piece(
    site: Site,
    piece: AnyArray,
    updates: Updates,
    options: ScatterOptions,
    kind: DType,
    hubs: drift.Hubs | None,
    window: Window | None,
) -> None:
    """With a `window`, the indices have been checked, and `piece` starts there on an axis of that length."""
    dtype, (shape, indices, values, axis, elementwise, drop) = as_dtype(piece.dtype), updates
    op, mean, bounds = options.reducer.operation(dtype), options.reducer.averages, window or (None, None)
    split = kind is INT64 and dtype.bits == 64
    widens = mean and options.include_self and bool(split or options.exact)
    adds_old = mean and options.include_self and not widens
    wide = site.full(piece.shape, kind, options.reducer.zero(kind))
    high = site.zeros(piece.shape, INT64) if split else None
    if widens:
        kernels.widen.launch(launch_size(piece.shape), wide, high, piece, device=site.device)
    first, picked = (0, piece.shape) if elementwise else (axis, piece.shape[axis : axis + len(indices)])
    counts = site.zeros(picked, INT64 if math.prod(shape) >= _MOST_COUNTED else INT32) if options.is_counted else None
    along = counts if len(picked) == piece.ndim and not (split or options.exact) else None
    with drift.resum(site, wide, hubs, kernels.term_at, values), nullcontext() if window else _checking(site, updates):
        for part, sums in (("low", wide), ("high", high)) if split else (("", wide),):
            arguments = sums, values, along, *bounds, *indices
            scatter = kernels.updater(op, axis, elementwise, drop, part)
            scatter.launch(launch_size(shape), *arguments, device=site.device, exact=options.exact)
    if counts is not along:
        count = kernels.updater("add", axis - first, elementwise, drop, "count")
        count.launch(launch_size(indices[0].shape), counts, 0, None, *bounds, *indices, device=site.device)
    finish = kernels.finisher(options.reducer, options.include_self, first, adds_old)
    finish.launch(launch_size(piece.shape), piece, wide, high, counts, device=site.device)


def _checking(site: Site, updates: Updates) -> AbstractContextManager[None]:
    """Makes launches serve as the check of the indices. They must use every index, and write only to scratch."""
    return nullcontext() if updates.drop else site.checking()


def _validate(site: Site, target: AnyArray, updates: Updates) -> None:
    if updates.drop:
        return
    resident = [each for each in updates.indices if type(each) is DeviceArray]
    if not resident:
        return _name_stray(site, target, updates)
    with site.checking():
        for size, index in zip(target.shape[updates.axis :], updates.indices, strict=False):
            if index.size:
                line = restrided(resident[0], (size,), (0,))
                kernels.check.launch(launch_size(index.shape), line, index, device=site.device)


def _name_stray(site: Site, target: AnyArray, updates: Updates) -> None:
    for axis, index in enumerate(updates.indices, updates.axis):
        own, size = holding(site, index), target.shape[axis]
        found = own.zeros((1,), INT32)
        kernels.find_stray.launch(launch_size(index.shape), found, index, size, device=own.device)
        if own.fetch(found)[0]:
            low, high = integer_extremes(own, index)
            raise IndexError(
                f"'index' holds {high if high >= size else low}, which is out of range for axis {axis} of 'target', "
                f"whose shape is {target.shape}"
            ) from None
