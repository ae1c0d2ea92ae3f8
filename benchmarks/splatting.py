"""Bilinear splatting of points with several channels: as a kernel, with its adjoint by hand, and in PyTorch."""

from typing import Any

import numpy as np

import fetchadd as fa


@fa.kernel
def splat(image: Any, points: Any, colours: Any) -> None:
    p = fa.global_id()
    cell = points[p].astype(np.int32)
    f = points[p] - cell.astype(points.dtype)
    for a, b in np.ndindex(2, 2):
        weight = (f[0] if a else 1 - f[0]) * (f[1] if b else 1 - f[1])
        fa.atomic.add(image, (cell[0] + a, cell[1] + b), weight * colours[p])


@fa.kernel
def adjoint(to_points: Any, to_colours: Any, gradient: Any, points: Any, colours: Any) -> None:
    p = fa.global_id()
    cell = points[p].astype(np.int32)
    y, x = points[p] - cell.astype(points.dtype)
    (a, b), (c, d) = [[gradient[cell[0] + row, cell[1] + column] for column in (0, 1)] for row in (0, 1)]
    top, bottom = a + x * (b - a), c + x * (d - c)
    to_colours[p] += top + y * (bottom - top)
    to_points[p, 0] += ((bottom - top) * colours[p]).sum()
    to_points[p, 1] += ((b - a + y * (d - c - b + a)) * colours[p]).sum()


def by_operators(image: Any, points: Any, colours: Any) -> Any:
    cell, flat = points.detach().long(), image.flatten(0, 1).clone()
    y, x = (points - cell).unbind(1)
    first = cell[:, 0] * image.shape[1] + cell[:, 1]
    for a, b in np.ndindex(2, 2):
        weight = (y if a else 1 - y) * (x if b else 1 - x)
        flat.index_add_(0, first + (a * image.shape[1] + b), weight[:, None] * colours)
    return flat.view(image.shape)
