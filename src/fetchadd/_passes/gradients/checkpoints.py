"""Visits the rounds of a loop from last to first, in a fixed amount of memory.

A stack holds the state before some rounds. To reach a round, the loop runs on from the latest of those, and keeps the
state halfway, then halfway again, and at every round once the stack has room. So n rounds take n log n at most.
"""

from collections.abc import Callable, Mapping

from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder, element
from fetchadd._ir.expressions import Array, Expr, Memory, Var, select
from fetchadd._model.dtypes import INT64
from fetchadd._passes.gradients.undoing import Journal

_ROOM = 3072  # bytes of one stack, unless it would then be too shallow
_DEPTHS = 20, 64
Round = Callable[[Expr], s.Body]


def backwards(
    code: Builder, journal: Journal, start: Mapping[Var, Expr], first: Expr, stop: Expr, advance: Round, visit: Round
) -> None:
    """`start` has the state's variables, with their values before the round `first`."""
    at = Var("round", INT64)
    start = {**start, at: first}
    depth = min(max(_ROOM // sum(each.dtype.size for each in start), _DEPTHS[0]), _DEPTHS[1])
    stacks = {each: Array("checkpoints", each.dtype, 1, True, Memory.PRIVATE, (depth,)) for each in start}
    top = code.variable(0, "depth")
    for variable, value in start.items():
        code.store(element(stacks[variable], top), value)
    with code.count(first, stop) as k:
        wanted = code.let(stop - 1 - (k - first))
        code.assign(top, top - (code.load(element(stacks[at], top)) > wanted).to(INT64))
        for variable, stack in stacks.items():
            if variable is journal.top:
                journal.undo(code, code.load(element(stack, top)))
            else:
                code.assign(variable, code.load(element(stack, top)))
        with code.loop() as there:
            code.leave(there, at >= wanted)
            left, free = code.let(wanted - at), code.let(-top + (depth - 1))
            end = code.let(at + select(free.eq(0), left, select(left <= free, 1, left + 1 >> 1)))
            with code.count(code.variable(at), end) as between:
                code.emit(*advance(between))
            code.assign(at, end)
            with code.when(free > 0):
                code.assign(top, top + 1)
                for variable, stack in stacks.items():
                    code.store(element(stack, top), variable)
        code.emit(*visit(wanted))
