"""`Kernel.compile`."""

from dataclasses import dataclass
from typing import Any

from fetchadd._codegen import cpu, llvm
from fetchadd._errors import warn
from fetchadd._model.grid import Grid
from fetchadd._passes.cpu.pipeline import Variant, make_task
from fetchadd._runtime.cpu.device import runner_of
from fetchadd._runtime.cpu.tasks import host_target
from fetchadd._runtime.specialization import Specialization


@dataclass(frozen=True, repr=False)
class Compiled:
    """A kernel at each stage of compilation. The texts are for reading; their form may change."""

    __module__ = "fetchadd"

    ir: str
    """fetchadd's own typed IR."""
    llvm: str
    """Optimised LLVM IR. It is empty for SPIR-V, which is written without LLVM."""
    assembly: str
    binary: bytes
    """An object file for a CPU, PTX for NVIDIA, a SPIR-V module, or an AMD code object (or a warning, and unlinked)."""


def compile_for(kernel: Specialization, grid: Grid, values: tuple[Any, ...] | None = None) -> Compiled:
    """With `values`, the variant that a launch on those would run."""
    target = kernel.target
    if target._family == "interpreter":
        raise ValueError(f"the target {target} has no machine code")
    if target._family != "cpu":
        from fetchadd._codegen.backends import generate, loadable
        from fetchadd._codegen.rocm import NoLinker
        from fetchadd._passes.gpu import pipeline
        from fetchadd._runtime.gpu.device import fine_arrays
        from fetchadd._runtime.gpu.schedule import plain_launch, plan_launch, reshaped

        schedule = plain_launch(grid, target._group_limit)
        if values is not None:
            kernel, grid = reshaped(kernel, grid, values)
            schedule = plan_launch(kernel, grid, values, fine_arrays(kernel, values))
        planned = pipeline.make_task(kernel.program, kernel.operations, kernel.options, schedule.variant, target)
        text, assembly, binary = generate(planned, "llvm", "assembly", "object")
        try:
            binary = loadable(binary, target)
        except NoLinker as error:
            warn(f"`binary` is an unlinked object, which no driver can load: {error}")
        return Compiled(kernel.text, text.decode(), assembly.decode(), binary)
    machine = llvm.host() if target is host_target() else cpu.BASELINES[target.name]
    variant = Variant(len(grid.size), grid.group)
    if values is not None:
        runner, _, plan = runner_of(kernel).plan(grid, values)
        kernel, variant = runner.kernel, plan.variant
    task = make_task(kernel.program, kernel.options, variant, cpu.processor_of(machine))
    text, assembly, binary = llvm.emit(cpu.write_module(task, target, machine), machine, "llvm", "assembly", "object")
    return Compiled(kernel.text, text.decode(), assembly.decode(), binary)
