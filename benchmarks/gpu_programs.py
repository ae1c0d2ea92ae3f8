"""The contests of `benchmarks.gpu` beyond scatters: group-by, graphs, gradients, whole programs and plain loops."""

import importlib
import math
import warnings
from functools import partial

import torch

import fetchadd as fa
import fetchadd.torch
from benchmarks.gpu_bench import Bench
from benchmarks.inputs import short
from benchmarks.timing import Row


def group_by(bench: Bench, groups: int) -> Row:
    labels, x = bench.indices("", groups, bench.count), bench.random(bench.count)

    def in_torch():
        return [x.new_zeros(groups).scatter_reduce_(0, labels, x, how, include_self=False) for how in ("mean", "amax")]

    def ours():
        return fa.aggregate(labels, x, ["mean", "max"], size=groups, fill_value=0)

    work = f"mean and max of {short(bench.count)} in {short(groups)} groups"
    return bench.race(work, ours, {"torch": in_torch}, torch.stack(in_torch()), 1, 1e-9)


def distinct(bench: Bench, keys: int) -> Row:
    x = bench.indices("", keys, bench.count) * 7919
    peers = {"torch": partial(torch.unique, x, return_counts=True)}
    if cupy := bench.cupy:
        peers["CuPy"] = partial(cupy.unique, cupy.from_dlpack(x), return_counts=True)
    ours, expected = partial(fa.unique, x, return_counts=True), torch.stack(peers["torch"]())
    return bench.race(f"unique with counts, {short(keys)} keys", ours, peers, expected, 1)


def propagate(bench: Bench, with_gradients: bool) -> Row:
    edges = bench.count // 20
    source, target = (bench.indices("", edges // 20, edges) for _ in range(2))
    x, weights = (
        bench.random(*shape).float().requires_grad_(with_gradients) for shape in ((edges // 20, 64), (edges,))
    )
    runs = {
        "fetchadd": lambda: fetchadd.torch.propagate(x, source, target, weights=weights),
        "torch": lambda: torch.zeros_like(x).index_add_(0, target, x[source] * weights[:, None]),
    }
    if with_gradients:
        runs = {name: lambda run=run: torch.autograd.grad(run().sum(), (x, weights))[1] for name, run in runs.items()}
    else:
        with warnings.catch_warnings(action="ignore"):
            matrix = torch.sparse_coo_tensor(torch.stack([target, source]), weights, (len(x),) * 2).to_sparse_csr()
        runs["torch CSR, built ahead"] = lambda: matrix @ x
    work = f"propagate{' with gradients' * with_gradients}, {short(edges)} edges of 64"
    return bench.race(work, runs.pop("fetchadd"), runs, runs["torch"]().double(), 1, 1e-3)


@fa.kernel
def deposit(grid, x, mass):
    i = fa.global_id()
    cell = int(x[i])
    grid[cell] += mass[i] * (cell + 1 - x[i])
    grid[cell + 1] += mass[i] * (x[i] - cell)


def deposit_gradient(bench: Bench) -> Row:
    x, mass, weights = (bench.random(size) for size in (bench.count // 5, bench.count // 5, 4096))
    x.mul_(4095).requires_grad_()

    def in_torch():
        cell, part = x.detach().long(), x - x.detach().floor()
        return torch.zeros_like(weights).index_add(0, cell, mass * (1 - part)).index_add(0, cell + 1, mass * part)

    def gradient(forward):
        return lambda: torch.autograd.grad(forward() @ weights, x)[0]

    ours, theirs = gradient(lambda: fetchadd.torch.launch(deposit, len(x), 0 * weights, x, mass)), gradient(in_torch)
    return bench.race(f"a deposit of {short(len(x))} and its gradient", ours, {"torch": theirs}, theirs(), 1, 1e-9)


def relax(i, j, new, old):
    if 0 < i < old.shape[0] - 1 and 0 < j < old.shape[1] - 1:
        new[i, j] = 0.25 * (old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1])


def attract(i, _, new, x):
    ax = ay = az = 0.0
    for j in range(len(x)):
        dx, dy, dz = x[j, 0] - x[i, 0], x[j, 1] - x[i, 1], x[j, 2] - x[i, 2]
        r2 = dx * dx + dy * dy + dz * dz + 0.01
        pull = 1e-6 / (r2 * math.sqrt(r2))
        ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
    new[i, 0], new[i, 1], new[i, 2] = x[i, 0] + ax, x[i, 1] + ay, x[i, 2] + az


def relax_with_arrays(new, old):
    new[1:-1, 1:-1] = 0.25 * (old[:-2, 1:-1] + old[2:, 1:-1] + old[1:-1, :-2] + old[1:-1, 2:])


def attract_with_arrays(new, x):
    apart = x[None] - x[:, None]
    new[:] = x + 1e-6 * (apart * (((apart * apart).sum(2) + 0.01) ** -1.5)[..., None]).sum(1)


def _in_numba(point, size):
    cuda = importlib.import_module("numba.cuda")
    point, (rows, columns) = cuda.jit(device=True)(point), size

    @cuda.jit(fastmath=True)
    def step(new, old):
        j, i = cuda.grid(2)
        if i < rows and j < columns:
            point(i, j, new, old)

    block = (32, 8) if columns > 1 else (1, 64)
    return step[(-(-columns // block[0]), -(-rows // block[1])), block], cuda.as_cuda_array


def program(bench: Bench, work: str, point, with_arrays, start, size, steps: int) -> Row:
    """Each step makes a new array of the old one, by a function of each `point`."""

    @fa.kernel(fastmath=True)
    def ours(new, old):
        point(*fa.global_ids(), new, old)

    def run(step, view=lambda each: each):
        tensors = start.clone(), start.clone()
        old, new = map(view, tensors)
        for _ in range(steps):
            step(new, old)
            old, new = new, old
        return tensors[steps % 2]

    peers = {"torch": partial(run, with_arrays)}
    if cupy := bench.cupy:
        peers["CuPy"] = partial(run, with_arrays, cupy.from_dlpack)
    if bench.has_numba:
        peers["Numba"] = partial(run, *_in_numba(point, size))
    return bench.race(work, partial(run, partial(ours.launch, size)), peers, peers["torch"](), 1, 1e-7)


def heat(bench: Bench) -> Row:
    start = bench.random(side := math.isqrt(bench.count // 6), side)
    return program(bench, f"heat, 100 sweeps of {side}^2", relax, relax_with_arrays, start, (side, side), 100)


def gravity(bench: Bench) -> Row:
    start = bench.random(count := math.isqrt(bench.count), 3)
    return program(bench, f"gravity, all pairs of {count:,}", attract, attract_with_arrays, start, (count, 1), 5)


@fa.parallel
def keep_some(x, out):
    n = 0
    for i in range(len(x)):
        if x[i] > 0.5:
            out[n] = x[i]
            n += 1
    return out[:n]


@fa.parallel
def running_sum(x, out):
    total = 0.0
    for i in range(len(x)):
        total += x[i]
        out[i] = total
    return out


@fa.parallel
def nearest(x):
    best, at = math.inf, -1
    for i in range(len(x)):
        if abs(x[i] - 0.3) < best:
            best, at = abs(x[i] - 0.3), i
    return at


@fa.parallel
def counting_sort(keys, cursor, order):
    for i in range(len(keys)):
        order[cursor[keys[i]]] = i
        cursor[keys[i]] += 1
    return order


def loop(bench: Bench, name: str) -> Row:
    x, keys = bench.random(bench.count // 2), bench.indices("", 1000, bench.count // 2)
    out, order, counts = torch.empty_like(x), torch.empty_like(keys), keys.bincount(minlength=1000)
    ours, theirs, data = {
        "compaction": (lambda: keep_some(x, out), lambda x: x[x > 0.5], x),
        "running sum": (lambda: running_sum(x, out), lambda x: x.cumsum(0), x),
        "argmin": (lambda: nearest(x), lambda x: abs(x - 0.3).argmin(), x),
        "counting sort": (lambda: counting_sort(keys, counts.cumsum(0) - counts, order), lambda k: k.argsort(), keys),
    }[name]
    peers = {"torch": partial(keys.argsort, stable=True) if data is keys else partial(theirs, data)}
    if cupy := bench.cupy:
        peers["CuPy"] = partial(theirs, cupy.from_dlpack(data))
    expected = peers["torch"]()
    return bench.race(f"a loop's {name} of {short(len(x))}", ours, peers, expected, 1, 1e-10 * abs(expected))
