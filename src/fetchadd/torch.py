"""Kernels, the scatters, `propagate`, `nms` and `neighbors` as PyTorch operators: out of place, and with gradients.

They take the arguments of the functions of the same names in `fetchadd`, and are registered as `torch.ops.fetchadd.*`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import fetchadd
from fetchadd._kernel.kernel import Kernel
from fetchadd._ops import shapes
from fetchadd._ops.indexing import is_basic, is_mask, whole_axes_only
from fetchadd._ops.reducing import ScatterOptions

try:
    import torch
    from torch import Tensor
except ImportError as error:
    raise ImportError("fetchadd.torch needs PyTorch; install it with: pip install 'fetchadd[torch]'") from error

from fetchadd._interop.torch import launches, messages, scatters
from fetchadd._interop.torch.operators import call, is_plain
from fetchadd._interop.torch.tensors import as_index, as_values, flat_index

__all__ = ["index_add", "index_reduce", "launch", "neighbors", "nms", "propagate", "scatter_add", "scatter_reduce"]


def launch(kernel: Kernel, size: int | tuple[int, ...], /, *args: object, **options: object) -> Any:
    """`kernel.launch` on copies of the tensors that it writes. Returns those: one tensor, or a tuple in argument order.

    It is differentiable, once, in every float tensor.
    """
    results = launches.launch(kernel, size, args, options)
    return results[0] if len(results) == 1 else tuple(results)


def _apply(
    operator: Callable[..., Tensor], target: Tensor, index: Any, values: Any, *rest: Any, **options: Any
) -> Tensor:
    """Brings any index and values into the forms that the operator takes. `rest` ends with the axis."""
    elementwise = operator is scatters.scatter_add or operator is scatters.scatter_reduce
    if is_plain(target, index, values) and index.dtype is not torch.bool:
        how = ScatterOptions(elementwise, rest[0] if len(rest) > 1 else "sum", rest[-1], **options)
        if torch.is_grad_enabled() and (target.requires_grad or values.requires_grad):
            return scatters.Eager.apply(target, index, values, how)
        return scatters.on_a_copy(target, index, values, how)
    values = as_values(values, target)
    if elementwise:
        return operator(target, as_index(index, target), values, *rest, **options)
    parts = [
        each if is_basic(each) else as_index(each, target) for each in (index if type(index) is tuple else [index])
    ]
    spelt = any(is_basic(each) or is_mask(each) for each in parts)
    if len(parts) == 1 and not spelt:
        return operator(target, parts[0], values, *rest, **options)
    whole = torch.atleast_1d(target)
    axis = shapes.checked_axis(rest[-1], whole.ndim)
    if spelt:
        arrays, axis = whole_axes_only(parts, whole.shape, axis, lambda mask: mask.nonzero(as_tuple=True))
        parts = list(arrays)
    shapes.require_axes(len(parts), whole.ndim, axis)
    flat = flat_index(parts, list(whole.shape), axis, options["mode"] == "drop")
    merged = whole.flatten(axis, axis + len(parts) - 1)
    return operator(merged, flat, values, *rest[:-1], axis, **options).view(target.shape)


def scatter_add(
    target: Tensor, index: object, values: object, axis: int = 0, *, mode: str = "raise", exact: bool = False
) -> Tensor:
    """`fetchadd.scatter_add` on a copy of `target`. Replaces `torch.scatter_add`."""
    return _apply(scatters.scatter_add, target, index, values, axis, mode=mode, exact=exact)


def scatter_reduce(
    target: Tensor,
    index: object,
    values: object,
    reduce: str,
    axis: int = 0,
    *,
    include_self: bool = True,
    mode: str = "raise",
    exact: bool = False,
) -> Tensor:
    """`fetchadd.scatter_reduce` on a copy of `target`. Replaces `torch.scatter_reduce`."""
    return _apply(
        scatters.scatter_reduce, target, index, values, reduce, axis, include_self=include_self, mode=mode, exact=exact
    )


def index_add(
    target: Tensor, index: object, values: object, axis: int = 0, *, mode: str = "raise", exact: bool = False
) -> Tensor:
    """`fetchadd.index_add` on a copy of `target`. Replaces `torch.index_add`."""
    return _apply(scatters.index_add, target, index, values, axis, mode=mode, exact=exact)


def index_reduce(
    target: Tensor,
    index: object,
    values: object,
    reduce: str,
    axis: int = 0,
    *,
    include_self: bool = True,
    mode: str = "raise",
    exact: bool = False,
) -> Tensor:
    """`fetchadd.index_reduce` on a copy of `target`. Replaces `torch.index_reduce`."""
    return _apply(
        scatters.index_reduce, target, index, values, reduce, axis, include_self=include_self, mode=mode, exact=exact
    )


def propagate(
    x: Tensor,
    source: object,
    target: object,
    size: int | None = None,
    *,
    weights: object = None,
    reduce: str = "sum",
    exact: bool = False,
) -> Tensor:
    """`fetchadd.propagate`, with gradients for `x` and `weights` that store no messages either."""
    edges = as_index(source, x), as_index(target, x)
    weights = None if weights is None else as_values(weights, x)
    size = x.shape[0] if size is None else int(size) if isinstance(size, Tensor) else size
    return call(messages.propagate, x, *edges, size, weights, reduce, exact)


@torch.library.custom_op("fetchadd::nms", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])  # its size varies
def _nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    classes: Tensor | None = None,
    score_threshold: float | None = None,
    max_output: int | None = None,
) -> Tensor:
    kept: Tensor = fetchadd.nms(
        boxes, scores, iou_threshold, classes=classes, score_threshold=score_threshold, max_output=max_output
    )
    return kept


_nms.register_fake(
    lambda boxes, *_, **__: boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)
)


def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    *,
    classes: Tensor | None = None,
    score_threshold: float | None = None,
    max_output: int | None = None,
) -> Tensor:
    """`fetchadd.nms` as an operator. Replaces `torchvision.ops.nms` and `batched_nms`."""
    kept: Tensor = _nms(boxes, scores, iou_threshold, classes, score_threshold, max_output)
    return kept


@torch.library.custom_op("fetchadd::neighbors", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])
def _neighbors(
    x: Tensor,
    radius: float,
    y: Tensor | None,
    box: Tensor | None,
    periodic: Tensor,
    batch: Sequence[Tensor],
    half: bool,
) -> list[Tensor]:
    labels = tuple(batch) if len(batch) > 1 else next(iter(batch), None)
    return list(fetchadd.neighbors(x, radius, y=y, box=box, periodic=periodic, batch=labels, half=half))


@_neighbors.register_fake
def _fake_neighbors(x: Tensor, radius: float, y: Tensor | None, box: Tensor | None, *_: object) -> list[Tensor]:
    count = torch.library.get_ctx().new_dynamic_size()
    shapes = [(count,), (count,), (count, x.shape[1] if x.ndim > 1 else 1)]
    return [x.new_empty(each, dtype=torch.int64) for each in shapes[: 2 + (box is not None)]]


def neighbors(
    x: Tensor,
    radius: float,
    *,
    y: Tensor | None = None,
    box: object = None,
    periodic: bool | Sequence[bool] | Tensor = True,
    batch: Tensor | tuple[Tensor, Tensor] | None = None,
    half: bool = False,
) -> tuple[Tensor, ...]:
    """`fetchadd.neighbors` as an operator. Replaces torch_cluster's `radius_graph` and `radius`."""
    if not isinstance(x, Tensor) or not (y is None or isinstance(y, Tensor)):
        raise TypeError("the points must be tensors; fetchadd.neighbors takes other arrays")
    cell = None if box is None else torch.as_tensor(box, dtype=torch.float64).detach()
    axes = torch.as_tensor(periodic, device="cpu")
    labels = [] if batch is None else [batch] if y is None or isinstance(batch, Tensor) else batch
    given = [torch.as_tensor(each, device=x.device) for each in labels]
    return tuple(_neighbors(x.detach(), radius, None if y is None else y.detach(), cell, axes, given, half))
