"""`neighbors` and `Cells`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fetchadd._arrays.views import AnyArray, Foreign, KernelArray, sliced
from fetchadd._kernel.arguments import Where, refuse_gradient
from fetchadd._kernel.site import Site
from fetchadd._ops.extremes import integer_extremes
from fetchadd._ops.neighbors.grid import MOST_SYSTEMS, Grid, displacement, grid_of, hits, places, runs, wrapped
from fetchadd._ops.neighbors.lattice import Lattice, lattice_of
from fetchadd._ops.neighbors.pairs import Search, pairs
from fetchadd._ops.operands import give, integers, on_host, operands
from fetchadd._plan.tracing import as_step


def _points(name: str, array: AnyArray | None) -> AnyArray:
    if array is not None and array.ndim == 1:
        array = sliced(array, [slice(None), None])
    if array is None or array.ndim != 2 or not 1 <= array.shape[1] <= 3:
        shape = getattr(array, "shape", None)
        raise ValueError(f"'{name}' has the shape {shape}, but it must have a row of 1 to 3 coordinates for each point")
    return array


def _labels(name: str, array: AnyArray | None, given: object, points: AnyArray) -> AnyArray | None:
    if array is not None and array.shape != points.shape[:1]:
        raise ValueError(f"'{name}' has the shape {array.shape}, but there are {points.shape[0]} points")
    return None if array is None else integers(name, array, given)


def _lattice(site: Site, radius: object, dims: int, box: object, periodic: ArrayLike, systems: int) -> Lattice:
    """Makes the lattice, in the memory of the points."""
    if (number := on_host("radius", radius)).ndim:
        raise ValueError(f"'radius' must be one number, not an array of the shape {number.shape}")
    lattice = lattice_of(float(number), dims, box, periodic, site.float.numpy.type, systems)
    return Lattice(*(site.copy(each) if site.queue and isinstance(each, np.ndarray) else each for each in lattice))  # type: ignore[arg-type]


@as_step
def neighbors(
    x: Foreign,
    radius: float,
    *,
    y: Foreign = None,
    box: Foreign = None,
    periodic: ArrayLike = True,
    batch: Foreign = None,
    half: bool = False,
    device: Where = None,
) -> tuple[Foreign, ...]:
    """The pairs `(i, j)` of points that are closer than `radius`, sorted by `i` and then `j`.

    Without `y`, both index `x`, and `half=True` gives each pair once. With `y`, `j` indexes that.
    `box` has the cell's vectors as rows, or its side lengths. The result is then `(i, j, shift)`, where
    `x[j] - x[i] + shift @ box` is the displacement. `batch` labels separate systems, which may each have a box.

    >>> import fetchadd as fa
    >>> fa.neighbors([[0.0, 0.0], [3.0, 0.0], [0.0, 1.0]], 1.5)
    (array([0, 2]), array([2, 0]))
    """
    if y is not None and half:
        raise ValueError("half=True is for pairs within 'x', so it does not go with 'y'")
    if y is not None and batch is not None and not (isinstance(batch, tuple | list) and len(batch) == 2):
        raise TypeError("with 'y', 'batch' must be a pair of arrays: the labels of 'x', and those of 'y'")
    names = ("batch", "other") if y is None else ("batch[0]", "batch[1]")
    given = (batch, None) if y is None or batch is None else batch
    site, (x, y, *labels), _ = operands(device, x=x, y=y, **dict(zip(names, given, strict=True)))
    points = [_points("x", x), *([] if y is None else [_points("y", y)])]
    if (dims := points[0].shape[1]) != points[-1].shape[1]:
        raise ValueError(f"'x' has {dims} coordinates for each point, but 'y' has {points[-1].shape[1]}")
    labels = [_labels(*each) for each in zip(names, labels, given, points, strict=False)]
    greatest = [
        integer_extremes(site, each)[1] for each in labels if box is not None and each is not None and each.size
    ]
    lattice = _lattice(site, radius, dims, box, periodic, max(greatest, default=0) + 1)
    boxes = lattice.scale.shape[0]
    if boxes != 1 and batch is None:
        raise ValueError(f"'box' has {boxes} entries, which takes a 'batch'")
    limit = MOST_SYSTEMS if boxes == 1 else boxes
    grids = [grid_of(site, lattice, *each, limit) for each in zip(points, labels, strict=True)]
    search = Search(grids[0], grids[-1], "all" if y is not None else "half" if half else "others")
    return tuple(give(site, each) for each in pairs(site, search, points[0].shape[0], box is not None))


@dataclass(init=False, repr=False, eq=False)
class Cells:
    """Points that a kernel or a loop can search. It keeps a copy of them, so make a new one once they have moved.

    The arguments are as for `neighbors`.
    """

    __module__ = "fetchadd"
    _grid: Grid
    _zero: np.floating  # in the type of the displacements

    def __init__(self, x: Foreign, radius: float, box: Foreign = None, periodic: ArrayLike = True) -> None:
        for name, each in (("x", x), ("box", box)):
            refuse_gradient(name, each, "the pairs from fetchadd.neighbors")
        site, (points,), _ = operands(None, x=x)
        points = _points("x", points)
        lattice = _lattice(site, radius, points.shape[1], box, periodic, 1)
        if lattice.scale.shape[0] != 1:
            raise ValueError(f"'box' has {lattice.scale.shape[0]} entries, but Cells takes one")
        self._grid = grid_of(site, lattice, points, None, 1)._replace(wraps=None)
        self._zero = np.float32(0) if points.dtype == np.float32 else site.float.numpy.type(0)

    def near(self, p: KernelArray) -> Iterator[tuple[int, KernelArray]]:
        """Gives the index of each point that is closer than the radius to `p`, and its displacement from `p`.

        A point at `p` itself is among them. The order is the same on every run.
        """
        grid, position = self._grid, np.atleast_1d(p)
        if position.ndim != 1 or len(position) != len(grid.lattice.axes):
            raise ValueError("near takes one point, with as many coordinates as those in the cells")
        point = wrapped(grid.lattice, 0, position)[0]
        for run in runs(grid, 0, point):
            for place in places(run, hits(grid, run, point, lambda place: True)):
                apart = displacement(grid, run, place, point).astype(self._zero.dtype)
                yield grid.indices[np.uint64(place)], apart if np.ndim(p) else apart[0]
