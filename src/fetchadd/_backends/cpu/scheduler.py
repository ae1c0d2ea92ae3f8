"""Chooses a launch's threads and strategies together, by cost. One thread with no atomics is always a candidate."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from fetchadd._backends.cpu import scratch
from fetchadd._backends.cpu.passes.costs import INSTRUCTION, PREPARING, WAKING, Cores, Demand, Sample, Terms
from fetchadd._backends.cpu.passes.rows import prefetches
from fetchadd._backends.cpu.passes.strategies.atomics import Atomics
from fetchadd._backends.cpu.passes.strategies.base import Sink, Strategy
from fetchadd._backends.cpu.passes.strategies.buckets import Buckets
from fetchadd._backends.cpu.passes.strategies.direct import Direct, InOrder, Unrounded
from fetchadd._backends.cpu.passes.strategies.ordered import Ordered
from fetchadd._backends.cpu.passes.strategies.owners import Owners
from fetchadd._backends.cpu.passes.strategies.reservations import Reservations, counting
from fetchadd._backends.cpu.passes.strategies.tables import Tables
from fetchadd._backends.cpu.passes.variant import Effort, Variant, along_row
from fetchadd._backends.specialization import Specialization
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Array, Expr, Memory, Var
from fetchadd._ir.rewrite import accesses, contains, definitions, find, inline, nodes, size
from fetchadd._model.atomics import Op
from fetchadd._model.dtypes import INT64
from fetchadd._model.grid import Grid, Shape
from fetchadd._model.memory import Order, Scope
from fetchadd._model.records import record
from fetchadd._passes.combining import Reduction, combinable_columns
from fetchadd._passes.ranges import SETTLING, Guess
from fetchadd._passes.row_keys import keyed, row_key

SMALL_WORK = 12_000  # instructions, a few µs: below this, compiling is all of the time, and one variant serves
_TOLERATED_WASTE = 1.7  # times the least time of all cores together; beyond it, more threads count as slower
_SHORT_ROW = 32  # work-items, too few for vector lanes or batches
_LONGEST_ROW = 4096
_WORTH_SAMPLING = 4e6  # nanoseconds
_ENOUGH_TO_SAMPLE = 1 << 15  # work-items


class Facts(NamedTuple):
    """What a schedule is made from. It serves launches of similar sizes too, so these can only ground guesses."""

    grid: Grid
    shapes: Mapping[Array, Shape]
    guess: Guess
    overlaps: Mapping[Array, str]
    exclusive: bool  # no other launch or process touches the arrays that have atomics
    machine: Cores
    slowness: float | None = None  # the time that earlier launches took over what was guessed, if that was unsure
    repeats: bool = False  # launch after launch has the very same sizes


@record()
class CpuSchedule:
    variant: Variant
    threads: int
    time: float  # nanoseconds
    notes: Mapping[Array, str]  # why the updates of an array are not combined
    wants_sample: bool = False


@record()
class Target:
    """An array that has atomics, or a column of it. Its reduction's operation is a load if nothing may be combined."""

    reduction: Reduction
    atomics: tuple[s.Atomic | s.Update, ...]

    @property
    def array(self) -> Array:
        return self.reduction.target

    @property
    def combines(self) -> bool:
        return self.reduction.op is not Op.LOAD

    def must_widen(self, facts: Facts) -> bool:
        """Whether only the strategies that sum in a wider type will do."""
        return self.reduction.stalls and self.array not in facts.overlaps


def _is_loaded(body: s.Body, index: Expr) -> bool:
    formula, loaded = inline(index, definitions(body)), {each.result for each in find(body, s.Load)}
    return formula is not None and not loaded.isdisjoint(nodes(formula))


class Scheduler:
    def __init__(self, kernel: Specialization) -> None:
        self.kernel, self.body = kernel, kernel.program.body
        atomics = [each for each in accesses(self.body) if isinstance(each, s.Atomic | s.Update)]
        self.relaxed = not (kernel.may_wait or find(self.body, s.Fence)) and all(
            each.order is getattr(each, "failure_order", each.order) is Order.relaxed for each in atomics
        )
        self.proof = kernel.ranges.prove(None, {}, {})
        self.targets: list[Target] = []
        operations, obstacles = combinable_columns(kernel.program) if kernel.options.privatize else ({}, {})
        for array in dict.fromkeys(each.place.array for each in atomics if each.place.array.memory is Memory.GLOBAL):
            parts = [Reduction(array, kernel.operations.get(array, Op.LOAD))]
            if array not in kernel.operations and any(owner is array for owner, _ in operations):
                columns = (column for owner, column in (*operations, *obstacles) if owner is array)
                parts = [Reduction(array, operations.get((array, k), Op.LOAD), column=k) for k in columns]
            self.targets += [Target(part, tuple(e for e in atomics if part.covers(e.place))) for part in parts]
        # What another process may see, or a kernel may wait on, keeps its atomic instructions.
        self.pinned = {
            each.place.array
            for each in atomics
            if each.scope is Scope.system or kernel.may_wait or not kernel.options.privatize
        }
        # Rows that are picked by a loaded index lie apart in any order of the work-items.
        rows = [each.place.indices[0] for each in find(self.body, s.Load) if each.place.array.ndim > 1]
        self.streams = not rows or not all(_is_loaded(self.body, each) for each in rows)
        is_keyed = kernel.program.in_order and self.relaxed and kernel.options.privatize and not kernel.uses_groups
        self.keyed = keyed(kernel.program, kernel.operations) if is_keyed else None
        self._row_bodies: dict[int, s.Body] = {}

    def _along_rows(self, rank: int) -> s.Body:
        if rank not in self._row_bodies:
            self._row_bodies[rank] = along_row(self.body, rank, Var("column", INT64))
        return self._row_bodies[rank]

    @cache  # noqa: B019
    def _goes_along_rows(self, rank: int, rows: bool) -> bool:
        """Tells whether it goes along rows that the data picks, which are worth fetching ahead."""
        hints = prefetches(self._along_rows(rank) if rows else self.body) if size(self.body) < 200 else None
        return hints is not None and (not rows or contains(hints, s.Load))

    @cache  # noqa: B019
    def _has_key(self, array: Array, rank: int, rows: bool) -> bool:
        return row_key(self._along_rows(rank) if rows else self.body, [array]) is not None

    @cache  # noqa: B019
    def _counting_share(self, array: Array) -> float | None:
        part = counting(self.body, array)
        return None if part is None else size(part) / size(self.body)

    def schedule(self, facts: Facts, samples: Mapping[Target, Sample] | None = None) -> CpuSchedule:
        grid, guess, machine = facts.grid, facts.guess, facts.machine
        counts = tuple(a // b for a, b in zip(grid.size, grid.group, strict=True)) if grid.group else grid.size
        rank, notes = len(counts), dict(self.kernel.obstacles)
        notes |= {array: f"the array overlaps {other}" for array, other in facts.overlaps.items()}
        if guess.work * grid.total < SMALL_WORK and not guess.open_ended:
            terms = Terms(machine, 1, grid.total, facts.exclusive, 0)
            plain = tuple(self._plainest(target, facts, terms) for target in self.targets)
            return CpuSchedule(Variant(rank, grid.group, plain), 1, guess.work * grid.total * INSTRUCTION, notes)

        free = self.relaxed and not (facts.overlaps or self.kernel.program.in_order)
        divisible = grid.total >= 64 * counts[-1] or guess.work * grid.total * INSTRUCTION < PREPARING
        rows = rank > 1 and not grid.group and counts[-1] <= _LONGEST_ROW and divisible
        rows = rows and (counts[-1] < _SHORT_ROW or (free and self._goes_along_rows(rank, True)))
        items = math.prod(counts) // (counts[-1] if rows else 1)
        job = _Job(self, facts, items, rows, free, samples or {})
        most = min(machine.threads, items)
        options = [option for threads in {max(most >> k, 1) for k in range(11)} for option in job.options(threads)]
        most = max(threads for _, threads, _ in options)
        if guess.open_ended and facts.slowness is None:  # it may be very long, which the launch itself will show
            options = [option for option in options if option[1] == most]
        # Cores share their memory and may have other work, so a schedule that wastes theirs must be much faster.
        budget = _TOLERATED_WASTE * min(time * threads for time, threads, _ in options if threads >= min(most, 2))
        time, threads, strategies = min(options, key=lambda o: (o[0] * max(o[0] * o[1] / budget, 1), o[1]))

        largest = max((math.prod(facts.shapes[t.array]) * t.array.dtype.size for t in self.targets), default=0)
        loops = enumerate(find(self.body, s.For) if grid.group else ())
        # Along the launch's rows, the code itself sees whether the target is large, so one variant serves both.
        fetches = (
            free and not grid.group and (rows or largest > machine.own_cache) and self._goes_along_rows(rank, rows)
        )
        if rows:
            strategies = tuple(replace(e, fetches_ahead=False) if isinstance(e, Sink) else e for e in strategies)
        variant = Variant(
            rank,
            grid.group,
            strategies,
            Effort.FULL if free or any(isinstance(each, Ordered) for each in strategies) else Effort.IN_ORDER,
            rows,
            fetches_rows=machine.own_cache * fetches,
            wide=any(math.prod(facts.shapes[t.array]) << t.array.ndim >= 1 << 32 for t in self.targets),
            short_loops=tuple(at for at, loop in loops if guess.trips.get(loop.counter, 4) < 4),
        )
        uncertain = largest > machine.own_cache // 2 and most > 1 and not (rows or grid.group)
        worth_sampling = uncertain and time > _WORTH_SAMPLING and items >= _ENOUGH_TO_SAMPLE
        return CpuSchedule(variant, threads, time, notes, bool(samples) or worth_sampling)

    def _plainest(self, target: Target, facts: Facts, terms: Terms) -> Strategy:
        array, column = target.array, target.reduction.column
        if target.must_widen(facts):
            return Unrounded(reduction=target.reduction, exclusive=terms.exclusive)
        return (InOrder if terms.exclusive and array not in self.pinned else Atomics)(array=array, column=column)


class _Job:
    """The costs of one launch."""

    def __init__(
        self, scheduler: Scheduler, facts: Facts, items: int, rows: bool, free: bool, samples: Mapping[Target, Sample]
    ) -> None:
        self.scheduler, self.facts, self.items, self.rows, self.free = scheduler, facts, items, rows, free
        self.ease = max(8 / facts.grid.size[-1], 0.25) if rows and facts.grid.size[-1] > 8 else 1
        self.work = facts.guess.work * facts.grid.total * (facts.slowness or 1) * INSTRUCTION * self.ease
        self.demands = {target: self._demand(target, samples.get(target)) for target in scheduler.targets}
        targets = sum(demand.slots * target.array.dtype.size for target, demand in self.demands.items())
        self.room = min(max(scratch.LIMIT, targets), 256 << 20)

    def _demand(self, target: Target, sample: Sample | None) -> Demand:
        facts, line = self.facts, 64 / target.array.dtype.size
        slots, updates, touches, locked = target.reduction.count(facts.shapes[target.array]), 0.0, 0.0, 0.0
        for atomic in target.atomics:
            count, op = (
                facts.guess.updates[atomic] * facts.grid.total * min(facts.slowness or 1, 1),
                getattr(atomic, "op", None),
            )
            run = facts.guess.runs.get(atomic) or (facts.grid.size[-1] if self.rows else getattr(atomic, "width", 1))
            updates += count
            touches += count * min(1 / max(run, 1) + 1 / line, 1)
            # Of n values in no order, about 1 + log(n) set a new record.
            records = min(slots / (count + 1) * (1 + math.log1p(count / (slots + 1))), 1)
            locked += count * (0 if op in (Op.LOAD, Op.STORE) else max(records, 0.15) if op in SETTLING else 1)
        return Demand(slots, updates, touches, locked, sample, self.ease, self.scheduler.streams)

    def options(self, threads: int) -> Iterator[tuple[float, int, tuple[Strategy, ...]]]:
        """Each has its time, its threads and its strategies."""
        facts, scheduler = self.facts, self.scheduler
        room = self.room // max(sum(target.combines for target in self.demands), 1)
        terms, ordered, delay = Terms(facts.machine, threads, self.items, facts.exclusive, room), None, 0.0
        if scheduler.keyed and len(facts.grid.size) == 1 and not facts.overlaps:
            ordered = Ordered.offer(scheduler.keyed, scheduler.kernel.program.reducer, facts.shapes, terms)
            delay = Ordered.cost_without(scheduler.keyed, facts.shapes, terms)
        if scheduler.kernel.program.in_order and not ordered:
            threads, terms = 1, terms._replace(threads=1)
        base = self.work / threads + (WAKING + PREPARING * (not facts.repeats) + 500 * threads) * (threads > 1)
        offers = {target: sorted(self._offers(target, terms), key=lambda each: each.cost) for target in self.demands}
        if not all(offers.values()):
            return
        best = tuple(map(self._explained, offers.values()))
        chosen: tuple[Strategy, ...]
        if ordered:
            chosen = (ordered, *(next(e for e in each if not e.in_parts) for each in offers.values()))
            yield base + sum(each.cost for each in chosen), threads, chosen
        if threads == 1 or not ordered:
            yield base + delay + sum(each.cost for each in best), threads, best
        if threads == 1 or not self.free or facts.grid.group or scheduler.kernel.options.plain_errors:
            return
        unowned = scheduler.pinned | {target.array for target in self.demands if target.must_widen(facts)}
        for array in dict.fromkeys(target.array for target in self.demands if target.array not in unowned):
            parts = [demand for target, demand in self.demands.items() if target.array is array]
            whole = parts[0]._replace(
                slots=math.prod(facts.shapes[array]),
                updates=sum(each.updates for each in parts),
                touches=sum(each.touches for each in parts),
            )
            owners = array.ndim and Owners.offer(array, facts.shapes[array][0], whole, terms._replace(room=room // 2))
            if owners and scheduler._has_key(array, len(facts.grid.size), self.rows):
                others = (next(e for e in offers[t] if not e.in_parts) for t in offers if t.array is not array)
                # Nothing is known of the time that an open-ended item takes.
                longest = 256 if facts.guess.open_ended else max(int(2e7 * self.items / (self.work + 1)), 16)
                chosen = (replace(owners, longest=longest), *others)
                yield base + sum(each.cost for each in chosen), threads, chosen

    def _explained(self, offers: list[Strategy]) -> Strategy:
        best = offers[0]
        if isinstance(best, Atomics) and len(offers) > 1:
            return replace(best, declined=(f"{offers[1].name} would cost more for so few updates",))
        return best

    def _offers(self, target: Target, terms: Terms) -> Iterator[Strategy]:
        scheduler, facts, array, demand = self.scheduler, self.facts, target.array, self.demands[target]
        pinned, reduction = array in scheduler.pinned, target.reduction
        if target.must_widen(facts):
            yield from filter(None, (kind.offer(reduction, demand, terms) for kind in (Unrounded, Tables)))
            return
        looks_first = scheduler.relaxed and scheduler.kernel.options.privatize
        yield Atomics.offer(array, reduction.column, demand, terms, looks_first)
        offers: list[Strategy | None] = []
        if target.combines and array not in facts.overlaps:
            # A class of sizes spans a factor of two on each axis.
            narrow = scheduler.proof.fits_32_bits(array, reduction.op, facts.grid.total << len(facts.grid.size))
            reduction, windows = replace(reduction, narrow=narrow), Tables.windows_for(demand, terms.threads)
            offers += [kind.offer(reduction, demand, terms) for kind in (Direct, Tables, Buckets)]
            offers.append(None if windows is None else Tables.offer(reduction, demand, terms, windows))
        elif self.free and not (pinned or facts.grid.group) and reduction.column is None and terms.threads > 1:
            if (share := scheduler._counting_share(array)) is not None:
                offers.append(Reservations.offer(array, demand, terms, share * self.work))
        if not pinned:
            offers.append(InOrder.offer(array, reduction.column, demand, terms))
        yield from filter(None, offers)
