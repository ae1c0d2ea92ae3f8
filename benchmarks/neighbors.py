"""Neighbour search, building included. Only our pairs come sorted, and the peers' are sorted for the check alone."""

from collections.abc import Iterator

import numpy as np
import vesin
import warp as wp
from matscipy.neighbours import neighbour_list
from scipy.spatial import cKDTree

import fetchadd as fa
from benchmarks.timing import Row, best_times, check, race

CELL = np.array([[1.0, 0, 0], [0.3, 1, 0], [0.2, -0.25, 1]])


def _in_order(pairs) -> np.ndarray:
    table = np.column_stack(pairs).astype(np.int64)
    return table[np.lexsort(table.T[::-1])]


def _race(work: str, ours, peers: dict, goal: float) -> Row:
    expected = np.column_stack(ours())
    for name, run in peers.items():
        check(f"{name} on {work}", _in_order(run()), expected)
    times = best_times({"fetchadd": ours, **peers}, rounds=3)
    return Row(work, times.pop("fetchadd"), times, goal, note=f"{len(expected):,} pairs")


def _radius(count: int, neighbours: int = 30) -> float:
    return (neighbours / count * 3 / (4 * np.pi)) ** (1 / 3)


def _against_a_tree(work: str, x: np.ndarray, radius: float, goal: float) -> Row:
    def tree():
        return tuple(cKDTree(x, balanced_tree=False).query_pairs(radius, output_type="ndarray").T)

    return _race(work, lambda: fa.neighbors(x, radius, half=True), {"cKDTree": tree}, goal)


def _atoms(work: str, x: np.ndarray, boxes: np.ndarray, radius: float) -> Row:
    """`x` has a row of atoms for each box."""
    batch, flat = np.arange(len(x)).repeat(x.shape[1]), x.reshape(-1, 3)
    calculator = vesin.NeighborList(cutoff=radius, full_list=True)

    def each_system(search):
        found = [search(*each) for each in zip(x, boxes, strict=True)]
        parts = [(i + k * x.shape[1], j + k * x.shape[1], shift) for k, (i, j, shift) in enumerate(found)]
        return found[0] if len(x) == 1 else [np.concatenate(each) for each in zip(*parts, strict=True)]

    def with_matscipy(points, box):
        return neighbour_list("ijS", positions=points, cell=box, pbc=[True] * 3, cutoff=radius)

    peers = {
        "vesin": lambda: each_system(lambda points, box: calculator.compute(points, box, True, "ijS")),
        "matscipy": lambda: each_system(with_matscipy),
    }
    return _race(work, lambda: fa.neighbors(flat, radius, box=boxes, batch=batch), peers, 1.5)


@fa.parallel
def forces(x, v, radius):
    cells = fa.Cells(x, radius)
    density, force = np.zeros(len(x), x.dtype), np.zeros_like(x)
    for i in range(len(x)):
        for _, d in cells.near(x[i]):
            density[i] += (1 - d @ d / radius**2) ** 3
    for i in range(len(x)):
        for j, d in cells.near(x[i]):
            weight = 1 - np.sqrt(d @ d) / radius
            force[i] += weight * ((v[j] - v[i]) / density[j] - (density[i] + density[j]) * weight * d)
    return force


Vectors, Numbers = wp.array(dtype=wp.vec3), wp.array(dtype=float)


@wp.kernel
def _densities(grid: wp.uint64, x: Vectors, density: Numbers, radius: float):
    i = wp.hash_grid_point_id(grid, wp.tid())
    p, total = x[i], float(0.0)  # noqa: UP018, since Warp would take a literal for a constant
    for j in wp.hash_grid_query(grid, p, radius):
        weight = 1.0 - wp.length_sq(x[j] - p) / (radius * radius)
        if weight > 0.0:
            total += weight * weight * weight
    density[i] = total


@wp.kernel
def _forces(grid: wp.uint64, x: Vectors, v: Vectors, density: Numbers, force: Vectors, radius: float):
    i = wp.hash_grid_point_id(grid, wp.tid())
    p, total = x[i], wp.vec3()
    for j in wp.hash_grid_query(grid, p, radius):
        d = x[j] - p
        if wp.length_sq(d) < radius * radius:
            weight = 1.0 - wp.length(d) / radius
            total += weight * ((v[j] - v[i]) / density[j] - (density[i] + density[j]) * weight * d)
    force[i] = total


def _fluid(count: int = 200_000) -> Row:
    wp.config.log_level = wp.LOG_WARNING
    wp.init()
    (x, v), radius = np.random.default_rng(0).random((2, count, 3), np.float32), _radius(count)
    grid, arrays = wp.HashGrid(64, 64, 64, "cpu"), [wp.array(each, wp.vec3, device="cpu") for each in (x, v)]
    density, force = wp.zeros(count, device="cpu"), wp.zeros(count, wp.vec3, device="cpu")

    def with_warp():
        grid.build(arrays[0], radius)
        wp.launch(_densities, count, [grid.id, arrays[0], density, radius], device="cpu")
        wp.launch(_forces, count, [grid.id, *arrays, density, force, radius], device="cpu")
        return force.numpy()

    work = f"a step of a fluid of {count:,}"
    return race(work, lambda: forces(x, v, radius), {"Warp": with_warp}, with_warp().copy(), 1.5, 1e-4)


def _growth(random: np.random.Generator) -> Row:
    clouds = {str(count): random.random((count, 3)) for count in (300_000, 3_000_000)}
    runs = {name: lambda x=x: fa.neighbors(x, _radius(len(x)), half=True) for name, x in clouds.items()}
    few, many = best_times(runs, rounds=1).values()
    return Row("3M points, over the time of 300,000", many / few, {}, None, "x")


def run() -> Iterator[Row]:
    random = np.random.default_rng(0)
    yield _against_a_tree("300,000 uniform points", random.random((300_000, 3)), _radius(300_000), 2)
    clusters = random.normal(size=(50, 6000, 3)) + random.uniform(-1e5, 1e5, (50, 1, 3))
    yield _against_a_tree("300,000 in 50 far-apart clusters", random.permutation(clusters.reshape(-1, 3)), 0.35, 1.5)
    box = 105 * CELL[None]
    yield _atoms("100,000 atoms in a triclinic cell", random.random((1, 100_000, 3)) @ box, box, 5.0)
    boxes = CELL * random.uniform(6, 10, (128, 3, 1))
    yield _atoms("128 small cells of 40 atoms", random.random((128, 40, 3)) @ boxes, boxes, 5.0)
    yield _fluid()
    yield _growth(random)
