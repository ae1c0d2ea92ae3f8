"""`aggregate`."""

from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fetchadd._arrays.frames import require_plain_order
from fetchadd._arrays.libraries import PRODUCTS_VARY, cannot_repeat
from fetchadd._arrays.views import AnyArray, HostArray, flattened, sliced
from fetchadd._backends.device import Device
from fetchadd._errors import DeviceError
from fetchadd._kernel.arguments import refuse_gradient
from fetchadd._kernel.kernel import kernel
from fetchadd._language.core import global_id
from fetchadd._model.dtypes import INT64
from fetchadd._ops.call import Call, integers
from fetchadd._ops.drift import sums_exactly
from fetchadd._ops.groups import brief, ranks, running
from fetchadd._ops.groups.columns import column
from fetchadd._ops.groups.distinct import coded, paired
from fetchadd._ops.groups.functions import COMPARING, POSITIONS, RUNNING, UNMERGEABLE
from fetchadd._ops.groups.keys import fitted, taken
from fetchadd._ops.groups.nulls import masked_if_any, needs_mask, with_null_groups
from fetchadd._ops.groups.plans import Plan, Wish, plan_for, require_exact
from fetchadd._ops.groups.rows import Rows, arrange, positions_along_axis
from fetchadd._ops.groups.tally import Tally, tally_of

_FEW = 2048  # rows, and labels, for which a table that is too large costs nothing
_UNGUARDED = nullcontext()


def aggregate(
    group_idx: Any,
    a: Any,
    func: Any = "sum",
    size: Any = None,
    fill_value: Any = None,
    order: str = "C",
    dtype: Any = None,
    axis: int | None = None,
    *,
    ddof: float = 0,
    q: Any = None,
    mode: str = "raise",
    exact: bool = False,
    device: Device | str | None = None,
) -> Any:
    """`func` of the values of `a` that share each label in `group_idx`. A list of functions gives a list of results.

    Empty groups get `fill_value`. Replaces `aggregate` of numpy-groupies.

    >>> import fetchadd as fa
    >>> fa.aggregate([0, 2, 0], [1.0, 5.0, 3.0], ["mean", "argmax"])
    [array([ 2., nan,  5.]), array([ 2, -1,  1])]
    """
    if mode not in ("raise", "drop") or order not in ("C", "F"):
        raise ValueError(f"'mode' must be 'raise' or 'drop', and 'order' 'C' or 'F', not {mode!r} and {order!r}")
    usual = axis is dtype is device is None and type(func) is str and not exact and (size is None or type(size) is int)
    if usual and type(group_idx) is type(a) is np.ndarray:
        if (result := brief.at_once(group_idx, a, func, size, fill_value, ddof)) is not None:
            return result
    call, columns, values, masks, held, valid = read(group_idx, a, axis, device)
    plan = plan_for(func, held, max(values.size, columns[0].size), dtype, fill_value, call.float)
    if exact:
        require_exact(plan)
    if type(a) is not np.ndarray and any(each.name in COMPARING for each in plan.wishes):
        require_plain_order("a", a)
    if call.like is not None and any(each.stored.is_float for each in plan.wishes):
        refuse_gradient("a", a, "fetchadd.torch_scatter")
    with call.guarded() if call.queue else _UNGUARDED:
        rows = arrange(call, columns, values, masks, size, axis, mode == "drop")
        results = _results(call, plan, rows, ddof, q, exact)
        if dtype is not None and call.queue and not call.capturing:  # a result may not have fitted
            call.queue.settle()
    if call.like is not None or call.queue or held.kind in "Mm" or order == "F":
        results = [_given(call, each, wish.dtype, order) for each, wish in zip(results, plan.wishes, strict=True)]
    for at, wish in enumerate(plan.wishes if masks else ()):
        if wish.name in RUNNING and needs_mask(wish, fill_value):
            results[at] = masked_if_any(results[at], call.fetch(rows.labels).reshape(results[at].shape) < 0)
    if valid is not None:
        of_nulls = partial(aggregate, group_idx, ~valid, size=size, order=order, axis=axis, mode=mode, device=device)
        results = with_null_groups(results, func, plan.wishes, fill_value, of_nulls, masked_if_any)
    return results if isinstance(func, list | tuple) else results[0]


class Input(NamedTuple):
    call: Call
    columns: list[AnyArray]  # of labels
    values: AnyArray
    masks: list[HostArray]  # of all those that have nulls, and true where there is none
    held: np.dtype[np.generic]  # the type of the values, where dates are dates
    valid: HostArray | None  # the mask of the values


def read(group_idx: Any, a: Any, axis: Any, device: Any) -> Input:
    several = axis is None and isinstance(group_idx, list | tuple) and len(group_idx) > 1 and np.ndim(group_idx[0])
    given = {f"group_idx[{k}]": each for k, each in enumerate(group_idx)} if several else {"group_idx": group_idx}
    arrays, masks, time = {}, [], None
    for name, each in (*given.items(), ("a", a)):
        data, valid, time = column(name, each)
        if time is not None and name != "a":
            raise TypeError(f"'{name}' must hold integers, not {time}; fetchadd.factorize makes labels of any keys")
        arrays[name] = data
        masks += [] if valid is None else [valid]
    call = Call(device, a=arrays.pop("a"), **arrays)
    values, *columns = call.arrays
    for at, (name, each) in enumerate(given.items()):
        if columns[at].dtype.kind not in "iu":
            columns[at] = integers(name, columns[at], each)
    return Input(call, columns, values, masks, values.dtype if time is None else time, valid)


def _results(call: Call, plan: Plan, rows: Rows, ddof: float, q: Any, exact: Any) -> list[Any]:
    try:
        if len(plan.merged) < len(plan.wishes):
            rows = rows.checked(call)
        exact = exact or sums_exactly(call, len(rows.labels))
        merged = _merged(call, plan, rows, float(ddof), exact and plan.exact) if plan.merged else []
        if len(plan.merged) == len(plan.wishes):
            return merged
        found: dict[str, Any] = {}
        return [_whole(call, e, rows, q, found) if e.name in UNMERGEABLE else merged.pop(0) for e in plan.wishes]
    except (MemoryError, DeviceError) as error:
        if isinstance(error, DeviceError) and "memory" not in str(error).lower():
            raise
        raise MemoryError(
            f"{rows.checked(call).size:,} groups do not fit in memory; fetchadd.factorize makes dense labels"
        ) from None


def states(call: Call, tally: Tally, rows: Rows, exact: Any, finish: Any) -> Any:
    """What `finish` makes of the stored states and the groups' shape."""
    labels, values, size, drops = rows[:4]
    if tally.steps and not (call.device or exact):
        try:
            if size is None:  # a guess spares a pass over the labels
                guess = (
                    _FEW if len(labels) <= _FEW else max(int(labels[-1]), int(labels[:: -(len(labels) >> 10)].max()))
                )
                table, size = tally.on_cores(labels, values, max(guess + (guess >> 6) + 16, 0), int(drops))
            else:
                table = tally.on_cores(labels, values, size, 2 * drops)[0]
            return finish((table,), rows.shape or (size,))
        except IndexError:
            if rows.shape is not None:
                raise
            return states(call, tally, rows.checked(call), exact, finish)
        except FloatingPointError:  # the first value of some group is far from its mean
            pass
    rows = rows.checked(call)
    return finish(tally.scatter(call, labels, values, rows.size or 0, exact), rows.shape)


def _merged(call: Call, plan: Plan, rows: Rows, ddof: float, exact: Any) -> list[Any]:
    wishes = plan.merged
    if along := rows.source and len(rows.source) > 1 and any(each.name in POSITIONS for each in wishes):
        wishes = tuple(e._replace(stored=INT64, fill=np.int64(-1)) if e.name in POSITIONS else e for e in wishes)

    def finish(stored: Any, shape: Any) -> list[Any]:
        outs = [call.result(shape, each.stored) for each in wishes]
        flat, fills = outs if len(shape) == 1 else [*map(flattened, outs)], [each.fill for each in wishes]
        plan.tally.finish.launch(len(flat[0]), ddof, *flat, *fills, *stored, device=call.device)
        return outs

    if exact and any(each.name == "prod" and (each.stored.is_float or each.kind.dtype.is_float) for each in wishes):
        if call.repeatable:
            cannot_repeat(PRODUCTS_VARY)
        exact = False
    outs: list[Any] = states(call, plan.tally, rows, exact, finish)
    for at, wish in enumerate(plan.merged if along else ()):
        if wish.name in POSITIONS:
            outs[at] = positions_along_axis(call, rows, outs[at], wish.fill, wish.dtype)
    return outs


@kernel(bounds_check=False)
def _fill_the_empty(out: Any, counts: Any, fill: Any) -> None:
    out[global_id()] = fitted(out, counts[global_id()]) if counts[global_id()] else fill


def _whole(call: Call, wish: Wish, rows: Rows, q: Any, found: dict[str, Any]) -> Any:
    """A function that needs all of a group's rows. `found` keeps what the next one can use."""
    name, kind, size, shape = wish.name, wish.kind, rows.size or 0, rows.shape or ()
    if name in RUNNING:
        out = call.result(rows.source or rows.values.shape, wish.stored)
        running.run(call, tally_of((wish.formula,)), rows, flattened(out), wish.fill, name != "cumprod")
        return out
    if name == "nunique":
        firsts = paired(call, rows.labels, size, *coded(call, kind.keys, rows.values, not kind.skips))[1]
        counts = ranks.counts_of(call, taken(call, rows.labels, firsts), call.zeros((size,), INT64))
        out = call.result(shape, wish.stored)
        _fill_the_empty.launch(size, flattened(out), counts, wish.fill, device=call.device)
        return out
    levels = np.asarray(0.5 if name == "median" else np.nan if q is None else q, float)
    if not ((levels >= 0) & (levels <= 1)).all():
        raise ValueError(f"a quantile needs 'q' from 0 to 1, not {q}")
    out = call.result((*levels.shape, *shape), wish.stored)
    for at, level in enumerate(levels.ravel().tolist() if size else ()):
        found["keys"] = found.get("keys") or ranks.arranged(call, kind._replace(skips=False), rows)
        part = sliced(flattened(out), [slice(at * size, (at + 1) * size)])
        quantiles = ranks.quantiles(kind, bool(call.device), name == "median")
        quantiles.launch(size, part, *found["keys"], level, wish.fill, device=call.device)
    return out


def _given(call: Call, result: Any, dtype: Any, order: str) -> Any:
    if dtype.kind in "Mm":
        result = call.fetch(result).view(dtype)
        return np.asarray(result, order=order)  # type: ignore[call-overload]
    return call.give(np.asfortranarray(result) if order == "F" and not call.queue else result)
