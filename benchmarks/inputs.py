"""Seeded inputs, and the kernel that a user would write."""

from typing import Any

import numpy as np

import fetchadd as fa


@fa.kernel
def scatter(out: Any, index: Any, values: Any) -> None:
    i = fa.global_id()
    fa.atomic.add(out, index[i], values[i])


def indices(pattern: str, slots: int, count: int) -> Any:
    random = np.random.default_rng(0)
    if pattern == "Zipf":
        return random.permutation(slots)[(random.zipf(1.3, count) - 1) % slots]
    uniform = random.integers(0, slots, count)
    if pattern == "clustered":  # runs of 64 near one place
        return (np.repeat(uniform[::64], 64)[:count] + random.integers(0, 256, count)) % slots
    return np.sort(uniform) if pattern == "sorted" else uniform


def normal(shape: int | tuple[int, ...], dtype: Any = np.float32) -> Any:
    return np.random.default_rng(1).standard_normal(shape, np.float32).astype(dtype, copy=False)


def sums(slots: int, index: Any, values: Any) -> tuple[Any, Any]:
    """Each slot's sum, and a tolerance that allows for float32 rounding in any order."""
    counts = np.bincount(index, minlength=slots)
    return np.bincount(index, values, slots), 1e-5 + 1e-6 * counts


def short(count: int) -> str:
    for suffix, sizes in (("M", (10**6, 1 << 20)), ("k", (1000, 1 << 10))):
        for size in sizes:
            if count >= size and count % size == 0:
                return f"{count // size}{suffix}"
    return str(count)


def boxes(count: int, per_cluster: int = 20) -> tuple[Any, Any]:
    """Boxes that jitter around objects in a picture of 2,000 pixels square, as a detector's do, and their scores."""
    random = np.random.default_rng(2)
    objects = np.hstack(
        [random.uniform(0, 2000, (count // per_cluster + 1, 2)), random.uniform(20, 120, (count // per_cluster + 1, 2))]
    )
    middle, size = np.hsplit(random.choice(objects, count), 2)
    middle, size = middle + random.normal(0, 0.15, size.shape) * size, size * random.lognormal(0, 0.15, size.shape)
    return np.hstack([middle - size / 2, middle + size / 2]).astype(np.float32), (
        random.permutation(count) / count
    ).astype(np.float32)
