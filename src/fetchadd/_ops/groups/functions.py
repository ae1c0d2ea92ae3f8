"""The functions that `aggregate` knows: their names, result types, fill values and formulas."""

import builtins
import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fetchadd._language.intrinsic import Scalar
from fetchadd._model.dtypes import BOOL, INT64, DType, as_dtype
from fetchadd._ops.groups import statistics as st
from fetchadd._ops.groups.keys import MISSING, NOT_A_TIME, keys_of
from fetchadd._ops.groups.statistics import Kind, State, Statistic
from fetchadd._ops.reducers import REDUCERS, Reducer, average

RUNNING = {"cumsum": "sum", "cumprod": "prod", "cummin": "min", "cummax": "max"}
QUANTILES = ("median", "quantile", "percentile")
SORTING = ("mode", "sort", "topk")
UNMERGEABLE = (*QUANTILES, *SORTING, "nunique", *RUNNING)
WEIGHTED = ("sum", "mean", "var", "std")
POSITIONS = ("argmin", "argmax")
COMPARING = ("min", "max", "cummin", "cummax", *QUANTILES, *SORTING, *POSITIONS)
_TRUTHS = ("all", "any", "allnan", "anynan")
_COUNTS = ("len", "nunique", *POSITIONS)
_PICKS = ("min", "max", "first", "last", "cummin", "cummax", *SORTING)
_FRACTIONS = ("mean", "var", "std", "skew", "kurt", "trapezoid", "logsumexp", *QUANTILES)
_NAMES = ("sum", "prod", "sumofsquares", "cumsum", "cumprod", *_FRACTIONS, *_PICKS, *_COUNTS, *_TRUTHS)
_OF_DATES = ("mean", *QUANTILES, "allnan", "anynan", *_PICKS, *_COUNTS)
_OF_DURATIONS = (*_OF_DATES, "sum", "cumsum", "all", "any")
_ALIASES = {
    "add": "sum", "plus": "sum", "multiply": "prod", "product": "prod", "times": "prod", "count": "len", "size": "len",
    "amin": "min", "amax": "max", "minimum": "min", "maximum": "max", "fmin": "nanmin", "fmax": "nanmax",
    "and": "all", "or": "any", "logical_and": "all", "logical_or": "any", "logaddexp": "logsumexp",
    "kurtosis": "kurt", "sorted": "sort", "asort": "sort", "asorted": "sort",
}  # fmt: skip
_FILLS = {name: each.empty for name, each in REDUCERS.items() if each.empty is not None}
_FILLS |= {"sumofsquares": 0, "trapezoid": 0, "len": 0, "nunique": 0, "argmin": -1, "argmax": -1}
_FILLS |= dict.fromkeys(_TRUTHS, 0)
_CANCELLED = 1024  # a sum of squares this many times the variance's has lost ten bits


def named(func: object) -> tuple[str, bool]:
    """The plain name, and whether it is the `nan` form."""
    name = func if isinstance(func, str) else getattr(func, "__name__", "")
    if isinstance(func, str) or func is getattr(np, name, name) or func is getattr(builtins, name, name):
        name = _ALIASES.get(name, name)
        if (plain := _ALIASES.get(rest := name.removeprefix("nan"), rest)) in _NAMES:
            return plain, rest != name and not plain.endswith("nan")
    raise (ValueError if isinstance(func, str) else TypeError)(
        f"unknown func {func!r}; use one of {', '.join(_NAMES)}, a 'nan' form such as nansum, or NumPy's function"
    )


def reducer_of(name: str) -> Reducer | None:
    """Finds a function in the table that the scatters use too. The others are made of several statistics."""
    return REDUCERS.get("sum" if name == "sumofsquares" else name)


def result_type(name: str, values: np.dtype[np.generic], rows: int, wanted: DTypeLike | None, wide: DType) -> Any:
    """Finds the type of a function's result, given that of the `values` and any that is `wanted`."""
    if values.kind in "Mm" and name not in (_OF_DATES if values.kind == "M" else _OF_DURATIONS):
        raise TypeError(f"{name} does not work on 'a', which holds {values}")
    dated = values.kind in "Mm" and name not in (*_COUNTS, *_TRUTHS)
    if wanted is not None:
        if dated and np.dtype(wanted) != values:
            raise TypeError(f"'dtype' is {np.dtype(wanted)}, but the {name} of {values} has that type; convert 'a'")
        if not dated and as_dtype(wanted) is BOOL and name not in (*_TRUTHS, *_PICKS):
            raise TypeError(f"'dtype' is bool, which cannot hold a {name}")
        return values if dated else as_dtype(wanted).numpy
    if name in _COUNTS or name in _TRUTHS:
        return np.dtype(np.int64 if name in _COUNTS else bool)
    if dated or name in _PICKS or values.kind not in "iub":
        return values
    if name in _FRACTIONS:
        return wide.numpy
    sign = "u" if values.kind == "u" else "i"
    if name in ("sum", "cumsum"):
        most = rows * (1 if values.kind == "b" else 1 << 8 * values.itemsize - (sign == "i"))
        for size in (1, 4) if values.kind == "b" else (4,) if values.itemsize < 4 else ():
            if most < 1 << 8 * size - (sign == "i"):
                return np.dtype(f"{sign}{size}")
    return np.dtype(f"{sign}8")


def fill_of(name: str, dtype: np.dtype[np.generic], given: Any) -> Any:
    """What an empty group gets, as a scalar that a kernel takes."""
    if dtype.kind in "Mm":
        given = given if given is not None else 0 if name == "sum" else "NaT"
        if given != given:
            return NOT_A_TIME
        given = given.to_numpy() if hasattr(given, "to_numpy") else given  # as pandas' have, with nanoseconds
        if isinstance(given, np.datetime64 | np.timedelta64) and given.dtype.kind != dtype.kind:
            raise TypeError(f"the fill value is a {given.dtype}, but the result holds {dtype}")
        time = np.array(given, dtype)
        # NumPy wraps or truncates on the way to another unit.
        if np.asarray(given).dtype.kind not in "iu" and not np.isnat(own := np.array(given, dtype.char)):
            if time.astype(own.dtype) != own:
                raise ValueError(f"the fill value is {given}, which {dtype} cannot hold; convert 'a'")
        return time.view(np.int64)[()]
    if not holds(dtype, given):
        raise ValueError(f"the fill value is {given}, which {dtype} cannot hold; give a 'dtype' that can")
    if given is None:
        given = _FILLS.get(name, -np.inf if name == "logsumexp" else np.nan if as_dtype(dtype).is_float else 0)
    return np.array(given).astype(dtype)[()]


def has_natural_fill(name: str) -> bool:
    """Whether the function has a value for no rows, as a sum has."""
    return name in _FILLS


def holds(dtype: np.dtype[np.generic], fill: Any) -> bool:
    if fill is None or dtype.kind in "Mm":
        return True
    if dtype.kind not in "iub":
        with np.errstate(over="ignore"):
            return not np.imag(fill) and bool(np.isfinite(np.array(float(fill)).astype(dtype))) == math.isfinite(fill)
    low, high = as_dtype(dtype).limits
    return bool(low <= fill <= high and fill == int(fill))


def widened(name: str, dtype: np.dtype[np.generic], fill: float, wide: DType) -> np.dtype[np.generic]:
    """Gives a type for a result that holds its fill value too, if the function's results may have another type."""
    if holds(dtype, fill) or name in POSITIONS or name in _TRUTHS:
        return dtype
    if dtype.kind in "iub" and abs(fill) < 1 << 63 and fill == int(fill):
        kinds = (np.promote_types(dtype, each) for each in ("i1", "i2", "i4", "i8"))
        return next(each for each in kinds if holds(each, fill))
    return wide.numpy


class Formula(NamedTuple):
    """`value` takes the statistics' states and `ddof` or `dx`. It gives whether there is a value, and that."""

    statistics: tuple[Statistic, ...]
    value: Callable[..., Any]
    is_sound: Callable[..., Any] | None = None  # whether states that came from `step` are precise enough


def is_own_fill(name: str, fill: object) -> bool:
    """Whether the formula gives that for an empty group anyway, so that it need not count."""
    reducer = reducer_of(name)
    return name in RUNNING or bool(reducer and reducer.empty is not None and fill == reducer.empty)


@cache
def formula(name: str, kind: Kind, floats: bool, counts: bool) -> Formula:
    """Makes a function's formula. `floats` says whether the result is a float, and `counts` whether to count rows."""
    name, keys = RUNNING.get(name, name), kind.keys
    if name == "mean" and kind.dates:
        return _or_not_a_time(kind, Formula((st.halves(kind), st.count(kind)), _mean_time))
    if kind.weighted and name != "sum":
        return _weighted(name, kind)
    if name in ("skew", "kurt"):
        return Formula((st.moments(kind),), _skewness if name == "skew" else _kurtosis)
    if name == "trapezoid":
        return _trapezoid(kind)
    reducer = reducer_of(name)
    if reducer and not reducer.picks:
        wide = kind.wide if floats or reducer.averages else reducer.total_type(kind.dtype, kind.wide)
        finish = reducer.finish
        total = st.total(kind, wide, reducer, name == "sumofsquares")
        if counts:
            counted = Formula((total, st.count(kind)), lambda s, n, ddof: (n[0] > 0, finish(s[0], n[0])))
            return _or_not_a_time(kind, counted)
        return _or_not_a_time(kind, Formula((total,), lambda s, ddof: (True, s[0])))
    if name in ("var", "std"):
        return Formula((st.spread(kind),), _variance if name == "var" else _deviation, _has_not_cancelled)
    if name == "len":
        return Formula((st.count(kind),), lambda n, ddof: (n[0] > 0, n[0]))
    if name in _TRUTHS:
        sought = name.startswith("any")
        witness = st.witness(kind, name.endswith("nan"), sought)
        return Formula((witness,), lambda s, ddof: (s[0] != 0, (s[0] == 2) == sought))
    if name in POSITIONS:
        return Formula(
            (st.position(kind, name == "argmin"),),
            lambda s, ddof: ((s[1] != 0) & (not keys.has_missing or s[0] != MISSING), np.int64(~s[1])),
        )
    if name == "logsumexp":
        wide_keys = keys_of(kind.wide)
        return Formula((st.exponentials(kind),), lambda s, ddof: (s[0] != 0, wide_keys.value(s[0]) + np.log(s[1])))
    turn = st.reversal(keys, is_least := bool(reducer and reducer.op == "min"))
    pick = st.extreme(kind, is_least) if reducer else st.end(kind, name == "last")
    return Formula((pick,), lambda s, ddof: (s[-1] != 0, keys.value(turn(s[0]))))


def _squares(s: State) -> Any:
    """The sum of the squared distances from the mean."""
    return np.maximum(s[3] - s[2] * average(s[2], s[0]), 0)


def _variance(s: State, ddof: float) -> Any:
    return s[0] > max(ddof, 0), _squares(s) / s[3].dtype.type(s[0] - ddof)


def _deviation(s: State, ddof: float) -> Any:
    present, variance = _variance(s, ddof)
    return present, np.sqrt(variance)


def _weighted(name: str, kind: Kind) -> Formula:
    """A weight counts as so many repeats of its value."""
    if name == "mean":
        return Formula((st.total(kind, kind.wide), st.weight(kind)), lambda s, w, ddof: (w[0] != 0, s[0] / w[0]))

    def value(s: State, ddof: float) -> tuple[bool, Scalar]:
        variance = s[2] / (s[1] - s[1].dtype.type(ddof))
        return not s[1] <= max(ddof, 0), variance if name == "var" else np.sqrt(variance)

    return Formula((st.weighted_spread(kind),), value)


def _central(s: State) -> tuple[Scalar, State, bool]:
    """Gives the count, the sums of the powers of the distances from the mean, and whether all values are equal."""
    count = s[2].dtype.type(s[0])
    sums = st.shifted(count, s[2:], -s[2] / count)
    return count, sums, sums[1] <= s[3] * (_CANCELLED * np.finfo(count.dtype).eps)


def _skewness(s: State, ddof: float) -> tuple[bool, Scalar]:
    """With the correction for a sample that pandas makes."""
    n, (_, squares, cubes, _), is_flat = _central(s)
    return s[0] > 2, np.where(is_flat, 0, n * np.sqrt(n - 1) / (n - 2) * (cubes / squares) / np.sqrt(squares))


def _kurtosis(s: State, ddof: float) -> tuple[bool, Scalar]:
    """The excess over a normal distribution's, corrected likewise."""
    n, (_, squares, _, fourths), is_flat = _central(s)
    excess = n * (n + 1) * (fourths / squares / squares) - 3 * (n - 1)
    return s[0] > 3, np.where(is_flat, 0, excess * (n - 1) / ((n - 2) * (n - 3)))


def _trapezoid(kind: Kind) -> Formula:
    real, value_of = kind.wide.numpy.type, kind.keys.value

    def value(total: State, count: State, first: State, last: State, dx: float) -> tuple[bool, Scalar]:
        ends = real(value_of(first[0])) / 2 + real(value_of(last[0])) / 2
        area = np.where(np.isfinite(total[0]), total[0] - ends, total[0]) * real(dx)
        return count[0] > 0, np.where(count[0] > 1, area, 0)

    return Formula((st.total(kind, kind.wide), st.count(kind), st.end(kind, False), st.end(kind, True)), value)


def _has_not_cancelled(s: State) -> Any:
    return not (s[3] > _CANCELLED * _squares(s) or s[3] == np.inf)


def _mean_time(s: State, n: State, ddof: float) -> Any:
    """Rounds the mean of dates to the nearest tick, with ties to even."""
    high, carry = divmod(s[0], n[0])
    low, rest = divmod((np.uint64(carry) << np.uint64(32)) + np.uint64(s[1]), np.uint64(n[0]))
    floor = (high << 32) + np.int64(low)
    return n[0] > 0, floor + int(2 * np.int64(rest) + (floor & 1) > n[0])


def _or_not_a_time(kind: Kind, inner: Formula) -> Formula:
    if kind.skips or not kind.dates:
        return inner

    def value(gap: State, *rest: Any) -> Any:
        present, time = inner.value(*rest)
        return present, np.where(gap[0] == 2, NOT_A_TIME, time)

    return Formula((st.witness(kind, True, True), *inner.statistics), value)


def stored(dtype: np.dtype[np.generic]) -> DType:
    """The type that a kernel sees."""
    return INT64 if dtype.kind in "Mm" else as_dtype(dtype)


def kind_of(values: np.dtype[np.generic], skips: bool, wide: DType, weighted: bool) -> Kind:
    dtype, dates = stored(values), values.kind in "Mm"
    return Kind(dtype, dates, wide, skips and (dates or dtype.is_float), weighted)
