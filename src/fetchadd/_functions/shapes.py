"""NumPy's functions that arrange, join and pick elements."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from fetchadd._functions.compiler import Axes, Axis, Shape, from_cells, is_constant, refuse, settled, uninitialized
from fetchadd._functions.sequences import up_to
from fetchadd._functions.table import at_compile_time, provides
from fetchadd._language.intrinsic import Array, Scalar

ALL = slice(None)


@at_compile_time
def axes_of(axes: Axes, ndim: int) -> tuple[int, ...]:
    """Counts axes from the start. None stands for all."""
    return tuple(range(ndim)) if axes is None else np.lib.array_utils.normalize_axis_tuple(axes, ndim)


def on_axis(a: Array, axis: int, key: Scalar) -> Array:
    """Indexes one axis."""
    return a[(ALL,) * axes_of(axis, a.ndim)[0] + (key,)]


def with_length(shape: tuple[int, ...], axis: int, length: int) -> tuple[int, ...]:
    (k,) = axes_of(axis, len(shape))
    return (*shape[:k], length, *shape[k + 1 :])


def flattened(a: Array) -> Array:
    """As `np.ravel` for reading, with no division for each element."""
    a = settled(a)
    if a.ndim <= 1 or (is_constant(a.size) and a.size <= 27):
        return a.reshape(-1) if a.ndim != 1 else a
    flat, k = uninitialized(a.size, a.dtype), 0
    for at in np.ndindex(a.shape):
        flat[k] = a[at]
        k += 1  # noqa: SIM113, since enumerate would spell out each round
    return flat


def lines(a: Array, axis: int) -> Iterator[Array]:
    """Gives each view along an axis."""
    turned = np.moveaxis(a, axis, -1)
    for at in np.ndindex(turned.shape[:-1]):
        yield turned[at]


@provides("numpy.ndim")
def ndim(a: Array) -> int:
    return len(np.shape(a))


@provides("numpy.size")
def size(a: Array, axis: Axis = None) -> int:
    return np.asarray(a).size if axis is None else np.shape(a)[axis]


@provides("numpy.isscalar")
def is_scalar(element: Array) -> bool:
    return isinstance(element, (int, float, complex, np.generic))


@provides("numpy.ascontiguousarray")
def contiguous(a: Array, dtype: DTypeLike | None = None) -> Array:
    return np.array(a, dtype)


@provides("numpy.atleast_1d")
def at_least_1d(a: Array) -> Array:
    return np.asarray(a) if np.ndim(a) else np.array([a])


@provides("numpy.atleast_2d")
def at_least_2d(a: Array) -> Array:
    return np.asarray(a) if np.ndim(a) > 1 else np.atleast_1d(a)[None]


@at_compile_time
def _moved(ndim: int, source: Shape, destination: Shape) -> tuple[int, ...]:
    return tuple(each - 1 for each in np.moveaxis(np.empty(range(1, ndim + 1), []), source, destination).shape)


@provides("numpy.moveaxis")
def move_axis(a: Array, source: Shape, destination: Shape) -> Array:
    return np.transpose(a, _moved(np.ndim(a), source, destination))


@provides("numpy.swapaxes")
def swap_axes(a: Array, axis1: int, axis2: int) -> Array:
    (first,), (second,) = axes_of(axis1, np.ndim(a)), axes_of(axis2, np.ndim(a))
    return np.transpose(a, tuple(first if k == second else second if k == first else k for k in up_to(np.ndim(a))))


@provides("numpy.expand_dims")
def expand(a: Array, axis: Shape) -> Array:
    count = np.ndim(a) + (len(axis) if isinstance(axis, tuple) else 1)
    return np.asarray(a)[tuple(None if k in axes_of(axis, count) else ALL for k in up_to(count))]


@provides("numpy.squeeze")
def squeeze(a: Array, axis: Axes = None) -> Array:
    a = settled(a)
    if axis is None and not is_constant(a.shape):
        refuse("which axes have one element is known only at run time", "Name the axis.")
    gone = [k for k in axes_of(axis, a.ndim) if axis is not None or a.shape[k] == 1]
    if any(a.shape[k] != 1 for k in gone):
        raise ValueError("only an axis of one element can be squeezed out")
    return a[tuple(0 if k in gone else ALL for k in up_to(a.ndim))]


@provides("numpy.flip")
def flip(m: Array, axis: Axes = None) -> Array:
    m = settled(m)
    return m[tuple(slice(None, None, -1) if k in axes_of(axis, m.ndim) else ALL for k in up_to(m.ndim))]


@provides("numpy.flipud")
def flip_rows(m: Array) -> Array:
    return np.flip(m, 0)


@provides("numpy.fliplr")
def flip_columns(m: Array) -> Array:
    return np.flip(m, 1)


@provides("numpy.roll")
def roll(a: Array, shift: Shape, axis: Axes = None) -> Array:
    a = settled(a)
    if axis is None:
        return np.roll(flattened(a), shift, 0).reshape(a.shape) if a.ndim != 1 else np.roll(a, shift, 0)
    if isinstance(axis, tuple):
        for k in up_to(len(axis)):
            a = np.roll(a, shift[k] if isinstance(shift, tuple) else shift, axis[k])
        return a
    (k,) = axes_of(axis, a.ndim)
    length = a.shape[k]
    by = int(shift) % max(length, 1)  # type: ignore[arg-type]
    return from_cells(a.shape, lambda *at: a[with_length(at, k, at[k] - by + length * (at[k] < by))])


@provides("numpy.take")
def take(a: Array, indices: Array, axis: Axis = None) -> Array:
    picks = np.asarray(indices) if np.ndim(indices) else np.array([indices])  # since only a gather is checked here
    found = on_axis(flattened(a) if axis is None else np.asarray(a), axis or 0, picks)
    return found if np.ndim(indices) else on_axis(found, axis or 0, 0)


@provides("numpy.concatenate")
def concatenate(arrays: Array, axis: Axis = 0) -> Array:
    parts = [flattened(each) if axis is None else settled(each) for each in arrays]
    (k,) = axes_of(axis or 0, parts[0].ndim)
    if any(with_length(each.shape, k, 0) != with_length(parts[0].shape, k, 0) for each in parts):
        raise ValueError("the arrays differ in an axis along which they are not joined")
    joined = uninitialized(with_length(parts[0].shape, k, sum(each.shape[k] for each in parts)), np.result_type(*parts))
    start = 0
    for part in parts:
        for at in np.ndindex(part.shape):
            joined[with_length(at, k, start + at[k])] = part[at]
        start += part.shape[k]
    return joined


@provides("numpy.stack")
def stack(arrays: Array, axis: int = 0) -> Array:
    return np.concatenate([np.expand_dims(each, axis) for each in arrays], axis)


@provides("numpy.vstack")
def stack_rows(tup: Array) -> Array:
    return np.concatenate([np.atleast_2d(each) for each in tup])


@provides("numpy.hstack")
def side_by_side(tup: Array) -> Array:
    return np.concatenate([np.atleast_1d(each) for each in tup], int(np.ndim(tup[0]) > 1))


@provides("numpy.column_stack")
def stack_columns(tup: Array) -> Array:
    return np.concatenate([each if np.ndim(each) > 1 else np.atleast_1d(each)[:, None] for each in tup], 1)


@provides("numpy.append")
def append(arr: Array, values: Array, axis: Axis = None) -> Array:
    return np.concatenate((flattened(arr), flattened(values)) if axis is None else (arr, values), axis or 0)


@provides("numpy.tile")
def tile(A: Array, reps: Shape) -> Array:
    times = reps if isinstance(reps, tuple) else (reps,)
    a = settled(A)[(None,) * (len(times) - np.ndim(A)) + (...,)]
    times = (1,) * (a.ndim - len(times)) + times
    shape = tuple(length * each for length, each in zip(a.shape, times, strict=True))
    return from_cells(shape, lambda *at: a[tuple(k % max(length, 1) for k, length in zip(at, a.shape, strict=True))])


@provides("numpy.repeat")
def repeat(a: Array, repeats: Array, axis: Axis = None) -> Array:
    a = flattened(a) if axis is None else settled(a)
    (k,) = axes_of(axis or 0, a.ndim)
    if not np.ndim(repeats):
        shape = with_length(a.shape, k, a.shape[k] * repeats)
        return from_cells(shape, lambda *at: a[with_length(at, k, at[k] // max(repeats, 1))])
    counts = np.broadcast_to(repeats, a.shape[k])
    if (counts < 0).any():
        raise ValueError("a count of repeats cannot be negative")
    ends = np.cumsum(counts)
    return on_axis(a, k, np.searchsorted(ends, np.arange(counts.sum()), "right"))


@provides("numpy.linspace")
def evenly(start: Array, stop: Array, num: int = 50, endpoint: bool = True) -> Array:
    counts = np.arange(num).astype(np.result_type(start, stop, 1.0))[(ALL,) + (None,) * np.ndim(start + stop)]
    points = counts * ((stop - start) / max(num - int(endpoint), 1)) + start
    return np.where((counts == num - 1) & (num > 1), stop, points) if endpoint else points


@provides("numpy.tril")
def lower(m: Array, k: int = 0) -> Array:
    m = settled(m)
    return from_cells(m.shape, lambda *at: m[at] if at[-1] <= at[-2] + k else m.dtype.type(0))


@provides("numpy.triu")
def upper(m: Array, k: int = 0) -> Array:
    m = settled(m)
    return from_cells(m.shape, lambda *at: m[at] if at[-1] >= at[-2] + k else m.dtype.type(0))


@provides("numpy.diag")
def diagonal(v: Array, k: int = 0) -> Array:
    v = settled(v)
    if v.ndim != 1:
        return np.diagonal(v, k)
    count = len(v) + abs(k)
    return from_cells((count, count), lambda i, j: v[min(i, j)] if j - i == k else v.dtype.type(0))


def compressed(a: Array, mask: Array) -> Array:
    """`a[mask]` for one axis. Each element is stored and then perhaps overwritten, which needs no branch."""
    kept, count = uninitialized(len(a), a.dtype), 0
    for k in range(len(a)):
        kept[count] = a[k]
        count += int(mask[k])
    return kept[:count]


@provides("numpy.nonzero")
def nonzero(a: Array) -> tuple[Array, ...]:
    a = settled(a)
    found, count = [uninitialized(a.size, np.int64) for _ in a.shape], 0
    for at in np.ndindex(a.shape):
        for indices, k in zip(found, at, strict=True):
            indices[count] = k
        count += int(a[at] != 0)
    first = found[0][:count]
    return (first, *[each[: len(first)] for each in found[1:]])


@provides("numpy.where")
def where(condition: Array) -> tuple[Array, ...]:
    return np.nonzero(condition)


@provides("numpy.flatnonzero")
def flat_nonzero(a: Array) -> Array:
    return np.nonzero(flattened(a))[0]


@provides("numpy.argwhere")
def arg_where(a: Array) -> Array:
    return np.stack(np.nonzero(a), 1)


@provides("numpy.ravel_multi_index")
def ravel_index(multi_index: Array, dims: Array, mode: str = "raise", order: str = "C") -> Array:
    if mode not in ("raise", "wrap", "clip") or order not in ("C", "F"):
        refuse("this mode or order is not known", "Use 'raise', 'wrap' or 'clip', and 'C' or 'F'.")
    pairs, flat = list(zip(tuple(multi_index), tuple(dims), strict=True)), np.int64(0)
    for at, length in pairs if order == "C" else pairs[::-1]:
        if mode == "raise" and np.any((np.asarray(at) < 0) | (np.asarray(at) >= length)):
            raise ValueError("an index is out of range for this shape")
        at = np.asarray(at, np.int64)
        flat = flat * length + (at % length if mode == "wrap" else np.clip(at, 0, length - 1) if mode == "clip" else at)
    return flat


@provides("numpy.unravel_index")
def unravel_index(indices: Array, shape: Array, order: str = "C") -> tuple[Array, ...]:
    lengths, rest, found = tuple(shape) if np.ndim(shape) else (shape,), np.asarray(indices, np.int64) + 0, ()
    if np.any((rest < 0) | (rest >= np.prod(np.array(lengths)))):
        raise ValueError("an index is out of range for this shape")
    lengths = lengths[::-1] if order == "C" else lengths
    for length in lengths[:-1]:
        found, rest = (*found, rest % length), rest // length  # type: ignore[assignment]
    return (*found, rest)[::-1] if order == "C" else (*found, rest)
