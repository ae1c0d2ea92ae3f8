"""`aggregate` of clean arrays that are so small that working out what to do would take longer than doing it."""

from functools import cache
from typing import Any

import numpy as np

from fetchadd._kernel.kernel import Kernel, kernel
from fetchadd._model.dtypes import FLOAT64, find_dtype
from fetchadd._native.builtins import native
from fetchadd._ops.groups.functions import RUNNING
from fetchadd._ops.groups.plans import plan_for
from fetchadd._ops.groups.ranks import quantile_writer
from fetchadd._ops.groups.statistics import Kind
from fetchadd._ops.groups.tally import LEAST_SHARE, Tally, store, tally_of

_known: dict[object, tuple[Kernel, Any, Any, int, bool] | None] = {}


def at_once(labels: Any, values: Any, func: str, size: int | None, fill_value: Any, ddof: float) -> Any:
    """Returns None if the call needs more than one launch, or is wrong."""
    rows = values.size
    room = rows + 256 if size is None else size
    if labels.size != rows or not (0 < rows < LEAST_SHARE and 0 < room <= LEAST_SHARE):
        return None
    key = native().describe((labels, values)), func, fill_value is None or repr(fill_value), rows < 128
    try:
        known = _known[key]
    except KeyError:
        known = _prepare(labels, values, func, fill_value)
        if key[0] and len(_known) < 1024:
            _known[key] = known
    if not known:
        return None
    work, dtype, fill, width, runs = known
    out, cells = np.empty(rows if runs else room, dtype), np.empty((room * width or room + rows) + 1, np.uint64)
    work._launch_vouched(1, (out, cells, labels, values, size or 0, fill, float(ddof)))
    if not (groups := cells.item(-1)):
        return None
    if not (size or runs):
        out.resize(groups, refcheck=False)
    return out


def _prepare(labels: Any, values: Any, func: str, fill_value: Any) -> tuple[Kernel, Any, Any, int, bool] | None:
    clean = all(each.ndim == 1 and each.dtype.isnative and each.flags.aligned for each in (labels, values))
    if not (clean and labels.dtype.kind in "iu" and find_dtype(values.dtype)):
        return None
    (wish,) = plan_for(func, values.dtype, len(values), None, fill_value, FLOAT64).wishes
    if wish.name == "median":
        return _median_worker(wish.kind), wish.dtype, wish.fill, 0, False
    if not (wish.formula and (tally := tally_of((wish.formula,))).steps):
        return None
    return _worker(tally, wish.name in RUNNING), wish.dtype, wish.fill, len(tally.zero), wish.name in RUNNING


def _groups(labels: Any, size: int, room: int) -> int:
    """0 if a label is out of range."""
    top = np.uint64(0)
    for label in labels:
        top = max(top, np.uint64(np.int64(label)))
    return max(size, int(top) + 1) if top < np.uint64(room) else 0


@cache
def _worker(tally: Tally, runs: bool) -> Kernel:
    (formula,), zero, step, load = tally.formulas, tally.zero, tally.step, tally.load
    result, is_sound = tally.result(formula), formula.is_sound and tally.value(formula, formula.is_sound)

    @kernel(bounds_check=False)
    def aggregate(out: Any, cells: Any, labels: Any, values: Any, size: int, fill: Any, ddof: float) -> None:
        """Leaves the number of groups in the last cell, or 0 if it gives up."""
        cells[-1], groups = 0, _groups(labels, size, (len(cells) - 1) // len(zero))
        if not groups:
            return
        for group in range(groups):
            store(cells, group, zero)
        for i in range(len(labels)):
            state = step(load(cells, labels[i]), values[i], i)
            store(cells, labels[i], state)
            if runs:
                out[i] = result(out, state, fill, ddof)
        for group in range(0 if runs else groups):
            if is_sound is not None and not is_sound(load(cells, group)):
                return
            out[group] = result(out, load(cells, group), fill, ddof)
        cells[-1] = groups

    return aggregate


@cache
def _median_worker(kind: Kind) -> Kernel:
    key_of, write = kind.keys.of, quantile_writer(kind, False, True)

    @kernel(bounds_check=False)
    def median(out: Any, cells: Any, labels: Any, values: Any, size: int, fill: Any, ddof: float) -> None:
        """It has no states. The cells hold a key for each row, then where each group ends."""
        cells[-1] = groups = _groups(labels, size, len(out))
        if not groups:
            return
        ends, start = cells[len(labels) :], np.uint64(0)
        ends[:groups] = 0
        for label in labels:
            ends[np.uint64(label)] += 1
        for group in range(groups):
            ends[group], start = start, start + ends[group]
        for i in range(len(labels)):
            cells[ends[np.uint64(labels[i])]] = key_of(values[i])
            ends[np.uint64(labels[i])] += 1
        for group in range(groups):
            write(out, group, cells, int(ends[group - 1]) if group else 0, int(ends[group]), 0.5, fill)

    return median
