"""Each assignment gives a name its value's type, as in Python."""

import copy
import random
import warnings

import numpy as np
import pytest

import fetchadd as fa
from tests.support.oracle import function_of, under_numpy
from tests.support.programs import define, kernel_of

pytestmark = pytest.mark.filterwarnings("error")


def run(body, keys=(0,), dtype=np.int64, device="cpu"):
    out = np.zeros(3, dtype)
    kernel_of("out, keys, floats", body).launch(1, out, np.array(keys), np.array([2.5]), device=device)
    return out.tolist()


@pytest.mark.parametrize(
    ("body", "key", "expected"),
    [
        ("key = keys[0]\nkey = np.uint64(key)\nout[0] = key % 1000", 2**62 + 123, 27),
        ("x = keys[0]\nr = x % 2\nx = x / 2\nout[0] = r", 2**60 + 1, 1),
        ("x = floats[0]\nx = int(x)\nout[x - 2] = 1", 0, 1),
        ("t = keys[0]\nout[0] = t\nt = 0.5", 18 * 10**17 + 1, 18 * 10**17 + 1),
        ("def f(k):\n    r = k % 2\n    k = k / 2\n    return r\nout[0] = f(keys[0])", 2**60 + 1, 1),
        ("x = 0.5\nif keys[0]:\n    x = keys[0]\n    out[0] = x", 2**60 + 1, 2**60 + 1),
        ("x = 0.5\nfor k in range(2):\n    x = keys[0]\n    out[0] = x\n    x = x / 2", 2**60 + 1, 2**60 + 1),
        ("x = keys\nfor k in range(2):\n    x = out\n    x[0] += 1", 0, 2),
        ("x = -1\nif keys[0] > 5:\n    x = np.uint32(keys[0])\nout[0] = x", 0, -1),
        ("a, b = 0, 1\nfor k in range(keys[0]):\n    a, b = b, a + b\nout[0] = a", 10, 55),
        ("p = 1, 2\nfor k in range(keys[0]):\n    p = p[1], p[0]\nout[0] = 10 * p[0] + p[1]", 3, 21),
        ("x = 1\nfor k in range(2):\n    y = x\n    if keys[0]:\n        x = 7\n    out[0] += y", 1, 8),
    ],
)
@pytest.mark.sampled(3)
def test_a_name_is_reused(device, body, key, expected):
    assert run(body, [key], device=device)[0] == expected


BIG = 1_700_000_000_123_456_799  # which no float holds
JOINS = [
    ("x = 0.5\nif c[i]:\n    x = t[i]\nwhole[i] = x", BIG),
    ("x = t[i] if c[i] else 0.5\nwhole[i] = x - (t[i] - 1)", BIG),
    ("x = t[i] if c[i] else 0.5\nwhole[i] = (x == t[i] - 1) + 2 * (x % 2 == 1)", BIG),
    ("def f(k):\n    if c[i]:\n        return k\n    return 0.5\nwhole[i] = round(f(t[i]))", BIG),
    ("whole[i] = max(t[i], 0.5)", BIG),
    ("whole[i] = (0.5, t[i])[int(c[i])]", BIG),
    ("best = 2**63 - 1\nfor k in range(int(c[i])):\n    best = min(best, real[i])\nwhole[i] = best", 0),
    ("real[i] = 0.3 if c[i] else np.float32(t[i])", 1),
    ("x = 0.3 if c[i] else np.float32(t[i])\nreal[i] = x * 3 + 1", 1),
    ("x = 1e300\nfor k in range(int(c[i])):\n    x = np.float32(t[i])\nreal[i] = math.sqrt(x)", 4),
    ("x = int(t[i]) if c[i] else np.float32(2)\nwhole[i] = x + 2", 2**24 + 1),
    ("x = 0.0\nif c[i]:\n    x = np.float32(t[i])\nreal[i] = 1700000050.5 + x", 1),
    ("x = 1\nif c[i]:\n    x = np.float16(t[i])\nreal[i] = x * 300 * 300", 0),
    ("x = 0\nfor k in range(int(c[i])):\n    x += np.float32(t[i])\nwhole[i] = x + 16777217", 1),
    ("x = 0.5 if c[i] else 0.3 if t[i] else np.float32(1)\nreal[i] = x + 1e9", 1),
    ("best = 0\nif c[i]:\n    best = np.uint8(t[i])\nwhole[i] = best - 1", 0),
    ("whole[i] = max(0, np.uint8(t[i] * c[i])) - 1", 0),
    ("whole[i] = min(np.uint8(t[i]), int(t[i]) + 300) + 250", 9),
    ("x = 0 if c[i] else np.uint64(t[i])\nreal[i] = x - 1\nwhole[i] = x - 1 < 0", 0),
    ("h = 7\nfor k in range(9 * c[i]):\n    h = (h * 1009 >> 1) + np.uint32(t[i])\nwhole[i] = h - 8", 77),
    ("x = 100 if c[i] else np.int8(t[i])\nwhole[i] = x * 2\nreal[i] = x * 2 / 4", 100),
]


@pytest.mark.parametrize(("body", "value"), JOINS)
@pytest.mark.sampled(3)
def test_a_join_changes_no_value(device, body, value):
    given = {"whole": np.zeros(2, int), "real": np.ones(2), "c": np.array([False, True]), "t": np.full(2, value)}
    found, function = copy.deepcopy(given), function_of(", ".join(given), body)
    with warnings.catch_warnings(action="ignore"):
        under_numpy(function, 2, **given)
    fa.kernel(function).launch(2, **found, device=device)
    assert (found["whole"].tolist(), found["real"].tolist()) == (given["whole"].tolist(), given["real"].tolist())


@pytest.mark.parametrize(
    "body",
    [
        "x = keys[0]\nif i:\n    x = np.uint64(x)\nout[0] = x",
        "x = keys[0] if not i else 0.5\nout[0] = x * 1",
        "x = int(keys[0]) if not i else np.int8(1)\nout[0] = x",
        "x = keys[:1].copy() if not i else floats.copy()\nout[0] = x[0]",
    ],
)
def test_a_join_that_cannot_keep_a_value_raises(body):
    assert run(body, [99])[0] == 99
    with pytest.raises(OverflowError, match=f"the integer {BIG} would change"):
        run(body, [BIG])


@pytest.mark.parametrize("start", ["0", "0.5", "math.inf", "math.nan", "np.int16(keys[0])", "keys[0] > 0"])
def test_a_join_takes_the_common_type(start):
    body = f"x = {start}\nfor k in range(keys[0]):\n    x = np.float32(floats[0]) + (x == x)\nout[0] = x"
    assert run(body, [2], float)[0] == 3.5


def test_a_name_keeps_its_kind_in_a_loop():
    with pytest.raises(fa.CompileError, match=r"\.py:6: 'x' cannot become 1 inside a loop"):
        run("x = out\nfor k in range(keys[0]):\n    x[0] = 1\n    x = 1")


class Writer:
    """Values stay whole and small, which every type holds, except in stretches of code with no join in them."""

    CASTS = ("np.int64", "np.int32", "np.int16", "np.float32", "np.float64", "int", "float")

    def __init__(self, seed):
        self.random, self.loops = random.Random(seed), 0
        self.choose = self.random.choice

    def block(self, depth, in_loop):
        return ["    " + line for _ in range(self.random.randint(1, 3)) for line in self.statement(depth, in_loop)]

    def statement(self, depth, in_loop):
        a, b, c = (self.choose("xyz") for _ in range(3))
        cast, condition = self.choose(self.CASTS), f"({b} + i) % 3 == {self.random.randrange(3)}"
        kind = self.choose(["assign", "assign", "large", "jump"] + ["if", "for", "while"] * (depth > 0))
        if kind == "assign":
            forms = [f"{a} = {cast}(({b} * 3 + {c}) % 101)", f"{a}, {b} = {b}, {a}", f"{a} = helper({b}, big[i])"]
            return [
                self.choose([*forms, f"{a} = {self.choose([7, 2.0, b])}", f"{a} = {b} if {condition} else {cast}({c})"])
            ]
        if kind == "large":
            wide = self.choose(["np.uint64", "np.int64", "int"])
            return [f"{a} = big[i]", f"{a} = {wide}({a})", f"out[i, 1] += int({a} % 1000)", f"{a} = {a} % 8 * 2 / 2"]
        if kind == "jump":
            return [
                f"if {condition}:",
                f"    {a} = {cast}({c})",
                f"    {self.choose(['break', 'continue']) if in_loop else 'pass'}",
            ]
        if kind == "if":
            other = self.choose([[], ["else:", *self.block(depth - 1, in_loop)]])
            return [f"if {condition}:", *self.block(depth - 1, in_loop), *other]
        self.loops += 1
        k, body = f"k{self.loops}", self.block(depth - 1, True)
        other = self.choose([[], [], ["else:", *self.block(0, in_loop)]])
        if kind == "for":
            return [f"for {self.choose([k, a])} in range({self.choose([f'int({b}) % 4', '2'])}):", *body, *other]
        return [f"{k} = int({b}) % 4", f"while {k} > 0:", f"    {k} -= 1", *body, *other]


HELPER = """
def helper(v, key):
    odd = key % 2
    key = key / 2
    v = np.int16(v)
    if v > 50:
        return np.float32(v - odd)
    return v + odd

"""


@pytest.mark.parametrize("seed", range(80))
def test_generated_kernels_agree_with_python(seed):
    writer = Writer(seed)
    body = "\n".join(line for _ in range(3) for line in writer.block(3, False))
    source = f"{HELPER}def work(i, out, big):\n    x, y, z = i, big[i] % 9, 4.0\n{body}\n"
    source += "    out[i, 0] = int(x) + 200 * int(y) + 40000 * int(z)\n"
    work, big = define(source)["work"], np.random.default_rng(seed).integers(2**61, 2**62, 40)
    expected, out = np.zeros((2, 40, 2), np.int64)
    for i in range(40):
        work(i, expected, big)
    fa.kernel(lambda out, big: work(fa.global_id(), out, big)).launch(40, out, big)
    assert out.tolist() == expected.tolist(), source


@pytest.mark.parametrize(
    ("first", "second"),
    [("0.0", "-0.0"), ("1", "1.0"), ("(1, 2)[k]", "(1.0, 2)[k]"), ("(k and 2) or 3", "k and (2 or 3)")],
)
def test_lambdas_on_one_line(first, second):
    for function in define(f"pair = (lambda k: {first}), (lambda k: {second})")["pair"]:
        out = np.zeros(2)

        @fa.kernel
        def use(out):
            out[0] = function(0)  # noqa: B023
            out[1] = (function(0) + 2**53) - 2**53 + (function(0) + 2**53) % 2  # noqa: B023

        use.launch(1, out)
        value = function(0)
        assert out.tobytes() == np.array([value, (value + 2**53) - 2**53 + (value + 2**53) % 2], float).tobytes()


@pytest.mark.parametrize(
    ("call", "dtype", "operand", "result"),
    [
        ("min(a, 0, v[0])", "i4", 2**32 + 1, 100),
        ("min(a, 0, v[0])", "i4", 7, 7),
        ("min(a, 0, v[0])", "u4", -1, OverflowError),
        ("max(a, 0, v[0])", "u8", -1, 100),
        ("max(a, 0, int(v[0]))", "i1", 2**32 + 1, OverflowError),
        ("inc(a, 0, v[0])", "u1", 256, OverflowError),
        ("compare_exchange(a, 0, v[0], 1)", "i4", 2**32 + 100, OverflowError),
        ("compare_exchange(a, 0, v[0], 1)", "f4", 100.000001, OverflowError),
        ("compare_exchange(a, 0, v[0], 1)", "f4", 100.0, 1),
    ],
)
def test_an_operand_wider_than_its_array(call, dtype, operand, result):
    kernel, a = kernel_of("a, v", f"fa.atomic.{call}"), np.full(1, 100, dtype)
    if result is OverflowError:
        with pytest.raises(OverflowError, match="does not fit"):
            kernel.launch(1, a, np.array([operand]))
    else:
        kernel.launch(1, a, np.array([operand]))
    assert a[0] == (100 if result is OverflowError else result)
