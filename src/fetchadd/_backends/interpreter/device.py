"""The interpreter as a device."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fetchadd._arrays.claims import hold
from fetchadd._arrays.views import Values
from fetchadd._backends.device import Device
from fetchadd._backends.interpreter.executor import Executor
from fetchadd._backends.interpreter.item import Fault
from fetchadd._backends.specialization import Specialization
from fetchadd._ir.expressions import Array
from fetchadd._ir.statements import Program
from fetchadd._model.grid import Grid
from fetchadd._passes.addresses import flatten_places
from fetchadd._passes.bounds import lower_guards
from fetchadd._passes.combining import Reduction
from fetchadd._passes.emulation import emulate_atomics
from fetchadd._plan.tracing import do
from fetchadd._targets.rules import Target


class Interpreter(Device):
    def __init__(self, target: Target, seed: int) -> None:
        super().__init__("interpreter", target, "executes the IR step by step, on a seeded schedule")
        self._seed = seed

    def _program(self, kernel: Specialization, tables: Mapping[Reduction, Array]) -> Program:
        is_plain = self.target._family == "interpreter"
        if is_plain and not tables:
            return kernel.program
        body = lower_guards(kernel.program.body, checked=True)
        for reduction, table in tables.items():
            body = reduction.redirect(body, table)
        if not is_plain:  # work-items take turns here, so even a CPU's local atomics must be indivisible
            body = emulate_atomics(flatten_places(body), self.target, kernel.options.native_floats, True)
        return replace(kernel.program, parameters=(*kernel.program.parameters, *tables.values()), body=body)

    def _launch(self, kernel: Specialization, grid: Grid, values: Values) -> None:
        do(self._interpret, kernel, grid, values)

    def _interpret(self, kernel: Specialization, grid: Grid, values: Values) -> None:
        """Sums of halves are formed in float32, as on every device."""
        reductions = [Reduction(*each) for each in kernel.separate(values)[0].items()]
        tables = {each: Array("totals", each.dtype, 1) for each in reductions if each.stalls}
        targets = [values[kernel.positions[each.target]] for each in tables]
        with hold(values, kernel.outputs):
            totals = [each.astype(np.float32).flatten() for each in targets]
            program = self._program(kernel, tables)
            try:
                Executor(program, grid.grouped(), (*values, *totals), self.target._lanes, self._seed).run()
            except Fault as fault:
                raise kernel.fault(fault.guard.number, fault.value, kernel.shapes(values)) from None
            for target, total in zip(targets, totals, strict=True):
                with np.errstate(over="ignore"):
                    target[...] = total.reshape(target.shape)
