"""The maths functions, over their whole range."""

import itertools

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


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("exponent", [-3.5, -2.5, -1.5, -0.5, 1.5, 3.5])
def test_powers_by_halves(dtype, exponent):
    tiny = np.finfo(dtype).smallest_normal
    with np.errstate(all="ignore"):
        x = np.array([0, -0.0, -1, np.inf, -np.inf, np.nan, 0.3, 7.7, (tiny / 4.0) ** (1 / exponent)], dtype)
        expected = np.array([pow_of(each, exponent) for each in x.astype(float)]).astype(dtype)
    kernel_of("out, x", f"out[i] = x[i] ** {exponent}").launch(len(x), out := np.empty_like(x), x)
    np.testing.assert_allclose(out, expected, 16 * np.finfo(dtype).eps)


def pow_of(base, exponent):
    """With an array for the exponent, since NumPy takes a root for some constants."""
    return np.power([base], [exponent])[0]


@pytest.mark.parametrize("name", ["minimum", "maximum"])
def test_an_extreme_keeps_the_bits_of_a_nan(name):
    a, b = np.array([[np.nan, -1.1, 0.0, -0.0], [-1.1, np.nan, -0.0, 0.0]])
    kernel_of("out, a, b", f"out[i] = np.{name}(a[i], b[i])").launch(4, out := np.empty(4), a, b)
    zero = -0.0 if name == "minimum" else 0.0
    assert out.tobytes() == np.array([np.nan, np.nan, zero, zero]).tobytes()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extremes_that_are_only_compared(device, dtype):
    a, b, c = np.array([*itertools.product([np.nan, -np.inf, -1, -0.0, 0, 2], repeat=3)], dtype).T.copy()
    body = """
low, high = np.minimum(a[i], b[i]), np.maximum(a[i], b[i])
out[i] = (low < c[i]) + 2 * (np.minimum(high, c[i]) >= 0) + 4 * (high != high) + 8 * np.signbit(np.maximum(b[i], 0))
"""
    kernel_of("out, a, b, c", body.strip()).launch(len(a), out := np.zeros(len(a), int), a, b, c, device=device)
    low, high = np.minimum(a, b), np.maximum(a, b)
    assert (out == (low < c) + 2 * (np.minimum(high, c) >= 0) + 4 * np.isnan(high)).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_nan_anywhere_in_a_nest_of_extremes_decides_the_comparison(device, dtype):
    rows = np.array([*itertools.product([np.nan, -1, 0, 2], repeat=4)], dtype)
    body = """
near, far = np.minimum(a[i, :2], a[i, 2:]).max(), np.maximum(a[i, :2], a[i, 2:]).min()
running = np.maximum(a[i, 0], a[i, 1])
for k in range(2, 3 + i % 2):
    running, limit = np.maximum(running, a[i, k]), np.minimum(limit, a[i, k])
out[i] = (near <= far) + 2 * (near > min(far, 1)) + 4 * (running > 0) + 8 * (limit < 0) + 16 * (limit < 1)
"""
    out = np.zeros(len(rows), int)
    kernel_of("out, a, limit", body.strip()).launch(len(rows), out, rows, dtype(0.5), device=device)
    expected, scope = np.zeros_like(out), {"np": np, "a": rows}
    for i in range(len(rows)):
        exec(body, scope | {"out": expected, "i": i, "limit": dtype(0.5)})
    assert (out == expected).all()
