"""`aggregate` beside numpy-groupies, whose package has no tests, for every function that both know by name."""

import inspect
import typing

import numpy as np
import pytest

import fetchadd as fa
from tests.support import tools

npg = tools.module("numpy_groupies")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
NAMES = typing.get_args(typing.get_args(inspect.signature(npg.aggregate).parameters["func"].annotation)[0])
LEFT_OUT = ("array", "split", "splice", "dsort", "rsorted")  # the manual says why


def data(dtype, shape=(300,)):
    draw = np.random.default_rng(0)
    labels = np.r_[draw.integers(0, 40, shape[0] - 6), 50, 51, 51, 52, 52, 52]
    values = (draw.integers(-9, 9, shape) * 0.5 + 4 * (np.dtype(dtype).kind == "u")).clip(-4).astype(dtype)
    if values.dtype.kind == "f":
        values[draw.random(shape) < 0.04] = values[-6:-3] = np.nan
    return labels, values


def assert_like_groupies(*args, **options):
    found, expected = fa.aggregate(*args, **options), npg.aggregate_np(*args, **options)
    if args[2] in ("nancummax", "nancummin"):  # before a group's first value
        found = np.nan_to_num(found)
    np.testing.assert_allclose(found, expected, 1e-5, 1e-6, strict=True)


@pytest.mark.parametrize("name", [each for each in NAMES if each not in LEFT_OUT])
def test_each_function(name):
    for dtype in ("f8", "i2"):
        assert_like_groupies(*data(dtype), name)
    labels, values = data("f8")
    assert_like_groupies(labels - 3, values, name, skip_negative_idx=True)


@pytest.mark.parametrize(
    "name, options",
    [
        *(("nanquantile", {"q": 0.3, "method": each}) for each in ("lower", "higher", "midpoint", "nearest")),
        ("percentile", {"q": 80}),
        ("topk", {"k": 3, "largest": False, "fill_value": -7}),
        ("sort", {"reverse": True}),
        ("trapezoid", {"dx": 0.25, "fill_value": -1}),
        ("var", {"ddof": 1}),
        *((name, {"fill_value": fill}) for name in ("max", "sum") for fill in (np.nan, 0.5, 1 << 20, 1 << 40)),
    ],
)
def test_options(name, options):
    for dtype in ("f8", "i2"):
        assert_like_groupies(*data(dtype), name, **options)


@pytest.mark.parametrize("name", ["mode", "sort", "nanskew", "trapezoid"])
def test_along_an_axis(name):
    assert_like_groupies(*data("f8", (300, 2, 3)), name, axis=0)


def test_out():
    labels, values = data("f8")
    out = np.zeros(53)
    assert fa.aggregate(labels, values, "nanmax", out=out) is out
    np.testing.assert_array_equal(out, npg.aggregate_np(labels, values, "nanmax"))
    for wrong in (np.zeros(52), np.zeros(53, "f4")):
        with pytest.raises(ValueError, match="but the result is"):
            fa.aggregate(labels, values, out=wrong)
        assert not wrong.any()


@pytest.mark.parametrize("rows", [300, 100_000])
def test_only_negative_labels_are_skipped(rows):
    labels, values = data("f8", (rows,))
    for name in ("sum", "mean", "median"):
        with pytest.raises(ValueError, match="holds 49, but 'size' is 45"):
            fa.aggregate(labels - 3, values, name, 45, skip_negative_idx=True)
