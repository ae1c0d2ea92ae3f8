"""The CPU behind the interface of a back end. What a launch does not need is imported late."""

from fetchadd._arrays.views import Values
from fetchadd._backends.backend import Backend, Code, Explanation
from fetchadd._backends.cpu.passes.variant import Variant
from fetchadd._backends.cpu.runner import runner_of
from fetchadd._backends.cpu.tasks import host_target
from fetchadd._backends.specialization import Specialization
from fetchadd._codegen import llvm
from fetchadd._model.grid import Grid


class CpuBackend(Backend):
    keeps_order = True
    has_float_atomics = False
    packs = False

    def compile(self, kernel: Specialization, grid: Grid, values: Values | None) -> Code:
        from fetchadd._backends.cpu.lowering import BASELINES, processor_of, write_module
        from fetchadd._backends.cpu.passes.pipeline import make_task

        target = kernel.target
        machine = llvm.host() if target is host_target() else BASELINES[target.name]
        variant = Variant(len(grid.size), grid.group)
        if values is not None:
            runner, _, schedule = runner_of(kernel).schedule(grid, values)
            kernel, variant = runner.kernel, schedule.variant
        task = make_task(kernel.program, kernel.options, variant, processor_of(machine))
        text, assembly, binary = llvm.emit(write_module(task, target, machine), machine, "llvm", "assembly", "object")
        return Code(kernel, text.decode(), assembly.decode(), binary)

    def explain(self, kernel: Specialization, grid: Grid, values: Values) -> Explanation:
        from fetchadd._backends.cpu.explain import explain

        return explain(kernel, grid, values) if grid.total else super().explain(kernel, grid, values)


BACKEND = CpuBackend()
