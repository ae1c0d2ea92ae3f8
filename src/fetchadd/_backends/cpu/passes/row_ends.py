"""Fits vectors to the ends of a row.

Where a kernel reads nothing that it writes, work-items may as well run twice, so vectors overlap.
Otherwise the last is masked.
"""

from dataclasses import replace

from fetchadd._backends.cpu.passes.lanes import in_lanes, lanes_of
from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import Expr, Layout, Memory, Var, extents, ravel, select
from fetchadd._ir.rewrite import accesses, assigned, contains, find, renamed, size, written_arrays
from fetchadd._model.dtypes import INT64
from fetchadd._passes.streams import at_start, is_consecutive

_LINE = 64  # bytes
_LIGHT = 100  # statements; in a longer kernel, a vector run twice costs more than stores across two lines do
_WORTH_A_COPY = 400  # statements
_FEWEST = 8  # vectors in a row for which one more pays


def _may_run_twice(vector: s.For) -> bool:
    written = written_arrays(vector.body)
    uses = [each for each in accesses(vector.body) if each.place.array.memory is Memory.GLOBAL]
    return all(isinstance(each, s.Store) or each.place.array not in written for each in uses)


def end_of_lanes(vector: s.For | None, start: Expr, end: Expr) -> Expr:
    """Finds how far vectors get. If it can, the last one overlaps the one before."""
    if not vector:
        return end
    lanes = lanes_of(vector)
    return select(end - start < lanes, start, end) if _may_run_twice(vector) else start + (end - start & -lanes)


def with_masked_tail(loop: s.For, vector: s.For, width: int) -> s.Body | None:
    """Follows the whole vectors of a loop with one whose lanes past the end are idle, if that serves."""
    if width < 4 or _may_run_twice(vector) or size(loop.body) > _WORTH_A_COPY or contains(loop.body, s.For, s.Loop):
        return None  # vectors of two have no masks
    code, lanes, middle = Builder(), lanes_of(vector), Var("middle", INT64)
    copy = replace(loop, start=middle, stop=middle + lanes, body=(s.If(loop.counter < loop.stop, loop.body),))
    (renewed,) = renamed((copy,), assigned([copy]))
    assert isinstance(renewed, s.For)
    if not (tail := in_lanes(renewed, width)) or lanes_of(tail) != lanes:
        return None
    code.assign(middle, loop.start + (loop.stop - loop.start & -lanes))
    code.emit(replace(vector, stop=middle))
    with code.when(middle < loop.stop):
        code.emit(tail)
    return code.body


def aligned(vector: s.For) -> s.Body:
    """Has the second vector overlap the first, so that from there on no store crosses a cache line."""
    is_light = size(vector.body) <= _LIGHT and not contains(vector.body, s.For, s.Loop)
    if not (is_light and _may_run_twice(vector)) or (excess := _excess(vector)) is None:
        return (vector,)
    code, lanes = Builder(), lanes_of(vector)
    excess = code.let(select(vector.stop - vector.start < _FEWEST * lanes, 0, excess))
    start = code.variable(vector.start, "start")
    stop = code.variable(select(excess.eq(0), vector.stop, vector.start + lanes), "stop")
    with code.loop() as done:  # which runs once or twice, with one copy of the code
        code.emit(replace(vector, start=start, stop=stop))
        code.leave(done, stop.eq(vector.stop))
        code.assign(start, stop - excess)
        code.assign(stop, vector.stop)
    return code.body


def _excess(vector: s.For) -> Expr | None:
    """Counts the elements by which the first store along a row starts past a boundary."""
    for store in find(vector.body, s.Store):
        array, indices = store.place.array, store.place.indices
        if not (array.memory is Memory.GLOBAL and array.contiguous and indices and is_consecutive(indices[-1], vector)):
            continue
        firsts = tuple(first.to(INT64) for index in indices if (first := at_start(index, vector)) is not None)
        if len(firsts) < len(indices):
            return None
        position = ravel(firsts, extents(array)) + Layout("address", array) // array.dtype.size
        return position & min(_LINE // array.dtype.size, lanes_of(vector)) - 1
    return None
