"""Spreads each particle's mass over the four nearest cells of a grid, and draws the spiral that they form."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import image

import fetchadd as fa

CELLS = 512


@fa.kernel
def deposit(grid: Any, xs: Any, ys: Any, mass: Any) -> None:
    i = fa.global_id()
    left, top = np.floor(xs[i]), np.floor(ys[i])
    dx, dy = xs[i] - left, ys[i] - top
    for row, share in ((int(top), mass[i] * (1 - dy)), (int(top) + 1, mass[i] * dy)):
        fa.atomic.add(grid, (row, int(left)), (share * (1 - dx), share * dx))


def run(device: Any = None, step: int = 1) -> Any:
    count, random = 2_000_000 // step**3 + 100, np.random.default_rng(0)
    radius = random.gamma(2, 0.15, count) % 1
    angle = 3 * np.log(radius + 0.05) + np.pi * random.integers(0, 2, count) + random.normal(0, 0.4, count)
    xs, ys = (np.array([np.cos(angle), np.sin(angle)]) * radius * (CELLS / 2 - 2) + CELLS / 2).astype(np.float32)
    grid, mass = np.zeros((CELLS, CELLS), np.float32), random.random(count, np.float32)
    deposit.launch(count, grid, xs, ys, mass, device=device)
    expected = np.zeros(grid.shape)
    for row, column in np.ndindex(2, 2):
        y, x = np.floor(ys) + row, np.floor(xs) + column
        np.add.at(expected, (y.astype(int), x.astype(int)), mass * (1 - abs(y - ys)) * (1 - abs(x - xs)))
    np.testing.assert_allclose(grid, expected, 1e-4, 1e-5)
    return grid


if __name__ == "__main__":
    Path("output").mkdir(exist_ok=True)
    image.imsave("output/cloud_in_cell.png", np.log1p(run()), cmap="magma")
    print("np.add.at agrees. The density is drawn in output/cloud_in_cell.png")
