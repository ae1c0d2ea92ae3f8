"""A launch like an earlier one skips the analysis, so every difference that matters must be noticed."""

import numpy as np
import pytest

from fetchadd._native.builtins import native
from tests.support.programs import kernel_of
from tests.support.values import ALL


def test_descriptions_differ_where_the_code_must():
    frozen = np.zeros(4)
    frozen.flags.writeable = False
    arrays = [np.zeros(4, each) for each in (*ALL, ">f8", "c8", "M8[s]")]
    arrays += [frozen, np.zeros((2, 2)), np.zeros(8)[::2], np.zeros(33, "u1")[1:].view("f8"), np.zeros(())]
    others = [1, 2**63, -(2**63) - 1, 1.0, True, None, np.float32(1), np.float64(1), [1], np.ma.zeros(4)]
    assert len({native().describe((each,)) for each in arrays + others}) == len(arrays + others)
    assert native().describe((np.zeros(3), 5)) == native().describe((np.ones(9, np.dtype("f8", copy=True)), -7))


def test_classes_see_every_overlap():
    random, memory = np.random.default_rng(0), np.zeros((6, 6), np.int16)
    for _ in range(500):
        a, b = (
            memory[tuple(slice(*sorted(random.choice(7, 2, replace=False))) for _ in "xy")][:: random.choice([1, -2])]
            for _ in "ab"
        )
        assert native().classify(1, (a, 1, None, b), 0, 1, 0)[-1] == np.may_share_memory(a, b)


@pytest.mark.parametrize("size", [3, 30_000])
def test_none_and_integers_of_any_size(size):
    kernel, out = kernel_of("absent, n, out", "fa.atomic.add(out, 0, n)"), np.zeros(1)
    for n in (1, 1, 2, 2**63, 2**63, 1):
        out[0] = 0
        kernel.launch(size, None, n, out)
        assert out[0] == size * n
    with pytest.raises(ValueError, match="'n' does not fit"):
        kernel.launch(size, None, 2**64, out)


def test_an_overlap_after_launches_without_one():
    kernel = kernel_of("absent, a, alias", "fa.atomic.add(a, i % 2, alias[0] - alias[1] + 1)", race_check=False)
    for shared in (False, False, True):
        a = np.zeros(2, np.int64)
        kernel.launch(20_000, None, a[:], (a if shared else a.copy())[::-1][::-1])
        assert a.tolist() == ([10_000, 10_000] if not shared else in_order())


def in_order():
    a = np.zeros(2, np.int64)
    for i in range(20_000):
        a[i % 2] += a[0] - a[1] + 1
    return a.tolist()


def test_many_arguments():
    kernel, out = kernel_of("out, *terms", "for term in terms:\n    out[0] += term"), np.zeros(1)
    for term in (1, 1, 0.5):
        kernel.launch(1, out, *[term] * 70)
    assert out[0] == 175
