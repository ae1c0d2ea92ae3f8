"""A histogram as a GPU programmer writes it: each group counts in local memory, then adds its bins to the result."""

from typing import Any

import numpy as np
from skimage import data

import fetchadd as fa


@fa.kernel
def block_histogram(counts: Any, pixels: Any) -> None:
    bins = fa.local_array(256, np.int32)
    for b in range(fa.local_id(), 256, fa.group_size()):
        bins[b] = 0
    fa.barrier()
    for i in range(fa.global_id(), len(pixels), fa.global_size()):
        fa.atomic.add(bins, pixels[i], 1, scope="work_group")
    fa.barrier()
    for b in range(fa.local_id(), 256, fa.group_size()):
        fa.atomic.add(counts, b, bins[b])


def run(device: Any = None, step: int = 1) -> str:
    pixels, counts = data.camera()[::step, ::step].ravel(), np.zeros(256, np.int32)
    block_histogram.launch(4 * 64, counts, pixels, group_size=64, device=device)
    np.testing.assert_array_equal(counts, np.bincount(pixels, minlength=256))
    return f"The commonest grey is {counts.argmax()}, in {counts.max():,} pixels. NumPy agrees."


if __name__ == "__main__":
    print(run())
