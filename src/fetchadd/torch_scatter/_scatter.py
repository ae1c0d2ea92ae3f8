"""Reductions by an index in any order."""

from torch import Tensor

from fetchadd.torch_scatter._groups import grouped


def scatter_sum(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """The sum of each group."""
    return grouped(src, index, dim, out, dim_size, "sum")[0]


scatter_add = scatter_sum


def scatter_mul(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """The product of each group, or 1 if it is empty."""
    return grouped(src, index, dim, out, dim_size, "prod")[0]


def scatter_mean(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """The mean of each group, rounded down for integers."""
    return grouped(src, index, dim, out, dim_size, "mean")[0]


def scatter_min(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """The least of each group, and its lowest position. An empty group has 0, and the length of the axis."""
    return grouped(src, index, dim, out, dim_size, "min")


def scatter_max(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """The greatest of each group, and its lowest position. An empty group has 0, and the length of the axis."""
    return grouped(src, index, dim, out, dim_size, "max")


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduces `src` along `dim` into the places in `index`, which broadcasts. The old values of `out` take part."""
    if reduce not in ["sum", "add", "mul", "mean", "min", "max"]:
        raise ValueError(f"unknown reduce '{reduce}'; use 'sum', 'add', 'mul', 'mean', 'min' or 'max'")
    how = "sum" if reduce == "add" else "prod" if reduce == "mul" else reduce
    return grouped(src, index, dim, out, dim_size, how)[0]
