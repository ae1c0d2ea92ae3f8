"""NumPy's spellings in a kernel beside the same work as scalar loops, and decompositions beside other tools."""

import time
from collections.abc import Iterator

import numpy as np

import fetchadd as fa
from benchmarks.timing import Row, best_times, check, race

_WITHIN = 0.83  # a fifth more time


def sparse_row(i, out, start, column, values, x):
    lo, hi = start[i], start[i + 1]
    out[i, 0] = values[lo:hi] @ x[column[lo:hi]]


def sparse_row_loops(i, out, start, column, values, x):
    total = 0.0
    for k in range(start[i], start[i + 1]):
        total += values[k] * x[column[k]]
    out[i, 0] = total


def masked_sum(i, out, a):
    out[i, 0] = a[i][a[i] > 0.5].sum()


def masked_sum_loops(i, out, a):
    total = 0.0
    for k in range(a.shape[1]):
        if a[i, k] > 0.5:
            total += a[i, k]
    out[i, 0] = total


def masked_store(i, out, a):
    out[i] = a[i]
    out[i][a[i] < 0.5] = 0


def masked_store_loops(i, out, a):
    for k in range(a.shape[1]):
        out[i, k] = a[i, k]
    for k in range(a.shape[1]):
        if a[i, k] < 0.5:
            out[i, k] = 0


def running_sum(i, out, a):
    out[i] = np.cumsum(a[i])


def running_sum_loops(i, out, a):
    total = 0.0
    for k in range(a.shape[1]):
        total += a[i, k]
        out[i, k] = total


def deviation(i, out, a):
    out[i, 0] = a[i].std()


def deviation_loops(i, out, a):
    mean, squares = 0.0, 0.0
    for k in range(a.shape[1]):
        mean += a[i, k]
    mean /= a.shape[1]
    for k in range(a.shape[1]):
        squares += (a[i, k] - mean) ** 2
    out[i, 0] = np.sqrt(squares / a.shape[1])


def softmax(i, out, a):
    weights = np.exp(a[i] - a[i].max())
    out[i] = weights / weights.sum()


def softmax_loops(i, out, a):
    top, total = a[i, 0], 0.0
    for k in range(a.shape[1]):
        top = max(top, a[i, k])
    for k in range(a.shape[1]):
        out[i, k] = np.exp(a[i, k] - top)
        total += out[i, k]
    for k in range(a.shape[1]):
        out[i, k] /= total


def variation(i, out, a):
    out[i, 0] = abs(np.diff(a[i])).sum()


def variation_loops(i, out, a):
    total = 0.0
    for k in range(1, a.shape[1]):
        total += abs(a[i, k] - a[i, k - 1])
    out[i, 0] = total


def rolled(i, out, a):
    out[i] = np.roll(a[i], 3)


def rolled_loops(i, out, a):
    for k in range(3):
        out[i, k] = a[i, a.shape[1] - 3 + k]
    for k in range(3, a.shape[1]):
        out[i, k] = a[i, k - 3]


def shifted(i, out, a):
    out[i] = a[i]
    out[i, 2:] = out[i, :-2]


def shifted_loops(i, out, a):
    for k in range(a.shape[1]):
        out[i, k] = a[i, k]
    for k in range(a.shape[1] - 1, 1, -1):
        out[i, k] = out[i, k - 2]


def median(i, out, a):
    out[i, 0] = np.median(a[i, :9])


def median_loops(i, out, a):
    window = fa.private_array(9, np.float64)
    for k in range(9):
        j = k
        while j and window[j - 1] > a[i, k]:
            window[j] = window[j - 1]
            j -= 1
        window[j] = a[i, k]
    out[i, 0] = window[4]


def ordered(i, out, a):
    out[i] = np.sort(a[i])


def ordered_loops(i, out, a):
    for k in range(a.shape[1]):
        j = k
        while j and out[i, j - 1] > a[i, k]:
            out[i, j] = out[i, j - 1]
            j -= 1
        out[i, j] = a[i, k]


def layer(i, out, a, w):
    out[i] = np.maximum(np.maximum(a[i] @ w, 0) @ w, 0)


def layer_loops(i, out, a, w):
    hidden, last = fa.private_array(32, np.float64), fa.private_array(32, np.float64)
    for j in range(32):
        hidden[j] = last[j] = 0
    for k in range(32):
        for j in range(32):
            hidden[j] += a[i, k] * w[k, j]
    for k in range(32):
        for j in range(32):
            last[j] += max(hidden[k], 0) * w[k, j]
    for j in range(32):
        out[i, j] = max(last[j], 0)


def tree_walk(i, out, a):
    stack, total = [0], 0.0
    while stack:
        node = stack.pop()
        total += a[i, node]
        for child in (2 * node + 1, 2 * node + 2):
            if child < a.shape[1] and a[i, child] > 0.2:
                stack.append(child)
    out[i, 0] = total


def tree_walk_loops(i, out, a):
    stack, top, total = fa.private_array(64, np.int64), 1, 0.0
    stack[0] = 0
    while top:
        top -= 1
        node = stack[top]
        total += a[i, node]
        for child in (2 * node + 1, 2 * node + 2):
            if child < a.shape[1] and a[i, child] > 0.2:
                stack[top] = child
                top += 1
    out[i, 0] = total


def _close(row, centre):
    for k, each in enumerate(row):
        if abs(each - centre) < 0.2:
            yield k, each - centre


def generator(i, out, a):
    out[i, 0] = sum(k * d for k, d in _close(a[i], a[i, 0]))


def generator_loops(i, out, a):
    total, centre = 0.0, a[i, 0]
    for k in range(a.shape[1]):
        if abs(a[i, k] - centre) < 0.2:
            total += k * (a[i, k] - centre)
    out[i, 0] = total


def _contestant(work, shape, arguments):
    kernel, out = fa.kernel(lambda *given: work(fa.global_id(), *given)), np.zeros(shape)
    return lambda: kernel.launch(len(out), out, *arguments) or out


def _pair(work, shape, *arguments) -> Row:
    ours, loops = (_contestant(each, shape, arguments) for each in (work, globals()[f"{work.__name__}_loops"]))
    name = f"{work.__name__.replace('_', ' ')}, rows of {shape[1]}"
    return race(name, ours, {"loops": loops}, loops().copy(), _WITHIN, 1e-9)


@fa.kernel
def _svd(u, s, vh, a):
    i = fa.global_id()
    u[i], s[i], vh[i] = np.linalg.svd(a[i])


def _decompositions(dtype: str) -> Row:
    """Taichi and Warp give rotations, so their last singular value has the sign of the determinant."""
    import warp as wp

    from benchmarks import in_taichi, in_warp

    a = np.random.default_rng(0).normal(size=(1_000_000, 3, 3)).astype(dtype)
    u, s, v, expected = np.zeros_like(a), np.zeros_like(a[:, 0]), np.zeros_like(a), np.linalg.svdvals(a)
    matrix, vector = (wp.mat33f, wp.vec3f) if dtype == "float32" else (wp.mat33d, wp.vec3d)
    kinds = zip((u, s, v, a), (matrix, vector, matrix, matrix), strict=True)
    in_warps_arrays = [wp.array(each, kind, copy=False, device="cpu") for each, kind in kinds]
    taichi = in_taichi.svd_of(dtype)
    contestants = {
        "fetchadd": lambda: _svd.launch(len(a), u, s, v, a),
        "Taichi": lambda: taichi(u, s, v, a),
        "Warp": lambda: wp.launch(in_warp.svd, len(a), in_warps_arrays, device="cpu"),
    }
    errors = []
    for name, run in contestants.items():
        s[...] = 0
        run()
        check(f"{name}'s svd", np.median(abs(abs(s) - expected)), 0, 1e-5)
        errors.append(f"{name} {abs(abs(s) - expected).max():.0e}")
    times = best_times(contestants | {"NumPy": lambda: np.linalg.svd(a)})
    return Row(f"1M 3 x 3 svd, {dtype}", times.pop("fetchadd"), times, 1, note=f"worst errors: {', '.join(errors)}")


def _first_product() -> Row:
    a, start = np.random.default_rng().random((20_000, 16, 16)), time.perf_counter()

    def product(i, out, a):
        out[i] = a[i] @ a[i] + start  # which no cached kernel has

    _contestant(product, a.shape, [a])()
    return Row("first launch of a product of 16 x 16", time.perf_counter() - start, {}, 1.5, "s")


def run() -> Iterator[Row]:
    random = np.random.default_rng(0)
    start = np.r_[0, random.integers(0, 40, 200_000).cumsum()]
    entries = random.integers(0, 50_000, start[-1]), random.random(start[-1])
    yield _pair(sparse_row, (len(start) - 1, 1), start, *entries, random.random(50_000))
    for width in (32, 1000):
        a = random.random((2_000_000 // width, width))
        works = masked_sum, masked_store, running_sum, deviation, softmax, variation, rolled, shifted, generator
        yield from (_pair(work, a.shape, a) for work in works)
    a = random.random((60_000, 32))
    yield from (_pair(work, a.shape, a) for work in (median, ordered, tree_walk))
    yield _pair(layer, a.shape, a, random.normal(size=(32, 32)))
    yield from map(_decompositions, ("float32", "float64"))
    yield _first_product()
