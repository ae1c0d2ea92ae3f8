"""Writes a body's forward sweep and its backward one."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np

from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder, element
from fetchadd._ir.expressions import FALSE, TRUE, Apply, Array, Expr, Memory, Var, const, extents, select, unravel
from fetchadd._ir.rewrite import (
    accesses,
    assigned,
    carried,
    dominating,
    escapes,
    find,
    nodes,
    read,
    renamed,
    results,
    rewrite,
    substitute,
    writes,
    written_arrays,
)
from fetchadd._model.atomics import Op
from fetchadd._model.dtypes import INT64, accumulator
from fetchadd._passes.gradients import checkpoints, rules
from fetchadd._passes.gradients.activity import Thing
from fetchadd._passes.gradients.pruning import pruned
from fetchadd._passes.gradients.undoing import Journal

Back = Callable[[], None]
_CLEARED_AT_ONCE = 32  # elements


class Reversal:
    """`arrays` has the gradient of each active array. `extremes` has, for each with a minimum or maximum, its final
    values and what each of the ties for one gets."""

    def __init__(
        self,
        body: s.Body,
        active: Collection[Thing],
        arrays: Mapping[Array, Array],
        extremes: Mapping[Array, tuple[Array, Array]],
    ) -> None:
        self.arrays, self.extremes, self.code = arrays, extremes, Builder()
        self.uses, self.scoped, self.written = read(body), dominating(body), written_arrays(body)
        self.adjoints = {v: Var(f"d_{v.name}", accumulator(v.dtype)) for v in active if isinstance(v, Var)}
        self.journal = Journal(body)
        self.flags: list[Var] = []
        self.reached: set[Expr] = set()  # whose gradient has surely had a term, in the branch at hand

    def write(self, body: s.Body) -> s.Body:
        for variable, adjoint in self.adjoints.items():
            if variable not in self.scoped:
                self.code.assign(adjoint, -0.0)  # which, unlike 0.0, adding can be left out
        for array in self.arrays.values():
            if array.memory is Memory.PRIVATE and not is_mostly_unused(array):
                with self.code.count(0, math.prod(array.shape)) as k:
                    self.code.store(s.Place(array, unravel(k, extents(array))), 0)
        self.there_and_back(body)
        return self.code.body

    def there_and_back(self, body: s.Body) -> None:
        outer, self.flags = self.flags, []
        with self.code.aside() as sweeps:
            self.forward(body)()
        self.code.emit(*(s.Assign(flag, FALSE) for flag in self.flags), *sweeps)
        self.flags = outer

    def forward(self, body: s.Body) -> Back:
        """Writes the forward sweep, and returns what writes the backward one."""
        steps = []
        for at, each in enumerate(body):
            self.code.at = each.at or self.code.at
            steps.append((self.code.at, self.statement(each)))
            if body[at + 1 :] and escapes([each]):
                self.flags.append(flag := Var("reached", FALSE.dtype))
                self.code.assign(flag, TRUE)
                steps.append((self.code.at, self.under(flag, self.forward(body[at + 1 :]))))
                body = body[: at + 1]
                break

        def back() -> None:
            for variable in (v for each in body for v in results(each) if v in self.scoped and v in self.adjoints):
                self.code.assign(self.adjoints[variable], -0.0)
            for self.code.at, step in reversed(steps):
                step()

        return back

    def under(self, condition: Expr, step: Back) -> Back:
        def back() -> None:
            outer, self.reached = self.reached, set(self.reached)
            with self.code.when(condition):
                step()
            self.reached = outer

        return back

    def statement(self, each: s.Statement) -> Back:
        code = self.code
        if isinstance(each, s.Assign | s.Load):
            return self.assignment(each)
        if isinstance(each, s.Store):
            return self.store(each)
        if isinstance(each, s.Atomic):
            return lambda: self.atomic(each)
        if isinstance(each, s.For | s.Loop):
            return self.loop(each)
        if isinstance(each, s.If):
            taken = code.variable(each.condition)
            with code.when(taken, each.rare):
                yes = self.under(taken, self.forward(each.body))
            with code.otherwise():
                no = self.under(~taken, self.forward(each.otherwise))
            return lambda: yes() or no()
        if isinstance(each, s.Block):
            with code.aside() as inner:
                back = self.forward(each.body)
            code.emit(s.Block(each.label, tuple(inner)))
            return back
        code.emit(replace(each))
        return lambda: None

    def assignment(self, each: s.Assign | s.Load) -> Back:
        code, result = self.code, each.result
        old = None if result in self.scoped else code.variable(result)
        code.emit(replace(each))

        def back() -> None:
            value, gradient = result if old is None else code.variable(result), self.adjoints.get(result)
            if old is not None:
                code.assign(result, old)
            if gradient is None:
                return
            sure = result in self.reached
            if old is not None:
                gradient = code.variable(gradient)
                code.assign(self.adjoints[result], -0.0)
                self.reached.discard(result)
            if isinstance(each, s.Assign):
                self.spread(each.value, gradient, sure, value)
            elif array := self.arrays.get(each.place.array):
                place, term = replace(each.place, array=array), code.let(gradient.to(array.dtype))
                if array.memory is Memory.PRIVATE:
                    code.store(place, code.load(place) + term)
                else:
                    code.atomic(Op.ADD, place, term)

        return back

    def store(self, each: s.Store) -> Back:
        code, old = self.code, self.code.load(each.place)
        code.emit(replace(each))

        def back() -> None:
            code.store(each.place, old)
            if array := self.arrays.get(each.place.array):
                gradient = code.load(place := replace(each.place, array=array))
                code.store(place, 0)
                self.spread(each.value, gradient, array.memory is Memory.GLOBAL)

        return back

    def atomic(self, each: s.Atomic) -> None:
        code, array, value = self.code, each.place.array, each.operands[0]
        if array in self.arrays and each.op in (Op.ADD, Op.SUB):
            gradient = code.load(replace(each.place, array=self.arrays[array])).to(accumulator(value.dtype))
            self.spread(value, -gradient if each.op is Op.SUB else gradient, True)
        elif array in self.arrays:
            final, share = (replace(each.place, array=other) for other in self.extremes[array])
            wide = accumulator(value.dtype)
            self.under(
                code.load(final).to(wide).eq(value.to(wide)), lambda: self.spread(value, code.load(share), True)
            )()

    def spread(self, expr: Expr, gradient: Expr, sure: bool, value: Expr | None = None) -> None:
        """Unless it is `sure` that the value was used, a gradient of zero stays zero whatever the derivative."""
        code = self.code
        if not expr.dtype.is_float or self.adjoints.keys().isdisjoint(nodes(expr)):
            return
        gradient = code.let(gradient.to(accumulator(expr.dtype)))
        if isinstance(expr, Var):
            code.assign(self.adjoints[expr], self.adjoints[expr] + gradient)
            self.reached.update([expr] * sure)
            return
        assert isinstance(expr, Apply)
        if expr.op in rules.FLAT or expr.op == "bitcast":
            return
        if expr.op == "cast":
            return self.spread(expr.args[0], gradient, sure)
        args = [code.let(arg.to(accumulator(arg.dtype))) for arg in expr.args]
        value = code.let((value or expr).to(gradient.dtype))
        if expr.op in ("gamma", "lgamma"):
            terms: tuple[Expr | None, ...] = (
                gradient * rules.digamma(code, args[0]) * (value if expr.op == "gamma" else 1),
            )
        else:
            terms = rules.RULES[expr.op](gradient, value, *args)
        for arg, term in zip(expr.args, terms, strict=True):
            if term is not None:
                term = term if sure or expr.op in rules.LINEAR else select(gradient.eq(0), gradient, term)
                self.spread(arg, term, sure and expr.op not in rules.CHOOSING)

    def loop(self, loop: s.For | s.Loop) -> Back:
        code, journal, changed = self.code, self.journal, assigned([loop])
        before = {v: code.variable(v) for v in changed if v not in self.scoped}
        mark, plain = code.variable(journal.top), renamed(journal.logged((loop,)), ())[0]
        assert isinstance(plain, s.For | s.Loop)
        first = code.variable(loop.start) if isinstance(loop, s.For) else const(0)
        if isinstance(loop, s.For) and not escapes([loop]):
            stop = code.variable(loop.stop)
        else:
            stop = code.variable(first, "stop")
            plain = replace(plain, body=(s.Assign(stop, stop + 1), *plain.body))
        code.emit(plain)

        def back() -> None:
            self.replay(loop, first, stop, before, mark)
            journal.undo(code, mark)
            code.emit(*(s.Assign(v, old) for v, old in before.items()))
            self.reached -= changed.keys()

        return back

    def replay(self, loop: s.For | s.Loop, first: Expr, stop: Expr, before: Mapping[Var, Var], mark: Var) -> None:
        code, journal, end = self.code, self.journal, s.Label("round")
        counter, exits = loop.counter if isinstance(loop, s.For) else Var("round", INT64), escapes([loop])

        def alone(each: s.Statement) -> s.Body | None:
            leaves = isinstance(each, s.Break) and each.label in exits
            return (s.Break(end),) if leaves else () if isinstance(each, s.Require) else None

        body = rewrite(loop.body, alone)
        body = (s.Block(end, body),) if exits else body
        outer, self.reached = self.reached, self.reached - assigned(body).keys()
        with code.aside() as sweeps:
            self.there_and_back(body)
        self.reached = outer
        adjoints = {self.adjoints[v] for v in self.adjoints if v not in self.scoped or v not in assigned(body)}
        gradients = set(self.arrays.values())

        def is_gradient(each: s.Statement) -> bool:
            if isinstance(each, s.Access):
                return writes(each) and each.place.array in gradients
            return isinstance(each, s.Assign) and each.result in adjoints

        def matters(each: s.Statement) -> bool:
            return is_gradient(each) or journal.is_undo(each)

        one = pruned(tuple(sweeps), matters, journal.twins)
        passed = carried(body) & assigned(body).keys()
        state = [v for v in assigned(body) if v in passed and v in read(one)]
        memory = {each.place.array for each in find(one, s.Load)} & written_arrays(body) & self.written

        def own(body: s.Body, at: Expr) -> s.Body:
            """With variables of its own but for the state, so that most are still assigned just once."""
            local = assigned(body).keys() - adjoints - {*state, journal.top}
            return substitute(renamed(body, local), lambda node: at if node is counter else None)

        if state or memory:

            def advances(each: s.Statement) -> bool:
                array = journal.twins.get(each.place.array) if isinstance(each, s.Store) else None
                return array in memory or not {*state}.isdisjoint(results(each))

            step = pruned(journal.logged(body), advances, journal.twins)
            start = {v: before[v] for v in state} | ({journal.top: mark} if memory else {})
            checkpoints.backwards(code, journal, start, first, stop, lambda at: own(step, at), lambda at: own(one, at))
            return
        overwrites = any(isinstance(each, s.Store) and each.place.array in gradients for each in accesses(one))
        in_order = not overwrites and all(_only_sums(v, body) for v in passed if v in self.adjoints)
        inside = read(body)  # and what is read after the loop has its gradient in the last round alone
        in_order &= all(v in passed or inside[v] == self.uses[v] for v in assigned(body) if v in self.adjoints)
        with code.count(first, stop) as k:
            code.emit(*own(one, k if in_order else code.let(stop - 1 - (k - first))))


def is_mostly_unused(array: Array) -> bool:
    """Tells whether it may be scratch of a run-time length, whose capacity is far more than is needed."""
    return array.scratch and array.shape[0] >= 1 << 10 and array.shape[1:] in ((), (2,))


def cleared_as_reached(body: s.Body, gradients: Collection[Array]) -> s.Body:
    """Clears the gradients of scratch only as far as a work-item uses them."""
    cleared = {each: Var("cleared", INT64) for each in gradients if is_mostly_unused(each)}

    def change(each: s.Statement) -> s.Body | None:
        if not isinstance(each, s.Load | s.Store) or (array := each.place.array) not in cleared:
            return None
        code = Builder(each.at)
        end = code.let((each.place.indices[0] + _CLEARED_AT_ONCE).apply("minimum", array.shape[0]))
        with code.when(each.place.indices[0] >= cleared[array], rare=True):
            with code.count(code.variable(cleared[array]), end) as k:
                for part in np.ndindex(array.shape[1:]):
                    code.store(element(array, k, *part), 0)
            code.assign(cleared[array], end)
        return (*code.body, each)

    return (*(s.Assign(each, const(0)) for each in cleared.values()), *rewrite(body, change)) if cleared else body


def _only_sums(total: Var, body: s.Body) -> bool:
    """Whether each round just adds to it, so that every round gets the same gradient."""
    uses, counts, current = read(body), assigned(body), total
    for each in (each for each in body if isinstance(each, s.Assign) and current in nodes(each.value)):
        value = each.value
        adds = isinstance(value, Apply) and current in value.args[: {"add": 2, "subtract": 1}.get(value.op, 0)]
        if not (uses[current] == counts[current] == 1 and (adds or value is current)):
            return False
        if (current := each.result) is total:
            return True
    return False
