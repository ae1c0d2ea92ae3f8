"""Kernels as people write them, beside Numba as a plain loop and on threads, and for some Taichi and Warp."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import fetchadd as fa
from benchmarks import bodies, in_taichi, in_warp, scalars
from benchmarks.in_numba import loop_of, on_threads
from benchmarks.inputs import indices, normal
from benchmarks.timing import Row, averages, best_times, check

MANY = 8_000_000
SUM = (lambda copy, _: copy.fill(0), lambda total, copy: np.add(total, copy, out=total))
LEAST = (lambda copy, _: copy.fill(np.inf), lambda total, copy: np.minimum(total, copy, out=total))


class Work(NamedTuple):
    name: str
    body: Any
    size: int
    outputs: list[Any]
    inputs: list[Any]
    private: dict[int, Any] | None = None  # None if private copies cannot do this work
    summary: Callable[..., list[Any]] = lambda *arrays: list(arrays)  # the outputs, as far as order leaves them alike
    resets: int = 0  # how many of the outputs must start afresh at each run
    noise: float = 0  # of a result that each contestant's own random numbers give, over its largest element


def _columns(start: Any, *merges: Any) -> Any:
    def merge(total: Any, copy: Any) -> None:
        for k, each in enumerate(merges):
            each and each(total[:, k], copy[:, k], out=total[:, k])

    return start, merge


def _particles(random: Any, side: int, ordered: bool) -> list[Any]:
    x = random.uniform(1, side - 2, (2_000_000, 3))
    return [x[np.lexsort(x.astype(int).T[::-1])] if ordered else x, random.random(len(x))]


def _mesh(side: int, random: Any) -> list[Any]:
    corner = (np.arange(side - 1)[:, None] * side + np.arange(side - 1)).ravel()
    triangles = np.stack([corner, corner + 1, corner + side, corner + 1, corner + side + 1, corner + side], 1)
    nodes = np.indices((side, side)).reshape(2, -1).T + random.uniform(-0.2, 0.2, (side * side, 2))
    return [triangles.reshape(-1, 3), np.ascontiguousarray(nodes), random.random(side * side)]


def works() -> Iterator[Work]:
    random, values = np.random.default_rng(0), normal(MANY)
    index, sums = indices("uniform", 10_000, MANY), {0: SUM}
    for side, order in ((128, "sorted"), (64, "random")):
        inputs = _particles(random, side, order == "sorted")
        yield Work(
            f"27-node deposit, {side}^3, {order}", bodies.deposit, 2_000_000, [np.zeros((side,) * 3)], inputs, sums
        )
    x = _particles(random, 64, True)[0][::4].copy()
    outputs, inputs = [np.zeros((64, 64, 64, 3)), np.zeros((64, 64, 64))], [x, x / 9, random.random((len(x), 3, 3))]
    yield Work("material points to a grid, 64^3", bodies.to_grid, len(x), outputs, inputs, {0: SUM, 1: SUM})
    for name, slots, at in (
        ("8M into the first 1,000 of 16M", 1 << 24, index % 1000),
        ("8M into 64k, Zipf", 1 << 16, indices("Zipf", 1 << 16, MANY)),
    ):
        yield Work(name, bodies.scatter, MANY, [np.zeros(slots)], [at, values], sums)
    both = _columns(lambda copy, _: copy.__setitem__(..., (0, -np.inf)), np.add, np.maximum)
    yield Work(
        "sum and max in two columns",
        bodies.sum_and_max,
        MANY,
        [np.zeros((10_000, 2), "f4")],
        [index, values],
        {0: both},
    )
    second = _columns(lambda copy, table: np.multiply(table, (1, 0), out=copy), None, np.add)
    yield Work(
        "read a column, add to another",
        bodies.read_and_add,
        MANY,
        [random.random((10_000, 2))],
        [index, values],
        {0: second},
    )
    outputs = [np.zeros(10_000, int), np.zeros(MANY, int)]
    yield Work(
        "ranks for a counting sort",
        bodies.ranks,
        MANY,
        outputs,
        [index],
        None,
        lambda counts, rank: [counts, np.sort(rank * 10_000 + index)],
        1,
    )
    outputs = [np.zeros(1, int), np.zeros(MANY, int)]
    yield Work("append", bodies.append, MANY, outputs, [values], None, lambda count, kept: [count, np.sort(kept)], 1)
    yield Work("stencil under a guard", bodies.stencil, MANY, [np.zeros(MANY)], [random.random(MANY)], {})
    keys, outputs = (
        random.integers(0, 1 << 62, 400_000)[indices("uniform", 400_000, MANY // 2)],
        [np.full(1 << 20, -1), np.zeros(1 << 20, int)],
    )
    yield Work(
        "hash table",
        bodies.hash_count,
        MANY // 2,
        outputs,
        [keys],
        None,
        lambda table, counts: [np.sort(table), counts[np.argsort(table)]],
        2,
    )
    yield Work("atomic.update", bodies.saturate, MANY, [np.zeros(10_000, int)], [index, index % 13], resets=1)
    rows = [indices("uniform", 100_000, 500_000), normal((500_000, 64))]
    yield Work("rows in an inner loop", bodies.rows_in_a_loop, 500_000, [np.zeros((100_000, 64), "f4")], rows, sums)
    yield Work("rows by divmod", bodies.rows_by_divmod, 500_000 * 64, [np.zeros((100_000, 64), "f4")], rows, sums)
    yield Work("four updates each", bodies.four_each, MANY // 4, [np.zeros(10_000, "f4")], [index, values], sums)
    outputs, points = [np.zeros((32, 8)), np.zeros(32, int)], random.random((500_000, 8))
    yield Work(
        "k-means, 32 centres of 8", bodies.k_means, len(points), outputs, [points, points[:32].copy()], {0: SUM, 1: SUM}
    )
    nodes = 1_000_000
    sources, targets = np.sort(indices("uniform", nodes, MANY)), (nodes * random.random(MANY) ** 3).astype(int)
    inputs = [random.random(nodes), np.searchsorted(sources, np.arange(nodes + 1)), random.permutation(nodes)[targets]]
    yield Work("PageRank push", bodies.page_rank, nodes, [np.zeros(nodes)], inputs, sums)
    inputs = [inputs[0], sources, inputs[2], random.random(MANY)]
    yield Work("shortest paths, one round", bodies.relax, MANY, [np.full(nodes, np.inf)], inputs, {0: LEAST}, resets=1)
    inputs = [random.uniform(3, 509, (400_000, 2)), random.random(400_000)]
    yield Work("gridding, 5 x 5 Gaussian", bodies.gridding, 400_000, [np.zeros((512, 512))], inputs, sums)
    mesh = _mesh(1000, random)
    yield Work("finite-element assembly", bodies.assemble, len(mesh[0]), [np.zeros(nodes)], mesh, sums)
    first = np.repeat(np.arange(100_000), 30)
    inputs = [random.uniform(0, 3, (100_000, 3)), first, (first + random.integers(1, 2000, len(first))) % 100_000]
    yield Work("pair forces", bodies.pair_forces, len(first), [np.zeros((100_000, 3))], inputs, sums)
    yield Work(
        "gravity, all pairs",
        bodies.gravity,
        3000,
        [np.zeros((3000, 2))],
        [random.random((3000, 2)), random.random(3000)],
        {},
    )
    yield Work("Monte Carlo tally", bodies.tally, 300_000, [np.zeros(200)], [1], sums, noise=0.05)
    points = (normal((MANY // 2, 3), float) + np.array([0, 0, 2]),)
    yield Work(
        "depth buffer", bodies.depth_buffer, MANY // 2, [np.full((768, 1024), np.inf)], [*points], {0: LEAST}, resets=1
    )
    yield Work(
        "map of exp and sin", bodies.wave, MANY // 4, [np.zeros(MANY // 4)], [values[: MANY // 4].astype(float)], {}
    )


def kernel_of(body: Any) -> fa.Kernel:
    return fa.kernel(lambda *arguments: body(fa.global_id(), *arguments))


def contest(work: Work) -> Row:
    kernel, loop, contestants, results = kernel_of(work.body), loop_of(work.body), {}, {}
    makers = {
        "plain loop": lambda arguments: partial(loop, 0, work.size, *arguments),
        "fetchadd": lambda arguments: partial(kernel.launch, work.size, *arguments),
    }
    if work.private is not None:
        makers["threads"] = partial(on_threads, work.body, work.size, private=work.private)
    for name, tool in (("Taichi", in_taichi), ("Warp", in_warp)):
        if hasattr(tool, work.body.__name__):
            makers[name] = partial(tool.launcher, work.body.__name__, work.size)
    if "Warp" in makers and not work.noise:
        in_scalars = kernel_of(getattr(scalars, work.body.__name__))
        makers["scalars"] = lambda arguments: partial(in_scalars.launch, work.size, *arguments)
    for name, make in makers.items():
        outputs = [each.copy() for each in work.outputs]
        launch = make([*outputs, *work.inputs])

        def run(launch: Any = launch, outputs: Any = outputs) -> None:
            for each, start in zip(outputs[: work.resets], work.outputs, strict=False):
                each[...] = start
            launch()

        run()
        contestants[name], results[name] = run, work.summary(*outputs)
        for result, expected in zip(results[name], results["plain loop"], strict=True):
            share = work.noise or {"float32": 1e-4, "float64": 1e-9}.get(expected.dtype.name, 0)
            scale = abs(expected[np.isfinite(expected)]).max() * share
            with np.errstate(invalid="ignore"):
                check(f"{name} on {work.name}", result, expected, scale)
    times = best_times(contestants)
    ours = times.pop("fetchadd")
    note = f"{times['plain loop'] / ours:.2f}x the plain loop"
    if "scalars" in times:
        note += f", {times.pop('scalars') / ours:.2f}x our own in scalars"
    return Row(work.name, ours, times, note=note)


def run() -> Iterator[Row]:
    """`WORKLOADS=rows,hash` runs just those with such a word in their name."""
    rows, words = [], os.environ.get("WORKLOADS", "").split(",")
    for work in works():
        if any(word in work.name for word in words):
            rows.append(contest(work))
            yield rows[-1]
    yield from averages(rows, 1.5)
    yield Row("least, over the plain loop", min(row.peers["plain loop"] / row.ours for row in rows), {}, None, "x")
