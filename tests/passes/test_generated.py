"""Generated kernels go through each optimisation, forced on, and give what plain Python gives."""

import copy
import zlib

import numpy as np
import pytest

import fetchadd as fa
from tests.kernel.test_backward import assert_gradients
from tests.support import mixed_kernels, tools
from tests.support.optimisations import ON_CPU, ON_GPU
from tests.support.oracle import under_numpy
from tests.support.programs import define
from tests.support.values import assert_same

WIDTH = 16  # of a launch over rows
# How a kernel finds its `i`, and the size of the launch that covers `n` of those.
LAUNCHES = {
    "flat": ("work(fa.global_id(), {})", lambda n: n),
    "rows": (f"work(fa.global_id(0) * {WIDTH} + fa.global_id(1), {{}})", lambda n: (n // WIDTH, WIDTH)),
    "divided": (f"work(fa.global_id() // {WIDTH} * {WIDTH} + fa.global_id() % {WIDTH}, {{}})", lambda n: n),
    "striding": ("for i in range(fa.global_id(), len(index), fa.global_size()):\n        work(i, {})", lambda n: 64),
}


def seeds(name, count):
    """Each optimisation has kernels of its own, since compiled code is shared by those that read alike."""
    first = zlib.crc32(name.encode())
    return range(first, first + count * (8 if tools.FULL else 1))


def assert_like_python(optimisation, seed, device):
    call, size_for = LAUNCHES[optimisation.launch]
    source = mixed_kernels.source(seed, optimisation.kinds, optimisation.first)
    source += f"\ndef example({mixed_kernels.PARAMETERS}):\n    {call.format(mixed_kernels.PARAMETERS)}\n"
    width = optimisation.widths[seed % len(optimisation.widths)]
    found = mixed_kernels.arguments(seed, optimisation.size, width)
    function, size, expected = define(source)["example"], size_for(optimisation.size), copy.deepcopy(found)
    under_numpy(function, size, **expected)
    fa.kernel(function).launch(size, **found, device=device)
    for arrays in (found, expected):  # tickets may be handed out in any order
        arrays["ranks"] = np.sort(arrays["ranks"] * mixed_kernels.SLOTS + arrays["index"] % mixed_kernels.SLOTS)
    for name in found:
        assert_same(found[name] + 0, expected[name] + 0, f"{name}, with rows of {width}, of\n{source}")


def assert_all_like_python(monkeypatch, name, optimisation, device):
    effects, optimised = optimisation.force_on(monkeypatch, device), 0
    for seed in (chosen := seeds(name, optimisation.kernels)):
        effects.clear()
        assert_like_python(optimisation, seed, device)
        optimised += bool(effects)
    assert optimised > len(chosen) // 2


@pytest.mark.parametrize("name", ON_CPU)
def test_on_the_cpu(monkeypatch, name):
    assert_all_like_python(monkeypatch, name, ON_CPU[name], fa.device("cpu"))


@pytest.mark.parametrize("name", ON_GPU)
@pytest.mark.sampled(2, hip=3)
def test_on_a_gpu(monkeypatch, gpu, name):
    assert_all_like_python(monkeypatch, name, ON_GPU[name], gpu)


@pytest.mark.parametrize("name", ["vector lanes", "batches", "private copies", "partitioning", "direct updates"])
@pytest.mark.slow
def test_gradients_agree_with_finite_differences(monkeypatch, name):
    effects = ON_CPU[name].force_on(monkeypatch, fa.device("cpu"))
    for seed in seeds(name, 12 if name == "vector lanes" else 3):
        draw = np.random.default_rng(seed)
        data = {each: draw.uniform(-1, 1, 9 if each in ("w", "sums") else 96) for each in ("a", "b", "w", "sums")}
        assert_gradients(mixed_kernels.smooth_body(seed), size=96, data=data | {"index": draw.integers(0, 9, 96)})
    assert effects
