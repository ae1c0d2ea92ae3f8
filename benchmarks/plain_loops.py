"""Functions as people write them for `numba.njit`. Where `prange` gives the right answer, a loop is marked with it.

The suite times each with `range` in its place too. A version that needs more than that for `prange` ends in `_tuned`.
"""

import math

import numpy as np
from numba import get_num_threads, prange


def options(spot, strike, years, price):
    for i in prange(len(spot)):
        spread = 0.3 * math.sqrt(years[i])
        d = (math.log(spot[i] / strike[i]) + 0.065 * years[i]) / spread
        call = spot[i] * (1 + math.erf(d / math.sqrt(2)))
        price[i] = (call - strike[i] * math.exp(-0.02 * years[i]) * (1 + math.erf((d - spread) / math.sqrt(2)))) / 2
    return price


def mandelbrot(size):
    image = np.zeros((size, size), np.int32)
    for row in prange(size):
        for column in range(size):
            a, b, x, y, steps = 3 * column / size - 2, 3 * row / size - 1.5, 0.0, 0.0, 0
            while x * x + y * y < 4 and steps < 100:
                x, y, steps = x * x - y * y + a, 2 * x * y + b, steps + 1
            image[row, column] = steps
    return image


def blur(image):
    height, width = image.shape
    out = np.zeros_like(image)
    for y in prange(height):
        for x in range(width):
            total = 0.0
            for dy in range(-2, 3):
                for dx in range(-2, 3):
                    total += image[min(max(y + dy, 0), height - 1), min(max(x + dx, 0), width - 1)]
            out[y, x] = total / 25
    return out


def distances(points):
    n = len(points)
    out = np.empty((n, n))
    for i in prange(n):
        for j in range(n):
            total = 0.0
            for k in range(points.shape[1]):
                total += (points[i, k] - points[j, k]) ** 2
            out[i, j] = np.sqrt(total)
    return out


def sparse_product(start, column, values, x):
    y = np.zeros(len(start) - 1)
    for row in prange(len(y)):
        for k in range(start[row], start[row + 1]):
            y[row] += values[k] * x[column[k]]
    return y


def histogram(x, weights, bins):
    h = np.zeros(bins)
    for i in range(len(x)):
        h[int(x[i] * bins)] += weights[i]
    return h


def histogram_tuned(x, weights, bins):
    parts = get_num_threads()
    h = np.zeros((parts, bins))
    for part in prange(parts):
        for i in range(part * len(x) // parts, (part + 1) * len(x) // parts):
            h[part, int(x[i] * bins)] += weights[i]
    return h.sum(0)


def deposit(x, size):
    grid = np.zeros((size + 1, size + 1))
    for p in range(len(x)):
        i, j = int(x[p, 0] * size), int(x[p, 1] * size)
        a, b = x[p, 0] * size - i, x[p, 1] * size - j
        grid[i, j] += (1 - a) * (1 - b)
        grid[i + 1, j] += a * (1 - b)
        grid[i, j + 1] += (1 - a) * b
        grid[i + 1, j + 1] += a * b
    return grid


def deposit_tuned(x, size):
    parts = get_num_threads()
    grid = np.zeros((parts, size + 1, size + 1))
    for part in prange(parts):
        for p in range(part * len(x) // parts, (part + 1) * len(x) // parts):
            i, j = int(x[p, 0] * size), int(x[p, 1] * size)
            a, b = x[p, 0] * size - i, x[p, 1] * size - j
            grid[part, i, j] += (1 - a) * (1 - b)
            grid[part, i + 1, j] += a * (1 - b)
            grid[part, i, j + 1] += (1 - a) * b
            grid[part, i + 1, j + 1] += a * b
    return grid.sum(0)


def pagerank(start, neighbour, rounds):
    rank = np.ones(len(start) - 1)
    for _ in range(rounds):
        new = np.full(len(rank), 0.15)
        for u in range(len(rank)):
            for v in neighbour[start[u] : start[u + 1]]:
                new[v] += 0.85 * rank[u] / (start[u + 1] - start[u])
        rank = new
    return rank


def moments(x):
    total = squares = 0.0
    for i in prange(len(x)):
        total += x[i]
        squares += x[i] * x[i]
    return total / len(x), squares / len(x)


def extremes(x):
    low, high = np.inf, -np.inf
    for i in prange(len(x)):
        low = min(low, x[i])
        high = max(high, x[i])
    return low, high


def any_outlier(x):
    found = False
    for i in range(len(x)):
        found = found or x[i] > 2
    return found


def energy(points):
    total = 0.0
    for i in prange(len(points)):
        for j in range(i):
            dx, dy, dz = points[i, 0] - points[j, 0], points[i, 1] - points[j, 1], points[i, 2] - points[j, 2]
            total += 1 / np.sqrt(dx * dx + dy * dy + dz * dz)
    return total


def nearest(x):
    best, at = np.inf, -1
    for i in range(len(x)):
        d = (x[i, 0] - 0.3) ** 2 + (x[i, 1] - 0.6) ** 2
        if d < best:
            best, at = d, i
    return best, at


def k_means_step(points, centres):
    sums, counts = np.zeros_like(centres), np.zeros(len(centres))
    for i in range(len(points)):
        best, at = np.inf, 0
        for c in range(len(centres)):
            d = 0.0
            for k in range(points.shape[1]):
                d += (points[i, k] - centres[c, k]) ** 2
            if d < best:
                best, at = d, c
        counts[at] += 1
        for k in range(points.shape[1]):
            sums[at, k] += points[i, k]
    return sums / counts.reshape(-1, 1)


def keep_some(x, out):
    n = 0
    for i in range(len(x)):
        if x[i] > 0.5:
            out[n] = x[i]
            n += 1
    return out[:n]


def counting_sort(keys, start, order):
    cursor = start.copy()
    for i in range(len(keys)):
        order[cursor[keys[i]]] = i
        cursor[keys[i]] += 1
    return order


def running_sum(x, out):
    total = 0.0
    for i in range(len(x)):
        total += x[i]
        out[i] = total
    return out


def last_write(at, values, out):
    for i in range(len(at)):
        out[at[i]] = values[i]
    return out


def depth_buffer(pixel, depth, colour, size):
    nearest, image = np.full(size, np.inf), np.zeros(size)
    for i in range(len(pixel)):
        if depth[i] < nearest[pixel[i]]:
            nearest[pixel[i]] = depth[i]
            image[pixel[i]] = colour[i]
    return image


def edit_distances(words, target):
    out = np.zeros(len(words), np.int64)
    for w in prange(len(words)):
        row = np.arange(len(target) + 1)
        for i in range(words.shape[1]):
            corner, row[0] = row[0], i + 1
            for j in range(len(target)):
                cost = corner + (words[w, i] != target[j])
                corner = row[j + 1]
                row[j + 1] = min(cost, row[j] + 1, corner + 1)
        out[w] = row[-1]
    return out


def heat(start, steps):
    u, new = start.copy(), start.copy()
    for _ in range(steps):
        for i in prange(1, len(u) - 1):
            for j in range(1, u.shape[1] - 1):
                new[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
        u, new = new, u
    return u


def relax(start, tolerance):
    u, new, change = start.copy(), start.copy(), 1.0
    while change > tolerance:
        change = 0.0
        for i in prange(1, len(u) - 1):
            for j in range(1, u.shape[1] - 1):
                new[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
                change = max(change, abs(new[i, j] - u[i, j]))
        u, new = new, u
    return u


def orbits(start, steps):
    x, v = start.copy(), np.zeros_like(start)
    for _ in range(steps):
        for i in prange(len(x)):
            ax = ay = az = 0.0
            for j in range(len(x)):
                dx, dy, dz = x[j, 0] - x[i, 0], x[j, 1] - x[i, 1], x[j, 2] - x[i, 2]
                r2 = dx * dx + dy * dy + dz * dz + 0.01
                pull = 1 / (r2 * np.sqrt(r2))
                ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
            v[i, 0] += 1e-4 * ax
            v[i, 1] += 1e-4 * ay
            v[i, 2] += 1e-4 * az
        for i in prange(len(x)):
            for k in range(3):
                x[i, k] += 1e-3 * v[i, k]
    return x


def smooth(x, out):
    level = 0.0
    for i in range(len(x)):
        level = 0.9 * level + 0.1 * x[i]
        out[i] = level
    return out


def gauss_seidel(start, sweeps):
    u = start.copy()
    for _ in range(sweeps):
        for i in range(1, len(u) - 1):
            for j in range(1, u.shape[1] - 1):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
    return u


def common_subsequence(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), np.int32)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            table[i, j] = table[i - 1, j - 1] + 1 if a[i - 1] == b[j - 1] else max(table[i - 1, j], table[i, j - 1])
    return table[-1, -1]


def breadth_first(start, neighbour):
    level, queue = np.full(len(start) - 1, -1), np.zeros(len(start) - 1, np.int64)
    level[0], head, tail = 0, 0, 1
    while head < tail:
        u = queue[head]
        head += 1
        for k in range(start[u], start[u + 1]):
            v = neighbour[k]
            if level[v] < 0:
                level[v], queue[tail] = level[u] + 1, v
                tail += 1
    return level


def first_above(x, limit):
    for i in range(len(x)):
        if x[i] > limit:
            return i
    return -1


def diffuse(start, steps):
    u, new = start.copy(), start.copy()
    for _ in range(steps):
        for i in range(1, len(u) - 1):
            new[i] = u[i] + 0.2 * (u[i - 1] - 2 * u[i] + u[i + 1])
        u, new = new, u
    return u


def lorenz(steps):
    x, y, z = 1.0, 1.0, 1.0
    for _ in range(steps):
        x, y, z = x + 1e-6 * 10 * (y - x), y + 1e-6 * (x * (28 - z) - y), z + 1e-6 * (x * y - 8 / 3 * z)
    return x, y, z
