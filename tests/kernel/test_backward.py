"""`Kernel.backward`, against finite differences."""
# ruff: noqa: E501

import dataclasses
import random
import tracemalloc

import numpy as np
import pytest

import fetchadd as fa
from tests.support.programs import kernel_of

RANDOM = np.random.default_rng(0)
DATA = {
    "out": RANDOM.uniform(0.2, 0.9, (4, 3)),
    "x": RANDOM.uniform(0.2, 0.9, (4, 3)),
    "w": RANDOM.uniform(0.2, 0.9, 3),
    "k": np.array([2, 0, 2, -1]),
}


def assert_gradients(body, device=None, size=4, data=DATA, exact=False, **options):
    """Of a random weighting of all float arrays after the launch, in a few random directions for each before it."""
    kernel, random = kernel_of(", ".join(data), body, **options), np.random.default_rng(1)
    weights = {name: random.normal(size=each.shape) for name, each in data.items() if each.dtype.kind == "f"}

    def loss(name, change):
        arguments = {each: array + change if each == name else array.copy() for each, array in data.items()}
        kernel.launch(size, **arguments)
        return sum((arguments[each] * weights[each]).sum() for each in weights)

    gradients, given = ({name: each.copy() for name, each in source.items()} for source in (weights, data))
    kernel.backward(size, **given, gradients=gradients, device=device, exact=exact)
    for name, gradient in gradients.items():
        assert (given[name] == data[name]).all()
        for direction in random.normal(size=(2, *gradient.shape)):
            slope = (loss(name, 1e-6 * direction) - loss(name, -1e-6 * direction)) / 2e-6
            assert (gradient * direction).sum() == pytest.approx(slope, 1e-4, 1e-6), f"{name} of\n{body}"


CASES = {
    "sums": "fa.atomic.add(out, k[i], x[i] * w); fa.atomic.add(out, (0, 1), (x[k[i], 0], w[1])); fa.atomic.sub(out, 1, w)",
    "stores": "out[i, 0] = x[i, 0] * w[0]; out[i, 0] = x[i, 1] ** 2; out[i, 1] = 3",
    "in place": "x[i] *= x[i, ::-1]; x[i, 0] = math.sin(x[i, 0]) * x[i, 1]; out[i] += x[i] * out[i]",
    "extremes": "fa.atomic.max(out, k[i], x[i] * w * 3)",
    "columns": "fa.atomic.add(out, (k[i], 0), out[i, 2] * x[i, 0]); fa.atomic.min(out, (k[i], 1), x[i, 1] - 0.1)",
    "branches": "a = x[i, 0]\nif a > 0.5:\n    a = a * a\n    if i == 1:\n        return\nelif i:\n    a = w[0]\nout[i, 0] = a * max(x[i, 1], w[1])",
    "helpers": "def f(v):\n    if v[0] > 0.5:\n        return v * v\n    return np.cross(v, w)\nout[i] = f(f(x[i]))",
    "linear algebra": "m = np.outer(x[i], w) + np.eye(3)\nout[i] = np.linalg.solve(m, x[i]) * np.linalg.det(m) / np.linalg.norm(x[i])",
    "a sum": "t = 0.0\nfor j in range(len(x)):\n    t += x[j, 0] * x[i, 1]\nout[i, 0] = math.sqrt(t)",
    "a product": "t = 1.0\nfor j in range(i + 1):\n    t = t * x[j, 0] + w[0]\nout[i, 0] = t",
    "the last round": "for j in range(3):\n    t = x[i, j] * w[j]\nout[i, 0] = t * t",
    "a long loop": "a, b = x[i, :2]\nfor j in range(300 * i):\n    a, b = a + 0.01 * b, b - 0.01 * w[0] * math.sin(a)\nout[i, :2] = a, b",
    "while and break": "a = x[i, 0]\nwhile a < 30:\n    a = a * (1 + w[0])\n    if a > 20 * w[1]:\n        break\n    if a > 2:\n        continue\n    a += w[2]\nout[i, 0] = a",
    "nested": "a = x[i] + 0\nfor j in range(i + 1):\n    for m in range(j + 25):\n        a = np.sin(a) + w\n        if m == 23 + i:\n            break\n    fa.atomic.add(out, j, a * a[0])",
    "return in a loop": "for j in range(3):\n    for m in range(3):\n        out[i, j] *= x[i, m]\n        if j + m == i:\n            return",
    "private": "p = fa.private_array(5, np.float64)\np[0] = x[i, 0]\nfor j in range(1, 90):\n    p[j % 5] = math.cos(p[(j - 1) % 5]) + w[j % 3]\nfa.atomic.add(p, 1, p[2] * p[3])\nout[i, 0] = p[k[i]] * p[1]",
    "in place in a loop": "for j in range(70):\n    x[i, j % 3 - 1] = math.sin(x[i, j % 3] * x[i, -1]) + w[0]\nout[i] = x[i] ** 2",
    "integers in place": "for j in range(3):\n    k[i] = (k[i] + 1) % 3\n    out[i, j] = x[i, k[i]] * w[k[i]]",
    "random": "rng = fa.rng(5)\nt = x[i, 0]\nwhile rng.random() < 0.8:\n    t = t * rng.normal(w[0], w[1])\nout[i, 0] = t + rng.exponential(w[2])",
    "complex": "z = np.exp(x[i] * 1j) / (w + 2j)\nout[i] = np.sqrt(z).imag + abs(z) + np.angle(z) + np.log(z).real",
    "an unused infinity": "r = math.sqrt(x[i, 0] - x[0, 0] if i == 0 else 1.0)\ny = w[0] / r\nif i:\n    out[i, 0] = y\nout[i, 1] = np.linalg.norm(x[i] - x[i])",
    "prints and counts": "if i > 9:\n    print(x[i, 0])\nfa.atomic.add(k, 0, 1)\nassert x[i, 0] > 0\nout[i] = x[i].max() * x[:, 0].prod()",
}


@pytest.mark.sampled(4)
@pytest.mark.parametrize("name", CASES)
def test_cases(name, device):
    assert_gradients(CASES[name], device)


@pytest.mark.parametrize(
    "names",
    [
        "sqrt cbrt exp exp2 expm1 log log2 log10 log1p fabs",
        "sin cos tan asin acos atan sinh cosh tanh asinh atanh",
        "erf erfc gamma lgamma floor degrees",
    ],
)
def test_functions_of_one(names):
    assert_gradients(
        "out[i, 0] = " + " + ".join(f"{at + 1} * math.{name}(x[i, {at % 3}])" for at, name in enumerate(names.split()))
    )


def test_other_functions():
    terms = "a ** b, a ** 3, np.arctan2(a, -b), math.hypot(a, b), 7 * a % b, math.fmod(-7 * a, b), math.copysign(a, -b), np.fmin(a, b), np.maximum(a, b), math.acosh(1 + a), math.gamma(-3 * a), math.lgamma(40 * b), abs(a - b), a // b"
    assert_gradients(f"a, b = x[i, 0], w[i % 3]\nout[i, 0] = np.array([{terms}]) @ np.arange(1, 15)")


def _value(choose, depth=2):
    if not depth:
        return choose.choice(
            ["a", "b", "c", "x[i, j % 3]", "x[k[i], 0]", "w[j % 3]", "out[i, j % 3]", "p[j % 3]", "p[0]"]
        )
    u, v = _value(choose, depth - 1), _value(choose, choose.randrange(depth))
    return choose.choice(
        [f"math.sin({u} * {v})", f"({u} - 0.5 * {v})", f"math.tanh({u})", u, f"({u} if j % 2 else {v})"]
    )


def _block(choose, depth, looping=False):
    lines = []
    for _ in range(choose.randint(1, 4)):
        if depth and choose.random() < 0.45:
            head = choose.choice(
                [
                    "if (i + j) % 2:",
                    "if a > b + 0.01:",
                    "for j in range(i + 1):",
                    "for j in range(3):",
                    "while (n := n + 1) % 4 and n < 20:",
                ]
            )
            lines += [
                head,
                *(f"    {line}" for line in _block(choose, depth - 1, looping or not head.startswith("if"))),
            ]
        elif choose.random() < 0.2:
            lines += [
                f"if (i + j + n) % 3 == {choose.randrange(3)}:",
                "    " + choose.choice(["return", *["break", "continue"] * 3 * looping]),
            ]
        else:
            target = choose.choice(["a", "b", "c", "a", "out[i, j % 3]", "p[j % 3]", "p[1]"])
            forms = [
                f"{target} = {_value(choose)}",
                f"{target} += {_value(choose)}",
                "a, b = b, a",
                f"fa.atomic.add(total, j % 3, {_value(choose)})",
            ]
            lines.append(choose.choice(forms))
    return lines


@pytest.mark.parametrize("seed", range(6))
def test_generated_kernels(seed):
    choose = random.Random(seed)
    for _ in range(4):
        lines = ["a, b, c = x[i]", "j = n = 0", "p = w * 2", *_block(choose, 3), "out[i] += p * a * b + c"]
        assert_gradients("\n".join(lines), choose.choice(["cpu", "interpreter"]), data=DATA | {"total": np.zeros(3)})


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("name", ["sums", "extremes", "a product", "in place in a loop", "random"])
def test_large_launches(name, exact):
    data = {
        "out": RANDOM.random((70_000, 3)),
        "x": RANDOM.random((70_000, 3)),
        "w": DATA["w"],
        "k": RANDOM.integers(0, 30_000, 70_000),
    }
    assert_gradients(CASES[name].replace("range(i + 1)", "range(i % 9)"), size=70_000, data=data, exact=exact)


def test_two_axes():
    assert_gradients(
        "j = fa.global_id(1)\nfor t in range(2):\n    out[i, j] *= out[i, j] * x[i, 0] * w[j]", size=(4, 3)
    )


def test_ties_share(device):
    gradients = {"out": np.array([6.0, 6, 6]), "x": np.zeros(4)}
    kernel = kernel_of("out, x, k", "fa.atomic.max(out, k[i], x[i])")
    kernel.backward(
        4, np.array([1.0, 0, 5]), np.array([1.0, 1, 2, 2]), [0, 0, 1, 1], gradients=gradients, device=device
    )
    assert gradients["x"].tolist() == [2, 2, 3, 3] and gradients["out"].tolist() == [2, 0, 6]


def test_memory_does_not_grow_with_a_loop():
    kernel, x = (
        kernel_of("out, x, n", "t = x[i]\nfor j in range(n):\n    t = t * (1 + 1e-6 * t / t)\nout[i] = t"),
        np.ones(4),
    )
    for rounds in (1, 1_000_000):
        tracemalloc.start()
        kernel.backward(4, x * 0, x, rounds, gradients=(found := {"out": x * 1, "x": x * 0}))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert found["x"] == pytest.approx([(1 + 1e-6) ** rounds] * 4) and peak < 5e6


def test_scalars_structures_halves_and_strides():
    kind = dataclasses.make_dataclass("Model", ["scale", "table"])
    kernel = kernel_of("out, model", "fa.atomic.add(out, 0, model.scale * model.table[i] ** 2)")
    model, found = kind(3.0, np.arange(4, dtype=np.float16)), kind(np.zeros(1), np.ones(8, np.float32)[::2])
    kernel.backward(4, np.zeros(1, np.float16), model, gradients={"out": np.broadcast_to(2.0, 1), "model": found})
    assert found.scale == 28 and found.table.tolist() == [1, 13, 25, 37]


def test_exact_gradients_are_rounded_once():
    gradients = {"out": np.array([1e30, 1, -1e30]), "w": np.zeros(1)}
    kernel_of("out, w", "out[i] = w[0]").backward(3, np.zeros(3), np.ones(1), gradients=gradients, exact=True)
    assert gradients["w"] == 1


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("out[i] = fa.atomic.add(w, 0, x[i, 0])", "the old value from atomic.add"),
        ("out[fa.atomic.add(k, 0, 1)] = x[i]", "the old value from atomic.add"),
        ("out[i] = x[i] * fa.local_id()", "code that asks about its work-group"),
        ("fa.barrier(); out[i] = x[i]", "a barrier"),
        ("out[i] = fa.subgroup.sum(x[i, 0])", "a sub-group operation"),
        ("fa.atomic.mul(out, 0, x[i])", "atomic.mul"),
        ("fa.atomic.update(out, (0, 0), lambda old: old * x[i, 0])", "atomic.update"),
        ("fa.atomic.add(out, k[i], out[i])", "this update of 'out'"),
        (
            "out[i] = fa.bitcast(fa.bitcast(x[i, 0], np.int64) + 1, np.float64)",
            "a float that is made from the bits of another",
        ),
    ],
)
def test_what_cannot_be_differentiated(body, words):
    with pytest.raises(fa.CompileError, match=f"py:3: {words} cannot be differentiated"):
        kernel_of("out, x, w, k", body).backward(4, **DATA, gradients={"out": np.ones((4, 3)), "x": np.zeros((4, 3))})


@pytest.mark.parametrize(
    ("gradients", "error", "words"),
    [
        ({"y": np.zeros(3)}, ValueError, "float arguments are out, x, w"),
        ({"k": np.zeros(4)}, ValueError, "float arguments are"),
        ({"w": np.zeros(4)}, ValueError, r"floats of the shape \(3,\)"),
        ({"w": [0.0] * 3}, TypeError, "is a list"),
        ({"w": DATA["w"]}, ValueError, "overlaps 'w'"),
        ({"out": None, "w": np.zeros(3)}, ValueError, "needs an entry for a float array that the kernel writes: out"),
    ],
)
def test_bad_gradients(gradients, error, words):
    with pytest.raises(error, match=words):
        kernel_of("out, x, w, k", CASES["sums"]).backward(4, **DATA, gradients={"out": np.ones((4, 3))} | gradients)


def test_gradients_of_halves_do_not_stall():
    out, x = np.ones(6000, np.float16), np.zeros(100_000, np.float16)
    kernel_of("out, x", "out[i] = x[i % 2]").backward(6000, out * 0, x * 0, gradients={"out": out, "x": x})
    assert x[:3].tolist() == [3000, 3000, 0] and not out.any()


def gradient_of(body, x):
    found = np.zeros_like(x := np.array(x, float))
    kernel_of("out, x", body).backward(1, np.zeros(1), x, gradients={"out": np.ones(1), "x": found})
    return found


@pytest.mark.parametrize("length", [4, 300])
@pytest.mark.parametrize("call", ["x.max()", "-np.min(-x)", "np.linalg.norm(x, np.inf)", "x[None].max(1)[0]"])
def test_ties_share_the_gradient_evenly(call, length):
    assert gradient_of(f"out[0] = {call}", [0, *[0.1] * length]) == pytest.approx([0, *[1 / length] * length])


@pytest.mark.parametrize("z", [(2, 0), (0, 2), (1, 0), (1, 1), (-2, 1e-3), (0.6, 0.8)])
@pytest.mark.parametrize("call", ["np.exp(z)", "np.log(z)", "np.sqrt(z)", "z ** 1.5", "3 ** (z - x[0])", "1 / z"])
def test_complex_functions_where_their_formulas_branch(call, z):
    body = f"z = complex(x[0], x[1])\nw = {call}\nout[0] = w.real + 2 * w.imag"
    assert_gradients(body, size=1, data={"out": np.zeros(1), "x": np.array(z, float)})


@pytest.mark.parametrize(
    ("call", "x", "expected"),
    [
        ("math.atan2(x[0], x[1])", [1e200, 1e200], [5e-201, -5e-201]),
        ("math.atan2(x[0], x[1])", [1e-200, 1e-200], [5e199, -5e199]),
        ("math.acosh(x[0])", [1e200], [1e-200]),
        ("math.tanh(x[0])", [30], [4 * np.exp(-60)]),
        ("np.linalg.det(x.reshape(3, 3))", [0, 2, 3, 0, 5, 6, 0, 8, 10], [2, 0, 0, 4, 0, 0, -3, 0, 0]),
    ],
)
def test_slopes_at_extremes(call, x, expected):
    np.testing.assert_allclose(gradient_of(f"out[0] = {call}", x), expected, 1e-12)


def test_one_half_gradient_that_is_given_twice_gets_both_terms():
    x, d = np.array([3, 5], "f2"), np.ones(2, "f2")
    gradients = {"out": np.ones(2, "f2"), "a": d, "b": d}
    kernel_of("out, a, b", "out[i] = a[i] * b[i]").backward(2, np.zeros(2, "f2"), x, x, gradients=gradients)
    assert d.tolist() == [7, 11]


@pytest.mark.slow
def test_a_loop_that_carries_many_numbers():
    body = "s = x * 1\nfor _ in range(int(x[0] > 0) + 3):\n    s = s * s * 0.5 + 0.1\nout[0] = s.sum()"
    assert_gradients(body, size=1, data={"out": np.zeros(1), "x": np.linspace(0.1, 1, 128)})


def test_fastmath_keeps_the_adjoint_in_the_same_cell():
    x = np.round(np.random.default_rng(0).uniform(100, 190, 100_000), 1)
    kernel, cells = (
        kernel_of("out, x, w", "out[int(x[i] * 10.0 - 1000.0)] += w[i]", fastmath=True),
        (x * 10 - 1000).astype(int),
    )
    kernel.launch(len(x), out := np.zeros(1000), x, w := np.ones(len(x)))
    kernel.backward(len(x), out, x, w, gradients={"out": np.arange(1000.0), "w": (found := np.zeros(len(x)))})
    assert (out == np.bincount(cells, minlength=1000)).all() and (found == cells).all()
