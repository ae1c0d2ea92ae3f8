"""The ways in which the rounds of one translated loop can run, and the choice among them for a call."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import cast

from fetchadd._arrays.overlap import overlap
from fetchadd._arrays.views import AnyArray, Values
from fetchadd._backends.backend import backend_of
from fetchadd._backends.device import Device
from fetchadd._backends.specialization import Specialization
from fetchadd._errors import CompileError
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Array, Position, Var
from fetchadd._ir.rewrite import all_nodes, contains, find, rewrite
from fetchadd._kernel.pointers import rises
from fetchadd._kernel.versions import Version, Versions
from fetchadd._loops.outlining import Outline
from fetchadd._loops.results import Outcome
from fetchadd._loops.steps import Steps
from fetchadd._model.atomics import Op
from fetchadd._model.grid import Grid
from fetchadd._model.records import record
from fetchadd._passes.dependence.launch import Launch
from fetchadd._passes.exact.rewriting import summed_arrays
from fetchadd._passes.loops.chunks import Chunks, as_terms
from fetchadd._passes.loops.nests import Count, Lengths, Nest, Sequential, Work
from fetchadd._passes.loops.state import State, state_of
from fetchadd._passes.loops.verdict import Verdict, judge
from fetchadd._passes.loops.visits import Visits
from fetchadd._passes.slicing import rehearsal
from fetchadd._passes.updates.decision import Decision
from fetchadd._plan.symbols import value_of
from fetchadd._plan.tracing import choose, formula, once, outside

# In statements. Below the first, a loop with state is done before its two to four launches would be.
LEAST_SHARED = 60_000
LEAST_LAUNCH = 150_000  # of a round of a loop in order, from which the loops in it gain by launches of their own


@record()
class Way:
    """How one call runs. With no `grid`, it is in order."""

    reason: str = ""  # for that
    grid: Grid | None = None  # of the rounds
    kernel: Specialization | None = None
    chunks: ChunkKernels | None = None
    verdict: Verdict | None = None
    in_python: bool = False


class ChunkKernels:
    def __init__(self, chunks: Chunks, whole: Specialization, visits: Visits | None = None) -> None:
        self.chunks, self.whole, self.visits = chunks, whole, visits
        self.main = whole.with_program(chunks.main())
        self._made: dict[Callable[..., s.Program], Specialization] = {}

    def get(self, program: Callable[..., s.Program], *given: s.Body) -> Specialization:
        """Gives the kernel for a method of `Chunks`."""
        if program not in self._made:
            self._made[program] = self.whole.with_program(program(self.chunks, *given))
        return self._made[program]

    @cached_property
    def by_sorting(self) -> ChunkKernels:
        """The kernels that need no table of cursors."""
        visits = Visits(self.chunks.state, self.chunks.verdict)
        return ChunkKernels(Chunks(visits.state, visits.verdict, bool(self.chunks.sums)), self.whole, visits)


class _Rounds(Versions):
    """The verdicts on the rounds of one or more levels, each with what it holds for."""

    def __init__(self, ways: Ways, state: State, rank: int) -> None:
        whole, program = ways.whole, state.nest.one_round(rank)
        self.ways, self.state, self.rank = ways, state, rank
        super().__init__(replace(whole.translation, program=program), whole.options, whole.target, ways.names, rises)
        self.chunks: dict[Specialization, ChunkKernels] = {}

    def _decision(self, launch: Launch, on_cpu: bool) -> Verdict:
        keeps_order = backend_of(self.target).keeps_order
        verdict = judge(self.program, launch, self.state if self.rank == 1 else None, keeps_order)
        if self.ways.is_exact and not verdict.reason:
            verdict.reason = _inexact(verdict, self.state, launch)
        return verdict

    def _kernel(self, decision: Decision) -> Specialization:
        verdict, whole = cast(Verdict, decision), self.ways.whole
        if verdict.reason and not verdict.by_rows:
            return whole
        if verdict.by_rows or (self.state.is_empty and not verdict.counting):
            return whole.with_program(verdict.program)
        kernels = ChunkKernels(Chunks(self.state, verdict, self.ways.is_exact), whole)
        self.chunks[kernels.main] = kernels
        return kernels.main

    def judged(self, device: Device, grid: Grid, args: Sequence[AnyArray], values: Values) -> Version:
        def serves(version: Version) -> bool:
            is_plain = version.kernel is not self.ways.whole and version.kernel not in self.chunks
            kernel, over = (version.kernel, grid) if is_plain else (self.ways.whole, Grid((1,)))
            return self.serves(version, grid, args, partial(device._may_overlap, kernel, over, values))

        return choose(lambda: self.for_rounds(value_of(grid), value_of(args)), serves)

    def for_rounds(self, grid: Grid, args: Sequence[AnyArray]) -> Version:
        aliases = self._aliases(args)
        for version in self._known:
            if version.aliases == aliases and (not version.holds or version.holds(grid.size, None, args)):
                return version
        self._known[:] = (version := self._decide(grid, args, aliases, True, may_wait=True)), *self._known[:64]
        return version


def _inexact(verdict: Verdict, state: State, launch: Launch) -> str:
    """Says why the floats of a loop in parallel could round differently from run to run, if they could."""
    if any(cell.dtype.is_float for cell in state.running) or launch.same or launch.overlapping:
        return "exact=True allows no other order for a running sum, or for arrays that overlap"
    try:
        summed_arrays(verdict.program)
    except CompileError:
        return "exact=True allows no other order for a product, or for a sum that is also read"
    return ""


class Ways:
    def __init__(self, versions: Versions, names: Sequence[str], outline: Outline, is_exact: bool) -> None:
        self.versions, self.names, self.outline, self.is_exact = versions, names, outline, is_exact
        self.whole = versions.as_written.kernel
        self.outcome = cast(Outcome, versions.translation.outcome)
        self.program, self.results = versions.program, list(self.outcome.arrays.values())
        self.written = [each.name for each in self.whole.written if each not in self.results]
        self.lengths = Lengths(self.program, versions.places)
        self.reason, self.state, self.counts = "", None, list[Count]()
        try:
            self.state, self.counts = self._analysed()
        except Sequential as error:
            self.reason = str(error)
        self._rounds: dict[int, _Rounds] = {}

    @staticmethod
    def obstacle(program: s.Program) -> str:
        """Says why a program is no ordinary loop, if it is none."""
        has_position = any(isinstance(each, Position) for each in all_nodes(program.body))
        if has_position or contains(program.body, s.Atomic, s.Update, s.Fence, s.Barrier, s.Collective):
            return "it uses what only a kernel has"
        return ""

    def _analysed(self) -> tuple[State, list[Count]]:
        outline = self.outline
        if not outline.iterable:
            raise Sequential("a while loop does not know its rounds ahead")
        for each in (*outline.breaks, *outline.returns):
            raise Sequential(f"line {each.lineno} may end it early")
        state = state_of(nest := Nest.of(self.program, self.results))
        if not self.whole.options.bounds_check and any(each.reads_more for each in state.selections):
            raise Sequential("the code under a test of its best value so far could read out of bounds, unchecked")
        counts = []
        for loop in nest.levels() if state.is_empty else [nest.loop]:
            if not (count := self.lengths.count(loop)):
                break
            counts.append(count)
        if not counts:
            raise Sequential("the number of its rounds depends on an array's elements")
        return state, counts

    def changes_constant(self, given: Mapping[str, AnyArray]) -> str:
        """Says which array it writes that is also compiled in as a constant, if any. This is traced."""
        for constant in self.versions.translation.constants.arrays:
            for name in self.written:
                if overlap(given[name], outside(constant)):
                    return f"it writes '{name}', which it also reads through a global, a module or a class"
        return ""

    def rounds(self, rank: int) -> _Rounds:
        assert self.state
        return self._rounds.get(rank) or self._rounds.setdefault(rank, _Rounds(self, self.state, rank))

    @cached_property
    def work(self) -> Work:
        return self.lengths.work(self.program.body)

    def choose(self, device: Device, args: Sequence[AnyArray], values: Values) -> Way:
        """This is traced."""
        way = self._in_parallel(device, args, values) if self.state else Way(self.reason)
        if not way.grid and (launches := self._steps.work) and formula(launches.of_call, args) > LEAST_LAUNCH:
            if once(self._steps.has_parallel_loop, args, LEAST_LAUNCH):
                return replace(way, in_python=True)
        return way

    def _in_parallel(self, device: Device, args: Sequence[AnyArray], values: Values) -> Way:
        assert self.state
        count = formula(self.counts[0], args)
        if count < 2:
            return Way("it has only one round" if count == 1 else "it has no rounds")
        grid = Grid((count,))
        version = once(self.rounds, 1).judged(device, grid, args, values)
        verdict = cast(Verdict, version.decision)
        if verdict.reason and not verdict.by_rows:
            return Way(verdict.reason)
        if chunks := self.rounds(1).chunks.get(version.kernel):
            is_brief = not (self.is_exact or self._is_open_ended) and formula(self.work.of_call, args) < LEAST_SHARED
            return Way("it is too brief to share") if is_brief else Way("", grid, version.kernel, chunks, verdict)
        for rank in range(1 if verdict.by_rows else len(self.counts), 1, -1):
            sizes = [count, *(formula(each, args) for each in self.counts[1:rank])]
            if all(size > 0 for size in sizes):
                deeper = once(self.rounds, rank).judged(device, Grid(tuple(sizes)), args, values)
                # A loop that adds up a row's own terms is best left in the work-item.
                if not cast(Verdict, deeper.decision).reason and _atomics(deeper) <= _atomics(version):
                    return Way("", Grid(tuple(sizes)), deeper.kernel, None, cast(Verdict, deeper.decision))
        return Way(verdict.reason, grid, version.kernel, None, verdict)

    def for_gradient(self, args: Sequence[AnyArray]) -> tuple[Version, Grid]:
        """Gives the program to differentiate: a round if it can be, and else the whole loop."""
        if self.state and (count := self.counts[0](args)) > 1:
            version = self.rounds(1).for_rounds(Grid((count,)), args)
            verdict = cast(Verdict, version.decision)
            has_products = any(each.op is Op.MUL for each in find(verdict.program.body, s.Atomic))
            if not (verdict.reason or verdict.counting or has_products):
                if program := as_terms(self.state, verdict.program):
                    return replace(version, kernel=self.whole.with_program(program)), Grid((count,))
        return self.versions.as_written, Grid((1,))

    @cached_property
    def _is_open_ended(self) -> bool:
        loops = (*find(self.program.body, s.For), *find(self.program.body, s.Loop))
        return not all(map(self.lengths.count, loops))

    @cached_property
    def _steps(self) -> Steps:
        return Steps(self.program, self.outline, self.versions.places)

    def first_error(self, by_rows: bool) -> Specialization | None:
        """Makes a kernel that raises what the first failing round would, and changes nothing.

        There is none if some check depends on what the loop writes. Threads then know the earliest failure themselves,
        unless they go `by_rows`, for which the other checks must do.
        """
        if not self.written:
            return self.whole

        def as_check(each: s.Statement) -> s.Body | None:
            if not (isinstance(each, s.Access) and any(each.place.guards)):
                return None
            checks.append(s.Load(Var("", each.place.array.dtype), each.place, at=each.at))
            return checks[-1], each

        checks: list[s.Statement] = [*find(self.program.body, s.Require)]
        body = rewrite(self.program.body, as_check)
        if by_rows:
            checks = [each for each in checks if rehearsal(body, [each]) is not None]
        part = rehearsal(body, checks)
        return None if part is None else self.whole.with_program(replace(self.program, body=part))


def _atomics(version: Version) -> set[Array]:
    return {each.place.array for each in find(version.decision.program.body, s.Atomic)}
