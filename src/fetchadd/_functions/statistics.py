"""Reductions beyond the compiler's own, running totals, and tables."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from fetchadd._functions.compiler import (
    Axes,
    Axis,
    each,
    from_cells,
    is_constant,
    refuse,
    settled,
    stored,
    uninitialized,
)
from fetchadd._functions.linear import squared
from fetchadd._functions.shapes import axes_of, flattened, widened, with_length
from fetchadd._functions.sorting import select, set_nans_aside, sort_line
from fetchadd._functions.table import provides
from fetchadd._language.intrinsic import Array, Scalar

Type = DTypeLike | None


def _running(a: Array, axis: Axis, dtype: DTypeLike, step: Callable[[Scalar, Scalar], Scalar]) -> Array:
    terms = np.moveaxis(flattened(a) if axis is None else settled(a), axis or 0, -1)
    totals = uninitialized(terms.shape, dtype)
    for at in np.ndindex(terms.shape[:-1]):
        if terms.shape[-1]:
            totals[(*at, 0)] = total = totals.dtype.type(terms[(*at, 0)])
            for k in range(1, terms.shape[-1]):
                totals[(*at, k)] = total = step(total, totals.dtype.type(terms[(*at, k)]))
    return np.moveaxis(totals, -1, axis or 0)


def _total_type(a: Array, dtype: Type) -> DTypeLike:
    return np.zeros(1, np.result_type(a)).sum().dtype if dtype is None else dtype


@provides("numpy.cumsum")
def running_sum(a: Array, axis: Axis = None, dtype: Type = None) -> Array:
    return _running(a, axis, _total_type(a, dtype), np.add)


@provides("numpy.cumprod")
def running_product(a: Array, axis: Axis = None, dtype: Type = None) -> Array:
    return _running(a, axis, _total_type(a, dtype), np.multiply)


@provides("numpy.maximum.accumulate")
def running_maximum(array: Array, axis: int = 0) -> Array:
    return _running(array, axis, np.result_type(array), np.maximum)


@provides("numpy.minimum.accumulate")
def running_minimum(array: Array, axis: int = 0) -> Array:
    return _running(array, axis, np.result_type(array), np.minimum)


@provides("numpy.diff")
def differences(a: Array, n: int = 1, axis: int = -1, prepend: Array = None, append: Array = None) -> Array:
    a = settled(a)
    if not is_constant(n):
        refuse("the order of a difference must be a constant", "Write a number.")
    if not n:
        return a
    if prepend is not None or append is not None:
        edge = with_length(a.shape, axis, 1)
        ends = [end if np.ndim(end) else np.full(edge, end) for end in (prepend, a, append) if end is not None]
        a = np.concatenate(ends, axis)
    (k,) = axes_of(axis, a.ndim)

    def step(*at: int) -> Scalar:
        later, earlier = a[(*at[:k], at[k] + 1, *at[k + 1 :])], a[at]
        return later != earlier if a.dtype.kind == "b" else later - earlier

    return np.diff(from_cells((*a.shape[:k], max(a.shape[k] - 1, 0), *a.shape[k + 1 :]), step), n - 1, axis)


def _count(a: Array, axis: Axes) -> int:
    count = 1
    for k in axes_of(axis, a.ndim):
        count *= a.shape[k]
    return count


@provides("numpy.var")
def variance(a: Array, axis: Axes = None, dtype: Type = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    a = np.asarray(a)
    deviations = a - np.mean(a, axis, dtype, keepdims=axis is not None)
    total = squared(deviations).sum(axis, dtype, keepdims=keepdims)
    return (total / max(_count(a, axis) - widened(ddof), 0)).astype(total.dtype)


@provides("numpy.std")
def deviation(a: Array, axis: Axes = None, dtype: Type = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    return np.sqrt(np.var(a, axis, dtype, ddof=ddof, keepdims=keepdims))


@provides("numpy.count_nonzero")
def count_nonzero(a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return (np.asarray(a) != 0).sum(axis, keepdims=keepdims)


@provides("numpy.ptp")
def spread(a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


@provides("numpy.average")
def average(a: Array, axis: Axes = None, weights: Array = None) -> Array:
    if weights is None:
        return np.mean(a, axis)
    a = np.asarray(a)
    w = np.asarray(weights, np.result_type(np.result_type(a, 1.0), np.asarray(weights)))
    if w.ndim == a.ndim and w.shape != a.shape:
        raise ValueError("weights with as many axes as the values must have their shape")
    if w.ndim != a.ndim:
        w = np.moveaxis(w[(..., *(None,) * (a.ndim - w.ndim))], axes_of(None, w.ndim), axes_of(axis, a.ndim))
    if np.any((total := w.sum(axis)) == 0):
        raise ZeroDivisionError("the weights sum to zero")
    return (a * w).sum(axis) / total


def _without_nans(a: Array, instead: float) -> Array:
    a = np.asarray(a)
    return a if a.dtype.kind in "biu" else np.where(a != a, instead, a)


def _known(a: Array, axis: Axes, keepdims: bool) -> Array:
    return (np.asarray(a) == np.asarray(a)).sum(axis, keepdims=keepdims)


@provides("numpy.nansum")
def nan_sum(a: Array, axis: Axes = None, dtype: Type = None, *, keepdims: bool = False) -> Array:
    return _without_nans(a, 0).sum(axis, dtype, keepdims=keepdims)


@provides("numpy.nanprod")
def nan_product(a: Array, axis: Axes = None, dtype: Type = None, *, keepdims: bool = False) -> Array:
    return _without_nans(a, 1).prod(axis, dtype, keepdims=keepdims)


@provides("numpy.nancumsum")
def nan_running_sum(a: Array, axis: Axis = None, dtype: Type = None) -> Array:
    return np.cumsum(_without_nans(a, 0), axis, dtype)


@provides("numpy.nancumprod")
def nan_running_product(a: Array, axis: Axis = None, dtype: Type = None) -> Array:
    return np.cumprod(_without_nans(a, 1), axis, dtype)


@provides("numpy.nanmean")
def nan_mean(a: Array, axis: Axes = None, dtype: Type = None, *, keepdims: bool = False) -> Array:
    if np.result_type(a).kind in "biu":
        return np.mean(a, axis, dtype, keepdims=keepdims)
    total = np.nansum(a, axis, dtype, keepdims=keepdims)
    return (total / _known(a, axis, keepdims)).astype(total.dtype)


@provides("numpy.nanvar")
def nan_variance(a: Array, axis: Axes = None, dtype: Type = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    a = np.asarray(a)
    mean = np.nanmean(a, axis, dtype, keepdims=axis is not None)
    total = squared(np.where(a == a, a - mean, 0)).sum(axis, dtype, keepdims=keepdims)
    freedom = _known(a, axis, keepdims) - ddof
    return np.where(freedom > 0, total / freedom, np.nan).astype(total.dtype)


@provides("numpy.nanstd")
def nan_deviation(a: Array, axis: Axes = None, dtype: Type = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    return np.sqrt(np.nanvar(a, axis, dtype, ddof=ddof, keepdims=keepdims))


def _unless_all_nan(found: Array, a: Array, axis: Axes, keepdims: bool) -> Array:
    return found if found.dtype.kind in "biu" else np.where(_known(a, axis, keepdims) > 0, found, np.nan)


@provides("numpy.nanmin")
def nan_minimum(a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return _unless_all_nan(_without_nans(a, np.inf).min(axis, keepdims=keepdims), a, axis, keepdims)


@provides("numpy.nanmax")
def nan_maximum(a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return _unless_all_nan(_without_nans(a, -np.inf).max(axis, keepdims=keepdims), a, axis, keepdims)


def _some_known(a: Array, axis: Axis, instead: float) -> Array:
    if np.any(_known(a, axis, False) == 0):
        raise ValueError("all of the elements are NaN")
    return _without_nans(a, instead)


@provides("numpy.nanargmin")
def nan_arg_minimum(a: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
    return _some_known(a, axis, np.inf).argmin(axis, keepdims=keepdims)


@provides("numpy.nanargmax")
def nan_arg_maximum(a: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
    return _some_known(a, axis, -np.inf).argmax(axis, keepdims=keepdims)


def _of_lines(function: Callable[[Array], Scalar], a: Array, axis: Axes, keepdims: bool) -> Array:
    """Reduces along an axis with a function that may rearrange the floats that it is given."""
    a, dtype = settled(a), np.result_type(a, 1.0)
    if axis is None:
        found = function(stored(flattened(a), dtype))
        return np.full((1,) * a.ndim, found) if keepdims else found
    axes = axes_of(axis, a.ndim)
    turned = np.moveaxis(a, axes, axes_of(None, a.ndim)[a.ndim - len(axes) :])
    results = uninitialized(turned.shape[: a.ndim - len(axes)], dtype)
    for at in np.ndindex(results.shape):
        results[at] = function(stored(flattened(turned[at]), dtype))
    return np.expand_dims(results, axis) if keepdims else results[()]


def _quantile(line: Array, q: Scalar, skips_nan: bool, is_median: bool) -> Scalar:
    nan, is_few = line.dtype.type(np.nan), is_constant(len(line)) and 0 < len(line) <= 27
    if is_few:
        sort_line(line)
    count = (int((line == line).sum()) if skips_nan else len(line)) if is_few else set_nans_aside(line)
    if not count or (not skips_nan and (np.isnan(line[-1]) if is_few else count < len(line))):
        return nan
    place = (count - 1) * q
    below = (count - 1) // 2 if is_median else int(place)
    above = count // 2 if is_median else min(below + 1, count - 1)
    if not is_few:
        select(line, count, above)
    high = line[above]
    low = line[below] if is_few or below == above else line[:above].max()
    if is_median:
        return high if below == above else (low + high) / 2
    part = line.dtype.type(place - below)
    return high - (high - low) * (1 - part) if part >= 0.5 else low + (high - low) * part


@provides("numpy.median")
def median(a: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
    return _of_lines(lambda line: _quantile(line, 0.5, False, True), a, axis, keepdims)


@provides("numpy.nanmedian")
def nan_median(a: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
    return _of_lines(lambda line: _quantile(line, 0.5, True, True), a, axis, keepdims)


def _quantiles(a: Array, q: Array, whole: int, axis: Axis, keepdims: bool, skips_nan: bool) -> Array:
    is_end = whole == 1 and np.result_type(q).kind in "biu"  # NumPy then picks an element, and keeps its type
    if not is_end:
        a = np.asarray(a, np.result_type(np.result_type(a, 1.0), (np.asarray(q) if np.ndim(q) else q) / whole))
    if np.ndim(q):
        return np.stack([_quantiles(a, one, whole, axis, keepdims, skips_nan) for one in np.asarray(q)])
    if not 0 <= q <= whole:
        raise ValueError(f"q must be from 0 to {whole}")
    if is_end:
        least, greatest = (np.nanmin, np.nanmax) if skips_nan else (np.min, np.max)
        return greatest(a, axis, keepdims=keepdims) if q else least(a, axis, keepdims=keepdims)
    return _of_lines(lambda line: _quantile(line, q / whole, skips_nan, False), a, axis, keepdims)


def _provide_quantiles(name: str, whole: int) -> None:
    skips_nan = name.startswith("nan")

    @provides(f"numpy.{name}")
    def quantile(a: Array, q: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
        return _quantiles(a, q, whole, axis, keepdims, skips_nan)


for _name, _whole in {"quantile": 1, "nanquantile": 1, "percentile": 100, "nanpercentile": 100}.items():
    _provide_quantiles(_name, _whole)


@provides("scipy.special.logsumexp")
def log_sum_exp(a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    a = np.asarray(a, np.result_type(a, 1.0))
    top = np.max(a, axis, keepdims=axis is not None)
    shift = np.where(np.isfinite(top), top, 0)
    found = np.log(np.exp(a - shift).sum(axis, keepdims=keepdims))
    return found + (shift if keepdims or axis is None else np.squeeze(shift, axis))


@provides("scipy.special.softmax")
def softmax(x: Array, axis: Axes = None) -> Array:
    weights = np.exp(x - np.max(x, axis, keepdims=axis is not None))
    return weights / weights.sum(axis, keepdims=axis is not None)


@provides("numpy.bincount")
def bin_count(x: Array, weights: Array = None, minlength: int = 0) -> Array:
    x = np.asarray(x)
    if (x < 0).any() or (weights is not None and len(weights) != len(x)):
        raise ValueError("bincount takes numbers that are not negative, and as many weights")
    counts = np.zeros(max(int(x.max()) + 1 if len(x) else 0, minlength), int if weights is None else float)
    for k in range(len(x)):
        counts[x[k]] += 1 if weights is None else weights[k]
    return counts


@provides("numpy.digitize")
def digitize(x: Array, bins: Array, right: bool = False) -> Array:
    bins, side = np.asarray(bins), "left" if right else "right"
    if len(bins) > 1 and bins[0] > bins[-1]:
        return len(bins) - np.searchsorted(bins[::-1], x, side)  # type: ignore[call-overload]
    return np.searchsorted(bins, x, side)  # type: ignore[call-overload]


@provides("numpy.isin")
def is_in(element: Array, test_elements: Array) -> Array:
    tests = np.asarray(test_elements)
    return each(lambda x: (tests == x).any(), element)


@provides("numpy.interp")
def interpolate(x: Array, xp: Array, fp: Array, left: Scalar = None, right: Scalar = None) -> Array:
    xp, fp = np.asarray(xp), np.asarray(fp)
    wide = complex if fp.dtype.kind == "c" else float
    if len(xp) != len(fp) or not len(xp):
        raise ValueError("xp and fp must have the same length, which is not zero")

    def at(given: Scalar) -> Scalar:
        point, last = float(given), len(xp) - 1
        if point < xp[0]:
            return wide(fp[0] if left is None else left)
        if point > xp[last]:
            return wide(fp[last] if right is None else right)
        k, count = 0, len(xp)
        while count > 1:
            half = count >> 1
            k, count = k + half * int(xp[k + half] <= point), count - half
        if k == last:
            return wide(fp[last] if point == point or not last else point)
        x0, y0, y1 = float(xp[k]), wide(fp[k]), wide(fp[k + 1])
        slope = (y1 - y0) / (float(xp[k + 1]) - x0)
        if (value := slope * (point - x0) + y0) == value:
            return value
        return y0 if point == x0 or (y0 == y1 and point == point) else slope * (point - float(xp[k + 1])) + y1

    return each(lambda given: np.asarray(at(given))[()], x)


@provides("numpy.polyval")
def polynomial(p: Array, x: Array) -> Array:
    p = settled(p)

    def at(point: Scalar) -> Scalar:
        value = np.result_type(p, point).type(0)
        for coefficient in p:
            value = value * point + coefficient
        return value

    return each(at, x if np.ndim(x) else np.asarray(x)[()])


@provides("numpy.trapezoid")
def trapezoid(y: Array, x: Array = None, dx: float = 1.0, axis: int = -1) -> Array:
    y = np.moveaxis(settled(y), axis, -1)
    steps = dx if x is None else np.diff(x if np.ndim(x) == 1 else np.moveaxis(x, axis, -1))
    return (steps * (y[..., 1:] + y[..., :-1]) / 2.0).sum(-1)


@provides("numpy.convolve")
def convolve(a: Array, v: Array, mode: str = "full") -> Array:
    a, v = settled(a), settled(v)
    short, long = min(len(a), len(v)), max(len(a), len(v))
    if not short:
        raise ValueError("an empty array cannot be convolved")
    if mode not in ("full", "same", "valid"):
        refuse("this mode is not known", "Use 'full', 'same' or 'valid'.")
    first = 0 if mode == "full" else (short - 1) // 2 if mode == "same" else short - 1
    count = long + short - 1 if mode == "full" else long if mode == "same" else long - short + 1
    found = uninitialized(count, np.result_type(a, v))
    for k in range(count):
        total = found.dtype.type(0)
        for j in range(max(k + first - len(v) + 1, 0), min(k + first + 1, len(a))):
            total += a[j] * v[k + first - j]
        found[k] = total
    return found


@provides("numpy.cov")
def covariance(m: Array, y: Array = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Array:
    parts = [np.atleast_2d(each if rowvar else np.transpose(each)) for each in (m, y) if each is not None]
    rows = np.concatenate(parts).astype(np.result_type(np.result_type(1.0), *parts))
    deviations = rows - rows.mean(1, keepdims=True)
    found = (
        deviations @ deviations.conj().T / max(rows.shape[1] - (int(not bias) if ddof is None else widened(ddof)), 0)
    )
    if is_constant(len(rows)) and len(rows) == 1:
        return found[0, 0]
    if len(rows) == 1:
        raise ValueError("NumPy gives a number for one variable, so pass it as an array of one axis")
    return found


@provides("numpy.corrcoef")
def correlation(x: Array, y: Array = None, rowvar: bool = True) -> Array:
    c = np.cov(x, y, rowvar)
    if not np.ndim(c):
        return c / c
    spreads = np.sqrt(np.diagonal(c).real)
    found = c / spreads[:, None] / spreads
    return found if found.dtype.kind == "c" else np.clip(found, -1, 1)


def _edges(a: Array, bins: int, limits: Array) -> Array:
    low, high = limits if limits is not None else (a.min(), a.max()) if len(a) else (0, 1)
    if bins < 1 or not (np.isfinite(low) and np.isfinite(high) and low <= high):
        raise ValueError("a histogram needs at least one bin, and a finite range that rises")
    dtype, margin = np.result_type(low, high, a, 1.0), 0.5 * int(low == high)
    return np.linspace(low - margin, high + margin, bins + 1).astype(dtype)


@provides("numpy.histogram")
def histogram(
    a: Array, bins: Array = 10, range: Array = None, density: bool | None = None, weights: Array = None
) -> tuple[Array, Array]:
    if isinstance(bins, str):
        refuse("a rule for the number of bins is not supported", "Give the number, or the edges.")
    if weights is not None and np.shape(weights) != np.shape(a):
        raise ValueError("the weights must have the shape of the values")
    values, amounts = flattened(a), None if weights is None else flattened(weights)
    edges = stored(bins if np.ndim(bins) else _edges(values, widened(bins), range))
    if (edges[:-1] > edges[1:]).any():
        raise ValueError("the edges must not fall")
    counts = np.zeros(max(len(edges) - 1, 0), np.int64 if amounts is None else amounts.dtype)
    for k, value in enumerate(values):
        if len(counts) and edges[0] <= value <= edges[-1]:
            counts[min(np.searchsorted(edges, value, "right"), len(counts)) - 1] += 1 if amounts is None else amounts[k]
    return counts / np.diff(edges).astype(float) / counts.sum() if density else counts, edges


def _slopes(f: Array, axis: int, spacing: Array) -> Array:
    """Differentiates along one axis, to the second order inside and to the first at the ends."""
    last = f.shape[axis] - 1
    if last < 1 or (np.ndim(spacing) and len(spacing) != last + 1):
        raise ValueError("a gradient needs two elements or more, and a coordinate for each")

    def cell(*at: int) -> Scalar:
        k = at[axis]
        before, after = max(k - 1, 0), min(k + 1, last)
        low, high = f[with_length(at, axis, before)], f[with_length(at, axis, after)]
        if not np.ndim(spacing):
            return f.dtype.type((high - low) / (float(after - before) * spacing))
        p, q = spacing[k] * 1.0 - spacing[before], spacing[after] * 1.0 - spacing[k]
        if after - before == 1 or p == q:
            return f.dtype.type((high - low) / (p + q))
        return f.dtype.type((p / q * (high - f[at]) + q / p * (f[at] - low)) / (p + q))

    return from_cells(f.shape, cell)


@provides("numpy.gradient")
def gradient(f: Array, *varargs: Array, axis: Axes = None) -> Array:
    f = settled(f) * 1.0
    axes = axes_of(axis, f.ndim)
    spacings = varargs if len(varargs) > 1 else (varargs or (1.0,)) * len(axes)
    found = tuple(_slopes(f, k, spacing) for k, spacing in zip(axes, spacings, strict=True))
    return found if len(axes) > 1 else found[0]


def _provide_outer(ufunc: np.ufunc) -> None:
    @provides(f"numpy.{ufunc.__name__}.outer")
    def outer(a: Array, b: Array, /) -> Array:
        return ufunc(np.asarray(a)[(...,) + (None,) * np.ndim(b)], np.asarray(b))


def _provide_along(name: str, function: Callable[..., Array]) -> None:
    @provides(f"numpy.{name}")
    def along(array: Array, axis: Axes = 0) -> Array:
        return function(array, axis)


for _ufunc in (np.add, np.subtract, np.multiply, np.divide, np.minimum, np.maximum, np.equal):
    _provide_outer(_ufunc)
_ALONG: dict[str, Callable[..., Array]] = {
    "add.reduce": np.sum,
    "multiply.reduce": np.prod,
    "minimum.reduce": np.min,
    "maximum.reduce": np.max,
    "logical_and.reduce": np.all,
    "logical_or.reduce": np.any,
    "add.accumulate": np.cumsum,
    "multiply.accumulate": np.cumprod,
}
for _name, _function in _ALONG.items():
    _provide_along(_name, _function)
