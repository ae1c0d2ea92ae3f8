"""The examples, each of which checks its own answer. `run(device, step)` shrinks its input by `step`."""

import importlib

import numpy as np
import pytest

import fetchadd as fa
from fetchadd._kernel.launcher import Launcher

NAMES = [
    "hough",
    "block_histogram",
    "word_count",
    "breadth_first",
    "last_group",
    "cloud_in_cell",
    "material_points",
    "photon_transport",
]


# Those above have kernels that suit every target. The library chooses its own by device.
ALL = [*NAMES, "monthly_prices"]


def run_small(name, device):
    importlib.import_module(f"examples.{name}").run(device, 24)


def launches(work):
    """Does the work on the CPU, and returns one launch of each specialisation: kernel, size, arguments, group size."""
    found, launch = {}, fa.Kernel.launch

    def record(kernel, size, *args, group_size=None, device=None, exact=False, **named):
        args, keywords = kernel._complete(args, named) if named else args, {"device": device, "exact": exact}
        if kernel._unpack(args):  # its parts come next
            return launch(kernel, size, *args, group_size=group_size, **keywords)
        copies = tuple(each.copy() if isinstance(each, np.ndarray) else each for each in args)
        types = tuple((np.asarray(each).dtype, np.ndim(each)) for each in args)
        whole = kernel if isinstance(kernel, fa.Kernel) else fa.Kernel(kernel._function)
        found.setdefault((kernel, types), (whole, size, copies, group_size))
        return launch(kernel, size, *args, group_size=group_size, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fa.Kernel, "launch", record)
        patch.setattr(Launcher, "launch", record)
        work()
    assert found
    return list(found.values())


def compiled(name, target):
    recorded = launches(lambda: run_small(name, None))
    return [kernel.compile(*args, target=target, group_size=group, size=size) for kernel, size, args, group in recorded]
