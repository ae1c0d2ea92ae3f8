"""The functions that are written in the kernel language, on short rows, long ones and those of a run-time length."""
# ruff: noqa: E501

import bisect
import collections
import functools
import heapq
import itertools
import operator
import warnings

import numpy as np
import pytest
import scipy.special

import fetchadd as fa
from fetchadd._functions import table
from tests.support import tools
from tests.support.oracle import assert_agrees
from tests.support.programs import kernel_of

NAMES = {"sp": scipy.special, "itertools": itertools, "heapq": heapq, "bisect": bisect, "deque": collections.deque}
NAMES |= {"functools": functools, "operator": operator, "windows": np.lib.stride_tricks.sliding_window_view}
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
np.cov(m); np.cov(a); np.cov(m.T, rowvar=False, bias=True); np.cov(z, a, ddof=2); np.corrcoef(a, k); np.corrcoef(m); np.polyfit(a, m[0], 2); np.polyfit(a, m.T, 1, w=abs(k) + 1); np.vander(k, 3)
np.histogram(a)[0]; np.histogram(a, 4)[1]; np.histogram(h, 5, (-1, 1), True)[0]; np.histogram(k, [-3, 0, 1, 3], weights=a)[0]; np.histogram(k, 8, (-4, 4))[0]; np.histogram(a * 0, 3)[1]; np.histogram(m, i + 1)[0]
np.gradient(a); np.gradient(k, 0.5); np.gradient(m, 2)[0]; np.gradient(m, np.sort(a), axis=1); np.gradient(h); np.unwrap(a * 4); np.unwrap(m, axis=0, period=1.0); np.logspace(0, i, len(a))
np.fft.fft(a); np.fft.ifft(z); np.fft.rfft(k); np.fft.irfft(z); np.fft.irfft(z, 7, norm="ortho"); np.fft.fft(m, 4, 0, "forward"); np.fft.ifft2(np.fft.fft2(m) * 2); np.fft.rfft(a[:4].astype(np.float32))
np.fft.fftfreq(len(a), 0.1); np.fft.rfftfreq(len(a)); np.fft.fftshift(m); np.fft.ifftshift(a); np.hanning(len(a)); np.hamming(i); np.blackman(6); np.bartlett(len(a)); np.correlate(a, a, "full"); np.correlate(z[:4], z, "same"); np.correlate(a, k[:2], "same"); np.correlate(k[:2], a)
np.pad(k, 2); np.pad(m[1:], ((1, 0), (i, 2)), constant_values=((1, 2), (3, 4))); np.pad(a, (0, 3), "edge"); np.pad(a, 11, "reflect"); np.pad(a, 11, "symmetric"); np.pad(k, [i, 7], "wrap"); np.r_[0, k, 1]; np.r_[a, k[0]]; np.c_[a, k]
np.delete(a, i); np.delete(m, -1, 0); np.delete(a, [0, -2]); np.delete(a, k > 0); np.delete(a, slice(1, None, 2)); np.rot90(m); np.rot90(m, -1); np.rot90(m, 2); np.meshgrid(a, [1, 2])[0]; np.meshgrid(a, k[:2], indexing="ij")[1]
m[np.triu_indices(3, 1)]; np.tril_indices(i + 2, 0, 3); m[np.diag_indices(3)]; m[np.ix_([2, 0], k > 0)]; np.take_along_axis(m, m.argsort(0), 0); np.lexsort((a, k)); np.lexsort((-a, h, k > 0)); np.lexsort(m.round())
np.kron([1, 2], a); np.kron(m[:2, :2], k[:3]); np.subtract.outer(a, k[:2]); np.tensordot(m, m); np.tensordot(m, a, 1); np.tensordot(m, m, ([1], [1])); np.maximum.reduce(m); np.logical_or.reduce((a > 0, k > 0)); np.add.accumulate(m)
windows(a, 3).mean(1); windows(m, (2, i + 1)).max((2, 3)); windows(k, 2, 0)[1]; np.ascontiguousarray(m.T); np.ascontiguousarray(k, float); np.ascontiguousarray([i, 2])
functools.reduce(operator.mul, a[:9]); functools.reduce(max, k, -9); list(itertools.accumulate(a)); list(itertools.accumulate(k, operator.xor, initial=k[0])); list(itertools.islice(itertools.count(i, 2), 1, 8, 3)); sum(itertools.takewhile(lambda e: e < 1, a)); sum(itertools.repeat(a[0], i + 1)); max(zip(k, a), key=operator.itemgetter(1))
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


@pytest.mark.parametrize("line", LINES, ids=lambda line: line[0])
@pytest.mark.slow
def test_functions_of_rows(line):
    """Unless all tests are asked for, the lines take the kinds of width in turns."""
    for kind in WIDTHS if tools.FULL else [list(WIDTHS)[LINES.index(line) % len(WIDTHS)]]:
        _assert_line_agrees(line, kind, "cpu")


@pytest.mark.parametrize("line", LINES, ids=lambda line: line[0])
@pytest.mark.sampled(12)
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
    "out": "np.multiply(a, 2, out=a)\nnp.add(a[:-1], 1, a[1:])\nnp.clip(m, -1, 1, out=m)[0] += 1\nh[:] = np.divide(a, k, out=np.zeros_like(a), where=k != 0)",
    "contiguous": "u = a.copy()\nnp.ascontiguousarray(u)[0] = 5\nnp.ascontiguousarray(A[i])[1] = 6\nh[:] = u",
    "a diagonal": "np.fill_diagonal(m, 7)\nnp.fill_diagonal(m[:, 1:], k[:2])\nd = np.outer(a[:4], a[:4])\nnp.fill_diagonal(d, np.inf)\nh[:4] = d.min(0)",
    "windows follow their array": "w = windows(a, 3)\na[1] = 9\na[2:] = w.sum(1)\na[1:-1] = w[:, 0]",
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
        ("x[0] = np.delete(x, k[i]).sum()", IndexError, "2000000 is out of range"),
        ("x[0] = np.take_along_axis(x, k, 0).sum()", IndexError, "2000000 is out of range"),
        ("x[0] = np.lib.stride_tricks.sliding_window_view(x, k[i]).sum()", ValueError, "longer than the array"),
        ("x[0] = np.pad(x, -k[i]).sum()", ValueError, "cannot be negative"),
        ("x[0] = np.histogram(x * np.nan)[0][0]", ValueError, "a finite range"),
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
        ("np.insert(x, 0, 1)", "np.concatenate"),
    ],
)
def test_a_missing_function_names_the_nearest(call, words):
    with pytest.raises(fa.CompileError, match=words):
        kernel_of("x", f"x[0] = {call}").launch(1, np.ones(3))
