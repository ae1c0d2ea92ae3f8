"""Lists that a kernel changes. Each number of an item has a column of scratch, and the length is a variable.

A list is first taken to be a constant one. A change to it, or a length that depends on the data, starts the pass anew.
The methods that need no more than these primitives are in `_functions/lists.py`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

from fetchadd._frontend import complex_numbers as c
from fetchadd._frontend import numbers as n
from fetchadd._frontend import scratch
from fetchadd._frontend import views as v
from fetchadd._frontend.context import Again, Context, Handler
from fetchadd._frontend.storage import Index, Mark
from fetchadd._frontend.values import (
    Collection,
    Complex,
    Element,
    Listed,
    Never,
    Rejected,
    Result,
    Scalar,
    Strength,
    Structure,
    Type,
    Value,
    describe,
    is_complex,
    is_number,
    now,
)
from fetchadd._frontend.views import View
from fetchadd._ir.expressions import Array, Expr, Memory, Var, const, select
from fetchadd._model.dtypes import BOOL, INT64

_ITEMS = "Its items can be numbers, small arrays, and tuples and unchanging structures of those, all of one form."
_TABLE = "For a table, use an array, as from np.zeros((rows, columns)). For an item, use a tuple."


class Form(NamedTuple):
    """How an item is put together from its numbers. A plain number has no `kind`."""

    kind: Any = None  # a class, or `View`
    detail: Any = None  # a structure's fields, or an array's shape and element
    parts: tuple[Form, ...] = ()


class Model(NamedTuple):
    form: Form
    types: tuple[Type, ...]


def _taken_apart(context: Context, item: Value, numbers: list[Value], arrays: list[Array]) -> Form:
    """Adds the item's numbers to a list, and the arrays that they were copied from to another."""

    def parts(values: Sequence[Value]) -> tuple[Form, ...]:
        return tuple(_taken_apart(context, each, numbers, arrays) for each in values)

    if is_number(item):
        numbers.append(item)
        return Form()
    if is_complex(item):
        return Form(complex, None, parts(c.split(c.unified(context, item)[0])))
    if isinstance(item, tuple):
        return Form(type(item), None, parts(item))
    if isinstance(item, Structure) and not any((item.kind, each) in context.findings.changed for each in item.fields):
        return Form(item.kind, tuple(item.fields), parts([*item.fields.values()]))
    if isinstance(item, View) and v.is_spelt(shape := v.settled_shape(context, item.shape)):
        arrays.append(item.storage.array)
        return Form(View, (shape, item.element), parts(v.cells(context, item, v.known_shape(context, item))))
    advice = _TABLE if isinstance(item, Growing) else _ITEMS
    raise Rejected(f"a list that changes cannot hold {describe(item)}", advice)


def _put_together(context: Context, form: Form, numbers: Iterator[Scalar]) -> Result:
    parts = [_put_together(context, each, numbers) for each in form.parts]
    if form.kind is None:
        return next(numbers)
    if form.kind is complex:
        return Complex(*parts)
    if form.kind is View:
        view = v.small(context, form.detail[0], form.detail[1], parts)
        view.storage.frozen = "this array is an item of a list"
        context.small.discard(view.storage.array)
        return view
    if issubclass(form.kind, tuple):
        return tuple.__new__(form.kind, parts)
    return Structure(form.kind, dict(zip(form.detail, parts, strict=True)))


def _covering(context: Context, a: Type, b: Type) -> Type:
    """Finds a type that keeps the values of both, as a list keeps each item as it is."""
    if a.weak == b.weak:
        return n.promote(context, a, b)
    dtype = n.promote(context, Type(a.dtype), Type(b.dtype)).dtype
    return Type(dtype, Strength.STRONG if dtype in (each.dtype for each in (a, b) if not each.weak) else Strength.WEAK)


class Growing(Collection):
    """A list or a deque. `key` is the same for it on every pass."""

    def __init__(self, context: Context, key: object, kind: type = list, head: object = None) -> None:
        self.key, self.kind, self.head, self.born = key, kind, head, now()
        self.length, self.first = Var("length", INT64), Var("first", INT64)  # a deque's items go round from its first
        self.capacity, self.columns = context.room.unforeseen, list[scratch.Flat]()
        self.token = Array("", BOOL, 0, memory=Memory.PRIVATE)  # stands for it in `aliasing`
        self.model: Model | None = None
        context.small.add(self.token)
        if known := context.findings.models.get(key):
            assert isinstance(known, Model)
            self._adopt(context, known)

    def describe(self) -> str:
        return f"a {self.kind.__name__}"

    def _adopt(self, context: Context, model: Model) -> None:
        self.model = model
        self.columns = [scratch.Flat(context, [self.capacity], Element(e.dtype), self.capacity) for e in model.types]
        context.code.emit(*(Mark("made", each.array) for each in self.columns))

    def admit(self, context: Context, model: Model) -> None:
        """Makes sure that the columns suit such items."""
        if known := self.model:
            if known.form != model.form:
                raise Rejected(f"the items of this {self.kind.__name__} differ in their form", _ITEMS)
            model = Model(model.form, tuple(_covering(context, *e) for e in zip(known.types, model.types, strict=True)))
        if model != known:
            context.findings.models[self.key] = model
            if known or self.key in context.unmodelled:
                raise Again
            self._adopt(context, model)

    def mark(self, context: Context, event: str) -> None:
        context.code.emit(Mark(event, self.token, at=context.code.at))

    def start(self, context: Context) -> None:
        self.mark(context, "made")
        context.code.assign(self.length, 0)
        context.code.assign(self.first, 0)

    def _slot(self, position: Expr) -> list[Index]:
        return [Index((self.first + position) & self.capacity - 1 if self.kind is deque else position)]

    def numbers_at(self, context: Context, position: Expr) -> list[Scalar]:
        if not self.model:  # nothing has been put in it, as far as this pass has seen
            context.unmodelled.add(self.key)
            raise Never
        self.mark(context, "read")
        pairs = zip(self.columns, self.model.types, strict=True)
        return [replace(column.load(context, self._slot(position)), strength=kind.strength) for column, kind in pairs]

    def get(self, context: Context, position: Expr) -> Result:
        numbers = self.numbers_at(context, position)
        assert self.model
        return _put_together(context, self.model.form, iter(numbers))

    def put(self, context: Context, position: Expr, item: Value) -> None:
        numbers: list[Value] = []
        arrays: list[Array] = []
        form = _taken_apart(context, item, numbers, arrays)
        self.admit(context, Model(form, tuple(n.type_of(context, each) for each in numbers)))
        self.put_numbers(context, position, numbers)
        context.code.emit(*(Mark("holds", self.token, each, at=context.code.at) for each in arrays))

    def put_numbers(self, context: Context, position: Expr, numbers: Sequence[Value]) -> None:
        self.mark(context, "changed")
        for column, number in zip(self.columns, numbers, strict=True):
            if column.element.dtype.is_float:
                n.require_kept(context, number, column.element.dtype)
            (place,) = column.places(context, self._slot(position))
            context.code.store(place, n.cast(context, number, column.element.dtype))

    def require_room(self, context: Context) -> None:
        problem = f"this {self.kind.__name__} has reached the limit of {self.capacity:,} items"
        context.require_range(self.length, 0, self.capacity - 1, error=MemoryError, problem=problem)

    def position(self, context: Context, index: Value, problem: str) -> Expr:
        """Checks an index, and counts it from the start."""
        code, given = context.code, n.integer(context, index, "an index")
        at = code.let(select(given < 0, given + self.length, given))
        with code.when(at.to(INT64.unsigned) >= self.length.to(INT64.unsigned), rare=True):
            context.fail(given, problem=problem)
        return at


def made_of(context: Context, items: Sequence[Value], kind: type = list) -> Growing:
    made = Growing(context, context.site, kind)
    made.start(context)
    for item in items:
        append(context, made, item)
    return made


def make_changeable(context: Context, value: Listed) -> NoReturn:
    """Has the next pass make a list so that it can be changed."""
    if not value.makers or value.makers <= context.findings.changed:
        raise Rejected("this list cannot be changed in a kernel", "Change a copy of it, from list(...).")
    context.findings.changed |= value.makers
    raise Again


def holder(context: Context, values: Sequence[Value], name: str, head: object) -> Growing:
    """Makes room for a copy of whichever list arrives."""
    kinds = [each.kind for each in values if isinstance(each, Growing)]
    return Growing(context, (list, name, context.function_site), kinds[0] if kinds else list, head)


def assign(context: Context, copy: Growing, original: Value) -> None:
    code = context.code
    copy.start(context)
    if isinstance(original, tuple):
        if isinstance(original, Listed) and original.makers:  # so that `aliasing` can follow it
            make_changeable(context, original)
        for item in original:
            append(context, copy, item)
        return
    assert isinstance(original, Growing)
    if original.model:
        copy.admit(context, original.model)
        with code.count(0, code.variable(original.length)) as k:
            copy.put_numbers(context, k, original.numbers_at(context, k))
        code.assign(copy.length, original.length)
    else:
        context.unmodelled.add(original.key)
    code.emit(Mark("stands", copy.token, original.token, at=code.at))


def length(context: Context, items: Growing) -> Scalar:
    items.mark(context, "read")
    return Scalar(context.code.variable(items.length), Strength.WEAK)


def item(context: Context, items: Growing, index: Value) -> Result:
    return items.get(context, items.position(context, index, "index {} is out of range for this list"))


def set_item(context: Context, items: Growing, index: Value, value: Value) -> None:
    items.put(context, items.position(context, index, "index {} is out of range for this list"), value)


def append(context: Context, self: Growing, item: Value, /) -> None:
    self.require_room(context)
    self.put(context, self.length, item)
    context.code.assign(self.length, self.length + 1)


def _append_left(context: Context, self: Growing, item: Value, /) -> None:
    self.require_room(context)
    context.code.assign(self.first, self.first - 1)
    self.put(context, const(0), item)
    context.code.assign(self.length, self.length + 1)


def _shorten(context: Context, items: Growing) -> None:
    context.require_range(items.length, 1, INT64.limits[1], problem=f"pop from an empty {items.kind.__name__}")
    items.mark(context, "changed")
    context.code.assign(items.length, items.length - 1)


def _pop(context: Context, self: Growing, index: Value = -1, /) -> Result:
    if not (isinstance(index, int) and index == -1):
        return context.library("lists.pop_at", self, index)
    _shorten(context, self)
    return self.get(context, self.length)


def _pop_left(context: Context, self: Growing) -> Result:
    _shorten(context, self)
    found = self.get(context, const(0))
    context.code.assign(self.first, self.first + 1)
    return found


def _clear(context: Context, self: Growing) -> None:
    self.mark(context, "changed")
    context.code.assign(self.length, 0)


def sample(context: Context, items: Growing) -> Result:
    """Makes an item of zeros, for its types and its shape."""
    if not items.model:
        context.unmodelled.add(items.key)
        return 0.0
    zeros = (Scalar(const(0, each.dtype), each.strength) for each in items.model.types)
    return _put_together(context, items.model.form, zeros)


def _deque(context: Context, iterable: Value = (), /) -> Growing:
    context.library("lists.extend", made := made_of(context, (), deque), iterable)
    return made


METHODS: dict[str, Handler] = {"append": append, "pop": _pop, "clear": _clear}
OF_DEQUES: dict[str, Handler] = {"appendleft": _append_left, "popleft": _pop_left}
HANDLERS: dict[Any, Handler] = {deque: _deque}
