"""No result wraps on its way into a narrower type, and no digits are lost on the way into a float."""

import statistics

import numpy as np
import pytest

import fetchadd as fa
from tests.support import tools

ZEROS, ROWS = np.zeros(300, int), np.arange(300)


@pytest.mark.parametrize(
    "func", ["sum", "len", "max", "last", "argmax", "mean", "median", "nunique", "cumsum", "cummax", "sumofsquares"]
)
def test_dtype(func):
    with pytest.raises(OverflowError, match="does not fit in 'dtype'"):
        fa.aggregate(ZEROS, ROWS, func, dtype="i1")
    expected = fa.aggregate(ZEROS[:7], ROWS[:7], func)
    assert fa.aggregate(ZEROS[:7], ROWS[:7], func, dtype="i1").tolist() == expected.tolist()


def test_dtype_on_every_device(device):
    with pytest.raises(OverflowError, match="does not fit in 'dtype'"):
        fa.aggregate([0, 0], [-1, 0], "min", dtype="u8", device=device)


@pytest.mark.parametrize(
    ("values", "dtype", "fits"),
    [
        (127.9, "i1", True),
        (128.0, "i1", False),
        (-128.9, "i1", True),
        (-0.5, "u1", True),
        (np.nan, "i8", False),
        (2.0**63, "i8", False),
        (-(2.0**63), "i8", True),
        (np.uint64(2**63), "i8", False),
    ],
)
def test_the_ends_of_a_range(values, dtype, fits):
    if fits:
        assert fa.aggregate([1], [values], "first", dtype=dtype).tolist() == [0, int(values)]
    else:
        with pytest.raises(OverflowError):
            fa.aggregate([1], [values], "first", dtype=dtype)


def test_positions_along_an_axis_and_in_chunks():
    with pytest.raises(OverflowError):
        fa.aggregate(ZEROS, np.stack([ROWS, ROWS]), "argmax", dtype="i1", axis=1)
    with pytest.raises(OverflowError):
        fa.aggregate(ZEROS, tools.module("dask.array").from_array(ROWS, 100), "argmax", dtype="i1").compute()


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [
        ("i1", 200),
        ("u4", -1),
        ("f2", 1e5),
        ("f4", -1e300),
        ("M8[ns]", np.datetime64("3000")),
        ("M8[D]", "2020-01-01T12"),
    ],
)
def test_fill_value(dtype, fill):
    if dtype[0] != "M":
        assert fa.aggregate([1], np.zeros(1, dtype), "max", fill_value=fill).tolist() == [fill, 0]
    with pytest.raises(ValueError, match="cannot hold"):
        fa.aggregate([1], np.zeros(1, dtype), "max", fill_value=fill, dtype=None if dtype[0] == "M" else dtype)


@pytest.mark.parametrize("fill", ["2020", np.datetime64("2020-01-01"), np.datetime64("2020-01-01T00", "ns")])
def test_a_date_in_another_unit(fill):
    assert fa.aggregate([1], np.zeros(1, "M8[s]"), "max", fill_value=fill)[0] == np.datetime64("2020")


def test_jax_in_32_bits():
    jax = tools.module("jax")
    at, big = jax.numpy.array([0, 0]), np.array([2**40, 5])
    for call in (
        lambda at: fa.aggregate(at, big, size=1),
        lambda at: fa.histogram(at, 1, (0, 1), weights=big),
        lambda at: fa.propagate(big, at, at),
    ):
        with pytest.raises(OverflowError, match="64-bit mode"):
            call(at)
        with pytest.raises(Exception, match="64-bit mode"):
            jax.block_until_ready(jax.jit(call)(at))
    with pytest.raises(Exception, match="64-bit mode"):
        jax.block_until_ready(jax.jit(lambda at: fa.index_add(big, at, 1))(at))
    uniques = fa.factorize((at, big, np.array([0.1, 0.2])))[1]
    assert [each.tolist() for each in uniques] == [[0, 0], [2**40, 5], [0.1, 0.2]]


@pytest.mark.parametrize("base", [np.int64(1_700_000_000_000_000_000), np.int64(-(2**63)), np.uint64(2**64 - 200)])
@pytest.mark.parametrize("rows", [100, 70_000])
@pytest.mark.slow
def test_the_spread_of_large_integers(base, rows):
    offsets = (np.arange(rows) * 7 % 100).astype(base.dtype)
    labels, stamps = np.zeros(rows, int), base + offsets
    lazy = tools.module("dask.array").from_array(stamps, rows // 3)
    for values in (stamps, lazy):
        for exact in (False, True):
            np.testing.assert_allclose(fa.aggregate(labels, values, "std", exact=exact), offsets.std(), 1e-12)


def test_a_spread_over_the_whole_range(device):
    values = [-(2**63), 2**63 - 1, 5]
    np.testing.assert_allclose(fa.aggregate([0] * 3, values, "var", device=device), statistics.pvariance(values) * 1.0)


def test_a_list_of_large_integers():
    assert fa.factorize([2**63 + 1, 2**63 + 2, 1])[1].tolist() == [2**63 + 1, 2**63 + 2, 1]
    with pytest.raises((TypeError, OverflowError), match="out of bounds"):
        fa.factorize([2**63 + 1, -1])


def test_a_time_stamp_keeps_its_nanoseconds():
    stamp = tools.module("pandas").Timestamp("2020-01-01 00:00:00.000000007")
    assert fa.aggregate([1], np.zeros(1, "M8[ns]"), "max", fill_value=stamp)[0] == stamp.to_numpy()
