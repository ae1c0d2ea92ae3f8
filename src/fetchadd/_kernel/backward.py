"""`Kernel.backward`: checks the gradients, and runs the programs of the backward pass with their scratch."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from fetchadd._arrays.adapters import adapter_of
from fetchadd._arrays.overlap import might_overlap, overlap, overlaps_itself
from fetchadd._arrays.views import AnyArray, KernelArray, is_contiguous, restrided
from fetchadd._backends.device import Device
from fetchadd._backends.specialization import Specialization
from fetchadd._errors import CompileError
from fetchadd._ir.expressions import Array, Memory
from fetchadd._ir.rewrite import accesses, find, results
from fetchadd._ir.statements import Load, Program
from fetchadd._kernel.arguments import Arguments, Where, as_array, choose_device, dtype_of, require_writable
from fetchadd._kernel.exact import launch_exactly
from fetchadd._kernel.launcher import Launcher, Purpose, Size, with_hidden, with_plain_integers
from fetchadd._kernel.positions import here, launch_size
from fetchadd._kernel.site import Site
from fetchadd._kernel.structures import Unpacked
from fetchadd._kernel.versions import Version
from fetchadd._model.dtypes import FLOAT32, INT32, INT64, DType, accumulator
from fetchadd._model.grid import Grid, as_grid
from fetchadd._passes.gradients.activity import Thing
from fetchadd._passes.gradients.programs import Adjoint
from fetchadd._plan.tracing import starts

_JOURNAL_ROOM = 64 << 20  # bytes, unless one work-item needs more


@Launcher
def _share(share: KernelArray, gradient: KernelArray, ties: KernelArray, final: KernelArray, old: KernelArray) -> None:
    at = here(old.shape)
    stays = old[at] == final[at]
    share[at] = gradient[at] / max(ties[at] + stays, 1)
    gradient[at] = share[at] if stays else 0


@Launcher
def _add(total: KernelArray, terms: KernelArray) -> None:
    total[here(total.shape)] += terms[here(total.shape)]


def backward(
    launcher: Launcher, size: Size, arguments: Arguments, gradients: Mapping[str, object], where: Where, exact: bool
) -> None:
    given = {name: each for name, each in gradients.items() if each is not None}
    leaves = Unpacked(list(given), list(given.values())).leaves
    entries = {name: each for name, each in leaves.items() if each is not None}
    arrays = {(label := f"gradients[{name!r}]"): as_array(label, each)[0] for name, each in entries.items()}
    device = choose_device(arguments.arrays | arrays, where)
    BackwardPass.of(launcher, size, arguments, device, exact).run(arguments, entries)


class BackwardPass:
    """The backward pass of a launch. It keeps no argument, and can run later on others of their types and shapes."""

    @classmethod
    def of(cls, launcher: Launcher, size: Size, arguments: Arguments, device: Device, exact: bool) -> "BackwardPass":
        grid = Grid(as_grid(with_plain_integers(size), None, device.target._group_limit).size)
        version = launcher._choose(arguments, device, grid, Purpose.GRADIENT)[0]
        return cls(version, grid, arguments, device, exact, launcher._options.fastmath)

    def __init__(
        self, version: Version, grid: Grid, arguments: Arguments, device: Device, exact: bool, fastmath: bool
    ) -> None:
        self.grid, self.kernel, self.order = grid, version.kernel, version.decision.order
        self.device, self.exact, self.fast = device, exact, fastmath and not exact
        for output, other in self.kernel.overlaps(with_hidden(self.kernel, arguments.values)).items():
            raise ValueError(f"'{output.name}' is written and overlaps {other}, so it has no gradient; pass a copy")
        self.named = {each.name: each for each in self.kernel.program.parameters}

    @property
    def loaded(self) -> set[str]:
        """The arrays that the kernel itself reads."""
        return {each.place.array.name for each in find(self.kernel.program.body, Load)}

    def reads(self, names: Collection[str]) -> set[str]:
        """The arrays whose values it needs, given contiguous gradients for those arguments or for some of them."""
        given = [each for name, each in self.named.items() if name in names]
        try:
            return self._passes({each: (accumulator(each.dtype), True) for each in given}, True).reads
        except CompileError:  # it may yet serve for fewer gradients
            return {name for name, each in self.named.items() if isinstance(each, Array)}

    def _passes(self, kinds: Mapping[Thing, tuple[DType, bool]], apart: bool) -> "_Passes":
        key = (Adjoint, len(self.grid.size), apart, frozenset(kinds.items()))
        if key not in self.kernel.loaded:
            self.kernel.loaded[key] = _Passes(self.kernel, kinds, len(self.grid.size), apart)
        passes: _Passes = self.kernel.loaded[key]
        for array, error in self.order.items():
            if array in passes.adjoint.used:
                raise CompileError(f"The order of the work-items decides the result, so it has no gradient.\n{error}")
        return passes

    def run(self, arguments: Arguments, entries: Mapping[str, object]) -> None:
        """`entries` are the gradients, as for `Kernel.backward`."""
        kernel = self.kernel
        values = dict(zip(kernel.program.parameters, with_hidden(kernel, arguments.values), strict=True))
        arrays = {name: as_array(f"gradients[{name!r}]", each) for name, each in entries.items()}
        found = self._matched(values, {name: array for name, (array, _) in arrays.items()})
        site = Site.beside(self.device, [*values.values(), *found.values()])
        are_apart = not might_overlap([*found.values()], [*values.values()])
        clashes = [(a, b) for a in found for b in found if not (are_apart or a is b) and overlap(found[a], found[b])]
        halves = {each: array for each, array in found.items() if dtype_of(each.name, array).is_half}
        for each, array in halves.items():  # whose sums would stall in their own type
            wide = site.zeros(array.shape, FLOAT32)
            found[each] = site.copy(array, wide) if each in kernel.written else wide
        kinds = {each: (dtype_of(each.name, array), is_contiguous(array)) for each, array in found.items()}
        passes = self._passes(kinds, not clashes)
        for each in passes.changed(found):
            name, array, label = each.name, halves.get(each, found[each]), f"gradients[{each.name!r}]"
            obstacle = arrays[name][1]
            if not obstacle and overlaps_itself(array):
                obstacle = "overlaps itself"
            if obstacle and each in kernel.written:  # it can still come in
                found[each] = site.copy(found[each])
                halves.pop(each, None)
                continue
            require_writable(label, entries[name], arrays[name][0], obstacle)
            others = [b for a, b in clashes if a is each and (a in kernel.written or b in kernel.written)]
            others += [other for other, value in values.items() if not are_apart and overlap(array, value)]
            for rival in others:
                raise ValueError(f"{label} overlaps '{rival.name}' or its gradient; pass a copy")
            adapter_of(entries[name]).changed(entries[name])
        if not self.grid.total:
            return
        repeatable = any(adapter_of(each).wants_repeatable_sums() for each in entries.values())
        self._launch_all(site, passes, values, found, repeatable)
        for each in (each for each in passes.changed(found) if each in halves):
            if each in kernel.written:
                site.copy(found[each], halves[each])
            elif math.prod(shape := found[each].shape):  # added, since several gradients may be one array
                _add.launch(launch_size(shape), halves[each], found[each], device=site.device)

    def _launch_all(
        self, site: Site, passes: "_Passes", values: dict[Any, Any], found: dict[Thing, Any], repeatable: bool
    ) -> None:
        """Launches the adjoint's programs. `found` has the gradients, and `values` gains the scratch."""
        adjoint, arguments, grid = passes.adjoint, set(values), self.grid

        def copies(program: Program) -> dict[Array, Any]:
            """Copies the arguments that it changes on its way."""
            return {each: site.copy(values[each]) for each in passes.variant(program).written if each in arguments}

        def launch(program: Program, grid: Grid, own: dict[Any, Any], sums: bool = False, fast: bool = False) -> None:
            variant, every = passes.variant(program, fast), values | own
            given = tuple(every[each] for each in program.parameters)
            # One work-item makes its sums in one order, and may do so with plain loads and stores.
            is_exact = sums and (self.exact or repeatable) and grid.total > 1
            if not (is_exact and launch_exactly(self.device, variant, grid, given, self.exact)):
                self.device._run(variant, grid, given)

        for each, gradient in adjoint.gradients.items():
            if each in found:
                values[gradient] = found[each]
            elif gradient.memory is Memory.GLOBAL and gradient in adjoint.main.parameters:
                values[gradient] = site.zeros(values[each].shape, gradient.dtype)
        if adjoint.extremes:
            for array, (final, share) in adjoint.extremes.items():
                values[final], values[share] = site.copy(values[array]), site.empty(values[array].shape, share.dtype)
                values[adjoint.ties[array]] = site.zeros(values[array].shape, INT32)
            for program in (adjoint.finding, adjoint.tying):
                launch(program, grid, copies(program))
            for array, (final, share) in adjoint.extremes.items():
                parts = values[share], found[array], values[adjoint.ties[array]], values[final], values[array]
                _share.launch(launch_size(values[array].shape), *parts, device=site.device)
        if not adjoint.counting:
            fast = self.fast and not repeatable and not adjoint.extremes
            return launch(adjoint.main, grid, copies(adjoint.main), sums=True, fast=fast)
        longest = site.zeros((), INT64)
        launch(adjoint.counting, grid, copies(adjoint.counting) | {adjoint.longest: longest})
        length = max(site.fetch(longest).item(), 1)
        step = min(max(_JOURNAL_ROOM // (16 * length), 1), grid.total)
        own: dict[Any, Any] = copies(adjoint.main) | {adjoint.journal: site.empty((step, length, 2), INT64)}
        for start in starts(grid.total, step):
            own |= zip(adjoint.piece, (start, *grid.size), strict=True)
            launch(adjoint.main, Grid((min(step, grid.total - start),)), own, sums=True)
        return None

    def _matched(self, values: Mapping[Thing, Any], gradients: Mapping[str, AnyArray]) -> dict[Thing, Any]:
        """The gradients by parameter, once their names, types and shapes have been checked."""
        found: dict[Thing, Any] = {}
        for name, array in gradients.items():
            if (parameter := self.named.get(name)) is None or not parameter.dtype.is_float:
                floats = ", ".join(each.name for each in values if each.dtype.is_float) or "none"
                raise ValueError(f"'gradients' has {name!r}, but the kernel's float arguments are {floats}")
            shape = values[parameter].shape if isinstance(parameter, Array) else ()
            if not dtype_of(name, array).is_float or array.shape not in (shape, shape or (1,)):
                raise ValueError(
                    f"gradients[{name!r}] must hold floats of the shape {shape}, not {array.dtype} of {array.shape}"
                )
            found[parameter] = array if shape else restrided(array, (), ())
        if not any(each in found for each in self.kernel.written):
            written = ", ".join(each.name for each in self.kernel.written if each.dtype.is_float) or "none"
            raise ValueError(f"'gradients' needs an entry for a float array that the kernel writes: {written}")
        return found


class _Passes:
    """The adjoint for gradients of some types and layouts, and the kernels of its programs."""

    def __init__(
        self, kernel: Specialization, kinds: Mapping[Thing, tuple[DType, bool]], rank: int, apart: bool
    ) -> None:
        given = {
            each: replace(each, name=f"gradient of {each.name}", dtype=dtype, contiguous=contiguous)
            if isinstance(each, Array)
            else Array(f"gradient of {each.name}", dtype, 0)
            for each, (dtype, contiguous) in kinds.items()
        }
        self.kernel, self.adjoint = kernel, Adjoint(kernel.program, given, rank, apart)
        self.variants: dict[tuple[Program, bool], Specialization] = {}

    def variant(self, program: Program, fast: bool = False) -> Specialization:
        if (program, fast) not in self.variants:
            options = replace(self.kernel.options, fastmath=fast)
            self.variants[program, fast] = self.kernel.with_program(program, options)
        return self.variants[program, fast]

    @cached_property
    def reads(self) -> set[str]:
        adjoint = self.adjoint
        programs = filter(None, (adjoint.main, adjoint.counting, adjoint.finding, adjoint.tying))
        read = {each.place.array for program in programs for each in accesses(program.body) if results(each)}
        return {each.name for each in (*read, *adjoint.extremes) if each in self.kernel.program.parameters}

    def changed(self, given: Mapping[Thing, Any]) -> list[Thing]:
        adjoint = self.adjoint
        written = self.variant(adjoint.main).written
        return [each for each in given if adjoint.gradients[each] in written or each in adjoint.extremes]
