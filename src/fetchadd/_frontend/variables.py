"""Names and their values. Each assignment binds its name anew, and bindings are joined only when they are read."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FunctionType
from typing import NamedTuple

import numpy as np

from fetchadd._errors import CompileError
from fetchadd._frontend import arrays, numba_rules
from fetchadd._frontend.context import Context
from fetchadd._frontend.joins import Binding, Gap, Join, Mismatch, Path, deliver, holder, next_guess, same_types
from fetchadd._frontend.numba_rules import Dispatcher
from fetchadd._frontend.sequences import Steps
from fetchadd._frontend.source import local_names
from fetchadd._frontend.storage import SMALL_LIMIT
from fetchadd._frontend.values import Function, Rejected, Result, Value, rebuilt
from fetchadd._frontend.views import View
from fetchadd._ir.statements import Label

Names = dict[str, Binding | Join]
RESULT = "return"  # the name that a function's result goes by, which no variable can have
_UNSURE = (
    "'{}' may have no value here, or a different array or function on different paths",
    "Give it a value before the `if` or loop that assigns it. Only numbers and small arrays of one shape can differ.",
)


class Arrival(NamedTuple):
    names: Names
    gap: Gap


@dataclass
class Exit:
    """Somewhere to jump to, and the paths that do."""

    label: Label
    arrivals: list[Arrival] = field(default_factory=list)


@dataclass
class Frame:
    """One inlined call."""

    function: Function
    depth: int  # of calls
    locals: set[str]
    names: Names = field(default_factory=dict)  # those assigned on every path to this point
    reachable: bool = True
    comprehends: bool = False  # it is a comprehension's, whose loops are spelt out if their lengths are constants
    branches: int = 0  # how many run-time branches and loops enclose this point
    loops: list[tuple[Exit, Exit]] = field(default_factory=list)  # where `break` and `continue` go
    end: Exit = field(default_factory=lambda: Exit(Label("return")))
    helper: Dispatcher | None = None  # the `numba.njit` function that this is, or is a part of

    @classmethod
    def of(cls, function: Function, depth: int, helper: Dispatcher | None = None) -> Frame:
        return cls(function, depth, local_names(function.node), helper=helper)

    def join(self, arrivals: list[Arrival]) -> None:
        """Goes on with the names that have a value on every path here."""
        self.reachable = bool(arrivals)
        if arrivals:
            self.names = names = dict(arrivals[0].names)
            for other in arrivals[1:]:
                for name in [name for name, binding in names.items() if other.names.get(name) is not binding]:
                    del names[name]
            for name in [name for name in arrivals[0].names if name not in names]:
                if all(name in each.names for each in arrivals):
                    names[name] = Join(name, [(each.names[name], each.gap) for each in arrivals])


class Variables(Context):
    frame: Frame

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
        if isinstance(value, Steps) and value.once:
            raise Rejected("an iterator cannot be kept in a variable", "Loop over it at once, or make a tuple of it.")
        self.frame.names[name] = Binding(self.freeze(value, name), self.code.at)

    def freeze(self, value: Value, name: str = "") -> Result:
        if isinstance(value, View) and getattr(getattr(value.storage, "head", None), "is_open", False):
            return arrays.stand_in(self, value)
        return super().freeze(value, name)

    def arrive(self) -> Arrival:
        self.code.emit(gap := Gap())
        return Arrival(dict(self.frame.names), gap)

    def leave_for(self, destination: Exit) -> None:
        if self.frame.reachable:
            destination.arrivals.append(self.arrive())
        self.frame.reachable = False

    def read(self, binding: Binding | Join) -> Result:
        if isinstance(binding, Binding):
            return binding.value
        if not binding.merged:
            paths = self._paths(binding.arrivals)
            values = [each.value for each, _ in paths] + ([] if binding.widest is None else [binding.widest])
            name = "result" if binding.name == RESULT else binding.name
            variables = holder(self, name, values, binding.is_open and binding)
            binding.merged = Binding(variables, paths[0][0].at)
            if not binding.is_open:
                deliver(self, variables, paths)
        return binding.merged.value

    def _paths(self, arrivals: list[tuple[Binding | Join, Gap]]) -> list[Path]:
        """Joins that nothing has read are seen through, so that they need no variable and no type of their own."""
        paths, seen, pending = [], set(), arrivals[::-1]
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
        return paths

    def close_loop(self, heads: list[Join], widest: dict[str, Value]) -> bool:
        """Joins what the body left with what it started from. False if that takes wider types, which `widest` gets."""
        settled, found = True, {}
        for head in heads:
            if head.merged:
                found[head] = paths = self._paths(head.arrivals)
                try:
                    wanted = holder(self, "", [head.merged.value, *(each.value for each, _ in paths)], head)
                except Mismatch as mismatch:
                    at = next(each.at for each, _ in reversed(paths) if each is not head.merged)
                    assert at
                    what = "the result" if head.name.startswith(".") else f"'{head.name}'"
                    problem = f"{what} cannot become {mismatch.second} inside a loop"
                    advice = (
                        "Only numbers, and tuples and small arrays that keep their shape, can change from one "
                        "iteration to the next. Start a sum of arrays with np.zeros."
                    )
                    raise CompileError(at.describe(problem, advice)) from None
                if not same_types(head.merged.value, wanted):
                    settled, widest[head.name] = False, next_guess(head.merged.value, wanted)
        for head in heads if settled else ():
            head.is_open = False
            if head.merged:
                deliver(self, head.merged.value, found[head])
        return settled

    def look_up(self, name: str) -> Result:
        scope: Frame | FunctionType = self.frame
        while isinstance(scope, Frame):
            if name in scope.locals:
                try:
                    return self.read(scope.names[name])
                except (KeyError, Mismatch):
                    raise Rejected(_UNSURE[0].format(name), _UNSURE[1]) from None
            scope = scope.function.outer
        constants = self.constants.watching(scope)
        try:
            if name in scope.__code__.co_freevars:
                assert scope.__closure__
                cell = scope.__closure__[scope.__code__.co_freevars.index(name)]
                return self.constant(name, constants.cell(cell, name))
            try:
                return self.constant(name, constants.entry(scope.__globals__, name))
            except LookupError:
                return vars(builtins)[name]
        except LookupError:
            advice = "Check the spelling, or pass it as an argument."
            raise Rejected(f"the name '{name}' is not defined", advice) from None

    def constant(self, name: str, value: Value) -> Result:
        """A value from outside the kernel. What can change in place is refused, unless it is small enough to watch."""
        if isinstance(value, tuple):
            parts = [self.constant(name, part) for part in value]
            return value if all(a is b for a, b in zip(parts, value, strict=True)) else rebuilt(value, parts)
        if type(value) is np.ndarray and value.size <= SMALL_LIMIT and value.dtype.kind in "biufc":
            return arrays.constant(self, name, self.constants.contents(value))
        is_array = hasattr(type(value), "__dlpack__") and not isinstance(value, np.generic)
        if is_array or isinstance(value, list | dict | set | bytearray):
            raise Rejected(
                f"'{name}' comes from outside the kernel and holds a mutable {type(value).__name__}",
                f"Pass it as an argument, or make it a tuple or a NumPy array of up to {SMALL_LIMIT} elements.",
            )
        return value
