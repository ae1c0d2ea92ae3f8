"""The syntax walk, for statements and the inlining of calls."""

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import Parameter, Signature
from types import FunctionType

from fetchadd._errors import CompileError
from fetchadd._frontend import memory, sequences, source
from fetchadd._frontend import numbers as n
from fetchadd._frontend.expressions import Expressions
from fetchadd._frontend.joins import Binding, Join, Mismatch
from fetchadd._frontend.values import Function, Rejected, Scalar, Value, View, describe
from fetchadd._frontend.variables import RESULT, Exit, Frame, Names, constant
from fetchadd._ir import statements as s
from fetchadd._ir.rewrite import escapes

CALL_LIMIT = 32  # calls within calls, which bounds recursion


class Statements(Expressions):
    snapshot: source.Text | None = None

    def run(self, body: list[ast.stmt]) -> None:
        for node in body:
            if self.frame.reachable:
                self.visit(node)

    def on_Pass(self, node: ast.Pass) -> None:
        pass

    def on_Expr(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Constant):
            self.visit(node.value)

    def on_FunctionDef(self, node: ast.FunctionDef) -> None:
        if node.decorator_list:
            raise Rejected("a function defined in a kernel cannot have a decorator", "Define it outside the kernel.")
        self.bind(node.name, self.on_Lambda(node))

    def on_Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        value = self.freeze(value) if len(node.targets) > 1 else value
        for target in node.targets:
            self.assign(target, value)

    def on_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.assign(node.target, self.visit(node.value))

    def on_AugAssign(self, node: ast.AugAssign) -> None:
        if isinstance(node.target, ast.Name):
            self.bind(node.target.id, self.operate(node.op, self.look_up(node.target.id), self.visit(node.value)))
        else:
            place = self.destination(node.target)
            old = Scalar(self.code.load(place))
            self.store(place, self.operate(node.op, old, self.visit(node.value)))

    def assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            self.bind(target.id, value)
        elif isinstance(target, ast.Tuple | ast.List):
            if not isinstance(value, tuple) or len(value) != len(target.elts):
                problem = f"cannot unpack {describe(value)} into {len(target.elts)} names"
                raise Rejected(problem, "The right side must be a tuple of that length.")
            for part, item in zip(target.elts, self.freeze(value), strict=True):
                self.assign(part, item)
        else:
            self.store(self.destination(target), value)

    def destination(self, target: ast.expr) -> s.Place:
        if not isinstance(target, ast.Subscript) or not isinstance(owner := self.visit(target.value), View):
            rejection = Rejected("cannot assign to this", "Only variables and elements of arrays can be assigned.")
            raise self.error(target, rejection)
        outer, self.code.at = self.code.at, self.frame.function.text.locate(target)
        element = memory.locate(self, owner, self.visit(target.slice))
        self.code.at = outer
        return memory.place(element)

    def store(self, place: s.Place, value: Value) -> None:
        self.code.store(place, n.convert(self, value, place.array.dtype, storing=True))

    def on_If(self, node: ast.If) -> None:
        condition = n.truth(self, self.test(node.test))
        if isinstance(condition, bool):
            self.run(node.body if condition else node.orelse)
            return
        frame, after, branches = self.frame, Exit(s.Label("")), []
        before = frame.names
        frame.branches += 1
        for body in (node.body, node.orelse):
            frame.names, frame.reachable = dict(before), True
            with self.code.aside() as branch:
                self.run(body)
                self.leave_for(after)
            branches.append(tuple(branch))
        frame.branches -= 1
        frame.join(after.arrivals)
        self.code.emit(s.If(condition, branches[0], branches[1], at=frame.function.text.locate(node.test)))

    def on_Break(self, node: ast.Break) -> None:
        self.jump(self.frame.loops[-1][0])

    def on_Continue(self, node: ast.Continue) -> None:
        self.jump(self.frame.loops[-1][1])

    def jump(self, destination: Exit) -> None:
        self.leave_for(destination)
        self.code.leave(destination.label)

    @contextmanager
    def exit(self, name: str) -> Iterator[Exit]:
        """Code that can be left early. It goes on with what is known on every way out."""
        destination = Exit(s.Label(name))
        with self.code.aside() as body:
            yield destination
            jumps = bool(destination.arrivals)
            self.leave_for(destination)
        self.code.emit(*([s.Block(destination.label, tuple(body), at=self.code.at)] if jumps else body))
        self.frame.join(destination.arrivals)

    def repeat(self, node: ast.While | ast.For, write: Callable[[Callable[[], None]], None], *exits: Exit) -> Names:
        """A run-time loop, walked again until the types at its head hold all that its body assigns.

        `write` calls what it is given at the end of the body. Returns the names there, and leaves those of the head.
        """
        frame, entry, exits = self.frame, self.arrive(), (*exits, self.frame.end)
        changed = source.stored(node.body if isinstance(node, ast.While) else [node.target, *node.body])
        counts, size, warned = [len(each.arrivals) for each in exits], self.size, len(self.warnings)
        widest: dict[str, Value] = {}
        heads: list[Join] = []
        last: Names = {}

        def go_round() -> None:
            if frame.reachable:
                names, gap = self.arrive()
                last.update(names)
                for head in heads:
                    head.arrivals.append((names[head.name], gap))

        frame.branches += 1
        while True:
            heads[:] = [
                Join(name, [(entry.names[name], entry.gap)], True, widest.get(name))
                for name in sorted(changed & entry.names.keys())
            ]
            at_head = entry.names | {head.name: head for head in heads}
            frame.names, frame.reachable = dict(at_head), True
            with self.code.aside() as loop:
                write(go_round)
            if self.close_loop(heads, widest):
                break
            for each, count in zip(exits, counts, strict=True):
                del each.arrivals[count:]
            del self.warnings[warned:]
            self.size = size
            last.clear()
        frame.branches -= 1
        self.code.emit(*loop)
        frame.names, frame.reachable = at_head, True
        return last

    def iteration(self, body: list[ast.stmt], done: Exit) -> None:
        with self.exit("continue") as next_iteration:
            self.frame.loops.append((done, next_iteration))
            self.run(body)
            self.frame.loops.pop()

    def on_While(self, node: ast.While) -> None:
        def write(go_round: Callable[[], None]) -> None:
            with self.code.aside() as body:
                condition = n.truth(self, self.test(node.test))
                self.code.at = self.frame.function.text.locate(node.test)
                if condition is False:
                    self.jump(ended)
                else:
                    if condition is not True:
                        with self.code.when(~condition):
                            self.jump(ended)
                        self.frame.reachable = True
                    self.iteration(node.body, done)
                go_round()
            self.code.emit(s.Loop(tuple(body), at=self.code.at))

        with self.exit("break") as done:
            with self.exit("while") as ended:
                self.repeat(node, write, done, ended)
                self.frame.reachable = False
            self.run(node.orelse)

    def on_For(self, node: ast.For) -> None:
        self.code.at = self.frame.function.text.locate(node.iter)
        sequence = self.sequence(node.iter)

        def write(go_round: Callable[[], None]) -> None:
            assert not isinstance(sequence, tuple)
            with self.code.count(sequence.start, sequence.stop, "") as counter:
                self.assign(node.target, sequence.item(counter))
                self.iteration(node.body, done)
                go_round()

        with self.exit("break") as done:
            if isinstance(sequence, tuple):
                for item in sequence:
                    if self.frame.reachable:
                        self.assign(node.target, item)
                        self.iteration(node.body, done)
            elif (last := self.repeat(node, write, done)) and sequence.never_empty:
                self.frame.names = last
            self.run(node.orelse)

    def sequence(self, node: ast.expr) -> tuple[Value, ...] | sequences.Steps:
        function = self.visit(node.func) if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None
        if isinstance(node, ast.Call) and not node.keywords:
            if function is range and 1 <= len(node.args) <= 3:
                return sequences.counted(self, *self.freeze(tuple(self.spread(node.args))))
            if function is enumerate and len(node.args) == 1:
                inner = self.sequence(node.args[0])
                return tuple(enumerate(inner)) if isinstance(inner, tuple) else inner.enumerated(self)
            if function is reversed and len(node.args) == 1:
                inner = self.sequence(node.args[0])
                return inner[::-1] if isinstance(inner, tuple) else inner.reversed(self)
            if function is zip:
                parts = self.spread(node.args)
                if all(isinstance(part, tuple) for part in parts):
                    return tuple(zip(*self.freeze(tuple(parts)), strict=False))
        value = self.freeze(self.visit(node))
        if isinstance(value, View) and value.ndim:
            return sequences.rows(self, value)
        if not isinstance(value, tuple):
            raise Rejected(f"cannot loop over {describe(value)}", "Loop over a range, a tuple or an array.")
        return value

    def on_Return(self, node: ast.Return) -> None:
        frame = self.frame
        value = self.visit(node.value) if node.value else None
        if value is not None and not frame.depth:
            raise Rejected("a kernel cannot return a value", "Write the result to an array argument.")
        self.give_back(value, last=not frame.branches and not frame.loops)

    def give_back(self, value: Value, last: bool) -> None:
        self.frame.names[RESULT] = Binding(self.freeze(value), self.code.at)
        self.leave_for(self.frame.end)
        if not last:
            self.code.leave(self.frame.end.label)

    def capture(self, function: FunctionType) -> Function:
        self.constants.watching(function).attribute(function, "__code__")  # reloading tools replace it in place
        node, text = source.definition(function, self.snapshot)
        defaults: dict[str, Value] = {}
        if function.__defaults__:
            names = [argument.arg for argument in (*node.args.posonlyargs, *node.args.args)]
            values = self.constants.attribute(function, "__defaults__")
            defaults.update(zip(reversed(names), reversed(values), strict=False))
        for name in function.__kwdefaults__ or ():
            defaults[name] = self.constants.entry(function.__kwdefaults__ or {}, name)
        return Function(node, text, function, {name: constant(name, value) for name, value in defaults.items()})

    def inline(self, function: Function | FunctionType, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        if isinstance(function, FunctionType):
            function = self.capture(function)
        name = getattr(function.node, "name", "lambda")
        if self.frame.depth >= CALL_LIMIT:
            problem = f"calls of '{name}' are nested past the limit of {CALL_LIMIT}"
            raise Rejected(problem, "Calls are inlined, so recursion must end on constants. Write a loop.")
        try:
            bound = signature(function).bind(*arguments, **keywords)
        except TypeError as error:
            raise Rejected(f"wrong arguments for '{name}': {error}", "Match the function's parameters.") from None
        bound.apply_defaults()
        caller, self.frame = self.frame, Frame.of(function, self.frame.depth + 1)
        try:
            return self.enter(bound.arguments)
        finally:
            self.frame = caller

    def enter(self, arguments: dict[str, Value]) -> Value:
        frame = self.frame
        node = frame.function.node
        with self.code.aside() as body:
            for name, value in arguments.items():
                self.bind(name, value)
            if isinstance(node, ast.Lambda):
                self.give_back(self.visit(node.body), last=True)
            else:
                self.run(node.body)
            if frame.reachable:
                self.give_back(None, last=True)
        jumps = frame.end.label in escapes(body)
        self.code.emit(*([s.Block(frame.end.label, tuple(body), at=self.code.at)] if jumps else body))
        frame.join(frame.end.arrivals)
        try:
            return self.read(frame.names[RESULT]) if frame.reachable else None
        except Mismatch as mismatch:
            last = frame.end.arrivals[-1].names[RESULT]
            assert isinstance(last, Binding) and last.at
            problem = f"the function returns {mismatch.second} on one path, and elsewhere {mismatch.first}"
            advice = "Return numbers, or tuples of one length, on every path."
            raise CompileError(last.at.describe(problem, advice)) from None


def signature(function: Function) -> Signature:
    arguments = function.node.args
    if arguments.kwarg:
        raise Rejected("a function that takes ** arguments cannot be compiled", "Name each parameter.")
    kinds = (
        (arguments.posonlyargs, Parameter.POSITIONAL_ONLY),
        (arguments.args, Parameter.POSITIONAL_OR_KEYWORD),
        ([arguments.vararg] if arguments.vararg else [], Parameter.VAR_POSITIONAL),
        (arguments.kwonlyargs, Parameter.KEYWORD_ONLY),
    )
    return Signature([
        Parameter(each.arg, kind, default=function.defaults.get(each.arg, Parameter.empty))
        for group, kind in kinds
        for each in group
    ])  # fmt: skip
