"""Throws a snowball and drops a block of jelly: particles carry the material, and a grid gathers their momentum."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import fetchadd as fa

CELLS, DT, STIFFNESS, GRAVITY = 48, 0.02, 120.0, np.array([0, 0, -0.3])


@dataclass
class Particles:
    x: np.ndarray  # in cells
    v: np.ndarray
    affine: np.ndarray  # how the velocity varies around each particle
    deformation: np.ndarray
    packing: np.ndarray  # the volume that is left after lasting compression
    is_snow: np.ndarray


def nodes(x):
    """Yields each of the 27 nodes around a point, with its weight and the way to it."""
    base = (x - 0.5).astype(int)
    f = x - base
    w = np.array([0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2])
    for i, j, k in np.ndindex(3, 3, 3):
        offset = np.array([i, j, k])
        yield base + offset, w[i, 0] * w[j, 1] * w[k, 2], offset - f


def stress(body, p):
    F = (np.eye(3) + DT * body.affine[p]) @ body.deformation[p]
    u, stretch, vt = np.linalg.svd(F)
    stiffness = STIFFNESS
    if body.is_snow[p]:  # it yields past a small strain, and hardens as it is packed
        elastic = np.clip(stretch, 0.975, 1.0075)
        body.packing[p] = np.clip(body.packing[p] * (stretch / elastic).prod(), 0.6, 20)
        stretch, F = elastic, u * elastic @ vt
        stiffness *= min(np.exp(10 * (1 - body.packing[p])), 3)
    body.deformation[p], volume = F, stretch.prod()
    return stiffness * (2 * (F - u @ vt) @ F.T + volume * (volume - 1) * np.eye(3))


@fa.kernel
def to_grid(momentum, mass, body):
    p = fa.global_id()
    affine = body.affine[p] - 4 * DT * stress(body, p)
    for node, weight, way in nodes(body.x[p]):
        momentum[tuple(node)] += weight * (body.v[p] + affine @ way)
        mass[tuple(node)] += weight


@fa.kernel
def to_particles(body, momentum, mass):
    p = fa.global_id()
    v, affine = np.zeros(3), np.zeros((3, 3))
    for node, weight, way in nodes(body.x[p]):
        speed = momentum[tuple(node)] / max(mass[tuple(node)], 1e-30) + DT * GRAVITY
        speed[((node < 3) & (speed < 0)) | ((node > CELLS - 4) & (speed > 0))] = 0  # walls
        v += weight * speed
        affine += 4 * weight * np.outer(speed, way)
    body.v[p], body.affine[p] = v, affine
    body.x[p] += DT * v


def run(device=None, step=1):
    block = np.random.default_rng(0).uniform(-5, 5, (4000 // step**2, 3))
    ball = block[np.linalg.norm(block, axis=1) < 5]
    x = np.vstack((ball + np.array([22, 24, 30]), block * 0.8 + np.array([12, 24, 16])))
    is_snow, identities = np.arange(len(x)) < len(ball), np.tile(np.eye(3), (len(x), 1, 1))
    body = Particles(x, np.outer(is_snow, [4.0, 0, 0]), 0 * identities, identities, np.ones(len(x)), is_snow)
    frames = []
    for k in range(1000 // step**2):
        momentum, mass, before = np.zeros((CELLS,) * 3 + (3,)), np.zeros((CELLS,) * 3), body.v.sum(0)
        to_grid.launch(len(x), momentum, mass, body, device=device)
        found = [mass.sum(), *(np.ones(mass.size) @ momentum.reshape(-1, 3))]
        np.testing.assert_allclose(found, [len(x), *before], atol=1e-6)
        to_particles.launch(len(x), body, momentum, mass, device=device)
        frames += [(x.copy(), is_snow)] * (k % 200 == 199)
    assert np.isfinite(x).all() and body.v[:, 2].any()
    return frames


if __name__ == "__main__":
    figure = Figure(figsize=(15, 3), layout="tight")
    for axes, (x, is_snow) in zip(figure.subplots(1, 5), run(), strict=True):
        axes.scatter(x[:, 0], x[:, 2], 2, np.where(is_snow, "lightsteelblue", "crimson"))
        axes.set(xlim=(0, CELLS), ylim=(0, CELLS), xticks=[], yticks=[], aspect=1)
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/material_points.png")
    print("At every step the grid agrees with the particles on mass and momentum; see output/material_points.png")
