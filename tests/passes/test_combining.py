"""Each condition under which updates must be performed as written."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from tests.support.programs import kernel_of
from tests.support.values import assert_same

SIZE = 200_000
ADD = "fa.atomic.add(a, i % 2, 1)"


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (f"b[i] = {ADD}", "the old value is used on line 3"),
        (f"{ADD}\nb[i] = a[0]", "also read on line 4"),
        (f"{ADD}\na[2] = 0", "also written on line 4"),
        (f"{ADD}\nfa.atomic.max(a, 0, 0)", "atomic.max on line 4 does not commute with atomic.add"),
        (f"{ADD}\nfa.atomic.exchange(a, 2, 0)", "depends on the order"),
        ("fa.atomic.add(a, i % 2, 1, order='acquire')", "is acquire, not relaxed"),
        ("fa.atomic.add(a, i % 2, 1, scope='system')", "is system"),
        (f"{ADD}\nfa.fence('acquire')", "the fence on line 4 could acquire through them"),
        (f"{ADD}\nfa.fence('release')", "the release on line 4 could publish them"),
        (f"{ADD}\nfa.atomic.store(b, i, 1, order='release')", "the release on line 4 could publish them"),
    ],
)
def test_obstacles_in_the_code(body, reason):
    kernel, a, b = kernel_of("a, b", body, race_check=False), np.zeros(3, np.int64), np.zeros(SIZE, np.int64)
    assert reason in kernel.explain(SIZE, a, b) and "private copies" not in kernel.explain(SIZE, a, b)
    kernel.launch(SIZE, a, b)
    assert a.tolist() == [SIZE // 2, SIZE // 2, 0]


def test_the_option():
    assert "privatize=False" in kernel_of("a", ADD, privatize=False).explain(SIZE, np.zeros(2))
    assert "private copies" in kernel_of("a", ADD).explain(SIZE, np.zeros(2))


def test_an_overlapping_argument_sees_each_update():
    kernel = kernel_of("a, alias, seen", "fa.atomic.add(a, 0, 1)\nseen[i] = fa.atomic.load(alias, 0)")
    a, seen = np.zeros(2, np.int64), np.zeros(SIZE, np.int64)
    kernel.launch(SIZE, a.copy(), a[:1], seen)  # the same types and shapes, but apart
    assert "overlaps 'alias'" in kernel.explain(SIZE, a, a[:1], seen)
    kernel.launch(SIZE, a, a[:1], seen)
    assert seen.min() >= 1 and seen.max() == SIZE


def test_a_target_that_overlaps_itself():
    kernel, cell = kernel_of("a", "fa.atomic.add(a, i % 50_000, 1)"), np.zeros(1, np.int64)
    folded = as_strided(cell, (50_000,), (0,))
    assert "overlaps itself" in kernel.explain(SIZE, folded)
    kernel.launch(SIZE, folded)
    assert cell[0] == SIZE


@pytest.mark.parametrize("slots", [64, 3_000_000])
def test_merges_are_safe_against_other_launches(slots):
    a, index = np.zeros(slots, np.int64), np.arange(SIZE) % 64 * (slots // 64)
    kernels = [kernel_of("a, index", "fa.atomic.add(a, index[i], 1)", privatize=each) for each in (True, False)]
    jobs = [(kernels[k % 3 == 0], (SIZE, 640)[k % 2]) for k in range(120)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda job: job[0].launch(job[1], a[:], index), jobs))
    assert (a[index[:64]] == 60 * (SIZE + 640) // 64).all()


@pytest.mark.parametrize(
    ("op", "value", "start"),
    [
        ("add", -0.0, -0.0),
        ("max", -np.inf, -np.inf),
        ("min", np.inf, np.inf),
        ("nanmax", np.nan, np.nan),
        ("mul", 1, -0.0),
    ],
)
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_private_copies_start_from_the_true_identity(dtype, op, value, start):
    a = np.full(3, start, dtype)
    kernel_of("a, value", f"fa.atomic.{op}(a, i % 2, value)").launch(SIZE, a, float(value))
    assert_same(a, np.full(3, start, dtype))
