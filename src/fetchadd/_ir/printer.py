"""IR as text. Two programs that print alike behave alike, so the text also serves as a cache key."""

from collections import Counter

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Apply, Array, Const, Expr, Layout, Position, Var
from fetchadd._ir.rewrite import declared_arrays
from fetchadd._model.atomics import Op


def show(program: s.Program) -> str:
    return _Printer().program(program)


class _Printer:
    def __init__(self) -> None:
        self.names: dict[object, str] = {}
        self.uses: Counter[str] = Counter()
        self.lines: list[str] = []

    def name(self, thing: Var | Array | s.Label) -> str:
        if thing not in self.names:
            count = self.uses[thing.name]
            self.uses[thing.name] += 1
            self.names[thing] = f"{thing.name}%{count}" if count or not thing.name else thing.name
        return self.names[thing]

    def typed(self, *things: Var | Array) -> str:
        return ", ".join(f"{self.name(thing)}: {self.type(thing)}" for thing in things)

    def type(self, thing: Var | Array) -> str:
        if isinstance(thing, Var):
            return thing.dtype.name
        axes = ", ".join(map(str, thing.shape or [":" if e is None else e for e in thing.fixed] or ":" * thing.ndim))
        return f"{thing.dtype}[{axes}]" + " strided" * (not thing.contiguous) + " scratch" * thing.scratch

    def program(self, program: s.Program) -> str:
        self.lines.append(f"kernel {program.name}({self.typed(*program.parameters)}):")
        if program.in_order:
            self.lines.append("  in order")
        if reducer := program.reducer:
            self.lines.append(f"  reducer of {self.name(reducer.array)} from {self.expr(*reducer.zero)}")
            self.lines.append(f"  merge{' seldom' * reducer.settles} ({self.typed(*reducer.earlier, *reducer.later)}):")
            self.body(reducer.body, "    ")
            self.lines.append(f"    yield {self.expr(*reducer.merged)}")
        self.lines.extend(f"  unaliased {self.name(array)}" for array in program.unaliased)
        self.lines.extend(f"  {array.memory} {self.typed(array)}" for array in declared_arrays(program.body))
        self.body(program.body, "  ")
        return "\n".join(self.lines) + "\n"

    def body(self, body: s.Body, indent: str) -> None:
        for statement in body:
            self.lines.append(indent + self.heading(statement))
            if isinstance(statement, s.If | s.Block | s.Loop | s.For | s.Update):
                self.body(statement.body, indent + "  ")
            if isinstance(statement, s.If) and statement.otherwise:
                self.lines.append(indent + "else:")
                self.body(statement.otherwise, indent + "  ")
            if isinstance(statement, s.Update):
                self.lines.append(f"{indent}  yield {self.expr(statement.new)}")

    def heading(self, statement: s.Statement) -> str:
        match statement:
            case s.Assign(result, value):
                return f"{self.typed(result)} = {self.expr(value)}"
            case s.Load(result, place):
                return f"{self.typed(result)} = {self.place(place)}"
            case s.Store(place, value):
                return f"{self.place(place)} = {self.expr(value)}"
            case s.Prefetch(place, write):
                return f"prefetch {self.place(place)}" + " to write" * write
            case s.Atomic(op, place, operands, results, order, scope, failure):
                call = f"atomic.{op} {self.place(place)} ({self.expr(*operands)}) {order} {scope}"
                return f"{self.typed(*results)} = " * bool(results) + call + f" {failure}" * (op is Op.COMPARE_EXCHANGE)
            case s.Update(place, result, _, _, order, scope):
                return f"{self.typed(result)} = atomic.update {self.place(place)} {order} {scope}:"
            case s.Fence(order, scope):
                return f"fence {order} {scope}"
            case s.Reload(array):
                return f"reload {self.name(array)}"
            case s.Pause():
                return "pause"
            case s.Barrier(scope):
                return f"barrier {scope}"
            case s.Collective(op, result, operands):
                return f"{self.typed(result)} = subgroup.{op}({self.expr(*operands)})"
            case s.If(condition, _, _, rare):
                return f"if {'rarely ' * rare}{self.expr(condition)}:"
            case s.Block(label):
                return f"block {self.name(label)}:"
            case s.Loop():
                return "loop:"
            case s.For(counter, start, stop, _, hint):
                return f"for {self.name(counter)} in range({self.expr(start, stop)}) {hint}".rstrip() + ":"
            case s.Break(label):
                return f"break {self.name(label)}"
            case s.Require(value, low, high, guard):
                return f"require#{guard.number} {low} <= {self.expr(value)} <= {high}"
            case s.Fail(guard, value, stops):
                return f"{'fail' if stops else 'report'}#{guard.number} {self.expr(value)}"
        raise AssertionError(statement)

    def place(self, place: s.Place) -> str:
        indices = [self.expr(each) for each in place.indices]
        for axis, guard in enumerate(place.guards):
            if guard:
                indices[axis] += f" check#{guard.number}" + " unsigned" * (not guard.signed)
        return f"{self.name(place.array)}{'.flat' * place.flat}[{', '.join(indices)}]"

    def expr(self, *exprs: Expr) -> str:
        return ", ".join(map(self.one, exprs))

    def one(self, expr: Expr) -> str:
        match expr:
            case Var():
                return self.name(expr)
            case Const(bits, dtype):
                value = expr.value.item()
                return f"{dtype}({value!r})" if value == value else f"{dtype}(nan {bits:#x})"
            case Apply("cast" | "bitcast" | "truncate" as op, args, dtype):
                return f"{op}({self.expr(*args)}, {dtype})"
            case Apply(op, args):
                return f"{op}({self.expr(*args)})"
            case Layout(kind, array, axis):
                return f"{kind}({self.name(array)}, {axis})"
            case Position(kind, axis):
                return f"{kind}({axis})"
        raise AssertionError(expr)
