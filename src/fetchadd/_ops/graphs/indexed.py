"""Reductions, gathers and softmax along one axis. The index has only that axis, or else the values' shape."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fetchadd import atomic
from fetchadd._arrays.views import AnyArray, KernelArray
from fetchadd._kernel.kernel import Kernel, kernel
from fetchadd._kernel.positions import here, launch_size
from fetchadd._kernel.site import Site
from fetchadd._language.intrinsic import Scalar
from fetchadd._model.dtypes import FLOAT32, INT64, accumulator, as_dtype
from fetchadd._model.grid import Shape
from fetchadd._ops import drift, reducing
from fetchadd._ops.graphs.checks import recheck_indices, require_indices
from fetchadd._ops.graphs.messages import finish
from fetchadd._ops.operands import give, operands
from fetchadd._ops.reducers import REDUCERS, SUM
from fetchadd._ops.reducing import ScatterOptions, Updates
from fetchadd._plan.cache import planned
from fetchadd._plan.tracing import pinned


class _Kernels(NamedTuple):
    scatter: Kernel
    gather: Kernel
    find: Kernel
    exponentials: Kernel
    normalise: Kernel
    weigh: Kernel
    unnormalise: Kernel


def _places(values: KernelArray, index: KernelArray, axis: int) -> tuple[Shape, tuple[Any, ...]]:
    """Finds this work-item's value, and its group."""
    at = here(values.shape)
    return at, (*at[:axis], np.uint64(index[at[axis] if index.ndim == 1 else at]), *at[axis + 1 :])


@cache
def _kernels(axis: int, log: bool = False) -> _Kernels:
    def scatter(best: KernelArray, values: KernelArray, index: KernelArray, combine: Callable[..., object]) -> None:
        at, group = _places(values, index, axis)
        combine(best, group, best.dtype.type(values[at]))

    def gather(out: KernelArray, table: KernelArray, positions: KernelArray | None, index: KernelArray) -> None:
        at, group = _places(out, index, axis)
        out[at] = table[group] if positions is None else np.where(positions[group] == at[axis], table[group], 0)

    def find(positions: KernelArray, best: KernelArray, values: KernelArray, index: KernelArray, none: int) -> None:
        at, group = _places(values, index, axis)
        wins = (values[at] == best[group]) | (values[at] != values[at])
        atomic.min(positions, group, at[axis] if wins else none)

    def exponentials(
        sums: KernelArray, out: KernelArray | None, best: KernelArray, values: KernelArray, index: KernelArray
    ) -> None:
        at, group = _places(values, index, axis)
        term = _exponential(at, group, values, best)
        atomic.add(sums, group, term)
        if out is not None:
            out[at] = term

    def normalise(
        out: KernelArray,
        sums: KernelArray,
        best: KernelArray,
        values: KernelArray | None,
        index: KernelArray,
        eps: float,
    ) -> None:
        at, group = _places(out, index, axis)
        if values is None:
            out[at] /= out.dtype.type(sums[group])
        else:
            centred, total = best.dtype.type(values[at]) - best[group], best.dtype.type(sums[group])
            out[at] = centred - np.log(total + eps) if log else np.exp(centred) / total

    def weigh(sums: KernelArray, grad: KernelArray, result: KernelArray, index: KernelArray) -> None:
        at, group = _places(grad, index, axis)
        atomic.add(sums, group, sums.dtype.type(grad[at]) * (1 if log else result[at]))

    def unnormalise(
        out: KernelArray, sums: KernelArray, grad: KernelArray, result: KernelArray, index: KernelArray
    ) -> None:
        at, group = _places(out, index, axis)
        g, y = sums.dtype.type(grad[at]), sums.dtype.type(result[at])
        out[at] = g - np.exp(y) * sums[group] if log else y * (g - sums[group])

    functions: Any = scatter, gather, find, exponentials, normalise, weigh, unnormalise
    return _Kernels(*map(kernel(bounds_check=False), functions))


@kernel
def _zero_the_empty(best: KernelArray, positions: KernelArray, none: int) -> None:
    at = here(best.shape)
    best[at] = np.where(positions[at] == none, best.dtype.type(0), best[at])


def _with(array: AnyArray, axis: int, length: int) -> tuple[int, ...]:
    return (*array.shape[:axis], length, *array.shape[axis + 1 :])


@planned
def reduce(values: Any, index: Any, axis: int, size: int, how: str) -> tuple[Any, Any]:
    """Reduces each group, and finds the lowest position of its extreme. An empty group has 0, or 1 as a product."""
    axis = pinned(axis)
    site, (values, index), _ = operands(None, src=values, index=index)
    reducer = REDUCERS[how]
    shape, dtype, items = _with(values, axis, size), as_dtype(values.dtype), launch_size(values.shape)
    with site.guarded():
        require_indices(site, "index", index, size)
        if reducer.picks:
            out, positions, none = site.result(shape, dtype), site.result(shape, INT64), values.shape[axis]
            site.fill(out, reducer.zero(dtype))
            site.fill(positions, none)
            kernels = _kernels(axis)
            kernels.scatter.launch(items, out, values, index, getattr(atomic, reducer.op), device=site.device)
            kernels.find.launch(items, positions, out, values, index, none, device=site.device)
            _zero_the_empty.launch(launch_size(shape), out, positions, none, device=site.device)
            return give(site, out), give(site, positions)
        out = site.totals(shape, dtype)
        if reducer.empty:
            site.fill(out, reducer.empty)
        updates = Updates(values.shape, (index,), values, axis, index.ndim > 1, False)
        exact = site.repeatable and reducer.op != "mul"
        divides = reducer.averages and dtype.is_float and not (dtype.is_half or axis) and index.ndim == 1
        way = SUM if divides else reducer
        options = ScatterOptions(False, way.name, axis, not way.averages, exact=exact, disposable=True)
        reducing.apply(site, out, updates, options, True)
        if divides:  # in place, which the library's mean cannot do
            finish(site, out, out, index, reducer)
    return give(site, out), give(site, site.result((0,), INT64))


@planned
def gather(table: Any, index: Any, axis: int) -> Any:
    axis = pinned(axis)
    site, (table, index), _ = operands(None, src=table, index=index)
    out = site.result(_with(table, axis, index.shape[axis if index.ndim > 1 else 0]), as_dtype(table.dtype))
    with site.guarded():
        require_indices(site, "index", index, table.shape[axis])
        _kernels(axis).gather.launch(launch_size(out.shape), out, table, None, index, device=site.device)
    return give(site, out)


@planned
def route(grad: Any, positions: Any, index: Any, axis: int) -> Any:
    """Each group's gradient at its position, and zeros elsewhere."""
    axis = pinned(axis)
    site, (grad, positions, index), _ = operands(None, grad=grad, positions=positions, index=index)
    out = site.result(_with(grad, axis, index.shape[axis if index.ndim > 1 else 0]), as_dtype(grad.dtype))
    with site.guarded():
        recheck_indices(site, "index", index, grad.shape[axis])
        _kernels(axis).gather.launch(launch_size(out.shape), out, grad, positions, index, device=site.device)
    return give(site, out)


def _sums(site: Site, values: AnyArray, index: AnyArray, axis: int, size: int) -> tuple[AnyArray, drift.Hubs | None]:
    """Zeros for the groups' sums, and those groups that must be summed again."""
    shape, dtype, precision = _with(values, axis, size), accumulator(as_dtype(values.dtype)), drift.Precision()
    if dtype is FLOAT32 and not site.repeatable:
        precision = drift.precision(site, drift.Slots(shape, (index,), axis, index.ndim > 1))
    return site.zeros(shape, site.float if precision.all_wide else dtype), precision.hubs


def _exponential(at: Shape, group: Shape, values: KernelArray, best: KernelArray) -> Scalar:
    return np.exp(best.dtype.type(values[at]) - best[group])


def _weighted(at: Shape, group: Shape, grad: KernelArray, result: KernelArray | None) -> Scalar:
    return grad[at] if result is None else np.float32(grad[at]) * result[at]


@planned
def softmax(values: Any, index: Any, axis: int, size: int, log: bool, eps: float) -> Any:
    axis = pinned(axis)
    site, (values, index), _ = operands(None, src=values, index=index)
    dtype, items, kernels = as_dtype(values.dtype), launch_size(values.shape), _kernels(axis, bool(log))
    out, (sums, hubs) = site.result(values.shape, dtype), _sums(site, values, index, axis, size)
    best, keeps = site.full(sums.shape, accumulator(dtype), -np.inf), not (log or dtype.is_half)
    with site.guarded():
        require_indices(site, "index", index, size)
        kernels.scatter.launch(items, best, values, index, atomic.max, device=site.device)
        arguments = sums, out if keeps else None, best, values, index
        with drift.resum(site, sums, hubs, _exponential, values, best):
            kernels.exponentials.launch(items, *arguments, device=site.device, exact=site.repeatable)
        kernels.normalise.launch(items, out, sums, best, None if keeps else values, index, eps, device=site.device)
    return give(site, out)


@planned
def softmax_gradient(grad: Any, result: Any, index: Any, axis: int, size: int, log: bool) -> Any:
    axis = pinned(axis)
    site, (grad, result, index), _ = operands(None, grad=grad, result=result, index=index)
    items, kernels = launch_size(grad.shape), _kernels(axis, bool(log))
    out, (sums, hubs) = site.result(grad.shape, as_dtype(grad.dtype)), _sums(site, grad, index, axis, size)
    with site.guarded():
        recheck_indices(site, "index", index, size)
        with drift.resum(site, sums, hubs, _weighted, grad, None if log else result):
            kernels.weigh.launch(items, sums, grad, result, index, device=site.device, exact=site.repeatable)
        kernels.unnormalise.launch(items, out, sums, grad, result, index, device=site.device)
    return give(site, out)
