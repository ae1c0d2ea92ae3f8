"""The variables that outlive a round, and what the rounds do with each.

Each becomes a cell: an array with no axes, which the analyses of memory can follow.
`chunks` makes variables of them again.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder, element
from fetchadd._ir.expressions import Apply, Array, Expr, Var
from fetchadd._ir.rewrite import (
    accesses,
    assigned,
    carried,
    declared_arrays,
    expressions,
    nodes,
    read,
    results,
    rewrite,
    with_expressions,
)
from fetchadd._model.atomics import Op
from fetchadd._model.dtypes import BOOL
from fetchadd._model.records import record
from fetchadd._passes.dead_code import remove_dead_code
from fetchadd._passes.emulation import FUNCTIONS
from fetchadd._passes.loops.coalescing import coalesced
from fetchadd._passes.loops.nests import Nest, Sequential
from fetchadd._passes.loops.selections import Selection, selections

_OPERATIONS = {function: op for op, function in FUNCTIONS.items()} | {"sum": Op.ADD, "difference": Op.SUB}


@record()
class State:
    nest: Nest  # whose loop has cells in place of the variables
    variables: Mapping[Array, Var]  # by cell
    totals: Mapping[Array, Op]  # only updated, by an operation that may be regrouped
    running: Mapping[Array, Op]  # likewise, but also read on the way
    selections: tuple[Selection, ...]
    latest: tuple[Array, ...]  # only assigned

    @property
    def is_empty(self) -> bool:
        """Whether nothing but the arrays comes of the loop."""
        return not (self.variables or accesses(self.nest.after))


def state_of(nest: Nest) -> State:
    """Raises `Sequential` if some variable has none of the roles."""
    nest, variables = _with_cells(nest)
    one_round = nest.one_round()
    uses = {cell: [e for e in accesses(one_round.body) if e.place.array is cell] for cell in variables}
    chosen = selections(one_round, uses)
    totals, running, latest = dict[Array, Op](), dict[Array, Op](), []
    for cell in (each for each in uses if not any(each in selection.cells for selection in chosen)):
        loads, stores = ([each for each in uses[cell] if isinstance(each, kind)] for kind in (s.Load, s.Store))
        steps = [each for each in uses[cell] if isinstance(each, s.Atomic)]
        ops = {Op.ADD if each.op is Op.SUB else each.op for each in steps}
        if not (loads or steps):
            latest.append(cell)
        elif len(ops) == 1 and not stores:
            (running if loads else totals)[cell] = ops.pop()
        else:
            reader, writer = (*loads, *steps)[0], (*stores, *steps)[-1]
            raise Sequential(needs_earlier(f"'{cell.name}'", reader, writer))
    if any(cell.name in ("length", "first") for cell in running) and declared_arrays(nest.loop.body):
        raise Sequential("it may carry a list from round to round")
    return State(nest, variables, totals, running, tuple(chosen), tuple(latest))


def needs_earlier(what: str, reader: s.Statement, writer: s.Statement) -> str:
    assert reader.at and writer.at
    return f"line {reader.at.line} reads {what}, which line {writer.at.line} may have set in an earlier round"


def _with_cells(nest: Nest) -> tuple[Nest, dict[Array, Var]]:
    loop = nest.loop
    if loop.counter in read(nest.after):
        counter = Var(loop.counter.name, loop.counter.dtype)
        loop = replace(loop, counter=counter, body=(s.Assign(loop.counter, counter, at=loop.at), *loop.body))
    changed, started, wanted = assigned(loop.body), assigned(nest.before), read(nest.after)
    taken_over = carried(loop.body)
    # One that has no value before the loop only seems to be carried, past a loop that always goes round.
    # That is, unless a flag says whether it has one yet.
    has_flag = any(each.dtype is BOOL and each in changed and each in started for each in taken_over)
    state = [e for e in changed if e in wanted or (e in taken_over and (e in started or has_flag))]
    if not state:
        return nest, {}
    names = coalesced(loop.body, state, [each for each in state if each in started])
    state = list(dict.fromkeys(names.get(each, each) for each in state))
    cells = {each: Array(each.name or "a variable", each.dtype, 0) for each in state}
    body = remove_dead_code(_renamed(loop.body, names), state)
    taken_over = carried(body)
    body = _noted(body, {each: cell for each, cell in cells.items() if each not in taken_over})
    body = _in_cells(body, {each: cell for each, cell in cells.items() if each in taken_over})
    before = (*(s.Assign(each, each.like(0)) for each in state if each not in started), *nest.before)
    changed_nest = Nest(nest.program, before, replace(loop, body=body), _renamed(nest.after, names))
    return changed_nest, {cell: variable for variable, cell in cells.items()}


def _renamed(body: s.Body, names: Mapping[Var, Var]) -> s.Body:
    def change(each: s.Statement) -> s.Body:
        each = with_expressions(each, names.get)  # type: ignore[arg-type]
        if isinstance(each, s.Assign | s.Load) and each.result in names:
            each = replace(each, result=names[each.result])
        if isinstance(each, s.For) and each.counter in names:
            each = replace(each, counter=names[each.counter])
        return () if isinstance(each, s.Assign) and each.result is each.value else (each,)

    return rewrite(body, change)


def _noted(body: s.Body, cells: Mapping[Var, Array]) -> s.Body:
    """Stores each new value of the variables that no round takes over from another. They stay variables too."""
    own = {each: Var(each.name, each.dtype) for each in cells}

    def change(each: s.Statement) -> s.Body | None:
        stores = [s.Store(element(cells[result]), result, at=each.at) for result in results(each) if result in cells]
        if stores and isinstance(each, s.For):
            return (replace(each, body=(*stores, *each.body)),)
        return (each, *stores)

    return _renamed(rewrite(body, change), own)


def _in_cells(body: s.Body, cells: Mapping[Var, Array]) -> s.Body:
    def loaded(code: Builder, statement: s.Statement) -> None:
        used = dict.fromkeys(node for node in nodes(*expressions(statement)) if node in cells)
        values = {each: code.load(element(cells[each])) for each in used if isinstance(each, Var)}
        code.emit(with_expressions(statement, values.get))  # type: ignore[arg-type]

    def change(each: s.Statement) -> s.Body:
        code = Builder(each.at)
        if isinstance(each, s.Load) and each.result in cells:
            loaded(code, replace(each, result=(value := Var("", each.result.dtype))))
            code.store(element(cells[each.result]), value)
        elif isinstance(each, s.Assign) and each.result in cells:
            for part in change_of(each):
                loaded(code, part)
        else:
            loaded(code, each)
        return code.body

    def change_of(each: s.Assign) -> s.Body:
        place, value = element(cells[each.result]), each.value
        if isinstance(value, Apply) and value.op == "select" and each.result in value.args[1:]:
            sides = [change(replace(each, value=side)) if side is not each.result else () for side in value.args[1:]]
            return (s.If(value.args[0], *sides[:2], at=each.at),) if any(sides) else ()  # type: ignore[arg-type]
        if step := _step(value, each.result):
            return (s.Atomic(step[0], place, (step[1],), at=each.at),)
        return (s.Store(place, value, at=each.at),)

    return rewrite(body, change)


def _step(value: Expr, variable: Var) -> tuple[Op, Expr] | None:
    """Finds the operation and the operand of an assignment such as `total = total + x`."""
    if not (isinstance(value, Apply) and (op := _OPERATIONS.get(value.op))):
        return None
    first, second = value.args
    if first is variable or (second is variable and op is not Op.SUB):
        return op, second if first is variable else first
    return None
