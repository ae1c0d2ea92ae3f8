"""Brings rows into their groups' states, and states into results.

States are stored as a table with a row of cells for each copy, or as an array for each number of one copy or two.
A copy has the rows that follow the last one's.
"""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from fetchadd import atomic
from fetchadd._arrays.views import AnyArray, HostArray
from fetchadd._kernel.kernel import Kernel, kernel
from fetchadd._kernel.site import HOST, Site
from fetchadd._language.core import bitcast, global_id, prefetch, private_array
from fetchadd._model.dtypes import INT64, UINT64, as_dtype
from fetchadd._ops.groups.functions import Formula
from fetchadd._ops.groups.keys import ONE, fitted
from fetchadd._ops.groups.statistics import Statistic, Total, term_of
from fetchadd._plan.settings import get_num_threads, own_cache
from fetchadd._plan.tracing import formula, host_array, observe

LEAST_SHARE = 1 << 15  # rows that are worth a thread
_RUN, _BATCH, _AHEAD = 16, 512, 384  # rows
_MOST_OWNERS = 8  # each reads all the labels of its copy
_LINE, _PAGE = 8, 512  # cells


def _to_cell(number: Any) -> Any:
    return bitcast(number, np.uint64) if number.dtype.itemsize == 8 else np.uint64(bitcast(number, np.uint32))


def _from_cell(cell: Any, like: Any) -> Any:
    return bitcast(cell if like.dtype.itemsize == 8 else np.uint32(cell), like.dtype.type)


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
        self.load: Any = lambda cells, group: tuple(
            [_from_cell(cells[np.uint64(group) * np.uint64(len(zero)) + np.uint64(k)], e) for k, e in enumerate(zero)]
        )
        self._cells = np.array([e.view(f"u{e.itemsize}") for e in zero], np.uint64) if any(zero) else None

    @cached_property
    def update(self) -> Callable[..., None]:
        """Steps a state where it is stored, but leaves alone the parts that do not change."""
        load, width = self.load, np.uint64(len(self.zero))
        parts: Any = tuple((each.step, each.changes, *span) for each, span in self.spans.items())

        def update(cells: Any, group: Any, values: Any, i: Any) -> None:
            state = load(cells, group)
            for step, changes, lo, hi in parts:
                if changes is None or changes(state[lo:hi], values[i]):
                    for k, number in enumerate(step(state[lo:hi], values[i], i)):
                        cells[np.uint64(group) * width + np.uint64(lo + k)] = _to_cell(number)

        return update

    def value(self, formula: Formula, function: Any) -> Callable[..., Any]:
        """One of the formula's functions, as a function of the whole state."""
        spans = tuple(self.spans[each] for each in formula.statistics)
        return lambda state, *rest: function(*[state[lo:hi] for lo, hi in spans], *rest)

    def result(self, formula: Formula) -> Callable[..., Any]:
        """A function of the whole state: the formula's value in the type of `out`, or `fill` if it has none."""
        value = self.value(formula, formula.value)

        def result(out: Any, state: Any, fill: Any, ddof: float) -> Any:
            present, found = value(state, ddof)
            return np.where(present, fitted(out, found, present), fill)

        return result

    def table(self, copies: int, size: int) -> Any:
        """Of empty states in the host's memory. Copies share no page, and small states no line."""
        if copies == 1 and size < LEAST_SHARE and self._cells is None:
            return HOST.zeros((1, size * len(self.zero)), UINT64)
        return host_array(self._padded_table, copies, size)

    def _padded_table(self, copies: int, size: int) -> HostArray:
        width = len(self.zero)
        if copies == 1 and size < LEAST_SHARE:
            table = np.zeros((1, size * width), np.uint64)
        else:
            size += _LINE - size % _LINE + _PAGE // width // _LINE * _LINE
            cells = np.zeros(copies * size * width + _LINE, np.uint64)
            table = cells[-cells.ctypes.data // 8 % _LINE :][: copies * size * width].reshape(copies, -1)
        if self._cells is not None:
            table.reshape(-1, width)[:] = self._cells
        return table

    def shares(self, rows: int, size: int) -> tuple[int, int]:
        """How many copies of the table to make, and how many threads share the groups of each."""
        if rows < 2 * LEAST_SHARE:
            return 1, 1
        threads = min(observe(get_num_threads), rows // LEAST_SHARE)
        copies = max(min(threads, rows // (4 * len(self.zero) * size + 1)), 1)
        return copies, min(threads // copies, _MOST_OWNERS)

    def walk(self, labels: Any, values: Any, size: int, drops: int) -> tuple[Any, int]:
        """A table, and how many groups the labels need, for the CPU.

        A label out of range raises IndexError, unless it is negative and `drops` is 1, or `drops` is 2.
        """
        copies, owners = self.shares(rows := labels.shape[0], size)
        table, needs = self.table(copies, size), HOST.empty((copies,), INT64)
        if drops or owners > 1 or size > max(rows // (8 * copies), LEAST_SHARE):
            arguments = table, needs, labels, values, size, -(-rows // copies), -(-size // owners), drops
            self._walk_owned.launch((copies, owners), *arguments)
        else:
            self._walk_all.launch(
                copies, table, needs, labels, values, size, -(-rows // copies), 8 * table.shape[1] > own_cache() // 2
            )
        return table, HOST.read(needs) if copies == 1 else formula(int, HOST.fetch(needs).max())

    @cached_property
    def _walk_all(self) -> Kernel:
        zero, step, merge, load, width = self.zero, self.step, self.merge, self.load, len(self.zero)
        update, reads_few = self.update, all(each.reads_few for each in self.statistics)
        tests: Any = tuple((each.changes, *span) for each, span in self.spans.items())
        seldom = all(each.changes for each in self.statistics)

        def is_settled(state: Any, values: Any, start: int) -> Any:
            changes = False
            for k in range(_RUN):
                for test, lo, hi in tests:
                    changes |= test(state[lo:hi], values[np.uint64(start + k)])
            return not changes

        @kernel(bounds_check=False)
        def walk(table: Any, needs: Any, labels: Any, values: Any, size: int, length: int, far: bool) -> None:
            own, top = table[np.uint64(global_id())], np.uint64(0)
            stop = min((global_id() + 1) * length, len(labels))
            for start in range(global_id() * length, stop - _RUN + 1, _RUN):
                fetch_ahead(labels, start, _RUN)
                fetch_ahead(values, start, 0 if reads_few else _RUN)
                groups = [np.uint64(np.int64(labels[np.uint64(start + k)])) for k in range(_RUN)]
                low, high = min(groups), max(groups)
                if high >= np.uint64(size):
                    raise IndexError("a label is out of range")
                top = max(top, high + ONE)
                if low == high:  # spares a chain of loads and stores
                    if seldom and is_settled(load(own, low), values, start):
                        continue
                    state = zero
                    for k in range(_RUN):
                        state = step(state, values[np.uint64(start + k)], start + k)
                    store(own, low, merge(load(own, low), state))
                    continue
                if far and start + 4 * _RUN <= stop:
                    for k in range(3 * _RUN, 4 * _RUN):
                        prefetch(table, (global_id(), np.int64(labels[np.uint64(start + k)]) * width))
                for k in range(_RUN):
                    update(own, labels[np.uint64(start + k)], values, np.uint64(start + k))
            for i in range(stop - max(stop - global_id() * length, 0) % _RUN, stop):
                if (group := np.uint64(np.int64(labels[i]))) >= np.uint64(size):
                    raise IndexError("a label is out of range")
                top = max(top, group + ONE)
                update(own, group, values, i)
            needs[global_id()] = top

        return walk

    @cached_property
    def _walk_owned(self) -> Kernel:
        step, load, width = self.step, self.load, len(self.zero)

        @kernel(bounds_check=False)
        def walk(
            table: Any, needs: Any, labels: Any, values: Any, size: int, length: int, share: int, drops: int
        ) -> None:
            copy, lowest, mine = global_id(0), np.uint64(global_id(1) * share), private_array(_BATCH, np.uint64)
            own, top, stop = table[np.uint64(copy)], labels.dtype.type(0), min((copy + 1) * length, len(labels))
            seen, span = False, np.uint64(max(min(share, size - global_id(1) * share), 0))
            for start in range(copy * length, stop, _BATCH):
                fetch_ahead(labels, start + _BATCH - _AHEAD, _BATCH)
                found, low, high = 0, labels[start], labels[start]
                for i in range(start, min(start + _BATCH, stop)):
                    low, high = min(low, labels[np.uint64(i)]), max(high, labels[np.uint64(i)])
                if (high >= 0 and np.uint64(high) >= np.uint64(size) and drops < 2) or (low < 0 and not drops):
                    raise IndexError("a label is out of range")
                top, seen = max(top, high), seen or high >= 0
                if high < 0 or np.uint64(high) < lowest or np.int64(low) >= np.int64(lowest) + share:
                    continue
                fetch_ahead(values, start + _BATCH - _AHEAD, _BATCH)
                for i in range(start, min(start + _BATCH, stop)):  # with no branch, which would be a guess
                    mine[np.uint64(found)] = i
                    found += int(np.uint64(np.int64(labels[np.uint64(i)])) - lowest < span)
                for k in range(found):
                    prefetch(table, (copy, np.int64(labels[mine[np.uint64(min(k + 24, found - 1))]]) * width))
                    group = labels[mine[k]]
                    store(own, group, step(load(own, group), values[mine[k]], mine[k]))
            if global_id(1) == 0:
                needs[copy] = np.int64(top) + int(seen)

        return walk

    def on_cores(self, labels: Any, values: Any, size: int, drops: int) -> tuple[Any, int]:
        """As `walk`, but a lone total is left to the planner, which has more ways to form it."""
        if len(self.totals) > 1 or self.statistics[0].second or labels.shape[0] < 2 * LEAST_SHARE:
            return self.walk(labels, values, size, drops)
        (total,), needs = self.totals, HOST.zeros((1,), INT64)
        out = _started(HOST, total, size)
        _lone(total, drops).launch(labels.shape[0], out, needs, labels, values)
        return out, HOST.read(needs)

    def scatter(self, site: Site, labels: Any, values: Any, size: int, exact: Any) -> tuple[Any, ...]:
        """With atomics, on any device. Labels out of range are skipped."""

        def add_up(work: Sequence[tuple[Total, int]], *known: Any) -> list[Any]:
            return scatter(site, labels, values, size, exact, work, *known)

        return tuple(in_two_rounds(self.statistics, add_up))

    @cached_property
    def finish(self) -> Kernel:
        """Takes `ddof`, then an array for each formula's results, their fill values, and the stored states."""
        results = tuple(map(self.result, self.formulas))
        count, merged = len(results), self._merged

        @kernel(bounds_check=False)
        def finish(ddof: float, *arrays: Any) -> None:
            state = merged(global_id(), arrays[2 * count :])
            for k, result in enumerate(results):
                arrays[k][global_id()] = result(arrays[k], state, arrays[count + k], ddof)

        return finish

    @cached_property
    def collapse(self) -> Kernel:
        """Takes an array for each number of the merged state, and then the stored states."""
        count, merged = len(self.zero), self._merged

        @kernel(bounds_check=False)
        def collapse(*arrays: Any) -> None:
            for k, number in enumerate(merged(global_id(), arrays[count:])):
                arrays[k][global_id()] = number

        return collapse

    @property
    def _merged(self) -> Callable[..., Any]:
        """Raises FloatingPointError for a table whose states are not precise enough."""
        merge, load, width = self.merge, self.load, len(self.zero)
        checks = tuple(self.value(each, each.is_sound) for each in self.formulas if each.is_sound)

        def fetch(table: Any, copy: Any, group: Any) -> Any:
            state = load(table[copy], group)
            for is_sound in checks:
                if not is_sound(state):
                    raise FloatingPointError("a variance has cancelled")
            return state

        def merged(group: Any, stored: Any) -> Any:
            if stored[0].ndim == 1:
                numbers = tuple([each[group] for each in stored])
                return numbers if len(stored) == width else merge(numbers[:width], numbers[width:])
            state = fetch(stored[0], 0, group)
            for copy in range(1, len(stored[0])):
                state = merge(state, fetch(stored[0], copy, group))
            return state

        return merged


tally_of = cache(Tally)


def store(cells: Any, group: Any, state: Any) -> None:
    for k, number in enumerate(state):
        cells[np.uint64(group) * np.uint64(len(state)) + np.uint64(k)] = _to_cell(number)


def fetch_ahead(column: Any, start: int, rows: int) -> None:
    """For a loop that is about to read so many rows, and goes on in order."""
    for k in range(0, rows, 64 // column.dtype.itemsize):
        prefetch(column, start + k + _AHEAD)


def in_two_rounds(statistics: Sequence[Statistic], add_up: Callable[..., list[Any]]) -> list[Any]:
    """The states, from a function like `scatter`."""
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
    site: Site, labels: Any, values: Any, size: int, exact: Any, work: Sequence[tuple[Total, int]], *known: Any
) -> list[Any]:
    """An array for each total. Beside each stands how many of the `known` arrays its terms take."""
    outs = [_started(site, total, size) for total, _ in work]
    _scatterer(tuple(work)).launch(labels.shape[0], labels, values, *outs, *known, device=site.device, exact=exact)
    return outs


@cache
def _scatterer(work: tuple[tuple[Total, int], ...]) -> Kernel:
    spans = pairwise(accumulate((count for _, count in work), initial=len(work)))
    parts = tuple((total, *span) for (total, _), span in zip(work, spans, strict=True))

    @kernel(bounds_check=False)
    def scatter(labels: Any, values: Any, *arrays: Any) -> None:
        i = global_id()
        if (group := np.uint64(np.int64(labels[i]))) < np.uint64(len(arrays[0])):
            for k, (total, lo, hi) in enumerate(parts):
                total.update(arrays[k], group, term_of(total, values[i], i, *[e[group] for e in arrays[lo:hi]]))

    return scatter


@cache
def _lone(total: Total, drops: int) -> Kernel:
    @kernel
    def scatter(out: Any, needs: Any, labels: Any, values: Any) -> None:
        group = np.uint64(np.int64(label := labels[global_id()]))
        if not drops or (label >= 0 if drops == 1 else group < np.uint64(len(out))):
            atomic.max(needs, 0, np.int64(group) + 1)
            total.update(out, group, term_of(total, values[global_id()], global_id()))

    return scatter
