"""What the back ends of GPUs share: all but the generation of code from a task."""

from abc import abstractmethod

from fetchadd._arrays.views import DeviceArray, Values
from fetchadd._backends.backend import Backend, Code, Explanation
from fetchadd._backends.gpu.passes.pipeline import Task, make_task, sinks_of
from fetchadd._backends.gpu.passes.sinks import Sink
from fetchadd._backends.gpu.passes.tactics import Choice
from fetchadd._backends.gpu.schedule import Schedule, plain_launch, reshaped, schedule_launch
from fetchadd._backends.specialization import Specialization
from fetchadd._ir.rewrite import accesses, find
from fetchadd._ir.statements import Atomic, Statement
from fetchadd._model.grid import Grid
from fetchadd._passes.support import plan_for


class GpuBackend(Backend):
    has_grains = False  # some of its memory is fine-grained, where fewer atomics are native

    @abstractmethod
    def generate(self, task: Task, *outputs: str) -> list[bytes]:
        """Turns a task into each of the `outputs`: "llvm", "assembly" or "object"."""

    def loadable(self, task: Task) -> bytes:
        """Turns a task into what the driver takes."""
        return self.generate(task, "object")[0]

    def compile(self, kernel: Specialization, grid: Grid, values: Values | None) -> Code:
        schedule = plain_launch(grid, kernel.target._group_limit)
        if values is not None:
            kernel, schedule = self.schedule(kernel, grid, values)
        task = make_task(kernel.program, kernel.operations, kernel.options, schedule.variant, kernel.target)
        text, assembly, binary = self.generate(task, "llvm", "assembly", "object")
        return Code(kernel, text.decode(), assembly.decode(), binary)

    def explain(self, kernel: Specialization, grid: Grid, values: Values) -> Explanation:
        if not grid.total:
            return super().explain(kernel, grid, values)
        kernel, schedule = self.schedule(kernel, grid, values)
        variant, text = schedule.variant, ""
        if variant.width > 1:
            text += f"\n  schedule: {variant.width} work-items at a time in each thread"
        if variant.aligned:
            text += ", with wide loads"
        if variant.packs:
            text += ", with packed adds along rows"
        sinks = sinks_of(kernel.program, kernel.operations, kernel.options, variant, kernel.target)
        stages = {sink.reduction.target: _describe(sink, schedule.choices[sink.reduction.target]) for sink in sinks}
        nothing = "plain atomics: at this number of updates and slots, no table or merging would pay"
        notes: dict[Statement, str] = {e: stages.get(e.place.array, nothing) for e in accesses(kernel.program.body)}
        notes |= super().explain(kernel, grid, values).contention
        return Explanation(kernel, text, notes, [array for array, at in kernel.positions.items() if at in variant.fine])

    def schedule(self, kernel: Specialization, grid: Grid, values: Values) -> tuple[Specialization, Schedule]:
        """Chooses how a launch runs. Returns the kernel too, which may now be over other axes."""
        kernel, grid = reshaped(kernel, grid, values)
        return kernel, schedule_launch(kernel, grid, values, _fine_arrays(kernel, values) if self.has_grains else ())


def _fine_arrays(kernel: Specialization, values: Values) -> tuple[int, ...]:
    """Lists the arrays in fine-grained memory, where that changes their code. A copy of a host array never is."""
    target, grained = kernel.target, set()
    for each in find(kernel.program.body, Atomic):
        array = each.place.array
        # Strategies may use any atomic on a combinable array.
        if array in kernel.operations or plan_for(each, target) != plan_for(each, target, fine=[array]):
            grained.add(array)
    places = [at for array, at in kernel.positions.items() if array in grained]
    resident = [at for at in places if isinstance(values[at], DeviceArray)]
    return tuple(at for at in resident if not values[at].queue.is_coarse(values[at]))


def _describe(sink: Sink, choice: Choice) -> str:
    tactic = choice.tactic
    stages = {
        "runs of equal indices are summed in registers": tactic.runs,
        "equal addresses are merged within each sub-group": tactic.merge,
        f"private bins in local memory, {choice.replicas} for each of {choice.slots:,} slots": tactic.bins,
        "each thread has bins to itself, with no atomics": tactic.own_bins,
        f"{choice.copies} {sink.reduction.dtype} copies of the target, merged at the end": tactic.copies,
        "updates wait in a short list, so that their cache misses overlap": tactic.delayed,
        "integer min and max on the float's bits, with no retry loop": sink.compares_bits,
    }
    return "\n  ".join((*(text for text, used in stages.items() if used), *choice.declined))
