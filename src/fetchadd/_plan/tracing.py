"""What traced code uses to say what becomes part of its plan. Outside a trace, each just calls its function.

Traced code may compute freely with sizes and branch on them. Whatever else it does must go through one of these:
an effect, a look at anything that could differ in the next call, or a cache.
"""

import operator
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec, SupportsIndex, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from fetchadd._plan import symbols
from fetchadd._plan.steps import Kind
from fetchadd._plan.symbols import HostSymbol, Symbol, call, holds_symbols, value_of
from fetchadd._plan.trace import Expression, this_thread

P = ParamSpec("P")
T = TypeVar("T")


def is_tracing() -> bool:
    return this_thread.trace is not None


def do(function: Callable[P, object], /, *args: P.args, **keywords: P.kwargs) -> None:
    """Makes a call a step, whose result does not matter."""
    if trace := this_thread.trace:
        trace.run(Kind.EFFECT, *call(function, *args, **keywords))
    else:
        function(*args, **keywords)


def step(function: Callable[P, T], /, *args: P.args, **keywords: P.kwargs) -> T:
    """Makes a call a step. Its result may be different each time, but the plan guards the result's type."""
    if trace := this_thread.trace:
        return cast(T, symbols.lift_result(trace, trace.run(Kind.EFFECT, *call(function, *args, **keywords))))
    return function(*args, **keywords)


def as_step(function: Callable[P, T]) -> Callable[P, T]:
    """Decorates a function that is not to be traced itself, such as one whose loops depend on its data."""

    @wraps(function)
    def stepped(*args: P.args, **keywords: P.kwargs) -> T:
        return step(function, *args, **keywords)

    return stepped


def opaque(function: Callable[P, T], /, *args: P.args, **keywords: P.kwargs) -> T:
    """As `step`, for a result of one type that is only passed on, or is a number."""
    if trace := this_thread.trace:
        return cast(T, Symbol(trace, trace.run(Kind.EFFECT, *call(function, *args, **keywords))))
    return function(*args, **keywords)


def formula(function: Callable[P, T], /, *args: P.args, **keywords: P.kwargs) -> T:
    """As `opaque`, for a function that has no effect and depends on its arguments alone."""
    if (trace := this_thread.trace) and holds_symbols(args):
        return cast(T, Symbol(trace, trace.formula(*call(function, *args, **keywords))))
    return function(*args, **keywords)


def ask(function: Callable[P, T], /, *args: P.args, **keywords: P.kwargs) -> T:
    """As `opaque`, for a question whose answer stays the same throughout a call, so that it is asked once."""
    if trace := this_thread.trace:
        return cast(T, Symbol(trace, trace.formula(*call(function, *args, **keywords), Kind.QUERY)))
    return function(*args, **keywords)


def observe(function: Callable[P, T], /, *args: P.args, **keywords: P.kwargs) -> T:
    """Asks once in each call, and has the plan serve only calls that get the same answer."""
    answer = ask(function, *args, **keywords)
    return cast(T, symbols.pin(cast(Symbol, answer))) if symbols.is_symbol(answer) else answer


def once(function: Callable[P, T], /, *args: P.args, **keywords: P.kwargs) -> T:
    """Calls only while tracing, and keeps the result with the plan. The caller must guard what it depends on."""
    if not (trace := this_thread.trace):
        return function(*args, **keywords)
    chosen = trace.run(Kind.CHOICE, Expression(""), lambda: function(*value_of(args), **value_of(keywords)))
    return cast(T, chosen.value)


def choose(find: Callable[[], T], serves: Callable[[T], bool]) -> T:
    """Keeps what `find` returns, for as long as it `serves`. That test is traced, and `find` is not."""
    while True:
        found = once(find)
        if not (trace := this_thread.trace):
            return found
        is_new = not trace.is_in_tree
        if serves(found):
            return found
        if is_new:  # what it depends on is changing all the time
            trace.is_complete = False
            return found


def outside(thing: T) -> T:
    """Makes a stand-in for an object that is no argument, but may change between calls, such as a default."""
    if (trace := this_thread.trace) and not isinstance(thing, int | float | str | None):
        return cast(T, symbols.lift(trace, trace.formula(Expression("{}", (thing,)), lambda: thing)))
    return thing


def attribute(thing: object, name: str) -> Any:
    """As `getattr`, for a name that a user chose."""
    if (trace := this_thread.trace) and symbols.is_symbol(thing):
        return symbols.lift(trace, trace.formula(*call(getattr, thing, name)))
    return getattr(thing, name)


def as_integer(value: SupportsIndex) -> int:
    """As `operator.index`, without tying the plan to the value."""
    return value if value.__class__ is int else ask(operator.index, value)


def has_flags(key: bytes, mask: int) -> bool:
    """Tests the last byte of a key from native code."""
    if trace := this_thread.trace:
        return symbols.truth(trace, symbols.apply("{}[-1] & {}", lambda key, mask: key[-1] & mask, key, mask))
    return bool(key[-1] & mask)


def starts(total: int, step: int) -> Sequence[int]:
    """As `range(0, total, step)`. If that has just one piece, the plan serves any total that has."""
    return [0] if 0 < total <= step else range(0, total, step)


def pinned(thing: T) -> T:
    """Gives the value of a stand-in, or of a sequence of them, and has the plan serve only calls that have it."""
    if not holds_symbols(thing):
        return thing
    if isinstance(thing, tuple | list):
        kind, parts = thing.__class__, map(pinned, thing)
        return cast(T, kind(*parts) if hasattr(kind, "_fields") else kind(parts))
    return cast(T, symbols.pin(cast(Symbol, thing)))


def host_array(make: Callable[P, NDArray[Any]], /, *args: P.args, **keywords: P.kwargs) -> NDArray[Any]:
    """As `step`, for a function that always gives a NumPy array."""
    if trace := this_thread.trace:
        made = trace.run(Kind.EFFECT, *call(make, *args, **keywords))
        return cast(NDArray[Any], symbols.lift_array(trace, made))
    return make(*args, **keywords)


def host_view(make: Callable[P, NDArray[Any]], /, *args: P.args, **keywords: P.kwargs) -> NDArray[Any]:
    """As `host_array`, for a view or None. It is made only once in a call however often it is asked for."""
    if trace := this_thread.trace:
        made = trace.formula(*call(make, *args, **keywords), Kind.QUERY)
        return cast(NDArray[Any], symbols.lift_array(trace, made))
    return make(*args, **keywords)


def allocate(make: Callable[..., NDArray[Any]], shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> NDArray[Any]:
    """Allocates in the host's memory, with `np.empty` or `np.zeros`."""
    if not (trace := this_thread.trace):
        return make(shape, dtype)
    made = trace.run(Kind.QUERY, *call(make, shape[0] if len(shape) == 1 else shape, dtype))
    return cast(NDArray[Any], HostSymbol(trace, made, tuple(shape)))


def placeholder(shape: Sequence[int], dtype: np.dtype[np.generic]) -> NDArray[Any]:
    """Makes an array that has a shape and a type, but no memory to speak of. A plan makes it only for a step."""
    if not (trace := this_thread.trace):
        return np.ndarray(shape, dtype, bytearray(16), 0, (0,) * len(shape))
    return cast(NDArray[Any], HostSymbol(trace, trace.formula(*call(placeholder, tuple(shape), dtype)), tuple(shape)))
