"""Batches and gradients in JAX, `fetchadd.jax.launch`, and the handler that XLA calls."""

import ctypes

import numpy as np
import pytest

import fetchadd as fa
from benchmarks.splatting import splat
from tests.standins.arrays import Resident
from tests.support import tools
from tests.support.programs import kernel_of

jax, launch = tools.module("jax"), tools.module("fetchadd.jax").launch
ffi, callbacks = (tools.module(f"fetchadd._interop.jax.{each}") for each in ("ffi", "callbacks"))
jnp, RANDOM = jax.numpy, np.random.default_rng(0)


def random(*shape):
    return jnp.asarray(RANDOM.random(shape), jnp.float32)


def close(a, b):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-5), a, b)


@pytest.mark.parametrize("axes", [(0, 0, 0), (None, 0, None), (None, None, -1), (1, None, None)])
@pytest.mark.parametrize(
    ("call", "index", "values"),
    [
        (lambda t, i, v: fa.index_add(t, i, v), (5,), (5, 4)),
        (lambda t, i, v: fa.index_add(t[0], i, v), (5,), (5,)),
        (lambda t, i, v: fa.index_add(t, i, v, 1, mode="drop"), (2, 5), (5,)),
        (lambda t, i, v: fa.index_reduce(t, (i, [0, 1, 2, 3, 0]), v, "mean"), (5,), ()),
        (lambda t, i, v: fa.index_add(t, (slice(1, None), i), v), (5,), (5,)),
        (lambda t, i, v: fa.scatter_reduce(t, i, v, "max", -1), (2, 5), (3, 6)),
        (lambda t, i, v: fa.scatter_add(t, i, v), (5, 2), ()),
    ],
)
def test_vmap(call, index, values, axes):
    batches = random(6, 3, 4), jnp.asarray(RANDOM.integers(-3, 3, (6, *index))), random(6, *values)
    items = [[each[0 if axis is None else k] for each, axis in zip(batches, axes, strict=True)] for k in range(6)]
    given = [e[0] if axis is None else jnp.moveaxis(e, 0, axis) for e, axis in zip(batches, axes, strict=True)]
    close(jax.jit(jax.vmap(call, axes))(*given), jnp.stack([call(*each) for each in items]))


@pytest.mark.parametrize(("include_self", "mode"), [(True, "raise"), (False, "drop")])
@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
@pytest.mark.parametrize("name", ["index_reduce", "scatter_reduce"])
def test_gradients_are_those_in_pytorch(name, reduce, include_self, mode):
    torch, operators = tools.module("torch"), tools.module("fetchadd.torch")
    target, values, index = np.float32([1, 2, 3, 9]), np.float32([1, 1, 5, 3, 3, 7]), np.array([0, 0, 0, 2, 2, -1])
    options = {"reduce": reduce, "include_self": include_self, "mode": mode}
    tensors = torch.tensor(target), torch.tensor(values)
    expected = torch.func.jacrev(lambda t, v: getattr(operators, name)(t, index, v, **options), (0, 1))(*tensors)
    for transform in (jax.jacrev, jax.jacfwd):
        found = jax.jit(transform(lambda t, v: getattr(fa, name)(t, index, v, **options), (0, 1)))(target, values)
        close(found, tuple(each.numpy() for each in expected))


def test_no_callback_is_left():
    text = jax.jit(fa.index_add).lower(random(3), jnp.arange(3), random(3)).as_text()
    assert "custom_call @fetchadd" in text and "output_operand_alias" in text and "callback" not in text


def by_operators(image, points, colours):
    cell = points.astype(int)
    for corner in np.ndindex(2, 2):
        weight = (1 - abs(points - cell - np.array(corner))).prod(1, keepdims=True)
        image = image.at[tuple((cell + np.array(corner)).T)].add(weight * colours)
    return image


@pytest.mark.parametrize("outer", [jax.jit, lambda f: f])
def test_launch(outer):
    arguments, colours = (random(9, 9, 3), random(40, 2) * 7, random(40, 3)), random(2, 40, 3)
    ours, theirs = (
        jax.value_and_grad(lambda *a, call=call: (call(*a) ** 2).sum(), (0, 1, 2))
        for call in (lambda *a: launch(splat, 40, *a), by_operators)
    )
    close(outer(ours)(*arguments), theirs(*arguments))
    close(*(outer(jax.vmap(each, (None, None, 0)))(*arguments[:2], colours) for each in (ours, theirs)))


def test_launch_with_traced_numbers_and_several_results():
    kernel = kernel_of(
        "x, y, count, scale, n", "for t in range(n):\n    x[i] *= scale * y[i]\nfa.atomic.add(count, 0, 1)"
    )

    def loss(x, scale, n):
        x, count = launch(kernel, 3, x, x, jnp.zeros(1, int), scale, n=n)
        return x.sum() * count[0]

    x = random(3)
    close(jax.jit(jax.grad(loss, (0, 1)))(x, 2.0, 2), (36 * x**2, 12 * (x**3).sum()))


def test_complex_gradients():
    kernel, z = kernel_of("out, z", "out[i] = z[i] * z[i] * 2j"), random(3) * (1 + 2j)
    close(
        *(
            jax.grad(lambda z, f=f: f(z).real.sum())(z)
            for f in (lambda z: launch(kernel, 3, z, z), lambda z: z * z * 2j)
        )
    )


def test_an_error_reaches_the_caller():
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"IndexError.*index 3"):
        jax.jit(lambda x: launch(kernel_of("x", "x[i] = 1"), 4, x))(random(3)).block_until_ready()


def test_the_structures_match_the_header(tmp_path):
    checks = []
    for kind in (each for each in vars(ffi).values() if isinstance(each, type) and hasattr(each, "_fields_")):
        spelt = f"XLA_FFI_{kind.__name__}"
        if kind is ffi.Base:  # whose name differs between releases
            spelt = "__typeof__(((XLA_FFI_Metadata_Extension *)0)->extension_base)"
        for name in (name for name, _ in kind._fields_ if "unused" not in name):
            checks.append(f'_Static_assert(offsetof({spelt}, {name}) == {getattr(kind, name).offset}, "");')
    (source := tmp_path / "check.c").write_text("\n".join(['#include "xla/ffi/api/c_api.h"', *checks]))
    tools.run("gcc", "-fsyntax-only", "-I", jax.ffi.include_dir(), source)
    assert len(checks) > 50


@pytest.mark.parametrize(
    "call", [lambda x: fa.index_add(x, [0, 0, 2], x), lambda x: fa.histogram(x, 3, (0, 9), weights=x)[0]]
)
def test_a_call_on_a_gpu_uses_the_buffers_and_stream_that_it_is_given(driver, call):
    x, stream = np.float32([1, 2, 7]), driver.new_stream()
    equation = jax.make_jaxpr(call)(x).eqns[-1].params["call_jaxpr"].eqns[-1]
    callback, kept = equation.params["callback"], []

    def arguments(arrays):
        shapes = [(ctypes.c_int64 * each.host.ndim)(*each.host.shape) for each in arrays]
        buffers = [ffi.Buffer(0, None, 11, e.address, len(dims), dims) for e, dims in zip(arrays, shapes, strict=True)]
        kept.append(table := (ctypes.POINTER(ffi.Buffer) * len(arrays))(*map(ctypes.pointer, buffers)))
        return ffi.Args(0, None, len(arrays), None, table)

    def fail(address):
        kept.append(errors.append(ffi.Error.from_address(address).message))

    inputs, errors = [Resident(driver, x) for _ in equation.invars], []
    outputs = (
        [inputs[0]] if callback.aliases else [Resident(driver, np.zeros(e.shape, e.dtype)) for e in callback.results]
    )
    api = ffi.Api(
        XLA_FFI_Stream_Get=ffi._FUNCTION(lambda at: setattr(ffi.Stream.from_address(at), "stream", stream)),
        XLA_FFI_DeviceOrdinal_Get=ffi._FUNCTION(lambda at: None),
        XLA_FFI_Error_Create=ffi._FUNCTION(fail),
    )
    ffi.WORK[1] = callback.work
    attrs = ffi.Attrs(
        0, None, 1, None, None, ctypes.pointer(ctypes.pointer(ffi.Scalar(5, ctypes.pointer(ctypes.c_int64(1)))))
    )
    frame = ffi.Frame(0, None, ctypes.pointer(api), None, 3, arguments(inputs), arguments(outputs), attrs)
    callbacks._HANDLERS["rocm" if driver.END else "cuda"](ctypes.addressof(frame))
    assert not errors and (outputs[0].get() == call(x.copy())).all()


def test_a_call_outlives_its_function():
    for _ in range(5):
        x = jax.jit(lambda x: fa.index_add(jnp.linalg.matrix_power(x, 9), [0], 1.0))(jnp.eye(400))
        jax.clear_caches()
        assert x[0, 0] == 2


def test_propagate():
    batched = jax.jit(jax.vmap(lambda x: fa.propagate(x, jnp.arange(3), jnp.array([0, 0, 1]))))
    assert batched(jnp.array([[0.25, 0.5, 4.5]])).tolist() == [[0.75, 4.5, 0]]
