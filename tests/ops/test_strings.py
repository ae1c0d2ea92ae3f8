"""Strings, categories and periods as keys, beside a dict."""

import numpy as np
import pytest

import fetchadd as fa
from fetchadd._ops.groups import strings
from tests.support import tools

pd, pl, pa, xr = map(tools.module, ["pandas", "polars", "pyarrow", "xarray"])


def words(count=3000, nulls=True):
    """Of every length up to 40 bytes, of which many differ only at one end."""
    draw = np.random.default_rng(0)
    stems = ["", "é", *("x" * k + end for k in range(40) for end in "ab"), *("b" + "x" * k for k in range(40))]
    return [None if nulls and draw.random() < 0.05 else stems[k] for k in draw.integers(0, len(stems), count)]


def in_chunks(items, make):
    return pa.chunked_array([make(["pad", *items[a:b]])[1:] for a, b in ((0, 0), (0, 13), (13, 1500), (1500, None))])


def two_series(items, dtype):
    return pl.concat([pl.Series(items[:700], dtype=dtype), pl.Series(items[700:], dtype=dtype)], rechunk=False)


KINDS = {
    "a list": list,
    "objects": lambda items: np.array(items, object),
    "StringDType": lambda items: np.array(items, np.dtypes.StringDType(na_object=None)),
    "pandas": pd.Series,
    "pandas' objects": lambda items: pd.Series(items, dtype=object),
    "pandas in Python": lambda items: pd.Index(items, dtype="string[python]"),
    "categorical": pd.Categorical,
    "a categorical series": lambda items: pd.Series(items, dtype="category"),
    "Arrow": pa.array,
    "chunks": lambda items: in_chunks(items, lambda part: pa.array(part, pa.large_string())),
    "views": lambda items: in_chunks(items, lambda part: pa.array(part, pa.string_view())),
    "dictionaries": lambda items: in_chunks(items, lambda part: pa.array(part).dictionary_encode()),
    "a dictionary with repeats": lambda items: pa.DictionaryArray.from_arrays(np.arange(len(items)), pa.array(items)),
    "polars": lambda items: two_series(items, pl.String),
    "polars' categories": lambda items: two_series(items, pl.Categorical),
    "an enum": lambda items: pl.Series(items, dtype=pl.Enum(sorted({*items} - {None}))),
}


def listed(column):
    items = column.to_pylist() if hasattr(column, "to_pylist") else list(column)
    return [None if pd.isna(each) else each for each in items]


def by_dict(items, sort=False, sentinel=True):
    distinct = [each for each in dict.fromkeys(items) if each is not None or not sentinel]
    distinct = sorted(distinct, key=lambda each: (each is None, each or "")) if sort else distinct
    return [distinct.index(each) if each in distinct else -1 for each in items], distinct


@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
def test_each_kind(monkeypatch, make):
    monkeypatch.setattr(strings, "_ROWS", 1000)
    column = make(items := words())
    for sort, sentinel in np.ndindex(2, 2):
        codes, uniques = fa.factorize(column, bool(sort), bool(sentinel))
        assert (codes.tolist(), listed(uniques)) == by_dict(items, sort, sentinel)
    assert make is list or type(uniques).__module__.split(".")[0] == type(column).__module__.split(".")[0]
    assert make is list or getattr(uniques, "type", None) == getattr(column, "type", None)
    found, counts = fa.unique(column, return_counts=True)
    assert listed(found) == by_dict(items, True)[1] and counts.tolist() == [*map(items.count, listed(found))]
    if isinstance(column, pa.Array | pl.Series | pd.Series):
        assert [len(each) for each in fa.factorize(column[:0])] == [0, 0]


@pytest.mark.parametrize("dtype", ["U", "S", ">U50"])
def test_fixed_widths(dtype):
    items = [each.replace("é", "e") for each in words(nulls=False)]
    codes, uniques = fa.factorize(column := np.array(items, dtype).repeat(2)[::2], sort=True)
    assert codes.tolist() == by_dict(items, True)[0] and uniques.dtype == column.dtype
    assert fa.factorize(xr.DataArray(column))[0].tolist() == by_dict(items)[0]


def test_zeros_in_bytes():
    items = [b"", b"\0", b"a", b"a\0", b"\0" * 8, b"\0" * 9, b"a", b"\0" * 16, b"\0" * 17]
    for column in (items, pa.array(items), pl.Series(items)):
        assert fa.factorize(column)[0].tolist() == by_dict(items)[0]


@pytest.mark.parametrize("length", [8, 12, 17, 40])
def test_equal_hashes_are_not_equal_keys(monkeypatch, length):
    seeds = iter([0, 0x9E3779B97F4A7C15])  # the first gives every string one hash
    attempt = strings._attempt
    monkeypatch.setattr(strings, "_attempt", lambda pieces, seed: attempt(pieces, np.uint64(next(seeds))))
    column = pa.chunked_array([["x" * length], ["x" * (length - 1) + "y", "x" * length]])
    assert fa.factorize(column)[0].tolist() == [0, 1, 0] and next(seeds, None) is None


@pytest.mark.parametrize("sort, sentinel", [*np.ndindex(2, 2)])
def test_several_columns_as_pandas_groups_them(sort, sentinel):
    frame = pd.DataFrame({"word": words(), "month": pd.period_range("2020", periods=5, freq="M")[np.arange(3000) % 5]})
    frame["count"] = pd.array([None if k % 11 == 0 else k % 3 for k in range(3000)], "Int64")
    codes, uniques = fa.factorize(tuple(each for _, each in frame.items()), bool(sort), bool(sentinel))
    groups = frame.groupby([*frame], sort=bool(sort), dropna=bool(sentinel))
    assert codes.tolist() == groups.ngroup().fillna(-1).tolist()
    assert isinstance(uniques[1], pd.PeriodIndex) and (uniques[1][codes] == frame.month)[codes >= 0].all()


def test_nan_with_a_code_of_its_own(device):
    codes, uniques = fa.factorize(np.array([2.0, np.nan, 1.0, np.nan]), True, False, device=device)
    assert codes.tolist() == [1, 2, 0, 2] and np.array_equal(uniques, [1, 2, np.nan], equal_nan=True)


DAYS = pd.date_range("2024-03-30", periods=4, tz="Europe/Paris")
TIMES = {
    "periods": lambda: pd.Series(DAYS.tz_localize(None).to_period("D")),
    "dates on Arrow": lambda: pd.Series(DAYS.date, dtype="date32[pyarrow]"),
    "zoned on Arrow": lambda: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(DAYS))),
    "zoned xarray": lambda: xr.DataArray(DAYS),
    "zoned polars": lambda: pl.Series(DAYS),
}


@pytest.mark.parametrize("name", TIMES)
def test_times(name):
    expected = DAYS.tz_convert(None) if "zoned" in name else DAYS.tz_localize(None)
    assert (fa.aggregate([0, 0, 1, 1], TIMES[name](), "max") == expected[1::2]).all()
    assert fa.factorize(TIMES[name]())[0].tolist() == [0, 1, 2, 3] and len(fa.unique(TIMES[name]())) == 4


def test_other_arrow_types():
    assert fa.factorize(pa.nulls(2))[0].tolist() == [-1, -1] and fa.aggregate([0, 0], pa.nulls(2), "count") == 0
    assert fa.aggregate([0] * 9, pa.array([False] * 3 + [True, None] * 5)[4:]).tolist() == [4]
    with pytest.raises(TypeError, match="Arrow type is list"):
        fa.factorize(pa.array([[1]]))
    with pytest.raises(TypeError, match="Python's objects"):
        fa.factorize(pl.Series([object()], dtype=pl.Object))


def test_more_columns_than_one_key_has_room_for():
    columns = tuple(np.random.default_rng(0).integers(0, 300, (9, 400)).repeat(2, 1))
    for keys in (columns, (*columns, ["a"] * 800)):
        assert fa.factorize(keys)[0].tolist() == np.arange(400).repeat(2).tolist()
