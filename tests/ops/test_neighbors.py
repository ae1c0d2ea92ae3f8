"""Neighbour search beside brute force."""

import itertools

import numpy as np
import pytest

import fetchadd as fa
from fetchadd._ops.neighbors import grid, pairs
from tests.support import tools
from tests.support.devices import is_slow

TILTED = np.array([[3.0, 0.2, 0], [2.5, 2.0, 0.1], [-1.0, 1.5, 2.5]])


def brute_force(x, radius, y=None, box=None, periodic=True, batch=None, half=False):
    x = np.asarray(x, float).reshape(len(x), -1) if len(x) else np.asarray(x, float)
    other, dims = x if y is None else np.asarray(y, float), x.shape[1]
    labels = (
        (np.zeros(len(x), int), np.zeros(len(other), int)) if batch is None else (batch, batch) if y is None else batch
    )
    repeats = np.broadcast_to(periodic, dims) & (box is not None)
    boxes = np.eye(dims) if box is None else np.diag(box) if np.ndim(box) == 1 else np.asarray(box, float)
    found = []
    for i, point in enumerate(x):
        cell = boxes[labels[0][i]] if boxes.ndim == 3 else boxes
        dual = np.linalg.pinv(cell * repeats[:, None]) * repeats
        reach = np.ceil(radius * np.linalg.norm(dual, axis=0) + 0.51 * repeats).astype(int)
        around = np.array([*itertools.product(*(range(-each, each + 1) for each in reach))])
        shifts = around - np.rint((other - point) @ dual).astype(int)[:, None]
        with np.errstate(over="ignore"):
            is_near = (((other - point)[:, None] + shifts @ cell) ** 2).sum(2) < radius * radius
        for j, k in zip(*np.nonzero(is_near & (labels[1] == labels[0][i])[:, None]), strict=True):
            key, itself = (j, *shifts[j, k]), (i, *[0] * dims)
            if y is not None or (key > itself if half else key != itself):
                found.append((i, *key))
    found = np.array(found, int).reshape(-1, 2 + dims)
    return (found[:, 0], found[:, 1], found[:, 2:])[: 2 + (box is not None)]


def assert_like_brute_force(x, radius, device=None, **options):
    found, expected = fa.neighbors(x, radius, device=device, **options), brute_force(x, radius, **options)
    assert len(found) == len(expected)
    for mine, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(mine, theirs, strict=True)
    return len(found[0])


def cloud(count=120, dims=3, seed=0):
    return np.random.default_rng(seed).uniform(-1, 4, (count, dims))


LATTICE = np.array([*np.ndindex(5, 5, 5)], float)
SIDES = np.array([[5.0, 6, 7], [7, 5, 6], [6, 8, 5]])
LABELS = np.arange(120) % 3
CASES = {
    "open": (cloud(), 1.0, {}),
    "half": (cloud(), 1.3, {"half": True}),
    "a line": (cloud(400, 1)[:, 0] * 90, 1.0, {}),
    "a ring": (cloud(40, 1), 7.3, {"box": [2.0]}),
    "a plane": (cloud(200, 2), 0.4, {"box": [[3.0, 0], [7.0, 2.0]], "half": True}),
    "long strips": (cloud(500) * [0.1, 0.1, 60], 1.0, {"box": [9.0, 1.5, 200.0]}),
    "tilted": (cloud(), 0.7, {"box": TILTED}),
    "a small cell": (cloud(5), 6.1, {"box": TILTED}),
    "half of a small cell": (cloud(5), 4.1, {"box": TILTED, "half": True}),
    "a slab": (cloud(), 1.1, {"box": TILTED, "periodic": [True, False, True]}),
    "a wire with no other vectors": (cloud(), 1.1, {"box": TILTED * [[0], [1], [0]], "periodic": [False, True, False]}),
    "a box that does not repeat": (cloud(), 1.0, {"box": TILTED, "periodic": False}),
    "far outside the cell": (cloud() * 1e4, 0.8, {"box": TILTED}),
    "on the faces, and at the radius": (LATTICE, 2.0, {"box": [4.0, 4.0, 4.0]}),
    "coincident": (np.zeros((140, 3)), 0.1, {}),
    "outliers": (np.r_[cloud(), [[1e300, 0, -1e18]] * 2, [[1e300, 0.5, -1e18]], [[2.0**52, 0, 0]] * 2], 1.0, {}),
    "outliers off a slab": (
        np.r_[cloud(), [[0, 1, 1e30]] * 2],
        1.0,
        {"box": [3, 3, 0], "periodic": [True, True, False]},
    ),
    "a clump": (np.r_[cloud(), cloud(200) * 1e-3], 0.5, {"half": True}),
    "float32 far away": ((cloud() + 3e6).astype("f4"), 0.75, {}),
    "integers in columns": (np.asfortranarray(LATTICE.astype("i2")), 1.5, {}),
    "two sets": (cloud(), 0.9, {"y": np.r_[cloud(5), cloud(60, seed=1)], "box": TILTED}),
    "around the origin of a huge box": (cloud(), 1.0, {"box": [1e20, 1e15, 3.0]}),
    "a long box": (
        cloud() + np.arange(120)[:, None] % 4 * [20000.5, 0, 0],
        1.0,
        {"box": [[40001.0, 0, 0], [1, 3, 0], [0, 1, 3]]},
    ),
    "a batch": (cloud(), 1.2, {"batch": LABELS * 4096}),
    "one box for all": (cloud(), 1.2, {"batch": LABELS, "box": TILTED}),
    "a box for each": (cloud(), 1.2, {"batch": LABELS, "box": TILTED * np.array([1, 0.4, 3])[:, None, None]}),
    "a batch of two sets": (cloud(), 1.2, {"y": cloud(50, seed=1), "batch": (LABELS, LABELS[:50] // 2)}),
}


@pytest.mark.parametrize("name", CASES)
def test_hard_cases(name):
    x, radius, options = CASES[name]
    assert assert_like_brute_force(x, radius, **options) > 0


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    "options", [{"half": True}, {"box": TILTED[:2, :2], "periodic": [True, False]}], ids=["", "box"]
)
def test_on_each_device(device, options):
    assert assert_like_brute_force(cloud(12 if is_slow(device) else 300, 2), 1.6, device, **options) > 0


@pytest.mark.parametrize("seed", range(20))
def test_random_cells(seed):
    draw = np.random.default_rng(seed)
    box = (np.eye(3) + draw.uniform(-0.45, 0.45, (3, 3))) * draw.uniform(1, 8, (3, 1))
    periodic = draw.permutation([True, *(draw.random(2) < 0.7)])
    assert_like_brute_force(cloud(60, seed=seed) * 2, draw.uniform(0.5, 2.5), box=box, periodic=periodic)


@pytest.mark.parametrize("count", [0, 1])
def test_no_pairs(count):
    i, j, shift = fa.neighbors(np.zeros((count, 3)), 1.0, box=TILTED)
    assert i.shape == j.shape == (0,) and shift.shape == (0, 3)
    assert not fa.neighbors(np.zeros((4, 3)), 0)[0].size and not fa.neighbors(cloud() + 9, 1, y=cloud(count))[0].size


def test_a_radius_of_zero_has_no_candidates():
    assert not list(grid.runs(fa.Cells(cloud(), 0)._grid, 0, cloud()[0]))


@pytest.mark.parametrize("count", [0, 1, 2, 128, 129, 130, 1000])
def test_sorting(count):
    keys, found = np.random.default_rng(count).permutation(count + 3), np.zeros(count + 3, int)
    grid.sort_distinct(keys, found, 2, count + 2)
    assert found.tolist() == [0, 0, *sorted(keys[2:-1]), 0]


def test_crowded_cells_and_long_rows_are_sorted(device):
    y = np.random.default_rng(0).uniform(-0.4, 0.4, (300, 1))
    i, j = fa.neighbors([[0.1], [-0.1]], 1.0, y=y, device=device)
    assert (i.tolist(), j.tolist()) == ([0] * 300 + [1] * 300, [*range(300)] * 2)


@pytest.mark.parametrize(
    "words, x, options",
    [
        ("NaN or infinite", [[0.0, np.nan, 0]], {}),
        ("NaN or infinite", cloud(), {"y": [[np.inf, 0, 0]]}),
        ("too far outside", [[1e30, 0, 0]], {"box": TILTED}),
        ("1 to 3 coordinates", np.zeros((3, 4)), {}),
        ("'y' has 2", cloud(), {"y": cloud(3, 2)}),
        ("is flat", cloud(), {"box": [1, 0, 1]}),
        ("is flat", cloud(), {"box": TILTED[[0, 1, 0]]}),
        ("side lengths", cloud(), {"box": [1, 1]}),
        ("past the limit", cloud(), {"box": 1e-9}),
        ("takes a 'batch'", cloud(), {"box": [TILTED, TILTED]}),
        ("holds 2", cloud(), {"box": [TILTED, TILTED], "batch": LABELS}),
        ("holds -1", cloud(), {"batch": LABELS - 1}),
        ("120 points", cloud(), {"batch": [0]}),
        ("does not go with", cloud(), {"y": cloud(), "half": True}),
        ("one bool", cloud(), {"box": TILTED, "periodic": [True]}),
        ("one bool", cloud(), {"box": TILTED, "periodic": [0, 1, 2]}),
        ("takes a 'box'", cloud(), {"periodic": [True, False, True]}),
        ("longer than", cloud(), {"box": 1e200}),
        ("1-dimensional", [], {"box": TILTED}),
        (r"'box\[1\]' is flat", cloud(), {"box": [TILTED, 0 * TILTED, TILTED], "batch": LABELS}),
        ("side lengths of 3 systems", cloud(), {"box": SIDES, "batch": LABELS}),
        ("side lengths of 3 systems", cloud(), {"box": SIDES * [1, 1, 0], "periodic": [1, 1, 0], "batch": LABELS}),
        ("'radius' is -1", cloud(), {"radius": -1}),
        ("'radius' is nan", cloud(), {"radius": np.nan}),
    ],
)
def test_mistakes(words, x, options):
    with pytest.raises(ValueError, match=words):
        fa.neighbors(x, **{"radius": 1.0} | options)


def test_too_many_pairs_are_refused_before_they_are_counted(monkeypatch):
    monkeypatch.setattr(pairs, "_fits", lambda site, words: words < 2e7)
    with pytest.raises(MemoryError, match=r"at least \d\d,\d{3},\d{3} pairs"):
        fa.neighbors(np.zeros((100_000, 3)), 1.0)


@pytest.mark.parametrize("count", [1, 2000])
def test_too_many_images_are_refused_before_they_are_counted(monkeypatch, count):
    monkeypatch.setattr(pairs, "_room", lambda site: 25_000_000)
    with pytest.raises(MemoryError, match=r"at least \d,\d{3},\d{3} pairs"):
        fa.neighbors(cloud(count), 120.0, y=cloud(2000), box=1.0)


def test_crowds_that_fit_are_counted_in_full():
    assert len(fa.neighbors(np.zeros((3, 3)), 1.0, y=np.zeros((50_000, 3)))[0]) == 150_000


def test_no_memory_holds_a_petabyte():
    assert not pairs._fits(pairs.Site(), 1 << 47)


def sums_around(x, cells, weights):
    total, count = np.zeros_like(x), np.zeros(len(x), np.int64)
    for i in range(len(x)):
        for j, d in cells.near(x[i]):
            total[i] += weights[j] * d
            count[i] += 1
    return total, count


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(
    "name", ["open", "a line", "tilted", "a small cell", "a slab", "outliers", "float32 far away", "a long box"]
)
def test_cells_in_a_loop_and_in_python(name):
    x, radius, options = CASES[name]
    i, j, *shift = brute_force(x, radius, y=x.reshape(len(x), -1), **options)
    weights, expected = np.arange(len(x)) / 100, np.zeros((len(x), x[0].size))
    apart = (x[j] - x[i]).reshape(len(i), -1) + (shift[0] @ options["box"] if shift else 0)
    np.add.at(expected, i, weights[j, None] * apart)
    cells, compiled = fa.Cells(x, radius, **options), fa.parallel(sums_around)
    for total, count in (compiled(x, cells, weights), sums_around(x, cells, weights)):
        np.testing.assert_array_equal(count, np.bincount(i))
        np.testing.assert_allclose(total.reshape(expected.shape), expected, atol=1e-5)
    assert "in parallel" in compiled.explain(x, cells, weights)


@fa.kernel
def count_around(count, x, cells):
    for j, _ in cells.near(x[fa.global_id()]):
        count[j] += 1


def test_cells_in_a_kernel(device):
    x, count = cloud(10, 2), np.zeros(10, np.int32)
    count_around.launch(10, count, x, fa.Cells(x, 1.5, [4, 5]), device=device)
    assert count.tolist() == np.bincount(brute_force(x, 1.5, x, [4, 5])[1]).tolist()


def test_cells_refuse_a_bad_point():
    cells = fa.Cells(cloud(), 1.0)
    for x, words in ((np.full((1, 3), np.nan), "NaN"), (np.zeros((1, 2)), "as many coordinates")):
        with pytest.raises(ValueError, match=words):
            count_around.launch(1, np.zeros(120, int), x, cells)


@pytest.mark.parametrize("periodic", [[[True, False, False]], [[False] * 3] * 3, [True], [0, 1, 2]])
def test_tensors_refuse_other_forms_of_periodic(periodic):
    torch, fetchadd_torch = tools.module("torch"), tools.module("fetchadd.torch")
    with pytest.raises(ValueError, match="one bool"):
        fetchadd_torch.neighbors(torch.tensor(cloud()), 1.0, box=5.0, periodic=periodic)


def test_periodic_may_be_a_tensor_in_a_compiled_graph():
    torch, fetchadd_torch = tools.module("torch"), tools.module("fetchadd.torch")
    compiled = torch.compile(fetchadd_torch.neighbors, fullgraph=True, backend="aot_eager")
    for periodic in ([True, False, True], [False, True, False]):
        found = compiled(torch.tensor(cloud(30)), 1.5, box=torch.tensor(TILTED), periodic=torch.tensor(periodic))
        np.testing.assert_array_equal(found[2], brute_force(cloud(30), 1.5, box=TILTED, periodic=periodic)[2])


def test_the_operator_takes_only_tensors():
    with pytest.raises(TypeError, match="must be tensors"):
        tools.module("fetchadd.torch").neighbors(cloud(), 1.0)


def test_tensors():
    torch, fetchadd_torch = tools.module("torch"), tools.module("fetchadd.torch")
    x, box = torch.tensor(cloud(30), requires_grad=True), torch.tensor(TILTED, requires_grad=True)

    def energy(search):
        i, j, shift = search(x, 1.5, box=box, periodic=[True, True, False], half=True)
        return ((x[j] - x[i] + shift.to(x.dtype) @ box) ** 2).sum()

    expected = energy(lambda x, r, box, **rest: map(torch.tensor, brute_force(x.detach(), r, box=TILTED, **rest)))
    forces = torch.autograd.grad(expected, (x, box))
    compiled = torch.compile(lambda: energy(fetchadd_torch.neighbors), fullgraph=True, backend="aot_eager")
    for found in (energy(fa.neighbors), compiled()):
        torch.testing.assert_close(torch.autograd.grad(found, (x, box)), forces)
    labels = torch.arange(30) % 2
    found = fetchadd_torch.neighbors(x, 1.5, y=x[:9], batch=(labels, labels[:9]))
    np.testing.assert_array_equal(
        found, brute_force(cloud(30), 1.5, cloud(9), batch=(labels.numpy(), labels[:9].numpy()))
    )
    with pytest.raises(ValueError, match="needs a gradient"):
        fa.Cells(x, 1.0)
