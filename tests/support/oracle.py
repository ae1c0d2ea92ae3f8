"""A kernel under plain NumPy, one work-item after another."""

import cmath
import copy
import textwrap
from types import SimpleNamespace

import numpy as np

import fetchadd as fa
from tests.support.programs import define


def _atomic(function):
    def apply(array, index, value):
        old = np.array(array[index])[()]
        function.at(array, index, value)
        return old

    return apply


def under_numpy(function, size, *args, **keywords):
    shape, here = size if isinstance(size, tuple) else (size,), [()]
    functions = {"add": np.add, "sub": np.subtract, "min": np.minimum, "max": np.maximum, "mul": np.multiply}

    def rng(seed, stream=None):
        stream = np.ravel_multi_index(here[0], shape) if stream is None else stream
        return np.random.Generator(np.random.Philox(key=np.array([seed, stream], np.uint64)))

    plain = SimpleNamespace(
        atomic=SimpleNamespace(**{name: _atomic(each) for name, each in functions.items()}),
        global_id=lambda axis=0: here[0][axis],
        global_ids=lambda: here[0],
        global_size=lambda axis=0: shape[axis],
        rng=rng,
    )
    function.__globals__["fa"] = plain
    try:
        with np.errstate(all="ignore"):
            for here[0] in np.ndindex(shape):
                function(*args, **keywords)
    finally:
        function.__globals__["fa"] = fa


def function_of(parameters, body, **names):
    body = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    return define(f"def example({parameters}):\n    i = fa.global_id()\n{body}\n", cmath=cmath, **names)["example"]


def assert_agrees(body, size, device=None, tolerance=1e-11, names=None, **arguments):
    function = function_of(", ".join(arguments), body, **names or {})
    expected = copy.deepcopy(arguments)
    under_numpy(function, size, **expected)
    fa.kernel(function).launch(size, **(found := copy.deepcopy(arguments)), device=device)
    for name, value in found.items():
        if isinstance(value, np.ndarray):
            np.testing.assert_allclose(value, expected[name], tolerance, tolerance, err_msg=f"{name} of\n{body}")
