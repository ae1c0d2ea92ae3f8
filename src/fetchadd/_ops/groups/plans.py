"""What a call of `aggregate` asks for, apart from its data."""

from typing import Any, NamedTuple

from fetchadd._kernel.workspace import TO_ODD
from fetchadd._model.dtypes import DType
from fetchadd._ops.groups import functions
from fetchadd._ops.groups.functions import RUNNING, UNMERGEABLE
from fetchadd._ops.groups.statistics import Kind
from fetchadd._ops.groups.tally import Tally, tally_of

_MOST_PLANS = 1024


class Wish(NamedTuple):
    """One function of a call."""

    name: str
    kind: Kind
    dtype: Any  # NumPy's, of the result
    stored: DType
    fill: Any
    formula: Any  # None if its partial results cannot be merged


class Plan(NamedTuple):
    wishes: tuple[Wish, ...]
    merged: tuple[Wish, ...]  # those that one pass serves
    tally: Tally
    exact: Any  # what to pass on for `exact=True`


_plans: dict[object, Plan] = {}


def plan_for(func: Any, held: Any, rows: int, dtype: Any, fill_value: Any, wide: DType) -> Plan:
    funcs = tuple(func) if isinstance(func, list | tuple) else (func,)
    key = funcs, held, held.kind in "iub" and rows.bit_length(), dtype, repr(fill_value), wide
    if plan := _plans.get(key):
        return plan
    if not funcs:
        raise ValueError("'func' is an empty list")
    wishes = []
    for name, skips in map(functions.named, funcs):
        kind, result = functions.kind_of(held, skips, wide), functions.result_type(name, held, rows, dtype, wide)
        if dtype is None and name in ("sum", "prod", "sumofsquares") and not functions.holds(result, fill_value):
            result = wide.numpy
        stored, fill = functions.stored(result), functions.fill_of(name, result, fill_value)
        formula = None
        if name in RUNNING or name not in UNMERGEABLE:
            formula = functions.formula(name, kind, stored.is_float, not functions.is_own_fill(name, fill))
        wishes.append(Wish(name, kind, result, stored, fill, formula))
    merged = tuple(each for each in wishes if each.name not in UNMERGEABLE)
    final = functions.stored(held) if dtype is None else wishes[0].stored
    if len(_plans) > _MOST_PLANS:
        _plans.clear()
    tally = tally_of(tuple(each.formula for each in merged))
    plan = _plans[key] = Plan(tuple(wishes), merged, tally, TO_ODD if final.is_float and final is not wide else True)
    return plan


def require_exact(plan: Plan) -> None:
    for name, kind, _, stored, *_ in plan.wishes:
        if name in ("prod", "cumprod", "cumsum", "logsumexp") and (stored.is_float or kind.dtype.is_float):
            raise ValueError(f"exact=True cannot make a {name} of floats exact; it covers sums, means and variances")
