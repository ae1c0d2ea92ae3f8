"""A kernel's own launch on tensors that need a gradient, which autograd records as an operation in place."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Protocol

import torch
from torch import Tensor
from torch.autograd.function import Function

from fetchadd._arrays.torch import has_tangent
from fetchadd._arrays.torch_internals import base_of
from fetchadd._errors import Error
from fetchadd._kernel.arguments import Arguments
from fetchadd._kernel.backward import BackwardPass
from fetchadd._kernel.site import Site


def record(arguments: Arguments, written: Sequence[str], differentiate: Callable[[], BackwardPass]) -> None:
    """Gives each float tensor that the launch is about to write its new history."""
    tensors = {name: each for name, each in arguments.given.items() if isinstance(each, Tensor)}
    for name, each in tensors.items():
        if has_tangent(each):
            raise NotImplementedError(f"'{name}' has a tangent, but kernels have no forward mode; use backward")
    outputs = [name for name in written if arguments.types[name].dtype.is_float]  # type: ignore[union-attr]
    for name in outputs:
        if name not in tensors:
            raise TypeError(
                f"'{name}' is no tensor, so no gradient could flow from it; make it one, or detach the rest"
            )
        base = base_of(tensors[name])
        base = tensors[name] if base is None else base
        if base.is_leaf and base.requires_grad:
            raise RuntimeError(
                f"'{name}' is a leaf that needs a gradient, or a view of one, so it cannot be changed in place; "
                "launch under torch.no_grad(), or on a clone"
            )
    if outputs:
        launch = _Recorded(arguments, tensors, outputs, differentiate)
        changing = {tensors[name].untyped_storage().data_ptr() for name in written if name in tensors}
        for name, token in zip(outputs, _Launch.apply(launch, changing, *tensors.values()), strict=True):
            _Overwritten.apply(tensors[name], token)


class _Recorded:
    """What a launch's backward pass needs, apart from the tensors that autograd keeps for it."""

    def __init__(
        self,
        arguments: Arguments,
        tensors: dict[str, Tensor],
        outputs: list[str],
        differentiate: Callable[[], BackwardPass],
    ) -> None:
        self.names, self.inputs, self.outputs = [*arguments.given], [*tensors], outputs
        self.layouts = {name: (each.shape, each.dtype, each.device) for name, each in tensors.items()}
        self.backward: BackwardPass | Exception
        try:
            self.backward = differentiate()
        except (Error, ValueError) as error:  # which matters only if a gradient is asked for
            self.backward, self.kept = copy(error), []
            return
        read = self.backward.reads({*outputs, *(name for name, each in tensors.items() if each.requires_grad)})
        self.kept = [name for name in tensors if name in read]
        # Nothing tells when another library's array has changed, so it is copied.
        site = Site.beside(self.backward.device, arguments.values)
        self.others = {
            name: site.copy(value) if name in read else value
            for name, value in arguments.by_name.items()
            if name not in tensors
        }

    def gradients(
        self, saved: Sequence[Tensor], needed: Sequence[bool], grads: Sequence[Tensor | None]
    ) -> list[Tensor | None]:
        """Takes a gradient for each output, and gives one for each input."""
        if isinstance(self.backward, Exception):
            raise self.backward
        wanted = [name for name, is_needed in zip(self.inputs, needed, strict=True) if is_needed]
        found = {
            name: grad.clone(memory_format=torch.contiguous_format)
            for name, grad in zip(self.outputs, grads, strict=True)
            if grad is not None
        }
        # An output that nothing used stays out if it can, since its zeros could meet an infinite derivative.
        unused = {*self.outputs} - self.backward.loaded
        found |= {name: self._new(name).zero_() for name in wanted if name not in found and name not in unused}
        values = self.others | {name: each.detach() for name, each in zip(self.kept, saved, strict=True)}
        given = [values[name] if name in values else self._new(name) for name in self.names]
        self.backward.run(Arguments(self.names, given), found)
        return [found.get(name) if name in wanted else None for name in self.inputs]

    def _new(self, name: str) -> Tensor:
        shape, dtype, device = self.layouts[name]
        return torch.empty(shape, dtype=dtype, device=device)


class _Context(Protocol):
    """The part of autograd's context that is used here."""

    launch: _Recorded
    is_view: bool
    needs_input_grad: tuple[bool, ...]
    saved_tensors: tuple[Tensor, ...]
    save_for_backward: Callable[..., None]
    set_materialize_grads: Callable[[bool], None]
    mark_dirty: Callable[[Tensor], None]


class _Launch(Function):  # type: ignore[misc]
    """Its results stand for the new values, since autograd lets no function change several views in place."""

    @staticmethod
    def forward(ctx: _Context, launch: _Recorded, changing: set[int], *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.launch, given = launch, dict(zip(launch.inputs, tensors, strict=True))
        kept = [given[name] for name in launch.kept]
        ctx.save_for_backward(*(e.clone() if e.untyped_storage().data_ptr() in changing else e for e in kept))
        ctx.set_materialize_grads(False)
        return tuple(given[name].new_zeros(()).expand(given[name].shape) for name in launch.outputs)

    @staticmethod
    def backward(ctx: _Context, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        if all(each is None for each in grads):
            return (None,) * len(ctx.needs_input_grad)
        if torch.is_grad_enabled():
            raise NotImplementedError("a kernel has first derivatives only, so it cannot take create_graph=True")
        return None, None, *ctx.launch.gradients(ctx.saved_tensors, ctx.needs_input_grad[2:], grads)


class _Overwritten(Function):  # type: ignore[misc]
    """Sends a tensor's gradient to the token that stands for its new value."""

    @staticmethod
    def forward(ctx: _Context, tensor: Tensor, token: Tensor) -> Tensor:
        ctx.is_view = base_of(tensor) is not None
        ctx.mark_dirty(tensor)
        ctx.set_materialize_grads(False)
        return tensor

    @staticmethod
    def backward(ctx: _Context, grad: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
        # Given None for a view, autograd would drop the gradient of the rest of its base too.
        return grad.new_zeros(()).expand(grad.shape) if ctx.is_view and grad is not None else None, grad
