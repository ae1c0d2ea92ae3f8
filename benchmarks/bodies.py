"""Kernels as people write them: the work of item `i`, with no tuning."""

import math

import numpy as np

import fetchadd as fa


def deposit(i, grid, x, mass):
    base = (x[i] - 0.5).astype(int)
    f = x[i] - base
    w = np.array([0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2])
    for a, b, c in np.ndindex(3, 3, 3):
        fa.atomic.add(grid, tuple(base + np.array([a, b, c])), mass[i] * w[a, 0] * w[b, 1] * w[c, 2])


def to_grid(i, momentum, mass, x, v, affine):
    base = (x[i] - 0.5).astype(int)
    f = x[i] - base
    w = np.array([0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2])
    for a, b, c in np.ndindex(3, 3, 3):
        offset = np.array([a, b, c])
        weight = w[a, 0] * w[b, 1] * w[c, 2]
        node = tuple(base + offset)
        fa.atomic.add(momentum, node, weight * (v[i] + affine[i] @ (offset - f)))
        fa.atomic.add(mass, node, weight)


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


def gridding(i, grid, uv, signal):
    centre = uv[i].astype(int)
    for a, b in np.ndindex(5, 5):
        cell = centre + np.array([a - 2, b - 2])
        fa.atomic.add(grid, tuple(cell), math.exp(-0.7 * ((cell - uv[i]) ** 2).sum()) * signal[i])


def assemble(i, residual, triangles, nodes, u):
    corners = triangles[i]
    a, b, c = nodes[corners]
    edges = np.array([c - b, a - c, b - a])
    area = 0.5 * abs(edges[0, 0] * edges[1, 1] - edges[0, 1] * edges[1, 0])
    fa.atomic.add(residual, corners, edges @ edges.T / (4 * area) @ u[corners])


def pair_forces(i, force, x, first, second):
    a, b = first[i], second[i]
    d = x[a] - x[b]
    inverse = 1 / (d @ d + 0.5)
    push = 24 * inverse**4 * (2 * inverse**3 - 1) * d
    fa.atomic.add(force, a, push)
    fa.atomic.sub(force, b, push)


def gravity(i, pull, x, mass):
    total = np.zeros(2)
    for j in range(len(x)):
        d = x[j] - x[i]
        square = d @ d + 0.01
        total += mass[j] / (square * math.sqrt(square)) * d
    pull[i] = total


def tally(i, absorbed, seed):
    rng, depth, direction, weight = fa.rng(seed), 0.0, 1.0, 1.0
    while weight > 0.02:
        depth += direction * rng.exponential()
        if not 0 <= depth < 20:
            break
        fa.atomic.add(absorbed, int(depth * 10), 0.2 * weight)
        weight *= 0.8
        direction = 0.6 * direction + 0.4 * rng.uniform(-1, 1)


def depth_buffer(i, nearest, points):
    z = points[i, 2]
    if z > 0.1:
        x, y = int(512 + 400 * points[i, 0] / z), int(384 + 400 * points[i, 1] / z)
        if 0 <= x < nearest.shape[1] and 0 <= y < nearest.shape[0]:
            fa.atomic.min(nearest, (y, x), z)


def wave(i, out, x):
    out[i] = math.exp(-x[i] * x[i]) * math.sin(3 * x[i])
