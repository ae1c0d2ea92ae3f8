"""Splits a loop's interior from its edges.

A stencil clamps, wraps or tests its indices for the sake of a few rounds at either end. This finds the rounds in which
all of that goes one way, and gives the body as it is there: with plain neighbours, which vectors can load.
Which way is a guess, made for a round in the middle. The range of rounds is worked out at run time, and is exact.
"""

import operator
from collections.abc import Collection
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from fetchadd._backends.cpu.passes.folding import Folding, Sum, combined, constant_of
from fetchadd._backends.cpu.passes.remarks import remark
from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import COMPARISONS, Apply, Const, Expr, Layout, Var, const, select
from fetchadd._ir.rewrite import all_nodes, assigned, escapes, size
from fetchadd._model.dtypes import BOOL, INT64, UINT64
from fetchadd._passes.dead_code import remove_dead_code

_LARGEST = 1500  # statements
# Symbols, factors and the number of terms are kept below these, so that no sum wraps.
_TAME, _LARGEST_FACTOR, _MOST_TERMS = 1 << 40, 1 << 16, 16
_SMALL_BRANCH = 16  # statements; around a larger one, the first and last rows count as edges too
_NEAR = 8  # rounds from an end, beyond which a constant marks no edge
_LONG = 64  # from which a constant is taken for a length


class Interior(NamedTuple):
    """The rounds from `start` to `stop` may run `body`. They lie within the loop's own, and may be none."""

    body: s.Body
    start: Expr
    stop: Expr


def interior(code: Builder, loop: s.For, rows: Collection[Expr], sizes: Collection[Expr]) -> Interior | None:
    """Finds the interior, which `code` works out, if the loop has edges.

    `rows` are the positions on other axes, and `sizes` the lengths of the launch, which the loop stays within.
    """
    if size(loop.body) > _LARGEST:
        return None
    with code.aside() as front:
        splitting = _Splitting(code, loop, rows, sizes)
        body = splitting.body(loop.body)
        if not splitting.edges:
            return None
        found = Interior(remove_dead_code(body), *splitting.range(loop))
    code.emit(*front)
    lines = ", ".join(f"line {line}" for line in sorted(splitting.edges))
    remark("edges", f"the interior runs apart from the edges, where an index is clamped, wrapped or tested: {lines}")
    return found


class _Splitting(Folding):
    def __init__(self, code: Builder, loop: s.For, rows: Collection[Expr], sizes: Collection[Expr]) -> None:
        super().__init__(set(assigned([loop])))
        self.code, self.rows, self.sizes, self.offsets = code, rows, sizes, _offsets(loop.body)
        self.item = self.values[loop.counter] = self.unknown(loop.counter)
        self.counters: dict[Expr, tuple[Sum, Sum]] = {}  # the first and last values of inner loops, outermost first
        self.limits: dict[frozenset[tuple[Expr | None, int]], int] = {}  # sums that must reach a number
        self.symbols: dict[Expr, None] = {}  # an ordered set of those in the limits
        self.needs: dict[tuple[Expr, ...], dict[Expr, None]] = {}  # what must be false, under each path
        self.path: tuple[Expr, ...] = ()  # the conditions around the statement in hand that the loop leaves alone
        self.is_conditional = self.is_rare = False
        self.line, self.edges = 0, set[int]()  # the line in hand, and those that treat the edges apart
        self.computed: dict[Expr, Expr] = {}

    def spelling(self, node: Expr) -> Expr | None:
        """What the loop leaves alone is computed before it."""
        if node in self.unknowns:
            return None
        if isinstance(node, Apply) and node not in self.computed:
            args = tuple(self.spelling(arg) or arg for arg in node.args)
            self.computed[node] = self.code.let(replace(node, args=args))
        return self.computed.get(node, node)

    def statement(self, each: s.Statement) -> s.Body:
        self.line = each.at.line if each.at else self.line
        return super().statement(each)

    def applied(self, expr: Apply, args: tuple[Expr, ...]) -> tuple[Expr, Expr]:
        if len(args) == 2 and args[0].dtype is INT64 and not (self.is_rare or self.unknowns.isdisjoint(args)):
            a, b = map(self.sum_of, args)
            if expr.op in COMPARISONS and (truth := self._comparison(expr.op, combined(b, a, -1), a, b)) is not None:
                return expr, self.nodes.leaf(const(truth, BOOL))
            if expr.op in ("minimum", "maximum"):
                if (is_less := self._comparison("le", combined(b, a, -1), a, b)) is not None:
                    at = is_less == (expr.op == "maximum")
                    return expr.args[at], args[at]
            if expr.op == "remainder" and args[1] not in self.unknowns and (turns := self._turns(a, b)) is not None:
                added = self._node(combined({}, b, turns))
                rest = Apply("subtract", (expr.args[0], self.spelling(added) or added), INT64)
                return super().applied(rest, (args[0], added)) if turns else (expr.args[0], args[0])
        return super().applied(expr, args)

    def _comparison(self, op: str, gap: Sum, *sides: Sum) -> bool | None:
        """Assumes the outcome that a round in the middle would have, where the right side exceeds the left by `gap`."""
        if not (middle := self._in_the_middle(gap)):
            return None
        is_strict = op in ("eq", "ne") or (op == "lt") == (middle > 0)
        if not self._assume([combined({None: -is_strict}, gap, 1 if middle > 0 else -1)], *sides):
            return None
        # A test of the position against a length, as in `if i < n`, is cheap enough where it stands.
        shift = (self._extreme(combined({}, gap, 1 if middle > 0 else -1)) or {}).get(None, 0) - is_strict
        is_from_start = (gap.get(self.item, 0) > 0) == (middle > 0)
        if -_NEAR - 1 <= shift < (0 if is_from_start else -1) or not self.offsets.isdisjoint(gap):
            self.edges.add(self.line)
        return _outcome(op, middle)

    def _turns(self, index: Sum, length: Sum) -> int | None:
        """Assumes that a remainder only takes off the multiple of the length that was added, and gives that."""
        symbol = next(filter(None, length), None)
        turns = index.get(symbol, 0) // length[symbol] if symbol else 0
        rest = combined(index, length, -turns)
        if self._in_the_middle(rest) != 1 or (not symbol and length.get(None, 0) < _LONG):
            return None
        # Without a shift, as in `i % n`, the rounds go round many times.
        if len(rest) == 1 or not self._assume([rest, combined(combined(length, rest, -1), {None: -1})], index, length):
            return None
        self.edges.add(self.line)
        return turns

    def _in_the_middle(self, terms: Sum) -> int | None:
        """Guesses a sum in halves of the loop's length. It is None unless the sum has a position in it."""
        terms = self._extreme(terms) or {}
        if not any(key is self.item or key in self.rows for key in terms):
            return None
        halves = 0
        for key, factor in terms.items():
            if key is self.item or key in self.rows:
                halves += factor
            elif key is None and abs(factor) >= _LONG:
                halves += 2 if factor > 0 else -2
            elif key is None and abs(factor) <= _NEAR + 1:
                continue
            elif isinstance(key, Layout) or key in self.sizes or (isinstance(key, Var) and key not in self.offsets):
                halves += 2 * factor
            elif not isinstance(key, Var):
                return None
        return halves

    def _extreme(self, terms: Sum) -> Sum | None:
        """Gives the least that a sum gets in the inner loops, if only the position then varies in it."""
        for counter, (first, last) in reversed(self.counters.items()):
            if factor := terms.get(counter):
                terms = combined(combined(terms, {counter: factor}, -1), first if factor > 0 else last, factor)
        is_tame = len(terms) <= _MOST_TERMS and all(
            abs(factor) <= (_LARGEST_FACTOR if key else _TAME) for key, factor in terms.items()
        )
        return terms if is_tame and self.unknowns.intersection(terms) <= {self.item} else None

    def _assume(self, naturals: list[Sum], *sides: Sum) -> bool:
        """Keeps the interior to the rounds where no sum of `naturals` is negative, and none of `sides` wraps."""
        extremes = [self._extreme(each) for each in naturals]
        ends = [self._extreme(combined({}, each, sign)) for each in sides for sign in (1, -1)]
        if None in (*extremes, *ends) or any((constant_of(each or {}) or 0) < 0 for each in extremes):
            return False
        for terms in filter(None, extremes):
            key = frozenset((symbol, factor) for symbol, factor in terms.items() if symbol)
            self.limits[key] = max(-terms.get(None, 0), self.limits.get(key, -_TAME))
        self.symbols |= dict.fromkeys(key for terms in (*extremes, *ends) for key in terms or () if key)
        return True

    def loop(self, loop: s.For) -> s.Body:
        """Has a loop over a window around the position count from zero, so that it is alike in all rounds."""
        (start, first), (_, last) = self.fold(loop.start), self.fold(loop.stop)
        a, b = self.sum_of(first), self.sum_of(last)
        length = combined(b, a, -1)
        if self.item not in a or not self.unknowns.isdisjoint(length) or loop.hint or not self._assume([], a, b):
            return super().loop(loop)
        base, count, k = (Var(name, INT64) for name in ("first", "count", "k"))
        self.changing |= {base, count, k}
        self.values |= {base: first, count: self._node(length)}
        counted = s.For(k, const(0), count, (s.Assign(loop.counter, base + k), *loop.body), at=loop.at)
        return s.Assign(base, start), *super().loop(counted)

    def rounds(self, loop: s.For, start: Expr, stop: Expr) -> s.Body:
        first, last = self.sum_of(start), combined(self.sum_of(stop), {None: -1})
        if self._assume([], first, last):
            self.counters[self.values[loop.counter]] = first, last
        return super().rounds(loop, start, stop)

    def branch(self, branch: s.If, code: Expr, condition: Expr) -> s.Body:
        is_invariant = condition not in self.unknowns
        if branch.rare and not (self.is_rare or isinstance(condition, Const)):
            if is_invariant:
                self.needs.setdefault(self.path, {})[condition] = None
            if is_invariant or self._passes(condition):
                return self.body(branch.otherwise)
        if is_invariant and not self.is_rare and (size([branch]) > _SMALL_BRANCH or escapes([branch])):
            if not isinstance(condition, Const) and (usual := self._usually(condition)) is not None:
                unusual = self.nodes.apply("invert", BOOL, condition) if usual else condition
                self.needs.setdefault(self.path, {})[unusual] = None
                return self.body(branch.body if usual else branch.otherwise)
        folded = super().branch(branch, code, condition)
        self.is_conditional |= not is_invariant and bool(escapes(folded))
        return folded

    def arm(self, branch: s.If, body: s.Body, condition: Expr, truth: bool) -> s.Body:
        outer = self.path, self.is_rare, self.is_conditional
        if condition not in self.unknowns:
            self.path += (condition if truth else self.nodes.apply("invert", BOOL, condition),)
        else:
            self.is_conditional = True
        self.is_rare |= branch.rare and truth
        folded = self.body(body)
        self.path, self.is_rare, self.is_conditional = outer
        return folded

    def _passes(self, condition: Expr) -> bool:
        """Assumes that an index which follows the position is in range, if this is its check."""
        sides = condition.args if isinstance(condition, Apply) and condition.op == "le" else ()
        signed = [each.args[0] for each in sides if isinstance(each, Apply) and each.op == "cast"]
        if len(signed) != 2 or sides[0].dtype is not UINT64 or any(each.dtype is not INT64 for each in signed):
            return False
        length, index = map(self.sum_of, signed)
        lowest, highest = (self._extreme(combined({}, index, sign)) or {} for sign in (1, -1))
        is_neighbour = lowest.keys() - {None} == highest.keys() - {None} == {self.item} and lowest[self.item] > 0
        before, after = (is_neighbour and -_NEAR <= each.get(None, 0) < 0 for each in (lowest, highest))
        # A condition may be what keeps the index in range, and then few rounds would be left.
        if self.is_conditional and not (before or after):
            return False
        if not self._assume([index, combined(combined(length, index, -1), {None: -1})]):
            return False
        if before or (after and self.is_conditional):  # `a[j - 1]` wraps at the start
            self.edges.add(self.line)
        return True

    def _usually(self, truth: Expr) -> bool | None:
        """Guesses a truth about the other axes for a row in the middle."""
        if not isinstance(truth, Apply):
            return bool(truth.bits) if isinstance(truth, Const) else None
        if truth.op in COMPARISONS and truth.args[0].dtype is INT64:
            left, right = map(self.sum_of, truth.args)
            middle = self._in_the_middle(combined(right, left, -1))
            return _outcome(truth.op, middle) if middle else None
        first, *others = [self._usually(arg) if arg.dtype is BOOL else None for arg in truth.args]
        if first is None or None in others:
            return None
        known = {"invert": not first, "bitwise_and": first and all(others), "bitwise_or": first or any(others)}
        return others[not first] if truth.op == "select" else known.get(truth.op)

    def _node(self, terms: Sum) -> Expr:
        node = self.nodes.leaf(const(terms.get(None, 0)))
        for symbol in filter(None, terms):
            term = self.nodes.apply("multiply", INT64, symbol, self.nodes.leaf(const(terms[symbol])))
            node = self.nodes.apply("add", INT64, node, term)
        return node

    def range(self, loop: s.For) -> tuple[Expr, Expr]:
        """Writes the code that finds the rounds in which all assumptions hold."""
        code, start, stop = self.code, loop.start, loop.stop

        def value(node: Expr) -> Expr:
            return self.spelling(node) or node

        symbols = [*self.sizes, *(value(each) for each in self.symbols if each is not self.item)]
        truths = [(each + _TAME).to(UINT64) <= 2 * _TAME for each in symbols]
        for path, rare in self.needs.items():
            truths.append(~reduce(operator.and_, map(value, path), reduce(operator.or_, map(value, rare))))
        for terms, least in self.limits.items():
            others: Sum = dict(terms)
            factor = others.pop(self.item, 0)
            spare = value(self._node(combined(others, {None: -least})))
            if factor > 0:
                start = code.let(start.apply("maximum", -spare.apply("floor_divide", factor)))
            elif factor < 0:
                stop = code.let(stop.apply("minimum", spare.apply("floor_divide", -factor) + 1))
            else:
                truths.append(spare >= 0)
        holds = code.let(start < stop)
        for truth in truths:
            holds = code.let(holds & truth)
        return code.let(select(holds, start, loop.stop)), code.let(select(holds, stop, loop.stop))


def _outcome(comparison: str, gap: int) -> bool:
    """Compares two numbers of which the second is larger by `gap`, which is not zero."""
    return comparison == "ne" or (comparison != "eq" and gap > 0)


def _offsets(body: s.Body) -> set[Expr]:
    """Guesses which variables are distances, such as a radius, rather than lengths."""
    offsets: set[Expr] = set()
    divisors: set[Expr] = set()
    for node in (each for each in all_nodes(body) if isinstance(each, Apply)):
        if node.op in ("subtract", "negative"):
            offsets.add(node.args[-1])
        elif node.op == "add" and not any(isinstance(arg, Const) for arg in node.args):
            offsets.update(node.args)
        elif node.op == "remainder":
            divisors.add(node.args[1])
    return offsets - divisors
