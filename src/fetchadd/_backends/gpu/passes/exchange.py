"""Sub-group operations through local memory and barriers, for devices that have no shuffles of 32 lanes."""

from collections import defaultdict
from itertools import count, groupby

from fetchadd._backends.gpu.passes.items import THREAD
from fetchadd._backends.gpu.passes.subgroups import SubGroup
from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder, element
from fetchadd._ir.expressions import FALSE, Array, Memory, Var, const, select
from fetchadd._ir.rewrite import contains, escapes, find, rewrite
from fetchadd._model.atomics import Op
from fetchadd._model.dtypes import UINT32, UINT64
from fetchadd._model.grid import Shape
from fetchadd._model.memory import Scope
from fetchadd._passes.uniformity import Level, Uniformity


def exchange_locally(body: s.Body, threads: int, lanes: int) -> s.Body:
    """Replaces the ballots and shuffles that `lower_collectives` leaves. The whole group must reach each."""
    board = Array("board", UINT32, 1, True, Memory.LOCAL, (threads,))

    def change(statement: s.Statement) -> s.Body | None:
        if isinstance(statement, s.Barrier) and statement.scope is Scope.sub_group:
            return ()
        if not isinstance(statement, s.Collective):
            return None
        code, first = Builder(statement.at), THREAD & -lanes
        code.store(element(board, THREAD), statement.operands[0].to(UINT32))
        code.emit(s.Barrier())
        if statement.op == "shuffle":
            code.emit(s.Load(statement.result, element(board, first + statement.operands[1])))
        else:
            code.assign(statement.result, 0)
            with code.count(0, SubGroup(code, threads, lanes).present) as lane:
                vote = code.load(element(board, first + lane)).to(UINT64)
                code.assign(statement.result, statement.result | vote << lane.to(UINT64))
        return (*code.body, s.Barrier())

    return rewrite(body, change)


def converge(body: s.Body, group: Shape, lanes: int) -> s.Body:
    """Takes the whole group past every sub-group operation. Those who have no business there only keep step."""
    flows = Uniformity(body, group, lanes).flows
    if all(flows[each].level is Level.GROUP for each in find(body, s.Collective)):
        return body
    code = Builder()
    _Converger(code).body(body)
    return code.body


def as_plain_loop(loop: s.For) -> s.Block:
    following, end = Var("next", loop.counter.dtype), s.Label("end")
    test = s.If(following >= loop.stop, (s.Break(end),))
    step = s.Assign(loop.counter, following), s.Assign(following, loop.counter + 1)
    return s.Block(end, (s.Assign(following, loop.start), s.Loop((test, *step, *loop.body))))


class _Converger:
    def __init__(self, code: Builder) -> None:
        self.code = code
        self.idle = code.variable(0, "idle")  # zero, or the number of the place where the work-item takes part again
        self.places: defaultdict[object, int] = defaultdict(count(1).__next__)
        self.busy = element(Array("busy", UINT32, 1, True, Memory.LOCAL, (1,)), 0)

    def body(self, body: s.Body) -> None:
        for waits, run in groupby(body, lambda each: contains([each], s.Barrier, s.Collective)):
            if waits:
                for statement in run:
                    self.waiting(statement)
            else:
                self.plain(tuple(run))

    def plain(self, body: s.Body) -> None:
        outer = escapes(body)
        with self.code.when(self.idle.eq(0)), self.code.block() as end:

            def change(jump: s.Statement) -> s.Body | None:
                if isinstance(jump, s.Break) and jump.label in outer:
                    return s.Assign(self.idle, const(self.places[jump.label])), s.Break(end)
                return None

            self.code.emit(*rewrite(body, change))

    def waiting(self, statement: s.Statement) -> None:
        code = self.code
        match statement:
            case s.Block(label, body):
                self.body(body)
                code.assign(self.idle, select(self.idle.eq(self.places[label]), 0, self.idle))
            case s.If(condition, body, otherwise):
                taken, other, end = code.variable(FALSE), s.Label("else"), s.Label("end")
                first = (s.Assign(taken, condition), s.If(~taken, (s.Break(other),)), *body, s.Break(end))
                self.waiting(s.Block(end, (s.Block(other, first), *otherwise)))
            case s.For():
                self.waiting(as_plain_loop(statement))
            case s.Loop(body):
                with code.loop() as done:
                    self.body(body)
                    code.atomic(Op.STORE, self.busy, const(0, UINT32), scope=Scope.work_group)
                    code.emit(s.Barrier())
                    with code.when(self.idle.eq(0)):
                        code.atomic(Op.STORE, self.busy, const(1, UINT32), scope=Scope.work_group)
                    code.emit(s.Barrier())
                    busy = code.load(self.busy)
                    code.emit(s.Barrier())
                    code.leave(done, busy.eq(0))
            case s.Collective(op, result, operands):
                self.plain((s.Assign(result, code.collective(op, Var("", result.dtype), *operands)),))
            case _:
                code.emit(statement)
