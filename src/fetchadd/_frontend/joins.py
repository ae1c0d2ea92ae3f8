"""Where paths meet: the type that their values share, and the assignments that bring each into it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from fetchadd._errors import Source
from fetchadd._frontend import complex_numbers as c
from fetchadd._frontend import numbers as n
from fetchadd._frontend import views as v
from fetchadd._frontend.constants import same
from fetchadd._frontend.context import Context
from fetchadd._frontend.storage import Mark, Small
from fetchadd._frontend.values import (
    Complex,
    Other,
    Rejected,
    Result,
    Scalar,
    Strength,
    Type,
    Value,
    describe,
    is_complex,
    is_number,
    rebuilt,
)
from fetchadd._frontend.views import View
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import FALSE, TRUE, Expr, Var, const, select
from fetchadd._ir.rewrite import rewrite
from fetchadd._model.dtypes import BOOL, INT64, SIGNED, DType


@dataclass(frozen=True, eq=False, slots=True)
class Gap(s.Statement):
    """The end of one path. It gets its assignments later, once a name turns out to be read after the paths meet."""

    statements: list[s.Statement] = field(default_factory=list)


def close_gaps(body: s.Body) -> s.Body:
    return rewrite(body, lambda each: each.statements if isinstance(each, Gap) else None)


class Binding(NamedTuple):
    value: Value
    at: Source | None


Path = tuple[Binding, Gap]


@dataclass(eq=False)
class Join:
    """A name that has different bindings on the paths to one point."""

    name: str
    arrivals: list[tuple[Binding | Join, Gap]]
    is_open: bool = False  # the head of a loop whose end has not been reached, so that an arrival is missing
    widest: Value = None  # for the head of a loop, what an earlier walk of its body found
    merged: Binding | None = None  # once it has been read


class Mismatch(Exception):
    """Two values that no variable could hold both of."""

    def __init__(self, *values: Value) -> None:
        self.first, self.second = map(describe, values)


def holder(context: Context, name: str, values: Sequence[Value], head: object = None) -> Result:
    """New variables that can hold any of `values`. What all agree on needs none, except a number at a loop's `head`."""
    first = values[0]
    if not head and all(same(first, each) for each in values):
        return first
    tuples = [each for each in values if isinstance(each, tuple)]
    if len(tuples) == len(values) and len({(len(each), type(rebuilt(each, ()))) for each in tuples}) == 1:
        return rebuilt(tuples[0], [holder(context, name, parts, head) for parts in zip(*tuples, strict=True)])
    views = [each for each in values if isinstance(each, View)]
    if len(views) == len(values) and not all(each is first for each in values):
        return _array_holder(context, name, views, head)
    if any(map(is_complex, values)) and all(is_complex(each) or is_number(each) for each in values):
        with context.code.aside():
            part = c.unified(context, *values)[0].real
        return Complex(*(holder(context, name, [part, Scalar(part.expr, part.strength)], head) for _ in range(2)))
    if all(map(is_number, values)):
        return _number_holder(context, name, values, head)
    for each in values:
        if not same(first, each) and not (is_number(first) and is_number(each)):
            raise Mismatch(first, each)
    return first


def _number_holder(context: Context, name: str, values: Sequence[Value], head: object = None) -> Scalar:
    """Makes variables for a number, with an `Other` if the common type would change some, or compute differently."""

    def variable(dtype: DType) -> Var:
        made = Var(name, dtype)
        context.mutable.update([made] if head else [])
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


def _variables(holder: Scalar) -> list[Expr]:
    other = holder.other
    return [holder.expr, *([other.when] if other else []), *([other.value.expr] if other and other.value else [])]


def either(context: Context, condition: Scalar, yes: Value, no: Value) -> Result:
    """One of two numbers that have both been computed, as Python picks one: with no promotion that could show."""
    if is_complex(yes) or is_complex(no):
        return c.choose(context, condition, yes, no)
    model, taken = _number_holder(context, "", [yes, no]), n.cast(context, condition, BOOL)
    sides = _contents(context, model, yes, taken), _contents(context, model, no, ~taken)
    chosen, *rest = (context.code.let(select(taken, a, b)) for a, b in zip(*sides, strict=True))
    exact = replace(model.other.value, expr=rest[1]) if model.other and model.other.value else None
    return Scalar(chosen, model.strength, other=Other(rest[0], exact) if rest else None)


def _array_holder(context: Context, name: str, views: Sequence[View], head: object) -> View:
    """A small array for a copy of whichever arrives."""
    whole = [not each.is_small and None not in each.axes and each.axes[:1] in ((), (0,)) for each in views]
    with context.code.aside():
        try:
            shapes = [] if all(whole) else [v.known_shape(context, each) for each in views]
        except Rejected:
            shapes = []
        element = v.common_element(context, *views)
        if len({*shapes}) != 1:
            different = (each for each, shape in zip(views, shapes, strict=False) if shape != shapes[0])
            raise Mismatch(views[0], next(different, next(each for each in views if each is not views[0])))
        storage = Small(context, shapes[0], element, (name, shapes[0]))
        model = c.cast(context, Scalar(Var("", element.dtype)), element)
    storage.head = head
    storage.cells = [
        holder(context, name, [model, c.cast(context, model, element)], head) for _ in np.ndindex(shapes[0])
    ]
    return View(storage, shapes[0], (None,) * len(shapes[0]), turned=any(each.turned for each in views))


def _shared_type(context: Context, values: Sequence[Value]) -> Type:
    shared = n.common_type(context, *values)
    constants = [each for each in values if n.is_python_number(each)]
    if shared.weak or not shared.dtype.is_integer or not constants:
        return shared
    # As after `found = -1`: the constant never met the other type, so it need not fit.
    low, high = min(*constants, shared.dtype.limits[0]), max(*constants, shared.dtype.limits[1])
    fitting = (each for each in (shared.dtype, *SIGNED) if each.limits[0] <= low and high <= each.limits[1])
    return Type(next(fitting, shared.dtype))


def same_types(a: Value, b: Value) -> bool:
    """Tells whether two holders for one name have the same types."""
    if isinstance(a, tuple) and isinstance(b, tuple):
        return all(map(same_types, a, b))
    if isinstance(a, View) and isinstance(b, View):
        heads = [getattr(each.storage, "head", None) for each in (a, b)]
        return a is b or (heads[0] is heads[1] and a.element == b.element)
    if isinstance(b, Complex):
        return isinstance(a, Complex) and same_types(a.real, b.real)
    if not (isinstance(a, Scalar) and isinstance(b, Scalar)):
        return True
    return a.strength is b.strength and [e.dtype for e in _variables(a)] == [e.dtype for e in _variables(b)]


def next_guess(last: Value, wanted: Value) -> Result:
    """The type for the head of a loop at its next walk. What a number of an outgrown type needed is forgotten."""
    if isinstance(last, tuple) and isinstance(wanted, tuple):
        return rebuilt(wanted, map(next_guess, last, wanted))
    if isinstance(last, Scalar) and isinstance(wanted, Scalar):
        if (last.expr.dtype, last.strength) != (wanted.expr.dtype, wanted.strength):
            return replace(wanted, other=None)
    return wanted


def deliver(context: Context, variables: Value, paths: Sequence[Path]) -> None:
    """Fills `variables` at the end of each path."""

    def assign(variable: Value, value: Value) -> None:
        if isinstance(variable, tuple):
            assert isinstance(value, tuple)
            for pair in zip(variable, value, strict=True):
                assign(*pair)
        elif variable is not value and isinstance(variable, Complex):
            assign(c.split(variable), (*c.split(value), 0)[:2])
        elif variable is not value and isinstance(variable, View):
            storage = variable.storage
            assert isinstance(storage, Small) and storage.cells is not None and isinstance(value, View)
            assign(tuple(storage.cells), context.freeze(tuple(v.cells(context, value, v.known_shape(context, value)))))
            storage.fill(context, storage.cells)
            context.code.emit(Mark("stands", storage.array, value.storage.array, at=context.code.at))
        elif variable is not value and isinstance(variable, Scalar) and isinstance(variable.expr, Var):
            for slot, contents in zip(_variables(variable), _contents(context, variable, value), strict=True):
                assert isinstance(slot, Var)
                context.code.assign(slot, contents)

    for binding, gap in paths:
        with context.code.aside() as statements:
            context.code.at = binding.at
            assign(variables, binding.value)
        gap.statements.extend(statements)
