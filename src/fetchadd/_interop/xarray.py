"""Lines up xarray's arguments by the names of their axes, and hands on the Dask arrays within them."""

import sys
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from fetchadd._ops.groups.functions import UNMERGEABLE, named
from fetchadd._runtime.frames import Foreign

_LAZY = ("scatter", "index", "bincount", "histogram", "aggregate")  # how the names of the calls that Dask serves start
_ORDINARY = {np.ndarray, int, float, bool, str, type(None)}


def is_among(arguments: Sequence[object]) -> bool:
    if _ORDINARY.issuperset(map(type, arguments)):
        return False
    return any(_is_labelled(each) for argument in arguments for each in _spread(argument))


def lined_up(name: str, arguments: dict[str, Foreign]) -> dict[str, Foreign]:
    """The arguments of the library's call `name`, so that matching by position is matching by name."""
    labelled = [(key, each) for key, given in arguments.items() for each in _spread(given) if _is_labelled(each)]
    by_name = dict(reversed(labelled))
    model = next(by_name[key] for key in ("a", "target", labelled[0][0]) if key in by_name)
    if name not in ("histogram2d", "histogramdd"):  # where a series may well be set against itself with a lag
        _require_same_coordinates([(key, each) for key, each in labelled if key not in ("target", "bins")])
    is_lazy = name.startswith(_LAZY) and _can_be_lazy(arguments)

    def arranged(key: str, array: Foreign) -> Foreign:
        if key in ("target", "bins"):  # a lazy target stays refused, since the caller's would not change
            return array
        if name == "aggregate" and 1 < array.ndim < model.ndim and {*array.dims} < {*model.dims}:
            array = sys.modules["xarray"].as_variable(array).set_dims(model.dims)
        array = _like(array, model.dims)
        return array.data if is_lazy and array.chunks is not None else array

    found = {key: _mapped(arranged, key, given) for key, given in arguments.items()}
    values, index = by_name.get("a", by_name.get("values")), by_name.get("group_idx", by_name.get("index"))
    is_lone = _is_labelled(arguments.get("group_idx", arguments.get("index")))
    if values is not None and index is not None and is_lone and isinstance(axis := arguments.get("axis"), int):
        dims = _like(values, model.dims).dims
        has_one_axis = (
            index.ndim == 1 and index.dims[0] in dims and len(dims) == np.ndim(arguments.get("target", values))
        )
        if has_one_axis and dims.index(index.dims[0]) != axis % len(dims) and not _is_unnamed(index.dims[0]):
            raise ValueError(f"the labels run along {index.dims[0]!r}, but axis={axis} is {dims[axis % len(dims)]!r}")
    return found


def _like(array: Foreign, dims: tuple[str, ...]) -> Foreign:
    """With each axis that `dims` names too at its place there, if both have as many."""
    if array.ndim != len(dims) or any(map(_is_unnamed, dims)):
        return array
    others = iter(each for each in array.dims if each not in dims)
    order = tuple(each if each in array.dims else next(others) for each in dims)
    return array if order == array.dims else array.transpose(*order)


def _require_same_coordinates(arrays: list[tuple[str, Foreign]]) -> None:
    first: dict[str, tuple[str, Foreign]] = {}
    for key, array in arrays:
        for dim, index in getattr(array, "indexes", {}).items():
            other, known = first.setdefault(dim, (key, index))
            if not known.equals(index):
                raise ValueError(f"'{other}' and '{key}' have different coordinates on {dim!r}; use xarray.align first")


def _can_be_lazy(arguments: dict[str, Foreign]) -> bool:
    """Medians and estimated bins need all the values at once."""
    functions = _spread(arguments.get("func", "sum"))
    return not isinstance(arguments.get("bins"), str) and all(named(each)[0] not in UNMERGEABLE for each in functions)


def _is_unnamed(dim: object) -> bool:
    """xarray makes up such names, which say only the position."""
    return str(dim).removeprefix("dim_").isdigit()


def _is_labelled(value: object) -> bool:
    xarray = sys.modules["xarray"]
    return isinstance(value, xarray.DataArray | xarray.Variable)


def _spread(argument: Foreign) -> Iterable[Foreign]:
    """A short sequence may hold arrays, and a long one only numbers."""
    return argument if type(argument) in (list, tuple) and len(argument) <= 64 else [argument]


def _mapped(change: Callable[[str, Foreign], Foreign], key: str, argument: Foreign) -> Foreign:
    if _is_labelled(argument):
        return change(key, argument)
    if not is_among([argument]):
        return argument
    return type(argument)(change(key, each) if _is_labelled(each) else each for each in argument)
