"""Names and their values. Each assignment binds its name anew, and bindings are joined only when they are read."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from types import FunctionType
from typing import NamedTuple

from fetchadd._errors import CompileError
from fetchadd._frontend import joins, numba_rules, outside, source
from fetchadd._frontend.context import Context
from fetchadd._frontend.interface import Dispatcher
from fetchadd._frontend.joins import Binding, Gap, Join, Meeting, Mismatch, Path, deliver, holder
from fetchadd._frontend.sequences import Steps
from fetchadd._frontend.values import Function, Maybe, Never, Rejected, Result, Unbound, Value
from fetchadd._frontend.views import View
from fetchadd._ir.expressions import FALSE
from fetchadd._ir.statements import Label

Names = dict[str, Binding | Join]
RESULT = "return"  # the name that a function's result goes by, which no variable can have
UNBOUND = Binding(Unbound, None)
MIXING = "Paths can differ in numbers, arrays with as many axes, lists, and tuples or structures of one form."


class Arrival(NamedTuple):
    names: Names
    gap: Gap


@dataclass
class Exit:
    """Somewhere to jump to, and the paths that do."""

    label: Label
    arrivals: list[Arrival] = field(default_factory=list)


@dataclass
class Flow:
    """What holds at the point that the walk has reached. A generator shares it with the code that consumes it."""

    names: Names = field(default_factory=dict)
    reachable: bool = True
    branches: int = 0  # how many run-time branches and loops enclose this point

    def join(self, arrivals: list[Arrival]) -> None:
        """Goes on where some paths meet."""
        self.reachable = bool(arrivals)
        if arrivals:
            self.names = dict(arrivals[0].names)
            for key in {key for each in arrivals[1:] for key in _differing(self.names, each.names)}:
                self.names[key] = Join(key, [(each.names.get(key, UNBOUND), each.gap) for each in arrivals])


def _differing(a: Names, b: Names) -> Iterable[str]:
    return (key for key in a.keys() | b.keys() if a.get(key) is not b.get(key))


class Consumer(NamedTuple):
    """The loop that takes a generator's items."""

    take: Callable[[Value], None]
    changed: set[str]  # the keys of the names that it assigns


@dataclass
class Frame:
    """One inlined call."""

    function: Function
    depth: int  # of calls
    locals: frozenset[str]
    flow: Flow = field(default_factory=Flow)
    prefix: str = ""  # of the keys of its names, in a flow that is shared
    unrolls: int = 0  # the most rounds of a loop that is spelt out if their number is a constant
    is_comprehension: bool = False
    loops: list[tuple[Exit, Exit]] = field(default_factory=list)  # where `break` and `continue` go
    end: Exit = field(default_factory=lambda: Exit(Label("return")))
    helper: Dispatcher | None = None  # the `numba.njit` function that this is, or is a part of
    consumer: Consumer | None = None  # if it is a generator's

    @classmethod
    def of(cls, function: Function, depth: int, helper: Dispatcher | None = None) -> Frame:
        return cls(function, depth, source.local_names(function.node), helper=helper)

    @property
    def is_library(self) -> bool:
        return isinstance(self.function.text, source.Pinned)

    def changed_by(self, nodes: list[ast.AST]) -> set[str]:
        """Finds the keys of the names that running some of its code may assign."""
        keys = {self.prefix + name for name in source.stored(nodes)}
        return keys | self.consumer.changed if self.consumer and source.yields(nodes) else keys


def name_of(key: str) -> str:
    name = key.rpartition(":")[2]
    return "result" if name == RESULT or name.startswith(".") else name


class Variables(Context):
    frame: Frame

    @property
    def flow(self) -> Flow:
        return self.frame.flow

    @property
    def in_numba(self) -> bool:
        return self.frame.helper is not None

    def typed(self, function: object, compute: Callable[..., Value], *values: Value) -> Result:
        """`compute(*values)`, which is Python's `function` of them, by the typing rules of the code in hand."""
        if not (helper := self.frame.helper):
            return compute(*values)
        frame = self.frame
        frame.helper = None  # what the compiler itself calls on the way keeps NumPy's rules
        try:
            return numba_rules.apply(self, helper, function, compute, values)
        finally:
            frame.helper = helper

    def bind(self, name: str, value: Value) -> None:
        if self.frame.helper and name in self.frame.helper.locals:
            value = numba_rules.converted(self, value, self.frame.helper.locals[name])
        if isinstance(value, View) and not value.storage.array.name:
            object.__setattr__(value.storage.array, "name", name)  # a new array is called after its variable
        if isinstance(value, Steps) and value.once and not (self.frame.is_library or self.frame.is_comprehension):
            value = self.library("sequences.each_of", value)  # which can be gone through only once
        self.flow.names[self.frame.prefix + name] = Binding(self.freeze(value, name), self.code.at)

    def freeze(self, value: Value, name: str = "") -> Result:
        return super().freeze(joins.detached(self, value), name)

    def arrive(self) -> Arrival:
        self.code.emit(gap := Gap())
        return Arrival(dict(self.flow.names), gap)

    def leave_for(self, destination: Exit) -> None:
        if self.flow.reachable:
            destination.arrivals.append(self.arrive())
        self.flow.reachable = False

    def read(self, binding: Binding | Join) -> Result:
        if isinstance(binding, Binding):
            return binding.value
        if not binding.merged:
            paths, since = self._paths(binding)
            values = [each.value for each, _ in paths] + ([] if binding.widest is None else [binding.widest])
            variables = holder(self, values, Meeting(name_of(binding.name), binding.is_open and binding, since))
            binding.merged = Binding(variables, next((each.at for each, _ in paths if each.at), self.code.at))
            if not binding.is_open:
                deliver(self, variables, paths)
        return binding.merged.value

    def _paths(self, join: Join) -> tuple[list[Path], float]:
        """Joins that nothing has read are seen through, so that they need no variable and no type of their own.

        Also returns when the outermost loop that a path comes through began.
        """
        paths, seen, pending, since = [], set(), join.arrivals[::-1], join.began
        while pending:
            binding, gap = pending.pop()
            if isinstance(binding, Binding):
                paths.append((binding, gap))
            elif binding.merged or binding.is_open:
                self.read(binding)
                assert binding.merged
                paths.append((binding.merged, gap))
            elif binding not in seen:
                seen.add(binding)
                pending += binding.arrivals[::-1]
                since = min(since, binding.began)
        return paths, since

    def close_loop(self, heads: list[Join], widest: dict[str, Value]) -> bool:
        """Joins what the body left with what it started from. False if that takes wider types, which `widest` gets."""
        settled, found = True, {}
        for head in (each for each in heads if each.merged):
            assert head.merged
            found[head] = paths = self._paths(head)[0]
            values = [head.merged.value, *(each.value for each, _ in paths)]
            try:
                wanted = holder(self, values, Meeting(name_of(head.name), head, head.began))
            except Mismatch as mismatch:
                at = next(each.at for each, _ in reversed(paths) if each is not head.merged and each.at)
                what = "the result" if self.frame.is_library else f"'{name_of(head.name)}'"
                problem = f"{what} cannot become {mismatch.second} inside a loop"
                raise CompileError(at.describe(problem, f"{MIXING} Start a sum of arrays with np.zeros.")) from None
            if not joins.same_types(head.merged.value, wanted):
                settled, widest[head.name] = False, joins.next_guess(head.merged.value, wanted)
        for head in heads if settled else ():
            head.is_open = False
        for head, paths in found.items() if settled else ():
            assert head.merged
            deliver(self, head.merged.value, paths)
        return settled

    def look_up(self, name: str) -> Result:
        scope: Frame | FunctionType = self.frame
        while isinstance(scope, Frame):
            if name in scope.locals:
                return self._local(name, scope.flow.names.get(scope.prefix + name, UNBOUND))
            scope = scope.function.outer
        constants = self.constants.watching(scope)
        try:
            if name in scope.__code__.co_freevars:
                assert scope.__closure__
                cell = scope.__closure__[scope.__code__.co_freevars.index(name)]
                return outside.value_of(self, name, constants.cell(cell, name))
            try:
                return outside.value_of(self, name, constants.entry(scope.__globals__, name))
            except LookupError:
                return constants.unwatched().entry(vars(builtins), name)
        except LookupError:
            advice = "Check the spelling, or pass it as an argument."
            raise Rejected(f"the name '{name}' is not defined", advice) from None

    def _local(self, name: str, binding: Binding | Join) -> Result:
        try:
            value = self.read(binding)
        except Mismatch as mismatch:
            problem = f"'{name}' is {mismatch.first} on one path, and {mismatch.second} on another"
            raise Rejected(problem, MIXING) from None
        problem = f"'{name}' has no value here"
        if binding is UNBOUND:
            raise Rejected(problem, "Assign it first.")
        if value is Unbound:  # so far, as on the first walk of a loop that assigns it further down
            self.require(FALSE, UnboundLocalError, problem)
            raise Never
        if isinstance(value, Maybe) and value.missing is Unbound:
            self.require(value.present.expr, UnboundLocalError, problem)
            return value.value
        return value
