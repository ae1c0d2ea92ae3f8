"""The library on Dask arrays: each chunk is reduced to a partial result, and those are merged in a tree.

No task changes its inputs, so a task that is run twice counts nothing twice.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import delayed

from fetchadd._arrays.views import HostArray
from fetchadd._interop import dask_groups, partials
from fetchadd._interop.chunks import aligned, blocks_of, rechunked, stays_lazy, tree, without_gaps
from fetchadd._kernel.arguments import Where, refuse_gradient
from fetchadd._kernel.launcher import Exactness
from fetchadd._model.dtypes import accumulator, as_dtype
from fetchadd._ops.histograms import coordinate_arrays, density_of, pair_of_bins
from fetchadd._ops.indexing import is_basic, is_mask, whole_axes_only
from fetchadd._ops.operands import integers, on_host
from fetchadd._ops.reducing import ScatterOptions
from fetchadd._ops.shapes import checked_axis

Function = Callable[..., Any]
_ARRAYS = ("target", "index", "values", "x", "y", "a", "sample", "weights")


def defer(function: Function, arguments: dict[str, Any]) -> Any:
    name = function.__name__
    if name in ("argwhere", "nonzero", "nms", "neighbors", "propagate", "factorize", "unique"):
        raise TypeError("it does not take Dask arrays; compute them first")
    if name == "aggregate":
        return dask_groups.lazily(**arguments)
    arguments = {key: _readable(key, each) if key in _ARRAYS else each for key, each in arguments.items()}
    if name == "bincount":
        return _bincount(function, **arguments)
    return _histogram(function, **arguments) if name.startswith("histogram") else _scatter(function, **arguments)


def _readable(name: str, value: object) -> object:
    """Gives an argument as Dask takes it. Masks, nulls and gradients are refused, since chunks would lose them."""
    if isinstance(value, list | tuple):
        holds_arrays = type(value) is tuple or (value and hasattr(value[0], "shape"))
        return type(value)(_readable(name, each) for each in value) if holds_arrays else value
    if isinstance(value, da.Array) and np.ma.isMaskedArray(value._meta):
        value = value._meta
    if stays_lazy(value) or isinstance(value, np.generic) or not hasattr(value, "__array__"):
        return value
    refuse_gradient(name, value)
    return on_host(name, value)


def _sample(array: da.Array | None) -> HostArray | None:
    return None if array is None else np.zeros((1,) * array.ndim, array.dtype)


def _total(call: Function, blocks: list[tuple[Any, ...]], exact: bool) -> Any:
    parts = [delayed(partials.summed)(call, exact, *block) for block in blocks]
    return delayed(partials.rounded)(tree(parts, partials.add))


def _bincount(function: Function, x: object, weights: object, exact: bool, **options: object) -> da.Array:
    x, weights = aligned(x=x, weights=weights)
    call = partial(function, **options)
    dtype = call(_sample(x), _sample(weights)).dtype  # which also finds mistakes at once
    return da.from_delayed(_total(call, blocks_of(x, weights), exact), (np.nan,), dtype)


def _count(
    function: Function,
    device: Where,
    bins: object,
    limits: object,
    weights: HostArray | None,
    *columns: HostArray | None,
    exact: Exactness = False,
) -> Any:
    data = [columns] if function.__name__ == "histogramdd" else columns
    if weights is not None and not exact and weights.dtype.kind in "fV":
        weights = weights.astype(np.float64, copy=False)  # so that the partial results are not rounded
    totals, *edges = function(*data, bins, limits, weights=weights, exact=exact, device=device)
    return totals, edges[0] if data is not columns else edges


def _totals(*arguments: Any, exact: Exactness) -> Any:
    return _count(*arguments, exact=exact)[0]


def _known_pair(pair: Any) -> Any:
    """A range as it is, or a stand-in of the same types if it is lazy."""
    if not (np.iterable(pair) and any(isinstance(each, da.Array) for each in pair)):
        return pair
    return [(each.dtype.type if hasattr(each, "dtype") else type(each))(k) for k, each in enumerate(pair)]


def _histogram(
    function: Function, bins: Any, range: Any, density: bool, weights: Any, exact: bool, device: Where, **data: Any
) -> Any:
    name, columns = function.__name__, list(data.values())
    listed = bins if isinstance(bins, list | tuple) else [bins]
    if isinstance(bins, str) or any(isinstance(each, da.Array) for each in listed):
        raise TypeError("'bins' must be known beforehand for Dask arrays: give a number, or edges that are not lazy")
    if name == "histogramdd" and not coordinate_arrays(sample := columns[0]):
        sample = da.asarray(sample)
        columns = [sample] if sample.ndim == 1 else list(sample.T)
    elif name == "histogramdd":
        columns = list(sample)
    *columns, weights = aligned(**{f"coordinate {k}": each for k, each in enumerate(columns)}, weights=weights)
    samples = [_sample(each) for each in (weights, *columns)]
    limits: list[Any] = [range] if name == "histogram" else [None] * len(columns) if range is None else list(range)
    trial = [*map(_known_pair, limits)]
    model, edges = _count(function, device, bins, trial[0] if name == "histogram" else trial, *samples, exact=True)
    each_bins: Any = [bins] if name == "histogram" else pair_of_bins(bins) if name == "histogram2d" else bins
    common = np.result_type(*(each.dtype for each in columns))
    each_bins = list(each_bins) if np.iterable(each_bins) else [each_bins] * len(columns)
    for k, x in enumerate(columns):
        if trial[k] is not limits[k]:
            limits[k] = delayed(tuple)(list(limits[k]))
        elif limits[k] is None and not np.ndim(each_bins[k]):
            parts = [delayed(partials.extremes)(*block) for block in blocks_of(x)]
            limits[k] = delayed(partials.limits)(tree(parts, partials.extremes), common)
    known = limits[0] if name == "histogram" else limits
    found = delayed(_count)(function, device, bins, known, *samples)[1]
    blocks = [(function, device, bins, known, *block) for block in blocks_of(weights, *columns)]
    totals = _total(_totals, blocks, exact).astype(model.dtype)
    if density:
        totals, model = delayed(density_of)(totals, found), density_of(model + 1, edges)
    result = da.from_delayed(totals, model.shape, model.dtype)
    edges = [da.from_delayed(found[k], each.shape, each.dtype) for k, each in enumerate(edges)]
    return (result, edges) if name == "histogramdd" else (result, *edges)


def _nonzero(mask: HostArray | da.Array) -> Any:
    if isinstance(mask, da.Array):
        raise TypeError("'index' is a lazy mask, so the number of values is unknown; compute it first")
    return np.nonzero(mask)


def _scatter(function: Function, target: Any, index: object, values: Any, axis: int, **options: Any) -> da.Array:
    elementwise = function.__name__.startswith("scatter")
    given = index if type(index) is tuple and not elementwise else (index,)
    target, literal = da.asarray(target), not hasattr(values, "dtype")
    axis = checked_axis(axis, target.ndim or 1)
    arrays = [each if is_basic(each) or hasattr(each, "dtype") else np.asarray(each) for each in given]
    if not elementwise and any(is_basic(each) or is_mask(each) for each in arrays):
        given, axis = whole_axes_only(arrays, target.shape, axis, _nonzero)
    indices = [without_gaps(integers("index", da.asarray(each), each)) for each in given]
    terms = accumulator(as_dtype(target.dtype)).numpy if literal else values.dtype
    job = partials.Scatter(target.shape, target.dtype, terms, ScatterOptions(elementwise, axis=axis, **options))
    whole = job.check(indices, np.asarray(values) if literal else values, literal)
    values = without_gaps(np.asarray(values, terms) if literal else values)
    values = da.broadcast_to(values[tuple(map(slice, whole))] if elementwise and values.ndim else values, whole)
    indices = list(da.broadcast_arrays(*indices))
    # Chunks are cut only along the axes that the index runs over, so that each block's positions are the target's.
    cut = slice(axis, axis + (1 if elementwise else indices[0].ndim))
    of_indices = [each.chunks[cut] if elementwise else each.chunks for each in indices]
    finest = max(values.chunks[cut], *of_indices, key=lambda chunks: sum(map(len, chunks)))
    values = rechunked(values, tuple(finest[k - axis] if cut.start <= k < cut.stop else -1 for k in range(len(whole))))
    indices = [rechunked(each, values.chunks if elementwise else finest) for each in indices]
    parts = [delayed(job.reduce_block)(*block) for block in blocks_of(values, *indices)]
    result = delayed(job.finish)(rechunked(target, -1).to_delayed().item(), tree(parts, job.merge))
    return da.from_delayed(result, target.shape, target.dtype).rechunk(target.chunks)
