"""What each way of passing 100 elements costs, as a multiple of the plainest call of its kind."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

import fetchadd as fa
import fetchadd.torch
from benchmarks.timing import Row, best_times

_REPEATS = 2000


@dataclass
class _Terms:
    index: np.ndarray
    values: np.ndarray


@fa.kernel
def _add(out, index, values):
    i = fa.global_id()
    out[index[i]] += values[i]


@fa.kernel
def _add_terms(out, terms):
    i = fa.global_id()
    out[terms.index[i]] += terms.values[i]


def _against(name: str, plain: Callable[[], object], calls: dict[str, tuple[Callable[[], object], float]]) -> list[Row]:
    times = best_times({name: plain} | {key: call for key, (call, _) in calls.items()}, _REPEATS)
    rows = [Row(name, times[name], {}, None, "µs")]
    for key, (_, goal) in calls.items():
        rows.append(Row(f"  {key}", times[key] / times[name], {}, goal, "x", f"{times[key] * 1e6:.1f} µs"))
    return rows


def run() -> Iterator[Row]:
    out, index, values = np.zeros(10), np.arange(100) % 10, np.ones(100)
    tensors, terms = [torch.from_numpy(each).clone() for each in (out, index, values)], _Terms(index, values)
    gradients = {"out": np.ones(10), "values": np.zeros(100)}
    yield from _against(
        "launch",
        lambda: _add.launch(100, out, index, values),
        {
            "device='cpu'": (lambda: _add.launch(100, out, index, values, device="cpu"), 2),
            "keywords": (lambda: _add.launch(100, out, index=index, values=values), 3),
            "tensors": (lambda: _add.launch(100, *tensors), 3),
            "a structure": (lambda: _add_terms.launch(100, out, terms), 3),
            "backward": (lambda: _add.backward(100, out, index, values, gradients=gradients), 5),
        },
    )
    yield from _against(
        "index_add",
        lambda: fa.index_add(out, index, values),
        {
            "a scalar value": (lambda: fa.index_add(out, index, 1), 2),
            "tensors": (lambda: fa.index_add(*tensors), 2),
            "a mean": (lambda: fa.index_reduce(out, index, values, "mean"), 2.5),
            "aggregate, two functions": (lambda: fa.aggregate(index, values, ["mean", "max"]), 3),
            "propagate": (lambda: fa.propagate(values, index, index), 3),
        },
    )
    target, at, leaf = tensors[0], tensors[1], tensors[2].clone().requires_grad_()
    incoming = torch.ones_like(target)
    yield from _against(
        "PyTorch's index_add, backward too",
        lambda: target.index_add(0, at, leaf).backward(incoming),
        {"fetchadd.torch.launch": (lambda: fetchadd.torch.launch(_add, 100, target, at, leaf).backward(incoming), 2)},
    )
