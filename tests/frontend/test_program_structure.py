"""Generators, lists, objects, patterns and names with no value, against the same code in plain Python."""
# ruff: noqa: E501

import collections
import dataclasses
import heapq
import itertools
import logging
import sys

import numpy as np
import pytest

import fetchadd as fa
from tests.support import tools
from tests.support.oracle import assert_agrees
from tests.support.programs import define, kernel_of, run_python

HELPERS = define(
    """
def near(x, i, radius):
    for j in range(len(x)):
        if j == i:
            continue
        if abs(x[j] - x[i]) < radius:
            yield j, x[j] - x[i]

def counted(n):
    yield -1
    while n > 0:
        if n == 5:
            return
        yield n
        n -= 2
    yield from (7, 8)

def twice(items):
    for item in items:
        yield item
        yield from counted(item)

def stepped(state):
    while True:
        state[0] += 1
        yield state[0]

def first_above(x, level):
    for j, d in near(x, 0, 9):
        if d > level:
            return j
    return None

@dataclasses.dataclass
class Hit:
    t: float = np.inf
    at: int = -1

@dataclasses.dataclass
class Body:
    place: object
    speed: object
    steps: int = 0
    trail: list = dataclasses.field(default_factory=list)

    def move(self, dt):
        self.speed = self.speed * 0.9
        self.place += dt * self.speed
        self.steps += 1
        self.trail.append(self.place[0])

class Stats:
    LIMIT = 3

    def __init__(self, start):
        self.count, self.mean, self.best = 0, start, None

    def add(self, value):
        if self.count < self.LIMIT:
            self.count += 1
            self.mean += (value - self.mean) / self.count
            if self.best is None or value > self.best:
                self.best = value

    @property
    def double(self):
        return 2 * self.mean

Point = collections.namedtuple("Point", "x y")
TABLE, LONG, SHORT, SETTINGS = np.arange(900.0).reshape(300, 3), [k * k for k in range(1000)], [0.1, 2], {"gain": 3, "log": {1}}
""",
    collections=collections,
    dataclasses=dataclasses,
    heapq=heapq,
    itertools=itertools,
)
PROGRAMS = {
    "generator": "n = 0\nfor j, d in near(x, i, 1):\n    if d < -0.8:\n        continue\n    n += 1\n    out[i, 0] += d * j\n    if n == 3:\n        break\nelse:\n    out[i, 2] = 1\nout[i, 1] = n",
    "generators nest": "t = 0\nfor a in twice(counted(i)):\n    for n, b in enumerate(counted(a)):\n        t = t * 0.5 + b * n\nout[i, 0] = t",
    "generators are folded": "g = near(x, i, 1)\nout[i] = sum(d for _, d in g), max(counted(i)), len(list(counted(i))), sum(a * b for a, b in zip(x, counted(i)))",
    "zip stops in time": "for _, e in zip(range(i), stepped(out[i])):\n    out[i, 1] += e\nfor e, j in zip(stepped(out[i, 2:]), reversed(range(i))):\n    out[i, 3] += e * j",
    "zip reads in turn": "y = x.copy()\nfor (j, d), (k, e) in zip(near(y, 0, 99), enumerate(y)):\n    y[j] = d + e\nout[i] = y[4:]",
    "zip of generators": "for a, b, c in zip(stepped(out[i]), counted(i), near(x, i, 1)):\n    out[i, 1] += a * b + c[1]",
    "del": "a = [3, 1, i, 4, 5]\ndel a[i % 3], a[-1]\nout[i] = a[0], a[1], a[2], len(a)",
    "none": "j = first_above(x, x[i])\nout[i, 0] = -1 if j is None else x[j]\nif j:\n    out[i, 1] = j",
    "return from an else": "for j in range(i):\n    if x[j] > 0.5:\n        break\nelse:\n    return\nout[i, 0] = 1",
    "product": "for a, b, c in itertools.product((-1, 1), range(i), x[:2]):\n    out[i, 0] = out[i, 0] / 2 + a * b + c\nfor p in itertools.product(range(3), repeat=2):\n    out[i, 1] += p[0] ** p[1]",
    "match": "match i:\n    case 0 | 1:\n        r = 5\n    case n if n % 2:\n        r = n\n    case _:\n        r = -1.5\nmatch (i % 2, Point(i, 2)):\n    case (0, Point(2, y)):\n        r += y\n    case (a, *_):\n        r -= a\nout[i, 0] = r",
    "after the loop": "for j in range(i + 1):\n    last = x[j : j + 2] * 2\n    if j % 2 == 0:\n        even, row = x[j], out[j % 1 + i]\nout[i] = j, even, last[0], row[0]",
    "from the round before": "for j in range(i):\n    if j:\n        out[i, 0] += x[j] - before\n    before = x[j]",
    "stack": "stack, n = [(0, 0.5)], 0\nwhile stack:\n    node, w = stack.pop()\n    n += node * w\n    for child in (2 * node + 1, 2 * node + 2):\n        if child < 3 * i:\n            stack.append((child, w * x[child % 8]))\nout[i, 0] = n",
    "read before it is filled": "s = []\nfor j in range(8):\n    while s and s[-1][0] > x[j] * i:\n        s.pop()\n    s.append((x[j], j))\nout[i, :2] = len(s), s[0][1]",
    "methods": "a = [3, 1]\na += [i]\na.extend(range(i))\na.insert(1, 9)\na.remove(1)\na[0] -= a.pop(-2)\na.reverse()\nb = a[1:] + [5]\nb.sort(reverse=True)\nout[i] = a.index(9 if 9 in a else a[0]), a.count(0), b[0], np.mean(a)",
    "levels": "front, n = [i], 0\nwhile front:\n    following = []\n    for u in front:\n        n += u\n        if u < 9:\n            following += [u + 3, u + 4]\n    front = following\nout[i, 0] = n",
    "queues": "q, h, seen = collections.deque([i]), [], [False] * (i + 9)\nwhile q:\n    u = q.popleft()\n    if u < len(seen) and not seen[u]:\n        seen[u] = True\n        heapq.heappush(h, (x[u % 8], u))\n        q.append(u + 2)\n        q.appendleft(u + 3)\nout[i] = heapq.heappop(h)[1], heapq.heappop(h)[1], h[0][0], sum(seen)",
    "list of arrays": "ps = [x[:2] * k for k in range(i + 1)]\nps.append(x[2:4] + 0)\nout[i, :2] = np.array(ps).sum(0) + ps[-1]",
    "best structure": "best = Hit()\nfor j in range(i):\n    hit = Hit(at=j)\n    hit.t = x[j]\n    if hit.t < best.t:\n        best = hit\nout[i, :2] = best.t, best.at",
    "changed structure": "b = Body(x[:2].copy(), np.ones(2))\nfor _ in range(i):\n    b.move(0.5)\nout[i] = *b.place, b.steps, sum(b.trail)",
    "plain class": "s = Stats(0)\nfor e in x[:i]:\n    s.add(e)\nout[i, :3] = s.count, s.double, 9 if s.best is None else s.best",
    "dict": "d = {'a': 0, 'b': x[i]}\nfor e in x[:i]:\n    d['a'] += e\nout[i, :3] = d['a'], d.get('c', d['b']), Point(1, 2)._replace(y=i).y",
    "globals": "out[i] = TABLE[i * 9].sum(), LONG[-i] * np.float32(0.1), SHORT[i % 2], SETTINGS['gain']",
    "types": "out[i] = isinstance(x, np.ndarray), isinstance(i, int), isinstance(x[i], float), (i, 1) < (2, 2)",
}


@pytest.mark.sampled(3)
@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name, device):
    assert_agrees(
        PROGRAMS[name], 7, device, 1e-9, HELPERS, out=np.zeros((7, 4)), x=np.random.default_rng(0).normal(size=8)
    )


@pytest.mark.parametrize(
    ("body", "error", "words"),
    [
        ("if i:\n    r = 1\nx[i] = r", UnboundLocalError, "'r' has no value"),
        ("for j in range(i):\n    pass\nx[i] = j", UnboundLocalError, "'j' has no value"),
        ("r = 1 if i else None\nx[i] = r + 1", TypeError, "this is None"),
        ("s = []\nx[i] = s.pop()", IndexError, "pop from an empty list"),
        ("s = [1]\ns.append(2)\nx[i] = s[i + 2]", IndexError, "out of range for this list"),
        ("s = []\nwhile True:\n    s.append(i)", MemoryError, "has reached the limit"),
        ("x[i] = min(e for e in x if e)", ValueError, "is empty"),
    ],
)
@pytest.mark.parametrize("device", ["cpu", "cuda-stand-in"], indirect=True)
def test_faults(body, error, words, device):
    with pytest.raises(error, match=words):
        kernel_of("x", body).launch(1, np.zeros(1), device=device)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("g = (e for e in x)\nx[0] = sum(g) + sum(g)", "only once"),
        ("g = zip(x, x)\nfor _ in range(i):\n    for a, b in g:\n        x[0] = a", "only once"),
        ("a = b = [1]\na.append(2)\nfor _ in range(i):\n    b.append(1)\n    x[0] = len(a)\n    a = [3]", "may share"),
        ("p = x[:2] + 0\ns = []\ns.append(p)\np[0] = 1\nx[0] = s[0][0]", "may share"),
        ("s = []\ns.append(x[:2] + 0)\ns[0][0] = 1", "item of a list"),
        ("s = [1]\ns.append((1, 2))", "differ in their form"),
        ("for a, b in zip((e for e in x), (e for e in x[::-1])):\n    x[0] = a + b", "is written meanwhile"),
        ("def g():\n    x[0] += 1\n    yield x[0]\nfor a, b in zip(g(), g()):\n    x[1] = a - b", "cannot change"),
        ("np.ascontiguousarray(x[::-1])[0] = 1", "may share"),
        ("np.add(x, 0.5, out=x.astype(int))", "cannot take in place"),
        ("t = [[0] * i for _ in range(i)]", "For a table"),
        ("yield 1", "a kernel that yields"),
    ],
)
def test_what_cannot_be_kept_is_refused(body, words):
    with pytest.raises(fa.CompileError, match=words):
        kernel_of("x", body).launch(1, np.zeros(2))


class Simulation:
    def __init__(self):
        self.x, self.dt, self.options = np.arange(4.0), 0.5, {"gain": 2, "files": [sys.stdout]}
        self.log, self.history, self.me = logging.getLogger("simulation"), ["a", None], self

    def force(self, i):
        return self.options["gain"] * self.x[i]

    @fa.kernel
    def step(self, extra=0):
        self.x[fa.global_id()] += self.dt * self.force(fa.global_id()) + extra

    @fa.kernel
    def retime(self):
        self.dt = 1

    @fa.kernel
    def recall(self):
        self.x[0] = self.history[0]


def test_kernels_are_methods_of_plain_objects(device):
    simulation = Simulation()
    simulation.step.launch(4, device=device)
    simulation.dt, simulation.options["gain"] = 1.0, 3
    simulation.step.launch(4, extra=1, device=device)
    assert simulation.x.tolist() == [1, 9, 17, 25]


def test_an_argument_is_neither_changed_nor_misread():
    assert "4 work-items" in Simulation().step.explain(4) and not Simulation().step.check(4)
    with pytest.raises(fa.CompileError, match="belongs to an argument"):
        Simulation().retime.launch(1)
    with pytest.raises(fa.CompileError, match=r"self\.history"):
        Simulation().recall.launch(1)


def test_large_globals_are_read_afresh():
    names = define("@fa.kernel\ndef read(a):\n    a[:] = TABLE[7], ITEMS[7]", TABLE=np.ones(999), ITEMS=[1] * 999)
    for value in (2, 3):
        names["TABLE"][7] = names["ITEMS"][7] = value
        names["read"].launch(1, out := np.zeros(2))
        assert out.tolist() == [value, value]
    with pytest.raises(ValueError, match="'a' overlaps 'TABLE'"):
        names["read"].launch(1, names["TABLE"][6:8])


def test_numba_spellings():
    numba = tools.module("numba")
    names = define(
        """
        @numba.vectorize(["float32(float32, float32)"])
        def mix(a, b):
            return a * 0.1 + b

        @numba.vectorize
        def halve(a):
            return a // 2
        """,
        numba=numba,
    )
    body = "for k in numba.prange(3):\n    out[i, k] += numba.float32(0.1) * halve(k + 5)\nout[i] += mix(x[i], x[0, 0])"
    assert_agrees(body, 2, None, 1e-12, names, out=np.zeros((2, 3)), x=np.full((2, 3), 0.3, np.float32))


CELL = "import fetchadd as fa, numpy as np\n@fa.kernel\ndef k(a):\n    a[0] += 2\n\na = np.zeros(1); k.launch(21, a); print(a)"


def test_source_from_the_command_line():
    assert "[42.]" in run_python("-c", CELL, "an argument")


def test_source_from_a_timed_cell(tmp_path):
    tools.module("IPython")
    program = f"from IPython import InteractiveShell\nInteractiveShell.instance().run_cell({'%%time' + chr(10) + CELL!r}, True)"
    assert "[42.]" in run_python("-c", program, IPYTHONDIR=tmp_path)
