"""`fa.rng`, bit for bit against NumPy and by its distributions."""

import math

import numpy as np
import pytest

from tests.support.oracle import assert_agrees
from tests.support.programs import kernel_of


@pytest.mark.parametrize(
    "body",
    [
        "for k in range(11):\n    out[i, k] = rng.random()",
        "out[i, :3] = rng.random(3, np.float32)\nout[i, 3] = rng.random()\nout[i, 4] = rng.random(dtype=np.float32)",
        "while (u := rng.uniform(-1, 3)) > 0:\n    out[i, 0] += u\nout[i, 1:3] = rng.uniform([0, 5], 9)",
        "out[i, :5] = rng.integers(7, size=5)\nout[i, 5] = rng.integers(-5, i, endpoint=True) + rng.integers(1)",
        "for k in range(11):\n    out[i, k] = rng.integers(3 << 30 + 3 * k) >> 11",
        "out[i, 0] = rng.integers(2**64, dtype=np.uint64) >> 11\nout[i, 1] = rng.integers(2**32)",
        "out[i, 0] = fa.rng(2**64 - 1, 5).random() + fa.rng(i, seed).random()",
    ],
)
@pytest.mark.sampled(3)
def test_the_numbers_are_numpys(body, device):
    assert_agrees(f"rng = fa.rng(seed)\n{body}", 6, device, 0, out=np.zeros((6, 11)), seed=12345)


def test_a_stream_is_the_flat_position(device):
    assert_agrees("out[fa.global_ids()] = fa.rng(1).random()", (3, 4), device, 0, out=np.zeros((3, 4)))


def test_vector_lanes_give_the_same_numbers_and_a_new_seed_compiles_nothing():
    kernel = kernel_of("out, seed", "rng = fa.rng(seed)\nfor k in range(6):\n    out[i] += math.exp(rng.random())")
    for seed in (0, 7, 2**62):
        kernel.launch(100_000, out := np.zeros(100_000), seed)
        for i in (0, 17, 99_999):
            drawn = np.random.Generator(np.random.Philox(key=[seed, i])).random(6)
            assert out[i] == pytest.approx(np.exp(drawn).sum(), rel=1e-14)
    assert sum(map(len, kernel._translations.values())) == 1


@pytest.mark.parametrize(
    ("draw", "cumulative"),
    [
        ("standard_normal()", lambda x: (1 + math.erf(x / 2**0.5)) / 2),
        ("standard_normal(dtype=np.float32)", lambda x: (1 + math.erf(x / 2**0.5)) / 2),
        ("normal(3, 0.5)", lambda x: (1 + math.erf((x - 3) * 2**0.5)) / 2),
        ("exponential(2)", lambda x: 1 - math.exp(-x / 2)),
        ("uniform(2, 6)", lambda x: (x - 2) / 4),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_distributions(draw, cumulative):
    """Kolmogorov and Smirnov's test at 0.1%, and no correlation between draws or between work-items."""
    out = np.zeros((50_000, 2))
    kernel_of("out", f"rng = fa.rng(1)\nout[i] = rng.{draw}, rng.{draw}").launch(len(out), out)
    levels = np.sort([cumulative(x) for x in out.ravel()])
    assert abs(levels - np.arange(out.size) / out.size).max() < 1.95 / out.size**0.5
    for pair in (out.T, (out[1:, 0], out[:-1, 0])):
        assert abs(np.corrcoef(*pair)[0, 1]) < 4 / len(out) ** 0.5


@pytest.mark.parametrize("draw", ["normal(0, i - 1)", "integers(i)", "uniform(1, i)", "integers(i + 300, dtype='u1')"])
def test_bad_parameters_raise(draw):
    with pytest.raises(ValueError, match=r"cell\d+\.py:3"):
        kernel_of("out", f"out[0] = fa.rng(0).{draw}").launch(1, np.zeros(1))
