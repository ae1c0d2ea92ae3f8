import math

import numpy as np
import pytest

import fetchadd as fa
from fetchadd._plan.cache import forget_plans
from tests.standins.arrays import install_cupy
from tests.support import tools

MERGED = ["sum", "prod", "mean", "var", "std", "min", "max", "argmin", "argmax", "first", "last", "len"]
MERGED += ["sumofsquares", "all", "any"]
WHOLE = ["median", "nunique", "cumsum", "cumprod", "cummin", "cummax"]
PLAIN = {
    "first": lambda v: v[0],
    "last": lambda v: v[-1],
    "len": len,
    "sumofsquares": lambda v: (v * v).sum(),
    "nunique": lambda v: len(np.unique(v)),
    "cummin": np.minimum.accumulate,
    "cummax": np.maximum.accumulate,
    "logsumexp": np.logaddexp.reduce,
    "allnan": lambda v: np.isnan(v).all(),
    "anynan": lambda v: np.isnan(v).any(),
}
FILLS = {"prod": 1, "argmin": -1, "argmax": -1, "logsumexp": -np.inf}
FILLS |= dict.fromkeys(["sum", "len", "sumofsquares", "all", "any", "nunique", "allnan", "anynan"], 0)


def by_loop(labels, values, func, size):
    name = func.removeprefix("nan")
    plain, values = PLAIN.get(name) or getattr(np, name), values.astype(float)
    out = np.full(len(values) if "cum" in name else size, FILLS.get(name, np.nan), float)
    for group in np.unique(labels):
        rows = np.flatnonzero((labels == group) & ((name == func) | ~np.isnan(values)))
        if len(rows):
            found = plain(values[rows])
            out[rows if "cum" in name else group] = rows[found] if "arg" in name else found
    return out


def sample(rows, groups, gaps=0.0, seed=0):
    random = np.random.default_rng(seed)
    labels, values = random.integers(0, groups, rows), 1 + random.integers(-8, 8, rows) / 64
    labels[labels == 2], labels[-1] = 3, groups - 1
    return labels, np.where(random.random(rows) < gaps, np.nan, values)


def same(found, expected, rtol=1e-9):
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol, 1e-12)


@pytest.mark.parametrize("func", [*MERGED, *WHOLE, "logsumexp"])
def test_each_function_agrees_with_a_loop(func):
    for rows in (300, 40_000):
        labels, values = sample(rows, rows // 30)
        same(fa.aggregate(labels, values, func), by_loop(labels, values, func, rows // 30))


@pytest.mark.parametrize("prefix", ["", "nan"])
def test_nan_spreads_or_is_skipped(prefix):
    labels, values = sample(120, 40, 0.3)
    funcs = [prefix + each for each in (*MERGED, "median") if prefix or "arg" not in each] + ["anynan", "allnan"]
    for func, found in zip(funcs, fa.aggregate(labels, values, funcs), strict=True):
        same(found, by_loop(labels, values, func, 40))


@pytest.mark.parametrize(
    "funcs",
    [["mean", "std", "argmin", "max", "first", "last"], ["median", "nunique", "cumsum"]],
    ids=["merged", "whole"],
)
@pytest.mark.sampled(2)
def test_on_each_device(device, funcs):
    labels, values = sample(150, 12)
    for func, found in zip(funcs, fa.aggregate(labels, values, funcs, device=device), strict=True):
        same(found, np.asarray(by_loop(labels, values, func, 12)), 1e-5)


@pytest.mark.parametrize("groups", [7, 30_000, 900_000])
@pytest.mark.parametrize("pattern", ["uniform", "skewed", "sorted"])
def test_large_inputs_agree_with_pandas(groups, pattern):
    pd, random = tools.module("pandas"), np.random.default_rng(groups)
    labels = random.zipf(1.3, 1_000_000) % groups if pattern == "skewed" else random.integers(0, groups, 1_000_000)
    labels, values = np.sort(labels) if pattern == "sorted" else labels, random.normal(size=len(labels)).round(2)
    labels[12_345] = groups + groups // 2  # which a sample of the labels misses
    grouped, present = pd.Series(values).groupby(labels), np.unique(labels)
    funcs = ["sum", "var", "min", "argmax", "first", "last", "median", "nunique"]
    for func, found in zip(funcs, fa.aggregate(labels, values, funcs, ddof=1), strict=True):
        assert len(found) == labels.max() + 1
        np.testing.assert_allclose(found[present], getattr(grouped, func.replace("arg", "idx"))(), 1e-8, 1e-8)
    np.testing.assert_allclose(fa.aggregate(labels, values, "cumsum"), grouped.cumsum(), 1e-8, 1e-8)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.int64, np.float32])
def test_types_and_fills_are_those_of_numpy_groupies(dtype):
    npg, (labels, values) = tools.module("numpy_groupies"), sample(200, 9)
    values = (values * 64 - 56).astype(dtype)
    funcs = ["sum", "mean", "var", "min", "argmax", "last", "len", "any"]
    for func, found in zip(funcs, fa.aggregate(labels, values, funcs), strict=True):
        expected = npg.aggregate_np(labels, values, func)
        same(found, expected, 1e-5)
        assert found.dtype == expected.dtype, func


@pytest.mark.parametrize("func", ["sum", "max", "argmin"])
def test_the_input_forms_of_numpy_groupies(func):
    npg, (labels, values) = tools.module("numpy_groupies"), sample(60, 5)
    pairs, block = np.stack([labels, labels[::-1] // 2]), values.reshape(3, 4, 5)
    calls = [((pairs, values), {"order": "F"}), ((pairs, values), {"size": (6, 4)}), ((labels, values), {"size": 8})]
    calls += [((labels[: block.shape[k]], block), {"axis": k}) for k in range(3)]
    calls += [((labels, 2.0), {}), ((pairs, 2.0), {})] if func == "sum" else []
    for arguments, keywords in calls:
        same(fa.aggregate(*arguments, func, **keywords), npg.aggregate_np(*arguments, func, **keywords))


def test_quantiles():
    labels, values = sample(500, 2)
    expected = np.stack([np.quantile(values[labels == k], [0, 0.3, 1]) for k in (0, 1)], 1)
    same(fa.aggregate(labels, values, "quantile", q=[0, 0.3, 1]), expected)


@pytest.mark.parametrize("rows", [100, 300_000])
def test_variances_do_not_cancel(rows):
    labels, values = np.arange(rows) % 2, 1e9 + np.random.default_rng(1).normal(size=rows)
    same(fa.aggregate(labels, values, "var"), [values[::2].var(), values[1::2].var()], 1e-7)


def test_exact_sums_and_means(device):
    values, labels = np.array([1e30, 1, -1e30, 2**-30, 5], np.float32), [0, 0, 0, 1, 1]
    total, mean = fa.aggregate(labels, values, ["sum", "mean"], exact=True, device=device)
    assert total.tolist() == [1, 5] and mean.tolist() == [np.float32(1 / 3), 2.5]


def test_exact_results_ignore_the_order():
    random = np.random.default_rng(2)
    values, labels = random.normal(size=200_000) * 10.0 ** random.integers(-9, 9, 200_000), np.arange(200_000) % 3
    results = fa.aggregate(labels, values, ["sum", "var"], exact=True)
    assert results[0].tolist() == [math.fsum(values[k::3]) for k in range(3)]
    assert np.array_equal(results, fa.aggregate(labels[::-1], values[::-1], ["sum", "var"], exact=True))


def test_integers_do_not_wrap_or_round():
    assert fa.aggregate([0] * 300, np.full(300, 127, np.int8)).tolist() == [38_100]
    ends = np.array([-(2**63), 2**63 - 1, 2**63 - 2])
    assert np.array(fa.aggregate([0, 1, 1], ends, ["max", "min"])).tolist() == [[*ends[:2]], [ends[0], ends[2]]]


def test_dropped_labels_and_masked_values():
    assert fa.aggregate([0, -1, 1], [1, 2, 3], mode="drop").tolist() == [1, 3]
    masked = np.ma.array([9.0, 2, 3, 4], mask=[1, 0, 0, 1])
    assert np.array(fa.aggregate([0, 0, 1, 1], masked, ["sum", "argmax", "len"])).tolist() == [[2, 3], [1, 2], [1, 1]]


def test_dates():
    days = np.array(["2031-03-02", "2031-03-04", "1969-12-29", "1969-12-31", "NaT"], "M8[D]")
    mean, skipping, latest = fa.aggregate([0, 0, 1, 1, 1], days, ["mean", "nanmean", "nanmax"])
    assert mean.astype(str).tolist() == ["2031-03-03", "NaT"]
    assert skipping.astype(str).tolist() == ["2031-03-03", "1969-12-30"]
    assert latest.tolist() == days[[1, 3]].tolist()


def test_complex_values():
    values = np.array([1 + 2j, 3 - 1j, complex(5, np.nan), 2j])
    total, spread = fa.aggregate([0, 0, 1, 1], values, ["nansum", "nanstd"])
    assert total.tolist() == [4 + 1j, 2j]
    same(spread, [values[:2].std(), 0])
    with pytest.raises(TypeError, match="max does not work on complex"):
        fa.aggregate([0, 0, 1, 1], values, "max")


def test_arrays_as_users_have_them():
    labels, values = sample(50, 4)
    for dirty in [(labels.astype(">u2"), values.astype(">f8")), (labels.repeat(2)[::2], values.tolist())]:
        same(fa.aggregate(*dirty), np.bincount(labels, values))
    assert fa.aggregate(labels[:0], values[:0], size=2).tolist() == [0, 0]


def test_columns_with_nulls():
    pd, pl, pa, xr = map(tools.module, ["pandas", "polars", "pyarrow", "xarray"])
    gappy = [2**60 + 1, None, 3]
    for column in (pd.Series(gappy, dtype="Int64"), pl.Series(gappy), pa.array(gappy), pa.chunked_array([gappy])):
        assert fa.aggregate(pd.Series([0, 0, 1]), column, "max").tolist() == [2**60 + 1, 3]
    assert np.asarray(fa.aggregate(pl.Series([0, 0, 1]), xr.DataArray([1.0, 2, 3]))).tolist() == [3, 3]


def test_tensors_give_tensors():
    torch = tools.module("torch")
    found = fa.aggregate(torch.tensor([0, 0, 1]), torch.tensor([1.0, 2, 3]), "mean")
    assert found.dtype == torch.float32 and found.tolist() == [1.5, 3]
    assert all(isinstance(each, torch.Tensor) for each in fa.factorize(torch.tensor([5, 5, 1])))


@pytest.mark.parametrize(
    ("arguments", "keywords", "error", "words"),
    [
        (([0, -1], [1.0, 2]), {}, ValueError, "negative"),
        (([0, 5], [1.0, 2]), {"size": 3}, ValueError, "size"),
        (([0, 1], [1.0, 2, 3]), {}, ValueError, "does not match"),
        (([0.5, 1], [1.0, 2]), {}, TypeError, "integers"),
        (([0, 1], ["a", "b"]), {}, TypeError, "strings"),
        (([0, 1], [1.0, 2], "range"), {}, ValueError, "unknown func"),
        (([0, 1], [1.0, 2], "quantile"), {"q": 2}, ValueError, "'q'"),
        (([0, 1], [1.0, 2], "prod"), {"exact": True}, ValueError, "exact"),
        (([0, 2**50], [1.0, 2]), {}, MemoryError, "factorize"),
    ],
)
def test_mistakes_are_named(arguments, keywords, error, words):
    with pytest.raises(error, match=words):
        fa.aggregate(*(np.array(e) if type(e) is list else e for e in arguments), **keywords)


@pytest.mark.parametrize("func", ["median", "nanmedian"])
def test_medians_of_few_rows(func):
    labels, values = sample(90, 20, 0.2)
    same(fa.aggregate(labels, values, func, 400), by_loop(labels, values, func, 400))
    with pytest.raises(ValueError, match="size"):
        fa.aggregate(labels, values, func, 19)


def test_rows_that_are_skipped_keep_their_places():
    assert fa.aggregate([-1, 0, 0], [9, 1, 2], "argmax", mode="drop").tolist() == [2]
    assert fa.aggregate([1, 0, 1, 1, 0], [3, np.nan, np.nan, 4, 5], "nancumsum").tolist() == [3, 0, 3, 7, 5]


def test_cupy_arrays_give_cupy_arrays(monkeypatch, driver):
    cupy = install_cupy(monkeypatch, driver)
    codes, keys = fa.factorize(cupy.array(np.array([70, 30, 70])))
    mean = fa.aggregate(codes, cupy.array(np.array([1.0, 5, 2])), "mean")
    assert [each.get().tolist() for each in (codes, keys, mean)] == [[0, 1, 0], [70, 30], [1.5, 5]]


def test_times_with_a_zone_come_back_in_utc():
    pd = tools.module("pandas")
    times = pd.Series(pd.date_range("2020-01-01", periods=2, tz="Asia/Tokyo"))
    assert fa.aggregate([0, 0], times, "max")[0] == np.datetime64("2020-01-01T15:00")


@pytest.mark.parametrize("func", ["sum", "nansum", "prod", "len"])
def test_a_lone_total_of_many_groups_becomes_its_own_result(monkeypatch, func):
    random = np.random.default_rng(0)
    labels, values = random.integers(0, 50_000, 70_000), random.integers(1, 3, 70_000).astype(float)
    expected = fa.aggregate(labels, values, func, fill_value=0)
    monkeypatch.setattr("fetchadd._ops.groups.results._MANY_GROUPS", 1)
    forget_plans()
    found = fa.aggregate(labels, values, func, fill_value=0)
    forget_plans()
    assert found.dtype == expected.dtype and np.array_equal(found, expected)
    assert func != "sum" or not found.flags.owndata
