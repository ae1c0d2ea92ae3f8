"""The four scatters as operators."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from fetchadd._arrays.torch_internals import SingleLevelFunction, is_transformed
from fetchadd._interop.torch.gradients import gradients, spread
from fetchadd._interop.torch.operators import BatchInfo, Derivative, Dims, define, leading
from fetchadd._interop.torch.tensors import flat_index
from fetchadd._model.dtypes import as_dtype
from fetchadd._ops import scatter, shapes
from fetchadd._ops.reducers import Gradient
from fetchadd._ops.reducing import ScatterOptions

_OPTIONS = 'str mode="raise", bool exact=False) -> Tensor'
_ADD = f"(Tensor target, Tensor index, Tensor values, int axis=0, *, {_OPTIONS}"
_REDUCE = f"(Tensor target, Tensor index, Tensor values, str reduce, int axis=0, *, bool include_self=True, {_OPTIONS}"


def on_a_copy(target: Tensor, index: Tensor, values: Tensor, options: ScatterOptions) -> Tensor:
    """Scatters into a copy of `target`, where no gradient is being recorded."""
    if index.dtype is torch.bool:  # whose gradient would take it for positions
        raise TypeError("'index' must hold integers, not bool; the functions of fetchadd.torch take masks")
    copy = target.clone(memory_format=torch.contiguous_format)
    return scatter.scatter(copy, index, values, ScatterOptions(*options[:-1], True))


def apply(target: Tensor, index: Tensor, values: Tensor, options: ScatterOptions) -> Tensor:
    """Calls the operator that `options` describes."""
    keywords = {"include_self": options.include_self, "mode": options.mode, "exact": options.exact}
    return (scatter_reduce if options.elementwise else index_reduce)(
        target, index, values, options.reduce, options.axis, **keywords
    )


class _Scatter(Derivative):
    def __init__(self, options: ScatterOptions) -> None:
        self.options = options

    def saved(self, tensors: Sequence[Tensor], outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        target, index, values = tensors
        self.layouts = [(each.shape, each.dtype) for each in (target, values, *outputs)]
        needed = {Gradient.LINEAR: (), Gradient.PRODUCT: (target, values)}
        return index, *needed.get(self.options.reducer.gradient, (target, values, *outputs))

    def _restored(self, saved: Sequence[Tensor]) -> list[Tensor]:
        index, *kept = saved
        return [index, *kept, *(index.new_zeros((), dtype=t).expand(shape) for shape, t in self.layouts[len(kept) :])]

    def backward(self, saved: Sequence[Tensor], needed: Sequence[bool], *grads: Tensor) -> Sequence[Tensor | None]:
        to_target, to_values = gradients(apply, self.options, grads[0], *self._restored(saved))
        return to_target, None, to_values

    def forward(self, saved: Sequence[Tensor], *tangents: Tensor) -> Tensor:
        index, target, values, result = self._restored(saved)
        options, (of_target, _, of_values) = self.options, tangents
        if not target.numel():
            return of_target
        of_values = torch.zeros_like(values, dtype=target.dtype) if of_values is None else of_values
        if options.reducer.gradient is Gradient.LINEAR:
            return apply(of_target, index, of_values, options)
        values, of_values = (spread(options, target, index, each.to(target.dtype)) for each in (values, of_values))
        by_target, by_values = gradients(apply, options, torch.ones_like(target), index, target, values, result)
        summed = options._replace(reduce="sum", include_self=True)
        return apply(by_target * of_target, index, by_values * of_values, summed)


def _batched(size: int, dims: Dims, target: Tensor, index: Tensor, values: Tensor, options: ScatterOptions) -> Tensor:
    """Makes one scatter for the whole batch."""
    target, shared = leading(target, dims[0], size), dims[1] is None
    whole = target.reshape(size, 1) if target.ndim == 1 else target
    axis = shapes.checked_axis(options.axis, whole.ndim - 1)
    if options.elementwise:
        index, values = leading(index, dims[1], size), leading(values, dims[2], size)
        index = index.reshape(size, 1) if index.ndim == 1 else index
        values = values.reshape(size, *[1] * (index.ndim - 1)).expand(index.shape) if values.ndim == 1 else values
        return apply(whole, index, values, options._replace(axis=axis + 1)).reshape(target.shape)
    index, values = index if shared else index.movedim(dims[1], 0), leading(values, dims[2], size)
    picked = index.ndim - (not shared)
    if values.ndim > (rank := whole.ndim - 1 + picked) and not picked:  # as PyTorch reads an index with no axes
        index, rank = index.unsqueeze(-1), rank + 1
    values = values.reshape(size, *[1] * (rank - values.ndim), *values.shape[1:])
    if shared:
        return apply(whole, index, values, options._replace(axis=axis + 1)).reshape(target.shape)
    if whole.ndim == 2 == index.ndim:
        along_rows = options._replace(elementwise=True, axis=1)
        return apply(whole, index, values.expand(index.shape), along_rows).reshape(target.shape)
    turned, batch = whole.movedim(0, axis), torch.arange(size, device=index.device).reshape(-1, *[1] * (index.ndim - 1))
    flat = flat_index([batch, index], list(turned.shape), axis, options.mode == "drop")
    result = apply(turned.flatten(axis, axis + 1), flat, values.movedim(0, axis), options._replace(axis=axis))
    return result.reshape(turned.shape).movedim(axis, 0).reshape(target.shape)


def _register(name: str) -> Any:
    elementwise, sums = name.startswith("scatter"), name.endswith("add")
    settings: Callable[..., ScatterOptions]
    settings = partial(ScatterOptions, elementwise, "sum") if sums else partial(ScatterOptions, elementwise)

    def run(target: Tensor, index: Tensor, values: Tensor, *rest: str | int, **keywords: str | bool) -> Tensor:
        return on_a_copy(target.detach(), index, values.detach(), settings(*rest, **keywords))

    def fake(target: Tensor, index: Tensor, values: Tensor, *rest: str | int, **keywords: str | bool) -> Tensor:
        options = settings(*rest, **keywords)
        options.reducer.operation(as_dtype(str(target.dtype).removeprefix("torch.")))
        if options.mode not in ("raise", "drop") or index.is_floating_point() or index.dtype is torch.bool:
            raise ValueError(f"fetchadd.torch.{name} needs integers in 'index', and a mode of 'raise' or 'drop'")
        if elementwise and target.ndim and index.ndim and values.ndim:
            shapes.arrange_elements(tuple(target.shape), [index], values, options.axis % target.ndim)
        return target.new_empty(target.shape)

    def batched(
        info: BatchInfo,
        dims: Dims,
        target: Tensor,
        index: Tensor,
        values: Tensor,
        *rest: str | int,
        **keywords: str | bool,
    ) -> tuple[Tensor, int]:
        return _batched(info.batch_size, dims, target, index, values, settings(*rest, **keywords)), 0

    def derivative(
        target: Tensor, index: Tensor, values: Tensor, *rest: str | int, **keywords: str | bool
    ) -> Derivative:
        return _Scatter(settings(*rest, **keywords))

    return define(name + (_ADD if sums else _REDUCE), run, fake, derivative, batched)


scatter_add, scatter_reduce, index_add, index_reduce = map(
    _register, ("scatter_add", "scatter_reduce", "index_add", "index_reduce")
)


class Eager(SingleLevelFunction):  # type: ignore[misc]
    """For plain tensors on the CPU, where the dispatcher's trips through Python would be most of a small call."""

    @staticmethod
    def forward(ctx: FunctionCtx, target: Tensor, index: Tensor, values: Tensor, options: ScatterOptions) -> Tensor:
        result = on_a_copy(target, index, values, options)
        ctx.derivative = derivative = _Scatter(options)
        ctx.save_for_backward(*derivative.saved((target, index, values), (result,)))
        return result

    @staticmethod
    def backward(ctx: FunctionCtx, grad: Tensor) -> tuple[Any, ...]:
        options, saved, (shape, dtype) = ctx.derivative.options, ctx.saved_tensors, ctx.derivative.layouts[1]
        is_usual = options.reducer.gradient is not Gradient.PRODUCT and dtype is grad.dtype and grad.itemsize > 2
        if is_usual and not is_transformed():
            # PyTorch refuses an index that is negative or dropped, or of a rare form.
            with suppress(IndexError, RuntimeError):
                to_target, to_values = _plain_gradients(options, grad, *saved)
                if to_values.shape == shape:
                    return to_target, None, to_values, None
        return *ctx.derivative.backward(saved, (), grad), None


def _plain_gradients(options: ScatterOptions, grad: Tensor, index: Tensor, *extremes: Tensor) -> tuple[Tensor, Tensor]:
    def pick(table: Tensor) -> Tensor:
        return table.gather(options.axis, index) if options.elementwise else table.index_select(options.axis, index)

    if not (extremes or options.is_counted):
        return grad, pick(grad)
    if options.elementwise:
        hits = torch.zeros_like(grad, dtype=torch.int64).scatter_(options.axis, index, 1, reduce="add")
    else:
        size, after = grad.shape[options.axis], grad.ndim - 1 - options.axis % grad.ndim
        hits = torch.zeros(size, dtype=torch.int64).scatter_(0, index, 1, reduce="add").view(size, *[1] * after)
    if not extremes:
        each = grad / (hits + 1 if options.include_self else hits.clamp(min=1)) if options.reducer.averages else grad
        return each if options.include_self else grad.masked_fill(hits > 0, 0), pick(each)
    target, values, result = extremes
    stays, wins = target == result if options.include_self else (hits == 0).expand(grad.shape), values == pick(result)
    ties = on_a_copy(stays.int(), index, wins.int(), ScatterOptions(options.elementwise, axis=options.axis))
    each = grad / ties.clamp_(min=1)
    return each.where(stays, 0), pick(each).where(wins, 0)
