"""Work-groups on the CPU. One thread runs a whole group, region by region, so a barrier costs nothing."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from fetchadd._backends.cpu.passes.items import FIRST, LAST
from fetchadd._backends.cpu.passes.regions import Cutter
from fetchadd._errors import UnsupportedError
from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder, element
from fetchadd._ir.expressions import Array, Expr, Memory, Position, Var, const, ravel, select, unravel
from fetchadd._ir.rewrite import (
    assigned,
    contains,
    declared_arrays,
    definitions,
    find,
    inline,
    nodes,
    read,
    rewrite,
    transform,
    with_bodies,
    with_expressions,
)
from fetchadd._model.atomics import Op
from fetchadd._model.dtypes import UINT64
from fetchadd._model.grid import Shape
from fetchadd._passes.dead_code import remove_dead_code
from fetchadd._passes.emulation import new_value
from fetchadd._passes.positions import with_positions
from fetchadd._passes.support import footprint
from fetchadd._passes.uniformity import Level, Uniformity

STATE_LIMIT = 2 << 20  # bytes of a group's variables and private arrays


def cut_into_regions(body: s.Body, group: Shape, lanes: int) -> "Regions":
    outer = Cutter(Uniformity(body, group, lanes), s.Barrier, Level.GROUP)
    body = outer.cut(body)
    inner = Cutter(Uniformity(body, group, lanes), s.Collective, Level.SUB_GROUP)
    mixed: set[s.Label] = set()

    def cut_again(body: s.Body) -> s.Body:
        return tuple(map(cut_region, body))

    def cut_region(block: s.Statement) -> s.Statement:
        if not (isinstance(block, s.Block) and block.label in outer.regions):
            return with_bodies(block, cut_again)
        if not contains(block.body, s.Collective):
            return block
        mixed.add(label := s.Label("sub_groups"))
        return s.Block(label, inner.cut((block,)))

    body = remove_dead_code(cut_again(body))
    waiting = {block.label for block in find(body, s.Block) if contains(block.body, s.Collective)}
    return Regions(body, group, lanes, outer.regions - waiting, mixed, inner.regions)


class Regions:
    """Decides where each variable lives between regions, and writes the loops."""

    def __init__(
        self, body: s.Body, group: Shape, lanes: int, whole: set[s.Label], mixed: set[s.Label], by_lane: set[s.Label]
    ) -> None:
        self.body, self.group, self.lanes, self.items = body, group, lanes, math.prod(group)
        self.whole, self.mixed, self.by_lane = whole, mixed, by_lane
        levels = Uniformity(body, group, lanes).variables
        regions = [block.body for block in find(body, s.Block) if block.label in whole | by_lane]
        everywhere = read(body) + assigned(body)
        passed_on = [each.result for each in find(body, s.Collective)]
        for region in regions:
            here = read(region) + assigned(region)
            passed_on += [var for var in assigned(region) if here[var] < everywhere[var]]
        self.formulas = {var: formula for var, formula in _formulas(body).items() if var in passed_on}
        self.shared = {var for var in passed_on if levels[var] is Level.GROUP and var not in self.formulas}
        self.stored = {
            var: Array(var.name, var.dtype, 1, True, Memory.PRIVATE, (self.items,))
            for var in passed_on
            if var not in self.shared and var not in self.formulas
        }
        self.private = {
            array: replace(array, ndim=array.ndim + 1, shape=(self.items, *array.shape))
            for array in declared_arrays(body)
            if array.memory is Memory.PRIVATE and len(regions) > 1
        }
        if (state := sum(map(footprint, [*self.stored.values(), *self.private.values()]))) > STATE_LIMIT:
            raise UnsupportedError(
                f"a group of {self.items} work-items needs {state} bytes for its variables and private arrays, "
                f"but the limit on the CPU is {STATE_LIMIT} bytes. Use a smaller group_size."
            )
        self.code = Builder()
        self.base: Expr = const(0)  # the first work-item of the sub-group in hand
        self.origin: tuple[Expr, ...] = ()

    def loop_over_groups(self, counts: tuple[Expr, ...]) -> s.Body:
        code, group = self.code, tuple(map(const, self.group))
        with code.count(FIRST, LAST, "group") as number:
            ids = tuple(map(code.let, unravel(number, counts)))
            self.origin = tuple(code.let(at * size) for at, size in zip(ids, group, strict=True))
            code.emit(*self._outside(self.body))
        size = tuple(count * each for count, each in zip(counts, group, strict=True))
        known = {"group_id": ids, "group_count": counts, "group_size": group, "global_size": size}
        return with_positions(code.body, known)

    @property
    def _present(self) -> Expr:
        """How many work-items the sub-group in hand has."""
        return (
            (const(self.items) - self.base).apply("minimum", self.lanes)
            if self.items % self.lanes
            else const(self.lanes)
        )

    def _outside(self, body: s.Body) -> s.Body:
        code = self.code
        with code.aside() as written:
            for statement in body:
                label = statement.label if isinstance(statement, s.Block) else None
                if isinstance(statement, s.Block) and label in self.mixed:
                    restore = self._save(statement)
                    with code.count(0, -(-self.items // self.lanes), "sub_group") as number:
                        self.base = code.let(number * self.lanes)
                        code.emit(*restore, *self._outside(statement.body))
                    self.base = const(0)
                elif label in self.whole or label in self.by_lane:
                    restore = self._save(statement)
                    with self._each_item(label in self.by_lane) as local:
                        code.emit(*restore)
                        self._region(statement, local)
                elif isinstance(statement, s.Collective):
                    self._collective(statement)
                elif not isinstance(statement, s.Barrier):
                    agreed = with_expressions(statement, lambda node: self._value(node, self.base))
                    code.emit(with_bodies(agreed, self._outside))
        return tuple(written)

    def _save(self, region: s.Statement) -> s.Body:
        """Each work-item starts from the same shared variables, so a uniform `k += 1` happens once in effect."""
        changed = [var for var in assigned([region]) if var in self.shared]
        return tuple(s.Assign(var, self.code.variable(var)) for var in changed)

    @contextmanager
    def _each_item(self, in_sub_group: bool, outer: tuple[Expr, ...] = ()) -> Iterator[tuple[Expr, ...]]:
        if in_sub_group:
            with self.code.count(0, self._present, "lane") as lane:
                yield self._local(self.base + lane)
        elif len(outer) == len(self.group):
            yield outer
        else:
            with self.code.count(0, self.group[len(outer)], "local") as at, self._each_item(False, (*outer, at)) as ids:
                yield ids

    def _local(self, item: Expr) -> tuple[Expr, ...]:
        return tuple(map(self.code.let, unravel(item, tuple(map(const, self.group)))))

    def _placed(self, body: s.Body, local: tuple[Expr, ...]) -> s.Body:
        item = ravel(local, tuple(map(const, self.group)))
        ids = tuple(start + at for start, at in zip(self.origin, local, strict=True))
        return with_positions(body, {"local_id": local, "global_id": ids, "lane": (item & self.lanes - 1,)})

    def _region(self, region: s.Statement, local: tuple[Expr, ...]) -> None:
        code = self.code
        item = code.let(ravel(local, tuple(map(const, self.group))), "item")
        changed = assigned([region])

        def own_row(access: s.Statement) -> s.Body | None:
            if not isinstance(access, s.Access) or access.place.array not in self.private:
                return None
            place = access.place
            guards = (None, *place.guards)
            return (replace(access, place=s.Place(self.private[place.array], (item, *place.indices), guards)),)

        for var in read([region]) + changed:
            if var in self.formulas:
                code.emit(*self._placed((s.Assign(var, self.formulas[var]),), local))
            elif var in self.stored:
                code.emit(s.Load(var, element(self.stored[var], item)))
        code.emit(*self._placed(rewrite((region,), own_row), local))
        for var in changed:
            if var in self.stored:
                code.store(element(self.stored[var], item), var)

    def _value(self, node: Expr, item: Expr) -> Expr | None:
        """What a variable or position is for one work-item."""
        if isinstance(node, Var) and node in self.stored:
            return self.code.load(element(self.stored[node], item))
        if isinstance(node, Position) or (isinstance(node, Var) and node in self.formulas):
            copy = Var("", node.dtype)
            formula = self.formulas[node] if isinstance(node, Var) else node
            self.code.emit(*self._placed((s.Assign(copy, formula),), self._local(item)))
            return copy
        return None

    def _collective(self, collective: s.Collective) -> None:
        code, result = self.code, collective.result

        def operand(which: int, lane: Expr) -> Expr:
            return transform(collective.operands[which], lambda node: self._value(node, self.base + lane))

        answer: Expr | None = None
        if collective.op == "ballot":
            answer = votes = code.variable(const(0, UINT64))
            with code.count(0, self._present) as lane:
                code.assign(votes, votes | operand(0, lane).to(UINT64) << lane.to(UINT64))
        elif collective.op == "sum":
            # In halves, as a GPU's shuffles do it, so that every device rounds alike.
            terms = Array("terms", result.dtype, 1, True, Memory.PRIVATE, (self.lanes,))
            with code.count(self._present, self.lanes) as lane:
                code.store(element(terms, lane), -0.0)
            with code.count(0, self._present) as lane:
                code.store(element(terms, lane), operand(0, lane))
            for step in reversed(range(self.lanes.bit_length() - 1)):
                with code.count(0, 1 << step) as lane:
                    pair = code.load(element(terms, lane)), code.load(element(terms, lane + (1 << step)))
                    code.store(element(terms, lane), new_value(Op.ADD, *pair))
            answer = code.load(element(terms, 0))
        with code.count(0, self._present) as lane:
            if answer is None:
                source = code.let(operand(1, lane))
                answer = operand(0, code.let(select(source.to(UINT64) < self._present.to(UINT64), source, lane)))
            code.store(element(self.stored[result], self.base + lane), answer)


def _formulas(body: s.Body) -> dict[Var, Expr]:
    """The variables that are cheaper to work out again from positions and arguments than to keep."""
    changing: Counter[Var] = assigned(body)
    known = definitions(body)
    formulas = ((var, inline(var, known, 20)) for var in known)
    return {
        var: formula for var, formula in formulas if formula and not any(part in changing for part in nodes(formula))
    }
