"""Host memory for tables that are updated at random."""

from collections.abc import Callable

import numpy as np

from fetchadd._arrays.views import HostArray

_LINES = 128  # bytes that a processor fetches together
_HUGE_PAGE = 2 << 20  # NumPy asks Linux for these, for arrays of twice this size or more


def aligned(size: int, make: Callable[[int, type[np.uint8]], HostArray] = np.empty) -> HostArray:
    """Allocates at least so many bytes from the start of a cache line, or of a huge page if they fill half of one."""
    alignment = _HUGE_PAGE if size >= _HUGE_PAGE // 2 else _LINES
    whole = size + -size % alignment
    block = make(whole + alignment, np.uint8)
    start = -block.ctypes.data % alignment
    return block[start : start + whole]
