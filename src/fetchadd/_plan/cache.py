"""The cache of plans. A function has one plan for each key: the types of its arguments, and the names they came by."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar, cast
from weakref import WeakSet

from fetchadd._native.builtins import native
from fetchadd._plan.reports import is_explaining
from fetchadd._plan.runner import Run, compile_plan, parameter
from fetchadd._plan.steps import Kind, Step, beginning
from fetchadd._plan.symbols import apply, holds_symbols, lift
from fetchadd._plan.trace import Named, Trace, has_effects, release_all, this_thread, tracing, under_way

P = ParamSpec("P")
T = TypeVar("T")
_MOST_KEYS = 256
_MOST_PATHS = 64  # through one plan; each may take a level of indentation, of which Python allows 100
_PATIENCE = 1000  # calls that a full plan does not serve, before it starts afresh


class Plans:
    """The plans of one function."""

    def __init__(self, function: Callable[..., object]) -> None:
        self.function = function
        self.by_key: dict[object, _Plan] = {}
        _all.add(self)

    def describe(self, arguments: tuple[object, ...]) -> bytes:
        """Compiles the native function at the first call, and gives way to it."""
        self.describe = native().describe  # type: ignore[method-assign,assignment]
        return native().describe(arguments)

    def run(self, arguments: tuple[object, ...], names: tuple[str, ...] = ()) -> object:
        """Calls the function. The last of the `arguments` go by `names`."""
        key = self.describe(arguments)
        plan = self.by_key.get((key, names) if names else key)
        if plan and not under_way:
            return plan.run(arguments)
        if this_thread.trace and holds_symbols(arguments):  # it becomes part of its caller's plan
            return self.call(arguments, names)
        with tracing(None):
            # There is no key if there are very many arguments, or NumPy's objects are not as expected.
            if not key or is_explaining():
                return self.call(arguments, names)
            if not plan:
                if len(self.by_key) >= _MOST_KEYS:
                    self.by_key.clear()
                plan = self.by_key[(key, names) if names else key] = _Plan(self, arguments, names)
            return plan.run(arguments)

    def call(self, arguments: tuple[object, ...], names: tuple[str, ...]) -> object:
        """Runs the function's own Python code."""
        count = len(arguments) - len(names)
        return self.function(*arguments[:count], **dict(zip(names, arguments[count:], strict=True)))


class _Plan:
    def __init__(self, plans: Plans, arguments: tuple[object, ...], names: tuple[str, ...]) -> None:
        self.plans, self.names = plans, names
        self.types = [*map(type, arguments)]  # kept alive, since the key has their addresses
        self._clear()

    def _clear(self) -> None:
        self.root = root = beginning()
        self.paths = self.misses = 0
        self.run: Run = lambda arguments: self._trace(root, arguments, {})

    def _trace(self, root: Step, arguments: tuple[object, ...], done: dict[str, object]) -> object:
        """Runs the function on stand-ins. The steps that are `done` are not repeated."""
        trace = Trace(root, done)
        try:
            under_way.add(trace)
            with tracing(trace):
                lifted = [lift(trace, Named(parameter(at), each), True) for at, each in enumerate(arguments)]
                returned = self.plans.call(tuple(lifted), self.names)
                result = trace.run(Kind.RESULT, *apply("{}", lambda value: value, returned)).value
            if trace.error:  # an interrupt came after the last step
                raise trace.take_error()
        finally:
            under_way.discard(trace)
            release_all(trace.resources)
        if trace.is_complete:
            self._keep(root, trace)
        return result

    def _keep(self, root: Step, trace: Trace) -> None:
        if self.paths >= _MOST_PATHS or root is not self.root:
            return

        def resume(done: dict[str, object]) -> object:
            arguments = cast(tuple[object, ...], done["arguments"])
            if self.paths >= _MOST_PATHS:
                self.misses += 1
                if self.misses > _PATIENCE:
                    self._clear()
                if not has_effects(done):  # then the function itself is far quicker than a trace that is not kept
                    return self.plans.call(arguments, self.names)
            return self._trace(root, arguments, done)

        self.paths += trace.keep()
        self.run = compile_plan(root, len(self.types), resume)


_all: WeakSet[Plans] = WeakSet()


def forget_plans() -> None:
    """Empties the cache, for tests that change what no guard watches."""
    for each in [*_all]:
        each.by_key.clear()


def planned(function: Callable[P, T]) -> Callable[P, T]:
    """Decorates a function so that it is traced once for each key, and its plan is run from then on."""
    run = Plans(function).run

    @wraps(function)
    def call(*args: P.args, **keywords: P.kwargs) -> T:
        return run((*args, *keywords.values()), tuple(keywords)) if keywords else run(args)  # type: ignore[return-value]

    return call
