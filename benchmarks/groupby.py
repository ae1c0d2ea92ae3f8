"""Group-by on 20M rows of float64, and on 1,000"""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import duckdb
import numbagg
import numpy as np
import numpy_groupies as npg
import pandas as pd
import polars as pl

import fetchadd as fa
from benchmarks.inputs import indices, normal, short
from benchmarks.timing import Row, best_times, check

ROWS, GROUPS, PATTERNS = 20_000_000, (100, 100_000, 10_000_000), ("uniform", "Zipf", "sorted")
SINGLE, TOGETHER = ("sum", "mean", "var", "max", "argmax", "first", "nansum"), ["mean", "std", "min", "max"]
SQL = {
    "mean": "avg(v)",
    "var": "var_pop(v)",
    "std": "stddev_pop(v)",
    "argmax": "arg_max(i, v)",
    "first": "arg_min(v, i)",
}
# What is timed, and how its result becomes a list of arrays, which is not timed.
Entry = tuple[Callable[[], Any], Callable[[Any], Any]]


def contest(work: str, entries: dict[str, Entry], expected: Any, repeats: int) -> Row:
    """A peer that is far behind after one warm run gets no more."""
    first = {}
    for name, (run, read) in entries.items():
        for _ in range(2 if name in ("fetchadd", "numpy-groupies", "numbagg") or repeats > 1 else 1):  # they compile
            start, result = time.perf_counter(), run()
            first[name] = time.perf_counter() - start
        for found, right in zip(read(result), expected, strict=True):
            check(f"{name} on {work}", found, right, 0 if right.dtype.kind == "i" else 1e-7 * (1 + abs(right)))
        del result
    lead = min(each for name, each in first.items() if name != "fetchadd")
    close = {name: run for name, (run, _) in entries.items() if first[name] < 2.5 * lead or name == "fetchadd"}
    times = first | best_times(close, repeats, 2)
    mine = times.pop("fetchadd")
    return Row(work, mine, times, None, "µs" if mine < 1e-3 else "ms")


def reductions(work: str, labels: Any, values: Any, names: list[str], repeats: int = 1) -> Row:
    present, plain = np.flatnonzero(np.bincount(labels)), [name.removeprefix("nan") for name in names]
    frame = pl.DataFrame({"g": labels, "v": values, "i": np.arange(len(values))}).fill_nan(None)
    grouper, table = pd.Categorical.from_codes(labels, pd.RangeIndex(present[-1] + 1)), frame.to_arrow()
    spread = {name: {"ddof": 0} if name in ("var", "std") else {} for name in plain}

    def dense(results: Any) -> list[Any]:
        return [np.asarray(each)[present] for each in results]

    def keyed(columns: list[Any]) -> list[Any]:
        order = np.argsort(np.asarray(columns[0]))
        return [np.nan_to_num(np.asarray(each, float)[order]) for each in columns[1:]]

    def in_pandas() -> list[Any]:
        groups = pd.Series(values, copy=False).groupby(grouper, observed=names == ["argmax"])
        return [getattr(groups, name.replace("arg", "idx"))(**spread[name]) for name in plain]

    def in_polars() -> Any:
        v = pl.col("v")
        terms = {e: pl.col("i").get(v.arg_max()) if e == "argmax" else getattr(v, e)(**spread[e]) for e in plain}
        return frame.group_by("g").agg(**terms)

    def in_duckdb() -> Any:
        terms = ", ".join(SQL.get(name, f"{name}(v)") for name in plain)
        return duckdb.from_arrow(table).aggregate(f"g, {terms}", "g").to_arrow_table()

    entries: dict[str, Entry] = {
        "fetchadd": (partial(fa.aggregate, labels, values, names[0] if len(names) == 1 else names), dense),
        "numpy-groupies": (lambda: [npg.aggregate_nb(labels, values, name) for name in names], dense),
        "pandas": (in_pandas, list if names == ["argmax"] else dense),
        "polars": (in_polars, lambda result: keyed(result.get_columns())),
        "DuckDB": (in_duckdb, lambda result: keyed(result.columns)),
    }
    if len(names) == 1:
        entries["fetchadd"] = entries["fetchadd"][0], lambda result: dense([result])
    if names != ["median"]:
        calls = [partial(getattr(numbagg, f"group_nan{name}"), values, labels, **spread[name]) for name in plain]
        entries["numbagg"] = lambda: [each() for each in calls], dense
    return contest(work, entries, dense(entries["numpy-groupies"][0]()), repeats)


def running(work: str, labels: Any, values: Any, repeats: int = 1) -> Row:
    frame = pl.DataFrame({"g": labels, "v": values})
    calls = {
        "fetchadd": lambda: fa.aggregate(labels, values, "cumsum"),
        "numpy-groupies": lambda: npg.aggregate_nb(labels, values, "cumsum"),
        "pandas": lambda: pd.Series(values, copy=False).groupby(labels, sort=False).cumsum(),
        "polars": lambda: frame.select(pl.col("v").cum_sum().over("g")).to_series(),
    }
    return contest(
        work, {name: (run, lambda e: [e]) for name, run in calls.items()}, [calls["pandas"]().values], repeats
    )


def factorizing(work: str, keys: Any, repeats: int = 1) -> Row:
    column = pl.Series(keys).to_arrow()
    entries: dict[str, Entry] = {
        "fetchadd": (lambda: fa.factorize(keys), list),
        "pandas": (lambda: pd.factorize(keys), list),
        "numpy-groupies": (lambda: npg.to_labels_nb(keys), lambda result: list(result)[:2]),
        "Arrow": (column.dictionary_encode, lambda result: [result.indices, result.dictionary]),
    }
    return contest(work, entries, pd.factorize(keys), repeats)


def counting(work: str, keys: Any, repeats: int = 1) -> Row:
    frame = pl.DataFrame({"k": keys})
    table = frame.to_arrow()
    entries: dict[str, Entry] = {
        "fetchadd": (lambda: fa.unique(keys, return_counts=True), list),
        "NumPy": (lambda: np.unique(keys, return_counts=True), list),
        "pandas": (lambda: pd.Series(keys, copy=False).value_counts(sort=False).sort_index(), lambda e: [e.index, e]),
        "polars": (lambda: frame.group_by("k").len().sort("k"), lambda result: result.get_columns()),
        "DuckDB": (
            lambda: duckdb.from_arrow(table).aggregate("k, count(*)", "k").order("k").to_arrow_table(),
            lambda result: result.columns,
        ),
    }
    return contest(work, entries, np.unique(keys, return_counts=True), repeats)


def contests(shape: str, labels: Any, repeats: int = 1) -> Iterator[tuple[str, Callable[[], Row]]]:
    values, random = normal(len(labels), np.float64), np.random.default_rng(3)
    gappy = np.where(random.random(len(labels)) < 0.1, np.nan, values)
    keys = np.sort(random.integers(-(1 << 63), 1 << 63, labels.max() + 1))[labels]
    for name in (*SINGLE, "median"):
        yield name, partial(reductions, f"{name}, {shape}", labels, gappy if "nan" in name else values, [name], repeats)
    yield "together", partial(reductions, f"four together, {shape}", labels, values, TOGETHER, repeats)
    yield "cumsum", partial(running, f"cumsum, {shape}", labels, values, repeats)
    yield "factorize", partial(factorizing, f"factorize, {shape}", keys, repeats)
    yield "unique", partial(counting, f"unique with counts, {shape}", keys, repeats)


def run() -> Iterator[Row]:
    ratios: dict[str, list[float]] = {}
    for groups in GROUPS:
        for pattern in PATTERNS:
            for name, race in contests(f"{short(groups)} groups, {pattern}", indices(pattern, groups, ROWS)):
                yield (row := race())
                ratios.setdefault(name, []).append(row.ratio)
    for _, race in contests("1,000 rows", indices("uniform", 100, 1000), 50):
        yield race()
    goals = [(SINGLE, 1.4), (["together"], 2), (["factorize", "unique"], 2.5), (["median"], 1), (["cumsum"], 1)]
    for names, goal in goals:
        mean = statistics.geometric_mean(found := [each for name in names for each in ratios[name]])
        note = f"goal {goal:g}x {'met' if mean >= goal else 'MISSED'}; the least is {min(found):.2f}x"
        yield Row(f"geometric mean of {', '.join(names)}"[:46], mean, {}, None, "x", note)
