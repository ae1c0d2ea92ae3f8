"""Other sizes, types and shapes, where the library should never be the slower."""

import itertools
from collections.abc import Iterator

import numpy as np

import fetchadd as fa
from benchmarks import contests
from benchmarks.inputs import boxes, indices, normal
from benchmarks.timing import Row, best_times

MANY = 5_000_000


def _tiny() -> Iterator[Row]:
    out, index, values, (corners, scores) = (
        np.zeros(16, np.float32),
        indices("uniform", 16, 100),
        normal(100),
        boxes(25),
    )
    samples = itertools.cycle(normal((100, 100)))  # each with a range of its own
    calls = {
        "scatter_add": lambda: fa.scatter_add(out, index, values),
        "index_reduce": lambda: fa.index_reduce(out, index, values, "max"),
        "bincount": lambda: fa.bincount(index),
        "histogram": lambda: fa.histogram(next(samples)),
        "argwhere": lambda: fa.argwhere(index),
        "nms": lambda: fa.nms(corners, scores, 0.5),
    }
    for name, seconds in best_times(calls, 1000).items():
        yield Row(f"{name} on 100 elements", seconds, {}, 15e-6, "µs")


def run() -> Iterator[Row]:
    yield from _tiny()
    for count in (10_000, 100_000, 1_000_000):
        yield from (contests.scatter_add(count, slots, "uniform", 1) for slots in (256, 1 << 20))
        yield contests.bincount(count, 1000, np.int64, 1)
        yield contests.histogram(count, 1)
    for pattern in ("Zipf", "clustered", "sorted"):
        yield contests.scatter_add(4 * MANY, 1 << 24, pattern, 1)
    yield from (contests.scatter_add_of_new_lengths(count, 256) for count in (100_000, 1_000_000))
    yield from (contests.scatter_add_of_tensors(count, 256) for count in (10_000, 100_000, MANY))
    yield contests.scatter_add_of_tensors(500_000, 50_000, 64)
    yield contests.scatter_add(200_000_000, 1 << 16, "uniform", 1)
    yield contests.scatter_add(MANY, 1 << 16, "uniform", 1, index_type=np.int32)
    yield from (contests.scatter_add(MANY, 1 << 16, "uniform", 1, dtype) for dtype in (np.float64, np.float16))
    yield from (contests.scatter_reduce(MANY, 1 << 16, reduce) for reduce in ("amin", "amax", "mean"))
    yield from (contests.index_add(4 * MANY // width // 1000 * 1000, width, 20_000, 1) for width in (3, 16, 512))
    yield contests.bincount(MANY, 1 << 16, np.int32, 1, weighted=True)
    yield contests.histogram(MANY, 1, np.float32)
    yield contests.histogram(MANY, 1, weighted=True)
    yield contests.histogram(MANY, 1, uneven=True)
    yield from (contests.argwhere(side, density, 1) for side, density in ((100, 0.1), (4096, 0.001), (4096, 0.9)))
    yield contests.argwhere(4096, 0.1, 1, np.float32)
    yield contests.nms(300, 1, 80)
