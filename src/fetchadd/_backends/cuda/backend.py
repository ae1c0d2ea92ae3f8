"""NVIDIA behind the interface of a back end."""

from fetchadd._backends.cuda.lowering import NvidiaLowering
from fetchadd._backends.gpu.backend import GpuBackend
from fetchadd._backends.gpu.passes.pipeline import Task
from fetchadd._codegen import llvm


class CudaBackend(GpuBackend):
    def generate(self, task: Task, *outputs: str) -> list[bytes]:
        """Gives PTX for an object too, since the driver compiles that itself."""
        lowering = NvidiaLowering(task)
        outputs = tuple("assembly" if each == "object" else each for each in outputs)
        return llvm.emit(lowering.module(), lowering.machine, *outputs, vectorize=False)


BACKEND = CudaBackend()
