"""The library's calls on traced arrays."""

from collections.abc import Callable, MutableSequence, Sequence
from copy import deepcopy
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import fetchadd
from fetchadd._arrays.views import AnyArray, DeviceArray, Foreign
from fetchadd._backends import devices
from fetchadd._backends.null import Null, null_device
from fetchadd._interop.jax import scatters
from fetchadd._interop.jax.callbacks import Callback, leading
from fetchadd._interop.jax.scatters import traced
from fetchadd._kernel.site import Site
from fetchadd._model.dtypes import as_dtype
from fetchadd._ops import scatter as operations
from fetchadd._ops.operands import require_fit
from fetchadd._ops.reducing import ScatterOptions

_SCATTERS = ("scatter_add", "scatter_reduce", "index_add", "index_reduce")
_NUMBERS = ("size", "fill_value", "ddof", "q", "axis")  # which the host reads


def defer(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    name, bins = function.__name__, arguments.get("bins")
    counts: Any = bins if name != "histogram" and isinstance(bins, list | tuple) else [bins]
    if name == "aggregate" and arguments["size"] is None:
        raise TypeError("give 'size', so that JAX knows the shape of the result")
    if name == "aggregate" and arguments["out"] is not None:
        raise TypeError("'out' cannot be written while JAX traces; use the result")
    if name in ("bincount", "argwhere", "nonzero", "nms", "neighbors", "factorize", "unique") or any(
        isinstance(each, str) or (traced(each) and not each.ndim) for each in counts
    ):
        raise TypeError("the size of its result depends on the data, so JAX cannot trace it; call it outside jax.jit")
    # Lists of numbers are data, and tuples and lists of arrays are structure.
    placed, structure = jax.tree.flatten_with_path(
        arguments,
        lambda node: isinstance(node, list) and not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(node)),
    )
    if any(path[0].key == "index" and traced(leaf) and leaf.dtype == bool for path, leaf in placed):
        raise TypeError("'index' is a traced mask, so the number of values is unknown; use integers")
    # NumPy's arrays do not pass through JAX, which would narrow them to 32 bits. Nor do known masks and edges.
    places = [at for at, (path, leaf) in enumerate(placed) if _is_operand(path, leaf)]
    fixed: list[Any] = [None if at in places else _constant(leaf) for at, (_, leaf) in enumerate(placed)]
    is_scatter, elementwise = name in _SCATTERS, name.startswith("scatter")
    aliases = {k: 0 for k, at in enumerate(places) if is_scatter and placed[at][0][0].key == "target"}

    def rebuild(arrays: Sequence[Any], others: Sequence[Any] = fixed) -> Any:
        known = dict(zip(places, arrays, strict=True))
        return jax.tree.unflatten(structure, [known.get(at, leaf) for at, leaf in enumerate(others)])

    # A call on a device that runs nothing finds the mistakes that need no data, and gives the shapes of the results.
    loose = {path[:-1] for path, leaf in placed if traced(leaf) and not leaf.ndim}
    null = null_device(devices.device(arguments["device"] or "cpu").target)
    trial = rebuild(
        [_stand_in(null, placed[at][0], placed[at][1], loose) for at in places],
        [e if e is None else _stand_in(null, path, e, loose) for (path, _), e in zip(placed, fixed, strict=True)],
    )
    if is_scatter and not isinstance(trial["target"], DeviceArray):
        trial["target"] = np.array(trial["target"])
    with np.errstate(all="ignore"):
        models, form = jax.tree.flatten(function(**trial | {"device": null}))

    def work(inputs: list[Any], outputs: list[Any]) -> None:
        given, site = rebuild(inputs), Site.of(outputs[0])
        given["device"] = given["device"] or site.device
        if not is_scatter:
            for result, output in zip(jax.tree.leaves(function(**given)), outputs, strict=True):
                _hand_over(site, result, output)
            return
        start, index, values = (given.pop(each) for each in ("target", "index", "values"))
        target = outputs[0] if aliases else np.array(start)
        operations.scatter(target, index, values, ScatterOptions(elementwise, **given, disposable=True))
        if not aliases:
            _hand_over(site, target, outputs[0])

    def batched(size: int, inputs: Sequence[Any], axes: Sequence[int | None]) -> list[Any]:
        pairs = zip(inputs, axes, strict=True)
        given = rebuild([each if axis is None else scatters.Batch(leading(each, axis, size)) for each, axis in pairs])

        def whole(elementwise: bool, **arguments: object) -> Any:
            return defer(getattr(operations, name.replace("index", "scatter") if elementwise else name), arguments)

        result = scatters.batched(elementwise, size, given, whole)
        return [] if result is None else [result]

    layouts = tuple(jax.ShapeDtypeStruct(e.shape, jax.dtypes.canonicalize_dtype(e.dtype)) for e in models)
    callback = Callback(name, work, layouts, aliases, batched if is_scatter else None)

    @jax.custom_jvp
    def call(*arrays: jax.Array) -> Any:
        return jax.tree.unflatten(form, callback(*arrays))

    @call.defjvp
    def derivative(primals: Sequence[jax.Array], tangents: Sequence[jax.Array]) -> Any:
        if not is_scatter:
            raise TypeError(f"fetchadd.{name} has no gradient in JAX; the scatters have")
        result = call(*primals)
        if not jnp.issubdtype(result.dtype, jnp.floating):
            return result, np.zeros(result.shape, jax.dtypes.float0)
        changes = rebuild(
            [np.zeros(each.shape) if each.dtype == jax.dtypes.float0 else each for each in tangents],
            [np.broadcast_to(0.0, np.shape(each)) for each in fixed],
        )
        add = fetchadd.scatter_add if elementwise else fetchadd.index_add
        return result, scatters.derivative(elementwise, rebuild(primals), changes, result, add)

    return call(*(placed[at][1] for at in places))


def _constant(leaf: object) -> object:
    """Copies it, as JAX does its own constants, since its owner may change it before the compiled call runs."""
    if isinstance(leaf, jax.Array):
        return np.asarray(leaf)
    return deepcopy(leaf) if isinstance(leaf, MutableSequence) or hasattr(leaf, "__array__") else leaf


def _hand_over(site: Site, result: AnyArray, output: AnyArray) -> None:
    if np.ma.isMaskedArray(result):
        raise TypeError("a group has only nulls, and JAX's integers have no mask; give a 'fill_value'")
    require_fit(Site.of(result), result, as_dtype(output.dtype))
    site.copy(result, output)


def _is_operand(path: jax.tree_util.KeyPath, leaf: Any) -> bool:
    return traced(leaf) or (isinstance(leaf, jax.Array) and leaf.dtype != bool and path[0].key not in ("bins", "range"))


def _stand_in(null: Null, path: jax.tree_util.KeyPath, leaf: Foreign, loose: set[Foreign]) -> Foreign:
    """Edges and limits must rise. `loose` are the paths of the sequences that hold a traced number."""
    are_edges = path[0].key in ("bins", "range")
    if are_edges and path[:-1] in loose and not np.ndim(leaf):
        return (leaf.dtype.type if hasattr(leaf, "dtype") else type(leaf))(path[-1].idx)
    if not isinstance(leaf, jax.Array):
        return leaf
    if are_edges:
        return np.broadcast_to(np.arange(leaf.shape[-1], dtype=leaf.dtype), leaf.shape)
    if path[0].key in _NUMBERS:
        return np.zeros(leaf.shape, leaf.dtype) if traced(leaf) else np.asarray(leaf)
    if not leaf.ndim and len(path) > 1:  # a number in a list, which becomes an array on the host
        return np.zeros((), leaf.dtype)
    return null.empty(leaf.shape, as_dtype(leaf.dtype))
