"""Lines up xarray's arguments by the names of their axes, and hands on the Dask arrays within them."""

import sys
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from fetchadd._arrays.views import Foreign
from fetchadd._ops.groups.functions import UNMERGEABLE, named
from fetchadd._ops.indexing import is_basic

Dims = tuple[Hashable, ...]
# How the names of the calls start that can be lazy. A scatter must change its target.
_LAZY = ("bincount", "histogram", "aggregate")


def is_among(arguments: Sequence[object]) -> bool:
    if "xarray" not in sys.modules:
        return False
    return any(_is_labelled(each) for argument in arguments for each in spread(argument))


def lined_up(name: str, arguments: dict[str, Foreign]) -> dict[str, Foreign]:
    """Arranges the arguments of the library's call `name`, so that matching by position is matching by name."""
    labelled = [(key, each) for key, given in arguments.items() for each in spread(given) if _is_labelled(each)]
    first = dict(reversed(labelled))
    axis = int(arguments["axis"]) if isinstance(arguments.get("axis"), int | np.integer) else None
    _require_same_coordinates([each for each in labelled if each[0] != "bins"], axis, name)
    wanted = _dims_by_argument(name, arguments, first, axis)
    is_lazy = name.startswith(_LAZY) and _can_be_lazy(arguments)

    def arranged(key: str, array: Foreign) -> Foreign:
        if key in ("target", "bins"):
            return array
        dims = wanted[key]
        broadcasts = name.startswith("index") or (key == "group_idx" and array.ndim > 1)
        broadcasts |= name == "aggregate" and key == "weights"
        if broadcasts and array.ndim and {*array.dims} < {*dims} and not all(map(_is_unnamed, array.dims)):
            array = sys.modules["xarray"].as_variable(array).set_dims(dims)
        if (order := _order_like(array.dims, dims)) != array.dims:
            array = array.transpose(*order)
        return array.data if is_lazy and array.chunks is not None else array

    if axis is not None and "a" in first and "group_idx" in first and first["group_idx"].ndim == 1:
        (dim,), dims = first["group_idx"].dims, first["a"].dims
        if dim in dims and dims.index(dim) != axis % len(dims) and not _is_unnamed(dim):
            raise ValueError(f"the labels run along {dim!r}, but axis={axis} is {dims[axis % len(dims)]!r}")
    return {key: _mapped(arranged, key, given) for key, given in arguments.items()}


def _dims_by_argument(
    name: str, arguments: dict[str, Foreign], first: dict[str, Foreign], axis: int | None
) -> dict[str, Dims]:
    """The names that each argument's axes should have. `first` has the first labelled array of each."""
    if name.startswith("index"):
        picked = max((each.dims for each in spread(arguments["index"]) if _is_labelled(each)), key=len, default=())
        return {"index": picked, "values": _dims_of_terms(arguments, picked, axis or 0) if "values" in first else ()}
    leader = next(key for key in ("a", "target", *arguments) if key in first)
    wanted = dict.fromkeys(first, first[leader].dims)
    if name.startswith("scatter") and "index" in first:
        wanted["values"] = _order_like(first["index"].dims, wanted["index"])
    return wanted


def _dims_of_terms(arguments: dict[str, Foreign], picked: Dims, axis: int) -> Dims:
    """The axes that the values of `index_add` stand for, as far as their names are known."""
    target, index, values = (arguments[key] for key in ("target", "index", "values"))
    parts, rank = index if type(index) is tuple else (index,), np.ndim(target)
    if not (_is_labelled(values) and -rank <= axis < rank) or any(is_basic(e) or _is_mask(e) for e in parts):
        return ()
    axis %= rank
    if _is_labelled(target):
        before, after = target.dims[:axis], target.dims[axis + len(parts) :]
        picked = picked or target.dims[axis : axis + 1]
    else:  # the values' other axes, in their order, with new ones in front if those are too few
        others = [each for each in values.dims if each not in picked]
        others = [*(object() for _ in range(rank - len(parts) - len(others))), *others]
        before, after = others[:axis], others[axis:]
    dims = (*before, *picked, *after)
    is_known = picked and not all(map(_is_unnamed, picked)) and len({*dims}) == len(dims)
    return dims if is_known and (_is_labelled(target) or not {*picked}.isdisjoint(values.dims)) else ()


def _order_like(own: Dims, dims: Dims) -> Dims:
    """`own`, with each name that `dims` has too at its place there, if both have as many."""
    if len(own) != len(dims):
        return own
    others = iter(each for each in own if each not in dims)
    return tuple(each if each in own else next(others) for each in dims)


def _require_same_coordinates(arrays: list[tuple[str, Foreign]], axis: int | None, name: str) -> None:
    """The axis of a target that integers pick from is free. A histogram may set a series against itself with a lag."""
    first: dict[Hashable, tuple[str, Foreign]] = {}
    has_mask = any(key == "index" and _is_mask(array) for key, array in arrays)
    for key, array in arrays:
        for dim, index in getattr(array, "indexes", {}).items():
            if key == "target" and axis is not None and dim == array.dims[axis % array.ndim] and not has_mask:
                continue
            other, known = first.setdefault(dim, (key, index))
            may_lag = name in ("histogram2d", "histogramdd") and key != "weights"
            if not (known.equals(index) or (may_lag and _is_shifted(known, index))):
                raise ValueError(f"'{other}' and '{key}' have different coordinates on {dim!r}; use xarray.align first")


def _is_shifted(a: Foreign, b: Foreign) -> bool:
    """Whether one index starts with the end of the other."""
    shared = int(a.isin(b).sum())
    return bool(shared) and bool(a[-shared:].equals(b[:shared]) or b[-shared:].equals(a[:shared]))


def _is_mask(value: object) -> bool:
    return str(getattr(value, "dtype", "")).endswith("bool")


def _can_be_lazy(arguments: dict[str, Foreign]) -> bool:
    """Medians and estimated bins need all the values at once."""
    functions = spread(arguments.get("func", "sum"))
    return not isinstance(arguments.get("bins"), str) and all(named(each)[0] not in UNMERGEABLE for each in functions)


def _is_unnamed(dim: object) -> bool:
    """xarray makes up such names, which say only the position."""
    return str(dim).removeprefix("dim_").isdigit()


def _is_labelled(value: object) -> bool:
    xarray = sys.modules["xarray"]
    return isinstance(value, xarray.DataArray | xarray.Variable)


def spread(argument: Foreign) -> Iterable[Foreign]:
    """Lists the items of a short sequence, which may be arrays. A long one holds only numbers."""
    return argument if type(argument) in (list, tuple) and len(argument) <= 64 else [argument]


def _mapped(change: Callable[[str, Foreign], Foreign], key: str, argument: Foreign) -> Foreign:
    if _is_labelled(argument):
        return change(key, argument)
    if not is_among([argument]):
        return argument
    return type(argument)(change(key, each) if _is_labelled(each) else each for each in argument)
