"""The conformance suite's kernels. One holds all operations on a type, since drivers are slow to build many."""

from typing import Any

from fetchadd import atomic
from fetchadd._arrays.views import KernelArray
from fetchadd._kernel.kernel import Kernel, kernel
from fetchadd._language.core import barrier, global_id, local_array, local_id
from fetchadd._model.atomics import Op
from fetchadd._model.memory import Order, Scope
from fetchadd._selftest.oracle import COMMUTING

Orderings = tuple[tuple[Order, Scope], ...]


def _attempt(op: Op, function: Any, a: Any, slot: Any, value: Any, other: Any, order: Order, scope: Scope) -> Any:
    if op == "compare_exchange":
        return atomic.compare_exchange(a, slot, other, value, order=order, scope=scope)
    if op == "update":
        return atomic.update(a, slot, lambda old: value if old < other else other, order=order, scope=scope)
    if op == "load":
        return atomic.load(a, slot, order=order, scope=scope)
    if op == "store":
        atomic.store(a, slot, value, order=order, scope=scope)
        return atomic.load(a, slot, scope=scope)
    return function(a, slot, value, order=order, scope=scope)


def _stage(memory: KernelArray, local: bool, rows: int, group: int) -> Any:
    """The array to work on, and where this group's part of it starts in `memory`."""
    if not local:
        return memory, 0
    tile = local_array((rows, group), memory.dtype)
    for row in range(rows):
        tile[row, local_id()] = memory[row, global_id()]
    barrier()
    return tile, global_id() - local_id()


def _unstage(memory: KernelArray, tile: KernelArray, local: bool) -> None:
    if local:
        barrier()
        for row in range(len(tile)):
            memory[row, global_id()] = tile[row, local_id()]


def operations_kernel(cases: dict[Op, Orderings], local: bool, group: int, native_floats: bool) -> Kernel:
    """Row r of `memory` serves an operation's ordering r, and row `rows + r` the same with the old value unused."""
    table = tuple((op, getattr(atomic, op), orderings) for op, orderings in cases.items())
    rows = max(map(len, cases.values()))

    @kernel(bounds_check=False, privatize=False, native_floats=native_floats)
    def operations(
        which: int, memory: KernelArray, slots: KernelArray, operands: KernelArray, olds: KernelArray
    ) -> None:
        i = global_id()
        a, base = _stage(memory, local, 2 * rows, group)
        reset, value, other, term = operands[0, i], operands[1, i], operands[2, i], operands[3, i]
        for row in range(rows):
            slot = slots[row, i] - base
            # Without this, a minimum or a product would soon settle, and nothing would be left to race for.
            olds[0, row, i] = atomic.exchange(a, (row, slot), reset)
            old = reset
            for number, (op, function, orderings) in enumerate(table):
                if which == number:
                    for at, (order, scope) in enumerate(orderings):
                        if row == at:
                            old = _attempt(op, function, a, (row, slot), value, other, order, scope)
                            if op in COMMUTING:
                                function(a, (rows + row, slot), term, order=order, scope=scope)
            olds[1, row, i] = old
        _unstage(memory, a, local)

    return operations


def tuples_kernel(local: bool, group: int, native_floats: bool) -> Kernel:
    @kernel(privatize=False, native_floats=native_floats)
    def tuples(memory: KernelArray, slots: KernelArray, values: KernelArray, olds: KernelArray) -> None:
        i = global_id()
        a, base = _stage(memory, local, 4, group)
        slot, four = slots[i] - base, (values[0, i], values[1, i], values[2, i], values[3, i])
        olds[0, i], olds[1, i] = atomic.add(a, (0, slot), four[:2])
        olds[2, i], olds[3, i], olds[4, i], olds[5, i] = atomic.add(a, (1, slot), four)
        atomic.add(a, (2, slot), four[:2])
        atomic.add(a, (3, slot), four)
        _unstage(memory, a, local)

    return tuples
