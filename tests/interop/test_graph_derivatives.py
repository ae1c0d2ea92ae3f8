"""Second derivatives and forward mode of the operations on graphs, beside finite differences."""

import numpy as np
import pytest

import fetchadd as fa
from tests.support import tools

torch, ours, scatter = map(tools.module, ["torch", "fetchadd.torch", "fetchadd.torch_scatter"])
SOURCE, TARGET = torch.tensor([0, 1, 2, 2, 3, 0]), torch.tensor([1, 1, 1, 3, 3, 0])


def drawn(*shape, seed=0):
    return torch.tensor(np.random.default_rng(seed).normal(size=shape), requires_grad=True)


@pytest.mark.parametrize("shape", [(1,), (3,), (2, 3), (2, 1, 2)])
def test_a_weight_for_each_feature(device, shape):
    x, weights, expected = drawn(4, *shape).detach().numpy(), drawn(6, *shape).detach().numpy(), np.zeros((4, *shape))
    np.add.at(expected, TARGET.numpy(), x[SOURCE.numpy()] * weights)
    found = fa.propagate(x, SOURCE.numpy(), TARGET.numpy(), weights=np.asfortranarray(weights), device=device)
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
@pytest.mark.parametrize("shape", [None, (), (2,), (2, 3)])
def test_propagate(reduce, shape):
    def send(x, weights=None):
        return ours.propagate(x, SOURCE, TARGET, weights=weights, reduce=reduce)

    inputs = drawn(4, 2, 3), *([] if shape is None else [drawn(6, *shape, seed=1)])
    assert torch.autograd.gradcheck(send, inputs, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(send, inputs, fast_mode=True)


def test_ties_share_a_gradient_that_is_differentiated_too():
    x = torch.tensor([2.0, 2.0, 1.0, 5.0], requires_grad=True)
    for create_graph in (False, True):
        (grad,) = torch.autograd.grad(
            ours.propagate(x, SOURCE, TARGET, reduce="max").sum(), x, create_graph=create_graph
        )
        assert grad.tolist() == [1.5, 0.5, 0, 1]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: scatter.scatter_max(x, TARGET, 0)[0],
        lambda x: scatter.scatter_min(x.T, TARGET.expand(2, 6), 1)[0],
        lambda x: scatter.scatter_softmax(x, TARGET, 0),
        lambda x: scatter.scatter_log_softmax(x, TARGET, 0),
        lambda x: scatter.scatter_logsumexp(x, TARGET, 0),
        lambda x: scatter.segment_coo(x, TARGET.sort()[0], reduce="max"),
        *(lambda x, e=e: scatter.segment_csr(x, torch.tensor([0, 2, 2, 6]), reduce=e) for e in ("sum", "mean", "min")),
        lambda x: scatter.gather_csr(x, torch.tensor([0, 2, 2, 3, 3, 3, 7])),
    ],
)
def test_forward_mode(function):
    assert torch.autograd.gradcheck(function, drawn(6, 2), check_forward_ad=True)
    jacobians = (each(function)(drawn(6, 2)) for each in (torch.func.jacfwd, torch.func.jacrev))
    torch.testing.assert_close(*jacobians)
