"""The atomic operations, with the types and orders that each accepts."""

from fetchadd._model import dtypes
from fetchadd._model.dtypes import DType
from fetchadd._model.memory import Choice, Order


class Operation(Choice):
    LOAD = "load"
    STORE = "store"
    EXCHANGE = "exchange"
    COMPARE_EXCHANGE = "compare_exchange"
    ADD = "add"
    SUB = "sub"
    MUL = "mul"
    MIN = "min"
    MAX = "max"
    NANMIN = "nanmin"
    NANMAX = "nanmax"
    AND = "and_"
    OR = "or_"
    XOR = "xor"
    INC = "inc"
    DEC = "dec"
    UPDATE = "update"


Op = Operation

BITWISE = frozenset({Op.AND, Op.OR, Op.XOR})
EXTREMES = frozenset({Op.MIN, Op.MAX, Op.NANMIN, Op.NANMAX})
COMPARING = frozenset({Op.MIN, Op.MAX, Op.INC, Op.DEC, Op.COMPARE_EXCHANGE})  # the element with their first operand
MOVES = frozenset({Op.LOAD, Op.STORE, Op.EXCHANGE, Op.COMPARE_EXCHANGE})


def types_of(op: Op) -> tuple[DType, ...]:
    if op in (Op.ADD, Op.SUB, Op.MUL, Op.MIN, Op.MAX):
        return dtypes.NUMBERS
    if op in (Op.NANMIN, Op.NANMAX):
        return dtypes.FLOATS
    if op in BITWISE:
        return (dtypes.BOOL, *dtypes.INTEGERS)
    return dtypes.UNSIGNED if op in (Op.INC, Op.DEC) else dtypes.ALL


def orders_of(op: Op) -> tuple[Order, ...]:
    if op is Op.LOAD:
        return Order.relaxed, Order.acquire, Order.seq_cst
    if op is Op.STORE:
        return Order.relaxed, Order.release, Order.seq_cst
    return tuple(Order)


def reading_part(order: Order) -> Order:
    """What remains of an order when nothing is written, as in a compare-exchange that fails."""
    return {Order.release: Order.relaxed, Order.acq_rel: Order.acquire}.get(order, order)


def covering(success: Order, failure: Order) -> Order:
    """The weakest single order that serves both outcomes of a compare-exchange."""
    if failure is Order.acquire:
        return {Order.relaxed: Order.acquire, Order.release: Order.acq_rel}.get(success, success)
    return failure if failure is Order.seq_cst else success
