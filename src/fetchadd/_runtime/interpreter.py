"""The interpreter as a device."""

from dataclasses import replace
from typing import Any

from fetchadd._interpreter.machine import Fault, Machine
from fetchadd._ir.statements import Program
from fetchadd._model.grid import Grid
from fetchadd._passes.addresses import flatten_places
from fetchadd._passes.bounds import lower_guards
from fetchadd._passes.emulation import emulate_atomics
from fetchadd._runtime.claims import hold
from fetchadd._runtime.device import Device
from fetchadd._runtime.specialization import Specialization
from fetchadd._targets.interpreter import INTERPRETER
from fetchadd._targets.rules import Target


class Interpreter(Device):
    def __init__(self, target: Target = INTERPRETER, seed: int = 0) -> None:
        super().__init__("interpreter", target, "executes the IR step by step, on a seeded schedule")
        self._seed = seed

    def _program(self, kernel: Specialization) -> Program:
        if self.target._family == "interpreter":
            return kernel.program
        body = flatten_places(lower_guards(kernel.program.body, checked=True))
        # Work-items take turns here, so even a CPU's local atomics must be indivisible.
        return replace(kernel.program, body=emulate_atomics(body, self.target, kernel.options.native_floats, True))

    def _launch(self, kernel: Specialization, grid: Grid, values: tuple[Any, ...]) -> None:
        machine = Machine(self._program(kernel), grid.grouped(), values, self.target._lanes, self._seed)
        try:
            with hold(values, [kernel.positions[array] for array in kernel.written]):
                machine.run()
        except Fault as fault:
            raise kernel.fault(fault.guard.number, fault.value, kernel.shapes(values)) from None
