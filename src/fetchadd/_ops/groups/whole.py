"""The functions that need all of a group's rows together."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from fetchadd._arrays.views import AnyArray, HostArray, KernelArray, flattened, sliced
from fetchadd._kernel.kernel import kernel
from fetchadd._kernel.site import Site
from fetchadd._language.core import global_id
from fetchadd._model.dtypes import INT64
from fetchadd._ops.groups import ranks, running
from fetchadd._ops.groups.codes import coded, combined
from fetchadd._ops.groups.functions import QUANTILES, RUNNING
from fetchadd._ops.groups.keys import MISSING, ValueOf, fitted, taken
from fetchadd._ops.groups.requests import Options, Output
from fetchadd._ops.groups.rows import Rows
from fetchadd._ops.groups.splitting import sort_parts
from fetchadd._ops.groups.statistics import Kind
from fetchadd._ops.groups.tally import tally_of
from fetchadd._plan.tracing import as_integer, do, pinned, step


class Whole:
    """Computes them for one call, whose `rows` are checked."""

    def __init__(self, site: Site, rows: Rows, options: Options, kind: Kind) -> None:
        self.site, self.rows, self.options, self.kind = site, rows, options, kind._replace(skips=False)
        self.size, self.shape = rows.size or 0, rows.shape or ()

    @cached_property
    def by_group(self) -> tuple[AnyArray, AnyArray]:
        """The values' keys, and where each group ends."""
        return ranks.arranged(self.site, self.kind, self.rows)

    def sorted(self) -> tuple[AnyArray, AnyArray, ValueOf, bool]:
        """The sorted keys, where each group ends, how to find a key's value, and whether one can be missing."""
        if not self.site.device:
            do(_sort_groups, *self.by_group)  # type: ignore[arg-type]
        return *self.by_group, self.kind.keys.value, self.kind.keys.has_missing

    def result(self, output: Output) -> AnyArray:
        site, rows, name = self.site, self.rows, output.name
        if name in QUANTILES:
            return self._quantiles(output)
        if name == "topk":
            return self._top(output)
        out = site.result(rows.source or rows.values.shape if name in (*RUNNING, "sort") else self.shape, output.stored)
        if name in RUNNING:
            running.run(site, tally_of((output.formula,)), rows, flattened(out), output.fill, name != "cumprod")
        elif name == "nunique":
            codes, firsts = coded(site, output.kind.keys, rows.values, not output.kind.skips)
            firsts = combined(site, rows.labels, self.size, [(codes, firsts.shape[0])])[1]
            counts = ranks.counts_of(site, taken(site, rows.labels, firsts), site.zeros((self.size,), INT64))
            _fill_the_empty.launch(self.size, flattened(out), counts, output.fill, device=site.device)
        elif name == "mode" and self.size:
            _modes.launch(self.size, flattened(out), *self.sorted(), output.fill, device=site.device)
        elif name == "sort" and not self.size:
            site.fill(out, output.fill)
        elif name == "sort" and out.size:
            given = *self.sorted(), *ranks.by_label(site, rows.labels, self.size), bool(self.options.reverse)
            _place.launch(out.size, flattened(out), *given, output.fill, device=site.device)
        return out

    def _quantiles(self, output: Output) -> AnyArray:
        name, method, size = output.name, pinned(self.options.method), self.size
        if method not in ranks.METHODS:
            raise ValueError(f"unknown method {method!r}; use one of {', '.join(map(repr, ranks.METHODS))}")
        axes, levels = ((), (0.5,)) if name == "median" else step(_levels, self.options.q, name)
        out = self.site.result((*axes, *self.shape), output.stored)
        quantiles = ranks.quantiles(output.kind, bool(self.site.device), name if name == "median" else method)
        for at, level in enumerate(levels if size else ()):
            part = sliced(flattened(out), [slice(at * size, (at + 1) * size)]) if axes else flattened(out)
            quantiles.launch(size, part, *self.by_group, level, output.fill, device=self.site.device)
        return out

    def _top(self, output: Output) -> AnyArray:
        if (count := as_integer(self.options.k)) < 1:
            raise ValueError(f"'k' is {count}, but it must be at least 1")
        out = self.site.result((*self.shape, count), output.stored)
        if self.size:
            given = *self.sorted(), count, bool(self.options.largest), output.fill
            _pick_top.launch(self.size, flattened(out), *given, device=self.site.device)
        return out


def _sort_groups(keys: HostArray, ends: HostArray) -> None:
    if ends[-1]:
        sort_parts(keys[: ends[-1]], np.concatenate([[0], ends]))


def _levels(q: ArrayLike | None, name: str) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """Gives the shape of `q`, and its elements as shares."""
    most = 100 if name == "percentile" else 1
    levels = np.asarray(most / 2 if q is None else q, float) / most
    if not ((levels >= 0) & (levels <= 1)).all():
        raise ValueError(f"a {name} needs 'q' from 0 to {most}, not {q!s}")
    return levels.shape, tuple(levels.ravel().tolist())


@kernel(bounds_check=False)
def _fill_the_empty(out: KernelArray, counts: KernelArray, fill: np.generic) -> None:
    out[global_id()] = fitted(out, counts[global_id()]) if counts[global_id()] else fill


def _span(keys: KernelArray, ends: KernelArray, group: int, skips_missing: bool) -> tuple[int, int]:
    """Gives where a group's sorted keys start and end."""
    start, stop = ends[group - 1] if group else 0, ends[group]
    if skips_missing and start < stop and keys[stop - 1] == MISSING:
        stop = start + np.searchsorted(keys[start:stop], MISSING)
    return start, stop


@kernel(bounds_check=False)
def _modes(
    out: KernelArray, keys: KernelArray, ends: KernelArray, value: ValueOf, has_missing: bool, fill: np.generic
) -> None:
    """Of values that are as frequent, it takes the least. It is NaN only if all are."""
    start, stop = _span(keys, ends, global_id(), has_missing)
    best, most, head = start, 0, start
    for k in range(start, stop):
        if keys[k] != keys[head] and value(keys[k]) != value(keys[head]):  # 0.0 and -0.0 have two keys
            head = k
        if k - head >= most:
            best, most = k, k - head + 1
    out[global_id()] = fitted(out, value(keys[best])) if start < ends[global_id()] else fill


@kernel(bounds_check=False)
def _pick_top(
    out: KernelArray,
    keys: KernelArray,
    ends: KernelArray,
    value: ValueOf,
    has_missing: bool,
    count: int,
    largest: bool,
    fill: np.generic,
) -> None:
    start, stop = _span(keys, ends, global_id(), has_missing)
    for k in range(count):
        at = stop - 1 - k if largest else start + k
        out[global_id() * count + k] = fitted(out, value(keys[at])) if k < stop - start else fill


@kernel(bounds_check=False)
def _place(
    out: KernelArray,
    keys: KernelArray,
    ends: KernelArray,
    value: ValueOf,
    has_missing: bool,
    labels: KernelArray,
    rows: KernelArray,
    reverse: bool,
    fill: np.generic,
) -> None:
    """Gives the rows of each group its sorted values. `labels` are in order, and came from those `rows`."""
    k, group = global_id(), int(labels[global_id()])
    if group < len(ends):
        start, stop = _span(keys, ends, group, has_missing and reverse)
        out[rows[k]] = fitted(out, value(keys[start + stop - 1 - k if reverse and k < stop else k]))
    else:
        out[rows[k]] = fill
