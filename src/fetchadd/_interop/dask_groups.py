"""`aggregate` on Dask arrays: each chunk gives the states of its groups, and those are merged in a tree."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.delayed import delayed

from fetchadd import atomic
from fetchadd._arrays.columns import Piece
from fetchadd._arrays.frames import columns_in, require_plain_order
from fetchadd._arrays.views import Foreign, HostArray
from fetchadd._interop import partials
from fetchadd._interop.chunks import aligned, lazy, rechunked, stays_lazy, tree
from fetchadd._kernel.arguments import as_array, refuse_gradient
from fetchadd._kernel.site import HOST, TO_ODD, Site
from fetchadd._model.dtypes import FLOAT64
from fetchadd._ops.groups.aggregate import aggregate, dropped
from fetchadd._ops.groups.along import along
from fetchadd._ops.groups.columns import as_masked, ticks, timed
from fetchadd._ops.groups.functions import COMPARING, UNMERGEABLE, named
from fetchadd._ops.groups.in_place import labels_along
from fetchadd._ops.groups.nulls import with_null_groups
from fetchadd._ops.groups.requests import Options, Request, request_for
from fetchadd._ops.groups.results import finished, read, states, weighted_type
from fetchadd._ops.groups.rows import Rows, arrange, checked_size
from fetchadd._ops.groups.statistics import Total
from fetchadd._ops.groups.tally import in_two_rounds, scatter
from fetchadd._ops.shapes import checked_axis


class _Part(NamedTuple):
    numbers: list[HostArray]  # of the states, each in the shape of the groups
    length: int  # of its rows
    first: int = 0  # the group that the numbers start at, on the axis
    size: int = 0  # of that axis in the result, if they end before it does


@dataclass(frozen=True)
class _Job:
    """It holds no kernel, so that each worker makes its own. A block has values, any weights, and labels."""

    options: Options
    held: np.dtype[np.generic]
    rows: int
    axis: int | None
    is_weighted: bool

    @property
    def request(self) -> Request:
        return request_for(self.options, self.held, self.rows, FLOAT64, self.is_weighted)

    @property
    def totals(self) -> list[Total]:
        return [total for each in self.request.tally.statistics for total in (*each.first, *each.second)]

    def _rows(self, values: object, *rest: object) -> tuple[Site, Rows]:
        weights, labels = (rest[0], rest[1:]) if self.is_weighted else (None, rest)
        found = read(labels if len(labels) > 1 else labels[0], values, weights, self.axis, self.options.device)
        options = self.options.size, self.axis, self.options.drops, found.weights
        return found.site, arrange(found.site, found.columns, found.values, found.masks, *options)

    def _collapsed(self, stored: Sequence[Any], shape: tuple[int, ...]) -> list[Any]:
        tally = self.request.tally
        numbers = [np.empty(math.prod(shape), each.dtype) for each in tally.zero]
        tally.collapse.launch(math.prod(shape), *numbers, *stored)
        return [each.reshape(shape) for each in numbers]

    def _moved(self, numbers: list[HostArray], move: Callable[[HostArray], HostArray]) -> list[Any]:
        places = {stop - 1 for each, (_, stop) in self.request.tally.spans.items() if each.has_position}
        return [np.where(e, ~move(~e), e) if k in places else e for k, e in enumerate(numbers)]

    def reduce_block(self, *block: Foreign) -> _Part:
        if self.axis is not None and block[0].ndim > 1 and not self.is_weighted and self.request.tally.steps:
            with suppress(FloatingPointError):
                if part := self._reduce_along(block[0], block[1], self.axis):
                    return part
        site, rows = self._rows(*block)
        numbers = states(site, self.request.tally, rows, False, self._collapsed)
        source = rows.source or rows.values.shape
        inner, length = max(math.prod(source[rows.axis + 1 :]), 1), source[rows.axis]
        return _Part(self._moved(numbers, lambda at: at // inner % max(length, 1)), length)

    def _reduce_along(self, values: Foreign, labels: Foreign, axis: int) -> _Part | None:
        """It keeps only the groups from the block's least to its greatest, which are few where labels follow time."""
        if labels.size != labels.shape[axis] or not (
            rows := labels_along(labels.ravel(), values.shape, axis, self.options)
        ):
            return None
        size = (rows := rows.checked(HOST)).size or 0
        kept = rows.labels[(rows.labels >= 0) & (rows.labels < size)]
        first, stop = (int(kept.min()), int(kept.max()) + 1) if kept.size else (0, 0)
        rows = Rows(rows.labels.astype(np.int64) - first, None, stop - first, "all")
        mask = np.ma.getmaskarray(values) if np.ma.isMaskedArray(values) else None
        piece = Piece(as_array("a", ticks(np.asarray(values)))[0], mask)
        return _Part(along(self.request.tally, rows, piece, axis, self._collapsed), values.shape[axis], first, size)

    def merge(self, *parts: _Part, is_last: bool = False) -> _Part:
        """The last one gives every group."""
        axis, size = self.axis or 0, max(each.size for each in parts)
        first = 0 if is_last else min(each.first for each in parts)
        shape = np.max([each.numbers[0].shape for each in parts], 0)
        shape[axis] = max(size * is_last, *(e.first + e.numbers[0].shape[axis] for e in parts)) - first
        if len(parts) == 1 and parts[0].numbers[0].shape == tuple(shape):
            return parts[0]
        merged, length, reached = [np.full(shape, zero) for zero in self.request.tally.zero], 0, 0
        for part in parts:
            start = part.first - first
            region = [slice(each) for each in part.numbers[0].shape]
            region[axis] = slice(start, start + part.numbers[0].shape[axis])
            own = [each[tuple(region)] for each in merged]
            numbers = self._moved(part.numbers, partial(np.add, np.uint64(length)))
            if start < reached:
                numbers = self._collapsed([each.ravel() for each in (*own, *numbers)], own[0].shape)
            for each, new in zip(own, numbers, strict=True):
                each[...] = new
            length, reached = length + part.length, max(reached, region[axis].stop)
        return _Part(merged, length, first, size)

    def total_block(self, which: int, known: list[Any], *block: object) -> Any:
        site, rows = self._rows(*block)
        rows, work = rows.checked(site), [(self.totals[which], len(known))]
        return partials.summed(lambda exact: scatter(site, rows, exact, work, *known)[0], True)

    def merge_totals(self, which: int, *parts: Any) -> Any:
        if self.totals[which].update is atomic.add:
            return partials.add(*parts)
        size = max(map(len, parts))  # chunks that are not told it each find their own
        return reduce(np.maximum, [np.pad(each, (0, size - len(each))) for each in parts])

    def finish(self, part: _Part, exact: dict[int, Any]) -> list[Any]:
        request, numbers = self.request, self.merge(part, is_last=True).numbers
        stored = [exact.get(k, each).ravel() for k, each in enumerate(numbers)]
        outs = finished(HOST, request.tally, request.outputs, self.options, stored, numbers[0].shape)
        return [timed(out, output.dtype) for out, output in zip(outs, request.outputs, strict=True)]

    def results(self, blocks: list[tuple[Any, ...]], exact: bool) -> Any:
        """Builds the tasks for one line of blocks along the axis."""
        tally, totals = self.request.tally, self.totals
        sums: dict[int, Any] = {}

        def add_up(work: Sequence[tuple[Total, int]], *known: Any) -> list[Any]:
            found = []
            for total, count in work:
                which, own, known = totals.index(total), list(known[:count]), known[count:]
                parts = [delayed(self.total_block)(which, own, *block) for block in blocks]
                whole = tree(parts, lambda *parts, which=which: self.merge_totals(which, *parts))
                found.append(delayed(partials.rounded)(whole, self.request.exact is TO_ODD))
            return found

        for statistic, (start, _) in tally.spans.items():
            if exact and any(each.rounds for each in statistic.totals):
                sums |= dict(enumerate(in_two_rounds([statistic], add_up), start))
        return delayed(self.finish)(tree([delayed(self.reduce_block)(*each) for each in blocks], self.merge), sums)


def _readable(name: str, value: object) -> Foreign:
    """Gives an argument with a mask for its nulls, which Dask would turn into NaN."""
    refuse_gradient(name, value)
    return value if stays_lazy(value) else as_masked(name, value)


def _blocks_beside(labels: da.Array, values: da.Array, across: int) -> Foreign:
    """A block of labels for each block of values. They are not broadcast, since that would drop their masks."""
    if labels.ndim == 1:
        labels = labels[tuple(slice(None) if k == across else None for k in range(values.ndim))]
    if labels.ndim != values.ndim or any(n not in (1, m) for n, m in zip(labels.shape, values.shape, strict=True)):
        raise ValueError(f"'group_idx' has the shape {labels.shape}, which does not match {values.shape}")
    chunks = [own if n == m else (1,) for n, m, own in zip(labels.shape, values.shape, values.chunks, strict=True)]
    return np.broadcast_to(rechunked(labels, tuple(chunks)).to_delayed(), values.numblocks)


def _masked(result: da.Array, missing: da.Array) -> da.Array:
    return da.map_blocks(np.ma.masked_array, result, missing, meta=np.ma.masked_array(result._meta))


def lazily(group_idx: Any, a: Any, func: Any, size: Any, axis: int | None, **options: Any) -> Any:
    if options["out"] is not None:
        raise TypeError("'out' does not go with Dask arrays, whose result is lazy")
    if axis is None and not stays_lazy(a) and (several_columns := columns_in("a", a)):
        found = [lazily(group_idx, each, func, size, axis, **options) for each in several_columns]
        return [*map(list, zip(*found, strict=True))] if isinstance(func, list | tuple) else found
    if any(named(each)[0] in COMPARING for each in (func if isinstance(func, list | tuple) else [func])):
        require_plain_order("a", a)
    if axis is None and isinstance(group_idx, list | tuple) and group_idx and np.ndim(group_idx[0]):
        columns = [_readable("group_idx", each) for each in group_idx]
    else:
        labels = _readable("group_idx", group_idx)
        columns = list(labels) if axis is None and np.ndim(labels) == 2 else [labels]
    values = lazy(a := _readable("a", a))
    several = len(columns) > 1
    drops = dropped(options["mode"], options["skip_negative_idx"], options["order"])
    weights = [] if options["weights"] is None else [lazy(_readable("weights", options["weights"]))]
    placeholders = [np.zeros((1,) * e.ndim, e.dtype) for e in map(lazy, columns)]
    trial = placeholders if several else placeholders[0], np.zeros((1,) * values.ndim, values.dtype)
    tried: dict[str, Any] = options | {"weights": np.ones(1, weights[0].dtype) if weights else None}
    aggregate(*trial, func, axis=axis, **tried)  # which finds mistakes at once
    sizes: list[Any]
    if size is None and not any(isinstance(each, da.Array) for each in columns):
        sizes = [
            len(aggregate(np.ravel(each), 0, "any", mode="raise" if drops == "none" else "drop")) for each in columns
        ]
    elif size is None and (several or values.ndim > 1):
        raise ValueError("give 'size', since the labels are lazy and the result has several axes")
    else:
        sizes = [*map(checked_size, size if several else [size])]

    across = checked_axis(axis or 0, values.ndim or 1)
    if values.ndim <= 1:
        named_columns = {f"group_idx[{k}]": each for k, each in enumerate(columns)}
        *columns, factors, lined = aligned(
            **named_columns, weights=next(iter(weights), None), a=a if values.ndim else None
        )
        values = (
            da.map_blocks(np.full_like, columns[0], a, values.dtype, dtype=values.dtype) if lined is None else lined
        )
        blocks = [each.to_delayed() for each in (*[factors] * len(weights), *columns)]
    else:
        blocks = [_blocks_beside(each, values, across) for each in (*weights, lazy(columns[0]))]
    rows = 1 << 62 if np.isnan(values.size) else int(values.size)
    held = values.dtype.newbyteorder("=")
    given: dict[str, Any] = options | {"func": func, "size": sizes if several else sizes[0], "drops": drops}
    settled = Options(**{name: given[name] for name in Options._fields})
    held = weighted_type(held, weights[0].dtype) if weights else held
    job = _Job(settled, held, rows, None if axis is None else across, bool(weights))
    for output in job.request.outputs:
        if output.name in UNMERGEABLE:
            raise TypeError(f"a {output.name} needs all of a group's rows together; compute the Dask arrays first")

    grids = [np.moveaxis(each, across, -1) for each in (values.to_delayed(), *blocks)]
    others = [each for k, each in enumerate(values.chunks) if k != across]
    results = [np.empty((*grids[0].shape[:-1], 1), object) for _ in job.request.outputs]
    for at in np.ndindex(grids[0].shape[:-1]):
        found = job.results(list(zip(*(each[at] for each in grids), strict=True)), options["exact"])
        shape = [chunks[k] for chunks, k in zip(others, at, strict=True)]
        shape[across:across] = [np.nan if each is None else each for each in sizes]
        for k, output in enumerate(job.request.outputs):
            results[k][(*at, 0)] = da.from_delayed(found[k], tuple(shape), output.dtype)
    whole = [each.item() if each.size == 1 else da.block(np.moveaxis(each, -1, across).tolist()) for each in results]
    if np.ma.isMaskedArray(a) or (isinstance(a, da.Array) and np.ma.isMaskedArray(a._meta)):

        def of_nulls(name: str, **given: object) -> Foreign:
            plain = options | {"fill_value": None, "dtype": None, "exact": False, "weights": None} | given
            nulls = values.map_blocks(np.ma.getmaskarray, meta=np.zeros((0,) * values.ndim, bool))
            return lazily(columns if several else columns[0], nulls, name, settled.size, axis, **plain)

        whole = with_null_groups(whole, func, job.request.outputs, options["fill_value"], of_nulls, _masked)
    return whole if isinstance(func, list | tuple) else whole[0]
