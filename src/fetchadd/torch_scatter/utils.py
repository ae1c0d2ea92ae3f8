"""As `torch_scatter.utils`."""

from torch import Tensor

__all__ = ["broadcast"]


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """`src` as a view of `other`'s shape. If it has one axis, that is `dim`; otherwise its axes are the first ones."""
    before = (dim + other.dim() if dim < 0 else dim) if src.dim() == 1 else 0
    after = other.dim() - before - src.dim()
    return src.view([1] * before + list(src.shape) + [1] * after).expand(other.shape)
