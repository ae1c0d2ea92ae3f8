"""The processor as a device."""

from typing import Any

from fetchadd._backends.cpu.runner import runner_of
from fetchadd._backends.cpu.tasks import host_target
from fetchadd._backends.device import Device, Shortcut
from fetchadd._backends.specialization import Specialization
from fetchadd._codegen import llvm
from fetchadd._model.grid import Grid


class Cpu(Device):
    def __init__(self) -> None:
        super().__init__("cpu", host_target(), llvm.host().processor)

    def _launch(self, kernel: Specialization, grid: Grid, values: tuple[Any, ...]) -> None:
        runner_of(kernel).launch(grid, values)

    def _shortcut(self, kernel: Specialization) -> Shortcut | None:
        return None if kernel.uses_groups else runner_of(kernel).repeat
