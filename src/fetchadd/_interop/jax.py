"""The library under `jax.jit`, `jax.grad` and `jax.vmap`, as callbacks on the host."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fetchadd._ops import shapes
from fetchadd._ops.indexing import is_basic, is_mask, whole_axes_only


def defer(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    name, bins = function.__name__, arguments.get("bins")
    counts: Any = bins if name != "histogram" and isinstance(bins, list | tuple) else [bins]
    if name in ("bincount", "argwhere", "nonzero", "nms") or any(
        isinstance(each, str) or (_traced(each) and not each.ndim) for each in counts
    ):
        raise TypeError("the size of its result depends on the data, so JAX cannot trace it; call it outside jax.jit")
    # Lists of numbers are data, and tuples and lists of arrays are structure.
    placed, structure = jax.tree.flatten_with_path(
        arguments,
        lambda node: isinstance(node, list) and not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(node)),
    )
    # Only what is traced passes through JAX, which would narrow the rest to 32 bits.
    placed = [
        (path, np.asarray(leaf) if isinstance(leaf, jax.Array) and not _traced(leaf) else leaf) for path, leaf in placed
    ]
    if any(path[0].key == "index" and _traced(leaf) and leaf.dtype == bool for path, leaf in placed):
        raise TypeError("'index' is a traced mask, so the number of values is unknown; use integers")
    places = [at for at, (_, leaf) in enumerate(placed) if _traced(leaf)]
    fixed: list[Any] = [None if _traced(leaf) else leaf for _, leaf in placed]

    def rebuild(arrays: Sequence[Any], others: Sequence[Any] = fixed) -> Any:
        known = dict(zip(places, arrays, strict=True))
        return jax.tree.unflatten(structure, [known.get(at, leaf) for at, leaf in enumerate(others)])

    def run(given: Any) -> Any:
        if "target" in given:
            given["target"] = np.array(given["target"])
        return jax.tree.map(
            lambda each: each.astype(jax.dtypes.canonicalize_dtype(each.dtype), copy=False), function(**given)
        )

    # A run on stand-ins finds every mistake while tracing, and gives the shapes of the results.
    loose = {path[:-1] for path, leaf in placed if _traced(leaf) and not leaf.ndim}
    with np.errstate(all="ignore"):
        model = run(jax.tree.unflatten(structure, [_stand_in(path, leaf, loose) for path, leaf in placed]))
    layout = jax.tree.map(lambda each: jax.ShapeDtypeStruct(each.shape, each.dtype), model)

    @jax.custom_jvp
    def call(*arrays: Any) -> Any:
        return jax.pure_callback(
            lambda *found: run(rebuild([*map(np.asarray, found)])), layout, *arrays, vmap_method="sequential"
        )

    @call.defjvp
    def derivative(primals: Any, tangents: Any) -> Any:
        if name not in ("scatter_add", "index_add"):
            raise TypeError(f"fetchadd.{name} has no gradient in JAX; scatter_add and index_add have")
        result = call(*primals)
        if not jnp.issubdtype(result.dtype, jnp.floating):
            return result, np.zeros(result.shape, jax.dtypes.float0)
        changes = rebuild(
            [np.zeros(each.shape) if each.dtype == jax.dtypes.float0 else each for each in tangents],
            [np.broadcast_to(0.0, np.shape(each)) for each in fixed],
        )
        target, values = (jnp.asarray(changes[each], result.dtype) for each in ("target", "values"))
        return result, _added(name == "scatter_add", target, values, rebuild(primals))

    return call(*(placed[at][1] for at in places))


def _traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def _stand_in(path: Any, leaf: Any, loose: set[Any]) -> Any:
    """Edges and limits must rise. `loose` are the paths of the sequences that hold a traced number."""
    edges = path[0].key in ("bins", "range")
    if edges and path[:-1] in loose and not np.ndim(leaf):
        return (leaf.dtype.type if hasattr(leaf, "dtype") else type(leaf))(path[-1].idx)
    if not _traced(leaf):
        return leaf
    array = np.zeros(leaf.shape, leaf.dtype)
    if edges:
        array[...] = np.arange(array.shape[-1])
    return array


def _added(elementwise: bool, target: Any, values: Any, given: dict[str, Any]) -> Any:
    """A sum is linear, so JAX's own scatter, which transposes to a gather, gives the derivative."""
    shape, target, index = target.shape, jnp.atleast_1d(target), given["index"]
    axis = shapes.checked_axis(given["axis"], target.ndim)
    parts = index if type(index) is tuple and not elementwise else (index,)
    arrays = [each if is_basic(each) or hasattr(each, "dtype") else _as_array(each) for each in parts]
    if any(is_basic(each) or is_mask(each) for each in arrays):
        parts, axis = whole_axes_only(arrays, target.shape, axis, np.nonzero)
    indices = [_narrowed(each, target.shape[at]) for at, each in enumerate(parts, axis)]
    arrange = shapes.arrange_elements if elementwise else shapes.arrange_slices
    *ghosts, terms = (np.broadcast_to(0, each.shape) for each in (*indices, values))
    whole, (picked, *_), _ = arrange(target.shape, ghosts, terms, axis)
    places: list[Any] = list(jnp.indices(whole, sparse=True)) if elementwise else [slice(None)] * target.ndim
    places[axis : axis + len(indices)] = [jnp.broadcast_to(each, picked.shape) for each in indices]
    if elementwise and values.ndim:
        values = values[tuple(map(slice, whole))]
    return target.at[(*places,)].add(values, mode="drop", wrap_negative_indices=given["mode"] == "raise").reshape(shape)


def _as_array(index: Any) -> Any:
    return (jnp if any(map(_traced, jax.tree.leaves(index))) else np).asarray(index)


def _narrowed(index: Any, size: int) -> Any:
    """In JAX's own integer type. What is out of range stays so."""
    space: Any = jnp if any(map(_traced, jax.tree.leaves(index))) else np
    index = space.asarray(index)
    signed = index.dtype.kind != "u"
    wide = np.dtype(np.int64 if signed else np.uint64)
    index = index.astype(wide if space is np else jax.dtypes.canonicalize_dtype(wide))
    return space.clip(index, -size - 1 if signed else 0, size).astype(jnp.result_type(int))
