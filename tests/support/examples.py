"""The examples, each of which checks its own answer. `run(device, step)` shrinks its input by `step`."""

import importlib

import numpy as np
import pytest

import fetchadd as fa
from fetchadd._kernel.launcher import Launcher
from fetchadd._plan.reports import listening
from fetchadd._plan.tracing import is_tracing, step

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
    found, launch = {}, Launcher._launch

    def record(kernel, size, group_size, where, exact, /, *args, **named):
        if is_tracing():  # in a thread of the work's own
            return step(note, kernel, size, group_size, where, exact, *args, **named)
        return note(kernel, size, group_size, where, exact, *args, **named)

    def note(kernel, size, group_size, where, exact, /, *args, **named):
        args = kernel._complete(args, named) if named else args
        if not kernel._unpack(args):  # or its parts come next
            copies = tuple(each.copy() if isinstance(each, np.ndarray) else each for each in args)
            types = tuple((np.asarray(each).dtype, np.ndim(each)) for each in args)
            whole = kernel if isinstance(kernel, fa.Kernel) else fa.Kernel(kernel._function)
            found.setdefault((kernel, types), (whole, size, copies, group_size))
        return launch(kernel, size, group_size, where, exact, *args)

    with pytest.MonkeyPatch.context() as patch, listening():
        patch.setattr(Launcher, "_launch", record)
        work()
    assert found
    return list(found.values())


def compiled(name, target):
    recorded = launches(lambda: run_small(name, None))
    return [kernel.compile(*args, target=target, group_size=group, size=size) for kernel, size, args, group in recorded]
