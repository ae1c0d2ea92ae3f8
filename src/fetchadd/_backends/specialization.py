"""A kernel for one set of argument types, and what every device needs to know about it."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fetchadd._arrays.overlap import might_overlap, overlap, overlaps_itself
from fetchadd._arrays.views import Values
from fetchadd._errors import Source
from fetchadd._frontend.constants import Constants
from fetchadd._frontend.interface import Translation
from fetchadd._ir.expressions import Array, Const, Expr, Layout, Memory, Var
from fetchadd._ir.printer import show
from fetchadd._ir.rewrite import written_arrays
from fetchadd._ir.statements import Options, Program
from fetchadd._model.atomics import Op
from fetchadd._model.dtypes import INT64
from fetchadd._model.grid import Grid, Shape
from fetchadd._passes.arithmetic import loosened, with_firm_indices
from fetchadd._passes.combining import combinable
from fetchadd._passes.dead_code import remove_dead_code
from fetchadd._passes.lockstep import gains_by_lockstep
from fetchadd._passes.maths.inlining import with_maths_settled
from fetchadd._passes.ranges import Guess, Proof, Ranges, sizing_parameters
from fetchadd._passes.reshaping import as_rows, loop_as_axis
from fetchadd._passes.support import check_support, uses_groups
from fetchadd._passes.uniformity import check_convergence
from fetchadd._passes.waiting import may_wait
from fetchadd._plan.tracing import formula
from fetchadd._targets.rules import Target

Reshaped = tuple["Specialization", Callable[[Values], int]]


class Specialization:
    def __init__(self, translation: Translation, options: Options, target: Target) -> None:
        program = replace(translation.program, body=remove_dead_code(translation.program.body))
        program = replace(program, body=with_firm_indices(loosened(program.body) if options.fastmath else program.body))
        self.program = program = with_maths_settled(program)
        check_support(program, target)
        self.text = show(program)
        self.translation, self.options, self.target = translation, options, target
        self.positions = {each: at for at, each in enumerate(program.parameters) if isinstance(each, Array)}
        self.written = [array for array in self.positions if array in written_arrays(program.body)]
        self.outputs = [self.positions[array] for array in self.written]  # their positions
        self.uses_groups = uses_groups(program.body) or (target._runs_groups_in_loops and gains_by_lockstep(program))
        self.operations, self.obstacles = combinable(program)
        if not options.privatize:
            self.obstacles |= dict.fromkeys(self.operations, "privatize=False")
            self.operations = {}
        self.may_wait = may_wait(program.body)
        self.ranges = Ranges(program)
        self._convergent: set[Shape] = set()
        self.loaded: dict[object, Any] = {}  # by device: whatever it has compiled

    @cached_property
    def sizing(self) -> set[Array | Expr]:
        """The parameters that the length of some loop may depend on."""
        return sizing_parameters(self.program)

    def arrange(self, grid: Grid) -> Grid:
        """The grid to run: with a group size exactly if the kernel uses groups."""
        if not self.uses_groups:
            return Grid(grid.size)
        grid = grid.grouped()
        assert grid.group
        if grid.group not in self._convergent:
            check_convergence(self.program.body, grid.group, self.target._lanes)
            self._convergent.add(grid.group)
        return grid

    def with_program(self, program: Program, options: Options | None = None) -> "Specialization":
        """Makes the kernel for a program that was derived from this one's."""
        return Specialization(Translation(program, Constants()), options or self.options, self.target)

    def _reshaped(self, found: tuple[Program, Expr] | None) -> Reshaped | None:
        if not found or self.uses_groups:
            return None
        program, width = found
        kernel = self.with_program(program)
        if isinstance(width, Layout):
            return kernel, lambda values: values[self.positions[width.array]].shape[width.axis]
        if isinstance(width, Const):
            return kernel, lambda values: int(width.value)
        assert isinstance(width, Var)
        return kernel, lambda values: formula(int, values[program.parameters.index(width)])

    @cached_property
    def divided(self) -> Reshaped | None:
        """If it divides its position into a row and a column: the kernel for a launch over those, and their width."""
        return self._reshaped(as_rows(self.program))

    @cached_property
    def spread(self) -> Reshaped | None:
        """If it loops along a row: the kernel with a work-item for each round, and the row's width."""
        return self._reshaped(loop_as_axis(self.program, self.operations))

    def shapes(self, values: Values) -> dict[Array, Shape]:
        return {array: values[at].shape for array, at in self.positions.items()}

    def _integers(self, values: Values) -> dict[Var, int]:
        pairs = zip(self.program.parameters, values, strict=True)
        return {var: formula(int, value) for var, value in pairs if isinstance(var, Var) and var.dtype.is_integer}

    def prove(self, grid: Grid, values: Values) -> Proof:
        return self.ranges.prove(grid, self.shapes(values), self._integers(values))

    def guess(self, grid: Grid, values: Values) -> Guess:
        return self.ranges.guess(grid, self.shapes(values), self._integers(values))

    def overlaps(self, values: Values) -> dict[Array, str]:
        """What each array that is written shares memory with, if anything."""
        found: dict[Array, str] = {}
        read = [values[at] for array, at in self.positions.items() if array not in self.written]
        if not might_overlap([values[at] for at in self.outputs], read):
            return found
        for array in self.written:
            mine = values[self.positions[array]]
            if overlaps_itself(mine):
                found[array] = "itself"
            for other, at in self.positions.items():
                if other is not array and overlap(mine, values[at]):
                    found[array] = f"'{other.name}'"
        return found

    def separate(self, values: Values) -> tuple[dict[Array, Op], dict[Array, str]]:
        """`operations` and `obstacles`, given what overlaps what in these arguments."""
        overlaps = self.overlaps(values) if self.operations else {}
        obstacles = {array: f"the array overlaps {overlaps[array]}" for array in self.operations if array in overlaps}
        obstacles |= self.obstacles
        return {array: op for array, op in self.operations.items() if array not in obstacles}, obstacles

    def fault(self, number: int, value: int, shapes: dict[Array, Shape]) -> Exception:
        """The exception for a failed guard."""
        guard = self.program.guards[number]
        value = int(np.uint64(value % (1 << 64)).view(np.int64 if guard.signed else np.uint64))
        if not guard.array:
            error = dict(guard.errors).get(value, guard.error)
            return self._error(error, guard.at, guard.problem.format(guard.spell(value)), guard.advice)
        shape = shapes[guard.array] if guard.array.memory is Memory.GLOBAL else guard.array.shape
        where = f"axis {guard.axis} of '{guard.array.name}'" if len(shape) > 1 else f"'{guard.array.name}'"
        advice = "NaN converts to such a number." if abs(value) > INT64.limits[1] - (1 << 32) and guard.signed else ""
        problem = f"index {value} is out of range for {where}, whose shape is {shape}"
        return self._error(IndexError, guard.at, problem, advice)

    def _error(self, kind: type[Exception], at: Source, problem: str, advice: str) -> Exception:
        if not self.options.plain_errors:
            return kind(at.describe(problem, advice))
        (error := kind(problem)).add_note(at.describe("raised here", advice))
        return error
