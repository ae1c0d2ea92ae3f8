"""Draws where the points that escape from the Mandelbrot set go on their way, with one plain loop."""

import time
from pathlib import Path

import numpy as np
from matplotlib.image import imsave

import fetchadd as fa


@fa.parallel
def buddhabrot(points, size, limit):
    image = np.zeros((size, size), int)
    for c in points:
        z, steps = c, 0
        while steps < limit and z.real**2 + z.imag**2 < 4:
            z, steps = z * z + c, steps + 1
        if steps < limit:
            z = c
            for _ in range(steps):
                image[int((z.real + 2) * size / 4), int((z.imag + 2) * size / 4)] += 1
                z = z * z + c
    return image


def timed(function, *args):
    start = time.perf_counter()
    return function(*args), time.perf_counter() - start


if __name__ == "__main__":
    points = np.random.default_rng(0).uniform(-2, 2, (8_000_000, 2)).view(complex)[:, 0]
    sample, in_python = timed(buddhabrot.__wrapped__, points[:40_000], 800, 200)
    np.testing.assert_array_equal(buddhabrot(points[:40_000], 800, 200), sample)
    print(f"It agrees with plain Python, which would take {in_python * len(points) / 40_000:.0f} s for all the points")
    layers = [timed(buddhabrot, points, 800, limit) for limit in (2000, 200, 30)]
    print(f"fetchadd takes {layers[1][1]:.2f} s; see output/buddhabrot.png")
    colours = np.dstack([(each - np.median(each)) / np.quantile(each, 0.998) for each, _ in layers])
    Path("output").mkdir(exist_ok=True)
    imsave("output/buddhabrot.png", colours[110:590, 100:700].clip(0, 1) ** 1.2)
