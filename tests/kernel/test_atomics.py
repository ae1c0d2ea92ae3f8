"""Single cases that other tools have got wrong, and the other spellings of the operations."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.devices import is_slow
from tests.support.programs import kernel_of
from tests.support.values import BFLOAT16, assert_same

NAN = np.nan


@pytest.mark.parametrize(
    ("op", "dtype", "values", "history"),
    [
        ("min", "float64", [-1.25, 4], [2.5, -1.25, -1.25]),
        ("max", "float32", [6, 3, 8], [1, 6, 6, 8]),
        ("max", "float32", [-9, -4, -6], [-100, -9, -4, -4]),
        ("max", "uint32", [3_000_000_000, 12], [9, 3_000_000_000, 3_000_000_000]),
        ("max", "float32", [2, NAN, 5], [0, 2, NAN, NAN]),
        ("min", "float64", [-NAN, -5], [0, NAN, NAN]),
        ("max", "float32", [0.0, -0.0], [-0.0, 0.0, 0.0]),
        ("min", "float16", [-0.0, 0.0], [0.0, -0.0, -0.0]),
        ("nanmax", "float32", [2, NAN, 5], [NAN, 2, 2, 5]),
        ("nanmin", "float64", [NAN, 0.0, -0.0], [NAN, NAN, 0.0, -0.0]),
        ("add", "int32", [1, 1, 1], [10, 11, 12, 13]),
        ("add", "int64", [1, 1 << 40, -3], [2**32 - 1, 2**32, 2**32 + 2**40, 2**32 + 2**40 - 3]),
        ("add", "uint8", [4, 4], [250, 254, 2]),
        ("add", "float16", [0.5, 1], [0.25, 0.75, 1.75]),
        ("add", "float16", [1.5, -0.25], [0, 1.5, 1.25]),
        ("add", BFLOAT16, [0.5, 2], [1, 1.5, 3.5]),
        ("add", "float32", [2, NAN, 1], [1, 3, NAN, NAN]),
        ("sub", "float32", [0.0, -0.0], [-0.0, -0.0, 0.0]),
        ("or_", "uint32", [1, 4, 1 << 31, 4], [0, 1, 5, 5 + 2**31, 5 + 2**31]),
        ("exchange", "int32", [9, 2], [4, 9, 2]),
        ("inc", "uint32", [2, 2, 2], [1, 2, 0, 1]),
        ("dec", "uint16", [2, 2, 2], [9, 2, 1, 0]),
    ],
)
def test_a_sequence_of_updates(device, op, dtype, values, history):
    """The element is the last of three, so that a wider access would pass the array's end."""
    history = np.array(history, dtype)
    memory, olds = np.array([1, 3, history[0], 7], dtype), np.zeros(len(values), dtype)
    body = f"for k in range(len(values)):\n    olds[k] = fa.atomic.{op}(a, 2, values[k])"
    kernel_of("a, values, olds", body).launch(1, memory[:3], np.array(values, dtype), olds, device=device)
    assert_same(olds, history[:-1])
    assert_same(memory, np.array([1, 3, history[-1], 7], dtype))


@pytest.mark.parametrize(
    ("dtype", "pairs", "history"),
    [
        ("int32", [(-1, 42), (-1, 77), (42, 5)], [-1, 42, 42, 5]),
        ("float32", [(0.0, 1), (-0.0, NAN), (NAN, 2)], [-0.0, -0.0, NAN, 2]),
    ],
)
def test_compare_exchange_compares_bits(device, dtype, pairs, history):
    seen = np.array([history[0]] * 4, dtype)
    body = "for k in range(3):\n    a[k] = fa.atomic.compare_exchange(a, 3, pairs[k, 0], pairs[k, 1])"
    kernel_of("a, pairs", body).launch(1, seen, np.array(pairs, dtype), device=device)
    assert_same(seen, np.array(history, dtype))


@pytest.mark.parametrize(("dtype", "step"), [("int64", 1), ("float64", 0.5)])
def test_no_update_is_lost(device, dtype, step):
    total, count = np.zeros(1, dtype), 256 if is_slow(device) else 100_000
    kernel_of("a, step", "fa.atomic.add(a, 0, step)", privatize=False).launch(count, total, step, device=device)
    assert total[0] == count * step


def test_an_add_is_seen_by_a_later_load_and_not_after_a_store(device):
    a, seen = np.zeros((2, 1), np.float32)
    kernel_of("a, seen", "fa.atomic.add(a, 0, 2)\nseen[0] = a[0]\na[0] = 9").launch(1, a, seen, device=device)
    assert (a[0], seen[0]) == (9, 2)


def test_a_ticket_in_a_loop_condition_is_drawn_once_per_turn(device):
    counter, taken = np.zeros(1, np.int32), np.zeros(7, np.int32)
    body = "k = fa.atomic.add(counter, 0, 1)\nwhile k < 7:\n    taken[k] += 1\n    k = fa.atomic.add(counter, 0, 1)"
    kernel_of("counter, taken", body).launch(3, counter, taken, device=device)
    assert counter[0] == 10 and (taken == 1).all()
    kernel_of("counter", "while fa.atomic.sub(counter, 0, 1) > 0:\n    pass").launch(3, counter, device=device)
    assert counter[0] == -3


def test_atomic_ref(device):
    a, olds = np.zeros((2, 2), np.int32), np.zeros(11, np.int32)
    calls = (
        "load() exchange(7) compare_exchange(7,9) fetch_add(3) fetch_sub(1) fetch_min(10) fetch_max(14) fetch_and(6)"
    )
    calls += " fetch_or(1) fetch_xor(2,fa.Order.seq_cst) load(scope='system')"
    body = "r = fa.AtomicRef(a, (1, 0), order=fa.Order.acq_rel, scope=fa.Scope.device)\nr.store(5)\n"
    body += "\n".join(f"olds[{k}] = r.{call}" for k, call in enumerate(calls.split()))
    kernel_of("a, olds", body).launch(1, a, olds, device=device)
    assert olds.tolist() == [5, 5, 7, 9, 12, 11, 10, 14, 6, 7, 5] and a.tolist() == [[0, 0], [5, 0]]


def test_update_with_a_function_that_branches(device):
    a = np.zeros(1, np.int16)
    body = "def capped(v):\n    if v >= limit:\n        return v\n    return v + 3\nfa.atomic.update(a, 0, capped)"
    kernel_of("a, limit", body).launch(64, a, 100, device=device)
    assert a[0] == 102


@pytest.mark.parametrize("dtype", ["float16", BFLOAT16, "float32", "int8"], ids=str)
@pytest.mark.parametrize("step", [1, -1, 2])
def test_tuple_adds_follow_the_last_axis(device, dtype, step):
    a, expected = np.zeros((2, 3, 14), dtype)
    body = "fa.atomic.add(a, (i, i), (1, 2, 3, 4))\nfa.atomic.add(a, (i, -2), (5, 6))"
    kernel_of("a", body).launch(3, a[:, ::step], device=device)
    for i in range(3):
        expected[:, ::step][i, i : i + 4] += np.array([1, 2, 3, 4], dtype)
        expected[:, ::step][i, -2:] += np.array([5, 6], dtype)
    assert_same(a, expected)


@pytest.mark.parametrize(("slots", "count"), [(4, 2600), (300_000, 2600), (4, 600_000), (3_000_000, 600_000)])
@pytest.mark.parametrize("update", ["fa.atomic.add(a, at[i], v[i])", "a[at[i]] += v[i]"])
@pytest.mark.sampled(2)
def test_a_sum_of_halves_does_not_stall_under_any_plan(device, update, slots, count):
    slots, count = (min(slots, 3000), 2600) if is_slow(device) else (slots, count)
    a, v = np.zeros(2 * slots, "f2")[::2], np.full(count, 2.0 ** -(count // 50_000), "f2")
    kernel_of("a, at, v", update).launch(count, a, np.ones(count, int), v, device=device)
    assert a[1] == np.float16(v.sum(dtype=float)) and np.count_nonzero(a) == 1


def test_packed_records_are_safe_from_threads():
    kernel, records = kernel_of("p", "fa.atomic.add(p['n'], 0, 1)"), np.zeros(20_000, [("flag", "u1"), ("n", "i8")])
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: kernel.launch(100, records), range(1200)))
    assert records["n"][0] == 120_000
