"""The syntax walk, for statements."""

import ast
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from fetchadd._errors import CompileError
from fetchadd._frontend import arrays, attributes, indexing, messages, sequences, source
from fetchadd._frontend import numbers as n
from fetchadd._frontend import views as v
from fetchadd._frontend.calls import Calls
from fetchadd._frontend.expressions import OPERATORS, special_name
from fetchadd._frontend.joins import Binding, Join, Mismatch
from fetchadd._frontend.storage import SMALL_LIMIT
from fetchadd._frontend.values import Listed, Rejected, Result, Structure, Value, describe
from fetchadd._frontend.variables import RESULT, Exit, Names
from fetchadd._frontend.views import Records, View
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import TRUE
from fetchadd._ir.rewrite import escapes


class Statements(Calls):
    def run(self, body: list[ast.stmt]) -> None:
        for node in body:
            if self.frame.reachable:
                self.visit(node)

    def on_Pass(self, node: ast.Pass) -> None:
        pass

    def on_Expr(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Constant):
            self.unused = node.value
            self.visit(node.value)

    def on_FunctionDef(self, node: ast.FunctionDef) -> None:
        if node.decorator_list:
            raise Rejected("a function defined in a kernel cannot have a decorator", "Define it outside the kernel.")
        self.bind(node.name, self.on_Lambda(node))

    def on_Assign(self, node: ast.Assign) -> None:
        unpacked = isinstance(node.value, ast.GeneratorExp) and isinstance(node.targets[0], ast.Tuple | ast.List)
        value = self.on_ListComp(node.value) if unpacked else self.visit(node.value)  # type: ignore[arg-type]
        value = self.freeze(value) if len(node.targets) > 1 else value
        for target in node.targets:
            self.assign(target, value)

    def on_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.assign(node.target, self.visit(node.value))

    def on_AugAssign(self, node: ast.AugAssign) -> None:
        gathered = False
        if isinstance(node.target, ast.Name):
            target = self.look_up(node.target.id)
            if isinstance(target, Listed):
                raise Rejected("a list cannot be changed in a kernel", "Make a new one, as in a = a + [x].")
            if method := attributes.special(self, target, f"i{special_name(node.op)}"):
                return self.bind(node.target.id, self.apply(method, self.visit(node.value)))
            if not isinstance(target, View):
                return self.bind(node.target.id, self.operate(node.op, target, self.visit(node.value)))
        else:
            target, gathered = self.destination(node.target, augmented=True)
        if isinstance(target, View) and (isinstance(node.op, ast.MatMult) or not target.ndim):
            old = v.settled(self, target)
            return arrays.assign(self, target, self.operate(node.op, old, self.visit(node.value)))
        if not (gathered and isinstance(target, View)):
            return arrays.assign(self, target, self.visit(node.value), OPERATORS.get(type(node.op), "@"))
        copy = v.copied(self, target)  # so an element that is picked twice changes once
        arrays.assign(self, copy, self.visit(node.value), OPERATORS[type(node.op)])
        return arrays.assign(self, target, copy, gathered=True)

    def assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            self.bind(target.id, value)
        elif isinstance(target, ast.Tuple | ast.List):
            self.unpack(target.elts, value)
        else:
            place, gathered = self.destination(target)
            arrays.assign(self, place, value, gathered=gathered)

    def unpack(self, targets: list[ast.expr], value: Value) -> None:
        is_sequence = isinstance(value, tuple | sequences.Steps) or (isinstance(value, View) and value.ndim)
        items = list(sequences.items(self, value)) if is_sequence else []
        for at, each in enumerate(targets):
            if isinstance(each, ast.Starred) and (end := len(items) - len(targets) + at + 1) >= at:
                items[at:end] = [Listed(items[at:end])]
        if not is_sequence or len(items) != len(targets):
            given = f"{len(items)} items" if isinstance(value, View) else describe(value)
            raise Rejected(f"cannot unpack {given} into {len(targets)} names", "The right side must have that length.")
        for each, item in zip(targets, items, strict=True):
            self.assign(each.value if isinstance(each, ast.Starred) else each, item)

    def destination(self, target: ast.expr, augmented: bool = False) -> tuple[View | Records, bool]:
        """Finds the view that an assignment writes, and whether arrays of indices gather it."""
        owner = self.visit(target.value) if isinstance(target, ast.Subscript | ast.Attribute) else None
        if isinstance(target, ast.Attribute):
            if isinstance(owner, Records):
                return owner.field(target.attr), False
            is_part = isinstance(owner, View) and owner.element.complex and target.attr in ("real", "imag")
            is_field = augmented and isinstance(owner, Structure)
            if (is_part or is_field) and isinstance(found := self.visit(target), View):
                return found, False
        elif isinstance(target, ast.Subscript) and isinstance(owner, View | Records):
            outer, self.code.at = self.code.at, self.frame.function.text.locate(target)
            place = indexing.narrowed(self, owner, self.visit(target.slice))
            self.code.at = outer
            return place
        if isinstance(owner, Listed):
            raise self.error(target, Rejected("a list cannot be changed in a kernel", "Use np.array or np.zeros."))
        advice = "Only variables and parts of arrays can be assigned."
        raise self.error(target, Rejected("cannot assign to this", advice))

    def on_Assert(self, node: ast.Assert) -> None:
        if __debug__ and (holds := n.truth(self, self.test(node.test))) is not True:
            self.code.at = self.frame.function.text.locate(node.test)
            with self.code.when(TRUE if holds is False else ~holds, rare=True):
                messages.throw(self, AssertionError, [self.visit(node.msg) if node.msg else "the assertion failed"])

    def on_Raise(self, node: ast.Raise) -> None:
        if not node.exc or (isinstance(node.exc, ast.Call) and node.exc.keywords):
            raise Rejected("raise needs an exception, with at most a message", "Write raise ValueError('why').")
        called = isinstance(node.exc, ast.Call)
        error = self.visit(node.exc.func if called else node.exc)  # type: ignore[attr-defined]
        messages.throw(self, error, self.spread(node.exc.args) if called else [])  # type: ignore[attr-defined]
        self.frame.reachable = False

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
        changed = source.stored([node.test if isinstance(node, ast.While) else node.target, *node.body])
        counts, size = [len(each.arrivals) for each in exits], self.size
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
        value = self.visit(node.iter)
        steps = sequences.steps_of(self, self.freeze(value))

        def write(go_round: Callable[[], None]) -> None:
            with ExitStack() as loops:
                counters = [loops.enter_context(self.code.count(*bounds, "")) for bounds in steps.loops]
                self.assign(node.target, steps.item(*counters))
                self.iteration(node.body, done)
                go_round()

        with self.exit("break") as done:
            if steps.brief or (self.frame.comprehends and steps.known is not None and steps.known <= SMALL_LIMIT):
                for item in sequences.spelt_out(self, steps):
                    if self.frame.reachable:
                        self.assign(node.target, item)
                        self.iteration(node.body, done)
            elif (last := self.repeat(node, write, done)) and steps.known:
                self.frame.names = last
            self.run(node.orelse)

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

    def enter(self, arguments: dict[str, Value]) -> Result:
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
            advice = "Return numbers, or tuples or small arrays of one shape, on every path."
            raise CompileError(last.at.describe(problem, advice)) from None
