"""What users get from `@parallel`."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import update_wrapper
from types import FunctionType
from typing import TYPE_CHECKING, Generic, ParamSpec, TypeVar, overload

from fetchadd._backends.device import Device
from fetchadd._frontend import source
from fetchadd._ir.statements import Options
from fetchadd._kernel.copies import Copier

if TYPE_CHECKING:
    from fetchadd._loops.loop import Loop

P = ParamSpec("P")
T = TypeVar("T")


class Parallel(Generic[P, T]):
    """A function whose loops `@fetchadd.parallel` compiles."""

    __module__ = "fetchadd"

    def __init__(self, function: Callable[P, T], options: Options, exact: bool, device: Device | str | None) -> None:
        if not isinstance(function, FunctionType) or hasattr(function, "__wrapped__"):
            what = "a function under another decorator" if hasattr(function, "__wrapped__") else type(function).__name__
            raise TypeError(f"@parallel takes a plain Python function, not {what}; put it nearest to the def")
        update_wrapper(self, function)
        self._plain_function, self._source = function, source.snapshot(function)
        self._settings = options, exact, device
        self._run: Callable[P, T] | None = None

    def __repr__(self) -> str:
        return f"<fetchadd parallel function {self._plain_function.__qualname__}>"

    def __reduce__(self) -> str | tuple[object, ...]:
        from fetchadd._kernel.pickling import reduce_decorated

        return reduce_decorated(self, self._plain_function, self._settings, self._source)

    def __get__(self, instance: object, owner: type | None = None) -> Parallel[P, T] | BoundParallel[T]:
        return self if instance is None else BoundParallel(self, instance)

    def __call__(self, /, *args: P.args, **keywords: P.kwargs) -> T:
        if not (run := self._run):
            run = self._run = self._rewritten(self._plain_function, False)[0]
        return run(*args, **keywords)

    def _rewritten(self, function: FunctionType, is_explained: bool) -> tuple[Callable[P, T], list[Loop]]:
        from fetchadd._loops.loop import Loop, Settings
        from fetchadd._loops.outlining import Outline
        from fetchadd._loops.rewriting import Attempt, rewritten

        (node, text), loops = source.definition(function, self._source), list[Loop]()

        def attempt_of(outline: Outline) -> Attempt:
            loops.append(Loop(outline, function, text, Settings(*self._settings), is_explained))
            return loops[-1].attempt

        return rewritten(function, node, attempt_of) if isinstance(node, ast.FunctionDef) else function, loops

    def explain(self, /, *args: P.args, **keywords: P.kwargs) -> str:
        """Makes the call on copies of the arrays, and says how each loop ran, and why if that was not in parallel."""
        copier = Copier()
        run, loops = self._rewritten(copier.of_function(self._plain_function), True)
        run(*copier.of(args), **copier.of(keywords))
        lines = []
        for loop in sorted(loops, key=lambda each: each.outline.node.lineno):
            head = loop.text.locate(loop.outline.node)
            ways = "".join(f"\n{each}" for each in loop.notes or ()).replace("\n", "\n  ")
            lines += [f"line {head.line}: {head.text.strip()}{ways}"] * bool(ways)
        return "\n".join(lines) or "The call runs no loop."


class BoundParallel(Generic[T]):
    """A method under `@parallel`, with the object that it takes first."""

    def __init__(self, function: Parallel[..., T], instance: object) -> None:
        self.__func__, self.__self__ = function, instance

    def __call__(self, /, *args: object, **keywords: object) -> T:
        return self.__func__(self.__self__, *args, **keywords)

    def explain(self, /, *args: object, **keywords: object) -> str:
        return self.__func__.explain(self.__self__, *args, **keywords)


@overload
def parallel(function: Callable[P, T], /) -> Parallel[P, T]: ...
@overload
def parallel(
    *, fastmath: bool = False, bounds_check: bool = True, exact: bool = False, device: Device | str | None = None
) -> Callable[[Callable[P, T]], Parallel[P, T]]: ...
def parallel(
    function: Callable[P, T] | None = None,
    /,
    *,
    fastmath: bool = False,
    bounds_check: bool = True,
    exact: bool = False,
    device: Device | str | None = None,
) -> Parallel[P, T] | Callable[[Callable[P, T]], Parallel[P, T]]:
    """Compiles a function's loops, and runs each in parallel where that gives the plain loop's answer.

    The code between the loops stays Python. `function.explain(*args)` says how each loop runs.
    `fastmath` and `bounds_check` are as for `kernel`.
    With `exact`, a float sum whose order would change is the exact sum, rounded once.
    Without `device`, each loop runs where its arrays live.
    """
    options = Options(bounds_check=bool(bounds_check), fastmath=bool(fastmath), plain_errors=True)

    def decorate(function: Callable[P, T]) -> Parallel[P, T]:
        return Parallel(function, options, bool(exact), device)

    return decorate if function is None else decorate(function)
