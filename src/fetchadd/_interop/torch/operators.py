"""Defines an operator that works under autograd, `torch.func` and `torch.compile` alike."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.autograd.function import FunctionCtx

from fetchadd._arrays import torch_internals as internals
from fetchadd._arrays.torch import PLAIN, has_tangent

Dims = Sequence[Any]  # under `torch.vmap`: the batch's axis in each argument, or None, or a list of those
_LIBRARY = torch.library.Library("fetchadd", "FRAGMENT")
_DIRECT: dict[Any, tuple[Callable[..., Any], Callable[..., "Derivative"]]] = {}


def is_plain(*tensors: Any) -> bool:
    """Tells whether nothing traces or transforms a call on these, so that it can skip the dispatcher."""
    if torch.compiler.is_compiling() or internals.is_transformed() or internals.dispatch_modes():
        return False
    for each in tensors:
        if type(each) not in PLAIN or not each.is_cpu:
            return False
    return not (internals.is_jit_tracing() or internals.function_modes())


class BatchInfo(Protocol):
    """What `torch.vmap` tells an operator's rule."""

    batch_size: int


class Derivative:
    """The derivative of one call, made from the operator's arguments. Its `tensors` are those among them, in order."""

    wants_zeros = True  # for the gradient of a result that was not used, rather than None

    def __init__(self, *args: object, **keywords: object) -> None:
        pass

    def saved(self, tensors: Sequence[Tensor], outputs: Sequence[Tensor]) -> Sequence[Tensor | None]:
        """Picks what autograd is to keep. What is saved cannot be changed in place afterwards."""
        return tensors

    def backward(self, saved: Sequence[Tensor], needed: Sequence[bool], *grads: Tensor) -> Sequence[Tensor | None]:
        raise NotImplementedError("this operation of fetchadd has no gradient")

    def forward(self, saved: Sequence[Tensor], *tangents: Tensor) -> Any:
        raise NotImplementedError("this operation of fetchadd has no forward-mode gradient; use backward")


class Differentiated(internals.SingleLevelFunction):  # type: ignore[misc]
    """As for PyTorch's own operators, each level of `torch.func` gets here in turn, through the dispatcher."""

    @staticmethod
    def forward(ctx: FunctionCtx, below: Callable[[], Any], derivative: Derivative, *tensors: Tensor) -> Any:
        output = below()
        outputs = tuple(output) if isinstance(output, list | tuple) else (output,)
        ctx.derivative = derivative
        ctx.set_materialize_grads(derivative.wants_zeros)
        ctx.save_for_backward(*(saved := derivative.saved(tensors, outputs)))
        ctx.save_for_forward(*saved)
        return outputs if isinstance(output, list | tuple) else output

    @staticmethod
    def backward(ctx: FunctionCtx, *grads: Tensor) -> tuple[Any, ...]:
        if all(each is None for each in grads):
            return (None,) * len(ctx.needs_input_grad)
        return None, None, *ctx.derivative.backward(ctx.saved_tensors, ctx.needs_input_grad[2:], *grads)

    @staticmethod
    def jvp(ctx: FunctionCtx, _below: None, _derivative: None, *tangents: Tensor) -> Any:
        with internals.set_forward_mode_enabled(True):  # for the levels outside this one
            saved = [None if each is None else forward_ad.unpack_dual(each).primal for each in ctx.saved_tensors]
            return ctx.derivative.forward(saved, *tangents)


def define(
    schema: str,
    run: Callable[..., Any],
    fake: Callable[..., Any],
    derivative: Callable[..., Derivative] = Derivative,
    batched: Callable[..., Any] | None = None,
) -> Any:
    """`batched` is as for `torch.library.register_vmap`. With none, a batch is done one by one."""
    name = schema.partition("(")[0]

    def differentiate(keys: torch.DispatchKeySet, *args: object, **keywords: object) -> Any:
        """In place of the one from `register_autograd`, which drops forward-mode tangents without a word."""
        backward, forward = torch.is_grad_enabled(), internals.is_forward_mode_enabled()

        def below() -> Any:
            with torch.set_grad_enabled(backward), internals.set_forward_mode_enabled(forward):
                with internals.below_autograd():
                    return operator.redispatch(keys & internals.AFTER_AUTOGRAD, *args, **keywords)

        tensors = [e for each in args for e in (each if isinstance(each, list) else [each]) if isinstance(e, Tensor)]
        dual = internals.has_dual_level() and any(map(has_tangent, tensors))
        if not (dual or (backward and any(each.requires_grad for each in tensors))):
            return below()
        with internals.enable_single_level_function():
            return Differentiated.apply(below, derivative(*args, **keywords), *tensors)

    def below_autograd(*args: object, **keywords: object) -> Any:
        with torch.no_grad(), internals.set_forward_mode_enabled(False):
            return run(*args, **keywords)

    def one_by_one(info: BatchInfo, dims: Dims, *args: object, **keywords: object) -> Any:
        def item(value: Any, dim: Any, at: int) -> Any:
            if isinstance(dim, list | tuple):
                return [item(*each, at) for each in zip(value, dim, strict=True)]
            return value if dim is None else value.select(dim, at)

        results = [operator(*item(args, dims, at), **keywords) for at in range(info.batch_size)]
        if isinstance(results[0], Tensor):
            return torch.stack(results), 0
        return type(results[0])(map(torch.stack, zip(*results, strict=True))), 0

    _LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    _LIBRARY.impl(name, internals.without_dynamo(below_autograd), "CompositeExplicitAutograd")
    _LIBRARY.impl(name, differentiate, "Autograd", with_keyset=True)
    torch.library.register_fake(f"fetchadd::{name}", fake, lib=_LIBRARY)
    torch.library.register_vmap(f"fetchadd::{name}", batched or one_by_one, lib=_LIBRARY)
    operator = getattr(torch.ops.fetchadd, name).default
    _DIRECT[operator] = run, derivative
    return operator


def call(operator: Callable[..., Any], *args: object) -> Any:
    """Calls an operator. Plain tensors skip the dispatcher, whose trips through Python are most of a small call."""
    tensors = [each for each in args if isinstance(each, Tensor)]
    if not is_plain(*tensors):
        return operator(*args)
    run, derivative = _DIRECT[operator]
    if torch.is_grad_enabled() and True in [each.requires_grad for each in tensors]:
        return Differentiated.apply(partial(run, *args), derivative(*args), *tensors)
    return run(*args)


def leading(value: Tensor, dim: int | None, size: int) -> Tensor:
    """Moves the batch to the first axis, or makes one there."""
    return value.expand(size, *value.shape) if dim is None else value.movedim(dim, 0)
