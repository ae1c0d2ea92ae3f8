"""Variables that are assigned together when a test of their own values passes, as in `if d < best: best, at = d, i`.

Some rounds can make their choice apart from the earlier ones, since the same test then decides between the two.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, cast

from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Apply, Array, Const, Expr, Var
from fetchadd._ir.rewrite import (
    assigned,
    carried,
    dominating,
    expressions,
    nodes,
    read,
    walk,
)
from fetchadd._passes.dependence.terms import Term, parts, simple_facts, unwidened
from fetchadd._passes.dependence.trace import Touch, Trace

Values = Mapping[Array, Expr]


class Test(NamedTuple):
    """An operation on tests; or the "held" or the "offered" value of a cell; or an "outside" value."""

    op: str
    args: tuple[Test, ...] = ()
    detail: object = None

    def spelt(self, held: Values, offered: Values) -> Expr:
        if self.op in ("held", "offered"):
            return (held if self.op == "held" else offered)[cast(Array, self.detail)]
        if self.op == "outside":
            return _as_expression(cast(Term, self.detail))
        return Apply(self.op, tuple(each.spelt(held, offered) for each in self.args), self.detail)  # type: ignore[arg-type]


def _as_expression(term: Term) -> Expr:
    if isinstance(term.detail, Var):
        return term.detail
    bits = int(term.detail, 16) if isinstance(term.detail, str) else cast(int, term.detail) % (1 << term.dtype.bits)
    return Const(bits, term.dtype)


class Selection(NamedTuple):
    cells: tuple[Array, ...]
    test: Test
    holds: bool  # whether they are assigned when the test holds, or when it fails
    # A float that is taken unless it loses, as in min(x, low). A NaN is then taken, and so is whatever follows it.
    forgetful: Array | None
    may_fail: bool  # the code under the test makes checks, which the plain loop might never come to
    reads_more: bool  # it reads elements that the plain loop might never come to


def selections(program: s.Program, uses: Mapping[Array, Sequence[s.Access]]) -> list[Selection]:
    found: list[Selection] = []
    trace = None
    for cell, own in uses.items():
        is_tested = {type(each) for each in own} == {s.Load, s.Store}
        if is_tested and not any(cell in each.cells for each in found):
            if influence := _Influence.of(program.body, cell, uses):
                trace = trace or Trace(program, 1, {})
                found += filter(None, [_selection(trace, influence, uses)])
    cells = [cell for each in found for cell in each.cells]
    return found if len(cells) == len(set(cells)) else []


class _Influence(NamedTuple):
    """The cells that a cell's value decides about, and the statements that run or not because of those."""

    cells: tuple[Array, ...]
    region: list[s.Statement]

    @classmethod
    def of(cls, body: s.Body, first: Array, uses: Mapping[Array, Sequence[s.Access]]) -> _Influence | None:
        """None unless the values decide about nothing else."""
        cells, tainted, settled, every = {first: None}, set[Expr](), dominating(body), list(walk(body))
        while True:
            known = len(cells), len(tainted)
            tainted |= {each.result for cell in cells for each in uses[cell] if isinstance(each, s.Load)}
            users = [each for each in every if not tainted.isdisjoint(nodes(*expressions(each)))]
            region = [e for user in users if isinstance(user, s.If) for e in walk((*user.body, *user.otherwise))]
            tainted |= {each.result for each in users if isinstance(each, s.Assign)}
            tainted |= assigned(region).keys() - settled
            cells |= {e.place.array: None for e in region if isinstance(e, s.Store) and e.place.array in uses}
            if known == (len(cells), len(tainted)):
                break

        def is_own(each: s.Statement) -> bool:
            return isinstance(each, s.Store) and each.place.array in cells

        if not all(isinstance(each, s.Assign | s.If) for each in users):
            return None
        if not all(isinstance(each, s.Assign | s.If | s.Load | s.Require) or is_own(each) for each in region):
            return None
        all_reads = read(body)
        for loop in (e for e in every if isinstance(e, s.For | s.Loop)):  # a term would not show what it carries
            inside, reads = tainted.intersection(assigned(loop.body)), read(loop.body)
            if inside & carried(loop.body) or any(reads[each] < all_reads[each] for each in inside):  # type: ignore[index]
                return None
        return cls(tuple(cells), region)


def _loaded_cell(term: Term) -> Array | None:
    return cast(tuple[Array, int], term.detail)[0] if term.op == "load" else None


def _selection(trace: Trace, influence: _Influence, uses: Mapping[Array, Sequence[s.Access]]) -> Selection | None:
    cells, order = influence.cells, list(trace.touches.values())
    sites: dict[object, list[Touch]] = {}
    for access in (each for cell in cells for each in uses[cell] if not isinstance(each, s.Load)):
        if not isinstance(access, s.Store) or access not in trace.touches:
            return None
        touch = trace.touches[access]
        sites.setdefault((touch.loops, touch.facts), []).append(touch)
    tests = set()
    for stores in sites.values():
        facts = {each for condition, holds in stores[0].facts for each in simple_facts(condition, holds)}
        own = [fact for fact in facts if any(_loaded_cell(each) in cells for each in parts(fact[0]))]
        if len(own) != 1 or len(stores) != len(cells) or {each.array for each in stores} != {*cells}:
            return None
        (condition, holds), by_cell = own[0], {each.array: each for each in stores}
        loads = [each for each in parts(condition) if _loaded_cell(each) in cells]
        if not all(_is_current(each, by_cell[cast(Array, _loaded_cell(each))], order) for each in loads):
            return None
        tests.add((_latch(condition, cells) or _contest(condition, by_cell), holds))
    (test, holds), *others = tests
    if others or not test:
        return None
    floats = [cast(Array, each.detail) for each in _leaves(test) if each.op == "offered"]
    floats = [each for each in floats if each.dtype.is_float and not holds]
    if floats and test.op == "select":
        return None
    loaded = _further_loads(trace, influence.region)
    may_fail = any(isinstance(e, s.Require) for e in influence.region) or any(any(e.place.guards) for e in loaded)
    return Selection(cells, test, holds, floats[0] if floats else None, may_fail, bool(loaded))


def _leaves(test: Test) -> Iterator[Test]:
    yield from (leaf for each in test.args for leaf in _leaves(each)) if test.args else (test,)


def _is_current(load: Term, store: Touch, order: list[Touch]) -> bool:
    """Tells whether the cell still has the value that was loaded when the store comes."""
    for each in reversed(order[: order.index(store)]):
        if each.array is store.array and (each.writes or each.value is load):
            return not each.writes and each.loops == store.loops
    return False


def _latch(term: Term, cells: Sequence[Array]) -> Test | None:
    """Matches a test of nothing but the cells and what never changes, as in `if first < 0`."""
    if _loaded_cell(term) in cells:
        return Test("held", detail=_loaded_cell(term))
    if term.op in ("const", "argument"):
        return Test("outside", detail=term)
    if not term.args or term.op in ("load", "unknown"):
        return None
    args = [_latch(each, cells) for each in term.args]
    return Test(term.op, tuple(filter(None, args)), term.dtype) if all(args) else None


def _contest(term: Term, stores: Mapping[Array, Touch]) -> Test | None:
    """Matches a comparison of a cell with the value that it is to get.

    A number that may have either of two types has a cell for each, and one that says which comparison counts.
    """
    if term.op == "select" and _loaded_cell(term.args[0]) in stores:
        yes, no = (_contest(each, stores) for each in term.args[1:])
        if not (yes and no) or (yes.op, yes.args[0].op) != (no.op, no.args[0].op):
            return None
        return Test("select", (Test("held", detail=_loaded_cell(term.args[0])), yes, no), term.dtype)
    for way in (1, -1) if term.op in ("lt", "le") else ():
        mine, theirs = map(unwidened, term.args[::way])
        store = stores.get(cast(Array, _loaded_cell(mine)))
        if store and store.value and unwidened(store.value) is theirs:
            sides = Test("held", detail=store.array), Test("offered", detail=store.array)
            return Test(term.op, sides[::way], term.dtype)
    return None


def _further_loads(trace: Trace, region: list[s.Statement]) -> list[s.Load]:
    """Finds the loads of elements that a round makes only in the region."""

    def is_sure(load: s.Load) -> bool:
        """Whether the round has read that element anyway."""
        touch = trace.touches.get(load)
        others = (each for each in trace.touches.values() if each.access not in region)
        return any(touch and e.element == touch.element and set(e.facts) <= set(touch.facts) for e in others)

    return [each for each in region if isinstance(each, s.Load) and each.place.indices and not is_sure(each)]
