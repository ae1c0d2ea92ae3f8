"""The other ways to add values at indices. Each updates its own target in place, with nothing converted while timed."""

from typing import Any

import jax
import numba
import numpy as np
import torch

from benchmarks.timing import Contestant

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")
_jax_add = jax.jit(lambda out, index, values: out.at[index].add(values), donate_argnums=0)


@numba.njit
def _serial_add(out: Any, index: Any, values: Any) -> Any:
    for i in range(len(index)):
        out[index[i]] += values[i]
    return out


def in_jax(function: Any, target: Any, *inputs: Any) -> Contestant:
    """`function` must donate its first argument."""
    state, on_device = [jax.numpy.array(target)], [jax.numpy.asarray(each) for each in inputs]

    def run() -> Any:
        state[0] = function(state[0], *on_device).block_until_ready()
        return state[0]

    return run


def adders(slots: int, index: Any, values: Any) -> dict[str, Contestant]:
    first, second, third, fourth = (np.zeros(slots, values.dtype) for _ in range(4))
    one, other, torch_index, torch_values = map(torch.from_numpy, (third, fourth, index, values))

    def with_numpy() -> Any:
        np.add.at(first, index, values)
        return first

    return {
        "NumPy": with_numpy,
        "Numba": lambda: _serial_add(second, index, values),
        "torch scatter_add_": lambda: one.scatter_add_(0, torch_index, torch_values),
        "torch index_add_": lambda: other.index_add_(0, torch_index, torch_values),
        "JAX": in_jax(_jax_add, first, index, values),
    }
