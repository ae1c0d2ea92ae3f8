"""Globals, closure values and defaults as a kernel sees them: as constants, which are watched for changes."""

import numpy as np

from fetchadd._frontend import making
from fetchadd._frontend.context import Context
from fetchadd._frontend.storage import FIXED_LIMIT
from fetchadd._frontend.values import Listed, Rejected, Result, Structure, Unusable, Value, rebuilt
from fetchadd._model.dtypes import BOOL, INT64


def value_of(context: Context, name: str, value: Value) -> Result:
    if isinstance(value, list | tuple) and len(value) > FIXED_LIMIT and (table := _as_table(context, name, value)):
        return table
    if isinstance(value, tuple):
        parts = [value_of(context, name, part) for part in value]
        return value if all(a is b for a, b in zip(parts, value, strict=True)) else rebuilt(value, parts)
    if isinstance(value, list):
        listed = Listed(value_of(context, name, each) for each in context.constants.items(value))
        listed.makers = frozenset()
        return listed
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        context.constants.items(value)
        return Structure(dict, {key: _entry(context, f"{name}[{key!r}]", each) for key, each in value.items()})
    if isinstance(value, np.ndarray) and not hasattr(value, "mask") and value.dtype.kind in "biufc":
        return making.constant(context, name, value)
    is_array = hasattr(type(value), "__dlpack__") and not isinstance(value, np.generic)
    if is_array or isinstance(value, dict | set | bytearray):
        raise Rejected(
            f"'{name}' comes from outside the kernel and holds a mutable {type(value).__name__}",
            "Pass it as an argument, or make it a NumPy array, a list, a tuple or a dict whose keys are strings.",
        )
    return value


def _entry(context: Context, name: str, value: Value) -> Value:
    try:
        return value_of(context, name, value)
    except Rejected as rejection:
        return Unusable(rejection.problem)


def _as_table(context: Context, name: str, items: list[Value] | tuple[Value, ...]) -> Value:
    """Makes a hidden argument of a long list of numbers, or of rows of them."""
    try:
        array = np.array(items)
    except (ValueError, OverflowError):
        return None
    if array.dtype.kind not in "biuf":
        return None
    for each in (items, *items) if array.ndim > 1 else (items,):
        if isinstance(each, list):
            context.constants.items(each)
        elif isinstance(each, np.ndarray):
            context.constants.contents(each)
    first = items
    while isinstance(first, list | tuple):
        first = first[0]  # type: ignore[assignment]
    is_weak = type(first) in (bool, int, float) and array.dtype.kind != "u"
    if is_weak:
        array = array.astype({"b": BOOL, "i": INT64, "f": context.dialect.float}[array.dtype.kind].numpy)
    view = making.constant(context, name, array)
    view.storage.is_weak = is_weak
    return view
