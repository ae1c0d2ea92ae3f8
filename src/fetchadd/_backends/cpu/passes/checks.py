"""Moves checks out of loops. One test beforehand shows that none of them can fail, or else the checked loop runs.

So a proof that depends on sizes is part of the code, and a launch of a new size needs no new proof.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

from fetchadd._backends.cpu.passes.intervals import Interval, Nodes, Unprovable
from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import TRUE, Apply, Const, Expr, Position, Var
from fetchadd._ir.rewrite import assigned, contains, escapes, nodes, reached, results, size, with_bodies
from fetchadd._model.dtypes import BOOL

_LARGEST = 1200  # statements in a loop that is worth a second copy
_DEEPEST = 24  # operations between a check and the values that bound it
Facts = tuple[tuple[Expr, Expr, int], ...]  # in each, the first plus the number is at most the second


def without_checks(code: Builder, loop: s.For, natural: Collection[Var] = ()) -> tuple[s.Body, Expr]:
    """The loop's body less the rare branches that bounds rule out, and whether they do, which `code` works out.

    The variables in `natural` are known not to be negative.
    """
    if size(loop.body) > _LARGEST:
        return loop.body, TRUE
    prover = _Prover(loop, natural)
    limits = prover.value(loop.start), prover.value(loop.stop)
    (changed,) = prover.body((loop,), ())[0]
    assert isinstance(changed, s.For)
    computed: dict[Expr, Expr] = {}

    def compute(node: Expr) -> Expr:
        if isinstance(node, Apply) and node not in computed:
            computed[node] = code.let(Apply(node.op, tuple(map(compute, node.args)), node.dtype))
        return computed.get(node, node)

    holds: Expr = TRUE
    needs = [node for node in prover.nodes.made.values() if isinstance(node, Apply) and node in prover.needs]
    # What the loop's own limits play no part in comes first, so that LLVM can move it out of the loops around.
    for need in sorted(_not_implied(needs, *limits), key=lambda need: any(each in limits for each in nodes(need))):
        holds = compute(need) if holds is TRUE else code.let(holds & compute(need))
    return changed.body, holds


def _not_implied(needs: list[Apply], start: Expr, stop: Expr) -> list[Apply]:
    """Drops each comparison with a number that follows from the others, or from the loop's having a round."""
    above: defaultdict[Expr, list[Expr]] = defaultdict(list, {start: [stop]})
    for need in needs:
        above[need.args[0]].append(need.args[1])
    numbers = {each for need in needs for each in need.args if isinstance(each, Const)}
    for lesser, greater in pairwise(sorted(numbers, key=lambda each: int(each.value))):
        above[lesser].append(greater)
    kept = []
    for need in needs:
        low, high = need.args
        above[low].remove(high)
        if numbers.isdisjoint(need.args) or high not in reached([low], lambda each: above[each]):
            above[low].append(high)
            kept.append(need)
    return kept


def hoist_checks(body: s.Body, copies: int = 2) -> s.Body:
    """For the loops that a kernel has itself. Vector code keeps its checks, which are cheap there."""
    code = Builder()
    for each in body:
        if not (isinstance(each, s.For) and not each.hint and copies):
            closed = isinstance(each, s.For) and each.hint == "cold"
            visit = _in_vector_code if isinstance(each, s.For) and each.hint.startswith("lanes") else hoist_checks
            code.emit(each if closed else with_bodies(each, lambda inner, visit=visit: visit(inner, copies)))  # type: ignore[misc]
            continue
        fast, holds = without_checks(code, each)
        loop = replace(each, body=hoist_checks(fast, copies - (holds is not TRUE)))
        code.emit(loop if holds is TRUE else s.If(~holds, (cold(each),), (loop,), rare=True))
    return code.body


def _in_vector_code(body: s.Body, copies: int) -> s.Body:
    def visit(each: s.Statement) -> Callable[[s.Body, int], s.Body]:
        return hoist_checks if isinstance(each, s.Block) and each.label.name == "serial" else _in_vector_code

    return tuple(with_bodies(each, lambda inner, each=each: visit(each)(inner, copies)) for each in body)  # type: ignore[misc]


def cold(statement: s.Statement) -> s.Statement:
    """With loops that LLVM spends no time on."""
    statement = with_bodies(statement, lambda body: tuple(map(cold, body)))
    return replace(statement, hint="cold") if isinstance(statement, s.For) else statement


class _Prover:
    """Runs through the loop once with symbols for values."""

    def __init__(self, loop: s.For, natural: Collection[Var]) -> None:
        self.nodes, self.changing, self.natural = Nodes(), assigned([loop]), natural
        self.values: dict[Expr, Expr] = {}
        self.counters: dict[Expr, tuple[Expr, Expr]] = {}
        self.sources: dict[Expr, frozenset[Expr]] = {}  # the unknowns in each value that has any
        self.intervals: dict[tuple[Expr, Facts], Interval] = {}
        self.needs: set[Expr] = set()

    def unknown(self, like: Expr) -> Expr:
        symbol = Var("", like.dtype)
        self.sources[symbol] = frozenset({symbol})
        return symbol

    def forget(self, variables: Collection[Var]) -> None:
        self.values.update({var: self.unknown(var) for var in variables})

    def value(self, expr: Expr) -> Expr:
        if isinstance(expr, Apply):
            return self.applied(expr, *map(self.value, expr.args))
        if expr in self.changing or (isinstance(expr, Position) and expr.kind == "lane"):
            return self.values.get(expr) or self.unknown(expr)
        return self.nodes.leaf(expr)

    def applied(self, model: Apply, *args: Expr) -> Expr:
        if model.op in ("quotient", "rest") or any(arg.dtype.is_float for arg in args):  # not to be moved or repeated
            return self.unknown(model)
        node = self.nodes.apply(model.op, model.dtype, *args)
        if sources := frozenset[Expr]().union(*(self.sources.get(arg, ()) for arg in args)):
            self.sources[node] = sources
        return node

    def body(self, body: s.Body, facts: Facts) -> tuple[s.Body, Facts]:
        kept: list[s.Statement] = []
        for each in body:
            if isinstance(each, s.Assign):
                self.values[each.result] = self.value(each.value)
            elif isinstance(each, s.If):
                statements, facts = self.branch(each, facts)
                kept += statements
                continue
            elif isinstance(each, s.For | s.Loop):
                limits = (self.value(each.start), self.value(each.stop)) if isinstance(each, s.For) else None
                self.forget(inside := assigned([each]))
                if isinstance(each, s.For) and limits:
                    self.counters[counter := self.values[each.counter]] = limits
                    self.sources[counter] = self.sources[counter].union(*(self.sources.get(x, ()) for x in limits))
                each = replace(each, body=self.body(each.body, facts)[0])
                self.forget(inside)
            elif isinstance(each, s.Block):
                each = replace(each, body=self.body(each.body, facts)[0])
                self.forget(assigned([each]))
            else:
                self.forget(assigned([each]) if isinstance(each, s.Update) else results(each))
            kept.append(each)
        return tuple(kept), facts

    def branch(self, branch: s.If, facts: Facts) -> tuple[s.Body, Facts]:
        condition = self.value(branch.condition)
        if branch.rare:
            with suppress(Unprovable):
                self.needs |= self.never(condition, facts)
                return self.body(branch.otherwise, facts)
        before, arms, ends = self.values, [], []
        for body, truth in ((branch.body, True), (branch.otherwise, False)):
            self.values = dict(before)
            known = facts + _facts(condition, truth)
            if branch.rare and truth:  # its own checks are off the hot path
                self.forget(assigned(body))
                arms.append(body)
            else:
                arms.append(self.body(body, known)[0])
            if not (body and isinstance(body[-1], s.Break)):
                ends.append((self.values, known))
        if len(ends) == 1:
            self.values, facts = ends[0]
        elif ends:
            (yes, _), (no, _) = ends
            plain = not (branch.rare or contains([branch], s.For, s.Loop) or escapes([branch]))
            for var in assigned([branch]):
                if plain and var in yes and var in no:
                    no[var] = self.applied(Apply("select", (), var.dtype), condition, yes[var], no[var])
                else:
                    no[var] = self.unknown(var)
        return (replace(branch, body=arms[0], otherwise=arms[1]),), facts

    def never(self, condition: Expr, facts: Facts) -> frozenset[Expr]:
        """What it takes for the condition to be false throughout."""
        if isinstance(condition, Apply) and condition.op == "bitwise_or":
            return self.never(condition.args[0], facts) | self.never(condition.args[1], facts)
        if not (isinstance(condition, Apply) and condition.op in ("lt", "le")):
            raise Unprovable
        left, right = condition.args
        if isinstance(right, Const) and condition.op == "lt" and int(right.value) == right.dtype.limits[0]:
            return frozenset()
        if isinstance(left, Const) and condition.op == "lt" and int(left.value) == left.dtype.limits[1]:
            return frozenset()
        low, high = (
            self.interval(left, facts).low,
            self.nodes.shifted(self.interval(right, facts).high, condition.op == "le"),
        )
        if not (low and high):
            raise Unprovable
        return self.nodes.at_most(high, low)

    def interval(self, node: Expr, facts: Facts, depth: int = 0) -> Interval:
        if (node, facts) not in self.intervals:
            found = Interval()
            with suppress(Unprovable):
                if depth < _DEEPEST and node.dtype.is_integer:
                    found = self.derive(node, facts, depth + 1)
                    found = self.refine(node, found, facts, depth + 1) if node in self.sources else found
            self.intervals[node, facts] = found
        return self.intervals[node, facts]

    def derive(self, node: Expr, facts: Facts, depth: int) -> Interval:
        nodes = self.nodes
        unsigned_view = isinstance(node, Apply) and node.op == "cast" and node.args[0].dtype.is_integer
        if node not in self.sources and not unsigned_view:
            bound = nodes.exactly(node)
            bound = bound._replace(least=max(bound.least, 0)) if node in self.natural else bound
            return Interval(bound, bound)
        if node in self.counters:
            start, stop = (self.interval(each, facts, depth) for each in self.counters[node])
            return Interval(start.low, nodes.shifted(stop.high, -1))
        if not isinstance(node, Apply):
            return Interval(None if node.dtype.is_signed else nodes.number(0))
        if node.op == "select":
            condition, yes, no = node.args
            return nodes.widened(
                self.interval(yes, facts + _facts(condition, True), depth),
                self.interval(no, facts + _facts(condition, False), depth),
            )
        if node.op == "cast" and node.args[0].dtype is BOOL:
            return Interval(nodes.number(0), nodes.number(1))
        parts = [self.interval(arg, facts, depth) for arg in node.args]
        if node.op == "cast":
            (low, high), (least, most) = parts[0], node.args[0].dtype.limits
            if node.dtype.limits[0] <= least and most <= node.dtype.limits[1]:
                return parts[0]
            return nodes.fitted(low, high, node.dtype) if low and high else Interval()
        if len(parts) != 2:
            return Interval()
        left, right = (self.sources.get(arg, frozenset()) for arg in node.args)
        if node.op == "subtract" and left & right:  # the bounds would be right, but too wide ever to pass
            return Interval()
        if node.op == "bitwise_and" and not left:
            parts.reverse()
        return nodes.arithmetic(node.op, node.dtype, *parts)

    def refine(self, node: Expr, found: Interval, facts: Facts, depth: int) -> Interval:
        nodes = self.nodes
        for at, (left, right, gap) in enumerate(facts):
            earlier = facts[:at]
            if node is left:
                found = nodes.narrowed(
                    found, Interval(None, nodes.shifted(self.interval(right, earlier, depth).high, -gap))
                )
            elif node is right:
                found = nodes.narrowed(found, Interval(nodes.shifted(self.interval(left, earlier, depth).low, gap)))
        return found


def _facts(condition: Expr, truth: bool) -> Facts:
    if not isinstance(condition, Apply):
        return ()
    op, args = condition.op, condition.args
    if op == "invert":
        return _facts(args[0], not truth)
    if op == ("bitwise_and" if truth else "bitwise_or"):
        return _facts(args[0], truth) + _facts(args[1], truth)
    if op == "select" and args[2 if truth else 1] is args[0]:  # `and` and `or`
        return _facts(args[0], truth) + _facts(args[1 if truth else 2], truth)
    if op in ("lt", "le") and args[0].dtype.is_integer:
        left, right = map(_widened_from, args if truth else args[::-1])
        return ((left, right, int((op == "lt") == truth)),)
    return ()


def _widened_from(node: Expr) -> Expr:
    if isinstance(node, Apply) and node.op == "cast" and node.args[0].dtype.is_integer:
        (least, most), (low, high) = node.args[0].dtype.limits, node.dtype.limits
        return node.args[0] if low <= least and most <= high else node
    return node
