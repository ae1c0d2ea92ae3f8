"""The programs for a loop that has state. Each work-item takes a chunk of neighbouring rounds, in order.

A chunk leaves its state in one row of a table, and `merging` joins the rows in order. If counters are read on the
way, `counting` first finds each chunk's steps, and `scanning` turns those into the values at each chunk's start.
A GPU has too many rows for one work-item. There `folding`, `summing` and `spreading` go between a table and a shorter
one above it, in which each row stands for several.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder, element
from fetchadd._ir.expressions import FALSE, TRUE, Apply, Array, Expr, Position, Var, const, extent, select
from fetchadd._ir.rewrite import accesses, assigned, renamed, rewrite, substitute
from fetchadd._model.atomics import Op
from fetchadd._model.dtypes import BOOL, INT64, UINT64
from fetchadd._passes.dead_code import remove_dead_code
from fetchadd._passes.emulation import FUNCTIONS, from_bits, to_bits, unshare
from fetchadd._passes.loops.selections import Selection
from fetchadd._passes.loops.state import State
from fetchadd._passes.loops.verdict import Verdict

_REGROUPED = {Op.ADD: "sum", Op.SUB: "difference", Op.MUL: "product"}  # which lets floats go in vectors


class Chunks:
    """All of its programs take the loop's parameters, and then these:

    the table, the first round, the rounds in a chunk, the round after the last, the rows between two chunks' cursors,
    an array for each exact sum, and a table with rows for each array of cursors.
    The table's last column is 0 in its first row unless the places that the counters hand out may meet.
    """

    def __init__(self, state: State, verdict: Verdict, is_exact: bool) -> None:
        self.state, self.verdict = state, verdict
        self.table, self.round = Array("<chunks>", UINT64, 2), Var("round", INT64)
        self.above = Array("<above>", UINT64, 2)
        self.first, self.length, self.stop, self.spacing = (
            Var(each, INT64) for each in ("first", "length", "stop", "gap")
        )
        summed = [cell for cell, op in state.totals.items() if is_exact and op is Op.ADD and cell.dtype.is_float]
        self.sums = {cell: Array(cell.name, cell.dtype, 1) for cell in summed}
        self.cursors = {array: Array(array.name, array.dtype, 2) for array in verdict.cursors}
        self.values = {cell: Var(cell.name, cell.dtype) for cell in state.variables}
        # A lone minimum needs none, since a chunk that changed nothing offers the value at the start.
        flagged = [each.cells[0] for each in state.selections if len(each.cells) > 1 or each.forgetful]
        self.changed = {cell: Var("changed", BOOL) for cell in (*state.latest, *flagged)}
        self.forgot = {each.forgetful: Var("forgot", BOOL) for each in state.selections if each.forgetful}
        # As in `found = found or c`. With the test taken to pass, it is a plain reduction, which runs in vectors.
        lone = (each for each in state.selections if len(each.cells) == 1 and each.test.op == "held")
        self.latches = {each.cells[0]: each.holds for each in lone if each.cells[0].dtype is BOOL}
        self._flags = [*self.changed.values(), *self.forgot.values()]
        self.columns = [*self.values.values(), *self._flags]
        self.width = len(self.columns) + 1

    def _program(self, code: Builder, *more: Array) -> s.Program:
        own: list[Array | Var] = [self.table, self.first, self.length, self.stop, self.spacing]
        own += (*self.sums.values(), *self.cursors.values(), *more)
        program = self.verdict.program
        return replace(program, parameters=(*program.parameters, *own), body=remove_dead_code(code.body))

    def _begin(self) -> Builder:
        """Starts a program, with each cell's value from before the loop."""
        code, before = Builder(self.state.nest.loop.at), self.state.nest.before
        starts = (s.Assign(self.values[cell], variable) for cell, variable in self.state.variables.items())
        code.emit(*renamed((*before, *starts), assigned(before)))
        return code

    def _load(self, code: Builder, row: Expr, variable: Var, table: Array | None = None) -> Expr:
        bits = code.load(element(table or self.table, row, self.columns.index(variable)))
        return code.let(from_bits(bits.to(variable.dtype.unsigned), variable.dtype))

    def _store(self, code: Builder, row: Expr, variable: Var, table: Array | None = None) -> None:
        place = element(table or self.table, row, self.columns.index(variable))
        code.store(place, code.let(to_bits(variable).to(UINT64)))

    def _run_chunk(self, code: Builder, body: s.Body) -> None:
        chunk = Position("global_id")
        start, row = code.let(self.first + chunk * self.length), code.let(chunk * self.spacing)
        body = rewrite(body, lambda each: self._in_variables(each, row) if isinstance(each, s.Access) else None)
        body = substitute(body, lambda node: self.round if isinstance(node, Position) else None)
        code.emit(s.For(self.round, start, code.let(self.stop.apply("minimum", start + self.length)), body, at=code.at))

    def _in_variables(self, access: s.Access, row: Expr) -> s.Body | None:
        array, code = access.place.array, Builder(access.at)
        if array in self.cursors:
            place = s.Place(self.cursors[array], (row, *access.place.indices), (None, *access.place.guards))
            return unshare((replace(access, place=place),), lambda each: True)
        if array in self.sums:
            return (replace(access, place=element(self.sums[array], 0)),)
        if (variable := self.values.get(array)) is None:
            return None
        if isinstance(access, s.Load):
            code.assign(access.result, const(self.latches[array], BOOL) if array in self.latches else variable)
        elif isinstance(access, s.Store) and array in self.latches:
            code.assign(variable, variable & access.value if self.latches[array] else variable | access.value)
        elif isinstance(access, s.Store):
            code.assign(variable, access.value)
            if array in self.changed:
                code.assign(self.changed[array], TRUE)
            if array in self.forgot:
                code.assign(self.forgot[array], self.forgot[array] | variable.ne(variable))
        elif isinstance(access, s.Atomic):
            functions = FUNCTIONS | _REGROUPED if variable.dtype.is_float else FUNCTIONS
            code.assign(variable, variable.apply(functions[access.op], access.operands[0]))
        return code.body

    def _start_afresh(self, code: Builder, ops: Mapping[Array, Op]) -> None:
        """The other operations change nothing if a value is taken in twice."""
        for cell, op in ops.items():
            if op in (Op.ADD, Op.XOR, Op.MUL):
                code.assign(self.values[cell], 1 if op is Op.MUL else -0.0 if cell.dtype.is_float else 0)

    def counting(self) -> s.Program:
        code, chunk = self._begin(), Position("global_id")
        self._start_afresh(code, self.state.running)
        for table in self.cursors.values():
            with code.count(0, extent(table, 1)) as k:
                code.store(element(table, chunk * self.spacing, k), 0)
        self._run_chunk(code, self.verdict.counting or ())
        for cell in self.state.running:
            self._store(code, chunk, self.values[cell])
        return self._program(code)

    def scanning(self) -> s.Program:
        code, rows = self._begin(), extent(self.table, 0)
        may_meet = code.variable(FALSE, "may_meet")
        for cell, op in self.state.running.items():
            value = self.values[cell]
            start = code.variable(value)
            with code.count(0, rows, hint="scalar") as row:
                self._scan_row(code, row, value, op)
            self._test_places(code, may_meet, cell, start, value, code.variable(const(INT64.limits[0])))
        for array, table in self.cursors.items():
            reached = code.variable(const(INT64.limits[0]))
            with code.count(0, extent(array, 0), hint="scalar") as k:
                value = code.variable(start := code.load(element(array, k)))
                with code.count(0, rows, hint="scalar") as row:
                    steps = code.load(place := element(table, code.let(row * self.spacing), k))
                    code.store(place, value)
                    code.assign(value, value + steps)
                self._test_places(code, may_meet, array, start, value, reached)
        code.store(element(self.table, 0, self.width - 1), may_meet.to(UINT64))
        return self._program(code)

    def _scan_row(self, code: Builder, row: Expr, value: Var, op: Op) -> None:
        steps = self._load(code, row, value)
        self._store(code, row, value)
        code.assign(value, value.apply(FUNCTIONS[op], steps))

    @contextmanager
    def _rows_below(self, code: Builder) -> Iterator[Expr]:
        """Loops over the rows that this work-item's row above stands for. Their number is given as a chunk's length."""
        start = code.let(Position("global_id") * self.length)
        with code.count(
            start, code.let(extent(self.table, 0).apply("minimum", start + self.length)), hint="scalar"
        ) as row:
            yield row

    def summing(self) -> s.Program:
        """Adds up the steps, into the table above."""
        code = self._begin()
        self._start_afresh(code, self.state.running)
        for cell, op in self.state.running.items():
            value = self.values[cell]
            with self._rows_below(code) as row:
                code.assign(value, value.apply(FUNCTIONS[op], self._load(code, row, value)))
            self._store(code, Position("global_id"), value, self.above)
        return self._program(code, self.above)

    def spreading(self) -> s.Program:
        """Scans the steps, from the starts in the table above."""
        code = self._begin()
        for cell, op in self.state.running.items():
            code.assign(value := self.values[cell], self._load(code, Position("global_id"), value, self.above))
            with self._rows_below(code) as row:
                self._scan_row(code, row, value, op)
        return self._program(code, self.above)

    def _test_places(self, code: Builder, may_meet: Var, counter: Array, start: Expr, end: Expr, reached: Var) -> None:
        """Notes places that count from the end, or lie below those that the counter before has `reached`."""
        if not (windows := [each for each in self.verdict.windows if each.counter is counter]):
            return
        low, high = (code.variable(each.to(INT64)) for each in (start, end)[:: windows[0].direction])
        shares: Expr = FALSE
        for each in windows:  # negative indices pick the same row and counter only if there are as many of each
            shares |= extent(*each.rows).ne(extent(counter, 0)) if each.rows else TRUE
        is_wrong = (high < low) | (shares & (low < reached)) | (low + min(each.shift for each in windows) < 0)
        code.assign(may_meet, may_meet | (low.ne(high) & is_wrong))
        code.assign(reached, select(low.eq(high), reached, high))

    def main(self) -> s.Program:
        code, chunk = self._begin(), Position("global_id")
        for cell, array in self.sums.items():
            with code.when((self.first | chunk).eq(0)):
                code.atomic(Op.ADD, element(array, 0), self.values[cell])
        self._start_chunk(code)
        self._resume(code)
        self._run_chunk(code, self.verdict.program.body)
        for variable in self.columns:
            self._store(code, chunk, variable)
        return self._program(code)

    def listing(self, body: s.Body) -> s.Program:
        """Runs a part of each round, with the running values that it has in the loop, and leaves the table alone."""
        self._resume(code := self._begin())
        self._run_chunk(code, body)
        return self._program(code)

    def _resume(self, code: Builder) -> None:
        for cell in self.state.running:
            code.assign(self.values[cell], self._load(code, Position("global_id"), self.values[cell]))

    def _start_chunk(self, code: Builder) -> None:
        self._start_afresh(code, self.state.totals)
        for cell in self.forgot:
            code.assign(self.values[cell], math.nan)
        for flag in self._flags:
            code.assign(flag, FALSE)

    def _take_in(self, code: Builder, row: Expr) -> None:
        """Joins a row to the state so far."""
        state, found = self.state, {each: self._load(code, row, each) for each in self.columns}
        offered = {cell: found[value] for cell, value in self.values.items()}
        for cell, op in state.totals.items():
            code.assign(self.values[cell], self.values[cell].apply(FUNCTIONS[op], offered[cell]))
        for cell in state.running:
            code.assign(self.values[cell], offered[cell])
        choices: list[tuple[tuple[Array, ...], Expr]] = [((cell,), found[self.changed[cell]]) for cell in state.latest]
        choices += [(each.cells, self._wins(each, offered, found.__getitem__)) for each in state.selections]
        for cells, wins in choices:
            with code.when(code.let(wins)):
                code.emit(*(s.Assign(self.values[cell], offered[cell]) for cell in cells))
        for flag in self._flags:
            code.assign(flag, flag | found[flag])

    def folding(self) -> s.Program:
        """Leaves in the table above what one chunk would, had it run the rounds of several."""
        self._start_chunk(code := self._begin())
        with self._rows_below(code) as row:
            self._take_in(code, row)
        for variable in self.columns:
            self._store(code, Position("global_id"), variable, self.above)
        return self._program(code, self.above)

    def merging(self) -> s.Program:
        code, state, rows = self._begin(), self.state, extent(self.table, 0)
        code.emit(*(s.Assign(flag, FALSE) for flag in self._flags))
        with code.count(0, rows, hint="scalar") as row:
            self._take_in(code, row)
        for cell, array in self.sums.items():
            code.assign(self.values[cell], code.load(element(array, 0)))
        for array, table in self.cursors.items():
            with code.count(0, extent(array, 0)) as k:
                code.store(element(array, k), code.load(element(table, (rows - 1) * self.spacing, k)))
        code.emit(*state.nest.before, *(s.Assign(state.variables[cell], e) for cell, e in self.values.items()))
        code.emit(*state.nest.after)
        return self._program(code)

    def _wins(self, selection: Selection, offered: Mapping[Array, Expr], found: Callable[[Var], Expr]) -> Expr:
        wins = selection.test.spelt(self.values, offered)
        wins = wins if selection.holds else ~wins
        if selection.forgetful:
            wins |= found(self.forgot[selection.forgetful])
        return wins & found(self.changed[first]) if (first := selection.cells[0]) in self.changed else wins


def as_terms(state: State, program: s.Program) -> s.Program | None:
    """For a gradient: the round that adds its terms straight to the results, if sums are all that has one."""
    results = {e.value: e.place for e in state.nest.after if isinstance(e, s.Store)}
    uses = [each for each in accesses(program.body) if each.place.array in state.variables]
    others = [each for each in accesses(state.nest.after) if each.place.array.dtype.is_float]
    known = {*state.variables.values()}
    if any(isinstance(each, s.Load) for each in (*uses, *accesses(state.nest.before))):
        return None
    if any(not isinstance(each, s.Store) or each not in state.nest.after or each.value not in known for each in others):
        return None
    changes: dict[s.Statement, s.Body] = {}
    for each in uses:
        cell, changes[each] = each.place.array, ()
        is_constant = isinstance(each, s.Store) and not isinstance(each.value, Var | Apply)
        if cell.dtype.is_float and not is_constant:
            if state.totals.get(cell) is not Op.ADD or state.variables[cell] not in results:
                return None
            changes[each] = (replace(each, place=results[state.variables[cell]]),)
    return replace(program, body=rewrite(program.body, changes.get))
