"""From the front end's program to a task that a GPU back end can spell."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from fetchadd._backends.gpu.passes.exchange import converge, exchange_locally
from fetchadd._backends.gpu.passes.failures import Failures
from fetchadd._backends.gpu.passes.items import Items
from fetchadd._backends.gpu.passes.sinks import Sink
from fetchadd._backends.gpu.passes.subgroups import lower_collectives
from fetchadd._backends.gpu.passes.tactics import Tactic
from fetchadd._backends.gpu.passes.wide import packed, streams
from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import Array, Expr
from fetchadd._ir.rewrite import assigned
from fetchadd._ir.verifier import verify
from fetchadd._model.atomics import Op
from fetchadd._model.grid import Shape
from fetchadd._model.records import record
from fetchadd._passes.addresses import flatten_places
from fetchadd._passes.arithmetic import expand_arithmetic, with_narrow_products
from fetchadd._passes.combining import Reduction
from fetchadd._passes.emulation import emulate_atomics
from fetchadd._targets.rules import Target


class Variant(NamedTuple):
    """All that a launch decides about the code. Arrays go by their position among the parameters."""

    threads: int
    rank: int = 1
    group: Shape | None = None  # None if the kernel does not use groups
    proven: tuple[int, ...] = ()  # guards
    tactics: tuple[tuple[int, Tactic], ...] = ()
    fine: tuple[int, ...] = ()  # arrays that may be in fine-grained memory
    quick: bool = False  # the launch is below `QUICK`
    width: int = 1  # neighbouring work-items that a thread takes at a time
    aligned: tuple[int, ...] = ()  # arrays from which it loads all of their elements at once
    packs: bool = False  # it makes one add of them all

    @property
    def loops(self) -> bool:
        """Whether each thread runs several work-items."""
        return bool(self.tactics) and not self.group


@record()
class Task:
    """A program for a one-axis launch of groups of `threads`.

    Its parameters are the kernel's, each sink's scratch, those of `Failures`, and those of `Items`.
    """

    program: s.Program
    target: Target
    threads: int
    native_floats: bool
    fine: frozenset[object]

    def lowered(self) -> "Task":
        """Rewrites it to use only native atomics, and only the arithmetic that machines have."""
        body = emulate_atomics(flatten_places(self.program.body), self.target, self.native_floats, fine=self.fine)
        is_spirv = self.target._family == "spirv"
        body = expand_arithmetic(with_narrow_products(body) if is_spirv else body, not is_spirv)
        verify(program := replace(self.program, body=body))
        return replace(self, program=program)


def sinks_of(
    program: s.Program, operations: Mapping[Array, Op], options: s.Options, variant: Variant, target: Target
) -> list[Sink]:
    arrays, sinks = {at: each for at, each in enumerate(program.parameters) if isinstance(each, Array)}, []
    for at, tactic in variant.tactics:
        reduction = Reduction(arrays[at], operations[arrays[at]], tactic.narrow, whole_words=True)
        sinks.append(Sink(reduction, tactic, target, options.native_floats, variant.threads))
    return sinks


def make_task(
    program: s.Program, operations: Mapping[Array, Op], options: s.Options, variant: Variant, target: Target
) -> Task:
    code, lanes = Builder(), target._lanes
    items = Items(code, variant.rank, variant.threads, lanes, variant.width, variant.quick)
    failures = Failures(code, target._local_limit)
    sinks = sinks_of(program, operations, options, variant, target)

    body, proven, aligned = program.body, set(variant.proven), [program.parameters[at] for at in variant.aligned]
    if variant.packs:
        body = packed(body, variant.rank, variant.width, aligned, options.bounds_check, proven) or ()
    body = failures.lower(body, options.bounds_check, proven, variant.group, lanes)
    if variant.group and not target._shuffles:
        body = converge(body, variant.group, lanes)
    body = items.as_groups(body, variant.group) if variant.group else items.as_items(body)
    body = lower_collectives(body, variant.threads, lanes)
    for sink in sinks:
        body = sink.redirect(code, body)

    def after_item() -> None:
        for sink in sinks:
            sink.after_item(code)

    def run(number: Expr) -> None:
        if variant.width == 1 or variant.packs:
            items.whole(body, number)
            after_item()
        else:
            once = assigned(program.body)
            loads = streams(program.body, variant.rank, proven)
            wide = [e for e in loads if e.place.array in aligned and once[e.result] == 1]
            items.one_by_one(body, number, wide, after_item if any(e.tactic.merge for e in sinks) else None)

    if variant.group:
        code.emit(*body)
    else:
        (items.several_each if variant.loops else items.one_each)(run)
    for sink in sinks:
        sink.finish(code)
    failures.report()
    body = code.body if target._shuffles else exchange_locally(code.body, variant.threads, lanes)
    body = failures.unless_stopped(body)

    scratch = (each for sink in sinks for each in sink.scratch)
    parameters = (*program.parameters, *scratch, *failures.parameters, *items.parameters)
    fine = frozenset(program.parameters[at] for at in variant.fine)
    return Task(
        replace(program, parameters=parameters, body=body), target, variant.threads, options.native_floats, fine
    )
