"""Finds each value's bin, exactly as comparing it with the edges would."""

import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fetchadd import atomic
from fetchadd._arrays.views import AnyArray, DeviceArray, HostArray, KernelArray
from fetchadd._kernel.arguments import as_array
from fetchadd._kernel.kernel import kernel
from fetchadd._kernel.positions import here
from fetchadd._kernel.site import HOST, Site
from fetchadd._model.dtypes import BFLOAT16, FLOAT32, FLOAT64, DType, as_dtype
from fetchadd._model.grid import Shape
from fetchadd._ops import resident_bins
from fetchadd._ops.extremes import extremes_in_place
from fetchadd._ops.operands import on_host
from fetchadd._plan.tracing import as_step, step

_CELLS_PER_BIN, _MOST_CELLS = 16, 1 << 16


class Rule(NamedTuple):
    """One axis, for the kernel. `(value - start) * scale` is about a bin, or a cell if there are `firsts`.

    With `edges` alone, they are searched.
    """

    low: Any = None
    high: Any = None
    start: Any = None
    scale: Any = None
    step: Any = None
    edges: Any = None
    firsts: HostArray | None = None  # for each cell, the lowest bin that it meets


class Axis(NamedTuple):
    values: Any  # an array on any device
    rule: Rule


def _locate(value: Any, bins: int, rule: Rule) -> Any:
    """Finds the bin of a value that lies within the edges."""
    low, _, start, scale, step, edges, firsts = rule
    if edges is None:
        value = low.dtype.type(value)
        nearest = np.rint((value - start) * scale)
        return min(int(nearest) - (value < low.dtype.type(nearest * step + start)), bins - 1)
    if firsts is not None:
        cell = min(max(int((start.dtype.type(value) - start) * scale), 0), len(firsts) - 2)
        first, last = firsts[cell], firsts[cell + 1]
    elif scale is not None:
        guess = np.uint32(np.rint((value - start) * scale))
        return min(guess - np.uint32(value < edges[guess]), np.uint32(bins - 1))
    else:
        first, last = 0, bins - 1
    while first < last:
        middle = first + last + 1 >> 1
        first, last = (middle, last) if edges[middle] <= value else (first, middle - 1)
    return first


def _inside(at: Shape, axes: Sequence[Axis]) -> Any:
    if not axes:
        return True
    x, rule = axes[0]
    low, high = (rule.edges[0], rule.edges[-1]) if rule.low is None else (rule.low, rule.high)
    return (low <= x[at]) & (x[at] <= high) & _inside(at, axes[1:])


@kernel
def count(totals: KernelArray, weights: KernelArray | None, *axes: Axis) -> None:
    at = here(axes[0].values.shape)
    if _inside(at, axes):
        bins = tuple([_locate(each.values[at], totals.shape[k], each.rule) for k, each in enumerate(axes)])
        atomic.add(totals, bins, 1 if weights is None else weights[at])


@as_step
def divide(
    site: Site, x: AnyArray, bins: Any, limits: Any, name: str, common: np.dtype[Any] | None = None
) -> tuple[Any, Rule]:
    """The edges that NumPy gives for `bins` and a range, and their rule.

    `np.histogram` gives equal bins the values' own type. `np.histogramdd` does not, but it stacks the coordinates, so
    that a range which it finds itself has their `common` type.
    """
    like_data = common is None
    if isinstance(bins, float) and bins < 1:
        raise ValueError(f"'{name}' is {bins}, but it must be a positive integer")
    if type(bins) is not int:
        if np.ndim(bins) if not hasattr(bins, "shape") else len(bins.shape):
            edges = as_array(name, bins)[0]
            if site.capturing and isinstance(edges, DeviceArray) and edges.ndim == 1 and edges.size:
                return edges, Rule(edges=resident_bins.checked(site, edges, False))
            edges = HOST.fetch(edges)
            if edges.ndim != 1:
                raise ValueError(f"'{name}' must be 1d if it is an array, but it has the shape {edges.shape}")
            if not edges.size or not (edges[:-1] <= edges[1:]).all() or edges[0] != edges[0]:
                raise ValueError(f"the edges in '{name}' must be monotonically increasing, with no NaN")
            return edges, _tabulate(edges, x.size, site.float)
        try:
            bins = operator.index(bins)
        except TypeError:
            raise TypeError(f"'{name}' must be an integer, a string or an array of edges, not {bins!r}") from None
    if bins < 1:
        raise ValueError(f"'{name}' is {bins}, but it must be positive")
    if limits is None and x.size and site.capturing:
        edges = resident_bins.spanning(site, x, bins, x.dtype if common is None else common)
        return edges, Rule(edges=resident_bins.checked(site, edges, like_data))
    if limits is None:
        low, high = [site.fetch(each)[0] for each in extremes_in_place(site, x)] if x.size else (0, 1)
        if x.size and common is not None:
            low, high = common.type(low), common.type(high)
        elif x.size and bins <= _MOST_CELLS and (found := _own_bins(low, high, bins, site.float)):
            return found
    elif len(limits) != 2:
        raise ValueError(f"'range' must be a pair, not {limits!r}")
    else:
        low, high = map(_number, limits)
    dtype = np.dtype(np.float32) if as_dtype(x.dtype) is BFLOAT16 else x.dtype
    equal = _equal_bins if bins <= _MOST_CELLS else _equal_bins.__wrapped__
    edges, rule = equal(low, high, bins, dtype if like_data else None, site.float, limits is None)
    if like_data and site.float is FLOAT32 and edges.dtype == np.float64:
        edges = edges.astype(np.float32)
    edges = edges.copy()
    if high == 0 and low != 0:  # the cache takes -0.0 for 0.0
        edges[-1] = high
    return edges, rule or _tabulate(edges, x.size, site.float)


def placed(site: Site, x: AnyArray, edges: AnyArray, rule: Rule) -> tuple[AnyArray, Rule]:
    """Equal edges are worked out again on the arrays' device, since copying them there would wait for it."""
    if not site.queue or rule.step is None or isinstance(edges, DeviceArray):
        return edges, rule
    resident = resident_bins.stepped(site, edges, rule.start, rule.step)
    if edges.dtype == np.float32 != rule.step.dtype and as_dtype(x.dtype).is_float and x.itemsize <= 4:
        # Most GPUs are slow in float64, so there a guess in float32 is checked against the edge itself.
        if (scale := step(_narrow_scale, edges, rule.scale)) is not None:
            return resident, Rule(start := edges[0], edges[-1], start, scale, None, resident)
    return resident, rule


@np.errstate(all="ignore")
def _narrow_scale(edges: HostArray, scale: np.floating) -> np.float32 | None:
    """Rounds the scale to float32, if it then still takes each edge to its own number."""
    narrow = np.float32(scale)
    return narrow if (np.rint((edges - edges[0]) * narrow) == np.arange(len(edges))).all() else None


def _number(limit: object) -> Any:
    return limit if isinstance(limit, (int, float, np.generic)) else on_host("range", limit)[()]


@kernel
def _lay_out(edges: KernelArray, numbers: KernelArray, low: float, high: float) -> None:
    """As `np.linspace`. `numbers` gets the scale and the step, or NaN for a step that does not find every edge."""
    real, bins = edges.dtype.type, len(edges) - 1
    start, stop = real(low), real(high)
    step = (stop - start) / real(bins)
    numbers[0], numbers[1] = 1 / step, step
    for k in range(bins + 1):
        edges[k] = real(k) * step + start if k < bins else stop
        if np.rint((edges[k] - start) * (1 / step)) != real(k):
            numbers[1] = np.nan


def _own_bins(low: object, high: object, bins: int, wide: DType) -> tuple[HostArray, Rule] | None:
    """The usual case of `_equal_bins` for the data's own range, which is new at each call, so no cache would help."""
    dtype = FLOAT32 if type(low) is np.float32 else FLOAT64
    if dtype.bits > wide.bits or not isinstance(low, (np.float32, np.float64, np.integer)):
        return None
    edges, numbers = np.empty(bins + 1, dtype.numpy), np.empty(2, dtype.numpy)
    _lay_out.launch(1, edges, numbers, low, high)
    start, step = edges[0], numbers[1]
    return (edges, Rule(start, edges[-1], start, numbers[0], step)) if step == step else None


@lru_cache(maxsize=16, typed=True)
def _equal_bins(
    low: Any, high: Any, bins: int, data: np.dtype[Any] | None, wide: DType, detected: bool
) -> tuple[HostArray, Rule | None]:
    """Working an edge out again is faster than looking it up. The rule is None where that would not be exact."""
    low, high = (np.float32(each) if type(each).__name__ == "bfloat16" else each for each in (low, high))
    if low > high:
        raise ValueError(f"max must be larger than min in 'range', which is [{low}, {high}]")
    if not (-np.inf < low and high < np.inf):
        raise ValueError(f"{'autodetected' if detected else 'supplied'} range of [{low}, {high}] is not finite")
    if low == high:
        low, high = low - 0.5, high + 0.5
    dtype = None if data is None else np.result_type(low, high, data)
    with np.errstate(all="ignore"):
        edges, step = np.linspace(
            low, high, bins + 1, retstep=True, dtype=dtype if dtype is None or dtype.kind == "f" else float
        )
        if not (edges[:-1] < edges[1:] if data is not None else edges[:-1] <= edges[1:]).all():
            raise ValueError(
                f"Too many bins for data range: [{low}, {high}] cannot be cut into {bins} 'bins' of {edges.dtype}"
            )
        start, scale, numbers = type(step)(low), 1 / step, np.arange(bins + 1, dtype=step.dtype)
        exact = (np.rint((edges - start) * scale) == numbers).all() and (
            (numbers * step + start).astype(edges.dtype) == edges
        )[:-1].all()
    usable = (
        exact
        and max(edges.itemsize, 4) <= step.itemsize <= wide.size
        and (data is not None or edges.itemsize == wide.size)
    )
    return edges, Rule(edges[0], edges[-1], start, scale, step) if usable else None


def _tabulate(edges: HostArray, size: int, wide: DType) -> Rule:
    """Equal cells narrow the search to a bin or two, however the edges are spaced."""
    real = wide.numpy.type
    with np.errstate(all="ignore"):
        edges = edges.astype(real) if as_dtype(edges.dtype).is_float and edges.itemsize > wide.size else edges
        finite = (rough := edges.astype(real))[np.isfinite(rough)]
        start = finite[0] if len(finite) else real(0)
        cells = min(_CELLS_PER_BIN * len(edges), _MOST_CELLS, size // 16 + 1)
        scale = real(cells) / (finite[-1] - start) if len(finite) else real(1)
        scale = scale if 0 < scale < np.inf else real(1)
        theirs = np.clip((rough[1:-1] - start) * scale, 0, cells - 1).astype(np.int64)
    return Rule(edges[0], edges[-1], start, scale, None, edges, np.searchsorted(theirs, np.arange(cells + 1)))
