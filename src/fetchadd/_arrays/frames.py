"""Finds the columns in what users pass: NumPy's masked arrays, pandas, xarray, Dask, and whatever speaks Arrow."""

import sys
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from fetchadd._arrays.adapters import adapter_of
from fetchadd._arrays.columns import Categories, Column, Piece, Table, Values, flat, leaves
from fetchadd._arrays.views import Foreign, HostArray
from fetchadd._plan.tracing import do

_SHORT_CHUNK = 2048  # rows, below which a copy costs less than a visit to each chunk
_FEW_CHUNKS = 16


def _is_from(package: str, value: object) -> bool:
    return any(each.__module__.partition(".")[0] == package for each in type(value).__mro__)


def _speaks_arrow(value: object) -> bool:
    """xarray does too, but as a table of its coordinates."""
    has_interface = hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__")
    return has_interface and not _is_from("xarray", value)


def unwrapped(value: Foreign) -> Foreign:
    """Computes a Dask series or frame, and takes one of pandas' arrays out of xarray. NumPy would lose their nulls."""
    if _is_from("xarray", value) and not isinstance(getattr(value, "dtype", None), np.dtype | None):
        return value.data
    return value.compute() if _is_from("dask", value) and not hasattr(value, "chunks") else value


def read(name: str, value: Foreign) -> Column:
    """Reads something that is in the host's memory, with no copy if it can."""
    try:
        return _read(unwrapped(value))
    except (TypeError, ValueError) as error:
        raise TypeError(f"'{name}' cannot be used as an array: {error}") from None


def _read(value: Foreign) -> Column:
    if isinstance(value, Column):
        return value
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        return Values([Piece(np.asarray(value), None if value.mask is np.ma.nomask else np.asarray(value.mask))], False)
    if _is_from("pandas", value):
        return _of_pandas(value)
    if _speaks_arrow(value):
        from fetchadd._arrays import arrow

        return arrow.read(_of_polars(value) if _is_from("polars", value) else _gathered(value))
    if has_foreign_rows(value):
        return Table([_read(unwrapped(each)) for each in value], 0)
    return Values([Piece(np.asarray(adapter_of(value).view(value)))])


def _is_in_crumbs(rows: int, chunks: int) -> bool:
    return chunks > _FEW_CHUNKS and rows < chunks * _SHORT_CHUNK


def _gathered(value: Foreign) -> Foreign:
    """Joins pyarrow's chunks, if they are many and short."""
    if _is_from("pyarrow", value) and hasattr(value, "combine_chunks"):
        columns = getattr(value, "columns", [value])
        if _is_in_crumbs(len(value), max((each.num_chunks for each in columns), default=0)):
            arrow = sys.modules["pyarrow"]
            with suppress(arrow.ArrowException):  # it cannot unify all dictionaries, and offsets may overflow
                whole = value.combine_chunks()
                return arrow.chunked_array([whole]) if isinstance(whole, arrow.Array) else whole
    return value


def _of_polars(value: Foreign) -> Foreign:
    """Makes a series or a frame fit for Arrow's interface."""
    polars, is_frame = sys.modules["polars"], hasattr(value, "dtypes")
    dtypes = value.dtypes if is_frame else [value.dtype]
    if polars.Object in dtypes:
        raise TypeError("it holds Python's objects, of which Arrow would get only the addresses")
    if polars.Null in dtypes:  # which polars exports with a buffer that the format does not allow
        value = value.cast({polars.Null: polars.Float64} if is_frame else polars.Float64)
    return value.rechunk() if dtypes and _is_in_crumbs(len(value), value.n_chunks()) else value


def _of_pandas(value: Foreign) -> Column:
    pandas = sys.modules["pandas"]
    if isinstance(value, pandas.DataFrame):
        kinds = {*value.dtypes}
        if len(kinds) > 1 or not all(isinstance(each, np.dtype) for each in kinds):
            return Table([_of_pandas(each) for _, each in value.items()])
    if isinstance(dtype := getattr(value, "dtype", None), np.dtype | None):
        return Values([Piece(np.asarray(value))])
    array: Foreign = getattr(value, "array", value)
    if isinstance(array, pandas.arrays.ArrowExtensionArray):
        return _read(array.__arrow_array__())
    if isinstance(dtype, pandas.CategoricalDtype):
        return Categories([Piece(array.codes)], [_of_pandas(array.categories)], bool(dtype.ordered))
    if isinstance(array, pandas.arrays.IntegerArray | pandas.arrays.FloatingArray | pandas.arrays.BooleanArray):
        return Values([Piece(array._data, array._mask)], False)  # its public methods would copy both
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return Values([Piece(array.to_numpy(dtype.base))], False)
    if isinstance(dtype, pandas.PeriodDtype):
        return Values([Piece(np.asarray(array.to_timestamp()))], False)
    return Values([Piece(np.asarray(array))])


def has_foreign_rows(value: Foreign) -> bool:
    """Whether it is a list with a row, at any depth, that is neither a list nor a plain NumPy array."""
    if type(value) not in (list, tuple) or not value or not _is_row(value[0]):
        return False
    if {*map(type, value)} - {list, tuple, range, np.ndarray}:
        return True
    return len(value[0]) > 0 and _is_row(value[0][0]) and any(map(has_foreign_rows, value))


def _is_row(value: Foreign) -> bool:
    if isinstance(value, list | tuple | range) or _speaks_arrow(value):
        return True
    return hasattr(value, "__array__") and np.ndim(value) > 0


def columns_in(name: str, value: Foreign) -> Sequence[Foreign]:
    """Takes apart a frame or a list of columns, or else gives nothing. Each is a `Column`, or as it came."""
    value = unwrapped(value)
    if type(value) in (list, tuple):
        return value if value and (_is_row(value[0]) or getattr(value[0], "ndim", 0)) else []
    if _is_from("pandas", value):
        return [each for _, each in value.items()] if value.ndim == 2 else []
    return table.columns if _speaks_arrow(value) and isinstance(table := read(name, value), Table) else []


def has_mask(value: Foreign) -> bool:
    """Whether it is a masked array, or a list of arrays with one among them."""
    if has_foreign_rows(value):
        return any(map(has_mask, value))
    return isinstance(value, np.ndarray) and hasattr(value, "mask")


def without_nulls(name: str, value: Foreign) -> Foreign:
    """Gives what NumPy can read for a call that knows no nulls. Those of floats become NaN."""
    value = unwrapped(value)
    if not (_speaks_arrow(value) or _is_from("pandas", value) or has_foreign_rows(value)):
        return value
    column = read(name, value)
    parts = leaves(column)
    if all(isinstance(e, Values) and e.is_as_given and all(p.bits is p.mask is None for p in e.pieces) for e in parts):
        return value
    for data, valid in (flat(name, each) for each in parts):
        if valid is not None and data.dtype.kind != "f":
            raise TypeError(f"'{name}' holds nulls, which integers and bools cannot stand for; fill or drop them")
    data, valid = flat(name, column)
    return data if valid is None else np.where(valid, data, np.nan)


def is_only_arrow(value: Foreign) -> bool:
    """Whether Arrow's interface is the only known way to its rows."""
    return _speaks_arrow(value) and not any(_is_from(each, value) for each in ("pandas", "pyarrow", "polars"))


def taken_from(value: Foreign, rows: HostArray) -> Foreign:
    """Picks rows of a column, as its own kind. From pandas that is an index, as its `factorize` gives."""
    if _is_from("pandas", value) and hasattr(getattr(value, "dtype", None), "pyarrow_dtype"):
        pandas, array = sys.modules["pandas"], value.array if hasattr(value, "array") else value
        found = pandas.arrays.ArrowExtensionArray(_taken_from_arrow(array.__arrow_array__(), rows))
        return found if array is value else pandas.Index(found, name=None if hasattr(value, "iloc") else value.name)
    if _is_from("pandas", value) and hasattr(value, "iloc"):
        return sys.modules["pandas"].Index(value.array.take(rows), value.dtype)
    if _is_from("pyarrow", value):
        return _taken_from_arrow(value, rows)
    if _is_from("polars", value):
        return value.gather(rows)
    return value.take(rows) if _is_from("pandas", value) else np.asanyarray(value)[rows]


def _taken_from_arrow(value: Foreign, rows: HostArray) -> Foreign:
    """Its own `take` would first join all the chunks, and knows no views or runs."""
    arrow, value = sys.modules["pyarrow"], _gathered(value)
    plain = {arrow.string_view(): arrow.large_string(), arrow.binary_view(): arrow.large_binary()}
    is_view = value.type in [*plain]  # an extension has no hash
    if is_view and len(rows) * 64 > len(value):  # so many that a copy of all is the quicker
        return _taken_from_arrow(value.cast(plain[value.type]), rows).cast(value.type)
    if is_view or isinstance(value.type, arrow.RunEndEncodedType):
        found = arrow.array([value[at].as_py() for at in rows.tolist()], getattr(value.type, "value_type", value.type))
        return arrow.chunked_array([found]) if hasattr(value, "chunks") else found
    if getattr(value, "num_chunks", 0) < 2:
        return value.take(rows)
    order = np.argsort(rows, kind="stable")
    starts = np.cumsum([0, *map(len, value.chunks)])
    parts = np.split(rows[order], np.searchsorted(rows[order], starts[1:-1]))
    taken = [chunk.take(part - start) for chunk, part, start in zip(value.chunks, parts, starts, strict=False)]
    with suppress(arrow.ArrowInvalid):  # dictionaries that hold nulls, or outgrow their indices, cannot be unified
        return arrow.chunked_array(taken).take(np.argsort(order))
    items = arrow.chunked_array(taken).to_pylist()
    return arrow.chunked_array(
        [[items[at] for at in np.argsort(order).tolist()]], getattr(value.type, "value_type", value.type)
    )


def require_plain_order(name: str, value: object) -> None:
    """For a call that compares values."""
    if not isinstance(value, np.ndarray | int | float) and adapter_of(value).holds_columns(value):
        do(_require_plain_order, name, value)


def _require_plain_order(name: str, value: object) -> None:
    is_ordered = getattr(getattr(value, "dtype", None), "ordered", False)
    if not is_ordered and (hasattr(value, "dask") or _is_from("xarray", value)):
        return
    if isinstance(value, list | tuple | range) and not has_foreign_rows(value):
        return
    for each in leaves(read(name, value)):
        for dictionary in each.dictionaries if isinstance(each, Categories) and each.is_ordered else ():
            ranked = flat(name, dictionary)[0]
            if (ranked[1:] < ranked[:-1]).any():
                raise TypeError(f"'{name}' has categories whose order is not that of their values; pass their codes")
