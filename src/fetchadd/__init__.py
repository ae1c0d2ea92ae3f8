"""A Python kernel compiler with one complete atomics model.

The names in `__all__` are the whole public interface.
"""

from fetchadd import atomic, subgroup
from fetchadd._backends.device import Device
from fetchadd._backends.devices import device, devices
from fetchadd._checker.finding import Finding
from fetchadd._errors import CompileError, DeviceError, Error, UnsupportedError
from fetchadd._interop.dispatch import (
    aggregate,
    argwhere,
    bincount,
    factorize,
    histogram,
    histogram2d,
    histogramdd,
    index_add,
    index_reduce,
    neighbors,
    nms,
    nonzero,
    propagate,
    scatter_add,
    scatter_reduce,
    unique,
)
from fetchadd._kernel.compiled import Compiled
from fetchadd._kernel.kernel import Kernel, kernel
from fetchadd._kernel.steps import explain
from fetchadd._language.core import (
    barrier,
    bitcast,
    fence,
    global_id,
    global_ids,
    global_size,
    group_count,
    group_id,
    group_size,
    leading_zeros,
    local_array,
    local_id,
    popcount,
    private_array,
    trailing_zeros,
)
from fetchadd._language.random import rng
from fetchadd._language.reference import AtomicRef
from fetchadd._loops.parallel import Parallel, parallel
from fetchadd._model.memory import Order, Scope, Space
from fetchadd._ops.neighbors.search import Cells
from fetchadd._plan.settings import get_num_threads, set_num_threads
from fetchadd._targets import target
from fetchadd._targets.rules import Plan, Target

__version__ = "0.1.0"
__all__ = [
    "AtomicRef", "Cells", "CompileError", "Compiled", "Device", "DeviceError", "Error", "Finding", "Kernel", "Order",
    "Parallel", "Plan", "Scope", "Space", "Target", "UnsupportedError", "aggregate", "argwhere", "atomic", "barrier",
    "bincount", "bitcast", "device", "devices", "explain", "factorize", "fence", "get_num_threads", "global_id",
    "global_ids", "global_size", "group_count", "group_id", "group_size", "histogram", "histogram2d", "histogramdd",
    "index_add", "index_reduce", "kernel", "leading_zeros", "local_array", "local_id", "neighbors", "nms", "nonzero",
    "parallel", "popcount", "private_array", "propagate", "rng", "scatter_add", "scatter_reduce", "set_num_threads",
    "subgroup", "target", "trailing_zeros", "unique",
]  # fmt: skip
