"""AMD behind the interface of a back end."""

from fetchadd._arrays.views import Values
from fetchadd._backends.backend import Code
from fetchadd._backends.gpu.backend import GpuBackend
from fetchadd._backends.gpu.passes.pipeline import Task
from fetchadd._backends.hip import rocm
from fetchadd._backends.hip.lowering import AmdLowering
from fetchadd._backends.specialization import Specialization
from fetchadd._codegen import llvm
from fetchadd._errors import warn
from fetchadd._model.grid import Grid


class HipBackend(GpuBackend):
    has_grains = True

    def generate(self, task: Task, *outputs: str) -> list[bytes]:
        lowering = AmdLowering(task)
        return llvm.emit(lowering.module(), lowering.machine, *outputs, vectorize=False)

    def loadable(self, task: Task) -> bytes:
        return rocm.link(super().loadable(task), task.target.name)

    def compile(self, kernel: Specialization, grid: Grid, values: Values | None) -> Code:
        code = super().compile(kernel, grid, values)
        try:
            return code._replace(binary=rocm.link(code.binary, kernel.target.name))
        except rocm.NoLinker as error:
            warn(f"`binary` is an unlinked object, which no driver can load: {error}")
            return code


BACKEND = HipBackend()
