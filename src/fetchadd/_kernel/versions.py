"""The versions of one translation, which differ in what its updates in place have become."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations

from fetchadd._arrays.overlap import overlap, overlaps_itself
from fetchadd._arrays.torch_determinism import cannot_repeat
from fetchadd._arrays.views import AnyArray, DeviceArray, is_same_view
from fetchadd._backends.backend import backend_of
from fetchadd._backends.specialization import Specialization
from fetchadd._frontend.interface import Translation
from fetchadd._ir.expressions import Array, Var
from fetchadd._ir.printer import show
from fetchadd._ir.rewrite import written_arrays
from fetchadd._ir.statements import Options
from fetchadd._model.grid import Grid, Shape
from fetchadd._model.records import record
from fetchadd._passes.combining import order_dependence
from fetchadd._passes.dead_code import remove_dead_code
from fetchadd._passes.dependence.launch import Launch, Symbols, Test
from fetchadd._passes.updates.decision import Decision, orders_itself
from fetchadd._plan.tracing import formula, opaque
from fetchadd._targets.rules import Target

_REMEMBERED = 64  # decisions
Pairs = frozenset[tuple[Array, Array]]
Rises = Callable[[AnyArray], bool]  # tests the pointers of a sparse matrix
_APART: tuple[Pairs, Pairs] = frozenset(), frozenset()


@record()
class Version:
    kernel: Specialization
    decision: Decision
    aliases: tuple[Pairs, Pairs] = _APART  # the arguments that are one view, and those that overlap
    holds: Test | None = None  # whether the decision is right for another launch, unless it is for all
    is_as_written: bool = False


class Versions:
    def __init__(
        self, translation: Translation, options: Options, target: Target, names: Sequence[str], rises: Rises
    ) -> None:
        """`names` are those of the arguments, among which some may be None, and so no parameters."""
        self.translation, self.options, self.target, self._rises = translation, options, target, rises
        self.program = replace(translation.program, body=remove_dead_code(translation.program.body))
        self.places = {each: names.index(each.name) for each in self.program.parameters if each.name in names}
        self.arrays = [each for each in self.places if isinstance(each, Array)]
        self.written = written_arrays(self.program.body)
        self._on_cpu = backend_of(target).keeps_order
        self._kernels: dict[str, Specialization] = {}
        self._known: list[Version] = []

    def fits(self, args: Mapping[str, AnyArray]) -> bool:
        """Tells whether the translation serves arguments of its types. Refuses any that overlap where they may not."""
        if any(args[name].shape[axis] != extent for (name, axis), extent in self.translation.fixed.items()):
            return False

        def size(name: str, axis: int | None) -> int:
            return abs(formula(int, args[name])) if axis is None else args[name].shape[axis]  # type: ignore[arg-type]

        translation = self.translation
        if not all(holds(size) for holds in translation.conditions):
            return False
        if any(overlap(args[a.name], args[b.name]) for a, b in translation.apart) != translation.is_eager:
            return False
        for a, b in translation.copied:
            if overlap(args[a.name], translation.captured[b] if b in translation.captured else args[b.name]):
                problem = f"'{a.name}' overlaps '{b.name.strip('<>')}', which this kernel takes not to change"
                raise ValueError(f"{problem}; pass a copy")
        return True

    def for_launch(self, grid: Grid, args: Sequence[AnyArray]) -> Version:
        version = self._find(grid, args, self._aliases(args), self._on_cpu)
        if error := version.decision.refusal:
            raise error
        return version

    def for_types(self, grid: Grid, args: Sequence[AnyArray]) -> Specialization:
        """Finds the kernel for arguments that are only examples, whose overlaps and races at this size mean nothing."""
        version = self._find(grid, args, _APART, self._on_cpu)
        if (error := version.decision.refusal) and not version.decision.race:
            raise error
        return version.kernel

    def for_check(self, grid: Grid, args: Sequence[AnyArray]) -> Version:
        """A race between views that overlap is to be shown, although a CPU would run them in order."""
        aliases = self._aliases(args)
        return self._find(grid, args, aliases, not (aliases[1] or any(isinstance(each, DeviceArray) for each in args)))

    def repeatable(self, version: Version) -> Specialization:
        """Gives a kernel with the same effect on every run. Where their order could show, work-items run in order."""
        decision = version.decision
        access = order_dependence(decision.program) or next(iter(decision.meeting), None)
        if not access or decision.program.in_order:
            return version.kernel
        if self._on_cpu and not orders_itself(decision.program.body):
            return self._kernel(replace(decision, program=replace(decision.program, in_order=True)))
        assert access.at
        cannot_repeat(access.at.describe("the effect of this depends on the order of the work-items"))
        return version.kernel

    def _find(self, grid: Grid, args: Sequence[AnyArray], aliases: tuple[Pairs, Pairs], on_cpu: bool) -> Version:
        if not (self.options.race_check and grid.total):
            return self.as_written
        for version in self._known:
            if version.aliases == aliases and version.decision.on_cpu == on_cpu:
                if not version.holds or version.holds(grid.size, grid.group, args):
                    return version
        version = self._decide(grid, args, aliases, on_cpu, may_wait=False)
        if version.decision.order and not on_cpu:  # worth a wait for the device
            version = self._decide(grid, args, aliases, on_cpu, may_wait=True)
        if not version.decision.refusal:
            known = [version, *self._known[:_REMEMBERED]]
            self._known = sorted(known, key=lambda each: each.decision.program is not self.program)  # the plain first
        return version

    def serves(self, version: Version, grid: Grid, args: Sequence[AnyArray], may_overlap: Callable[[], bool]) -> bool:
        """Tells whether a version is right for another launch on arguments of the same types. This is traced."""
        if not self.options.race_check:
            return True
        if not grid.total or version.is_as_written:
            return not grid.total
        if version.aliases != (self._aliases(args) if may_overlap() else _APART):
            return False
        return not version.holds or bool(opaque(version.holds, grid.size, grid.group, args))

    @cached_property
    def as_written(self) -> Version:
        decision = Decision(self.program, Symbols(None), on_cpu=True)
        return Version(self._kernel(decision), decision, is_as_written=True)

    def _kernel(self, decision: Decision) -> Specialization:
        text = "" if decision.program is self.program else show(decision.program)
        if text not in self._kernels:
            translation = replace(self.translation, program=decision.program)
            self._kernels[text] = Specialization(translation, self.options, self.target)
        return self._kernels[text]

    def _aliases(self, args: Sequence[AnyArray]) -> tuple[Pairs, Pairs]:
        if not self.options.race_check:
            return _APART
        views = {array: args[self.places[array]] for array in self.arrays}
        pairs = [
            (a, b)
            for a, b in combinations(self.arrays, 2)
            if (a in self.written or b in self.written) and overlap(views[a], views[b])
        ]
        same = frozenset((b, a) for a, b in pairs if is_same_view(views[a], views[b]))
        others = {pair for a, b in pairs if (b, a) not in same for pair in ((a, b), (b, a))}
        for array, view in views.items():
            if array in self.written and not array.contiguous and overlaps_itself(view):
                others.add((array, array))
        return same, frozenset(others)

    def _decide(
        self, grid: Grid, args: Sequence[AnyArray], aliases: tuple[Pairs, Pairs], on_cpu: bool, may_wait: bool
    ) -> Version:
        """Unless it `may_wait`, pointers that only a wait for their device could test count as not rising."""
        tested: dict[int, bool] = {}
        views = {array: args[self.places[array]] for array in self.arrays}

        def pointers_rise(array: Array) -> bool:
            if array not in views:  # a global
                return False
            pointers, place = views[array], self.places[array]
            if isinstance(pointers, DeviceArray) and not (may_wait or pointers.queue.synchronous):
                return False
            if place not in tested:
                tested[place] = self._rises(pointers)
            return tested[place]

        shapes = {array: view.shape for array, view in views.items()}
        integers = {e: int(args[at]) for e, at in self.places.items() if isinstance(e, Var) and not e.dtype.is_float}  # type: ignore[arg-type]
        same = self._first_names(aliases[0])
        overlapping = frozenset((same.get(a, a), same.get(b, b)) for a, b in aliases[1])
        launch = Launch(grid, shapes, integers, same, overlapping, pointers_rise)
        decision = self._decision(launch, on_cpu)
        views.clear()  # the decision is kept, and must not keep the arrays alive
        holds = decision.symbols.test(decision.grounds.conditions, self.places) if decision.grounds.conditions else None
        holds = _with_pointer_test(holds, tested, self._rises) if tested else holds
        return Version(self._kernel(decision), decision, aliases, holds)

    def _decision(self, launch: Launch, on_cpu: bool) -> Decision:
        from fetchadd._passes.updates.deciding import decide  # which the library never needs

        return decide(self.program, launch, on_cpu)

    def _first_names(self, same: Pairs) -> dict[Array, Array]:
        """Takes each of several names for one view to the first of them that is written."""
        first: dict[Array, Array] = {}
        for array in (each for each in self.arrays if each in self.written and each not in first):
            first |= {other: array for other in self.arrays if {(array, other), (other, array)} & same}
        return first


def _with_pointer_test(holds: Test | None, expected: Mapping[int, bool], rises: Rises) -> Test:
    """Adds to a test that the same pointers rise as did before. `expected` has them by their places."""

    def test(size: Shape, group: Shape | None, args: Sequence[AnyArray]) -> bool:
        if holds and not holds(size, group, args):
            return False
        return all([rises(args[place]) == truth for place, truth in expected.items()])  # noqa: C419

    return test
