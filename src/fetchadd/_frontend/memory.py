"""Atomics, on elements and on rows."""

from functools import partial
from typing import Any, TypeVar

from fetchadd import atomic
from fetchadd._frontend import arrays, choices, formulas, indexing
from fetchadd._frontend import complex_numbers as c
from fetchadd._frontend import numbers as n
from fetchadd._frontend import views as v
from fetchadd._frontend.context import Context, Handler
from fetchadd._frontend.storage import Indices
from fetchadd._frontend.values import Complex, Dynamic, Listed, Rejected, Result, Scalar, Value, describe
from fetchadd._frontend.views import View
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Expr, Var
from fetchadd._ir.rewrite import contains
from fetchadd._language.reference import AtomicRef
from fetchadd._model.atomics import COMPARING, Op, orders_of, reading_part, types_of
from fetchadd._model.dtypes import BOOL, UINT8
from fetchadd._model.memory import Choice, Order, Scope
from fetchadd._model.records import record

C = TypeVar("C", bound=Choice)

REFERENCE_METHODS = {op.value: op for op in (Op.LOAD, Op.STORE, Op.EXCHANGE, Op.COMPARE_EXCHANGE)} | {
    f"fetch_{op.rstrip('_')}": op for op in (Op.ADD, Op.SUB, Op.MIN, Op.MAX, Op.AND, Op.OR, Op.XOR)
}


@record(eq=False)
class Reference(Dynamic):
    """An `AtomicRef`, or one of its methods."""

    view: View
    order: Order
    scope: Scope
    method: str = ""

    def describe(self) -> str:
        return "an AtomicRef"


def locate(context: Context, array: Value, index: Value) -> View:
    if not isinstance(array, View):
        advice = "Pass the array and the index separately, as in fa.atomic.add(a, i, value)."
        raise Rejected(f"expected an array, not {describe(array)}", advice, "array")
    return indexing.indexed(context, array, index, is_written=True)[0]


def choice(kind: type[C], value: Value, argument: str) -> C:
    try:
        return kind(value if isinstance(value, str) else "")
    except ValueError:
        what = kind.__name__.lower()
        problem = f"unknown {what} {value!r}" if isinstance(value, str) else f"the {what} must be a constant string"
        raise Rejected(problem, f"Use one of {', '.join(kind)}.", argument) from None


def _order(op: Op, value: Value, argument: str = "order") -> Order:
    order = choice(Order, value, argument)
    if order not in orders_of(op):
        what = f"a {op}" if argument == "order" else "a compare_exchange that fails only loads, so it"
        raise Rejected(f"{what} cannot have the order '{order}'", f"Use one of {', '.join(orders_of(op))}.", argument)
    return order


def _operand(context: Context, op: Op, element: View, value: Value, argument: str) -> Expr:
    name, dtype = element.storage.array.name, element.element.dtype
    try:
        given = n.type_of(context, value)
        if given.dtype.is_float and not dtype.is_float:
            verb = f"add {given} to" if op is Op.ADD else f"use {given} in atomic.{op} on"
            problem = f"cannot {verb} '{name}', {'an' if dtype.is_signed else 'a'} {dtype} array"
            conversion = "bool" if dtype is BOOL else "int"
            raise Rejected(problem, f"Convert the value with {conversion}(...), or pass a float array.")
        if op in COMPARING and argument != "desired":
            return _comparable(context, op, element, value)
        return n.convert(context, value, dtype, storing=True)
    except Rejected as rejection:
        rejection.argument = argument
        raise


def _comparable(context: Context, op: Op, element: View, value: Value) -> Expr:
    """An operand in the element's type, which must not change what comparing the two gives."""
    dtype, given, code = element.element.dtype, n.type_of(context, value), context.code
    if given.dtype is dtype or (n.is_python_number(value) and dtype is not BOOL):
        return n.convert(context, value, dtype)
    source = n.cast(context, value, given.dtype)
    problem = f"the operand of atomic.{op} does not fit in {dtype}, the type of '{element.storage.array.name}'"
    advice = f"Use a wider array, or convert the value with np.{dtype}(...)."
    if not dtype.is_float:
        (low, high), (least, most) = dtype.limits, given.dtype.limits
        # A value that could never win may as well be the last one that fits.
        if op is Op.MIN and most > high:
            source, most = code.let(source.apply("minimum", high)), high
        if op is Op.MAX and least < low:
            source, least = code.let(source.apply("maximum", low)), low
        if least < low or most > high:
            n.require_fit(context, source, dtype, problem + ": {}", advice)
        return code.let(source.to(dtype))
    rounded = n.cast(context, value, dtype)
    if op is Op.COMPARE_EXCHANGE and not given.weak:  # rounding keeps the order of floats, but not their differences
        kept = n.compare(context, "eq", Scalar(rounded), value).expr | n.compare(context, "ne", value, value).expr
        context.require_range(kept.to(UINT8), 1, 1, False, error=OverflowError, problem=problem, advice=advice)
    return rounded


def _perform(
    context: Context, op: Op, target: View, values: dict[str, Value], order: Value, scope: Value, failure: Value = None
) -> Result:
    if isinstance(target.storage, choices.Choice):
        return choices.with_each(context, target, lambda e: _perform(context, op, e, values, order, scope, failure))
    element, name = target.element, target.storage.array.name
    if element.dtype not in types_of(op) or (element.complex and op not in (Op.ADD, Op.SUB)):
        takes = ", ".join(map(str, types_of(op)))
        raise Rejected(f"atomic.{op} does not work on '{name}', an array of {element}", f"It takes {takes}.", "array")
    order = _order(op, order)
    failure = reading_part(order) if failure is None else _order(Op.LOAD, failure, "failure_order")
    scope, code = choice(Scope, scope, "scope"), context.code

    def emit(place: s.Place, named: list[tuple[str, Value]], width: int = 1, op: Op = op) -> list[Scalar]:
        operands = tuple(_operand(context, op, target, value, argument) for argument, value in named)
        results = tuple(Var("", element.dtype) for _ in range(0 if op is Op.STORE else width))
        code.emit(s.Atomic(op, place, operands, results, order, scope, failure, at=code.at))
        return [*map(Scalar, results)]

    def to_neighbours(place: s.Place, parts: list[Value]) -> list[Scalar]:
        parts = [c.cast(context, each, element._replace(complex=False)) for each in parts]
        signed = [n.arithmetic(context, "negative", each) if op is Op.SUB else each for each in parts]
        return emit(place, [("value", each) for each in signed], len(parts), Op.ADD)

    if op is Op.ADD and not target.ndim and isinstance(parts := values["value"], tuple) and type(parts) is not Listed:
        if len(parts) not in (2, 4) or not target.has_neighbours:
            problem = f"cannot add a tuple of {len(parts)} to '{name}'"
            raise Rejected(problem, "A tuple has 2 or 4 values, for neighbours on the array's last axis.", "value")
        return tuple(emit(target.places(context)[0], [("value", part) for part in parts], len(parts)))

    packs = context.dialect.packs and op in (Op.ADD, Op.SUB) and element.dtype.is_float and element.dtype.size <= 4
    given = {argument: arrays.readable(context, target, value) for argument, value in values.items()}
    wanted = not context.discarded and op is not Op.STORE
    shape = v.settled_shape(context, target.shape) if wanted else target.shape
    brief = v.is_spelt(shape) if wanted else formulas.is_brief(shape, target, *given.values())
    for argument, value in given.items():
        if brief and isinstance(value, View) and value.ndim and not value.is_small:  # in case arguments overlap
            given[argument] = v.copied(context, v.broadcast_to(context, value, shape))
    readers = {argument: arrays.reader(context, value, shape) for argument, value in given.items()}

    def one(at: Indices) -> Result:
        places, named = target.places(context, at), [(argument, read(at)) for argument, read in readers.items()]
        if not element.complex:
            return (*emit(places[0], named), None)[0]
        parts = c.split(c.cast(context, named[0][1], element))
        if packs:
            return Complex(*to_neighbours(places[0], list(parts)))
        return Complex(*(emit(place, [("value", part)])[0] for place, part in zip(places, parts, strict=True)))

    if wanted and not brief:
        return v.tabulate(context, shape, one, element)
    length = shape[-1] if packs and brief and target.is_along_last else 1
    width = next((k for k in (4, 2) if isinstance(length, int) and length % k == 0), 1)
    if width == 1:
        olds = [one(at) for at in v.each_index(context, shape, brief)]
    else:
        every, olds = list(v.each_index(context, shape, True)), []
        for k in range(0, len(every), width):
            parts = [readers["value"](at) for at in every[k : k + width]]
            olds += to_neighbours(target.places(context, every[k])[0], parts)
    if not target.ndim:
        return olds[0]
    return v.small(context, v.known_shape(context, target), element, olds) if wanted else None


def _modify(
    op: Op,
    context: Context,
    array: Value,
    index: Value,
    value: Value,
    *,
    order: Value = "relaxed",
    scope: Value = "device",
) -> Result:
    return _perform(context, op, locate(context, array, index), {"value": value}, order, scope)


def _load(context: Context, array: Value, index: Value, *, order: Value = "relaxed", scope: Value = "device") -> Result:
    return _perform(context, Op.LOAD, locate(context, array, index), {}, order, scope)


def _compare_exchange(
    context: Context,
    array: Value,
    index: Value,
    expected: Value,
    desired: Value,
    failure_order: Value = None,
    *,
    order: Value = "relaxed",
    scope: Value = "device",
) -> Result:
    values = {"expected": expected, "desired": desired}
    return _perform(context, Op.COMPARE_EXCHANGE, locate(context, array, index), values, order, scope, failure_order)


def _update(
    context: Context, array: Value, index: Value, function: Value, *, order: Value = "relaxed", scope: Value = "device"
) -> Result:
    target = locate(context, array, index)
    if isinstance(target.storage, choices.Choice):
        return choices.with_each(context, target, lambda e: _update(context, e, (), function, order=order, scope=scope))
    order, scope, code = _order(Op.UPDATE, order), choice(Scope, scope, "scope"), context.code
    if target.element.complex:
        raise Rejected("atomic.update does not work on complex numbers", "Update their .real or their .imag.", "array")

    def one(at: Indices) -> Scalar:
        (place,), old = target.places(context, at), Var("old", target.element.dtype)
        with code.aside() as body:
            new = _operand(context, Op.UPDATE, target, context.apply(function, Scalar(old)), "function")
        if contains(body, s.Store, s.Atomic, s.Update, s.Fence, s.Barrier, s.Collective):
            advice = "It may run several times, so it can only compute the new value from the old one."
            raise Rejected("the function given to atomic.update is not pure", advice, "function")
        code.emit(s.Update(place, old, tuple(body), new, order, scope, at=code.at))
        return Scalar(old)

    if not target.ndim:
        return one(())
    if not context.discarded:
        return v.tabulate(context, target.shape, one, target.element)
    for at in v.each_index(context, target.shape, False):
        one(at)
    return None


def _reference(
    context: Context, array: Value, index: Value, order: Value = "relaxed", scope: Value = "device"
) -> Result:
    return Reference(locate(context, array, index), choice(Order, order, "order"), choice(Scope, scope, "scope"))


def reference_method(reference: Reference) -> Handler:
    op = REFERENCE_METHODS[reference.method]
    default = reference.order
    if op is Op.LOAD:
        default = reading_part(default)
    if op is Op.STORE:
        default = {Order.acquire: Order.relaxed, Order.acq_rel: Order.release}.get(default, default)

    def perform(
        context: Context, values: dict[str, Value], order: Value, scope: Value, failure: Value = None
    ) -> Result:
        order, scope = default if order is None else order, reference.scope if scope is None else scope
        return _perform(context, op, reference.view, values, order, scope, failure)

    if op is Op.LOAD:
        return lambda context, order=None, scope=None: perform(context, {}, order, scope)
    if op is Op.COMPARE_EXCHANGE:
        return lambda context, expected, desired, failure_order=None, *, order=None, scope=None: perform(
            context, {"expected": expected, "desired": desired}, order, scope, failure_order
        )
    return lambda context, value, order=None, scope=None: perform(context, {"value": value}, order, scope)


HANDLERS: dict[Any, Handler] = {getattr(atomic, op): partial(_modify, op) for op in Op} | {
    atomic.load: _load,
    atomic.compare_exchange: _compare_exchange,
    atomic.update: _update,
    AtomicRef: _reference,
}
