"""Results for a part of the data, in forms that can be merged without loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce as fold
from typing import Any, NamedTuple

import numpy as np

from fetchadd._arrays.views import AnyArray, HostArray
from fetchadd._kernel.launcher import Exactness
from fetchadd._kernel.ledger import Ledger
from fetchadd._kernel.positions import launch_size
from fetchadd._kernel.site import HOST
from fetchadd._model.dtypes import FLOAT64, INT64, as_dtype
from fetchadd._model.grid import Shape
from fetchadd._ops import reducing, scatter, shapes
from fetchadd._ops.reducing import ScatterOptions
from fetchadd._ops.scatter_kernels import finisher

Totals = HostArray | Ledger


def summed(call: Callable[..., Any], exact: bool, *arguments: object) -> Any:
    """Makes a call that sums. Returns an array of totals, or a ledger if they are to be exact."""
    totals = call(*arguments, exact=exact and (ledger := Ledger()))
    return ledger.shaped_like(totals) if exact and as_dtype(totals.dtype).is_float else totals


def add(*parts: Any) -> Any:
    """Adds partial totals. Those of `bincount` can differ in length."""
    if isinstance(parts[0], Ledger):
        return fold(Ledger.plus, parts)
    total = np.zeros(max(each.shape for each in parts), parts[0].dtype)
    for each in parts:
        total[: len(each)] += each
    return total


def rounded(total: Totals, to_odd: bool = False) -> HostArray:
    return total.rounded(to_odd) if isinstance(total, Ledger) else total


def extremes(*parts: HostArray) -> HostArray:
    """Lists the least and the greatest value of each array that is not empty."""
    return np.array([extreme(each) for each in parts if each.size for extreme in (np.min, np.max)])


def limits(found: HostArray, dtype: np.dtype[np.generic]) -> tuple[Any, Any]:
    """Gives the range that NumPy takes for data with these extremes."""
    return (dtype.type(found.min()), dtype.type(found.max())) if found.size else (0, 1)


class Part(NamedTuple):
    """A scatter's result for some of its values."""

    totals: Totals
    high: HostArray | None  # the upper halves of the totals, for a mean of integers
    counts: HostArray | None


@dataclass(frozen=True)
class Scatter:
    """One of the four scatters, into a target of this shape and type."""

    shape: Shape
    dtype: np.dtype[np.generic]
    terms: np.dtype[np.generic]  # their type
    options: ScatterOptions

    def _apply(
        self, target: HostArray, indices: Sequence[HostArray], values: object, reduce: str, exact: Exactness = False
    ) -> HostArray:
        index = indices[0] if self.options.elementwise else tuple(indices)
        options = self.options._replace(reduce=reduce, include_self=True, exact=exact)
        return scatter.scatter(target, index, values, options)

    def check(self, indices: list[Any], values: Any, literal: bool) -> Shape:
        """Finds the mistakes that need no data, and returns the shape of the whole job."""
        if not self.shape or np.isnan([size for each in (*indices, values) for size in each.shape]).any():
            raise ValueError("'target' must have an axis, and all sizes must be known; call .compute_chunk_sizes()")

        def placeholder(array: HostArray, shape: Shape) -> HostArray:
            return np.broadcast_to(np.zeros((), array.dtype), shape)

        options, one = self.options, (1,) * len(self.shape)
        places = [placeholder(each, one if options.elementwise else ()) for each in indices]
        term = (values.item(0) if values.size else False) if literal else placeholder(values, ())
        self._apply(np.zeros(one, self.dtype), places, term, options.reduce, options.exact)
        arrange = shapes.arrange_elements if options.elementwise else shapes.arrange_slices
        places = [placeholder(each, each.shape) for each in indices]
        return arrange(self.shape, places, placeholder(values, values.shape), options.axis)[0]

    @property
    def _step(self) -> str:
        return "sum" if self.options.reducer.averages else self.options.reduce

    def _totals(self, values: HostArray, place: Callable[..., HostArray]) -> tuple[Totals, HostArray | None]:
        """`place` takes a start, the terms and `exact`, and puts the terms in."""
        dtype, options = as_dtype(self.dtype), self.options
        if options.reducer.averages and not dtype.is_float:
            reducing.require_fit(HOST, values, dtype)
            values = values.astype(np.uint64 if dtype.kind == "u" else np.int64)
            low = place(np.zeros(self.shape, np.int64), values & 0xFFFF_FFFF, False)
            return low, place(np.zeros(self.shape, np.int64), values >> 32, False)
        exact = options.exact and dtype.is_float and self._step == "sum"
        wide = dtype if exact and options.reduce == "sum" else options.reducer.total_type(dtype)
        wide = FLOAT64 if exact and reducing.too_narrow(dtype, self.terms) else wide
        start = np.full(self.shape, options.reducer.zero(wide), wide.numpy)
        return summed(lambda exact: place(start, values, exact), bool(exact)), None

    def reduce_block(self, values: HostArray, *indices: HostArray) -> Part:
        totals = self._totals(values, lambda start, terms, exact: self._apply(start, indices, terms, self._step, exact))
        counts = self._apply(np.zeros(self.shape, INT64.numpy), indices, 1, "sum") if self.options.is_counted else None
        return Part(*totals, counts)

    def _combine(self, start: HostArray, other: HostArray, exact: Exactness = False) -> HostArray:
        scatter.scatter(start[None], [0], other[None], ScatterOptions(False, self._step, exact=exact))
        return start

    def merge(self, *parts: Part) -> Part:
        totals, *others = zip(*parts, strict=True)
        total = add(*totals) if isinstance(totals[0], Ledger) else fold(self._combine, totals[1:], totals[0].copy())
        return Part(total, *(None if each[0] is None else add(*each) for each in others))

    def finish(self, target: HostArray, part: Part) -> AnyArray:
        options, counts = self.options, part.counts
        if options.include_self:
            part = self.merge(part._replace(counts=None), Part(*self._totals(target, self._combine), None))
        is_wider = options.reduce == "sum" and reducing.too_narrow(as_dtype(self.dtype), self.terms)
        total = rounded(part.totals, to_odd=is_wider and self.dtype != np.float64)
        if counts is None:
            return HOST.copy(total, np.empty_like(target, order="C"))
        result = np.array(target, order="C")
        finish = finisher(options.reducer, options.include_self, 0)
        finish.launch(launch_size(result.shape), result, total, part.high, counts)
        return result
