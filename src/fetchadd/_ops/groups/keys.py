"""Every value as a uint64 that sorts as it does, so that sorts, hashes and extremes need only that type."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fetchadd._kernel.kernel import Kernel, kernel
from fetchadd._kernel.site import Site
from fetchadd._language.core import bitcast, global_id
from fetchadd._language.intrinsic import Array, Scalar
from fetchadd._model.dtypes import FLOAT64, UINT64, DType, as_dtype

ZERO, ONE = np.uint64(0), np.uint64(1)
MISSING = ~ZERO  # the key of NaN and NaT; for 64-bit integers it is a value like any other
NOT_A_TIME = np.int64(-(1 << 63))
_SIGN = np.uint64(1 << 63)


class Keys(NamedTuple):
    """How the values of one type are turned into keys and back, in a kernel."""

    of: Callable[[Any], Any]
    of_equal: Callable[[Any], Any]  # gives -0.0 the key of 0.0
    value: Callable[[Any], Any]
    is_missing: Callable[[Any], Any]
    has_missing: bool
    fill_the_range: bool  # so that no key is left to stand for nothing


def never(x: Any) -> bool:
    return False


def _of_floats(float_: Any, signed: Any, unsigned: Any) -> Keys:
    top = np.iinfo(signed).bits - 1
    sign = signed(-(1 << top))

    def of(x: Any) -> Any:
        bits = bitcast(float_(x), signed)
        return np.where(x != x, MISSING, np.uint64(unsigned(bits ^ (bits >> top | sign))))

    def value(key: Any) -> Any:
        bits = signed(key)
        return bitcast(bits ^ (~bits >> top | sign), float_)

    return Keys(of, lambda x: of(float_(x) + 0.0), value, lambda x: x != x, True, False)


@cache
def keys_of(dtype: DType, dates: bool = False) -> Keys:
    if dtype.is_float:
        return _of_floats(*(np.float64, np.int64, np.uint64) if dtype is FLOAT64 else (np.float32, np.int32, np.uint32))
    flip, step, whole = (ZERO, ZERO, np.uint64) if dtype is UINT64 else (_SIGN, np.uint64(dates), np.int64)

    def of(x: Any) -> Any:
        return (np.uint64(whole(x)) ^ flip) - step

    def is_not_a_time(x: Any) -> Any:
        return x == NOT_A_TIME

    return Keys(
        of, of, lambda key: whole((key + step) ^ flip), is_not_a_time if dates else never, dates, dtype.size == 8
    )


def fitted(out: Array, result: Scalar, present: Scalar = True) -> Scalar:
    """In a kernel, a result in the type of `out`. A float is cut to an integer, but one that does not fit raises."""
    if out.dtype.kind in "iu" and np.asarray(result).dtype != out.dtype:
        low, high = np.iinfo(out.dtype).min, np.iinfo(out.dtype).max
        if np.asarray(result).dtype.kind == "f":
            fits = (np.trunc(result) >= float(low)) & (np.trunc(result) < 2 * float(high // 2 + 1))
        else:
            fits = (result >= low) & (result <= high)
        if present and not fits:
            raise OverflowError("a result does not fit in 'dtype'")
    return out.dtype.type(result)


@cache
def _encoder(keys: Keys) -> Kernel:
    @kernel(bounds_check=False)
    def encode(out: Any, values: Any, rows: Any) -> None:
        k = global_id()
        out[k] = keys.of_equal(values[k if rows is None else rows[k]])

    return encode


def encoded(site: Site, keys: Keys, values: Any, rows: Any = None) -> Any:
    """The keys of all `values`, or of those in `rows`."""
    out = site.empty(((values if rows is None else rows).shape[0],), UINT64)
    _encoder(keys).launch(out.shape[0], out, values, rows, device=site.device)
    return out


@kernel(bounds_check=False)
def _take(out: Any, values: Any, rows: Any) -> None:
    out[global_id()] = values[rows[global_id()]]


def taken(site: Site, values: Any, rows: Any) -> Any:
    """`values[rows]`, as a result."""
    out = site.result((rows.shape[0],), as_dtype(values.dtype))
    _take.launch(rows.shape[0], out, values, rows, device=site.device)
    return out
