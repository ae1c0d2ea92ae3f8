"""Scatters of clean arrays that are so small that working out what to do would take longer than doing it."""

from typing import Any

import numpy as np

from fetchadd._arrays.libraries import library_of, plain_views
from fetchadd._kernel.kernel import Kernel
from fetchadd._model.dtypes import find_dtype
from fetchadd._native.builtins import MIGHT_BE_SHARED, native
from fetchadd._ops import drift
from fetchadd._ops import scatter_kernels as kernels
from fetchadd._ops.reducing import OPERATIONS, How, operation

_MOST = 1 << 17  # elements
_JOIN = kernels.finisher("add", False, True, 0, False)
_updaters: dict[object, Kernel | None] = {}  # by the arrays' types and the options


def at_once(target: Any, index: Any, values: Any, how: How) -> bool:
    """Returns False if the call needs more than one check and one launch, or is wrong."""
    arrays: Any = target, index, values
    if not (type(target) is type(index) is type(values) is np.ndarray or (arrays := plain_views(arrays))):
        return False
    out, at, terms = arrays
    if (
        not (type(out) is type(at) is type(terms) is np.ndarray)
        or terms.size >= _MOST
        or (out.size >= _MOST and (how.reduce == "mean" or not how.include_self))
        or type(how.axis) is not int
    ):
        return False
    describe, classify = native()[1:3]
    try:
        updater = _updaters[key := (describe(arrays), how)]
    except KeyError:
        updater = _updaters[key] = _updater(out, at, terms, how)
    except TypeError:  # an option that cannot be a key
        return False
    size = terms.shape
    if not updater or size != (len(at), *out.shape[1:]) or classify(size, arrays, 0, 1, 0)[-1] & ~MIGHT_BE_SHARED:
        return False
    is_long_sum = len(at) > drift.SAFE_TERMS and out.dtype.char == "f" and OPERATIONS[how.reduce] == "add"
    widens = is_long_sum and how.reduce == "sum" and how.include_self and drift.is_few(len(out), len(at), out.size)
    if is_long_sum and not widens and drift.may_drift(at, len(out), how.mode == "drop"):
        return False
    try:
        if widens:  # which needs no check first, since the target changes only at the end
            (totals := np.empty(out.shape)).fill(-0.0)
            updater._launch_vouched(size, (totals, terms, None, None, None, at))
            library_of(target).changed(target)
            _JOIN._launch_vouched(out.shape, (out, totals, None, None))
            return True
        if how.mode == "raise" and not how.disposable:
            kernels.touch.launch(1, out, at)
        if how.reduce == "mean" or not how.include_self:
            updater._launch_vouched(1, (out, terms, np.zeros(len(out), np.int64), at))
        elif out is target:
            updater.launch(size if len(size) > 1 else size[0], out, terms, None, None, None, at)
        else:
            library_of(target).changed(target)
            updater._launch_vouched(size, (out, terms, None, None, None, at))
    except IndexError:
        return False
    return True


def _updater(target: Any, index: Any, values: Any, how: How) -> Kernel | None:
    dtype = find_dtype(target.dtype)
    usual = (how.axis, how.exact, how.device) == (0, False, None) and how.mode in ("raise", "drop")
    if not (usual and dtype and not dtype.is_half and how.reduce in OPERATIONS and type(how.include_self) is bool):
        return None
    clean = all(each.dtype.isnative and each.flags.aligned for each in (target, index, values))
    ranks = index.ndim == 1 and 1 <= target.ndim == values.ndim <= (1 if how.elementwise else 3)
    if not (clean and ranks and target.flags.writeable and values.dtype == target.dtype and index.dtype.kind in "iu"):
        return None
    if how.reduce == "mean" or not how.include_self:
        serves = how.disposable and dtype.is_float and OPERATIONS[how.reduce] in ("add", "min", "max")
        return kernels.all_at_once(how.reduce, how.include_self, how.mode == "drop") if serves else None
    return kernels.updater(operation(how.reduce, dtype), 0, how.elementwise, how.mode == "drop", "")
