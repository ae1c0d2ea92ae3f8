"""Programs on graphs, sparse matrices and sequences."""

import numba
import numpy as np

import fetchadd as fa
from benchmarks.programs.running import Program, beside_numba, tuned


def _lattice(side):
    """Each node's neighbours on a square lattice, as the rows of a sparse matrix."""
    y, x = np.divmod(np.arange(side * side), side)
    others = np.stack([y - 1, y, y, y + 1], 1), np.stack([x, x - 1, x + 1, x], 1)
    inside = np.all([(each >= 0) & (each < side) for each in others], 0)
    return np.append(0, inside.sum(1).cumsum()), (others[0] * side + others[1])[inside]


@fa.kernel
def next_frontier(distance, found, length, frontier, starts, neighbours, level):
    node = frontier[fa.global_id()]
    for k in range(starts[node], starts[node + 1]):
        if fa.atomic.compare_exchange(distance, neighbours[k], -1, level) == -1:
            found[fa.atomic.add(length, 0, 1)] = neighbours[k]


@tuned
def _search(starts, neighbours):
    distance, queue = np.full(len(starts) - 1, -1, np.int32), np.empty(len(starts), np.int64)
    distance[0], queue[0], done, length = 0, 0, 0, 1
    while done < length:
        node = queue[done]
        done += 1
        for k in range(starts[node], starts[node + 1]):
            if distance[neighbours[k]] == -1:
                distance[neighbours[k]], queue[length] = distance[node] + 1, neighbours[k]
                length += 1
    return distance


def search(side=1000):
    graph = _lattice(side)

    def ours():
        distance, (frontier, found) = np.full(side * side, -1, np.int32), np.empty((2, side * side), np.int64)
        distance[0], frontier[0], count, level, length = 0, 0, 1, 0, np.zeros(1, np.int64)
        while count:
            length[0], level = 0, level + 1
            next_frontier.launch(count, distance, found, length, frontier, *graph, level)
            frontier, found, count = found, frontier, int(length[0])
        return distance

    return ours, {"Numba loop": lambda: _search(*graph)}


@fa.kernel
def multiply(product, totals, starts, columns, entries, p):
    i = fa.global_id()
    total = 4.01 * p[i]
    for k in range(starts[i], starts[i + 1]):
        total += entries[k] * p[columns[k]]
    product[i] = total
    totals[0] += total * p[i]


@fa.kernel
def descend(x, r, totals, p, product, step):
    i = fa.global_id()
    x[i] += step * p[i]
    r[i] -= step * product[i]
    totals[1] += r[i] * r[i]


@fa.kernel
def turn(p, r, share):
    i = fa.global_id()
    p[i] = r[i] + share * p[i]


def _multiply_in_numba(flags):
    @tuned(**flags._asdict())
    def loop(count, product, totals, starts, columns, entries, p):
        dot = 0.0
        for i in numba.prange(count):
            total = 4.01 * p[i]
            for k in range(starts[i], starts[i + 1]):
                total += entries[k] * p[columns[k]]
            product[i] = total
            dot += total * p[i]
        totals[0] = dot

    return loop


def _descend_in_numba(flags):
    @tuned(**flags._asdict())
    def loop(count, x, r, totals, p, product, step):
        squares = 0.0
        for i in numba.prange(count):
            x[i] += step * p[i]
            r[i] -= step * product[i]
            squares += r[i] * r[i]
        totals[1] = squares

    return loop


def solver(side=300, steps=100):
    starts, columns = _lattice(side)
    entries, wanted = -np.ones(len(columns)), np.random.default_rng(0).random(side * side)

    def program(run):
        x, product, r, p = np.zeros(len(wanted)), np.zeros(len(wanted)), wanted.copy(), wanted.copy()
        squares = (r * r).sum()
        for _ in range(steps):
            totals = np.zeros(2)
            run(multiply, len(x), product, totals, starts, columns, entries, p)
            run(descend, len(x), x, r, totals, p, product, squares / totals[0])
            run(turn, len(x), p, r, totals[1] / squares)
            squares = totals[1]
        return x

    return beside_numba(program, {multiply: _multiply_in_numba, descend: _descend_in_numba})


LENGTH = 60  # of a read


@fa.kernel
def align(scores, reads, gene):
    i = fa.global_id()
    row, best = np.zeros(LENGTH + 1, np.int32), np.int32(0)
    for a in range(len(gene)):
        diagonal = np.int32(0)
        for b in range(LENGTH):
            score = max(diagonal + (2 if reads[i, b] == gene[a] else -1), row[b] - 1, row[b + 1] - 1, 0)
            diagonal, row[b + 1], best = row[b + 1], score, max(best, score)
    scores[i] = best


def alignment(count=2000, genes=3):
    random = np.random.default_rng(0)
    reads, wanted = random.integers(0, 4, (count, LENGTH), np.uint8), random.integers(0, 4, (genes, 150), np.uint8)

    def program(run):
        scores = np.zeros((genes, count), np.int32)
        for own, gene in zip(scores, wanted, strict=True):
            run(align, count, own, reads, gene)
        return scores

    return beside_numba(program)


PROGRAMS = (
    Program("breadth-first search of a 1000^2 lattice", search),
    Program("conjugate gradients, 90,000 sparse rows", solver, 1e-6),
    Program("Smith-Waterman, 2,000 reads", alignment),
)
