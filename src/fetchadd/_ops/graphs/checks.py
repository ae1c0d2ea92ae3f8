"""Indices and pointers are checked once, so that the kernels after that need no checks."""

import numpy as np

from fetchadd._arrays.views import AnyArray, KernelArray
from fetchadd._kernel.kernel import kernel
from fetchadd._kernel.positions import here, launch_size
from fetchadd._kernel.site import Site
from fetchadd._language.core import global_id
from fetchadd._ops.extremes import integer_extremes
from fetchadd._ops.operands import integers

_DISORDER = "the pointers are out of order or out of range"


@kernel
def _check_indices(index: KernelArray, size: int) -> None:
    if np.uint64(np.int64(index[here(index.shape)])) >= np.uint64(size):
        raise IndexError("an index is negative or out of range")


@kernel
def _check_pointers(pointers: KernelArray, length: int) -> None:
    row, at = global_id(0), global_id(1)
    if not 0 <= pointers[row, max(at - 1, 0)] <= pointers[row, at] <= length:
        raise ValueError(_DISORDER)


def require_indices(site: Site, name: str, index: AnyArray, size: int, *others: tuple[str, AnyArray, int]) -> None:
    """Refuses an index outside `0..size-1`, and `others` likewise, in one wait. It must be within `site.guarded`."""
    checks = (name, index, size), *others
    try:
        with site.checking():
            for name, index, size in checks:
                _check_indices.launch(launch_size(index.shape), integers(name, index, index), size, device=site.device)
    except IndexError:
        for name, index, size in checks:
            low, high = integer_extremes(site, index) if index.size else (0, -1)
            if low < 0 or high >= size:
                raise IndexError(
                    f"'{name}' holds {low if low < 0 else high}, but must be from 0 to below {size}"
                ) from None
        raise  # it was an earlier launch's


def recheck_indices(site: Site, name: str, index: AnyArray, size: int) -> None:
    """Checks again for a backward pass in a graph, which runs even if the forward pass found a bad index."""
    if site.capturing:
        require_indices(site, name, index, size)


def require_pointers(site: Site, pointers: AnyArray, length: int) -> None:
    try:
        with site.checking():
            _check_pointers.launch(pointers.shape, integers("indptr", pointers, pointers), length, device=site.device)
    except ValueError as error:
        if _DISORDER not in str(error):  # it was an earlier launch's
            raise
        raise ValueError(f"'indptr' must never fall, and must stay from 0 to {length}, the number of rows") from None
