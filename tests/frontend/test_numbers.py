"""Arithmetic agrees with NumPy scalars, in type and in value."""

import math
import random
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import fetchadd as fa
from tests.support.devices import is_slow
from tests.support.programs import define, kernel_of
from tests.support.values import ALL, BFLOAT16, FLOATS, INTEGERS, assert_same, awkward

BINARY = ["+", "-", "*", "/", "//", "%", "&", "|", "^", "<<", ">>", "<", "<=", "==", "!=", ">"]
UNARY = ["-", "~", "abs", "np.floor", "np.rint", "np.sign", "np.isnan", "np.float32", "np.float16", "np.square"]


def expression(draw, depth):
    if not depth:
        return draw.choice("abc")
    left, right = expression(draw, depth - 1), expression(draw, draw.randrange(depth))
    return draw.choice([
        f"({left} {draw.choice(BINARY)} {right})",
        f"({left} {draw.choice(BINARY)} {right})",
        f"({left} {draw.choice(BINARY)} {draw.choice(['3', '8', '0', '-2', '0.1', 'True'])})",
        f"{draw.choice(UNARY)}({left})",
        f"np.where({left}, {right}, {draw.choice('abc')})[()]",
    ])  # fmt: skip


def evaluate(device, text, dtype, *columns):
    out = np.zeros(len(columns[0]), dtype)
    names = "abc"[: len(columns)]
    body = "".join(f"{name} = {name}_all[i]\n" for name in names) + f"out[i] = {text}"
    kernel_of(", ".join(("out", *(name + "_all" for name in names))), body).launch(
        len(out), out, *columns, device=device
    )
    return out


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.sampled(3)
def test_random_expressions(device, seed):
    draw, generator = random.Random(seed), np.random.default_rng(seed)
    types = [each for each in ALL if each != BFLOAT16]  # whose scalars do not follow NumPy 2's rules
    columns = [awkward(generator, draw.choice(types), 48) for _ in "abc"]
    cases = {}
    while len(cases) < 16:
        text = expression(draw, draw.randint(1, 3))
        function = define(f"f = lambda a, b, c: {text}")["f"]
        try:
            with np.errstate(all="ignore"):
                cases[text.replace("[()]", "")] = np.array(list(map(function, *columns)))
        except (TypeError, OverflowError):
            continue
    lines = [f"v{k} = {text}\no{k}[i] = v{k}\ntyped[{k}, i] = v{k}.dtype == o{k}.dtype" for k, text in enumerate(cases)]
    parameters = "typed, xs, ys, zs, " + ", ".join(f"o{k}" for k in range(len(cases)))
    outputs, typed = [np.zeros_like(each) for each in cases.values()], np.zeros((len(cases), 48), bool)
    kernel = kernel_of(parameters, "a, b, c = xs[i], ys[i], zs[i]\n" + "\n".join(lines))
    kernel.launch(48, typed, *columns, *outputs, device=device)
    for (text, expected), actual, right in zip(cases.items(), outputs, typed, strict=True):
        context = f"{text} on {[str(each.dtype) for each in columns]}"
        assert right.all(), context
        assert_same(actual, expected, context)


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16], ids=str)
def test_halves_round_once_to_nearest_even(device, dtype):
    step = 251 if is_slow(device) else 1
    every = np.arange(0, 1 << 16, step, dtype=np.uint16)
    with np.errstate(invalid="ignore"):
        exact = every.view(dtype).astype(np.float64)
    assert_same(evaluate(device, "a", np.float64, every.view(dtype)), exact)
    low = every[every < np.array(ml_dtypes.finfo(dtype).max, dtype).view(np.uint16)]
    middle = (low.view(dtype).astype(np.float64) + (low + 1).view(dtype).astype(np.float64)) / 2
    inputs = np.concatenate([np.nextafter(middle, 0), middle, np.nextafter(middle, np.inf)])
    assert_same(evaluate(device, "a", dtype, inputs), np.concatenate([low, low + low % 2, low + 1]).view(dtype))


@pytest.mark.parametrize("dtype", INTEGERS[::3], ids=str)
@pytest.mark.parametrize("source", FLOATS[1:], ids=str)
def test_floats_saturate_as_integers(device, source, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = np.array([np.nan, np.inf, -np.inf, 1e30, -1e30, 2.75, -0.75, high + 1], float).astype(source)
    from_nan = low if np.dtype(dtype).itemsize >= 4 else 0
    assert evaluate(device, f"np.{dtype}(a)", dtype, values).tolist() == [from_nan, high, low, high, low, 2, 0, high]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a // b", [0, -128, -4, 0]),
        ("a % b", [0, 0, 1, 1]),
        ("a << b", [5, 0, -28, 0]),
        ("a >> b", [5, -1, -2, 0]),
        ("fa.popcount(a)", [2, 1, 6, 1]),
        ("fa.leading_zeros(b)", [8, 0, 6, 1]),
        ("fa.trailing_zeros(b)", [8, 0, 1, 2]),
        ("a ** 3", [125, 0, -87, 1]),
        ("fa.bitcast(a, np.uint8)", [5, 128, 249, 1]),
        ("a < 1000 and a > np.uint64(0)", [1, 0, 0, 1]),
    ],
)
def test_integer_corners(device, text, expected):
    a, b = np.array([5, -128, -7, 1], np.int8), np.array([0, -1, 2, 100], np.int8)
    assert evaluate(device, text, np.int64, a, b).tolist() == expected


def test_an_integer_sum_becomes_a_float(device):
    out = np.zeros(1)
    body = "total = 0\nfor k in range(len(x)):\n    total += x[k]\nout[i] = total"
    kernel_of("out, x", body).launch(1, out, np.array([0.5, 0.25], np.float32), device=device)
    assert out[0] == 0.75


def test_python_numbers_are_weak(device):
    out, x = np.zeros(3), np.array([0.1], np.float32)
    body = "out[0], out[1], out[2] = x[0] * 0.3, x[0] * weak, x[0] * strong"
    kernel_of("out, x, weak, strong", body).launch(1, out, x, 0.3, np.float64(0.3), device=device)
    assert out.tolist() == [x[0] * 0.3, x[0] * 0.3, x[0] * np.float64(0.3)]


def test_a_python_integer_must_fit():
    a = np.ones(1, np.uint8)
    with pytest.raises(fa.CompileError, match="300 does not fit in uint8"):
        kernel_of("a", "a[i] += 300").launch(1, a)
    with pytest.raises(OverflowError, match="'n' is 300, which does not fit in uint8"):
        kernel_of("a, n", "a[i] += n").launch(1, a, 300)
    assert a[0] == 1


def test_rounding_functions(device):
    x = np.array([0.5, 1.5, -2.5, -0.26, 7.0])
    for text in ("round(a)", "math.floor(a)", "math.ceil(a)", "int(a)", "round(a, 1)", "min(a, 1)", "max(0, a, -1)"):
        assert evaluate(device, text, float, x).tolist() == [eval(text, {"a": a, "math": math}) for a in x], text


@pytest.mark.parametrize("call", ["int", "round", "math.floor", "math.ceil", "math.trunc", "", "np.int32(float"])
@pytest.mark.parametrize(("value", "error"), [(np.nan, ValueError), (-np.inf, OverflowError)])
@pytest.mark.sampled(4)
def test_what_is_not_finite_is_no_python_integer(device, call, value, error):
    body, out, x = f"out[i] = {call}(x[i]){')' * call.count('(')}", np.zeros(2, "i4"), np.array([1, value], "f4")
    with pytest.raises(error, match="cannot convert float"):
        kernel_of("out, x", body).launch(2, out, x, device=device)
    kernel_of("out, x", body, bounds_check=False).launch(2, out, x, device=device)


@pytest.mark.parametrize(
    "index",
    [
        "x[i].astype(int)",
        "np.int64(x[i]) + 1",
        "np.int32(x[i])",
        "np.uint8(x[i])",
        "np.floor(x[i]).astype(int) % 4",
        "np.clip(x[i].astype(int), 0, 3)",
        "x[i : i + 1].astype(int)[0] * 2 + 1",
        "np.int64(x[i]) + np.int64(x[i])",
    ],
)
@pytest.mark.parametrize("size", [3, 300_000])
def test_nan_is_never_an_index(index, size):
    kernel, x = kernel_of("bins, x", f"bins[{index}] += 1"), np.ones(size)
    kernel.launch(size, np.zeros(4), x)
    x[size // 2] = np.nan
    with pytest.raises((ValueError, IndexError), match="NaN"):
        kernel.launch(size, np.zeros(4), x)


@pytest.mark.parametrize(
    "body",
    [
        "c = x[i].astype(int)\nif 0 <= c < 4:\n    bins[c * 1] += 1",
        "bins[np.where(x[i] == x[i], x[i].astype(np.uint8), 0)] += x[i] == x[i]",
    ],
)
def test_a_nan_may_be_converted_and_then_set_aside(body):
    kernel_of("bins, x", body).launch(3, bins := np.zeros(4), np.array([1.5, np.nan, 2.5]))
    assert bins.tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("out[0] = i // n", ZeroDivisionError),
        ("out[0] = int(big[0] & 1) % n", ZeroDivisionError),
        ("out[0] = n + 300", OverflowError),
        ("out[0] = n + 300.5", OverflowError),
        ("out[0] = int(big[0]) % 7", OverflowError),
        ("for k in range(big[0]):\n    break", OverflowError),
    ],
)
def test_python_integers_raise_rather_than_give_another_number(body, error):
    with pytest.raises(error):
        kernel_of("out, n, big", body).launch(1, np.zeros(1, "i1"), 0, np.array([2**64 - 1], "u8"))


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_complex_log_on_the_unit_circle(dtype):
    z = np.exp(1j * np.geomspace(1e-4, 3, 200)).astype(dtype)
    kernel_of("out, z", "out[i] = np.log(z[i])").launch(200, out := np.zeros_like(z), z)
    expected = [math.log1p(Fraction(float(e.real)) ** 2 + Fraction(float(e.imag)) ** 2 - 1) / 2 for e in z]
    np.testing.assert_allclose(out.real, expected, 200 * np.finfo(dtype).eps)


def test_the_bits_of_one_number():
    def bits(out, k, x):
        i = fa.global_id()
        out[i] = int(k[i]).bit_length(), k[i].bit_count(), x[i].view(np.int64)

    k, x, out = np.array([0, 1, -1, 255, -256, 2**62, -(2**63)]), np.linspace(-3, 3, 7), np.zeros((7, 3), int)
    fa.kernel(bits).launch(7, out, k, x)
    assert out.tolist() == [
        [int(a).bit_length(), int(a).bit_count(), b.view(np.int64)] for a, b in zip(k, x, strict=True)
    ]
