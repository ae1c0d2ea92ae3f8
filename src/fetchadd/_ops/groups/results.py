"""From `aggregate`'s arguments as whole arrays to its results, on any device."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fetchadd._arrays.columns import Piece
from fetchadd._arrays.frames import columns_in
from fetchadd._arrays.torch_determinism import PRODUCTS_VARY, cannot_repeat
from fetchadd._arrays.views import AnyArray, Foreign, HostArray, flattened, sliced
from fetchadd._errors import DeviceError
from fetchadd._kernel.arguments import Where, refuse_gradient
from fetchadd._kernel.site import Site
from fetchadd._model.dtypes import INT64
from fetchadd._model.grid import Shape
from fetchadd._ops.drift import sums_exactly
from fetchadd._ops.groups.columns import column
from fetchadd._ops.groups.functions import POSITIONS, RUNNING, UNMERGEABLE
from fetchadd._ops.groups.nulls import masked_if_any, needs_mask, with_null_groups
from fetchadd._ops.groups.requests import Options, Output, Request, request_for
from fetchadd._ops.groups.rows import Rows, arrange, positions_along_axis
from fetchadd._ops.groups.stepping import stepped
from fetchadd._ops.groups.tally import Tally, in_two_rounds, scatter
from fetchadd._ops.operands import give, integers, operands
from fetchadd._plan.tracing import host_array, observe, opaque, pinned

T = TypeVar("T")
_MANY_GROUPS = 1 << 20  # for whose results fresh memory is slow to touch


def of_arrays(group_idx: Foreign, a: Foreign, weights: Foreign, axis: int | None, options: Options) -> list[Foreign]:
    """Gives a result for each function."""
    site, columns, values, masks, held, valid, weights = read(group_idx, a, weights, axis, options.device)
    request = request_for(options, held, max(values.size, columns[0].size), site.float, weights is not None)
    refuse_lost_gradient(site, a, request)
    if options.drops == "negative" and options.fill_value is None and not masks:
        request = request._replace(outputs=tuple(map(_with_neutral_fill, request.outputs)))
    with site.guarded():
        rows = arrange(site, columns, values, masks, options.size, axis, options.drops, weights)
        results = _results(site, request, rows, options)
        if options.dtype is not None and site.queue and not site.capturing:  # a result may not have fitted
            site.queue.settle()
    results = [given(site, each, e.dtype, options.order) for each, e in zip(results, request.outputs, strict=True)]
    for at, output in enumerate(request.outputs if masks else ()):
        if output.name in (*RUNNING, "sort") and needs_mask(output, options.fill_value):
            results[at] = masked_if_any(results[at], site.fetch(rows.labels).reshape(results[at].shape) < 0)
    return results if valid is None else with_nulls(results, request, group_idx, lambda: ~valid, axis, options)


def _with_neutral_fill(output: Output) -> Output:
    """Gives a skipped row what numpy-groupies does, where a function has a result for each row."""
    if output.name in (*RUNNING, "sort") and output.dtype.kind not in "Mm":
        return output._replace(fill=output.dtype.type(output.name == "cumprod"))
    return output


def refuse_lost_gradient(site: Site, a: Foreign, request: Request) -> None:
    if site.like is not None and any(each.stored.is_float for each in request.outputs):
        refuse_gradient("a", a, "fetchadd.torch_scatter")


def with_nulls(
    results: list[Foreign],
    request: Request,
    group_idx: Foreign,
    nulls: Callable[[], HostArray],
    axis: int | None,
    options: Options,
) -> list[Foreign]:
    """As `with_null_groups`. It asks which values are `nulls` only if that matters."""

    def of_nulls(func: str, fill_value: object = None, dtype: np.dtype[np.generic] | None = None) -> Foreign:
        plain = options._replace(func=func, fill_value=fill_value, dtype=dtype, exact=False)
        return of_arrays(group_idx, nulls(), None, axis, plain)[0]

    return with_null_groups(results, pinned(options.func), request.outputs, options.fill_value, of_nulls, masked_if_any)


class Input(NamedTuple):
    site: Site
    columns: list[AnyArray]  # of labels
    values: AnyArray
    masks: list[HostArray]  # of all those that have nulls, and true where there is none
    held: np.dtype[np.generic]  # the type of the values, where dates are dates
    valid: HostArray | None  # the mask of the values
    weights: AnyArray | None


def read(group_idx: Any, a: object, weights: object, axis: int | None, device: Where) -> Input:
    several = (
        axis is None and isinstance(group_idx, list | tuple) and len(group_idx) > 1 and observe(np.ndim, group_idx[0])
    )
    if observe(hasattr, group_idx, "columns") and (keys := opaque(columns_in, "group_idx", group_idx)):
        several = len(keys) > 1 and axis is None
        group_idx = keys if several else keys[0] if len(keys) == 1 else group_idx
    labels = {f"group_idx[{k}]": each for k, each in enumerate(group_idx)} if several else {"group_idx": group_idx}
    arrays, masks, time = {}, [], None
    for name, each in (*labels.items(), *([] if weights is None else [("weights", weights)]), ("a", a)):
        data, valid, time = column(name, each)
        if time is not None and name != "a":
            wanted = "numbers" if name == "weights" else "integers (fetchadd.factorize makes labels of any keys)"
            raise TypeError(f"'{name}' must hold {wanted}, not {time}")
        arrays[name] = data if valid is None or name not in labels else host_array(_without_stale_labels, data, valid)
        masks += [] if valid is None else [valid]
    site, (values, factors, *columns), _ = operands(
        device, a=arrays.pop("a"), weights=arrays.pop("weights", None), **arrays
    )
    columns = [integers(name, array, labels[name]) for name, array in zip(labels, columns, strict=True)]
    held = values.dtype if time is None else time
    return Input(
        site, columns, values, masks, held if factors is None else weighted_type(held, factors.dtype), valid, factors
    )


def _without_stale_labels(labels: HostArray, valid: HostArray) -> HostArray:
    """What lies under a null may be anything, and must neither set the size nor raise. A real label takes its place."""
    if labels.dtype.kind not in "iub":
        return labels
    return np.where(valid, labels, labels[valid].min()) if valid.any() else np.full(labels.shape, -1)


def weighted_type(values: np.dtype[np.generic], weights: np.dtype[np.generic]) -> np.dtype[np.generic]:
    """Gives the type of their products."""
    if values.kind in "Mm":
        raise TypeError(f"'weights' do not work on 'a', which holds {values}")
    common = np.result_type(values, weights)
    return np.dtype(f"{'u' if common.kind == 'u' else 'i'}8") if common.kind in "iub" else common


def _results(site: Site, request: Request, rows: Rows, options: Options) -> list[Any]:
    try:
        if len(request.merged) < len(request.outputs):
            rows = rows.checked(site)
        exact = options.exact or sums_exactly(site, rows.labels.shape[0])
        merged = _merged(site, request, rows, options, exact and request.exact) if request.merged else []
        if len(merged) == len(request.outputs):
            return merged
        from fetchadd._ops.groups.whole import Whole  # with all its sorting, which most calls never need

        whole = Whole(site, rows, options, request.outputs[0].kind)
        return [whole.result(each) if each.name in UNMERGEABLE else merged.pop(0) for each in request.outputs]
    except (MemoryError, DeviceError) as error:
        if isinstance(error, DeviceError) and "memory" not in str(error).lower():
            raise
        raise MemoryError(
            f"{rows.checked(site).size:,} groups do not fit in memory; fetchadd.factorize makes dense labels"
        ) from None


def states(site: Site, tally: Tally, rows: Rows, exact: Any, finish: Callable[[Sequence[AnyArray], Shape], T]) -> T:
    """Brings the rows into their groups' states, and returns what `finish` makes of those and the groups' shape."""
    if tally.steps and not (site.device or exact):
        try:
            table, shape = stepped((tally,), rows, [[Piece(rows.values)]])
            return finish((table,), shape)
        except FloatingPointError:  # the first value of some group is far from its mean
            pass
    rows = rows.checked(site)
    return finish(in_two_rounds(tally.statistics, partial(scatter, site, rows, exact)), rows.shape or ())


def finished(
    site: Site,
    tally: Tally,
    outputs: Sequence[Output],
    options: Options,
    stored: Sequence[AnyArray],
    shape: Shape,
    spare: bool = False,
) -> list[Foreign]:
    """Makes the results of stored states. If those are `spare`, a lone total may become its own result."""
    total = stored[0]
    is_lone = len(stored) == len(outputs) == len(shape) == total.ndim == 1 and total.dtype == outputs[0].stored.numpy
    if spare and is_lone and not site.device and shape[0] >= _MANY_GROUPS:
        outs = [sliced(total, [slice(shape[0])])]
    else:
        outs = [site.result(shape, each.stored) for each in outputs]
    flat, fills = [*map(flattened, outs)], [each.fill for each in outputs]
    tally.finish.launch(flat[0].shape[0], *flat, *fills, *options.parameters(outputs), *stored, device=site.device)
    return outs


def _merged(site: Site, request: Request, rows: Rows, options: Options, exact: Any) -> list[Any]:
    outputs = request.merged
    if along := rows.source and len(rows.source) > 1 and any(each.name in POSITIONS for each in outputs):
        outputs = tuple(e._replace(stored=INT64, fill=np.int64(-1)) if e.name in POSITIONS else e for e in outputs)
    if exact and any(each.name == "prod" and (each.stored.is_float or each.kind.dtype.is_float) for each in outputs):
        if site.repeatable:
            cannot_repeat(PRODUCTS_VARY)
        exact = False
    finish = partial(finished, site, request.tally, outputs, options, spare=True)
    outs: list[Any] = states(site, request.tally, rows, exact, finish)
    for at, output in enumerate(request.merged if along else ()):
        if output.name in POSITIONS:
            outs[at] = positions_along_axis(site, rows, outs[at], output.fill, output.dtype)
    return outs


def given(site: Site, result: AnyArray, dtype: np.dtype[np.generic], order: str) -> Any:
    if dtype.kind in "Mm":
        result = site.fetch(result).view(dtype)
        return host_array(np.asfortranarray, result) if order == "F" else result
    return give(site, host_array(np.asfortranarray, result) if order == "F" and not site.queue else result)
