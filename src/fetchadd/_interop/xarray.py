"""Lines up xarray's arguments by the names of their axes, and hands on the Dask arrays within them."""

import sys
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from fetchadd._ops.groups.functions import UNMERGEABLE, named
from fetchadd._runtime.frames import Foreign

# How the names of the calls start that can be lazy. A scatter must change its target.
_LAZY = ("bincount", "histogram", "aggregate")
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
    _require_same_coordinates([each for each in labelled if each[0] != "bins"], arguments.get("axis"), name)
    is_lazy = name.startswith(_LAZY) and _can_be_lazy(arguments)

    def arranged(key: str, array: Foreign) -> Foreign:
        if key in ("target", "bins"):
            return array
        dims = _dims_of_terms(name, by_name, arguments) if key == "values" else model.dims
        broadcasts = name.startswith("index") if key == "values" else name == "aggregate" and array.ndim > 1
        if broadcasts and array.ndim and {*array.dims} < {*dims} and not any(map(_is_unnamed, dims)):
            array = sys.modules["xarray"].as_variable(array).set_dims(dims)
        array = _like(array, dims)
        return array.data if is_lazy and array.chunks is not None else array

    found = {key: _mapped(arranged, key, given) for key, given in arguments.items()}
    values, index = found.get("a", found.get("values")), arguments.get("group_idx", arguments.get("index"))
    _require_labels_on_axis(index, by_name.get("a", values), arguments)
    return found


def _dims_of_terms(name: str, by_name: dict[str, Foreign], arguments: dict[str, Foreign]) -> tuple[str, ...]:
    """The axes that a scatter's values stand for, as far as their names are known."""
    target, index, axis = by_name.get("target"), arguments["index"], arguments["axis"]
    if name.startswith("scatter"):
        return tuple(next(by_name[key] for key in ("target", "index", "values") if key in by_name).dims)
    if target is None or not isinstance(axis, int) or not -target.ndim <= axis < target.ndim:
        return ()
    axis %= target.ndim
    picked = index.dims if _is_labelled(index) else target.dims[axis : axis + 1]
    dims = (*target.dims[:axis], *picked, *target.dims[axis + 1 :])
    return dims if len({*dims}) == len(dims) and type(index) is not tuple else ()


def _require_labels_on_axis(labels: Foreign, values: Foreign, arguments: dict[str, Foreign]) -> None:
    if not (_is_labelled(labels) and _is_labelled(values) and isinstance(axis := arguments.get("axis"), int)):
        return
    dims, is_whole = values.dims, "target" not in arguments or values.ndim == np.ndim(arguments["target"])
    if is_whole and labels.ndim == 1 and (dim := labels.dims[0]) in dims and not _is_unnamed(dim):
        if dims.index(dim) != axis % len(dims):
            raise ValueError(f"the labels run along {dim!r}, but axis={axis} is {dims[axis % len(dims)]!r}")


def _like(array: Foreign, dims: tuple[str, ...]) -> Foreign:
    """With each axis that `dims` names too at its place there, if both have as many."""
    if array.ndim != len(dims) or any(map(_is_unnamed, dims)):
        return array
    others = iter(each for each in array.dims if each not in dims)
    order = tuple(each if each in array.dims else next(others) for each in dims)
    return array if order == array.dims else array.transpose(*order)


def _require_same_coordinates(arrays: list[tuple[str, Foreign]], axis: object, name: str) -> None:
    """A target's own `axis` is free, and a histogram may set a series against itself with a lag."""
    first: dict[str, tuple[str, Foreign]] = {}
    for key, array in arrays:
        for dim, index in getattr(array, "indexes", {}).items():
            if key == "target" and isinstance(axis, int) and dim == array.dims[axis % array.ndim]:
                continue
            other, known = first.setdefault(dim, (key, index))
            is_lag = name in ("histogram2d", "histogramdd") and not known.isin(index).all()
            if not (known.equals(index) or is_lag):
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
