"""Functions under `fa.parallel` beside the same in plain Python."""

import copy
import itertools
import textwrap

import numpy as np

import fetchadd as fa
from fetchadd._loops import running, ways
from tests.support.programs import define
from tests.support.strategies import force


def data(seed=0, n=150):
    """The floats are whole numbers, so that their sums are the same in any order."""
    draw = np.random.default_rng(seed)
    x, k = draw.integers(-9, 10, n).astype(float), draw.integers(0, 8, n)
    return {
        "n": n,
        "x": x,
        "y": draw.integers(-9, 10, n).astype("f4"),
        "holes": np.where(draw.random(n) < 0.03, np.nan, x),
        "k": k,
        "q": draw.integers(-9, 10, n).astype("i4"),
        "m": draw.integers(-9, 10, (30, 6)).astype(float),
        "start": np.r_[0, np.bincount(k, minlength=8).cumsum()],
        "out": np.zeros(n),
        "order": np.zeros(n, int),
        "h": np.zeros(8, int),
        "w": np.zeros((30, 6)),
    }


def share_everything(monkeypatch, threads=4):
    """Has even the briefest loop run on several threads, in chunks of a few rounds."""
    force(monkeypatch, "rows in order", threads)
    monkeypatch.setattr(ways, "LEAST_SHARED", 0)
    monkeypatch.setattr(running, "CHUNKS_ON_CORES", 23)
    monkeypatch.setattr(running, "CHUNKS_ON_GPUS", 19)
    monkeypatch.setattr(running, "FAN", 3)


def function_of(body, parameters, **names):
    source = f"def example({', '.join(parameters)}):\n{textwrap.indent(body, '    ')}\n"
    return define(source, itertools=itertools, **names)["example"]


def assert_same(found, expected, context, has_one_type=True):
    """A variable that gets numbers of several NumPy types has their common type."""
    if isinstance(expected, tuple | dict):
        assert type(found) is type(expected) and len(found) == len(expected), context
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_same(found[key], expected[key], f"{key!r} of {context}", has_one_type)
    else:
        np.testing.assert_array_equal(found, expected, context)
        if isinstance(expected, np.ndarray) or (has_one_type and isinstance(expected, np.float32 | np.int32)):
            assert found.dtype == expected.dtype, context


def outcome(function, arguments):
    try:
        return function(**arguments), arguments
    except (ArithmeticError, LookupError, ValueError, NameError) as error:
        return type(error).__name__


def assert_like_python(body, arguments, has_one_type=True, **options):
    """Returns what `explain` says."""
    plain = function_of(body, arguments)
    with np.errstate(all="ignore"):
        expected = outcome(plain, copy.deepcopy(arguments))
        compiled = fa.parallel(**options)(plain)
        for _ in range(2):  # the second call runs the plan
            assert_same(outcome(compiled, copy.deepcopy(arguments)), expected, body, has_one_type)
        return compiled.explain(**arguments) if not isinstance(expected, str) else ""
