"""One JAX primitive for everything: a Python function that XLA calls on its own buffers and stream."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from fetchadd._arrays.jax import ADAPTER
from fetchadd._arrays.views import AnyArray, DeviceArray, HostArray, restrided, sliced
from fetchadd._interop.jax import ffi
from fetchadd._kernel.site import Site
from fetchadd._model.dtypes import as_dtype

_DRIVERS = {"cpu": None, "cuda": "cuda", "rocm": "hip"}


@dataclass(frozen=True, eq=False)
class Callback:
    name: str
    work: ffi.Work
    results: tuple[Any, ...]  # each has a shape and a dtype
    aliases: dict[int, int]  # an input, and the output that starts as its copy
    batched: Callable[..., Sequence[Any]] | None = None  # takes the size, inputs and axes; its results' axes are first

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *inputs: object) -> list[Any]:
        return _PRIMITIVE.bind(*inputs, callback=self)  # type: ignore[no-any-return]


def _lower(context: mlir.LoweringRuleContext, *inputs: object, callback: Callback) -> Any:
    work, number = partial(callback.work), int.from_bytes(os.urandom(7))
    ffi.WORK[number] = work
    context.module_context.add_host_callback(work)  # which XLA keeps alive for as long as it may run, but never calls
    lowering = jax.ffi.ffi_lowering("fetchadd", operand_output_aliases=callback.aliases)
    return lowering(context, *inputs, work=np.int64(number))


def _item(array: AnyArray, at: int) -> AnyArray:
    return restrided(sliced(array, [slice(at, at + 1)]), array.shape[1:], array.strides[1:])


def _batch(inputs: Sequence[Any], axes: Sequence[int | None], callback: Callback) -> tuple[Sequence[Any], list[int]]:
    size = next(each.shape[axis] for each, axis in zip(inputs, axes, strict=True) if axis is not None)
    if callback.batched and (results := callback.batched(size, inputs, axes)):
        return results, [0] * len(results)
    moved = [at for at, axis in enumerate(axes) if axis is not None or at in callback.aliases]

    def work(inputs: list[AnyArray], outputs: list[AnyArray]) -> None:
        for k in range(size):
            own = [_item(each, k) if at in moved else each for at, each in enumerate(inputs)]
            callback.work(own, [_item(each, k) for each in outputs])

    layouts = tuple(jax.ShapeDtypeStruct((size, *each.shape), each.dtype) for each in callback.results)
    whole = [leading(each, axes[at], size) if at in moved else each for at, each in enumerate(inputs)]
    return replace(callback, work=work, results=layouts, batched=None)(*whole), [0] * len(layouts)


def leading(array: jax.Array | HostArray, axis: int | None, size: int) -> Any:
    """Moves the batch to the first axis, or makes one there."""
    space: Any = jnp if isinstance(array, jax.Array) else np
    return space.broadcast_to(array, (size, *array.shape)) if axis is None else space.moveaxis(array, axis, 0)


def _no_derivative(*_: object, callback: Callback) -> None:
    raise NotImplementedError("fetchadd.jax.launch has first derivatives only, in reverse mode")


_PRIMITIVE = Primitive("fetchadd")
_PRIMITIVE.multiple_results = True
_PRIMITIVE.def_abstract_eval(lambda *_, callback: [jax.core.ShapedArray(e.shape, e.dtype) for e in callback.results])
_PRIMITIVE.def_impl(lambda *inputs, callback: _run_eagerly(callback, inputs))
batching.primitive_batchers[_PRIMITIVE] = _batch
ad.primitive_jvps[_PRIMITIVE] = _no_derivative
_HANDLERS = {platform: ffi.handler(driver) for platform, driver in _DRIVERS.items()}
for _platform, _handler in _HANDLERS.items():
    mlir.register_lowering(_PRIMITIVE, _lower, _platform)
    _name = {"cuda": "CUDA", "rocm": "ROCM"}.get(_platform, _platform)
    jax.ffi.register_ffi_target("fetchadd", jax.ffi.pycapsule(_handler), _name)


def _run_eagerly(callback: Callback, inputs: Sequence[Any]) -> list[Any]:
    """Outside `jit`, where compiling each call with XLA would take far longer than making it."""
    like = next((each for each in inputs if isinstance(each, jax.Array)), None)
    if like is not None and next(iter(like.devices())).platform != "cpu":
        return run_on_gpu(callback, inputs, like)
    arrays: list[Any] = [*map(np.asarray, inputs)]
    outputs: list[Any] = [np.empty(each.shape, each.dtype) for each in callback.results]
    for source, result in callback.aliases.items():
        arrays[source] = outputs[result] = arrays[source].copy()
    callback.work(arrays, outputs)
    return [jax.device_put(each, None if like is None else next(iter(like.devices()))) for each in outputs]


def run_on_gpu(callback: Callback, inputs: Sequence[jax.Array | HostArray], like: jax.Array) -> list[jax.Array]:
    """Does the work in new arrays of JAX's, which are ready when it returns."""
    resident = [ADAPTER.from_host(like, each) if isinstance(each, np.ndarray) else each for each in inputs]
    results = [ADAPTER.empty(like, each.shape, as_dtype(each.dtype)) for each in callback.results]
    arrays: list[AnyArray] = [*map(ADAPTER.view, resident)]
    outputs: list[AnyArray] = [replace(cast(DeviceArray, ADAPTER.view(each)), writable=True) for each in results]
    site = Site.of(ADAPTER.view(like))
    for source, result in callback.aliases.items():
        arrays[source] = site.copy(arrays[source], outputs[result])
    callback.work(arrays, outputs)
    assert site.queue
    site.queue.settle()
    return results
