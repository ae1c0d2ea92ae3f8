"""`fetchadd.torch_scatter` and `fetchadd.torch.propagate`, against loops in PyTorch."""

import io
import math

import numpy as np
import pytest

from tests.support import tools
from tests.support.programs import run_script

torch, ts, operators = map(tools.module, ("torch", "fetchadd.torch_scatter", "fetchadd.torch"))
close, INF = torch.testing.assert_close, math.inf
PLAIN = {
    "sum": lambda group: group.sum(),
    "mul": lambda group: group.prod(),
    "mean": lambda group: group.sum() / max(len(group), 1),
    "min": lambda group: group[group.argmin()] if len(group) else group.sum(),
    "max": lambda group: group[group.argmax()] if len(group) else group.sum(),
    "logsumexp": lambda group: group.logsumexp(0) if len(group) else group.sum(),
    "std": lambda g: (g.var(correction=0) * len(g) / (len(g) - 1 + 1e-6)).sqrt() if len(g) > 1 else g.sum() * 0,
}
LAYOUTS = [((9,), (9,), 0), ((9, 10), (9,), 0), ((2, 9), (9,), -1), ((2, 9, 3), (2, 9), 1), ((3, 9), (3, 9), 1)]
LAYOUTS += [((2, 2, 9, 2), (9,), -2), ((9, 2), (9, 1), 0), ((9, 1), (9,), 0), ((9, 2), (9, 2), 0)]


def data(shape, index_shape):
    torch.manual_seed(len(shape))
    return torch.randn(shape, dtype=torch.float64).requires_grad_(), torch.randint(1, 5, index_shape)


def by_lines(function, src, index, dim):
    index = ts.utils.broadcast(index, src, dim).movedim(dim, -1)
    lines = src.movedim(dim, -1)
    found = [function(*each) for each in zip(lines.reshape(-1, 9), index.reshape(-1, 9), strict=True)]
    return torch.stack(found).view(*lines.shape[:-1], -1).movedim(-1, dim)


def by_groups(reduce, src, index, dim, size=6):
    return by_lines(lambda x, k: torch.stack([PLAIN[reduce](x[k == g]) for g in range(size)]), src, index, dim)


def same_with_gradients(found, expected, *inputs):
    weights = torch.randn_like(expected)
    close(*((each, *torch.autograd.grad(each, inputs, weights)) for each in (found, expected)))


@pytest.mark.parametrize(("shape", "index_shape", "dim"), LAYOUTS)
def test_scatters(shape, index_shape, dim):
    src, index = data(shape, index_shape)
    for reduce in PLAIN:
        found = getattr(ts, f"scatter_{reduce}")(src, index, dim, dim_size=6)
        if reduce in ("min", "max"):
            found, positions = found
            padded = torch.cat([src, src.narrow(dim, 0, 1) * 0], dim)
            assert torch.equal(padded.gather(dim, positions), found)
        same_with_gradients(found, by_groups(reduce, src, index, dim), src)
    logs = [
        src - by_groups("logsumexp", src, index, dim).gather(dim, ts.utils.broadcast(index, src, dim)) for _ in "ab"
    ]
    same_with_gradients(ts.scatter_log_softmax(src, index, dim), logs[0], src)
    same_with_gradients(ts.scatter_softmax(src, index, dim), logs[1].exp(), src)


@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
@pytest.mark.parametrize(("shape", "before"), [((9,), ()), ((9, 10), ()), ((2, 9, 3), (2,)), ((2, 9, 2, 5), (1,))])
def test_segments(shape, before, reduce):
    src, index = data(shape, (*before, 9))
    index, dim = index.sort().values, len(before)
    indptr = torch.searchsorted(index, torch.arange(7).expand(*before, 7).contiguous())
    same_with_gradients(ts.segment_csr(src, indptr, reduce=reduce), by_groups(reduce, src, index, dim), src)
    same_with_gradients(ts.segment_coo(src, index, dim_size=6, reduce=reduce), by_groups(reduce, src, index, dim), src)
    close(getattr(ts, f"segment_{reduce}_csr")(src, indptr), getattr(ts, f"segment_{reduce}_coo")(src, index, None, 6))
    table = src.narrow(dim, 0, 6)
    for found in (ts.gather_csr(table, indptr), ts.gather_coo(table, index)):
        same_with_gradients(found, src.gather(dim, ts.utils.broadcast(index, src, dim)), src)


def test_out():
    src, index, old = torch.tensor([1.0, 3, 2, 5]), torch.tensor([0, 0, 2, 2]), torch.tensor([3.0, -7, 4])
    wanted = {"sum": [7, -7, 11], "mul": [9, -7, 40], "mean": [3.5, -7, 5.5], "min": [1, -7, 2], "max": [3, -7, 5]}
    for reduce, expected in wanted.items():
        assert ts.scatter(src, index, out=(out := old.clone()), reduce=reduce) is out and out.tolist() == expected
    assert ts.scatter_max(src, index, out=old.clone())[1].tolist() == [4, 4, 3]
    assert ts.segment_csr(src, torch.tensor([0, 2, 2, 4]), old.clone()).tolist() == [4, 0, 7]
    assert ts.gather_csr(src[:1], torch.tensor([1, 2]), old.clone()).tolist() == [3, 1, 4]
    out = torch.tensor([-7.0, 0, -3])
    close(
        ts.scatter_logsumexp(torch.tensor([1e3, 1e3]), torch.tensor([1, 1]), out=out), torch.tensor([-7, 1000.6931, -3])
    )
    src, old = src.double().requires_grad_(), (old.double() - 0.5).requires_grad_()
    for name in PLAIN:
        assert torch.autograd.gradcheck(
            lambda a, b, name=name: getattr(ts, f"scatter_{name}")(a, index, -1, b * b), (src, old)
        )


def test_ties_go_to_the_lowest_position():
    src, index = torch.ones(300_000, 9, requires_grad=True), torch.arange(300_000) // 100_000
    for found, positions in (ts.scatter_max(src, index, 0), ts.segment_min_csr(src, torch.arange(4) * 100_000)):
        assert (torch.tensor([0, 100_000, 200_000]) == positions.T).all()
        assert torch.autograd.grad(found.sum(), src)[0][::100_000].sum() == 27


def test_infinities_extremes_and_nan():
    src, index = torch.tensor([-INF, -INF, 1, math.nan, INF, 0]), torch.tensor([0, 0, 1, 1, 3, 3])
    for found, positions in (ts.scatter_max(src, index), ts.segment_max_csr(src, torch.tensor([0, 2, 4, 4, 6]))):
        close(found, torch.tensor([-INF, math.nan, 0, INF]), equal_nan=True)
        assert positions.tolist() == [0, 3, 6, 4]
    close(ts.scatter_logsumexp(src, index), torch.tensor([-INF, math.nan, 0, INF]), equal_nan=True)
    assert [each.tolist() for each in ts.scatter_min(torch.tensor([255], dtype=torch.uint8), index[:1])] == [[255], [0]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.uint8, torch.int32])
@pytest.mark.parametrize("width", [1, 8])
def test_narrow_types(dtype, width):
    src, index = (
        torch.tensor([100, 101, 100], dtype=dtype).repeat(width, 30_000).T,
        torch.zeros(90_000, dtype=torch.int32),
    )
    expected = torch.tensor(301 / 3).to(dtype).expand(1, width)
    for found in (ts.scatter_mean(src, index, 0), ts.segment_mean_csr(src, torch.tensor([0, 90_000]))):
        assert torch.equal(found, expected) and found.dtype is dtype
    assert (ts.scatter_max(src, index, 0)[1] == 1).all()
    if dtype.is_floating_point:
        close(ts.scatter_softmax(src[:3], index[:3], 0), src[:3].softmax(0))
        close(ts.scatter_std(src, index, 0), src.float().std(0, keepdim=True).to(dtype))


def test_nothing():
    src, index = torch.zeros(0, 3, requires_grad=True), torch.zeros(0, dtype=torch.int64)
    for name in PLAIN:
        found = getattr(ts, f"scatter_{name}")(src, index, 0, dim_size=2)
        (found := found[0] if type(found) is tuple else found).sum().backward()
        assert found.shape == (2, 3) and (found == (name == "mul")).all()
    for found in (
        ts.scatter(src, index, 0),
        ts.scatter_softmax(src, index, 0),
        ts.segment_csr(src, index),
        ts.gather_csr(src, index),
    ):
        assert found.shape == (0, 3)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x, out: ts.scatter_sum(x, torch.tensor([0, 1, 2]), out=out), IndexError, "'index' holds 2"),
        (lambda x, out: ts.scatter_max(x, torch.tensor([0, 1, -1]), out=out), IndexError, "'index' holds -1"),
        (lambda x, out: ts.scatter_logsumexp(x, torch.tensor([0, 1, 2]), out=out), IndexError, "'index' holds 2"),
        (lambda x, out: ts.scatter_mean(x, torch.tensor([0, 1]), out=out), ValueError, "'index' has 2 elements"),
        (lambda x, out: ts.scatter(x, x, out=out), TypeError, "must hold integers"),
        (lambda x, out: ts.segment_csr(x, torch.tensor([0, 2, 1]), out), ValueError, "'indptr' must never fall"),
        (lambda x, out: ts.segment_csr(x, torch.tensor([0, 2, 4]), out), ValueError, "from 0 to 3"),
        (lambda x, out: ts.segment_csr(x, torch.tensor([0, 2]), out), ValueError, "'out' has 2 elements"),
        (lambda x, out: ts.gather_coo(x, torch.tensor([0, 3]), out), IndexError, "'index' holds 3"),
    ],
)
def test_bad_input_leaves_out_unchanged(call, error, words):
    with pytest.raises(error, match=words):
        call(torch.ones(3), out := torch.tensor([5.0, 6]))
    assert out.tolist() == [5, 6]


def everything(src: torch.Tensor, index: torch.Tensor, indptr: torch.Tensor):
    found = ts.scatter(src, index, 0, None, 6, "mean") + ts.scatter_max(src, index, 0, src[:6].clone())[0]
    found = found + ts.scatter_std(src, index, 0, None, 6) + ts.scatter_logsumexp(src, index, 0, None, 6)
    found = found + ts.segment_coo(ts.scatter_softmax(src, index, 0, 6), index, None, 6, "min") * ts.scatter_mul(
        src, index, 0, None, 6
    )
    found = found + ts.segment_csr(ts.scatter_log_softmax(src, index, 0, 1e-12, 6), indptr, None, "mean")
    return ts.gather_coo(found, index) + ts.gather_csr(found, indptr, src.clone())


def test_script_compile_and_transforms():
    (src, index), indptr = data((9, 10), (9,)), torch.tensor([0, 1, 1, 4, 6, 7, 8])
    torch.jit.save(torch.jit.script(everything), file := io.BytesIO())
    for function in (
        torch.jit.load(io.BytesIO(file.getvalue())),
        torch.compile(everything, fullgraph=True, backend="aot_eager"),
    ):
        same_with_gradients(function(src, index, indptr), everything(src, index, indptr), src)
    expected = torch.autograd.grad(everything(src, index, indptr).sum(), src)[0]
    close(torch.func.grad(lambda src: everything(src, index, indptr).sum())(src), expected)
    assert torch.autograd.gradgradcheck(
        lambda src: everything(src, index, indptr), src[:, :2].detach().requires_grad_()
    )
    for name in ts.__all__[:]:
        if name != "install":
            torch.jit.script(getattr(ts, name))


@pytest.mark.parametrize("first", ["", "import torch_geometric"])
def test_pytorch_geometric_finds_it(first, tmp_path):
    tools.module("torch_geometric")
    script = f"""
        import torch, fetchadd.torch_scatter as ours
        {first}
        ours.install()
        import torch_scatter.composite.softmax, torch_geometric
        from torch_scatter.utils import broadcast
        from torch_scatter.scatter import scatter
        assert torch_scatter is ours and ours.scatter is scatter and torch_geometric.typing.WITH_TORCH_SCATTER
        try:
            torch_geometric.utils.segment(torch.ones(3), torch.tensor([0, 4]))
        except ValueError as error:
            print(error)
        print(torch_geometric.utils.softmax(torch.ones(2, 2), ptr=torch.tensor([0, 2]), dim=1).tolist())
    """
    assert run_script(tmp_path, script).endswith("the number of rows\n[[0.5, 0.5], [0.5, 0.5]]\n")


@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
@pytest.mark.parametrize(("row", "heads"), [((), ()), ((3,), None), ((2, 3), (2,)), ((1, 3), (1,)), ((2, 3), ())])
def test_propagate(row, heads, reduce):
    x, (source, target) = data((7, *row), (2, 20))
    weights = None if heads is None else data((20, *heads), ())[0]
    inputs = [each for each in (x, weights) if each is not None]

    def ours(x, weights=None):
        return operators.propagate(x, source, target, 6, weights=weights, reduce=reduce)

    messages = x[source] * (1 if weights is None else weights.view(*weights.shape, *[1] * (x.ndim - weights.ndim)))
    expected = operators.index_reduce(x.new_zeros(6, *row), target, messages, reduce, include_self=False)
    same_with_gradients(ours(*inputs), expected, *inputs)
    if reduce == "mean":
        assert torch.autograd.gradgradcheck(ours, inputs) and torch.autograd.gradcheck(
            ours, inputs, check_forward_ad=True
        )
    if row == (2, 3) and heads:
        same_with_gradients(torch.compile(ours, fullgraph=True, backend="aot_eager")(*inputs), ours(*inputs), *inputs)


def test_propagate_on_halves():
    x, edges = torch.ones(1, 2, dtype=torch.float16, requires_grad=True), np.zeros(70_000, int)
    operators.propagate(x, edges, edges, reduce="max").sum().backward()
    assert x.grad.tolist() == [[pytest.approx(1, 2e-3)] * 2]


def test_parameters_sizes_as_tensors_and_other_types():
    x, index = torch.nn.Parameter(torch.ones(2)), torch.tensor([0, 0])
    (
        ts.scatter_add(x, index, dim_size=index.max() + 1) + operators.propagate(x, index, index, index.max() + 1)
    ).backward()
    assert x.grad.tolist() == [3, 1] and ts.scatter_mean(torch.tensor([1j, 2]), index) == 1 + 0.5j
    tangent = torch.func.jvp(lambda x: operators.propagate(x, [0, 1], index, weights=torch.tensor([1, 2])), (x,), (x,))[
        1
    ]
    assert tangent.tolist() == [3, 0]
