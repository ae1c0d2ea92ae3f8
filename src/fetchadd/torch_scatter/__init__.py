"""Every function of torch_scatter 2.1, with its signatures, and with nothing to build."""

import sys

import fetchadd.torch  # noqa: F401 (it says so if PyTorch is missing)
from fetchadd.torch_scatter import composite, utils
from fetchadd.torch_scatter._scatter import (
    scatter,
    scatter_add,
    scatter_max,
    scatter_mean,
    scatter_min,
    scatter_mul,
    scatter_sum,
)
from fetchadd.torch_scatter._segments import (
    gather_coo,
    gather_csr,
    segment_add_coo,
    segment_add_csr,
    segment_coo,
    segment_csr,
    segment_max_coo,
    segment_max_csr,
    segment_mean_coo,
    segment_mean_csr,
    segment_min_coo,
    segment_min_csr,
    segment_sum_coo,
    segment_sum_csr,
)
from fetchadd.torch_scatter.composite import scatter_log_softmax, scatter_logsumexp, scatter_softmax, scatter_std

__version__ = "2.1.2"  # of the interface, which other packages look at
__all__ = [
    "gather_coo", "gather_csr", "install", "scatter", "scatter_add", "scatter_log_softmax", "scatter_logsumexp",
    "scatter_max", "scatter_mean", "scatter_min", "scatter_mul", "scatter_softmax", "scatter_std", "scatter_sum",
    "segment_add_coo", "segment_add_csr", "segment_coo", "segment_csr", "segment_max_coo", "segment_max_csr",
    "segment_mean_coo", "segment_mean_csr", "segment_min_coo", "segment_min_csr", "segment_sum_coo", "segment_sum_csr",
]  # fmt: skip


def install() -> None:
    """Makes `import torch_scatter` give this module, in this process. PyTorch Geometric then uses it."""
    own = sys.modules[__name__]
    modules = dict.fromkeys(("", ".scatter", ".segment_coo", ".segment_csr"), own) | {".utils": utils}
    modules |= dict.fromkeys((".composite", ".composite.std", ".composite.logsumexp", ".composite.softmax"), composite)
    sys.modules.update({f"torch_scatter{name}": module for name, module in modules.items()})
    for name, module in list(sys.modules.items()):  # it may have looked already
        if name.startswith("torch_geometric.") and "torch_scatter" in vars(module):
            vars(module)["torch_scatter"] = own
    if typing := sys.modules.get("torch_geometric.typing"):
        vars(typing)["WITH_TORCH_SCATTER"] = True
