"""The library, through its public calls, beside the fastest of the other libraries and a plain loop in Numba."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks import contests, timing
from benchmarks.kernels import COUNT
from benchmarks.timing import Row, averages

CHART = Path("output/speed.png")


def _rows() -> Iterator[Row]:
    for slots in (256, 1 << 16):
        for pattern in ("uniform", "Zipf"):
            yield contests.scatter_add(COUNT, slots, pattern, 1.7, loop=True)
    yield contests.scatter_add(COUNT, 1 << 16, "sorted", 6, loop=True)
    yield contests.scatter_add(COUNT, 1 << 24, "uniform", 1.7, loop=True)
    yield contests.index_add(1_000_000, 64, 100_000, 1.4)
    yield contests.bincount(50_000_000, 256, np.uint8, 2)
    yield contests.histogram(COUNT, 1.6)
    yield contests.argwhere(4096, 0.1, 4)
    yield contests.nms(20_000, 10)


def _draw(rows: list[Row]) -> None:
    axes = (figure := Figure(figsize=(8, 4), layout="constrained")).subplots()
    bars = axes.barh([row.work for row in rows], [row.ratio - 1 for row in rows], left=1, color="#2a6f97")
    axes.bar_label(
        bars, [f" {row.ratio:.1f}x {min(row.peers, key=row.peers.__getitem__).split()[0]}" for row in rows], size=9
    )
    axes.set(
        xscale="log",
        xlim=(1, 3 * max(row.ratio for row in rows)),
        xlabel="times as fast as the fastest peer",
    )
    axes.set_xticks([1, 2, 5, 10, 20], ["1", "2", "5", "10", "20"])
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    CHART.parent.mkdir(exist_ok=True)
    figure.savefig(CHART, dpi=100)


def run() -> Iterator[Row]:
    rows = []
    for row in _rows():
        rows.append(row)
        yield row
    if timing.WITH_PEERS:
        _draw(rows)
    yield from averages(rows, 3)
