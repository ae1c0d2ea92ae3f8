"""The processor as a device."""

from typing import Any

from fetchadd._codegen import llvm
from fetchadd._model.grid import Grid
from fetchadd._runtime.cpu.runner import Runner
from fetchadd._runtime.cpu.tasks import host_target
from fetchadd._runtime.device import Device, Shortcut
from fetchadd._runtime.specialization import Specialization


class Cpu(Device):
    def __init__(self) -> None:
        super().__init__("cpu", host_target(), llvm.host().processor)

    def _launch(self, kernel: Specialization, grid: Grid, values: tuple[Any, ...]) -> None:
        runner_of(kernel).launch(grid, values)

    def _shortcut(self, kernel: Specialization) -> Shortcut | None:
        return None if kernel.uses_groups else runner_of(kernel).repeat


def runner_of(kernel: Specialization) -> Runner:
    runner: Runner = kernel.loaded.get(Runner) or kernel.loaded.setdefault(Runner, Runner(kernel))
    return runner
