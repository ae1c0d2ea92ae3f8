"""Every private name of PyTorch's that fetchadd relies on. Trying a new version of PyTorch starts here."""

import sys
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function as enable_single_level_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction as SingleLevelFunction
from torch.utils import _python_dispatch

__all__ = ["SingleLevelFunction", "enable_single_level_function"]
F = TypeVar("F", bound=Callable[..., object])

LIBRARY: str = torch._C.__file__  # which is linked to all the others
AFTER_AUTOGRAD = torch._C._after_autograd_keyset
below_autograd = torch._C._AutoDispatchBelowAutograd
dispatch_modes = torch._C._len_torch_dispatch_stack
function_modes = torch._C._len_torch_function_stack
is_deterministic = torch._C._get_deterministic_algorithms
is_forward_mode_enabled = torch._C._is_fwd_grad_enabled
set_forward_mode_enabled = forward_ad._set_fwd_grad_enabled
is_jit_tracing = torch._C._is_tracing
is_wrapped_by_transform = torch._C._functorch.is_functorch_wrapped_tensor
are_transforms_active = torch._C._are_functorch_transforms_active
increment_versions = torch._C._increment_version
without_dynamo = torch._disable_dynamo


def current_stream() -> Callable[[int], int]:
    """Gives what PyTorch's own compiler uses. The public `current_stream` costs more than all the rest of a launch."""
    function: Callable[[int], int] = torch._C._cuda_getCurrentRawStream
    return function


def has_dual_level() -> bool:
    return bool(forward_ad._current_level >= 0)


def is_transformed() -> bool:
    """Tells whether forward mode or a transform of `torch.func` is under way."""
    return bool(forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active())


def is_traced() -> bool:
    """Tells whether `torch.jit.trace` or `make_fx` is recording. Neither looks on while an operator runs."""
    if not _python_dispatch._is_in_torch_dispatch_mode:
        return bool(is_jit_tracing())
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return bool(is_jit_tracing() or (proxies and proxies.get_proxy_mode() is not None))


def base_of(tensor: Tensor) -> Tensor | None:
    return tensor._base


def example_size(size: torch.SymInt) -> int | None:
    hint: int | None = size.node.hint
    return hint


def has_constant_result(function: F) -> F:
    """Does what `torch.compiler.assume_constant_result` does, without the second that importing the compiler takes."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def break_graph(reason: str) -> None:
    torch._dynamo.graph_break(msg=reason)
