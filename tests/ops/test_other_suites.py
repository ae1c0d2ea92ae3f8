"""ONNX's node tests and NumPy's and pandas' own tests, loaded from those packages and run against our functions."""

import importlib
import inspect
import re
import warnings

import numpy as np
import pytest

import fetchadd as fa
from tests.support import tools
from tests.support.programs import run_python

REDUCTIONS = {b"add": "sum", b"mul": "prod", b"min": "min", b"max": "max", b"mean": "mean"}
ONNX = {
    "ScatterElements": "scatterelements",
    "ScatterND": "scatternd",
    "NonZero": "nonzero",
    "NonMaxSuppression": "nonmaxsuppression",
}


def nms(boxes, scores, most, threshold, floor, center_point_box=0):
    if center_point_box:
        boxes = np.concatenate([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], axis=-1)
    limits = {"score_threshold": floor.item(), "max_output": most.item()}
    return [
        [*at, k]
        for at in np.ndindex(scores.shape[:2])
        for k in fa.nms(boxes[at[0]], scores[at], threshold.item(), **limits)
    ]


ADAPTERS = {
    "ScatterElements": lambda data, index, updates, reduction, axis=0: fa.scatter_reduce(
        data, index, updates, REDUCTIONS[reduction], axis
    ),
    "ScatterND": lambda data, index, updates, reduction: fa.index_reduce(
        data, tuple(np.moveaxis(index, -1, 0)), updates, REDUCTIONS[reduction]
    ),
    "NonZero": fa.nonzero,
    "NonMaxSuppression": nms,
}


@pytest.mark.parametrize("operator", ONNX)
def test_onnx(operator):
    onnx, nodes = tools.module("onnx"), tools.module("onnx.backend.test.case.node")
    importlib.import_module(f"onnx.backend.test.case.node.{ONNX[operator]}")  # which registers its cases
    ran = 0
    for case in nodes._NodeTestCases:
        node = case.model.graph.node[0]
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        # Left out: the scatters with no reduction, which assign rather than reduce.
        if node.op_type == operator and ("reduction" in attributes or "Scatter" not in operator):
            for inputs, (expected,) in case.data_sets:
                np.testing.assert_allclose(
                    ADAPTERS[operator](*map(np.array, inputs), **attributes), expected, 1e-6, err_msg=case.name
                )
            ran += 1
    assert ran >= {"NonZero": 1, "NonMaxSuppression": 9}.get(operator, 3)


LEFT_OUT = {
    "TestBincount.test_dtype_reference_leaks": "it counts references to dtypes, which our cache of kernels keeps",
    "TestHistogram.test_bool_conversion": "it wants a warning, where we just count bools",
    "TestHistogram.test_datetime": "dates are not a supported type",
    "TestHistogram.test_exotic_weights": "Decimal weights are not supported",
    "TestHistogram.test_precision": "it uses long doubles; test_every_edge covers the other pairs of types",
    "TestHistogram2d.test_dispatch": "it is about NumPy's own __array_function__",
}
SUITES = {
    "numpy.lib.tests.test_function_base": ["TestBincount"],
    "numpy.lib.tests.test_histograms": ["TestHistogram", "TestHistogramOptimBinNums", "TestHistogramdd"],
    "numpy.lib.tests.test_twodim_base": ["TestHistogram2d"],
}


def numpy_tests():
    for module, classes in SUITES.items():
        for suite in (getattr(tools.module(module), name) for name in classes):
            for name, _ in inspect.getmembers(suite, inspect.isfunction):
                if name.startswith("test") and f"{suite.__name__}.{name}" not in LEFT_OUT:
                    yield pytest.param(suite, name, id=f"{suite.__name__}.{name}")


@pytest.mark.parametrize(("suite", "name"), list(numpy_tests()))
def test_numpy(monkeypatch, suite, name):
    for function in ("bincount", "histogram", "histogram2d", "histogramdd"):
        for owner in (np, inspect.getmodule(suite)):
            monkeypatch.setattr(owner, function, getattr(fa, function), raising=False)
    test, cases = getattr(suite(), name), [{}]
    for mark in getattr(test, "pytestmark", ()):
        if mark.name == "parametrize":
            names = mark.args[0].replace(" ", "").split(",") if isinstance(mark.args[0], str) else mark.args[0]
            cases = [
                case | dict(zip(names, row if len(names) > 1 else [row], strict=True))
                for case in cases
                for row in mark.args[1]
            ]
    with warnings.catch_warnings():
        for case in cases:
            test(**case)


# By the test that shows each. The manual lists these differences.
DISTINCT = {
    "numpy.lib.tests.test_arraysetops::TestUnique": {
        "test_unique_1d": "of complex NaNs it keeps the first, not the least",
        "test_unique_axis": "slices of long doubles",
        "test_unique_axis_float_raises_typeerror": "the words of the error",
        "test_unique_masked": "nulls are left out",
        "test_unique_vstring_errors": "nulls are left out",
        "test_unique_vstring_hash_based_equal_nan": "nulls are left out",
        "test_unique_vstring_hash_based_not_equal_nan": "nulls are left out",
    },
    "pandas.tests.test_algos::TestFactorize": {
        "test_mixed": "it does not sort numbers among strings",
        "test_factorize_datetime64": "numbers and dates come back as NumPy's",
        "test_factorize_timedelta": "numbers and dates come back as NumPy's",
        "test_factorize_rangeindex": "numbers and dates come back as NumPy's",
        "test_factorize_rangeindex_decreasing": "numbers and dates come back as NumPy's",
        "test_factorize_use_na_sentinel": "numbers and dates come back as NumPy's",
        "test_factorize_mixed_values": "numbers and dates come back as NumPy's",
        "test_object_factorize_use_na_sentinel_false": "a None stays None",
        "test_int_factorize_use_na_sentinel_false": "a None stays None",
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("suite, least", [*zip(DISTINCT, (39, 200), strict=True)], ids=["unique", "factorize"])
def test_distinct_values(tmp_path, suite, least):
    module, name = suite.split("::")
    path, package = tools.module(module).__file__, tools.module(module.partition(".")[0]).__path__[0]
    options = "-p", "tests.support.in_their_place", "-p", "no:cacheprovider", "--rootdir", package, "-rA", "--tb=no"
    script = "import sys, pytest; pytest.main(sys.argv[1:])"
    printed = run_python("-c", script, f"{path}::{name}", *options, folder=tmp_path)
    assert set(re.findall(r"(?m)^(?:FAILED|ERROR) .*?::(test\w+)", printed)) <= DISTINCT[suite].keys(), printed
    assert printed.count("PASSED") >= least, printed
