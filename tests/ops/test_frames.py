"""Nulls, encodings, categories and named axes give the answer of the package that they come from, or an error."""

import numpy as np
import pytest

import fetchadd as fa
from fetchadd._arrays import frames
from fetchadd._ops.groups import aggregate
from tests.support import tools
from tests.support.programs import kernel_of

pd, pl, pa, xr = map(tools.module, ["pandas", "polars", "pyarrow", "xarray"])
pc, da, dd = map(tools.module, ["pyarrow.compute", "dask.array", "dask.dataframe"])

G, BIG = np.array([0, 0, 1, 1]), 2**53
GAPPY = [BIG + 1, None, BIG, BIG + 1]


@pytest.fixture(params=[False, True], ids=["copied", "in place"])
def in_place(request, monkeypatch):
    monkeypatch.setattr(aggregate, "LEAST_IN_PLACE", 0 if request.param else 1 << 60)


def encoded():
    return pc.dictionary_encode(pa.array(GAPPY), null_encoding="encode")


COLUMNS = {
    "masked": lambda: np.ma.array([BIG + 1, 7, BIG, BIG + 1], mask=[0, 1, 0, 0]),
    "pandas": lambda: pd.Series(GAPPY, dtype="Int64"),
    "an index": lambda: pd.Index(GAPPY, dtype="Int64"),
    "categorical": lambda: pd.Series(GAPPY, dtype="Int64").astype("category"),
    "pandas on Arrow": lambda: pd.Series(GAPPY, dtype="int64[pyarrow]"),
    "pandas on a dictionary": lambda: pd.Series(pd.arrays.ArrowExtensionArray(encoded())),
    "polars": lambda: pl.Series(GAPPY),
    "xarray": lambda: pd.DataFrame({"x": GAPPY}, dtype="Int64").to_xarray().x,
    "dictionary": encoded,
    "dictionary of no null": lambda: pc.dictionary_encode(pa.array(GAPPY)),
    "chunks of dictionaries": lambda: pa.chunked_array([encoded()[:1], encoded()[1:]]),
    "runs": lambda: pc.run_end_encode(pa.array(GAPPY)),
    "Dask series": lambda: dd.from_pandas(pd.Series(GAPPY, dtype="Int64"), 2),
}


@pytest.mark.parametrize("make", COLUMNS.values(), ids=COLUMNS)
def test_columns(make, in_place):
    assert fa.factorize(make())[0].tolist() == [0, -1, 1, 0]
    assert fa.unique(make()).tolist() == [BIG, BIG + 1]
    functions, expected = ["min", "count", "size"], [[BIG + 1, BIG], [1, 2], [2, 2]]
    assert [each.tolist() for each in fa.aggregate(G, make(), functions)] == expected
    assert [each.compute().tolist() for each in fa.aggregate(da.from_array(G, 3), make(), functions)] == expected
    for index in (G, da.from_array(G, 3)):
        with pytest.raises(TypeError, match=r"holds nulls|masked array"):
            fa.index_add(np.zeros(2), index, make())
    with pytest.raises(TypeError, match=r"holds nulls|masked array"):
        kernel_of("out, x", "out[i] = x[i]").launch(4, np.zeros(4), make())


TABLE = {"x": GAPPY, "y": [1, 2, 3, 4]}
TABLES = {
    "pandas": lambda: pd.DataFrame(TABLE, dtype="Int64"),
    "polars": lambda: pl.DataFrame(TABLE),
    "structs": lambda: pl.DataFrame(TABLE).to_struct(),
    "arrays": lambda: pl.Series([*zip(*TABLE.values(), strict=True)], dtype=pl.Array(pl.Int64, 2)),
    "Arrow": lambda: pa.table(TABLE),
    "a batch": lambda: pa.record_batch(TABLE),
    "Dask": lambda: dd.from_pandas(pd.DataFrame(TABLE, dtype="Int64"), 2),
    "masked rows": lambda: list(np.ma.stack([COLUMNS["masked"](), TABLE["y"]], 1)),
}


@pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
def test_tables(make, in_place):
    assert fa.aggregate(G, make(), axis=0).tolist() == [[BIG + 1, 3], [2 * BIG + 1, 7]]
    with pytest.raises(TypeError, match=r"holds nulls|masked array"):
        fa.index_add(np.zeros((2, 2)), G, make())


def test_masks_anywhere_in_a_list(in_place):
    row = np.ma.masked_array([1, 99, 3], [0, 1, 0])
    assert fa.aggregate([0] * 3, [[1, 2, 3], row, pa.array([1, None, 3])], axis=1).tolist() == [[6], [4], [4]]
    assert fa.aggregate([0] * 3, [[row, row]], axis=2).tolist() == [[[4], [4]]]
    with pytest.raises(TypeError, match="masked array"):
        fa.index_add(np.zeros((1, 3)), [0, 0], [pd.Series([1, 2, 3]), row])


def test_nan_in_a_sparse_column_is_no_null():
    assert np.isnan(fa.aggregate([0, 0], pd.Series(pd.arrays.SparseArray([1.0, np.nan])), "max")).all()


def test_a_table_of_several_types(in_place):
    assert fa.aggregate(G, pd.DataFrame({"n": G, "x": 0.5}), axis=0).tolist() == [[0, 1], [2, 1]]
    with pytest.raises(ValueError, match="values that float64 would change"):
        fa.unique(pd.DataFrame({"id": G + BIG, "x": 0.5}))


@pytest.mark.parametrize("lazy", [lambda each: each, lambda each: da.from_array(each, 3, asarray=False)])
def test_masks_beside_dask(lazy):
    labels, values = np.ma.array([0, 1, 1, 1], mask=[0, 1, 0, 0]), da.ones((4, 2), chunks=(2, 1))
    assert fa.aggregate(lazy(labels), values, size=2, axis=0).compute().tolist() == [[1, 1], [2, 2]]
    assert fa.aggregate(lazy(labels[:, None]), values, size=2, axis=0).compute().tolist() == [[1, 1], [2, 2]]
    assert fa.aggregate(lazy(labels), values[:, 0]).compute().tolist() == [1, 2]
    assert fa.aggregate(da.from_array(G, 2), lazy(labels + 1)).compute().tolist() == [1, 4]
    for call in (fa.bincount, lambda x, weights: fa.histogram(x, weights=weights)):
        with pytest.raises(TypeError, match="masked array"):
            call(da.from_array(G, 2), lazy(labels))


def test_nullable_labels_beside_dask():
    assert fa.aggregate(pl.Series([0, None, 1, 1]), da.ones(4, chunks=3)).compute().tolist() == [1, 2]


def test_missing_integers_are_masked(in_place):
    values = pd.Series([5, None, None, None], dtype="Int64")
    for func in ("cummin", "cummax", "cumsum", "cumprod"):
        assert fa.aggregate(G, values, func).tolist() == [5, None, None, None]
    for func in ("min", "max", "first", "last"):
        assert fa.aggregate(G, values, func).tolist() == [5, None]
        assert fa.aggregate(da.from_array(G, 3), values, func).compute().tolist() == [5, None]
        assert fa.aggregate(G, values, func, fill_value=-1).tolist() == [5, -1]
    assert fa.aggregate(pd.Series([0, None, 0, 1], dtype="Int64"), G + 1, "cumsum").tolist() == [1, None, 3, 2]
    assert type(fa.aggregate(G, values)) is type(fa.aggregate([0, 0, 0, 0], values, "max")) is np.ndarray


def test_dates_of_several_units():
    table = pd.DataFrame({"far": np.array(["9999-12-31"], "M8[us]"), "fine": np.array([1], "M8[ns]")})
    with pytest.raises(ValueError, match=r"datetime64\[ns\] would change"):
        fa.aggregate([0], table, "max", axis=0)


def test_tensors_beside_dask():
    torch, at = tools.module("torch"), da.from_array(G, 3)
    for call in (fa.aggregate, fa.bincount, lambda at, x: fa.index_add(np.zeros(2), at, x)):
        assert call(at, torch.ones(4)).compute().tolist() == [2, 2]
        with pytest.raises(ValueError, match="needs a gradient"):
            call(at, torch.ones(4, requires_grad=True))


@pytest.mark.parametrize(
    "wrap",
    [
        pd.Series,
        pa.array,
        lambda each: pa.chunked_array([pa.array(each)]),
        lambda each: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(each))),
        lambda each: dd.from_pandas(pd.Series(each), 2),
        lambda each: pd.DataFrame({"x": each}).to_xarray().x,
    ],
)
def test_ordered_categories(wrap):
    ranks = wrap(pd.Categorical([30, 10, 20, 30], categories=[30, 20, 10], ordered=True))
    for call in (
        lambda: fa.aggregate(G, ranks, "max"),
        lambda: fa.aggregate(da.from_array(G), ranks, ["len", "nanargmin"]),
        lambda: fa.unique(ranks),
        lambda: fa.index_reduce(np.zeros(2), G, ranks, "max"),
    ):
        with pytest.raises(TypeError, match="order is not that of their values"):
            call()
    assert fa.aggregate(G, ranks, "first").tolist() == [30, 20]
    assert [np.asarray(fa.factorize(ranks, sort)[1]).tolist() for sort in (False, True)] == [[30, 10, 20], [30, 20, 10]]
    assert fa.aggregate(G, wrap(pd.Categorical([30, 10, 20, 30], ordered=True)), "min").tolist() == [10, 20]


GRID = xr.DataArray([[1.0, 2], [4, 8]], dims=("y", "x"))


def test_xarray_axes_are_matched_by_name(in_place):
    labels = xr.DataArray([[0, 0], [1, 0]], dims=("y", "x"))
    assert fa.aggregate(labels.T, GRID, axis=1).tolist() == [[3, 0], [8, 4]]
    assert fa.histogram(labels, 2, weights=GRID.T)[0].tolist() == [11, 4]
    assert fa.scatter_add(target := xr.zeros_like(GRID), labels.T, GRID.T, 1) is target
    assert target.values.tolist() == [[3, 0], [8, 4]]
    cube = GRID.expand_dims(z=2, axis=1)
    assert fa.aggregate(labels.T, cube, axis=2).tolist() == [[[3, 0]] * 2, [[8, 4]] * 2]
    for axis in (0, np.int64(0)):
        with pytest.raises(ValueError, match="run along 'x', but axis=0 is 'y'"):
            fa.aggregate(labels[1], GRID, axis=axis)
    assert fa.index_add(np.zeros((2, 2)), labels[1], GRID).tolist() == [[2, 8], [1, 4]]


@pytest.mark.parametrize("wrap", [np.array, xr.DataArray, lambda each: xr.DataArray(each, dims=("x", "f"))])
def test_xarray_values_follow_the_index(wrap):
    rows = xr.DataArray([[0, 0], [1, 1]], dims=("y", "x"))

    def added(call, shape, *given):
        return np.asarray(call(wrap(np.zeros(shape)), *given)).ravel().tolist()

    assert added(fa.index_add, (2, 1), (rows, rows.T * 0), GRID.T) == [3, 12]
    assert added(fa.index_add, (2, 1), rows, GRID[:, 0]) == [2, 8]
    assert sum(added(fa.scatter_add, (2, 2), rows, GRID.T)[:2]) == 3
    if wrap is not xr.DataArray:
        assert added(fa.index_add, (2, 1), rows, GRID.T.expand_dims("f", 2)) == [3, 12]


def test_xarray_coordinates_must_agree():
    labels, values = (xr.DataArray(each, {"t": [5, 6, 7, 8]}) for each in (G, np.arange(4)))
    assert fa.aggregate(labels, values).tolist() == [1, 5]
    with pytest.raises(ValueError, match="different coordinates on 't'"):
        fa.aggregate(labels, values[::-1])
    with pytest.raises(ValueError, match="different coordinates on 't'"):
        fa.histogram2d(values, values[::-1])
    with pytest.raises(ValueError, match="different coordinates on 't'"):
        fa.index_add(xr.zeros_like(values), values[::-1] > 2, 1)
    assert fa.histogram2d(values[1:], values[:-1], 1)[0] == 3
    target = xr.DataArray(np.zeros((2, 2)), {"y": [0, 1], "x": [5, 6]})
    with pytest.raises(ValueError, match="different coordinates on 'x'"):
        fa.index_add(target, [0, 0], GRID.assign_coords(x=[6, 5]))
    assert fa.index_add(target, [0, 0], GRID.assign_coords(y=[8, 9], x=[5, 6])).values.tolist() == [[5, 10], [0, 0]]


def test_xarray_values_are_spread_by_name():
    labels, values = xr.DataArray([1, 1], dims="t"), xr.DataArray([1.0, 10], dims="t")
    assert fa.index_add(xr.zeros_like(GRID), labels, values).values.tolist() == [[0, 0], [11, 11]]


def test_xarray_on_dask_stays_lazy():
    lazy = GRID.chunk(1)
    for call in (
        lambda each: fa.aggregate([1, 1], each, axis=0),
        lambda each: fa.histogram(each, 2)[0],
    ):
        assert call(lazy).compute().tolist() == call(GRID).tolist()
    fa.index_add(target := np.zeros((2, 2)), [1, 1], lazy)
    assert target.tolist() == [[0, 0], [5, 10]]
    assert fa.aggregate([0, 0], lazy, "median", axis=0).tolist() == [[2.5, 5]]


@pytest.mark.usefixtures("in_place")
@pytest.mark.parametrize("stale", [-999, 7, 1 << 40])
def test_what_lies_under_a_null_label_does_not_count(stale):
    values = np.array([1.0, 2, 4])
    for mask, wanted in [([0, 1, 0], [1, 4]), ([1, 1, 1], []), ([0, 1, 1], [1])]:
        labels = np.ma.array([0, stale, 1], mask=mask)
        assert fa.aggregate(labels, values).tolist() == wanted
        assert fa.aggregate(labels, values, size=len(wanted)).tolist() == wanted
        assert fa.aggregate(labels, values[None], axis=1).tolist() == [wanted]
        assert fa.aggregate(labels, da.from_array(values, 1)).compute().tolist() == wanted
        assert fa.aggregate(da.from_array(labels, 1), values).compute().tolist() == wanted
    with pytest.raises(ValueError, match="holds -2"):
        fa.aggregate(np.ma.array([-2, stale, 1], mask=[0, 1, 0]), values)


def test_a_reader_is_drained_only_once():
    for first in range(3):
        table = pa.table({"x": [first, 5, None, 7]})
        assert fa.unique(table.to_reader()).tolist() == [first, 5, 7]
        assert fa.aggregate(G, table.to_reader(), "min")[0].tolist() == [first, 7]
    with pytest.raises(TypeError, match="only once"):
        fa.unique(tools.module("nanoarrow").c_array_stream(table))


class OnlyArrow:
    def __init__(self, *chunks):
        self.__arrow_c_stream__ = pa.chunked_array(chunks).__arrow_c_stream__


@pytest.mark.parametrize("encode", [pa.array, pc.dictionary_encode, pc.run_end_encode, lambda e: e.cast("string_view")])
def test_strings_of_any_arrow_library_are_keys(encode):
    keys = encode(pa.array(["x", "é" * 9, None, "a", "a"]))
    codes, uniques = fa.factorize(OnlyArrow(keys[1:3], keys[3:3], keys[3:]), True, False)
    assert codes.tolist() == [1, 2, 0, 0] and uniques.tolist() == ["a", "é" * 9, None]
    assert fa.unique(OnlyArrow(pa.array([b"b", b"a\0"]))).tolist() == [b"a\0", b"b"]
    assert fa.factorize(OnlyArrow(encoded()))[1].tolist() == [BIG + 1, BIG]


def test_keys_that_pyarrow_cannot_take():
    def chunk(words):
        return pa.DictionaryArray.from_arrays(pa.array(range(len(words)), pa.int8()), words)

    for keys in (
        pa.chunked_array([chunk(["b", None]), chunk(["a", "b"])] * 10),
        pa.chunked_array([chunk([f"{letter}{k}" for k in range(100)]) for letter in "ba"]),
        pa.chunked_array([["b", None, "a"]], pa.string_view()),
    ):
        wanted = sorted({*keys.to_pylist()} - {None})
        assert fa.unique(keys).to_pylist() == wanted
        assert fa.unique(pd.Series(pd.arrays.ArrowExtensionArray(keys))).tolist() == wanted


def test_arrow_extensions_mean_what_they_stand_for():
    periods = pa.array(pd.Series(pd.PeriodIndex(["2020-03", "2020-01", None, "2021-03"], freq="M")))
    for each in (periods, pl.from_arrow(periods)):
        assert (fa.aggregate(G, each, "min") == np.array(["2020-01", "2021-03"], "M8[M]")).all()
    assert fa.factorize(periods)[1].equals(periods.drop_null()) and fa.unique(periods).type == periods.type
    assert fa.aggregate(G, pa.array([1, 2, 0, -1], pa.int8()).cast(pa.bool8())).tolist() == [2, 1]
    with pytest.raises(TypeError, match="interval"):
        fa.unique(pa.array(pd.arrays.IntervalArray.from_breaks([0, 1, 2])))


def test_types_that_only_polars_exports_so():
    nothing = pl.Series("x", [None] * 4)
    assert fa.factorize(nothing)[0].tolist() == [-1] * 4
    assert fa.aggregate(G, nothing.to_frame(), "count")[0].tolist() == [0, 0]
    with pytest.raises(TypeError, match="cast it"):
        fa.aggregate(G, pl.Series(G, dtype=pl.Int128))


def test_short_chunks_are_joined():
    column = pa.chunked_array([[1, None]] * 50)
    assert len(frames.read("a", column).pieces) == 1
    assert fa.aggregate(np.arange(100) // 50, pa.table({"x": column}))[0].tolist() == [25, 25]


def test_xarray_weights_go_by_name():
    grid = xr.DataArray([[1.0, 2], [3, 4]], dims=("t", "x"))
    for each in (grid, grid.chunk(1)):
        for dim, wanted in [("x", [[4, 60]]), ("t", [[31, 42]])]:
            found = fa.aggregate([0, 0], each, axis=0, weights=xr.DataArray([1, 10], dims=dim))
            assert np.asarray(found).tolist() == wanted


def test_masked_complex_values_stay_masked_in_nan_forms():
    values = np.ma.array([1j, 5, np.nan, 2], mask=[0, 1, 0, 0])
    for each in (values, da.from_array(values, 2)):
        assert np.asarray(fa.aggregate(G, each, "nansum")).tolist() == [1j, 2]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frame_of_labels_has_a_column_for_each_axis(in_place, frame):
    x = np.array([1.0, 2, 4, 8])
    assert fa.aggregate(frame({"a": G, "b": [0, 1, 1, 1]}), x).tolist() == [[1, 2], [0, 12]]
    assert fa.aggregate(frame({"a": G}), x).tolist() == [3, 12]
