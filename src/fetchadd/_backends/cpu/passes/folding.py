"""Walks through a body with symbols for its values, and replaces what turns out to be known."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import replace

from fetchadd._backends.cpu.passes.intervals import Nodes
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import FALSE, TRUE, Apply, Const, Expr, Position, Var, const
from fetchadd._ir.rewrite import assigned, results, with_bodies, with_operands
from fetchadd._model.dtypes import BOOL, INT64

Sum = dict[Expr | None, int]  # the factor of each symbol, and the constant under None; it wraps as int64 does
_UNMOVABLE = ("quotient", "rest", "shl", "shr")  # they are defined only for the operands that they get where they stand
_FOLDS: dict[str, Callable[..., int]] = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "negative": operator.neg, "cast": int,
    "lt": operator.lt, "le": operator.le, "eq": operator.eq, "ne": operator.ne, "minimum": min, "maximum": max,
    "bitwise_and": operator.and_, "bitwise_or": operator.or_, "bitwise_xor": operator.xor, "absolute": abs,
}  # fmt: skip


def combined(a: Sum, b: Sum, factor: int = 1) -> Sum:
    """Gives `a + factor * b`."""
    terms = {key: a.get(key, 0) + factor * b.get(key, 0) for key in a | b}
    return {key: each for key, each in terms.items() if each}


def constant_of(terms: Sum) -> int | None:
    return terms.get(None, 0) if terms.keys() <= {None} else None


class Folding:
    """A value is a node of `nodes`, built from constants, from what the body leaves alone, and from `unknowns`."""

    def __init__(self, changing: set[Expr]) -> None:
        self.nodes, self.changing = Nodes(), changing
        self.values: dict[Expr, Expr] = {}
        self.unknowns: set[Expr] = set()  # and every node that has one in it
        self._sums: dict[Expr, Sum] = {}

    def unknown(self, like: Expr) -> Expr:
        self.unknowns.add(symbol := Var("", like.dtype))
        return symbol

    def forget(self, variables: Iterable[Var]) -> None:
        self.values.update({var: self.unknown(var) for var in variables})

    def sum_of(self, node: Expr) -> Sum:
        """Spells an int64 as a sum of multiples of other nodes."""
        if node not in self._sums:
            self._sums[node] = self._spelt(node)
        return self._sums[node]

    def _spelt(self, node: Expr) -> Sum:
        if isinstance(node, Const):
            return combined({}, {None: int(node.value)})
        if isinstance(node, Apply) and node.op == "negative":
            return combined({}, self.sum_of(node.args[0]), -1)
        if isinstance(node, Apply) and node.op in ("add", "subtract", "multiply"):
            a, b = map(self.sum_of, node.args)
            if node.op != "multiply":
                return combined(a, b, 1 if node.op == "add" else -1)
            for terms, factor in ((a, constant_of(b)), (b, constant_of(a))):
                if factor is not None:
                    return combined({}, terms, factor)
        return {node: 1}

    def fold(self, expr: Expr) -> tuple[Expr, Expr]:
        """Gives the code to put in its place, and its value."""
        if isinstance(expr, Apply):
            code, args = zip(*map(self.fold, expr.args), strict=True)
            expr, node = self.applied(expr if code == expr.args else replace(expr, args=code), args)
        elif expr in self.changing or (isinstance(expr, Position) and expr.kind == "lane"):
            node = self.values.get(expr) or self.unknown(expr)
        else:
            node = self.nodes.leaf(expr)
        return self.spelling(node) or expr, node

    def spelling(self, node: Expr) -> Expr | None:
        """Gives code for a value that is better than the code which computed it."""
        return node if isinstance(node, Const) else None

    def applied(self, expr: Apply, args: tuple[Expr, ...]) -> tuple[Expr, Expr]:
        """As `fold`, for an operation on values that are `args`."""
        first = args[0]
        if expr.op == "select" and isinstance(first, Const):
            return expr.args[2 - first.bits], args[2 - first.bits]
        if expr.op in _UNMOVABLE or expr.dtype.is_float or any(arg.dtype.is_float for arg in args):
            return expr, self.unknown(expr)
        numbers = [int(arg.value) for arg in args if isinstance(arg, Const)]
        if len(numbers) == len(args) and (expr.op in _FOLDS or (expr.op == "invert" and expr.dtype is BOOL)):
            return expr, self.nodes.leaf(const(_FOLDS.get(expr.op, operator.not_)(*numbers), expr.dtype))
        if len(numbers) == 2 and expr.op == "remainder" and numbers[1] > 0:
            return expr, self.nodes.leaf(const(numbers[0] % numbers[1], expr.dtype))
        if expr.op in ("bitwise_and", "bitwise_or") and expr.dtype is BOOL and numbers:
            # A truth is either the neutral one, or decides.
            at = isinstance(first, Const) == (numbers[0] == (expr.op == "bitwise_and"))
            return expr.args[at], args[at]
        node = self.nodes.apply(expr.op, expr.dtype, *args)
        if not self.unknowns.isdisjoint(args):
            self.unknowns.add(node)
        if expr.dtype is INT64 and (number := constant_of(self.sum_of(node))) is not None:
            node = self.nodes.leaf(const(number))
        return expr, node

    def body(self, body: s.Body) -> s.Body:
        folded: list[s.Statement] = []
        for each in body:
            folded += self.statement(each)
            if _ends(folded):
                break
        return tuple(folded)

    def statement(self, each: s.Statement) -> s.Body:
        if isinstance(each, s.Assign):
            code, self.values[each.result] = self.fold(each.value)
            return (each if code is each.value else replace(each, value=code),)
        if isinstance(each, s.If):
            return self.branch(each, *self.fold(each.condition))
        if isinstance(each, s.For):
            return self.loop(each)
        if isinstance(each, s.Require):
            value = self.fold(each.value)[1]
            if isinstance(value, Const) and each.low <= int(value.value) <= each.high:
                return ()
        if isinstance(each, s.Loop | s.Update):
            self.forget(assigned([each]))
        if isinstance(each, s.Loop | s.Block):
            each = with_bodies(each, self.body)
        else:
            each = with_operands(each, lambda expr: self.fold(expr)[0])
        self.forget(assigned([each]) if isinstance(each, s.Loop | s.Block | s.Update) else results(each))
        return (each,)

    def loop(self, loop: s.For) -> s.Body:
        (start, first), (stop, last) = self.fold(loop.start), self.fold(loop.stop)
        self.forget(inside := assigned([loop]))
        body = self.rounds(loop, first, last)
        self.forget(inside)
        changes = (start, stop, body) != (loop.start, loop.stop, loop.body)
        return (replace(loop, start=start, stop=stop, body=body) if changes else loop,)

    def rounds(self, loop: s.For, start: Expr, stop: Expr) -> s.Body:
        """Folds the body of a loop between these values."""
        return self.body(loop.body)

    def branch(self, branch: s.If, code: Expr, condition: Expr) -> s.Body:
        if isinstance(condition, Const):
            return self.body(branch.body if condition.bits else branch.otherwise)
        before, arms, ends = self.values, [], []
        for truth, body in ((True, branch.body), (False, branch.otherwise)):
            self.values = dict(before)
            arms.append(self.arm(branch, body, condition, truth))
            if not _ends(arms[-1]):
                ends.append(self.values)
        self.values = ends[0] if ends else before
        for var in assigned([branch]) if len(ends) == 2 else ():
            yes, no = (end.get(var) or self.unknown(var) for end in ends)
            choice = Apply("select", (TRUE, FALSE, FALSE), var.dtype)  # only its value is wanted
            self.values[var] = yes if yes is no else self.applied(choice, (condition, yes, no))[1]
        if (code, *arms) == (branch.condition, branch.body, branch.otherwise):
            return (branch,)
        return (replace(branch, condition=code, body=arms[0], otherwise=arms[1]),)

    def arm(self, branch: s.If, body: s.Body, condition: Expr, truth: bool) -> s.Body:
        """Folds the part of a branch that runs if `condition` has this truth."""
        return self.body(body)


def _ends(body: s.Body | list[s.Statement]) -> bool:
    """Tells whether control never gets past the last statement."""
    return bool(body) and (isinstance(last := body[-1], s.Break) or (isinstance(last, s.Fail) and last.stops))
