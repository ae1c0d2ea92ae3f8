"""What the functions share, in code that TorchScript can compile."""

import torch
from torch import Tensor

from fetchadd._interop.torch import groups
from fetchadd._interop.torch.operators import call
from fetchadd.torch_scatter.utils import broadcast


def axis(src: Tensor, dim: int) -> int:
    if dim < -src.dim() or dim >= src.dim():
        raise IndexError(f"'dim' is {dim}, but 'src' has {src.dim()} axes")
    return dim + src.dim() if dim < 0 else dim


def aligned(index: Tensor, src: Tensor, dim: int) -> Tensor:
    """Views the index with the length of `src` on `dim`, or with its whole shape."""
    if index.dim() == 1 and index.size(0) != src.size(dim) and index.size(0) != 1:
        raise ValueError(f"'index' has {index.size(0)} elements, but 'src' has {src.size(dim)} on axis {dim}")
    if index.dim() > src.dim():
        raise ValueError(f"'index' has {index.dim()} axes, but 'src' has only {src.dim()}")
    return index if index.dim() == 1 and index.size(0) == src.size(dim) else broadcast(index, src, dim)


def require_like(out: Tensor, src: Tensor, dim: int) -> None:
    fits = out.dim() == src.dim()
    for k in range(min(out.dim(), src.dim())):
        fits = fits and (k == dim or out.size(k) == src.size(k))
    if not fits or out.dtype != src.dtype:
        raise ValueError(f"'out' must have the type of 'src', and its shape except on axis {dim}")


def size_of(src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None) -> int:
    if out is not None:
        require_like(out, src, dim)
        return out.size(dim)  # type: ignore[no-any-return]
    if dim_size is None:
        return max(int(index.max()) + 1, 0) if index.numel() > 0 else 0
    if not torch.jit.is_scripting():
        if isinstance(dim_size, Tensor):  # as `index.max() + 1` is
            dim_size = int(dim_size)
    if dim_size < 0:
        raise ValueError(f"'dim_size' is {dim_size}, but it must not be negative")
    return dim_size


def reduced(src: Tensor, index: Tensor, dim: int, size: int, how: str) -> tuple[Tensor, Tensor]:
    if src.dtype == torch.bool and how not in ["sum", "prod"]:
        raise TypeError(f"'src' holds bool, which has no {how}; convert it")
    if not torch.jit.is_scripting():
        if src.is_complex() and how in ("sum", "mean"):
            parts = [reduced(each, index, dim, size, how) for each in (src.real, src.imag)]
            return torch.complex(parts[0][0], parts[1][0]), parts[0][1]
        return call(groups.reduce, src, index, dim, size, how)  # type: ignore[no-any-return]
    return torch.ops.fetchadd._group_reduce(src, index, dim, size, how)  # type: ignore[no-any-return]


def gathered(src: Tensor, index: Tensor, dim: int) -> Tensor:
    if not torch.jit.is_scripting():
        return call(groups.gather, src, index, dim)
    return torch.ops.fetchadd._group_gather(src, index, dim)


def normalised(src: Tensor, index: Tensor, dim: int, size: int, log: bool, eps: float) -> Tensor:
    if not torch.jit.is_scripting():
        return call(groups.softmax, src, index, dim, size, log, eps)
    return torch.ops.fetchadd._group_softmax(src, index, dim, size, log, eps)


def segmented(src: Tensor, indptr: Tensor, how: str) -> tuple[Tensor, Tensor]:
    if not torch.jit.is_scripting():
        return call(groups.segment, src, indptr, how)  # type: ignore[no-any-return]
    return torch.ops.fetchadd._segment_reduce(src, indptr, how)  # type: ignore[no-any-return]


def spread(src: Tensor, indptr: Tensor, length: int) -> Tensor:
    if not torch.jit.is_scripting():
        return call(groups.spread, src, indptr, length)
    return torch.ops.fetchadd._segment_gather(src, indptr, length)


def counted(src: Tensor, index: Tensor, dim: int, size: int) -> Tensor:
    """The size of each group, with axes that broadcast against a result."""
    ones = torch.ones(index.shape, dtype=torch.int64, device=index.device)
    if index.dim() > 1:
        return reduced(ones, index, dim, size, "sum")[0]
    return reduced(ones, index, 0, size, "sum")[0].view([size] + [1] * (src.dim() - 1 - dim))


def widened(src: Tensor) -> Tensor:
    """Counts and squares would overflow a half."""
    return src if src.dtype == torch.float64 else src.float()


def grouped(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, how: str
) -> tuple[Tensor, Tensor]:
    """`out` is changed only once the indices have been checked."""
    dim = axis(src, dim)
    size, index = size_of(src, index, dim, out, dim_size), aligned(index, src, dim)
    if out is None:
        return reduced(src, index, dim, size, how)
    if how == "mean":  # the old value joins the sum, but is not counted
        count = counted(src, index, dim, size).clamp(min=1)
        if src.is_floating_point():
            return out.copy_((reduced(widened(src), index, dim, size, "sum")[0] + out) / count), count
        return out.copy_((reduced(src.long(), index, dim, size, "sum")[0] + out) // count), count
    found, positions = reduced(src, index, dim, size, how)
    if how == "sum":
        return out.add_(found), positions
    if how == "prod":
        return out.mul_(found), positions
    wins = (positions < src.size(dim)) & ((found < out if how == "min" else found > out) | found.isnan())
    return out.copy_(torch.where(wins, found, out)), positions.masked_fill(~wins, src.size(dim))
