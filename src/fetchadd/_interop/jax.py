"""The library under `jax.jit`, `jax.grad` and `jax.vmap`, as callbacks on the host."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Function = Callable[..., Any]


def defer(function: Function, arguments: dict[str, Any]) -> Any:
    name = function.__name__
    if name in ("bincount", "argwhere", "nonzero", "nms") or isinstance(arguments.get("bins"), str):
        raise TypeError("the size of its result depends on the data, so JAX cannot trace it; call it outside jax.jit")
    if name in ("scatter_add", "index_add"):
        return _differentiable(function, arguments)
    return _call_back(function, arguments)


def _call_back(function: Function, arguments: dict[str, Any]) -> Any:
    # Lists of numbers are data, and tuples and lists of arrays are structure.
    leaves, structure = jax.tree.flatten(
        arguments,
        lambda node: isinstance(node, list) and not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(node)),
    )
    moving = [at for at, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)]

    def run(*arrays: Any) -> Any:
        known = dict(zip(moving, map(np.asarray, arrays), strict=True))
        given = jax.tree.unflatten(structure, [known.get(at, leaf) for at, leaf in enumerate(leaves)])
        if "target" in given:
            given["target"] = np.array(given["target"])
        return jax.tree.map(
            lambda each: each.astype(jax.dtypes.canonicalize_dtype(each.dtype), copy=False), function(**given)
        )

    # A run on stand-ins finds every mistake while tracing, and gives the shapes of the results.
    edges = {id(leaf) for leaf in jax.tree.leaves([arguments.get("bins"), arguments.get("range")])}
    stand_ins = [np.zeros(leaves[at].shape, leaves[at].dtype) for at in moving]
    for at, array in zip(moving, stand_ins, strict=True):
        if id(leaves[at]) in edges and array.ndim:
            array[...] = np.arange(array.shape[-1])
    with np.errstate(all="ignore"):
        shapes = jax.tree.map(lambda each: jax.ShapeDtypeStruct(each.shape, each.dtype), run(*stand_ins))

    @jax.custom_jvp
    def call(*arrays: Any) -> Any:
        return jax.pure_callback(run, shapes, *arrays, vmap_method="sequential")

    @call.defjvp
    def refuse(*_: Any) -> Any:
        raise TypeError(f"fetchadd.{function.__name__} has no gradient in JAX; scatter_add and index_add have")

    return call(*(leaves[at] for at in moving))


def _differentiable(function: Function, arguments: dict[str, Any]) -> Any:
    """A sum is linear, so JAX's own scatter, which transposes to a gather, gives the derivative."""
    index, elementwise = arguments["index"], function.__name__ == "scatter_add"
    several = type(index) is tuple and not elementwise

    @jax.custom_jvp
    def call(target: Any, values: Any, index: Any) -> Any:
        return _call_back(function, arguments | {"target": target, "values": values, "index": index})

    @call.defjvp
    def derivative(primals: Any, tangents: Any) -> Any:
        result, (target, values, _), index = call(*primals), tangents, primals[2]
        indices, axis = index if several else (index,), arguments["axis"] % max(target.ndim, 1)
        places: list[Any] = list(jnp.indices(index.shape, sparse=True)) if elementwise else [slice(None)] * target.ndim
        if elementwise and values.ndim:
            values = values[tuple(map(slice, index.shape))]
        chosen = target.at[(*places[:axis], *indices, *places[axis + len(indices) :])]
        return result, chosen.add(
            values.astype(target.dtype), mode="drop", wrap_negative_indices=arguments["mode"] == "raise"
        )

    indices = tuple(map(jnp.asarray, index)) if several else jnp.asarray(index)
    return call(jnp.asarray(arguments["target"]), jnp.asarray(arguments["values"]), indices)
