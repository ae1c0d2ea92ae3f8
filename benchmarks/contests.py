"""Each function of the library, set up beside every peer that can do the same work."""

from typing import Any

import boost_histogram
import fast_histogram
import jax
import numpy as np
import onnx
import onnxruntime
import torch

import fetchadd as fa
from benchmarks.inputs import boxes, indices, normal, short, sums
from benchmarks.peers import adders, in_jax
from benchmarks.timing import Contestant, Row, check, race


def _repeats(count: int) -> int:
    return max(200_000 // (count + 200), 1)


def _onnx(operator: str, result: Any, *inputs: Any, **attributes: Any) -> Contestant:
    def described(name: str, dtype: Any, shape: Any) -> Any:
        return onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)

    feed = {f"x{k}": each for k, each in enumerate(inputs)}
    node = onnx.helper.make_node(operator, list(feed), ["y"], **attributes)
    graph = onnx.helper.make_graph(
        [node], "", [described(k, v.dtype, v.shape) for k, v in feed.items()], [described("y", result, None)]
    )
    graph.name, options = operator, onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # which would slow the others down
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)], ir_version=9)
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, feed)[0]


def scatter_add(
    count: int,
    slots: int,
    pattern: str,
    goal: float,
    dtype: Any = np.float32,
    index_type: Any = np.int64,
    loop: bool = False,
) -> Row:
    """`loop` makes a plain loop in Numba one of the peers."""
    index, values, out = indices(pattern, slots, count).astype(index_type), normal(count, dtype), np.zeros(slots, dtype)
    (expected, tolerance), peers = sums(slots, index, values), adders(slots, index, values)
    if not loop:
        del peers["Numba"]
    if dtype is np.float16:  # the peers round at every step, so only our own result can be held to much
        check("fetchadd", fa.scatter_add(out.copy(), index, values), expected, 1e-3 * abs(expected) + tolerance)
        tolerance = np.inf
    else:
        peers["onnxruntime"] = _onnx("ScatterElements", dtype, out.copy(), index, values, reduction="add")
    work = f"scatter_add, {short(count)} {np.dtype(dtype)} into {short(slots)}, {pattern}" + ", int32" * (
        index_type is np.int32
    )
    return race(work, lambda: fa.scatter_add(out, index, values), peers, expected, goal, tolerance, _repeats(count))


def scatter_add_of_tensors(count: int, slots: int, width: int = 0) -> Row:
    """With a `width`, the index is expanded along rows, as graph libraries pass it."""
    row = (width,) * bool(width)
    index, values = torch.from_numpy(indices("uniform", slots, count)), torch.from_numpy(normal((count, *row)))
    index, (ours, theirs) = index[:, None].expand(-1, width) if width else index, torch.zeros(2, slots, *row)
    expected = ours.double().scatter_add(0, index, values.double()).numpy()
    work = f"scatter_add, {short(count)}{f' rows of {width}' * bool(width)} into {short(slots)}, tensors"
    peers = {"torch": lambda: theirs.scatter_add_(0, index, values)}
    tolerance, repeats = 1e-4 + 1e-6 * count / slots, _repeats(values.numel())
    return race(work, lambda: fa.scatter_add(ours, index, values), peers, expected, 1, tolerance, repeats)


def scatter_add_of_new_lengths(count: int, slots: int) -> Row:
    """One run is 100 calls, of lengths from half of `count` to all of it."""
    index, values, (ours, theirs) = indices("uniform", slots, count), normal(count), np.zeros((2, slots), np.float32)
    parts = [(index[:n], values[:n]) for n in np.random.default_rng(0).integers(count // 2, count, 100)]
    target, tensors = torch.from_numpy(theirs), [[*map(torch.from_numpy, part)] for part in parts]
    peers = {"torch": lambda: [target.scatter_add_(0, *part) for part in tensors][-1]}
    expected, tolerance = sums(slots, *map(np.concatenate, zip(*parts, strict=True)))
    work = f"scatter_add, 100 lengths up to {short(count)} into {short(slots)}"
    return race(work, lambda: [fa.scatter_add(ours, *part) for part in parts][-1], peers, expected, 1, 10 * tolerance)


def scatter_reduce(count: int, slots: int, reduce: str) -> Row:
    index, values, (out, second) = indices("uniform", slots, count), normal(count), np.zeros((2, slots), np.float32)
    first, *inputs = map(torch.from_numpy, (out.copy(), index, values))
    peers = {"torch": lambda: first.scatter_reduce_(0, *inputs, reduce)}
    if reduce != "mean":
        peers["NumPy"] = lambda: ({"amin": np.minimum, "amax": np.maximum}[reduce].at(second, index, values), second)[1]
    expected, work = (
        first.double().scatter_reduce(0, inputs[0], inputs[1].double(), reduce).numpy(),
        f"scatter_reduce, {short(count)} into {short(slots)}, {reduce}",
    )
    return race(work, lambda: fa.scatter_reduce(out, index, values, reduce), peers, expected, 1, 1e-5, _repeats(count))


def index_add(rows: int, width: int, slots: int, goal: float) -> Row:
    index, values, out = indices("uniform", slots, rows), normal((rows, width)), np.zeros((slots, width), np.float32)
    theirs, *inputs = map(torch.from_numpy, (out.copy(), index, values))
    peers = {
        "torch": lambda: theirs.index_add_(0, *inputs),
        "JAX": in_jax(
            jax.jit(lambda out, index, values: out.at[index].add(values), donate_argnums=0), out, index, values
        ),
    }
    expected, work = (
        theirs.double().index_add(0, inputs[0], inputs[1].double()).numpy(),
        f"index_add, {short(rows)} rows of {width} into {short(slots)}",
    )
    return race(
        work,
        lambda: fa.index_add(out, index, values),
        peers,
        expected,
        goal,
        1e-4 + 1e-6 * rows / slots,
        _repeats(rows * width),
    )


def bincount(count: int, slots: int, dtype: Any, goal: float, weighted: bool = False) -> Row:
    x, weights = indices("uniform", slots, count).astype(dtype), normal(count, np.float64) if weighted else None
    tensors = [torch.from_numpy(each) for each in (x, weights) if each is not None]
    peers = {"NumPy": lambda: np.bincount(x, weights), "torch": lambda: torch.bincount(*tensors)}
    work = f"bincount, {short(count)} {np.dtype(dtype)} below {short(slots)}" + ", weighted" * weighted
    return race(work, lambda: fa.bincount(x, weights), peers, np.bincount(x, weights), goal, 1e-6, _repeats(count))


def histogram(count: int, goal: float, dtype: Any = np.float64, weighted: bool = False, uneven: bool = False) -> Row:
    random = np.random.default_rng(0)
    x, weights = random.standard_normal(count).astype(dtype), random.random(count) if weighted else None
    bins: Any = np.sinh(np.linspace(-2, 2, 1001)) if uneven else 1000
    axis = boost_histogram.axis.Variable(bins) if uneven else boost_histogram.axis.Regular(1000, -4, 4)
    peers = {
        "NumPy": lambda: np.histogram(x, bins, (-4, 4), weights=weights)[0],
        "boost-histogram": lambda: (
            boost_histogram.Histogram(axis).fill(x, weight=weights, threads=0 if count > 10**5 else None).values()
        ),
    }
    if not uneven:
        peers["fast-histogram"] = lambda: fast_histogram.histogram1d(x, 1000, (-4, 4), weights)
    if not (uneven or weighted):
        peers["torch"] = lambda: torch.from_numpy(x).histc(1000, -4, 4)
    ours, expected = lambda: fa.histogram(x, bins, (-4, 4), weights=weights)[0], peers["NumPy"]()
    check("fetchadd", ours(), expected, 1e-10 * count * weighted)  # the others may differ at the edges
    work = f"histogram, {short(count)} {np.dtype(dtype)}, 1,000 {'uneven ' * uneven}bins" + ", weighted" * weighted
    return race(work, ours, peers, expected, goal, 3 + 1e-3 * expected, _repeats(count))


def argwhere(side: int, density: float, goal: float, dtype: Any = bool) -> Row:
    mask = (np.random.default_rng(0).random((side, side)) < density).astype(dtype)
    in_onnx = _onnx("NonZero", np.int64, mask)
    peers = {
        "NumPy": lambda: np.argwhere(mask),
        "torch": torch.from_numpy(mask).nonzero,
        "onnxruntime": lambda: in_onnx().T,
    }
    work = f"argwhere, {side} x {side} {np.dtype(dtype)}, {100 * density:g}% set"
    return race(work, lambda: fa.argwhere(mask), peers, np.argwhere(mask), goal, 0, _repeats(mask.size))


def nms(count: int, goal: float, kinds: int = 0) -> Row:
    corners, scores = boxes(count)
    classes = np.random.default_rng(0).integers(0, kinds, count) if kinds else None
    apart = (
        corners if classes is None else corners + 4096 * np.float32(np.divmod(classes, 9) * 2).T
    )  # as batched_nms does it
    limits = np.array([count]), np.array([0.5], np.float32)
    in_onnx = _onnx("NonMaxSuppression", np.int64, apart[None], scores[None, None], *limits)
    work, peers = (
        f"nms, {count:,} clustered boxes" + f" in {kinds} classes" * bool(kinds),
        {"onnxruntime": lambda: in_onnx()[:, 2]},
    )
    return race(
        work,
        lambda: fa.nms(corners, scores, 0.5, classes=classes),
        peers,
        in_onnx()[:, 2],
        goal,
        0,
        _repeats(20 * count),
    )
