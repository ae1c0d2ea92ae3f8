"""Where combined updates go: private tables, buckets, or the target itself."""

from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder, element
from fetchadd._ir.expressions import Array, Expr, Var, const, extent, extents, product
from fetchadd._model.atomics import Op
from fetchadd._model.dtypes import INT32, INT64, UINT32, UINT64
from fetchadd._model.memory import Order
from fetchadd._passes.combining import Reduction
from fetchadd._passes.cpu.items import FIRST, LAST, THREAD
from fetchadd._passes.cpu.tactics import Kind, Tactic
from fetchadd._passes.emulation import from_bits, to_bits

AHEAD = 24  # updates between a prefetch and its use


class Sink:
    """Applies each update to the target at once."""

    scratch: tuple[Array | Var, ...] = ()  # further parameters of the kernel
    unaliased: tuple[Array, ...] = ()  # among those

    def __init__(self, reduction: Reduction, tactic: Tactic) -> None:
        self.reduction, self.tactic = reduction, tactic
        self.table = Array("updates", reduction.dtype, 1)  # stands for the sink until `update` spells it out
        self.slots = product(extents(reduction.target))

    def update(self, code: Builder, slot: Expr, value: Expr) -> None:
        self.reduction.commit(code, slot, value, atomically=self.tactic.kind is not Kind.DIRECT)

    def prefetch(self, code: Builder, slot: Expr) -> None:
        code.emit(s.Prefetch(self.reduction.place(slot), write=True))

    def _program(self, name: str, code: Builder) -> s.Program:
        return s.Program(name, (self.reduction.target, *self.scratch), code.body, unaliased=self.unaliased)

    def before(self) -> s.Program | None:
        return None

    def after(self) -> s.Program | None:
        return None


class Tables(Sink):
    """Each thread has `copies` tables. A slot past the end of one table lies in the next."""

    def __init__(self, reduction: Reduction, tactic: Tactic) -> None:
        super().__init__(reduction, tactic)
        self.tables = Array("tables", reduction.dtype, 2)
        self.scratch = self.unaliased = (self.tables,)
        self.stride = extent(self.tables, 1)

    def _place(self, slot: Expr) -> s.Place:
        return element(self.tables, THREAD * self.tactic.copies, slot)

    def update(self, code: Builder, slot: Expr, value: Expr) -> None:
        place = self._place(slot)
        code.store(place, self.reduction.merge(code.load(place), value))

    def prefetch(self, code: Builder, slot: Expr) -> None:
        code.emit(s.Prefetch(self._place(slot), write=True))

    def before(self) -> s.Program:
        """Its units are the elements of all tables."""
        code = Builder()
        with code.count(FIRST, LAST) as at:
            code.store(s.Place(self.tables, (at,), flat=True), self.reduction.identity)
        return s.Program("clear", self.scratch, code.body, unaliased=self.unaliased)

    def after(self) -> s.Program:
        """Its units are the target's slots."""
        code, reduction, step = Builder(), self.reduction, 2048
        with code.count(0, (LAST - FIRST + (step - 1)) // step) as piece:
            start = code.let(FIRST + piece * step)
            stop = code.let(LAST.apply("minimum", start + step))
            with code.count(1, extent(self.tables, 0)) as row, code.count(start, stop, hint="vector") as slot:
                total = element(self.tables, 0, slot)
                code.store(total, reduction.merge(code.load(total), code.load(element(self.tables, row, slot))))
            with code.count(start, stop, hint="vector") as slot:
                partial = code.load(element(self.tables, 0, slot))
                if self.tactic.exclusive and not reduction.keyed:
                    reduction.commit(code, slot, partial, atomically=False)
                else:
                    with code.when(reduction.changes(partial)):
                        reduction.commit(code, slot, partial, atomically=not self.tactic.exclusive)
        return self._program("merge", code)


class Buckets(Sink):
    """Each thread appends updates to one bucket for each range of slots.

    A full bucket is applied under its range's lock. What is left at the end is applied by one owner for each range.
    """

    def __init__(self, reduction: Reduction, tactic: Tactic) -> None:
        super().__init__(reduction, tactic)
        self.words = 1 if reduction.dtype.bits <= 32 else 2
        self.entries = Array("entries", UINT64, 3)  # thread, bucket, word
        self.filled = Array("filled", INT64, 2)  # thread, bucket: words in use
        self.locks = Array("locks", INT32, 2)  # bucket, padding
        self.shift = Var("shift", INT64)
        self.scratch = (self.entries, self.filled, self.locks, self.shift)
        self.unaliased = (self.entries, self.filled)

    def update(self, code: Builder, slot: Expr, value: Expr) -> None:
        bucket = code.let(slot >> self.shift, "bucket")
        count = element(self.filled, THREAD, bucket)
        at = code.load(count)
        bits = to_bits(value).to(UINT64)
        words = [slot.to(UINT64) | bits << 32] if self.words == 1 else [slot.to(UINT64), bits]
        code.emit(s.Prefetch(element(self.entries, THREAD, bucket, at + 16), write=True))
        for k, word in enumerate(words):
            code.store(element(self.entries, THREAD, bucket, at + k), word)
        code.store(count, at + self.words)
        with code.when((at + self.words).eq(extent(self.entries, 2)), rare=True):
            lock = element(self.locks, bucket, 0)
            with code.loop() as locked, code.when(code.fetch(Op.LOAD, lock).eq(0)):
                code.leave(locked, code.fetch(Op.EXCHANGE, lock, const(1, INT32), order=Order.acquire).eq(0))
            self._stream(code, bucket, extent(self.entries, 2))
            self._apply(code, THREAD, bucket)
            code.atomic(Op.STORE, lock, const(0, INT32), order=Order.release)
            code.store(count, 0)

    def _stream(self, code: Builder, bucket: Expr, words: Expr) -> None:
        """Reads a range in order if most of its cache lines are about to be hit; that is far faster than at random."""
        line = 64 // self.reduction.target.dtype.size
        start = code.let(bucket << self.shift)
        lines = code.let((self.slots - start).apply("minimum", const(1) << self.shift) // line)
        if self.reduction.target.contiguous:
            with code.when(words >= lines * self.words), code.count(0, lines, hint="scalar") as k:
                super().prefetch(code, start + k * line)

    def _apply(self, code: Builder, thread: Expr, bucket: Expr) -> None:
        def word(entry: Expr, k: int = 0) -> Expr:
            return code.load(element(self.entries, thread, bucket, entry * self.words + k))

        def slot(word: Expr) -> Expr:
            return word.to(UINT32).to(INT64)

        count = code.let(code.load(element(self.filled, thread, bucket)) // self.words)
        with code.count(0, count, hint="scalar") as entry:
            super().prefetch(code, slot(word((entry + AHEAD).apply("minimum", count - 1))))
            first = word(entry)
            bits = (first >> 32 if self.words == 1 else word(entry, 1)).to(self.table.dtype.unsigned)
            self.reduction.commit(code, slot(first), from_bits(bits, self.table.dtype), not self.tactic.exclusive)

    def after(self) -> s.Program:
        """Its units are the buckets."""
        code, threads = Builder(), extent(self.filled, 0)
        with code.count(FIRST, LAST) as bucket:
            words = code.variable(0)
            with code.count(0, threads, hint="scalar") as thread:
                code.assign(words, words + code.load(element(self.filled, thread, bucket)))
            self._stream(code, bucket, words)
            with code.count(0, threads) as thread:
                self._apply(code, thread, bucket)
        return self._program("drain", code)


def make_sink(target: Array, op: Op, tactic: Tactic) -> Sink:
    kind = {Kind.PRIVATE: Tables, Kind.PARTITION: Buckets}.get(tactic.kind, Sink)
    return kind(Reduction(target, op, tactic.narrow), tactic)
