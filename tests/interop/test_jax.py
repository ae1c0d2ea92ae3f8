"""The library under JAX's transformations."""

import numpy as np
import pytest

import fetchadd as fa
from tests.support import tools

jax = tools.module("jax")
INDEX, VALUES = np.array([2, 0, 2, -1], np.int32), np.array([1.5, 0, 4, -8], np.float32)
CALLS = {
    "scatter_add": lambda t, i, v: fa.scatter_add(t, i, v, exact=True),
    "scatter_reduce": lambda t, i, v: fa.scatter_reduce(t, i, v, "mean", include_self=False),
    "index_add": lambda t, i, v: fa.index_add(t, (i,), 2.0, mode="drop"),
    "index_reduce": lambda t, i, v: fa.index_reduce(t, [0, 0, 1, 1], v, "max"),
    "histogram": lambda t, i, v: fa.histogram(v, 3, weights=v),
    "histogram with edges": lambda t, i, v: fa.histogram(v, t.cumsum(), density=True),
    "histogram2d": lambda t, i, v: fa.histogram2d(v, i, [[-8.0, 0.0, 4.0], 2], [None, (0, 2)]),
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
        (jax.jit(lambda v: fa.index_add(v, INDEX, v[:3])), "index_add: shape mismatch"),
        (jax.grad(lambda v: fa.index_reduce(v, INDEX, v, "max").sum()), "index_reduce has no gradient"),
    ],
)
def test_mistakes_are_named_while_tracing(call, words):
    with pytest.raises((TypeError, ValueError), match=f"fetchadd.{words}"):
        call(VALUES)
