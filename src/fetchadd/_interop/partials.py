"""Results for a part of the data, in forms that can be merged without loss."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce as fold
from typing import Any

import numpy as np

from fetchadd._kernel.ledger import Ledger
from fetchadd._kernel.positions import launch_size
from fetchadd._kernel.site import HOST
from fetchadd._model.dtypes import FLOAT64, INT64, as_dtype
from fetchadd._model.grid import Shape
from fetchadd._ops import reducing, scatter, shapes
from fetchadd._ops.reducers import Reducer, reducer_named
from fetchadd._ops.scatter_kernels import finisher


def summed(call: Callable[..., Any], exact: bool, *arguments: Any) -> Any:
    """An array of totals, or a ledger if they are to be exact."""
    totals = call(*arguments, exact=exact and (ledger := Ledger()))
    return ledger.shaped_like(totals) if exact and as_dtype(totals.dtype).is_float else totals


def add(*parts: Any) -> Any:
    """Those of `bincount` can differ in length."""
    if isinstance(parts[0], Ledger):
        return fold(Ledger.plus, parts)
    total = np.zeros(max(each.shape for each in parts), parts[0].dtype)
    for each in parts:
        total[: len(each)] += each
    return total


def rounded(total: Any, to_odd: bool = False) -> Any:
    return total.rounded(to_odd) if isinstance(total, Ledger) else total


def extremes(*parts: Any) -> Any:
    """Of all the arrays together; empty if they all are."""
    return np.array([extreme(each) for each in parts if each.size for extreme in (np.min, np.max)])


def limits(found: Any, dtype: Any) -> tuple[Any, Any]:
    """The range that NumPy takes for data with these extremes."""
    return (dtype.type(found.min()), dtype.type(found.max())) if found.size else (0, 1)


@dataclass(frozen=True)
class Scatter:
    """One of the four scatters. A partial result is its totals, their upper halves or None, and its counts or None."""

    elementwise: bool
    shape: Shape
    dtype: Any
    reduce: str
    axis: int
    include_self: bool
    mode: str
    exact: bool
    device: Any
    terms: Any  # their type

    def _apply(self, target: Any, indices: Any, values: Any, reduce: str, exact: Any = False) -> Any:
        index = indices[0] if self.elementwise else tuple(indices)
        how = reducing.ScatterOptions(self.elementwise, reduce, self.axis, True, self.mode, exact, self.device)
        return scatter.scatter(target, index, values, how)

    def check(self, indices: list[Any], values: Any, literal: bool) -> Shape:
        """Finds the mistakes that need no data, and returns the shape of the whole job."""
        if not self.shape or np.isnan([size for each in (*indices, values) for size in each.shape]).any():
            raise ValueError("'target' must have an axis, and all sizes must be known; call .compute_chunk_sizes()")

        def placeholder(array: Any, shape: Shape) -> Any:
            return np.broadcast_to(np.zeros((), array.dtype), shape)

        one = (1,) * len(self.shape)
        self._apply(
            np.zeros(one, self.dtype),
            [placeholder(each, one if self.elementwise else ()) for each in indices],
            (values.item(0) if values.size else False) if literal else placeholder(values, ()),
            self.reduce,
            self.exact,
        )
        arrange = shapes.arrange_elements if self.elementwise else shapes.arrange_slices
        return arrange(
            self.shape,
            [placeholder(each, each.shape) for each in indices],
            placeholder(values, values.shape),
            self.axis,
        )[0]

    @property
    def _step(self) -> str:
        return "sum" if self._reducer.averages else self.reduce

    @property
    def _reducer(self) -> Reducer:
        return reducer_named(self.reduce)

    def _totals(self, values: Any, place: Callable[[Any, Any, Any], Any]) -> tuple[Any, Any]:
        dtype = as_dtype(self.dtype)
        if self._reducer.averages and not dtype.is_float:
            reducing.require_fit(HOST, values, dtype)
            values = values.astype(np.uint64 if dtype.kind == "u" else np.int64)
            low, high = (
                place(np.zeros(self.shape, np.int64), each, False) for each in (values & 0xFFFF_FFFF, values >> 32)
            )
            return low, high
        exact = self.exact and dtype.is_float and self._step == "sum"
        wide = dtype if exact and self.reduce == "sum" else self._reducer.total_type(dtype)
        wide = FLOAT64 if exact and reducing.too_narrow(dtype, self.terms) else wide
        start = np.full(self.shape, self._reducer.zero(wide), wide.numpy)
        return summed(lambda exact: place(start, values, exact), exact), None

    def reduce_block(self, values: Any, *indices: Any) -> tuple[Any, ...]:
        totals = self._totals(values, lambda start, terms, exact: self._apply(start, indices, terms, self._step, exact))
        counted = self._reducer.averages or not self.include_self
        return *totals, self._apply(np.zeros(self.shape, INT64.numpy), indices, 1, "sum") if counted else None

    def _combine(self, start: Any, other: Any, exact: Any = False) -> Any:
        return scatter.scatter(start[None], [0], other[None], reducing.ScatterOptions(False, self._step, exact=exact))[
            0
        ]

    def merge(self, *parts: tuple[Any, ...]) -> tuple[Any, ...]:
        totals, *others = zip(*parts, strict=True)
        total = (
            add(*totals)
            if self._step == "sum" and isinstance(totals[0], Ledger)
            else fold(self._combine, totals[1:], totals[0].copy())
        )
        return total, *(None if each[0] is None else add(*each) for each in others)

    def finish(self, target: Any, part: tuple[Any, ...]) -> Any:
        counts = part[2]
        total, high, _ = (
            self.merge((*part[:2], None), (*self._totals(target, self._combine), None)) if self.include_self else part
        )
        total = rounded(
            total,
            self.reduce == "sum" and reducing.too_narrow(as_dtype(self.dtype), self.terms) and self.dtype != np.float64,
        )
        if counts is None:
            return HOST.copy(total, np.empty_like(target, order="C"))
        result = np.array(target, order="C")
        finisher(self._reducer, self.include_self, 0).launch(launch_size(result.shape), result, total, high, counts)
        return result
