"""The library under JAX's transformations."""

import numpy as np
import pytest

import fetchadd as fa
from tests.support import tools
from tests.support.values import outcome

jax = tools.module("jax")
INDEX, VALUES = np.array([2, 0, 2, -1], np.int32), np.array([1.5, 0, 4, -8], np.float32)
BINS = jax.numpy.array([2, 3])
CALLS = {
    "scatter_add": lambda t, i, v: fa.scatter_add(t, i, v, exact=True),
    "scatter_reduce": lambda t, i, v: fa.scatter_reduce(t, i, v, "mean", include_self=False),
    "index_add": lambda t, i, v: fa.index_add(t, (i,), 2.0, mode="drop"),
    "index_reduce": lambda t, i, v: fa.index_reduce(t, [0, 0, 1, 1], v, "max"),
    "histogram": lambda t, i, v: fa.histogram(v, 3, weights=v),
    "histogram with edges": lambda t, i, v: fa.histogram(v, t.cumsum(), density=True),
    "histogram2d": lambda t, i, v: fa.histogram2d(v, i, [[-8.0, 0.0, 4.0], 2], [None, (0, 2)]),
    "histogram with a traced limit": lambda t, i, v: fa.histogram(v, 3, (0.5, v.max())),
    "histogram with a traced edge": lambda t, i, v: fa.histogram(v, [0.5, 1.0, v.max()]),
    "histogram2d with fixed bins": lambda t, i, v: fa.histogram2d(v, v, BINS, [(v.min(), -1.0), None]),
    "histogramdd": lambda t, i, v: fa.histogramdd([v, i], 2),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_jit(call):
    traced = jax.jit(call)(np.ones(3, np.float32), INDEX, VALUES)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, 1e-6), traced, call(np.ones(3, np.float32), INDEX, VALUES)
    )


def test_vmap():
    rows = jax.vmap(lambda values: fa.scatter_add(np.zeros(3, np.float32), INDEX, values))(
        np.stack([VALUES, 2 * VALUES])
    )
    assert rows.tolist() == [[0, 0, -2.5], [0, 0, -5]]


@pytest.mark.parametrize("mode", ["raise", "drop"])
@pytest.mark.parametrize("name", ["scatter_add", "index_add"])
def test_gradients(name, mode):
    index, values = (INDEX[None], np.ones((2, 5), np.float32)) if name == "scatter_add" else (INDEX, VALUES)

    def loss(target, values, index):
        return (getattr(fa, name)(target, index, values, 1, mode=mode) ** 2).sum()

    target = np.arange(6, dtype=np.float32).reshape(2, 3)
    found = jax.jit(jax.grad(loss, (0, 1)))(target, values, index)
    for at, array in enumerate((target, values)):
        for place in np.ndindex(array.shape):  # a central difference of a square is exact
            sides = [[target.copy(), values.copy()] for _ in range(2)]
            sides[0][at][place] += 1
            sides[1][at][place] -= 1
            assert found[at][place] == (loss(*sides[0], index) - loss(*sides[1], index)) / 2


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (jax.jit(lambda v: fa.bincount(v.astype(int))), "bincount: the size of its result depends on the data"),
        (jax.jit(lambda v: fa.histogram(v, "auto")), "histogram: the size"),
        (jax.jit(lambda v: fa.histogram(v, v.argmax())), "histogram: the size"),
        (jax.jit(lambda v: fa.index_add(v, INDEX, v[:3])), "index_add: shape mismatch"),
        (jax.grad(lambda v: fa.index_reduce(v, INDEX, v, "prod").sum()), "index_reduce: a product has no gradient"),
    ],
)
def test_mistakes_are_named_while_tracing(call, words):
    with pytest.raises((TypeError, ValueError), match=f"fetchadd.{words}"):
        call(VALUES)


@pytest.mark.parametrize(
    ("dtype", "index", "values", "options"),
    [
        ("f4", np.array([2**32 + 1]), 1.0, {"mode": "drop"}),
        ("f4", np.array([2**32 + 1]), 1.0, {}),
        ("f4", [0, 0], np.array([1e8 + 1, -1e8]), {"exact": True}),
        ("f4", [], 1.0, {}),
        ("u1", [0], 300, {}),
        ("u4", [0], 3_000_000_000, {}),
    ],
)
def test_constants_are_not_narrowed(dtype, index, values, options):
    def call(target):
        return fa.index_add(target, index, values, **options)

    assert outcome(jax.jit(call), np.zeros(3, dtype)) == outcome(call, np.zeros(3, dtype))


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize(
    ("function", "shape", "index", "terms", "options"),
    [
        (fa.index_add, (300,), np.int8([-1, 100]), (2,), {}),
        (fa.index_add, (300,), np.uint8([200, 1]), (), {}),
        (fa.index_add, (3,), np.uint32([2**32 - 1, 1]), (2,), {"mode": "drop"}),
        (fa.index_add, (2, 3), 1, (2, 1), {"axis": 1}),
        (fa.index_add, (2, 3, 2), (1, np.int16([[0], [-1]])), (2, 1, 1), {"axis": -2}),
        (fa.index_add, (), [0, 0], (2,), {}),
        (fa.scatter_add, (2,), 1, (3,), {}),
    ],
)
def test_the_derivative_is_the_call_itself(function, shape, index, terms, options, traced):
    target, values = (np.random.default_rng(0).integers(1, 9, each).astype("f4") for each in (shape, terms))

    def change(index):
        return jax.jvp(lambda t, v: function(t, index, v, **options), (target * 3, values * 5), (target, values))[1]

    found = (jax.jit(change) if traced else change)(index)
    assert found.tolist() == function(target.copy(), index, values, **options).tolist()


@pytest.mark.parametrize("values", [1, INDEX])
def test_the_gradient_with_integer_values(values):
    gradient = jax.grad(lambda target, values: fa.index_add(target, INDEX, values).sum())
    assert gradient(VALUES, values).tolist() == jax.jit(gradient)(VALUES, values).tolist() == [1] * 4


@pytest.mark.parametrize("make", [np.array, list])
def test_a_compiled_call_keeps_its_constants(make):
    labels, weights = make([0, 0, 1]), np.ones(3, "f4")
    calls = [
        jax.jit(lambda v: fa.index_add(jax.numpy.zeros(2), labels, v)),
        jax.jit(lambda v: fa.aggregate(labels, v, size=2)),
        jax.jit(lambda v: fa.propagate(v, labels, labels, 2, weights=weights)),
    ]
    for _ in range(2):
        assert [call(jax.numpy.ones(3)).tolist() for call in calls] == [[2, 1]] * 3
        labels[:], weights[:] = [1, 1, 1], 5
