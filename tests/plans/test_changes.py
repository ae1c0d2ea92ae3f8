"""What may differ between two calls with the same key, which their plan must notice."""

from dataclasses import dataclass

import numpy as np
import pytest

import fetchadd as fa
from fetchadd._arrays import claims
from fetchadd._plan import cache
from tests.support import tools
from tests.support.programs import kernel_of


def test_defaults_that_change_in_place():
    torch, out = tools.module("torch"), np.zeros(3)

    @dataclass
    class Settings:
        scale: float = 1

    tensor, settings, numbers = torch.ones(4), Settings(1.0), [1.0]

    @fa.kernel
    def read(out, a=tensor, b=settings, c=numbers):
        out[0], out[1], out[2] = a[0], b.scale, c[0]

    for value in (1.0, 2.0, 3.0):
        tensor.data, settings.scale, numbers[0] = torch.full((4,), value), value, value
        read.launch(1, out)
        assert out.tolist() == [value] * 3


def test_a_size_that_the_kernel_itself_changes():
    kernel = kernel_of("left, records, step", "records['a'][i] += step\nfa.atomic.sub(left, (), step)")
    records, left = np.zeros(4, np.dtype([("pad", "u1"), ("a", "i8")])), np.array(4)
    for step in (0, 1):
        kernel.launch(left, left, records, step)
    assert records["a"].tolist() == [1] * 4 and left == 0


def test_a_group_size_that_changes_in_place():
    kernel, out, group = kernel_of("out", "out[i] = fa.group_size()"), np.zeros(8, int), np.array(0)
    for group[...] in (2, 2, 4):
        kernel.launch(8, out, group_size=group)
        assert (out == group).all()


def test_a_fill_value_that_changes_in_place():
    fill = np.array(0.0)
    for fill[...] in (1.000000001, 1.000000002):
        assert fa.aggregate([1], [1.0], fill_value=fill)[0] == fill


def test_many_axes():
    target = fa.index_add(np.zeros((2,) * 18), np.array([0]), np.ones((1,) + (2,) * 17))
    assert target[0].all() and not target[1].any()


def test_sizes_in_other_containers():
    torch, pandas, labels = tools.module("torch"), tools.module("pandas"), np.array([0, 1])
    assert fa.histogramdd(np.eye(2), bins=torch.Size([2, 3]))[0].shape == (2, 3)
    for size in (torch.Size([3, 4]), pandas.Series([3, 4], index=[1, 0]), np.array([3, 4])):
        assert fa.aggregate((labels, labels), np.ones(2), size=size).shape == (3, 4)
    kernel_of("out", "out[i] = fa.group_size()").launch(torch.Size([4]), out := np.zeros(4), group_size=torch.Size([2]))
    assert (out == 2).all()
    with pytest.raises(TypeError, match="a device is a name"):
        fa.bincount(labels, device=torch.device("cpu"))


def test_an_interrupt_between_a_plan_and_its_trace_leaves_no_claim():
    def interrupt(*arguments):
        assert claims.running
        raise KeyboardInterrupt

    cache.forget_plans()
    index, values = np.zeros(3, np.int16), np.ones(3, np.uint16)
    fa.index_add(np.zeros(3, np.uint16), index, values)
    trace, cache.Trace = cache.Trace, interrupt  # not through `monkeypatch`, which would drop the plan
    try:
        with pytest.raises(KeyboardInterrupt):
            fa.index_add(np.zeros(100_000, np.uint16), index, values)
    finally:
        cache.Trace = trace
    assert not claims.running
