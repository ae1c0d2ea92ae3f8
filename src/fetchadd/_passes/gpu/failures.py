"""Failed guards on a GPU, where a trap would poison the context and a missing work-item could hang a barrier."""

from collections.abc import Container

from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import Array, Expr, Var, const
from fetchadd._ir.rewrite import contains, with_bodies
from fetchadd._model.atomics import Op
from fetchadd._model.dtypes import INT32
from fetchadd._model.grid import Shape
from fetchadd._passes.bounds import lower_guards
from fetchadd._passes.uniformity import Level, Uniformity


class Failures:
    """A work-item remembers its failure and reports it at the end.

    The first to take `lock` fills `record` with the guard's number plus one, the ticket, and the value's two halves.
    They are apart because the record may be in the host's memory, where atomics are not to be relied on.
    """

    def __init__(self, code: Builder) -> None:
        self.code = code
        self.lock, self.record, self.ticket = Array("lock", INT32, 0), Array("record", INT32, 0), Var("ticket", INT32)
        self.parameters = (self.lock, self.record, self.ticket)
        self.guard, self.value = code.variable(const(0, INT32), "guard"), code.variable(0, "culprit")
        self.possible = False

    def lower(self, body: s.Body, checked: bool, proven: Container[int], group: Shape | None, lanes: int) -> s.Body:
        """One that fails alone skips the access and goes on, unless no one can be waiting for it."""
        waits = contains(body, s.Barrier, s.Collective)
        body = lower_guards(body, checked, proven, stops=not waits)
        uniformity = Uniformity(body, group, lanes) if group and waits else None
        end = s.Label("end")

        def visit(body: s.Body, way_out: s.Label | None) -> s.Body:
            code = Builder()
            for statement in body:
                if isinstance(statement, s.Fail):
                    self.possible = True
                    with code.when(self.guard.eq(0)):
                        code.assign(self.guard, statement.guard.number + 1)
                        code.assign(self.value, statement.value)
                    together = not uniformity or uniformity.flows[statement].level is Level.GROUP
                    if label := end if together else way_out:
                        code.leave(label)
                elif uniformity and not way_out and uniformity.diverges(statement):
                    with code.block("failed") as label:  # the zeros that it reads could keep it looping for ever
                        code.emit(with_bodies(statement, lambda inner: visit(inner, label)))
                else:
                    code.emit(with_bodies(statement, lambda inner: visit(inner, way_out)))
            return code.body

        return (s.Block(end, visit(body, None)),)

    def report(self) -> None:
        code = self.code

        def word(array: Array, at: int) -> s.Place:
            return s.Place(array, (const(at),), flat=True)

        if self.possible:
            with code.when(self.guard.ne(0), rare=True):
                with code.when(code.fetch(Op.EXCHANGE, word(self.lock, 0), const(1, INT32)).eq(0)):
                    words: tuple[Expr, ...] = (self.guard, self.ticket, self.value, self.value >> 32)
                    for at, value in enumerate(words):
                        code.store(word(self.record, at), value.to(INT32))
