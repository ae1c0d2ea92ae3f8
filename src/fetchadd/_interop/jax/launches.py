"""Any kernel as a function of JAX arrays, with its derived backward pass."""

from collections.abc import Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from fetchadd._arrays.views import AnyArray, DeviceArray
from fetchadd._interop.jax.callbacks import Callback
from fetchadd._interop.jobs import Job, take_apart, with_own_constants
from fetchadd._kernel.kernel import Kernel
from fetchadd._kernel.launcher import Size
from fetchadd._kernel.site import Site
from fetchadd._plan.tracing import placeholder


def _is_array(value: object) -> bool:
    return isinstance(value, jax.Array)


def _copy(array: AnyArray) -> AnyArray:
    return Site.of(array).copy(array) if isinstance(array, DeviceArray) else array.copy()


def launch(kernel: Kernel, size: Size, args: Sequence[Any], keywords: dict[str, Any]) -> list[Any]:
    if any(isinstance(each, jax.core.Tracer) for each in jax.tree.leaves(size)):
        raise TypeError("the size of a launch must be known while tracing; take it from a shape, or make it static")
    layout, arrays, _ = take_apart(args, keywords, _is_array, False)
    job, rank = Job(kernel, with_own_constants(layout)), len(size) if isinstance(size, tuple | list) else 1
    layouts = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in arrays]
    roles = job.roles(rank, [placeholder(each.shape, each.dtype) for each in arrays], ())
    written = roles.written
    inexact = [at for at in written if jnp.issubdtype(arrays[at].dtype, jnp.inexact)]

    def work(inputs: list[Any], outputs: list[Any]) -> None:
        own = dict(zip(written, outputs, strict=True))
        job.forward(size, [own.get(at, each) for at, each in enumerate(inputs)], ())

    forward = Callback(
        repr(kernel), work, tuple(layouts[at] for at in written), {at: k for k, at in enumerate(written)}
    )

    def there(*primals: jax.custom_derivatives.CustomVJPPrimal) -> tuple[list[Any], Any]:
        values = [each.value for each in primals]
        return forward(*values), (values, {at: () for at, each in enumerate(primals) if each.perturbed})

    def back(saved: tuple[list[jax.Array], Collection[int]], cotangents: Sequence[jax.Array]) -> tuple[Any, ...]:
        values, wanted = saved
        given = {at: e for at, e in zip(written, cotangents, strict=True) if at in inexact and _is_given(e)}
        if not given:
            return (None,) * len(values)
        used = [*given]
        places = [*given, *(at for at in wanted if at not in given and jnp.issubdtype(layouts[at].dtype, jnp.inexact))]

        def work(inputs: list[Any], outputs: list[Any]) -> None:
            job.backward(size, inputs[: len(layouts)], (), dict(zip(places, outputs, strict=True)), roles, used, _copy)

        # JAX's cotangent of a complex number is the conjugate of the gradients of its parts.
        starts = [jnp.conj(given[at]) if at in given else jnp.zeros_like(values[at]) for at in places]
        aliases = {len(values) + k: k for k in range(len(places))}
        backward = Callback(f"backward of {kernel!r}", work, tuple(layouts[at] for at in places), aliases)
        found = dict(zip(places, backward(*values, *starts), strict=True))
        return tuple(jnp.conj(found[at]) if at in found else None for at in range(len(values)))

    call = jax.custom_vjp(lambda *values: forward(*values))
    call.defvjp(there, back, symbolic_zeros=True)
    return call(*arrays)  # type: ignore[no-any-return]


def _is_given(cotangent: object) -> bool:
    return not isinstance(cotangent, jax.custom_derivatives.SymbolicZero)
