"""The arguments of `fetchadd.torch` as the tensors that its operators take, in code that can be traced."""

from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from fetchadd._interop.torch.operators import BatchInfo, Dims, define, leading

_LITERALS = (bool, int, float, list, tuple, range)


def as_index(given: object, target: Tensor) -> Tensor:
    index = torch.as_tensor(given, device=target.device)
    return index.long() if type(given) in _LITERALS and not index.numel() else index  # an empty list has no type


def as_values(given: object, target: Tensor) -> Tensor:
    """Python's numbers are read as `fetchadd.index_add` reads them."""
    if type(given) not in _LITERALS:
        return given if isinstance(given, Tensor) else torch.as_tensor(given, device=target.device)
    numbers = _numbers(given)
    if any(isinstance(each, Tensor) for each in numbers):
        raise TypeError("'values' is a sequence of tensors, whose gradients would be lost; use torch.stack")
    if target.is_floating_point():
        return torch.tensor(given, dtype=torch.promote_types(target.dtype, torch.float32), device=target.device)
    for number in numbers:
        if target.dtype is torch.bool or not isinstance(number, (int, Integral)):
            return torch.tensor(given, device=target.device)  # the operator judges its type
        if not torch.iinfo(target.dtype).min <= number <= torch.iinfo(target.dtype).max:
            raise ValueError(f"'values' holds an integer that does not fit in {target.dtype}, the type of 'target'")
    return torch.tensor(given, dtype=target.dtype, device=target.device)


def _numbers(given: object) -> list[Any]:
    if isinstance(given, (list, tuple, range)):  # PyTorch 2.8 cannot trace a union of types
        return [each for part in given for each in _numbers(part)]
    return [given]


def _flat_index(indices: list[Tensor], shape: list[int], axis: int, drop: bool) -> Tensor:
    """Makes one index for the axes from `axis` on, once they are merged. What is dropped becomes -1."""
    flat = _empty(indices).zero_()
    kept = torch.ones_like(flat, dtype=torch.bool)
    for at, given in enumerate(indices, axis):
        if given.is_floating_point() or given.is_complex() or given.dtype is torch.bool:
            raise TypeError(f"'index' must hold integers, not {given.dtype}")
        index, size = given.long(), shape[at]
        if given.dtype.is_signed and not drop:
            index = torch.where(index < 0, index + size, index)
        inside = (index >= 0) & (index < size)
        if not (drop or inside.all()):
            bad = given.flatten()[int(inside.flatten().int().argmin())].item()
            raise IndexError(f"'index' holds {bad}, out of range on axis {at} of 'target', whose shape is {(*shape,)}")
        flat.mul_(size).add_(index)
        kept &= inside
    return flat.masked_fill_(~kept, -1)


def _empty(indices: list[Tensor], *_: object) -> Tensor:
    return indices[0].new_empty(torch.broadcast_shapes(*(each.shape for each in indices)), dtype=torch.int64)


def _batched(info: BatchInfo, dims: Dims, indices: list[Tensor], *rest: object) -> tuple[Tensor, int]:
    parts = [leading(each, dim, info.batch_size) for each, dim in zip(indices, dims[0], strict=True)]
    rank = max(each.ndim for each in parts)
    return flat_index([e.reshape(len(e), *[1] * (rank - e.ndim), *e.shape[1:]) for e in parts], *rest), 0


flat_index = define(
    "_flat_index(Tensor[] indices, SymInt[] shape, int axis, bool drop) -> Tensor",
    _flat_index,
    _empty,
    batched=_batched,
)
