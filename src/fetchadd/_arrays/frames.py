"""The columns and tables of pandas, polars, Arrow and Dask: their encodings, their parts and their nulls."""

import sys
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from fetchadd._arrays.adapters import adapter_of
from fetchadd._arrays.views import Foreign, HostArray
from fetchadd._plan.tracing import do


class Parts(NamedTuple):
    """What NumPy would stack along `axis` to see a table."""

    columns: Sequence[Foreign]
    axis: int = 1


class Frames:
    """For NumPy's masked arrays, lists of arrays, and whatever else has no encodings."""

    def decoded(self, value: object) -> Foreign:
        """Gives the same values, in a form whose nulls `without_nulls` can see."""
        return value

    def parts(self, value: Foreign) -> Parts | None:
        """Takes apart a table whose columns may have nulls, or different types."""
        return Parts(value, 0) if _has_foreign_rows(value) else None

    def without_nulls(self, value: object) -> tuple[HostArray, Foreign] | None:
        """Gives which values are there, and those values, if it has a mask or nulls."""
        if isinstance(value, np.ndarray) and hasattr(value, "mask"):
            return ~np.ma.getmaskarray(value), np.ma.compressed(value)
        return None

    def ordered_categories(self, value: object) -> Foreign | None:
        """Lists its categories in the order that it declares, if it declares one."""
        return None


def _has_foreign_rows(value: Foreign) -> bool:
    """Whether it is a list with a row, at any depth, that is neither a list nor a plain NumPy array."""
    if type(value) not in (list, tuple) or not value or not _is_row(value[0]):
        return False
    if {*map(type, value)} - {list, tuple, range, np.ndarray}:
        return True
    return len(value[0]) > 0 and _is_row(value[0][0]) and any(map(_has_foreign_rows, value))


def _is_row(value: Foreign) -> bool:
    return isinstance(value, list | tuple | range) or (hasattr(value, "__array__") and np.ndim(value) > 0)


class Arrow(Frames):
    def decoded(self, value: Foreign) -> Foreign:
        arrow, kind = sys.modules["pyarrow"], getattr(value, "type", None)
        if not isinstance(value, arrow.Array | arrow.ChunkedArray):
            return value
        if isinstance(kind, arrow.RunEndEncodedType):
            return self.decoded(arrow.compute.run_end_decode(value))
        if isinstance(kind, arrow.DictionaryType):
            return self.decoded(value.cast(kind.value_type))
        return value

    def parts(self, value: Foreign) -> Parts | None:
        return Parts(value.columns) if getattr(value, "num_columns", 0) else None

    def without_nulls(self, value: Foreign) -> tuple[HostArray, Foreign] | None:
        return (np.asarray(value.is_valid()), value.drop_null()) if getattr(value, "null_count", 0) else None

    def ordered_categories(self, value: Foreign) -> Foreign | None:
        if not getattr(getattr(value, "type", None), "ordered", False):
            return None
        return (value.combine_chunks() if hasattr(value, "chunks") else value).dictionary


class Pandas(Frames):
    def decoded(self, value: Foreign) -> Foreign:
        is_arrow = hasattr(getattr(value, "dtype", None), "pyarrow_dtype")
        return sys.modules["pyarrow"].array(value) if is_arrow else value

    def parts(self, value: Foreign) -> Parts | None:
        if not isinstance(value, sys.modules["pandas"].DataFrame):
            return None
        kinds = {*value.dtypes}
        is_uniform = len(kinds) <= 1 and all(isinstance(each, np.dtype) for each in kinds)
        return None if is_uniform else Parts([each for _, each in value.items()])

    def without_nulls(self, value: Foreign) -> tuple[HostArray, Foreign] | None:
        """NumPy's types have no nulls, but only NaN and NaT; and so have sparse columns and dates in a time zone."""
        dtype = getattr(value, "dtype", None)
        if isinstance(dtype, np.dtype | sys.modules["pandas"].SparseDtype | None) or hasattr(dtype, "tz"):
            return None
        return None if (valid := ~np.asarray(value.isna())).all() else (valid, value[valid])

    def ordered_categories(self, value: Foreign) -> Foreign | None:
        if (plainer := self.decoded(value)) is not value:
            return frames_of(plainer).ordered_categories(plainer)
        return value.dtype.categories if getattr(getattr(value, "dtype", None), "ordered", False) else None


class Xarray(Pandas):
    def decoded(self, value: Foreign) -> Foreign:
        """It may hold one of pandas' arrays."""
        return value if isinstance(getattr(value, "dtype", None), np.dtype | None) else value.data

    def parts(self, value: Foreign) -> Parts | None:
        return None


class Polars(Frames):
    def parts(self, value: Foreign) -> Parts | None:
        polars = sys.modules["polars"]
        if isinstance(value, polars.Series) and value.dtype == polars.Array:
            value = value.arr.to_struct()
        if isinstance(value, polars.Series) and value.dtype == polars.Struct:
            value = value.struct.unnest()
        return Parts(value.get_columns()) if isinstance(value, polars.DataFrame) and value.width else None

    def without_nulls(self, value: Foreign) -> tuple[HostArray, Foreign] | None:
        has_nulls = hasattr(value, "has_nulls") and value.has_nulls()
        return (np.asarray(value.is_not_null()), value.drop_nulls()) if has_nulls else None


class Dask(Frames):
    def decoded(self, value: Foreign) -> Foreign:
        """A series or a frame is computed here, since NumPy would do that too but lose its nulls."""
        return value if hasattr(value, "chunks") else value.compute()

    def ordered_categories(self, value: Foreign) -> Foreign | None:
        is_ordered = getattr(getattr(value, "dtype", None), "ordered", False)
        return value.cat.as_known().cat.categories if is_ordered else None


_PLAIN = Frames()
_BY_PACKAGE = {"pyarrow": Arrow(), "pandas": Pandas(), "polars": Polars(), "dask": Dask(), "xarray": Xarray()}


def frames_of(value: Foreign) -> Frames:
    return _for_type(value.__class__)


@cache
def _for_type(kind: type) -> Frames:
    packages = (each.__module__.partition(".")[0] for each in kind.__mro__)
    return next((_BY_PACKAGE[each] for each in packages if each in _BY_PACKAGE), _PLAIN)


def decoded(value: object) -> Foreign:
    while (plainer := frames_of(value).decoded(value)) is not value:
        value = plainer
    return value


def leaves(value: object) -> list[Foreign]:
    """The columns of a table, or else the value itself."""
    parts = frames_of(value).parts(value)
    return [leaf for each in parts.columns for leaf in leaves(each)] if parts else [value]


def has_integer_nulls(value: object) -> bool:
    """Whether it has integers or bools with gaps, which NumPy can show only as floats or objects."""
    nulls = (frames_of(each).without_nulls(each) for each in map(decoded, leaves(value)))
    return any(each and np.asarray(each[1]).dtype.kind in "iub" for each in nulls)


def require_plain_order(name: str, value: object) -> None:
    """For a call that compares values."""
    if not isinstance(value, np.ndarray | int | float) and adapter_of(value).holds_columns(value):
        do(_require_plain_order, name, value)


def _require_plain_order(name: str, value: object) -> None:
    for each in leaves(value):
        if (categories := frames_of(each).ordered_categories(each)) is not None:
            ranked = np.asarray(categories)
            if (ranked[1:] < ranked[:-1]).any():
                raise TypeError(f"'{name}' has categories whose order is not that of their values; pass their codes")
