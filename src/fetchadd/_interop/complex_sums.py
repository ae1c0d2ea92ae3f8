"""Complex sums, means and weights, as real ones of both parts."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fetchadd._arrays.adapters import adapter_of, as_pairs, is_complex_array
from fetchadd._arrays.views import restrided
from fetchadd._kernel.arguments import as_array
from fetchadd._ops.groups.aggregate import copied_into
from fetchadd._ops.groups.functions import named
from fetchadd._ops.reducers import Gradient, reducer_named
from fetchadd._ops.shapes import checked_axis

DECIDING = ("a", "target", "weights")  # the arguments that make a call complex


def are_asked_for(given: dict[str, Any]) -> bool:
    return any(is_complex_array(given.get(name)) for name in (["a"] if "group_idx" in given else ["target", "weights"]))


def by_parts(function: Callable[..., Any], given: dict[str, Any], elementwise: bool) -> Any:
    if "group_idx" in given:
        return _grouped(function, given)
    if "weights" in given:
        return _weighted(function, given)
    if reducer_named(given.get("reduce", "sum")).gradient is not Gradient.LINEAR:
        raise TypeError(f"a complex 'target' takes the reductions 'sum' and 'mean', not {given['reduce']!r}")
    adapter = adapter_of(given["target"])
    if adapter.is_immutable or adapter.waiting_on(given["target"]):  # it is not changed in place
        target, values = given["target"], _with_parts(given["values"])
        pairs = (target.real, values.real), (target.imag, values.imag)
        return _joined(*(function(**given | {"target": a, "values": b}) for a, b in pairs))
    return _scatter(function, given, elementwise)


def _with_parts(values: object) -> Any:
    return values if hasattr(values, "imag") else np.asarray(values)


def _joined(real: Any, imag: Any) -> Any:
    return adapter_of(real).joined(real, imag)


def _weighted(function: Callable[..., Any], given: dict[str, Any]) -> Any:
    if given.get("density"):
        raise TypeError("complex 'weights' have no density; divide the totals yourself")
    weights = _with_parts(given["weights"])
    real, imag = (function(**given | {"weights": part}) for part in (weights.real, weights.imag))
    return (_joined(real[0], imag[0]), *real[1:]) if isinstance(real, tuple) else _joined(real, imag)


def _grouped(function: Callable[..., Any], given: dict[str, Any]) -> Any:
    if given["out"] is not None:
        return copied_into(given["out"], _grouped(function, given | {"out": None}))
    if isinstance(given["func"], list | tuple):
        return [_grouped(function, given | {"func": each}) for each in given["func"]]
    (name, skips), fill, dtype = named(given["func"]), given["fill_value"], given["dtype"]
    if name not in ("sum", "mean", "first", "last", "cumsum", "var", "std"):
        raise TypeError(f"{name} does not work on complex values; sum, mean, var, std, first, last and cumsum do")
    a, spreads = _with_parts(given["a"]), name in ("var", "std")
    parts = [a.real, a.imag]
    if skips:  # a value is missing if either part is
        has_lazy_mask = np.ma.isMaskedArray(getattr(a, "_meta", None))  # which Dask's plain `where` would drop
        where = sys.modules["dask.array"].ma.where if has_lazy_mask else adapter_of(a).where
        parts = [where(a != a, np.nan, part) for part in parts]
    if dtype is not None and not spreads:
        if np.dtype(dtype).kind != "c":
            raise TypeError(f"'dtype' is {np.dtype(dtype)}, which cannot hold a complex {name}")
        dtype = np.finfo(dtype).dtype
    fills = (None, 0) if fill is None else (np.real(fill), np.imag(fill))
    if name == "std" and fill is not None:
        raise TypeError("the std of complex values takes no 'fill_value'; take the root of their var")
    given = given | {"func": "nanvar" if skips else "var"} if spreads else given
    real, imag = (
        function(**given | {"a": part, "fill_value": own, "dtype": dtype})
        for part, own in zip(parts, fills, strict=True)
    )
    return (real + imag) ** 0.5 if name == "std" else real + imag if spreads else _joined(real, imag)


def _scatter(function: Callable[..., Any], given: dict[str, Any], elementwise: bool) -> Any:
    """Scatters in one call, with the parts as a last axis, so that all that is promised of a real target holds."""
    target, index, values = given["target"], given["index"], given["values"]
    adapter, pairs = adapter_of(target), as_pairs("target", target)
    if not (is_complex_array(values) and getattr(values, "shape", None)):
        values = adapter.converted(values, target)
    pairs, axis = pairs if pairs.ndim > 1 else pairs[None], checked_axis(given["axis"], max(pairs.ndim - 1, 1))
    if elementwise:
        clean = as_array("index", index)[0]
        values = values if values.ndim else adapter_of(values).broadcast(values, clean.shape)
        index = restrided(clean, (*clean.shape, 2), (*clean.strides, 0))
        index = np.asarray(index).tolist() if isinstance(given["index"], list) and adapter.is_traceable else index
    elif index is ... or (type(index) is tuple and any(each is ... for each in index)):
        index = (*(index if type(index) is tuple else (index,)), slice(None))
    function(**given | {"target": pairs, "index": index, "values": as_pairs("values", values), "axis": axis})
    return target
