"""Every CPU strategy gives what the plain variant gives."""

import numpy as np
import pytest

from fetchadd._ir.expressions import Array
from fetchadd._model.atomics import Op, types_of
from fetchadd._model.dtypes import FLOAT32
from fetchadd._passes.cpu import tactics
from fetchadd._passes.emulation import FUNCTIONS
from fetchadd._passes.ranges import Estimate
from tests.support.programs import kernel_of
from tests.support.workloads import SHAPES, compare_with_plain, indices, terms

# Slots, updates, threads, and what `explain` must say.
STRATEGIES = [
    (200, 250_001, 3, "interleaved tables"),
    (5000, 400_003, 2, "interleaved tables"),
    (300_000, 400_003, 2, "private copies"),
    (9_000_001, 400_003, 3, "partitioning"),
    (9_000_001, 150_001, 1, "direct updates"),
]


@pytest.mark.parametrize("seed", range(60))
def test_operations_and_types(monkeypatch, seed):
    random = np.random.default_rng(seed)
    slots, count, threads, name = STRATEGIES[seed % 5]
    op = list(FUNCTIONS)[seed // 5 % 10]
    dtype = random.choice(types_of(op))
    monkeypatch.setenv("FETCHADD_NUM_THREADS", str(threads))
    target = terms(random, op, dtype, slots)[:: random.choice([1, 1, -1])]
    arguments = indices(random, slots, count), terms(random, op, dtype, count, 100 / count)
    compare_with_plain(f"fa.atomic.{op}(a, index[i], values[i])", count, target, *arguments, saying=name)


@pytest.mark.parametrize("strategy", STRATEGIES[::3], ids=lambda each: each[-1])
@pytest.mark.parametrize("body", SHAPES.values(), ids=SHAPES)
def test_shapes_of_kernel(strategy, body):
    random, (slots, count, _, _) = np.random.default_rng(0), strategy
    arguments = indices(random, slots, count), random.integers(-9, 9, count)
    compare_with_plain(body, count, np.zeros(slots, np.int64), *arguments, saying="each ")


@pytest.mark.parametrize("strategy", STRATEGIES, ids=lambda each: each[-1])
def test_a_stray_index_is_found_in_any_batch(monkeypatch, strategy):
    slots, count, threads, _ = strategy
    monkeypatch.setenv("FETCHADD_NUM_THREADS", str(threads))
    kernel, memory = kernel_of("a, index", "fa.atomic.add(a, index[i], 1)"), np.zeros(slots + 8, np.float32)
    for at, stray in ((0, slots), (700, -slots - 1), (count // 2, 1 << 32), (count - 1, slots + 1)):
        index = np.arange(count) % slots
        index[at] = stray
        with pytest.raises(IndexError, match=f"index {stray} is out of range"):
            kernel.launch(count, memory[4:-4], index)
    assert not memory[:4].any() and not memory[-4:].any()


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_buckets_that_fill_up(dtype):
    index, a = np.random.default_rng(0).integers(0, 1000, 3_000_000), np.zeros(5_000_000, dtype)
    kernel = kernel_of("a, index, value", "fa.atomic.add(a, index[i], value)")
    assert "partitioning" in kernel.explain(len(index), a, index, 1 << 40)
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


@pytest.mark.parametrize("threads", [2, 16, 64, 256])
@pytest.mark.parametrize("slots", [256, 1 << 16, 1 << 20, 1 << 24, 1 << 28])
def test_scratch_memory_is_bounded_on_any_number_of_threads(threads, slots):
    array = Array("a", FLOAT32, 1)
    estimate = Estimate(updates={array: 1})
    choice = tactics.choose({array: Op.ADD}, {array: (slots,)}, estimate, 200_000_000, threads, True)[array]
    assert choice.tactic.kind is not tactics.Kind.ATOMIC
    used = threads * choice.stride * (8 * choice.buckets or 4 * choice.tactic.copies)
    assert used <= max(128e6, 8 * slots)
