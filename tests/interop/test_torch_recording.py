"""A kernel's own launch on tensors that need a gradient, against the same work in PyTorch's operators."""

import gc
import weakref
from typing import NamedTuple

import numpy as np
import pytest

import fetchadd as fa
from tests.support import tools
from tests.support.programs import kernel_of

torch = tools.module("torch")

SQUARE = kernel_of("y, x", "y[i] = x[i] * x[i]")


def leaf(*shape, dtype=torch.float64):
    return torch.rand(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape))).requires_grad_()


def test_the_gradient_flows_through_a_launch():
    x, y = torch.tensor([3.0], requires_grad=True), torch.zeros(1)
    for expected in (7, 14):  # a repeat takes no short cut past autograd
        SQUARE.launch(1, y := y.detach(), x)
        (y + x).sum().backward()
        assert x.grad.item() == expected


def test_a_launch_without_gradients_leaves_no_history():
    with torch.no_grad():
        SQUARE.launch(2, y := torch.zeros(2).double(), x := leaf(2))
    assert not y.requires_grad
    SQUARE.launch(2, y, x)
    assert y.requires_grad


def test_what_is_not_overwritten_keeps_its_history():
    def f(a, x):
        SQUARE.launch(2, y := a * 3, x)
        return y

    assert torch.autograd.gradcheck(f, (leaf(4), leaf(2)))


def test_several_views_of_one_tensor():
    step = kernel_of("p, v, q, u", "v[i] = u[i] - np.sin(q[i])\np[i] = q[i] + u[i] * q[i]")

    def f(start):
        states = torch.zeros(4, 2, 3, dtype=torch.float64)
        states[0] = start
        for t in range(3):
            step.launch(3, states[t + 1, 0], states[t + 1, 1], states[t, 0], states[t, 1])
        return states

    assert torch.autograd.gradcheck(f, (leaf(2, 3),))


def test_an_array_that_is_updated_in_place():
    step = kernel_of("a, w", "a[i] = np.sin(a[i]) * w[i]")

    def f(a, w):
        a = a.clone()
        for _ in range(3):
            step.launch(3, a, w)
        return a

    assert torch.autograd.gradcheck(f, (leaf(3), leaf(3)))


def test_extremes_and_numpy_indices():
    scatter, at = kernel_of("best, at, x", "best[at[i]] = max(best[at[i]], x[i])"), np.array([1, 0, 1])
    x, best = torch.tensor([5.0, 1, 2], requires_grad=True), torch.zeros(2)
    scatter.launch(3, best, at, x)
    at[:] = 0
    (best * torch.tensor([10, 20])).sum().backward()
    assert x.grad.tolist() == [20, 10, 0]


class State(NamedTuple):
    wave: object
    power: object


def test_structures_and_complex_tensors():
    turn = kernel_of("out, z", "out.wave[i] = z[i] * z[i]\nout.power[i] = abs(z[i])")

    def f(z):
        turn.launch(2, out := State(torch.zeros_like(z), torch.zeros(2).double()), z)
        return out

    assert torch.autograd.gradcheck(f, (leaf(2, dtype=torch.complex128),))


def test_only_what_the_adjoint_reads_is_saved():
    smooth, saved = kernel_of("y, x, w", "y[i] = w[i] * (x[i] + x[i - 1])"), []
    x, w = leaf(3), torch.full((3,), 2.0).double()
    a, b = x * 1, torch.zeros(3).double()
    with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each) or each, lambda each: each):
        smooth.launch(3, b, a, w)
    smooth.launch(3, a, b, w)  # which may overwrite the first one's input, since that is not needed
    assert [each.data_ptr() for each in saved] == [w.data_ptr()]
    gone = weakref.ref(b)
    del b
    gc.collect()
    a.sum().backward()
    assert gone() is None and x.grad.tolist() == [16] * 3


def test_an_input_that_is_needed_must_not_change():
    SQUARE.launch(2, y := torch.zeros(2).double(), x := leaf(2) * 1)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_pytorch_can_be_told_to_save_what_is_overwritten():
    x = torch.tensor([3.0], requires_grad=True)
    with torch.autograd.graph.allow_mutation_on_saved_tensors():
        a, b = x * 1, torch.zeros(1)
        SQUARE.launch(1, b, a)
        SQUARE.launch(1, a, b)
        a.sum().backward()
    assert x.grad.item() == 4 * 3**3


def test_a_transform_is_told_what_to_use():
    with pytest.raises(TypeError, match=r"use fetchadd\.torch"):
        torch.func.grad(lambda x: SQUARE.launch(1, torch.zeros(1), x))(torch.ones(1))


def test_an_unused_result_meets_no_infinite_derivative():
    x, y, root = torch.zeros(1, requires_grad=True), torch.zeros(1), torch.zeros(1)
    kernel_of("y, root, x", "y[i] = 2 * x[i]\nroot[i] = np.sqrt(x[i])").launch(1, y, root, x)
    y.sum().backward()
    assert x.grad.item() == 2


def test_a_kernel_with_no_gradient_runs_and_its_backward_pass_raises():
    x, y = leaf(3), torch.ones(1).double()
    kernel_of("y, x", "fa.atomic.mul(y, 0, x[i])").launch(3, y, x)
    torch.testing.assert_close(y[0], x.prod())
    with pytest.raises(fa.CompileError, match=r"atomic\.mul"):
        y.sum().backward()
    SQUARE.launch(3, z := x * 1, z)
    with pytest.raises(ValueError, match="overlaps"):
        z.sum().backward()


def test_what_would_lose_a_gradient_is_refused_with_nothing_changed():
    x, array = leaf(2), np.zeros(2)
    for target in (parameter := leaf(3), parameter[1:]):
        with pytest.raises(RuntimeError, match="'y' is a leaf"):
            SQUARE.launch(2, target, x)
    with pytest.raises(TypeError, match="'y' is no tensor"):
        SQUARE.launch(2, array, x)
    forward = torch.autograd.forward_ad
    with forward.dual_level(), pytest.raises(NotImplementedError, match="tangent"):
        SQUARE.launch(2, torch.zeros(2).double(), forward.make_dual(x.detach(), x.detach()))
    assert parameter.equal(leaf(3)) and not array.any()
    SQUARE.launch(2, y := torch.zeros(2).double(), x)
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        torch.autograd.grad(y.sum(), x, create_graph=True)


def test_integer_results_need_no_history():
    kernel_of("n, x", "n[0] += x[i] >= 0").launch(3, n := np.zeros(1, int), leaf(3))
    assert n[0] == 3
