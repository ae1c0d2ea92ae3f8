"""Random numbers."""

from typing import Any

import numpy as np

from fetchadd._language.intrinsic import outside_kernel


def rng(seed: Any, stream: Any = None) -> np.random.Generator:
    """A generator for one work-item. `stream` defaults to the work-item's row-major position in the launch.

    It has `random`, `uniform`, `integers`, `normal`, `standard_normal` and `exponential`, with NumPy's arguments.
    The first three give the numbers of `np.random.Generator(np.random.Philox(key=[seed, stream]))`, on every device.
    """
    raise outside_kernel("rng")
