"""A kernel that needs what a device lacks is refused before anything runs."""

from dataclasses import replace

import numpy as np
import pytest

import fetchadd as fa
from tests.support.programs import kernel_of

MODEST = replace(
    fa.target("aarch64"), name="modest", _aspects=frozenset(), orders=tuple(fa.Order)[:4], scopes=tuple(fa.Scope)[:4]
)


@pytest.mark.parametrize(
    ("dtype", "line", "lack"),
    [
        ("int64", "fa.atomic.add(a, 0, 1)", "aspect 'atomic64'"),
        ("float64", "a[0] += 1", "aspect 'float64'"),
        ("int32", "fa.atomic.add(a, 0, 1, order='seq_cst')", "order 'seq_cst'"),
        ("int32", "fa.fence('acquire', 'system')", "scope 'system'"),
    ],
)
def test_refusal(dtype, line, lack):
    ran = np.zeros(1, np.int32)
    with pytest.raises(fa.UnsupportedError, match=f"py:4: modest lacks the {lack}"):
        kernel_of("a, ran", f"ran[0] = 1\n{line}").launch(
            1, np.zeros(1, dtype), ran, device=fa.device("interpreter", target=MODEST)
        )
    assert not ran[0]
