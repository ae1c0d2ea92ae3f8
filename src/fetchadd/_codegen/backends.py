"""Turns a GPU task into text and bytes, through the back end of its target."""

from fetchadd._codegen import llvm, rocm
from fetchadd._codegen.amd import AmdLowering
from fetchadd._codegen.nvidia import NvidiaLowering
from fetchadd._codegen.spirv.writer import write_module
from fetchadd._passes.gpu.pipeline import Task
from fetchadd._targets.rules import Target


def generate(task: Task, *outputs: str) -> list[bytes]:
    """Each of `outputs` is "llvm", "assembly" or "object"."""
    if task.target._family == "spirv":
        module = write_module(task)
        return [{"llvm": b"", "assembly": module.text().encode(), "object": module.binary()}[each] for each in outputs]
    lowering = AmdLowering(task) if task.target._family == "amd" else NvidiaLowering(task)
    if task.target._family == "nvidia":  # the driver compiles PTX itself
        outputs = tuple("assembly" if each == "object" else each for each in outputs)
    return llvm.emit(lowering.module(), lowering.machine, *outputs, vectorize=False)


def loadable(code: bytes, target: Target) -> bytes:
    """What the driver takes, from an object."""
    return rocm.link(code, target.name) if target._family == "amd" else code
