"""Inside a `numba.njit` helper, numbers have the types that Numba gives them. Numba itself is asked which those are."""

from __future__ import annotations

import importlib
import operator
from collections.abc import Callable, Sequence
from functools import cache, partial
from types import FunctionType

import numpy as np

from fetchadd._frontend import complex_numbers as c
from fetchadd._frontend import numbers as n
from fetchadd._frontend.context import Context
from fetchadd._frontend.interface import Dispatcher, NumbaType
from fetchadd._frontend.values import (
    Builtin,
    Element,
    Rejected,
    Result,
    Value,
    is_complex,
    is_number,
    is_static,
    rebuilt,
)
from fetchadd._frontend.views import View
from fetchadd._model.dtypes import BOOL, UINT64

_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod, divmod)


def plain(function: Value) -> Result:
    """Gives Python's or NumPy's own function for `numba.prange` and for casts such as `numba.float32`."""
    if getattr(function, "__module__", None) == "numba.misc.special" and getattr(function, "__name__", "") == "prange":
        return range
    if type(function).__module__ == "numba.core.types.scalars":
        return importlib.import_module("numba.np.numpy_support").as_dtype(function).type
    return function


def vectorized(function: Value) -> Value:
    """Finds the function of numbers that `numba.vectorize` or `np.vectorize` was given."""
    if isinstance(function, np.vectorize) and not (function.otypes or function.signature or function.excluded):
        return function.pyfunc
    if not type(function).__module__.startswith("numba.np.ufunc.dufunc"):
        return None
    return Builtin(partial(_as_ufunc, function))


def _as_ufunc(function: NumbaType, context: Context, *values: Value) -> Result:
    """Takes the first of the declared loops that NumPy would, or else the arguments' own types."""
    given = [c.element_of(context, each).numpy for each in values]
    loops = [each.split("->") for each in function.types] if function._frozen else []
    fitting = [(ins, out) for ins, out in loops if all(map(np.can_cast, given, ins))]
    if loops and not fitting:
        raise Rejected(f"no signature of '{function.__name__}' takes these arguments", "Convert them.")
    kinds, result = fitting[0] if fitting else (given, None)
    values = tuple(
        c.cast(context, e, c.static_element(context, np.dtype(k))) for e, k in zip(values, kinds, strict=True)
    )
    found = context.apply(_compiled(function._dispatcher.py_func), *values)
    return c.cast(
        context, found, c.static_element(context, np.dtype(result)) if result else c.element_of(context, found)
    )


@cache
def _compiled(function: FunctionType) -> Dispatcher:
    dispatcher: Dispatcher = importlib.import_module("numba").njit(error_model="numpy")(function)
    return dispatcher


@cache
def _typing() -> NumbaType:
    target = importlib.import_module("numba.core.registry").cpu_target
    target.target_context.refresh()
    return target.typing_context


def _type_of(context: Context, value: Value) -> NumbaType | None:
    numba = importlib.import_module("numba")
    if isinstance(value, View):
        element = value.element
        return None if element.dtype.is_half else numba.types.Array(numba.from_dtype(element.numpy), value.ndim, "C")
    if not (is_number(value) or is_complex(value)) or (element := c.element_of(context, value)).dtype.is_half:
        return None
    return numba.from_dtype(element.numpy)


def _element(context: Context, kind: NumbaType) -> Element | None:
    """Gives the element type of a Numba number or array."""
    types = importlib.import_module("numba").types
    kind = types.unliteral(kind.dtype if isinstance(kind, types.Array) else kind)
    if not isinstance(kind, types.Number | types.Boolean):
        return None
    return c.static_element(context, {"float64": float, "complex128": complex}.get(kind.name, np.dtype(kind.name)))


def converted(context: Context, value: Value, kind: NumbaType) -> Result:
    """The number, array or tuple as that type, where there is such a conversion."""
    if isinstance(value, tuple) and len(getattr(kind, "types", ())) == len(value):
        return rebuilt(value, [converted(context, *pair) for pair in zip(value, kind.types, strict=True)])
    if not (element := _element(context, kind)):
        return value
    if isinstance(value, View):
        return value if value.element == element else context.apply(np.astype, value, element.numpy)
    return c.cast(context, value, element) if is_number(value) or is_complex(value) else value


def _signature(context: Context, function: object, values: Sequence[Value]) -> NumbaType | None:
    kinds = [_type_of(context, each) for each in values]
    if any(each is None for each in kinds):
        return None
    try:
        return _typing().resolve_function_type(_typing().resolve_value_type(function), tuple(kinds), {})
    except (importlib.import_module("numba.core.errors").NumbaError, ValueError, KeyError):
        return None


def apply(
    context: Context, helper: Dispatcher, function: object, compute: Callable[..., Value], values: Sequence[Value]
) -> Result:
    """`compute(*values)`, with the operands and the result typed as Numba types them for `function`."""
    if is_static(tuple(values)) or not (signature := _signature(context, function, values)):
        return compute(*values)
    is_operator = getattr(function, "__module__", "") == "_operator"
    kinds, result = signature.args, _element(context, signature.return_type)
    has_array, has_two = View in map(type, values), len(values) == 2
    if is_operator and result and (result.dtype is not BOOL if has_array else has_two and result.dtype.is_integer):
        kinds = [signature.return_type] * len(values)
    if len(kinds) == len(values):
        values = [converted(context, *pair) for pair in zip(values, kinds, strict=True)]
    raises = helper.targetoptions.get("error_model", "python") == "python" and context.dialect.checks
    if function in _DIVISIONS and raises and all(map(is_number, values)):
        context.require(n.cast(context, values[1], BOOL), ZeroDivisionError, "division by zero")
    return converted(context, compute(*values), signature.return_type)


def declared(context: Context, helper: Dispatcher, values: Sequence[Value]) -> NumbaType | None:
    """The signature that a call takes, if the helper's were declared."""
    if helper._can_compile or any(_type_of(context, each) is None for each in values):
        return None
    if not (signature := _signature(context, helper, values)):
        problem = f"no signature of '{helper.py_func.__name__}' takes these arguments"
        raise Rejected(problem, "Convert them, or declare another signature.")
    return signature


def as_python(context: Context, value: Value) -> Result:
    """What a helper returns reaches Python as Python's own numbers. One of uint64 might not fit in a kernel's."""
    if isinstance(value, tuple):
        return rebuilt(value, [as_python(context, each) for each in value])
    if is_complex(value):
        return context.apply(complex, value)
    if not is_number(value) or (dtype := n.type_of(context, value).dtype) is UINT64:
        return value
    return context.apply(bool if dtype is BOOL else float if dtype.is_float else int, value)
