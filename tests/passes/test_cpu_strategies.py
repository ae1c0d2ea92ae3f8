"""Every CPU strategy gives what the plain variant gives."""

import numpy as np
import pytest

from fetchadd._model.atomics import types_of
from fetchadd._passes.emulation import FUNCTIONS
from tests.support.programs import kernel_of
from tests.support.strategies import chosen, force
from tests.support.values import assert_same
from tests.support.workloads import SHAPES, compare_with_plain, indices, terms

# Slots, updates, threads, and the strategy.
STRATEGIES = [
    (200, 250_001, 3, "private copies"),
    (300_000, 400_003, 2, "private copies"),
    (900_001, 400_003, 3, "partitioning"),
    (900_001, 150_001, 1, "direct updates"),
    (70_001, 150_001, 3, "row owners"),
]
IDS = [f"{name}, {slots}" for slots, _, _, name in STRATEGIES]


@pytest.mark.parametrize("seed", range(60))
def test_operations_and_types(monkeypatch, seed):
    random = np.random.default_rng(seed)
    slots, count, threads, name = STRATEGIES[seed % 5]
    op = list(FUNCTIONS)[seed // 5 % 10]
    dtype = random.choice(types_of(op))
    if dtype.is_half and op in ("add", "sub", "mul") and threads > 1:  # only tables keep such sums wide
        name = "private copies"
    force(monkeypatch, name, threads)
    target = terms(random, op, dtype, slots)[:: random.choice([1, 1, -1])]
    arguments = indices(random, slots, count), terms(random, op, dtype, count, 100 / count)
    compare_with_plain(
        f"fa.atomic.{op}(a, index[i], values[i])", count, target, *arguments, saying=f"contention: {name}"
    )


@pytest.mark.parametrize("strategy", STRATEGIES[:4:2], ids=IDS[:4:2])
@pytest.mark.parametrize("body", SHAPES.values(), ids=SHAPES)
def test_shapes_of_kernel(monkeypatch, strategy, body):
    random, (slots, count, threads, name) = np.random.default_rng(0), strategy
    force(monkeypatch, name, threads)
    arguments = indices(random, slots, count), random.integers(-9, 9, count)
    compare_with_plain(body, count, np.zeros(slots, np.int64), *arguments, saying=f"contention: {name}")


@pytest.mark.parametrize("strategy", STRATEGIES, ids=IDS)
def test_a_stray_index_is_found_in_any_batch(monkeypatch, strategy):
    slots, count, threads, name = strategy
    force(monkeypatch, name, threads)
    kernel, memory = kernel_of("a, index", "fa.atomic.add(a, index[i], 1)"), np.zeros(slots + 8, np.float32)
    for at, stray in ((0, slots), (700, -slots - 1), (count // 2, 1 << 32), (count - 1, slots + 1)):
        index = np.arange(count) % slots
        index[at] = stray
        with pytest.raises(IndexError, match=f"index {stray} is out of range"):
            kernel.launch(count, memory[4:-4], index)
    assert not memory[:4].any() and not memory[-4:].any()


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_buckets_that_fill_up(monkeypatch, dtype):
    force(monkeypatch, "partitioning", 4)
    index, a = np.random.default_rng(0).integers(0, 1000, 3_000_000), np.zeros(5_000_000, dtype)
    kernel = kernel_of("a, index, value", "fa.atomic.add(a, index[i], value)")
    assert chosen(kernel.explain(len(index), a, index, 1 << 40)) == {"partitioning"}
    kernel.launch(len(index), a, index, 1 << 40)
    assert (a == np.bincount(index, minlength=len(a)) << 40).all()


def test_sums_that_pass_32_bits_are_not_narrowed():
    kernel = kernel_of("a, value", "fa.atomic.add(a, i & 1, value)")
    for value in (1, 1 << 11, 1 << 20, -(1 << 33)):
        a = np.zeros(2, np.int64)
        kernel.launch(1 << 20, a, value)
        assert (a == value << 19).all()


def test_a_proof_for_one_launch_is_not_reused_for_another():
    kernel = kernel_of("a, shift", "a[i + shift] = 1")
    kernel.launch(300_000, np.zeros(300_000), 0)
    for size, length, shift in ((300_001, 300_000, 0), (300_000, 299_999, 0), (300_000, 300_000, 1)):
        with pytest.raises(IndexError):
            kernel.launch(size, np.zeros(length), shift)


@pytest.mark.parametrize("strategy", STRATEGIES[:4], ids=IDS[:4])
@pytest.mark.parametrize("order", ["C", "F"])
def test_columns_are_judged_apart(monkeypatch, strategy, order):
    random, (slots, count, threads, name) = np.random.default_rng(0), strategy
    force(monkeypatch, name, threads)
    body = "fa.atomic.add(a, (index[i], 0), values[i] * a[index[i], 2])\nfa.atomic.max(a, (index[i], 1), values[i])"
    a = np.asarray(random.integers(-9, 9, (slots, 3)), order=order)
    compare_with_plain(body, count, a, indices(random, slots, count), random.integers(-99, 99, count), f": {name}")


@pytest.mark.parametrize("pattern", ["the first few", "sorted", "sorted, with strays"])
def test_windows_follow_the_sample(monkeypatch, pattern):
    force(monkeypatch, "private copies", 4)
    random, count, slots = np.random.default_rng(0), 2_000_000, 1 << 22
    index = random.integers(0, 1000, count) if pattern == "the first few" else np.sort(random.integers(0, slots, count))
    if "strays" in pattern:
        index[random.integers(0, count, 300)] = random.integers(-slots, slots, 300)
    kernel, a = kernel_of("a, index", "fa.atomic.add(a, index[i], 1)"), np.zeros(slots)
    monkeypatch.setattr("fetchadd._backends.cpu.scheduler._WORTH_SAMPLING", -np.inf)
    assert "each thread has a window" in kernel.explain(count, a, index)
    kernel.launch(count, a, index)
    assert_same(a, np.bincount(index % slots, minlength=slots).astype(float))


@pytest.mark.parametrize(
    "body",
    [
        "old[i] = fa.atomic.add(a, index[i], 1)",
        "if index[i] % 3:\n    old[i] = fa.atomic.sub(a, -1, index[i])",
        "for k in range(index[i] % 3):\n    old[i] += fa.atomic.add(a, index[i - k], k + 1)",
    ],
)
@pytest.mark.parametrize("threads", [2, 7])
def test_reserved_ranges_give_what_a_loop_gives(monkeypatch, body, threads):
    index = indices(np.random.default_rng(0), 500, count := 100_003)
    a, old, expected, in_order = np.arange(500), np.zeros(count, int), np.arange(500), np.zeros(count, int)
    monkeypatch.setenv("FETCHADD_NUM_THREADS", "1")
    kernel_of("a, old, index", body, privatize=False).launch(count, expected, in_order, index)
    force(monkeypatch, "reserved ranges", threads)
    kernel = kernel_of("a, old, index", body)
    assert chosen(kernel.explain(count, a, old, index)) == {"reserved ranges"}
    kernel.launch(count, a, old, index)
    assert_same(a, expected)
    assert_same(old, in_order)


@pytest.mark.parametrize(
    ("body", "size"),
    [
        ("for c in range(values.shape[1]):\n    fa.atomic.add(a, (index[i], c), values[i, c])", 30_001),
        ("r, c = divmod(i, values.shape[1])\nfa.atomic.add(a, (index[r], c), values[r, c])", 30_001 * 5),
        ("fa.atomic.add(a, (index[i], fa.global_id(1)), values[i, fa.global_id(1)])", (30_001, 5)),
        ("v = values[i, 0] & 7\nfa.atomic.update(a, (index[i], 1), lambda old: min(old + v, 9))", 30_001),
    ],
)
def test_row_owners_serve_any_spelling(monkeypatch, body, size):
    force(monkeypatch, "row owners", 3)
    random = np.random.default_rng(0)
    arguments = indices(random, 9000, 30_001), random.integers(-9, 9, (30_001, 5))
    compare_with_plain(body, size, np.zeros((9000, 5), int), *arguments, saying="contention: row owners")


def test_counting_first_rounds_as_the_kernel_does(monkeypatch):
    force(monkeypatch, "reserved ranges", 2)
    body = "bins[i] = b = int(np.exp(x[i]) * 1000)\nranks[i] = fa.atomic.add(a, b, 1)\n"
    body += "extra[i] = " + " + ".join(f"np.sin({k} * x[i])" for k in range(13))
    x = np.random.default_rng(0).random(500_000, np.float32)
    kernel, a, (bins, ranks) = (
        kernel_of("a, x, bins, ranks, extra", body),
        np.zeros(3000, int),
        np.zeros((2, len(x)), int),
    )
    assert chosen(kernel.explain(len(x), a, x, bins, ranks, x.copy())) == {"reserved ranges"}
    kernel.launch(len(x), a, x, bins, ranks, x.copy())
    assert_same(a, np.bincount(bins, minlength=3000))


def test_a_row_that_a_maths_function_picks_gets_no_owner(monkeypatch):
    force(monkeypatch, "row owners", 2)
    for row, owned in (("x[i] * x[i]", True), ("x[i] ** 3", False)):
        text = kernel_of("a, x", f"fa.atomic.add(a, int({row}), 1)").explain(9999, np.zeros(9999), np.ones(9999))
        assert (chosen(text) == {"row owners"}) == owned


def test_fetching_ahead_reads_nothing_past_a_break():
    body = "for j in range(32):\n  if ids[j, i] < 0:\n    break\n"
    body += "  if wanted[ids[j, i]]:\n    fa.atomic.add(a, (rows[i], j), 1)"
    ids, a = np.full((32, 100_000), 1 << 44), np.zeros((100_000, 32), np.float32)
    ids[:3] = [[0], [1], [-1]]
    kernel = kernel_of("a, rows, ids, wanted", body, bounds_check=False)
    kernel.launch(100_000, a, np.random.default_rng(0).integers(0, 100_000, 100_000), ids, np.ones(2, bool))
    assert a.sum() == 200_000


def test_a_sample_stops_where_the_kernel_would():
    kernel = kernel_of(
        "a, starts, x", "for j in range(starts[i], starts[i + 1]):\n    fa.atomic.add(a, j % len(a), x[j])"
    )
    starts = np.arange(2_000_001)
    starts[1] = 2**63 - 1
    with pytest.raises(IndexError):
        kernel.launch(2_000_000, np.zeros(1 << 22), starts, np.ones(2_000_000))


def test_a_plan_meets_a_column_that_is_not_there(monkeypatch):
    force(monkeypatch, "partitioning", 2)
    kernel = kernel_of("a", "fa.atomic.add(a, (i % 9, 0), 1)\nif a.shape[1] > 2:\n    fa.atomic.max(a, (i % 9, 2), 1)")
    for columns in (3, 2):
        kernel.launch(9000, a := np.zeros((9, columns)))
        assert a[0].tolist() == [1000, 0, 1][:columns]


@pytest.mark.parametrize("name", ["reserved ranges", "row owners"])
@pytest.mark.parametrize("cell", ["int(y - low)", "700 * (y - low > 0)"])
def test_an_index_that_is_computed_twice_rounds_alike_under_fastmath(monkeypatch, name, cell):
    force(monkeypatch, name, 2)
    body = f"y = x[i] * scale\nscaled[i] = y\ncell[i] = c = {cell}\nrank[i] = fa.atomic.add(counts, c, 1)"
    kernel, size = kernel_of("counts, rank, cell, scaled, x, scale, low", body, fastmath=True), 200_000
    x = np.round(np.random.default_rng(0).uniform(100, 190 if "int" in cell else 100.2, size), 1) + 0.1
    given = np.zeros(1000, int), *np.zeros((2, size), int), np.zeros(size), x, 10.0, 1001.0
    assert chosen(kernel.explain(size, *given)) == {name}
    kernel.launch(size, *given)
    counts, rank, cells = given[:3]
    assert_same(counts, np.bincount(cells, minlength=1000))
    assert len(np.unique(cells * size + rank)) == size


def test_a_grid_stride_loop_with_a_large_private_array():
    body = "t = fa.private_array(2000, np.float64)\nfor j in range(2000):\n    t[j] = j\n"
    body += "for k in range(i, len(out), fa.global_size()):\n    out[k] = t[k % 2000]"
    kernel_of("out", body).launch(1024, out := np.zeros(100_000))
    assert_same(out, np.arange(100_000.0) % 2000)
