"""Exact sums, against fractions."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import fetchadd as fa
from fetchadd._kernel import exact
from tests.support.devices import is_slow, make_eager
from tests.support.programs import kernel_of
from tests.support.values import FLOATS, assert_same


def nearest(terms, dtype):
    terms, limits = [float(each) for each in terms], ml_dtypes.finfo(dtype)
    if infinite := [each for each in terms if not math.isfinite(each)]:
        return sum(infinite)
    if not (total := sum(map(Fraction, terms))):
        return -0.0 if all(math.copysign(1, each) < 0 for each in terms) else 0.0
    exponent = abs(total.numerator).bit_length() - total.denominator.bit_length()
    step = Fraction(2) ** (max(exponent, limits.minexp) - limits.nmant)
    rounded = round(total / step) * step
    return float(rounded) if abs(rounded) <= Fraction(float(limits.max)) else math.inf if total > 0 else -math.inf


def hostile(random, dtype, slots):
    """For each slot, a list of terms of one awkward kind. The first is its old value."""
    limits = ml_dtypes.finfo(dtype)
    most, least = float(limits.max), float(limits.smallest_subnormal)

    def anything(count):
        return (
            np.ldexp(random.uniform(-1, 1, count), random.integers(limits.minexp - limits.nmant, limits.maxexp, count))
            .astype(dtype)
            .tolist()
        )

    def kinds():
        big, sign = anything(2), random.choice([-1, 1])
        near = float(np.array(sign * random.uniform(1, 2), dtype))
        half = 2.0 ** -(limits.nmant + 1)
        return [
            anything(6),
            [near, half],
            [near, half, least],
            [near, -half, -least, *big, -big[0], -big[1]],
            [sign * each for each in (most, most, most, -most, -most, -most / 2)],
            [sign * most, sign * 2.0 ** (limits.maxexp - limits.nmant - 2), least * random.integers(-1, 1)],
            (least * random.integers(-900, 900, 5)).tolist(),
            [*big, -big[1], -big[0]],
            random.choice([0.0, -0.0, -0.0], 2).tolist(),
            random.choice([np.inf, -np.inf, np.nan, 1, -0.0], 3).tolist(),
            [-0.0],
            random.normal(size=9).tolist(),
        ]

    return [np.array(kinds()[slot % 12], dtype) for slot in range(slots)]


def problem(random, dtype, slots):
    lists = hostile(random, dtype, slots)
    index = np.concatenate([[slot] * (len(each) - 1) for slot, each in enumerate(lists)]).astype(int)
    order, expected = random.permutation(len(index)), np.array([nearest(each, dtype) for each in lists], dtype)
    return (
        np.array([each[0] for each in lists]),
        index[order],
        np.concatenate([each[1:] for each in lists])[order],
        expected,
    )


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.sampled(2)
def test_hostile_terms_on_every_device(monkeypatch, device, dtype):
    if device.target._family not in ("cpu", "interpreter") and dtype.itemsize != 2:
        make_eager(monkeypatch, device)
    target, index, values, expected = problem(np.random.default_rng(0), dtype, 12 if is_slow(device) else 2400)
    result = fa.scatter_add(target, index, values, exact=True, device=device)
    assert_same(result, expected)
    assert result.tobytes() == np.where(expected != expected, dtype.type("nan"), expected).astype(dtype).tobytes()


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("slots", [7, 70_000, 3_000_000])
def test_any_order_threads_and_strategy(monkeypatch, slots, dtype):
    random, results = np.random.default_rng(0), set()
    index, values = random.integers(0, slots, 400_000), random.normal(size=400_000).astype(dtype)
    for threads, privatize in ((1, True), (2, True), (7, True), (4, False)):
        monkeypatch.setenv("FETCHADD_NUM_THREADS", str(threads))
        order, out = np.argsort(index) if threads == 7 else random.permutation(len(index)), np.ones(slots, dtype)
        kernel = kernel_of("out, index, values", "fa.atomic.add(out, index[i], values[i])", privatize=privatize)
        kernel.launch(len(index), out, index[order], values[order], exact=True)
        results.add(out.tobytes())
    assert len(results) == 1 and all(out[slot] == nearest([1, *values[index == slot]], dtype) for slot in index[:2])


def test_many_equal_terms_do_not_overflow_a_limb():
    out, largest = np.zeros(1, np.float32), np.float32(2 - 2.0**-23)
    body = "fa.atomic.add(out, 0, x * 2.0**14 if i else x)"
    for count in (2**25 - 2, 2**25 + 2**23, 2**26):
        kernel_of("out, x", body).launch(count, out := np.zeros(1, np.float32), largest, exact=True)
        assert out[0] == np.float32(float(Fraction(float(largest)) * ((count - 1) * 2**14 + 1)))


@pytest.mark.parametrize(("start", "values", "total"), [(2**24, [1, 1, 1, 1], 2**24 + 4), (0, [1e8, 1, -1e8], 1)])
def test_small_terms_survive(device, start, values, total):
    assert (
        fa.scatter_add(np.full(1, start, np.float32), [0] * len(values), values, exact=True, device=device)[0] == total
    )


@pytest.mark.parametrize(
    ("dtype", "values", "total"),
    [
        ("f2", np.array([1e5, -99_999], "f4"), 1),
        ("f4", [1 + 2**-30, -1], 2**-30),
        ("f4", [1, 2**-24, 2**-90], 1 + 2**-23),
        ("f4", [2**40 + 1, -(2**40)], 1),
    ],
)
def test_values_of_a_wider_type_are_not_rounded_first(dtype, values, total):
    assert fa.index_add(np.zeros(1, dtype), [0] * len(values), np.array(values), exact=True)[0] == total


@pytest.mark.parametrize("limit", [1 << 29, 600])
@pytest.mark.sampled(2)
def test_a_kernel_has_its_other_effects_once(monkeypatch, device, limit):
    monkeypatch.setattr(exact, "ROWS_LIMIT", limit)
    body = """
        x[i] += 1
        fa.atomic.add(calls, 0, 1)
        fa.atomic.add(grid, (i % 3, -2), (x[i] * 2.0**40, 0.5))
        fa.atomic.sub(grid, (i % 3, 2), (x[i] - 2.0**-20) * 2.0**40)
        fa.atomic.add(total, (), x[i])
        fa.atomic.max(top, 0, x[i])
    """
    whole, x, calls, total, top = np.zeros((4, 3)), np.arange(6.0), np.zeros(1, np.int32), np.zeros(()), np.zeros(1)
    kernel_of("grid, x, calls, total, top", body).launch(6, whole.T, x, calls, total, top, exact=True, device=device)
    assert whole.T.tolist() == [[0, 0, 2**21, 1]] * 3
    assert (x.tolist(), calls[0], total, top[0]) == ([1, 2, 3, 4, 5, 6], 6, 21, 6)


def test_a_kernel_that_draws_tickets():
    out, ticket, values = np.zeros(1, np.float32), np.zeros(1, np.int64), np.array([1e30, 3, -1e30], np.float32)
    kernel_of("out, ticket, v", "fa.atomic.add(out, 0, v[fa.atomic.add(ticket, 0, 1)])").launch(
        3, out, ticket, values, exact=True
    )
    assert (out[0], ticket[0]) == (3, 3)


def test_the_rest_of_the_library():
    index, values = np.array([1, 1, 1]), np.array([1e30, 3, -1e30])
    assert fa.bincount(index, values, exact=True).tolist() == [0, 3]
    assert fa.histogram(index, 1, weights=values.astype("f4"), exact=True)[0].tolist() == [3]
    assert fa.histogram2d(index, index, 1, weights=values, exact=True)[0].tolist() == [[3]]
    assert fa.index_add(np.zeros((2, 2)), index, values[:, None], exact=True).tolist() == [[0, 0], [3, 3]]
    assert fa.index_reduce(np.ones(2), index, values, "mean", exact=True).tolist() == [1, 1]
    assert fa.scatter_reduce(np.ones(2), index, values, "sum", include_self=False, exact=True).tolist() == [1, 3]
    assert fa.scatter_reduce(np.ones(2), index, values, "max", exact=True).tolist() == [1, 1e30]
    assert fa.scatter_add(np.ones(2, int), index, [1, 2, 3], exact=True).tolist() == [1, 7]
    with pytest.raises(ValueError, match="product of floats"):
        fa.scatter_reduce(np.ones(2), index, values, "prod", exact=True)


def test_a_stray_index(device):
    with pytest.raises(IndexError, match="index -3 is out of range for 'a'"):
        kernel_of("a", "fa.atomic.add(a, -3 * i, 1)").launch(2, np.zeros(2), exact=True, device=device)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("fa.atomic.mul(a, 0, 2)", "atomic.mul rounds at every step"),
        ("fa.atomic.update(a, 0, lambda v: v + 1)", "atomic.update rounds at every step"),
        ("b[i] = fa.atomic.add(a, 0, 2)", "the old value is used on line 3"),
        ("fa.atomic.add(a, 0, a[1])", "the array is also read on line 3"),
        ("fa.atomic.add(a, 0, 1, order='release')", "release"),
        ("fa.atomic.add(fa.local_array(1, a.dtype), 0, 1)", "it is a local array"),
        ("fa.atomic.add(a, 0, b[1])", "'a' overlaps 'b'"),
    ],
)
def test_refusals(body, reason):
    a = np.zeros(2)
    with pytest.raises(
        ValueError if "overlaps" in reason else fa.CompileError, match=f"py:3: .* cannot be made exact: .*{reason}"
    ):
        kernel_of("a, b", body, race_check=False).launch(2, a, a[:], exact=True)
    assert not a.any()
