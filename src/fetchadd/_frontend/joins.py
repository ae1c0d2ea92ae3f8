"""Where paths meet: the type that their values share, and the assignments that bring each into it."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar, cast

import numpy as np

from fetchadd._errors import Source
from fetchadd._frontend import arrays, choices, formulas, lists, mixed_numbers, scratch
from fetchadd._frontend import complex_numbers as c
from fetchadd._frontend import numbers as n
from fetchadd._frontend import views as v
from fetchadd._frontend.choices import Choice
from fetchadd._frontend.constants import same
from fetchadd._frontend.context import Again, Context
from fetchadd._frontend.lists import Growing
from fetchadd._frontend.storage import Length, Mark, Small, Storage, expression
from fetchadd._frontend.values import (
    Complex,
    Dynamic,
    Listed,
    Maybe,
    Rejected,
    Result,
    Scalar,
    Strength,
    Structure,
    Unbound,
    Value,
    describe,
    is_complex,
    is_number,
    is_static,
    rebuilt,
)
from fetchadd._frontend.views import View
from fetchadd._ir import statements as s
from fetchadd._ir.expressions import Array, Expr, Memory, Var, const, select
from fetchadd._ir.rewrite import rewrite
from fetchadd._model.dtypes import BOOL, INT64
from fetchadd._model.records import record

T = TypeVar("T")


@record(eq=False, slots=True)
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
    began: float = math.inf  # for the head of a loop, when the loop did


class Mismatch(Exception):
    """Two values that no variable could hold both of."""

    def __init__(self, *values: Value) -> None:
        self.first, self.second = map(describe, values)


class Meeting(NamedTuple):
    """Where some paths meet."""

    name: str = ""
    head: object = None  # if it is a loop's head or a cell, whose variables are assigned again and again
    since: float = math.inf  # when the outermost loop that a path comes through began; what is younger may be remade
    is_partial: bool = False  # on some paths there is no value


def _all(values: Sequence[Value], kind: type[T]) -> list[T]:
    """Gives the values if all are of the kind, and else none."""
    found = [each for each in values if isinstance(each, kind)]
    return found if len(found) == len(values) else []


def holder(context: Context, values: Sequence[Value], at: Meeting) -> Result:
    """New variables that can hold any of `values`. What all agree on needs none, except a number at a loop's head."""
    for missing in (Unbound, None):
        present = [_without(each, missing) for each in values if each is not missing]
        if present and (len(present) < len(values) or any(map(operator.is_not, present, values))):
            flag = mixed_numbers.holder(context, at.name, [False], bool(at.head))
            return Maybe(flag, holder(context, present, at._replace(is_partial=True)), missing)
    first = values[0]
    if all(same(first, each) for each in values) and _stays(first, at):
        return first
    if (tuples := _all(values, tuple)) and len({(len(each), type(rebuilt(each, ()))) for each in tuples}) == 1:
        made = rebuilt(tuples[0], [holder(context, parts, at) for parts in zip(*tuples, strict=True)])
        if isinstance(made, Listed):
            made.makers = frozenset().union(*(getattr(each, "makers", None) or () for each in tuples))
        return made
    if all(isinstance(each, Listed | Growing) for each in values):
        return lists.holder(context, values, at.name, at.head)
    if (views := _all(values, View)) and len({each.ndim for each in views}) == 1:
        return _array_holder(context, views, at)
    if (objects := _all(values, Structure)) and len({(each.kind, *sorted(each.fields)) for each in objects}) == 1:
        return _structure_holder(context, objects, at)
    if any(map(is_complex, values)) and all(is_complex(each) or is_number(each) for each in values):
        with context.code.aside():
            part = c.unified(context, *values)[0].real
        return Complex(*(mixed_numbers.holder(context, at.name, [part], bool(at.head)) for _ in range(2)))
    if all(map(is_number, values)):
        return mixed_numbers.holder(context, at.name, values, bool(at.head))
    unlike = (each for each in values if not same(first, each) and not (is_number(first) and is_number(each)))
    raise Mismatch(first, next(unlike, first))


def _without(value: Value, missing: object) -> Value:
    return value.value if isinstance(value, Maybe) and value.missing is missing else value


def _stays(value: Value, at: Meeting) -> bool:
    """Tells whether a value that all paths agree on can stand for itself."""
    if isinstance(value, tuple):
        return all(_stays(each, at) for each in value)
    is_numeric = is_number(value) or is_complex(value)
    if is_numeric and (at.head or (at.is_partial and not is_static(value))):
        return False
    if is_static(value) or not at.is_partial or at.since == math.inf:
        return True
    return getattr(value, "born", math.inf) < at.since


def _shape_holder(context: Context, views: Sequence[View], at: Meeting) -> tuple[Length, ...]:
    shape: list[Length] = []
    for lengths in zip(*(each.shape for each in views), strict=True):
        first, *rest = (v.terms(context, expression(each)) for each in lengths)
        is_steady = context.extents_in(expression(lengths[0])) is not None or views[0].born < at.since
        is_steady = is_steady and expression(lengths[0]) not in context.mutable
        if is_steady and all(each == first for each in rest):
            shape.append(lengths[0])
        else:
            shape.append(mixed_numbers.holder(context, "length", [0], bool(at.head)))
    return tuple(shape)


def _array_holder(context: Context, views: Sequence[View], at: Meeting) -> View:
    """Makes a choice among the arrays, or room for a copy of whichever arrives."""
    options = list({id(each): each for view in views for each in choices.options_of(view)}.values())
    is_whole = all(type(e.storage) is Storage and None not in e.axes and e.axes[:1] in ((), (0,)) for e in options)
    can_choose = len({each.element for each in options}) == 1 and all(each.born < at.since for each in options)
    site = at.name, views[0].ndim
    with context.code.aside():
        shapes = [each.shape if is_whole else v.settled_shape(context, each.shape) for each in views]
        element = v.common_element(context, *views)
        model = c.cast(context, Scalar(Var("", element.dtype)), element)
    is_small = len({*shapes}) == 1 and v.is_spelt(shapes[0])
    shape = shapes[0] if is_small else _shape_holder(context, views, at)
    storage: Storage
    if can_choose and (not is_small or site in context.findings.chosen or context.findings.is_eager):
        storage = Choice(options, mixed_numbers.holder(context, at.name, [0], bool(at.head)).expr)
    elif is_whole and not is_small and len({each.element for each in options}) > 1:
        raise Mismatch(views[0], next(each for each in views if each.element != views[0].element))
    elif is_small:
        storage = Small(context, cast(tuple[int, ...], shape), element, (at.name, shape))
        storage.cells = [holder(context, [model, c.cast(context, model, element)], at) for _ in np.ndindex(*shape)]  # type: ignore[arg-type]
    elif all(isinstance(each, int) for each in shape):
        storage = scratch.Scratch(context, cast(tuple[int, ...], shape), element)
    else:
        storage = scratch.Flat(context, shape, element, scratch.capacity_for(context, *shapes))
    storage.head, storage.choice = at.head, site
    storage.own_lengths = [each for each in shape if isinstance(each, Scalar) and each not in views[0].shape]
    axes = tuple(range(len(shape))) if isinstance(storage, scratch.Scratch | scratch.Flat) else (None,) * len(shape)
    return View(storage, shape, axes, turned=any(each.turned for each in views))


class Cell:
    """The variables of a field that the kernel changes. Their types must suit every value that it gets."""

    is_open = True

    def __init__(self, context: Context, key: object, name: str, values: Sequence[Value]) -> None:
        self.key, self.at = (key, name), Meeting(name, self, -math.inf)
        widest = [context.findings.models[self.key]] if self.key in context.findings.models else []
        self.variables = self._holder(context, [*values, *widest])

    def _holder(self, context: Context, values: Sequence[Value]) -> Result:
        try:
            return holder(context, values, self.at)
        except Mismatch as mismatch:
            problem = f"the field '{self.at.name}' cannot change from {mismatch.first} to {mismatch.second}"
            raise Rejected(problem, "Only numbers, arrays, tuples of those and None can take turns in it.") from None

    def set(self, context: Context, value: Value) -> None:
        if not same_types(self.variables, wanted := self._holder(context, [self.variables, value])):
            context.findings.models[self.key] = _portable(self, next_guess(self.variables, wanted))
            raise Again
        assign(context, self.variables, value if isinstance(value, View) else context.freeze(value))


def _portable(cell: Cell, value: Value) -> Value:
    """Keeps only the types of a holder, for the next pass."""
    if isinstance(value, tuple):
        return rebuilt(value, (_portable(cell, each) for each in value))
    if isinstance(value, Maybe):
        return replace(value, value=_portable(cell, value.value))
    if isinstance(value, View):
        shape = tuple(each if isinstance(each, int) else Scalar(Var("", INT64), Strength.WEAK) for each in value.shape)
        storage = Storage(Array("", value.element.dtype, value.ndim, memory=Memory.PRIVATE), value.element)
        return View(storage, shape, (None,) * value.ndim, turned=value.turned)
    if isinstance(value, Structure) and not any(isinstance(each, Cell) for each in value.fields.values()):
        return replace(value, fields={name: _portable(cell, each) for name, each in value.fields.items()})
    if isinstance(value, Structure | Growing):
        raise Rejected(f"the field '{cell.at.name}' cannot get another {value.describe()[2:]}", "Change it in place.")
    return value


def contents(field: Value) -> Value:
    return field.variables if isinstance(field, Cell) else field


def new_token(context: Context) -> Array:
    context.small.add(token := Array("", BOOL, 0, memory=Memory.PRIVATE))
    return token


def _structure_holder(context: Context, objects: Sequence[Structure], at: Meeting) -> Structure:
    kind, fields = objects[0].kind, dict[str, Value]()
    is_own = all(each.token for each in objects)
    for name in objects[0].fields:
        values = [contents(each.fields[name]) for each in objects]
        if is_own and (kind, name) in context.findings.changed:
            fields[name] = Cell(context, (kind, at.name), name, values)
        else:
            fields[name] = holder(context, values, at._replace(name=f"{at.name}.{name}"))
    return Structure(kind, fields, new_token(context) if is_own else None, head=at.head)


def detached(context: Context, value: Value) -> Value:
    """Gives what a name holds now, if the name's own variables will be overwritten."""
    if isinstance(value, View) and value.storage.is_changing:
        if not isinstance(value.storage, Choice):
            return arrays.stand_in(context, value)
        return choices.settled_now(context, value) or arrays.standing_for(context, v.copied(context, value), value)
    if isinstance(value, Structure | Growing) and getattr(value.head, "is_open", False):
        twin = holder(context, [value], Meeting("copy", None, -math.inf, is_partial=True))
        assign(context, twin, value)
        return twin
    return value


def same_types(a: Value, b: Value) -> bool:
    """Tells whether two holders for one name have the same types."""
    if a is b or isinstance(a, Cell):
        return True
    if isinstance(a, tuple) and isinstance(b, tuple):
        return all(map(same_types, a, b)) and getattr(a, "makers", None) == getattr(b, "makers", None)
    if isinstance(a, Maybe) and isinstance(b, Maybe):
        return a.missing is b.missing and same_types(a.value, b.value)
    if isinstance(a, Structure) and isinstance(b, Structure):
        return a.head is b.head and all(same_types(each, b.fields[name]) for name, each in a.fields.items())
    if isinstance(a, Growing) and isinstance(b, Growing):
        return a.head is b.head
    if isinstance(a, View) and isinstance(b, View):
        return _kind_of_array(a) == _kind_of_array(b)
    if isinstance(a, Complex) and isinstance(b, Complex):
        return same_types(a.real, b.real)
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        types = [[each.dtype for each in mixed_numbers.variables(number)] for number in (a, b)]
        return a.strength is b.strength and types[0] == types[1]
    return not (isinstance(a, Dynamic) or isinstance(b, Dynamic))


def _kind_of_array(holder: View) -> object:
    storage = holder.storage
    lengths = [str(each) if isinstance(each, int) else each in storage.own_lengths for each in holder.shape]
    return storage.head, type(storage), holder.element, len(getattr(storage, "options", ())), lengths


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
    for binding, gap in paths:
        with context.code.aside() as statements:
            context.code.at = binding.at or context.code.at
            assign(context, variables, binding.value)
        gap.statements.extend(statements)


def assign(context: Context, variables: Value, value: Value) -> None:
    """Fills a holder with one of the values that it was made for."""
    if variables is value:
        return
    if isinstance(variables, Maybe):
        is_maybe = isinstance(value, Maybe) and value.missing is variables.missing
        present = value.present if isinstance(value, Maybe) and is_maybe else value is not variables.missing
        with context.code.aside() as filling:
            if present is not False:
                assign(context, variables.value, _without(value, variables.missing))
        # Numbers always get some value, so that none seems to be needed from earlier.
        is_copy = all(isinstance(each, s.Assign) for each in filling)
        with context.code.when(n.cast(context, present, BOOL)) if is_maybe and not is_copy else nullcontext():
            context.code.emit(*filling)
        for each in _own_variables(variables.value) if present is False else ():
            context.code.assign(each, 0)
        mixed_numbers.assign(context, variables.present, present)
    elif isinstance(variables, tuple):
        for pair in zip(variables, cast(tuple[Value, ...], value), strict=True):
            assign(context, *pair)
    elif isinstance(variables, Complex):
        assign(context, c.split(variables), (*c.split(value), 0)[:2])
    elif isinstance(variables, Scalar):
        mixed_numbers.assign(context, variables, value)
    elif isinstance(variables, View):
        _assign_array(context, variables, cast(View, value))
    elif isinstance(variables, Growing):
        lists.assign(context, variables, value)
    elif isinstance(variables, Structure):
        _assign_structure(context, variables, cast(Structure, value))


def _own_variables(holder: Value) -> Iterator[Var]:
    """Lists the variables that a holder has for numbers."""
    if isinstance(holder, tuple | Complex):
        for part in holder if isinstance(holder, tuple) else c.split(holder):
            yield from _own_variables(part)
    elif isinstance(holder, Maybe):
        yield from _own_variables((holder.present, holder.value))
    elif isinstance(holder, Scalar):
        yield from (each for each in mixed_numbers.variables(holder) if isinstance(each, Var))


def _assign_structure(context: Context, copy: Structure, original: Structure) -> None:
    for name, field_ in copy.fields.items():
        if isinstance(field_, Cell):
            field_.set(context, contents(original.fields[name]))
        else:
            assign(context, field_, contents(original.fields[name]))
    if copy.token and original.token:
        code = context.code
        code.emit(Mark("read", original.token, at=code.at), Mark("made", copy.token))
        code.emit(Mark("stands", copy.token, original.token, at=code.at))


def _assign_array(context: Context, holder: View, value: View) -> None:
    storage, code, original = holder.storage, context.code, value
    lengths = context.freeze(value.shape)
    if isinstance(storage, Choice):
        places = [next(k for k, e in enumerate(storage.options) if e is each) for each in choices.options_of(value)]
        which: Expr = const(places[0])
        for number, place in enumerate(places[1:], 1):
            which = select(cast(Choice, value.storage).selector.eq(number), place, which)
        code.assign(cast(Var, storage.selector), which)
    elif isinstance(storage, Small):
        cells = v.cells(context, value, v.known_shape(context, value))
        assign(context, tuple(storage.cells or ()), context.freeze(tuple(cells)))
        storage.fill(context, storage.cells or [])
    else:
        value = formulas.safe_from(context, holder, value)
        code.emit(Mark("made", storage.array))
        if isinstance(storage, scratch.Flat):
            storage.require_room(context, lengths)
    for own, length in zip(holder.shape, lengths, strict=True):
        if own in storage.own_lengths:
            assign(context, own, length)
    if not isinstance(storage, Choice | Small):
        for at in v.each_index(context, holder.shape, False):
            holder.store(context, at, c.cast(context, value.load(context, at), holder.element))
    for each in () if isinstance(storage, Choice) else choices.options_of(original):
        code.emit(Mark("stands", storage.array, each.storage.array, storage.choice, at=code.at))
