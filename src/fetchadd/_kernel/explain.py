"""`Kernel.explain`."""

from collections.abc import Mapping
from typing import Any

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Array, Memory
from fetchadd._ir.rewrite import accesses
from fetchadd._model.atomics import Op
from fetchadd._model.grid import Grid
from fetchadd._passes.cpu.batches import batched_updates
from fetchadd._passes.cpu.pipeline import make_task
from fetchadd._passes.cpu.tactics import Choice, Kind
from fetchadd._passes.gpu import pipeline as gpu
from fetchadd._passes.gpu.sinks import Sink
from fetchadd._passes.gpu.tactics import Choice as GpuChoice
from fetchadd._passes.support import plan_for
from fetchadd._runtime.arrays import DeviceArray
from fetchadd._runtime.cpu.schedule import plan_launch
from fetchadd._runtime.gpu import schedule as gpu_schedule
from fetchadd._runtime.overlap import belongs_to_process
from fetchadd._runtime.settings import thread_count
from fetchadd._runtime.specialization import Specialization

_ADVICE = "Updates are combined only if all are one relaxed operation whose old value is unused."


def explain(kernel: Specialization, grid: Grid, values: tuple[Any, ...]) -> str:
    operations, obstacles = kernel.separate(values)
    heading = f"{kernel.program.name} on {kernel.target}: {grid.total:,} work-items"
    heading += f" in groups of {' x '.join(map(str, grid.group))}" if grid.group else ""
    notes: Mapping[s.Statement, str] = {}
    fine: list[Array] = []
    if kernel.target._family == "cpu":
        threads, notes = _on_cpu(kernel, grid, values, operations)
        heading += f", on {threads} threads" if threads > 1 else ", on the caller's thread"
    elif kernel.target._family != "interpreter":
        fine, notes = _on_gpu(kernel, grid, values, operations)
    entries = []
    for atomic in accesses(kernel.program.body):
        if isinstance(atomic, s.Atomic | s.Update):
            array = atomic.place.array
            if array.memory is not Memory.GLOBAL:
                contention = f"none to remove: '{array.name}' is already {array.memory} memory"
            elif array in obstacles:
                contention = "plain atomics, so work-items that share an element slow each other down\n"
                contention += f"  not combined because {obstacles[array]}. {_ADVICE}"
            else:
                contention = notes.get(atomic, "plain atomics")
            entries.append(_entry(kernel, atomic, contention, fine))
    return "\n\n".join((heading, *(dict.fromkeys(entries) or ["The kernel has no atomics."])))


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
    kernel: Specialization, grid: Grid, values: tuple[Any, ...], operations: dict[Array, Op]
) -> tuple[int, dict[s.Statement, str]]:
    exclusive = all(belongs_to_process(values[kernel.positions[array]]) for array in kernel.operations)
    schedule = plan_launch(kernel, grid, values, operations, thread_count(), exclusive)
    batched = batched_updates(
        make_task(kernel.program, operations, kernel.options, schedule.variant, kernel.target._lanes).body
    )
    notes: dict[s.Statement, str] = {}
    for atomic in accesses(kernel.program.body):
        if choice := schedule.choices.get(atomic.place.array):
            notes[atomic] = _describe_cpu(choice, atomic.at in batched)
        elif schedule.small:
            how = "direct updates, with no atomic instruction" if exclusive else "plain atomics"
            notes[atomic] = f"{how}: the launch is too small for more threads or private copies to pay"
    return schedule.threads, notes


def _describe_cpu(choice: Choice, batched: bool) -> str:
    tactic = choice.tactic
    lines = [f"{tactic.kind}: {choice.reason}"]
    if tactic.kind is Kind.OWNERS:
        return lines[0]
    if not batched:
        lines.append("runs of equal indices are not merged: that needs a long loop with no other writes or inner loops")
    else:
        lines.append("runs of equal indices are merged in vector registers")
        if tactic.copies > 1:
            lines.append(f"{tactic.copies} interleaved tables hide the delay of repeated indices")
    if not tactic.exclusive:
        lines.append("the array itself is updated atomically, since its memory may be shared with another process")
    return "\n  ".join(lines)


def _on_gpu(
    kernel: Specialization, grid: Grid, values: tuple[Any, ...], operations: dict[Array, Op]
) -> tuple[list[Array], dict[s.Statement, str]]:
    """Also returns the arrays that are not known to be coarse-grained. A copy of a host array always is."""
    resident = {array: values[at] for array, at in kernel.positions.items() if isinstance(values[at], DeviceArray)}
    fine = [array for array, value in resident.items() if not value.queue.is_coarse(value)]
    schedule = gpu_schedule.plan_launch(kernel, grid, values, operations)
    sinks = gpu.sinks_of(kernel.program, operations, kernel.options, schedule.variant, kernel.target)
    stages = {sink.reduction.target: _describe_gpu(sink, schedule.choices[sink.reduction.target]) for sink in sinks}
    nothing = "plain atomics: at this number of updates and slots, no table or merging would pay"
    return fine, {atomic: stages.get(atomic.place.array, nothing) for atomic in accesses(kernel.program.body)}


def _describe_gpu(sink: Sink, choice: GpuChoice) -> str:
    tactic = choice.tactic
    stages = {
        "runs of equal indices are summed in registers": tactic.runs,
        "equal addresses are merged within each sub-group": tactic.merge,
        f"private bins in local memory, {choice.replicas} for each of {choice.slots:,} slots": tactic.bins,
        f"{choice.copies} {sink.reduction.dtype} copies of the target, merged at the end": tactic.copies,
        "updates wait in a short list, so that their cache misses overlap": tactic.delayed,
        "integer min and max on the float's bits, with no retry loop": sink.shortcut() == "bits",
        "packed adds, each half padded with -0.0, with no retry loop": sink.shortcut() == "pairs",
    }
    return "\n  ".join((*(text for text, used in stages.items() if used), *choice.declined))
