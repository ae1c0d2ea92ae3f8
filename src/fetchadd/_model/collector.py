"""Python's collector of cycles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uncollected() -> Iterator[None]:
    """For an import, whose objects last. They go straight to the oldest generation, and so are not searched thrice."""
    if not gc.isenabled() or gc.get_freeze_count():  # the program manages the collector itself
        yield
        return
    try:
        gc.disable()
        yield
    finally:
        gc.freeze()
        gc.unfreeze()
        gc.enable()
