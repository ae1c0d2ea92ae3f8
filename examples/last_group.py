"""A sum in one launch. Each group publishes its part, and whichever finishes last adds the parts in a fixed order."""

import math
from typing import Any

import numpy as np

import fetchadd as fa

GROUP = 64


@fa.kernel
def total(result: Any, parts: Any, finished: Any, values: Any) -> None:
    me, tile = fa.local_id(), fa.local_array(GROUP, values.dtype)
    tile[me] = 0
    for i in range(fa.global_id(), len(values), fa.global_size()):
        tile[me] += values[i]
    step = GROUP // 2
    while step:
        fa.barrier()
        if me < step:
            tile[me] += tile[me + step]
        step //= 2
    if me == 0:
        parts[fa.group_id()] = tile[0]
        if fa.atomic.add(finished, 0, 1, order="release") == fa.group_count() - 1:
            fa.fence("acquire", "device")  # takes over every part that was released
            result[0] = 0
            for part in parts:
                result[0] += part


def run(device: Any = None, step: int = 1) -> str:
    values, groups = np.random.default_rng(0).random(1_000_000 // step**2, np.float32), 6
    result, parts, finished = np.zeros(1, np.float32), np.zeros(groups, np.float32), np.zeros(1, np.uint32)
    total.launch(groups * GROUP, result, parts, finished, values, group_size=GROUP, device=device)
    np.testing.assert_allclose(result[0], math.fsum(values), 1e-5)
    return f"The sum is {result[0]:.1f}. math.fsum agrees."


if __name__ == "__main__":
    print(run())
