"""Decompositions against LAPACK's errors on hard matrices, and gradients against finite differences."""

import numpy as np
import pytest
import scipy.special
import scipy.stats

import fetchadd as fa
from tests.support.oracle import assert_agrees, function_of, under_numpy
from tests.support.programs import kernel_of


def _adjoint(a):
    return a.conj().swapaxes(-1, -2)


def hard_matrices(m, n, dtype, count=12):
    """Ordinary, singular, repeated, graded, tiny and huge ones."""
    random, info = np.random.default_rng(m * 9 + n), np.finfo(dtype)

    def normal(*shape):
        return random.normal(size=shape) + (1j * random.normal(size=shape) if np.dtype(dtype).kind == "c" else 0)

    u, v, k = np.linalg.qr(normal(count, m, m))[0], np.linalg.qr(normal(count, n, n))[0], min(m, n)
    spectra = [np.ones(k), np.arange(k) < 1, np.arange(k) // 2, 1e-6 ** np.arange(k), 1 + info.eps * np.arange(k)]
    parts = [u[..., :k] * each @ v[:, :k] for each in spectra]
    parts += [normal(count, m, n) * each for each in (1, float(info.tiny) * 1e4, float(info.max) / 99, 0)]
    parts += [random.integers(-1, 2, (count, m, n)), normal(count, m, n) * 1e-9 ** np.arange(n), np.eye(m, n)[None]]
    return np.concatenate(parts).astype(dtype)


def assert_small(difference, a, dtype, factor=12):
    scale = 1 if a is None else abs(a).max((1, 2)).astype(float) * max(a.shape[1:]) ** 0.5 + float(np.finfo(dtype).tiny)
    worst = abs(difference).reshape(len(difference), -1).max(1) / scale
    assert worst.max() <= factor * np.finfo(dtype).eps, worst.argmax()


def assert_orthonormal(q, dtype):
    assert_small(_adjoint(q) @ q - np.eye(q.shape[-1]), None, dtype, 4 * max(q.shape[-1], 3))


SHAPES = [(1, 1, "f8"), (2, 2, "f4"), (3, 3, "f4"), (3, 3, "f8"), (4, 4, "f8"), (4, 2, "f8"), (2, 3, "f4")]
SHAPES += [(3, 3, "c16"), (6, 5, "f8")]


def _check_svd(a, dtype, device):
    count, m, n = a.shape
    u, vh, k = np.zeros((count, m, m), dtype), np.zeros((count, n, n), dtype), min(m, n)
    s = np.zeros((count, k), a.real.dtype)
    kernel_of("u, s, vh, a", "u[i], s[i], vh[i] = np.linalg.svd(a[i])").launch(count, u, s, vh, a, device=device)
    assert (np.diff(s) <= 0).all() and (s >= 0).all()
    assert_small(s - np.linalg.svd(a.astype(complex), compute_uv=False), a, dtype)
    assert_small(u[..., :k].astype(complex) * s[:, None] @ vh[:, :k] - a, a, dtype)
    assert_orthonormal(u, dtype)
    assert_orthonormal(vh, dtype)


@pytest.mark.parametrize(("m", "n", "dtype"), SHAPES)
def test_svd(m, n, dtype):
    _check_svd(hard_matrices(m, n, dtype), dtype, "cpu")


def test_svd_on_every_device(device):
    _check_svd(hard_matrices(3, 3, "f4", 1), "f4", device)


def test_svd_in_vector_lanes():
    _check_svd(hard_matrices(3, 3, "f4", 2000), "f4", "cpu")


@pytest.mark.parametrize(("m", "n", "dtype"), SHAPES)
def test_qr(m, n, dtype):
    a, k = hard_matrices(m, n, dtype), min(m, n)
    q, r = np.zeros((len(a), m, k), dtype), np.zeros((len(a), k, n), dtype)
    kernel_of("q, r, a", "q[i], r[i] = np.linalg.qr(a[i])").launch(len(a), q, r, a)
    assert not np.tril(r, -1).any()
    assert_small(q.astype(complex) @ r - a, a, dtype)
    assert_orthonormal(q, dtype)


@pytest.mark.parametrize(("m", "n", "dtype"), [each for each in SHAPES if each[0] == each[1]] + [(6, 6, "f8")])
def test_eigh(m, n, dtype):
    half = hard_matrices(m, n, dtype)
    a = np.concatenate((half + _adjoint(half), half[:60] @ _adjoint(half[:60])))
    w, v = np.zeros((len(a), n), a.real.dtype), np.zeros_like(a)
    kernel_of("w, v, a", "w[i], v[i] = np.linalg.eigh(a[i])").launch(len(a), w, v, np.tril(a) + np.triu(a * 0 + 7, 1))
    assert_small(w - np.linalg.eigvalsh(a.astype(complex)), a, dtype)
    assert_small(v.astype(complex) * w[:, None] @ _adjoint(v) - a, a, dtype)
    assert_orthonormal(v, dtype)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("size", [1, 4, 5, 16])
def test_systems(size, device):
    body = """
        out[i, 0] = np.linalg.inv(a[i])
        out[i, 1, 0] = np.linalg.solve(a[i], a[i, 0])
        out[i, 2] = np.linalg.cholesky(a[i] @ a[i].T + np.eye(len(a[i])))
        out[i, 3, 0, 0] = np.linalg.det(a[i]) + np.linalg.slogdet(a[i]).sign
    """
    a = np.random.default_rng(size).normal(size=(2, size, size))
    assert_agrees(body, 2, device, 1e-9, out=np.zeros((2, 4, size, size)), a=a)


def test_what_follows_from_the_decompositions():
    body = """
        out[i, :3] = np.linalg.lstsq(a[i], b[i])[0] + np.linalg.pinv(a[i]) @ b[i]
        out[i, 3] = np.linalg.matrix_rank(a[i]) + np.linalg.eigvalsh(np.linalg.matrix_power(a[i].T @ a[i], i))[0]
    """
    random = np.random.default_rng(0)
    assert_agrees(body, 3, None, 1e-8, out=np.zeros((3, 4)), a=random.normal(size=(3, 5, 3)), b=random.random((3, 5)))


@pytest.mark.parametrize(
    ("call", "words"),
    [("cholesky(-a)", "positive definite"), ("svd(a * np.nan)[0]", "NaN"), ("inv(a * 0)", "singular")],
)
def test_faults(call, words):
    with pytest.raises(np.linalg.LinAlgError, match=words):
        kernel_of("a", f"a[:] = np.linalg.{call}").launch(1, np.eye(3))


def assert_gradient(body, a, tolerance=1e-6, device=None):
    function, weights = function_of("out, a", body, sp=scipy.special), np.random.default_rng(1).normal(size=a.shape)

    def loss(a):
        under_numpy(function, len(a), out := np.zeros_like(a), a.copy())
        return (out * weights).sum()

    expected, found = np.zeros_like(a), np.zeros_like(a)
    for at in np.ndindex(a.shape):
        (step := np.zeros_like(a))[at] = 1e-5
        expected[at] = (loss(a + step) - loss(a - step)) / 2e-5
    gradients = {"out": weights.copy(), "a": found}
    fa.kernel(function).backward(len(a), np.zeros_like(a), a, gradients=gradients, device=device)
    np.testing.assert_allclose(found, expected, tolerance, tolerance)


OF_MATRICES = {
    "polar": "u, s, vh = np.linalg.svd(a[i])\nout[i] = u @ vh",
    "stretch": "u, s, vh = np.linalg.svd(a[i])\nout[i] = u * np.log(s + 1) @ vh + (s**2).sum()",
    "tall": "u, s, vh = np.linalg.svd(a[i, :, :2], False)\nout[i, :, :2] = u @ vh",
    "exponential": "w, v = np.linalg.eigh(a[i])\nout[i] = v * np.exp(w) @ v.T",
    "cholesky": "out[i] = np.linalg.cholesky(a[i] @ a[i].T)",
    "qr": "q, r = np.linalg.qr(a[i])\nout[i] = q * np.sign(np.diag(r)) + r * r",
    "inverse": "out[i] = np.linalg.inv(a[i]) * np.linalg.det(a[i])",
}


@pytest.mark.parametrize("name", OF_MATRICES)
def test_gradients_at_distinct_and_at_equal_values(name):
    random = np.random.default_rng(0)
    turn = np.linalg.qr(random.normal(size=(3, 3)))[0]
    assert_gradient(OF_MATRICES[name], np.array([random.normal(size=(3, 3)), np.eye(3), turn, np.diag([2.0, 2, 1])]))


@pytest.mark.parametrize("size", [3, 4, 6])
def test_the_gradient_of_a_singular_determinant(size):
    a = np.random.default_rng(0).normal(size=(3, size, size))
    a[0, :, 0], a[1, 1] = 0, a[1, 0]
    assert_gradient("out[i, 0, 0] = np.linalg.det(a[i])", a)


OF_ROWS = [
    "out[i] = np.sort(a[i]) * np.cumsum(a[i])",
    "out[i, 0] = np.median(a[i, i:]) + a[i].std() + a[i][a[i] > 0].sum() + np.logaddexp(a[i], 0).sum()",
    "t = np.zeros(len(a[i]) + i)\nt[i:] = a[i] ** 2\nt[1:] = t[:-1] * t[1:]\nout[i] = t[i:]",
    "out[i] = np.interp(a[i], np.arange(-3, 2), a[i, :5]) + np.polyval(a[i, :3], a[i]) + np.roll(sp.expit(a[i]), 2)",
    "s = [a[i, 0]]\nfor e in a[i]:\n    if e > 0:\n        s.append(e * s[-1])\nout[i, 0] = s.pop()",
    "u = a[i] if i else a[0] * 2\nout[i] = (np.sin(u + 1j * a[1])).imag * np.sinc(u) + np.einsum('j,j', u, u)",
]


@pytest.mark.parametrize("width", [5, 40])
@pytest.mark.parametrize("body", OF_ROWS)
def test_gradients_of_rows(body, width):
    assert_gradient(body, np.random.default_rng(0).normal(size=(2, width)), 1e-5)


def test_gradients_through_scratch_on_every_device(device):
    assert_gradient(OF_ROWS[2], np.random.default_rng(0).normal(size=(2, 5)), 1e-5, device)


@pytest.mark.parametrize(
    ("call", "law"),
    [
        ("poisson(3.5)", scipy.stats.poisson(3.5)),
        ("poisson(10)", scipy.stats.poisson(10)),
        ("poisson(4000)", scipy.stats.poisson(4000)),
        ("binomial(20, 0.8)", scipy.stats.binom(20, 0.8)),
        ("binomial(25, 0.45)", scipy.stats.binom(25, 0.45)),
        ("binomial(9000, 0.7)", scipy.stats.binom(9000, 0.7)),
        ("gamma(0.3, 2)", scipy.stats.gamma(0.3, scale=2)),
        ("gamma(7.0, size=2)[1]", scipy.stats.gamma(7)),
        ("beta(0.5, 3)", scipy.stats.beta(0.5, 3)),
        ("geometric(0.2)", scipy.stats.geom(0.2)),
        ("lognormal(0, 0.5)", scipy.stats.lognorm(0.5)),
        ("choice(3, p=[0.25, 0.5, 0.25])", scipy.stats.binom(2, 0.5)),
        ("permutation(6)[2]", scipy.stats.randint(0, 6)),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_distributions(call, law):
    kernel_of("out", f"out[i] = fa.rng(1).{call}").launch(400_000, out := np.zeros(400_000))
    points = np.quantile(out, np.linspace(0.002, 0.998, 99), method="nearest")
    assert abs(np.searchsorted(np.sort(out), points, "right") / len(out) - law.cdf(points)).max() < 0.003


@pytest.mark.parametrize(
    "call",
    [
        "np.inner(2, a[0])",
        "np.inner(a[0], 2)",
        "np.inner(a[0, 0], a)",
        "np.inner(a[0], a[1])",
        "np.diff(a[0], 0, prepend=9)[:, :3]",
        "np.linalg.eigvalsh(a[0], 'l')",
        "np.take(a, a[0] > 0.5)",
        "a[0].take(a[0, 0] > 0.5, 1)",
        "np.median(a, (0, 2))",
        "np.percentile(a, 30, (2, 1), keepdims=True)[:, 0]",
        "np.average(a, (2, 0), a[1])",
        "np.average(a, 1, a[1, 1])",
        "np.array_equal(a[0], a[0, 0])",
        "np.tril(a[0, 0]) + 2 * np.triu(a[0, 1], 1)",
        "np.roll(a[0], (1, 1), 0) + np.roll(a[1], (1, 3))",
        "np.interp(np.nan, a[0, 0, :1], a[0, 1, :1])",
    ],
)
def test_unusual_arguments(call):
    assert_agrees(f"out[:] = {call}", 1, None, 1e-8, out=np.zeros((3, 3)), a=np.random.default_rng(0).random((3, 3, 3)))
