"""Brings rows into their groups' states, and states into results.

States are stored as a table with a row of 64-bit cells for each group, or as an array for each of their numbers.
"""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from itertools import accumulate, pairwise
from typing import Any, Literal

import numpy as np

from fetchadd import atomic
from fetchadd._arrays.pages import aligned
from fetchadd._arrays.views import AnyArray, HostArray, KernelArray
from fetchadd._kernel.kernel import Kernel, kernel
from fetchadd._kernel.site import HOST, Site
from fetchadd._language.core import bitcast, global_id, reducer
from fetchadd._language.intrinsic import Scalar
from fetchadd._model.dtypes import INT64, UINT64, as_dtype
from fetchadd._ops.groups.functions import Formula
from fetchadd._ops.groups.keys import fitted
from fetchadd._ops.groups.statistics import State, Statistic, Total, term_of
from fetchadd._plan.reports import report
from fetchadd._plan.tracing import allocate, host_array

_LARGE = 1 << 16  # rows
_ALIGNED = 1 << 10  # groups
Dropped = Literal["none", "negative", "all"]  # which labels out of range are skipped; the others raise IndexError


def _to_cell(number: np.generic) -> Any:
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
        self._zero_cells = tuple(int(each.view(f"u{each.itemsize}")) for each in zero)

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

    def table(self, size: int) -> HostArray:
        """Makes empty states in the host's memory."""
        shape = size, len(self.zero)
        report("allocate zeros", shape, UINT64)
        table = allocate(np.zeros, shape, UINT64.numpy) if size < _ALIGNED else host_array(_aligned_zeros, shape)
        if any(self._zero_cells):
            table[:] = self._zero_cells
        return table

    def on_cores(
        self, labels: HostArray, values: HostArray, size: int, known: int, drops: Dropped
    ) -> tuple[HostArray, int]:
        """Gives the states, and how many groups the labels need, which is at least `known`."""
        needs, (total, *others) = HOST.zeros((1,), INT64), self.totals
        if others or self.statistics[0].second or labels.shape[0] < _LARGE:
            self.step_through(states := self.table(size), labels, values, drops, needs, known)
        else:  # the compiler has more ways to form a lone total
            states = HOST.fetch(_started(HOST, total, size))
            _lone(total, drops).launch(labels.shape[0], states, needs, labels, values)
        return states, max(HOST.read(needs), known)

    def step_through(
        self, table: HostArray, labels: HostArray, values: HostArray, drops: Dropped, needs: AnyArray, known: int
    ) -> None:
        """Takes rows into the states in a table."""
        _stepper(self, drops).launch(labels.shape[0], table, needs, labels, values, known)

    @cached_property
    def finish(self) -> Kernel:
        """Takes `ddof`, then an array for each formula's results, their fill values, and the stored states."""
        results = tuple(map(self.result, self.formulas))
        count, merged = len(results), self._merged

        @kernel(bounds_check=False)
        def finish(ddof: float, *arrays: KernelArray) -> None:
            state = merged(global_id(), arrays[2 * count :])
            for k, result in enumerate(results):
                arrays[k][global_id()] = result(arrays[k], state, arrays[count + k], ddof)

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
        table[np.uint64(group), start + k] = _to_cell(number)


def _aligned_zeros(shape: tuple[int, int]) -> HostArray:
    """Starts on a cache line, so that few states lie across two."""
    return np.ndarray(shape, np.uint64, aligned(8 * shape[0] * shape[1], np.zeros))


@cache
def _stepper(tally: Tally, drops: Dropped) -> Kernel:
    zero, zero_cells, load, merge, is_sound = tally.zero, tally._zero_cells, tally.load, tally.merge, tally.is_sound
    parts = tuple((each.step, each.changes, *span) for each, span in tally.spans.items() if each.step)
    settles = all(each.changes for each in tally.statistics)

    def merge_cells(earlier: State, later: State) -> State:
        """A part that has lost its precision must not seem sound once it is merged."""
        merged = merge(from_cells(earlier, zero), state := from_cells(later, zero))
        sound = is_sound(state)
        return tuple([_to_cell(np.where(sound, e, e.dtype.type(np.inf)) if e.dtype.kind == "f" else e) for e in merged])

    @kernel(bounds_check=False)
    def step_rows(table: KernelArray, needs: KernelArray, labels: KernelArray, values: KernelArray, known: int) -> None:
        reducer(table, zero_cells, merge_cells, settles)
        i = global_id()
        group = np.uint64(np.int64(label := labels[i]))
        if group >= np.uint64(known):  # so most labels take just one comparison
            if group >= np.uint64(len(table)):
                if drops == "none" or (drops == "negative" and label >= 0):
                    raise IndexError("a label is out of range")
                return
            atomic.max(needs, 0, np.int64(group) + 1)
        state = load(table, group)
        for step, changes, lo, hi in parts:  # those that seldom change are stored only if they do
            if changes is None or changes(state[lo:hi], values[i]):
                store(table, group, step(state[lo:hi], values[i], i), lo)

    return step_rows


def in_two_rounds(statistics: Sequence[Statistic], add_up: Callable[..., list[Any]]) -> list[Any]:
    """Finds the states with a function like `scatter`: the first totals, and then those that depend on them."""
    first = list(dict.fromkeys(total for each in statistics for total in each.first))
    found = dict(zip(first, add_up([(total, 0) for total in first]), strict=True))
    if second := [(total, each.first) for each in statistics for total in each.second]:
        known = [found[each] for _, earlier in second for each in earlier]
        work = [(total, len(earlier)) for total, earlier in second]
        found |= zip((total for total, _ in second), add_up(work, *known), strict=True)
    return [found[total] for each in statistics for total in each.totals]


def _started(site: Site, total: Total, size: int) -> AnyArray:
    dtype = as_dtype(total.zero.dtype)
    return site.full((size,), dtype, total.zero) if total.zero else site.zeros((size,), dtype)


def scatter(
    site: Site,
    labels: AnyArray,
    values: AnyArray,
    size: int,
    exact: Any,
    work: Sequence[tuple[Total, int]],
    *known: AnyArray,
) -> list[Any]:
    """Forms each total with atomics, skipping stray labels. Beside each is how many `known` arrays its terms take."""
    outs = [_started(site, total, size) for total, _ in work]
    _scatterer(tuple(work)).launch(labels.shape[0], labels, values, *outs, *known, device=site.device, exact=exact)
    return outs


@cache
def _scatterer(work: tuple[tuple[Total, int], ...]) -> Kernel:
    spans = pairwise(accumulate((count for _, count in work), initial=len(work)))
    parts = tuple((total, *span) for (total, _), span in zip(work, spans, strict=True))

    @kernel(bounds_check=False)
    def scatter(labels: KernelArray, values: KernelArray, *arrays: KernelArray) -> None:
        i = global_id()
        if (group := np.uint64(np.int64(labels[i]))) < np.uint64(len(arrays[0])):
            for k, (total, lo, hi) in enumerate(parts):
                total.update(arrays[k], group, term_of(total, values[i], i, *[e[group] for e in arrays[lo:hi]]))

    return scatter


@cache
def _lone(total: Total, drops: Dropped) -> Kernel:
    @kernel
    def scatter(out: KernelArray, needs: KernelArray, labels: KernelArray, values: KernelArray) -> None:
        group = np.uint64(np.int64(label := labels[global_id()]))
        if drops == "none" or (label >= 0 if drops == "negative" else group < np.uint64(len(out))):
            atomic.max(needs, 0, np.int64(group) + 1)
            total.update(out, group, term_of(total, values[global_id()], global_id()))

    return scatter
