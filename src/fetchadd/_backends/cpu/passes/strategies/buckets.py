"""Each thread appends its updates to one bucket for each range of slots.

A full bucket is applied under its range's lock. What is left at the end is applied by one owner for each range.
"""

from __future__ import annotations

from typing import Any

from fetchadd._backends.cpu.passes.costs import ARRANGING, STREAMED, UPDATE, Demand, Terms
from fetchadd._backends.cpu.passes.items import FIRST, LAST, THREAD
from fetchadd._backends.cpu.passes.strategies.base import Loops, Run, Sink, Step, Storage, at_run_time
from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder, element
from fetchadd._ir.expressions import Array, Expr, Var, const, extent
from fetchadd._model.atomics import Op
from fetchadd._model.dtypes import INT32, INT64, UINT32, UINT64
from fetchadd._model.memory import Order
from fetchadd._model.once import kept
from fetchadd._model.records import record
from fetchadd._passes.combining import Reduction
from fetchadd._passes.emulation import from_bits, to_bits

AHEAD = 24  # updates between a prefetch and its use
_SORTING = 4.5  # nanoseconds to append an update and read it back
_MOST_BUCKETS = 1024


@record(kw_only=True)
class Buckets(Sink):
    name = "partitioning"
    exclusive: bool
    ranges: int = at_run_time(0)  # the fewest
    entries: int = at_run_time(0)  # in all of one thread's buckets
    declined: str = at_run_time("")

    @classmethod
    def offer(cls, reduction: Reduction, demand: Demand, terms: Terms) -> Buckets | None:
        threads, target = terms.threads, demand.slots * reduction.target.dtype.size
        ranges = min(max(min(target // terms.machine.own_cache, 256), 4 * threads, 16), _MOST_BUCKETS // 2)
        entry = 8 if reduction.dtype.bits <= 32 else 16
        entries = int(min(terms.room // entry, demand.updates * 9 / 8) // threads)
        if not 0 < demand.slots < 1 << 32 or terms.room // entry // threads < 96 * ranges:
            return None
        # A range is read once for each time that a bucket of it fills, unless the updates are fewer than its lines.
        passes = max(demand.updates / (entries + 1) * (entries * threads < demand.updates), 1)
        misses = min(demand.misses(terms.machine, reduction.target.dtype.size), passes * target * STREAMED)
        # Where a few ranges take most of the updates, their locks let only so many threads work.
        crowded = 0.3 * (1 - demand.sample.cold) if demand.sample else min(ranges / demand.slots * 64, 1)
        applying = demand.updates * 2 * UPDATE * (crowded + (1 - crowded) / threads)
        why = "be too large" if target * (threads - 1) > terms.room else "take longer to clear and merge"
        return cls(
            reduction=reduction,
            exclusive=terms.exclusive,
            ranges=ranges,
            entries=entries,
            declined=f"private copies of {target / 2**20:,.1f} MiB for each of {threads} threads would {why}",
            cost=(demand.updates * _SORTING + misses) / threads + applying + 2 * ARRANGING,
        )

    def words(self) -> list[str]:
        return [f"updates are sorted into ranges, each applied by one thread at a time; {self.declined}"]

    @property
    def _words(self) -> int:
        return 1 if self.reduction.dtype.bits <= 32 else 2

    @kept
    def parameters(self) -> tuple[Array, Array, Array, Var]:
        return (
            Array("entries", UINT64, 3),  # thread, bucket, word
            Array("filled", INT64, 2),  # thread, bucket: words in use
            Array("locks", INT32, 2),  # bucket, padding
            Var("shift", INT64),  # from a slot to its bucket
        )

    def _layout(self, run: Run) -> tuple[int, int]:
        """The shift, and the number of buckets."""
        slots = self.reduction.count(run.shape(self.reduction.target))
        shift = max((slots // self.ranges).bit_length() - 1, 6)
        return shift, (slots - 1 >> shift) + 1

    def fits(self, run: Run) -> bool:
        return 0 < self.reduction.count(run.shape(self.reduction.target)) < 1 << 32

    def arguments(self, run: Run, storage: Storage) -> list[Any]:
        (shift, buckets), threads = self._layout(run), run.main.threads
        length = max(self.entries // buckets // 16 * 16 - 8, 24)  # so that buckets start in different cache sets
        entries = storage.scratch((threads, buckets, length * self._words), UINT64)
        filled, locks = (
            storage.scratch((threads, buckets + -buckets % 16 + 16), INT64),
            storage.scratch((buckets, 32), INT32),
        )
        filled.fill(0)
        locks.fill(0)
        return [entries, filled, locks, shift]

    def update(self, code: Builder, slot: Expr, value: Expr, shift: Expr | None = None) -> None:
        entries, filled, locks, bits_in_range = self.parameters
        bucket = code.let(slot >> bits_in_range, "bucket")
        count = element(filled, THREAD, bucket)
        at = code.load(count)
        bits = to_bits(value).to(UINT64)
        words = [slot.to(UINT64) | bits << 32] if self._words == 1 else [slot.to(UINT64), bits]
        code.emit(s.Prefetch(element(entries, THREAD, bucket, at + 16), write=True))
        for k, word in enumerate(words):
            code.store(element(entries, THREAD, bucket, at + k), word)
        code.store(count, at + self._words)
        with code.when((at + self._words).eq(extent(entries, 2)), rare=True):
            lock = element(locks, bucket, 0)
            with code.loop() as locked:
                with code.when(code.fetch(Op.LOAD, lock).eq(0)):
                    code.leave(locked, code.fetch(Op.EXCHANGE, lock, const(1, INT32), order=Order.acquire).eq(0))
                code.emit(s.Pause())
            self._stream(code, bucket, extent(entries, 2))
            self._apply(code, THREAD, bucket)
            code.atomic(Op.STORE, lock, const(0, INT32), order=Order.release)
            code.store(count, 0)

    def _stream(self, code: Builder, bucket: Expr, words: Expr) -> None:
        """Reads a range in order if most of its cache lines are about to be hit; that is far faster than at random."""
        line, shift = 64 // self.reduction.target.dtype.size, self.parameters[3]
        start = code.let(bucket << shift)
        lines = code.let((self.reduction.slots - start).apply("minimum", const(1) << shift) // line)
        if self.reduction.is_flat:
            with code.when(words >= lines * self._words), code.count(0, lines, hint="scalar") as k:
                self.prefetch(code, start + k * line)

    def _apply(self, code: Builder, thread: Expr, bucket: Expr) -> None:
        entries, filled, _, _ = self.parameters

        def word(entry: Expr, k: int = 0) -> Expr:
            return code.load(element(entries, thread, bucket, entry * self._words + k))

        def slot(word: Expr) -> Expr:
            return word.to(UINT32).to(INT64)

        count = code.let(code.load(element(filled, thread, bucket)) // self._words)
        with code.count(0, count, hint="scalar") as entry:
            self.prefetch(code, slot(word((entry + AHEAD).apply("minimum", count - 1))))
            first = word(entry)
            bits = (first >> 32 if self._words == 1 else word(entry, 1)).to(self.table.dtype.unsigned)
            self.reduction.commit(code, slot(first), from_bits(bits, self.table.dtype), not self.exclusive)

    def phases(self, body: s.Body, loops: Loops) -> tuple[list[s.Body], list[s.Body]]:
        """The units of the last phase are the buckets."""
        code, filled = Builder(), self.parameters[1]
        with code.count(FIRST, LAST, hint="scalar") as bucket:
            words = code.variable(0)
            with code.count(0, extent(filled, 0), hint="scalar") as thread:
                code.assign(words, words + code.load(element(filled, thread, bucket)))
            self._stream(code, bucket, words)
            with code.count(0, extent(filled, 0), hint="scalar") as thread:
                self._apply(code, thread, bucket)
        return [], [code.body]

    def steps(self, run: Run) -> tuple[list[Step], list[Step]]:
        return [], [Step(self._layout(run)[1], 1, run.main.threads)]
