"""Kernels whose work-items must take turns run on several threads if only rows tie them together."""

import random

import numpy as np
import pytest

import fetchadd as fa
from tests.kernel.test_updates import assert_like_python
from tests.support.strategies import force

SIZE = 2500
KEYED = [
    "j = at[i]\nc[j] += 1\nm[j] += (x[i] - m[j]) / c[j]",
    "j = at[i]\nif x[i] > m[j]:\n    m[j] = x[i]\n    c[j] = i",
    "j = at[i] // 2\nm[j] = m[j] * 0.5 + x[i]\nown[i] = m[j]",
    "j = (at[i] + i) % len(m)\nrows[j, c[j] % 3] += m[j]\nm[j] = x[i]\nc[j] += 1",
    "if x[i] < 0:\n    return\nm[at[i]] = np.sqrt(m[at[i]] + x[i])\nown[i] += m[at[i]]",
]
NOT_KEYED = [
    "j = at[i]\nm[j] = m[j - 1] + x[i]",
    "j = at[i]\nc[j] += 1\nm[j // 2] = m[j // 2] * 0.5 + c[j]",
    "j = at[i]\nm[j] = m[j] * 0.5 + x[i]\nown[i // 2] += m[j]",
    "j = at[at[i]]\nm[j] = m[j] * 0.5 + x[i]\nown[i] = m[j]",
    "j = c[at[i]] % 5\nc[at[i]] += 1\nm[j] = m[j] * 0.5 + x[i]",
    "j = at[i]\nm[j] = m[j] * 0.5 + x[i]\nshort[j] = short[j] * 0.5 + m[j]",
    "j = at[i]\nm[j] = m[j] * 0.5 + x[i]\nown[i] = m[j]\nfa.atomic.add(short, 0, m[j])",
]


def arguments(rows=40, seed=0):
    rng = np.random.default_rng(seed)
    given = {"c": np.zeros(rows, int), "m": np.zeros(rows), "rows": np.zeros((rows, 3)), "short": np.zeros(rows - 1)}
    return given | {"own": np.zeros(SIZE), "at": rng.integers(1 - rows, rows - 1, SIZE), "x": rng.normal(size=SIZE)}


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("body", KEYED + NOT_KEYED)
def test_the_order_within_each_row_is_kept(monkeypatch, body, threads):
    force(monkeypatch, "rows in order", threads)
    given = arguments()
    text = assert_like_python(body, SIZE, given).explain(SIZE, **given)
    assert ("rows in order" in text) == (body in KEYED)
    assert ("on 3 threads" in text) == (body in KEYED and threads == 3)


@pytest.mark.parametrize("seed", range(12))
def test_generated_kernels(monkeypatch, seed):
    """Some keep to one row and some do not. Either way the result must be the loop's."""
    rng = random.Random(seed)
    keys = ["j"] * 8 + ["j", "j // 2", "-1 - j", "i % 7"][: seed % 4 + 1]
    terms = ["x[i]", "m[{}]", "c[{}]", "rows[{}, 1]", "own[i]", "i"]
    targets = ["m[{}]", "rows[{}, i % 3]", "own[i]"]
    lines = [f"j = {rng.choice(['at[i]', 'at[i] % 9', 'abs(at[i]) - i % 2'])}", "c[j] += 1", "m[j] = m[j] / 2 + c[j]"]
    for _ in range(4):
        target, a, b = (rng.choice(each).format(rng.choice(keys)) for each in (targets, terms, terms))
        lines.append(rng.choice(["{} = {} / 2 - {} / 4", "if x[i] > 0:\n    {} = min({}, {})"]).format(target, a, b))
    force(monkeypatch, "rows in order", 2 + seed % 3)
    assert_like_python("\n".join(lines), SIZE, arguments(seed=seed))


def test_an_index_out_of_range_still_raises(monkeypatch):
    force(monkeypatch, "rows in order", 3)
    kernel = assert_like_python(KEYED[0], SIZE, given := arguments())
    for given["at"][SIZE // 2] in (40, -41, 1 << 62, -(1 << 63)):
        with pytest.raises(IndexError):
            kernel.launch(SIZE, **given)
    with pytest.raises(IndexError, match="'at'"):
        kernel.launch(SIZE, **arguments() | {"at": np.zeros(SIZE - 1, int)})


@pytest.mark.parametrize(("threads", "groups"), [(1, 7), (3, 7), (4, 300), (3, 40_000)])
@pytest.mark.parametrize("order", ["random", "sorted", "in runs"])
def test_reducers(monkeypatch, threads, groups, order):
    """With copies, with owners, and with both, against the atomics of the same statistics."""
    rng, names = np.random.default_rng(groups), ["len", "mean", "var", "first", "last", "argmax", "min"]
    labels, values = rng.integers(-1, groups, 5003), rng.integers(0, 50, 5003).astype(float)
    labels = {"sorted": np.sort(labels), "in runs": labels.repeat(37)[:5003]}.get(order, labels)
    expected = fa.aggregate(labels, values, names, mode="drop", exact=True)
    force(monkeypatch, "rows in order", threads)
    for chosen in (slice(None), slice(3, 4), slice(5, 7)):
        for found, right in zip(
            fa.aggregate(labels, values, names[chosen], mode="drop"), expected[chosen], strict=True
        ):
            np.testing.assert_allclose(found, right, 1e-9, 1e-9)
    assert "rows in order" in fa.explain(fa.aggregate, labels, values, names, mode="drop")
