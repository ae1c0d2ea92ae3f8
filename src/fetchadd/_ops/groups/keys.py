"""Every value as a uint64 that sorts as it does, so that sorts, hashes and extremes need only that type."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fetchadd._arrays.views import AnyArray, KernelArray
from fetchadd._kernel.kernel import kernel
from fetchadd._kernel.site import Site
from fetchadd._language.core import bitcast, global_id
from fetchadd._language.intrinsic import Scalar
from fetchadd._model.dtypes import FLOAT64, UINT64, DType, as_dtype

ZERO, ONE = np.uint64(0), np.uint64(1)
MISSING = ~ZERO  # the key of NaN and NaT; for 64-bit integers it is a value like any other
NOT_A_TIME = np.int64(-(1 << 63))
_SIGN = np.uint64(1 << 63)
KeyOf = Callable[[Scalar], np.uint64]
ValueOf = Callable[[np.uint64], Scalar]


class Keys(NamedTuple):
    """How the values of one type are turned into keys and back, in a kernel."""

    of: Callable[[Any], Any]
    of_equal: Callable[[Any], Any]  # gives -0.0 the key of 0.0
    value: Callable[[Any], Any]
    is_missing: Callable[[Any], Any]
    has_missing: bool
    fill_the_range: bool  # so that no key is left to stand for nothing


def never(x: object) -> bool:
    return False


def _of_floats(float_: type[np.floating], signed: type[np.signedinteger], unsigned: type[np.unsignedinteger]) -> Keys:
    top = np.iinfo(signed).bits - 1
    sign = signed(-(1 << top))

    def of(x: Any) -> Any:
        bits = bitcast(float_(x), signed)
        return np.where(x != x, MISSING, np.uint64(unsigned(bits ^ (bits >> top | sign))))

    def value(key: np.uint64) -> Any:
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


def fitted(out: KernelArray, result: Scalar, present: bool = True) -> Scalar:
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


@kernel(bounds_check=False)
def _encode(out: KernelArray, values: KernelArray, key_of: KeyOf) -> None:
    out[global_id()] = key_of(values[global_id()])


def encoded(site: Site, keys: Keys, values: AnyArray) -> AnyArray:
    """Finds the key of each value."""
    out = site.empty((values.shape[0],), UINT64)
    _encode.launch(out.shape[0], out, values, keys.of_equal, device=site.device)
    return out


@kernel(bounds_check=False)
def _take(out: KernelArray, values: KernelArray, rows: KernelArray) -> None:
    out[global_id()] = values[rows[global_id()]]


def taken(site: Site, values: AnyArray, rows: AnyArray) -> AnyArray:
    """`values[rows]`, as a result."""
    out = site.result((rows.shape[0],), as_dtype(values.dtype))
    _take.launch(rows.shape[0], out, values, rows, device=site.device)
    return out
