"""Breadth-first search: work-items claim unseen neighbours, and draw their places in the next queue."""

from typing import Any

import numpy as np
from scipy import sparse

import fetchadd as fa

UNSEEN = -1


@fa.kernel
def expand(depth: Any, queue: Any, length: Any, frontier: Any, starts: Any, neighbours: Any, level: int) -> None:
    node = frontier[fa.global_id()]
    for edge in range(starts[node], starts[node + 1]):
        neighbour = neighbours[edge]
        if fa.atomic.compare_exchange(depth, neighbour, UNSEEN, level) == UNSEEN:
            queue[fa.atomic.add(length, 0, 1)] = neighbour


def run(device: Any = None, step: int = 1) -> str:
    nodes = 200_000 // step**2
    ends = np.random.default_rng(0).integers(0, nodes, (2, 4 * nodes))
    graph = sparse.csr_array((np.ones(4 * nodes), ends), (nodes, nodes))
    depth, frontier, level = np.full(nodes, UNSEEN, np.int32), ends[0, :1], 0
    depth[frontier] = 0
    while len(frontier):
        queue, length, level = np.empty(nodes, np.int64), np.zeros(1, np.int32), level + 1
        expand.launch(len(frontier), depth, queue, length, frontier, graph.indptr, graph.indices, level, device=device)
        frontier = queue[: length[0]]
    expected = sparse.csgraph.shortest_path(graph, unweighted=True, indices=ends[0, 0])
    np.testing.assert_array_equal(np.where(depth == UNSEEN, np.inf, depth), expected)
    return f"{(depth != UNSEEN).sum():,} nodes lie within {depth.max()} steps. SciPy agrees."


if __name__ == "__main__":
    print(run())
