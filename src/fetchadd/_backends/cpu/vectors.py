"""Spells a loop whose rounds run side by side in vector lanes. Lanes that a branch or a break leaves idle are masked.

Code that has any effect is entered only if some lane is active, so what all lanes share can stay scalar.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from fetchadd._backends.cpu.passes.divergence import LANE, Divergence
from fetchadd._backends.cpu.passes.lanes import lanes_of
from fetchadd._backends.cpu.pieces import InPieces
from fetchadd._codegen.lowering import stored_type, type_of
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Apply, Array, Expr, Memory, Var
from fetchadd._ir.rewrite import accesses, expressions, find, size, walk
from fetchadd._model.dtypes import BOOL, DType

_AHEAD = 4096  # bytes
_UNSKIPPED = 28  # statements that cost less than testing whether any lane is active
_ALL = "splat (i1 true)"


class InLanes(InPieces):
    lanes = 0  # of the loop in hand
    wide = False  # the expression in hand is a vector
    divergence: Divergence
    streams: dict[Array, s.Access]  # the first access of each work-item to each array
    current: s.Statement  # the one in hand
    mask = ""  # the memory that holds which lanes are active

    def shaped(self, kind: str) -> str:
        return f"<{self.lanes} x {kind}>" if self.wide else kind

    def intrinsic(self, name: str, dtype: DType) -> str:
        head, _, tail = super().intrinsic(name, dtype).rpartition(".")
        return f"{head}.v{self.lanes}{tail}" if self.wide else f"{head}.{tail}"

    @contextmanager
    def _as(self, wide: bool) -> Iterator[None]:
        outer, self.wide = self.wide, wide
        yield
        self.wide = outer

    def _of(self, kind: str) -> str:
        return f"<{self.lanes} x {kind}>"

    def _vector(self, expr: Expr) -> str:
        with self._as(True):
            return self.expr(expr)

    def _spread(self, kind: str, value: str) -> str:
        one = self.value(f"insertelement {self._of(kind)} poison, {kind} {value}, i32 0")
        return self.value(
            f"shufflevector {self._of(kind)} {one}, {self._of(kind)} poison, {self._of('i32')} zeroinitializer"
        )

    def _numbers(self, first: str) -> str:
        offsets = ", ".join(f"i64 {k}" for k in range(self.lanes))
        return self.value(f"add {self._of('i64')} {self._spread('i64', first)}, <{offsets}>")

    def expr(self, expr: Expr) -> str:
        if not self.wide:
            return super().expr(expr)
        kind = type_of(expr.dtype)
        if not self.divergence.varies(expr):
            with self._as(False):
                return self._spread(kind, super().expr(expr))
        if expr is LANE:
            return self._numbers("0")
        if isinstance(expr, Var):
            return self.value(f"load {self._of(kind)}, ptr {self._cell(expr, kind)}")
        value = super().expr(expr)
        # What an idle lane converts may be out of range, and must not poison a mask.
        return (
            self.value(f"freeze {self._of(kind)} {value}")
            if isinstance(expr, Apply) and expr.op == "truncate"
            else value
        )

    def _cell(self, owner: object, kind: str) -> str:
        if (owner, self.lanes) not in self.names:
            self.names[owner, self.lanes] = cell = self.allocate(self._of(kind), 64)
            self.prologue.append(f"  store {self._of(kind)} zeroinitializer, ptr {cell}")
        return self.names[owner, self.lanes]

    def _active(self) -> str:
        return self.value(f"load {self._of('i1')}, ptr {self.mask}")

    def _activate(self, mask: str, cell: str = "") -> None:
        self.emit(f"store {self._of('i1')} {mask}, ptr {cell or self.mask}")

    def _masks(self, op: str, a: str, b: str) -> str:
        return self.value(f"{op} {self._of('i1')} {a}, {b}")

    def _bits(self, mask: str) -> str:
        return self.value(f"bitcast {self._of('i1')} {mask} to i{self.lanes}")

    def _go_on_if_any(self, otherwise: str, rare: bool = False) -> None:
        some, onward = self.value(f"icmp ne i{self.lanes} {self._bits(self._active())}, 0"), self.fresh("some")
        self.emit(f"br i1 {some}, label %{onward}, label %{otherwise}" + ", !prof !0" * rare)
        self.start(onward)

    def _finish(self, label: str) -> None:
        self.emit(f"br label %{label}")
        self.start(label)

    def _set(self, var: Var, value: str) -> None:
        kind = self._of(type_of(var.dtype))
        if self.divergence.spares_idle_lanes(var, self.current):
            value = self.value(f"select {self._of('i1')} {self._active()}, {kind} {value}, {kind} {self._vector(var)}")
        self.emit(f"store {kind} {value}, ptr {self._cell(var, type_of(var.dtype))}")

    def assign(self, var: Var, value: str) -> None:
        if self.lanes and var in self.divergence.varying:
            return self._set(var, self._spread(type_of(var.dtype), value))
        return super().assign(var, value)

    def body(self, body: s.Body) -> None:
        if not self.lanes:
            return super().body(body)
        flows, end = self.divergence.flows, self.fresh("idle")
        for before, each in zip((None, *body), body, strict=False):
            if before and flows[each] != flows[before]:
                self._go_on_if_any(end)
            self.statement(each)
        if body and flows[body[0]] != flows[body[-1]]:
            self._finish(end)
        return None

    def statement(self, each: s.Statement) -> None:
        if not self.lanes:
            return (
                self._in_lanes(each)
                if isinstance(each, s.For) and each.hint.startswith("lanes")
                else super().statement(each)
            )
        self.current = each
        varies, parts = self.divergence.varies(*expressions(each)), each in self.divergence.parting
        match each:
            case s.Assign(result, value) if varies:
                self._set(result, self._vector(value))
            case s.Load() | s.Store() if varies:
                self._access(each)
            case s.Collective():
                self.assign(each.result, self.value(f"zext i{self.lanes} {self._bits(self._active())} to i64"))
            case s.Fail() if varies:
                self.fail(each.guard, self._lane(self._vector(each.value), "i64", self._first_active()))
            case s.If() if varies:
                self._branch(each)
            case s.Block(label) if any(
                type(jump) is s.Break and jump.label is label for jump in self.divergence.parting
            ):
                self._activate("zeroinitializer", gone := self._cell(label, "i1"))
                super().statement(each)
                self._activate(self._masks("or", self._active(), self.value(f"load {self._of('i1')}, ptr {gone}")))
            case s.Break(label) if parts:
                gone = self._cell(label, "i1")
                self._activate(
                    self._masks("or", self._active(), self.value(f"load {self._of('i1')}, ptr {gone}")), gone
                )
                self._activate("zeroinitializer")
            case s.For() | s.Loop() if parts:
                self._parting_loop(each)
            case _:
                assert not varies, each
                super().statement(each)
        return None

    def fail(self, guard: s.Guard, value: str) -> None:
        raise NotImplementedError

    def _in_lanes(self, loop: s.For) -> None:
        test, body, end = (self.fresh(name) for name in ("for", "do", "done"))
        position, stop = self.allocate("i64"), self.expr(loop.stop)
        self.emit(f"store i64 {self.expr(loop.start)}, ptr {position}")
        self._finish(test)
        now = self.value(f"load i64, ptr {position}")
        self.emit(f"br i1 {self.value(f'icmp slt i64 {now}, {stop}')}, label %{body}, label %{end}")
        self.start(body)
        self.lanes, self.divergence = lanes_of(loop), Divergence(loop)
        # A last vector that would pass the end overlaps the one before, which `batches` allows if that is harmless.
        first = self.call("i64", "llvm.smin.i64", f"i64 {now}", f"i64 {self.value(f'sub i64 {stop}, {self.lanes}')}")
        repeated = {each for inner in walk(loop.body) if isinstance(inner, s.For | s.Loop) for each in walk([inner])}
        self.streams = {each.place.array: each for each in accesses(loop.body)[::-1] if each not in repeated}
        rows = Counter(e.place.array for e in find(loop.body, s.Load) if self.divergence.step(*e.place.indices) == 1)
        if max(rows.values(), default=0) > 2:  # a stencil's rows are in a cache already, and hints only slow it down
            self.streams = {}
        self.mask = self._cell(loop, "i1")
        self._activate(_ALL)
        self.current = loop
        self._set(loop.counter, self._numbers(first))
        self.body(loop.body)
        self.emit(f"store i64 {self.value(f'add nsw i64 {now}, {self.lanes}')}, ptr {position}")
        self.emit(f"br label %{test}{self.loop_hint('scalar')}")
        self.start(end)
        self.lanes = 0

    def _branch(self, branch: s.If) -> None:
        entry, condition = self._active(), self._vector(branch.condition)
        leaves = any(type(each) is s.Break and each in self.divergence.parting for each in walk([branch]))
        taken, ends = self._masks("and", entry, condition), []
        for body, mask in ((branch.body, taken), (branch.otherwise, self._masks("xor", entry, taken))):
            self._activate(mask)
            rare = branch.rare and body is branch.body
            if rare or size(body) > _UNSKIPPED or not all(map(self._may_run_idle, body)):
                self._go_on_if_any(end := self.fresh("skipped"), rare)
                self.body(body)
                self._finish(end)
            else:
                self.body(body)
            ends.append(self._active())
        self._activate(self._masks("or", *ends) if leaves else entry)

    def _may_run_idle(self, each: s.Statement) -> bool:
        """Tells whether it is harmless with no lane active."""
        return type(each) is s.Assign or (type(each) is s.Load and self.divergence.step(*each.place.indices) == 1)

    def _parting_loop(self, loop: s.For | s.Loop) -> None:
        top, end, done = self.fresh("loop"), self.fresh("done"), self._cell(loop, "i1")
        self._activate("zeroinitializer", done)
        if isinstance(loop, s.For):
            wide, rounds = self.divergence.varies(loop.start), self.allocate("i64")
            with self._as(wide):
                kind, first = self.shaped("i64"), self.expr(loop.start)
            stop = self._vector(loop.stop)
            self.emit(f"store i64 0, ptr {rounds}")
        self._finish(top)
        if isinstance(loop, s.For):
            count = self.value(f"load i64, ptr {rounds}")
            self.emit(f"store i64 {self.value(f'add i64 {count}, 1')}, ptr {rounds}")
            now = self.value(f"add {kind} {first}, {self._spread('i64', count) if wide else count}")
            inside = self.value(f"icmp slt {self._of('i64')} {now if wide else self._spread('i64', now)}, {stop}")
            staying = self._masks("and", entry := self._active(), inside)
            earlier = self.value(f"load {self._of('i1')}, ptr {done}")
            self._activate(self._masks("or", earlier, self._masks("xor", entry, staying)), done)
            self._activate(staying)
        self._go_on_if_any(end)
        if isinstance(loop, s.For):
            (self._set if wide else self.assign)(loop.counter, now)
        self.body(loop.body)
        self.leave(f"br label %{top}{self.loop_hint('scalar')}")
        self.start(end)
        self._activate(self.value(f"load {self._of('i1')}, ptr {done}"))

    def _access(self, access: s.Load | s.Store) -> None:
        array, (index,) = access.place.array, access.place.indices
        dtype, element, step = array.dtype, stored_type(array.dtype), self.divergence.step(index)
        kind, value = self._of(element), ""
        if isinstance(access, s.Store):
            value = self._vector(access.value)
            value = self.value(f"zext {self._of('i1')} {value} to {kind}") if dtype is BOOL else value
        offsets = self._vector(index)
        if step == 1:
            name = f"v{self.lanes}{'f' if element in ('float', 'double') else 'i'}{dtype.bits}.p0"
            pointer = self.value(
                f"getelementptr {element}, ptr {self.names[array]}, i64 {self._lane(offsets, 'i64', 0)}"
            )
            self._fetch_ahead(access, pointer, self.lanes * dtype.size)
            where = f"ptr {pointer}", f"i32 {dtype.size}", f"{self._of('i1')} {self._active()}"
            if value:
                self.call("void", f"llvm.masked.store.{name}", f"{kind} {value}", *where)
                return
            loaded = self.call(kind, f"llvm.masked.load.{name}", *where, f"{kind} zeroinitializer")
            # LLVM 22 folds a select of a masked load into a new load where the select stands, even past a store.
            loaded = self.value(f"freeze {kind} {loaded}")
        else:
            loaded = "poison"
            for k, pointer in enumerate(self._pointers(access, offsets, step is not None)):
                if step is not None and not self.divergence.flows[access] and k % 2 == 0:
                    self._fetch_ahead(access, pointer, 1)
                if value:
                    self.emit(f"store {element} {self._lane(value, element, k)}, ptr {pointer}, align {dtype.size}")
                else:
                    one = self.value(f"load {element}, ptr {pointer}, align {dtype.size}")
                    loaded = self.value(f"insertelement {kind} {loaded}, {element} {one}, i32 {k}")
        if isinstance(access, s.Load):
            self._set(
                access.result, self.value(f"icmp ne {kind} {loaded}, zeroinitializer") if dtype is BOOL else loaded
            )

    def _fetch_ahead(self, access: s.Load | s.Store, pointer: str, length: int) -> None:
        """The processor's own prefetcher stops at the end of each page."""
        array = access.place.array
        if array.memory is Memory.GLOBAL and self.streams.get(array) is access:
            for offset in range(_AHEAD, _AHEAD + length, 64):
                ahead = self.value(f"getelementptr i8, ptr {pointer}, i64 {offset}")
                self.call(
                    "void", "llvm.prefetch.p0", f"ptr {ahead}", f"i32 {type(access) is s.Store:d}", "i32 3", "i32 1"
                )

    def _lane(self, vector: str, kind: str, number: int | str) -> str:
        return self.value(f"extractelement {self._of(kind)} {vector}, i64 {number}")

    def _first_active(self) -> str:
        bits = self.value(f"zext i{self.lanes} {self._bits(self._active())} to i64")
        return self.call("i64", "llvm.cttz.i64", f"i64 {bits}", "i1 true")

    def _pointers(self, access: s.Load | s.Store, offsets: str, evenly: bool) -> Iterator[str]:
        """One for each lane. Gather and scatter instructions are slower than this on most processors."""
        array = access.place.array
        element, words = stored_type(array.dtype), self._of("i64")
        if self.divergence.flows[access] and isinstance(access, s.Store):  # idle lanes write where no one reads
            pointers = self.value(f"getelementptr {element}, ptr {self.names[array]}, {words} {offsets}")
            nowhere, kind = self._spread("ptr", self._cell("nowhere", "i64")), self._of("ptr")
            pointers = self.value(f"select {self._of('i1')} {self._active()}, {kind} {pointers}, {kind} {nowhere}")
            yield from (self._lane(pointers, "ptr", k) for k in range(self.lanes))
            return
        if self.divergence.flows[access]:  # and read what an active one does
            safe, evenly = self._spread("i64", self._lane(offsets, "i64", self._first_active())), False
            offsets = self.value(f"select {self._of('i1')} {self._active()}, {words} {offsets}, {words} {safe}")
        if evenly:
            offset = self._lane(offsets, "i64", 0)
            gap = self.value(f"sub i64 {self._lane(offsets, 'i64', 1)}, {offset}")
        for k in range(self.lanes):
            if k or not evenly:
                offset = self.value(f"add i64 {offset}, {gap}") if evenly else self._lane(offsets, "i64", k)
            yield self.value(f"getelementptr {element}, ptr {self.names[array]}, i64 {offset}")
