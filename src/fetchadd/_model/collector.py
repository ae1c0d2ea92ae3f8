"""Python's collector of cycles."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uncollected() -> Iterator[None]:
    """For an import, whose objects last. They go straight to the oldest generation, and so are not searched thrice."""
    # Without the GIL there are no generations. A program that has frozen objects manages the collector itself.
    if "t" in getattr(sys, "abiflags", "") or not gc.isenabled() or gc.get_freeze_count():
        yield
        return
    try:
        gc.disable()
        yield
    finally:
        gc.freeze()
        gc.unfreeze()
        gc.enable()
