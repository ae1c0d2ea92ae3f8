"""For a loop whose rounds run side by side in vector lanes: which values differ between lanes, and where lanes part."""

from __future__ import annotations

from collections.abc import Collection

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Apply, Const, Expr, Position, Var
from fetchadd._ir.rewrite import assigned, expressions, nodes, results
from fetchadd._model.dtypes import INT64

LANE = Position("lane")
STEADY = 1 << 80  # stands for a difference between neighbouring lanes that is the same for all, but not a constant
Flow = tuple[object, ...]  # the reasons, outermost first, for which some lanes may be idle


class Divergence:
    """A variable's home is the flow of its first assignment. It is blended if any other flow assigns it, and escapes
    if it is used outside its home.

    An atomic runs once, for no lane in particular. So its result varies only if it is listed in `varying`.
    """

    def __init__(self, loop: s.For, varying: Collection[Var] = ()) -> None:
        self.varying: set[Expr] = {loop.counter, LANE, *varying}
        self.blended: set[Var] = set()  # idle lanes must keep their values of these
        self.escaping: set[Var] = set()  # and of these even where they are first assigned
        self.flows: dict[s.Statement, Flow] = {}
        self.parting: set[s.Statement] = set()  # the loops and breaks that lanes do not take together
        self.steps: dict[Expr, int | None] = {loop.counter: 1, LANE: 1}
        self._once = {var for var, count in assigned(loop.body).items() if count == 1} - {*varying}
        known = -1
        while known != (known := len(self.varying) + len(self.blended) + len(self.escaping) + len(self.parting)):
            self._homes: dict[Expr, Flow] = {}
            self._labels: dict[s.Label, Flow] = {}
            self._body(loop.body, ())

    def varies(self, *exprs: Expr) -> bool:
        return not self.varying.isdisjoint(nodes(*exprs))

    def spares_idle_lanes(self, var: Var, statement: s.Statement) -> bool:
        """Tells whether the statement's assignment must leave the idle lanes of `var` as they are."""
        is_home = not isinstance(statement, s.For) and self._homes.get(var) == self.flows.get(statement)
        return var in self.escaping or (var in self.blended and not is_home)

    def step(self, expr: Expr) -> int | None:
        """The difference between neighbouring lanes, if it is the same for all."""
        if not self.varies(expr):
            return 0
        if not isinstance(expr, Apply) or expr.dtype is not INT64:
            return self.steps.get(expr)
        if expr.op not in ("add", "subtract", "multiply"):
            return None
        (a, b), (x, y) = expr.args, map(self.step, expr.args)
        if x is None or y is None:
            return None
        if expr.op == "multiply":
            if x and y:
                return None
            factor = b if x else a
            step = (x or y) * int(factor.value) if isinstance(factor, Const) else STEADY
        else:
            step = STEADY if STEADY in (x, y) else x + y if expr.op == "add" else x - y
        return step if abs(step) < 1 << 32 else STEADY

    def _body(self, body: s.Body, flow: Flow) -> set[s.Label]:
        """Returns the outer labels that some lanes may have left for, without the others."""
        left: set[s.Label] = set()
        for each in body:
            self.flows[each] = flow
            for node in nodes(*expressions(each)):
                if (home := self._homes.get(node)) is not None and flow[: len(home)] != home:
                    self._blend(node, escapes=True)
            if leaving := self._statement(each, flow):
                left |= leaving
                flow = (*flow, each)
        return left

    def _statement(self, each: s.Statement, flow: Flow) -> set[s.Label]:
        varies = self.varies(*expressions(each))
        if isinstance(each, s.Break):
            if each in self.parting or self._labels[each.label] != flow:
                self.parting.add(each)
                return {each.label}
        elif isinstance(each, s.Block):
            self._labels[each.label] = flow
            return self._body(each.body, flow) - {each.label}
        elif isinstance(each, s.If):
            inner = [(*flow, (each, arm)) if varies else flow for arm in (0, 1)]
            return self._body(each.body, inner[0]) | self._body(each.otherwise, inner[1])
        elif isinstance(each, s.For | s.Loop):
            inside = (*flow, (each, 0)) if varies or each in self.parting else flow
            if isinstance(each, s.For):
                self._assign(each.counter, inside, self.varies(each.start))
                self.steps[each.counter] = None if each.counter in self.blended else self.step(each.start)
            if (left := self._body(each.body, inside)) or varies:
                self.parting.add(each)
            return left
        else:
            for result in results(each):
                self._assign(result, flow, varies and not isinstance(each, s.Collective))
            if isinstance(each, s.Assign):
                exact = each.result in self._once and each.result not in self.blended
                self.steps[each.result] = self.step(each.value) if exact else None
        return set()

    def _assign(self, var: Var, flow: Flow, varies: bool) -> None:
        if (home := self._homes.setdefault(var, flow)) != flow:
            self._blend(var, escapes=flow[: len(home)] != home)
        if varies:
            self.varying.add(var)

    def _blend(self, var: Expr, escapes: bool) -> None:
        assert isinstance(var, Var)
        if escapes:
            self.escaping.add(var)
        self.blended.add(var)
        self.varying.add(var)
