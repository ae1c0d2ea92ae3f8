"""`Kernel.check`."""

import time
from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np
from rich.console import Console
from rich.progress import Progress

from fetchadd._arrays.overlap import clusters
from fetchadd._arrays.views import DeviceArray, Values, borrow
from fetchadd._backends.interpreter.item import Fault
from fetchadd._backends.specialization import Specialization
from fetchadd._checker.advice import find_faults
from fetchadd._checker.finding import Finding
from fetchadd._checker.watching import Report, Watcher
from fetchadd._ir.expressions import Array
from fetchadd._ir.rewrite import rewrite
from fetchadd._ir.statements import Atomic, Body, Statement, Store
from fetchadd._kernel.site import HOST
from fetchadd._model.atomics import Op
from fetchadd._model.dtypes import UINT8
from fetchadd._model.grid import Grid

_QUIET = 1.0  # seconds before progress is shown


def check(kernel: Specialization, grid: Grid, values: Values, seed: int, flags: Container[Array]) -> list[Finding]:
    """Runs a launch under the race checker. `flags` are the arrays where all work-items store one constant."""
    # A kernel that says nothing of groups may be run in any, so no two of its work-items are sure to share one.
    grid = Grid(grid.size, kernel.arrange(grid).group or grid.group or (1,) * len(grid.size))
    shapes = kernel.shapes(values)

    def as_flag(each: Statement) -> Body | None:
        if isinstance(each, Store) and each.place.array in flags:
            return (Atomic(Op.STORE, each.place, (each.value,), at=each.at),)
        return None

    program = replace(kernel.program, body=rewrite(kernel.program.body, as_flag))

    def run(widen: bool, strengthen: bool) -> Report:
        with _progress(f"Checking {program.name}", grid.total) as advance:
            return Watcher(len(grid.size), widen, strengthen, advance).watch(
                program, grid, _copies(values), kernel.target._lanes, seed
            )

    try:
        return find_faults(program, run, lambda fault: str(kernel.fault(fault.guard.number, fault.value, shapes)))
    except Fault as fault:
        raise kernel.fault(fault.guard.number, fault.value, shapes) from None


def _copies(values: Values) -> Values:
    """Copies the arrays to the host, so that views that shared memory still do."""
    copies = list(values)
    for low, high, members in (*clusters(values, np.ndarray), *clusters(values, DeviceArray)):
        first, size = values[members[0]], (high - low,)
        if isinstance(first, DeviceArray):
            source = HOST.fetch(replace(first, address=low, shape=size, strides=(1,), dtype=UINT8.numpy))
        else:
            source = borrow(low, size, (1,), UINT8.numpy)
        memory = np.empty(high - low + 16, np.uint8)[low % 16 :][: high - low]
        memory[:] = source
        for at in members:
            array = values[at]
            offset = (array.address if isinstance(array, DeviceArray) else array.ctypes.data) - low
            copies[at] = (
                np.ndarray(array.shape, array.dtype, memory, offset, array.strides)
                if array.size
                else np.empty(array.shape, array.dtype)
            )
    return tuple(copies)


@contextmanager
def _progress(title: str, total: int) -> Iterator[Callable[[], None]]:
    bar, due = Progress(console=Console(stderr=True), transient=True), time.monotonic() + _QUIET
    task = bar.add_task(title, total=total)
    with ExitStack() as stack:

        def advance() -> None:
            if bar.console.is_terminal:
                bar.advance(task)
                if not bar.live.is_started and time.monotonic() > due:
                    stack.enter_context(bar)

        yield advance
