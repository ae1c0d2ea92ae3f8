"""As `torch_scatter.composite`."""

import torch
from torch import Tensor

from fetchadd.torch_scatter._groups import aligned, axis, counted, gathered, normalised, reduced, size_of, widened

__all__ = ["scatter_log_softmax", "scatter_logsumexp", "scatter_softmax", "scatter_std"]


def _axis_of_floats(src: Tensor, dim: int) -> int:
    if not src.is_floating_point():
        raise ValueError("'src' must hold floating point numbers")
    return axis(src, dim)


def scatter_softmax(src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None) -> Tensor:
    """The softmax within each group."""
    dim = _axis_of_floats(src, dim)
    return normalised(src, aligned(index, src, dim), dim, size_of(src, index, dim, None, dim_size), False, 0.0)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """The logarithm of the softmax within each group. `eps` is added to each sum of exponentials."""
    dim = _axis_of_floats(src, dim)
    return normalised(src, aligned(index, src, dim), dim, size_of(src, index, dim, None, dim_size), True, eps)


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """The logarithm of each group's sum of exponentials, or 0 if it is empty. The old values of `out` take part."""
    dim = _axis_of_floats(src, dim)
    size, index, wide = size_of(src, index, dim, out, dim_size), aligned(index, src, dim), widened(src)
    most, positions = reduced(wide.detach(), index, dim, size, "max")
    hit, old = positions < src.size(dim), most
    if out is not None:
        old = widened(out).clone()
        most = torch.maximum(most, old.detach())
    # Where the greatest is not finite it is the result, and nothing may reach the gradient.
    finite = hit & most.isfinite()
    centred = (wide - gathered(most, index, dim)).masked_fill(~gathered(finite, index, dim), 0.0)
    total = reduced(centred.exp(), index, dim, size, "sum")[0]
    if out is not None:
        total = total + (old - most).masked_fill(~finite, 0.0).exp()
    found = most + (total + eps).masked_fill(~finite, 1.0).log()
    return found.to(src.dtype) if out is None else out.copy_(torch.where(hit, found, old))


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """The standard deviation of each group. `out` has the squared deviations added to it, and is not the result."""
    dim = axis(src, dim)
    size, index, wide = size_of(src, index, dim, out, dim_size), aligned(index, src, dim), widened(src)
    deviations = wide - gathered(reduced(wide, index, dim, size, "mean")[0], index, dim)
    squares = reduced(deviations * deviations, index, dim, size, "sum")[0]
    if out is not None:
        squares = squares + out
        out.copy_(squares)
    count = (counted(src, index, dim, size) - int(unbiased)).clamp(min=1).to(squares.dtype)
    flat = squares == 0  # where the square root has no finite gradient
    found = (squares.masked_fill(flat, 1.0) / (count + 1e-6)).sqrt().masked_fill(flat, 0.0)
    return found.to(src.dtype) if src.is_floating_point() else found
