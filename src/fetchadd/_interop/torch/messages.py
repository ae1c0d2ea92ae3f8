"""`propagate` as an operator. A sum and the products along the edges are each other's gradients."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fetchadd._interop.torch.groups import counts, divided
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
        if self.reducer.picks:
            to_x, to_weights = call(_extremes, grad, x.to(grad.dtype), source, target, weights, self.reduce)
        else:
            if self.reducer.averages:
                grad = divided(grad, counts(target, 0, self.size, grad.ndim))
            grad = grad.contiguous()
            if needed[0]:
                to_x = call(propagate, grad, target, source, self.nodes, weights, "sum", self.exact)
            if self.weighted and needed[3]:
                heads = weights.shape[1] if weights.ndim == 2 else 1
                to_weights = call(_products, x.to(grad.dtype), grad, source, target, heads).view(weights.shape)
        return (to_x if needed[0] else None, None, None, to_weights)[: len(needed)]

    def forward(self, saved: Sequence[Tensor], *tangents: Tensor) -> Any:
        (x, source, target, weights), how = saved, (self.reduce, self.exact)
        if self.reducer.picks:
            return super().forward(saved, *tangents)
        pairs = [(tangents[0], weights), *([(x, tangents[3])] if self.weighted and tangents[3] is not None else [])]
        return sum(propagate(a, source, target, self.size, b, *how) for a, b in pairs if a is not None)


class _Products(Derivative):
    def backward(self, saved: Sequence[Tensor], needed: Sequence[bool], *grads: Tensor) -> Sequence[Tensor | None]:
        (x, y, source, target), weights = saved, grads[0].squeeze(1)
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
