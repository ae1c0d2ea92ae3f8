"""The four scatters, against NumPy and PyTorch."""

import tracemalloc

import numpy as np
import pytest

import fetchadd as fa
from fetchadd._ops import reducing
from tests.support import tools
from tests.support.strategies import force
from tests.support.values import ALL, BFLOAT16, FLOATS, assert_same, awkward

UFUNCS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
BITWISE = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


def scrambled(random, array):
    """The same values in another layout."""
    order = random.permutation(array.ndim)
    steps = tuple(slice(None, None, int(each)) for each in random.choice([1, -1, 2], array.ndim))
    whole = np.zeros([2 * array.shape[axis] for axis in order], array.dtype).transpose(np.argsort(order))
    view = whole[(*steps, ...)][(*map(slice, array.shape), ...)]
    view[...] = array
    return view if random.random() < 0.5 else array


def reference(target, where, values, reduce, include_self):
    """With Python's own numbers."""
    result, numbers = target.copy(), np.arange(target.size).reshape(target.shape)[where]
    for number in np.unique(numbers):
        terms = np.broadcast_to(values, numbers.shape)[numbers == number]
        terms = np.append(terms, target.flat[number]) if include_self else terms
        if reduce == "mean":
            total = sum(each.item() for each in terms)
            result.flat[number] = total / len(terms) if target.dtype in FLOATS else total // len(terms)
        else:
            result.flat[number] = (UFUNCS | BITWISE)[reduce].reduce(
                terms, dtype=np.float64 if target.dtype in FLOATS else target.dtype
            )
    return result


@pytest.mark.parametrize("seed", range(26))
@pytest.mark.sampled(2, hip=5, pocl=4)
def test_random_calls(monkeypatch, device, seed):
    monkeypatch.setattr(reducing, "_LEAST_PIECE", [1, 200, 10**6][seed % 3])
    random, dtype = np.random.default_rng(seed), ALL[seed % 13]
    choices = [*UFUNCS, *(() if dtype in FLOATS else BITWISE), *("mean",) * 2 * (dtype.kind != "b")]
    reduce, include_self, drop = str(random.choice(choices)), bool(random.integers(2)), bool(random.integers(2))
    shape = tuple(random.integers(2, 5, random.integers(1, 5)).tolist())
    axis, elementwise = int(random.integers(len(shape))), seed < 13

    def draw(shape):
        return (
            random.choice([-2, -1, 0.5, 1, 4], shape).astype(dtype)
            if dtype in FLOATS
            else awkward(random, dtype, shape)
        )

    if elementwise:
        sizes = [int(random.integers(1, 7 if each == axis else size + 1)) for each, size in enumerate(shape)]
        indices, values = [random.integers(-shape[axis], shape[axis] + drop, sizes)], draw(sizes)
    else:
        axes = shape[axis : axis + random.integers(1, 3)]
        indices = [random.integers(-size, size + drop, each) for size, each in zip(axes, [(3, 2), (2,)], strict=False)]
        values = draw((*shape[:axis], 3, 2, *shape[axis + len(axes) :])[random.integers(2) :])
    # Dropped updates go to an extra slice of the reference.
    room = [(0, drop * (axis <= each < axis + len(indices))) for each in range(len(shape))]
    safe = [np.where(drop & (index < 0), shape[axis + k], index) for k, index in enumerate(indices)]
    grid = list(np.indices(indices[0].shape)) if elementwise else [slice(None)] * len(shape)
    where, target = (*grid[:axis], *safe, *grid[axis + len(safe) :]), scrambled(random, draw(shape))
    expected = reference(np.pad(target, room), where, values, reduce, include_self)[tuple(map(slice, shape))]
    indices = [scrambled(random, index.astype(random.choice(["i1", "i4", "i8"]))) for index in indices]
    function, index = (fa.scatter_reduce, indices[0]) if elementwise else (fa.index_reduce, tuple(indices))
    options = {"include_self": include_self, "mode": "drop" if drop else "raise", "device": device}
    assert (
        function(target, index, scrambled(random, values), reduce, axis - len(shape) * (seed % 2), **options) is target
    )
    if dtype in FLOATS and reduce == "mean":
        np.testing.assert_allclose(
            target.astype(float), expected.astype(float), 2.0 ** -(7 if dtype.itemsize == 2 else 22)
        )
    else:
        np.testing.assert_array_equal(target, expected, strict=True)


@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("reduce", ["sum", "prod", "mean", "amin", "amax"])
@pytest.mark.parametrize("dtype", ["float64", "int32"])
@pytest.mark.parametrize(("slots", "width"), [(50, 3), (30_000, 40)])
def test_large_calls_against_pytorch(slots, width, dtype, reduce, include_self):
    torch, random = tools.module("torch"), np.random.default_rng(0)
    target, values = (torch.from_numpy(random.choice([-1, 1, 1], (n, width)).astype(dtype)) for n in (slots, 40_000))
    index = torch.from_numpy(random.integers(0, slots, 40_000))
    spread = index[:, None].expand(values.shape)
    expected = target.scatter_reduce(0, spread, values, reduce, include_self=include_self)
    for function, given in ((fa.scatter_reduce, spread), (fa.index_reduce, index)):
        assert torch.equal(function(target.clone(), given, values, reduce, include_self=include_self), expected)


@pytest.mark.parametrize("mode", ["raise", "drop"])
@pytest.mark.parametrize("threads", [1, 3, 64])
@pytest.mark.parametrize("width", [21, 53])
def test_rows_of_a_large_target(monkeypatch, threads, mode, width):
    monkeypatch.setenv("FETCHADD_NUM_THREADS", str(threads))
    random = np.random.default_rng(0)
    index, values = random.zipf(1.2, 130_001) % 40_000 - 20_000, random.integers(-9, 9, (130_001, width))
    target, expected = np.zeros((2, 20_000, width), np.int64)
    kept = (index >= 0) | (mode == "raise")
    np.add.at(expected, index[kept], values[kept])
    assert_same(fa.index_add(target, index, values, mode=mode), expected)


@fa.kernel
def add_rows(out, index, values):
    i, j = fa.global_id(0), fa.global_id(1)
    fa.atomic.add(out, (index[i], j), values[i, j])


@pytest.mark.parametrize(
    ("threads", "count", "strategy"),
    [
        (1, 9_001, "direct updates"),
        (2, 130_001, "private copies"),
        (2, 9_001, "row owners"),
        (64, 130_001, "row owners"),
    ],
)
def test_rows_that_are_fetched_ahead(monkeypatch, threads, count, strategy):
    force(monkeypatch, strategy, threads)
    random = np.random.default_rng(0)
    index, values = random.integers(-30_000, 30_000, count), random.integers(-9, 9, (count, 40)).astype(float)
    out, expected = np.zeros((30_000, 80))[:, ::2], np.zeros((30_000, 40))
    assert f"contention: {strategy}" in add_rows.explain(values.shape, out, index, values)
    add_rows.launch(values.shape, out, index, values)
    np.add.at(expected, index, values)
    assert_same(out, expected)
    index[-1] = 1 << 40
    with pytest.raises(IndexError, match=str(1 << 40)):
        add_rows.launch(values.shape, out, index, values)


@pytest.mark.parametrize(
    ("dtype", "target", "index", "values", "options", "expected"),
    [
        ("float16", [0], [0] * 5000, [3] * 5000, {"reduce": "mean", "include_self": False}, [3]),
        (BFLOAT16, [256], [0] * 300, [0.25] * 300, {}, [332]),
        ("float64", [0, 0, 0], [-1, 0, -3, -1], [1, 2, 4, 8], {}, [6, 0, 9]),
        ("int64", [0, 0], [-1, 1], [5, 6], {}, [0, 11]),
        ("float32", [0, 0, 0], [0, -1, 3, 2], [1, 2, 4, 8], {"mode": "drop"}, [1, 0, 8]),
        ("float32", [3, 4], [], [], {}, [3, 4]),
        ("float32", [0], [0] * 5, [0.25] * 5, {}, [1.25]),
        ("float32", [10, 20, 30], [0, 0, 2], [2, 6, 5], {"reduce": "mean", "include_self": False}, [4, 20, 5]),
        (
            "int64",
            [2**63 - 1, -(2**63)],
            [0, 0, 1],
            [2**63 - 1, 2**63 - 3, -3],
            {"reduce": "mean"},
            [2**63 - 2, -(2**62) - 2],
        ),
        ("uint64", [2**64 - 1], [0], np.array([2**64 - 3], "u8"), {"reduce": "mean"}, [2**64 - 2]),
        ("float32", [1, 1, np.inf], [0, 0, 2], [np.nan, 2, -np.inf], {"reduce": "max"}, [np.nan, 1, np.inf]),
        ("float64", 1, 0, 2, {}, 3),
    ],
)
@pytest.mark.sampled(2, hip=3)
def test_corners(device, dtype, target, index, values, options, expected):
    given = np.array(index, int)
    result = fa.scatter_reduce(np.array(target, dtype), given, values, **{"reduce": "sum"} | options, device=device)
    assert_same(result, np.array(expected, dtype))
    assert given.tolist() == index


@pytest.mark.parametrize("reduce", ["sum", "mean"])
@pytest.mark.parametrize(("slots", "count"), [(3, 2), (3, 300_000), (900_000, 300_000)])
def test_a_stray_index_leaves_the_target_unchanged(slots, count, reduce):
    target, index = np.ones(slots, np.float32), np.arange(count) % slots
    for index[-1] in (slots, -slots - 1):
        with pytest.raises(IndexError, match=rf"'index' holds {index[-1]}, .* shape is \({slots},\)"):
            fa.index_reduce(target, index, 2, reduce, include_self=False)
    assert (target == 1).all()


def test_a_stray_index_on_each_device(device):
    with pytest.raises(IndexError, match="'index' holds 3"):
        fa.scatter_add(target := np.zeros(3, np.float32), [0, 3], [1, 2], device=device)
    assert not target.any()


def test_inputs_that_overlap_the_target_are_read_as_they_were():
    a = np.arange(100_000)[::-1].copy()
    expected = a + a[::-1]
    assert_same(fa.scatter_add(a, a, a), expected)


@pytest.mark.parametrize(
    ("target", "index", "values", "options", "error", "words"),
    [
        (np.broadcast_to(np.zeros(1), 3), [0, 2], [1, 2], {}, ValueError, "'target' overlaps itself"),
        (np.frombuffer(bytes(8)), [0], [1], {}, ValueError, "'target' is read-only"),
        ([0, 0], [0], [1], {}, TypeError, "'target' is a list"),
        (np.zeros((2, 3)), [0, 1], [[1, 2], [3, 4]], {}, ValueError, "shape mismatch"),
        (np.zeros(2), [0.0], [1], {}, TypeError, "'index' must hold integers"),
        (np.zeros(2), [True, False, True], 1, {}, IndexError, "'index' is a mask of the shape"),
        (np.zeros(2), ([0], [0]), 1, {}, ValueError, "'index' is a tuple of 2"),
        (np.zeros(2), [0], [1j], {}, TypeError, "'values' is complex"),
        (np.zeros(2), [0], np.ma.ones(1), {}, TypeError, "'values' is a masked array"),
        (np.zeros(2, int), [0], [0.5], {}, TypeError, "'values' holds float64"),
        (np.zeros(2, "u1"), [0], [300], {}, ValueError, "does not fit in uint8"),
        (np.zeros(2, "u4"), [0], np.array([-1]), {"reduce": "max"}, ValueError, "does not fit in uint32"),
        (np.zeros(2, "u1"), [0], np.array([300]), {"reduce": "mean"}, ValueError, "does not fit in uint8"),
        (np.zeros(2), [0], 1, {"axis": 1}, ValueError, "'target': axis 1"),
        (np.zeros(2), [0], 1, {"mode": "clip"}, ValueError, "use 'raise' or 'drop'"),
        (np.zeros(2), [0], 1, {"reduce": "median"}, ValueError, "use one of 'sum'"),
        (np.zeros(2), [0], 1, {"reduce": "xor"}, TypeError, "does not work on 'target'"),
    ],
)
def test_refusals(target, index, values, options, error, words):
    with pytest.raises(error, match=words):
        fa.index_reduce(target, index, values, **{"reduce": "sum"} | options)
    assert not np.any(target)


@pytest.mark.parametrize(("dtype", "reduce"), [("f2", "sum"), ("i1", "mean"), ("f4", "mean")])
def test_the_memory_for_a_large_target(dtype, reduce):
    target, index = np.ones(20_000_000, dtype), np.arange(-20_000_000, 20_000_000, 40)
    tracemalloc.start()
    fa.index_reduce(target, index, 4, reduce)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 64e6 and (target[::40] == (9 if reduce == "sum" else 3)).all() and (target != 1).sum() == 500_000
    index[-1] = len(target)
    with pytest.raises(IndexError, match="'index' holds 20000000"):
        fa.index_reduce(target, index, 7, reduce)
    assert target[0] == target[-40]


def test_the_axis_is_checked_on_a_repeated_call():
    index, values = np.arange(3), np.ones(3)
    for axis in (0, 0, np.array(0)):
        assert fa.index_add(np.zeros(3), index, values, axis).tolist() == [1, 1, 1]
    for arguments in ((index, values, 0.0), (0, index, values)):
        with pytest.raises(TypeError, match="'axis' must be an integer"):
            fa.index_add(np.zeros(3), *arguments)


@pytest.mark.parametrize("mode", ["raise", "drop"])
@pytest.mark.parametrize(("shape", "axis"), [((2000,), 0), ((500, 3), 0), ((2, 600), 1)])
@pytest.mark.sampled(2, hip=3)
def test_few_halves_into_a_large_target(device, shape, axis, mode):
    index = np.array([7, 7, -1, 7, 3, 7, 7 if mode == "raise" else 5000])
    out, expected = np.full(shape, 2048, np.float16), np.full(shape, 2048.0)
    fa.index_add(out, index, np.float16(0.75), axis, mode=mode, device=device)
    np.add.at(expected, (*[slice(None)] * axis, index if mode == "raise" else index[(index >= 0) & (index < 99)]), 0.75)
    assert_same(out, expected.astype(np.float16))
