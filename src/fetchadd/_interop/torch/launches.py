"""Any kernel as an operator, with its derived backward pass as another."""

import os
from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from fetchadd._arrays.torch_internals import example_size, has_constant_result, is_traced
from fetchadd._interop.jobs import Job, Layout, ghost, take_apart
from fetchadd._interop.torch.operators import Derivative, define
from fetchadd._kernel.kernel import BY_TOKEN
from fetchadd._model.dtypes import as_dtype

_jobs: "WeakValueDictionary[str, Job]" = WeakValueDictionary()
_compiled: list[Job] = []  # which graphs may ask for at any time
_ARGUMENTS = "str job, SymInt[] size, Tensor[] arrays, Scalar[] numbers"


def _enrol(job: Job) -> str:
    _jobs[key := os.urandom(8).hex()] = job
    return key


@has_constant_result
def _enrol_for_good(token: str, layout: Layout) -> str:
    _compiled.append(job := Job(BY_TOKEN[token], layout))
    return _enrol(job)


def _is_array(value: Any) -> bool:
    return isinstance(value, Tensor) or (torch.compiler.is_compiling() and isinstance(value, np.ndarray))


def launch(kernel: Any, size: Any, args: Sequence[Any], keywords: dict[str, Any]) -> list[Tensor]:
    compiling = torch.compiler.is_compiling()
    layout, arrays, numbers = take_apart(args, keywords, _is_array, compiling)
    if not arrays:
        raise TypeError("fetchadd.torch.launch needs tensors; for other arrays, use the kernel's own launch")
    if compiling:  # which takes NumPy's arrays and numbers for tensors
        device = [each.device for each in arrays if isinstance(each, Tensor)][0]  # noqa: RUF015
        arrays = [each if isinstance(each, Tensor) else torch.as_tensor(each, device=device) for each in arrays]
    if torch.jit.is_tracing():
        raise TypeError("torch.jit.trace cannot record a kernel; use torch.export or torch.compile")
    job = None if compiling else Job(kernel, layout)  # which lives as long as this call, or its autograd node
    key = _enrol_for_good(kernel._token, layout) if job is None else _enrol(job)
    if job and is_traced():
        job.keep_constants()
        _compiled.append(job)
    return list(_launch(key, list(size) if isinstance(size, (tuple, list)) else [size], arrays, numbers))


def _written(job: str, size: Sequence[Any], arrays: Sequence[Tensor], numbers: Sequence[Any]) -> list[int]:
    def numpy_type(tensor: Tensor) -> Any:
        name = str(tensor.dtype).removeprefix("torch.")
        return np.dtype(name) if tensor.is_complex() else as_dtype(name).numpy

    def example(extent: Any) -> int:
        return extent if isinstance(extent, int) else example_size(extent) or 2

    ghosts = [ghost([*map(example, each.shape)], numpy_type(each)) for each in arrays]
    kinds = [1.0 if isinstance(each, float | torch.SymFloat) else 1 for each in numbers]
    return _jobs[job].written(len(size), ghosts, kinds)


def _copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def _forward(job: str, size: list[int], arrays: list[Tensor], numbers: list[Any]) -> list[Tensor]:
    written, given = _written(job, size, arrays, numbers), [each.detach().resolve_conj() for each in arrays]
    for at in written:
        given[at] = _copy(given[at])
    _jobs[job].forward(tuple(size), given, numbers)
    return [given[at] for at in written]


def _backward(
    job: str,
    size: list[int],
    arrays: list[Tensor],
    numbers: list[Any],
    grads: list[Tensor],
    of: list[int],
    to: list[int],
) -> list[Tensor]:
    """`grads` are those `of` some arrays that are written. The results are those `to` others."""
    found = {at: _copy(each.detach().resolve_conj()) for at, each in zip(of, grads, strict=True)}
    found |= {at: arrays[at].new_zeros(arrays[at].shape) for at in to if at not in found}
    given = [each.detach().resolve_conj() for each in arrays]
    _jobs[job].backward(tuple(size), given, numbers, found, _written(job, size, arrays, numbers), of, _copy)
    return [found[at] for at in to]


class _Launch(Derivative):
    wants_zeros = False

    def __init__(self, job: str, size: list[int], arrays: list[Tensor], numbers: list[Any]) -> None:
        self.key, self.job, self.size, self.numbers = job, _jobs[job], size, numbers
        self.written, self.unchanged = _written(job, size, arrays, numbers), self.job.unchanged
        self.job.keep_constants()

    def backward(self, saved: Any, needed: Sequence[bool], *grads: Tensor) -> Sequence[Tensor | None]:
        if not self.unchanged():
            raise RuntimeError(f"a value that {self.job.kernel!r} reads from outside has changed since it was launched")
        given = [(at, each) for at, each in zip(self.written, grads, strict=True) if each is not None]
        incoming = {at: each for at, each in given if saved[at].is_floating_point() or saved[at].is_complex()}
        to = [at for at, wanted in enumerate(needed) if wanted]
        found = iter(_adjoint(self.key, self.size, [*saved], self.numbers, [*incoming.values()], [*incoming], to))
        return [next(found) if wanted else None for wanted in needed]


class _Second(Derivative):
    def backward(self, saved: Any, needed: Sequence[bool], *grads: Tensor) -> Sequence[Tensor | None]:
        raise NotImplementedError("fetchadd.torch.launch has first derivatives only")


_launch = define(
    f"_launch({_ARGUMENTS}) -> Tensor[]",
    _forward,
    lambda *args: [args[2][at].new_empty(args[2][at].shape) for at in _written(*args)],
    _Launch,
)
_adjoint = define(
    f"_launch_backward({_ARGUMENTS}, Tensor[] grads, int[] of, int[] to) -> Tensor[]",
    _backward,
    lambda *args: [args[2][at].new_empty(args[2][at].shape) for at in args[-1]],
    _Second,
)
