"""Follows one call through a plan's tree, and records the steps from where the call leaves it.

A step is named by its number along its path, after an "e" for an effect or else a "v". So the variables of a
plan's code, if that began the call, are the values of the steps that the trace comes to, one after another.
"""

import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from types import BuiltinMethodType, MethodType
from typing import NamedTuple, cast

from fetchadd._plan.bounds import Bounds
from fetchadd._plan.steps import Kind, Step


class Expression(NamedTuple):
    """A template as for a step, and its operands: each is a `Named` value or a constant."""

    template: str
    operands: tuple[object, ...] = ()


class Named(NamedTuple):
    """The value of an argument or a step in this call."""

    name: str
    value: object


class Resource:
    """Something that one step takes and a later one gives back, such as a claim on an array."""

    __slots__ = ()

    def release(self) -> None:
        """Gives it back, if it is still held."""


def release_all(values: Mapping[str, object]) -> None:
    """For the end of a call, where an interrupt may have come in the place of a step that gives something back."""
    for each in values.values():
        if isinstance(each, Resource):
            each.release()


def has_effects(done: Mapping[str, object]) -> bool:
    """Tells whether a plan's code got as far as an effect, or an "error"."""
    return any(name[0] == "e" for name in done)


class _Thread(threading.local):
    trace: "Trace | None" = None


this_thread = _Thread()
under_way: set[object] = set()  # traces and explanations in any thread; testing this is quicker than `this_thread`


@contextmanager
def tracing(trace: "Trace | None") -> Iterator[None]:
    """Makes `trace` this thread's. With None, calls run as they do outside every trace."""
    outer, this_thread.trace = this_thread.trace, trace
    try:
        yield
    finally:
        this_thread.trace = outer


class Trace:
    def __init__(self, root: Step, done: dict[str, object]) -> None:
        """If a plan's code began the call, `done` has its variables, and any "error" that stopped it."""
        # No variable keeps the error, since its traceback would then keep the arguments alive in a cycle.
        self.error = cast(BaseException | None, done.pop("error", None))
        self.is_complete = self.error is None  # so that its steps may be kept. None records a caught exception.
        self.is_in_tree = True  # an earlier call has taken every step so far
        self.resources: dict[str, object] = {}
        self.holds_claim = False  # on its arrays, for this thread alone
        self.bounds: dict[str, Bounds] = {}  # of integers, by name
        self._done = done
        self._reached = max((int(name[1:]) for name in done if name[0] in "ev"), default=0)  # by the plan's code
        self._count, self._last = 0, root
        self._outcome: object = None  # of the last step, if that was a guard
        self._graft: tuple[Step, object, Step] | None = None  # where the new steps leave the tree, and the first one
        self._known: dict[Hashable, Named] = {}  # formulas and guards, so that each is recorded once
        self._kept: list[object] = []  # whose ids are in those keys

    def formula(self, expression: Expression, compute: Callable[[], object], kind: Kind = Kind.FORMULA) -> Named:
        """Records a step whose value is the same throughout a call, unless it has been recorded."""
        key = kind, expression.template, *map(self._identity, expression.operands)
        if key not in self._known:
            self._known[key] = self.run(kind, expression, compute)
        return self._known[key]

    def run(self, kind: Kind, expression: Expression, compute: Callable[[], object]) -> Named:
        """Records a step, and computes it unless the plan's code has done so."""
        step = self._advance(kind, expression)
        if self.is_in_tree and step.name in self._done:
            value = self._done[step.name]
        elif self.is_in_tree and kind is Kind.GUARD and self._count < self._reached:
            value = step.branches[0][0]  # the only one that the code knew. An effect may have changed the answer since.
        elif self.is_in_tree and kind is Kind.CHOICE:
            value = step.chosen
        else:
            value = self._compute(kind, compute)
        if kind is Kind.GUARD:
            self._outcome = value
        elif kind is Kind.CHOICE:
            step.chosen = value
        if isinstance(value, Resource):
            self.resources[step.name] = value
        return Named(step.name, value)

    def keep(self) -> bool:
        """Adds the new steps to the tree. Returns whether there were any."""
        if not self._graft:
            return False
        last, outcome, first = self._graft
        if not last.after(outcome):  # or another thread was sooner
            last.branches.append((outcome, first))
        return True

    def take_error(self) -> BaseException:
        error, self.error = self.error, None
        assert error
        return error

    def _compute(self, kind: Kind, compute: Callable[[], object]) -> object:
        outer, this_thread.trace = this_thread.trace, None
        try:
            if self.error and kind in (Kind.EFFECT, Kind.QUERY):
                raise self.take_error()
            return compute()
        except BaseException:
            # What follows is the function's handling of the error, which is no part of the tree.
            self.is_complete, self.is_in_tree, self.error = False, False, None
            raise
        finally:
            this_thread.trace = outer

    def _advance(self, kind: Kind, expression: Expression) -> Step:
        """Goes on to the tree's next step, or makes a new one."""
        self._count += 1
        if step := self.is_in_tree and self._last.after(self._outcome):
            if (step.kind, step.template) != (kind, expression.template):
                raise AssertionError(f"a traced function depends on something that no guard tests: {expression}")
        else:
            names = [each.name if type(each) is Named else f"c{id(each):x}" for each in expression.operands]
            constants = {name: e for name, e in zip(names, expression.operands, strict=True) if type(e) is not Named}
            prefix = "e" if kind is Kind.EFFECT else "v"
            step = Step(kind, f"{prefix}{self._count}", expression.template, tuple(names), constants)
            if self.is_in_tree:
                assert self._count > self._reached, "a trace left the way that its plan's code took"
                self.is_in_tree, self._graft = False, (self._last, self._outcome, step)
            elif self.is_complete:
                self._last.branches.append((self._outcome, step))
        self._last, self._outcome = step, None
        return step

    def _identity(self, operand: object) -> Hashable:
        if type(operand) is Named:
            return operand.name
        if type(operand) in (str, float):
            return (repr(operand),)
        self._kept.append(operand)
        if isinstance(operand, MethodType | BuiltinMethodType):  # each lookup makes a new one
            return id(operand.__self__), operand.__name__
        return id(operand)
