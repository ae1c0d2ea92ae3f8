"""Programs on particles: all pairs, neighbours in cells, and deposits on a grid."""

import numba
import numpy as np

import fetchadd as fa
from benchmarks.programs.running import Program, beside_numba, on_one_thread, tuned


@fa.kernel(fastmath=True)
def attract(v, x, mass, dt):
    i = fa.global_id()
    ax = ay = az = 0.0
    for j in range(len(x)):
        dx, dy, dz = x[j, 0] - x[i, 0], x[j, 1] - x[i, 1], x[j, 2] - x[i, 2]
        pull = mass[j] * (dx * dx + dy * dy + dz * dz + 0.01) ** -1.5
        ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
    v[i, 0] += dt * ax
    v[i, 1] += dt * ay
    v[i, 2] += dt * az


def _attract_in_numba(flags):
    """With roots in place of the power, and each coordinate in a row of its own, so that it runs in vectors."""

    @tuned(**flags._asdict())
    def loop(count, v, positions, mass, dt):
        x, y, z = positions[:, 0].copy(), positions[:, 1].copy(), positions[:, 2].copy()
        for i in numba.prange(count):
            ax = ay = az = 0.0
            for j in range(count):
                dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
                r2 = dx * dx + dy * dy + dz * dz + 0.01
                pull = mass[j] / (r2 * np.sqrt(r2))
                ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
            v[i, 0], v[i, 1], v[i, 2] = v[i, 0] + dt * ax, v[i, 1] + dt * ay, v[i, 2] + dt * az

    return loop


def gravity(count=3000, steps=5):
    random = np.random.default_rng(0)
    start, mass = random.normal(size=(count, 3)), random.random(count) / count

    def program(run):
        x, v = start.copy(), np.zeros((count, 3))
        for _ in range(steps):
            run(attract, count, v, x, mass, 0.01)
            x += 0.01 * v
        return v

    return beside_numba(program, {attract: _attract_in_numba})


RADIUS = 1.0  # of a particle's reach, and the side of a cell


@fa.kernel
def count_cells(starts, cell, x, cells):
    i = fa.global_id()
    cell[i] = int(x[i, 0] / RADIUS) * cells + int(x[i, 1] / RADIUS)
    starts[cell[i] + 1] += 1


@fa.kernel
def fill_cells(order, filled, cell):
    i = fa.global_id()
    k = filled[cell[i]]
    filled[cell[i]] += 1
    order[k] = i


@fa.kernel
def crowding(push, x, order, starts, cells):
    i = fa.global_id()
    row, column = int(x[i, 0] / RADIUS), int(x[i, 1] / RADIUS)
    density = slope = 0.0
    for a in range(max(row - 1, 0), min(row + 2, cells)):
        for b in range(max(column - 1, 0), min(column + 2, cells)):
            for k in range(starts[a * cells + b], starts[a * cells + b + 1]):
                j = order[k]
                r2 = (x[i, 0] - x[j, 0]) ** 2 + (x[i, 1] - x[j, 1]) ** 2
                if r2 < RADIUS**2:
                    density += (RADIUS**2 - r2) ** 3
                    slope += (RADIUS - np.sqrt(r2)) ** 4
    push[i] = (density - 4.0) / (slope + 100.0)


@fa.kernel
def separate(moved, x, push, order, starts, cells):
    i = fa.global_id()
    row, column = int(x[i, 0] / RADIUS), int(x[i, 1] / RADIUS)
    down = right = 0.0
    for a in range(max(row - 1, 0), min(row + 2, cells)):
        for b in range(max(column - 1, 0), min(column + 2, cells)):
            for k in range(starts[a * cells + b], starts[a * cells + b + 1]):
                j = order[k]
                dy, dx = x[i, 0] - x[j, 0], x[i, 1] - x[j, 1]
                r = np.sqrt(dy * dy + dx * dx)
                if 0 < r < RADIUS:
                    force = (push[i] + push[j]) * (RADIUS - r) ** 2 / r
                    down, right = down + force * dy, right + force * dx
    moved[i, 0] = min(max(x[i, 0] + down, 0.0), cells * RADIUS - 1e-6)
    moved[i, 1] = min(max(x[i, 1] + right, 0.0), cells * RADIUS - 1e-6)


def liquid(count=20_000, cells=64, steps=4):
    start = np.random.default_rng(0).random((count, 2)) * cells * RADIUS

    def program(run):
        x, moved, push, (cell, order) = start.copy(), start.copy(), np.zeros(count), np.zeros((2, count), int)
        for _ in range(steps):
            starts = np.zeros(cells * cells + 1, int)
            run(count_cells, count, starts, cell, x, cells)
            starts = starts.cumsum()
            run(fill_cells, count, order, starts.copy(), cell)
            for _ in range(2):
                run(crowding, count, push, x, order, starts, cells)
                run(separate, count, moved, x, push, order, starts, cells)
                x, moved = moved, x
        return x

    return beside_numba(program, {each: on_one_thread(each) for each in (count_cells, fill_cells)})


DT, STIFFNESS = 2e-4, 400.0


@fa.kernel
def to_grid(momentum, mass, x, v, affine, volume):
    p, dx = fa.global_id(), 1 / len(mass)
    base = (x[p] / dx - 0.5).astype(np.int64)
    f = x[p] / dx - base
    w = [0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2]
    force = affine[p] - np.eye(2) * DT * 4 * STIFFNESS * (volume[p] - 1) / dx**2
    for a, b in np.ndindex(3, 3):
        weight = w[a][0] * w[b][1]
        momentum[base[0] + a, base[1] + b] += weight * (v[p] + force @ ((np.array([a, b]) - f) * dx))
        mass[base[0] + a, base[1] + b] += weight


@fa.kernel
def on_grid(momentum, mass):
    i, j = fa.global_ids()
    if mass[i, j] > 0:
        down, right = momentum[i, j, 0] / mass[i, j] + DT * 9.8, momentum[i, j, 1] / mass[i, j]
        momentum[i, j, 0] = 0 if (i < 3 and down < 0) or (i > len(mass) - 3 and down > 0) else down
        momentum[i, j, 1] = 0 if (j < 3 and right < 0) or (j > len(mass) - 3 and right > 0) else right


@fa.kernel
def to_points(x, v, affine, volume, speeds):
    p, dx = fa.global_id(), 1 / len(speeds)
    base = (x[p] / dx - 0.5).astype(np.int64)
    f = x[p] / dx - base
    w = [0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2]
    speed, shear = np.zeros(2), np.zeros((2, 2))
    for a, b in np.ndindex(3, 3):
        part = w[a][0] * w[b][1] * speeds[base[0] + a, base[1] + b]
        speed += part
        shear += 4 / dx * np.outer(part, np.array([a, b]) - f)
    v[p], affine[p] = speed, shear
    x[p] += DT * speed
    volume[p] *= 1 + DT * np.trace(shear)


@tuned
def _splines(position):
    base = int(position - 0.5)
    f = position - base
    return base, f, (0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2)


def _to_grid_in_numba(flags):
    """Each thread has a copy of the grid."""
    parts = numba.get_num_threads() if flags.parallel else 1

    @tuned(**flags._asdict())
    def deposit(count, momentum, mass, x, v, affine, volume):
        side = len(mass)
        dx, copies = 1 / side, np.empty((parts, side, side, 3))
        for part in numba.prange(parts):
            own = copies[part]
            own[:] = 0
            for p in range(count * part // parts, count * (part + 1) // parts):
                (row, fy, wy), (column, fx, wx) = _splines(x[p, 0] * side), _splines(x[p, 1] * side)
                stress = DT * 4 * STIFFNESS * (volume[p] - 1) / dx**2
                m00, m01, m10, m11 = (
                    affine[p, 0, 0] - stress,
                    affine[p, 0, 1],
                    affine[p, 1, 0],
                    affine[p, 1, 1] - stress,
                )
                v0, v1 = v[p, 0], v[p, 1]
                for a in range(3):
                    for b in range(3):
                        weight, down, right = wy[a] * wx[b], (a - fy) * dx, (b - fx) * dx
                        own[row + a, column + b, 0] += weight * (v0 + m00 * down + m01 * right)
                        own[row + a, column + b, 1] += weight * (v1 + m10 * down + m11 * right)
                        own[row + a, column + b, 2] += weight
        for i in numba.prange(side):
            for part in range(parts):
                for j in range(side):
                    momentum[i, j, 0] += copies[part, i, j, 0]
                    momentum[i, j, 1] += copies[part, i, j, 1]
                    mass[i, j] += copies[part, i, j, 2]

    return deposit


def _to_points_in_numba(flags):
    @tuned(**flags._asdict())
    def gather(count, x, v, affine, volume, speeds):
        side = len(speeds)
        for p in numba.prange(count):
            (row, fy, wy), (column, fx, wx) = _splines(x[p, 0] * side), _splines(x[p, 1] * side)
            v0 = v1 = m00 = m01 = m10 = m11 = 0.0
            for a in range(3):
                for b in range(3):
                    weight = wy[a] * wx[b]
                    down, right = weight * speeds[row + a, column + b, 0], weight * speeds[row + a, column + b, 1]
                    v0, v1 = v0 + down, v1 + right
                    m00, m01 = m00 + 4 * side * down * (a - fy), m01 + 4 * side * down * (b - fx)
                    m10, m11 = m10 + 4 * side * right * (a - fy), m11 + 4 * side * right * (b - fx)
            v[p, 0], v[p, 1], x[p, 0], x[p, 1] = v0, v1, x[p, 0] + DT * v0, x[p, 1] + DT * v1
            affine[p, 0, 0], affine[p, 0, 1], affine[p, 1, 0], affine[p, 1, 1] = m00, m01, m10, m11
            volume[p] *= 1 + DT * (m00 + m11)

    return gather


def material_points(count=16_384, side=128, steps=60):
    start = np.random.default_rng(0).random((count, 2)) * 0.4 + [0.55, 0.2]

    def program(run):
        x, v, affine, volume = start.copy(), np.ones((count, 2)), np.zeros((count, 2, 2)), np.ones(count)
        momentum, mass = np.zeros((side, side, 2)), np.zeros((side, side))
        for _ in range(steps):
            momentum[:], mass[:] = 0, 0
            run(to_grid, count, momentum, mass, x, v, affine, volume)
            run(on_grid, mass.shape, momentum, mass)
            run(to_points, count, x, v, affine, volume, momentum)
        return x

    return beside_numba(program, {to_grid: _to_grid_in_numba, to_points: _to_points_in_numba})


PROGRAMS = (
    Program("gravity, all pairs of 3,000", gravity),
    Program("position-based fluid, 20,000 in cells", liquid, 1e-6),
    Program("material points, 16,384 on 128^2", material_points, 1e-6),
)
