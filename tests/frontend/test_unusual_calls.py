"""Functions with arguments that are valid but rare, where the shape and the type must agree too."""

import bisect
import itertools

import numpy as np
import pytest
import scipy.special

import fetchadd as fa
from tests.support.oracle import assert_agrees
from tests.support.programs import kernel_of

ARRAYS = {
    "m": np.array([[-0.18, 0.54, 1.94], [-0.27, -0.24, 1], [-0.89, -0.29, 0.88]]),
    "u": np.array([200, 3, 2, 255], np.uint8),
    "s": np.array([-128, 127, -1, 100], np.int8),
    "x": np.array([np.inf, np.nan, 1e308, 0]),
    "f": np.array([1.5, -2, 3, 0.25], np.float32),
    "z": np.array([3, complex(np.nan, 1), 1j, complex(1, np.nan), -1, complex(np.inf, -np.inf)]),
}


@pytest.mark.parametrize(
    "call",
    [
        "np.diff(m[:, :0], prepend=1, append=3)",
        "np.average(u, weights=f)",
        "np.average(f, weights=u)",
        "np.var(m, dtype=np.float32)",
        "np.nanvar(m, dtype=np.float32)",
        "np.var(f, ddof=np.int64(1))",
        "np.linspace(u[0], u[1], 4)",
        "np.linspace([0, 1], [2, 5], 3)",
        "np.logspace(0, 1, 3, base=abs(m[0]))",
        "np.sort(z)",
        "np.argsort(z)",
        "np.unique(z)[:4]",
        "np.isclose(z, z)",
        "np.percentile(f, [30, 60])",
        "logsumexp(u)",
        "np.logaddexp(u[1:3], u[2:0:-1])",
        "np.heaviside(2, f)",
        "np.modf(u)[1]",
        "np.roll(m, (1, 1), (0,))",
        "np.roll(m, [1, 2], [0, 1])",
        "np.tile(u, [2, 1])",
        "np.repeat(u, u[0])",
        "np.expand_dims(m, [0, -1])",
        "np.eye(3, k=u[3])",
        "np.identity(2, None)",
        "np.isscalar('a')",
        "np.einsum('i,i,i', u, u, f)",
        "np.linalg.lstsq(np.diag([1, 1e-20]), m[0, :2], rcond=-1)[0]",
        "np.linalg.matrix_power(np.diag([m[0, 0], np.inf]), 1)",
        "np.interp(0.5, [0, 1], [np.inf, m[0, 0]])",
        "np.histogram(m, u[3])[0]",
        "np.gradient(u, u[0])",
        "np.arange(0, 50, 1.5, dtype=int)",
        "np.arange(f[0], 9, f[0], dtype=int)",
        "round(bool(u[0]), 1)",
        "round(s[1], -1)",
        "np.round(u > 2)",
        "np.conj(u > 2)",
        "np.angle(u > 2)",
        "np.reciprocal(u > 0)",
        "np.hypot(u, s).itemsize",
        "np.clip(3, u[1], u[0])",
        "np.nan_to_num(f, nan=m[0, 0])",
        "np.isclose(x, x, equal_nan=1)",
        "math.isclose(x[2], x[2] / 2, rel_tol=f[3])",
        "math.isclose(x[2], -x[2], rel_tol=3)",
        "[math.isclose(a, b, abs_tol=x[0]) for a in x for b in x]",
        "[k for k, _ in enumerate(u, u[3])]",
        "[k for k, _ in enumerate((a for a in u), u[3])]",
        "list(itertools.islice(range(300), u[0], None, u[1]))",
        "bisect.bisect_left(np.arange(255), 250, u[0], u[3])",
        "bisect.bisect_right(np.arange(255), 250, 0, -1)",
        "list(np.arange(200)).pop(s[2])",
        "fa.rng(1).choice(np.uint64(u[1]), 2, False) * 0",
        "cmath.rect(x[0], x[3])",
        "cmath.atanh(complex(x[0], 1))",
        "cmath.tanh(complex(x[0], x[0]))",
        "np.log10(complex(x[3], 0)).imag",
        "np.quantile(u, 1)",
        "np.quantile(x[::2], 1)",
        "np.quantile(u.reshape(2, 2), u[1] // 3, 0, keepdims=True)",
        "np.quantile(u, [0, 1])",
        "np.quantile(u, [0, 0.5])",
        "np.nanquantile(x, 0)",
        "np.ix_([], [1])[0]",
        "np.unwrap(u, period=100.0)",
        "np.unwrap(s, period=100.0)",
        "np.fft.irfft(f.astype(np.float16), 4)",
        "np.hanning(4.0)",
    ],
)
def test_values_shape_and_type(call):
    body = f"""
r = np.asarray({call})
form[:3] = r.itemsize, r.dtype.kind == "f", r.dtype.kind == "b"
for k, length in enumerate(r.shape):
    form[3 + k] = length
out[: r.size] = r.ravel()
"""
    results = {"out": np.zeros(800, complex), "form": np.full(7, -1)}
    names = {"logsumexp": scipy.special.logsumexp, "bisect": bisect, "itertools": itertools}
    assert_agrees(body, 1, None, 1e-6, names, **results, **ARRAYS)


def test_a_window_of_a_fractional_length_is_refused():
    with pytest.raises(ValueError, match="whole number"):
        kernel_of("a", "a[0] = np.hanning(4.5)[1]").launch(1, np.zeros(1))


def test_the_first_power_of_a_matrix_is_that_matrix():
    assert_agrees("p = np.linalg.matrix_power(m, 1)\np[0, 0] = 7", 1, m=ARRAYS["m"].copy())


def test_an_order_in_lower_case_is_refused():
    with pytest.raises(fa.CompileError, match="order is not known"):
        kernel_of("m", "m[0, :2] = np.unravel_index(4, (2, 3), 'c')").launch(1, np.zeros((3, 3)))


def test_weights_in_the_order_of_turned_axes_are_refused():
    with pytest.raises((fa.CompileError, ValueError), match="must have their shape"):
        kernel_of("m", "m[0, 0] = np.average(m[:1], (1, 0), m[:, :1])").launch(1, np.ones((3, 3)))


@pytest.mark.parametrize("places", [-2, 0, 1, 2, 10])
def test_python_numbers_round_by_their_exact_value(places):
    x = np.r_[np.arange(-3000, 3000, 5) / 1000, 250, 350, 1e300, 2.0**52 + 1, np.inf, np.nan]
    whole = np.r_[np.arange(-600, 600) * 25, 2**62 + np.arange(6) * 23]
    out, k = x.copy(), whole.copy()
    body = f"x[i], k[i] = round(float(x[i]), {places}), round(int(k[i]), {places})"
    kernel_of("x, k", body).launch(len(x), out, k)
    np.testing.assert_array_equal(out, [round(each, places) for each in x.tolist()])
    assert k.tolist() == [round(each, places) for each in whole.tolist()]


@pytest.mark.parametrize("call", ["m[np.array(1)]", "m[:, np.array(i)]", "np.fft.fftshift(m, ())"])
def test_what_numpy_copies_is_no_view(call):
    assert_agrees(f"r = {call}\nm[1] = 5\nr[0] += 1\nout[:] = r", 1, m=ARRAYS["m"], out=np.zeros((3, 3)))


def test_an_update_through_an_index_with_no_axes():
    assert_agrees("m[np.array(1)] += 1", 1, m=ARRAYS["m"])


def test_a_range_is_refused_by_a_sequence_pattern():
    with pytest.raises(fa.CompileError, match="pattern is not supported"):
        kernel_of("m", "match range(2):\n    case [a, b]:\n        m[0] = b").launch(1, np.zeros(1))
