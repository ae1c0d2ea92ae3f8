"""Stand-ins for a call's values. Each has this call's own value, and records what is done with it.

Arithmetic becomes a formula. Whatever Python must know, such as the outcome of a comparison, becomes a guard.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum
from functools import partial
from types import BuiltinFunctionType, EllipsisType, FunctionType, GetSetDescriptorType, SimpleNamespace
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fetchadd._native.builtins import native
from fetchadd._plan import bounds
from fetchadd._plan.steps import Kind
from fetchadd._plan.trace import Expression, Named, Trace, this_thread

_CONSTANTS = (str, type, np.dtype, Enum, EllipsisType, FunctionType, BuiltinFunctionType, np.ufunc)
_NUMBERS = (int, float, np.generic)
_CLOSED = (*_NUMBERS, np.ndarray, list, tuple)  # their instances have only their class's attributes
_LAYOUTS = ("shape", "strides", "stride")  # in every library, these are tuples of integers
_QUERIES = ("bit_length", "stride", "data_ptr", "get_device", "is_neg", "storage_offset")  # methods with no effect


class Record:
    """An object that is rebuilt around stand-ins for its fields, so that its own methods can be traced."""

    __slots__ = ()

    @classmethod
    def standing_in(cls, whole: Symbol) -> Record:
        raise NotImplementedError

    def constructor(self) -> tuple[Callable[..., object], tuple[object, ...]] | None:
        """Says how to make the real object, or None if this one is real."""
        raise NotImplementedError


class Symbol:
    """`isinstance` and `__class__` see the value's type. `type`, `is` and native code see only the stand-in."""

    __slots__ = ("_named", "_trace")

    def __init__(self, trace: Trace, named: Named) -> None:
        self._trace, self._named = trace, named

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._named.value)

    def __getattr__(self, name: str) -> Any:
        trace, value = self._trace, self._named.value
        if name.startswith("__array"):  # through which NumPy would take the memory, and leave no step
            raise AttributeError(name)
        if not hasattr(type(value), name):
            if isinstance(value, _CLOSED) and not hasattr(value, "__dict__"):
                raise AttributeError(name)
            if not truth(trace, call(hasattr, self, name)):
                raise AttributeError(name)
        if callable(getattr(type(value), name, None)):
            return partial(self._call_method, name)
        found = trace.formula(Expression(f"{{}}.{name}", (self._named,)), lambda: getattr(value, name))
        if name in _LAYOUTS:
            return _layout(trace, found, name == "shape")
        # An extension's attribute, such as a tensor's `dtype`, is always of one type, so that needs no guard.
        is_native = type(getattr(type(value), name, None)) is GetSetDescriptorType
        return lift(trace, found, is_native and not isinstance(found.value, np.ndarray | dict | None))

    def _call_method(self, name: str, /, *args: object, **keywords: object) -> object:
        trace = self._trace
        listed, compute = call(getattr(self._named.value, name), *args, **keywords)
        expression = Expression(f"{{}}.{name}{listed.template[2:]}", (self._named, *listed.operands[1:]))
        if name not in _QUERIES:
            return lift_result(trace, trace.run(Kind.EFFECT, expression, compute))
        found = trace.formula(expression, compute)
        return _layout(trace, found) if name in _LAYOUTS else Symbol(trace, found)

    def __bool__(self) -> bool:
        return truth(self._trace, apply("{}", lambda value: value, self))

    def __index__(self) -> int:
        return pin(self) if self.__class__ is int else guard(self._trace, call(operator.index, self))  # type: ignore[return-value]

    def __int__(self) -> int:
        return guard(self._trace, call(int, self))  # type: ignore[return-value]

    def __float__(self) -> float:
        return float(pin(Symbol(self._trace, self._trace.formula(*call(float, self)))))  # type: ignore[arg-type]

    def __trunc__(self) -> object:
        return self if self.__class__ is int else Symbol(self._trace, self._trace.formula(*call(int, self)))

    def __len__(self) -> int:
        return guard(self._trace, call(len, self))  # type: ignore[return-value]

    def __iter__(self) -> Iterator[object]:
        if not isinstance(self, tuple | list | np.ndarray):  # whose indices may be labels
            items: tuple[object, ...] = lift_result(self._trace, self._trace.run(Kind.EFFECT, *call(tuple, self)))
            return iter(items)
        return (self[k] for k in range(len(self)))

    def __getitem__(self, key: object) -> Any:
        return lift(self._trace, self._trace.formula(*apply("{}[{}]", operator.getitem, self, key)))

    def __repr__(self) -> str:
        return str(guard(self._trace, call(repr, self)))

    def __format__(self, spec: str) -> str:
        return str(guard(self._trace, call(format, self, spec)))

    def __str__(self) -> str:
        return format(self)

    def __hash__(self) -> NoReturn:
        raise AssertionError("a stand-in must not outlive its trace in a cache; use its pinned value")

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[np.generic]:
        self._trace.is_complete = False  # no step says what NumPy does with it
        return np.array(self._named.value, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: object, **keywords: object) -> object:
        return self.__array_function__(getattr(ufunc, method), (), args, keywords)

    def __array_function__(
        self, function: Callable[..., object], types: object, args: Sequence[object], keywords: Mapping[str, object]
    ) -> object:
        return lift_result(self._trace, self._trace.run(Kind.EFFECT, *call(function, *args, **keywords)))

    def _operate(self, sign: str, function: Callable[..., object], *operands: object) -> object:
        template = f"({sign}{{}})" if len(operands) == 1 else f"({{}} {sign} {{}})"
        applied, trace = apply(template, function, *operands), self._trace
        if not all(isinstance(each, _NUMBERS) for each in operands):  # the memory of an array may change
            return lift_result(trace, trace.run(Kind.EFFECT, *applied))
        are_integers = all(each.__class__ is int for each in operands)
        if sign in _COMPARISONS:
            return self._compare(sign, applied, operands) if are_integers else truth(trace, applied)
        other = operands[-1] if operands[0] is self else operands[0]
        is_neutral = are_integers and type(other) is int and _NEUTRAL.get(sign) == other
        if is_neutral and (operands[0] is self or sign in "+*"):
            return self
        result = trace.formula(*applied)
        if are_integers and result.name not in trace.bounds:
            left, right = [*map(self._bounds_of, (0, *operands))][-2:]  # a negative is a difference from 0
            trace.bounds[result.name] = bounds.after(sign, left, right)
        return Symbol(trace, result)

    def _bounds_of(self, number: Any) -> bounds.Bounds:
        return (number, number) if type(number) is int else self._trace.bounds.get(number._named.name, bounds.ANY)

    def _compare(self, sign: str, applied: Applied, operands: tuple[Any, ...]) -> bool:
        """Compares integers, with no guard if the outcome is the same in every call that gets here."""
        other = operands[1]  # Python turns a comparison round rather than reflect it
        if type(other) is Symbol and other._named is self._named:
            return bool(applied[1]())
        if (outcome := bounds.decided(sign, self._bounds_of(self), self._bounds_of(other))) is not None:
            return outcome
        outcome = truth(self._trace, applied)
        if type(other) is int:
            self._trace.bounds[self._named.name] = bounds.narrowed(sign, outcome, self._bounds_of(self), other)
        return outcome

    def __divmod__(self, other: int) -> tuple[object, object]:
        return self // other, self % other  # type: ignore[operator]


_NEUTRAL = {"+": 0, "-": 0, "*": 1, "//": 1}
_COMPARISONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_BINARY = {"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod", "<<": "lshift"}
_BINARY |= {">>": "rshift", "&": "and", "|": "or", "^": "xor"}


def _define_operator(sign: str, name: str, is_reflected: bool = False) -> None:
    function = getattr(operator, f"__{name}__")

    def method(self: Symbol, *other: object) -> object:
        return self._operate(sign, function, *((*other, self) if is_reflected else (self, *other)))

    setattr(Symbol, f"__r{name}__" if is_reflected else f"__{name}__", method)


for _sign, _name in (*_COMPARISONS.items(), *_BINARY.items(), ("-", "neg"), ("~", "invert")):
    _define_operator(_sign, _name)
for _sign, _name in _BINARY.items():
    _define_operator(_sign, _name, is_reflected=True)
Symbol.__abs__ = lambda self: self if self >= 0 else -self  # type: ignore[attr-defined]


class HostSymbol(Symbol):
    """Stands in for a NumPy array. Its type, rank and flags are part of the key, or have been guarded."""

    __slots__ = ("dtype", "flags", "is_new", "itemsize", "ndim", "shape")

    def __init__(self, trace: Trace, named: Named, shape: tuple[object, ...] | None = None) -> None:
        """With a `shape`, the plan has just allocated it, so it shares memory with nothing earlier."""
        super().__init__(trace, named)
        array: NDArray[np.generic] = named.value  # type: ignore[assignment]
        self.dtype, self.ndim, self.itemsize, self.is_new = array.dtype, array.ndim, array.itemsize, shape is not None
        self.flags = SimpleNamespace(
            **{name: getattr(array.flags, name) for name in ("c_contiguous", "aligned", "writeable", "owndata")}
        )
        if array.dtype.kind not in "biuf":  # `describe` leaves out units, lengths and fields
            guard(trace, apply("{}.dtype", lambda value: value.dtype, self))
        self.shape = self._integers("shape") if shape is None else shape

    def _integers(self, name: str) -> tuple[object, ...]:
        whole = self._trace.formula(*apply(f"{{}}.{name}", operator.attrgetter(name), self))
        return _items(self._trace, whole, name == "shape")

    @property
    def strides(self) -> tuple[object, ...]:
        return self._integers("strides")

    @property
    def size(self) -> object:
        if self.ndim < 2:
            return self.shape[0] if self.ndim else 1
        size = self._trace.formula(*apply("{}.size", operator.attrgetter("size"), self))
        self._trace.bounds.setdefault(size.name, bounds.EXTENT)
        return Symbol(self._trace, size)

    def __getitem__(self, key: object) -> Any:
        return lift_result(self._trace, self._trace.run(Kind.EFFECT, *apply("{}[{}]", operator.getitem, self, key)))

    def __setitem__(self, key: object, value: object) -> None:
        self._trace.run(Kind.EFFECT, *call(operator.setitem, self, key, value))


Applied = tuple[Expression, Callable[[], object]]


def is_symbol(value: object) -> bool:
    return type(value) is Symbol or type(value) is HostSymbol


def is_new(array: object) -> bool:
    """Tells whether the plan itself allocated an array."""
    return type(array) is HostSymbol and array.is_new


def holds_symbols(value: object) -> bool:
    """Looks into tuples, lists, dictionaries and records."""
    if is_symbol(value):
        return True
    if isinstance(value, Record):
        return value.constructor() is not None
    parts = value.values() if type(value) is dict else value if isinstance(value, tuple | list) else ()
    return any(map(holds_symbols, parts))


def value_of(thing: object) -> Any:
    """Puts this call's own value in the place of each stand-in, and records nothing."""
    return _spelt(thing, [], False)[1]


def _spelt(thing: Any, operands: list[object], is_kept: bool = True) -> tuple[str, object]:
    """Returns a template for it and its value, and adds the template's operands to the list."""
    kind = type(thing)
    if kind is Symbol or kind is HostSymbol:
        operands.append(thing._named)
        return "{}", thing._named.value
    if thing is None or kind is bool or (kind is int and abs(thing) < 1 << 128):
        return f"({thing})" if kind is int and thing < 0 else str(thing), thing
    if kind is tuple or kind is list:
        texts, values = [], []
        for text, value in (_spelt(each, operands, is_kept) for each in thing):
            texts.append(f"{text},")
            values.append(value)
        return f"({''.join(texts)})" if kind is tuple else f"[{''.join(texts)}]", kind(values)
    if made := _construction(thing):
        operands.append(made[0])
        text, parts = _spelt(made[1], operands, is_kept)
        return f"{{}}{text}", made[0](*parts)  # type: ignore[misc]
    if is_kept and isinstance(thing, np.ndarray) and thing.flags.writeable and this_thread.trace:
        this_thread.trace.is_complete = False  # no step allocated it, so every call would share it
    operands.append(thing)
    return "{}", thing


def _construction(thing: object) -> tuple[Callable[..., object], tuple[object, ...]] | None:
    if isinstance(thing, Record):
        return thing.constructor()
    if isinstance(thing, slice):
        return slice, (thing.start, thing.stop, thing.step)
    if type(thing) is dict:
        return dict, ([*thing.items()],)
    if isinstance(thing, tuple) and hasattr(thing, "_fields") and holds_symbols(thing):
        return type(thing), (*thing,)
    return None


def apply(template: str, function: Callable[..., object], *things: object) -> Applied:
    """Spells `template` with the `things` in it. `function` does the same to their values."""
    operands: list[object] = []
    texts, values = zip(*(_spelt(each, operands) for each in things), strict=True)
    return Expression(template.format(*texts), tuple(operands)), lambda: function(*values)


def call(function: Callable[..., object], /, *args: object, **keywords: object) -> Applied:
    """Spells a call of `function`."""
    operands: list[object] = [function]
    spelt = [_spelt(each, operands) for each in (*args, *keywords.values())]
    labels = [""] * len(args) + [f"{name}=" for name in keywords]
    listed = ", ".join(label + text for label, (text, _) in zip(labels, spelt, strict=True))
    values = [value for _, value in spelt]
    by_name = dict(zip(keywords, values[len(args) :], strict=True))
    return Expression(f"{{}}({listed})", tuple(operands)), lambda: function(*values[: len(args)], **by_name)


def guard(trace: Trace, applied: Applied) -> object:
    """Returns the value, and has the plan serve only calls where it is the same."""
    return trace.formula(*applied, Kind.GUARD).value


def truth(trace: Trace, applied: Applied) -> bool:
    expression, compute = applied
    return not guard(trace, (Expression(f"not {expression.template}", expression.operands), lambda: not compute()))


def pin(symbol: Symbol) -> object:
    """Returns its value, and has the plan serve only calls that have that value."""
    if isinstance(symbol, float | complex | np.generic):  # since -0.0 equals 0.0, and NaN nothing
        repr(symbol)
    elif hasattr(symbol.__class__, "__array__"):  # it may change, and would still equal itself
        symbol._trace.is_complete = False
    else:
        guard(symbol._trace, apply("{}", lambda value: value, symbol))
    return symbol._named.value


def _items(trace: Trace, whole: Named, is_shape: bool) -> tuple[Symbol, ...]:
    items = []
    for k in range(len(whole.value)):  # type: ignore[arg-type]
        item = trace.formula(Expression(f"{{}}[{k}]", (whole,)), partial(operator.getitem, whole.value, k))
        if is_shape:
            trace.bounds.setdefault(item.name, bounds.EXTENT)
        items.append(Symbol(trace, item))
    return tuple(items)


def _layout(trace: Trace, whole: Named, is_shape: bool = False) -> object:
    if not isinstance(whole.value, tuple):
        return lift(trace, whole)
    len(Symbol(trace, whole))
    return _items(trace, whole, is_shape)


def lift(trace: Trace, named: Named, is_described: bool = False) -> Any:
    """Makes a stand-in for a value, and guards its type unless the key `is_described` it."""
    symbol, value = Symbol(trace, named), named.value
    if not is_described:
        guard(trace, call(type, symbol))
    if type(value) is np.ndarray:
        return HostSymbol(trace, named) if is_described else lift_array(trace, named)
    if isinstance(value, Record):
        return value.standing_in(symbol)
    if value is None:
        return None
    return pin(symbol) if isinstance(value, _CONSTANTS) else symbol


def lift_array(trace: Trace, named: Named) -> HostSymbol | None:
    guard(trace, call(native().describe, (Symbol(trace, named),)))
    return None if named.value is None else HostSymbol(trace, named)


def lift_result(trace: Trace, named: Named) -> Any:
    """As `lift`, for what a step returns. A tuple is taken apart."""
    lifted, kind = lift(trace, named), type(named.value)
    if not issubclass(kind, tuple):
        return lifted
    items = [lift_result(trace, each._named) for each in _layout(trace, named)]  # type: ignore[attr-defined]
    return kind(*items) if hasattr(kind, "_fields") else tuple(items)
