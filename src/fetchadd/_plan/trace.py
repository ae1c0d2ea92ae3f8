"""Follows one call through a plan's tree, and records the steps from where the call leaves it."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from types import BuiltinMethodType, MethodType
from typing import NamedTuple, cast

from fetchadd._plan.bounds import Bounds
from fetchadd._plan.steps import Kind, Step, beginning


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


class _Thread(threading.local):
    trace: "Trace | None" = None


this_thread = _Thread()
under_way: set[object] = (
    set()
)  # traces and explanations in any thread; testing this is quicker than asking `this_thread`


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
        """If a plan's code began the call, `done` has the values of the steps that it ran, and any "error"."""
        # No variable keeps the error, since its traceback would then keep the arguments alive in a cycle.
        self.done, self.error = done, cast(BaseException | None, done.pop("error", None))
        self.is_complete = self.error is None  # so that its steps may be kept. None records a caught exception.
        self.resources = [each for each in done.values() if isinstance(each, Resource)]
        self._last = root
        self._outcome: object = None  # of the last step, if that was a guard
        self._graft: tuple[Step, object, Step] | None = None  # where the new steps leave the tree, and the first one
        self.holds_claim = False  # on its arrays, for this thread alone
        self.bounds: dict[str, Bounds] = {}  # of integers, by name
        self._count = 0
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
        step, is_new = self._advance(kind, expression)
        if step.name in self.done:
            value = self.done[step.name]
        elif kind is Kind.CHOICE and not is_new:
            value = step.chosen
        else:
            value = self._compute(kind, compute)
        if kind is Kind.GUARD:
            self._outcome = value
        elif kind is Kind.CHOICE:
            step.chosen = value
        if isinstance(value, Resource):
            self.resources.append(value)
        return Named(step.name, value)

    @property
    def is_recording(self) -> bool:
        """Whether the call has left the tree, so that its latest step was a new one."""
        return self._graft is not None

    def keep(self) -> bool:
        """Adds the new steps to the tree. Returns whether there were any."""
        if not self._graft:
            return False
        last, outcome, first = self._graft
        if not last.after(outcome):  # or another thread was sooner
            last.branches.append((outcome, first))
        return True

    def _compute(self, kind: Kind, compute: Callable[[], object]) -> object:
        this_thread.trace = None
        try:
            if self.error and kind is Kind.EFFECT:
                raise self.take_error()
            return compute()
        except BaseException:
            # What follows is the function's handling of the error, which is no part of the tree.
            self.is_complete, self.error = False, None
            self._last = beginning()
            self._graft = self._last, None, self._last
            raise
        finally:
            this_thread.trace = self

    def take_error(self) -> BaseException:
        error, self.error = self.error, None
        assert error
        return error

    def _advance(self, kind: Kind, expression: Expression) -> tuple[Step, bool]:
        self._count += 1
        step = None if self._graft else self._last.after(self._outcome)
        is_new = step is None
        if step is None:
            names, constants = [], {}
            for each in expression.operands:
                names.append(each.name if type(each) is Named else f"c{id(each):x}")
                if type(each) is not Named:
                    constants[names[-1]] = each
            step = Step(kind, f"v{self._count}", expression.template, tuple(names), constants)
            if self._graft:
                self._last.branches.append((self._outcome, step))
            else:
                self._graft = self._last, self._outcome, step
        elif (step.kind, step.template) != (kind, expression.template):
            raise AssertionError(f"a traced function depends on something that no guard tests, before {expression}")
        self._last, self._outcome = step, None
        return step, is_new

    def _identity(self, operand: object) -> Hashable:
        if type(operand) is Named:
            return operand.name
        if type(operand) in (str, float):
            return (repr(operand),)
        self._kept.append(operand)
        if isinstance(operand, MethodType | BuiltinMethodType):  # each lookup makes a new one
            return id(operand.__self__), operand.__name__
        return id(operand)
