"""A billion values that Dask generates chunk by chunk, beside Dask's own functions."""

import tracemalloc
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np

import fetchadd as fa
from benchmarks.timing import Row, best_times, race

COUNT, CHUNK = 1_000_000_000, 4_000_000


def _peak_memory(result: Any) -> float:
    tracemalloc.start()
    result.compute()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def run() -> Iterator[Row]:
    random = da.random.default_rng(0)
    reals, whole = random.random(COUNT, chunks=CHUNK), random.integers(0, 256, COUNT, np.uint8, chunks=CHUNK)
    for work, data, ours, theirs in (
        (
            "histogram of float64, 1,000 bins",
            reals,
            lambda x: fa.histogram(x, 1000, (0, 1))[0],
            da.histogram(reals, 1000, (0, 1))[0],
        ),
        ("bincount of bytes", whole, fa.bincount, da.bincount(whole, minlength=256)),
    ):
        row = race(work, ours(data).compute, {"Dask": theirs.compute}, theirs.compute(), 2)
        alone = best_times({"": data.map_blocks(lambda block: block[:1], chunks=(1,)).compute}, rounds=1)[""]
        small, large = (_peak_memory(ours(data[:count])) for count in (COUNT // 10, COUNT))
        yield replace(
            row, note=f"generating: {alone * 1e3:.0f}; peak memory {small:.0f} MB for a tenth, {large:.0f} MB for all"
        )
