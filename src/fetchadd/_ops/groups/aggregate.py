"""`aggregate`."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fetchadd._arrays import frames
from fetchadd._arrays.adapters import adapter_of
from fetchadd._arrays.columns import Values
from fetchadd._arrays.views import Foreign
from fetchadd._kernel.arguments import Where, as_array, refuse_gradient, require_writable
from fetchadd._kernel.site import Site
from fetchadd._ops.groups import in_place
from fetchadd._ops.groups.columns import as_masked, is_clean
from fetchadd._ops.groups.functions import COMPARING, named
from fetchadd._ops.groups.requests import Options
from fetchadd._ops.groups.results import of_arrays
from fetchadd._ops.groups.rows import Dropped
from fetchadd._plan.tracing import observe, opaque, pinned

LEAST_IN_PLACE = 1 << 14  # values. For fewer, a plan that copies them is the quicker
_MOST_STACKED = 64  # columns


def aggregate(
    group_idx: Foreign,
    a: Foreign,
    func: object = "sum",
    size: Foreign = None,
    fill_value: object = None,
    order: str = "C",
    dtype: DTypeLike | None = None,
    axis: int | None = None,
    out: Foreign = None,
    skip_negative_idx: bool = False,
    *,
    weights: Foreign = None,
    ddof: float = 0,
    q: ArrayLike | None = None,
    method: str = "linear",
    k: int = 5,
    largest: bool = True,
    reverse: bool = False,
    dx: float = 1.0,
    mode: str = "raise",
    exact: bool = False,
    device: Where = None,
) -> Foreign:
    """`func` of the values of `a` that share each label in `group_idx`. A list of functions gives a list of results.

    A frame or a list of columns, with no `axis`, gives each function a list with a result for each column.
    Empty groups get `fill_value`. Replaces `aggregate` of numpy-groupies.

    >>> import fetchadd as fa
    >>> fa.aggregate([0, 2, 0], [1.0, 5.0, 3.0], ["mean", "argmax"])
    [array([ 2., nan,  5.]), array([ 2, -1,  1])]
    """
    drops = dropped(mode, skip_negative_idx, order)
    options = Options(
        func, size, fill_value, order, dtype, drops, ddof, dx, q, method, k, largest, reverse, exact, device
    )
    if any(named(each)[0] in COMPARING for each in pinned(func if isinstance(func, list | tuple) else [func])):
        frames.require_plain_order("a", a)
    if is_clean(a):
        is_spread = axis is not None and getattr(a, "ndim", 0) > 1 and math.prod(a.shape) >= LEAST_IN_PLACE
    else:
        is_spread = observe(_is_spread, a, axis is None)
    if is_spread:
        result = opaque(_as_it_lies, group_idx, a, weights, axis, options)
    else:
        result = _picked(of_arrays(group_idx, a, weights, axis, options), options)
    return result if out is None else opaque(copied_into, out, result)


def dropped(mode: str, skip_negative_idx: bool, order: str) -> Dropped:
    if mode not in ("raise", "drop") or order not in ("C", "F"):
        raise ValueError(f"'mode' must be 'raise' or 'drop', and 'order' 'C' or 'F', not {mode!r} and {order!r}")
    return "all" if mode == "drop" else "negative" if skip_negative_idx else "none"


def _picked(results: Sequence[Foreign], options: Options) -> Foreign:
    return list(results) if isinstance(options.func, list | tuple) else results[0]


def _is_spread(a: Foreign, has_no_axis: bool) -> bool:
    """Tells whether it is long, or has several columns to give results for."""
    if hasattr(a, "dask") and not hasattr(a, "dims"):
        return True
    shape = getattr(a, "shape", None) or (len(a) if hasattr(a, "__len__") and not hasattr(a, "shape") else 1,)
    if type(a) in (list, tuple):
        return bool(frames.columns_in("a", a)) and (has_no_axis or len(a) * len(a[0]) >= LEAST_IN_PLACE)
    return math.prod(shape) >= LEAST_IN_PLACE or (has_no_axis and bool(frames.columns_in("a", a)))


def _as_it_lies(group_idx: Foreign, a: Foreign, weights: Foreign, axis: int | None, options: Options) -> Foreign:
    a = frames.unwrapped(a)
    is_wide = axis is not None and getattr(a, "shape", (0,))[-1] > _MOST_STACKED
    columns = [] if is_wide or is_clean(a) else [_read(each) for each in frames.columns_in("a", a)]
    if columns and axis is None:
        found = weights is None and in_place.of_columns(group_idx, columns, options)
        found = found or [of_arrays(group_idx, each, weights, None, options) for each in columns]
        return _picked([list(each) for each in zip(*found, strict=True)], options)
    results = None if weights is not None else _in_place(group_idx, a, columns, axis, options)
    return _picked(results or of_arrays(group_idx, a, weights, axis, options), options)


def _read(column: Foreign) -> Foreign:
    return frames.read("a", column) if adapter_of(column).holds_columns(column) else column


def _in_place(
    group_idx: Foreign, a: Foreign, columns: list[Foreign], axis: int | None, options: Options
) -> list[Foreign] | None:
    """Gives a result for each function, if the values can be read where they are."""
    if axis is None:
        found = in_place.of_columns(group_idx, [_read(a)], options)
        return found[0] if found else None
    across = 0 if isinstance(a, list | tuple) else 1
    kinds = {each.pieces[0].data.dtype if isinstance(each, Values) else None for each in columns}
    if (
        len(kinds) == 1
        and len(columns) <= _MOST_STACKED
        and axis in (1 - across, -1 - across)
        and np.ndim(group_idx) == 1
    ):
        if found := in_place.of_columns(group_idx, columns, options):
            return [_stacked(each, across, options.order) for each in zip(*found, strict=True)]
    return in_place.along_axis(group_idx, a if is_clean(a) else _whole(a), axis, options)


def _whole(a: Foreign) -> Foreign:
    """Gives one array, whose mask is its own if it has one."""
    return a if isinstance(a, np.ndarray) else as_masked("a", a)


def _stacked(results: Sequence[Foreign], axis: int, order: str) -> Foreign:
    if any(map(np.ma.isMaskedArray, results)):
        return np.ma.stack(results, axis)
    return np.asarray(np.stack(results, axis), order=order)  # type: ignore[call-overload]


def copied_into(out: Foreign, result: Foreign) -> Foreign:
    """Copies a result to the caller's array, and returns that."""
    if isinstance(result, list) or (np.ma.isMaskedArray(result) and not np.ma.isMaskedArray(out)):
        raise ValueError("'out' takes one result, of one function and one column, and a mask only if it has one")
    if isinstance(out, np.ndarray) and isinstance(result, np.ndarray):
        target, source = out, result
    else:
        refuse_gradient("out", out)
        (target, obstacle), source = as_array("out", out), as_array("the result", result)[0]  # type: ignore[assignment]
        require_writable("out", out, target, obstacle)
    if (target.shape, target.dtype) != (source.shape, source.dtype):
        raise ValueError(
            f"'out' is {target.shape} of {target.dtype}, but the result is {source.shape} of {source.dtype}"
        )
    adapter_of(out).changed(out)
    Site.of(target).copy(source, target)
    return out
