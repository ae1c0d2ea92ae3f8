"""What a call of `aggregate` asks for, apart from its data."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fetchadd._arrays.views import Foreign
from fetchadd._kernel.arguments import Where
from fetchadd._kernel.site import TO_ODD
from fetchadd._model.dtypes import DType
from fetchadd._ops.groups import functions
from fetchadd._ops.groups.functions import RUNNING, UNMERGEABLE
from fetchadd._ops.groups.rows import Dropped
from fetchadd._ops.groups.statistics import Kind
from fetchadd._ops.groups.tally import Tally, tally_of
from fetchadd._plan.tracing import formula, observe, pinned, step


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


class Options(NamedTuple):
    """The arguments of `aggregate` that are no arrays."""

    func: object
    size: Foreign
    fill_value: Foreign
    order: str
    dtype: DTypeLike | None
    drops: Dropped
    ddof: float
    dx: float
    q: ArrayLike | None
    method: str
    k: int
    largest: bool
    reverse: bool
    exact: bool
    device: Where

    def parameters(self, outputs: Sequence[Output]) -> list[float]:
        """Gives the number that each formula takes."""
        return [formula(float, self.dx if each.name == "trapezoid" else self.ddof) for each in outputs]


def request_for(
    options: Options, held: np.dtype[np.generic], rows: int, wide: DType, weighted: bool = False
) -> Request:
    """Works out what a call asks for, given the type that its values hold and how many they are."""
    func, dtype, fill_value = options.func, options.dtype, options.fill_value
    funcs = pinned(tuple(func) if isinstance(func, list | tuple) else (func,))
    if not funcs:
        raise ValueError("'func' is an empty list")
    dtype, outputs = pinned(dtype), []
    # A given fill value may be new in each call, so the plan works with it.
    ask, convert = (operator.call, operator.call) if fill_value is None else (observe, step)
    for name, skips in map(functions.named, funcs):
        kind, result = (
            functions.kind_of(held, skips, wide, weighted),
            functions.result_type(name, held, rows, dtype, wide),
        )
        if weighted and name not in functions.WEIGHTED:
            raise TypeError(f"'weights' go with {', '.join(functions.WEIGHTED)}, and not with {name}")
        if dtype is None:
            result = ask(functions.widened, name, result, fill_value, wide)
        stored, fill = functions.stored(result), convert(functions.fill_of, name, result, fill_value)
        own = None
        if name in RUNNING or name not in UNMERGEABLE:
            own = functions.formula(name, kind, stored.is_float, not ask(functions.is_own_fill, name, fill))
        outputs.append(Output(name, kind, result, stored, fill, own))
    merged = tuple(each for each in outputs if each.name not in UNMERGEABLE)
    final = functions.stored(held) if dtype is None else outputs[0].stored
    tally = tally_of(tuple(each.formula for each in merged))
    if options.exact:
        _require_exact(outputs)
    return Request(tuple(outputs), merged, tally, TO_ODD if final.is_float and final is not wide else True)


def _require_exact(outputs: Sequence[Output]) -> None:
    for name, kind, _, stored, *_ in outputs:
        if name in ("prod", "cumprod", "cumsum", "logsumexp") and (stored.is_float or kind.dtype.is_float):
            raise ValueError(f"exact=True cannot make a {name} of floats exact; it covers sums, means and variances")
