"""The syntax walk, for statements."""

import ast
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count

from fetchadd._errors import CompileError
from fetchadd._frontend import attributes, messages, patterns, sequences
from fetchadd._frontend import numbers as n
from fetchadd._frontend.assignments import Assignments
from fetchadd._frontend.context import Findings
from fetchadd._frontend.interface import Dialect
from fetchadd._frontend.joins import Binding, Join, Mismatch
from fetchadd._frontend.lists import Growing
from fetchadd._frontend.sequences import Generated, Steps
from fetchadd._frontend.values import Never, Rejected, Result, Value, now
from fetchadd._frontend.variables import MIXING, RESULT, UNBOUND, Consumer, Exit, Names
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import FALSE, TRUE
from fetchadd._ir.rewrite import escapes

_MOST_WALKS = 64  # of one loop


class Statements(Assignments):
    def __init__(self, dialect: Dialect, findings: Findings) -> None:
        super().__init__(dialect, findings)
        self.exits: list[Exit] = []  # all that the code in hand may jump to
        self.generators = count()

    def run(self, body: list[ast.stmt]) -> None:
        for node in body:
            if self.flow.reachable:
                with self.unless_never():
                    self.visit(node)

    @contextmanager
    def unless_never(self) -> Iterator[None]:
        try:
            yield
        except Never:
            self.require(FALSE, RuntimeError, "this cannot go on")  # in case the real failure was in code set aside
            self.flow.reachable = False

    def on_Pass(self, node: ast.Pass) -> None:
        pass

    def on_Expr(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Constant):
            self.unused = node.value
            self.visit_optional(node.value)

    def on_FunctionDef(self, node: ast.FunctionDef) -> None:
        if node.decorator_list:
            raise Rejected("a function defined in a kernel cannot have a decorator", "Define it outside the kernel.")
        self.bind(node.name, self.on_Lambda(node))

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
        self.flow.reachable = False

    def on_If(self, node: ast.If) -> None:
        condition = self.test(node.test)
        self.code.at = self.frame.function.text.locate(node.test)
        self.branch(condition, partial(self.run, node.body), partial(self.run, node.orelse))

    def branch(self, test: Value, yes: Callable[[], None], no: Callable[[], None]) -> None:
        if isinstance(condition := n.truth(self, test), bool):
            return yes() if condition else no()
        flow, after, branches = self.flow, Exit(s.Label("")), []
        before = flow.names
        for side in (yes, no):
            flow.names, flow.reachable = dict(before), True
            with self.code.aside() as branch, self.nested():
                with self.unless_never():
                    side()
                self.leave_for(after)
            branches.append(tuple(branch))
        flow.join(after.arrivals)
        return self.code.emit(s.If(condition, branches[0], branches[1], at=self.code.at))

    @contextmanager
    def nested(self) -> Iterator[None]:
        """Code that runs any number of times."""
        flow = self.flow
        flow.branches, self.depth_of_branches = flow.branches + 1, self.depth_of_branches + 1
        yield
        flow.branches, self.depth_of_branches = flow.branches - 1, self.depth_of_branches - 1

    def on_Match(self, node: ast.Match) -> None:
        subject = self.freeze(self.visit_optional(node.subject))

        def try_from(number: int) -> None:
            for case in node.cases[number : number + 1]:
                fits = patterns.matches(self, case.pattern, subject)
                if guard := case.guard:
                    fits = self.either(n.truth(self, fits), partial(self.test, guard), lambda: False)
                self.branch(fits, partial(self.run, case.body), partial(try_from, number + 1))

        try_from(0)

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
        self.exits.append(destination)
        with self.code.aside() as body:
            with self.unless_never():
                yield destination
            jumps = bool(destination.arrivals)
            self.leave_for(destination)
        self.exits.pop()
        self.code.emit(*([s.Block(destination.label, tuple(body), at=self.code.at)] if jumps else body))
        self.flow.join(destination.arrivals)

    def repeat(self, node: ast.While | ast.For, write: Callable[[Callable[[], None]], None]) -> Names:
        """A run-time loop, walked again until the types at its head hold all that its body assigns.

        `write` calls what it is given at the end of the body. Returns the names there, and leaves those of the head.
        """
        flow, entry, outer, self.loop = self.flow, self.arrive(), self.loop, now()
        changed = self.frame.changed_by([node.test if isinstance(node, ast.While) else node.target, *node.body])
        counts, size = [len(each.arrivals) for each in self.exits], self.size
        widest: dict[str, Value] = {}
        heads: list[Join] = []
        last: Names = {}

        def go_round() -> None:
            if flow.reachable:
                names, gap = self.arrive()
                last.update(names)
                for head in heads:
                    head.arrivals.append((names[head.name], gap))

        for _ in range(_MOST_WALKS):
            heads[:] = [
                Join(key, [(entry.names.get(key, UNBOUND), entry.gap)], True, widest.get(key), began=self.loop)
                for key in sorted(changed)
            ]
            at_head = entry.names | {head.name: head for head in heads}
            flow.names, flow.reachable = dict(at_head), True
            with self.code.aside() as loop, self.nested():
                write(go_round)
            if self.close_loop(heads, widest):
                break
            for each, arrivals in zip(self.exits, counts, strict=True):
                del each.arrivals[arrivals:]
            self.size = size
            last.clear()
        else:
            raise Rejected("the types of this loop's variables do not settle", MIXING)
        self.code.emit(*loop)
        flow.names, flow.reachable, self.loop = at_head, True, outer
        return last

    def iteration(self, node: ast.While | ast.For, done: Exit, item: Callable[[], Value] | None = None) -> None:
        with self.exit("continue") as next_iteration:
            if item and isinstance(node, ast.For):
                self.assign(node.target, item())
            self.frame.loops.append((done, next_iteration))
            self.run(node.body)
            self.frame.loops.pop()

    def on_While(self, node: ast.While) -> None:
        def write(go_round: Callable[[], None]) -> None:
            with self.code.aside() as body, self.unless_never():
                condition = n.truth(self, self.test(node.test))
                self.code.at = self.frame.function.text.locate(node.test)
                if condition is False:
                    self.jump(ended)
                else:
                    if condition is not True:
                        with self.code.when(~condition):
                            self.jump(ended)
                        self.flow.reachable = True
                    self.iteration(node, done)
                go_round()
            self.code.emit(s.Loop(tuple(body), at=self.code.at))

        with self.exit("break") as done:
            with self.exit("while") as ended:
                self.repeat(node, write)
                self.flow.reachable = False
            self.run(node.orelse)

    def on_For(self, node: ast.For) -> None:
        self.code.at = self.frame.function.text.locate(node.iter)
        value = self.iterable(self.visit(node.iter))
        with self.exit("break") as done:
            if isinstance(value, Generated):
                changed = self.frame.changed_by([node.target, *node.body])
                self.consume(value, lambda item: self.iteration(node, done, lambda: item), changed)
            else:
                self.count_through(node, value, done)
            self.run(node.orelse)

    def iterable(self, value: Value) -> Generated | Steps:
        if method := attributes.special(self, value, "iter"):
            value = self.apply(method)
        if isinstance(value, Growing):
            value = self.library("lists.items", value)
        return value if isinstance(value, Generated) else sequences.steps_of(self, self.freeze(value))

    def count_through(self, node: ast.For, steps: Steps, done: Exit) -> None:
        def write(go_round: Callable[[], None]) -> None:
            with ExitStack() as loops:
                counters = [loops.enter_context(self.code.count(*bounds, "")) for bounds in steps.loops]
                self.iteration(node, done, partial(steps.item, *counters))
                go_round()

        if steps.brief or (self.frame.unrolls and steps.known is not None and steps.known <= self.frame.unrolls):
            site = self.site
            for number, item in enumerate(sequences.spelt_out(self, steps)):
                if self.flow.reachable:
                    self.site = hash((site, number))
                    self.iteration(node, done, lambda item=item: item)  # type: ignore[misc]
            self.site = site
        elif (last := self.repeat(node, write)) and steps.known:
            self.flow.names = last

    def consume(self, generator: Generated, take: Callable[[Value], None], changed: set[str]) -> None:
        """Walks a generator's code, with `take` at each `yield`. That runs in this frame, and assigns `changed`."""
        if generator.is_used or generator.loop != self.loop:
            problem = "a generator can be gone through only once, and not in a loop that began after it was made"
            raise Rejected(problem, "Call its function again here, or make a list of it.")
        generator.is_used = True
        own, frame = self.frame, self.new_frame(generator.function, generator.helper)
        frame.flow, frame.prefix = own.flow, f"{next(self.generators)}:"
        frame.consumer = Consumer(lambda item: self.within(own, lambda: take(item)), changed)
        self.within(frame, lambda: self.enter(generator.arguments))

    def on_Yield(self, node: ast.Yield | ast.YieldFrom) -> None:
        consumer = self.frame.consumer
        if not consumer or node is not self.unused:
            what = "a yield whose value is used" if consumer else "a kernel that yields"
            raise Rejected(f"{what} is not supported", "Yield in a helper, as a statement, and loop over the helper.")
        if isinstance(node, ast.Yield):
            return consumer.take(self.freeze(self.visit_optional(node.value)) if node.value else None)
        items = self.library("sequences.each_of", self.visit(node.value))
        return self.consume(items, consumer.take, consumer.changed)

    on_YieldFrom = on_Yield

    def on_Return(self, node: ast.Return) -> None:
        frame = self.frame
        value = self.visit_optional(node.value) if node.value else None
        if value is not None and not frame.depth:
            raise Rejected("a kernel cannot return a value", "Write the result to an array argument.")
        self.give_back(value)

    def give_back(self, value: Value) -> None:
        self.flow.names[self.frame.prefix + RESULT] = Binding(self.freeze(value), self.code.at)
        self.leave_for(self.frame.end)
        if self.flow.branches or self.exits[-1] is not self.frame.end:  # or else nothing follows
            self.code.leave(self.frame.end.label)

    def enter(self, arguments: dict[str, Value]) -> Result:
        frame, key = self.frame, self.frame.prefix + RESULT
        node = frame.function.node
        self.exits.append(frame.end)
        with self.code.aside() as body:
            for name, value in arguments.items():
                self.bind(name, value)
            if isinstance(node, ast.Lambda):
                with self.unless_never():
                    self.give_back(self.visit_optional(node.body))
            else:
                self.run(node.body)
            if self.flow.reachable:
                self.give_back(None)
        self.exits.pop()
        jumps = frame.end.label in escapes(body)
        self.code.emit(*([s.Block(frame.end.label, tuple(body), at=self.code.at)] if jumps else body))
        self.flow.join(frame.end.arrivals)
        if frame.consumer or not frame.depth:
            return None
        if not self.flow.reachable:
            raise Never
        try:
            return self.read(self.flow.names[key])
        except Mismatch as mismatch:
            last = frame.end.arrivals[-1].names[key]
            assert isinstance(last, Binding) and last.at
            problem = f"the function returns {mismatch.second} on one path, and elsewhere {mismatch.first}"
            raise CompileError(last.at.describe(problem, MIXING)) from None
