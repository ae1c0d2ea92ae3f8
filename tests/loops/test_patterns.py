"""Each kind of loop takes the way that it should, and gives what the plain function gives."""
# ruff: noqa: E501

import numpy as np
import pytest

import fetchadd as fa
from tests.support.loops import assert_like_python, data, share_everything

PARALLEL = {
    "map": "for i in range(n):\n    out[i] = 2 * x[i] + i",
    "nest": "for i in range(1, len(m) - 1):\n    for j in range(1, m.shape[1]):\n        w[i, j] = m[i - 1, j] + m[i + 1, j - 1]",
    "ndindex": "for i, j in np.ndindex(m.shape):\n    w[i, j] = m[i, j] * j",
    "product": "for i, j in itertools.product(range(len(m)), range(3)):\n    w[i, j] = m[i, j] * j",
    "iterators": "for i, (a, b) in enumerate(zip(x, reversed(k))):\n    out[i] = a * b",
    "backwards": "for i in range(n - 1, 3, -2):\n    out[i] += x[i - 1]\nreturn i",
    "rows": "for i, row in enumerate(m):\n    for e in row:\n        out[i] += e",
    "histogram": "for b, e in zip(k, x):\n    h[b] += 1\n    out[b] = max(out[b], e)",
    "flag in an array": "for i in range(n):\n    if x[i] > 3:\n        h[k[i]] = 1",
    "sum": "t = 0\nfor e in x:\n    t += e\nreturn t",
    "sums": "t, c, p = 0.0, 0, 1\nfor i in range(len(m)):\n    for j in range(i % 5):\n        if m[i, j] > 0:\n            t = t + m[i, j] - 1\n            c += 1\n    p *= k[i] | 1\nreturn t, c, p",
    "narrow sums": "t, c = 0.0, 0\nfor i in range(n):\n    t += y[i]\n    c += q[i]\nreturn t, c",
    "constant count": "t = 0.5\nfor i in range(90):\n    t += x[i]\nreturn t, i",
    "complex sum": "z = 0j\nfor i in range(n):\n    z += complex(x[i], i)\nreturn z",
    "extremes": "lo, hi, top = np.inf, -np.inf, 0\nfor e in x:\n    lo = min(lo, e)\n    hi = np.maximum(hi, e)\n    top = max(top, abs(e))\nreturn lo, hi, top",
    "extremes with NaN": "lo, hi = 0.0, 0.0\nfor e in holes:\n    lo = min(e, lo)\n    hi = max(hi, e)\nreturn lo, hi",
    "or": "found, every = False, True\nfor e in x:\n    found = found or e > 8\n    every = every and e > -20\nreturn found, every",
    "or that would fail later": "found = False\nfor i in range(n):\n    found = found or x[i * i] > -5\nreturn found",
    "argmin": "best, at = np.inf, -1\nfor i in range(n):\n    d = abs(x[i] - 3)\n    if d < best:\n        best, at = d, i\nreturn best, at",
    "last argmax": "best, at = x[0], None\nfor i in range(n):\n    if k[i] > 2 and x[i] >= best:\n        best = x[i]\n        at = (i, k[i])\nreturn best, at",
    "argmin of integers": "best, at = np.inf, -1\nfor i in range(n):\n    if k[i] < best:\n        best, at = k[i], i\nreturn best, at",
    "closest pair": "best = 1e9\nfor i in range(40):\n    for j in range(i):\n        d = abs(y[i] - y[j] - 0.5)\n        if d < best:\n            best, a, b = d, i, j\n        out[i] += d\nreturn best, a, b",
    "first": "first = -1\nfor i in range(n):\n    if x[i] > 7:\n        if first < 0:\n            first = i\nreturn first",
    "last": "for i in range(n):\n    if k[i] == 3:\n        last = x[i]\n    changed = i\nreturn last, changed",
    "compaction": "c = 0\nfor i in range(n):\n    if x[i] > 0:\n        out[c] = x[i]\n        c += 1\nreturn c",
    "pairs": "c = -1\nfor i in range(20):\n    for j in range(3):\n        if m[i, j] > 3:\n            c += 1\n            w[c] = m[j]\n    order[i] = c",
    "rows before their step": "c = 0\nfor i in range(len(m)):\n    if x[i] > 0:\n        w[c] = m[i]\n        c += 1\nreturn c",
    "nearest centre": "for i in range(len(m)):\n    best, b = np.inf, -1\n    for j in range(8):\n        if abs(x[j] - y[i]) < best:\n            best, b = abs(x[j] - y[i]), j\n    w[b] += m[i]\n    out[b] += 1",
    "an index that moves on": "for i in range(n):\n    b = 0\n    for j in range(3):\n        out[b] += 1\n        if x[i] > j:\n            b += k[i]\n        out[b] += x[i]",
    "two at a time": "c = 0\nfor i in range(n // 2):\n    if k[i] > 4:\n        out[c], out[c + 1] = i, x[i]\n        c += 2\nreturn c",
    "counting sort": "for i in range(n):\n    order[start[k[i]]] = i\n    start[k[i]] += 1",
    "spelt counting sort": "for i, b in enumerate(k):\n    p = start[b]\n    order[p] = i\n    start[b] = p + 1",
    "counting sort from the end": "end = start[1:].copy()\nfor i in reversed(range(n)):\n    end[k[i]] -= 1\n    order[end[k[i]]] = i\nreturn end",
    "ranks": "for i in range(n):\n    order[i] = h[k[i]]\n    h[k[i]] += 1",
    "running sum": "s = 0\nfor i in range(n):\n    s += x[i]\n    out[i] = s",
    "running sum in place": "s = 5\nfor i in range(n):\n    c = k[i]\n    k[i] = s\n    s += c\nreturn s",
    "scratch": "for i in range(len(m)):\n    row = np.zeros(n)\n    row[k[i]] = 1\n    out[i] = row @ x",
    "row in place": "acc = np.zeros(m.shape[1])\nfor row in m:\n    acc += row\nreturn acc",
    "sparse rows": "for b in range(len(start) - 1):\n    for p in range(start[b], start[b + 1]):\n        out[p] = x[p] - b",
}
BY_ROWS = {
    "scatter": "for i in range(n):\n    out[k[i]] = x[i]",
    "depth buffer": "for i in range(n):\n    if x[i] < out[k[i]]:\n        out[k[i]] = x[i]\n        order[k[i]] = i",
    "decay": "for i in range(n):\n    out[k[i]] = out[k[i]] / 2 + x[i]",
}
IN_ORDER = {
    "recurrence": "for i in range(1, n):\n    x[i] = x[i - 1] / 2 + y[i]",
    "filter": "s = 0.0\nfor i in range(n):\n    s = s / 2 + x[i]\n    out[i] = s\nreturn s",
    "previous": "for i in range(n):\n    if i:\n        out[i] = x[i] - before\n    before = x[i]",
    "reset": "s = 0\nfor i in range(n):\n    s += k[i]\n    if x[i] > 5:\n        s = 0\nreturn s",
    "elif": "lo = hi = 0.0\nfor e in x:\n    if e < lo:\n        lo = e\n    elif e > hi:\n        hi = e\nreturn lo, hi",
    "records": "best = -9\nfor i in range(n):\n    if x[i] > best:\n        best = x[i]\n        h[0] += 1",
    "break": "for i in range(n):\n    out[i] = 1\n    if x[i] > 8:\n        break\nelse:\n    return 'none'\nreturn i",
    "else": "for i in range(n):\n    if x[i] > 80:\n        break\nelse:\n    return 'none', i",
    "return": "for i in range(len(m)):\n    for j in range(m.shape[1]):\n        if m[i, j] > 8:\n            return {'at': (i, j), 'row': list(m[i])}\nreturn None",
    "while": "i = steps = 0\nwhile i < n:\n    i += k[i] + 1\n    steps += 1\nreturn i, steps",
    "branchless": "c = 0\nfor i in range(n):\n    out[c] = x[i]\n    c += int(x[i] > 0)\nreturn c",
    "steps in a loop of their own": "c = 0\nfor i in range(20):\n    c += 1\n    for j in range(k[i] % 3):\n        out[c] = i\n        c += 1\n        out[c + 1] = j",
    "compaction in place": "c = 0\nfor i in range(n):\n    if x[i] > 0:\n        x[c] = x[i]\n        c += 1\nreturn c",
    "from the end": "c = -5\nfor i in range(n):\n    out[c] = x[i]\n    c += 1",
    "bad cursors": "for i in range(n):\n    order[h[k[i]]] = i\n    h[k[i]] += 1",
    "overlap": "a, b = x[1:], x[:-1]\nfor i in range(n - 1):\n    a[i] = b[i] + 1",
    "swap": "a, b = x, out\nfor t in range(3):\n    for i in range(1, n):\n        b[i] = a[i - 1] + 1\n    a, b = b, a\nreturn a is out",
    "vector": "p = m[0]\nfor i in range(n):\n    p = p / 2 + m[k[i]]\nreturn p",
    "mixed updates": "for i in range(n):\n    h[k[i]] += 1\n    h[k[n - 1 - i]] ^= 5",
}


@pytest.fixture(autouse=True)
def shared(monkeypatch):
    share_everything(monkeypatch)


@pytest.mark.sampled(4)
@pytest.mark.parametrize("name", PARALLEL)
def test_in_parallel(name, device):
    text = assert_like_python(PARALLEL[name], data(), device=device)
    assert "in parallel" in text and "in order," not in text and "in Python" not in text, text


@pytest.mark.sampled(3)
@pytest.mark.parametrize("name", BY_ROWS)
def test_by_rows(name, device):
    text = assert_like_python(BY_ROWS[name], data(), device=device)
    assert "in Python" not in text and (device.name != "cpu" or "rows in order" in text), text


@pytest.mark.sampled(3)
@pytest.mark.parametrize("name", IN_ORDER)
def test_in_order(name, device):
    assert "compiled, in order" in (text := assert_like_python(IN_ORDER[name], data(), device=device)), text


@pytest.mark.parametrize("size", [0, 1, 2, 5])
def test_few_rounds(size):
    body = "t, best, at = 0, np.inf, None\nfor i in range(n):\n    t += y[i]\n    if x[i] < best:\n        best, at = x[i], i\nreturn t, best, at"
    assert_like_python(body, data() | {"n": size})


def test_the_reason_names_both_accesses():
    text = assert_like_python("for i in range(1, n):\n    e = x[i - 1]\n    x[i] = e + 1", data())
    assert "line 3 reads an element of 'x' that line 4 may write in another round" in text


def test_a_nest_is_one_launch_unless_its_rows_are_sums():
    assert f"over {len(data()['m']) - 2} x 5 rounds" in assert_like_python(PARALLEL["nest"], data())
    assert " x " not in assert_like_python(PARALLEL["rows"], data())


def test_the_same_function_on_arguments_that_overlap_or_not():
    @fa.parallel
    def shift(a, b, by):
        for i in range(50):
            a[i + by] = b[i] + 1

    for by in (0, 50, 1, 0, 49, 60):
        for overlaps in (False, True):
            found, expected = (np.arange(120.0) for _ in range(2))
            shift(found, found if overlaps else found.copy(), by)
            shift.__wrapped__(expected, expected if overlaps else expected.copy(), by)
            assert found.tolist() == expected.tolist()
