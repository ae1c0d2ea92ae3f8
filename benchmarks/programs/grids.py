"""Programs on grids: each step is one or more stencils."""

import numpy as np

import fetchadd as fa
from benchmarks.programs.running import Program, as_loops, beside_numba


@fa.kernel
def relax(new, old):
    i, j = fa.global_ids()
    if 0 < i < old.shape[0] - 1 and 0 < j < old.shape[1] - 1:
        new[i, j] = 0.25 * (old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1])


@fa.kernel
def relax_inside(new, old):
    i, j = fa.global_ids()
    new[i + 1, j + 1] = 0.25 * (old[i, j + 1] + old[i + 2, j + 1] + old[i + 1, j] + old[i + 1, j + 2])


def heat(side=350, sweeps=400):
    def program(run):
        old = np.zeros((side, side))
        old[0], old[1:] = 1, 0.5
        new = old.copy()
        for _ in range(sweeps):
            run(relax, old.shape, new, old)
            old, new = new, old
        return old

    def inside(flags):  # Numba's users loop over the interior, and need no guard
        return lambda size, *arrays: as_loops(relax_inside, flags)((side - 2, side - 2), *arrays)

    return beside_numba(program, {relax: inside})


def clamped(field, i, j):
    return field[min(max(i, 0), field.shape[0] - 1), min(max(j, 0), field.shape[1] - 1)]


@fa.kernel
def advect(new, old, u, v, dt):
    i, j = fa.global_ids()
    y = min(max(i - dt * u[i, j], 0.0), old.shape[0] - 1.001)
    x = min(max(j - dt * v[i, j], 0.0), old.shape[1] - 1.001)
    a, b = int(y), int(x)
    s, t = y - a, x - b
    new[i, j] = (1 - s) * ((1 - t) * old[a, b] + t * old[a, b + 1]) + s * (
        (1 - t) * old[a + 1, b] + t * old[a + 1, b + 1]
    )


@fa.kernel
def divergence(div, u, v):
    i, j = fa.global_ids()
    div[i, j] = 0.5 * (clamped(u, i + 1, j) - clamped(u, i - 1, j) + clamped(v, i, j + 1) - clamped(v, i, j - 1))


@fa.kernel
def pressure(new, p, div):
    i, j = fa.global_ids()
    around = clamped(p, i - 1, j) + clamped(p, i + 1, j) + clamped(p, i, j - 1) + clamped(p, i, j + 1)
    new[i, j] = 0.25 * (around - div[i, j])


@fa.kernel
def project(u, v, p):
    i, j = fa.global_ids()
    u[i, j] -= 0.5 * (clamped(p, i + 1, j) - clamped(p, i - 1, j))
    v[i, j] -= 0.5 * (clamped(p, i, j + 1) - clamped(p, i, j - 1))


def smoke(side=512, steps=6, sweeps=30):
    y, x = np.indices((side, side)) / side
    start = [np.sin(6 * x) + y, np.cos(5 * y) * x, np.exp(-40 * ((x - 0.5) ** 2 + (y - 0.5) ** 2))]

    def program(run):
        fields = [each.copy() for each in start]
        div, p, q, *moved = np.zeros((6, side, side))
        for _ in range(steps):
            for new, old in zip(moved, fields, strict=True):
                run(advect, p.shape, new, old, fields[0], fields[1], 2.0)
            fields, moved = moved, fields
            run(divergence, p.shape, div, fields[0], fields[1])
            for _ in range(sweeps):
                run(pressure, p.shape, q, p, div)
                p, q = q, p
            run(project, p.shape, fields[0], fields[1], p)
        return fields[2]

    return beside_numba(program)


def wrap(k, n):
    return k % n


def wrap_in_numba(k, n):
    """What a user who tunes writes, since `%` divides."""
    return k + n if k < 0 else k - n if k >= n else k


def laplacian(a, i, j):
    n, m = a.shape
    return a[wrap(i - 1, n), j] + a[wrap(i + 1, n), j] + a[i, wrap(j - 1, m)] + a[i, wrap(j + 1, m)] - 4 * a[i, j]


@fa.kernel
def react(next_u, next_v, u, v, feed, kill):
    i, j = fa.global_ids()
    made = u[i, j] * v[i, j] * v[i, j]
    next_u[i, j] = u[i, j] + 0.16 * laplacian(u, i, j) - made + feed * (1 - u[i, j])
    next_v[i, j] = v[i, j] + 0.08 * laplacian(v, i, j) + made - (feed + kill) * v[i, j]


def patterns(side=256, steps=200):
    start = np.random.default_rng(0).random((2, side, side)) * [[[0.2]], [[0.1]]] + [[[0.6]], [[0.2]]]

    def program(run):
        (u, v), (next_u, next_v) = start.copy(), start.copy()
        for _ in range(steps):
            run(react, u.shape, next_u, next_v, u, v, 0.035, 0.06)
            u, v, next_u, next_v = next_u, next_v, u, v
        return v

    return beside_numba(program)


@fa.kernel
def generation(new, cells):
    i, j = fa.global_ids()
    n, m = cells.shape
    alive = 0
    for a in range(-1, 2):
        for b in range(-1, 2):
            alive += cells[wrap(i + a, n), wrap(j + b, m)]
    new[i, j] = alive == 3 or (alive == 4 and cells[i, j] == 1)


def life(side=600, steps=30):
    start = (np.random.default_rng(0).random((side, side)) < 0.3).astype(np.uint8)

    def program(run):
        cells, new = start.copy(), start.copy()
        for _ in range(steps):
            run(generation, cells.shape, new, cells)
            cells, new = new, cells
        return cells.astype(int)

    return beside_numba(program)


DOWN = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
RIGHT = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1])
WEIGHTS = np.array([16, 4, 4, 4, 4, 1, 1, 1, 1]) / 36


@fa.kernel
def collide_and_stream(new, f, omega):
    i, j = fa.global_ids()
    n, m = f.shape[1], f.shape[2]
    density = u = v = 0.0
    for k in range(9):
        density += f[k, i, j]
        u += DOWN[k] * f[k, i, j]
        v += RIGHT[k] * f[k, i, j]
    u, v = u / density, v / density
    for k in range(9):
        along = 3 * (DOWN[k] * u + RIGHT[k] * v)
        rest = WEIGHTS[k] * density * (1 + along + 0.5 * along * along - 1.5 * (u * u + v * v))
        new[k, wrap(i + DOWN[k], n), wrap(j + RIGHT[k], m)] = f[k, i, j] + omega * (rest - f[k, i, j])


def boltzmann(rows=200, columns=400, steps=50):
    start = WEIGHTS[:, None, None] * (1 + 0.1 * np.random.default_rng(0).random((9, rows, columns)))

    def program(run):
        f, new = start.copy(), start.copy()
        for _ in range(steps):
            run(collide_and_stream, (rows, columns), new, f, 1.2)
            f, new = new, f
        return f

    return beside_numba(program)


@fa.kernel
def smooth(out, image, spread):
    i, j = fa.global_ids()
    total = weights = 0.0
    for a in range(max(i - 2, 0), min(i + 3, image.shape[0])):
        for b in range(max(j - 2, 0), min(j + 3, image.shape[1])):
            weight = np.exp(-((image[a, b] - image[i, j]) ** 2) / spread - ((a - i) ** 2 + (b - j) ** 2) / 8)
            total += weight * image[a, b]
            weights += weight
    out[i, j] = total / weights


def denoise(side=400, passes=3):
    start = np.random.default_rng(0).random((side, side))

    def program(run):
        image, out = start.copy(), start.copy()
        for _ in range(passes):
            run(smooth, image.shape, out, image, 0.1)
            image, out = out, image
        return image

    return beside_numba(program)


PROGRAMS = (
    Program("heat, Jacobi sweeps of 350^2", heat),
    Program("smoke, stable fluids on 512^2", smoke),
    Program("reaction and diffusion, periodic 256^2", patterns),
    Program("game of life, periodic 600^2", life),
    Program("lattice Boltzmann, 200 x 400", boltzmann),
    Program("bilateral filter, 400^2", denoise),
)
