"""What a call of `aggregate` asks for, apart from its data."""

import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fetchadd._kernel.site import TO_ODD
from fetchadd._model.dtypes import DType
from fetchadd._ops.groups import functions
from fetchadd._ops.groups.functions import RUNNING, UNMERGEABLE
from fetchadd._ops.groups.statistics import Kind
from fetchadd._ops.groups.tally import Tally, tally_of
from fetchadd._plan.tracing import observe, pinned, step


class Output(NamedTuple):
    """One function of a call."""

    name: str
    kind: Kind
    dtype: Any  # NumPy's, of the result
    stored: DType
    fill: Any
    formula: Any  # None if its partial results cannot be merged


class Request(NamedTuple):
    outputs: tuple[Output, ...]
    merged: tuple[Output, ...]  # those that one pass serves
    tally: Tally
    exact: Any  # what to pass on for `exact=True`


def request_for(
    func: object, held: np.dtype[np.generic], rows: int, dtype: DTypeLike | None, fill_value: object, wide: DType
) -> Request:
    """Works out what a call asks for, given the type that its values hold and how many they are."""
    funcs = pinned(tuple(func) if isinstance(func, list | tuple) else (func,))
    if not funcs:
        raise ValueError("'func' is an empty list")
    dtype, outputs = pinned(dtype), []
    # A given fill value may be new in each call, so the plan works with it.
    ask, convert = (operator.call, operator.call) if fill_value is None else (observe, step)
    for name, skips in map(functions.named, funcs):
        kind, result = functions.kind_of(held, skips, wide), functions.result_type(name, held, rows, dtype, wide)
        if dtype is None and name in ("sum", "prod", "sumofsquares") and not ask(functions.holds, result, fill_value):
            result = wide.numpy
        stored, fill = functions.stored(result), convert(functions.fill_of, name, result, fill_value)
        formula = None
        if name in RUNNING or name not in UNMERGEABLE:
            formula = functions.formula(name, kind, stored.is_float, not ask(functions.is_own_fill, name, fill))
        outputs.append(Output(name, kind, result, stored, fill, formula))
    merged = tuple(each for each in outputs if each.name not in UNMERGEABLE)
    final = functions.stored(held) if dtype is None else outputs[0].stored
    tally = tally_of(tuple(each.formula for each in merged))
    return Request(tuple(outputs), merged, tally, TO_ODD if final.is_float and final is not wide else True)


def require_exact(request: Request) -> None:
    for name, kind, _, stored, *_ in request.outputs:
        if name in ("prod", "cumprod", "cumsum", "logsumexp") and (stored.is_float or kind.dtype.is_float):
            raise ValueError(f"exact=True cannot make a {name} of floats exact; it covers sums, means and variances")
