"""`Kernel.explain`."""

from collections.abc import Mapping, Sequence

from fetchadd._arrays.views import Values
from fetchadd._backends.backend import backend_of
from fetchadd._backends.specialization import Specialization
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Array, Memory
from fetchadd._ir.rewrite import accesses
from fetchadd._model.atomics import Op
from fetchadd._model.grid import Grid
from fetchadd._passes.support import plan_for


def explain(kernel: Specialization, grid: Grid, values: Values, stores: Mapping[Array, str]) -> str:
    """Describes a launch. `stores` says what became of the plain stores to each array."""
    heading = f"{kernel.program.name} on {kernel.target}: {grid.total:,} work-items"
    heading += f" in groups of {' x '.join(map(str, grid.group))}" if grid.group else ""
    kernel, schedule, notes, fine = backend_of(kernel.target).explain(kernel, grid, values)
    heading += schedule
    heading += "".join(f"\n  stores to '{array.name}': {note}" for array, note in stores.items())
    entries = []
    for atomic in accesses(kernel.program.body):
        if isinstance(atomic, s.Atomic | s.Update):
            array = atomic.place.array
            own = f"none to remove: '{array.name}' is already {array.memory} memory"
            contention = notes.get(atomic, "plain atomics") if array.memory is Memory.GLOBAL else own
            entries.append(_entry(kernel, atomic, contention, fine))
    return "\n\n".join((heading, *dict.fromkeys(entries)))


def _entry(kernel: Specialization, atomic: s.Atomic | s.Update, contention: str, fine: Sequence[Array]) -> str:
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
