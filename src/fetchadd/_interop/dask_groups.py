"""`aggregate` on Dask arrays: each chunk gives the states of its groups, and those are merged in a tree."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.delayed import delayed

from fetchadd import atomic
from fetchadd._arrays.frames import require_plain_order
from fetchadd._arrays.views import Foreign, HostArray
from fetchadd._interop import partials
from fetchadd._interop.chunks import aligned, lazy, rechunked, stays_lazy, tree
from fetchadd._kernel.arguments import Where, refuse_gradient
from fetchadd._kernel.site import TO_ODD, Site
from fetchadd._model.dtypes import FLOAT64
from fetchadd._ops.groups.aggregate import aggregate, read, states
from fetchadd._ops.groups.columns import as_masked, timed
from fetchadd._ops.groups.functions import COMPARING, UNMERGEABLE, named
from fetchadd._ops.groups.nulls import with_null_groups
from fetchadd._ops.groups.requests import Request, request_for
from fetchadd._ops.groups.rows import Rows, arrange, checked_size
from fetchadd._ops.groups.statistics import Total
from fetchadd._ops.groups.tally import in_two_rounds, scatter
from fetchadd._ops.shapes import checked_axis


class _Part(NamedTuple):
    numbers: list[HostArray]  # of the states, each in the shape of the groups
    length: int  # of its rows


def _padded(array: HostArray, shape: Sequence[int], value: np.generic | int) -> HostArray:
    """Chunks that are not told the size each find their own."""
    return np.pad(array, [(0, n - own) for n, own in zip(shape, array.shape, strict=True)], constant_values=value)


@dataclass(frozen=True)
class _Job:
    """It holds no kernel, so that each worker makes its own."""

    asked: tuple[Any, ...]  # for `request_for`
    size: Any
    axis: int | None
    drops: bool
    ddof: float
    device: Where

    @property
    def request(self) -> Request:
        return request_for(*self.asked)

    @property
    def totals(self) -> list[Total]:
        return [total for each in self.request.tally.statistics for total in (*each.first, *each.second)]

    def _rows(self, values: object, *labels: object) -> tuple[Site, Rows]:
        site, columns, values, masks, *_ = read(
            labels if len(labels) > 1 else labels[0], values, self.axis, self.device
        )
        return site, arrange(site, columns, values, masks, self.size, self.axis, self.drops)

    def _collapsed(self, stored: Sequence[Any], shape: tuple[int, ...]) -> list[Any]:
        tally = self.request.tally
        numbers = [np.empty(math.prod(shape), each.dtype) for each in tally.zero]
        tally.collapse.launch(math.prod(shape), *numbers, *stored)
        return [each.reshape(shape) for each in numbers]

    def _moved(self, numbers: list[HostArray], move: Callable[[HostArray], HostArray]) -> list[Any]:
        places = {stop - 1 for each, (_, stop) in self.request.tally.spans.items() if each.has_position}
        return [np.where(e, ~move(~e), e) if k in places else e for k, e in enumerate(numbers)]

    def reduce_block(self, *block: object) -> _Part:
        site, rows = self._rows(*block)
        numbers = states(site, self.request.tally, rows, False, self._collapsed)
        source = rows.source or rows.values.shape
        inner, length = max(math.prod(source[rows.axis + 1 :]), 1), source[rows.axis]
        return _Part(self._moved(numbers, lambda at: at // inner % max(length, 1)), length)

    def merge(self, *parts: _Part) -> _Part:
        def both(a: _Part, b: _Part) -> _Part:
            shape = tuple(map(max, a.numbers[0].shape, b.numbers[0].shape))
            numbers = *a.numbers, *self._moved(b.numbers, lambda at: at + a.length)
            stored = [
                _padded(e, shape, zero).ravel() for e, zero in zip(numbers, self.request.tally.zero * 2, strict=True)
            ]
            return _Part(self._collapsed(stored, shape), a.length + b.length)

        return reduce(both, parts)

    def total_block(self, which: int, known: list[Any], *block: object) -> Any:
        site, rows = self._rows(*block)
        labels, values, size = rows.checked(site)[:3]
        work = [(self.totals[which], len(known))]
        return partials.summed(lambda exact: scatter(site, labels, values, size or 0, exact, work, *known)[0], True)

    def merge_totals(self, which: int, *parts: Any) -> Any:
        if self.totals[which].update is atomic.add:
            return partials.add(*parts)
        return reduce(np.maximum, [_padded(each, (max(map(len, parts)),), 0) for each in parts])

    def finish(self, part: _Part, exact: dict[int, Any]) -> list[Any]:
        request, shape = self.request, part.numbers[0].shape
        outs = [np.empty(math.prod(shape), each.stored.numpy) for each in request.outputs]
        fills = [each.fill for each in request.outputs]
        stored = [exact.get(k, each).ravel() for k, each in enumerate(part.numbers)]
        request.tally.finish.launch(len(outs[0]), self.ddof, *outs, *fills, *stored)
        return [timed(out.reshape(shape), output.dtype) for out, output in zip(outs, request.outputs, strict=True)]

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


def _blocks_beside(labels: da.Array, values: da.Array, along: int) -> Foreign:
    """A block of labels for each block of values. They are not broadcast, since that would drop their masks."""
    if labels.ndim == 1:
        labels = labels[tuple(slice(None) if k == along else None for k in range(values.ndim))]
    if labels.ndim != values.ndim or any(n not in (1, m) for n, m in zip(labels.shape, values.shape, strict=True)):
        raise ValueError(f"'group_idx' has the shape {labels.shape}, which does not match {values.shape}")
    chunks = [own if n == m else (1,) for n, m, own in zip(labels.shape, values.shape, values.chunks, strict=True)]
    return np.broadcast_to(rechunked(labels, tuple(chunks)).to_delayed(), values.numblocks)


def _masked(result: da.Array, missing: da.Array) -> da.Array:
    return da.map_blocks(np.ma.masked_array, result, missing, meta=np.ma.masked_array(result._meta))


def lazily(group_idx: Any, a: Any, func: Any, size: Any, axis: int | None, **options: Any) -> Any:
    if any(named(each)[0] in COMPARING for each in (func if isinstance(func, list | tuple) else [func])):
        require_plain_order("a", a)
    if axis is None and isinstance(group_idx, list | tuple) and group_idx and np.ndim(group_idx[0]):
        columns = [_readable("group_idx", each) for each in group_idx]
    else:
        labels = _readable("group_idx", group_idx)
        columns = list(labels) if axis is None and np.ndim(labels) == 2 else [labels]
    values = lazy(a := _readable("a", a))
    several = len(columns) > 1
    drops, placeholders = options["mode"] == "drop", [np.zeros((1,) * e.ndim, e.dtype) for e in map(lazy, columns)]
    trial = placeholders if several else placeholders[0], np.zeros((1,) * values.ndim, values.dtype)
    aggregate(*trial, func, axis=axis, **options)  # which finds mistakes at once
    sizes: list[Any]
    if size is None and not any(isinstance(each, da.Array) for each in columns):
        sizes = [len(aggregate(np.ravel(each), 0, "any", mode=options["mode"])) for each in columns]
    elif size is None and (several or values.ndim > 1):
        raise ValueError("give 'size', since the labels are lazy and the result has several axes")
    else:
        sizes = [*map(checked_size, size if several else [size])]

    along = checked_axis(axis or 0, values.ndim or 1)
    if values.ndim <= 1:
        *columns, lined = aligned(**{f"group_idx[{k}]": e for k, e in enumerate(columns)}, a=a if values.ndim else None)
        values = (
            da.map_blocks(np.full_like, columns[0], a, values.dtype, dtype=values.dtype) if lined is None else lined
        )
        blocks = [each.to_delayed() for each in columns]
    else:
        blocks = [_blocks_beside(lazy(columns[0]), values, along)]
    rows = 1 << 62 if np.isnan(values.size) else int(values.size)
    asked = func, values.dtype.newbyteorder("="), rows, options["dtype"], options["fill_value"], FLOAT64
    job = _Job(asked, sizes if several else sizes[0], axis, drops, float(options["ddof"]), options["device"])
    for output in job.request.outputs:
        if output.name in UNMERGEABLE:
            raise TypeError(f"a {output.name} needs all of a group's rows together; compute the Dask arrays first")

    grids = [np.moveaxis(each, along, -1) for each in (values.to_delayed(), *blocks)]
    others = [each for k, each in enumerate(values.chunks) if k != along]
    results = [np.empty((*grids[0].shape[:-1], 1), object) for _ in job.request.outputs]
    for at in np.ndindex(grids[0].shape[:-1]):
        found = job.results(list(zip(*(each[at] for each in grids), strict=True)), options["exact"])
        shape = [chunks[k] for chunks, k in zip(others, at, strict=True)]
        shape[along:along] = [np.nan if each is None else each for each in sizes]
        for k, output in enumerate(job.request.outputs):
            results[k][(*at, 0)] = da.from_delayed(found[k], tuple(shape), output.dtype)
    whole = [each.item() if each.size == 1 else da.block(np.moveaxis(each, -1, along).tolist()) for each in results]
    if np.ma.isMaskedArray(a) or (isinstance(a, da.Array) and np.ma.isMaskedArray(a._meta)):

        def of_nulls(name: str, **given: object) -> Foreign:
            plain = options | {"fill_value": None, "dtype": None, "exact": False} | given
            nulls = values.map_blocks(np.ma.getmaskarray, meta=np.zeros((0,) * values.ndim, bool))
            return lazily(columns if several else columns[0], nulls, name, job.size, axis, **plain)

        whole = with_null_groups(whole, func, job.request.outputs, options["fill_value"], of_nulls, _masked)
    return whole if isinstance(func, list | tuple) else whole[0]
