"""The functions that are written in the kernel language, on short rows, long ones and those of a run-time length."""
# ruff: noqa: E501

import bisect
import collections
import heapq
import itertools
import warnings

import numpy as np
import pytest
import scipy.special

import fetchadd as fa
from fetchadd._functions import table
from tests.support.oracle import assert_agrees
from tests.support.programs import kernel_of

NAMES = {"sp": scipy.special, "itertools": itertools, "heapq": heapq, "bisect": bisect, "deque": collections.deque}
# `a` is a row of floats, `h` one with NaNs, `k` one of small integers, `z` a complex one, and `m` a matrix.
OF_ROWS = """
np.sort(a); np.sort(h); np.sort(k); np.sort(z); np.sort(m, 0); np.sort(m, None); np.sort(a > 0)
np.argsort(a); np.argsort(h, kind="stable"); k.argsort(stable=True); np.argsort(m, 0); np.unique(k); np.unique(k, return_counts=True)[1]
np.partition(a, 2)[2]; np.sort(np.partition(a, 3)[:3]); np.partition(k, -2)[-2]; np.partition(h, 1)[1]; a[np.argpartition(a, 2)[2]]
np.median(a); np.median(k); np.median(h); np.nanmedian(h); np.median(m, 0); np.median(m); np.median(a[1:])
np.percentile(a, 30); np.quantile(k, [0, 0.5, 0.9]); np.nanquantile(h, 0.75); np.percentile(m, 100, axis=1, keepdims=True)
np.cumsum(a); k.cumsum(); np.cumprod(np.sign(k)); np.cumsum(m, 0); np.cumsum(m); np.cumsum(a > 0); np.maximum.accumulate(h); np.nancumsum(h)
np.diff(a); np.diff(k, 2); np.diff(m, axis=0); np.diff(a > 0); np.diff(a, prepend=0); np.diff(m, append=1)
np.roll(a, 2); np.roll(k, -i); np.roll(m, 1); np.roll(m, (1, 100), (0, 1)); np.flip(a); np.flip(m, 1); np.flipud(m)
np.var(a); k.std(); z.var(); np.std(m, 0, ddof=1); m.var(1, keepdims=True); np.ptp(a); np.count_nonzero(k); np.count_nonzero(m > 0, 0)
np.nansum(h); np.nanmean(h); np.nanmin(h); np.nanmax(h); np.nanvar(h); np.nanstd(h, ddof=1); np.nanprod(np.sign(h)); np.nanargmin(h); np.nanargmax(h); np.nanmax(k); np.nanmax(h * np.nan)
h.max(); h.min(); h.argmax(); a.max(); np.average(a, weights=k + 5); np.average(m, 1, a * a); sp.logsumexp(a); sp.softmax(m, 1)
np.interp(0.1, np.sort(a), k); np.interp(h, [-1, 0, 2], [3, 1, 4], left=9); np.polyval(a, 0.5); np.polyval([1, 0, 2], k); np.trapezoid(a); np.trapezoid(a, k); np.convolve(a, [1, 2, 3], "same"); np.convolve([1, 2], k)
np.einsum("i,i", a, k); np.einsum("ij,j->i", m, a); np.einsum("ij,kj", m, m); np.einsum("ii", m @ m.T); np.einsum("...j,j", m, a); np.einsum("ij->ji", m); np.einsum("i,i->i", k, k)
np.isclose(a, a + 1e-6); np.isclose(h, h, equal_nan=True); np.allclose(a, a); np.array_equal(a, h); np.sinc(k / 2); np.logaddexp(a, k); np.logaddexp(h, h); np.nan_to_num(h / k); np.heaviside(k, 0.5)
sp.erf(a); sp.erfc(k); sp.gammaln(abs(a)); sp.expit(a * 500); sp.expit(a.astype(np.float32)); sp.ndtr(a); sp.logit(sp.expit(a)); np.gcd(k, 6); np.modf(a)[0]
a[a > 0]; a[k > 0].sum(); h[h == h].mean(); m[:, k != 0]; m[m > 0]; m[1, a < 0]; np.where(k)[0]; np.flatnonzero(m > 1); np.argwhere(m > 0)
a[k]; a[k] @ a; m[:, k]; m[k % 2, k]; a[k[::-1]][1:]; np.take(a, k); np.take(m, 1, 1); np.bincount(abs(k)); np.bincount(abs(k), a, 7); np.isin(k, (1, 2)); np.digitize(a, [-1, 0, 1])
m.sum(0); m.max(0); m.argmin(0); m.mean(1); m @ a; m[:, 0] @ m; m.T[:4] @ m; np.linalg.norm(m, axis=0); np.outer(a, k)[:2]; np.vdot(z, z); np.inner(a, k)
np.concatenate((a, k)); np.stack((a, k), 1); np.array([a, h]); np.vstack((m, a)); np.hstack((a, 1)); np.append(k, 0.5); np.column_stack((a, k))
np.zeros(len(a)); np.full((2, len(a)), a); np.arange(len(a)); np.arange(1, len(a), 3); np.arange(0, len(a) / 2, 0.5); np.eye(len(a))[1]; np.linspace(0, i, len(a)); np.ones_like(m)
m.reshape(-1); m.T.ravel(); m.reshape(-1, 3); a.copy(); np.tile(k, 2); np.repeat(k, 2); np.repeat(a, abs(k) % 2); np.tril(m); np.diag(a)[1]; np.diagonal(m, 1); np.trace(m); np.swapaxes(m, 0, 1); np.squeeze(a[None], 0)
np.sin(z); np.cos(z); np.tan(z); np.sinh(z); np.cosh(z); np.tanh(z * 30); np.log10(z); cmath.sin(z[0]); cmath.atanh(z[1])
np.arcsin(z); np.arccos(z); np.arctan(z); np.arcsinh(z); np.arccosh(z); np.arctanh(z); np.arcsin(k + 0j); np.arccosh(k - 0j); np.sin(z.astype(np.complex64))
np.ravel_multi_index((k % 2, k % 3), (2, 3)); np.ravel_multi_index((i, -1), (5, 4), "wrap", "F"); np.unravel_index(abs(k), (2, 3)); np.unravel_index(m.argmax(), m.shape)
sorted(a); sorted(k.tolist(), key=abs, reverse=True); sorted((a[0], 0.5, a[1])); [e for e in a if e > 0]; list(map(abs, k)); a[slice(1, None, 2)]
min(a, key=abs); max(range(len(a)), key=lambda j: a[j]); max((e for e in a if e > 9), default=-1.0); next((j for j, e in enumerate(a) if e > 0), -1); min(zip(k, a)); bisect.bisect(np.sort(a), 0); math.dist(a, k)
math.gcd(int(k[0]) * 6, 15); math.isqrt(i * 10**17); math.comb(60, i * 9); math.factorial(i); math.isclose(a[0], a[0] + 1e-12); sum(p * q for p, q in itertools.pairwise(a)); sum(p < q for p, q in itertools.combinations(k[:6], 2))
"""
LINES = [line.split("; ") for line in OF_ROWS.strip().splitlines()]
WIDTHS = {"short": (5, ":"), "fixed": (40, ":"), "long": (300, ":"), "run-time": (70, "i : 5 + 21 * i")}


def _rows(width):
    random = np.random.default_rng(width)
    holes = np.where(np.arange(width) % 4 == 1, np.nan, random.normal(size=(3, width)))
    return {
        "A": random.normal(size=(3, width)),
        "H": holes,
        "K": random.integers(-4, 5, (3, width), np.int8),
        "Z": random.normal(size=(3, width)) + 1j * random.normal(size=(3, width)),
        "M": random.normal(size=(3, 3, width)),
    }


def assert_agrees_on_rows(body, kind, device, **more):
    width, part = WIDTHS[kind]
    body = f"a, h, k, z, m = A[i, {part}], H[i, {part}], K[i, {part}], Z[i, {part}], M[i, :, {part}]\n{body}"
    with warnings.catch_warnings(action="ignore"):
        assert_agrees(body, 3, device, 1e-6, NAMES, **_rows(width), **more)


def _recorded(at, expression):
    return f"""
r = np.asarray({expression})
for n, place in enumerate(np.ndindex(r.shape)):
    out[i, {at}, n + 4] = r[place]
out[i, {at}, :4] = r.ndim, r.size, r.itemsize, r.dtype.kind == "f"
"""


def _assert_line_agrees(line, kind, device):
    body = "".join(_recorded(at, each) for at, each in enumerate(line))
    assert_agrees_on_rows(body, kind, device, out=np.zeros((3, len(line), 1210), complex))


@pytest.mark.parametrize("kind", WIDTHS)
@pytest.mark.parametrize("line", LINES, ids=lambda line: line[0])
def test_functions_of_rows(line, kind):
    _assert_line_agrees(line, kind, "cpu")


@pytest.mark.sampled(6)
@pytest.mark.parametrize("line", LINES, ids=lambda line: line[0])
def test_functions_on_every_device(line, device):
    _assert_line_agrees(line[:3], "run-time", device)


STATEMENTS = {
    "shift up": "a[2:] = a[:-2]; k[i + 1 :] += k[: -i - 1]",
    "shift down": "a[:-1] = a[1:] * 2; m[:, 1:] = m[:, :-1]",
    "reverse": "a[:] = a[::-1]; m[0] = (m[0] * 2)[::-1]; m[:] = m[::-1]",
    "written": "d = a * 2\nd[0] = 1\nd[1:] += a[1:]\na[:] = d",
    "outlives its operand": "d = a * 2 + 1\nr = np.searchsorted(np.sort(m[0]), a)\na[0] = m[0, 0] = 9\nh[:] = d + r",
    "masks": "a[a < 0] = 0; h[np.isnan(h)] += 1; m[:, k > 0] = 5; m[m > 1] *= 2; z[k > 0] = a[k > 0]; m[m[:, 0] > 0] = 1",
    "gathers": "a[k] = h; m[0, k] += m[1]; m[1:, k] -= 1; k[k] = 0",
    "atomics": "fa.atomic.add(a, k, m[0]); np.add.at(m[1], k, 1); np.maximum.at(m[2], abs(k), a)",
    "old values": "h[:] = fa.atomic.add(m, 0, a)",
    "scratch": "t = np.zeros(len(a) + i)\nfor j in range(len(a)):\n    t[j + i] += a[j] + t[j + i - 1]\na[:] = t[i:]",
    "in place": "a.sort(); h.partition(2); h[:2] = 0; h[3:] = 0; m.sort(0)",
    "carried": "u, w = a.copy(), h * 0\nfor t in range(i + 2):\n    u, w = u + w * 0.5, w - np.roll(u, 1)\na[:], m[0] = u, w",
    "shrinks": "u = a\nwhile len(u) > 2:\n    u = u[1:] + u[:-1] / 2\nm[0, :2] = u",
    "grows": "u = np.zeros(0)\nfor e in k[:9]:\n    if e > 0:\n        u = np.append(u, e)\na[0] = u.sum() + len(u)",
    "two buffers": "p, q = np.zeros(len(a)), np.ones(len(a))\nfor t in range(i + 1):\n    for j in range(1, len(a)):\n        q[j] = q[j - 1] / 2 + p[j] + a[j]\n    p, q = q, p\nh[:] = p - q",
    "a choice": "u = a if i % 2 else h\nu[0] = 7\nu += 1\nfa.atomic.add(u, 1, 2)\nm[0] = u\n(a, h, m[2])[i][2] = 3",
    "a choice in a loop": "best = m[0]\nfor row in m:\n    if row[0] > best[0]:\n        best = row\na[:] = best",
    "windows": "for j in range(len(a)):\n    h[j] = (a[j : j + 3] ** 2).sum() + np.median(a[max(j - 1, 0) : j + 2])",
    "random rows": "rng = fa.rng(1)\nu = rng.random(len(a))\nu[0] += rng.random()\na[:] = u",
    "unpacked": "p, q = a[k > 9].sum() + a[1 : 3 + 0 * i]\nh[0] = p - q",
}


@pytest.mark.parametrize("kind", WIDTHS)
@pytest.mark.parametrize("name", STATEMENTS)
def test_statements_on_rows(name, kind):
    assert_agrees_on_rows(STATEMENTS[name], kind, "cpu")


@pytest.mark.sampled(4)
@pytest.mark.parametrize("name", STATEMENTS)
def test_statements_on_every_device(name, device):
    assert_agrees_on_rows(
        "for _ in range(i == 2):\n    " + STATEMENTS[name].replace("\n", "\n    "), "run-time", device
    )


def test_a_sparse_product_and_its_transpose(device):
    random = np.random.default_rng(0)
    start = np.cumsum([0, *random.integers(0, 9, 20)])
    column, values = random.integers(-12, 12, start[-1]), random.normal(size=start[-1])
    body = "lo, hi = start[i], start[i + 1]\ny[i] = values[lo:hi] @ x[column[lo:hi]]\nt[column[lo:hi]] += values[lo:hi] * y[i]"
    assert_agrees(
        body,
        20,
        device,
        y=np.zeros(20),
        t=np.zeros(12),
        x=random.normal(size=12),
        start=start,
        column=column,
        values=values,
    )


def test_scratch_follows_the_arguments_sizes():
    kernel = kernel_of("out, x, n", "x[i, 1:] = x[i, :-1]\nt = np.ones(n)\nt[0] = 2\nout[i] = t.sum()")
    for width in (300, 3000, 3_000_000, 500):
        out, x = np.zeros(2), np.arange(2.0 * width).reshape(2, -1)
        expected = np.hstack((x[:, :1], x[:, :-1]))
        kernel.launch(2, out, x, width + 1)
        assert (x == expected).all() and (out == width + 2).all()


@pytest.mark.parametrize(
    ("body", "error", "words"),
    [
        ("t = np.zeros(k[i])\nt[0] = 1\nx[0] = t.sum()", MemoryError, "2,000,000 elements, but the limit here is"),
        ("x[0] = np.zeros(-k[i]).sum()", ValueError, "negative dimensions"),
        ("x[0] = x[x[: i + 1] > 0].sum()", IndexError, "the mask and the array differ"),
        ("x[0] = x[k[i:]].sum()", IndexError, "2000000 is out of range"),
        ("x[0] = np.take(x, k[i])", IndexError, "2000000 is out of range"),
        ("x[0] = np.partition(x, k[i])[0]", ValueError, "kth is out of range"),
        ("a, b = x[i:]", ValueError, "cannot unpack 40 values into 2 names"),
        ("x[0] = np.nanargmax(x * np.nan)", ValueError, "all of the elements are NaN"),
    ],
)
@pytest.mark.sampled(4)
def test_faults(body, error, words, device):
    with pytest.raises(error, match=words):
        kernel_of("x, k", body).launch(1, np.ones(40), np.array([2_000_000]), device=device)


def test_every_name_in_the_table_exists():
    for name in table.names():
        package, *path = name.split(".")
        function = __import__(package)
        for part in path:
            function = getattr(function, part)
        assert table.find(function)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("np.linalg.eig(x)", "np.linalg.eigh"),
        ("np.random.rand()", "fa.rng"),
        ("np.cumulative_sum(x)", "np.cumsum"),
        ("np.logaddexp2(x, x)", "np.logaddexp"),
        ("np.meshgrid(x, x)", "Broadcast"),
    ],
)
def test_a_missing_function_names_the_nearest(call, words):
    with pytest.raises(fa.CompileError, match=words):
        kernel_of("x", f"x[0] = {call}").launch(1, np.ones(3))
