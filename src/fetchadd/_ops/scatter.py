"""The four scatters: their arguments, and what is promised about the target."""

from typing import Any, TypeVar, cast

import numpy as np

from fetchadd._arrays.adapters import adapter_of, belongs_to_process
from fetchadd._arrays.claims import hold
from fetchadd._arrays.frames import require_plain_order
from fetchadd._arrays.overlap import might_overlap, overlap, overlaps_itself
from fetchadd._arrays.views import AnyArray, Foreign, HostArray, restrided, sliced
from fetchadd._kernel.arguments import Where, refuse_gradient, require_writable
from fetchadd._kernel.site import HOST, Site
from fetchadd._model.dtypes import accumulator, as_dtype
from fetchadd._ops import reducing
from fetchadd._ops.drift import sums_exactly
from fetchadd._ops.indexing import is_basic, is_mask, select, spell_out
from fetchadd._ops.operands import give, integers, operands
from fetchadd._ops.reducing import ScatterOptions, Updates
from fetchadd._ops.searching import coordinates
from fetchadd._ops.shapes import arrange_elements, arrange_slices, checked_axis
from fetchadd._plan.cache import planned
from fetchadd._plan.tracing import do, host_array

T = TypeVar("T")


def scatter_add(
    target: T, index: Any, values: Any, axis: int = 0, *, mode: str = "raise", exact: bool = False, device: Where = None
) -> T:
    """Adds each of `values` to `target`, at its own position but with `index` on `axis`. Returns `target`.

    Replaces `torch.Tensor.scatter_add_` and ONNX's ScatterElements.

    A negative index counts from the end. One out of range raises `IndexError` and leaves `target` unchanged.
    `mode="drop"` skips every index outside `0..n-1` instead. `exact=True` rounds each sum just once.

    >>> import numpy as np, fetchadd as fa
    >>> fa.scatter_add(np.zeros(3), [2, 0, 2], [1.0, 2.0, 4.0])
    array([2., 0., 5.])
    """
    return scatter(target, index, values, ScatterOptions(True, "sum", axis, True, mode, exact, device))


def scatter_reduce(
    target: T,
    index: Any,
    values: Any,
    reduce: str,
    axis: int = 0,
    *,
    include_self: bool = True,
    mode: str = "raise",
    exact: bool = False,
    device: Where = None,
) -> T:
    """As `scatter_add`, with `reduce` one of "sum", "prod", "mean", "min", "max", "and", "or" and "xor".

    Replaces `torch.Tensor.scatter_reduce_`. With `include_self=False`, an element that is hit forgets its old value.

    >>> import numpy as np, fetchadd as fa
    >>> fa.scatter_reduce(np.full(3, 9.0), [0, 0, 2], [2.0, 6.0, 5.0], "mean", include_self=False)
    array([4., 9., 5.])
    """
    return scatter(target, index, values, ScatterOptions(True, reduce, axis, include_self, mode, exact, device))


def index_add(
    target: T, index: Any, values: Any, axis: int = 0, *, mode: str = "raise", exact: bool = False, device: Where = None
) -> T:
    """Adds `values` to the slices of `target` that `index` picks on `axis`, repeats included. Returns `target`.

    Replaces `torch.Tensor.index_add_` and `np.add.at`. `values` broadcasts, and `index` may be a mask, or a tuple of
    arrays, masks and slices for the axes from `axis` on.
    `mode` and `exact` are as for `scatter_add`.

    >>> import numpy as np, fetchadd as fa
    >>> fa.index_add(np.zeros((2, 2), int), [1, 1, 0], [[1, 2], [3, 4], [5, 6]])
    array([[5, 6],
           [4, 6]])
    """
    return scatter(target, index, values, ScatterOptions(False, "sum", axis, True, mode, exact, device))


def index_reduce(
    target: T,
    index: Any,
    values: Any,
    reduce: str,
    axis: int = 0,
    *,
    include_self: bool = True,
    mode: str = "raise",
    exact: bool = False,
    device: Where = None,
) -> T:
    """As `index_add`, with the `reduce` and `include_self` of `scatter_reduce`.

    Replaces `torch.Tensor.index_reduce_`, and `np.maximum.at` and its kin.

    >>> import numpy as np, fetchadd as fa
    >>> fa.index_reduce(np.zeros((2, 2), int), ([0, 0, 1], [1, 1, 0]), [3, 7, -2], "max")
    array([[0, 7],
           [0, 0]])
    """
    return scatter(target, index, values, ScatterOptions(False, reduce, axis, include_self, mode, exact, device))


@planned
def scatter(target: T, index: Foreign, values: object, options: ScatterOptions) -> T:
    """Does the work of all four."""
    options = ScatterOptions(*options)
    options = options._replace(elementwise=bool(options.elementwise), include_self=bool(options.include_self))
    if options.mode not in ("raise", "drop"):
        raise ValueError(f"unknown mode {options.mode!r}; use 'raise' or 'drop'")
    if target is None or index is None or values is None:
        raise TypeError("'target', 'index' and 'values' must not be None")
    several = not options.elementwise and index.__class__ is tuple
    parts = tuple(index) if several else (index,)
    named = {f"index[{k}]" if several else "index": each for k, each in enumerate(parts) if not is_basic(each)}
    site, arrays, obstacle = operands(options.device, target=target, values=values, **named)
    for name, each in (("target", target), ("values", values)):
        refuse_gradient(name, each, "fetchadd.torch")
    if options.reducer.picks:
        require_plain_order("values", values)
    work, adapter = arrays[0], adapter_of(target)
    if adapter.is_immutable:
        arrays[0] = work = site.copy(work, site.result(work.shape, as_dtype(work.dtype)))
        with site.guarded():
            _update(site, arrays, parts, values, options, True)
        return cast(T, give(site, work))
    _require_writable(target, work, obstacle)
    adapter.changed(target)
    swapped = work is not target and isinstance(target, np.ndarray) and bool(obstacle)
    with hold([target if swapped else work, *arrays[1:]], (0,)) as alone, site.guarded():
        if swapped:  # the work is done on a clean copy, which must be a current one
            do(np.copyto, work, cast(HostArray, target))
        _update(site, arrays, parts, values, options, alone and belongs_to_process(work))
        if swapped:
            do(np.copyto, cast(HostArray, target), work)
    return target


def _update(
    site: Site, given: list[AnyArray], parts: tuple[Any, ...], values: object, options: ScatterOptions, alone: bool
) -> None:
    work, terms, *arrays = given
    if terms.dtype != work.dtype:
        terms = _convertible(site, work, terms, values)
        if as_dtype(work.dtype).is_integer and not options.reducer.wraps:
            reducing.require_fit(site, terms, as_dtype(work.dtype))
    if not work.ndim:
        work = restrided(work, (1,), (work.itemsize,))
    axis, kinds = checked_axis(options.axis, work.ndim), "iu" if options.elementwise else "iub"
    indices = [each if is_basic(each) else integers("index", arrays.pop(0), each, kinds) for each in parts]
    if any(is_basic(each) or is_mask(each) for each in indices):
        if options.elementwise:
            raise TypeError("'index' must be an array of integers; index_add and index_reduce take slices")
        spelt = spell_out(indices, work.shape, axis, lambda mask: coordinates(reducing.holding(site, mask), mask))
        work, indices, axis = select(work, spelt)
    indices = [integers("index", each, each) for each in indices]
    is_apart = not might_overlap([work], [terms, *indices])
    indices = [each if is_apart or not overlap(work, each) else site.copy(each) for each in indices]
    if not terms.ndim and isinstance(terms, np.ndarray):
        terms = terms[()]  # a scalar travels with the launch, where an array would have to be copied
    elif not is_apart and overlap(work, terms):
        terms = site.copy(terms)
    arrange = arrange_elements if options.elementwise else arrange_slices
    job = arrange(work.shape, indices, terms, axis)
    work, updates = _as_rows(work, Updates(*job, axis, options.elementwise, options.mode == "drop"))
    if options.reducer.op != "mul" and not options.exact and sums_exactly(site, updates.indices[0].size):
        options = options._replace(exact=True)
    reducing.apply(site, work, updates, options, alone)


def _as_rows(target: AnyArray, updates: Updates) -> tuple[AnyArray, Updates]:
    """An index that is expanded from one axis, as graph libraries pass it, picks whole slices."""
    index, axis = updates.indices[0], updates.axis
    others = [k for k in range(index.ndim) if k != axis]
    is_expanded = updates.elementwise and others and index.size
    if not is_expanded or any(index.strides[k] and index.shape[k] > 1 for k in others):
        return target, updates
    part = sliced(target, [slice(None if k == axis else index.shape[k]) for k in range(index.ndim)])
    line = restrided(index, (index.shape[axis],), (index.strides[axis],))
    return part, updates._replace(indices=(line,), elementwise=False)


def _require_writable(target: object, array: AnyArray, obstacle: str) -> None:
    """A NumPy array that is byte-swapped or misaligned will do, since its clean copy is written back."""
    layout = array
    if isinstance(target, np.ndarray):
        layout, obstacle = target, "" if target.flags.writeable else "is read-only"
    if overlaps_itself(layout):
        raise ValueError("'target' overlaps itself, as a broadcast array does; pass a copy")
    require_writable("target", target, array, obstacle)


def _convertible(site: Site, target: AnyArray, terms: AnyArray, given: object) -> AnyArray:
    """As in NumPy, Python integers must fit the target's type, and floats are not cut to integers."""
    have, wanted = as_dtype(terms.dtype), as_dtype(target.dtype)
    if terms.size and not wanted.is_float and (have.is_float or wanted.kind == "b"):
        raise TypeError(f"'values' holds {have}, which 'target' of {wanted} cannot take; convert one with .astype")
    if hasattr(given, "dtype") and terms.size:
        return terms
    if wanted.is_integer:
        reducing.require_fit(HOST, terms, wanted)
    if wanted.is_float and accumulator(wanted).bits < 64:
        return host_array(_rounded, site.fetch(terms), accumulator(wanted).numpy)
    return site.fetch(terms).astype(accumulator(wanted).numpy)


@np.errstate(over="ignore")
def _rounded(terms: HostArray, dtype: np.dtype[np.generic]) -> HostArray:
    return terms.astype(dtype)
