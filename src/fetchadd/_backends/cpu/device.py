"""The processor as a device."""

from fetchadd._arrays.adapters import belongs_to_process
from fetchadd._arrays.claims import rivals
from fetchadd._arrays.views import Values
from fetchadd._backends.cpu.runner import runner_of
from fetchadd._backends.cpu.tasks import host_target
from fetchadd._backends.device import Device
from fetchadd._backends.specialization import Specialization
from fetchadd._codegen import llvm
from fetchadd._model.grid import Grid
from fetchadd._native.builtins import MIGHT_OVERLAP, UNCLASSIFIED
from fetchadd._plan.tracing import do, has_flags


class Cpu(Device):
    def __init__(self) -> None:
        super().__init__("cpu", host_target(), llvm.host().processor)

    def _launch(self, kernel: Specialization, grid: Grid, values: Values) -> None:
        runner = runner_of(kernel)
        if grid.group or not all(belongs_to_process(values[at]) for at in runner.targets):
            do(runner.launch, grid, values)
        else:
            size = grid.size if len(grid.size) > 1 else grid.size[0]
            do(runner.run, runner.classify(grid.size, values), size, values, rivals())

    def _may_overlap(self, kernel: Specialization, grid: Grid, values: Values) -> bool:
        key = runner_of(kernel).classify(grid.size, values)
        return has_flags(key, MIGHT_OVERLAP | UNCLASSIFIED)
