"""Says how a launch would run on the CPU."""

from collections.abc import Iterator

from fetchadd._arrays.views import Values
from fetchadd._backends.backend import Explanation, not_combined
from fetchadd._backends.cpu.lowering import processor_of
from fetchadd._backends.cpu.passes.pipeline import Effort, make_task
from fetchadd._backends.cpu.passes.strategies.atomics import Atomics
from fetchadd._backends.cpu.passes.strategies.base import Sink
from fetchadd._backends.cpu.passes.strategies.ordered import Ordered
from fetchadd._backends.cpu.runner import runner_of
from fetchadd._backends.cpu.scheduler import CpuSchedule, Facts
from fetchadd._backends.specialization import Specialization
from fetchadd._codegen import llvm
from fetchadd._ir import statements as s
from fetchadd._ir.rewrite import accesses, bodies, walk
from fetchadd._model.grid import Grid


def explain(kernel: Specialization, grid: Grid, values: Values) -> Explanation:
    runner, facts, schedule = runner_of(kernel).schedule(grid, values)
    kernel, variant = runner.kernel, schedule.variant
    task = list(_hot(make_task(kernel.program, kernel.options, variant, processor_of(llvm.host())).body))
    where = f", on {schedule.threads} threads" if schedule.threads > 1 else ", on the caller's thread"
    if (
        schedule.threads > 1
        and facts.guess.open_ended
        and facts.slowness is None
        and runner.tries_first(schedule, facts.grid)
    ):
        where = f", on the caller's thread at first, and on up to {schedule.threads} if its loops prove long"
    lines = [where, f"schedule: {_describe_code(facts, schedule, task)}"]
    lines += [f"{each.name}: {each.words()[0]}" for each in variant.strategies if isinstance(each, Ordered)]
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
            if isinstance(strategy, Sink):
                more += ["runs of equal indices are merged in vector registers"] * (atomic.at in batched)
            elif obstacle := schedule.notes.get(strategy.array):
                more.append(not_combined(obstacle))
            if not facts.exclusive and not kernel.may_wait and not isinstance(strategy, Atomics):
                more.append("the array itself is updated atomically, since another process may share its memory")
            notes[atomic] = "\n  ".join((f"{strategy.name}: {first}", *more))
    return Explanation(kernel, "\n  ".join(lines), notes)


def _describe_code(facts: Facts, schedule: CpuSchedule, task: list[s.Statement]) -> str:
    variant = schedule.variant
    if variant.effort is Effort.LEAST:
        return "one plain loop, since the launch is too small for anything else to pay"
    lanes = [each.hint.removeprefix("lanes") for each in task if isinstance(each, s.For) and "lanes" in each.hint]
    parts = [
        f"{lanes[0]} work-items at a time in vector lanes" if lanes else "one work-item after another",
        *[f"in rows of {facts.grid.size[-1]:,}"] * variant.rows,
        *["fetching the rows of a large target ahead"] * bool(variant.fetches_rows),
        *["chosen by a sample of the indices"] * schedule.wants_sample,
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
