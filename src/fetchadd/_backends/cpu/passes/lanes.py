"""Runs neighbouring work-items side by side in vector lanes, with their branches and loops under masks.

What a vector cannot do, or does no faster, is done for one lane after another. The costs are in cycles for each item.
"""

from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import replace

from fetchadd._backends.cpu.passes.divergence import LANE, Divergence
from fetchadd._backends.cpu.passes.remarks import remark
from fetchadd._backends.cpu.passes.rows import sums_loosely
from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder, element
from fetchadd._ir.expressions import TRANSCENDENTALS, TRUE, Apply, Array, Const, Expr, Memory, Var, const
from fetchadd._ir.rewrite import (
    accesses,
    assigned,
    bodies,
    contains,
    declared_arrays,
    dominating,
    escapes,
    expressions,
    find,
    nodes,
    read,
    renamed,
    results,
    rewrite,
    size,
    substitute,
    walk,
    with_bodies,
    written_arrays,
)
from fetchadd._model.dtypes import INT64, UINT64
from fetchadd._passes.addresses import split_tuple
from fetchadd._passes.arithmetic import with_narrow_products
from fetchadd._passes.streams import is_consecutive, is_recurrence, is_steady
from fetchadd._passes.support import footprint

_LARGEST = 900  # statements
_PRIVATE_ROOM = 1024  # bytes of a work-item's private arrays
_MARGIN = 0.8  # of the scalar time, which lanes must get under
_WAITING = 2.5  # times its work that a scalar recurrence takes
_TRIPS = 12  # of a loop whose length is not known
_CALLS = TRANSCENDENTALS | {"power", "fmod"}
_ADDRESSING = {"add", "subtract", "select", "lt", "le", "bitwise_or"}
_DIVISIONS = ("floor_divide", "remainder", "quotient", "rest")
_OBSTACLES = {
    "call": "calls a function that takes one number at a time; exp, log, sin, cos, tanh, sqrt and small powers do not",
    "division": "divides integers by a variable; launch over several axes, or make the divisor a constant",
    "atomic": "updates shared memory, which is done for one work-item at a time",
    "stride": "has neighbouring work-items far apart in an array; vectors need them to differ in its last index",
    "gather": "picks elements by an index that is computed or loaded, which takes a load for each lane",
    "lengths": "starts a loop whose length differs between work-items, so lanes would wait for each other",
    "along": "starts a loop along a row, which is better run in vectors itself",
}


def in_lanes(loop: s.For, width: int, buffers: Container[Array] = (), toll: float = 0) -> s.For | None:
    """The loop as vector code, or None if that would not save more than `toll`.

    Its rounds must be work-items. Unless they fill whole vectors, the last vector repeats some of them.
    `buffers` are private arrays that they all share.
    """
    own = [array for array in declared_arrays(loop.body) if array not in buffers]
    if size(loop.body) > _LARGEST:
        return _declined("the kernel is too long; split it in two")
    if sum(map(footprint, own)) > _PRIVATE_ROOM:
        return _declined(f"its private arrays take over {_PRIVATE_ROOM} bytes; use fewer elements or a narrower type")
    # Two registers for each value hide the latency, but lanes that access at random gain nothing from it.
    steps = Divergence(loop)
    scattered = [each for each in accesses(loop.body) if not _is_one_access(each, steps)]
    apart = len(scattered) > 2 or bool(scattered and contains(loop.body, s.Loop))
    lanes = width * (2 - apart)
    loop = replace(loop, body=_with_lane_axes(_without_repeated_loads(loop.body), own, lanes))
    effects = [each for each in walk(loop.body) if isinstance(each, s.Atomic | s.Update)]
    schedule = _Plan(Divergence(loop, [var for each in effects for var in results(each)]), width)
    scalar, vector = schedule.costs(loop.body)
    if vector + toll > _MARGIN * scalar:
        return _declined(schedule.worst())
    if not _keeps_apart(loop, schedule):
        return _declined("it reads and writes one array at several places; write the results to another array")
    uses = read(loop.body) + assigned(loop.body)
    passed_on = {each: _passed_on(each, uses) for each in schedule.serial}
    divergence = Divergence(loop, [var for each in passed_on.values() for var in each])

    def change(body: s.Body) -> s.Body:
        code = Builder()
        for each in body:
            if each in passed_on:
                _one_by_one(code, each, passed_on[each], divergence, lanes)
            else:
                code.emit(*(with_bodies(each, change),) if bodies(each) else with_narrow_products((each,)))
        return code.body

    return replace(loop, body=change(loop.body), hint=f"lanes{lanes}")


def _declined(reason: str) -> s.For | None:
    remark("no lanes", reason)
    return None


def lanes_of(loop: s.Statement) -> int:
    """Tells how many rounds of a loop run side by side, or 0 for any other statement."""
    return int(loop.hint.removeprefix("lanes")) if isinstance(loop, s.For) and loop.hint.startswith("lanes") else 0


def _without_repeated_loads(body: s.Body) -> s.Body:
    """LLVM would do this for scalar code, but it cannot tell that a masked load repeats an earlier one."""
    counts, written = assigned(body), written_arrays(body)

    def visit(body: s.Body, known: dict[object, Var]) -> s.Body:
        kept: list[s.Statement] = []
        for each in body:
            if isinstance(each, s.Load) and each.place.array not in written:
                key = each.place.array, *(at.bits if isinstance(at, Const) else at for at in each.place.indices)
                variables = [node for node in nodes(each.result, *each.place.indices) if isinstance(node, Var)]
                if key in known:
                    each = s.Assign(each.result, known[key], at=each.at)
                elif all(counts[var] <= 1 for var in variables):
                    known[key] = each.result
            kept.append(with_bodies(each, lambda inner: visit(inner, dict(known))))
        return tuple(kept)

    return visit(body, {})


def _with_lane_axes(body: s.Body, arrays: Iterable[Array], lanes: int) -> s.Body:
    wider = {array: replace(array, ndim=array.ndim + 1, shape=(*array.shape, lanes)) for array in arrays}

    def change(each: s.Statement) -> s.Body | None:
        if not isinstance(each, s.Access) or each.place.array not in wider:
            return None
        parts = split_tuple(each) if isinstance(each, s.Atomic) and each.width > 1 else (each,)
        return tuple(replace(p, place=s.Place(wider[each.place.array], (*p.place.indices, LANE))) for p in parts)  # type: ignore[attr-defined, call-arg]

    return rewrite(body, change)


def _keeps_apart(loop: s.For, schedule: "_Plan") -> bool:
    """Whether each work-item reads back only what is its own. `a[k[i]] += 1` races, but should do so as a loop does."""

    def positions(access: s.Access) -> set[Expr]:
        return {schedule.origin(each) for each in access.place.indices if schedule.divergence.step(each) == 1}

    written = written_arrays(loop.body)
    shared: dict[Array, list[s.Access]] = {}
    inside = {each for statement in schedule.serial for each in walk([statement])}
    for each in accesses(loop.body):
        if each.place.array in written and each.place.array.memory is Memory.GLOBAL:
            shared.setdefault(each.place.array, []).append(each)
    return all(
        not any(isinstance(each, s.Load) and each not in inside for each in uses)
        or not any(isinstance(each, s.Store) for each in uses)
        or bool(set.intersection(*map(positions, uses)))
        for uses in shared.values()
    )


class _Plan:
    def __init__(self, divergence: Divergence, width: int) -> None:
        self.divergence, self.width = divergence, width
        self.serial: list[s.Statement] = []
        self.copies: dict[Expr, Expr] = {}
        self.losses = Counter[tuple[int, str]]()  # roughly what each line's obstacle costs

    def worst(self) -> str:
        """Names what vectors would lose most by."""
        if not self.losses:
            return "it does too little arithmetic for them to pay"
        (line, obstacle), _ = self.losses.most_common(1)[0]
        return f"line {line} {_OBSTACLES[obstacle]}"

    def _lose(self, each: s.Statement, obstacle: str, cycles: int) -> None:
        if each.at and cycles:
            self.losses[each.at.line, obstacle] += cycles

    def origin(self, expr: Expr) -> Expr:
        return self.origin(self.copies[expr]) if expr in self.copies else expr

    def costs(self, body: s.Body) -> tuple[float, float]:
        """In scalar code and in vector code."""
        pairs = [self._cheaper(each) for each in body]
        return sum(each[0] for each in pairs), sum(each[1] for each in pairs)

    def _cheaper(self, each: s.Statement) -> tuple[float, float]:
        before = len(self.serial)
        scalar, vector = self._statement(each)
        if (isinstance(each, s.For | s.Block | s.Loop) or vector == _NEVER) and not escapes([each]):
            moved = len(self.divergence.varying & read([each]).keys() - assigned([each]).keys())
            if (serial := scalar + 0.8 * moved + (5 if bodies(each) else 2)) < vector:
                self.serial[before:] = [each]
                return scalar, serial
        return scalar, vector

    def _statement(self, each: s.Statement) -> tuple[float, float]:
        divergence, share = self.divergence, 1 / self.width
        varies, scalar, vector = divergence.varies(*expressions(each)), 0.0, 0.0
        if isinstance(each, s.Assign) and isinstance(each.value, Var) and divergence.steps.get(each.result) == 1:
            self.copies[each.result] = each.value
        for node in nodes(*expressions(each)):
            if isinstance(node, Apply) and not _is_free(node):
                whole = node.op in _DIVISIONS and not node.dtype.is_float
                if node.op in _CALLS or (node.op in _DIVISIONS and not (whole and isinstance(node.args[1], Const))):
                    cost, shared = 25.0, _NEVER if isinstance(each, s.Assign) else 40
                    self._lose(each, "division" if whole else "call", 25 * varies)
                elif whole:
                    cost, shared = (0.5, 0.6 * share) if node.args[1].bits.bit_count() == 1 else (3, 3)  # type: ignore[attr-defined]
                elif node.op == "high_product":
                    cost, shared = 1.5, 6 * share
                elif node.op in _ADDRESSING and node.args[-1].dtype.bits < 64 and node.args[-1].dtype.is_integer:
                    cost, shared = 0.4, 0.4 * share
                elif node.op in _ADDRESSING and not node.args[0].dtype.is_float:
                    cost, shared = 0.1, 0.8 * share  # most of which scalar code folds into addresses, or shares
                else:
                    cost, shared = (5, 2) if node.op in ("divide", "ratio", "sqrt") else (0.5, 0.8 * share)
                cost *= 1 if varies else 0.2  # what all work-items share is often moved out of the loop, or folded
                scalar, vector = scalar + cost, vector + (shared if varies else cost * share)
        if isinstance(each, s.Atomic | s.Update):
            self._lose(each, "atomic", 2)
            return scalar + 2, _NEVER
        if isinstance(each, s.Load | s.Store):
            if _is_one_access(each, divergence):
                return scalar + 0.6, vector + share
            evenly = None not in map(divergence.step, each.place.indices) and not divergence.flows[each]
            is_strided = None not in map(divergence.step, each.place.indices)
            self._lose(each, "stride" if is_strided else "gather", 1 if is_strided else 3)
            return scalar + 0.6, vector + (1.5 if evenly else 3)
        inner = [self.costs(body) for body in bodies(each)]
        if any(arm[1] == _NEVER for arm in inner):
            return scalar + sum(arm[0] for arm in inner), _NEVER
        if isinstance(each, s.If) and each.rare:
            return scalar + inner[1][0], vector + share + inner[1][1]
        if isinstance(each, s.If):
            arms = each.body + each.otherwise  # a branch on the data is often guessed wrong, unless it is a select
            guessed = 3 * (varies and (size(arms) > 6 or not all(isinstance(part, s.Assign) for part in arms)))
            scalar += guessed + 0.5 + sum(arm[0] for arm in inner) * 0.7
            return scalar, vector + share + sum(arm[1] for arm in inner) * (0.9 if varies else 0.7)
        if isinstance(each, s.For | s.Loop):
            trips = _trips(each)
            # Lanes wait for the longest loop. One that only computes waits for its own results in scalar code too.
            # Rows that are padded to one width, as a neighbour list's are, seldom differ much in length.
            is_padded = isinstance(each, s.For) and varies and not divergence.varies(each.start) and not escapes([each])
            idle = 1 if each not in divergence.parting else 1.1 if is_padded else 2.5 if accesses(each.body) else 1.2
            self._lose(each, "lengths", 12 * (idle > 2))
            # LLVM may vectorise a short loop along itself, which is better than gathering across work-items.
            along = 0.3 if (trips >= 8 and _is_streaming(each)) or _reads_rows(each.body, divergence) else 1
            if isinstance(each, s.For) and is_recurrence(each):  # each round waits, and lanes fill that time
                along = _WAITING
            self._lose(each, "along", 100 * (along < 1))
            return trips * (inner[0][0] * along + 0.3), trips * idle * (inner[0][1] + share)
        return scalar + sum(arm[0] for arm in inner), vector + sum(arm[1] for arm in inner)


_NEVER = float("inf")


def _is_one_access(access: s.Access, divergence: Divergence) -> bool:
    """Tells whether all lanes have the same element, or neighbouring ones."""
    *lead, last = [divergence.step(index) for index in access.place.indices] or [0]
    return all(step == 0 for step in lead) and (last == 0 or (last == 1 and access.place.array.contiguous))


def _trips(loop: s.For | s.Loop) -> int:
    if isinstance(loop, s.For) and isinstance(loop.start, Const) and isinstance(loop.stop, Const):
        return min(max(int(loop.stop.value) - int(loop.start.value), 0), 64)
    return _TRIPS


def _is_free(node: Apply) -> bool:
    return node.op in ("cast", "bitcast") and node.dtype.is_integer and node.args[0].dtype.is_integer


def _is_streaming(loop: s.For | s.Loop) -> bool:
    """An innermost loop along the last axis of its arrays, that carries no float whose order counts."""
    if not isinstance(loop, s.For) or any(isinstance(each, s.For | s.Loop | s.Break) for each in walk(loop.body)):
        return False
    loads = Counter(each.place.array for each in find(loop.body, s.Load))
    if any(loads[array] > 1 for array in written_arrays(loop.body)):  # a recurrence, as in dynamic programming
        return False
    carried = assigned(loop.body).keys() - dominating(loop.body)
    return (sums_loosely(loop) or not any(var.dtype.is_float for var in carried)) and all(
        is_consecutive(index, loop, loosely=True) if at == len(each.place.indices) else is_steady(index, loop)
        for each in accesses(loop.body)
        for at, index in enumerate(each.place.indices, 1)
    )


def _reads_rows(body: s.Body, divergence: Divergence) -> bool:
    """Wide rows that are spelt out, which LLVM packs into vectors by itself. One that all lanes share costs little."""
    loads = [each.place for each in body if isinstance(each, s.Load) and each.place.array.contiguous]
    loads = [place for place in loads if divergence.varies(*place.indices)]
    return len({at.bits for place in loads for at in place.indices[-1:] if isinstance(at, Const)}) >= 12


def _passed_on(each: s.Statement, uses: dict[Var, int]) -> list[Var]:
    inside = read([each]) + assigned([each])
    return [var for var in assigned([each]) if inside[var] < uses[var]]


def _one_by_one(code: Builder, each: s.Statement, outputs: list[Var], divergence: Divergence, lanes: int) -> None:
    """Values travel through memory, which is faster than picking lanes out of registers."""
    own, lane = assigned([each]), Var("lane", INT64)
    inputs = [var for var in read([each]) if var in divergence.varying and var not in own]
    cells = {var: Array(var.name, var.dtype, 1, True, Memory.PRIVATE, (lanes,)) for var in (*inputs, *outputs)}
    carried = [var for var in outputs if var not in results(each) or var in read([each]) or isinstance(each, s.For)]
    for var in (*inputs, *carried):
        code.store(element(cells[var], LANE), var)
    loads = [s.Load(var, element(cells[var], lane)) for var in (*inputs, *carried)]
    stores = [s.Store(element(cells[var], lane), var) for var in outputs]
    work = substitute(renamed((*loads, each, *stores), [*inputs, *own]), {LANE: lane}.get)  # type: ignore[arg-type]
    code.emit(*(s.Reload(cells[var]) for var in (*inputs, *carried)[:1]))
    with code.block("serial"):
        if not divergence.flows[each]:
            code.emit(s.For(lane, const(0), const(lanes), work, "unroll" if size(work) < 12 else "scalar"))
        else:
            waiting = code.collective("ballot", Var("waiting", UINT64), TRUE)
            with code.loop() as done:
                code.assign(lane, waiting.apply("trailing_zeros").to(INT64))
                code.emit(*work)
                code.assign(waiting, waiting & waiting - 1)
                code.leave(done, waiting.eq(0))
    code.emit(*(s.Load(var, element(cells[var], LANE)) for var in outputs))
