"""The maths functions, over their whole range."""

import ml_dtypes
import numpy as np
import pytest
from scipy import special

from tests.support.programs import kernel_of

UNARY = "sqrt exp exp2 expm1 log log2 log10 log1p cbrt sin cos tan arcsin arccos arctan sinh cosh tanh".split()  # noqa: SIM905
UNARY += ["arcsinh", "arccosh", "arctanh"]
FUNCTIONS = {f"np.{name}(a)": lambda a, b, name=name: getattr(np, name)(a) for name in UNARY}
FUNCTIONS |= {f"np.{name}(a, b)": getattr(np, name) for name in ("arctan2", "hypot", "power", "fmod", "copysign")}
FUNCTIONS |= {
    "math.erf(a)": lambda a, b: special.erf(a),
    "math.erfc(a)": lambda a, b: special.erfc(a),
    "math.gamma(a)": lambda a, b: np.where((a < 0) & (a == np.floor(a)), np.nan, special.gamma(a)),
    "math.lgamma(a)": lambda a, b: np.where(
        np.isinf(a), np.inf, np.where(abs(a) < 1e-30, -np.log(abs(a)), special.gammaln(a))
    ),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.sampled(1, hip=2)
def test_accuracy(device, dtype):
    random, limits = np.random.default_rng(0), ml_dtypes.finfo(dtype)
    edges = np.array([0, 1, 0.5, 2, 3, np.inf, np.nan, limits.max, limits.smallest_subnormal], dtype)
    edges = np.concatenate([edges, -edges])
    wide = random.choice([-1, 1], 60) * 2 ** random.uniform(limits.minexp, limits.maxexp - 1, 60)
    rest = np.concatenate([wide, random.uniform(-1, 1, 60), random.normal(0, 5, 40), random.normal(0, 200, 28)])
    a = np.concatenate([np.repeat(edges, len(edges)), rest]).astype(dtype)
    b = np.concatenate([np.tile(edges, len(edges)), random.permutation(rest)]).astype(dtype)
    out = np.zeros((len(FUNCTIONS), len(a)), dtype)
    body = "a, b = x[i], y[i]\n" + "\n".join(f"out[{k}, i] = {text}" for k, text in enumerate(FUNCTIONS))
    kernel_of("out, x, y", body).launch(len(a), out, a, b, device=device)
    for actual, (text, reference) in zip(out, FUNCTIONS.items(), strict=True):
        with np.errstate(all="ignore"):
            expected = reference(a.astype(float), b.astype(float)).astype(dtype)
        # SciPy's own error in these is of many units in the last place, and lgamma has zeros.
        units = 600 if dtype is np.float64 and "math" in text else 16 if "power" in text else 6
        floor = (
            20 * limits.eps if "lgamma" in text else limits.tiny if "math" in text else 2 * limits.smallest_subnormal
        )
        np.testing.assert_allclose(actual, expected, units * limits.eps, floor, err_msg=text)
        zero = (expected == 0) & (a == 0)
        assert (np.signbit(actual) == np.signbit(expected))[zero].all(), text
