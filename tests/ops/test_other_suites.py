"""ONNX's node tests and NumPy's own tests, loaded from those packages and run against our functions."""

import importlib
import inspect
import warnings

import numpy as np
import pytest

import fetchadd as fa
from tests.support import tools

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
