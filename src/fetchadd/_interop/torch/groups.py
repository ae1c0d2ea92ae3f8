"""The operators behind `fetchadd.torch_scatter`. An index has one axis, or the shape of the values."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fetchadd._arrays.torch_internals import is_transformed
from fetchadd._interop.torch import scatters
from fetchadd._interop.torch.gradients import gradients
from fetchadd._interop.torch.operators import Derivative, call, define, is_plain
from fetchadd._ops.graphs import indexed, segments
from fetchadd._ops.reducers import REDUCERS, Gradient
from fetchadd._ops.reducing import ScatterOptions

Gradients = Sequence[Tensor | None]


def _resized(tensor: Tensor, dim: int, length: int) -> list[int]:
    return [*tensor.shape[:dim], length, *tensor.shape[dim + 1 :]]


def _length(index: Tensor, dim: int) -> Any:
    return index.shape[dim if index.ndim > 1 else 0]


def _by_index(function: Callable[..., Any], tensors: list[Tensor], index: Tensor, dim: int, *rest: Any) -> Any:
    """Calls it with the axes before `dim` merged, and those after it, if the index is the same along them all."""
    others = [k for k in range(index.ndim) if k != dim]
    if index.ndim > 1 and index.numel() and not any(index.stride(k) for k in others if index.shape[k] > 1):
        index = index.as_strided((index.shape[dim],), (index.stride(dim),))
    shape = tensors[0].shape
    if index.ndim > 1 or (len(shape) <= 2 and 1 not in shape):
        return function(*tensors, index, dim, *rest)
    before, after = ([size] * (size != 1) for size in (math.prod(shape[:dim]), math.prod(shape[dim + 1 :])))
    merged = [each.reshape(*before, each.shape[dim], *after) for each in tensors]
    found = function(*merged, index, len(before), *rest)

    def restored(each: Tensor) -> Tensor:
        return each.view(_resized(tensors[0], dim, each.shape[len(before)])).detach()

    if type(found) is not tuple:
        return restored(found)
    return restored(found[0]), restored(found[1]) if REDUCERS[rest[-1]].picks else found[1]


def _fake_reduction(src: Tensor, dim: int, size: int, how: str) -> tuple[Tensor, Tensor]:
    shape = _resized(src, dim, size)
    return src.new_empty(shape), src.new_empty(shape if REDUCERS[how].picks else [0], dtype=torch.int64)


def _expanded(index: Tensor, like: Tensor, dim: int) -> Tensor:
    return index.view(-1, *[1] * (like.ndim - 1 - dim)).expand(like.shape) if index.ndim == 1 else index


def counts(index: Tensor, dim: int, size: int, rank: int) -> Tensor:
    """The size of each group, with axes that broadcast against a result."""
    if index.ndim == 1 and is_plain(index) and index.dtype is torch.int64:
        return torch.bincount(index, minlength=size).view(size, *[1] * (rank - 1 - dim))
    if index.ndim > 1:
        index = index[tuple(slice(None if k == dim or index.stride(k) else 1) for k in range(rank))]
    found = call(reduce, index.new_ones(index.shape, dtype=torch.int64), index, dim * (index.ndim > 1), size, "sum")[0]
    return found if index.ndim > 1 else found.view(size, *[1] * (rank - 1 - dim))


def divided(grad: Tensor, count: Tensor) -> Tensor:
    wide = torch.promote_types(grad.dtype, torch.float32)
    return (grad.to(wide) / count.clamp(min=1).to(wide)).to(grad.dtype)


def _to_positions(grad: Tensor, positions: Tensor, dim: int, length: int) -> Tensor:
    if positions.is_cuda:  # in a graph, a forward pass that met a bad index has left them unset
        positions = positions.clamp(0, length)
    return grad.new_zeros(_resized(grad, dim, length + 1)).scatter(dim, positions, grad).narrow(dim, 0, length)


def _from_positions(tangent: Tensor, positions: Tensor, dim: int) -> Tensor:
    """The position of an empty group lies past the end."""
    return torch.cat([tangent, tangent.new_zeros(_resized(tangent, dim, 1))], dim).gather(dim, positions)


def is_final(*tensors: Tensor) -> bool:
    """Whether a backward pass will not itself be differentiated."""
    return not (is_transformed() or (torch.is_grad_enabled() and any(each.requires_grad for each in tensors)))


class _Reduce(Derivative):
    wants_zeros = False

    def __init__(self, src: Tensor, index: Tensor, dim: int, size: int, how: str) -> None:
        self.dim, self.size, self.reducer, self.length = dim, size, REDUCERS[how], src.shape[dim]

    def saved(self, tensors: Sequence[Tensor], outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        return tensors[1], tensors[0] if self.reducer.gradient is Gradient.PRODUCT else outputs[1]

    def backward(self, saved: Sequence[Tensor], needed: Sequence[bool], *grads: Tensor) -> Gradients:
        (index, other), grad, dim = saved, grads[0], self.dim
        if self.reducer.gradient is Gradient.PRODUCT:
            ones, how = torch.ones_like(grad), ScatterOptions(True, self.reducer.name, dim)
            return gradients(scatters.apply, how, grad, _expanded(index, other, dim), ones, other, ones)[1], None
        if self.reducer.gradient is Gradient.LINEAR:
            grad = divided(grad, counts(index, dim, self.size, grad.ndim)) if self.reducer.averages else grad
            return call(gather, grad, index, dim), None
        if is_final(grad):
            return call(_route, grad, other, index, dim), None
        return _to_positions(grad, other, dim, self.length), None

    def forward(self, saved: Sequence[Tensor], *tangents: Tensor) -> Any:
        if self.reducer.picks:
            return _from_positions(tangents[0], saved[1], self.dim), None
        if self.reducer.gradient is not Gradient.LINEAR:
            return super().forward(saved, *tangents)
        return reduce(tangents[0], saved[0], self.dim, self.size, self.reducer.name)[0], None


class _Gather(Derivative):
    def __init__(self, src: Tensor, index: Tensor, dim: int) -> None:
        self.dim, self.size = dim, src.shape[dim]

    def saved(self, tensors: Sequence[Tensor], outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        return tensors[1:]

    def backward(self, saved: Sequence[Tensor], needed: Sequence[bool], *grads: Tensor) -> Gradients:
        return call(reduce, grads[0], saved[0], self.dim, self.size, "sum")[0], None

    def forward(self, saved: Sequence[Tensor], *tangents: Tensor) -> Any:
        return gather(tangents[0], saved[0], self.dim)


class _Softmax(Derivative):
    def __init__(self, src: Tensor, index: Tensor, dim: int, size: int, log: bool, eps: float) -> None:
        self.dim, self.size, self.log = dim, size, log

    def saved(self, tensors: Sequence[Tensor], outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        return outputs[0], tensors[1]

    def backward(self, saved: Sequence[Tensor], needed: Sequence[bool], *grads: Tensor) -> Gradients:
        (result, index), grad, dim = saved, grads[0], self.dim
        if is_final(grad, result):
            return call(_softmax_gradient, grad, result, index, dim, self.size, self.log), None
        sums = gather(reduce(grad if self.log else grad * result, index, dim, self.size, "sum")[0], index, dim)
        return grad - result.exp() * sums if self.log else result * (grad - sums), None

    def forward(self, saved: Sequence[Tensor], *tangents: Tensor) -> Any:
        (result, index), tangent, dim = saved, tangents[0], self.dim
        terms = tangent * (result.exp() if self.log else result)
        centred = tangent - gather(reduce(terms, index, dim, self.size, "sum")[0], index, dim)
        return centred if self.log else result * centred


reduce = define(
    "_group_reduce(Tensor src, Tensor index, int dim, SymInt size, str how) -> (Tensor, Tensor)",
    lambda src, index, dim, size, how: _by_index(indexed.reduce, [src], index, dim, size, how),
    lambda src, index, dim, size, how: _fake_reduction(src, dim, size, how),
    _Reduce,
)
gather = define(
    "_group_gather(Tensor src, Tensor index, int dim) -> Tensor",
    lambda src, index, dim: _by_index(indexed.gather, [src], index, dim),
    lambda src, index, dim: src.new_empty(_resized(src, dim, _length(index, dim))),
    _Gather,
)
_route = define(
    "_group_route(Tensor grad, Tensor positions, Tensor index, int dim) -> Tensor",
    lambda grad, positions, index, dim: _by_index(indexed.route, [grad, positions], index, dim),
    lambda grad, positions, index, dim: grad.new_empty(_resized(grad, dim, _length(index, dim))),
)
softmax = define(
    "_group_softmax(Tensor src, Tensor index, int dim, SymInt size, bool log, float eps) -> Tensor",
    lambda src, *rest: _by_index(indexed.softmax, [src], *rest),
    lambda src, *rest: src.new_empty(src.shape),
    _Softmax,
)
_softmax_gradient = define(
    "_group_softmax_gradient(Tensor grad, Tensor result, Tensor index, int dim, SymInt size, bool log) -> Tensor",
    lambda grad, result, *rest: _by_index(indexed.softmax_gradient, [grad, result], *rest),
    lambda grad, *rest: grad.new_empty(grad.shape),
)


def _by_pointers(function: Callable[..., Any], src: Tensor, indptr: Tensor, last: str | int) -> Any:
    dim = indptr.ndim - 1
    batches, columns = math.prod(src.shape[:dim]), math.prod(src.shape[dim + 1 :])
    pointers = indptr.expand(*src.shape[:dim], -1).reshape(batches, indptr.shape[-1])
    found = function(src.reshape(batches, src.shape[dim], columns), pointers, last)

    def restored(each: Tensor) -> Tensor:
        return each.view(_resized(src, dim, each.shape[1])).detach() if each.ndim == 3 else each

    return tuple(map(restored, found)) if type(found) is tuple else restored(found)


class _Segments(Derivative):
    wants_zeros = False

    def __init__(self, src: Tensor, indptr: Tensor, how: str) -> None:
        self.reducer, self.length = REDUCERS[how], src.shape[indptr.ndim - 1]

    def saved(self, tensors: Sequence[Tensor], outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        return tensors[1], outputs[1]

    def backward(self, saved: Sequence[Tensor], needed: Sequence[bool], *grads: Tensor) -> Gradients:
        (indptr, positions), grad = saved, grads[0]
        if self.reducer.picks:
            return _to_positions(grad, positions, indptr.ndim - 1, self.length), None
        if self.reducer.averages:
            grad = divided(grad, indptr.diff()[(..., *[None] * (grad.ndim - indptr.ndim))])
        return call(spread, grad, indptr, self.length), None

    def forward(self, saved: Sequence[Tensor], *tangents: Tensor) -> Any:
        if self.reducer.picks:
            return _from_positions(tangents[0], saved[1], saved[0].ndim - 1), None
        return segment(tangents[0], saved[0], self.reducer.name)[0], None


class _Spread(Derivative):
    def __init__(self, src: Tensor, indptr: Tensor, length: int) -> None:
        self.length = length

    def forward(self, saved: Sequence[Tensor], *tangents: Tensor) -> Any:
        return spread(tangents[0], saved[0], self.length)

    def saved(self, tensors: Sequence[Tensor], outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        return tensors[1:]

    def backward(self, saved: Sequence[Tensor], needed: Sequence[bool], *grads: Tensor) -> Gradients:
        return call(segment, grads[0], saved[0], "sum")[0], None


segment = define(
    "_segment_reduce(Tensor src, Tensor indptr, str how) -> (Tensor, Tensor)",
    lambda *args: _by_pointers(segments.reduce, *args),
    lambda src, indptr, how: _fake_reduction(src, indptr.ndim - 1, torch.sym_max(indptr.shape[-1] - 1, 0), how),
    _Segments,
)
spread = define(
    "_segment_gather(Tensor src, Tensor indptr, SymInt length) -> Tensor",
    lambda *args: _by_pointers(segments.gather, *args),
    lambda src, indptr, length: src.new_empty(_resized(src, indptr.ndim - 1, length)),
    _Spread,
)
