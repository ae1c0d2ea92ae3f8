"""The test at launch that the rows of a pointer array, as in a sparse matrix, have no element in common."""

import numpy as np

from fetchadd._arrays.views import AnyArray, DeviceArray, KernelArray
from fetchadd._kernel.launcher import Launcher
from fetchadd._kernel.site import Site
from fetchadd._language.core import global_id
from fetchadd._model.dtypes import INT32

_STRETCH = 1024  # pointers that one work-item of a CPU compares, in vectors


@Launcher
def _find_fall(found: KernelArray, pointers: KernelArray, stretch: int) -> None:
    first = global_id() * stretch
    falls = pointers[first] < 0
    for k in range(first, min(first + stretch, len(pointers) - 1)):
        falls |= pointers[k] > pointers[k + 1]
    if falls:
        found[0] = 1


def rises(pointers: AnyArray) -> bool:
    """Tells whether none is negative, or below the one before. While a graph is captured, that cannot be known."""
    if not isinstance(pointers, DeviceArray):
        _find_fall.launch(-(-len(pointers) // _STRETCH), found := np.zeros(1, np.int32), pointers, _STRETCH)
        return not found[0]
    site = Site.of(pointers)
    if site.capturing:
        return False
    _find_fall.launch(len(pointers), flag := site.zeros((1,), INT32), pointers, 1)
    return not site.fetch(flag)[0]
