"""Kernels as functions of JAX arrays. The library's own calls take those as they are."""

from typing import Any

from fetchadd._kernel.kernel import Kernel

try:
    from fetchadd._interop.jax import launches
except ImportError as error:
    raise ImportError("fetchadd.jax needs JAX; install it with: pip install 'fetchadd[jax]'") from error

__all__ = ["launch"]


def launch(kernel: Kernel, size: int | tuple[int, ...], /, *args: object, **options: object) -> Any:
    """`kernel.launch` on copies of the arrays that it writes. Returns those: one array, or a tuple in argument order.

    It works under `jit`, `vmap` and `grad`, and is differentiable, once, in every float array.
    """
    results = launches.launch(kernel, size, args, options)
    return results[0] if len(results) == 1 else tuple(results)
