"""What a dot gives."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from inspect import getattr_static
from types import FunctionType
from typing import Any

import numpy as np

from fetchadd._frontend import arrays, indexing, lists, making, memory, objects, random_numbers
from fetchadd._frontend import complex_numbers as c
from fetchadd._frontend import views as v
from fetchadd._frontend.context import Context, Handler
from fetchadd._frontend.lists import Growing
from fetchadd._frontend.values import Builtin, Listed, Method, Rejected, Result, Structure, Value, describe, rebuilt
from fetchadd._frontend.views import Records, View
from fetchadd._language.core import bitcast

# Each is the NumPy function of the same name, with the array as its first argument.
_METHODS = (
    *("all", "any", "argmax", "argmin", "argpartition", "argsort", "astype", "clip", "conj", "conjugate", "copy"),
    *("cumprod", "cumsum", "diagonal", "dot", "max", "mean", "min", "nonzero", "prod", "ravel", "repeat", "reshape"),
    *("round", "searchsorted", "squeeze", "std", "sum", "swapaxes", "take", "trace", "transpose", "var"),
)
_READING_A_LIST = ("copy", "count", "index")
_CHANGING_A_LIST = ("extend", "insert", "remove", "reverse", "sort")


def _in_library(name: str) -> Handler:
    return lambda context, /, *arguments, **keywords: context.library(name, *arguments, **keywords)


def _of_list(context: Context, owner: Listed | Growing, name: str) -> dict[str, Any]:
    methods = {each: _in_library(f"lists.{each}") for each in (*_READING_A_LIST, *_CHANGING_A_LIST)} | lists.METHODS
    if isinstance(owner, Growing):
        methods |= lists.OF_DEQUES if owner.kind is not list else {}
    elif name in methods and name not in _READING_A_LIST:
        lists.make_changeable(context, owner)
    return {each: partial(Method, Builtin(handler), owner, each) for each, handler in methods.items()}


def _replaced(context: Context, self: tuple[Value, ...], /, **changes: Value) -> Result:
    fields = dict(zip(self._fields, self, strict=True))  # type: ignore[attr-defined]
    for name in changes.keys() - fields:
        raise Rejected(f"there is no field '{name}'", f"The fields are {', '.join(fields)}.")
    return context.freeze(rebuilt(self, (fields | changes).values()))


def _of_one_number(is_integer: bool) -> dict[str, Handler]:
    counts = {each: _in_library(f"numbers.{each}") for each in ("bit_count", "bit_length") if is_integer}
    return {
        "conjugate": c.conjugate,
        "copy": lambda context, x: x,
        "item": _in_library("lists.only_item"),
        "view": lambda context, x, dtype: context.apply(bitcast, x, dtype),
        **counts,
    }


def _of_numbers(context: Context, owner: Value) -> dict[str, Any]:
    shape = owner.shape if isinstance(owner, View) else ()
    element = owner.element if isinstance(owner, View) else c.element_of(context, owner)
    own: dict[str, Handler] = {
        "fill": lambda context, a, value: arrays.assign(context, a, value),
        "flatten": lambda context, a: context.apply(np.ravel, context.apply(np.copy, a)),
        "sort": _in_library("sorting.sort_in_place"),
        "partition": _in_library("sorting.partition_in_place"),
        "tolist": _in_library("lists.from_array"),
        "item": _in_library("lists.only_item"),
    }
    if not element.complex:
        own |= dict.fromkeys(("conj", "conjugate"), lambda context, a: a)
    if not isinstance(owner, View):
        own = _of_one_number(element.dtype.is_integer)
    properties: dict[str, Callable[[], Value]] = {
        "shape": lambda: shape,
        "ndim": lambda: len(shape),
        "size": lambda: v.size_of(context, shape),
        "dtype": lambda: element.numpy,
        "itemsize": lambda: element.numpy.itemsize,
        "T": lambda: making.transpose(context, owner) if shape else owner,
        "mT": lambda: context.apply(np.swapaxes, owner, -1, -2),
        "real": partial(arrays.part_of, context, owner, 0),
        "imag": partial(arrays.part_of, context, owner, 1),
    }
    methods = {name: getattr(np, name) for name in _METHODS} | {name: Builtin(each) for name, each in own.items()}
    return properties | {name: partial(Method, function, owner, name) for name, function in methods.items()}


def attribute(context: Context, owner: Value, name: str) -> Result:
    """Gets an attribute of a value that exists only at run time, or of a list or a named tuple."""
    known: dict[str, Any] = {}
    if isinstance(owner, Structure) and owner.kind is dict:
        known = {each: partial(Method, method, owner, each) for each, method in objects.DICT_METHODS.items()}
    elif isinstance(owner, Structure):
        known = {each: partial(objects.get_field, context, owner, each) for each in owner.fields}
        if name not in known and (found := objects.member(context, owner, owner.kind, name)):
            return found()
    elif isinstance(owner, tuple) and hasattr(owner, "_fields"):
        if name in owner._fields:
            return owner[owner._fields.index(name)]
        if name == "_replace":
            return Method(Builtin(_replaced), owner, name)
        if found := objects.member(context, owner, type(owner), name):
            return found()
        if name in ("shape", "size", "ndim", "dtype", "itemsize"):
            return attribute(context, v.as_view(context, owner), name)
        known = dict.fromkeys(owner._fields)
    elif isinstance(owner, Records):
        known = {each: partial(indexing.subscript, context, owner, each) for each in owner.fields}
        known |= {
            "shape": lambda: owner.shape,
            "ndim": lambda: owner.ndim,
            "size": lambda: v.size_of(context, owner.shape),
        }
    elif isinstance(owner, memory.Reference):
        known = {each: partial(replace, owner, method=each) for each in memory.REFERENCE_METHODS}
    elif isinstance(owner, random_numbers.Generator):
        methods = random_numbers.METHODS | {each: _in_library(f"random.{each}") for each in random_numbers.IN_LIBRARY}
        known = {each: partial(Method, Builtin(how), owner, each) for each, how in methods.items()}
    elif v.is_numeric(owner):
        known = _of_numbers(context, owner)
    elif isinstance(owner, Listed | Growing):
        known = _of_list(context, owner, name)
    if name not in known:
        advice = f"It has {', '.join(known) or 'none'}."
        raise Rejected(f"{describe(owner)} has no attribute '{name}' in a kernel", advice)
    return known[name]()


def special(context: Context, owner: Value, name: str) -> Method | None:
    """A method such as `__add__`, if a structure's class has one of its own."""
    kind = owner.kind if isinstance(owner, Structure) else type(owner) if hasattr(owner, "_fields") else None
    is_own = kind and isinstance(getattr_static(kind, f"__{name}__", None), FunctionType)
    return attribute(context, owner, f"__{name}__") if is_own else None
