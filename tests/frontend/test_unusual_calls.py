"""NumPy's functions with arguments that are valid but rare, where the shape and the type must agree too."""

import numpy as np
import pytest
import scipy.special

import fetchadd as fa
from tests.support.oracle import assert_agrees
from tests.support.programs import kernel_of

ARRAYS = {
    "m": np.array([[-0.18, 0.54, 1.94], [-0.27, -0.24, 1], [-0.89, -0.29, 0.88]]),
    "u": np.array([200, 3, 2, 255], np.uint8),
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
    assert_agrees(body, 1, None, 1e-6, {"logsumexp": scipy.special.logsumexp}, **results, **ARRAYS)


def test_an_order_in_lower_case_is_refused():
    with pytest.raises(fa.CompileError, match="order is not known"):
        kernel_of("m", "m[0, :2] = np.unravel_index(4, (2, 3), 'c')").launch(1, np.zeros((3, 3)))


def test_weights_in_the_order_of_turned_axes_are_refused():
    with pytest.raises((fa.CompileError, ValueError), match="must have their shape"):
        kernel_of("m", "m[0, 0] = np.average(m[:1], (1, 0), m[:, :1])").launch(1, np.ones((3, 3)))
