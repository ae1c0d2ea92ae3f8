"""Runs every atomic under contention, and checks that some order of indivisible steps explains what came back.

Each operation takes its element from the old value that it returned to a new value that NumPy can work out. If the
steps formed one sequence, every value that was written was found by exactly one later step, or is the final one.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from fetchadd._backends.device import Device
from fetchadd._model import dtypes
from fetchadd._model.atomics import Op, orders_of
from fetchadd._model.dtypes import DType
from fetchadd._model.memory import Scope, Space
from fetchadd._selftest import oracle
from fetchadd._selftest.kernels import Orderings, operations_kernel, tuples_kernel
from fetchadd._selftest.oracle import Values, canonical, fingerprint

PARTS = tuple(product(dtypes.ALL, Space))
NEIGHBOURS = 3  # adjacent elements are fought over at once, and the fourth must stay as it was


@dataclass(frozen=True)
class Outcome:
    case: str
    problem: str = ""


@dataclass(frozen=True)
class Suite:
    device: Device
    items: int
    group: int
    native_floats: bool = True

    @classmethod
    def sized_for(cls, device: Device) -> "Suite":
        return cls(device, 32, 16) if device.name == "interpreter" else cls(device, 1 << 14, 64)

    def run(self, dtype: DType, space: Space, ops: tuple[Op, ...] = tuple(Op)) -> Iterator[Outcome]:
        cases = {op: orderings for op in ops if (orderings := self._orderings(op, dtype, space))}
        if cases:
            random = np.random.default_rng(0)
            yield from self._operations(random, cases, dtype, space)
            if Op.ADD in cases:
                yield self._tuples(random, dtype, space)

    def _orderings(self, op: Op, dtype: DType, space: Space) -> Orderings:
        """Every order and every scope. Which goes with which shifts from one type to the next."""
        target = self.device.target
        orders = [order for order in orders_of(op) if order in target.orders]
        scopes, shift = target.scopes, dtypes.ALL.index(dtype)
        pairs = [
            (orders[k % len(orders)], scopes[(k + shift) % len(scopes)]) for k in range(max(len(scopes), len(orders)))
        ]
        return tuple(
            (order, scope)
            for order, scope in pairs
            if target.atomic(op, dtype, space=space, order=order, scope=scope).strategy != "unsupported"
        )

    def _slots(self, scope: Scope, space: Space) -> Values:
        """Work-items share an element only if the scope includes them all."""
        item = np.arange(self.items)
        if scope is Scope.work_item:
            return item
        start = item - item % self.group
        if scope is Scope.sub_group:
            start = item - item % self.group % self.device.target._lanes
        elif scope is not Scope.work_group and space is Space.global_:
            start = 0 * item
        return start + item % NEIGHBOURS

    def _operations(
        self, random: np.random.Generator, cases: dict[Op, Orderings], dtype: DType, space: Space
    ) -> Iterator[Outcome]:
        kernel = operations_kernel(cases, space is Space.local, self.group, self.native_floats)
        rows, size = max(map(len, cases.values())), (self.items,)
        for which, (op, orderings) in enumerate(cases.items()):
            operands = oracle.anything(random, dtype, (4, *size))
            if op is Op.COMPARE_EXCHANGE:  # few values, so that many comparisons succeed
                few = np.array([0.0, -0.0, np.nan, 1.5]).astype(dtype.numpy) if dtype.is_float else operands[0, :3]
                operands = random.choice(few, operands.shape)
            start = np.tile(oracle.anything(random, dtype, size), (2 * rows, 1))
            if op in oracle.COMMUTING:
                operands[3], start[rows:] = (oracle.order_free(random, op, dtype, size) for _ in range(2))
            slots = np.tile(np.arange(self.items), (rows, 1))
            slots[: len(orderings)] = [self._slots(scope, space) for _, scope in orderings]
            memory, olds = start.copy(), np.zeros((2, rows, *size), dtype.numpy)
            kernel.launch(self.items, which, memory, slots, operands, olds, group_size=self.group, device=self.device)
            for row, (order, scope) in enumerate(orderings):
                with np.errstate(all="ignore"):
                    problem = _judge(op, start[row::rows], memory[row::rows], slots[row], operands, olds[:, row])
                yield Outcome(f"{op} {dtype} {space} {order} {scope}", problem)

    def _tuples(self, random: np.random.Generator, dtype: DType, space: Space) -> Outcome:
        item = np.arange(self.items)
        slots = (item - item % self.group) * (space is Space.local) + item % 5  # aligned and not
        start, values = (oracle.order_free(random, Op.ADD, dtype, (4, self.items)) for _ in range(2))
        memory, olds = start.copy(), np.zeros((6, self.items), dtype.numpy)
        kernel = tuples_kernel(space is Space.local, self.group, self.native_floats)
        kernel.launch(self.items, memory, slots, values, olds, group_size=self.group, device=self.device)
        problem = ""
        for row, (width, seen) in enumerate(((2, olds[:2]), (4, olds[2:]), (2, None), (4, None))):
            hit, terms = (slots + np.arange(width)[:, None]).ravel(), values[:width].ravel()
            if not np.array_equal(memory[row], oracle.total(Op.ADD, start[row], hit, terms)):
                problem = "wrong total"
            elif seen is not None and not _chained(start[row], memory[row], hit, seen.ravel(), seen.ravel() + terms):
                problem = "the old values form no sequence"
        return Outcome(f"add of tuples {dtype} {space}", problem)


def _chained(start: Values, final: Values, slots: Values, found: Values, written: Values) -> bool:
    every = np.concatenate([slots, np.arange(len(start))])
    return fingerprint(every, np.concatenate([found, final])) == fingerprint(every, np.concatenate([written, start]))


def _judge(op: Op, start: Values, final: Values, slots: Values, operands: Values, olds: Values) -> str:
    reset, value, other, term = operands
    untouched = np.bincount(slots, minlength=len(slots)) == 0
    if (oracle.bits(start) != oracle.bits(final))[:, untouched].any():
        return "a neighbouring element changed"
    twice = np.tile(slots, 2)
    if op is Op.STORE:
        possible = canonical(np.concatenate([reset, value])) + twice.astype(np.uint64) * np.uint64(0x9E37_79B9)
        seen = canonical(np.concatenate([olds[1], final[0][slots]])) + twice.astype(np.uint64) * np.uint64(0x9E37_79B9)
        if not np.isin(seen, possible).all():
            return "a value appeared that no one stored"
        alone = np.bincount(slots)[slots] == 1
        return "a store was lost" if (canonical(olds[1]) != canonical(value))[alone].any() else ""
    if op is Op.LOAD:
        offsets = slots.astype(np.uint64) * np.uint64(0x9E37_79B9)
        return "" if np.isin(canonical(olds[1]) + offsets, canonical(reset) + offsets).all() else "a load is wrong"
    written = np.concatenate([reset, oracle.step(op, olds[1], value, other)])
    if not _chained(start[0], final[0], twice, olds.ravel(), written):
        return "the old values form no sequence"
    if op in oracle.COMMUTING and not np.array_equal(final[1], oracle.total(op, start[1], slots, term)):
        return "wrong total with the old value unused"
    return ""
