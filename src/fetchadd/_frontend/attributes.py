"""What a dot gives."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from inspect import getattr_static
from types import FunctionType
from typing import Any

import numpy as np

from fetchadd._frontend import arrays, indexing, memory, random_numbers
from fetchadd._frontend import complex_numbers as c
from fetchadd._frontend import views as v
from fetchadd._frontend.context import Context, Handler
from fetchadd._frontend.values import Builtin, Listed, Method, Rejected, Result, Structure, Value, describe
from fetchadd._frontend.views import Records, View

# Each is the NumPy function of the same name, with the array as its first argument.
_METHODS = (
    *("all", "any", "argmax", "argmin", "astype", "clip", "conj", "conjugate", "copy", "dot", "max", "mean", "min"),
    *("prod", "ravel", "reshape", "round", "searchsorted", "sum", "trace", "transpose"),
)


def _of_numbers(context: Context, owner: Value) -> dict[str, Any]:
    shape = owner.shape if isinstance(owner, View) else ()
    element = owner.element if isinstance(owner, View) else c.element_of(context, owner)
    own: dict[str, Handler] = {
        "fill": lambda context, a, value: arrays.assign(context, a, value),
        "flatten": lambda context, a: context.apply(np.ravel, context.apply(np.copy, a)),
    }
    if not element.complex:
        own |= dict.fromkeys(("conj", "conjugate"), lambda context, a: a)
    if not isinstance(owner, View):
        own = {"conjugate": c.conjugate, "copy": lambda context, x: x}
    properties: dict[str, Callable[[], Value]] = {
        "shape": lambda: shape,
        "ndim": lambda: len(shape),
        "size": lambda: v.size_of(context, shape),
        "dtype": lambda: element.numpy,
        "itemsize": lambda: element.numpy.itemsize,
        "T": lambda: arrays.transpose(context, owner) if shape else owner,
        "real": partial(arrays.part_of, context, owner, 0),
        "imag": partial(arrays.part_of, context, owner, 1),
    }
    methods = {name: getattr(np, name) for name in _METHODS} | {name: Builtin(each) for name, each in own.items()}
    return properties | {name: partial(Method, function, owner, name) for name, function in methods.items()}


def attribute(context: Context, owner: Value, name: str) -> Result:
    """Gets an attribute of a value that exists only at run time, or of a list or a named tuple."""
    known: dict[str, Any] = {}
    if isinstance(owner, Structure) or (isinstance(owner, tuple) and hasattr(owner, "_fields")):
        kind = owner.kind if isinstance(owner, Structure) else type(owner)
        fields = owner.fields if isinstance(owner, Structure) else dict(zip(kind._fields, owner, strict=True))  # type: ignore[attr-defined]
        if name in fields:
            return fields[name]
        if (member := getattr_static(kind, name, None)) is not None:
            if isinstance(member, FunctionType):
                return Method(context.constants.attribute(kind, name), owner, name)
            if isinstance(member, cached_property):
                return context.apply(member.func, owner)
            return context.apply(member.fget, owner) if isinstance(member, property) else context.static(kind, name)
        if isinstance(owner, tuple) and name in ("shape", "size", "ndim", "dtype", "itemsize"):
            return attribute(context, v.as_view(context, owner), name)
        known = dict.fromkeys(fields)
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
        known = {each: partial(Method, Builtin(how), owner, each) for each, how in random_numbers.METHODS.items()}
    elif v.is_numeric(owner):
        known = _of_numbers(context, owner)
    elif isinstance(owner, Listed):
        raise Rejected("a list cannot be changed in a kernel", "Build it with a comprehension, or use np.zeros.")
    if name not in known:
        advice = f"It has {', '.join(known) or 'none'}."
        raise Rejected(f"{describe(owner)} has no attribute '{name}' in a kernel", advice)
    return known[name]()


def special(context: Context, owner: Value, name: str) -> Method | None:
    """A method such as `__add__`, if a structure's class has one of its own."""
    kind = owner.kind if isinstance(owner, Structure) else type(owner) if hasattr(owner, "_fields") else None
    is_own = kind and isinstance(getattr_static(kind, f"__{name}__", None), FunctionType)
    return attribute(context, owner, f"__{name}__") if is_own else None
