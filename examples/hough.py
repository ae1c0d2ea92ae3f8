"""Finds the straight lines in a photograph: each edge pixel votes for every line that passes through it."""

import math
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from skimage import data, feature, transform

import fetchadd as fa


@fa.kernel
def vote(votes: Any, xs: Any, ys: Any, cosines: Any, sines: Any) -> None:
    angle, pixel = fa.global_id(0), fa.global_id(1)
    distance = cosines[angle] * xs[pixel] + sines[angle] * ys[pixel]
    nearest = int(distance + math.copysign(0.5, distance))
    fa.atomic.add(votes, (angle, nearest + votes.shape[1] // 2), 1)


def hough(edges: Any, angles: Any, device: Any = None) -> Any:
    ys, xs = np.array(np.nonzero(edges), float)
    votes = np.zeros((len(angles), 2 * math.ceil(math.hypot(*edges.shape)) + 1), np.int32)
    vote.launch((len(angles), len(xs)), votes, xs, ys, np.cos(angles), np.sin(angles), device=device)
    return votes.T


def run(device: Any = None, step: int = 1) -> tuple[Any, Any, Any]:
    photograph = data.camera()[::step, ::step]
    edges, angles = feature.canny(photograph, 1.5), np.linspace(-np.pi / 2, np.pi / 2, 720 // step**2 + 3, False)
    np.testing.assert_array_equal(hough(edges, angles, device), transform.hough_line(edges, angles)[0])
    return photograph, edges, angles


def milliseconds(function: Callable[[], Any]) -> float:
    return 1e3 * min(timeit.repeat(function, number=1, repeat=10))


def main() -> None:
    photograph, edges, angles = run()
    print(f"{edges.sum() * len(angles):,} votes, all equal to scikit-image's")
    print(f"fetchadd     {milliseconds(lambda: hough(edges, angles)):6.1f} ms")
    print(f"scikit-image {milliseconds(lambda: transform.hough_line(edges, angles)):6.1f} ms")
    votes = hough(edges, angles)
    distances = np.arange(len(votes)) - len(votes) // 2
    axes = (figure := Figure(figsize=(6, 6))).add_axes((0, 0, 1, 1))
    axes.imshow(photograph, cmap="gray")
    axes.autoscale(False)
    for _, angle, distance in zip(*transform.hough_line_peaks(votes, angles, distances, num_peaks=8), strict=True):
        x, y = distance * np.cos(angle), distance * np.sin(angle)
        axes.axline((x, y), (x - np.sin(angle), y + np.cos(angle)), color="red", linewidth=1)
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/hough.png")
    print("The lines are drawn in output/hough.png")


if __name__ == "__main__":
    main()
