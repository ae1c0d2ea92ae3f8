"""`Kernel.compile`."""

from dataclasses import dataclass

from fetchadd._arrays.views import Values
from fetchadd._backends.backend import backend_of
from fetchadd._backends.specialization import Specialization
from fetchadd._model.grid import Grid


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


def compile_for(kernel: Specialization, grid: Grid, values: Values | None = None) -> Compiled:
    """Compiles the plainest variant, or the one that a launch on `values` would run."""
    code = backend_of(kernel.target).compile(kernel, grid, values)
    return Compiled(code.kernel.text, code.llvm, code.assembly, code.binary)
