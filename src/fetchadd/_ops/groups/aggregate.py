"""`aggregate`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fetchadd._arrays.frames import require_plain_order
from fetchadd._arrays.torch_determinism import PRODUCTS_VARY, cannot_repeat
from fetchadd._arrays.views import AnyArray, HostArray, KernelArray, flattened, sliced
from fetchadd._errors import DeviceError
from fetchadd._kernel.arguments import Where, refuse_gradient
from fetchadd._kernel.kernel import kernel
from fetchadd._kernel.site import Site
from fetchadd._language.core import global_id
from fetchadd._model.dtypes import INT64
from fetchadd._model.grid import Shape
from fetchadd._ops.drift import sums_exactly
from fetchadd._ops.groups import ranks, running
from fetchadd._ops.groups.columns import column
from fetchadd._ops.groups.distinct import coded, paired
from fetchadd._ops.groups.functions import COMPARING, POSITIONS, RUNNING, UNMERGEABLE
from fetchadd._ops.groups.keys import fitted, taken
from fetchadd._ops.groups.nulls import masked_if_any, needs_mask, with_null_groups
from fetchadd._ops.groups.requests import Output, Request, request_for, require_exact
from fetchadd._ops.groups.rows import Rows, arrange, positions_along_axis
from fetchadd._ops.groups.tally import Tally, in_two_rounds, scatter, tally_of
from fetchadd._ops.operands import give, integers, operands
from fetchadd._plan.tracing import formula, host_array, observe, opaque, pinned, step

T = TypeVar("T")
_FEW = 2048  # rows, for which a pass over the labels costs less than a guess at their range


def aggregate(
    group_idx: Any,
    a: Any,
    func: object = "sum",
    size: Any = None,
    fill_value: object = None,
    order: str = "C",
    dtype: DTypeLike | None = None,
    axis: int | None = None,
    *,
    ddof: float = 0,
    q: ArrayLike | None = None,
    mode: str = "raise",
    exact: bool = False,
    device: Where = None,
) -> Any:
    """`func` of the values of `a` that share each label in `group_idx`. A list of functions gives a list of results.

    Empty groups get `fill_value`. Replaces `aggregate` of numpy-groupies.

    >>> import fetchadd as fa
    >>> fa.aggregate([0, 2, 0], [1.0, 5.0, 3.0], ["mean", "argmax"])
    [array([ 2., nan,  5.]), array([ 2, -1,  1])]
    """
    if mode not in ("raise", "drop") or order not in ("C", "F"):
        raise ValueError(f"'mode' must be 'raise' or 'drop', and 'order' 'C' or 'F', not {mode!r} and {order!r}")
    site, columns, values, masks, held, valid = read(group_idx, a, axis, device)
    request = request_for(func, held, max(values.size, columns[0].size), dtype, fill_value, site.float)
    if exact:
        require_exact(request)
    if any(each.name in COMPARING for each in request.outputs):
        require_plain_order("a", a)
    if site.like is not None and any(each.stored.is_float for each in request.outputs):
        refuse_gradient("a", a, "fetchadd.torch_scatter")
    with site.guarded():
        rows = arrange(site, columns, values, masks, size, axis, mode == "drop")
        results = _results(site, request, rows, ddof, q, exact)
        if dtype is not None and site.queue and not site.capturing:  # a result may not have fitted
            site.queue.settle()
    results = [_given(site, each, output.dtype, order) for each, output in zip(results, request.outputs, strict=True)]
    for at, output in enumerate(request.outputs if masks else ()):
        if output.name in RUNNING and needs_mask(output, fill_value):
            results[at] = masked_if_any(results[at], site.fetch(rows.labels).reshape(results[at].shape) < 0)
    if valid is not None:
        of_nulls = partial(aggregate, group_idx, ~valid, size=size, order=order, axis=axis, mode=mode, device=device)
        results = with_null_groups(results, pinned(func), request.outputs, fill_value, of_nulls, masked_if_any)
    return results if isinstance(func, list | tuple) else results[0]


class Input(NamedTuple):
    site: Site
    columns: list[AnyArray]  # of labels
    values: AnyArray
    masks: list[HostArray]  # of all those that have nulls, and true where there is none
    held: np.dtype[np.generic]  # the type of the values, where dates are dates
    valid: HostArray | None  # the mask of the values


def read(group_idx: Any, a: object, axis: int | None, device: Where) -> Input:
    several = (
        axis is None and isinstance(group_idx, list | tuple) and len(group_idx) > 1 and observe(np.ndim, group_idx[0])
    )
    given = {f"group_idx[{k}]": each for k, each in enumerate(group_idx)} if several else {"group_idx": group_idx}
    arrays, masks, time = {}, [], None
    for name, each in (*given.items(), ("a", a)):
        data, valid, time = column(name, each)
        if time is not None and name != "a":
            raise TypeError(f"'{name}' must hold integers, not {time}; fetchadd.factorize makes labels of any keys")
        arrays[name] = data
        masks += [] if valid is None else [valid]
    site, (values, *columns), _ = operands(device, a=arrays.pop("a"), **arrays)
    columns = [integers(name, array, given[name]) for name, array in zip(given, columns, strict=True)]
    return Input(site, columns, values, masks, values.dtype if time is None else time, valid)


def _results(site: Site, request: Request, rows: Rows, ddof: float, q: ArrayLike | None, exact: Any) -> list[Any]:
    try:
        if len(request.merged) < len(request.outputs):
            rows = rows.checked(site)
        exact = exact or sums_exactly(site, rows.labels.shape[0])
        merged = _merged(site, request, rows, formula(float, ddof), exact and request.exact) if request.merged else []
        found: dict[str, Any] = {}
        return [_whole(site, e, rows, q, found) if e.name in UNMERGEABLE else merged.pop(0) for e in request.outputs]
    except (MemoryError, DeviceError) as error:
        if isinstance(error, DeviceError) and "memory" not in str(error).lower():
            raise
        raise MemoryError(
            f"{rows.checked(site).size:,} groups do not fit in memory; fetchadd.factorize makes dense labels"
        ) from None


def states(site: Site, tally: Tally, rows: Rows, exact: Any, finish: Callable[[Sequence[AnyArray], Shape], T]) -> T:
    """Brings the rows into their groups' states, and returns what `finish` makes of those and the groups' shape."""
    if rows.size is None and rows.labels.shape[0] <= _FEW:
        rows = rows.checked(site)
    labels, values, size, drops = rows[:4]
    if tally.steps and not (site.device or exact):
        try:
            if size is None:  # a guess spares a pass over the labels
                known = opaque(_sampled_size, labels)
                room = known + (known >> 6) + 16
                table, size = tally.on_cores(labels, values, room, known, "negative" if drops else "none")
            else:
                table = tally.on_cores(labels, values, size, size, "all" if drops else "none")[0]
            return finish((table,), rows.shape or (size,))
        except IndexError:
            if rows.shape is not None:
                raise
            return states(site, tally, rows.checked(site), exact, finish)
        except FloatingPointError:  # the first value of some group is far from its mean
            pass
    rows = rows.checked(site)
    add_up = partial(scatter, site, labels, values, rows.size or 0, exact)
    return finish(in_two_rounds(tally.statistics, add_up), rows.shape or ())


def _sampled_size(labels: HostArray) -> int:
    return max(int(labels[-1]), int(labels[:: -(len(labels) >> 10)].max()), -1) + 1


def _merged(site: Site, request: Request, rows: Rows, ddof: float, exact: Any) -> list[Any]:
    outputs = request.merged
    if along := rows.source and len(rows.source) > 1 and any(each.name in POSITIONS for each in outputs):
        outputs = tuple(e._replace(stored=INT64, fill=np.int64(-1)) if e.name in POSITIONS else e for e in outputs)

    def finish(stored: Sequence[AnyArray], shape: Shape) -> list[Any]:
        outs = [site.result(shape, each.stored) for each in outputs]
        flat, fills = [*map(flattened, outs)], [each.fill for each in outputs]
        request.tally.finish.launch(flat[0].shape[0], ddof, *flat, *fills, *stored, device=site.device)
        return outs

    if exact and any(each.name == "prod" and (each.stored.is_float or each.kind.dtype.is_float) for each in outputs):
        if site.repeatable:
            cannot_repeat(PRODUCTS_VARY)
        exact = False
    outs: list[Any] = states(site, request.tally, rows, exact, finish)
    for at, output in enumerate(request.merged if along else ()):
        if output.name in POSITIONS:
            outs[at] = positions_along_axis(site, rows, outs[at], output.fill, output.dtype)
    return outs


@kernel(bounds_check=False)
def _fill_the_empty(out: KernelArray, counts: KernelArray, fill: np.generic) -> None:
    out[global_id()] = fitted(out, counts[global_id()]) if counts[global_id()] else fill


def _whole(site: Site, output: Output, rows: Rows, q: ArrayLike | None, found: dict[str, Any]) -> AnyArray:
    """Computes a function that needs all of a group's rows. `found` keeps what the next one can use."""
    name, kind, size, shape = output.name, output.kind, rows.size or 0, rows.shape or ()
    if name in RUNNING:
        out = site.result(rows.source or rows.values.shape, output.stored)
        running.run(site, tally_of((output.formula,)), rows, flattened(out), output.fill, name != "cumprod")
        return out
    if name == "nunique":
        firsts = paired(site, rows.labels, size, *coded(site, kind.keys, rows.values, not kind.skips))[1]
        counts = ranks.counts_of(site, taken(site, rows.labels, firsts), site.zeros((size,), INT64))
        out = site.result(shape, output.stored)
        _fill_the_empty.launch(size, flattened(out), counts, output.fill, device=site.device)
        return out
    axes, levels = ((), (0.5,)) if name == "median" else step(_levels, q)
    out = site.result((*axes, *shape), output.stored)
    for at, level in enumerate(levels if size else ()):
        found["keys"] = found.get("keys") or ranks.arranged(site, kind._replace(skips=False), rows)
        part = sliced(flattened(out), [slice(at * size, (at + 1) * size)]) if axes else flattened(out)
        quantiles = ranks.quantiles(kind, bool(site.device), name == "median")
        quantiles.launch(size, part, *found["keys"], level, output.fill, device=site.device)
    return out


def _levels(q: ArrayLike | None) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """Gives the shape of `q`, and its elements."""
    levels = np.asarray(np.nan if q is None else q, float)
    if not ((levels >= 0) & (levels <= 1)).all():
        raise ValueError(f"a quantile needs 'q' from 0 to 1, not {q!s}")
    return levels.shape, tuple(levels.ravel().tolist())


def _given(site: Site, result: AnyArray, dtype: np.dtype[np.generic], order: str) -> Any:
    if dtype.kind in "Mm":
        result = site.fetch(result).view(dtype)
        return host_array(np.asfortranarray, result) if order == "F" else result
    return give(site, host_array(np.asfortranarray, result) if order == "F" and not site.queue else result)
