"""Those of `bodies` that Numba would run slowly or not at all, as one writes them for Numba."""

import math

import numpy as np

import fetchadd as fa


def deposit(i, grid, x, mass):
    px, py, pz = x[i, 0] - 0.5, x[i, 1] - 0.5, x[i, 2] - 0.5
    bx, by, bz = int(px), int(py), int(pz)
    fx, fy, fz = px - bx + 0.5, py - by + 0.5, pz - bz + 0.5
    wx = (0.5 * (1.5 - fx) ** 2, 0.75 - (fx - 1) ** 2, 0.5 * (fx - 0.5) ** 2)
    wy = (0.5 * (1.5 - fy) ** 2, 0.75 - (fy - 1) ** 2, 0.5 * (fy - 0.5) ** 2)
    wz = (0.5 * (1.5 - fz) ** 2, 0.75 - (fz - 1) ** 2, 0.5 * (fz - 0.5) ** 2)
    for a in range(3):
        for b in range(3):
            for c in range(3):
                fa.atomic.add(grid, (bx + a, by + b, bz + c), mass[i] * wx[a] * wy[b] * wz[c])


def to_grid(i, momentum, mass, x, v, affine):
    px, py, pz = x[i, 0] - 0.5, x[i, 1] - 0.5, x[i, 2] - 0.5
    bx, by, bz = int(px), int(py), int(pz)
    fx, fy, fz = px - bx + 0.5, py - by + 0.5, pz - bz + 0.5
    wx = (0.5 * (1.5 - fx) ** 2, 0.75 - (fx - 1) ** 2, 0.5 * (fx - 0.5) ** 2)
    wy = (0.5 * (1.5 - fy) ** 2, 0.75 - (fy - 1) ** 2, 0.5 * (fy - 0.5) ** 2)
    wz = (0.5 * (1.5 - fz) ** 2, 0.75 - (fz - 1) ** 2, 0.5 * (fz - 0.5) ** 2)
    for a in range(3):
        for b in range(3):
            for c in range(3):
                weight, dx, dy, dz = wx[a] * wy[b] * wz[c], a - fx, b - fy, c - fz
                for k in range(3):
                    pushed = affine[i, k, 0] * dx + affine[i, k, 1] * dy + affine[i, k, 2] * dz
                    fa.atomic.add(momentum, (bx + a, by + b, bz + c, k), weight * (v[i, k] + pushed))
                fa.atomic.add(mass, (bx + a, by + b, bz + c), weight)


def gridding(i, grid, uv, signal):
    x, y = int(uv[i, 0]), int(uv[i, 1])
    for a in range(-2, 3):
        for b in range(-2, 3):
            weight = math.exp(-0.7 * ((x + a - uv[i, 0]) ** 2 + (y + b - uv[i, 1]) ** 2))
            fa.atomic.add(grid, (x + a, y + b), weight * signal[i])


def assemble(i, residual, triangles, nodes, u):
    a, b, c = triangles[i, 0], triangles[i, 1], triangles[i, 2]
    dx = (nodes[b, 1] - nodes[c, 1], nodes[c, 1] - nodes[a, 1], nodes[a, 1] - nodes[b, 1])
    dy = (nodes[c, 0] - nodes[b, 0], nodes[a, 0] - nodes[c, 0], nodes[b, 0] - nodes[a, 0])
    area = 0.5 * abs(dx[0] * dy[1] - dx[1] * dy[0])
    for r in range(3):
        total = 0.0
        for k in range(3):
            total += (dx[r] * dx[k] + dy[r] * dy[k]) / (4 * area) * u[triangles[i, k]]
        fa.atomic.add(residual, triangles[i, r], total)


def pair_forces(i, force, x, first, second):
    a, b = first[i], second[i]
    dx, dy, dz = x[a, 0] - x[b, 0], x[a, 1] - x[b, 1], x[a, 2] - x[b, 2]
    inverse = 1 / (dx * dx + dy * dy + dz * dz + 0.5)
    strength = 24 * inverse**4 * (2 * inverse**3 - 1)
    fa.atomic.add(force, (a, 0), strength * dx)
    fa.atomic.add(force, (a, 1), strength * dy)
    fa.atomic.add(force, (a, 2), strength * dz)
    fa.atomic.sub(force, (b, 0), strength * dx)
    fa.atomic.sub(force, (b, 1), strength * dy)
    fa.atomic.sub(force, (b, 2), strength * dz)


def gravity(i, pull, x, mass):
    ax = ay = 0.0
    for j in range(len(x)):
        dx, dy = x[j, 0] - x[i, 0], x[j, 1] - x[i, 1]
        square = dx * dx + dy * dy + 0.01
        strength = mass[j] / (square * math.sqrt(square))
        ax += strength * dx
        ay += strength * dy
    pull[i, 0], pull[i, 1] = ax, ay


def tally(i, absorbed, seed):
    """With Numba's own generator."""
    depth, direction, weight = 0.0, 1.0, 1.0
    while weight > 0.02:
        depth += direction * np.random.exponential()
        if not 0 <= depth < 20:
            break
        fa.atomic.add(absorbed, int(depth * 10), 0.2 * weight)
        weight *= 0.8
        direction = 0.6 * direction + 0.4 * np.random.uniform(-1, 1)


def saturate(i, level, index, values):
    """Numba cannot pass a closure."""
    level[index[i]] = min(level[index[i]] + values[i], 5000)
