"""The function around the loops stays an ordinary one."""
# ruff: noqa: E501

import math
import pickle
import traceback
import warnings

import numpy as np
import pytest

import fetchadd as fa
from fetchadd._loops import loop, ways
from tests.support import tools
from tests.support.loops import assert_like_python, data, function_of, share_everything
from tests.support.programs import define


@pytest.fixture(autouse=True)
def shared(monkeypatch):
    share_everything(monkeypatch)


@fa.parallel
def pagerank(start, neighbour, rounds=3, *, damping=0.85):
    """Its docstring."""
    rank = np.ones(len(start) - 1)
    for _ in range(rounds):
        new = np.full(len(rank), 1 - damping)
        for u in range(len(rank)):
            for v in neighbour[start[u] : start[u + 1]]:
                new[v] += damping * rank[u] / (start[u + 1] - start[u])
        rank = new
    return rank


def test_steps_stay_in_python():
    start, neighbour = data()["start"], data()["k"]
    np.testing.assert_allclose(
        pagerank(start, neighbour, damping=0.5), pagerank.__wrapped__(start, neighbour, damping=0.5)
    )
    outer, inner = pagerank.explain(start, neighbour).split("for u in")
    assert "in Python" in outer and "in parallel" in inner
    assert pagerank.__doc__ == "Its docstring." and pickle.loads(pickle.dumps(pagerank)) is pagerank


def test_long_steps_are_launches_and_brief_ones_are_compiled(monkeypatch):
    body = "for t in range(4):\n    for i in range(1, n):\n        out[i] = x[i - 1]\n    for i in range(n):\n        x[i] += out[i]"
    assert assert_like_python(body, data()).count("line ") == 3
    monkeypatch.setattr(ways, "LEAST_LAUNCH", 100)
    assert (text := assert_like_python(body, data())).count("in parallel") == 2 and "its rounds are launches" in text


@pytest.mark.parametrize("head", ["for t in range(5):", "t = 0\nwhile (t := t + 1) < 6:"])
def test_steps_that_swap_their_arrays(monkeypatch, head):
    body = head + "\n    for i in range(1, len(x)):\n        out[i] = x[i - 1] + t\n    x, out = out, x\nreturn x"
    assert "in parallel" not in assert_like_python(body, data())
    monkeypatch.setattr(ways, "LEAST_LAUNCH", 1000)
    assert "in parallel" in assert_like_python(body, data())


COMPILED = {
    "tuples and strings": "shape, mode = m.shape, 'a'\nfor i in range(n):\n    out[i] = len(shape + (1,)) + y[i] * shape[0] + (mode == 'a')",
    "lists": "c, pairs = [0.5, 2.0] * 99, [(0, 1), (2, 3.5)]\nfor i in range(n):\n    for a, b in pairs:\n        y[i] += c[i] * a + b",
    "closures": "def f(v, by=n):\n    return v * x[0] + by\ng = lambda v: f(v) + 1\nfor i in range(n):\n    out[i] = g(i)",
    "imports": "import math as mm\nfor i in range(n):\n    out[i] = mm.floor(x[i] / 2)",
    "a range": "rows = range(3, n, 2)\nfor i in rows:\n    out[i] = len(rows)",
    "an iterable with an effect": "calls = []\nfor i in range(len(calls.append(1) or x)):\n    out[i] = 1\nreturn len(calls)",
    "stale temporaries": "e = m\nfor i in range(n):\n    e = x[i]\n    out[i] = e",
    "never assigned": "for i in range(n):\n    if x[i] > 99:\n        at = i\nreturn at",
    "read by a later function": "for i in range(n):\n    out[i] = 1\nreturn [i for _ in range(2)][0], sum(i for _ in 'ab')",
    "under with and try": "with np.errstate(all='ignore'):\n    try:\n        t = 0\n        for e in x:\n            t += e\n    finally:\n        h[0] = 1\nreturn t",
}
IN_PYTHON = {
    "appends": "kept = []\nfor e in x:\n    if e > 0:\n        kept.append(e)\nreturn kept",
    "changes a list": "counts = [0] * 8\nfor b in k:\n    counts[b] += 0.5\nreturn counts",
    "counts in a dict": "counts = {}\nfor b in k:\n    counts[b] = counts.get(b, 0) + 1\nreturn counts",
    "draws": "rng = np.random.default_rng(0)\nfor i in range(n):\n    out[i] = rng.random()",
    "keeps a view": "for i in range(5):\n    row = m[i]\nrow[0] = 77",
    "late binding": "f = lambda: i\nfor i in range(n):\n    out[i] = f()",
    "goes on after an error": "t = 0\ntry:\n    for i in range(n + 1):\n        t += x[i]\nexcept IndexError:\n    pass\nreturn t",
    "an iterator": "items = iter(range(n))\nfor i in items:\n    out[i] = 1\nreturn len(list(items))",
    "huge": "big = 2 ** 70 + n\nfor i in range(n):\n    order[i] = big % (i + 1)",
    "masked": "a = np.ma.masked_less(x, 0)\nfor i in range(n):\n    out[i] = a[i] is np.ma.masked",
    "read-only": "x.flags.writeable = False\nfor i in range(n):\n    if i < 0:\n        x[i] = 0",
}


@pytest.mark.parametrize("name", COMPILED)
def test_what_is_compiled(name):
    assert "in Python" not in assert_like_python(COMPILED[name], data())


@pytest.mark.parametrize("name", IN_PYTHON)
def test_what_stays_in_python(name):
    assert "in Python" in assert_like_python(IN_PYTHON[name], data())


def test_a_series_keeps_its_labels():
    series = tools.module("pandas").Series([1.0, 2, 3], [2, 0, 1])
    assert "is a Series" in assert_like_python(
        "for i in range(3):\n    out[i] = s[i]", {"out": np.zeros(3), "s": series}
    )


def test_a_new_closure_is_not_compiled_for(monkeypatch):
    function = fa.parallel(function_of(COMPILED["closures"], data()))
    function(**data())
    monkeypatch.setattr(loop.Body, "_candidates", None)
    function(**data(1))


class Base:
    def gain(self):
        return 2


class Model(Base):
    def __init__(self):
        self.x, self.__by, self.shape = np.arange(9.0), 3, (9,)

    @fa.parallel
    def step(self, extra=0):
        gain, total = super().gain(), 0.0
        for i in range(self.shape[0]):
            self.x[i] += gain * self.__by + extra
            total += self.x[i]
        return total


def test_methods():
    model = Model()
    assert "in parallel" in model.step.explain(extra=1) and model.x[0] == 0
    assert model.step(1) == 99 and Model.step(model) == 153


def test_globals_and_closure_variables():
    names = define(
        """
        def make(calls=0):
            @fa.parallel
            def add(n):
                global total
                nonlocal calls
                for i in range(n):
                    TABLE[i] += double(GAIN)
                    total += i
                    calls += 1
                return calls
            return add

        @fa.parallel
        def double(v):
            return 2 * v
        """,
        TABLE=np.zeros(9),
        GAIN=1,
        total=0,
    )
    add = names["make"]()
    assert "in parallel" in add.explain(9) and add(9) == 9
    names["GAIN"] = 5
    assert (add(3), names["total"], names["TABLE"][2:4].tolist()) == (12, 39, [12, 2])


def test_a_slow_loop_warns_once_at_its_line():
    @fa.parallel
    def slow(x):
        for i in range(len(x)):
            x[i] = len(str(i))

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for size in (10_000, 10_001, 10_001):
            slow(np.zeros(size))
            assert len(caught) == (size > 10_000)
    assert "'str' cannot be called" in str(caught[0].message)
    assert (caught[0].filename, caught[0].lineno) == (__file__, slow.__wrapped__.__code__.co_firstlineno + 2)


FAILING = {
    "scatter": "h[k[i]] += 1",
    "sum": "t += h[k[i]]",
    "by rows": "if x[i] < out[k[i]]:\n        out[k[i]] = x[i]",
    "counting sort": "order[h[k[i]]] = i\n    h[k[i]] += 1",
    "in place": "k[i] += 0\n    k[i] *= 1\n    if k[i] > 7:\n        raise IndexError(f'index {k[i]} is out')",
}


@pytest.mark.parametrize("name", FAILING)
def test_the_error_is_the_first_rounds(name):
    arguments = data(n=40_000)
    arguments["k"][19_999:] = 50_000 + np.arange(20_001)
    function = fa.parallel(function_of(f"t = 0\nfor i in range(n):\n    {FAILING[name]}\nreturn t", arguments))
    for _ in range(3):
        with pytest.raises(IndexError, match=r"^index 50000 is out") as caught:
            function(**arguments)
        assert "raised here" in caught.value.__notes__[0]
        assert ("example", 3) in [(each.name, each.lineno) for each in traceback.extract_tb(caught.tb)]


@pytest.mark.parametrize("code", ["math.sqrt(x[i])", "math.log(k[i])", "1.5 / (i - 9)", "int(holes[i])"])
def test_pythons_own_errors(code):
    with pytest.raises((ValueError, ZeroDivisionError)) as expected:
        function_of(body := f"for i in range(n):\n    out[i] = {code}", data())(**data())
    with pytest.raises(expected.type):
        fa.parallel(function_of(body, data()))(**data())


def test_no_error_comes_from_where_python_would_not_look():
    body = "found = False\nfor i in range(n):\n    found = found or x[i + 5] > 0\nreturn found"
    assert_like_python(body, data())
    assert "in order" in assert_like_python(body.replace("\nreturn", "\n    out[i] = 1\nreturn"), data())


def test_exact_sums():
    @fa.parallel(exact=True)
    def sums(x, k, h):
        total = 0.1
        for i in range(len(x)):
            total += x[i]
            h[k[i]] += x[i]
        return total

    x, k, h = np.random.default_rng(0).normal(size=999) * 10.0 ** (np.arange(999) % 30), np.arange(999) % 2, np.zeros(2)
    assert sums(x, k, h) == math.fsum([0.1, *x]) and h.tolist() == [math.fsum(x[::2]), math.fsum(x[1::2])]


ON_TENSORS = {
    "scatter": "out = torch.zeros(8, dtype=x.dtype)\nfor i in range(len(x)):\n    out[k[i]] += torch.sin(x[i])\nreturn (out**2).sum()",
    "sum": "t = 0.0\nfor i in range(len(x)):\n    t += x[i] ** 2 * k[i]\nreturn t * t",
    "sum into a tensor": "t = x[0] * 2\nfor e in x:\n    t = t + e.exp()\nreturn t",
    "best": "best = 99.0\nfor e in x:\n    if e * e < best:\n        best = e * e\nreturn best",
    "recurrence": "s = 0.0\nfor e in x:\n    s = s * 0.9 + e\nreturn s",
    "compaction": "out, n = torch.zeros_like(x), 0\nfor e in x:\n    if e > 0:\n        out[n] = e * n\n        n += 1\nreturn out[:n].sum()",
    "product": "p = 1.0\nfor e in x:\n    p *= 1 + e / 9\nreturn p",
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ON_TENSORS)
def test_gradients_flow_through_loops(name, dtype):
    torch = tools.module("torch")
    plain, k = function_of(ON_TENSORS[name], "xk", torch=torch), torch.arange(40) % 8
    x = torch.linspace(-1, 2, 40, dtype=getattr(torch, dtype), requires_grad=True)
    function, expected = fa.parallel(plain), plain(x, k)
    for _ in range(2):
        torch.testing.assert_close(found := function(x, k), expected, check_dtype=False)
        torch.testing.assert_close(*(torch.autograd.grad(each, x, retain_graph=True) for each in (found, expected)))
    assert "in Python" not in function.explain(x, k)
