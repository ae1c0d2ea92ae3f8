"""Gradients of kernels, and the library's calls in PyTorch and JAX."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import torch
import warp as wp

import fetchadd as fa
import fetchadd.torch
from benchmarks.splatting import adjoint, by_operators, splat
from benchmarks.timing import Row, race

wp.config.log_level = wp.LOG_WARNING
RANDOM = np.random.default_rng(0)


@wp.kernel
def _splat(image: wp.array3d(dtype=float), points: wp.array(dtype=wp.vec2), colours: wp.array2d(dtype=float)):
    p = wp.tid()
    row, column = int(points[p][0]), int(points[p][1])
    y, x = points[p][0] - float(row), points[p][1] - float(column)
    for k in range(8):
        colour = colours[p, k]
        wp.atomic_add(image, row, column, k, (1.0 - y) * (1.0 - x) * colour)
        wp.atomic_add(image, row, column + 1, k, (1.0 - y) * x * colour)
        wp.atomic_add(image, row + 1, column, k, y * (1.0 - x) * colour)
        wp.atomic_add(image, row + 1, column + 1, k, y * x * colour)


def _scene(count: int, side: int, channels: int) -> list[Any]:
    points = RANDOM.uniform(0, side - 1.01, (count, 2)).astype(np.float32)
    return [RANDOM.random((side, side, channels), np.float32), points, RANDOM.random((count, channels), np.float32)]


def _training(count: int, side: int, goal: float | None = 4) -> Iterator[Row]:
    wanted, *scene = _scene(count, side, 8)
    points, colours = (torch.tensor(each, requires_grad=True) for each in scene)

    def step(render: Callable[..., Any]) -> Any:
        loss = (render(torch.zeros(wanted.shape), points, colours) - torch.from_numpy(wanted)).square().sum()
        return torch.autograd.grad(loss, (points, colours))[0]

    inputs = [wp.array(e, dtype=kind, requires_grad=True) for e, kind in zip(scene, (wp.vec2, float), strict=True)]

    def taped() -> Any:
        image = wp.zeros(wanted.shape, dtype=float, requires_grad=True)
        for each in inputs:
            each.grad.zero_()
        with wp.Tape() as tape:
            wp.launch(_splat, count, [image, *inputs])
        tape.backward(grads={image: wp.array(2 * (image.numpy() - wanted), copy=False)})
        return inputs[0].grad.numpy()

    def ours() -> Any:
        return step(lambda *arrays: fetchadd.torch.launch(splat, count, *arrays))

    expected, work = step(by_operators).numpy(), f"splatting step, {count:,} x 8 on {side}^2"
    yield race(work, ours, {"PyTorch": lambda: step(by_operators)}, expected, goal, 0.01)
    yield race(work, ours, {"Warp": taped}, expected, 1, 0.01)


def _derived(count: int, side: int, channels: int) -> Row:
    image, points, colours = _scene(count, side, channels)
    found = {"image": image.copy(), "points": points * 0, "colours": colours * 0}

    def derived() -> Any:
        splat.backward(count, image, points, colours, gradients=found)
        return found["points"]

    def by_hand() -> Any:
        adjoint.launch(count, *own, image, points, colours)
        return own[0]

    own = points * 0, colours * 0
    adjoint.launch(count, expected := points * 0, colours * 0, image, points, colours)
    return race(f"adjoint, {count:,} x {channels} on {side}^2", derived, {"by hand": by_hand}, expected, 0.77, 0.01)


def _in_jax(work: str, transform: Any, slots: tuple[int, ...], count: int, goal: float) -> Row:
    shape = (*slots[:-1], count)
    given = np.zeros(slots, np.float32), RANDOM.integers(0, slots[-1], shape), RANDOM.random(shape, np.float32)
    arrays = [*map(jax.numpy.asarray, given)]
    ours, theirs = (
        lambda call=jax.jit(transform(each)): call(*arrays).block_until_ready()  # noqa: B008
        for each in (lambda t, i, v: fa.index_add(t, i, v), lambda t, i, v: t.at[i].add(v))
    )
    return race(work, ours, {"JAX": theirs}, np.asarray(theirs()), goal, 1e-3)


def _tiny(reduce: str) -> Row:
    target, values = torch.rand(34, 16, requires_grad=True), torch.rand(156, 16, requires_grad=True)
    index, incoming = torch.randint(34, (156,)), torch.rand(34, 16)

    def ours() -> Any:
        return torch.autograd.grad(fetchadd.torch.index_reduce(target, index, values, reduce), values, incoming)[0]

    def theirs() -> Any:
        result = (
            target.index_add(0, index, values) if reduce == "sum" else target.index_reduce(0, index, values, reduce)
        )
        return torch.autograd.grad(result, values, incoming)[0]

    return race(f"{reduce} of 156 x 16, and backward", ours, {"PyTorch": theirs}, theirs().numpy(), 0.67, 1e-5, 100)


def run() -> Iterator[Row]:
    yield from _training(200_000, 256)
    yield from _training(20_000, 64, None)
    yield from (_derived(200_000, 256, 8), _derived(1_000_000, 1024, 3), _derived(50_000, 128, 32))
    yield _in_jax("index_add under jit, 5M into 64k", lambda each: each, (1 << 16,), 5_000_000, 1.3)
    yield _in_jax("under vmap, 256 x 1,000 into 100", jax.vmap, (256, 100), 1000, 1)
    yield _in_jax("under vmap, 256 x 1,000 into 1,000", jax.vmap, (256, 1000), 1000, 1)
    yield from map(_tiny, ("sum", "mean", "amax"))
