"""Trains a graph network on Zachary's karate club, once with PyTorch's scatters and once with fetchadd's."""

import time
from collections.abc import Callable
from typing import Any

import networkx
import torch

import fetchadd.torch

STEPS = 100


def train(mean: Callable[[Any, Any, Any], Any]) -> tuple[float, float]:
    """The final loss, and the milliseconds that a step takes."""
    graph = networkx.karate_club_graph()
    sources, targets = torch.tensor(list(graph.to_directed().edges)).T
    labels = torch.tensor([club == "Officer" for _, club in graph.nodes("club")]).long()
    torch.manual_seed(0)
    layers = torch.nn.ModuleList([torch.nn.Linear(len(graph), 16), torch.nn.Linear(16, 2)]).double()
    optimiser, times = torch.optim.Adam(layers.parameters(), 0.01), []
    for _ in range(STEPS):
        start, state = time.perf_counter(), torch.eye(len(graph)).double()
        for layer in layers:
            state = layer(state.relu())
            state = mean(state, targets, state[sources])  # of each member and their friends
        loss = torch.nn.functional.cross_entropy(state, labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        times.append(time.perf_counter() - start)
    return loss.item(), 1e3 * sorted(times)[STEPS // 2]


if __name__ == "__main__":
    theirs = train(lambda state, index, messages: state.index_reduce(0, index, messages, "mean"))
    ours = train(lambda state, index, messages: fetchadd.torch.index_reduce(state, index, messages, "mean"))
    for name, (loss, milliseconds) in (("PyTorch", theirs), ("fetchadd", ours)):
        print(f"{name:9} loss {loss:.9f} after {STEPS} steps, {milliseconds:.2f} ms a step")
    assert abs(ours[0] - theirs[0]) < 1e-9 and ours[0] < 0.1
    print("PyTorch agrees.")
