"""`propagate` as an operator. A sum and the products along the edges are each other's gradients."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fetchadd._interop.torch.groups import counts, divided, gather, is_final
from fetchadd._interop.torch.groups import reduce as reduce_groups
from fetchadd._interop.torch.operators import Derivative, call, define
from fetchadd._model.dtypes import as_dtype
from fetchadd._ops.graphs import messages
from fetchadd._ops.reducers import reducer_named
from fetchadd._plan.cache import planned


@planned
def _run(
    x: Tensor, source: Tensor, target: Tensor, size: int, weights: Tensor | None, reduce: str, exact: bool
) -> Tensor:
    return messages.propagate(x, source, target, size, weights=weights, reduce=reduce, exact=exact)


def _fake(
    x: Tensor, source: Tensor, target: Tensor, size: int, weights: Tensor | None, reduce: str, exact: bool
) -> Tensor:
    messages.require_shapes(x, source, target, weights, reduce)
    own, other = (None if e is None else as_dtype(str(e.dtype).removeprefix("torch.")) for e in (x, weights))
    assert own
    return x.new_empty(size, *x.shape[1:], dtype=getattr(torch, messages.result_type(own, other).name))


class _Propagate(Derivative):
    def __init__(
        self, x: Tensor, source: Tensor, target: Tensor, size: int, weights: Tensor | None, reduce: str, exact: bool
    ) -> None:
        self.nodes, self.size, self.reduce, self.exact = x.shape[0], size, reduce, exact
        self.reducer = reducer_named(reduce)
        self.weighted = weights is not None

    def saved(self, tensors: Sequence[Tensor], outputs: Sequence[Tensor]) -> Sequence[Tensor | None]:
        x, source, target, weights = (*tensors, None)[:4]
        return x if self.weighted or self.reducer.picks else None, source, target, weights

    def backward(self, saved: Sequence[Tensor], needed: Sequence[bool], *grads: Tensor) -> Sequence[Tensor | None]:
        (x, source, target, weights), grad, to_x, to_weights = saved, grads[0], None, None
        if self.reducer.picks and not is_final(grad, x, *[weights] * self.weighted):
            shares = self._shares(x, source, target, weights).to(grad.dtype)
            to_x = call(propagate, grad, target, source, self.nodes, _times(shares, weights), "sum", self.exact)
            if self.weighted:
                products = shares * gather(x, source, 0) * gather(grad, target, 0)
                to_weights = products.sum_to_size(_spread(weights, x).shape).reshape(weights.shape)
        elif self.reducer.picks:
            to_x, to_weights = call(_extremes, grad, x.to(grad.dtype), source, target, weights, self.reduce)
        else:
            if self.reducer.averages:
                grad = divided(grad, counts(target, 0, self.size, grad.ndim))
            grad = grad.contiguous()
            if needed[0]:
                to_x = call(propagate, grad, target, source, self.nodes, weights, "sum", self.exact)
            if self.weighted and needed[3]:
                heads = math.prod(weights.shape[1:])
                to_weights = call(_products, x.to(grad.dtype), grad, source, target, heads).view(weights.shape)
        return (to_x if needed[0] else None, None, None, to_weights)[: len(needed)]

    def forward(self, saved: Sequence[Tensor], *tangents: Tensor) -> Any:
        (x, source, target, weights), how = saved, (self.reduce, self.exact)
        pairs = [(tangents[0], weights), *([(x, tangents[3])] if self.weighted and tangents[3] is not None else [])]
        if self.reducer.picks:
            shares, how = self._shares(x, source, target, weights), ("sum", self.exact)
            pairs = [(a, _times(shares, b)) for a, b in pairs]
        return sum(propagate(a, source, target, self.size, b, *how) for a, b in pairs if a is not None)

    def _shares(self, x: Tensor, source: Tensor, target: Tensor, weights: Tensor | None) -> Tensor:
        """Gives each message's share of its row's extreme. Unlike a first gradient, this stores the messages."""
        sent = gather(x.detach(), source, 0).to(torch.promote_types(x.dtype, torch.float32))
        sent = _times(sent, None if weights is None else weights.detach().to(sent.dtype))
        best = gather(reduce_groups(sent, target, 0, self.size, self.reducer.name)[0], target, 0)
        wins = ((sent == best) | sent.isnan()).to(sent.dtype)
        return wins / gather(reduce_groups(wins, target, 0, self.size, "sum")[0], target, 0).clamp(min=1)


def _spread(weights: Tensor, like: Tensor) -> Tensor:
    return weights.reshape(*weights.shape, *[1] * (like.ndim - weights.ndim))


def _times(messages: Tensor, weights: Tensor | None) -> Tensor:
    return messages if weights is None else messages * _spread(weights, messages)


class _Products(Derivative):
    def backward(self, saved: Sequence[Tensor], needed: Sequence[bool], *grads: Tensor) -> Sequence[Tensor | None]:
        (x, y, source, target), weights = saved, grads[0].squeeze(1)
        if weights.ndim == 2 and weights.shape[1] == math.prod(x.shape[1:]):
            weights = weights.reshape(weights.shape[0], *x.shape[1:])
        to_x = propagate(y, target, source, x.shape[0], weights, "sum", False)
        return to_x, propagate(x, source, target, y.shape[0], weights, "sum", False), None, None


def _fake_extremes(grad: Tensor, x: Tensor, source: Tensor, target: Tensor, weights: Tensor | None, reduce: str) -> Any:
    wide = torch.promote_types(x.dtype, torch.float32)
    return x.new_empty(x.shape, dtype=wide), x.new_empty(0 if weights is None else weights.shape, dtype=wide)


_EDGES = "Tensor source, Tensor target"
propagate = define(
    f"_propagate(Tensor x, {_EDGES}, SymInt size, Tensor? weights, str reduce, bool exact) -> Tensor",
    _run,
    _fake,
    _Propagate,
)
_products = define(
    f"_edge_products(Tensor x, Tensor y, {_EDGES}, SymInt heads) -> Tensor",
    messages.edge_products,
    lambda x, y, source, target, heads: x.new_empty(source.shape[0], heads),
    _Products,
)
_extremes = define(
    f"_propagate_extremes(Tensor grad, Tensor x, {_EDGES}, Tensor? weights, str reduce) -> (Tensor, Tensor)",
    messages.extreme_gradients,
    _fake_extremes,
)
