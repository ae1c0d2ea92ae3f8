"""Names and their values. A variable has one type throughout, found by repeating the walk until none widens."""

from __future__ import annotations

import builtins
from collections import Counter
from dataclasses import dataclass, field
from types import FunctionType

import numpy as np

from fetchadd._frontend import numbers as n
from fetchadd._frontend.constants import same
from fetchadd._frontend.context import Context, Dialect
from fetchadd._frontend.source import assignments
from fetchadd._frontend.values import Function, Rejected, Scalar, Slot, Type, Value, View, describe, is_number
from fetchadd._ir.expressions import Var
from fetchadd._ir.statements import Label

Names = dict[str, Value]
Key = tuple[object, ...]


@dataclass
class Exit:
    """Somewhere to jump to, and the names that were assigned at each jump."""

    label: Label
    arrivals: list[Names] = field(default_factory=list)


@dataclass
class Frame:
    """One inlined call."""

    function: Function
    path: Key  # the chain of calls that led here
    counts: Counter[str]
    names: Names = field(default_factory=dict)  # those assigned on every path to this point
    visits: Counter[object] = field(default_factory=Counter)  # to each call, which unrolling can repeat
    reachable: bool = True
    branches: int = 0  # how many run-time branches and loops enclose this point
    loops: list[tuple[Exit, Exit]] = field(default_factory=list)  # where `break` and `continue` go
    before_loop: Names = field(default_factory=dict)
    returns: list[Value] = field(default_factory=list)
    end: Label = field(default_factory=lambda: Label("return"))

    @classmethod
    def of(cls, function: Function, path: Key) -> Frame:
        return cls(function, path, assignments(function.node))

    def jump(self, destination: Exit | None) -> None:
        if self.reachable and destination:
            destination.arrivals.append(dict(self.names))
        self.reachable = False

    def join(self, arrivals: list[Names]) -> None:
        """Goes on with the names that mean the same on every path here."""
        self.reachable = bool(arrivals)
        if arrivals:
            self.names = {
                name: value
                for name, value in arrivals[0].items()
                if all(name in other and same(other[name], value) for other in arrivals[1:])
            }


class Variables(Context):
    frame: Frame

    def __init__(self, dialect: Dialect, types: dict[Key, Type]) -> None:
        super().__init__(dialect)
        self.types = types
        self.widened = False
        self.slots: dict[Key, Slot] = {}

    def keep(self, key: Key, name: str, value: Value) -> Value:
        """Writes the numbers in `value` to the slots of `key`, and returns those."""
        if isinstance(value, tuple):
            return tuple(self.keep((*key, at), name, part) for at, part in enumerate(self.freeze(value)))
        if not is_number(value):
            return value
        known = self.types.get(key)
        given = n.type_of(self, value)
        self.types[key] = dtype, strength = wanted = n.promote(self, known or given, given)
        slot = self.slots.get(key)
        if slot is None or wanted != known:
            self.widened |= slot is not None
            scalar = Scalar(Var(name, dtype), strength)
            slot = self.slots.setdefault(key, Slot(scalar))
            slot.scalar = scalar
            self.mutable.add(scalar.expr)
        assert isinstance(slot.scalar.expr, Var)
        self.code.assign(slot.scalar.expr, n.convert(self, value, dtype))
        return slot

    def bind(self, name: str, value: Value, counter: bool = False) -> None:
        """A loop's `counter` needs no slot, unless the loop itself assigns it."""
        frame = self.frame
        if isinstance(value, View) and not value.array.name:
            object.__setattr__(value.array, "name", name)  # a new local or private array is called after its variable
        if frame.counts[name] > 1 and not (counter and name not in frame.before_loop):
            value = self.keep((*frame.path, name), name, value)
        else:
            value = self.freeze(value, name)
        if name in frame.before_loop and not same(frame.before_loop[name], value):
            raise Rejected(
                f"'{name}' cannot become {describe(contents(value))} inside a loop",
                "Only numbers, and tuples of them that keep their length, can change from one iteration to the next.",
            )
        frame.names[name] = value

    def look_up(self, name: str) -> Value:
        scope: Frame | FunctionType = self.frame
        while isinstance(scope, Frame):
            if name in scope.names:
                return contents(scope.names[name])
            if name in scope.counts:
                raise Rejected(
                    f"'{name}' may have no value here, or a different array or function on different paths",
                    "Give it a number before the `if` or loop that assigns it. An array cannot be chosen at run time.",
                )
            scope = scope.function.outer
        constants = self.constants.watching(scope)
        try:
            if name in scope.__code__.co_freevars:
                assert scope.__closure__
                return constant(name, constants.cell(scope.__closure__[scope.__code__.co_freevars.index(name)]))
            try:
                return constant(name, constants.entry(scope.__globals__, name))
            except LookupError:
                return vars(builtins)[name]
        except LookupError:
            raise Rejected(
                f"the name '{name}' is not defined", "Check the spelling, or pass it as an argument."
            ) from None


def contents(value: Value) -> Value:
    if isinstance(value, tuple) and not hasattr(value, "_fields"):
        return tuple(map(contents, value))
    return value.scalar if isinstance(value, Slot) else value


def constant(name: str, value: Value) -> Value:
    """A value from outside the kernel. What can change in place could not be watched, and so is refused."""
    if isinstance(value, tuple):
        for part in value:
            constant(name, part)
    is_array = hasattr(type(value), "__dlpack__") and not isinstance(value, np.generic)
    if is_array or isinstance(value, list | dict | set | bytearray):
        raise Rejected(
            f"'{name}' comes from outside the kernel and holds a mutable {type(value).__name__}",
            "Pass it as an array argument, or make it a tuple.",
        )
    return value
