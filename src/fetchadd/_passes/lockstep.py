"""Turns grid-stride loops inside out.

On a GPU, neighbouring work-items read neighbouring elements and then all jump ahead. One work-item after another,
that misses the cache at every step. A barrier in the loop makes the CPU walk the memory in the GPU's order.
"""

from collections import Counter
from collections.abc import Container
from dataclasses import replace

from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder, element
from fetchadd._ir.expressions import FALSE, TRUE, Array, Memory, Position, Var, const
from fetchadd._ir.rewrite import (
    accesses,
    all_nodes,
    assigned,
    contains,
    declared_arrays,
    definitions,
    escapes,
    find,
    inline,
    nodes,
    read,
    renamed,
    rewrite,
    walk,
    with_bodies,
)
from fetchadd._model.dtypes import INT64
from fetchadd._model.grid import Shape
from fetchadd._passes.streams import streams
from fetchadd._passes.support import footprint
from fetchadd._passes.uniformity import Level, Uniformity

_STRIDES = ("global_size", "group_size")
_MOST_PRIVATE = 1024  # bytes for each work-item; more would push the arrays that they walk out of the cache


def striding_loops(body: s.Body) -> list[s.For | s.Loop]:
    """The loops over global memory that step by the size of the launch or the group."""
    known = definitions(body)

    def strides(step: s.Assign, loop: s.For | s.Loop) -> bool:
        parts = set(nodes(inline(step.value, known) or step.value))
        advances = (loop.counter if isinstance(loop, s.For) else step.result) in parts
        return advances and any(isinstance(part, Position) and part.kind in _STRIDES for part in parts)

    return [
        loop
        for loop in walk(body)
        if isinstance(loop, s.For | s.Loop)
        and len(escapes(loop.body)) == isinstance(loop, s.Loop)
        and not contains(loop.body, s.Barrier, s.Collective)
        and any(access.place.array.memory is Memory.GLOBAL for access in accesses(loop.body))
        and any(strides(step, loop) for step in find(loop.body, s.Assign))
    ]


def gains_by_lockstep(program: s.Program) -> bool:
    """Whether it has such loops, and a whole group's private arrays are small enough to keep at once."""
    if not any(isinstance(node, Position) and node.kind in _STRIDES for node in all_nodes(program.body)):
        return False
    private = sum(footprint(each) for each in declared_arrays(program.body) if each.memory is Memory.PRIVATE)
    return not program.in_order and private <= _MOST_PRIVATE and bool(striding_loops(program.body))


def run_in_lockstep(body: s.Body, group: Shape, lanes: int, short: Container[Var]) -> s.Body:
    flows = Uniformity(body, group, lanes).flows
    uses = read(body) + assigned(body)
    chosen = {
        loop
        for loop in striding_loops(body)
        if flows[loop].level is Level.GROUP and not (isinstance(loop, s.For) and loop.counter in short)
    }

    def visit(body: s.Body) -> s.Body:
        code = Builder()
        for statement in body:
            if statement in chosen and isinstance(statement, s.For):
                _counted(code, statement, uses)
            elif statement in chosen and isinstance(statement, s.Loop):
                _open_ended(code, statement)
            else:
                code.emit(with_bodies(statement, visit))
        return code.body

    return visit(body)


def _group_minimum(code: Builder, value: Var) -> Var:
    """Work-items run one at a time, so this needs no atomics."""
    least = element(Array("least", INT64, 1, True, Memory.LOCAL, (1,)), 0)
    code.emit(s.Barrier(), s.Store(least, const(INT64.limits[1])), s.Barrier())
    code.store(least, code.load(least).apply("minimum", value))
    code.emit(s.Barrier())
    return code.load(least)


def _counted(code: Builder, loop: s.For, uses: Counter[Var]) -> None:
    """The iterations that all work-items have go in step, and the rest as before."""
    common = _group_minimum(code, code.variable(loop.stop.apply("maximum", loop.start) - loop.start))
    inside = read([loop]) + assigned([loop])
    # With variables of its own, the copy keeps nothing for each work-item that the original did not.
    (copy,) = renamed((loop,), [var for var in assigned([loop]) if inside[var] == uses[var]])
    assert isinstance(copy, s.For)
    with code.count(0, common) as k:
        code.assign(copy.counter, loop.start + k + 2)
        code.emit(*(hint for hint in streams(copy) if hint.place.array.dtype.size >= 4))
        code.assign(copy.counter, loop.start + k)
        code.emit(*copy.body, s.Barrier())
    code.emit(replace(loop, start=code.let(loop.start + common)))


def _open_ended(code: Builder, loop: s.Loop) -> None:
    (destination,), finished = escapes(loop.body), s.Label("finished")
    busy = element(Array("busy", INT64, 1, True, Memory.LOCAL, (1,)), 0)
    active = code.variable(TRUE, "active")
    leave = (s.Assign(active, FALSE), s.Break(finished))
    body = rewrite(loop.body, lambda each: leave if isinstance(each, s.Break) and each.label is destination else None)
    with code.loop() as done:
        code.emit(s.Store(busy, const(0)), s.Barrier())
        with code.when(active):
            code.emit(s.Block(finished, (*body, s.Store(busy, const(1)))))
        code.emit(s.Barrier())
        code.leave(done, code.load(busy).eq(0))
        code.emit(s.Barrier())
    code.leave(destination)
