"""Numbers whose type differs between paths: the variables that hold any of them, and keep the value that Python has."""

from collections.abc import Sequence
from dataclasses import replace

from fetchadd._frontend import complex_numbers as c
from fetchadd._frontend import numbers as n
from fetchadd._frontend.context import Context
from fetchadd._frontend.values import Other, Result, Scalar, Strength, Type, Value, is_complex
from fetchadd._ir.expressions import FALSE, TRUE, Expr, Var, const, select
from fetchadd._model.dtypes import BOOL, INT64, SIGNED, DType


def holder(context: Context, name: str, values: Sequence[Value], is_reassigned: bool = False) -> Scalar:
    """Makes variables for a number, with an `Other` if the common type would change some, or compute differently."""

    def variable(dtype: DType) -> Var:
        made = Var(name, dtype)
        context.mutable.update([made] if is_reassigned else [])
        return made

    if context.in_numba:  # which has no weak numbers, and rounds where it must
        return Scalar(variable(n.promote(context, *(Type(n.type_of(context, each).dtype) for each in values)).dtype))
    (dtype, strength), other = _shared_type(context, values), None
    if dtype.is_float:
        exact = [second.value if (second := _other(each)) and second.value else each for each in values]
        changed = [each for each in exact if n.can_change(context, each, dtype)]
        if changed and (kind := n.common_type(context, *changed)).dtype is not dtype:
            other = Other(variable(BOOL), Scalar(variable(kind.dtype), kind.strength))
    is_narrow = strength is Strength.STRONG and dtype not in (BOOL, INT64, context.dialect.float)
    if not other and is_narrow and any(_other(each) or _is_python(context, each) for each in values):
        other = Other(variable(BOOL))
    return Scalar(variable(dtype), strength, other=other)


def _other(value: Value) -> Other | None:
    return value.other if isinstance(value, Scalar) else None


def _is_python(context: Context, value: Value) -> bool:
    kind = n.type_of(context, value)
    return kind.weak and kind.dtype is not BOOL


def _contents(context: Context, holder: Scalar, value: Value, taken: Expr = TRUE) -> list[Expr]:
    """What each of the holder's variables gets for a number. It fails the launch if one is `taken` and would change."""
    dtype, exact = holder.expr.dtype, value
    when: Expr = TRUE
    if other := _other(value):
        when, exact = other.when, other.value
    if not (holder.other and holder.other.value):
        if exact is not None and not context.in_numba:
            n.require_kept(context, exact, dtype, taken if when is TRUE else taken & when)
        is_python = when if other or _is_python(context, value) else FALSE
        return [n.cast(context, value, dtype), *([is_python] if holder.other else [])]
    wide = holder.other.value.expr.dtype
    if exact is None or not n.can_change(context, exact, dtype):
        if wide.is_float and (exact is None or _is_python(context, value)):
            return [n.cast(context, value, dtype), when, n.cast(context, value, wide)]
        return [n.cast(context, value, dtype), FALSE, const(0, wide)]
    n.require_kept(context, exact, wide, taken if when is TRUE else taken & when)
    return [n.cast(context, value, dtype), when, n.cast(context, exact, wide)]


def variables(holder: Scalar) -> list[Expr]:
    other = holder.other
    return [holder.expr, *([other.when] if other else []), *([other.value.expr] if other and other.value else [])]


def either(context: Context, condition: Scalar, yes: Value, no: Value) -> Result:
    """One of two numbers that have both been computed, as Python picks one: with no promotion that could show."""
    if is_complex(yes) or is_complex(no):
        return c.choose(context, condition, yes, no)
    model, taken = holder(context, "", [yes, no]), n.cast(context, condition, BOOL)
    sides = _contents(context, model, yes, taken), _contents(context, model, no, ~taken)
    chosen, *rest = (context.code.let(select(taken, a, b)) for a, b in zip(*sides, strict=True))
    exact = replace(model.other.value, expr=rest[1]) if model.other and model.other.value else None
    return Scalar(chosen, model.strength, other=Other(rest[0], exact) if rest else None)


def _shared_type(context: Context, values: Sequence[Value]) -> Type:
    shared = n.common_type(context, *values)
    constants = [each for each in values if n.is_python_number(each)]
    if shared.weak or not shared.dtype.is_integer or not constants:
        return shared
    # As after `found = -1`: the constant never met the other type, so it need not fit.
    low, high = min(*constants, shared.dtype.limits[0]), max(*constants, shared.dtype.limits[1])
    fitting = (each for each in (shared.dtype, *SIGNED) if each.limits[0] <= low and high <= each.limits[1])
    return Type(next(fitting, shared.dtype))


def assign(context: Context, holder: Scalar, value: Value) -> None:
    for slot, contents in zip(variables(holder), _contents(context, holder, value), strict=True):
        assert isinstance(slot, Var)
        context.code.assign(slot, contents)
