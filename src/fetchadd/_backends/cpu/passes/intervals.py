"""Bounds on the integers in a loop, as expressions that can be worked out before it starts."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import NamedTuple

from fetchadd._ir.expressions import Apply, Const, Expr, Layout, Position, const
from fetchadd._model.dtypes import BOOL, INT64, DType

_TAME = 1 << 48  # larger values are left to the checked code, so that no bound can overflow
_FACTOR = 1 << 31
_FOLDS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    "minimum": min,
    "maximum": max,
}


class Bound(NamedTuple):
    """An int64 that the loop leaves alone. If all that it `needs` holds, it is exact, and from `least` to `most`."""

    expr: Expr
    least: int
    most: int
    needs: frozenset[Expr] = frozenset()


class Interval(NamedTuple):
    low: Bound | None = None
    high: Bound | None = None


class Unprovable(Exception):
    pass


class Nodes:
    """Makes each distinct expression once, so that equal ones are identical."""

    def __init__(self) -> None:
        self.made: dict[object, Expr] = {}

    def leaf(self, node: Expr) -> Expr:
        key = (node.bits, node.dtype) if isinstance(node, Const) else node
        key = (node.kind, node.array, node.axis) if isinstance(node, Layout) else key  # type: ignore[assignment]
        return self.made.setdefault(key, node)

    def apply(self, op: str, dtype: DType, *args: Expr) -> Expr:
        return self.made.get((op, dtype, args)) or self.made.setdefault((op, dtype, args), Apply(op, args, dtype))

    def number(self, value: int) -> Bound:
        return Bound(self.leaf(const(value)), value, value)

    def exactly(self, node: Expr) -> Bound:
        """A value that the loop leaves alone, as its own bound."""
        if isinstance(node, Const):
            if abs(value := int(node.value)) > 1 << 62:
                raise Unprovable
            return self.number(value)
        least, most = node.dtype.limits
        if isinstance(node, Position) or (isinstance(node, Layout) and node.kind == "extent"):
            least = 0
        wide = node if node.dtype is INT64 else self.apply("cast", INT64, node)
        bound = self.within(Bound(wide, -(1 << 63) if most >> 63 else least, min(most, (1 << 63) - 1)), -_TAME, _TAME)
        return self.within(bound, 0, _TAME) if most >> 63 else bound

    def within(self, bound: Bound, least: int, most: int) -> Bound:
        needs = self.at_most(self.number(least), bound) if bound.least < least else bound.needs
        needs |= self.at_most(bound, self.number(most)) if bound.most > most else bound.needs
        return Bound(bound.expr, max(bound.least, least), min(bound.most, most), needs)

    def at_most(self, a: Bound, b: Bound) -> frozenset[Expr]:
        """What it takes for `a <= b`."""
        if a.least > b.most:
            raise Unprovable
        certain = a.most <= b.least or a.expr is b.expr
        return a.needs | b.needs | (set() if certain else {self.apply("le", BOOL, a.expr, b.expr)})

    def combine(self, op: str, a: Bound, b: Bound) -> Bound:
        if op == "multiply" and max(-a.least, a.most) * max(-b.least, b.most) > 1 << 62:
            a, b = self.within(a, -_FACTOR, _FACTOR), self.within(b, -_FACTOR, _FACTOR)
        elif max(-a.least, a.most) + max(-b.least, b.most) > 1 << 62:
            a, b = self.within(a, -_TAME, _TAME), self.within(b, -_TAME, _TAME)
        corners = [_FOLDS[op](x, y) for x in (a.least, a.most) for y in (b.least, b.most)]
        least, most = min(corners), max(corners)
        if least == most:
            expr = self.leaf(const(least))
        elif op in ("add", "subtract") and b.least == b.most:
            expr = self._plus(a.expr, b.least if op == "add" else -b.least)
        else:
            expr = self.apply(op, INT64, a.expr, b.expr)
        return Bound(expr, least, most, a.needs | b.needs)

    def _plus(self, expr: Expr, number: int) -> Expr:
        if isinstance(expr, Apply) and expr.op == "add" and isinstance(added := expr.args[1], Const):
            expr, number = expr.args[0], number + int(added.value)
        return self.apply("add", INT64, expr, self.leaf(const(number))) if number else expr

    def shifted(self, bound: Bound | None, by: int) -> Bound | None:
        return bound and self.combine("add", bound, self.number(by))

    def narrowed(self, a: Interval, b: Interval) -> Interval:
        return Interval(
            self.combine("maximum", a.low, b.low) if a.low and b.low else a.low or b.low,
            self.combine("minimum", a.high, b.high) if a.high and b.high else a.high or b.high,
        )

    def widened(self, a: Interval, b: Interval) -> Interval:
        return Interval(
            self.combine("minimum", a.low, b.low) if a.low and b.low else None,
            self.combine("maximum", a.high, b.high) if a.high and b.high else None,
        )

    def fitted(self, low: Bound, high: Bound, dtype: DType) -> Interval:
        """A result that must not have wrapped. Each end needs the other, since a wrap at either spoils both."""
        least, most = max(dtype.limits[0], -(1 << 62)), min(dtype.limits[1], 1 << 62)
        low, high = self.within(low, least, 1 << 62), self.within(high, -(1 << 62), most)
        needs = low.needs | high.needs
        return Interval(low._replace(needs=needs), high._replace(needs=needs))

    def arithmetic(self, op: str, dtype: DType, x: Interval, y: Interval) -> Interval:
        zero = self.number(0)
        if op == "remainder" and y.low and y.high:
            positive = self.at_most(self.number(1), y.low) | y.high.needs
            return self.fitted(zero._replace(needs=positive), self.combine("subtract", y.high, self.number(1)), dtype)
        if op == "bitwise_and":
            for low, high in (y, x):
                if low and high:
                    return self.fitted(zero._replace(needs=self.at_most(zero, low)), high, dtype)
        if op == "minimum":
            return Interval(self.widened(x, y).low, self.narrowed(x, y).high)
        if op == "maximum":
            return Interval(self.narrowed(x, y).low, self.widened(x, y).high)
        (a, b), (c, d) = x, y
        if not (a and b and c and d):
            return Interval()
        if op in ("left_shift", "right_shift") and 0 <= c.least == d.most < min(dtype.bits, 48):
            op = "multiply" if op == "left_shift" else "floor_divide"
            c = d = self.number(1 << c.least)._replace(needs=c.needs | d.needs)
        if op in ("add", "subtract"):
            c, d = (c, d) if op == "add" else (d, c)
            return self.fitted(self.combine(op, a, c), self.combine(op, b, d), dtype)
        if op == "multiply" and a.expr is b.expr and c.expr is not d.expr:
            a, b, c, d = c, d, a, b
        if op == "multiply" and c.expr is d.expr and c.most < 0:
            return self.fitted(self.combine(op, b, c), self.combine(op, a, d), dtype)
        if op == "multiply" and c.expr is d.expr:
            c = self.within(c._replace(needs=c.needs | d.needs), 0, 1 << 62)
            return self.fitted(self.combine(op, a, c), self.combine(op, b, c), dtype)
        if op == "floor_divide" and c.expr is d.expr:
            c = self.within(c._replace(needs=c.needs | d.needs), 1, 1 << 62)
            return self.fitted(self.combine(op, a, c), self.combine(op, b, c), dtype)
        return Interval()
