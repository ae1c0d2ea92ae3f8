"""What a `for` statement can loop over at run time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from fetchadd._frontend import memory
from fetchadd._frontend import numbers as n
from fetchadd._frontend.context import Context
from fetchadd._frontend.scalar_functions import shape_of
from fetchadd._frontend.values import Rejected, Scalar, Strength, Value, View, is_static
from fetchadd._ir.expressions import Expr, const, select
from fetchadd._ir.statements import Require
from fetchadd._model.dtypes import INT64, UINT64


@dataclass(frozen=True)
class Steps:
    """A counter that goes up by one, and the item that belongs to each of its values."""

    start: Expr
    stop: Expr
    item: Callable[[Expr], Value]
    never_empty: bool = False

    def enumerated(self, context: Context) -> Steps:
        return replace(self, item=lambda k: (Scalar(context.code.let(k - self.start), Strength.WEAK), self.item(k)))

    def reversed(self, context: Context) -> Steps:
        return replace(self, item=lambda k: self.item(context.code.let(self.stop - 1 - (k - self.start))))


def rows(context: Context, view: View) -> Steps:
    def item(counter: Expr) -> Value:
        row = View(view.array, (*view.indices, counter), (*view.guards, None))
        return row if row.ndim else Scalar(context.code.load(memory.place(row)))

    return Steps(const(0), n.integer(context, shape_of(view)[0], "a length"), item)


def counted(context: Context, *bounds: Value) -> Steps:
    """`range(*bounds)`."""
    code = context.code
    given = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    start, stop, step = (n.integer(context, bound, "an argument of range") for bound in given)
    positional = any(isinstance(bound, Scalar) and bound.strength is Strength.POSITION for bound in given)
    strength = Strength.POSITION if positional else Strength.WEAK
    zero_step = "the step of a range cannot be zero"
    if not is_static(given[2]):
        guard = context.guard(True, error=ValueError, problem=zero_step)
        code.emit(Require(step.ne(0).to(INT64), 1, 1, guard, at=code.at))
    elif given[2] == 0:
        raise Rejected(zero_step, "Use `while True` for an endless loop.")
    known = range(*map(int, given)) if is_static(given) else None
    if is_static(given[2]) and given[2] == 1:
        return Steps(start, stop, lambda counter: Scalar(counter, strength), bool(known))
    if known is not None:
        count: Expr = const(len(known[: 1 << 62]))
    else:
        low, high = code.let(select(step > 0, start, stop)), code.let(select(step > 0, stop, start))
        span = high.apply("maximum", low) - low  # as an unsigned number, it cannot overflow
        whole = (span.to(UINT64).apply("maximum", 1) - 1) // abs(step).to(UINT64).apply("maximum", 1)
        count = code.let(select(low < high, whole.to(INT64) + 1, 0))
    return Steps(const(0), count, lambda counter: Scalar(code.let(start + counter * step), strength), bool(known))
