"""The whole product on each library's arrays: on the stand-ins, on the CPU, and on a card if there is one."""

import numpy as np
import pytest

import fetchadd as fa
from benchmarks.inputs import boxes
from tests.support.calls import CALLS, INDEX, ONES, listed
from tests.support.libraries import only, with_graphs, with_streams
from tests.support.values import assert_same


@fa.kernel
def deposit(grid, x, mass):
    i = fa.global_id()
    cell = int(x[i])
    grid[cell] += mass[i] * (cell + 1 - x[i])
    grid[cell + 1] += mass[i] * (x[i] - cell)


def table(rows, groups):
    """Sums of these are exact in any order."""
    random = np.random.default_rng(groups)
    return random.integers(0, groups, rows), random.integers(-8, 9, rows) / 4


def groups_for(library, kind):
    return {"few": 2, "some": 40, "many": library.rows // 6}[kind]


# Each takes a maker of arrays, labels, values and the number of groups.
WORK = {
    "scatter": lambda put, k, x, n: fa.index_add(put(np.zeros(n)), put(k), put(x)),
    "maximum": lambda put, k, x, n: fa.index_reduce(put(np.zeros(n, "f4")), put(k), put(x.astype("f4")), "max"),
    "bincount": lambda put, k, x, n: fa.bincount(put(k), put(x)),
    "group-by": lambda put, k, x, n: tuple(fa.aggregate(put(k), put(x), ["sum", "max", "mean", "argmin"], size=n)),
    "spread": lambda put, k, x, n: fa.aggregate(put(k), put(x), "var", size=n),
    "factorize": lambda put, k, x, n: fa.factorize(put(k * 7919)),
    "propagate": lambda put, k, x, n: fa.propagate(put(x[:n]), put(k), put(k[::-1].copy()), weights=put(x)),
}


@pytest.mark.sampled(3)
@pytest.mark.parametrize("groups", ["few", "some", "many"])
@pytest.mark.parametrize("name", WORK)
def test_a_call_gives_what_numpy_arrays_give(library, name, groups):
    data = *table(library.rows, count := groups_for(library, groups)), count
    results = listed(WORK[name](library.put, *data))
    for result, expected in zip(results, listed(WORK[name](np.array, *data)), strict=True):
        np.testing.assert_allclose(library.get(result), expected, 1e-9, 1e-12)


def test_searches(library):
    corners, scores = boxes(library.rows // 60, 5)
    assert_same(library.get(fa.nms(library.put(corners), library.put(scores), 0.3)), fa.nms(corners, scores, 0.3))
    assert_same(library.get(fa.argwhere(library.put(INDEX.reshape(20, 30)))), np.argwhere(INDEX.reshape(20, 30)))


@fa.parallel
def sort_and_keep(keys, x, cursor, order, kept):
    for i in range(len(keys)):
        order[cursor[keys[i]]] = i
        cursor[keys[i]] += 1
    count = 0
    for i in range(len(x)):
        if x[i] > 0:
            kept[count] = x[i]
            count += 1
    return count


@with_streams
def test_loops(monkeypatch, library):
    monkeypatch.setattr("fetchadd._loops.ways.LEAST_SHARED", 0)
    keys, x = table(rows := library.rows // 8, rows // 2)
    starts = np.r_[0, np.bincount(keys, minlength=rows // 2).cumsum()]
    cursor, order, kept = map(library.put, (starts[:-1], np.zeros(rows, int), np.zeros(rows)))
    assert sort_and_keep(library.put(keys), library.put(x), cursor, order, kept) == (x > 0).sum()
    assert_same(library.get(order), np.argsort(keys, kind="stable"))
    assert_same(library.get(cursor), starts[1:])
    assert_same(library.get(kept)[: (x > 0).sum()], x[x > 0])


@with_streams
def test_calls_follow_each_other_on_the_current_stream(library):
    keys, x = table(library.rows, 40)
    with library.new_stream():
        index, sums = library.put(keys), library.put(np.zeros(40))
        for _ in range(2):
            fa.index_add(sums, index, library.put(x), mode="drop")
            ONES.launch(len(keys), sums, index)
        assert_same(library.get(sums), 2 * np.bincount(keys, x + 0.25))


@with_streams
def test_a_bounds_error_is_raised_at_the_next_wait(library):
    sums, index = library.put(np.zeros(8)), library.put([1, 8])
    with pytest.raises(IndexError, match="index 8 is out of range"):
        ONES.launch(2, sums, index)
        library.device.synchronize()


@with_graphs
@pytest.mark.parametrize("name", CALLS)
def test_a_captured_call_gives_what_the_cpu_gives(library, name):
    ONES.launch(1, library.put(np.zeros(8)), library.put(INDEX))
    arguments, call = CALLS[name](library.put)
    with library.capture() as replay:
        results = call(*arguments)
    on_host = CALLS[name](np.array)[0]
    for _ in range(2):
        replay()
        for result, expected in zip(listed(results), listed(call(*on_host)), strict=True):
            np.testing.assert_allclose(library.get(result), expected, 1e-6 * (name in ("mean", "density")))
    library.device.synchronize()


@with_graphs
@pytest.mark.parametrize("name", ["sum", "halves", "few halves", "mean", "afresh", "exact"])
def test_a_bad_index_in_a_graph_changes_nothing_and_is_raised_later(library, name):
    ONES.launch(1, library.put(np.zeros(8)), library.put(INDEX))
    arguments, call = CALLS[name](library.put)
    with library.capture() as replay:
        call(*arguments)
    for index, is_unchanged in (9999, True), (INDEX[3], False):
        library.overwrite(arguments[1], 3, int(index))
        replay()
        assert (library.get(arguments[0]) == 512).all() == is_unchanged
    with pytest.raises(IndexError, match="index 9999 is out of range"):
        ONES.launch(1, library.put(np.zeros(8)), library.put(INDEX))


def particles(rows):
    """Positions, masses, a cotangent of the grid, and the gradient of the positions."""
    cells, mass = table(rows, 63)
    weights = np.arange(64.0) ** 2
    return cells + 0.25, mass, weights, mass * np.diff(weights)[cells]


@with_streams
def test_a_kernels_backward_pass(library):
    x, mass, weights, expected = particles(library.rows)
    gradients = {"grid": library.put(weights), "x": library.put(0 * x)}
    deposit.backward(len(x), *map(library.put, (np.zeros(64), x, mass)), gradients=gradients)
    assert_same(library.get(gradients["x"]) + 0, expected + 0)


@only("torch-cpu", "torch")
@pytest.mark.parametrize("way", ["in place", "out of place", "propagate"])
def test_autograd(library, way):
    import fetchadd.torch

    *arrays, expected = particles(library.rows)
    (x, mass, weights), grid = map(library.put, arrays), library.put(np.zeros(64))
    x.requires_grad_()
    if way == "in place":
        deposit.launch(len(x), grid, x, mass)
    elif way == "out of place":
        grid = fetchadd.torch.launch(deposit, len(x), grid, x, mass)
    else:
        cells, rows = x.detach().long(), library.put(np.arange(64.0 * 32).reshape(64, 32))
        grid = fetchadd.torch.propagate(rows, cells, cells, weights=x).sum(1)
        expected = library.get((rows.sum(1) * weights)[cells])
    (grid * weights).sum().backward()
    np.testing.assert_allclose(library.get(x.grad), expected)


@only("jax-cpu", "jax")
@pytest.mark.parametrize("is_compiled", [False, True])
def test_jax_gradients(library, is_compiled):
    import fetchadd.jax

    *arrays, expected = particles(library.rows)
    x, mass, weights = map(library.put, arrays)
    gradient = library.jax.grad(lambda x: fetchadd.jax.launch(deposit, len(x), 0 * weights, x, mass) @ weights)
    np.testing.assert_allclose(library.get((library.jax.jit(gradient) if is_compiled else gradient)(x)), expected)
