"""Counters that hand out places, as in `out[n] = x; n += 1` or a counting sort.

If each store goes where its counter has just been or is about to leave, no two rounds store to one place.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Array, Const, const
from fetchadd._ir.rewrite import find, rewrite
from fetchadd._model.atomics import Op
from fetchadd._passes.dependence.terms import Term, split_offset, unwidened
from fetchadd._passes.dependence.trace import Touch, Trace
from fetchadd._passes.slicing import rehearsal


class Window(NamedTuple):
    """The places that a counter hands out are the values that it passes, plus `shift`."""

    counter: Array
    direction: int
    shift: int
    rows: tuple[Array, int] | None = None  # an axis that the counter's own index picks, as in `table[k, count[k]]`


def as_steps(body: s.Body, touches: Sequence[Touch]) -> s.Body | None:
    """Makes an atomic of each write of an array of integers, if all of them add to it."""
    made: dict[s.Statement, s.Body] = {}
    for at, touch in enumerate(touches):
        access = touch.access
        if isinstance(access, s.Store) and touch.value:
            base, step = split_offset(touch.value)
            last = next((each for each in reversed(touches[:at]) if each.writes or each.value is base), None)
            if not last or last.writes or (last.element, last.loops) != (touch.element, touch.loops):
                return None
            made[access] = (s.Atomic(Op.ADD, access.place, (const(step, touch.array.dtype),), at=access.at),)
        elif touch.writes and not (isinstance(access, s.Atomic) and access.op in (Op.ADD, Op.SUB)):
            return None
    return rewrite(body, made.get)


def _step(touch: Touch) -> int:
    """Gives what an atomic adds, or 0 if that is no constant."""
    access = touch.access
    if not (isinstance(access, s.Atomic) and access.op in (Op.ADD, Op.SUB) and isinstance(access.operands[0], Const)):
        return 0
    return int(access.operands[0].value) * (1 if access.op is Op.ADD else -1)


def _direction(touches: Sequence[Touch]) -> int:
    """Gives 1 for a counter that only rises by constants, -1 for one that only falls, and else 0."""
    signs = {(_step(each) > 0) - (_step(each) < 0) for each in touches if each.writes}
    return signs.pop() if len(signs) == 1 else 0


def window_of(touches: Sequence[Touch], counter: Sequence[Touch]) -> Window | None:
    """Tells whether a counter hands out the places of all of some accesses, along one of their axes."""
    array = counter[0].array
    if not (_direction(counter) and array.dtype.bits >= 32):
        return None
    for axis in range(len(touches[0].indices)):
        for shift in (0, 1, -1):
            sources = [(each, load) for each in touches if (load := _source(each, each.indices[axis], shift, counter))]
            if len(sources) == len(touches):
                return Window(array, _direction(counter), shift, _rows(sources) if array.ndim else None)
    return None


def _rows(sources: Sequence[tuple[Touch, Touch]]) -> tuple[Array, int] | None:
    for axis in range(len(sources[0][0].indices)):
        if all(unwidened(each.indices[axis]) is unwidened(load.indices[0]) for each, load in sources):
            return sources[0][0].array, axis
    return None


def _source(touch: Touch, index: Term, shift: int, counter: Sequence[Touch]) -> Touch | None:
    """Finds the load of the counter that hands out an index."""
    base, offset = split_offset(unwidened(index))
    for at, load in enumerate(counter):
        if base and not load.writes and load.value is unwidened(base):
            for side, is_before in ((counter[at + 1 :], False), (counter[:at][::-1], True)):
                step = next((each for each in side if each.writes), None)
                if step and _is_beside(step, load, counter) and {*step.facts} <= {*touch.facts}:
                    size = _step(step)
                    if 0 <= offset + size * is_before - min(size, 0) - shift < abs(size):
                        return load
    return None


def _is_beside(step: Touch, load: Touch, counter: Sequence[Touch]) -> bool:
    """Tells whether a load is in a step's round, or in a loop there that leaves the counter alone, as over a row."""
    depth = len(step.loops)
    if (step.element, step.loops) != (load.element, load.loops[:depth]):
        return False
    return not any(each.writes and {*each.loops} & {*load.loops[depth:]} for each in counter)


def counting(
    body: s.Body, trace: Trace, counters: Collection[Array], own: Collection[Array], read: Collection[Array] = ()
) -> s.Body | None:
    """Gives the code that makes just the counters' steps, and the loads of those in `read`, if it can run ahead.

    It may read an array whose elements are each one round's `own`, before that round writes it.
    """
    twins = {array: replace(array) for array in own}
    written: list[Touch] = []
    early: dict[s.Statement, s.Body] = {}
    for touch in trace.touches.values():
        if touch.writes:
            written.append(touch)
        elif touch.array in twins and isinstance(load := touch.access, s.Load):
            rivals = (e for e in trace.touches.values() if e.writes and e.array is touch.array)
            if not any(each in written or {*each.loops} & {*touch.loops} for each in rivals):
                early[load] = (replace(load, place=replace(load.place, array=twins[touch.array])),)
    late = {each.access.place.array for each in trace.touches.values() if each.array in twins}
    body = rewrite(body, early.get)
    steps = [each for each in find(body, s.Atomic) if each.place.array in counters]
    loads = [each for each in find(body, s.Load) if each.place.array in read]
    if (part := rehearsal(body, [*steps, *loads], operands=True)) is None:
        return None
    if any(each.place.array in late for each in find(part, s.Load)):  # under another name of the same array
        return None
    originals = {twin: (load,) for load, (twin,) in early.items()}
    return rewrite(part, originals.get)
