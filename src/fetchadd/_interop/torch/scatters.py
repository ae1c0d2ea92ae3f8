"""The four scatters as operators."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from fetchadd._arrays.torch_internals import SingleLevelFunction, is_transformed
from fetchadd._interop.torch.gradients import gradients, spread
from fetchadd._interop.torch.operators import Derivative, define, leading
from fetchadd._interop.torch.tensors import flat_index
from fetchadd._model.dtypes import as_dtype
from fetchadd._ops import reducing, scatter, shapes
from fetchadd._ops.reducing import How

_OPTIONS = 'str mode="raise", bool exact=False) -> Tensor'
_ADD = f"(Tensor target, Tensor index, Tensor values, int axis=0, *, {_OPTIONS}"
_REDUCE = f"(Tensor target, Tensor index, Tensor values, str reduce, int axis=0, *, bool include_self=True, {_OPTIONS}"


def on_a_copy(target: Tensor, index: Tensor, values: Tensor, how: How) -> Tensor:
    """Where no gradient is being recorded."""
    if index.dtype is torch.bool:  # whose gradient would take it for positions
        raise TypeError("'index' must hold integers, not bool; the functions of fetchadd.torch take masks")
    copy = target.clone(memory_format=torch.contiguous_format)
    return scatter.scatter(copy, index, values, How(*how[:-1], True))


def apply(target: Tensor, index: Tensor, values: Tensor, how: How) -> Tensor:
    options = {"include_self": how.include_self, "mode": how.mode, "exact": how.exact}
    return (scatter_reduce if how.elementwise else index_reduce)(target, index, values, how.reduce, how.axis, **options)


class _Scatter(Derivative):
    def __init__(self, how: How) -> None:
        self.how = how

    def saved(self, tensors: Sequence[Tensor], outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        target, index, values = tensors
        self.layouts = [(each.shape, each.dtype) for each in (target, values, *outputs)]
        return index, *(target, values, *outputs)[: {"sum": 0, "mean": 0, "prod": 2}.get(self.how.reduce, 3)]

    def _restored(self, saved: Any) -> list[Tensor]:
        index, *kept = saved
        return [index, *kept, *(index.new_zeros((), dtype=t).expand(shape) for shape, t in self.layouts[len(kept) :])]

    def backward(self, saved: Any, needed: Sequence[bool], *grads: Tensor) -> Sequence[Tensor | None]:
        to_target, to_values = gradients(apply, self.how, grads[0], *self._restored(saved))
        return to_target, None, to_values

    def forward(self, saved: Any, *tangents: Tensor) -> Tensor:
        how, (index, target, values, result), (of_target, _, of_values) = self.how, self._restored(saved), tangents
        if not target.numel():
            return of_target
        of_values = torch.zeros_like(values, dtype=target.dtype) if of_values is None else of_values
        if how.reduce in ("sum", "mean"):  # which are linear
            return apply(of_target, index, of_values, how)
        values, of_values = (spread(how, target, index, each.to(target.dtype)) for each in (values, of_values))
        by_target, by_values = gradients(apply, how, torch.ones_like(target), index, target, values, result)
        summed = how._replace(reduce="sum", include_self=True)
        return apply(by_target * of_target, index, by_values * of_values, summed)


def _batched(size: int, dims: Any, target: Tensor, index: Tensor, values: Tensor, how: How) -> Tensor:
    """One scatter for the whole batch."""
    target, shared = leading(target, dims[0], size), dims[1] is None
    whole = target.reshape(size, 1) if target.ndim == 1 else target
    axis = shapes.checked_axis(how.axis, whole.ndim - 1)
    if how.elementwise:
        index, values = leading(index, dims[1], size), leading(values, dims[2], size)
        index = index.reshape(size, 1) if index.ndim == 1 else index
        values = values.reshape(size, *[1] * (index.ndim - 1)).expand(index.shape) if values.ndim == 1 else values
        return apply(whole, index, values, how._replace(axis=axis + 1)).reshape(target.shape)
    index, values = index if shared else index.movedim(dims[1], 0), leading(values, dims[2], size)
    picked = index.ndim - (not shared)
    if values.ndim > (rank := whole.ndim - 1 + picked) and not picked:  # as PyTorch reads an index with no axes
        index, rank = index.unsqueeze(-1), rank + 1
    values = values.reshape(size, *[1] * (rank - values.ndim), *values.shape[1:])
    if shared:
        return apply(whole, index, values, how._replace(axis=axis + 1)).reshape(target.shape)
    if whole.ndim == 2 == index.ndim:
        return apply(whole, index, values.expand(index.shape), how._replace(elementwise=True, axis=1)).reshape(
            target.shape
        )
    turned, batch = whole.movedim(0, axis), torch.arange(size, device=index.device).reshape(-1, *[1] * (index.ndim - 1))
    flat = flat_index([batch, index], list(turned.shape), axis, how.mode == "drop")
    result = apply(turned.flatten(axis, axis + 1), flat, values.movedim(0, axis), how._replace(axis=axis))
    return result.reshape(turned.shape).movedim(axis, 0).reshape(target.shape)


def _register(name: str) -> Any:
    elementwise, sums = name.startswith("scatter"), name.endswith("add")

    def settings(*rest: Any, **keywords: Any) -> How:
        return How(elementwise, "sum", *rest, **keywords) if sums else How(elementwise, *rest, **keywords)

    def run(target: Tensor, index: Tensor, values: Tensor, *rest: Any, **keywords: Any) -> Tensor:
        return on_a_copy(target.detach(), index, values.detach(), settings(*rest, **keywords))

    def fake(target: Tensor, index: Tensor, values: Tensor, *rest: Any, **keywords: Any) -> Tensor:
        how = settings(*rest, **keywords)
        reducing.operation(how.reduce, as_dtype(str(target.dtype).removeprefix("torch.")))
        if how.mode not in ("raise", "drop") or index.is_floating_point() or index.dtype is torch.bool:
            raise ValueError(f"fetchadd.torch.{name} needs integers in 'index', and a mode of 'raise' or 'drop'")
        if elementwise and target.ndim and index.ndim and values.ndim:
            shapes.arrange_elements(tuple(target.shape), [index], values, how.axis % target.ndim)
        return target.new_empty(target.shape)

    def batched(info: Any, dims: Any, *args: Any, **keywords: Any) -> tuple[Tensor, int]:
        return _batched(info.batch_size, dims, args[0], args[1], args[2], settings(*args[3:], **keywords)), 0

    def derivative(*args: Any, **keywords: Any) -> Derivative:
        return _Scatter(settings(*args[3:], **keywords))

    return define(name + (_ADD if sums else _REDUCE), run, fake, derivative, batched)


scatter_add, scatter_reduce, index_add, index_reduce = map(
    _register, ("scatter_add", "scatter_reduce", "index_add", "index_reduce")
)


class Eager(SingleLevelFunction):  # type: ignore[misc]
    """For plain tensors on the CPU, where the dispatcher's trips through Python would be most of a small call."""

    @staticmethod
    def forward(ctx: Any, target: Tensor, index: Tensor, values: Tensor, how: How) -> Tensor:
        result = on_a_copy(target, index, values, how)
        ctx.derivative = derivative = _Scatter(how)
        ctx.save_for_backward(*derivative.saved((target, index, values), (result,)))
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        how, saved, (shape, dtype) = ctx.derivative.how, ctx.saved_tensors, ctx.derivative.layouts[1]
        if how.reduce != "prod" and not is_transformed() and dtype is grad.dtype and grad.itemsize > 2:
            # PyTorch refuses an index that is negative or dropped, or of a rare form.
            with suppress(IndexError, RuntimeError):
                to_target, to_values = _plain_gradients(how, grad, *saved)
                if to_values.shape == shape:
                    return to_target, None, to_values, None
        return *ctx.derivative.backward(saved, (), grad), None


def _plain_gradients(how: How, grad: Tensor, index: Tensor, *extremes: Tensor) -> tuple[Tensor, Tensor]:
    def pick(table: Tensor) -> Tensor:
        return table.gather(how.axis, index) if how.elementwise else table.index_select(how.axis, index)

    if how.reduce == "sum" and how.include_self:
        return grad, pick(grad)
    if how.elementwise:
        hits = torch.zeros_like(grad, dtype=torch.int64).scatter_(how.axis, index, 1, reduce="add")
    else:
        size, after = grad.shape[how.axis], grad.ndim - 1 - how.axis % grad.ndim
        hits = torch.zeros(size, dtype=torch.int64).scatter_(0, index, 1, reduce="add").view(size, *[1] * after)
    if not extremes:
        each = grad / (hits + 1 if how.include_self else hits.clamp(min=1)) if how.reduce == "mean" else grad
        return each if how.include_self else grad.masked_fill(hits > 0, 0), pick(each)
    target, values, result = extremes
    stays, wins = target == result if how.include_self else (hits == 0).expand(grad.shape), values == pick(result)
    ties = on_a_copy(stays.int(), index, wins.int(), How(how.elementwise, axis=how.axis))
    each = grad / ties.clamp_(min=1)
    return each.where(stays, 0), pick(each).where(wins, 0)
