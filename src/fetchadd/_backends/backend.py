"""The interface of a back end: what it can say and compile for a target, with or without a device."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fetchadd._arrays.views import Values
from fetchadd._backends.specialization import Specialization
from fetchadd._ir.expressions import Array
from fetchadd._ir.rewrite import accesses
from fetchadd._ir.statements import Statement
from fetchadd._model.grid import Grid
from fetchadd._targets.rules import Target

_FOLDERS = {"cpu": "cpu", "interpreter": "interpreter", "nvidia": "cuda", "amd": "hip", "spirv": "opencl"}


class Code(NamedTuple):
    kernel: Specialization  # as it runs, which may be over other axes than it was launched on
    llvm: str
    assembly: str
    binary: bytes


class Explanation(NamedTuple):
    kernel: Specialization  # as it runs
    schedule: str  # goes on from the number of work-items
    contention: Mapping[Statement, str]  # what is done about each atomic's
    fine: Sequence[Array] = ()  # the arrays that are not known to be coarse-grained


class Backend(ABC):
    """Each folder has one, as `BACKEND` in its `backend.py`."""

    keeps_order = False  # it can run work-items one after another
    has_float_atomics = True  # native ones, which the environment may forbid
    packs = True  # adds to neighbouring elements are worth keeping together

    @abstractmethod
    def compile(self, kernel: Specialization, grid: Grid, values: Values | None) -> Code:
        """Compiles the plainest variant, or the one that a launch on `values` would run."""

    def explain(self, kernel: Specialization, grid: Grid, values: Values) -> Explanation:
        """Says how a launch on `values` would run. This is the answer where no strategy applies."""
        obstacles = kernel.separate(values)[1]
        slow = "plain atomics, so work-items that share an element slow each other down"
        held = (each for each in accesses(kernel.program.body) if each.place.array in obstacles)
        notes: dict[Statement, str] = {each: f"{slow}\n  {not_combined(obstacles[each.place.array])}" for each in held}
        return Explanation(kernel, "", notes)


def not_combined(obstacle: str) -> str:
    advice = "Updates are combined only if all are one relaxed operation whose old value is unused."
    return f"not combined because {obstacle}. {advice}"


def backend_of(target: Target) -> Backend:
    """Finds the back end of a target. It is imported only now, so that no one pays for the others."""
    backend: Backend = importlib.import_module(f"fetchadd._backends.{_FOLDERS[target._family]}.backend").BACKEND
    return backend
