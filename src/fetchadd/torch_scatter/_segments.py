"""Reductions and gathers along the last axis of an index, or of pointers."""

import torch
from torch import Tensor

from fetchadd.torch_scatter._groups import gathered, grouped, require_like, segmented, spread
from fetchadd.torch_scatter.utils import broadcast


def _known(reduce: str) -> str:
    if reduce not in ["sum", "add", "mean", "min", "max"]:
        raise ValueError(f"unknown reduce '{reduce}'; use 'sum', 'add', 'mean', 'min' or 'max'")
    return "sum" if reduce == "add" else reduce


def _last_axis(src: Tensor, index: Tensor, out: Tensor | None) -> int:
    if index.dim() < 1 or index.dim() > src.dim():
        raise ValueError(f"the index or pointers must have from 1 to {src.dim()} axes, not {index.dim()}")
    if out is not None:
        require_like(out, src, index.dim() - 1)
    return index.dim() - 1  # type: ignore[no-any-return]


def _by_index(src: Tensor, index: Tensor, out: Tensor | None, dim_size: int | None, how: str) -> tuple[Tensor, Tensor]:
    return grouped(src, index, _last_axis(src, index, out), out, dim_size, how)


def _into(out: Tensor | None, found: Tensor, dim: int) -> Tensor:
    if out is None:
        return found
    if out.size(dim) != found.size(dim):
        raise ValueError(f"'out' has {out.size(dim)} elements on axis {dim}, but the result has {found.size(dim)}")
    return out.copy_(found)


def _by_pointers(src: Tensor, indptr: Tensor, out: Tensor | None, how: str) -> tuple[Tensor, Tensor]:
    dim = _last_axis(src, indptr, out)
    found, positions = segmented(src, indptr, how)
    return _into(out, found, dim), positions


def segment_sum_coo(src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None) -> Tensor:
    """The sum of each group."""
    return _by_index(src, index, out, dim_size, "sum")[0]


segment_add_coo = segment_sum_coo


def segment_mean_coo(src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None) -> Tensor:
    """The mean of each group, rounded down for integers."""
    return _by_index(src, index, out, dim_size, "mean")[0]


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """The least of each group, and its lowest position. An empty group has 0, and the length of the axis."""
    return _by_index(src, index, out, dim_size, "min")


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """The greatest of each group, and its lowest position. An empty group has 0, and the length of the axis."""
    return _by_index(src, index, out, dim_size, "max")


def segment_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None, reduce: str = "sum"
) -> Tensor:
    """As `scatter`, along the last axis of `index`, which need not be sorted."""
    return _by_index(src, index, out, dim_size, _known(reduce))[0]


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """The slices of `src` that `index` picks, along its last axis."""
    dim, shape = _last_axis(src, index, out), list(src.shape)
    if index.dim() > 1:
        shape[dim] = index.size(dim)
        index = broadcast(index, index.new_empty(()).expand(shape), dim)
    return _into(out, gathered(src, index, dim), dim)


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """The sum of each group."""
    return _by_pointers(src, indptr, out, "sum")[0]


segment_add_csr = segment_sum_csr


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """The mean of each group, rounded down for integers."""
    return _by_pointers(src, indptr, out, "mean")[0]


def segment_min_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The least of each group, and its lowest position. An empty group has 0, and the length of the axis."""
    return _by_pointers(src, indptr, out, "min")


def segment_max_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The greatest of each group, and its lowest position. An empty group has 0, and the length of the axis."""
    return _by_pointers(src, indptr, out, "max")


def segment_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum") -> Tensor:
    """Reduces the slices of `src` between each two pointers, along the last axis of `indptr`. It overwrites `out`."""
    return _by_pointers(src, indptr, out, _known(reduce))[0]


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Repeats each slice of `src` between its two pointers. Elsewhere the result is 0, or `out` stays as it is."""
    dim = _last_axis(src, indptr, out)
    if src.size(dim) != max(indptr.size(dim) - 1, 0):
        raise ValueError(f"'src' has {src.size(dim)} segments on axis {dim}, so 'indptr' must have one pointer more")
    if out is None:
        return spread(src, indptr, max(int(indptr.max()), 0) if indptr.numel() > 0 else 0)
    found = spread(src, indptr, out.size(dim))
    return out.copy_(torch.where(spread(torch.ones_like(src, dtype=torch.bool), indptr, out.size(dim)), found, out))
