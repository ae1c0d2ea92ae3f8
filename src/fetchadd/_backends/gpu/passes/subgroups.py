"""Reduces sub-group operations to the two that hardware has: a ballot, and a 32-bit shuffle from a lane that exists."""

from collections.abc import Callable

from fetchadd._backends.gpu.passes.items import THREAD
from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import Expr, Var, const, select
from fetchadd._ir.rewrite import rewrite
from fetchadd._model.atomics import Op
from fetchadd._model.dtypes import UINT32, UINT64
from fetchadd._model.memory import Scope
from fetchadd._passes.emulation import from_bits, new_value, to_bits


class SubGroup:
    def __init__(self, code: Builder, threads: int, lanes: int) -> None:
        self.code, self.lanes = code, lanes
        self.lane = THREAD & lanes - 1
        self.present = (const(threads) - (THREAD & -lanes)).apply("minimum", lanes) if threads % lanes else const(lanes)

    def ballot(self, predicate: Expr) -> Expr:
        return self.code.collective("ballot", Var("votes", UINT64), predicate)

    def shuffle(self, value: Expr, lane: Expr) -> Expr:
        code, bits = self.code, self.code.let(to_bits(value))
        moved = code.collective("shuffle", Var("low", UINT32), bits.to(UINT32), lane).to(bits.dtype)
        if bits.dtype.bits == 64:
            moved |= code.collective("shuffle", Var("high", UINT32), (bits >> 32).to(UINT32), lane).to(UINT64) << 32
        return code.let(from_bits(moved, value.dtype))

    def reduce(self, value: Expr, merge: Callable[[Expr, Expr], Expr]) -> Expr:
        """Folds the upper half onto the lower, again and again. Every lane gets the result."""
        code = self.code
        for step in reversed(range(self.lanes.bit_length() - 1)):
            partner = code.let(self.lane + (1 << step))
            exists = code.let(partner < self.present)
            other = self.shuffle(value, code.let(select(exists, partner, self.lane)))
            value = code.let(select(exists, merge(value, other), value))
        return self.shuffle(value, const(0))


def lower_collectives(body: s.Body, threads: int, lanes: int) -> s.Body:
    def change(collective: s.Statement) -> s.Body | None:
        if not isinstance(collective, s.Collective):
            return None
        code = Builder(collective.at)
        team, (value, *rest) = SubGroup(code, threads, lanes), map(code.let, collective.operands)
        code.emit(s.Barrier(Scope.sub_group, at=code.at))
        if collective.op == "shuffle":
            exists = rest[0].to(UINT64) < team.present.to(UINT64)
            answer = team.shuffle(value, code.let(select(exists, rest[0], team.lane)))
        elif collective.op == "ballot":
            answer = team.ballot(value)
        else:
            answer = team.reduce(value, lambda a, b: new_value(Op.ADD, a, b))
        code.assign(collective.result, answer)
        return code.body

    return rewrite(body, change)
