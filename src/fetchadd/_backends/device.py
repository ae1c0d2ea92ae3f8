"""What every device offers."""

from abc import ABC, abstractmethod

from fetchadd._arrays.views import Values
from fetchadd._backends.backend import backend_of
from fetchadd._backends.specialization import Specialization
from fetchadd._ir.statements import Atomic, Store, Update
from fetchadd._model.grid import Grid
from fetchadd._model.memory import Order, Scope
from fetchadd._plan.reports import is_explaining, report
from fetchadd._plan.tracing import do, is_tracing
from fetchadd._targets.rules import Target


class Device(ABC):
    """Somewhere to run kernels. Get one from `fetchadd.device` or `fetchadd.devices`."""

    __module__ = "fetchadd"

    def __init__(self, name: str, target: Target, description: str) -> None:
        self.name = name
        """What `device=` calls it, such as "cpu"."""
        self.target = target
        """Its capabilities."""
        self._description = description

    def __repr__(self) -> str:
        return f"fetchadd.device({self.name!r})"

    def __str__(self) -> str:
        return self.name

    @property
    def orders(self) -> tuple[Order, ...]:
        return self.target.orders

    @property
    def scopes(self) -> tuple[Scope, ...]:
        return self.target.scopes

    def has(self, aspect: str) -> bool:
        """Whether the device has `"atomic64"`, `"float16"` or `"float64"`."""
        return self.target.has(aspect)

    def synchronize(self) -> None:  # noqa: B027
        """Waits for all launches on this device, and raises the error of any that failed."""

    def _run(self, kernel: Specialization, grid: Grid, values: Values) -> None:
        """Launches a kernel on arguments of its types."""
        if kernel.uses_groups and not grid.group and is_tracing():  # its groups follow from the size's divisors
            return do(self._run, kernel, grid, values)
        grid = kernel.arrange(grid)
        if grid.total:
            if is_explaining():
                report(describe_launch(kernel, grid, values))
            self._launch(kernel, grid, values)
        return None

    @abstractmethod
    def _launch(self, kernel: Specialization, grid: Grid, values: Values) -> None:
        """Launches at least one work-item. This is traced, so what it does must be steps."""

    def _may_overlap(self, kernel: Specialization, grid: Grid, values: Values) -> bool:
        """Returns False if it can tell quickly that no array which is written shares memory with another."""
        return True


def describe_launch(kernel: Specialization, grid: Grid, values: Values) -> str:
    """Gives the gist of what a kernel's own `explain` says."""
    _, schedule, contention, _ = backend_of(kernel.target).explain(kernel, grid, values)
    name = kernel.program.name.lstrip("_")
    name = f"the adjoint of {name}" if kernel.program.is_adjoint else name
    lines = [f"launch {name}: {grid.total:,} work-items{schedule}".splitlines()[0]]
    atomics = [each for each in contention if isinstance(each, Atomic | Update)]
    ordered = [each for each in contention if isinstance(each, Store) and kernel.program.in_order]
    for access in (*ordered, *atomics):
        lines.append(f"   '{access.place.array.name}': {contention[access].splitlines()[0].partition(':')[0]}")
    return "\n".join(dict.fromkeys(lines))
