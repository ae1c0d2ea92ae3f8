"""Cuts a kernel into regions with no waiting inside, each of which can run for one work-item after another."""

from dataclasses import replace
from itertools import groupby

from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import FALSE, TRUE, Var
from fetchadd._ir.rewrite import contains, escapes, find, rewrite, with_bodies
from fetchadd._model.dtypes import BOOL
from fetchadd._passes.uniformity import Level, Uniformity


class Cutter:
    """Wraps what lies between the statements of kind `wait` in blocks, and notes their labels in `regions`.

    The result means the same as the input, but no break leaves a region. Everyone at `level` goes through the
    control flow that is left outside the regions together.
    """

    def __init__(self, uniformity: Uniformity, wait: type[s.Statement], level: Level) -> None:
        self.uniformity, self.wait, self.level = uniformity, wait, level
        self.regions: set[s.Label] = set()
        self.gone: dict[s.Label, Var] = {}  # whether a work-item has broken out to this label without the others

    def cut(self, body: s.Body, absent: frozenset[s.Label] = frozenset()) -> s.Body:
        code = Builder()
        prepared = [part for statement in body for part in self._prepare(statement)]
        for waits, run in groupby(prepared, lambda statement: contains([statement], self.wait)):
            statements = tuple(run)
            if waits:
                code.emit(*(with_bodies(statement, self.cut) for statement in statements))
            else:
                self._region(code, statements, absent)
            outer = escapes(statements)
            absent |= {each.label for each in find(statements, s.Break) if each.label in outer and self._alone(each)}
        return code.body

    def _alone(self, jump: s.Break) -> bool:
        return self.uniformity.flows[jump].level > self.level

    def _prepare(self, statement: s.Statement) -> s.Body:
        if isinstance(statement, s.Block) and contains([statement], self.wait):
            self.gone[statement.label] = Var("gone", BOOL)
            return s.Assign(self.gone[statement.label], FALSE), statement
        if isinstance(statement, s.For) and contains([statement], self.wait):
            shared = Var(statement.counter.name, statement.counter.dtype)  # the loop's, not any work-item's
            return (replace(statement, counter=shared, body=(s.Assign(statement.counter, shared), *statement.body)),)
        return (statement,)

    def _region(self, code: Builder, body: s.Body, absent: frozenset[s.Label]) -> None:
        outer = escapes(body)
        together: dict[s.Label, Var] = {}
        with code.block("region") as region:

            def change(jump: s.Statement) -> s.Body | None:
                if not isinstance(jump, s.Break) or jump.label not in outer:
                    return None
                flag = self.gone[jump.label] if self._alone(jump) else together.setdefault(jump.label, Var("all", BOOL))
                return s.Assign(flag, TRUE), s.Break(region)

            body = rewrite(body, change)
            for flag in together.values():
                code.assign(flag, FALSE)
            for label, flag in self.gone.items():
                if label in absent:
                    code.leave(region, flag)
            code.emit(*body)
        self.regions.add(region)
        for label, flag in together.items():
            code.leave(label, flag)
