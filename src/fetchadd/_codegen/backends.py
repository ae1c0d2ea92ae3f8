"""Turns a GPU task into text and bytes, through the back end of its target."""

from fetchadd._codegen import llvm
from fetchadd._codegen.nvidia import NvidiaLowering
from fetchadd._codegen.spirv.writer import write_module
from fetchadd._passes.gpu.pipeline import Task


def generate(task: Task, *outputs: str) -> list[bytes]:
    """Each of `outputs` is "llvm", "assembly", or "object" for what the driver loads."""
    if task.target._family == "spirv":
        module = write_module(task)
        return [{"llvm": b"", "assembly": module.text().encode(), "object": module.binary()}[each] for each in outputs]
    lowering = NvidiaLowering(task)
    outputs = tuple("assembly" if each == "object" else each for each in outputs)  # the driver compiles PTX itself
    return llvm.emit(lowering.module(), lowering.machine, *outputs, vectorize=False)
