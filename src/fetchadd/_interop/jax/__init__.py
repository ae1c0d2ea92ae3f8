"""The library and kernels under `jax.jit`, `jax.grad` and `jax.vmap`."""

from fetchadd._interop.jax.library import defer

__all__ = ["defer"]
