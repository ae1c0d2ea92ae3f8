"""A Python kernel compiler with one complete atomics model.

The names in `__all__` are the whole public interface.
"""

import importlib
from typing import TYPE_CHECKING

from fetchadd._model.collector import uncollected as _uncollected

with _uncollected():
    from fetchadd import atomic, subgroup
    from fetchadd._backends.device import Device
    from fetchadd._backends.devices import device, devices
    from fetchadd._checker.finding import Finding
    from fetchadd._errors import CompileError, DeviceError, Error, UnsupportedError
    from fetchadd._kernel.compiled import Compiled
    from fetchadd._kernel.kernel import Kernel, kernel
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
    from fetchadd._model.memory import Order, Scope, Space
    from fetchadd._plan.settings import get_num_threads, set_num_threads
    from fetchadd._targets import target
    from fetchadd._targets.rules import Plan, Target

if TYPE_CHECKING:
    from fetchadd._kernel.steps import explain
    from fetchadd._loops.parallel import Parallel, parallel
    from fetchadd._ops.counting import bincount
    from fetchadd._ops.graphs.messages import propagate
    from fetchadd._ops.groups.aggregate import aggregate
    from fetchadd._ops.groups.factorize import factorize
    from fetchadd._ops.groups.unique import unique
    from fetchadd._ops.histograms import histogram, histogram2d, histogramdd
    from fetchadd._ops.neighbors.search import Cells, neighbors
    from fetchadd._ops.scatter import index_add, index_reduce, scatter_add, scatter_reduce
    from fetchadd._ops.searching import argwhere, nonzero
    from fetchadd._ops.suppression import nms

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

# These are imported when they are first used, so that a brief script pays only for what it calls.
_LAZY = {
    "_kernel.steps": ["explain"],
    "_loops.parallel": ["Parallel", "parallel"],
    "_ops.scatter": ["index_add", "index_reduce", "scatter_add", "scatter_reduce"],
    "_ops.counting": ["bincount"],
    "_ops.histograms": ["histogram", "histogram2d", "histogramdd"],
    "_ops.searching": ["argwhere", "nonzero"],
    "_ops.graphs.messages": ["propagate"],
    "_ops.suppression": ["nms"],
    "_ops.groups.aggregate": ["aggregate"],
    "_ops.groups.factorize": ["factorize"],
    "_ops.groups.unique": ["unique"],
    "_ops.neighbors.search": ["Cells", "neighbors"],
}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        for module in (module for module, names in _LAZY.items() if name in names):
            with _uncollected():
                found = getattr(importlib.import_module(f"fetchadd.{module}"), name)
            if module.startswith("_ops") and not isinstance(found, type):
                found = importlib.import_module("fetchadd._interop.dispatch").public(found)
            return globals().setdefault(name, found)
        raise AttributeError(f"module 'fetchadd' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
