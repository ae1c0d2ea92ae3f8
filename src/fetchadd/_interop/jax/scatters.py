"""The derivatives and the batching of the four scatters."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fetchadd._interop.jax.callbacks import leading
from fetchadd._ops import shapes
from fetchadd._ops.indexing import is_basic, is_mask, whole_axes_only
from fetchadd._ops.reducers import SUM, Gradient, reducer_named


def traced(value: object) -> bool:
    return isinstance(value, jax.core.Tracer)


def _as_array(value: object) -> Any:
    if hasattr(value, "dtype"):
        return value
    return (jnp if any(map(traced, jax.tree.leaves(value))) else np).asarray(value)


def _indices(elementwise: bool, shape: tuple[int, ...], index: object, axis: int) -> tuple[list[Any], int]:
    """Gives arrays of integers for neighbouring axes, and the first of those."""
    axis = shapes.checked_axis(axis, len(shape))
    parts = [
        e if is_basic(e) else _as_array(e) for e in (index if type(index) is tuple and not elementwise else [index])
    ]
    if any(is_basic(each) or is_mask(each) for each in parts):
        arrays, axis = whole_axes_only(parts, shape, axis, np.nonzero)
        return list(arrays), axis
    return parts, axis


def _narrowed(index: Any, size: int) -> Any:
    """Converts an index to JAX's own integer type. What is out of range stays so."""
    space: Any = jnp if traced(index) else np
    index = space.asarray(index)
    signed = index.dtype.kind != "u"
    wide = np.dtype(np.int64 if signed else np.uint64)
    index = index.astype(wide if space is np else jax.dtypes.canonicalize_dtype(wide))
    return space.clip(index, -size - 1 if signed else 0, size).astype(jnp.result_type(int))


def derivative(
    elementwise: bool, given: dict[str, Any], changes: dict[str, Any], result: jax.Array, add: Callable[..., jax.Array]
) -> jax.Array:
    """Finds the tangent by JAX's scatter, which transposes to a gather. Our `add` counts the ties, which share it."""
    reducer, shape, result = reducer_named(given.get("reduce", "sum")), result.shape, jnp.atleast_1d(result)
    if reducer.gradient is Gradient.PRODUCT:
        raise TypeError("a product has no gradient in JAX here; add logarithms instead")
    parts, axis = _indices(elementwise, result.shape, given["index"], given["axis"])
    indices = [_narrowed(each, result.shape[at]) for at, each in enumerate(parts, axis)]
    arrange = shapes.arrange_elements if elementwise else shapes.arrange_slices
    *placeholders, terms = (np.broadcast_to(0, np.shape(each)) for each in (*indices, changes["values"]))
    whole, (picked, *_), _ = arrange(result.shape, placeholders, terms, axis)
    indices = [jnp.broadcast_to(each, picked.shape) for each in indices]
    places: list[Any] = list(jnp.indices(whole, sparse=True)) if elementwise else [slice(None)] * result.ndim
    places[axis : axis + len(indices)] = indices
    where, wraps = (*places,), given["mode"] == "raise"
    wide = jnp.promote_types(result.dtype, jnp.float32)

    def spread(values: jax.typing.ArrayLike, dtype: jax.typing.DTypeLike) -> jax.Array:
        values = jnp.asarray(values, dtype)
        return jnp.broadcast_to(values[tuple(map(slice, whole))] if elementwise and values.ndim else values, whole)

    def count(flags: jax.typing.ArrayLike) -> jax.Array:
        index = indices[0] if elementwise else (*indices,)
        return add(jnp.zeros(result.shape, int), index, jnp.asarray(flags, int), axis, mode=given["mode"])

    of_target, of_values = jnp.asarray(changes["target"], wide).reshape(result.shape), spread(changes["values"], wide)
    hits: Any = None if reducer is SUM and given.get("include_self", True) else count(1)
    takes_part = True if given.get("include_self", True) else hits == 0
    if reducer.picks:
        found = result.at[where].get(mode="fill", wrap_negative_indices=wraps)
        wins = spread(given["values"], result.dtype) == found
        takes_part &= jnp.asarray(given["target"], result.dtype).reshape(result.shape) == result
        hits, of_values = count(wins), jnp.where(wins, of_values, 0)
    total = jnp.where(takes_part, of_target, 0).at[where].add(of_values, mode="drop", wrap_negative_indices=wraps)
    return (total if reducer is SUM else total / jnp.maximum(hits + takes_part, 1)).astype(result.dtype).reshape(shape)


class Batch:
    """An array whose first axis is the batch's."""

    def __init__(self, array: jax.Array) -> None:
        self.array, self.dtype, self.ndim, self.shape = array, array.dtype, array.ndim - 1, array.shape[1:]


def batched(elementwise: bool, size: int, given: dict[str, Any], scatter: Callable[..., Any]) -> Any:
    """Makes one scatter for the whole batch. Returns None if its index is of a rare form."""

    def whole(value: object, rank: int = 0) -> Any:
        array = value.array if isinstance(value, Batch) else _as_array(value)[None]
        return array.reshape(len(array), *(1,) * (rank + 1 - array.ndim), *array.shape[1:])

    def full(value: object) -> Any:
        return value.array if isinstance(value, Batch) else leading(_as_array(value), None, size)

    leaves, values = jax.tree.leaves((given["index"], given["values"]), lambda e: isinstance(e, list)), given["values"]
    target = full(given["target"])
    if target.ndim == 1 or any(
        isinstance(e, list) and any(type(x) is Batch for x in jax.tree.leaves(e)) for e in leaves
    ):
        return None
    try:
        indices, axis = _indices(elementwise, target.shape[1:], given["index"], given["axis"])
    except TypeError:
        return None
    picked, is_scalar = max(each.ndim for each in indices), not (isinstance(values, Batch) or np.ndim(values))
    rank = picked if elementwise else target.ndim - 1 - len(indices) + picked
    if not picked or (elementwise and isinstance(values, Batch) and not values.ndim):
        return None
    values = values if is_scalar else full(values) if elementwise else whole(values, rank)
    shared = not any(isinstance(each, Batch) for each in indices)
    if not shared and target.ndim == 2 and picked == 1 and (is_scalar or values.shape == (size, *indices[0].shape)):
        elementwise = True  # which is the same work, with one index less to read
    if elementwise or shared:
        index = full(indices[0]) if elementwise else (*indices,)
        return scatter(elementwise, **given | {"target": target, "index": index, "values": values, "axis": axis + 1})
    index = (np.arange(size, dtype=np.int32).reshape(-1, *(1,) * picked), *(whole(each, picked) for each in indices))
    values = values if is_scalar else values.transpose(*range(1, axis + 1), 0, *range(axis + 1, values.ndim))
    result = scatter(
        False, **given | {"target": jnp.moveaxis(target, 0, axis), "index": index, "values": values, "axis": axis}
    )
    return jnp.moveaxis(result, axis, 0)
