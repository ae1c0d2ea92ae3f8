"""The scan and the sort that other calls are built on."""

import numpy as np
import pytest

from fetchadd._kernel.site import Site
from fetchadd._ops import scanning
from fetchadd._ops.operands import operands
from fetchadd._ops.sorting import sort
from tests.support.devices import is_slow
from tests.support.values import assert_same


@pytest.mark.parametrize("on_cores", [True, False])
@pytest.mark.sampled(1, hip=2)
def test_scan(monkeypatch, device, on_cores):
    monkeypatch.setattr(Site, "on_cores", on_cores)
    monkeypatch.setattr(scanning, "ONE_LAUNCH", 100 if is_slow(device) else 2000)
    for count in (1, 33, 101) if is_slow(device) else (1, 33, 1500, 300_001):
        counts = np.random.default_rng(0).integers(0, 1 << 40, count)
        sums = np.cumsum([0, *counts])
        assert scanning.scan(operands(device, x=None).site, counts).tolist() == [sums[-1]]
        assert_same(counts, sums[:-1])


@pytest.mark.parametrize(("on_cores", "dtype"), [(True, "u8"), (False, "u2")])
@pytest.mark.sampled(1, hip=2)
def test_sort(monkeypatch, device, on_cores, dtype):
    monkeypatch.setattr(Site, "on_cores", on_cores)
    random, count = np.random.default_rng(0), 301 if is_slow(device) else 70_001
    keys = random.choice(random.integers(0, np.iinfo(dtype).max, count // 3, dtype, endpoint=True), count)
    ordered, order = sort(operands(device, x=None).site, keys.copy())
    assert_same(order, np.argsort(keys, kind="stable"))
    assert_same(ordered, keys[order])
