"""Rewrites every atomic that a target lacks in terms of those it has. Places must be flat.

What is left for a back end is native. Loads, stores and exchanges move bits, as unsigned integers.
"""

from collections.abc import Callable, Container
from dataclasses import replace

from fetchadd._ir import statements as s
from fetchadd._ir.builder import Builder
from fetchadd._ir.expressions import Expr, Layout, Memory, Var, const, select
from fetchadd._ir.rewrite import contains, rewrite
from fetchadd._model.atomics import BITWISE, EXTREMES, MOVES, Op, covering, reading_part
from fetchadd._model.dtypes import BOOL, UINT32, DType, accumulator
from fetchadd._model.memory import Order
from fetchadd._passes.addresses import split_tuple
from fetchadd._passes.support import plan_for
from fetchadd._targets.rules import Method, Target

FUNCTIONS = {
    Op.ADD: "add",
    Op.SUB: "subtract",
    Op.MUL: "multiply",
    Op.MIN: "minimum",
    Op.MAX: "maximum",
    Op.NANMIN: "fmin",
    Op.NANMAX: "fmax",
    Op.AND: "bitwise_and",
    Op.OR: "bitwise_or",
    Op.XOR: "bitwise_xor",
}


def to_bits(value: Expr) -> Expr:
    return value.to(BOOL.unsigned) if value.dtype is BOOL else value.view(value.dtype.unsigned)


def from_bits(bits: Expr, dtype: DType) -> Expr:
    return bits.to(BOOL) if dtype is BOOL else bits.view(dtype)


def new_value(op: Op, old: Expr, *operands: Expr) -> Expr:
    """What the element becomes. An operand may be more precise than the element."""
    if op is Op.LOAD:
        return old
    value = operands[-1]
    if op is Op.COMPARE_EXCHANGE:
        return select(to_bits(old).eq(to_bits(operands[0])), value, old)
    if op is Op.INC:
        return select(old >= value, 0, old + 1)
    if op is Op.DEC:
        return select(old.eq(0) | (old > value), value, old - 1)
    if op in MOVES:
        return value
    wide = accumulator(old.dtype)
    return old.to(wide).apply(FUNCTIONS[op], value.to(wide)).to(old.dtype)


def without_atomicity(atomic: s.Atomic | s.Update) -> s.Body:
    """The same effect through an ordinary load and store."""
    if isinstance(atomic, s.Atomic) and atomic.width > 1:
        return tuple(each for part in split_tuple(atomic) for each in without_atomicity(part))  # type: ignore[arg-type]
    update = _as_update(atomic)
    load, store = s.Load(update.result, update.place, at=atomic.at), s.Store(update.place, update.new, at=atomic.at)
    op = atomic.op if isinstance(atomic, s.Atomic) else Op.UPDATE
    if isinstance(atomic, s.Atomic) and op is Op.COMPARE_EXCHANGE:  # whose caller branches on the same test
        expected, new = atomic.operands
        return load, s.If(to_bits(update.result).eq(to_bits(expected)), (replace(store, value=new),), at=atomic.at)
    return (load,) if op is Op.LOAD else (store,) if op is Op.STORE else (load, *update.body, store)


def unshare(body: s.Body, covers: Callable[[s.Access], bool]) -> s.Body:
    """For atomics whose elements no two threads share."""

    def change(each: s.Statement) -> s.Body | None:
        return without_atomicity(each) if isinstance(each, s.Atomic | s.Update) and covers(each) else None

    return rewrite(body, change)


def _as_update(atomic: s.Atomic | s.Update) -> s.Update:
    if isinstance(atomic, s.Update):
        return atomic
    old = atomic.results[0] if atomic.results else Var("old", atomic.dtype)
    order = covering(atomic.order, atomic.failure_order) if atomic.op is Op.COMPARE_EXCHANGE else atomic.order
    new = new_value(atomic.op, old, *atomic.operands)
    return s.Update(atomic.place, old, (), new, order, atomic.scope, at=atomic.at)


def emulate_atomics(
    body: s.Body, target: Target, native_floats: bool = True, interleaved: bool = False, fine: Container[object] = ()
) -> s.Body:
    """`interleaved` says that a group's work-items may alternate even where the target runs them one by one."""
    fenced = contains(body, s.Fence)

    def change(atomic: s.Statement) -> s.Body | None:
        if not isinstance(atomic, s.Atomic | s.Update):
            return None
        if fenced and target._has_blind_updates and isinstance(atomic, s.Atomic) and atomic.op is not Op.STORE:
            # `red` does not count as a read, so a later fence could not acquire through it.
            atomic = replace(
                atomic, results=atomic.results or tuple(Var("", atomic.dtype) for _ in range(atomic.width))
            )
        plan = plan_for(atomic, target, native_floats, fine)
        method = plan._method
        if method is Method.PLAIN:
            return None if interleaved else without_atomicity(atomic)
        if isinstance(atomic, s.Update):
            return _retry(atomic, target, False)
        if atomic.width > 1:
            singly = rewrite(split_tuple(atomic), change)
            if method is not Method.PACKED:
                return singly
            return (
                s.If(_is_aligned(atomic.place, plan._width), split_tuple(atomic, plan._width), singly, at=atomic.at),
            )
        if method is Method.DIRECT and atomic.op is Op.SUB and not target._subtracts:
            (value,) = atomic.operands
            negated = (-value.to(accumulator(value.dtype))).to(value.dtype)
            return (replace(atomic, op=Op.ADD, operands=(negated,)),)
        if method is Method.UNLESS_ZERO:
            return (s.If(atomic.operands[0].eq(0), _retry(_as_update(atomic), target, False), (atomic,), at=atomic.at),)
        if method is Method.DIRECT:
            return _on_bits(atomic) if atomic.op in MOVES or atomic.place.array.dtype is BOOL else (atomic,)
        # Skipping a write that changes nothing is invisible, unless that write was meant to release something.
        settles = atomic.op in EXTREMES | BITWISE | {Op.COMPARE_EXCHANGE}
        settles = settles and covering(atomic.order, atomic.failure_order) is Order.relaxed and not fenced
        return _retry(_as_update(atomic), target, settles, only_reads=atomic.op is Op.LOAD)

    return rewrite(body, change)


def _address(place: s.Place) -> Expr:
    """Local and private arrays start at a multiple of 16 bytes, so counting from there gives the same alignment."""
    start = Layout("address", place.array) if place.array.memory is Memory.GLOBAL else const(0)
    return start + place.indices[0] * place.array.dtype.size


def _is_aligned(place: s.Place, width: int) -> Expr:
    array = place.array
    aligned = (_address(place) & width * array.dtype.size - 1).eq(0)
    return aligned if array.contiguous else aligned & Layout("stride", array, array.ndim - 1).eq(1)


def _on_bits(atomic: s.Atomic) -> s.Body:
    dtype = atomic.dtype
    raw = tuple(Var("bits", dtype.unsigned) for _ in atomic.results)
    moved = replace(atomic, operands=tuple(map(to_bits, atomic.operands)), results=raw)
    return (moved, *(s.Assign(a, from_bits(b, dtype), at=atomic.at) for a, b in zip(atomic.results, raw, strict=True)))


def _retry(update: s.Update, target: Target, settles: bool, only_reads: bool = False) -> s.Body:
    """The one retry loop. It compares bits, so NaN and -0.0 cannot keep it going."""
    code = Builder(update.at)
    place, dtype, scope = update.place, update.result.dtype, update.scope
    unit, shift = dtype.unsigned, None
    if dtype.bits < target._narrowest_swap:
        unit, shift = UINT32, code.let(((_address(place) & 3) * 8).to(UINT32), "shift")
    seen = Var("seen", unit)
    old = from_bits(seen if shift is None else (seen >> shift).to(dtype.unsigned), dtype)
    code.emit(s.Atomic(Op.LOAD, place, (), (seen,), update.order if only_reads else Order.relaxed, scope, at=update.at))
    if only_reads:
        code.assign(update.result, old)
        return code.body
    with code.loop() as done:
        code.assign(update.result, old)
        code.emit(*update.body)
        bits = to_bits(update.new)
        if shift is not None:
            bits = (seen & ~(const((1 << dtype.bits) - 1, unit) << shift)) | (bits.to(unit) << shift)
        wanted = code.let(bits, "wanted")
        if settles:
            code.leave(done, wanted.eq(seen))
        found, order = Var("found", unit), update.order
        code.emit(
            s.Atomic(
                Op.COMPARE_EXCHANGE, place, (seen, wanted), (found,), order, scope, reading_part(order), at=update.at
            )
        )
        code.leave(done, found.eq(seen))
        code.assign(seen, found)
    return code.body
