"""Runs a kernel once with symbols for values, and notes what is known at each access to shared memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Apply, Array, Const, Expr, Layout, Memory, Position, Var, range_length
from fetchadd._ir.rewrite import all_nodes, assigned, dominating, escapes, results, writes, written_arrays
from fetchadd._model.dtypes import BOOL, INT64
from fetchadd._passes.dependence.terms import IDS, Fact, Term, Terms, parts

Facts = tuple[Fact, ...]


@dataclass(eq=False)
class Loop:
    """What is known of a loop. `carried` has the value of each such term before the loop, and at the end of a round."""

    round: Term
    bounds: tuple[Term, ...]  # its start and stop, if it counts
    leaves_early: bool
    carried: dict[Term, tuple[Term, Term]] = field(default_factory=dict)


class Touch(NamedTuple):
    """An access. It happens if and only if its facts hold, and no loop around it has been left."""

    access: s.Access
    array: Array  # of several arguments that are the same view, always the same one
    indices: tuple[Term, ...]
    facts: Facts
    loops: tuple[Loop, ...]
    value: Term | None  # what is stored or loaded, or an atomic's old value

    @property
    def element(self) -> tuple[Array | Term, ...]:
        """Equal for two accesses of one work-item, in one round of their loops, only if they go to the same element."""
        return self.array, *self.indices

    @property
    def is_plain(self) -> bool:
        return isinstance(self.access, s.Load | s.Store)

    @property
    def writes(self) -> bool:
        return writes(self.access)

    @property
    def is_indirect(self) -> bool:
        """Whether an index comes from an array."""
        return any(each.op in ("load", "unknown") and not each.uniform for each in parts(*self.indices))

    def may_wrap(self, axis: int) -> bool:
        """Whether a negative index counts from the end."""
        guards = self.access.place.guards
        return bool(guards and (guard := guards[axis]) and guard.signed)


class Formula(NamedTuple):
    """The function of an `Update`, with the expression for each of its inputs."""

    old: Term
    new: Term
    inputs: dict[Term, Expr]


@dataclass
class _Path:
    values: dict[Var, Term]  # of the variables that can have several
    facts: Facts

    def branch(self, *facts: Fact) -> _Path:
        return _Path(dict(self.values), (*self.facts, *facts))


class Trace:
    def __init__(self, program: s.Program, rank: int, same: Mapping[Array, Array]) -> None:
        """`same` takes all arguments that are the very same view to one of them."""
        self.terms, self.rank, self._same = Terms(), rank, same
        self.touches: dict[s.Access, Touch] = {}
        self.formulas: dict[s.Update, Formula] = {}
        self.loops: dict[Term, Loop] = {}  # by their round, and by each term that they carry
        self.by_statement: dict[s.Statement, Loop] = {}
        self._settled = dominating(program.body)
        self._values = {
            each: self.terms.leaf("argument", each.dtype, each, uniform=True)
            for each in program.parameters
            if isinstance(each, Var)
        }
        self._written = {same.get(each, each) for each in written_arrays(program.body)}
        self._versions: Counter[Array] = Counter()  # goes up whenever an array may have changed
        self._around: tuple[Loop, ...] = ()
        self._jumps: dict[s.Label, list[tuple[_Path, tuple[Loop, ...]]]] = {}
        self._body(program.body, _Path({}, ()))

    def _term(self, expr: Expr, path: _Path) -> Term:
        terms = self.terms
        if isinstance(expr, Apply):
            return terms.apply(expr.op, expr.dtype, *(self._term(each, path) for each in expr.args))
        if isinstance(expr, Const):
            return terms.leaf("const", expr.dtype, hex(expr.bits) if expr.dtype.is_float else int(expr.value), (), True)
        if isinstance(expr, Layout) and expr.kind == "extent":
            return self.extent(expr.array, expr.axis)
        if isinstance(expr, Position) and expr.axis >= self.rank:
            return terms.number(int(expr.kind not in IDS))
        if isinstance(expr, Position):
            return terms.position(expr.kind, expr.axis)
        known = path.values.get(expr) or self._values.get(expr) if isinstance(expr, Var) else None
        return known or terms.unknown(expr.dtype)

    def extent(self, array: Array, axis: int) -> Term:
        array = self._same.get(array, array)
        if array.shape:
            return self.terms.number(array.shape[axis])
        return self.terms.leaf("extent", INT64, (array, axis), uniform=True)

    def _assign(self, path: _Path, variable: Var, value: Term) -> None:
        (self._values if variable in self._settled else path.values)[variable] = value

    def _body(self, body: s.Body, start: _Path) -> _Path | None:
        """Returns the path at its end, unless that is never reached."""
        path: _Path | None = start
        for statement in body:
            path = path and self._statement(statement, path)
        return path

    def _statement(self, statement: s.Statement, path: _Path) -> _Path | None:
        if isinstance(statement, s.If):
            return self._branch(statement, path)
        if isinstance(statement, s.Block):
            return self._block(statement, path)
        if isinstance(statement, s.For | s.Loop):
            return self._loop(statement, path)
        if isinstance(statement, s.Break):
            self._jumps.setdefault(statement.label, []).append((path, self._around))
            return None
        if isinstance(statement, s.Assign):
            self._assign(path, statement.result, self._term(statement.value, path))
        elif isinstance(statement, s.Access):
            self._access(statement, path)
        elif isinstance(statement, s.Barrier | s.Fence):
            self._versions.update(self._written)
        elif isinstance(statement, s.Collective):
            self._assign(path, statement.result, self.terms.unknown(statement.result.dtype))
        elif isinstance(statement, s.Require) and statement.low > statement.high:  # a `raise`
            return None
        return path

    def _access(self, access: s.Access, path: _Path) -> None:
        array = self._same.get(access.place.array, access.place.array)
        indices = tuple(self._term(each, path) for each in access.place.indices)
        value = self._term(access.value, path) if isinstance(access, s.Store) else None
        if isinstance(access, s.Load):
            uniform = array not in self._written and all(each.uniform for each in indices)
            value = self.terms.leaf("load", array.dtype, (array, self._versions[array]), indices, uniform)
            self._assign(path, access.result, value)
        elif not isinstance(access, s.Store):
            for result in results(access):
                self._assign(path, result, value := self.terms.unknown(result.dtype))
        if isinstance(access, s.Update):
            own = assigned([access])
            leaves = (each for each in all_nodes([access]) if not isinstance(each, Apply) and each not in own)
            inputs = {self._term(each, path): each for each in leaves}
            old, end = self._term(access.result, path), self._body(access.body, path.branch())
            self.formulas[access] = Formula(old, self._term(access.new, end or path), inputs)
        if not isinstance(access, s.Load | s.Store) and access.order != "relaxed":
            self._versions.update(self._written)
        self._versions[array] += writes(access)
        if array.memory is not Memory.PRIVATE:
            self.touches[access] = Touch(access, array, indices, path.facts, self._around, value)

    def _branch(self, branch: s.If, path: _Path) -> _Path | None:
        condition = self._term(branch.condition, path)
        yes = self._body(branch.body, path.branch((condition, True)))
        no = self._body(branch.otherwise, path.branch((condition, False)))
        if not (yes and no):
            return yes or no
        merged = self._merged([(condition, yes)], no)
        further = [self.terms.conjunction(each.facts[len(path.facts) + 1 :]) for each in (yes, no)]
        if all(each.number == 1 for each in further):
            return _Path(merged, path.facts)
        return _Path(merged, (*path.facts, (self.terms.apply("select", BOOL, condition, *further), True)))

    def _merged(self, choices: list[tuple[Term, _Path]], otherwise: _Path) -> dict[Var, Term]:
        """The values after the first path whose condition holds."""
        merged = otherwise.values
        for condition, path in reversed(choices):
            merged = {
                variable: self.terms.apply("select", variable.dtype, condition, path.values[variable], value)
                for variable, value in merged.items()
                if variable in path.values
            }
        return merged

    def _block(self, block: s.Block, path: _Path) -> _Path | None:
        facts, end = path.facts, self._body(block.body, path)
        arrivals = self._jumps.pop(block.label, []) + ([(end, self._around)] if end else [])
        if not arrivals:
            return None
        choices = [(self.terms.conjunction(each.facts[len(facts) :]), each) for each, _ in arrivals]
        merged = self._merged(choices[:-1], choices[-1][1])
        if any(loops != self._around for _, loops in arrivals):  # the values are those of a round that has passed
            changed = assigned([block])
            merged |= {each: self.terms.unknown(each.dtype, merged[each]) for each in changed if each in merged}
        return _Path(merged, self._after(block, facts))

    def _after(self, statement: s.Statement, facts: Facts) -> Facts:
        return (*facts, (self.terms.unknown(BOOL), True)) if escapes([statement]) else facts

    def _loop(self, statement: s.For | s.Loop, path: _Path) -> _Path | None:
        terms, inside = self.terms, path.branch()
        bounds = (
            [self._term(each, path) for each in (statement.start, statement.stop)]
            if isinstance(statement, s.For)
            else []
        )
        loop = Loop(terms.leaf("round", INT64, object()), tuple(bounds), bool(escapes([statement])))
        changed = [each for each in assigned(statement.body) if each not in self._settled]
        heads = {each: terms.leaf("carried", each.dtype, object()) for each in changed if each in path.values}
        inside.values |= heads
        self.loops |= dict.fromkeys((loop.round, *heads.values()), loop)
        self.by_statement[statement] = loop
        if isinstance(statement, s.For):
            counter = loop.round if bounds[0].number == 0 else terms.apply("add", INT64, bounds[0], loop.round)
            inside.values[statement.counter] = counter
            inside.facts += ((terms.apply("lt", BOOL, counter, bounds[1]), True), *self._in_range(counter, bounds[1]))
        self._versions.update(self._written)
        self._around += (loop,)
        end = self._body(statement.body, inside)
        self._around = self._around[:-1]
        self._versions.update(self._written)
        last = end.values if end else {}
        loop.carried = {head: (path.values[each], last.get(each, head)) for each, head in heads.items()}
        if isinstance(statement, s.Loop):
            return None
        for each in (*changed, statement.counter):
            made_from = heads.get(each) or last.get(each)
            path.values[each] = terms.unknown(each.dtype, *bounds, *filter(None, [made_from]))
        return _Path(path.values, self._after(statement, path.facts))

    def _in_range(self, counter: Term, count: Term) -> Facts:
        """If the loop goes over a `range` with a step: that its item is before the stop, where the step is positive."""
        try:
            low = count.args[0].args[0]
            (_, step), start, stop = low.args[0].args, *low.args[1:]
        except (IndexError, ValueError):
            return ()
        first, end, stride = (Var("", INT64) for _ in range(3))
        names, terms = {first: start, end: stop, stride: step}, self.terms
        if self._term(range_length(first, end, stride), _Path(names, ())) is not count:
            return ()
        item = terms.apply("add", INT64, start, terms.apply("multiply", INT64, counter, step))
        rising, before, beyond = low.args[0], terms.apply("lt", BOOL, item, stop), terms.apply("lt", BOOL, stop, item)
        return ((terms.apply("select", BOOL, rising, before, beyond), True),)
