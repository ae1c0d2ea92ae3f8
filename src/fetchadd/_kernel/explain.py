"""`Kernel.explain`."""

from collections.abc import Iterator, Mapping
from typing import Any

from fetchadd._codegen import llvm
from fetchadd._codegen.cpu import processor_of
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Array, Memory
from fetchadd._ir.rewrite import accesses, bodies, walk
from fetchadd._model.atomics import Op
from fetchadd._model.grid import Grid
from fetchadd._passes.cpu.pipeline import Effort, make_task
from fetchadd._passes.cpu.strategies.atomics import Atomics
from fetchadd._passes.cpu.strategies.base import Sink as CpuSink
from fetchadd._passes.gpu import pipeline as gpu
from fetchadd._passes.gpu.sinks import Sink
from fetchadd._passes.gpu.tactics import Choice as GpuChoice
from fetchadd._passes.support import plan_for
from fetchadd._runtime.cpu.device import runner_of
from fetchadd._runtime.cpu.planner import Facts, Plan
from fetchadd._runtime.gpu import schedule as gpu_schedule
from fetchadd._runtime.gpu.device import fine_arrays
from fetchadd._runtime.specialization import Specialization

_ADVICE = "Updates are combined only if all are one relaxed operation whose old value is unused."


def explain(kernel: Specialization, grid: Grid, values: tuple[Any, ...], stores: Mapping[Array, str]) -> str:
    """`stores` says what became of the plain stores to each array."""
    heading = f"{kernel.program.name} on {kernel.target}: {grid.total:,} work-items"
    heading += f" in groups of {' x '.join(map(str, grid.group))}" if grid.group else ""
    notes: Mapping[s.Statement, str] = {}
    fine: list[Array] = []
    if kernel.target._family == "cpu" and grid.total:
        kernel, plan, notes = _on_cpu(kernel, grid, values)
        heading += plan
    else:
        if kernel.target._family not in ("interpreter", "cpu") and grid.total:
            kernel, grid = gpu_schedule.reshaped(kernel, grid, values)
            fine, plan, notes = _on_gpu(kernel, grid, values)
            heading += plan
        obstacles = kernel.separate(values)[1]
        slow = "plain atomics, so work-items that share an element slow each other down\n  " + _not_combined("{}")
        held = (each for each in accesses(kernel.program.body) if each.place.array in obstacles)
        notes = {**notes, **{each: slow.format(obstacles[each.place.array]) for each in held}}
    heading += "".join(f"\n  stores to '{array.name}': {note}" for array, note in stores.items())
    entries = []
    for atomic in accesses(kernel.program.body):
        if isinstance(atomic, s.Atomic | s.Update):
            array = atomic.place.array
            own = f"none to remove: '{array.name}' is already {array.memory} memory"
            contention = notes.get(atomic, "plain atomics") if array.memory is Memory.GLOBAL else own
            entries.append(_entry(kernel, atomic, contention, fine))
    return "\n\n".join((heading, *dict.fromkeys(entries)))


def _not_combined(obstacle: str) -> str:
    return f"not combined because {obstacle}. {_ADVICE}"


def _entry(kernel: Specialization, atomic: s.Atomic | s.Update, contention: str, fine: list[Array]) -> str:
    plan, array = plan_for(atomic, kernel.target, kernel.options.native_floats, fine), atomic.place.array
    op = atomic.op if isinstance(atomic, s.Atomic) else Op.UPDATE
    how = (
        f"native, {plan.instruction}" if plan.strategy == "native" else f"emulated, a retry loop on {plan.instruction}"
    )
    return "\n".join((
        f"{atomic.at}: {atomic.at.text.strip() if atomic.at else ''}",
        f"  atomic.{op} on '{array.name}': {array.dtype}, {array.memory} memory, {atomic.order}, {atomic.scope} scope",
        f"  instruction: {'; '.join((how, *plan.caveats))}",
        f"  contention: {contention}",
    ))  # fmt: skip


def _on_cpu(
    kernel: Specialization, grid: Grid, values: tuple[Any, ...]
) -> tuple[Specialization, str, dict[s.Statement, str]]:
    """Also returns the kernel as it runs, and the rest of the heading."""
    runner, facts, plan = runner_of(kernel).plan(grid, values)
    kernel, variant = runner.kernel, plan.variant
    task = list(_hot(make_task(kernel.program, kernel.options, variant, processor_of(llvm.host())).body))
    where = f", on {plan.threads} threads" if plan.threads > 1 else ", on the caller's thread"
    if plan.threads > 1 and facts.guess.open_ended and facts.slowness is None and runner.tries_first(plan, facts.grid):
        where = f", on the caller's thread at first, and on up to {plan.threads} if its loops prove long"
    lines = [where, f"plan: {_describe_code(facts, plan, task)}"]
    checks = {each.guard.at.line: each.guard.at for each in task if isinstance(each, s.Fail)}
    lines.append(f"checks left in the hot loop: {', '.join(f'line {line}' for line in sorted(checks)) or 'none'}")
    if checks and variant.effort is not Effort.LEAST and kernel.options.bounds_check:
        lines.append("these depend on the data; if the indices are sure to be in range, bounds_check=False drops them")
    if variant.effort is Effort.IN_ORDER and not kernel.program.in_order:
        cause = "copy what overlaps" if facts.overlaps else "use only relaxed atomics, with no fence and no waiting"
        lines.append(f"to let work-items run side by side, {cause}")

    batched = {
        each.at
        for block in task
        if isinstance(block, s.Block) and block.label.name == "batch"
        for each in walk([block])
    }
    notes: dict[s.Statement, str] = {}
    for atomic in accesses(kernel.program.body):
        for strategy in [each for each in variant.strategies if each.covers(atomic)][:1]:
            first, *more = strategy.words()
            if isinstance(strategy, CpuSink):
                more += ["runs of equal indices are merged in vector registers"] * (atomic.at in batched)
            elif obstacle := plan.notes.get(strategy.array):
                more.append(_not_combined(obstacle))
            if not facts.exclusive and not kernel.may_wait and not isinstance(strategy, Atomics):
                more.append("the array itself is updated atomically, since another process may share its memory")
            notes[atomic] = "\n  ".join((f"{strategy.name}: {first}", *more))
    return kernel, "\n  ".join(lines), notes


def _describe_code(facts: Facts, plan: Plan, task: list[s.Statement]) -> str:
    variant = plan.variant
    if variant.effort is Effort.LEAST:
        return "one plain loop, since the launch is too small for anything else to pay"
    lanes = [each.hint.removeprefix("lanes") for each in task if isinstance(each, s.For) and "lanes" in each.hint]
    parts = [
        f"{lanes[0]} work-items at a time in vector lanes" if lanes else "one work-item after another",
        *[f"in rows of {facts.grid.size[-1]:,}"] * variant.rows,
        *["fetching the rows of a large target ahead"] * bool(variant.fetches_rows),
        *["chosen by a sample of the indices"] * plan.wants_sample,
    ]
    return ", ".join(parts)


def _hot(body: s.Body) -> Iterator[s.Statement]:
    """Without the checked copies of loops, which run only where the bounds could not be shown beforehand."""
    for each in body:
        if (
            not (isinstance(each, s.For) and each.hint == "cold")
            and getattr(getattr(each, "label", None), "name", "") != "checked"
        ):
            yield each
            for inner in bodies(each):
                yield from _hot(inner)


def _on_gpu(
    kernel: Specialization, grid: Grid, values: tuple[Any, ...]
) -> tuple[list[Array], str, dict[s.Statement, str]]:
    """Also returns the arrays that are not known to be coarse-grained, and the rest of the heading."""
    places = fine_arrays(kernel, values)
    schedule = gpu_schedule.plan_launch(kernel, grid, values, places)
    variant, fine = schedule.variant, [array for array, at in kernel.positions.items() if at in places]
    plan = f"\n  plan: {variant.width} work-items at a time in each thread" * (variant.width > 1)
    plan += ", with wide loads" * bool(variant.aligned) + ", with packed adds along rows" * variant.packs
    sinks = gpu.sinks_of(kernel.program, kernel.operations, kernel.options, variant, kernel.target)
    stages = {sink.reduction.target: _describe_gpu(sink, schedule.choices[sink.reduction.target]) for sink in sinks}
    nothing = "plain atomics: at this number of updates and slots, no table or merging would pay"
    return fine, plan, {atomic: stages.get(atomic.place.array, nothing) for atomic in accesses(kernel.program.body)}


def _describe_gpu(sink: Sink, choice: GpuChoice) -> str:
    tactic = choice.tactic
    stages = {
        "runs of equal indices are summed in registers": tactic.runs,
        "equal addresses are merged within each sub-group": tactic.merge,
        f"private bins in local memory, {choice.replicas} for each of {choice.slots:,} slots": tactic.bins,
        f"{choice.copies} {sink.reduction.dtype} copies of the target, merged at the end": tactic.copies,
        "updates wait in a short list, so that their cache misses overlap": tactic.delayed,
        "integer min and max on the float's bits, with no retry loop": sink.compares_bits,
    }
    return "\n  ".join((*(text for text, used in stages.items() if used), *choice.declined))
