"""How space is cut into cells that are at least one radius wide. This is a few numbers for each system."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fetchadd._arrays.views import HostArray, KernelArray
from fetchadd._model.grid import Shape
from fetchadd._ops.operands import on_host

ROUNDING = 4  # epsilons that a dot product of up to three terms may lose, with some to spare
MOST_IMAGE_BITS = 26  # of a pair's key; the rest are for the neighbour's index


class Lattice(NamedTuple):
    """Its arrays have a row for each system, or one for all."""

    axes: str  # "x", "xy" or "xyz"; as a string, their number is a constant of the kernels
    squared_radius: np.floating
    scale: KernelArray  # a position times row `a` of this is its coordinate on axis `a`, in cells
    reach: KernelArray  # the radius in cells, on each axis
    periods: KernelArray | None  # the cells after which each axis repeats, or 0 if it does not
    box: KernelArray | None
    image_bits: int  # on each axis, of the number of periods between two neighbours


def lattice_of(
    radius: float, dims: int, box: object, periodic: ArrayLike, real: type[np.floating], systems: int
) -> Lattice:
    """`real` is the type that distances are computed in. The result's arrays must not be changed."""
    repeats, given = on_host("periodic", periodic), None if box is None else on_host("box", box).astype(float)
    if given is None or given.size > 9 or repeats.dtype.kind != "b":
        return _lattice(float(radius), dims, given, repeats, real, systems)
    return _remembered(
        float(radius), dims, given.tobytes(), given.shape, repeats.tobytes(), repeats.shape, np.dtype(real), systems
    )


@lru_cache(maxsize=8)
def _remembered(
    radius: float,
    dims: int,
    box: bytes,
    shape: Shape,
    periodic: bytes,
    axes: Shape,
    real: np.dtype[np.floating],
    systems: int,
) -> Lattice:
    """A simulation asks for the same one at every step, and making it takes as long as sorting thousands of points."""
    return _lattice(
        radius, dims, np.frombuffer(box).reshape(shape), np.frombuffer(periodic, bool).reshape(axes), real.type, systems
    )


def _lattice(
    radius: float, dims: int, given: HostArray | None, repeats: HostArray, real: type[np.floating], systems: int
) -> Lattice:
    limits = np.finfo(real)
    least, most = 10.0 ** (limits.minexp * 3 // 20 + 3), 10.0 ** (limits.maxexp * 3 // 20 - 3)
    if not (radius == 0 or least <= radius <= most):
        raise ValueError(f"'radius' is {radius}, but it must be 0, or from {least:g} to {most:g}")
    if repeats.dtype.kind not in "biu" or repeats.shape not in ((), (dims,)) or (repeats.astype(bool) != repeats).any():
        raise ValueError(f"'periodic' must be one bool, or one for each of the {dims} axes")
    if given is None and repeats.ndim and repeats.any():
        raise ValueError("'periodic' has axes that repeat, which takes a 'box'")
    repeats = np.broadcast_to(repeats.astype(bool), dims)
    axes, squared, width = "xyz"[:dims], real(radius) * real(radius), radius or 1.0
    margin = 1 + 4 * ROUNDING * float(limits.eps)
    vectors = None if given is None else _as_vectors(given, dims)
    if given is None or vectors is None or not repeats.any():
        scale = np.eye(dims, dtype=real)[None] / real(width)
        return Lattice(axes, squared, scale, np.full((1, dims), margin * (radius > 0), real), None, None, 0)

    if systems == dims > 1 and given.shape == (dims, dims) and (given[:, repeats] > 0).all():
        raise ValueError(
            f"'box' could be one cell's vectors, or the side lengths of {dims} systems; "
            f"pass box[None] for the first, or box[:, None] * eye({dims}) for the second"
        )
    vectors = vectors * repeats[:, None]
    if abs(vectors).max(initial=0) > most:
        raise ValueError(f"'box' is longer than {most:g}; for an axis without an end, set 'periodic' to False")
    dual = np.linalg.inv(_completed(vectors, repeats)).swapaxes(1, 2)
    heights = 1 / np.linalg.norm(dual, axis=2)
    periods = np.clip(heights // width, 1, 1 / (64 * ROUNDING * limits.eps)).astype(np.int64) * repeats
    scale = dual * np.where(repeats, periods, 1 / width)[..., None]
    # A point within the box may be this far off, once it has been moved by whole periods.
    blur = 4 * ROUNDING * limits.eps * (abs(scale) * abs(vectors).sum(1)[:, None]).sum(2)
    reach = margin * radius * np.linalg.norm(scale, axis=2) + blur
    images = np.ceil(reach / np.maximum(periods, 1))[:, repeats].max(initial=0) + 1
    if (bits := int(2 * images + 1).bit_length()) * repeats.sum() > MOST_IMAGE_BITS:
        raise ValueError(f"'radius' spans {images:.3g} periods of 'box', which is past the limit")
    return Lattice(axes, squared, scale.astype(real), reach.astype(real), periods, vectors.astype(real), bits)


def _as_vectors(box: HostArray, dims: int) -> HostArray:
    """Brings each form of `box` to a stack of matrices. A square one is always one system's vectors."""
    if not np.isfinite(box).all():
        raise ValueError("'box' holds NaN or infinity")
    if box.shape[-2:] == (dims, dims) and box.ndim <= 3:
        return box.reshape(-1, dims, dims)
    if box.ndim == 0 or (box.shape[-1] == dims and box.ndim <= 2):
        return (box * np.ones(dims)).reshape(-1, 1, dims) * np.eye(dims)
    raise ValueError(
        f"'box' has the shape {box.shape}, but the points are {dims}-dimensional, "
        f"so it must hold {dims} side lengths or {dims} x {dims} vectors"
    )


def _completed(vectors: HostArray, repeats: HostArray) -> HostArray:
    """Gives the axes that do not repeat unit vectors at right angles to the others, whatever the box has for them."""
    basis, rest = vectors.copy(), np.broadcast_to(np.eye(len(repeats)), vectors.shape)
    for axis in np.argsort(~repeats, kind="stable"):
        if repeats[axis]:
            normal = np.einsum("sij,sj->si", rest, vectors[:, axis])
            is_flat = np.linalg.norm(normal, axis=1) <= 1e-12 * np.linalg.norm(vectors[:, axis], axis=1)
            if is_flat.any():
                name = "'box'" if len(vectors) == 1 else f"'box[{is_flat.argmax()}]'"
                raise ValueError(f"{name} is flat: the vectors of its periodic axes must be independent, and not zero")
        else:
            normal = rest[np.arange(len(rest)), np.linalg.norm(rest, axis=2).argmax(1)]
        normal = normal / np.linalg.norm(normal, axis=1, keepdims=True)
        rest = rest - normal[:, :, None] * normal[:, None]
        if not repeats[axis]:
            basis[:, axis] = normal
    return basis
