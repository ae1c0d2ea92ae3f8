"""What can be looped over at run time, or else spelt out."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from fetchadd._frontend import lists
from fetchadd._frontend import numbers as n
from fetchadd._frontend import views as v
from fetchadd._frontend.context import Context, Handler
from fetchadd._frontend.interface import Dispatcher
from fetchadd._frontend.lists import Growing
from fetchadd._frontend.storage import FIXED_LIMIT, Mark, expression
from fetchadd._frontend.values import (
    Dynamic,
    Function,
    Listed,
    Rejected,
    Result,
    Scalar,
    Strength,
    Structure,
    Value,
    describe,
    is_static,
)
from fetchadd._frontend.views import Records, View
from fetchadd._ir.expressions import Expr, const, range_length, select
from fetchadd._ir.rewrite import accesses, find, written_arrays
from fetchadd._model.dtypes import UINT64
from fetchadd._model.records import record

Bounds = tuple[Expr, Expr]


@record(eq=False)
class Steps(Dynamic):
    """Counters that go up by one, the last fastest, and the item that belongs to their values."""

    loops: tuple[Bounds, ...]
    item: Callable[..., Value]
    count: Callable[[], int | None]  # as a constant, which may take fixing an axis
    nth: Callable[[int], Value]  # once the count is known
    known: int | None = None  # the count, if it is a constant already
    brief: bool = False  # its items are best spelt out
    once: bool = True  # in Python it can be gone through only once

    def describe(self) -> str:
        return "an iterator" if self.once else "a range"


@dataclass(eq=False)
class Generated(Dynamic):
    """A generator that has yet to run. The loop that takes its items is inlined at each `yield`."""

    function: Function
    arguments: dict[str, Value]
    helper: Dispatcher | None
    loop: int  # the one in which it was made; a loop within that would find it used up in its second round
    is_used: bool = False

    def describe(self) -> str:
        return "a generator"


def is_lazy(*values: Value) -> bool:
    """Tells whether some value can be gone through only by the library's generators."""
    return any(isinstance(each, Generated | Growing) for each in values)


def steps_of(context: Context, value: Value) -> Steps:
    if isinstance(value, Steps):
        return value
    if isinstance(value, Structure) and value.kind is dict:
        value = tuple(value.fields)
    if isinstance(value, range):
        return _range(context, value.start, value.stop, value.step)
    if isinstance(value, tuple | str):
        frozen = context.freeze(value)
        return Steps((), tuple, frozen.__len__, frozen.__getitem__, len(value), True)
    if not isinstance(value, View | Records) or not value.ndim:
        raise Rejected(
            f"cannot loop over {describe(value)}", "Loop over a range, an array, a tuple, a list or a generator."
        )
    length, row = value.shape[0], partial(v.row, context, value)
    known = length if isinstance(length, int) else None
    brief = isinstance(value, View) and value.is_small and known is not None and known <= 16
    return Steps(
        ((const(0), expression(length)),), row, lambda: v.known_length(context, length, FIXED_LIMIT), row, known, brief
    )


def spelt_out(context: Context, value: Value) -> Iterator[Value]:
    """Each item is read when its turn comes."""
    if (count := constant_count(context, value)) is None:
        problem = f"the length of {describe(value)} is known only at run time, or is over {FIXED_LIMIT}"
        raise Rejected(problem, "Write a `for` loop, or make a list or an array of it.")
    return map(steps_of(context, value).nth, range(count))


def constant_count(context: Context, value: Value) -> int | None:
    """Counts the items, if they can be spelt out."""
    if is_lazy(value):
        return None
    steps = steps_of(context, value)
    count = steps.count()
    return None if count is None or (steps.loops and count > FIXED_LIMIT) else count


def items(context: Context, value: Value) -> tuple[Value, ...]:
    return tuple(context.freeze(each) for each in spelt_out(context, value))


def _needs_generator(value: Value) -> bool:
    return is_lazy(value) or (isinstance(value, Steps) and len(value.loops) > 1 and value.known is None)


def _only_spelt_out(steps: Steps) -> Steps:
    return steps if len(steps.loops) == 1 else replace(steps, loops=(), brief=True)


def _enumerate(context: Context, iterable: Value, start: Value = 0) -> Result:
    if _needs_generator(iterable):
        return NotImplemented
    inner = _only_spelt_out(steps_of(context, iterable))
    first = start if type(start) is int else context.freeze(context.library("sequences.as_index", start))

    def item(k: Expr) -> Result:
        number = Scalar(context.code.let(k - inner.loops[0][0]), Strength.WEAK)
        return number if first == 0 else n.arithmetic(context, "add", number, first), inner.item(k)

    return replace(inner, item=item, nth=lambda k: (n.arithmetic(context, "add", k, first), inner.nth(k)), once=True)


def _reversed(context: Context, sequence: Value, /) -> Result:
    if is_lazy(sequence):
        return NotImplemented
    inner = _only_spelt_out(steps_of(context, sequence))

    def item(k: Expr) -> Result:
        ((start, stop),) = inner.loops
        return inner.item(context.code.let(stop - 1 - (k - start)))

    return replace(inner, item=item, nth=lambda k: inner.nth((inner.count() or 0) - 1 - k), once=True)


def _zip(context: Context, *iterables: Value, strict: Value = False) -> Result:
    if any(map(_needs_generator, iterables)):
        return NotImplemented
    parts, code = [_only_spelt_out(steps_of(context, each)) for each in iterables], context.code
    problem = "the arguments of zip have different lengths"

    def count() -> int | None:
        if None in (counts := {each.count() for each in parts}):
            return None
        if strict and len(counts) > 1:
            raise Rejected(problem, "Check the shapes.")
        return min(counts, default=0)  # type: ignore[type-var]

    spelt = Steps((), tuple, count, lambda k: tuple(each.nth(k) for each in parts), brief=True)
    if not parts or any(each.brief and not each.loops for each in parts):
        return spelt
    lengths = [code.let((stop - start).apply("maximum", 0)) for each in parts for start, stop in each.loops]
    for length in lengths[1:] if strict else ():
        context.require(length.eq(lengths[0]), ValueError, problem)
    shortest = code.let(reduce(lambda a, b: a.apply("minimum", b), lengths))
    known = count() if all(each.known is not None for each in parts) else None
    return replace(
        spelt,
        loops=((const(0), shortest),),
        item=lambda k: tuple(each.item(code.let(each.loops[0][0] + k)) for each in parts),
        known=known,
        brief=known is not None and any(each.brief for each in parts),
    )


def indexable(context: Context, value: Value) -> Result:
    """Gives the same items with a length and indices, for `zip`, which can keep only one generator running."""
    if isinstance(value, Steps) and len(value.loops) == 1:
        return replace(value, once=False)
    if not isinstance(value, Steps | Generated):
        return value
    with context.code.aside() as body:
        listed = context.library("sequences.collect", value)
    context.code.emit(*body)
    marks = find(body, Mark)
    own = {each.subject for each in marks if each.event == "made"}
    if (written_arrays(tuple(body)) | {each.subject for each in marks if each.event == "changed"}) - own:
        problem = "zip runs its second generator ahead, so that one cannot change what was made outside it"
        raise Rejected(problem, "Put that generator first, or make a list of it.")
    read = {each.place.array for each in accesses(body)} | {each.subject for each in marks if each.event == "read"}
    if isinstance(listed, Growing):
        context.code.emit(*(Mark("precedes", listed.token, each, at=context.code.at) for each in read - own))
    return listed


def _count(context: Context, value: Value, what: str) -> Expr:
    """As int64. A larger number fails the launch, as it does in `int`."""
    count = n.integer(context, value, what)
    if isinstance(value, Scalar) and value.expr.dtype is UINT64:
        context.apply(int, value)
    return count


def _ndindex(context: Context, *shape: Value) -> Steps:
    shape = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    lengths = context.freeze(tuple(v.settled(context, each) for each in shape))
    loops = tuple((const(0), _count(context, each, "a length")) for each in lengths)

    def count() -> int | None:
        sizes = [context.known(each) for each in lengths]
        return None if None in sizes else math.prod(max(each or 0, 0) for each in sizes)

    return Steps(
        loops,
        lambda *counters: tuple(Scalar(each, Strength.WEAK) for each in counters),
        count,
        lambda k: tuple(map(int, np.unravel_index(k, [context.known(each) or 0 for each in lengths]))),
        count() if is_static(lengths) else None,
        brief=not loops,
    )


def _range(context: Context, *bounds: Value) -> Steps:
    if not 1 <= len(bounds) <= 3:
        raise Rejected(f"range takes one to three arguments, not {len(bounds)}", "Write range(start, stop, step).")
    code, bounds = context.code, context.freeze(tuple(v.settled(context, each) for each in bounds))
    given = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    start, stop, step = (_count(context, bound, "an argument of range") for bound in given)
    positional = any(isinstance(bound, Scalar) and bound.strength is Strength.POSITION for bound in given)
    strength = Strength.POSITION if positional else Strength.WEAK
    zero_step = "the step of a range cannot be zero"
    if not is_static(given[2]):
        context.require(step.ne(0), ValueError, zero_step)
    elif given[2] == 0:
        raise Rejected(zero_step, "Use `while True` for an endless loop.")

    def constant() -> range | None:
        known = [context.known(each, FIXED_LIMIT) for each in given]
        return None if None in known else range(*known)[: 1 << 62]  # type: ignore[arg-type]

    known = len(constant() or ()) if is_static(given) else None
    steps = Steps(
        ((start, stop),),
        lambda counter: Scalar(counter, strength),
        lambda: None if (found := constant()) is None else len(found),
        lambda k: (constant() or ())[k],
        known,
        once=False,
    )
    if is_static(given[2]) and given[2] == 1:
        return steps
    count = code.let(range_length(start, stop, step, code.let)) if known is None else const(known)
    return replace(steps, loops=((const(0), count),), item=lambda k: Scalar(code.let(start + k * step), strength))


def item_of_range(context: Context, steps: Steps, index: Value) -> Result:
    given, count = n.integer(context, index, "an index"), expression(_len(context, steps))
    at = context.code.let(select(given < 0, given + count, given))
    context.require((at >= 0) & (at < count), IndexError, "this index is out of range for the range")
    return steps.item(context.code.let(steps.loops[0][0] + at))


def _collect(kind: type, context: Context, iterable: Value = (), /) -> Result:
    if kind is Listed and constant_count(context, iterable) is None:
        return NotImplemented
    return kind(items(context, iterable))


def _len(context: Context, x: Value) -> Result:
    if isinstance(x, tuple | str | range):
        return len(x)
    if isinstance(x, Growing):
        return lists.length(context, x)
    if isinstance(x, Structure) and x.kind is dict:
        return len(x.fields)
    if isinstance(x, Steps) and not x.once:
        ((start, stop),) = x.loops
        return (
            Scalar(context.code.let((stop - start).apply("maximum", 0)), Strength.WEAK) if x.known is None else x.known
        )
    if not isinstance(x, View | Records) or not x.ndim:
        raise Rejected(f"{describe(x)} has no length", "len takes a tuple or an array with at least one axis.")
    return x.shape[0]


HANDLERS: dict[Any, Handler] = {
    range: _range,
    enumerate: _enumerate,
    reversed: _reversed,
    zip: _zip,
    np.ndindex: _ndindex,
    len: _len,
    tuple: partial(_collect, tuple),
    list: partial(_collect, Listed),
}
