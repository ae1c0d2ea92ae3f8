"""Trains GCN and GAT layers that are built on fetchadd, beside PyTorch Geometric's with the same parameters."""

import copy
import time
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import GATConv, GCNConv, SAGEConv

from fetchadd.torch import propagate
from fetchadd.torch_scatter import gather_coo, scatter_softmax, scatter_sum


def gcn(layer: GCNConv, x: Tensor, edges: Tensor) -> Tensor:
    """`edges` has no loops; each node's own message is added here."""
    source, target = edges
    scale = (1 + scatter_sum(x.new_ones(len(target)), target, 0, dim_size=len(x))).rsqrt()[:, None]
    scaled = layer.lin(x) * scale
    return torch.addcmul(layer.bias, propagate(scaled, source, target).add_(scaled), scale)


def sage(layer: SAGEConv, x: Tensor, edges: Tensor) -> Tensor:
    return layer.lin_l(propagate(x, *edges, reduce="mean")).add_(layer.lin_r(x))


def gat(layer: GATConv, x: Tensor, edges: Tensor) -> Tensor:
    source, target = torch.cat([edges, torch.arange(len(x), device=x.device).expand(2, -1)], 1)
    x = layer.lin(x).view(len(x), layer.heads, -1)
    sending, receiving = (x.flatten(1) @ torch.block_diag(*each[0]).T for each in (layer.att_src, layer.att_dst))
    scores = torch.nn.functional.leaky_relu(gather_coo(sending, source) + gather_coo(receiving, target), 0.2)
    attention = scatter_softmax(scores, target, 0, len(x))
    return propagate(x, source, target, weights=attention).flatten(1) + layer.bias


def communities(nodes: int = 5000, classes: int = 5) -> tuple[Tensor, Tensor, Tensor]:
    """Noisy features, edges that mostly stay within a class, and the classes."""
    labels, (source, target) = torch.arange(nodes) % classes, torch.randint(nodes, (2, 30 * nodes))
    kept = (source != target) & ((labels[source] == labels[target]) | (torch.rand(len(source)) < 0.1))
    return torch.randn(classes, 32)[labels] + 5 * torch.randn(nodes, 32), torch.stack([source, target])[:, kept], labels


def train(layers: Any, apply: Any, x: Tensor, edges: Tensor, labels: Tensor) -> tuple[Tensor, float]:
    """On half of the nodes. Returns the last outputs, and the milliseconds that a step takes."""
    optimiser, times = torch.optim.Adam(layers.parameters(), 0.01), []
    for _ in range(30):
        start = time.perf_counter()
        outputs = apply(layers[1], torch.nn.functional.elu(apply(layers[0], x, edges)), edges)
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(outputs[::2], labels[::2]).backward()
        optimiser.step()
        times.append(time.perf_counter() - start)
    return outputs.detach(), 1e3 * min(times)


if __name__ == "__main__":
    torch.manual_seed(0)
    x, edges, labels = communities()
    for ours, pair in ((gcn, [GCNConv(32, 64), GCNConv(64, 5)]), (gat, [GATConv(32, 16, heads=4), GATConv(64, 5)])):
        layers, data = torch.nn.ModuleList(pair).double(), (x.double(), edges, labels)
        expected, theirs = train(copy.deepcopy(layers), lambda layer, *given: layer(*given), *data)
        outputs, mine = train(layers, ours, *data)
        torch.testing.assert_close(outputs, expected, rtol=1e-5, atol=1e-5)
        right = (outputs.argmax(1) == labels)[1::2].float().mean()
        print(f"{ours.__name__}: {right:.0%} right on the other nodes, {mine:.1f} ms a step against {theirs:.1f}")
    print("PyTorch Geometric agrees.")
