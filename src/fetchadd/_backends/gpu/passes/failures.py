"""Failed guards on a GPU, where a trap would poison the context and a missing work-item could hang a barrier."""

from collections.abc import Container

from fetchadd._backends.gpu.passes.items import THREAD
from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder, element
from fetchadd._ir.expressions import Array, Expr, Memory, Var, const
from fetchadd._ir.rewrite import contains, declared_arrays, find, with_bodies
from fetchadd._model.atomics import Op
from fetchadd._model.dtypes import INT32, UINT64
from fetchadd._model.gates import Role
from fetchadd._model.grid import Shape
from fetchadd._model.memory import Scope
from fetchadd._passes.bounds import lower_guards
from fetchadd._passes.emulation import to_bits
from fetchadd._passes.support import footprint
from fetchadd._passes.uniformity import Level, Uniformity


class Failures:
    """A work-item remembers its failure and reports it at the end.

    The first to take `lock` fills `record` with the guard's number plus one, the launch's, and the value's two halves.
    They are apart because the record may be in the host's memory, where atomics are not to be relied on.
    """

    def __init__(self, code: Builder, local_limit: int) -> None:
        self.code, self.local_limit = code, local_limit
        self.lock, self.record, self.gate = (Array(name, INT32, 0) for name in ("lock", "record", "gate"))
        self.role, self.launch_number = Var("role", INT32), Var("launch_number", INT32)
        self.parameters = (self.lock, self.record, self.gate, self.role, self.launch_number)
        self.guard, self.value = code.variable(const(0, INT32), "guard"), code.variable(0, "culprit")
        self.possible = False

    def lower(self, body: s.Body, checked: bool, proven: Container[int], group: Shape | None, lanes: int) -> s.Body:
        """One that fails alone skips the access and goes on, unless no one can be waiting for it.

        It then reads zeros, which could keep a loop going for ever. So each such loop gets a way out, which those who
        go through it together take together.
        """
        waits = contains(body, s.Barrier, s.Collective)
        body = lower_guards(body, checked, proven, stops=not waits)
        uniformity = Uniformity(body, group, lanes) if group and waits else None
        lonely = {each for each in find(body, s.Fail) if uniformity and uniformity.flows[each].level > Level.GROUP}
        voters = {loop: _voters(loop, uniformity) for loop in find(body, s.Loop) if lonely and uniformity}
        end, alarm = s.Label("end"), element(Array("alarm", INT32, 1, True, Memory.LOCAL, (1,)), 0)
        local = [each for each in declared_arrays(body) if each.memory is Memory.LOCAL]
        full = sum(map(footprint, (*local, alarm.array))) > self.local_limit

        def visit(body: s.Body) -> s.Body:
            return tuple(part for statement in body for part in change(statement))

        def change(statement: s.Statement) -> s.Body:
            code = Builder(statement.at)
            if isinstance(statement, s.Fail):
                self.possible = True
                with code.when(self.guard.eq(0)):
                    code.assign(self.guard, statement.guard.number + 1)
                    code.assign(self.value, statement.value)
                if statement not in lonely:
                    code.leave(end)
            elif isinstance(statement, s.Loop) and (level := voters.get(statement)) is not None:
                with code.loop() as done:
                    failed = self.guard.ne(0)
                    if level is Level.GROUP and full:
                        failed = _vote_in(code, local[0], failed)
                    elif level is Level.GROUP:
                        with code.when(failed):
                            code.atomic(Op.STORE, alarm, const(1, INT32), scope=Scope.work_group)
                        code.emit(s.Barrier())
                        failed = code.load(alarm).ne(0)
                        code.emit(s.Barrier())
                    elif level is Level.SUB_GROUP:
                        failed = code.collective("ballot", Var("", UINT64), failed).ne(0)
                    code.leave(done, failed)
                    code.emit(*visit(statement.body))
            else:
                code.emit(with_bodies(statement, visit))
            return code.body

        if Level.GROUP in voters.values() and not full:
            self.code.atomic(Op.STORE, alarm, const(0, INT32), scope=Scope.work_group)
            self.code.emit(s.Barrier())
        return (s.Block(end, visit(body)),)

    def unless_stopped(self, body: s.Body) -> s.Body:
        """No launch both heeds and closes its gate, so all of its work-items see the same."""
        code = Builder()
        stopped = code.variable(const(0, INT32), "stopped")
        with code.when(self.role.eq(Role.HEEDS), rare=True):
            code.assign(stopped, code.load(_word(self.gate, 0)))
        return (*code.body, s.If(stopped.eq(0), body))

    def report(self) -> None:
        code = self.code
        if self.possible:
            with code.when(self.guard.ne(0), rare=True):
                with code.when(self.role.eq(Role.CLOSES)):
                    code.atomic(Op.STORE, _word(self.gate, 0), const(1, INT32))
                with code.when(code.fetch(Op.EXCHANGE, _word(self.lock, 0), const(1, INT32)).eq(0)):
                    words: tuple[Expr, ...] = (self.guard, self.launch_number, self.value, self.value >> 32)
                    for at, value in enumerate(words):
                        code.store(_word(self.record, at), value.to(INT32))


def _word(array: Array, at: int) -> s.Place:
    return s.Place(array, (const(at),), flat=True)


def _vote_in(code: Builder, array: Array, failed: Expr) -> Expr:
    """Where the kernel's own arrays fill local memory, the alarm borrows an element of one, and puts it back."""
    cell = _word(array, 0)
    code.emit(s.Barrier())
    saved = code.load(cell)
    for value, writes in ((const(0, array.dtype), THREAD.eq(0)), (const(1, array.dtype), failed)):
        code.emit(s.Barrier())
        with code.when(writes):
            code.atomic(Op.STORE, cell, value, scope=Scope.work_group)
    code.emit(s.Barrier())
    rang = to_bits(code.load(cell)).ne(0)
    code.emit(s.Barrier())
    with code.when(THREAD.eq(0)):
        code.store(cell, saved)
    code.emit(s.Barrier())
    return rang


def _voters(loop: s.Loop, uniformity: Uniformity) -> Level | None:
    """Who goes through the loop together. None if that is the group, and no memory can decide when it ends."""
    level = uniformity.loop_level(loop)
    if level is Level.GROUP and all(uniformity.level(load.result) for load in find(loop.body, s.Load)):
        return None
    return level
