"""SPIR-V behind the interface of a back end."""

from fetchadd._backends.gpu.backend import GpuBackend
from fetchadd._backends.gpu.passes.pipeline import Task
from fetchadd._backends.opencl.spirv.writer import write_module


class SpirvBackend(GpuBackend):
    def generate(self, task: Task, *outputs: str) -> list[bytes]:
        module = write_module(task)
        return [{"llvm": b"", "assembly": module.text().encode(), "object": module.binary()}[each] for each in outputs]


BACKEND = SpirvBackend()
