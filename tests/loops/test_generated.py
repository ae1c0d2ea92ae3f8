"""Generated loops, forced onto several threads, give the plain loop's arrays and variables."""

import numpy as np
import pytest

from tests.support import random_loops, tools
from tests.support.loops import assert_like_python, data, share_everything


def run(seeds, device):
    arguments = [data(seed) | {"order": np.zeros(900, int)} for seed in seeds]
    return [
        assert_like_python(random_loops.body(s), a, False, device=device) for s, a in zip(seeds, arguments, strict=True)
    ]


@pytest.mark.parametrize("batch", range(60 if tools.FULL else 6))
@pytest.mark.thinned(2)
def test_on_the_cpu(monkeypatch, batch):
    share_everything(monkeypatch, 3 + batch % 3)
    texts = run(range(40 * batch, 40 * batch + 40), "cpu")
    assert sum("in parallel" in each for each in texts) >= 10 and any("in order" in each for each in texts)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("batch", range(2))
def test_on_a_gpu(monkeypatch, gpu, batch):
    share_everything(monkeypatch)
    assert any("in parallel" in each for each in run(range(9000 + 8 * batch, 9008 + 8 * batch), gpu))
