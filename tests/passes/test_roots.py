"""Divisions by square roots under `fastmath`."""

import numpy as np
import pytest

import fetchadd as fa
from fetchadd._backends.cpu.passes import lanes


def roots(out, x):
    i = fa.global_id()
    r = np.sqrt(x[i])
    out[0, i] = 1 / r
    out[1, i] = 3 / (x[i] * r)
    out[2, i] = 2 / (r * r * r)
    out[3, i] = x[i] ** -1.5
    out[4, i] = x[i] ** -0.5
    square = x[i]
    for _ in range(i % 3):
        r = np.sqrt(square)
        square = square + 1
        out[5, i] = 1 / (square * r)


@pytest.mark.parametrize("margin", [0, 1e9], ids=["one by one", "in lanes"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_they_are_good_to_a_few_places_over_the_whole_range(monkeypatch, dtype, margin):
    monkeypatch.setattr(lanes, "_MARGIN", margin)
    reach = 0.6 * np.log(np.finfo(dtype).max)
    x = np.exp(np.random.default_rng(0).uniform(-reach, reach, 4000)).astype(dtype)
    x[100:107] = 0, -0.0, np.inf, -np.inf, np.nan, -1, np.finfo(dtype).smallest_subnormal
    out, kernel = np.zeros((6, len(x)), dtype), fa.kernel(fastmath=True)(roots)
    kernel.launch(len(x), out, x)
    with np.errstate(all="ignore"):
        r, last = np.sqrt(x), np.where(np.arange(len(x)) % 3 == 2, x + 1, x)
        looped = np.where(np.arange(len(x)) % 3, 1 / ((last + 1) * np.sqrt(last)), 0)
        powers = [np.power(x.astype(np.longdouble), each).astype(dtype) for each in (-1.5, -0.5)]
        expected = [1 / r, 3 / (x * r), 2 / (r * r * r), *powers, looped]
    np.testing.assert_allclose(out, expected, rtol=6 * np.finfo(dtype).eps)
    assert (np.signbit(out) == np.signbit(expected))[:, 100:103].all()


@pytest.mark.parametrize(("dtype", "tiny"), [(np.float32, 1e-27), (np.float64, 1e-207)])
def test_a_quotient_is_finite_although_the_inverse_is_not(monkeypatch, dtype, tiny):
    @fa.kernel(fastmath=True)
    def coulomb(out, x, y):
        i = fa.global_id()
        out[i] = y[i] / (x[i] * np.sqrt(x[i]))

    monkeypatch.setattr(lanes, "_MARGIN", 1e9)
    x, y = np.full(4000, tiny, dtype), np.resize([0, tiny**0.5], 4000).astype(dtype)
    coulomb.launch(len(x), out := np.ones_like(x), x, y)
    np.testing.assert_allclose(out, y / x / np.sqrt(x), rtol=1e-4)
