"""The four scatters: their arguments, and what is promised about the target."""

from typing import Any, TypeVar, cast

import numpy as np

from fetchadd._model.dtypes import accumulator, as_dtype
from fetchadd._ops import reducing
from fetchadd._ops.call import Call, integers
from fetchadd._ops.shapes import arrange_elements, arrange_slices, checked_axis
from fetchadd._runtime.arguments import unwritable
from fetchadd._runtime.arrays import is_contiguous, restrided
from fetchadd._runtime.cpu.native import native
from fetchadd._runtime.device import Device
from fetchadd._runtime.libraries import Jax, library_of
from fetchadd._runtime.overlap import overlap, overlaps_itself

T = TypeVar("T")
Where = Device | str | None

# On small arrays, working out what to do takes longer than doing it.
_recipes: dict[object, reducing.Recipe] = {}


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
    return scatter(True, target, index, values, "sum", axis, True, mode, exact, device)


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
    return scatter(True, target, index, values, reduce, axis, include_self, mode, exact, device)


def index_add(
    target: T, index: Any, values: Any, axis: int = 0, *, mode: str = "raise", exact: bool = False, device: Where = None
) -> T:
    """Adds `values` to the slices of `target` that `index` picks on `axis`, repeats included. Returns `target`.

    Replaces `torch.Tensor.index_add_` and `np.add.at`. `values` broadcasts, and `index` may be a tuple of arrays for
    the axes from `axis` on. `mode` and `exact` are as for `scatter_add`.

    >>> import numpy as np, fetchadd as fa
    >>> fa.index_add(np.zeros((2, 2), int), [1, 1, 0], [[1, 2], [3, 4], [5, 6]])
    array([[5, 6],
           [4, 6]])
    """
    return scatter(False, target, index, values, "sum", axis, True, mode, exact, device)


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
    return scatter(False, target, index, values, reduce, axis, include_self, mode, exact, device)


def scatter(
    elementwise: bool,
    target: T,
    index: Any,
    values: Any,
    reduce: str,
    axis: int,
    include_self: bool,
    mode: str,
    exact: bool,
    device: Where,
) -> T:
    key = None
    if device is None and not exact and type(reduce) is type(mode) is str and type(axis) is int:
        layout = native().measure((target, index, values))
        recipe = _recipes.get(key := (layout, elementwise, reduce, axis, include_self, mode))
        if (
            recipe
            and not (layout[-1] and (overlap(index, target) or overlap(values, target)))
            and recipe.follow(target, index, values)
        ):
            return target
    if mode not in ("raise", "drop"):
        raise ValueError(f"unknown mode {mode!r}; use 'raise' or 'drop'")
    several = not elementwise and type(index) is tuple
    if several:
        if any(isinstance(each, slice) or each is ... or each is None for each in index):
            raise TypeError("'index' must hold arrays or integers, not slices; 'axis' says where they start")
        call = Call(device, target=target, values=values, **{f"index[{k}]": each for k, each in enumerate(index)})
    else:
        call = Call(device, target=target, values=values, index=index)
    work, terms, *indices = call.arrays
    if work is None or terms is None or index is None:
        raise TypeError("'target', 'index' and 'values' must not be None")
    for name, each in (("target", target), ("values", values)):
        if library_of(each).needs_gradient(each):
            raise ValueError(f"'{name}' needs a gradient, which an update in place would lose; use fetchadd.torch")
    library = None if work is target else library_of(target)
    whole = work = (
        call.copy(work, call.result(work.shape, as_dtype(work.dtype)))
        if isinstance(library, Jax)
        else _writable(call, target, work)
    )
    if terms.dtype != work.dtype:
        terms = _convertible(call, work, terms, values)
        # Integers may wrap on their way into a sum, but not into a comparison or a mean.
        if as_dtype(work.dtype).is_integer and reduce not in ("sum", "prod", "and", "or", "xor"):
            reducing.require_fit(call, terms, as_dtype(work.dtype))
            key = None
    if not work.ndim:
        work = restrided(work, (1,), (work.itemsize,))
    for at, each in enumerate(indices):
        each = integers("index", each, index[at] if several else index)
        indices[at] = call.copy(each) if overlap(work, each) else each
    if not terms.ndim and isinstance(terms, np.ndarray):
        terms = terms[()]  # a scalar travels with the launch, where an array would have to be copied
    elif overlap(work, terms):
        terms = call.copy(terms)
    arrange, axis = arrange_elements if elementwise else arrange_slices, checked_axis(axis, work.ndim)
    updates = reducing.Updates(*arrange(work.shape, indices, terms, axis), axis, elementwise, mode == "drop")
    recipe = reducing.apply(call, work, updates, reduce, include_self, exact)
    if (
        key
        and recipe
        and type(target) is type(index) is type(values) is np.ndarray
        and work is target
        and updates.indices[0] is index
        and updates.values is values
        and is_contiguous(work)
    ):
        if len(_recipes) > 256:
            _recipes.clear()
        _recipes[key] = recipe
    if isinstance(library, Jax):
        return cast(T, call.give(whole))
    if library:
        library.changed(target)
        if call.obstacle:
            cast(Any, target)[...] = whole
    return target


def _writable(call: Call, target: Any, array: Any) -> Any:
    """The array itself, or a clean copy that must be written back."""
    layout = target if isinstance(target, np.ndarray) else array
    if not is_contiguous(layout) and overlaps_itself(layout.shape, layout.strides, layout.itemsize):
        raise ValueError("'target' overlaps itself, as a broadcast array does; pass a copy")
    if not target.flags.writeable if layout is target else call.obstacle:
        raise unwritable("target", "is read-only" if layout is target else call.obstacle)
    return array


def _convertible(call: Call, target: Any, terms: Any, given: Any) -> Any:
    """As in NumPy, Python integers must fit the target's type, and floats are not cut to integers."""
    have, wanted = as_dtype(terms.dtype), as_dtype(target.dtype)
    if terms.size and not wanted.is_float and (have.is_float or wanted.kind == "b"):
        raise TypeError(f"'values' holds {have}, which 'target' of {wanted} cannot take; convert one with .astype")
    if hasattr(given, "dtype") and terms.size:
        return terms
    if wanted.is_integer:
        reducing.require_fit(Call(None), terms, wanted)
    with np.errstate(over="ignore"):
        return call.fetch(terms).astype(accumulator(wanted).numpy)
