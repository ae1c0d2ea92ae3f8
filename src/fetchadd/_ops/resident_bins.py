"""What histograms otherwise do on the host, for calls that must not wait for their device."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fetchadd import atomic
from fetchadd._arrays.views import AnyArray, HostArray, KernelArray
from fetchadd._kernel.kernel import kernel
from fetchadd._kernel.positions import here, launch_size
from fetchadd._kernel.site import Site
from fetchadd._language.core import global_id, require
from fetchadd._model.dtypes import BFLOAT16, FLOAT32, as_dtype
from fetchadd._ops.extremes import extremes_in_place


@kernel
def _step(edges: KernelArray, start: float, step: np.floating, last: float) -> None:
    k = global_id()
    edges[k] = edges.dtype.type(step.dtype.type(k) * step + start) if k < len(edges) - 1 else last


def stepped(site: Site, edges: HostArray, start: float, step: np.floating) -> AnyArray:
    result = site.result(edges.shape, as_dtype(edges.dtype))
    _step.launch(edges.shape[0], result, start, step, edges[-1])
    return result


@kernel
def _span(edges: KernelArray, low: KernelArray, high: KernelArray) -> None:
    """Lays out equal bins from `low` to `high`, as `np.linspace` does."""
    real, k, bins = edges.dtype.type, global_id(), len(edges) - 1
    start, stop = real(low[0]), real(high[0])
    require(np.isfinite(start) & np.isfinite(stop), "the autodetected range is not finite")
    if low[0] == high[0]:
        start, stop = start - real(0.5), stop + real(0.5)
    edges[k] = real(k) * ((stop - start) / real(bins)) + start if k < bins else stop


def spanning(site: Site, x: AnyArray, bins: int, like: np.dtype[np.generic]) -> AnyArray:
    """Equal bins over the range of `x`, in the type that NumPy gives to data of the type `like`."""
    dtype = as_dtype(like)
    edges = site.totals((bins + 1,), FLOAT32 if dtype is BFLOAT16 else dtype if dtype.is_float else site.float)
    _span.launch(bins + 1, edges, *extremes_in_place(site, x))
    return edges


@kernel
def _check(edges: KernelArray, strictly: bool) -> None:
    low, high = edges[global_id()], edges[global_id() + 1]
    require(low < high if strictly else low <= high, "the edges of the bins must increase, with no NaN")


def checked(site: Site, edges: AnyArray, strictly: bool) -> AnyArray:
    _check.launch(edges.shape[0] - 1, edges, strictly)
    return edges


@kernel
def _sum(total: KernelArray, counts: KernelArray) -> None:
    atomic.add(total, 0, counts[here(counts.shape)])


def _width(edges: KernelArray, k: int) -> Any:
    """Subtracts neighbouring edges, in a type that cannot overflow."""
    if edges.dtype == np.float32 or edges.dtype == np.float64:
        return np.float64(edges[k + 1] - edges[k])
    if edges.dtype == np.int64 or edges.dtype == np.uint64:
        return np.float64(np.uint64(edges[k + 1]) - np.uint64(edges[k]))
    return np.float64(edges[k + 1]) - np.float64(edges[k])


@kernel
def _divide(density: KernelArray, counts: KernelArray, total: KernelArray, *edges: KernelArray) -> None:
    at = here(counts.shape)
    value = np.float64(counts[at])
    for each, k in zip(edges, at):  # noqa: B905
        value /= _width(each, k)
    density[at] = value / total[0]


def density(site: Site, counts: AnyArray, edges: Sequence[AnyArray]) -> AnyArray:
    total, result = site.zeros((1,), site.float), site.result(counts.shape, site.float)
    _sum.launch(launch_size(counts.shape), total, counts)
    _divide.launch(launch_size(counts.shape), result, counts, total, *edges, device=site.device)
    return result
