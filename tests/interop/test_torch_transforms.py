"""`fetchadd.torch` under `torch.func`, and `fetchadd.torch.launch`."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pytest

import fetchadd as fa
from benchmarks.splatting import by_operators, splat
from tests.support import tools
from tests.support.oracle import function_of
from tests.support.programs import kernel_of

torch, operators = tools.module("torch"), tools.module("fetchadd.torch")
close, func = torch.testing.assert_close, torch.func


def random(*shape):
    return torch.rand(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(sum(shape))) + 0.5


def by_loop(target, index, values, reduce, include_self):
    rows = []
    for k, old in enumerate(target):
        terms = torch.cat([old[None]] * (include_self or k not in index) + [values[index == k]])
        rows.append(getattr(terms, reduce)(0))
    return torch.stack(rows)


@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("reduce", ["sum", "mean", "prod", "amax"])
def test_transforms(reduce, include_self):
    index, arguments = torch.tensor([2, 0, 2, 2, 0]), (random(4, 2), random(5, 2))
    ours, theirs = (
        lambda t, v, call=call: call(t.sin(), index, v * v, reduce, include_self=include_self) ** 2
        for call in (operators.index_reduce, by_loop)
    )
    for transform in (
        lambda f: func.grad(lambda *a: f(*a).sum(), (0, 1)),
        lambda f: func.jacrev(f, (0, 1)),
        lambda f: func.jacfwd(f, (0, 1)),
        lambda f: func.hessian(lambda *a: f(*a).sum(), (0, 1)),
        lambda f: func.jacfwd(func.jacfwd(f, 1), 1),
        lambda f: func.jacrev(func.jacrev(f, 1), 0),
        lambda f: lambda *a: torch.autograd.functional.jacobian(f, a, vectorize=True),
    ):
        close(transform(ours)(*arguments), transform(theirs)(*arguments))


@pytest.mark.parametrize("dims", [(0, 0, 0), (None, 0, None), (None, None, -1), (1, None, None), (None, -1, 0)])
@pytest.mark.parametrize(
    ("call", "index", "values"),
    [
        (lambda t, i, v: operators.index_add(t, i, v), (5,), (5, 4)),
        (lambda t, i, v: operators.index_add(t[0], i, v), (5,), (5,)),
        (lambda t, i, v: operators.index_add(t, i, v, 1, mode="drop"), (2, 5), (5,)),
        (lambda t, i, v: operators.index_reduce(t, (i, i.flip(0)), v, "mean"), (5,), ()),
        (lambda t, i, v: operators.index_add(t, i, v), (), (1, 4)),
        (lambda t, i, v: operators.scatter_reduce(t, i, v, "max", -1), (2, 5), (3, 6)),
        (lambda t, i, v: operators.scatter_add(t, i, v), (5, 2), ()),
    ],
)
def test_vmap_makes_one_call(call, index, values, dims, monkeypatch):
    torch.manual_seed(0)
    batches = random(6, 3, 4), torch.randint(-3, 3, (6, *index)), random(6, *values)
    items = [[each[0 if dim is None else k] for each, dim in zip(batches, dims, strict=True)] for k in range(6)]
    expected = torch.stack([call(*each) for each in items])
    scatters, calls = tools.module("fetchadd._interop.torch.scatters"), []
    monkeypatch.setattr(scatters, "on_a_copy", lambda *a, real=scatters.on_a_copy: calls.append(a) or real(*a))
    given = [each[0] if dim is None else each.movedim(0, dim) for each, dim in zip(batches, dims, strict=True)]
    close(func.vmap(call, dims)(*given), expected)
    assert len(calls) == 1


def test_a_bad_index_does_not_reach_the_next_of_a_batch():
    with pytest.raises(IndexError, match="holds 3"):
        func.vmap(lambda i: operators.index_add(torch.zeros(3), i, 1.0))(torch.tensor([[3], [0]]))


@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("reduce", ["sum", "mean", "amin"])
@pytest.mark.parametrize("rows", [5, 70_000])
def test_the_eager_path(rows, reduce, include_self):
    index, arguments = torch.arange(rows) % 3, (random(4, 2).requires_grad_(), random(rows, 2).requires_grad_())
    results = [
        operators.index_reduce(arguments[0], index, arguments[1], reduce, include_self=include_self),
        operators.scatter_reduce(
            arguments[0], index[:, None].repeat(1, 2), arguments[1], reduce, include_self=include_self
        ),
        by_loop(arguments[0], index, arguments[1], reduce, include_self),
    ]
    *found, expected = ((each, *torch.autograd.grad(each, arguments, random(4, 2))) for each in results)
    close(found, [expected] * 2)


def test_splatting_agrees_with_pytorch():
    arguments = random(9, 9, 3).requires_grad_(), (random(40, 2) * 5).requires_grad_(), random(40, 3).requires_grad_()
    results = operators.launch(splat, 40, *arguments), by_operators(*arguments)
    close(*((each, *torch.autograd.grad(each, arguments, random(9, 9, 3))) for each in results))
    gradient = func.grad(lambda *a: operators.launch(splat, 40, *a).square().sum(), 1)
    close(gradient(*arguments), func.grad(lambda *a: by_operators(*a).square().sum(), 1)(*arguments))
    batch = torch.stack([arguments[2], -arguments[2]])
    close(func.vmap(gradient, (None, None, 0))(*arguments[:2], batch)[1], gradient(*arguments[:2], batch[1]))


class Spring(NamedTuple):
    stiffness: Any
    steps: int


@dataclasses.dataclass
class State:
    x: Any
    v: Any


@fa.kernel
def swing(state, count, spring, dt, force):
    i = fa.global_id()
    for _ in range(spring.steps):
        state.v[i] -= dt * spring.stiffness * force(state.x[i])
        state.x[i] += dt * state.v[i]
    fa.atomic.add(count, 0, 1)


def pull(x):
    return np.sin(x)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_simulation_in_place(compiled):
    def ours(x, v, stiffness, dt):
        spring, count = Spring(stiffness, 30), torch.zeros(1, dtype=torch.int32)
        x, v, count = operators.launch(swing, len(x), State(x, v), count, force=pull, spring=spring, dt=dt)
        return x * v + count

    def theirs(x, v, stiffness, dt):
        for _ in range(30):
            x = x + dt * (v := v - dt * stiffness * x.sin())
        return x * v + len(x)

    ours = torch.compile(ours, fullgraph=True, backend="aot_eager") if compiled else ours
    for size, dt in ((4, 0.1), (7, 0.05), (9, 0.2)):
        x, stiffness = random(size).requires_grad_(), random().requires_grad_()
        results = ours(x, x, stiffness, dt), theirs(x, x, stiffness, dt)
        close(*((each, *torch.autograd.grad(each.sum(), (x, stiffness))) for each in results))


def test_complex_gradients():
    kernel, z = kernel_of("out, z", "fa.atomic.add(out, 0, z[i] * z[i].conjugate() * z[0])"), random(3) * (1 + 2j)
    assert torch.autograd.gradcheck(lambda z: operators.launch(kernel, 3, z[:1], z.conj()), z.requires_grad_())


def test_what_launch_refuses():
    kernel, x = kernel_of("out, x", "out[i] = x[i] ** 3"), random(3).requires_grad_()
    with pytest.raises(TypeError, match="writes 'out', which must be an array of this framework"):
        operators.launch(kernel, 3, np.zeros(3), x)
    (first,) = torch.autograd.grad(operators.launch(kernel, 3, x * 0, x).sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        first.sum().backward()
    with pytest.raises(NotImplementedError, match="no forward-mode"):
        func.jvp(lambda x: operators.launch(kernel, 3, x * 0, x), (x,), (x,))


def test_backward_sees_the_launch_as_it_was():
    x, w, table = torch.ones(2, requires_grad=True), np.ones(2), np.ones(1)
    kernel = fa.kernel(function_of("out, x, w", "out[i] = x[i] * w[i] * TABLE[0]", TABLE=table))
    results = [operators.launch(kernel, 2, torch.zeros(2), x, w).sum() for _ in range(2)]
    w[:] = 7
    assert torch.autograd.grad(results[0], x)[0].tolist() == [1, 1]
    table[0] = 5
    with pytest.raises(RuntimeError, match="has changed since"):
        results[1].backward()


def test_an_unused_result_adds_no_nan():
    kernel, x = (
        kernel_of("e, d, x", "e[i] = x[i] * x[i]; d[i] = math.sqrt(x[i])"),
        torch.tensor([0, 0.5], requires_grad=True),
    )
    assert torch.autograd.grad(operators.launch(kernel, 2, x, x, x)[0].sum(), x)[0].tolist() == [0, 1]


def test_a_numpy_number_under_compile():
    kernel, scale = kernel_of("x, scale", "x[i] *= scale"), np.float64(3)
    assert (
        torch.compile(lambda x: operators.launch(kernel, 1, x, scale), fullgraph=True, backend="eager")(torch.ones(1))
        == 3
    )
