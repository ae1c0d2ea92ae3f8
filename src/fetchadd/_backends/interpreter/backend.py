"""The interpreter behind the interface of a back end."""

from fetchadd._arrays.views import Values
from fetchadd._backends.backend import Backend, Code
from fetchadd._backends.specialization import Specialization
from fetchadd._model.grid import Grid


class InterpreterBackend(Backend):
    keeps_order = True

    def compile(self, kernel: Specialization, grid: Grid, values: Values | None) -> Code:
        raise ValueError(f"the target {kernel.target} has no machine code")


BACKEND = InterpreterBackend()
