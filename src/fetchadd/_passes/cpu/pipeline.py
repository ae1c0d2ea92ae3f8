"""From the front end's program to a task that the CPU back end can spell."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import Array, Expr, Var, const
from fetchadd._ir.rewrite import find, rewrite
from fetchadd._ir.verifier import verify
from fetchadd._model.atomics import Op
from fetchadd._model.dtypes import INT64
from fetchadd._model.grid import Shape
from fetchadd._passes.addresses import flatten_places
from fetchadd._passes.arithmetic import expand_arithmetic
from fetchadd._passes.bounds import lower_guards
from fetchadd._passes.cpu.batches import batch_loops
from fetchadd._passes.cpu.groups import cut_into_regions
from fetchadd._passes.cpu.items import TOTAL, loop_over_items
from fetchadd._passes.cpu.lockstep import run_in_lockstep
from fetchadd._passes.cpu.rows import loop_over_own_rows, loop_over_rows
from fetchadd._passes.cpu.sinks import Sink, make_sink
from fetchadd._passes.cpu.tactics import Kind, Tactic
from fetchadd._passes.emulation import emulate_atomics, without_atomicity
from fetchadd._targets.rules import Target


class Variant(NamedTuple):
    """All that a launch decides about the code. Arrays go by their position among the parameters."""

    rank: int = 1
    group: Shape | None = None  # None if the kernel does not use groups
    proven: tuple[int, ...] = ()  # guards
    unshared: tuple[int, ...] = ()  # arrays in which no two threads update the same element
    tactics: tuple[tuple[int, Tactic], ...] = ()
    short_loops: tuple[int, ...] = ()  # by their order in the program
    lockstep: bool = False
    wide: bool = False
    rows: bool = False  # the units are rows, which are fetched ahead
    owners: bool = False
    columns: int = 0  # the size of the last axis, if that is so short that it pays to compile for it


def sinks_of(program: s.Program, operations: Mapping[Array, Op], variant: Variant) -> list[Sink]:
    arrays = {at: each for at, each in enumerate(program.parameters) if isinstance(each, Array)}
    return [make_sink(arrays[at], operations[arrays[at]], tactic) for at, tactic in variant.tactics]


def make_task(
    program: s.Program, operations: Mapping[Array, Op], options: s.Options, variant: Variant, lanes: int
) -> s.Program:
    """The task's parameters are the kernel's, then each sink's, then the number of units on each of several axes."""
    sinks = sinks_of(program, operations, variant)
    counts = tuple(Var("count", INT64) for _ in range(variant.rank)) if variant.rank > 1 else ()
    units: tuple[Expr, ...] = (*counts[:-1], const(variant.columns)) if variant.columns else counts or (TOTAL,)
    loops = find(program.body, s.For)
    short = {loops[at].counter for at in variant.short_loops}

    def guarded(body: s.Body) -> s.Body:
        return lower_guards(body, options.bounds_check, set(variant.proven))

    if variant.group:
        body = run_in_lockstep(program.body, variant.group, lanes, short) if variant.lockstep else program.body
        body = guarded(cut_into_regions(body, variant.group, lanes).loop_over_groups(units))
    else:
        loop = loop_over_own_rows if variant.owners else loop_over_rows if variant.rows else loop_over_items
        body = loop(guarded(program.body), units)
    body = _unshare(body, {program.parameters[at] for at in variant.unshared})
    for sink in sinks:
        body = sink.reduction.redirect(body, sink.table)
    tables = {sink.table: sink for sink in sinks}
    if not variant.group:
        body = batch_loops(body, tables, short, variant.wide)
    body = _fill_sinks(body, tables)

    scratch = (each for sink in sinks for each in sink.scratch)
    # The launch has found that these targets overlap nothing. LLVM then vectorises even short rows.
    direct = [at for at, tactic in variant.tactics if tactic.kind is Kind.DIRECT]
    targets = [program.parameters[at] for at in (variant.unshared if variant.owners else direct)]
    unaliased = (*targets, *(each for sink in sinks for each in sink.unaliased))
    return replace(program, parameters=(*program.parameters, *scratch, *counts), body=body, unaliased=unaliased)


def lower_task(task: s.Program, target: Target, converts_float16: bool) -> s.Program:
    body = flatten_places(task.body)
    body = emulate_atomics(body, target)
    body = expand_arithmetic(body, converts_float16)
    verify(task := replace(task, body=body))
    return task


def _unshare(body: s.Body, arrays: set[Array | Var]) -> s.Body:
    return rewrite(
        body,
        lambda each: without_atomicity(each) if isinstance(each, s.Atomic) and each.place.array in arrays else None,
    )


def _fill_sinks(body: s.Body, sinks: Mapping[Array, Sink]) -> s.Body:
    def change(each: s.Statement) -> s.Body | None:
        if not isinstance(each, s.Atomic | s.Prefetch) or each.place.array not in sinks:
            return None
        code, sink = Builder(each.at), sinks[each.place.array]
        slot = code.let(each.place.indices[0])
        if isinstance(each, s.Atomic):
            sink.update(code, slot, code.let(each.operands[0]))
        else:
            sink.prefetch(code, slot)
        return code.body

    return rewrite(body, change)
