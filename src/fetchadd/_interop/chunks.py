"""Lines up the chunks of Dask arrays, and merges what comes of them."""

from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import delayed

from fetchadd._model.grid import Shape

_FAN = 8


def stays_lazy(value: object) -> bool:
    """Whether it is a Dask array, or a Dask series or frame whose types have no nulls."""
    if isinstance(value, da.Array) or not hasattr(value, "to_dask_array"):
        return isinstance(value, da.Array)
    kinds = value.dtypes  # type: ignore[attr-defined]
    return all(isinstance(each, np.dtype) for each in (kinds if np.iterable(kinds) else [kinds]))


def lazy(value: object) -> da.Array:
    """`da.asarray` would drop a mask."""
    return da.from_array(value, asarray=False) if np.ma.isMaskedArray(value) else da.asarray(value)


def blocks_of(*arrays: da.Array | None) -> list[tuple[Any, ...]]:
    """Lists the blocks that belong together. The arrays must have the same number of blocks. None stays None."""
    columns = [None if each is None else each.to_delayed().ravel() for each in arrays]
    count = max(len(each) for each in columns if each is not None)
    return [tuple(None if each is None else each[k] for each in columns) for k in range(count)]


def rechunked(array: da.Array, chunks: tuple[Shape | int, ...] | int) -> da.Array:
    """Dask leaves the chunks of an empty array as they are."""
    return array.rechunk(chunks) if array.size else da.zeros(array.shape, dtype=array.dtype, chunks=chunks)


def without_gaps(value: object) -> da.Array:
    """Drops the empty chunks that a filter leaves, which Dask cannot broadcast."""
    array = da.asarray(value)
    if np.isnan(array.size):
        return array
    return rechunked(array, tuple(tuple(filter(None, each)) or (0,) for each in array.chunks))


def aligned(**arrays: object) -> list[Any]:
    """Makes them all Dask arrays, with the chunks of the first that is lazy."""
    model = next((each for each in arrays.values() if isinstance(each, da.Array)), None)
    found = [None if each is None else lazy(each) for each in arrays.values()]
    model = next(each for each in found if each is not None) if model is None else model
    for name, each in zip(arrays, found, strict=True):
        if each is not None and each.chunks != model.chunks and each.shape != model.shape:
            raise ValueError(f"'{name}' has the shape {each.shape}, which does not match {model.shape}")
    return [each if each is None or each.chunks == model.chunks else rechunked(each, model.chunks) for each in found]


def tree(parts: list[Any], merge: Callable[..., Any]) -> Any:
    while len(parts) > 1:
        parts = [delayed(merge)(*parts[k : k + _FAN]) for k in range(0, len(parts), _FAN)]
    return parts[0]
