"""`propagate`, and the two passes of its gradient."""

import math
import operator
from functools import cache
from typing import Any

import numpy as np

from fetchadd import atomic
from fetchadd._arrays.views import is_contiguous, restrided, row_major
from fetchadd._backends.device import Device
from fetchadd._kernel.arguments import refuse_gradient
from fetchadd._kernel.kernel import Kernel, kernel
from fetchadd._kernel.positions import here, launch_size
from fetchadd._language.core import global_id
from fetchadd._language.intrinsic import Array, Index, Scalar
from fetchadd._model.dtypes import FLOAT32, INT64, UINT64, DType, accumulator, as_dtype
from fetchadd._ops import drift
from fetchadd._ops.call import Call, integers
from fetchadd._ops.graphs.checks import recheck_indices, require_indices
from fetchadd._ops.reducing import identity

OPERATIONS = {"sum": "add", "mean": "add", "min": "min", "max": "max"}


def _message(kind: Any, x: Any, weights: Any, source: Any, edge: Any, at: Any) -> Any:
    value = kind(x[(source, *at)])
    return value if weights is None else value * kind(weights[(edge, *at[: weights.ndim - 1])])


def _message_at(at: Index, place: Index, x: Array, source: Array, weights: Array) -> Scalar:
    """For `drift.resum`."""
    return _message(np.float32, x, weights, np.uint64(source[at[0]]), at[0], at[1:])


@cache
def _sender(op: str, by_edge: bool) -> Kernel:
    """`x` has the axes N, or N and F, or N, H and F. A work-item sends a whole message if `by_edge`, or one number."""
    combine = getattr(atomic, op)

    @kernel(bounds_check=False)
    def send(out: Any, x: Any, source: Any, target: Any, weights: Any) -> None:
        edge, *at = here(x.shape[:1] if by_edge else x.shape)
        start, end = np.uint64(source[edge]), np.uint64(target[edge])
        for rest in np.ndindex(x.shape[1:] if by_edge else ()):
            combine(out, (end, *at, *rest), _message(out.dtype.type, x, weights, start, edge, (*at, *rest)))

    return send


@kernel(bounds_check=False)
def _count(degrees: Any, target: Any) -> None:
    atomic.add(degrees, np.uint64(target[global_id()]), 1)


def average(total: Any, count: Any) -> Any:
    count = total.dtype.type(max(count, 1))
    return total // count if total.dtype.kind in "iu" else total / count


@cache
def _finisher(mean: bool) -> Kernel:
    @kernel(bounds_check=False)
    def finish(out: Any, totals: Any, degrees: Any) -> None:
        at = here(out.shape)
        total, degree = (out if totals is None else totals)[at], 1 if degrees is None else degrees[at[0]]
        if mean:
            out[at] = average(total, degree)
        else:
            out[at] = total if degree else total.dtype.type(0)

    return finish


@kernel(bounds_check=False, fastmath=True)
def _dots(out: Any, x: Any, y: Any, source: Any, target: Any) -> None:
    edge = global_id()
    start, end = np.uint64(source[edge]), np.uint64(target[edge])
    for head in range(x.shape[1]):
        total = np.float32(0) if out.itemsize < 4 else out.dtype.type(0)
        for k in range(x.shape[2]):
            total += total.dtype.type(x[start, head, k]) * total.dtype.type(y[end, head, k])
        out[edge, head] = total


def reshaped(call: Call, array: Any, shape: tuple[int, ...]) -> Any:
    if array.shape == shape:
        return array
    return restrided(array if is_contiguous(array) else call.copy(array), shape, row_major(shape, array.itemsize))


def result_type(x: DType, weights: DType | None) -> DType:
    """A float `x` keeps its type."""
    if x.kind == "b":
        raise TypeError("'x' holds bool; convert it to integers or floats")
    if weights is None or x.is_float:
        return x
    return weights if weights.is_float else as_dtype(np.result_type(x.numpy, weights.numpy))


def require_shapes(x: Any, source: Any, target: Any, weights: Any, reduce: Any) -> None:
    if not isinstance(reduce, str) or reduce not in OPERATIONS:
        raise ValueError(f"unknown reduce {reduce!r}; use 'sum', 'mean', 'min' or 'max'")
    if not x.ndim:
        raise ValueError("'x' must have an axis of nodes")
    if source.ndim != 1 or source.shape != target.shape:
        shapes = f"{tuple(source.shape)} and {tuple(target.shape)}"
        raise ValueError(f"'source' and 'target' must have one axis, of one length, not the shapes {shapes}")
    allowed = [(source.shape[0], *x.shape[1:heads]) for heads in (1, 2)[: 1 + (x.ndim == 3)]]
    if weights is not None and tuple(weights.shape) not in allowed:
        raise ValueError(f"'weights' has the shape {tuple(weights.shape)}, not {' or '.join(map(str, allowed))}")


def _row(x: Any, weights: Any) -> tuple[int, ...]:
    if weights is not None and weights.ndim == 2:
        return tuple(x.shape[1:])
    width = math.prod(x.shape[1:])
    return () if width == 1 else (width,)


def _job(call: Call, op: str, edges: int, row: tuple[int, ...]) -> tuple[Kernel, Any]:
    by_edge = call.on_cores and len(row) == 2
    return _sender(op, by_edge), edges if by_edge else launch_size((edges, *row))


def finish(call: Call, out: Any, totals: Any, target: Any, reduce: str) -> None:
    """Brings the rows' totals into `out`, which may be the same array."""
    degrees = None if reduce == "sum" else call.zeros((len(out),), INT64)
    if degrees is not None:
        _count.launch(len(target), degrees, target, device=call.device)
    if degrees is not None or totals is not out:
        apart = None if totals is out else totals
        _finisher(reduce == "mean").launch(launch_size(out.shape), out, apart, degrees, device=call.device)


def propagate(
    x: Any,
    source: Any,
    target: Any,
    size: int | None = None,
    *,
    weights: Any = None,
    reduce: str = "sum",
    exact: bool = False,
    device: Device | str | None = None,
) -> Any:
    """Reduces `weights[e] * x[source[e]]` into row `target[e]` of a new array, and never stores those messages.

    `size` is the number of rows, by default `len(x)`. `reduce` is "sum", "mean", "min" or "max", and a row that no edge
    reaches is 0. `weights` has the shape (E,), or (E, H) for an `x` of (N, H, F). The edges come in any order.

    >>> import fetchadd as fa
    >>> fa.propagate([1.0, 2.0, 4.0], [0, 2, 1], [1, 1, 0], weights=[1.0, 0.5, 3.0])
    array([6., 3., 0.])
    """
    given, call = (source, target), Call(device, x=x, source=source, target=target, weights=weights)
    refuse_gradient("x", x, "fetchadd.torch.propagate")
    x, source, target, weights = call.arrays
    if x is None or source is None or target is None:
        raise TypeError("'x', 'source' and 'target' must not be None")
    source, target = integers("source", source, given[0]), integers("target", target, given[1])
    require_shapes(x, source, target, weights, reduce)
    if (size := len(x) if size is None else operator.index(size)) < 0:
        raise ValueError(f"'size' is {size}, but it must not be negative")
    dtype = result_type(as_dtype(x.dtype), None if weights is None else as_dtype(weights.dtype))
    op, row, shape = OPERATIONS[reduce], _row(x, weights), (size, *x.shape[1:])
    wide = accumulator(dtype) if dtype.is_float else dtype if reduce != "mean" else UINT64 if dtype is UINT64 else INT64
    exact = exact or drift.sums_exactly(call, len(target))
    slots, precision = drift.Slots((size, *row), (target,)), drift.Precision()
    if wide is FLOAT32 and op == "add" and not exact:
        precision = drift.precision(call, slots)
        wide = call.float if precision.all_wide else wide
    with call.guarded():
        require_indices(call, "source", source, len(x))
        require_indices(call, "target", target, size)
        result = call.totals(shape, dtype) if op == "add" else call.result(shape, dtype)
        out = reshaped(call, result, (size, *row))
        totals = out if wide is dtype else call.zeros(out.shape, wide)
        if op != "add":
            call.fill(totals, identity(op, wide))
        send, items = _job(call, op, len(source), row)
        arguments = totals, reshaped(call, x, (len(x), *row)), source, target, weights
        with drift.resum(call, totals, precision.hubs, _message_at, arguments[1], source, weights):
            send.launch(items, *arguments, device=call.device, exact=exact)
        finish(call, out, totals, target, reduce)
    return call.give(result)


def edge_products(x: Any, y: Any, source: Any, target: Any, heads: int) -> Any:
    """For each edge and head, the dot product of its source's part of `x` and its target's of `y`."""
    call = Call(None, x=x, y=y, source=source, target=target)
    x, y, source, target = call.arrays
    out = call.result((len(source), heads), as_dtype(x.dtype))
    with call.guarded():
        require_indices(call, "source", source, len(x))
        require_indices(call, "target", target, len(y))
        rows = (reshaped(call, each, (len(each), heads, math.prod(each.shape[1:]) // max(heads, 1))) for each in (x, y))
        _dots.launch(len(source), out, *rows, source, target, device=call.device)
    return call.give(out)


def extreme_gradients(grad: Any, x: Any, source: Any, target: Any, weights: Any, reduce: str) -> tuple[Any, Any]:
    """For `x` and `weights`, from the sender's derived adjoint. Ties share the gradient."""
    call = Call(None, grad=grad, x=x, source=source, target=target, weights=weights)
    grad, x, source, target, weights = call.arrays
    wide, row = accumulator(as_dtype(x.dtype)), _row(x, weights)
    drifts = wide is FLOAT32 and drift.precision(call, drift.Slots(x.shape, (source,))).drifts
    to_x = call.zeros(x.shape, call.float) if drifts else call.totals(x.shape, wide)
    to_weights = call.totals((0,) if weights is None else weights.shape, wide)
    out = call.full((len(grad), *row), wide, identity(reduce, wide))
    incoming = call.copy(reshaped(call, grad, out.shape), call.empty(out.shape, wide))
    shape = (len(x), *row)
    gradients = {"out": incoming, "x": reshaped(call, to_x, shape), "weights": None if weights is None else to_weights}
    send, items = _job(call, reduce, len(source), row)
    arguments = out, reshaped(call, x, shape), source, target, weights
    with call.guarded():
        recheck_indices(call, "source", source, len(x))
        recheck_indices(call, "target", target, len(grad))
        send.backward(items, *arguments, gradients=gradients, device=call.device, exact=call.repeatable)
    to_x = call.copy(to_x, call.result(x.shape, wide)) if drifts else to_x
    return call.give(to_x), call.give(to_weights)
