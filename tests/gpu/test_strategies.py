"""Every GPU strategy gives what the plain variant gives."""

import numpy as np
import pytest

from fetchadd._backends.gpu.passes.items import QUICK, reciprocal
from fetchadd._model import dtypes
from fetchadd._model.atomics import Op, types_of
from fetchadd._passes.emulation import FUNCTIONS
from tests.support.devices import make_eager
from tests.support.programs import kernel_of
from tests.support.workloads import SHAPES, compare_with_plain, indices, terms

# Slots, updates, and what `explain` must say.
STRATEGIES = [
    (11, 3301, "private bins"),
    (301, 3001, "copies of the target"),
    (9001, 1801, "merged within each sub-group"),
]


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.sampled(4, hip=5)
def test_operations_and_types(monkeypatch, gpu, seed):
    make_eager(monkeypatch, gpu)
    random, op = np.random.default_rng(seed), list(FUNCTIONS)[seed // 3]
    slots, count, name = STRATEGIES[seed % 3]
    dtype = random.choice(types_of(op))
    target = terms(random, op, dtype, slots)[:: random.choice([1, 1, -1])]
    arguments = indices(random, slots, count), terms(random, op, dtype, count, 100 / count)
    compare_with_plain(f"fa.atomic.{op}(a, index[i], values[i])", count, target, *arguments, name, gpu)


@pytest.mark.parametrize(("op", "dtype"), [(Op.ADD, dtypes.FLOAT32), (Op.MAX, dtypes.FLOAT64), (Op.XOR, dtypes.INT16)])
@pytest.mark.parametrize(("slots", "name"), [(11, "private bins"), (301, "copies"), (600_000, "short list")])
@pytest.mark.sampled(2, hip=4)
def test_a_device_that_is_a_cpu(monkeypatch, gpu, slots, name, op, dtype):
    make_eager(monkeypatch, gpu, is_cpu=True)
    random = np.random.default_rng(0)
    target, arguments = terms(random, op, dtype, slots), (indices(random, slots, 331), terms(random, op, dtype, 331))
    compare_with_plain(f"fa.atomic.{op}(a, index[i], values[i])", 331, target, *arguments, name, gpu)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.sampled(2, hip=4)
def test_shapes_of_kernel(monkeypatch, gpu, shape):
    make_eager(monkeypatch, gpu)
    random, (slots, count, _) = np.random.default_rng(0), STRATEGIES[list(SHAPES).index(shape) % 3]
    arguments = indices(random, slots, count - 1), random.integers(-9, 9, count - 1)
    compare_with_plain(SHAPES[shape], count - 1, np.zeros(slots, np.int64), *arguments, "contention", gpu)


@pytest.mark.parametrize("dtype", [dtypes.FLOAT32, dtypes.FLOAT64], ids=str)
@pytest.mark.parametrize("op", [Op.MIN, Op.MAX, Op.NANMIN, Op.NANMAX])
@pytest.mark.sampled(3)
def test_extremes_on_bits(monkeypatch, gpu, op, dtype):
    make_eager(monkeypatch, gpu)
    edges = np.array([0.0, -0.0, 1, -1, 2, -2, np.inf, -np.inf, np.nan, -np.nan], dtype.numpy)
    start, values = np.meshgrid(edges, edges)
    body = f"fa.atomic.{op}(a, index[i], values[i])"
    compare_with_plain(body, 100, start.ravel(), np.arange(100), values.ravel(), "on the float's bits", gpu)


def test_halves_are_summed_wide(monkeypatch, gpu):
    make_eager(monkeypatch, gpu)
    a = np.full(1, 2048, np.float16)
    kernel_of("a", "fa.atomic.add(a, 0, 0.25)").launch(800, a, device=gpu)
    assert a[0] == 2248


@pytest.mark.parametrize("strategy", STRATEGIES, ids=lambda each: each[-1])
def test_a_stray_index(monkeypatch, gpu, strategy):
    make_eager(monkeypatch, gpu)
    slots, count, _ = strategy
    kernel, index = kernel_of("a, index", "fa.atomic.add(a, index[i], 1)"), np.arange(count) % slots
    index[77] = slots
    with pytest.raises(IndexError, match=f"index {slots} is out of range"):
        kernel.launch(count, np.zeros(slots, np.int32), index, device=gpu)


def test_an_overlapping_argument_sees_each_update(monkeypatch, gpu):
    make_eager(monkeypatch, gpu)
    kernel = kernel_of("a, alias, seen", "fa.atomic.add(a, 0, 1)\nseen[i] = fa.atomic.load(alias, 0)")
    a, seen = np.zeros(2, np.int32), np.zeros(300, np.int32)
    kernel.launch(300, a.copy(), a[:1], seen, device=gpu)
    kernel.launch(300, a, a[:1], seen, device=gpu)
    assert seen.min() >= 1 and seen.max() == 300


@pytest.mark.parametrize(
    "search",
    [
        "k = i\nwhile a[k] == 0:\n    k += 1",
        "k = fa.local_id() // 64\nwhile a[k] == 0:\n    k += 1",
        "k = i\nwhile fa.subgroup.ballot(a[k] != 0) == 0:\n    k += 64",
        "k = i\nwhile a[0] == 0:\n    fa.barrier()\n    if a[k]:\n        a[0] = 1\n    k += 64\n    fa.barrier()",
    ],
    ids=["alone", "by sub-group", "by ballot", "by group"],
)
@pytest.mark.sampled(1, hip=2)
def test_a_search_that_runs_off_the_end_stops(gpu, search):
    with pytest.raises(IndexError, match="is out of range for 'a'"):
        kernel_of("a", search + "\nfa.barrier()\na[i] = k").launch(
            128, np.zeros(130, np.int32), group_size=128, device=gpu
        )


ROWS = {
    "two axes": ("c = fa.global_id(1)\nfa.atomic.add(a, (index[i], c), values[i, c])", (21, 16)),
    "divmod": ("r, c = divmod(i, a.shape[1])\nfa.atomic.add(a, (index[r], c), 2 * values[r, c] + c)", 21 * 16),
    "a loop": ("k = index[i]\nfor c in range(a.shape[1]):\n    fa.atomic.add(a, (k, c), values[i, c])", 21),
}


@pytest.mark.parametrize("dtype", ["f4", "f2", "i4"])
@pytest.mark.parametrize("form", ROWS)
@pytest.mark.sampled(2, hip=2)
def test_rows(monkeypatch, gpu, form, dtype):
    make_eager(monkeypatch, gpu)
    random, (body, size) = np.random.default_rng(0), ROWS[form]
    index, values = random.integers(-3, 3, 21), random.integers(-9, 9, (21, 16)).astype(dtype)
    packs = dtype != "i4" and gpu.target.atomic("add", "f4", width=4, old_value=False)._width > 1
    target = np.zeros(3000 * 16 + 1, dtype)[form == "divmod" :][: 3000 * 16].reshape(-1, 16)  # one is misaligned
    compare_with_plain(body, size, target, index, values, "packed adds along rows" * packs, gpu)
    index[5] = 3000
    with pytest.raises(IndexError, match="index 3000"):
        kernel_of("a, index, values", body).launch(size, target, index, values, device=gpu)


@pytest.mark.parametrize(("kind", "start"), [("u1", 0), ("i8", 0), ("i4", 1)])
@pytest.mark.sampled(1, hip=2)
def test_wide_loads_with_a_ragged_end(monkeypatch, gpu, kind, start):
    make_eager(monkeypatch, gpu)
    index, values = (np.arange(1024) % 11).astype(kind)[start:], np.arange(1024, dtype="i2")
    body = "if i % 5:\n    fa.atomic.add(a, index[i], values[i] + i)"
    compare_with_plain(body, 1003, np.zeros(11, "i4"), index, values, "with wide loads", gpu)


@pytest.mark.parametrize("divisor", [1, 2, 3, 7, 641, 2**16 + 1, 2**29 - 1])
def test_division_by_multiplying(divisor):
    factor, shift = reciprocal(divisor)
    top = (QUICK - 1) // divisor * divisor
    assert factor < 1 << 32
    assert all(n * factor >> shift == n // divisor for n in (0, divisor - 1, divisor, top - 1, top, QUICK - 1))
