"""An array of counters on a GPU, where there are too many chunks to give each a copy.

A visit is one read or step of a counter. The rounds first list their visits in order, and a stable sort then tells
what each will see. So the array becomes one more running value: the number of visits so far.
"""

from collections.abc import Callable
from dataclasses import replace

from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder, element
from fetchadd._ir.expressions import Array, Expr, Var, const, extent, select
from fetchadd._ir.rewrite import accesses, rewrite
from fetchadd._model.atomics import Op
from fetchadd._model.dtypes import INT64, UINT64
from fetchadd._passes.loops.state import State
from fetchadd._passes.loops.verdict import Verdict


class Visits:
    """Its programs take two more arrays, with an element for each visit: the counter's index, and a number.

    Counting adds up the visits in the first number. Listing makes each number a step, and the loop reads a value there.
    """

    def __init__(self, state: State, verdict: Verdict) -> None:
        assert verdict.visiting is not None
        (self.array,), program = verdict.cursors, verdict.program
        self._cell, visits = Array("<visits>", INT64, 0), Var("visits", INT64)
        self._keys, self._numbers = Array("<keys>", UINT64, 1), Array("<numbers>", INT64, 1)
        self._visits = {each for each in accesses(program.body) if each.place.array is self.array}
        self.windows = [each for each in verdict.windows if each.counter is self.array]
        self.listing = self._rewritten(verdict.visiting, self._list)
        self.state = replace(
            state,
            nest=replace(state.nest, before=(*state.nest.before, s.Assign(visits, const(0, INT64)))),
            variables={**state.variables, self._cell: visits},
            running={**state.running, self._cell: Op.ADD},
        )
        parameters = *program.parameters, self._keys, self._numbers
        self.verdict = replace(
            verdict,
            program=replace(program, parameters=parameters, body=self._rewritten(program.body, self._replay)),
            cursors=[],
            windows=verdict.windows - {*self.windows},
            counting=self._rewritten(verdict.visiting, self._count),
        )

    def _rewritten(self, body: s.Body, visit: Callable[[Builder, s.Access, Expr], None]) -> s.Body:
        def numbered(each: s.Statement) -> s.Body | None:
            if not (isinstance(each, s.Access) and each in self._visits):
                return None
            code = Builder(each.at)
            visit(code, each, code.load(element(self._cell)))
            code.atomic(Op.ADD, element(self._cell), const(1, INT64))
            return code.body

        return rewrite(body, numbered)

    def _count(self, code: Builder, access: s.Access, number: Expr) -> None:
        code.load(access.place)  # for its bounds check
        code.atomic(Op.ADD, element(self._numbers, 0), const(1, INT64))

    def _list(self, code: Builder, access: s.Access, number: Expr) -> None:
        index = access.place.indices[0].to(INT64)
        step: Expr = const(0, INT64)
        if isinstance(access, s.Atomic):
            step = step.apply("subtract" if access.op is Op.SUB else "add", access.operands[0].to(INT64))
        key = select(index < 0, index + extent(self.array, 0), index)
        code.store(element(self._keys, number), code.let(key.to(UINT64)))
        code.store(element(self._numbers, number), code.let(step))

    def _replay(self, code: Builder, access: s.Access, number: Expr) -> None:
        if isinstance(access, s.Load):
            code.assign(access.result, code.load(element(self._numbers, number)).to(self.array.dtype))
