"""NumPy's functions that arrange, join and pick elements."""

from collections.abc import Iterator

import numpy as np

from fetchadd._functions.compiler import Axes, Axis, Shape, from_cells, is_constant, refuse, settled, uninitialized
from fetchadd._functions.sequences import up_to
from fetchadd._functions.table import at_compile_time, provides
from fetchadd._language.intrinsic import Array, Scalar

ALL = slice(None)


@at_compile_time
def axes_of(axes: Axes, ndim: int) -> tuple[int, ...]:
    """Counts axes from the start. None stands for all."""
    return tuple(range(ndim)) if axes is None else np.lib.array_utils.normalize_axis_tuple(axes, ndim)


def widened(count: Scalar) -> Scalar:
    """Makes an integer Python's, so that a narrow one does not wrap."""
    return int(count) if np.result_type(count).kind in "iu" else count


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
    return isinstance(element, (int, float, complex, str, np.generic))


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
def expand(a: Array, axis: Array) -> Array:
    count = np.ndim(a) + (len(axis) if np.ndim(axis) else 1)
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
def roll(a: Array, shift: Array, axis: Array = None) -> Array:
    a = settled(a)
    if axis is None:
        return np.roll(flattened(a), shift, 0).reshape(a.shape) if a.ndim != 1 else np.roll(a, shift, 0)
    if np.ndim(axis) and len(axis) != 1:
        for k in up_to(len(axis)):
            a = np.roll(a, shift[k if len(shift) > 1 else 0] if np.ndim(shift) else shift, axis[k])
        return a if len(axis) else a.copy()
    (k,) = axes_of(axis, a.ndim)
    length = a.shape[k]
    by = (sum(int(each) for each in shift) if np.ndim(shift) else int(shift)) % max(length, 1)
    return from_cells(a.shape, lambda *at: a[with_length(at, k, at[k] - by + length * (at[k] < by))])


@provides("numpy.take")
def take(a: Array, indices: Array, axis: Axis = None) -> Array:
    picks = np.asarray(indices) if np.ndim(indices) else np.array([indices])  # since only a gather is checked here
    picks = picks.astype(np.int64) if picks.dtype.kind == "b" else picks  # which are no mask here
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
def tile(A: Array, reps: Array) -> Array:
    times = tuple(widened(each) for each in (reps if np.ndim(reps) else (reps,)))
    a = settled(A)[(None,) * (len(times) - np.ndim(A)) + (...,)]
    times = (1,) * (a.ndim - len(times)) + times
    shape = tuple(length * each for length, each in zip(a.shape, times, strict=True))
    return from_cells(shape, lambda *at: a[tuple(k % max(length, 1) for k, length in zip(at, a.shape, strict=True))])


@provides("numpy.repeat")
def repeat(a: Array, repeats: Array, axis: Axis = None) -> Array:
    a = flattened(a) if axis is None else settled(a)
    (k,) = axes_of(axis or 0, a.ndim)
    if not np.ndim(repeats):
        repeats = widened(repeats)
        shape = with_length(a.shape, k, a.shape[k] * repeats)
        return from_cells(shape, lambda *at: a[with_length(at, k, at[k] // max(repeats, 1))])
    counts = np.broadcast_to(repeats, a.shape[k])
    if (counts < 0).any():
        raise ValueError("a count of repeats cannot be negative")
    ends = np.cumsum(counts)
    return on_axis(a, k, np.searchsorted(ends, np.arange(counts.sum()), "right"))


@provides("numpy.linspace")
def evenly(start: Array, stop: Array, num: int = 50, endpoint: bool = True) -> Array:
    dtype = np.result_type(start, stop, 1.0)
    start, stop = np.asarray(start, dtype)[()], np.asarray(stop, dtype)[()]
    counts = np.arange(num := widened(num)).astype(dtype)[(ALL,) + (None,) * np.ndim(start + stop)]
    points = counts * ((stop - start) / max(num - int(endpoint), 1)) + start
    return np.where((counts == num - 1) & (num > 1), stop, points) if endpoint else points


def _with_rows(m: Array) -> Array:
    """A vector stands for a square with that in each row."""
    return np.broadcast_to(m, (len(m), len(m))) if m.ndim == 1 else m


@provides("numpy.tril")
def lower(m: Array, k: int = 0) -> Array:
    m = _with_rows(settled(m))
    return from_cells(m.shape, lambda *at: m[at] if at[-1] <= at[-2] + widened(k) else m.dtype.type(0))


@provides("numpy.triu")
def upper(m: Array, k: int = 0) -> Array:
    m = _with_rows(settled(m))
    return from_cells(m.shape, lambda *at: m[at] if at[-1] >= at[-2] + widened(k) else m.dtype.type(0))


@provides("numpy.diag")
def diagonal(v: Array, k: int = 0) -> Array:
    v = settled(v)
    if v.ndim != 1:
        return np.diagonal(v, k)
    count = len(v) + abs(widened(k))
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
    if order not in ("C", "F"):
        refuse("this order is not known", "Use 'C' or 'F'.")
    lengths, rest, found = tuple(shape) if np.ndim(shape) else (shape,), np.asarray(indices, np.int64) + 0, ()
    if np.any((rest < 0) | (rest >= np.prod(np.array(lengths)))):
        raise ValueError("an index is out of range for this shape")
    lengths = lengths[::-1] if order == "C" else lengths
    for length in lengths[:-1]:
        found, rest = (*found, rest % length), rest // length  # type: ignore[assignment]
    return (*found, rest)[::-1] if order == "C" else (*found, rest)


def run_together(parts: tuple[Array, ...]) -> Array:
    """`np.r_[parts]`, in which Python's numbers are weak."""
    dtype = np.result_type(*parts)
    return np.concatenate([np.atleast_1d(np.asarray(each, dtype)) for each in parts])


@provides("numpy.ix_")
def open_grid(*args: Array) -> tuple[Array, ...]:
    return tuple(_along(_as_picks(args[k]), k, len(args)) for k in up_to(len(args)))


def _as_picks(given: Array) -> Array:
    if not isinstance(given, np.ndarray) and is_constant(len(given)) and not len(given):
        return np.zeros(0, int)
    return np.flatnonzero(given) if np.result_type(given).kind == "b" else np.asarray(given)


def _along(line: Array, axis: int, ndim: int) -> Array:
    return line[(None,) * axis + (ALL,) + (None,) * (ndim - 1 - axis)]


@provides("numpy.meshgrid")
def mesh(*xi: Array, indexing: str = "xy") -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        refuse("this indexing is not known", "Use 'xy' or 'ij'.")
    given, axes = [flattened(each) for each in xi], up_to(len(xi))
    axes = (1, 0, *axes[2:]) if indexing == "xy" and len(xi) > 1 else axes
    shape = tuple(len(given[k]) for k in axes)
    return tuple(np.broadcast_to(_along(given[k], axes[k], len(xi)), shape).copy() for k in up_to(len(xi)))


@provides("numpy.take_along_axis")
def take_along(arr: Array, indices: Array, axis: Axis = -1) -> Array:
    if np.result_type(indices).kind == "b":
        refuse("the indices are bools", "Pass integers.")
    a = flattened(arr) if axis is None else settled(arr)
    return a[with_length(np.ix_(*[np.arange(each) for each in a.shape]), axis or 0, indices)]  # type: ignore[arg-type]


@provides("numpy.triu_indices")
def upper_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    return np.nonzero(np.triu(np.ones((n, n if m is None else m), bool), k))


@provides("numpy.tril_indices")
def lower_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    return np.nonzero(np.tril(np.ones((n, n if m is None else m), bool), k))


@provides("numpy.diag_indices")
def diagonal_indices(n: int, ndim: int = 2) -> tuple[Array, ...]:
    return (np.arange(n),) * ndim


@provides("numpy.fill_diagonal")
def fill_diagonal(a: Array, val: Array) -> None:
    if a.ndim != 2:
        refuse(f"expected a matrix, not an array of {a.ndim} axes", "Pass one matrix at a time, as in a[i].")
    values = flattened(val).copy() if np.ndim(val) else (val,)
    for k in range(min(a.shape) if len(values) else 0):
        a[k, k] = values[k % len(values)]


@provides("numpy.delete")
def delete(arr: Array, obj: Array, axis: Axis = None) -> Array:
    a = flattened(arr) if axis is None else settled(arr)
    (k,) = axes_of(axis or 0, a.ndim)
    if isinstance(obj, slice) or np.ndim(obj):
        is_kept = np.ones(a.shape[k], bool)
        is_kept[obj if isinstance(obj, slice) else np.asarray(obj)] = False
        return on_axis(a, k, is_kept)
    if not -a.shape[k] <= obj < a.shape[k]:
        raise IndexError(f"index {obj} is out of range for this axis")
    gone, shape = int(obj) % a.shape[k], with_length(a.shape, k, max(a.shape[k] - 1, 0))
    return from_cells(shape, lambda *at: a[with_length(at, k, at[k] + int(at[k] >= gone))])


@provides("numpy.rot90")
def rotate(m: Array, k: int = 1) -> Array:
    if not is_constant(k):
        refuse("the number of turns must be a constant", "Loop over (0, 1, 2, 3).")
    turned = np.swapaxes(m, 0, 1) if k % 2 else m
    return np.flip(turned, ((), (0,), (0, 1), (1,))[k % 4])


def _pairs(given: Array, ndim: int) -> tuple[tuple[Scalar, Scalar], ...]:
    """Spreads an argument of `np.pad` over the two ends of each axis."""
    rows = (given,) if np.ndim(given) < 2 else tuple(given)
    pairs = tuple((row[0], row[len(row) - 1]) if np.ndim(row) else (row, row) for row in rows)
    if len(pairs) not in (1, ndim):
        refuse(f"expected one pair, or one for each of {ndim} axes", "Check the arguments.")
    return pairs * ndim if len(pairs) == 1 else pairs


def _folded(at: int, length: int, mode: str) -> int:
    """Finds the element that padding repeats at a place which may lie outside the axis."""
    if mode in ("constant", "edge"):
        return min(max(at, 0), length - 1)
    if mode == "wrap":
        return at % max(length, 1)
    period = max(2 * length - 2 * int(mode == "reflect"), 1)
    return at % period if at % period < length else period - at % period - int(mode == "symmetric")


@provides("numpy.pad")
def pad(array: Array, pad_width: Array, mode: str = "constant", *, constant_values: Array = 0) -> Array:
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        refuse("this mode is not supported", "Use 'constant', 'edge', 'wrap', 'reflect' or 'symmetric'.")
    a = settled(array)
    axes, widths, fills = up_to(a.ndim), _pairs(pad_width, a.ndim), _pairs(constant_values, a.ndim)
    if any(min(pair) < 0 for pair in widths):
        raise ValueError("a width of padding cannot be negative")
    if mode != "constant" and any(not a.shape[k] and max(widths[k]) > 0 for k in axes):
        raise ValueError("an empty axis can be padded only with constants")

    def cell(*at: int) -> Scalar:
        places = tuple(at[k] - int(widths[k][0]) for k in axes)
        for k in axes[::-1] if mode == "constant" else ():  # a later axis has the corners
            if not 0 <= places[k] < a.shape[k]:
                return a.dtype.type(fills[k][0] if places[k] < 0 else fills[k][1])
        return a[tuple(_folded(places[k], a.shape[k], mode) for k in axes)]

    return from_cells(tuple(a.shape[k] + int(widths[k][0]) + int(widths[k][1]) for k in axes), cell)


@provides("numpy.logspace")
def evenly_in_powers(start: Array, stop: Array, num: int = 50, endpoint: bool = True, base: Array = 10.0) -> Array:
    if np.ndim(base):  # its axes come after that of the samples
        start, stop = np.asarray(start) + np.zeros(np.shape(base), bool), np.asarray(stop)
    return base ** np.linspace(start, stop, num, endpoint)


@provides("numpy.vander")
def powers(x: Array, N: int | None = None, increasing: bool = False) -> Array:
    x = settled(x)
    exponents = np.arange(len(x) if N is None else N)
    return x[:, None] ** (exponents if increasing else exponents[::-1])
