"""The stages that a combinable update passes through on a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager

from fetchadd._backends.gpu.passes.items import BLOCK, THREAD
from fetchadd._backends.gpu.passes.subgroups import SubGroup
from fetchadd._backends.gpu.passes.tactics import Tactic
from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder, element
from fetchadd._ir.expressions import Array, Expr, Memory, Position, Var, extent, extents, product, select
from fetchadd._ir.rewrite import find, rewrite, walk
from fetchadd._model.atomics import Op
from fetchadd._model.dtypes import INT64
from fetchadd._model.memory import Scope
from fetchadd._model.records import record
from fetchadd._passes.addresses import split_tuple
from fetchadd._passes.combining import Reduction
from fetchadd._passes.emulation import to_bits, without_atomicity
from fetchadd._targets.rules import Target

MOST_SITES = 8  # atomics that hold a run in registers
_NONE = -1
_CROWD = 4  # lanes on one address that repay a reduction across the sub-group
_MERGE_ROUNDS = 2
_DELAY = 64  # updates


@record()
class _Held:
    """An update that waits in registers."""

    slot: Var
    value: Var


class Sink:
    def __init__(self, reduction: Reduction, tactic: Tactic, target: Target, native_floats: bool, threads: int) -> None:
        self.reduction, self.tactic, self.target, self.threads = reduction, tactic, target, threads
        self.native_floats = native_floats
        self.slots = product(extents(reduction.target))
        self.bins = Array("bins", reduction.dtype, 1, True, Memory.LOCAL, (tactic.bins,))
        self.replicas = Var("replicas", INT64)
        self.copies = Array("copies", reduction.dtype, 2)
        self.scratch = (self.replicas, self.copies) if tactic.copies else (self.replicas,)
        self._slots = Array("slots", INT64, 1, True, Memory.PRIVATE, (_DELAY,))
        self._values = Array("values", reduction.dtype, 1, True, Memory.PRIVATE, (_DELAY,))
        self._waiting = Var("waiting", INT64)
        self._runs: list[_Held] = []
        self._ended: list[_Held] = []  # runs that wait for the sub-group to be together

    def redirect(self, code: Builder, body: s.Body) -> s.Body:
        """Returns a work-item's new body, and adds to `code` what must come before all work-items."""
        reduction, stand_in = self.reduction, Array("updates", self.reduction.dtype, 1)
        if self.tactic.only_copies:
            body = rewrite(body, self._add_neighbours)
        body = reduction.redirect(body, stand_in)
        sites = [each for each in find(body, s.Atomic) if each.place.array is stand_in]
        repeated = set(walk(each for each in walk(body) if isinstance(each, s.For | s.Loop)))

        def registers(pool: list[_Held]) -> _Held:
            pool.append(_Held(code.variable(_NONE, "slot"), code.variable(reduction.identity, "held")))
            return pool[-1]

        stages = {}
        for site in sites:
            inner, slot, value = Builder(site.at), site.place.indices[0], site.operands[0]
            if not self.tactic.runs or len(sites) > MOST_SITES:
                self._deliver(inner, slot, value)
            else:
                run = registers(self._runs)
                with inner.when(run.slot.eq(slot)):
                    inner.assign(run.value, reduction.merge(run.value, value))
                with inner.otherwise():
                    if self.tactic.merge and site not in repeated:
                        _hold(inner, registers(self._ended), run.slot, run.value)
                    else:
                        self._release(inner, run)
                    _hold(inner, run, slot, value)
            stages[site.place] = inner.body
        if self.tactic.delayed:
            code.assign(self._waiting, 0)
        if self.tactic.bins:
            with self._shared_out(code, self.slots * self.replicas) as at:
                code.store(element(self.bins, at), reduction.identity)
            code.emit(s.Barrier())
        return rewrite(body, lambda each: stages.get(each.place) if isinstance(each, s.Atomic) else None)

    def _add_neighbours(self, atomic: s.Statement) -> s.Body | None:
        """An add of several values stays one in the copy, where it may be a packed instruction."""
        if not (isinstance(atomic, s.Atomic) and atomic.width > 1 and self.reduction.covers(atomic.place)):
            return None
        code = Builder(atomic.at)
        values = [code.let(self.reduction.encode(each)) for each in split_tuple(atomic) if isinstance(each, s.Atomic)]
        code.atomic(Op.ADD, self._in_copy(code.let(self.reduction.slot(atomic.place))), *values)
        return code.body

    def _in_copy(self, slot: Expr) -> s.Place:
        team = BLOCK * -(-self.threads // self.target._lanes) + THREAD // self.target._lanes
        return element(self.copies, team & extent(self.copies, 0) - 1, slot)

    def after_item(self, code: Builder) -> None:
        for ended in self._ended:
            self._merge(code, ended)
            self._release(code, ended)
            code.assign(ended.slot, _NONE)

    def finish(self, code: Builder) -> None:
        reduction = self.reduction
        for run in self._runs:
            if self.tactic.merge:
                self._merge(code, run)
            self._release(code, run)
        if self.tactic.delayed:
            self._catch_up(code)
        if self.tactic.bins:
            code.emit(s.Barrier())
            with self._shared_out(code, self.slots) as slot:
                total = code.variable(reduction.identity)
                with code.count(0, self.replicas, hint="scalar") as k:  # each lane starts in another bank
                    part = code.load(element(self.bins, slot * self.replicas + (k + slot & self.replicas - 1)))
                    code.assign(total, reduction.merge(total, part))
                with code.when(reduction.changes(total)):
                    self._publish(code, slot, total)

    @contextmanager
    def _shared_out(self, code: Builder, count: Expr) -> Iterator[Expr]:
        with code.count(0, (count + (self.threads - 1)) // self.threads, hint="scalar") as k:
            at = code.let(k * self.threads + THREAD)
            with code.when(at < count):
                yield at

    def _merge(self, code: Builder, held: _Held) -> None:
        """Where many lanes hold one lane's address, that lane takes over their values."""
        reduction, team = self.reduction, SubGroup(code, self.threads, self.target._lanes)
        waiting = code.variable(team.ballot(held.slot.ne(_NONE)), "waiting")
        with code.count(0, _MERGE_ROUNDS, hint="scalar"):
            leader = code.let(waiting.apply("trailing_zeros").to(INT64) & team.lanes - 1)
            same = code.let(held.slot.eq(team.shuffle(held.slot, leader)) & held.slot.ne(_NONE))
            crowd = team.ballot(same)
            code.assign(waiting, waiting & ~crowd)
            with code.aside() as steps:
                total = team.reduce(code.let(select(same, held.value, reduction.identity)), reduction.merge)
                with code.when(same):
                    _hold(code, held, select(team.lane.eq(leader), held.slot, _NONE), total)
            # Shuffles made of barriers must be reached by the whole group.
            code.emit(*((s.If(crowd.apply("popcount") >= _CROWD, tuple(steps)),) if self.target._shuffles else steps))

    def _release(self, code: Builder, held: _Held) -> None:
        with code.when(held.slot.ne(_NONE)):
            self._deliver(code, held.slot, held.value)

    def _deliver(self, code: Builder, slot: Expr, value: Expr) -> None:
        if self.tactic.bins:
            place = element(self.bins, slot * self.replicas + (THREAD & self.replicas - 1))
            self._accumulate(code, place, value, Scope.work_group, self.threads == 1 or self.tactic.own_bins)
        elif self.tactic.delayed:
            code.store(element(self._slots, self._waiting), slot)
            code.store(element(self._values, self._waiting), value)
            code.assign(self._waiting, self._waiting + 1)
            with code.when(self._waiting.eq(_DELAY)):
                self._catch_up(code)
        else:
            self._publish(code, slot, value)

    def _catch_up(self, code: Builder) -> None:
        """A CPU's atomic updates wait for each other, but its loads do not. Atomic ones are not optimised away."""
        with code.count(0, self._waiting, hint="scalar") as k:
            code.fetch(Op.LOAD, self.reduction.place(code.load(element(self._slots, k))))
        with code.count(0, self._waiting, hint="scalar") as k:
            self._commit(code, code.load(element(self._slots, k)), code.load(element(self._values, k)))
        code.assign(self._waiting, 0)

    def _publish(self, code: Builder, slot: Expr, value: Expr) -> None:
        if not self.tactic.copies:
            return self._commit(code, slot, value)
        return self._accumulate(code, self._in_copy(slot), value, Scope.device, self.tactic.owned)

    def _accumulate(self, code: Builder, place: s.Place, value: Expr, scope: Scope, alone: bool) -> None:
        update = s.Atomic(self.reduction.partial_op, place, (value,), scope=scope, at=code.at)
        code.emit(*(without_atomicity(update) if alone else (update,)))

    @property
    def compares_bits(self) -> bool:
        """Whether integer atomics spare the target's floats a retry loop."""
        return self.native_floats and self.reduction.keyed and not self.reduction.target.dtype.is_half

    def _commit(self, code: Builder, slot: Expr, partial: Expr) -> None:
        (self._compare_bits if self.compares_bits else self.reduction.commit)(code, slot, partial)

    def _compare_bits(self, code: Builder, slot: Expr, partial: Expr) -> None:
        """Floats that are not negative sort as signed integers, and the others backwards as unsigned ones."""
        reduction, place = self.reduction, self.reduction.place(slot)
        op, dtype = reduction.partial_op, reduction.target.dtype
        value, seen = code.let(reduction.decode(partial)), code.fetch(Op.LOAD, place)
        nan_wins = reduction.op is op
        with code.when(seen.ne(seen)):  # a NaN that was there from the start may have either sign
            if not nan_wins:
                reduction.commit(code, slot, partial)
        with (
            code.otherwise(),
            code.when(~(value < seen if op is Op.MAX else value > seen) & reduction.changes(partial)),
        ):
            with code.when(value.view(dtype.signed) >= 0):
                code.atomic(op, place, value.view(dtype.signed))
            with code.otherwise():
                code.atomic(Op.MIN if op is Op.MAX else Op.MAX, place, to_bits(value))

    def before(self) -> s.Program:
        """Its work-items are the elements of all copies."""
        place = s.Place(self.copies, (Position("global_id"),), flat=True)
        return s.Program("clear", (self.copies,), (s.Store(place, self.reduction.identity),))

    def after(self) -> s.Program:
        """Its work-items are the target's slots."""
        code, reduction, slot = Builder(), self.reduction, Position("global_id")
        total = code.variable(reduction.identity)
        with code.count(0, extent(self.copies, 0)) as row:
            code.assign(total, reduction.merge(total, code.load(element(self.copies, row, slot))))
        with code.when(reduction.changes(total)):
            self._commit(code, slot, total)
        return s.Program("merge", (reduction.target, self.copies), code.body)


def _hold(code: Builder, held: _Held, slot: Expr, value: Expr) -> None:
    code.assign(held.slot, slot)
    code.assign(held.value, value)
