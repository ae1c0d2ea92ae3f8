"""Group-by on tables of 10M rows as people have them, from the columns to the result."""

import time
from collections.abc import Iterator

import dask.array as da
import duckdb
import flox
import numbagg
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import fetchadd as fa
from benchmarks.timing import Row, best_times, check, race

ROWS = 10_000_000


def strings(random: np.random.Generator, count: int, digits: int) -> pa.Array:
    return pa.array([f"id{k:0{digits}}" for k in range(1, count + 1)]).take(random.integers(0, count, ROWS))


def database() -> pa.Table:
    """Has the columns of the public db-benchmark's smallest table for group-by, with K = 100."""
    random, many = np.random.default_rng(0), ROWS // 100
    text = {"id1": strings(random, 100, 3), "id2": strings(random, 100, 3), "id3": strings(random, many, 10)}
    limits = {"id4": 100, "id5": 100, "id6": many, "v1": 5, "v2": 15}
    numbers = {name: random.integers(1, most + 1, ROWS, np.int32) for name, most in limits.items()}
    return pa.table(text | numbers | {"v3": random.uniform(0, 100, ROWS).round(6)})


def correlation(codes, table):
    x, y = (table[name].to_numpy().astype(float) for name in ("v1", "v2"))
    x, y, xy, xx, yy = fa.aggregate(codes, [x, y, x * y, x * x, y * y], "mean")
    return [(xy - x * y) ** 2 / ((xx - x * x) * (yy - y * y))]


def each_column(func, *names):
    return lambda codes, table: fa.aggregate(codes, table.select(names), func)


def sum_and_mean(codes, table):
    return [fa.aggregate(codes, table["v1"]), fa.aggregate(codes, table["v3"], "mean")]


def spread(codes, table):
    return [fa.aggregate(codes, table["v1"], "max") - fa.aggregate(codes, table["v2"], "min")]


v1, v2, v3 = pl.col("v1"), pl.col("v2"), pl.col("v3")
# Each has its keys, and then its results for fetchadd, DuckDB and polars.
QUESTIONS = {
    "sum by 100 strings": ("id1", each_column("sum", "v1"), "sum(v1)::bigint", [v1.sum()]),
    "sum by two strings": ("id1 id2", each_column("sum", "v1"), "sum(v1)::bigint", [v1.sum()]),
    "sum and mean by 100k strings": ("id3", sum_and_mean, "sum(v1)::bigint, avg(v3)", [v1.sum(), v3.mean()]),
    "three means": (
        "id4",
        each_column("mean", "v1", "v2", "v3"),
        "avg(v1), avg(v2), avg(v3)",
        [v1.mean(), v2.mean(), v3.mean()],
    ),
    "three sums by 100k": (
        "id6",
        each_column("sum", "v1", "v2", "v3"),
        "sum(v1)::bigint, sum(v2)::bigint, sum(v3)",
        [v1.sum(), v2.sum(), v3.sum()],
    ),
    "median and deviation": (
        "id4 id5",
        lambda codes, table: fa.aggregate(codes, table["v3"], ["median", "std"], ddof=1),
        "median(v3), stddev(v3)",
        [v3.median(), v3.std().alias("std")],
    ),
    "max less min by 100k strings": ("id3", spread, "max(v1) - min(v2)", [v1.max() - v2.min()]),
    "largest two": (
        "id6",
        lambda codes, table: list(fa.aggregate(codes, table["v3"], "topk", k=2).T),
        "max(v3, 2)[1], max(v3, 2)[2]",
        [v3.max(), v3.top_k(2).min().alias("second")],
    ),
    "correlation": ("id2 id4", correlation, "corr(v1, v2) ** 2", [pl.corr("v1", "v2") ** 2]),
    "sum and count by six keys": (
        "id1 id2 id3 id4 id5 id6",
        lambda codes, table: fa.aggregate(codes, table["v3"], ["sum", "len"]),
        "sum(v3), count(*)",
        [v3.sum(), pl.len()],
    ),
}


def question(work: str, table: pa.Table, keys: str, reduce, sql: str, expressions: list, goal: float = 1) -> Row:
    """polars gets its own frame beforehand."""
    names, frame = keys.split(), pl.from_arrow(table)

    def ours() -> list:
        codes, uniques = fa.factorize(tuple(table[each] for each in names))
        return [*uniques, *reduce(codes, table)]

    listed = ", ".join(names)
    contestants = {
        "fetchadd": ours,
        "DuckDB": lambda: duckdb.from_arrow(table).aggregate(f"{listed}, {sql}", listed).to_arrow_table().columns,
        "polars": lambda: frame.group_by(names).agg(expressions).get_columns(),
    }
    firsts, expected = {}, None
    for name, run in contestants.items():
        start, columns = time.perf_counter(), run()
        firsts[name] = time.perf_counter() - start
        found = pl.DataFrame({str(k): pl.Series(each) for k, each in enumerate(columns)})
        found = found.sort(found.columns[: len(names)])
        expected = found if expected is None else expected
        for k, (mine, right) in enumerate(zip(found, expected, strict=True)):
            is_right = (mine == right).all() if k < len(names) else np.allclose(mine, right, 1e-7, 1e-9)
            check(f"{name} on {work}", int(is_right), 1)
    times = best_times(contestants, rounds=2)
    return Row(work, times.pop("fetchadd"), times, goal, note=f"first call {firsts['fetchadd'] * 1e3:.0f} ms")


def _over(work: str, run, base, goal: float) -> Row:
    times = best_times({"ours": run, "base": base})
    return Row(work, times["ours"] / times["base"], {}, goal, "x", f"{times['ours'] * 1e3:.1f} ms")


def with_nulls() -> Iterator[Row]:
    random = np.random.default_rng(1)
    labels, x, gaps = random.integers(0, 1000, ROWS), random.normal(size=(3, ROWS)), random.random((3, ROWS)) < 0.05
    arrow = [pa.array(each, mask=mask) for each, mask in zip(x, gaps, strict=True)]
    masked, expected = np.ma.masked_array(x[0], gaps[0]), fa.aggregate(labels[~gaps[0]], x[0, ~gaps[0]], "mean")
    kinds = {
        "Arrow": arrow[0],
        "polars": pl.Series(arrow[0]),
        "pandas": pd.Series(masked, dtype="Float64"),
        "masked": masked,
    }
    for name, column in kinds.items():
        check(name, fa.aggregate(labels, column, "mean"), expected, 1e-12)
        mean = (lambda each=each: fa.aggregate(labels, each, "mean") for each in (column, x[0]))
        yield _over(f"a mean with 5% nulls over none, {name}", *mean, 1.5)
    table = pa.table([labels, *arrow], ["id4", "v1", "v2", "v3"])
    yield question("three means with nulls", table, *QUESTIONS["three means"], 1.5)


def monthly_means() -> Iterator[Row]:
    cube, months = np.random.default_rng(2).random((3650, 90, 180), np.float32), np.arange(3650) * 12 // 365
    expected = (
        np.add.reduceat(cube, np.searchsorted(months, range(120)), dtype=float) / np.bincount(months)[:, None, None]
    )

    def ours(values=cube, axis=0):
        return fa.aggregate(months, values, "mean", axis=axis)

    check("monthly means", ours(), expected, 1e-6)
    yield _over(
        "monthly means over index_add", ours, lambda: fa.index_add(np.zeros(expected.shape, "f4"), months, cube), 1.3
    )
    turned = np.ascontiguousarray(np.moveaxis(cube, 0, 2))
    peers = {"numbagg": lambda: numbagg.group_nanmean(turned, months, axis=-1)}
    yield race("the same with time last", lambda: ours(turned, 2), peers, np.moveaxis(expected, 0, 2), 1.3, 1e-6)
    lazy = da.from_array(cube, (365, 90, 180))
    peers = {"flox": lambda: flox.groupby_reduce(lazy.T, months, func="mean")[0].T.compute()}
    yield race("the same on Dask", lambda: ours(lazy).compute(), peers, expected, 1.3, 1e-6)


def run() -> Iterator[Row]:
    table = database()
    for number, (work, parts) in enumerate(QUESTIONS.items(), 1):
        yield question(f"q{number}, {work}", table, *parts, 1.2 if "100" in work and "strings" in work else 1)
    categories = table.set_column(2, "id3", table["id3"].dictionary_encode())
    yield question("q3 on a dictionary", categories, *QUESTIONS["sum and mean by 100k strings"])
    del table, categories
    yield from with_nulls()
    yield from monthly_means()
