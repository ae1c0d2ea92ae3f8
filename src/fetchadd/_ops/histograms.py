"""`histogram`, `histogram2d` and `histogramdd`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fetchadd._arrays.views import AnyArray, HostArray, merged
from fetchadd._kernel.arguments import Where
from fetchadd._kernel.positions import launch_size
from fetchadd._kernel.site import Site
from fetchadd._model.dtypes import INT64, DType, as_dtype
from fetchadd._ops import binning, resident_bins
from fetchadd._ops.drift import sums_exactly
from fetchadd._ops.operands import give, operands
from fetchadd._ops.shapes import columns_of
from fetchadd._plan.tracing import as_step, observe


def histogram(
    a: Any,
    bins: Any = 10,
    range: Any = None,
    density: bool = False,
    weights: Any = None,
    *,
    exact: bool = False,
    device: Where = None,
) -> tuple[Any, Any]:
    """The number of elements of `a` in each bin, or the sum of their `weights`, and the bins' edges.

    Replaces `np.histogram`, edge for edge, and `torch.histc`. The last bin includes its upper edge, and NaN is in none.

    >>> import fetchadd as fa
    >>> fa.histogram([0.0, 1.5, 3.0, 3.0], bins=3)
    (array([1, 1, 2]), array([0., 1., 2., 3.]))
    """
    site, (a, weights), _ = operands(device, a=a, weights=weights)
    if isinstance(bins, str):
        if weights is not None:
            raise TypeError(f"'bins' cannot be {bins!r} for data that has 'weights'")
        bins = np.histogram_bin_edges(site.fetch(a), bins, range)
    division = binning.divide(site, a, bins, range, "bins")
    dtype = INT64 if weights is None else as_dtype(weights.dtype)
    if density and dtype.is_half:  # whose totals could overflow
        dtype = site.float
    elif dtype.bits < 64 and not dtype.is_float:
        dtype = INT64
    totals, (edges,) = _counted(site, [a], [division], weights, dtype, density, exact)
    return totals, edges


def histogram2d(
    x: Any,
    y: Any,
    bins: Any = 10,
    range: Any = None,
    density: bool = False,
    weights: Any = None,
    *,
    exact: bool = False,
    device: Where = None,
) -> tuple[Any, Any, Any]:
    """The histogram of the points `(x[i], y[i])`, and the edges along each axis.

    Replaces `np.histogram2d`. Counts are int64 here, where NumPy's are float64.

    >>> import fetchadd as fa
    >>> fa.histogram2d([0, 1, 1], [0, 0, 1], bins=2)[0]
    array([[1, 0],
           [1, 1]])
    """
    site, arrays, _ = operands(device, weights=weights, x=x, y=y)
    totals, (first, second) = _several(site, arrays[0], arrays[1:], pair_of_bins(bins), range, density, exact)
    return totals, first, second


def histogramdd(
    sample: Any,
    bins: Any = 10,
    range: Any = None,
    density: bool = False,
    weights: Any = None,
    *,
    exact: bool = False,
    device: Where = None,
) -> tuple[Any, list[Any]]:
    """The histogram of the rows of `sample`, or of a sequence of coordinate arrays, and the edges along each axis.

    Replaces `np.histogramdd`. Counts are int64 here, where NumPy's are float64.

    >>> import numpy as np, fetchadd as fa
    >>> fa.histogramdd(np.eye(3), bins=(2, 1, 2))[0].ravel()
    array([1, 1, 1, 0])
    """
    if coordinate_arrays(sample):
        site, arrays, _ = operands(device, weights=weights, **{f"sample[{k}]": each for k, each in enumerate(sample)})
        return _several(site, arrays[0], arrays[1:], bins, range, density, exact)
    site, arrays, _ = operands(device, weights=weights, sample=sample)
    sample = arrays[1]
    if sample.ndim not in (1, 2) or sample.shape[1:] == (0,):
        raise ValueError(f"'sample' has the shape {sample.shape}, but it must have a row for each point")
    columns = [sample] if sample.ndim == 1 else columns_of(sample)
    return _several(site, arrays[0], columns, bins, range, density, exact)


def pair_of_bins(bins: object) -> Any:
    """To `histogram2d`, any sequence but a pair is the edges of both axes."""
    return bins if _length(bins) in (None, 1, 2) else [bins, bins]


def coordinate_arrays(sample: object) -> bool:
    return isinstance(sample, list | tuple) and bool(sample) and observe(_has_length, sample[0])


@as_step
def density_of(counts: HostArray, edges: Sequence[HostArray]) -> HostArray:
    density = counts
    for axis, each in enumerate(edges):
        density = density / _widths(each).reshape(-1, *(1,) * (len(edges) - 1 - axis))
    return density / counts.sum(dtype=float)  # type: ignore[no-any-return]


def _widths(edges: HostArray) -> HostArray:
    """Subtracts neighbouring edges, in a type that cannot overflow."""
    dtype = as_dtype(edges.dtype)
    wide = np.float64 if dtype.is_half else dtype.numpy if dtype.is_float else np.uint64
    return np.diff(edges.astype(wide)).astype(float)


def _has_length(value: object) -> bool:
    return _length_or_none(value) is not None


def _length(value: object) -> int | None:
    return observe(_length_or_none, value)


def _length_or_none(value: Any) -> int | None:
    try:
        return len(value)
    except TypeError:
        return None


def _several(
    site: Site, weights: AnyArray | None, columns: list[AnyArray], bins: Any, limits: Any, density: bool, exact: bool
) -> tuple[Any, list[Any]]:
    if any(each.ndim != 1 or each.shape != columns[0].shape for each in columns):
        raise ValueError(
            f"x and y must have the same length and one axis, as must all coordinates, "
            f"not {[each.shape for each in columns]}"
        )
    bins = [bins] * len(columns) if _length(bins) is None else bins
    limits = [None] * len(columns) if limits is None else limits
    for name, each in (("bins", bins), ("range", limits)):
        if len(each) != len(columns):
            raise ValueError(f"'{name}' must have one entry for each of the {len(columns)} dimensions, not {len(each)}")
    common = np.result_type(*(np.float32 if each.dtype.kind == "V" else each.dtype for each in columns))
    divisions = [binning.divide(site, x, bins[k], limits[k], f"bins[{k}]", common) for k, x in enumerate(columns)]
    return _counted(site, columns, divisions, weights, INT64 if weights is None else site.float, density, exact)


def _counted(
    site: Site,
    columns: list[AnyArray],
    divisions: list[tuple[AnyArray, binning.Rule]],
    weights: AnyArray | None,
    dtype: DType,
    density: bool,
    exact: bool,
) -> tuple[Any, list[Any]]:
    """Gives the caller's histogram and edges, from the edges and the rule of each axis."""
    edges = [each for each, _ in divisions]
    placed = [binning.placed(site, x, *each) for x, each in zip(columns, divisions, strict=True)]
    if weights is not None and weights.shape != columns[0].shape:
        raise ValueError(f"'weights' should have the same shape as the data, {columns[0].shape}, not {weights.shape}")
    if columns[0].ndim != 1:
        x, *others = merged(columns[0], *([] if weights is None else [weights]), any_order=True)
        columns, weights = [x], others[0] if others else None
    exact = exact or sums_exactly(site, columns[0].size)
    shape = tuple([each.shape[0] - 1 for each in edges])
    summed = INT64 if not dtype.is_float else dtype if exact else site.float
    # Only the last array may be a result: once dropped, its library could reuse memory that a graph still needs.
    totals = (site.totals if summed is dtype and not density else site.zeros)(shape, summed)
    if totals.size:
        axes = [binning.Axis(x, rule) for x, (_, rule) in zip(columns, placed, strict=True)]
        binning.count.launch(launch_size(columns[0].shape), totals, weights, *axes, device=site.device, exact=exact)
    if summed is not dtype:
        totals = site.copy(totals, (site.empty if density else site.result)(shape, dtype))
    if density and site.capturing:
        totals = resident_bins.density(site, totals, edges)
    elif density:
        totals = density_of(site.fetch(totals), [site.fetch(each) for each in edges])
    return give(site, totals), [give(site, each) for each, _ in placed]
