"""Arrays that are not what they seem, and NumPy's ways of indexing."""

import numpy as np
import pytest

import fetchadd as fa
from tests.support import tools
from tests.support.programs import kernel_of


class Copies:
    def __array__(self, dtype=None, copy=None):
        return np.zeros(2)


class KeepsItsCopy:
    kept = np.zeros(2)

    def __array__(self, dtype=None, copy=None):
        if copy is False:
            raise ValueError("this needs a copy")
        return self.kept


COPYING = {
    "pandas": lambda: tools.module("pandas").DataFrame({"a": [0.0, 0], "b": [0, 0]}),
    "nullable": lambda: tools.module("pandas").array([0, None], "Float64"),
    "polars": lambda: tools.module("polars").DataFrame({"a": [0.0, 0], "b": [0, 0]}),
    "chunked": lambda: tools.module("pyarrow").chunked_array([[0.0], [0.0]]),
    "xarray": lambda: tools.module("xarray").DataArray(tools.module("dask.array").zeros(2)),
    "copies": Copies,
    "keeps its copy": KeepsItsCopy,
}


@pytest.mark.parametrize("make", COPYING.values(), ids=COPYING)
def test_a_target_that_converts_by_copying_is_refused(make):
    with pytest.raises(TypeError, match=rf"'target' is a {type(make()).__name__} that shows only a copy"):
        fa.index_add(make(), [0, 1, 1], 1.0)
    with pytest.raises(TypeError, match=r"'a' is a .* only a copy"):
        kernel_of("a", "a[(0, 0)[: a.ndim]] = 1").launch(1, make())


def test_a_wrapper_with_memory_of_its_own_is_updated():
    target = tools.module("xarray").DataArray(np.zeros(2))
    assert fa.index_add(target, [0, 1, 1], 1.0).values.tolist() == [1, 2]
    assert list(fa.index_add(bytearray(2), [0, 1, 1], 1)) == [1, 2]


def test_arrow_booleans():
    flags = tools.module("pyarrow").array([True, False, True])
    assert fa.bincount(flags).tolist() == [1, 2] and fa.nonzero(flags)[0].tolist() == [0, 2]


@pytest.mark.parametrize(
    "make",
    [
        lambda: tools.module("pyarrow").array([0, None]),
        lambda: tools.module("pyarrow").chunked_array([[True], [None]]),
        lambda: tools.module("polars").Series([0, None]),
        lambda: tools.module("pandas").Series([0, None], dtype="Int64"),
    ],
)
def test_integers_with_nulls(make):
    for call in (
        lambda: fa.bincount(make()),
        lambda: fa.index_add(np.zeros(2), make(), 1),
        lambda: fa.index_add(np.zeros(2, int), [0, 1], make()),
        lambda: kernel_of("a, k", "a[k[i]] = 1").launch(2, np.zeros(2), make()),
    ):
        with pytest.raises(TypeError, match="holds nulls"):
            call()


def test_a_sparse_matrix():
    with pytest.raises(TypeError, match=r"'x' .* sparse matrix"):
        fa.argwhere(tools.module("scipy.sparse").eye(3).tocsr())


MASK = np.arange(12).reshape(3, 4) % 5 == 0
INDICES = {
    "mask": [True, False, True],
    "mask of two axes": MASK,
    "slice first": np.s_[:, [1, 1, 3]],
    "slice last": np.s_[[2, 2], 1:],
    "steps": np.s_[::-2, [0, 0], 1::2],
    "apart": np.s_[[0, 0, 2], :, [1, 1, 4]],
    "apart by an integer": np.s_[1, :, [1, 1]],
    "ellipsis": np.s_[..., [4, 4]],
    "empty ellipsis": np.s_[:, [1, 1], ..., [0, 0]],
    "new axis": np.s_[None, [0, 0]],
    "only slices": np.s_[1:, ::2],
    "slice and mask": np.s_[:, [True, False, False, True]],
}


@pytest.mark.parametrize("index", INDICES.values(), ids=INDICES)
def test_indices_as_in_numpy(index):
    expected = np.zeros((3, 4, 5))
    values = np.random.default_rng(0).integers(1, 99, expected[index].shape)
    np.add.at(expected, index, values)
    assert (fa.index_add(np.zeros((3, 4, 5)), index, values) == expected).all()


@pytest.mark.parametrize("name", ["mask", "mask of two axes", "slice first", "ellipsis", "slice and mask"])
def test_masks_and_slices_in_the_frameworks(name):
    torch, operators, jax, da = map(tools.module, ("torch", "fetchadd.torch", "jax", "dask.array"))
    index, expected, weights = INDICES[name], np.zeros((3, 4, 5)), np.arange(60.0).reshape(3, 4, 5)
    values = torch.ones(expected[index].shape, requires_grad=True)
    np.add.at(expected, index, 1)
    result = operators.index_add(torch.zeros(3, 4, 5), index, values)
    result.backward(torch.tensor(weights))
    assert result.tolist() == expected.tolist() and values.grad.tolist() == weights[index].tolist()
    gradient = jax.grad(lambda v: (fa.index_add(jax.numpy.zeros((3, 4, 5)), index, v) * weights).sum())
    assert gradient(jax.numpy.ones(values.shape)).tolist() == weights[index].tolist()
    assert (fa.index_add(da.zeros((3, 4, 5)), index, 1).compute() == expected).all()
