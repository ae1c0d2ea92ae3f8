"""Graph layers and their parts, forward and backward, beside PyTorch Geometric as it is shipped."""

import ctypes
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch_geometric import utils
from torch_geometric.nn import GATConv, GCNConv, SAGEConv

from benchmarks.timing import Row, best_times, race
from examples.graph_network import gat, gcn, sage
from fetchadd import torch_scatter
from fetchadd.torch import propagate

RANDOM, WIDTH = np.random.default_rng(0), 64


def power_law(nodes: int = 100_000, edges: int = 1_000_000) -> Any:
    """In no order. A node's share of the edges falls with its rank to the power 0.7."""
    shares = RANDOM.permutation(np.arange(1, nodes + 1) ** -0.7)
    source, target = (RANDOM.choice(nodes, edges, p=shares / shares.sum()) for _ in range(2))
    return torch.tensor(np.stack([source, np.where(source == target, (target + 1) % nodes, target)]))


def molecules(count: int = 128, atoms: int = 25) -> Any:
    """Trees with two more bonds, each in both directions."""
    later = np.tile([*range(1, atoms), atoms - 1, atoms - 2], (count, 1))
    pairs = np.stack([later, (RANDOM.random(later.shape) * later).astype(int)]) + atoms * np.arange(count)[:, None]
    return utils.sort_edge_index(torch.tensor(np.concatenate([pairs, pairs[::-1]], 2).reshape(2, -1)))


def _contest(work: str, ours: Any, peers: dict[str, Any], x: Any, goal: float | None, layer: Any = None) -> Row:
    incoming, inputs = torch.rand_like(ours(x)), [x, *(layer.parameters() if layer else ())]

    def step(forward: Callable[..., Any]) -> Any:
        return torch.autograd.grad(forward(x), inputs, incoming)[0]

    steps = {name: partial(step, each) for name, each in peers.items()}
    for each in peers.values():
        torch.testing.assert_close(ours(x), each(x), rtol=2e-3, atol=2e-3)
    expected = next(iter(steps.values()))().numpy()
    note = f"{_peak(partial(step, ours)):.0f} MB against {_peak(steps['PyG']):.0f}" if layer and len(x) > 1e4 else ""
    return race(
        work, partial(step, ours), steps, expected, goal, 2e-3 * (1 + abs(expected)), 1 + 9 * (len(x) < 1e4), note
    )


def _peak(run: Callable[[], Any]) -> float:
    """The growth of the resident memory, by Linux's count."""

    def read(name: str) -> float:
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith(name)) / 1e3

    ctypes.CDLL(None).malloc_trim(0)
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")
    before = read("VmRSS")
    run()
    return read("VmHWM") - before


def _on(name: str, edges: Any, goals: list[float | None]) -> Iterator[Row]:
    nodes, target = int(edges.max()) + 1, edges[1].contiguous()
    x, values = (torch.randn(rows, WIDTH, requires_grad=True) for rows in (nodes, len(target)))
    values.data = (
        torch.randperm(len(target))[:, None].add(7919 * torch.arange(WIDTH)).remainder(len(target)) / len(target) + 1e-3
    )
    layers = (gcn, GCNConv(WIDTH, WIDTH)), (sage, SAGEConv(WIDTH, WIDTH)), (gat, GATConv(WIDTH, WIDTH // 4, heads=4))
    for (ours, layer), goal in zip(layers, goals, strict=False):
        theirs = {"PyG": partial(layer, edge_index=edges)}
        yield _contest(
            f"{name}: {ours.__name__.upper()} layer", partial(ours, layer, edges=edges), theirs, x, goal, layer
        )

    matrix = torch.sparse_coo_tensor(edges.flip(0), torch.ones(len(target)), (nodes, nodes)).to_sparse_csr()
    products = {"sparse @": matrix.matmul, "sparse.mm": partial(torch.sparse.mm, matrix, reduce="sum")}
    yield _contest(f"{name}: propagate, against CSR", lambda x: propagate(x, *edges), products, x, 1)
    for reduce in ("sum", "mean", "max"):
        arguments = {"index": target, "dim": 0, "dim_size": nodes, "reduce": reduce}
        ours, theirs = partial(torch_scatter.scatter, **arguments), {"PyG": partial(utils.scatter, **arguments)}
        yield _contest(f"{name}: scatter_{reduce}", ours, theirs, values, goals[3] if reduce == "max" else 1)
    ours = partial(torch_scatter.scatter_softmax, index=target, dim=0, dim_size=nodes)
    theirs = {"PyG": partial(utils.softmax, index=target, num_nodes=nodes)}
    yield _contest(f"{name}: scatter_softmax", ours, theirs, values, goals[3])

    pointers = torch.cat([target.new_zeros(1), torch.bincount(target, minlength=nodes).cumsum(0)])
    ours = partial(torch_scatter.segment_csr, indptr=pointers)
    theirs = {"PyTorch": partial(torch.segment_reduce, reduce="sum", offsets=pointers)}
    yield _contest(f"{name}: segment_csr", ours, theirs, values, goals[4])
    plain = values.detach()
    times = best_times({"ours": partial(ours, plain), "torch.sum": plain.sum})
    yield Row(f"{name}: its forward pass, against a read", times.pop("ours"), times)


def run() -> Iterator[Row]:
    torch.manual_seed(0)
    yield from _on("power law", power_law(), [6, 6, 3, 3, 1.3])
    yield from _on("molecules", molecules(), [1] * 5)
