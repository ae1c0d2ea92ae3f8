"""Array accesses and atomics."""

from functools import partial
from typing import Any, TypeVar

from fetchadd import atomic
from fetchadd._frontend import numbers as n
from fetchadd._frontend.context import Context
from fetchadd._frontend.scalar_functions import Handler
from fetchadd._frontend.values import Reference, Rejected, Scalar, Value, View, describe
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Expr, Var
from fetchadd._ir.rewrite import contains
from fetchadd._language.reference import AtomicRef
from fetchadd._model.atomics import COMPARING, Op, orders_of, reading_part, types_of
from fetchadd._model.dtypes import BOOL, UINT8
from fetchadd._model.memory import Choice, Order, Scope

C = TypeVar("C", bound=Choice)

REFERENCE_METHODS = {op.value: op for op in (Op.LOAD, Op.STORE, Op.EXCHANGE, Op.COMPARE_EXCHANGE)} | {
    f"fetch_{op.rstrip('_')}": op for op in (Op.ADD, Op.SUB, Op.MIN, Op.MAX, Op.AND, Op.OR, Op.XOR)
}


def narrow(context: Context, view: View, index: Value) -> View:
    """`view[index]`, with nothing read yet."""
    parts = index if isinstance(index, tuple) else (index,)
    if len(parts) > view.ndim:
        raise _wrong_rank(view, len(parts))
    indices, guards = list(view.indices), list(view.guards)
    for part in parts:
        value = n.integer(context, context.freeze(part), "an index", "index")
        guards.append(context.guard(n.type_of(context, part).dtype.is_signed, array=view.array, axis=len(indices)))
        indices.append(value)
    return View(view.array, tuple(indices), tuple(guards))


def _wrong_rank(view: View, given: int) -> Rejected:
    problem = f"'{view.array.name}' has {view.ndim} {'axis' if view.ndim == 1 else 'axes'}, but the index has {given}"
    return Rejected(problem, "Give one integer for each axis, as in a[i, j].", "index")


def locate(context: Context, array: Value, index: Value) -> View:
    """One element."""
    if not isinstance(array, View):
        advice = "Pass the array and the index separately, as in fa.atomic.add(a, i, value)."
        raise Rejected(f"expected an array, not {describe(array)}", advice, "array")
    element = narrow(context, array, index)
    if element.ndim:
        raise _wrong_rank(array, array.ndim - element.ndim)
    return element


def place(element: View) -> s.Place:
    return s.Place(element.array, element.indices, element.guards)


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
    name, dtype = element.array.name, element.array.dtype
    try:
        given = n.type_of(context, value)
        if given.dtype.is_float and not dtype.is_float:
            verb = f"add {given} to" if op is Op.ADD else f"use {given} in atomic.{op} on"
            problem = f"cannot {verb} '{name}', {'an' if dtype.is_signed else 'a'} {dtype} array"
            raise Rejected(
                problem, f"Convert the value with {'bool' if dtype is BOOL else 'int'}(...), or pass a float array."
            )
        if op in COMPARING and argument != "desired":
            return _comparable(context, op, element, value)
        return n.convert(context, value, dtype, storing=True)
    except Rejected as rejection:
        rejection.argument = argument
        raise


def _comparable(context: Context, op: Op, element: View, value: Value) -> Expr:
    """An operand in the element's type, which must not change what comparing the two gives."""
    dtype, given, code = element.array.dtype, n.type_of(context, value), context.code
    if given.dtype is dtype or (n.is_python_number(value) and dtype is not BOOL):
        return n.convert(context, value, dtype)
    source = n.cast(context, value, given.dtype)
    problem = f"the operand of atomic.{op} does not fit in {dtype}, the type of '{element.array.name}'"
    advice = f"Use a wider array, or convert the value with np.{dtype}(...)."
    if not dtype.is_float:
        (low, high), (least, most) = dtype.limits, given.dtype.limits
        # A value that could never win may as well be the last one that fits.
        if op is Op.MIN and most > high:
            source, most = code.let(source.apply("minimum", high)), high
        if op is Op.MAX and least < low:
            source, least = code.let(source.apply("maximum", low)), low
        if least < low or most > high:
            guard = context.guard(given.dtype.is_signed, error=OverflowError, problem=problem + ": {}", advice=advice)
            code.emit(s.Require(source, max(low, least), min(high, most), guard, at=code.at))
        return code.let(source.to(dtype))
    rounded = n.cast(context, value, dtype)
    if op is Op.COMPARE_EXCHANGE and not given.weak:  # rounding keeps the order of floats, but not their differences
        kept = n.compare(context, "eq", Scalar(rounded), value).expr | n.compare(context, "ne", value, value).expr
        guard = context.guard(False, error=OverflowError, problem=problem, advice=advice)
        code.emit(s.Require(kept.to(UINT8), 1, 1, guard, at=code.at))
    return rounded


def _perform(
    context: Context, op: Op, element: View, values: dict[str, Value], order: Value, scope: Value, failure: Value = None
) -> Value:
    dtype = element.array.dtype
    if dtype not in types_of(op):
        problem = f"atomic.{op} does not work on '{element.array.name}', an array of {dtype}"
        raise Rejected(problem, f"It takes {', '.join(map(str, types_of(op)))}.", "array")
    order = _order(op, order)
    failure = reading_part(order) if failure is None else _order(Op.LOAD, failure, "failure_order")
    named = list(values.items())
    several = op is Op.ADD and isinstance(values["value"], tuple)
    if several:
        named = [("value", part) for part in values["value"]]
        if len(named) not in (2, 4) or not element.indices:
            problem = f"cannot add a tuple of {len(named)} to '{element.array.name}'"
            raise Rejected(problem, "A tuple has 2 or 4 values, for neighbours on the array's last axis.", "value")
    operands = tuple(_operand(context, op, element, value, argument) for argument, value in named)
    results = tuple(Var("", dtype) for _ in range(len(named) if several else op is not Op.STORE))
    scope = choice(Scope, scope, "scope")
    context.code.emit(s.Atomic(op, place(element), operands, results, order, scope, failure, at=context.code.at))
    return tuple(map(Scalar, results)) if several else Scalar(results[0]) if results else None


def _modify(
    op: Op, context: Context, array: Value, index: Value, value: Value, *, order: Any = "relaxed", scope: Any = "device"
) -> Value:
    return _perform(context, op, locate(context, array, index), {"value": value}, order, scope)


def _load(context: Context, array: Value, index: Value, *, order: Any = "relaxed", scope: Any = "device") -> Value:
    return _perform(context, Op.LOAD, locate(context, array, index), {}, order, scope)


def _compare_exchange(
    context: Context,
    array: Value,
    index: Value,
    expected: Value,
    desired: Value,
    failure_order: Any = None,
    *,
    order: Any = "relaxed",
    scope: Any = "device",
) -> Value:
    values = {"expected": expected, "desired": desired}
    return _perform(context, Op.COMPARE_EXCHANGE, locate(context, array, index), values, order, scope, failure_order)


def _update(
    context: Context, array: Value, index: Value, function: Value, *, order: Any = "relaxed", scope: Any = "device"
) -> Value:
    element = locate(context, array, index)
    old = Var("old", element.array.dtype)
    with context.code.aside() as body:
        new = _operand(context, Op.UPDATE, element, context.call(function, [Scalar(old)], {}), "function")
    if contains(body, s.Store, s.Atomic, s.Update, s.Fence, s.Barrier, s.Collective):
        advice = "It may run several times, so it can only compute the new value from the old one."
        raise Rejected("the function given to atomic.update is not pure", advice, "function")
    order, scope = _order(Op.UPDATE, order), choice(Scope, scope, "scope")
    context.code.emit(s.Update(place(element), old, tuple(body), new, order, scope, at=context.code.at))
    return Scalar(old)


def _reference(context: Context, array: Value, index: Value, order: Any = "relaxed", scope: Any = "device") -> Value:
    return Reference(locate(context, array, index), choice(Order, order, "order"), choice(Scope, scope, "scope"))


def reference_method(reference: Reference) -> Handler:
    op = REFERENCE_METHODS[reference.method]
    default = reference.order
    if op is Op.LOAD:
        default = reading_part(default)
    if op is Op.STORE:
        default = {Order.acquire: Order.relaxed, Order.acq_rel: Order.release}.get(default, default)

    def perform(context: Context, values: dict[str, Value], order: Any, scope: Any, failure: Any = None) -> Value:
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
