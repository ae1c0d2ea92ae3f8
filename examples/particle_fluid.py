"""A dam breaks: smoothed-particle hydrodynamics as two plain loops over each particle's neighbours."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import fetchadd as fa

RADIUS, TANK, STEP = 2.2, np.array([170.0, 95.0]), 0.02  # in spacings of the particles
REST, STIFFNESS, VISCOSITY, GRAVITY = 2.75, 60.0, 0.8, np.array([0.0, -0.1])


@fa.parallel
def step(x, v):
    cells = fa.Cells(x, RADIUS)
    pressure, force = np.zeros(len(x)), np.zeros_like(x)
    for i in range(len(x)):
        density = 0.0
        for _, d in cells.near(x[i]):
            density += (1 - np.sqrt(d @ d) / RADIUS) ** 2
        pressure[i] = STIFFNESS * max(density - REST, 0.0)
    for i in range(len(x)):
        for j, d in cells.near(x[i]):
            if j != i:
                distance = np.sqrt(d @ d) + 1e-9
                weight, direction = 1 - distance / RADIUS, d / distance
                closing = max((v[i] - v[j]) @ direction, 0.0)
                force[i] -= weight * (weight * (pressure[i] + pressure[j]) / 2 + VISCOSITY * closing) * direction
    walls = STIFFNESS * (np.clip(x, 0, TANK) - x)
    v += STEP * (force + walls + GRAVITY)
    x += STEP * v


def column(width, height):
    x = np.array([*np.ndindex(width, height)], float)
    return x + np.random.default_rng(0).uniform(0, 0.1, x.shape), np.zeros_like(x)


if __name__ == "__main__":
    compiled, plain = column(8, 8), column(8, 8)
    for _ in range(3):
        step(*compiled)
        step.__wrapped__(*plain)
    np.testing.assert_allclose(compiled, plain, atol=1e-12)
    x, v = column(50, 70)
    figure = Figure((8, 4.5), layout="constrained")
    for panel in figure.subplots(2, 2).flat:
        for _ in range(1100):
            step(x, v)
        panel.scatter(*x.T, c=np.linalg.norm(v, axis=1), s=2, cmap="turbo", vmin=0, vmax=5)
        panel.set(xlim=(-2, TANK[0] + 2), ylim=(-2, TANK[1]), xticks=[], yticks=[], aspect=1)
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/particle_fluid.png")
    print("It agrees with plain Python; see output/particle_fluid.png")
