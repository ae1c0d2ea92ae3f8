"""Arguments with parts, functions as arguments, and arguments by name."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
import pytest

import fetchadd as fa
from tests.support import tools
from tests.support.oracle import assert_agrees, function_of, under_numpy
from tests.support.programs import kernel_of


class Limits(NamedTuple):
    low: float
    high: float = 2.0

    def clamp(self, x):
        return min(max(x, self.low), self.high)


@dataclasses.dataclass
class World:
    x: Any
    limits: Limits
    gravity: tuple = (0.0, -1.0)
    turn: complex = 1j
    mode: str = "fall"

    @property
    def span(self):
        return self.limits.high - self.limits.low


@pytest.mark.sampled(2)
def test_dataclasses_and_named_tuples(device):
    body = function_of(
        "world",
        """
        low, high = world.limits
        if world.mode == "fall":
            world.x[i] += np.array(world.gravity) * world.span * world.turn.imag
        world.x[i, 0] = Limits(low, high=high + i).clamp(world.x[i, 0])
        """,
        Limits=Limits,
    )
    kernel = fa.kernel(body)
    for low in (0.5, 1.5):
        found, expected = (World(np.arange(8.0).reshape(4, 2), Limits(low)) for _ in range(2))
        under_numpy(body, 4, expected)
        kernel.launch(4, found, device=device)
        assert found.x.tolist() == expected.x.tolist()
    assert len(kernel._by_form) == 1


def test_a_named_tuple_still_serves_as_an_array():
    out = np.zeros(2)
    kernel_of("out, p", "out[i] = p[i] + p.shape[0] + len(p)").launch(2, out, Limits(1.0))
    assert out.tolist() == [5, 6]


def test_a_field_that_cannot_be_written_is_named():
    with pytest.raises(TypeError, match=r"'world\.gravity' is a tuple"):
        kernel_of("world", "world.gravity[0] = 1").launch(1, World(None, Limits(0)))


@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.sampled(2)
def test_record_arrays(aligned, device):
    kind = np.dtype([("id", "i1"), ("x", "f8", 3), ("z", "c8"), ("inner", [("mass", "f4")])], align=aligned)
    body = function_of(
        "p, q, total",
        """
        one = p[i]
        one["x"] += p["id"][i] * np.arange(3)
        p[i]["z"] = one["x"][2] + 1j
        p["inner"]["mass"][i] = len(p) + i
        q[i] = one
        fa.atomic.add(total["x"], 0, one["x"])
        """,
    )
    found, expected = ([np.zeros(n, kind) for n in (4, 4, 1)] for _ in range(2))
    found[0]["id"] = expected[0]["id"] = [3, 1, 4, 1]
    under_numpy(body, 4, *expected)
    fa.kernel(body).launch(4, *found, device=device)
    assert all((a == b).all() for a, b in zip(found, expected, strict=True))


def test_functions_as_arguments():
    kernel, out = kernel_of("out, f", "out[i] = f(i + 1.0)"), np.zeros(2)
    for function in (np.sqrt, lambda x: 3 * x, abs, *(lambda x, k=k: x + k for k in range(2))):
        kernel.launch(2, out, function)
        assert out.tolist() == [function(1.0), function(2.0)]


def test_a_helper_of_numba():
    numba = tools.module("numba")
    double = numba.njit(lambda x: 2 * x)
    out = np.zeros(2)
    fa.kernel(function_of("out, f", "out[i] = double(f(i))", double=double)).launch(2, out, double)
    assert out.tolist() == [0, 4]


def test_arguments_by_name():
    kernel, out = kernel_of("out, scale=2, shift=0", "out[i] = scale * i + shift"), np.zeros(2)
    kernel.launch(2, shift=5, out=out)
    assert out.tolist() == [5, 7]
    with pytest.raises(TypeError, match="unexpected keyword argument 'shfit'"):
        kernel.launch(2, out, shfit=1)


def test_complex_tensors_and_strided_arrays():
    torch = tools.module("torch")
    kernel, z = kernel_of("z, w", "fa.atomic.add(z, 1, w[i] * 1j)"), torch.zeros(2, dtype=torch.complex64)
    kernel.launch(2, z, np.array([1, 9, 2j, 9], ">c16")[::2])
    kernel.launch(2, z, [1, 1j])
    assert z.tolist() == [0, -3 + 2j] and z._version == 2


def test_global_ids_follow_the_launch(device):
    kernel = kernel_of("out", "out[fa.global_ids()] = sum(fa.global_ids())")
    for shape in ((2, 3), (2, 1, 2)):
        kernel.launch(shape, out := np.zeros(shape), device=device)
        assert (out == np.indices(shape).sum(0)).all()


def test_the_other_entries_take_structures():
    kernel = kernel_of(
        "world", "r, c = fa.global_ids()\nworld.x[0] = world.limits.low + r + c\nprint(r)", race_check=False
    )
    world = World(np.zeros((2, 2)), Limits(1.0))
    assert "world" in str(kernel.check((2, 2), world)[0])
    assert kernel.explain((2, 2), world) and kernel.compile(world, target="sm_90").assembly
    assert not world.x.any()


@pytest.mark.sampled(2)
def test_fastmath_keeps_nan_and_infinity(device):
    x, out = np.array([np.nan, np.inf, 1.0]), np.zeros((3, 3))
    body = "out[i] = x[i] - x[i], x[i] * 0 + 1, np.isnan(x[i] / x[i]) + np.exp(x[i]) / 4"
    kernel_of("out, x", body, fastmath=True).launch(3, out, x, device=device)
    np.testing.assert_allclose(out, [[np.nan] * 3, [np.nan, np.nan, np.inf], [0, 1, np.e / 4]])


def test_fastmath_fuses_but_never_in_an_exact_launch():
    body, x = "fa.atomic.add(out, 0, x[0] * x[0] - x[1])", np.array([1 + 2.0**-30, 1 + 2.0**-29])
    fast, plain = (kernel_of("out, x", body, fastmath=each) for each in (True, False))
    assert ["fma" in each.compile(x, x, target="sm_90").assembly for each in (fast, plain)] == [True, False]
    fast.launch(1, out := np.zeros(1), x, exact=True)
    assert out[0] == 0


def test_the_kernel_of_the_material_point_method(device):
    random = np.random.default_rng(0)
    body = """
    base = (x[i] / limits.low - 0.5).astype(int)
    f = x[i] / limits.low - base
    w = np.array([0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2])
    for a, b, c in np.ndindex(3, 3, 3):
        offset = np.array([a, b, c])
        weight = w[a, 0] * w[b, 1] * w[c, 2]
        node = tuple(base + offset)
        fa.atomic.add(momentum, node, weight * (v[i] + affine[i] @ ((offset - f) * limits.low)))
        fa.atomic.add(mass, node, weight)
    """
    grids = {"momentum": np.zeros((6, 6, 6, 3)), "mass": np.zeros((6, 6, 6))}
    particles = {"x": random.uniform(0.5, 2, (20, 3)), "v": random.random((20, 3)), "affine": random.random((20, 3, 3))}
    assert_agrees(body, 20, device, limits=Limits(0.5), **grids, **particles)


class Vector(NamedTuple):
    x: float
    y: float

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, factor):
        return Vector(factor * self.x, factor * self.y)

    def __neg__(self):
        return -1 * self

    def __abs__(self):
        return np.hypot(self.x, self.y)

    def __lt__(self, other):
        return abs(self) < abs(other)


def test_operators_of_a_named_tuple():
    body = "a = Vector(i, 2.0)\na += -(2 * b)\nout[i] = *a, abs(a), a < b"
    assert_agrees(body, 3, names={"Vector": Vector}, out=np.zeros((3, 4)), b=Vector(1.5, 1.0))


def test_an_attribute_that_hides_the_class_s():
    @dataclasses.dataclass
    class Settings:
        size: float
        scale = 1.0

        @functools.cached_property
        def half(self):
            return self.size / 2

    (settings := Settings(4.0)).scale = 3.0
    assert_agrees("out[i] = s.scale * s.half", 1, out=np.zeros(1), s=settings)


def test_a_packed_field_that_is_passed_twice_is_not_copied_twice():
    records = np.zeros(2, [("flag", "u1"), ("x", "f8")])
    with pytest.raises(ValueError, match="align"):
        kernel_of("a, b", "a[i]['x'] += 1; b[i]['x'] += 1").launch(2, records, records)
