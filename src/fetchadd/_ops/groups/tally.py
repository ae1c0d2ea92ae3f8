"""Brings rows into their groups' states, and states into results.

States are stored as a table with a row of 64-bit cells for each group, or as an array for each of their numbers.
"""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from fetchadd._arrays.views import AnyArray, KernelArray
from fetchadd._kernel.kernel import Kernel, kernel
from fetchadd._kernel.site import Site
from fetchadd._language.core import bitcast, global_id
from fetchadd._language.intrinsic import Scalar
from fetchadd._model.dtypes import as_dtype
from fetchadd._ops.groups.functions import Formula
from fetchadd._ops.groups.keys import fitted
from fetchadd._ops.groups.rows import Rows
from fetchadd._ops.groups.statistics import State, Statistic, Total, term_of


def to_cell(number: np.generic) -> Any:
    return bitcast(number, np.uint64) if number.dtype.itemsize == 8 else np.uint64(bitcast(number, np.uint32))


def from_cells(cells: Sequence[Scalar], like: State) -> State:
    narrowed = [each if model.dtype.itemsize == 8 else np.uint32(each) for each, model in zip(cells, like)]  # noqa: B905
    return tuple([bitcast(each, model.dtype.type) for each, model in zip(narrowed, like)])  # noqa: B905


class Tally:
    """The statistics of some formulas together. Its state is all of their numbers in a row."""

    def __init__(self, formulas: tuple[Formula, ...]) -> None:
        self.formulas = formulas
        self.statistics = statistics = tuple(dict.fromkeys(e for each in formulas for e in each.statistics))
        self.totals = tuple(total for each in statistics for total in each.totals)
        self.zero = zero = tuple(each.zero for each in self.totals)
        self.steps = all(each.step for each in statistics)
        spans = tuple(pairwise(accumulate((len(each.totals) for each in statistics), initial=0)))
        self.spans = dict(zip(statistics, spans, strict=True))
        parts: Any = tuple((each.step, each.merge, *span) for each, span in self.spans.items())
        self.step: Any = lambda a, x, i: tuple([e for f, _, lo, hi in parts for e in f(a[lo:hi], x, i)])
        self.merge: Any = lambda a, b: tuple([e for _, f, lo, hi in parts for e in f(a[lo:hi], b[lo:hi])])
        self.load: Any = lambda table, group: from_cells([table[np.uint64(group), k] for k in range(len(zero))], zero)
        self.zero_cells = tuple(int(each.view(f"u{each.itemsize}")) for each in zero)

    def value(self, formula: Formula, function: Callable[..., Any]) -> Callable[..., Any]:
        """One of the formula's functions, as a function of the whole state."""
        spans = tuple(self.spans[each] for each in formula.statistics)
        return lambda state, *rest: function(*[state[lo:hi] for lo, hi in spans], *rest)

    def result(self, formula: Formula) -> Callable[..., Any]:
        """A function of the whole state: the formula's value in the type of `out`, or `fill` if it has none."""
        value = self.value(formula, formula.value)

        def result(out: KernelArray, state: State, fill: np.generic, ddof: float) -> Any:
            present, found = value(state, ddof)
            return np.where(present, fitted(out, found, present), fill)

        return result

    @cached_property
    def finish(self) -> Kernel:
        """Takes an array for each formula's results, their fill values, their parameters, and the stored states."""
        results = tuple(map(self.result, self.formulas))
        count, merged = len(results), self._merged

        @kernel(bounds_check=False)
        def finish(*arrays: KernelArray) -> None:
            state = merged(global_id(), arrays[3 * count :])
            for k, result in enumerate(results):
                arrays[k][global_id()] = result(arrays[k], state, arrays[count + k], arrays[2 * count + k])

        return finish

    @cached_property
    def collapse(self) -> Kernel:
        """Takes an array for each number of the merged state, and then the stored states."""
        count, merged = len(self.zero), self._merged

        @kernel(bounds_check=False)
        def collapse(*arrays: KernelArray) -> None:
            for k, number in enumerate(merged(global_id(), arrays[count:])):
                arrays[k][global_id()] = number

        return collapse

    @property
    def _merged(self) -> Callable[..., Any]:
        """For a kernel: reads a stored state, or merges two. One that is not precise raises FloatingPointError."""
        merge, load, width, is_sound = self.merge, self.load, len(self.zero), self.is_sound

        def merged(group: int | np.uint64, stored: tuple[KernelArray, ...]) -> State:
            if stored[0].ndim == 1:
                numbers = tuple([each[group] for each in stored])
                return numbers if len(stored) == width else merge(numbers[:width], numbers[width:])
            state: State = load(stored[0], group)
            if not is_sound(state):
                raise FloatingPointError("a variance has cancelled")
            return state

        return merged

    @cached_property
    def is_sound(self) -> Callable[[State], bool]:
        """For a kernel: whether a state that came from `step` is precise enough."""
        checks = tuple(self.value(each, each.is_sound) for each in self.formulas if each.is_sound)
        return lambda state: all([check(state) for check in checks])  # noqa: C419


tally_of = cache(Tally)


def store(table: KernelArray, group: int | np.uint64, state: State, start: int = 0) -> None:
    for k, number in enumerate(state):
        table[np.uint64(group), start + k] = to_cell(number)


def term_at(values: KernelArray, weights: KernelArray | None, i: int) -> Scalar:
    """In a kernel: what the statistics take of a row."""
    return values[i] if weights is None else (values[i], weights[i])


def in_two_rounds(statistics: Sequence[Statistic], add_up: Callable[..., list[Any]]) -> list[Any]:
    """Finds the states with a function like `scatter`: the first totals, and then those that depend on them."""
    first = list(dict.fromkeys(total for each in statistics for total in each.first))
    found = dict(zip(first, add_up([(total, 0) for total in first]), strict=True))
    if second := [(total, each.first) for each in statistics for total in each.second]:
        known = [found[each] for _, earlier in second for each in earlier]
        work = [(total, len(earlier)) for total, earlier in second]
        found |= zip((total for total, _ in second), add_up(work, *known), strict=True)
    return [found[total] for each in statistics for total in each.totals]


def started(site: Site, total: Total, size: int) -> AnyArray:
    dtype = as_dtype(total.zero.dtype)
    return site.full((size,), dtype, total.zero) if total.zero else site.zeros((size,), dtype)


def scatter(
    site: Site,
    rows: Rows,
    exact: Any,
    work: Sequence[tuple[Total, int]],
    *known: AnyArray,
) -> list[Any]:
    """Forms each total with atomics, skipping stray labels. Beside each is how many `known` arrays its terms take."""
    outs, given = [started(site, total, rows.size or 0) for total, _ in work], (rows.labels, rows.values, rows.weights)
    _scatterer(tuple(work)).launch(rows.labels.shape[0], *given, *outs, *known, device=site.device, exact=exact)
    return outs


@cache
def _scatterer(work: tuple[tuple[Total, int], ...]) -> Kernel:
    spans = pairwise(accumulate((count for _, count in work), initial=len(work)))
    parts = tuple((total, *span) for (total, _), span in zip(work, spans, strict=True))

    @kernel(bounds_check=False)
    def scatter(labels: KernelArray, values: KernelArray, weights: KernelArray | None, *arrays: KernelArray) -> None:
        i = global_id()
        if (group := np.uint64(np.int64(labels[i]))) < np.uint64(len(arrays[0])):
            for k, (total, lo, hi) in enumerate(parts):
                earlier = [each[group] for each in arrays[lo:hi]]
                total.update(arrays[k], group, term_of(total, term_at(values, weights, i), i, *earlier))

    return scatter
