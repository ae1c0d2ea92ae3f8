"""The remainders of floats are NumPy's to the bit, in vectors too."""

import numpy as np
import pytest

from tests.support.programs import kernel_of


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@np.errstate(all="ignore")
def test_remainders_and_quotients(dtype):
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    special = np.array([0, 1, 0.1, 3, np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal], dtype)
    special = np.concatenate([special, -special])
    b = (random.normal(size=30_000) * 2.0 ** random.integers(limits.minexp - 9, limits.maxexp - 60, 30_000)).astype(
        dtype
    )
    near = b * np.round(random.normal(size=len(b)) * 2.0 ** random.integers(0, 58, len(b))).astype(dtype)
    a = [near, np.nextafter(near, 0), np.nextafter(near, np.inf), b * random.normal(size=len(b)), b[::-1]]
    a = np.concatenate([*a, special.repeat(len(special))]).astype(dtype)
    b = np.concatenate([np.tile(b, 5), np.tile(special, len(special))])
    body = "out[0, i], out[1, i], out[2, i] = np.fmod(a[i], b[i]), a[i] % b[i], a[i] // b[i]"
    kernel_of("out, a, b", body).launch(len(a), found := np.zeros((3, len(a)), dtype), a, b)
    expected = np.array([np.fmod(a, b), a % b, a // b])
    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[expected == 0].all()
