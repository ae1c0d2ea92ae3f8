"""Kernels as people write them: the work of item `i`, with no tuning. Numba gets the very same functions."""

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


def scatter(i, out, index, values):
    fa.atomic.add(out, index[i], values[i])


def sum_and_max(i, table, index, values):
    fa.atomic.add(table, (index[i], 0), values[i])
    fa.atomic.max(table, (index[i], 1), values[i])


def read_and_add(i, table, index, values):
    k = index[i]
    fa.atomic.add(table, (k, 1), table[k, 0] * values[i])


def ranks(i, counts, rank, keys):
    rank[i] = fa.atomic.add(counts, keys[i], 1)


def append(i, count, kept, x):
    if x[i] > 0.5:
        kept[fa.atomic.add(count, 0, 1)] = i


def stencil(i, out, u):
    if 0 < i < len(u) - 1:
        out[i] = u[i] + 0.25 * (u[i - 1] - 2 * u[i] + u[i + 1])


def hash_count(i, table, counts, keys):
    key = keys[i]
    slot = (key * 0x1E3779B97F4A7C15 >> 32) & (len(table) - 1)
    while True:
        found = fa.atomic.compare_exchange(table, slot, -1, key)
        if found == -1 or found == key:
            fa.atomic.add(counts, slot, 1)
            break
        slot = (slot + 1) & (len(table) - 1)


def saturate(i, level, index, values):
    value = values[i]
    fa.atomic.update(level, index[i], lambda old: min(old + value, 5000))


def saturate_in_numba(i, level, index, values):
    """Numba cannot pass a closure."""
    level[index[i]] = min(level[index[i]] + values[i], 5000)


def rows_in_a_loop(i, out, index, values):
    for c in range(values.shape[1]):
        fa.atomic.add(out, (index[i], c), values[i, c])


def rows_by_divmod(i, out, index, values):
    row, c = divmod(i, values.shape[1])
    fa.atomic.add(out, (index[row], c), values[row, c])


def four_each(i, out, index, values):
    for k in range(4 * i, 4 * i + 4):
        fa.atomic.add(out, index[k], values[k])


def k_means(i, sums, counts, x, centres):
    best, nearest = 0, math.inf
    for k in range(len(centres)):
        distance = 0.0
        for d in range(x.shape[1]):
            distance += (x[i, d] - centres[k, d]) ** 2
        if distance < nearest:
            best, nearest = k, distance
    fa.atomic.add(counts, best, 1)
    for d in range(x.shape[1]):
        fa.atomic.add(sums, (best, d), x[i, d])


def page_rank(i, new, rank, starts, targets):
    share = 0.85 * rank[i] / max(starts[i + 1] - starts[i], 1)
    for e in range(starts[i], starts[i + 1]):
        fa.atomic.add(new, targets[e], share)


def relax(i, new, distance, sources, targets, lengths):
    fa.atomic.min(new, targets[i], distance[sources[i]] + lengths[i])


def gridding(i, grid, u, v, signal):
    x, y = int(u[i]), int(v[i])
    for a in range(-2, 3):
        for b in range(-2, 3):
            weight = math.exp(-0.7 * ((x + a - u[i]) ** 2 + (y + b - v[i]) ** 2))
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


def tally(i, absorbed, seeds):
    state, depth, direction, weight = seeds[i], 0.0, 1.0, 1.0
    while weight > 0.02:
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        depth -= direction * math.log((np.int64(state >> np.uint64(33)) + 1) * 2.0**-31)
        if not 0 <= depth < 20:
            break
        fa.atomic.add(absorbed, int(depth * 10), 0.2 * weight)
        weight *= 0.8
        direction = 0.6 * direction + 0.4 * (np.int64(state >> np.uint64(12) & np.uint64(0xFFFF)) * 2.0**-15 - 1)


def depth_buffer(i, nearest, points):
    z = points[i, 2]
    if z > 0.1:
        x, y = int(512 + 400 * points[i, 0] / z), int(384 + 400 * points[i, 1] / z)
        if 0 <= x < nearest.shape[1] and 0 <= y < nearest.shape[0]:
            fa.atomic.min(nearest, (y, x), z)


def wave(i, out, x):
    out[i] = math.exp(-x[i] * x[i]) * math.sin(3 * x[i])
