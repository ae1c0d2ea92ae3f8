"""`fetchadd.torch`."""

import pytest

import fetchadd as fa
from tests.support import tools
from tests.support.programs import ROOT, run_python, run_script

torch = tools.module("torch")
operators = tools.module("fetchadd.torch")


def inputs(name, dtype=torch.float64):
    torch.manual_seed(0)
    index = torch.tensor([[2, 0, 2], [-1, 1, 1]]) if name.startswith("scatter") else torch.tensor([2, 0, 2, -1, 0])
    values = torch.randn((3, 4) if name.startswith("scatter") else (5,), dtype=dtype)
    values.view(-1)[2] = 0
    return torch.randn(2, 4, dtype=dtype, requires_grad=True), index, values.requires_grad_()


@pytest.mark.parametrize(("include_self", "mode"), [(True, "raise"), (False, "drop")])
@pytest.mark.parametrize("reduce", ["sum", "mean", "prod", "amax", "min"])
@pytest.mark.parametrize("name", ["scatter_reduce", "index_reduce"])
def test_gradients(name, reduce, include_self, mode):
    (target, index, values), options = inputs(name), {"include_self": include_self, "mode": mode}

    def call(target, values):
        return getattr(operators, name)(target, index, values, reduce, 1, **options)

    assert torch.equal(
        call(target, values), getattr(fa, name)(target.detach().clone(), index, values.detach(), reduce, 1, **options)
    )
    assert torch.autograd.gradcheck(call, (target, values))


@pytest.mark.parametrize("name", ["scatter_add", "index_add", "scatter_reduce", "index_reduce"])
def test_opcheck(name):
    torch.library.opcheck(
        getattr(torch.ops.fetchadd, name).default,
        (*inputs(name), *["mean"] * name.endswith("reduce"), 1),
        {"exact": True},
    )


def test_a_tuple_of_indices_and_second_derivatives():
    target, _, values = inputs("index_add")
    index = torch.tensor([1, 1, 0, -1, 1]), [3, 3, 0, 2, -4]
    assert torch.allclose(
        operators.index_add(target, index, values), target.index_put(tuple(map(torch.as_tensor, index)), values, True)
    )
    assert torch.autograd.gradgradcheck(lambda a, b: operators.index_add(a, index, b).square(), (target, values))
    with pytest.raises(IndexError):
        operators.index_add(target, ([0], [4]), 1)


def test_nms():
    boxes, scores = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 5], [9, 9, 11, 11]]), torch.tensor([0.1, 0.9, 0.5])
    torch.library.opcheck(torch.ops.fetchadd.nms.default, (boxes, scores, 0.5))
    compiled = torch.compile(
        lambda boxes, scores: boxes[operators.nms(boxes, scores, 0.5)], fullgraph=True, backend="aot_eager"
    )
    assert torch.equal(compiled(boxes, scores), boxes[[1, 2]])


def test_compiled_whole():
    def loss(target, index, values):
        summed = operators.index_add(target, index, values, 1)
        return operators.scatter_reduce(summed, index[None], values[None].sin(), "amax", 1).square().sum()

    target, index, values = inputs("index_add", torch.float32)
    results = [
        torch.autograd.grad(each(target, index, values), (target, values))
        for each in (loss, torch.compile(loss, fullgraph=True))
    ]
    torch.testing.assert_close(*results)


def test_what_cannot_be_traced_is_named():
    target, index = torch.zeros(3), torch.tensor([1, 1])
    with pytest.raises(Exception, match=r"(?s)index_reduce.*unknown reduce 'median'"):
        torch.compile(lambda: operators.index_reduce(target, index, 1, "median"), fullgraph=True, backend="eager")()
    with pytest.raises(Exception, match=r"fetchadd\.bincount cannot be traced"):
        torch.compile(lambda index: fa.bincount(index), fullgraph=True, backend="eager")(index)
    assert torch.compile(lambda index: fa.bincount(index + 1) * 2, backend="eager")(index).tolist() == [0, 0, 4]


def test_updates_in_place_respect_autograd():
    target, index, values = inputs("index_add")
    for arguments in ((target, index, values.detach()), (target.detach(), index, values)):
        with pytest.raises(ValueError, match=r"needs a gradient.* use fetchadd\.torch"):
            fa.index_add(*arguments, axis=1)
    saved = torch.ones(5, dtype=torch.float64)
    loss = (values * saved).sum()
    fa.index_add(saved, index, 1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_the_graph_network():
    assert "PyTorch agrees" in run_python(ROOT / "examples" / "graph_network.py")


def test_without_pytorch(tmp_path):
    script = "import sys\nsys.modules['torch'] = None\n"
    script += "try:\n    import fetchadd.torch\nexcept ImportError as error:\n    print(error)"
    assert "fetchadd[torch]" in run_script(tmp_path, script)
