"""Says how a launch would run on the CPU."""

from collections.abc import Iterator

from fetchadd._arrays.views import Values
from fetchadd._backends.backend import Explanation, not_combined
from fetchadd._backends.cpu.lowering import processor_of
from fetchadd._backends.cpu.passes.costs import PREPARING
from fetchadd._backends.cpu.passes.lanes import lanes_of
from fetchadd._backends.cpu.passes.pipeline import make_task
from fetchadd._backends.cpu.passes.remarks import remarks
from fetchadd._backends.cpu.passes.strategies.atomics import Atomics
from fetchadd._backends.cpu.passes.strategies.base import Sink
from fetchadd._backends.cpu.passes.strategies.ordered import Ordered
from fetchadd._backends.cpu.passes.strategies.tables import Tables
from fetchadd._backends.cpu.passes.variant import Effort, Variant
from fetchadd._backends.cpu.runner import Runner, runner_of
from fetchadd._backends.cpu.scheduler import CpuSchedule, Facts
from fetchadd._backends.specialization import Specialization
from fetchadd._codegen import llvm
from fetchadd._errors import Source
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Apply, Expr
from fetchadd._ir.rewrite import (
    accesses,
    assigned,
    bodies,
    contains,
    dominating,
    expressions,
    find,
    nodes,
    results,
    walk,
)
from fetchadd._model.grid import Grid


def explain(kernel: Specialization, grid: Grid, values: Values) -> Explanation:
    runner, facts, schedule = runner_of(kernel).schedule(grid, values)
    kernel, variant = runner.kernel, schedule.variant
    with remarks() as heard:
        task = list(_hot(make_task(kernel.program, kernel.options, variant, processor_of(llvm.host())).body))
    lines = [_describe_threads(runner, facts, schedule), f"schedule: {_describe_code(facts, schedule, task)}"]
    if schedule.threads == 1 and variant.effort is not Effort.LEAST:
        lines.append(f"not on more threads, since {_why_one_thread(runner, facts, schedule)}")
    if "no lanes" in heard and not any(map(lanes_of, task)):
        lines.append(f"not in vector lanes, since {heard['no lanes']}")
    lines += [heard[topic] for topic in ("edges", "batched checks") if topic in heard]
    lines += [f"{each.name}: {each.words()[0]}" for each in variant.strategies if isinstance(each, Ordered)]
    lines += _describe_checks(kernel, variant, task)
    if variant.effort is Effort.FULL and (place := _sum_in_order(kernel.program.body)):
        lines.append(f"the sum on line {place.line} is formed in the order written; fastmath=True may speed it up")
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
                if isinstance(strategy, Tables) and strategy.exclusive and not strategy.windowed:
                    more.append("so that instruction is never run")
            elif obstacle := schedule.notes.get(strategy.array):
                more.append(not_combined(obstacle))
            if not facts.exclusive and not kernel.may_wait and not isinstance(strategy, Atomics):
                more.append("the array itself is updated atomically, since another process may share its memory")
            notes[atomic] = "\n  ".join((f"{strategy.name}: {first}", *more))
    return Explanation(kernel, "\n  ".join(lines), notes)


def _sum_in_order(body: s.Body) -> Source | None:
    """Finds where an innermost loop adds to a float that it carries from round to round."""
    for loop in (each for each in find(body, s.For) if not contains(each.body, s.For, s.Loop)):
        carried = assigned(loop.body).keys() - dominating(loop.body)
        for each in find(loop.body, s.Assign):
            if isinstance(total := each.value, Apply) and total.op == "add" and total.dtype.is_float:
                if not carried.isdisjoint(total.args):
                    return each.at
    return None


def _describe_threads(runner: Runner, facts: Facts, schedule: CpuSchedule) -> str:
    if schedule.threads == 1:
        return ", on the caller's thread"
    if facts.guess.open_ended and facts.slowness is None and runner.tries_first(schedule, facts.grid):
        return f", on the caller's thread at first, and on up to {schedule.threads} if its loops prove long"
    return f", on {schedule.threads} threads"


def _why_one_thread(runner: Runner, facts: Facts, schedule: CpuSchedule) -> str:
    if facts.machine.threads == 1:
        return "only one is allowed; see fa.set_num_threads"
    if runner.kernel.program.in_order:
        return "its work-items must run in order"
    if not facts.repeats and runner.scheduler.schedule(facts._replace(repeats=True)).threads > 1:
        return "they pay only once it has been launched several times in a row at this size"
    if schedule.time > PREPARING and schedule.variant.strategies:
        return "sharing its updates would cost more than they gain"
    return "it has too little work to share out; if it can be, join it with the next launch"


def _describe_checks(kernel: Specialization, variant: Variant, task: list[s.Statement]) -> Iterator[str]:
    # What is checked once for a row or a block lies outside the loops that count.
    loops = [each for each in task if isinstance(each, s.For)]
    left = {each.guard for loop in loops for each in _hot(loop.body) if isinstance(each, s.Fail)}
    yield f"checks left in the hot loop: {_lines_of(left) or 'none'}"
    if variant.effort is Effort.LEAST or not kernel.options.bounds_check:
        return
    if on_data := left & _checks_of_data(kernel.program.body):
        yield f"{_lines_of(on_data)}: these depend on the data; if they are sure to pass, bounds_check=False drops them"
    if others := {each for each in left if each.at.line not in {guard.at.line for guard in on_data}}:
        yield f"{_lines_of(others)}: these follow from positions and sizes, but were not worth proving or could not be"


def _lines_of(guards: set[s.Guard]) -> str:
    return ", ".join(f"line {line}" for line in sorted({guard.at.line for guard in guards}))


def _checks_of_data(body: s.Body) -> set[s.Guard]:
    """Finds the checks of values that come from memory, or that it decides."""
    loaded: set[Expr] = {result for each in accesses(body) for result in results(each)}
    known, changing = -1, {var for var, count in assigned(body).items() if count > 1}
    while known != (known := len(loaded)):
        for each in walk(body):
            if not loaded.isdisjoint(nodes(*expressions(each))):
                loaded.update(changing & assigned([each]).keys() if isinstance(each, s.If) else results(each))
    checked = [(each.guard, each.value) for each in walk(body) if isinstance(each, s.Require | s.Fail)]
    pairs = (pair for each in accesses(body) for pair in zip(each.place.guards, each.place.indices, strict=False))
    return {guard for guard, value in (*checked, *pairs) if guard and not loaded.isdisjoint(nodes(value))}


def _describe_code(facts: Facts, schedule: CpuSchedule, task: list[s.Statement]) -> str:
    variant = schedule.variant
    if variant.effort is Effort.LEAST:
        return "one plain loop, since the launch is too small for anything else to pay"
    lanes = [*filter(None, map(lanes_of, task))]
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
