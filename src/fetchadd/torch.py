"""The four scatters, out of place, and `nms`, as PyTorch operators with gradients.

They take the arguments of the functions of the same names in `fetchadd`, and are registered as `torch.ops.fetchadd.*`.
"""

from collections.abc import Callable
from typing import Any

from fetchadd._model.dtypes import as_dtype
from fetchadd._ops import reducing, scatter, shapes, suppression
from fetchadd._ops.indexing import is_basic, is_mask, whole_axes_only

try:
    import torch
    from torch import Tensor
    from torch.autograd.forward_ad import unpack_dual

    from fetchadd._interop.gradients import gradients
    from fetchadd._interop.tensors import as_index, as_values, flat_index
except ImportError as error:
    raise ImportError("fetchadd.torch needs PyTorch; install it with: pip install 'fetchadd[torch]'") from error

__all__ = ["index_add", "index_reduce", "nms", "scatter_add", "scatter_reduce"]

_LIBRARY = torch.library.Library("fetchadd", "FRAGMENT")
_OPTIONS = 'str mode="raise", bool exact=False) -> Tensor'
_ADD = f"(Tensor target, Tensor index, Tensor values, int axis=0, *, {_OPTIONS}"
_REDUCE = f"(Tensor target, Tensor index, Tensor values, str reduce, int axis=0, *, bool include_self=True, {_OPTIONS}"


def _register(name: str) -> Any:
    elementwise, sums = name.startswith("scatter"), name.endswith("add")

    def settings(rest: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        defaults = {"reduce": "sum", "axis": 0, "include_self": True, "mode": "raise", "exact": False}
        return defaults | dict(zip(("reduce", "axis")[sums:], rest, strict=False)) | keywords

    def run(target: Tensor, index: Tensor, values: Tensor, *rest: Any, **keywords: Any) -> Tensor:
        if index.dtype is torch.bool:  # whose gradient would take it for positions
            raise TypeError("'index' must hold integers, not bool; the functions of fetchadd.torch take masks")
        copy = target.detach().clone(memory_format=torch.contiguous_format)
        return scatter.scatter(copy, index, values.detach(), reducing.How(elementwise, **settings(rest, keywords)))

    def fake(target: Tensor, index: Tensor, values: Tensor, *rest: Any, **keywords: Any) -> Tensor:
        given = settings(rest, keywords)
        reducing.operation(given["reduce"], as_dtype(str(target.dtype).removeprefix("torch.")))
        if given["mode"] not in ("raise", "drop") or index.is_floating_point() or index.dtype is torch.bool:
            raise ValueError(f"fetchadd.torch.{name} needs integers in 'index', and a mode of 'raise' or 'drop'")
        if elementwise and target.ndim and index.ndim and values.ndim:
            shapes.arrange_elements(tuple(target.shape), [index], values, given["axis"] % target.ndim)
        return target.new_empty(target.shape)

    class Differentiated(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(ctx: Any, target: Tensor, index: Tensor, values: Tensor, below: Any, given: Any) -> Tensor:
            output = below()
            ctx.given, ctx.layouts = given, [(each.shape, each.dtype) for each in (target, values, output)]
            # What is saved cannot be changed in place afterwards, so only what the gradient reads is.
            needed = {"sum": 0, "mean": 0, "prod": 2}.get(given["reduce"], 3)
            ctx.save_for_backward(index, *(target, values, output)[:needed])
            return output

        @staticmethod
        def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
            reducer, (index, *saved) = _scatter_reduce if elementwise else _index_reduce, ctx.saved_tensors
            saved += [grad.new_zeros((), dtype=dtype).expand(shape) for shape, dtype in ctx.layouts[len(saved) :]]
            to_target, to_values = gradients(reducer, elementwise, grad, index, *saved, **ctx.given)
            return to_target, None, to_values, None, None

    def differentiate(keys: Any, target: Tensor, index: Tensor, values: Tensor, *rest: Any, **keywords: Any) -> Tensor:
        """In place of the one from `register_autograd`, which drops forward-mode tangents without a word."""

        def below() -> Tensor:
            with torch._C._AutoDispatchBelowAutograd():
                return operator.redispatch(
                    keys & torch._C._after_autograd_keyset, target, index, values, *rest, **keywords
                )

        if unpack_dual(target).tangent is not None or unpack_dual(values).tangent is not None:
            raise NotImplementedError("fetchadd.torch has no forward-mode gradients; use backward")
        if torch.is_grad_enabled() and (target.requires_grad or values.requires_grad):
            return Differentiated.apply(target, index, values, below, settings(rest, keywords))
        return below()

    _LIBRARY.define(name + (_ADD if sums else _REDUCE), tags=[torch.Tag.pt2_compliant_tag])
    _LIBRARY.impl(name, torch._disable_dynamo(run), "CompositeExplicitAutograd")
    _LIBRARY.impl(name, differentiate, "Autograd", with_keyset=True)
    torch.library.register_fake(f"fetchadd::{name}", fake, lib=_LIBRARY)
    operator = getattr(torch.ops.fetchadd, name).default
    return operator


_scatter_add, _scatter_reduce, _index_add, _index_reduce = map(
    _register, ("scatter_add", "scatter_reduce", "index_add", "index_reduce")
)


def _apply(
    operator: Callable[..., Tensor], target: Tensor, index: Any, values: Any, *rest: Any, **options: Any
) -> Tensor:
    values = as_values(values, target)
    if operator is _scatter_add or operator is _scatter_reduce:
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
    target: Tensor, index: Any, values: Any, axis: int = 0, *, mode: str = "raise", exact: bool = False
) -> Tensor:
    """`fetchadd.scatter_add` on a copy of `target`. Replaces `torch.scatter_add`."""
    return _apply(_scatter_add, target, index, values, axis, mode=mode, exact=exact)


def scatter_reduce(
    target: Tensor,
    index: Any,
    values: Any,
    reduce: str,
    axis: int = 0,
    *,
    include_self: bool = True,
    mode: str = "raise",
    exact: bool = False,
) -> Tensor:
    """`fetchadd.scatter_reduce` on a copy of `target`. Replaces `torch.scatter_reduce`."""
    return _apply(
        _scatter_reduce, target, index, values, reduce, axis, include_self=include_self, mode=mode, exact=exact
    )


def index_add(
    target: Tensor, index: Any, values: Any, axis: int = 0, *, mode: str = "raise", exact: bool = False
) -> Tensor:
    """`fetchadd.index_add` on a copy of `target`. Replaces `torch.index_add`."""
    return _apply(_index_add, target, index, values, axis, mode=mode, exact=exact)


def index_reduce(
    target: Tensor,
    index: Any,
    values: Any,
    reduce: str,
    axis: int = 0,
    *,
    include_self: bool = True,
    mode: str = "raise",
    exact: bool = False,
) -> Tensor:
    """`fetchadd.index_reduce` on a copy of `target`. Replaces `torch.index_reduce`."""
    return _apply(_index_reduce, target, index, values, reduce, axis, include_self=include_self, mode=mode, exact=exact)


@torch.library.custom_op("fetchadd::nms", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])  # its size varies
def _nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    classes: Tensor | None = None,
    score_threshold: float | None = None,
    max_output: int | None = None,
) -> Tensor:
    kept: Tensor = suppression.nms(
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
