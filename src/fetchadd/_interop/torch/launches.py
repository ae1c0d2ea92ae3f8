"""Any kernel as an operator, with its derived backward pass as another."""

import os
from collections.abc import Sequence
from functools import partial
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from fetchadd._arrays.adapters import adapter_of, is_complex_array
from fetchadd._arrays.torch import numpy_type
from fetchadd._arrays.torch_internals import example_size, has_constant_result, is_traced
from fetchadd._interop.jobs import Job, Layout, Roles, take_apart, with_own_constants
from fetchadd._interop.torch.operators import Derivative, Differentiated, define, is_plain
from fetchadd._kernel.kernel import BY_TOKEN, Kernel
from fetchadd._kernel.launcher import Size
from fetchadd._plan.tracing import pinned, placeholder

Number = int | float  # or PyTorch's symbol for one
_jobs: "WeakValueDictionary[str, Job]" = WeakValueDictionary()
_compiled: list[Job] = []  # which graphs may ask for at any time
_ARGUMENTS = "str job, SymInt[] size, Tensor[] arrays, Scalar[] numbers"


def _enrol(job: Job) -> str:
    job.key = job.key or os.urandom(8).hex()
    _jobs[job.key] = job
    return job.key


@has_constant_result
def _enrol_for_good(token: str, layout: Layout) -> str:
    _compiled.append(job := Job(BY_TOKEN[token], layout))
    return _enrol(job)


def _is_array(value: object) -> bool:
    return isinstance(value, Tensor) or (torch.compiler.is_compiling() and isinstance(value, np.ndarray))


def launch(kernel: Kernel, size: Size, args: Sequence[object], keywords: dict[str, object]) -> list[Tensor]:
    compiling = torch.compiler.is_compiling()
    layout, arrays, numbers = take_apart(args, keywords, _is_array, compiling)
    if not arrays:
        raise TypeError("fetchadd.torch.launch needs tensors; for other arrays, use the kernel's own launch")
    if compiling:  # which takes NumPy's arrays and numbers for tensors
        device = [each.device for each in arrays if isinstance(each, Tensor)][0]  # noqa: RUF015
        arrays = [each if isinstance(each, Tensor) else torch.as_tensor(each, device=device) for each in arrays]
    if torch.jit.is_tracing():
        raise TypeError("torch.jit.trace cannot record a kernel; use torch.export or torch.compile")
    axes = list(size) if isinstance(size, (tuple, list)) else [size]
    if compiling:
        return list(_launch(_enrol_for_good(kernel._token, layout), axes, arrays, numbers))
    is_eager = is_plain(*arrays)
    is_kept = not is_eager or (torch.is_grad_enabled() and True in [each.requires_grad for each in arrays])
    job = Job(kernel, with_own_constants(layout) if is_kept else layout)  # it lives as long as its autograd node
    if not is_kept:
        return _forward(job, axes, arrays, numbers)[0]
    if is_eager:
        derivative = _Launch(job, axes, numbers)
        return list(Differentiated.apply(partial(derivative.run, arrays), derivative, *arrays))
    if is_traced():
        _compiled.append(job)
    return list(_launch(_enrol(job), axes, arrays, numbers))


def _roles(job: Job, size: Sequence[int], arrays: Sequence[Tensor], numbers: Sequence[Number]) -> Roles:
    def example(extent: int | torch.SymInt) -> int:
        return extent if isinstance(extent, int) else example_size(extent) or 2

    placeholders = [placeholder([*map(example, each.shape)], numpy_type(pinned(each.dtype))) for each in arrays]
    kinds = [1.0 if isinstance(each, float | torch.SymFloat) else 1 for each in numbers]
    return job.roles(len(size), placeholders, kinds)


def _copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def _untracked(tensor: Tensor) -> Tensor:
    """Gives its values as a tensor that a launch can take, and that autograd knows nothing of."""
    tensor = tensor.detach() if adapter_of(tensor).needs_gradient(tensor) else tensor
    return tensor.resolve_conj() if is_complex_array(tensor) else tensor


def _forward(job: Job, size: list[int], arrays: list[Tensor], numbers: list[Number]) -> tuple[list[Tensor], Roles]:
    return job.kernel._plans_of(_launch_on_copies).run((job.layout, size, arrays, numbers))  # type: ignore[return-value]


def _launch_on_copies(
    kernel: Kernel, layout: Layout, size: list[int], arrays: list[Tensor], numbers: list[Number]
) -> tuple[list[Tensor], Roles]:
    job, given = Job(kernel, layout), [*map(_untracked, arrays)]
    roles = _roles(job, size, given, numbers)
    for at in roles.written:
        given[at] = _copy(given[at])
    job.forward(tuple(size), given, numbers)
    return [given[at] for at in roles.written], roles


def _backward(job: Job, roles: Roles, *arguments: object) -> list[Tensor]:
    return job.kernel._plans_of(_differentiate).run((job.layout, roles, *arguments))  # type: ignore[return-value]


def _differentiate(
    kernel: Kernel,
    layout: Layout,
    roles: Roles,
    size: list[int],
    arrays: list[Tensor],
    numbers: list[Number],
    grads: list[Tensor],
    of: list[int],
    to: list[int],
) -> list[Tensor]:
    """`grads` are those `of` some arrays that are written. The results are those `to` others."""
    job, given, (of, to) = Job(kernel, layout), [*map(_untracked, arrays)], pinned((of, to))
    found = {at: _copy(_untracked(each)) for at, each in zip(of, grads, strict=True)}
    found |= {at: given[at].new_zeros(given[at].shape) for at in to if at not in found}
    job.backward(tuple(size), given, numbers, found, pinned(roles), of, _copy)
    return [found[at] for at in to]


class _Launch(Derivative):
    wants_zeros = False

    def __init__(self, job: Job, size: list[int], numbers: list[Number], roles: Roles | None = None) -> None:
        self.job, self.size, self.numbers, self.roles = job, size, numbers, roles

    def run(self, arrays: list[Tensor]) -> list[Tensor]:
        """Makes the launch itself, for plain tensors. Its plan knows their roles."""
        results, self.roles = _forward(self.job, self.size, arrays, self.numbers)
        return results

    def backward(self, saved: Sequence[Tensor], needed: Sequence[bool], *grads: Tensor) -> Sequence[Tensor | None]:
        """Takes a gradient for each array that was written, and gives one for each array."""
        job, roles = self.job, self.roles
        assert roles
        if not roles.unchanged():
            raise RuntimeError(f"a value that {job.kernel!r} reads from outside has changed since it was launched")
        # Autograd has no gradient for an array of integers.
        incoming = {at: each for at, each in zip(roles.written, grads, strict=True) if each is not None}
        wanted = [at for at, is_needed in enumerate(needed) if is_needed]
        arguments = self.size, [*saved], self.numbers, [*incoming.values()], [*incoming], wanted
        if torch.is_grad_enabled() or not is_plain(*saved, *incoming.values()):
            if is_traced() and job not in _compiled:
                _compiled.append(job)
            found = iter(_adjoint(_enrol(job), *arguments))
        else:
            found = iter(_backward(job, roles, *arguments))
        return [next(found) if is_needed else None for is_needed in needed]


class _Second(Derivative):
    def backward(self, saved: Sequence[Tensor], needed: Sequence[bool], *grads: Tensor) -> Sequence[Tensor | None]:
        raise NotImplementedError("fetchadd.torch.launch has first derivatives only")


_launch = define(
    f"_launch({_ARGUMENTS}) -> Tensor[]",
    lambda key, *args: _forward(_jobs[key], *args)[0],
    lambda key, *args: [args[1][at].new_empty(args[1][at].shape) for at in _roles(_jobs[key], *args).written],
    lambda key, size, arrays, numbers: _Launch(_jobs[key], size, numbers, _roles(_jobs[key], size, arrays, numbers)),
)
_adjoint = define(
    f"_launch_backward({_ARGUMENTS}, Tensor[] grads, int[] of, int[] to) -> Tensor[]",
    lambda key, *args: _backward(_jobs[key], _roles(_jobs[key], *args[:3]), *args),
    lambda *args: [args[2][at].new_empty(args[2][at].shape) for at in args[-1]],
    _Second,
)
