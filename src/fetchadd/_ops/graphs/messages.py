"""`propagate`, and the two passes of its gradient."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fetchadd import atomic, subgroup
from fetchadd._arrays.views import AnyArray, KernelArray
from fetchadd._kernel.arguments import Where, refuse_gradient
from fetchadd._kernel.kernel import Kernel, kernel
from fetchadd._kernel.positions import here, launch_size
from fetchadd._kernel.site import Site
from fetchadd._language.core import global_id
from fetchadd._language.intrinsic import Scalar
from fetchadd._model.dtypes import FLOAT32, INT64, DType, accumulator, as_dtype
from fetchadd._model.grid import Shape
from fetchadd._ops import drift
from fetchadd._ops.graphs.checks import recheck_indices, require_indices
from fetchadd._ops.operands import give, integers, operands
from fetchadd._ops.reducers import REDUCERS, Gradient, Reducer
from fetchadd._ops.scatter_kernels import finisher
from fetchadd._plan.cache import planned
from fetchadd._plan.tracing import as_integer

# Those whose gradient needs no stored messages.
_REDUCERS = [
    name
    for name, each in REDUCERS.items()
    if name == each.name and each.gradient in (Gradient.LINEAR, Gradient.WINNERS)
]
_LONG_ROW = 16  # features, from which a sub-group shares a dot product


def _message(
    kind: Callable[[Scalar], Scalar],
    x: KernelArray,
    weights: KernelArray | None,
    source: np.uint64,
    edge: int,
    at: Shape,
) -> Any:
    value = kind(x[(source, *at)])
    return value if weights is None else value * kind(weights[(edge, *at[: weights.ndim - 1])])


def _message_at(at: Shape, place: Shape, x: KernelArray, source: KernelArray, weights: KernelArray | None) -> Scalar:
    """Forms a message again for `drift.resum`."""
    return _message(np.float32, x, weights, np.uint64(source[at[0]]), at[0], at[1:])


@cache
def _sender(op: str, by_edge: bool) -> Kernel:
    """`x` has the axes N, or N and F, or N, H and F. A work-item sends a whole message if `by_edge`, or one number."""
    combine = getattr(atomic, op)

    @kernel(bounds_check=False)
    def send(
        out: KernelArray, x: KernelArray, source: KernelArray, target: KernelArray, weights: KernelArray | None
    ) -> None:
        edge, *at = here(x.shape[:1] if by_edge else x.shape)
        start, end = np.uint64(source[edge]), np.uint64(target[edge])
        for rest in np.ndindex(x.shape[1:] if by_edge else ()):
            combine(out, (end, *at, *rest), _message(out.dtype.type, x, weights, start, edge, (*at, *rest)))

    return send


@kernel(bounds_check=False)
def _count(degrees: KernelArray, target: KernelArray) -> None:
    atomic.add(degrees, np.uint64(target[global_id()]), 1)


@kernel(bounds_check=False, fastmath=True)
def _dots(out: KernelArray, x: KernelArray, y: KernelArray, source: KernelArray, target: KernelArray) -> None:
    edge = global_id()
    start, end = np.uint64(source[edge]), np.uint64(target[edge])
    for head in range(x.shape[1]):
        total = np.float32(0) if out.itemsize < 4 else out.dtype.type(0)
        for k in range(x.shape[2]):
            total += total.dtype.type(x[start, head, k]) * total.dtype.type(y[end, head, k])
        out[edge, head] = total


@kernel(bounds_check=False, fastmath=True)
def _shared_dots(out: KernelArray, x: KernelArray, y: KernelArray, source: KernelArray, target: KernelArray) -> None:
    """A sub-group has one head of an edge, so that its lanes read neighbours."""
    number = global_id() // subgroup.size()
    edge, head = divmod(min(number, out.size - 1), out.shape[1])
    start, end = np.uint64(source[edge]), np.uint64(target[edge])
    total = np.float32(0) if out.itemsize < 4 else out.dtype.type(0)
    for k in range(subgroup.lane(), x.shape[2], subgroup.size()):
        total += total.dtype.type(x[start, head, k]) * total.dtype.type(y[end, head, k])
    total = subgroup.sum(total)
    if subgroup.lane() == 0 and number < out.size:
        out[edge, head] = total


@kernel(bounds_check=False)
def _multiply(out: KernelArray, x: KernelArray, y: KernelArray, source: KernelArray, target: KernelArray) -> None:
    edge, k = here(out.shape)
    out[edge, k] = x[np.uint64(source[edge]), k] * y[np.uint64(target[edge]), k]


def result_type(x: DType, weights: DType | None) -> DType:
    """Finds the type of the messages. A float `x` keeps its own."""
    if x.kind == "b":
        raise TypeError("'x' holds bool; convert it to integers or floats")
    if weights is None or x.is_float:
        return x
    return weights if weights.is_float else as_dtype(np.result_type(x.numpy, weights.numpy))


def require_shapes(x: Any, source: Any, target: Any, weights: Any, reduce: object) -> None:
    if not isinstance(reduce, str) or reduce not in _REDUCERS:
        raise ValueError(f"unknown reduce {reduce!r}; use one of {', '.join(map(repr, _REDUCERS))}")
    if not x.ndim:
        raise ValueError("'x' must have an axis of nodes")
    if source.ndim != 1 or source.shape != target.shape:
        shapes = f"{tuple(source.shape)} and {tuple(target.shape)}"
        raise ValueError(f"'source' and 'target' must have one axis, of one length, not the shapes {shapes}")
    ends = [1, 2, 3] if x.ndim == 3 else sorted({1, x.ndim})
    allowed = [(source.shape[0], *x.shape[1:end]) for end in ends]
    if weights is not None and tuple(weights.shape) not in allowed:
        raise ValueError(f"'weights' has the shape {tuple(weights.shape)}, not {' or '.join(map(str, allowed))}")


def _row(x: AnyArray, weights: AnyArray | None) -> tuple[int, ...]:
    if weights is not None and (weights.ndim, x.ndim) == (2, 3):
        return tuple(x.shape[1:])
    width = math.prod(x.shape[1:])
    return () if width == 1 else (width,)


def _along(site: Site, weights: AnyArray | None, row: tuple[int, ...]) -> AnyArray | None:
    """Views the weights with as much of a row's shape as they have."""
    return weights if weights is None or weights.ndim == 1 else site.reshaped(weights, (weights.shape[0], *row[:1]))


def _job(site: Site, op: str, edges: int, row: tuple[int, ...]) -> tuple[Kernel, Any]:
    by_edge = site.on_cores and len(row) == 2
    return _sender(op, by_edge), edges if by_edge else launch_size((edges, *row))


def finish(site: Site, out: AnyArray, totals: AnyArray, target: AnyArray, reducer: Reducer) -> None:
    """Brings the rows' totals into `out`, which may be the same array. A row that no edge reaches becomes 0."""
    if reducer.empty == 0:
        if totals is not out:
            site.copy(totals, out)
        return
    _count.launch(target.shape[0], degrees := site.zeros(out.shape[:1], INT64), target, device=site.device)
    finish_rows, apart = finisher(reducer, False, 0, clears=True), None if totals is out else totals
    finish_rows.launch(launch_size(out.shape), out, apart, None, degrees, device=site.device)


def propagate(
    x: Any,
    source: Any,
    target: Any,
    size: int | None = None,
    *,
    weights: Any = None,
    reduce: str = "sum",
    exact: bool = False,
    device: Where = None,
) -> Any:
    """Reduces `weights[e] * x[source[e]]` into row `target[e]` of a new array, and never stores those messages.

    `size` is the number of rows, by default `len(x)`. `reduce` is "sum", "mean", "min" or "max", and a row that no edge
    reaches is 0. `weights` has the shape (E,), that of the messages, or (E, H) for an `x` of (N, H, F).

    >>> import fetchadd as fa
    >>> fa.propagate([1.0, 2.0, 4.0], [0, 2, 1], [1, 1, 0], weights=[1.0, 0.5, 3.0])
    array([6., 3., 0.])
    """
    given = source, target
    site, arrays, _ = operands(device, x=x, source=source, target=target, weights=weights)
    refuse_gradient("x", x, "fetchadd.torch.propagate")
    x, source, target, weights = arrays
    if x is None or source is None or target is None:
        raise TypeError("'x', 'source' and 'target' must not be None")
    source, target = integers("source", source, given[0]), integers("target", target, given[1])
    require_shapes(x, source, target, weights, reduce)
    if (size := x.shape[0] if size is None else as_integer(size)) < 0:
        raise ValueError(f"'size' is {size}, but it must not be negative")
    dtype = result_type(as_dtype(x.dtype), None if weights is None else as_dtype(weights.dtype))
    reducer, row, shape = REDUCERS[reduce], _row(x, weights), (size, *x.shape[1:])
    op, wide = reducer.op, reducer.total_type(dtype)
    exact = exact or drift.sums_exactly(site, target.shape[0])
    slots, precision = drift.Slots((size, *row), (target,)), drift.Precision()
    if wide is FLOAT32 and op == "add" and not exact:
        precision = drift.precision(site, slots)
        wide = site.float if precision.all_wide else wide
    with site.guarded():
        require_indices(site, "source", source, x.shape[0], ("target", target, size))
        result = site.totals(shape, dtype) if op == "add" else site.result(shape, dtype)
        out = site.reshaped(result, (size, *row))
        totals = out if wide is dtype else site.zeros(out.shape, wide)
        if op != "add":
            site.fill(totals, reducer.zero(wide))
        (send, items), weights = _job(site, op, source.shape[0], row), _along(site, weights, row)
        arguments = totals, site.reshaped(x, (x.shape[0], *row)), source, target, weights
        with drift.resum(site, totals, precision.hubs, _message_at, arguments[1], source, weights):
            send.launch(items, *arguments, device=site.device, exact=exact)
        finish(site, out, totals, target, reducer)
    return give(site, result)


@planned
def edge_products(x: Any, y: Any, source: Any, target: Any, heads: int) -> Any:
    """For each edge and head, the dot product of its source's part of `x` and its target's of `y`."""
    site, (x, y, source, target), _ = operands(None, x=x, y=y, source=source, target=target)
    out = site.result((source.shape[0], heads), as_dtype(x.dtype))
    with site.guarded():
        require_indices(site, "source", source, x.shape[0], ("target", target, y.shape[0]))
        rows = (
            site.reshaped(each, (each.shape[0], heads, math.prod(each.shape[1:]) // max(heads, 1))) for each in (x, y)
        )
        if math.prod(x.shape[1:]) == heads > 1:
            flat = (site.reshaped(each, (each.shape[0], heads)) for each in (x, y))
            _multiply.launch(out.shape, out, *flat, source, target, device=site.device)
        elif not site.on_cores and math.prod(x.shape[1:]) >= _LONG_ROW * heads > 0:
            size, group = source.shape[0] * heads * site.lanes, site.group(256)
            _shared_dots.launch(size + -size % group, out, *rows, source, target, group_size=group, device=site.device)
        else:
            _dots.launch(source.shape[0], out, *rows, source, target, device=site.device)
    return give(site, out)


@planned
def extreme_gradients(grad: Any, x: Any, source: Any, target: Any, weights: Any, reduce: str) -> tuple[Any, Any]:
    """Finds the gradients of a minimum or maximum for `x` and `weights`, by the sender's adjoint. Ties share them."""
    site, (grad, x, source, target, weights), _ = operands(
        None, grad=grad, x=x, source=source, target=target, weights=weights
    )
    wide, row = accumulator(as_dtype(x.dtype)), _row(x, weights)
    drifts = wide is FLOAT32 and drift.precision(site, drift.Slots(x.shape, (source,))).drifts
    to_x = site.zeros(x.shape, site.float) if drifts else site.totals(x.shape, wide)
    to_weights = site.totals((0,) if weights is None else weights.shape, wide)
    out = site.full((grad.shape[0], *row), wide, REDUCERS[reduce].zero(wide))
    incoming = site.copy(site.reshaped(grad, out.shape), site.empty(out.shape, wide))
    shape = (x.shape[0], *row)
    gradients = {
        "out": incoming,
        "x": site.reshaped(to_x, shape),
        "weights": None if weights is None else _along(site, to_weights, row),
    }
    send, items = _job(site, REDUCERS[reduce].op, source.shape[0], row)
    arguments = out, site.reshaped(x, shape), source, target, _along(site, weights, row)
    with site.guarded():
        recheck_indices(site, "source", source, x.shape[0])
        recheck_indices(site, "target", target, grad.shape[0])
        send.backward(items, *arguments, gradients=gradients, device=site.device, exact=site.repeatable)
    to_x = site.copy(to_x, site.result(x.shape, wide)) if drifts else to_x
    return give(site, to_x), give(site, to_weights)
