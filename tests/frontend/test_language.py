"""Control flow, functions, tuples, indexing and outside values."""

import numpy as np
import pytest

import fetchadd as fa
from tests.support import random_kernels
from tests.support.programs import define, kernel_of
from tests.support.values import assert_same


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.sampled(3)
def test_random_control_flow_matches_python(device, seed):
    source = random_kernels.plain(seed) + "@fa.kernel\ndef run(out, data, n):\n    work(fa.global_id(), out, data, n)\n"
    names, data = define(source), np.random.default_rng(seed).integers(-50, 50, 24)
    actual, expected = np.zeros((2, 24), np.int64)
    with np.errstate(all="ignore"):
        for i in range(24):
            names["work"](i, expected, data, np.int64(seed))
    names["run"].launch(24, actual, data, np.int64(seed), device=device)
    assert_same(actual, expected, source)


@pytest.mark.parametrize(
    "body",
    [
        "def f(a, b=2, *rest, c=3):\n    return a * b + c + len(rest)\nr = f(x[0]) + f(1, 2, 3, 4, c=x[1])",
        "def f(v):\n    if v > 3:\n        return v, 1\n    return 0.5, v\np, q = f(x[0])\nr = p - q + f(x[1])[0]",
        "r = 0\nfor k, v in enumerate(x):\n    r += k * v",
        "r = 0\nfor k in reversed(range(2, 9, 3)):\n    r = r * 10 + k",
        "r = 0\nfor a, b in zip((1, x[0]), (x[1], 4)):\n    r += a * b",
        "for k in range(4):\n    if x[k] == 99:\n        r = 1\n        break\nelse:\n    r = 2",
        "a, b = x[0], x[1]\nfor _ in range(5):\n    a, b = b, a + b\nr = a",
        "r = (10, 20, 30, 40)[x[0]] + (x[0] in (1, 3)) + (x[3] or 7) + (x[0] and x[1])",
        "r = (lambda v: v + x.size + x.ndim + x.shape[0] + len(x))(x[-1]) + x.dtype.type(2.5)",
        "def factorial(n):\n    return 1 if n < 2 else n * factorial(n - 1)\nr = factorial(6)",
        "r = 1 if i + 9 < len(x) and x[i + 9] else divmod(x[2], -3)[1]",
        "r = np.clip(x[1], 0, 4) + np.iinfo(np.int8).max + math.pi",
    ],
)
def test_python_forms(device, body):
    out, x = np.zeros(1), np.array([3, 8, 5, 0])
    kernel_of("out, x", body + "\nout[i] = r").launch(1, out, x, device=device)
    assert out[0] == define(body, x=x, i=0)["r"]


@pytest.mark.parametrize(
    "view", [np.s_[:, :, :], np.s_[::-1, 1:, ::2], np.s_[1:2, ::-2, ::-1]], ids=["whole", "strided", "reversed"]
)
def test_any_strides(device, view):
    source = np.asfortranarray(np.arange(60).reshape(3, 4, 5))[view]
    whole, expected = np.zeros((2, 3, 4, 5), np.int16)
    body = "j, k = fa.global_id(1), fa.global_id(2)\nout[i, j, k] = a[i][j, k] + a[-1, -1, -1]"
    kernel_of("out, a", body).launch(source.shape, whole[view], source, device=device)
    expected[view] = source + source[-1, -1, -1]
    assert_same(whole, expected)


@pytest.mark.parametrize("index", [4, -5, 1 << 40, -(1 << 63), np.uint64(2**64 - 1), np.uint8(255)])
@pytest.mark.parametrize("use", ["a[k] = 1", "a[0] = a[k] * 0", "fa.atomic.add(a, k, 1)"])
def test_an_index_out_of_range_touches_nothing(device, use, index):
    memory = np.zeros(600)
    with pytest.raises(IndexError, match=rf"(?s)py:3: index {index} is out of range for 'a', whose shape is \(4,\)"):
        kernel_of("a, k", use).launch(1, memory[300:304], index, device=device)
    assert not memory.any()


def test_each_axis_is_checked(device):
    with pytest.raises(IndexError, match=r"index 3 is out of range for axis 1 of 'a', whose shape is \(4, 3\)"):
        kernel_of("a", "a[0, 3] = 1").launch(1, np.zeros((4, 3)), device=device)
    with pytest.raises(IndexError, match="index 3 is out of range for 'a'"):
        kernel_of("a", "fa.atomic.add(a, 2, (1, 1))").launch(1, np.zeros(3), device=device)


def test_negative_indices_work_without_checks(device):
    a = np.zeros(3)
    kernel_of("a, k", "a[k] = 1", bounds_check=False).launch(1, a, -1, device=device)
    assert a.tolist() == [0, 0, 1]


def test_a_changed_constant_is_never_run_stale():
    names = define("def helper():\n    return VALUE\n@fa.kernel\ndef write(out):\n    out[0] = helper() + SHIFT[0]")
    out = np.zeros(1)
    with pytest.warns(UserWarning, match="compiled again each time.*'VALUE'") as warned:
        for value in (1, 1.5, True, 0.0, -0.0, np.float32(0.1), 0.1):
            names.update(VALUE=value, SHIFT=(-0.0,))
            names["write"].launch(1, out)
            assert_same(out[0], np.float64(value))
    assert len(warned) == 1
    names["helper"] = lambda: 7
    names["write"].launch(1, out)
    assert out[0] == 7


def test_a_changed_closure_value_is_seen():
    out, value = np.zeros(1), 1

    @fa.kernel
    def write(out):
        out[0] = value

    write.launch(1, out)
    value = 2
    write.launch(1, out)
    assert out[0] == 2


def test_names_stay_text(device):
    names = define("@fa.kernel\ndef ядро(define, größe, w0):\n    ret = größe + w0\n    define[0] = ret")
    out = np.zeros(1)
    names["ядро"].launch(1, out, 2, 3, device=device)
    assert out[0] == 5
