"""The devices that the shared tests run on."""

from contextlib import contextmanager

import fetchadd as fa

NAMES = ["cpu", "interpreter"]


@contextmanager
def opened(name):
    yield fa.device(name)
