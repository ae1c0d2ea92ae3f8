"""Views and small arrays, against the same function under NumPy."""
# ruff: noqa: E501

import random
import re

import numpy as np
import pytest

import fetchadd as fa
from tests.support.oracle import assert_agrees, function_of, under_numpy
from tests.support.programs import kernel_of

RANDOM = np.random.default_rng(0)
DATA = {
    "x": RANDOM.normal(size=(5, 3)),
    "m": RANDOM.normal(size=(5, 3, 3)),
    "q": RANDOM.normal(size=(5, 4, 4)),
    "k": RANDOM.integers(-4, 5, (5, 3), np.int8),
    "f": RANDOM.normal(size=(5, 3)).astype(np.float32),
    "long": RANDOM.normal(size=(5, 300)),
    "z": RANDOM.normal(size=(5, 3)) + 1j * RANDOM.normal(size=(5, 3)),
}
EXPRESSIONS = """
x[i] * 2 + k[i] - x[-1] / 3; -k[i] // 2 % 3; k[i] / 2; f[i] * 0.1; f[i] * k[i]; f[i] + x[i]; ~k[i] & 6; k[i] * 100
x[i] ** 2; 2 ** x[i]; x[i] > 0; (x[i] > 0) & (k[i] != 1); abs(k[i]); x[i] + (1, 2, 3); [1, 2, 3] * f[i]
x[i, :, None] * x[i]; m[i].T; m[i, :, 1]; m[i, ..., ::-1]; m[..., i % 3, 1]; x[i, 1:]; x[i, -2:]; x[:, 0][1:4]; x[i, 5:] .sum()
long[i, 3 * i : 3 * i + 4]; long[i, i : i + 9 : 4]; long[i, 7:2:-2]; long[i, -3:]; long[i, i::7][2]; long[i, :i:-2][-1]
x[k[i]]; x[k[i], 1]; m[i, [0, 2], [1, 1]]; m[[0, 1], :, [1, 2]]; m[1:3, [2, 0]]; x[i][[2, 2]]; m[tuple(k[i] % 3)]
np.array([i, 0.5]); np.array([f[i, 0], 0.1]); np.array([[k[i, 0], 1], [2, 3]], np.int16); np.array([x[i], x[0]]); np.array(f[i])
np.zeros((2, 2)); np.ones(len(x[i]), int); np.full(2, f[i, 0]); np.full((2, 3), x[i]); np.eye(3, 2, -1); np.identity(2, bool)
np.arange(4); np.arange(0.5, 2, 0.5); np.arange(x.shape[1], dtype=np.float32); np.zeros_like(k[i]); np.full_like(k[i], 2.7)
np.stack([x[i], f[i]], 1); np.concatenate((k[i], [1])); np.diag(x[i]); np.diag(m[i]); np.ones_like(m[i], np.uint8)
np.sqrt(abs(f[i])); np.exp(x[i]); np.floor(x[i]); np.maximum(x[i], 0); np.clip(x[i], -0.5, f[i]); np.where(k[i] > 0, x[i], 0)
np.arctan2(x[i], 2); np.sign(k[i]); np.isnan(x[i]); x[i].round(1); np.float32(x[i]); np.less(k[i], 1); divmod(x[i], 0.3)[1]
m[i] @ x[i]; x[i] @ m[i]; m[i] @ m[0].T; x[i] @ f[i]; k[i] @ k[i]; m[:2] @ x[i]; m[i] @ m[:2]; x[i].dot(m[i]); np.dot(2, x[i])
np.cross(x[i], k[i]); np.cross(m[i], x[i]); np.outer(x[i], k[i]); np.trace(m[i]); np.trace(np.outer(k[i], k[i]))
np.linalg.norm(x[i]); np.linalg.norm(k[i], 1); np.linalg.norm(f[i], np.inf); np.linalg.norm(m[i]); np.linalg.norm(m[i], axis=0)
np.linalg.det(m[i]); np.linalg.det(q[i]); np.linalg.det(q[i, :2, :2]); np.linalg.inv(m[i]); np.linalg.inv(q[i])
np.linalg.solve(m[i], k[i]); np.linalg.solve(q[i], q[0, :, :2]); np.linalg.inv([[0, 1], [2, 0]]); np.linalg.solve(m[i] + 1j, z[i])
k[i].sum(); k[i].prod(); k[i].mean(); f[i].mean(); (k[i] > 0).sum(); m[i].sum(0); m[i].min(axis=-1); (m[i] + 0).max(1, keepdims=True)
(q[i] + 0).sum(); m[i].argmin(); (m[i] + 0).argmax(0); k[i].argmax(); k[i].any(); np.all(m[i] > -1, 1); np.sum([i, 2.5]); m.sum((0, 2))
np.array([1, np.nan, x[i, 0], np.nan]).argmin(); np.array([x[i, 0], np.nan]).max(); k[i].sum(dtype=np.int8); k[i].astype("u1").sum()
x[i].astype(int); x[i].copy(); m[i].reshape(9); m[i].T.reshape(-1); (m[i] + 0).reshape(1, 9)[0, i]; q[i].reshape(2, 8).T; m[i].flatten()
long[i].sum(); long[i, i:].mean(); long[i, : i + 1].max(); long[:, ::50].argmin(); long[i].argmax(); long[i] @ long[0]; long.min(1)
np.linalg.norm(long[i, ::-3]); np.dot(long[i, :i], long[0, :i]); long[i].any(); long[i, :i].all(); long[i, :i].prod(); long @ long[i]
np.searchsorted(np.arange(5), x[i]); np.searchsorted([-1, 0, 0, 2, np.nan], k[i, 0], "right"); np.arange(3.0).searchsorted(np.nan)
sum(x[i]); sum(m[i] + 0); sum(k[i] * 60); max(long[i]); min(x[i] + 0); any(k[i]); all(k[i]); math.prod(k[i]); 1 in k[i]
sum(e * e for e in long[i] if e > 0); sum(x[j] * j for j in range(3)); sum((j * r for j in range(i) for r in range(j)), 0.5)
any(x[j, 0] > 0 for j in range(i)); all(j < 5 and x[j, 0] < 9 for j in range(9)); max(x[i, j] for j in range(3))
np.array([[a * b for a in x[i]] for b in (1, 2, 3) if b != 2]); np.array([j + e for j, e in enumerate(k[i], 2)]); np.array([0.5] * 2 + [i])
sum(a * b for a, b in zip(long[i], long[0, i:])); np.array([*reversed(x[i])]); sum(a - b for a, b in np.ndindex(i, 3)); (x[0], x[1])[i % 2]
((long[i] - long[0]) ** 2).sum(); (long[i, i:] > 0).mean(); np.exp(long[i] * x[i, :1])[i]; (long * long[i]).max(1); abs(long[i]) @ long[0]
min(x[j, 0] for j in range(i + 1)); max(k[i, j] for j in range(i % 3 + 1)); (i, 1) == (2, 1); np.arange(np.int32(3)); x[i, 0, ...] * 2
long[i].astype(np.float32)[7]; np.concatenate((k[i], x[i, :0])); np.where(long[i] > 0, long[0], 1j).sum(); sum(long[i, i:] * 2)
z[i] * z[0] - 2j; z[i] / z[0]; 1 / z[i]; f[i] * 1j; k[i] + 1j; z[i].astype(np.complex64) * 2.0; z[i] ** 3; z[i] ** -2; z[i] ** 0.5; 2 ** z[i]
z[i].real; z[i].imag; z[i].conj(); abs(z[i]); np.angle(z[i]); np.exp(z[i]); np.log(z[i]); np.sqrt(z[i]); z[i] == z[0]; x[i].imag
z[i].sum(); z[i].mean(); z[i].prod(); z[i] @ z[0]; np.vdot(z[i], z[0]); np.linalg.norm(z[i]); np.where(k[i] > 0, z[i], 1); z[:, 0].sum()
complex(i, x[i, 0]) * np.float32(2); cmath.exp(1j * x[i, 0]); cmath.phase(z[i, 0]); z[i, 0].conjugate(); np.complex64(x[i, 0]); (1j, 2)[i % 2] + 0j
"""
LINES = [line.split("; ") for line in EXPRESSIONS.strip().splitlines()]


def _with_types(expression):
    """Also records the shape and the type."""
    return f"""
r = np.asarray({expression})
flat = r.flatten()
out[i, AT, : len(flat)] = flat
out[i, AT, -4:] = r.ndim, r.size, r.itemsize, r.dtype.kind == "f"
"""


@pytest.mark.sampled(5)
@pytest.mark.parametrize("line", LINES, ids=lambda line: line[0])
def test_expressions(line, device):
    body = "".join(_with_types(each).replace("AT", str(at)) for at, each in enumerate(line))
    assert_agrees(body, 5, device, 1e-6, out=np.zeros((5, len(line), 24), complex), **DATA)


STATEMENTS = {
    "rows": "x[i] = m[i, 0] * 2; m[i, 1] += x[i]; m[i, :, 2] = 7; k[i] = x[i]; f[i] = 1, 2, i; m[i] *= [1, 2, 3]",
    "long rows": "long[i, ::2] = i; long[i] += long[i]; long[i, i:] *= 2; long[i, :3] = x[i]; long[i] -= x[i, :1]",
    "long formulas": "d = long[i] * 2 + 1; x[i, 0] = d @ d; long[i] = d * d - long[i]; long[i] += np.sin(long[i])",
    "long atomic formulas": "fa.atomic.add(out, k[i, 0] % 2, x[i, 0] * long[i])",
    "the same array": "x[i].conj()[0] = 1; np.float64(x[i])[1] = 2; a = x[i, 2, ...]; x[i, 2] = 3; f[i] = a",
    "written after a loop": "a = x[i] + 0\nfor t in range(i):\n    a = a * 2\nb = a\nb[0] = 1\nx[i] = a",
    "overlap": "x[i, 1:] = x[i, :-1]; m[i] = m[i].T; q[i, ::-1] += q[i]; long[i, 1:9] += long[i, :8]",
    "aliases": "a = x[i] + 0; b = a; c = a[1:]; b[1] = 5; c += 1; d = a.copy(); a[2] = 0; m[i] = a, b, d",
    "a view sees later writes": "a = x[i]; b = a + 0; x[i, 0] = 9; m[i, 0] = a; m[i, 1] = b; a *= 2",
    "reshape aliases": "a = np.zeros(9); a.reshape(3, 3).T[i % 3] = x[i]; m[i].reshape(9)[:] = a",
    "run-time indices": "a = np.zeros((4, 5)); a[k[i, 0] % 4, k[i, 1]] += 2; a[-1, i] = 1; q[i] = a[:, 1:]",
    "swap": "a = x[i] + 0; a[0], a[1] = a[1], a[0]; x[i] = a; m[i, 0], m[i, 1] = m[i, 1], m[i, 0]",
    "unpacking": "a, b, c = x[i]; (d, *e), f, g = m[i]; x[i] = c, a, b + d + e[1]; m[i, 0] = f + g",
    "gathered": "x[i, [0, 0, 2]] += 1; m[i, [2, 0]] = m[i, [0, 1]]; a = q[i, [0, 1]]; a[:] = 0",
    "helpers": "def scale(v, s):\n    v *= s\n    return v\na = x[i] + 0\nscale(scale(a, 2), 3)[0] = 1\nm[i] = a\nscale(x[i], 4)",
    "carried": "p = x[i]\nv = np.zeros(3)\nfor t in range(i):\n    v = v + m[i] @ p\n    p = p + 0.1 * v\nx[i] = p + v",
    "carried in place": "v = np.zeros(3)\nfor row in m[i]:\n    v += row\n    v[0] *= 2\nx[i] = v",
    "exchanged": "a, b = x[i] + 0, np.ones(3)\nfor t in range(i):\n    a, b = b, a + b\nm[i, :2] = a, b",
    "the one before": "a = x[i] + 0\nfor t in range(3):\n    old = a\n    a = a * 2\nm[i, :2] = old, a",
    "made anew": "a = np.ones(3)\nfor t in range(i):\n    b = np.zeros(3)\n    b[t % 3] = a.sum() + 1\n    a = b\nx[i] = a",
    "chosen": "a = x[i] if i % 2 else m[i, 0]\nif i > 2:\n    a = -a\nf[i] = a",
    "widened": "a = k[i]\nwhile a.sum() < 20:\n    a = a + 1.5\nx[i] = a",
    "returned": "def g(v):\n    if v[0] > 0:\n        return v * 2\n    return np.ones(3)\nr = g(x[i])\nr[1] = 3\nx[i] = r",
    "loops": "for a, b in np.ndindex(m[i].shape):\n    if a == i:\n        break\n    m[i, a, b] += a - b\nelse:\n    x[i] = 0",
    "rows are views": "for j, row in enumerate(m[i]):\n    row += j\nfor col in q[i].T[::2]:\n    col[1:] = 0",
    "walrus": "t = i\nwhile (t := t - 1) > 0:\n    x[i, 0] += t\nif i > 1 and (t := 7) > i:\n    x[i, 1] = 0\nx[i, 2] = t",
    "complex": "w = 0\nfor e in z[i]:\n    w = w * e + 1\nz[i, 0] = w if i else 2\nz[i].imag[1] = 3\nz[i, 1:] *= 1j",
    "complex small": "a = np.zeros(3, complex)\na[i % 3] = z[i, 0]\na.real += 1\nz[i] = a",
    "atomic rows": "fa.atomic.add(m, (0, k[i, 0] % 3), x[i]); fa.atomic.sub(q, 1, i); fa.atomic.max(f, 0, [0.5, 0, i])",
    "atomic long rows": "fa.atomic.add(long, 0, 0.5); fa.atomic.add(long[1:], (0, i), x[i, 0])",
    "atomic gather": "fa.atomic.add(f, k[i] // 2, 1); fa.atomic.add(long[0], k[i], x[i]); fa.atomic.min(q.T, 1, x[i, 0])",
    "atomic old row": "x[i] = fa.atomic.add(m, (i, 1), 2) + fa.atomic.mul(m[i], 2, f[i])",
    "atomic complex": "fa.atomic.add(z, 0, x[i] * 1j + 1); fa.atomic.sub(z, (1, 1), 2j); fa.atomic.add(z.real, 2, 1)",
}


@pytest.mark.sampled(5)
@pytest.mark.parametrize("name", STATEMENTS)
def test_statements(name, device):
    assert_agrees(STATEMENTS[name], 5, device, 1e-6, out=np.zeros((2, 300)), **DATA)


@pytest.mark.parametrize(
    "body",
    [
        "x[i, ::2].ravel()[0] = 1",
        "a = np.zeros((3, 2)).T + 1\na.reshape(6)[0] = 5\nout[i] = a[0]",
        "a = b = np.zeros(3)\nfor t in range(i):\n    out[i] = a\n    b += 1\n    if t:\n        a = -a",
        "a = np.zeros(3)\nb = (a, np.ones(3))[i]\na += 1\nout[i] = b",
        "a = np.zeros((3, 2))\nb = a[:, :].T.reshape(6)\nb[0] = 1\nout[i] = a[:, 0]",
    ],
)
def test_a_link_that_cannot_be_kept_is_refused(body):
    with pytest.raises(fa.CompileError, match="may share its memory"):
        kernel_of("out, x", body).launch(2, np.zeros((2, 3)), np.zeros((2, 3)))


@pytest.mark.parametrize("width", [3, 300])
@pytest.mark.parametrize(
    "body",
    [
        "a = x[i] if i else out[i]\na[0] = 1",
        "a = x[i]\nif i:\n    a = a + 1\nx[i] = 0\nout[i] = a",
        "a = np.zeros(len(x[i]))\nb = a if i else np.ones(len(a))\nb[0] = 1\nout[i] = a",
        "d = x[i] * 2\nx[i, 0] = 1\nx[i, 1] = d.sum()",
        "d = x[i] * 2 + 1\nx[i, 0] = 1\nx[i] = d",
        "x[i] = x[i, ::-1] * 2",
        "r = np.searchsorted(out[i], x[i])\nout[i, 0] = -9\nx[i] = r",
    ],
)
def test_links_and_their_absence_are_kept(body, width):
    assert_agrees(body, 2, out=np.zeros((2, width)), x=RANDOM.normal(size=(2, width)))


@pytest.mark.parametrize(
    "body", ["x[i > 0] = 1", "x[0] = x[True]", "fa.atomic.add(x, x[0] > 0, 1)", "x[1:][i == 0] = 1"]
)
def test_a_bool_is_no_index(body):
    with pytest.raises(fa.CompileError, match="NumPy takes it as a mask"):
        kernel_of("x", body).launch(1, np.zeros(2))


@pytest.mark.parametrize("bound", ["stop", "2**64 - 1", "10**30"])
def test_a_slice_bound_past_int64(bound):
    assert_agrees(
        f"out[0] = a[:{bound}].sum() + a[{bound}:].sum()", 1, out=np.zeros(1), a=np.ones(300), stop=~np.uint64(0)
    )


@pytest.mark.parametrize("length", [5, 300])
@pytest.mark.parametrize(
    "body",
    [
        "rng = fa.rng(1)\ny = rng.uniform(x[0], 9)\nz = rng.random()\nout[0] = y\nout[1] = y[::-1] * y + z + y.max()",
        "rng = fa.rng(1)\ny = rng.integers(0, x[0].astype(int) + 5)\nout[:] = y\nout[0, 0] = rng.integers(99)",
        "c = x[:, 0].copy()\nfor _ in range(20):\n    r = x.T - c\n    c = c + 0.1 * r.mean(0)\nout[0, 0] = (r * r).sum()",
        "t = x[:, 0].copy()\nfor _ in range(3):\n    r = np.searchsorted(t, x[0])\n    t = t + 0.4\nout[0] = r",
    ],
)
def test_the_length_of_a_row_changes_no_answer(body, length):
    x = np.sort(np.random.default_rng(0).random((2, length)), 0)
    assert_agrees(body, 1, out=np.zeros((2, length)), x=x)


@pytest.mark.parametrize("length", [4, 300])
def test_an_atomic_on_a_row_reads_an_overlapping_argument_first(length):
    z, kernel = (
        np.ones(2 * length + 1, int),
        kernel_of("b, a", "fa.atomic.add(b, 0, a[0] * 1)\nfa.atomic.add(b, 1, a[1])"),
    )
    kernel.launch(1, z[1:].reshape(2, -1), z[:-1].reshape(2, -1))
    assert z.tolist() == [1, *[2] * length, 3, *[2] * (length - 1)]


@pytest.mark.parametrize("size", [2, 3, 4])
@pytest.mark.parametrize("dtype", ["f4", "c8"])
def test_det_keeps_its_digits_away_from_the_origin(size, dtype):
    m = (3000 + np.random.default_rng(size).normal(size=(50, size, size)) / 9 + np.eye(size)[::-1]).astype(dtype)
    kernel_of("out, m", "out[i] = np.linalg.det(m[i])").launch(50, out := np.zeros(50, dtype), m)
    np.testing.assert_allclose(out, np.linalg.det(m), 2e-3)


@pytest.mark.parametrize("width", [3, 40, 300])
def test_a_row_may_be_written_through_another_argument(width):
    kernel, x = kernel_of("out, x", "a = x[i] if i else -x[i]\nout[i] = 0\nout[i] += a"), np.ones((2, width))
    kernel.launch(2, x.copy(), x)
    kernel.launch(2, x, x)
    assert (x.T == [-1, 0]).all()


@pytest.mark.parametrize(
    ("body", "error", "words"),
    [
        ("out[i] = x[i : i + 3][5]", IndexError, "index 5 is out of range for this slice"),
        ("out[i] = np.ones(3)[i + 3]", IndexError, "index 3 is out of range for an axis of 3"),
        ("out[i] = (x[4 * i + 400 : 4 * i + 404] * 2).sum()", IndexError, "ends before the 4 elements"),
        ("out[i] = x[:i].max()", ValueError, "an empty array has no maximum"),
        ("out[i] = x[: i + 2] @ x[: i + 3]", ValueError, "inner axes"),
        ("out[i] = x[::i].sum()", ValueError, "step of zero"),
        ("out[i] = np.linalg.inv(np.ones((2, 2)) * x[0])[0, 0]", np.linalg.LinAlgError, "singular"),
    ],
)
@pytest.mark.sampled(3)
def test_faults(body, error, words, device):
    with pytest.raises(error, match=words):
        kernel_of("out, x", body).launch(1, np.zeros(1), np.ones(400), device=device)


def _compilations(kernel):
    return sum(map(len, kernel._translations.values()))


def test_an_axis_is_fixed_only_where_it_must_be():
    looping = kernel_of("out, x", "fa.atomic.add(out, 0, x[i]); out[1 + i] = x[i].sum()")
    fixing = kernel_of("out, x", "out[1 + i] = x[i] * 2")
    for rows, width in ((2, 3), (4, 5), (6, 3), (3, 7), (2, 5)):
        x, out = np.ones((rows, width)), np.zeros((rows + 1, width))
        looping.launch(rows, out, x)
        assert (out[0] == rows).all() and (out[1:] == width).all()
        fixing.launch(rows, out, x)
        assert (out[1:] == 2).all()
    assert (_compilations(looping), _compilations(fixing)) == (1, 3)


def test_a_row_of_one_broadcasts_and_other_lengths_must_match():
    kernel, out = kernel_of("out, x", "out[i] += x[i]"), np.zeros((2, 300))
    for width in (300, 1, 300, 1):
        kernel.launch(2, out, np.ones((2, width)))
    assert (out == 4).all()
    with pytest.raises(ValueError, match="cannot be broadcast"):
        kernel.launch(2, out, np.ones((2, 299)))


def test_a_long_float32_sum_keeps_its_digits():
    out, x = np.zeros(1, np.float32), np.full(3_000_000, 0.1, np.float32)
    kernel_of("out, x", "out[0] = x.sum()").launch(1, out, x)
    assert out[0] == pytest.approx(300_000, rel=1e-6)


def test_a_small_global_array_is_watched():
    table, out = np.array([1.0, 2.0]), np.zeros(2)
    kernel = fa.kernel(function_of("out", "out[:] = TABLE * 2", TABLE=table))
    for table[1] in (2, 5):
        kernel.launch(1, out)
        assert out.tolist() == [2, 2 * table[1]]
    with pytest.raises(fa.CompileError, match="cannot be written"):
        fa.kernel(function_of("out", "TABLE[0] = 1", TABLE=table)).launch(1, out)
    with pytest.raises(fa.CompileError, match="cannot be written"):
        fa.kernel(function_of("out", "a = TABLE if i else -TABLE\na[0] = 1", TABLE=table)).launch(1, out)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("function", ["np.sqrt(z[i])", "np.log(z[i])", "np.exp(z[i])", "1 / z[i]", "abs(z[i])"])
def test_complex_functions_at_the_edges(function, dtype):
    info = np.finfo(dtype)
    parts = [0.0, -0.0, 1, -1, 1e-5, 0.999999, 89, info.max, -info.max, info.tiny, np.inf, -np.inf]
    z = np.array([complex(a, b) for a in parts for b in parts], dtype)
    z = z[np.isfinite(z.imag)] if "exp" in function else z
    expected, found, body = np.zeros_like(z), np.zeros_like(z), function_of("out, z", f"out[i] = {function}")
    under_numpy(body, len(z), expected, z)
    fa.kernel(body).launch(len(z), found, z)
    for part in (np.real, np.imag):
        np.testing.assert_allclose(part(found), part(expected), 40 * info.eps, 2 * info.tiny)


def _vector(choose, depth):
    name = choose.choice("abc")
    forms = [name, name, f"{name}[::-1]", "x[i]", "m[i, t % 3]", "m[i, :, 1]", f"{name}.copy()", "np.ones(3)"]
    if depth:
        u, v = _vector(choose, depth - 1), _vector(choose, depth - 1)
        forms = [u, f"({u} + {v})", f"({u} * 0.5)", f"np.cross({u}, {v})", f"(m[i] @ {u})", f"({u} - {v}.max())"]
        forms += [f"np.where({u} > 0, {v}, t)", f"({u} if t % 2 else {v})", f"np.array([t, *{u}[1:]])"]
    return choose.choice(forms) + ".astype(float)" * (choose.random() < 0.05)


def _block(choose, depth):
    lines = []
    for _ in range(choose.randint(2, 4)):
        name, value = choose.choice("abc"), _vector(choose, choose.randint(0, 2))
        if depth and choose.random() < 0.4:
            head = choose.choice(["if (i + t) % 2:", "for t in range(i):", "for t in range(2):", f"if {name}[0] > 0:"])
            lines += [head, *(f"    {line}" for line in _block(choose, depth - 1))]
            lines += ["    if t == 1:", "        break"] * (head.startswith("for") and choose.random() < 0.3)
        else:
            forms = [f"{name} = {value}"] * 3 + [f"{name} = {value} + 0"] * 3 + [f"a, b = b, {value} + 0"]
            forms += [
                f"{name} += {value}",
                f"{name}[t % 3] = {value}[0]",
                f"{name}[1:] = {value}[:2]",
                f"x[i] = {value}",
            ]
            lines.append(choose.choice(forms))
    return lines


@pytest.mark.parametrize("seed", range(6))
def test_generated_kernels_agree_or_are_refused(seed):
    choose, agreed = random.Random(seed), 0
    for _ in range(20):
        lines = ["t = 0", "a, b, c = x[i] + 0, np.zeros(3), m[i, 0] * 2", *_block(choose, 2), "out[i] = a, b, c"]
        try:
            device = choose.choice(["cpu", "interpreter", "interpreter"])
            assert_agrees("\n".join(lines), 5, device, 1e-9, out=np.zeros((5, 3, 3)), x=DATA["x"], m=DATA["m"])
            agreed += 1
        except fa.CompileError as error:
            assert "may share its memory" in str(error), "\n".join(lines)
    assert agreed >= 8


@pytest.mark.parametrize(
    ("body", "dtype", "instruction"),
    [
        ("fa.atomic.add(out, k[i], 2 * x[i])", np.float32, "v4.f32"),
        ("fa.atomic.sub(out, k[i], 2 * x[i])", np.float16, "f16x2"),
        ("fa.atomic.add(out, (k[i], 0), x[i, 0])", np.complex64, "v2.f32"),
    ],
)
def test_rows_get_packed_atomics(body, dtype, instruction):
    x = np.zeros((9, 4), dtype)
    assert instruction in kernel_of("out, x, k", body).compile(x, x, np.zeros(9, int), target="sm_90").assembly


@pytest.mark.parametrize(("rows", "strategy"), [(100, "private copies"), (4_000_000, "row owners|partitioning")])
def test_rows_get_the_strategies_of_scalars(rows, strategy):
    out, x, k = np.zeros((rows, 3)), np.ones((2_000_000, 3)), RANDOM.integers(0, rows, 2_000_000)
    for body in (
        "fa.atomic.add(out, k[i], 2 * x[i])",
        "for c in range(3):\n    fa.atomic.add(out, (k[i], c), 2 * x[i, c])",
    ):
        kernel = kernel_of("out, x, k", body)
        assert re.search(f"({strategy}): ", kernel.explain(len(k), out, x, k))
        kernel.launch(len(k), out, x, k)
    assert (4 * np.bincount(k, minlength=rows) == out.T).all()


def test_an_array_with_no_axes_is_a_count():
    body = "for t in range(n, 2 * n, n // n):\n    x[0] += t\nfor a, b in np.ndindex(n, 2):\n    x[1] += a"
    kernel_of("x, n", body).launch(1, x := np.zeros(2), np.array(3))
    assert x.tolist() == [12, 6]
