"""`fetchadd.torch`."""

import numpy as np
import pytest

import fetchadd as fa
from tests.support import tools
from tests.support.programs import ROOT, kernel_of, run_python, run_script
from tests.support.values import outcome

torch = tools.module("torch")
operators = tools.module("fetchadd.torch")
torch_scatter = tools.module("fetchadd.torch_scatter")
make_fx = tools.module("torch.fx.experimental.proxy_tensor").make_fx
FlopCounterMode = tools.module("torch.utils.flop_counter").FlopCounterMode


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
    assert torch.autograd.gradcheck(call, (target, values), check_forward_ad=True, check_batched_grad=True)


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
    assert "PyTorch Geometric agrees" in run_python(ROOT / "examples" / "graph_network.py")


def test_without_pytorch(tmp_path):
    script = "import sys\nsys.modules['torch'] = None\n"
    script += "try:\n    import fetchadd.torch\nexcept ImportError as error:\n    print(error)"
    assert "fetchadd[torch]" in run_script(tmp_path, script)


LIKE_THE_LIBRARY = {
    "a narrow negative index": ((2, 300), "float32", (np.int8([0]), np.int8([-1])), 1, {}),
    "unsigned indices": ((2, 300), "float32", (np.uint8([0]), np.uint32([100])), 1, {}),
    "dropped indices": ((2, 300), "float32", (np.uint8([0, 1, 2]), [100, -1, 0]), 1, {"mode": "drop"}),
    "a huge unsigned index": ((2, 3), "float32", (0, np.uint64([2**64 - 1])), 1, {}),
    "an axis out of range": ((2, 2), "float32", ([0],), 1, {"axis": 5}),
    "a mask": ((3,), "float32", ([True, False, True],), 1, {}),
    "too many indices": ((3,), "float32", ([0], [0]), 1, {}),
    "an empty list": ((3,), "float32", [], 1, {}),
    "a float into integers": ((3,), "int64", [0], 1.7, {}),
    "an integer into bools": ((3,), "bool", [0], 2, {}),
    "an integer too large": ((3,), "int8", [0, 0], [1, 300], {}),
    "a negative integer": ((3,), "uint8", [0], -1, {}),
    "wider values": ((1,), "float32", [0, 0], np.array([1e8 + 1, -1e8]), {"exact": True}),
    "a list into halves": ((1,), "float16", [0, 0], [2049.0, -2048.0], {}),
}


@pytest.mark.parametrize(
    ("shape", "dtype", "index", "values", "options"), LIKE_THE_LIBRARY.values(), ids=LIKE_THE_LIBRARY
)
def test_the_same_outcome_as_the_library(shape, dtype, index, values, options):
    found, expected = (
        outcome(each.index_add, torch.from_numpy(np.zeros(shape, dtype)), index, values, **options)
        for each in (operators, fa)
    )
    assert found == expected


def test_a_tuple_of_indices_compiled():
    def call(target, rows, count):
        return operators.index_add(target, (rows, [2]), count, -2)

    compiled, target = torch.compile(call, fullgraph=True, backend="aot_eager"), torch.zeros(2, 3, dtype=torch.int32)
    for count in (1, 2, 3):
        assert compiled(target, torch.tensor([-1, 1]), count).tolist() == [[0, 0, 0], [0, 0, 2 * count]]
    with pytest.raises(IndexError, match=r"holds 7, out of range on axis 0 of 'target', whose shape is \(2, 3\)"):
        compiled(target, torch.tensor([0, 7]), 1)


@pytest.mark.parametrize("include_self", [True, False])
def test_second_derivatives_of_products_with_zeros(include_self):
    target = torch.tensor([2.0, 0, 3, 0], dtype=torch.float64, requires_grad=True)
    values = torch.tensor([2.0, 0, 3, 5, 7, 0, 0, 4, 0], dtype=torch.float64, requires_grad=True)
    index = torch.tensor([0, 0, 0, 1, 1, 2, 2, 2, 3])
    assert torch.autograd.gradgradcheck(
        lambda a, b: operators.scatter_reduce(a, index, b, "prod", include_self=include_self), (target, values)
    )


@pytest.mark.parametrize(("reduce", "expected"), [("sum", [2, 2]), ("mean", [1, 1])])
def test_sums_keep_nothing_that_may_change_in_place(reduce, expected):
    leaf, target = torch.ones(2, requires_grad=True), torch.zeros(2)
    result = operators.index_reduce(target, [0, 1], values := leaf + 1, reduce)
    for each in (target, values, result):
        each *= 2
    result.sum().backward()
    assert leaf.grad.tolist() == expected


@pytest.mark.parametrize(("size", "expected"), [(3, 1), (0, 0)])
def test_the_gradient_of_one_value_that_may_be_dropped(size, expected):
    value = torch.tensor(1.0, requires_grad=True)
    operators.index_add(torch.zeros(size), 1, value, mode="drop").sum().backward()
    assert value.grad == expected


def test_an_update_in_place_refuses_a_tangent():
    ones = torch.ones(2)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ValueError, match="needs a gradient"):
        fa.index_add(torch.zeros(2), [0, 1], torch.autograd.forward_ad.make_dual(ones, ones))


def test_a_list_of_tensors_is_refused():
    with pytest.raises(TypeError, match=r"torch\.stack"):
        operators.index_add(torch.zeros(2), [0, 1], list(torch.ones(2, requires_grad=True)))


def test_deterministic_mode_makes_sums_exact():
    values, index = torch.tensor([1e16, 1, -1e16], dtype=torch.float64), torch.zeros(3, dtype=torch.int64)
    zero, kernel = torch.zeros(1, dtype=torch.float64), kernel_of("a, v", "fa.atomic.add(a, 0, v[i])")
    assert fa.index_add(zero.clone(), index, values) == 0
    kernel.launch(3, zero.clone(), values)
    torch.use_deterministic_algorithms(True)
    try:
        kernel.launch(3, launched := zero.clone(), values)
        sums = fa.index_add(zero.clone(), index, values), operators.scatter_add(zero, index, values), launched
        assert [*sums, fa.bincount(index, values), fa.histogram(index, 1, weights=values)[0]] == [1] * 5
    finally:
        torch.use_deterministic_algorithms(False)


AT = torch.tensor([0, 0, 1])
UNREPEATABLE = {
    "an old value": lambda x: kernel_of("a, v", "v[i] = fa.atomic.add(a, 0, 1)").launch(3, torch.zeros(1), x),
    "a fence": lambda x: kernel_of("v", "fa.fence()\nfa.atomic.store(v, 0, i)").launch(3, x),
    "a kernel's product": lambda x: kernel_of("a, v", "a[0] *= v[i]").launch(3, torch.ones(1), x),
    "index_reduce": lambda x: fa.index_reduce(torch.ones(2), AT, x, "prod"),
    "the operator": lambda x: operators.scatter_reduce(torch.ones(2), AT, x, "prod"),
    "aggregate": lambda x: fa.aggregate(AT, x, ["sum", "prod"]),
    "scatter_mul": lambda x: torch_scatter.scatter_mul(x, AT),
}


@pytest.mark.parametrize("call", UNREPEATABLE.values(), ids=UNREPEATABLE)
def test_deterministic_mode_refuses_what_varies(call):
    try:
        torch.use_deterministic_algorithms(True)
        with pytest.raises(RuntimeError, match="not repeatable"):
            call(x := torch.full((3,), 5.0))
        assert x.tolist() == [5] * 3
        torch.use_deterministic_algorithms(True, warn_only=True)
        with pytest.warns(UserWarning, match="not repeatable"):
            call(x)
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: fa.aggregate(AT, x, "mean"),
        lambda x: fa.bincount(AT, x),
        lambda x: fa.histogram(AT, weights=x),
        lambda x: fa.propagate(x, AT, AT),
        lambda x: fa.propagate(torch.ones(3), AT, AT, weights=x),
        fa.unique,
        fa.factorize,
    ],
)
def test_a_call_that_would_lose_a_gradient_is_refused(call):
    with pytest.raises(ValueError, match=r"needs a gradient.*detach"):
        call(x := torch.ones(3, requires_grad=True))
    with torch.no_grad():
        call(x)


def test_positions_lose_no_gradient():
    assert fa.aggregate(AT, torch.arange(3.0, requires_grad=True), "argmax").tolist() == [1, 2]


TRACERS = {
    "make_fx": lambda f, x: make_fx(f)(x),
    "make_fx before dispatch": lambda f, x: make_fx(f, pre_dispatch=True)(x),
    "jit.trace": lambda f, x: torch.jit.trace(f, x),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("trace", TRACERS.values(), ids=TRACERS)
def test_a_tracer_drops_no_call(trace):
    double = kernel_of("y, x", "y[i] = 2 * x[i]")
    for call in (
        lambda x: fa.index_add(torch.zeros(2), AT, x),
        lambda x: fa.bincount(AT, x),
        lambda x: (double.launch(3, y := torch.zeros(3), x), y)[1],
    ):
        call(torch.ones(3))  # so that there is a quick way to take
        with pytest.raises(TypeError, match="is being traced"):
            trace(call, torch.ones(3))
    graph = trace(lambda x: operators.index_add(torch.zeros(2), AT, x), torch.ones(3))
    assert graph(torch.arange(3.0)).tolist() == [1, 2]


def test_a_graph_keeps_its_kernel():
    double = kernel_of("y, x", "y[i] = 2 * x[i]")
    graph = make_fx(lambda x: operators.launch(double, 3, torch.zeros(3), x))(torch.ones(3))
    assert graph(torch.arange(3.0)).tolist() == [0, 2, 4]


@pytest.mark.parametrize(
    "body", ["out[fa.atomic.add(n, 0, 1) % 1000] = i", "out[at[i]] = i", "fa.atomic.store(out, at[i], i)"]
)
def test_deterministic_mode_keeps_the_order_where_it_would_show(body):
    at, out = torch.arange(3_000_000) % 1000, torch.zeros(1000, dtype=torch.int64)
    torch.use_deterministic_algorithms(True)
    try:
        for _ in range(3):
            kernel_of("out, at, n", body).launch(len(at), out, at, torch.zeros(1, dtype=torch.int64))
            assert out.equal(torch.arange(len(at))[-1000:])
    finally:
        torch.use_deterministic_algorithms(False)


def test_a_mode_that_only_looks_on_is_no_tracer():
    with FlopCounterMode(display=False):
        assert fa.index_add(torch.zeros(2), AT, torch.ones(3)).tolist() == [2, 1]


@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_counts_do_not_overflow_a_half(reduce):
    values, zeros = torch.ones(65536, dtype=torch.float16, requires_grad=True), torch.zeros(2, dtype=torch.float16)
    result = operators.index_reduce(zeros, torch.zeros(65536, dtype=torch.int64), values, reduce, include_self=False)
    result.backward(torch.full_like(result, 1024))
    assert (values.grad == 1 / 64).all()


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.bfloat16, torch.float32, torch.int64])
def test_native_code_sees_a_tensor_as_its_attributes_show_it(dtype, monkeypatch):
    from fetchadd._arrays import torch as adapter

    whole = torch.arange(120).reshape(4, 5, 6).to(dtype)
    tensors = whole, whole[1:, ::2, 3], whole.permute(2, 0, 1), whole[2, 3, 4], whole[:0], whole[0, :1].expand(7, 6)

    def layouts():
        return [(e.ctypes.data, e.shape, e.strides, e.dtype, e.flags.num) for e in map(adapter.ADAPTER.view, tensors)]

    assert adapter._EXPORTER
    natively = layouts()
    monkeypatch.setattr(adapter, "_EXPORTER", None)
    assert natively == layouts()


@pytest.mark.filterwarnings("ignore")
def test_tensors_with_no_memory_of_their_own():
    x = torch.arange(1000.0)
    with pytest.raises(TypeError, match="'a' cannot be used as an array"):
        fa.histogram(torch.masked.masked_tensor(x, x >= 0), 4)
    for part in (slice(None), slice(5, None)):
        with pytest.raises(TypeError, match="no memory of its own"):
            torch.func.functionalize(lambda x: fa.histogram(x[part], 4))(x)  # noqa: B023
    for part in (slice(None), slice(5, None)):
        fa.histogram(view := x.clone()[part], 4)
        view.untyped_storage().resize_(0)  # as sharded training does
        with pytest.raises(TypeError, match="'a' cannot be used as an array"):
            fa.histogram(view, 4)
    edges = tools.module("torch_geometric").EdgeIndex([[0, 1, 1], [1, 2, 2]])
    assert fa.bincount(edges[1]).tolist() == [0, 1, 2] and fa.argwhere(edges).shape == (5, 2)
