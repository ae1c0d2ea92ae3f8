"""Shines a beam into tissue with a dark ball in it, and tallies where the light is absorbed."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

import fetchadd as fa


class Tissue(NamedTuple):
    free_path: float = 0.03  # cm
    forwardness: float = 0.9  # the mean cosine of a turn
    absorption: float = 0.01  # of a photon's weight, at each turn

    def absorbs(self, position: Any) -> float:
        return 0.4 if np.linalg.norm(position - BALL) < 0.25 else self.absorption


BALL = np.array([0.3, 0.0, 0.7])


def turned(direction: Any, g: float, rng: Any) -> Any:
    """By Henyey and Greenstein's law."""
    cosine = (1 + g * g - ((1 - g * g) / (1 + g * rng.uniform(-1, 1))) ** 2) / (2 * g)
    angle = rng.uniform(0, 2 * math.pi)
    u = np.cross(direction, (1, 0, 0) if abs(direction[0]) < 0.7 else (0, 1, 0))
    u /= np.linalg.norm(u)
    across = math.cos(angle) * u + math.sin(angle) * np.cross(direction, u)
    return cosine * direction + math.sqrt(max(1 - cosine**2, 0)) * across


@fa.kernel
def shine(image: Any, escaped: Any, tissue: Tissue, seed: int) -> None:
    rng = fa.rng(seed)
    position, direction, weight = np.zeros(3), np.array([0.0, 0.0, 1.0]), 1.0
    while weight:
        position += rng.exponential(tissue.free_path) * direction
        x, y, depth = position
        if not (0 <= depth < 2 and abs(x) < 1):
            fa.atomic.add(escaped, 0, weight)
            return
        lost = weight * tissue.absorbs(position) if weight > 0.01 else weight
        pixel = np.minimum(np.array([depth, x + 1]) * len(image) / 2, len(image) - 1).astype(int)
        fa.atomic.add(image, (*pixel, int(abs(y) > 0.1)), lost)  # a thin slice, and the rest
        weight -= lost
        direction = turned(direction, tissue.forwardness, rng)


def run(device: Any = None, step: int = 1) -> Any:
    photons, image, escaped = 300_000 // step**3, np.zeros((200 // step, 200 // step, 2)), np.zeros(1)
    shine.launch(photons, image, escaped, Tissue(absorption=0.01 * step), seed=1, device=device)
    np.testing.assert_allclose(image.sum() + escaped[0], photons)
    return image[..., 0] / photons


if __name__ == "__main__":
    axes = (figure := Figure(figsize=(6, 6), layout="tight")).subplots()
    axes.imshow(run() + 1e-12, "inferno", LogNorm(1e-7), extent=(-1, 1, 2, 0))
    axes.set(xlabel="cm", ylabel="depth, cm")
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/photon_transport.png")
    print("The light absorbed and escaped agrees with the light sent in; see output/photon_transport.png")
