"""Drops a block of jelly: particles carry the material, and a grid gathers their momentum at each step."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import fetchadd as fa


@dataclass
class Jelly:
    x: Any  # in cells
    v: Any
    affine: Any  # how the velocity varies around each particle
    deformation: Any
    dt: float = 0.02
    stiffness: float = 150.0
    gravity: tuple[float, float] = (0.0, -0.3)


def stencil(x: Any) -> Any:
    """The first of the 3 x 3 nodes around a particle, its place from there, and the weights on each axis."""
    base = (x - 0.5).astype(int)
    f = x - base
    return base, f, np.array([0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2])


@fa.kernel
def to_grid(momentum: Any, mass: Any, jelly: Jelly) -> None:
    p = fa.global_id()
    base, f, w = stencil(jelly.x[p])
    F = jelly.deformation[p]
    F[:] = (np.eye(2) + jelly.dt * jelly.affine[p]) @ F
    stress = jelly.stiffness * (F @ F.T + (np.log(np.linalg.det(F)) - 1) * np.eye(2))  # neo-Hookean
    affine = jelly.affine[p] - 4 * jelly.dt * stress
    for i, j in np.ndindex(3, 3):
        offset, weight = np.array([i, j]), w[i, 0] * w[j, 1]
        fa.atomic.add(momentum, tuple(base + offset), weight * (jelly.v[p] + affine @ (offset - f)))
        fa.atomic.add(mass, tuple(base + offset), weight)


@fa.kernel
def to_particles(jelly: Jelly, momentum: Any, mass: Any) -> None:
    p = fa.global_id()
    base, f, w = stencil(jelly.x[p])
    v, affine = np.zeros(2), np.zeros((2, 2))
    for i, j in np.ndindex(3, 3):
        offset, weight = np.array([i, j]), w[i, 0] * w[j, 1]
        node = base + offset
        speed = momentum[tuple(node)] / max(mass[tuple(node)], 1e-30) + jelly.dt * np.array(jelly.gravity)
        speed = np.where(((node < 3) & (speed < 0)) | ((node > len(mass) - 4) & (speed > 0)), 0, speed)  # walls
        v += weight * speed
        affine += 4 * weight * np.outer(speed, offset - f)
    jelly.v[p], jelly.affine[p] = v, affine
    jelly.x[p] += jelly.dt * v


def run(device: Any = None, step: int = 1) -> list[Any]:
    x = np.mgrid[-8 : 8 : step / 3, -8 : 8 : step / 3].reshape(2, -1).T @ [[0.9, 0.4], [-0.4, 0.9]] + (18, 40)
    jelly = Jelly(x, np.tile([1.0, 0], (len(x), 1)), np.zeros((len(x), 2, 2)), np.tile(np.eye(2), (len(x), 1, 1)))
    frames = []
    for k in range(1500 // step**2):
        momentum, mass, before = np.zeros((64, 64, 2)), np.zeros((64, 64)), jelly.v.sum(0)
        to_grid.launch(len(x), momentum, mass, jelly, device=device)
        np.testing.assert_allclose([mass.sum(), *momentum.sum((0, 1))], [len(x), *before], atol=1e-6)
        to_particles.launch(len(x), jelly, momentum, mass, device=device)
        frames += [(x.copy(), np.linalg.norm(jelly.v, axis=1))] * (k % 300 == 299)
    assert x[:, 1].mean() < 40
    return frames


if __name__ == "__main__":
    figure = Figure(figsize=(15, 3), layout="tight")
    for axes, (x, speed) in zip(figure.subplots(1, 5), run(), strict=True):
        axes.scatter(*x.T, 2, speed, vmin=0, vmax=4)
        axes.set(xlim=(0, 64), ylim=(0, 64), xticks=[], yticks=[], aspect=1)
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/material_points.png")
    print("At every step the grid agrees with the particles on mass and momentum; see output/material_points.png")
