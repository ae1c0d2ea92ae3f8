"""That work is spread over a card, counted on the stand-ins."""

import numpy as np
import pytest

import fetchadd as fa
from fetchadd._backends.gpu import streams
from fetchadd._loops import running
from fetchadd._ops.graphs import messages, segments
from fetchadd._ops.groups import claiming
from tests.standins.arrays import install_cupy
from tests.support.devices import make_eager, opened
from tests.support.loops import assert_like_python, data, share_everything
from tests.support.programs import kernel_of
from tests.support.values import assert_same

RANDOM = np.random.default_rng(0)


@pytest.fixture
def cupy(monkeypatch, driver):
    cupy = install_cupy(monkeypatch, driver)
    kernel_of("a", "a[i] = 0").launch(1, cupy.array([0]))  # a device's first launch waits
    driver.finish()
    driver.calls.clear()
    driver.launches.clear()
    return cupy


@pytest.mark.parametrize("resident", [1, 3])
def test_the_grid_is_one_wave_of_what_the_driver_says_fits(driver, cupy, resident):
    driver.resident, count = resident, kernel_of("a, index", "fa.atomic.add(a, index[i], 1)")
    count.launch(1 << 20, cupy.array(np.zeros(10, "i4")), cupy.array(np.zeros(1 << 20, "i1")))
    driver.queues.clear()
    assert driver.launches[0].blocks == driver.units * resident
    assert 0 < driver.launches[0].threads <= 256


def test_bins_are_sized_by_need(driver, cupy):
    count, sizes = kernel_of("a, index", "fa.atomic.add(a, index[i], 1)"), []
    for slots in (10, 5000):
        count.launch(1 << 20, cupy.array(np.zeros(slots, "i4")), cupy.array(np.zeros(1 << 20, "i1")))
        driver.queues.clear()
        module = driver.modules[-1][1]
        sizes.append(module.sizes["shared"] if driver.kind == "cuda" else module.shared)
    assert sizes[0] <= 4 << 10 and sizes[1] >= 20_000


@pytest.mark.sampled(2)
@pytest.mark.parametrize(("op", "dtype"), [("add", "f8"), ("max", "f8"), ("add", "f4"), ("min", "i8")])
def test_few_wide_bins_take_no_atomics(monkeypatch, gpu, op, dtype):
    make_eager(monkeypatch, gpu)
    reduce = kernel_of("a, index, x", f"fa.atomic.{op}(a, index[i], x[i])")
    index, x = RANDOM.integers(0, 2, 6300), RANDOM.integers(-999, 999, 6300).astype(dtype)
    found, expected = np.zeros((2, 2), dtype)
    assert "bins to itself" in str(reduce.explain(len(x), found, index, x, target=gpu.target))
    reduce.launch(len(x), found, index, x, device=gpu)
    reduce.launch(len(x), expected, index, x)
    assert_same(found, expected)


@pytest.mark.parametrize("how", ["sum", "mean", "max", "min"])
def test_long_segments_are_shared_out(monkeypatch, driver, cupy, how):
    monkeypatch.setattr(segments, "_TILE", 4)
    segments._by_columns.cache_clear()
    values = RANDOM.integers(-9, 9, (1, 300, 2)).astype("f8")
    pointers = np.array([[3, 3, 150, 151, 160, 297]])
    try:
        results = segments.reduce(cupy.array(values), cupy.array(pointers), how)
    finally:
        segments._by_columns.cache_clear()
    for result, expected in zip(results, segments.reduce(values, pointers, how), strict=True):
        assert_same(result.get(), expected)
    assert len(driver.launches) == 5  # the check, three levels of tiles, and the segments
    assert_same(
        segments.gather(results[0], cupy.array(pointers), 300).get(), segments.gather(results[0].get(), pointers, 300)
    )


def test_a_sub_group_shares_a_long_dot_product(driver, cupy):
    x, y = RANDOM.integers(-9, 9, (2, 5, 2, 37)).astype("f4")
    source, target = RANDOM.integers(0, 5, (2, 7))
    found = messages.edge_products(*map(cupy.array, (x, y, source, target)), 2)
    assert_same(found.get(), (x[source] * y[target]).sum(-1))
    assert driver.launches[-1].blocks * driver.launches[-1].threads >= 14 * 32 and driver.calls["wait"] == 1


@pytest.mark.parametrize(("distinct", "waits"), [(3, 2), (400, 4)])
def test_the_waits_of_factorize_follow_the_distinct_keys(monkeypatch, driver, cupy, distinct, waits):
    monkeypatch.setattr(claiming, "FIRST_BITS", 4)
    keys = RANDOM.integers(0, distinct, 900) * 1.5e9
    for found, expected in zip(fa.factorize(cupy.array(keys)), fa.factorize(keys), strict=True):
        assert_same(found.get(), expected)
    assert driver.calls["wait"] <= waits


@pytest.mark.parametrize(("mode", "waits"), [("raise", 1), ("drop", 0)])
def test_the_waits_of_group_by(driver, cupy, mode, waits):
    labels, x = RANDOM.integers(0, 5, 99), RANDOM.integers(-9, 9, 99) / 2
    found = fa.aggregate(cupy.array(labels), cupy.array(x), ["sum", "max"], size=5, mode=mode)
    assert driver.calls["wait"] == waits
    assert_same(np.array([each.get() for each in found]), np.array(fa.aggregate(labels, x, ["sum", "max"])))


def test_propagate_waits_once_and_names_the_bad_index(driver, cupy):
    x, good = cupy.array(np.ones((3, 2))), cupy.array([0, 2])
    assert fa.propagate(x, good, good).get().tolist() == [[1, 1], [0, 0], [1, 1]] and driver.calls["wait"] == 1
    with pytest.raises(IndexError, match="'target' holds 3"):
        fa.propagate(x, good, cupy.array([0, 3]))


def test_scratch_comes_from_a_pool_that_keeps_a_bounded_amount(driver):
    fa.bincount([1, 2], device=driver.kind)
    assert driver.kept == streams.KEPT_SCRATCH and driver.calls["make_pool"] == 1 < driver.calls["allocate_in_order"]


def test_no_work_item_of_a_loop_goes_through_a_long_table(monkeypatch, driver):
    share_everything(monkeypatch)
    seen, on_top = set(), running._Chunked._on_top

    def noting(self, program):
        seen.add((bool(self.kernels.visits), len(self.tables[-1]) <= running.FAN < self.grid.size[0]))
        on_top(self, program)

    monkeypatch.setattr(running._Chunked, "_on_top", noting)
    body = "for i in range(n):\n    order[start[k[i]]] = i\n    start[k[i]] += 1"
    assert "in parallel" in assert_like_python(body, data(), device=driver.kind)
    assert seen == {(True, True)}


@pytest.mark.parametrize("name", ["cpu", "cuda-stand-in", "pocl"])
@pytest.mark.parametrize(("rows", "first", "is_shared"), [(6, 0, True), (5, 0, False), (6, -2, False)])
def test_a_cell_list_runs_in_parallel_unless_its_places_meet(monkeypatch, name, rows, first, is_shared):
    """With five rows, the keys 4 and -1 have a counter each and one row."""
    monkeypatch.setattr("fetchadd._loops.ways.LEAST_SHARED", 0)
    monkeypatch.setattr(running, "get_num_threads", lambda: 3)

    def fill(keys, count, table):
        for i in range(len(keys)):
            k = keys[i]
            table[k, count[k]] = i
            count[k] += 1

    keys = np.random.default_rng(1).integers(-2, 5, 120)
    ours, plain, explained = ((keys, np.full(6, first), np.full((rows, 60), -1)) for _ in range(3))
    with opened(name) as device:
        compiled = fa.parallel(fill, device=device)
        compiled(*ours)
        assert ("in parallel" in str(compiled.explain(*explained))) == is_shared
    fill(*plain)
    assert_same(ours[1], plain[1])
    assert_same(ours[2], plain[2])
